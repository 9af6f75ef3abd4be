//! One sandbox, and what can be done with it.

pub(crate) mod checkpoints;
mod diff;
mod lifecycle;
pub(crate) mod notices;
pub(crate) mod origin;
mod rebuild;
mod status;
mod temporary;

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::{Digest, Inventory, Patterns};

pub use self::checkpoints::Checkpoint;
pub use self::diff::{Diff, KeystoneDiff, Pair, ProbeDiff};
pub use self::rebuild::Rebuilt;
pub use self::status::{State, Status};
pub use self::temporary::TempSandbox;
use crate::baseline::Baseline;
use crate::copy::Store;
use crate::launcher::Launcher;
use crate::layout::Layout;
use crate::live::Live;
use crate::lock::Lock;
use crate::manifest::{Manifest, Secrets};
use crate::record::Record;
use crate::redirect::{self, Address};
use crate::{Client, Error, ErrorKind, Fork, Name, Nsbx, Profile, Result, exports, runtime};

/// A private copy of the daemon, with its own store, binary, port and key.
///
/// This is a handle: the daemon runs on after it is dropped, unlike a [`TempSandbox`]'s.
#[derive(Clone)]
pub struct Sandbox {
    nsbx: Nsbx,
    name: Name,
    layout: Layout,
    manifest: Manifest,
    secrets: Secrets,
    profile: Profile,
}

impl Sandbox {
    pub(crate) fn load(nsbx: &Nsbx, name: Name) -> Result<Self> {
        Self::load_with(nsbx, name, Manifest::read)
    }

    /// Whoever has just written the manifest need not parse it, which is slow for many files.
    pub(crate) fn load_with(
        nsbx: &Nsbx,
        name: Name,
        manifest: impl FnOnce(&Utf8Path) -> Result<Manifest>,
    ) -> Result<Self> {
        let layout = nsbx.layout(&name);
        let with_way_out = |error: Error| match error.kind() {
            ErrorKind::NewerFormat => error,
            _ => error.with_hint(format!("restore that file, or run `nsbx destroy {name}`")),
        };
        Ok(Self {
            manifest: manifest(&layout.manifest()).map_err(with_way_out)?,
            secrets: Secrets::read(&layout.secrets()).map_err(with_way_out)?,
            profile: Profile::load(layout.profile(), nsbx.settings()).map_err(with_way_out)?,
            nsbx: nsbx.clone(),
            name,
            layout,
        })
    }

    /// Its name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Its port, which it keeps while it is stopped.
    pub fn port(&self) -> u16 {
        self.manifest.port
    }

    /// Its address, such as `http://127.0.0.1:8900`.
    pub fn url(&self) -> String {
        redirect::url(self.port())
    }

    /// The key that its daemon was given.
    pub fn key(&self) -> &str {
        &self.secrets.key
    }

    /// The folder that its daemon serves.
    pub fn data_dir(&self) -> Utf8PathBuf {
        self.layout.slot().data()
    }

    /// The binary that it runs.
    pub fn binary_path(&self) -> Utf8PathBuf {
        self.layout.bin().join(&self.manifest.binary_name)
    }

    /// That binary's digest. It is hashed again only if the file has been touched.
    pub fn binary_sha256(&self) -> Result<Digest> {
        let binary = self.binary_path();
        match runtime::stamp(&binary)? == self.manifest.binary_stamp {
            true => Ok(self.manifest.binary_sha256),
            false => Ok(Digest::of_file(&binary)?),
        }
    }

    /// The file that receives its daemon's output.
    pub fn log_path(&self) -> Utf8PathBuf {
        self.layout.slot().log()
    }

    /// The profile that it was made with.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// A client for its daemon, which must be running: anything could answer on an idle port.
    pub fn client(&self) -> Result<Client> {
        let (name, state) = (&self.name, self.state()?);
        if state == State::Running {
            return Ok(Client::local(&self.profile, self.port(), self.key()));
        }
        let error =
            Error::new(ErrorKind::NotRunning, format!("{name} is not running: it has {state}"))
                .with_hint(format!("`nsbx up {name}` starts it"));
        Err(match state {
            State::Crashed => error.with_output(self.layout.slot().log_tail(0, self.key())),
            _ => error,
        })
    }

    /// The variables that point clients at this sandbox: the profile's exports, `SBX_*`, and a new
    /// value for each of the caller's variables that leads to live. They include the key.
    pub fn exports(&self) -> BTreeMap<String, String> {
        let settings = self.nsbx.settings();
        let address = Address { data: &self.data_dir(), port: self.port(), key: self.key() };
        let mut pinned =
            exports::pin(&self.profile, &self.secrets.live, settings, address, &self.binary_path());
        pinned.insert("NSBX_SANDBOX".into(), self.name.to_string());
        pinned.insert("NSBX_ROOT".into(), settings.root.to_string());
        pinned
    }

    /// A throwaway copy of its present data, with its binary. It is not started.
    pub fn fork(&self) -> Result<Fork> {
        let last_counts = self.layout.slot().record()?.counts;
        Fork::of_store(&self.launcher()?, &self.store()?, &self.binary_path(), last_counts)
    }

    /// A throwaway copy of the snapshot, with the stock binary. It is not started.
    pub fn fork_origin(&self) -> Result<Fork> {
        Fork::of_folder(&self.launcher()?, &self.origin()?, &self.layout.stock_binary())
    }

    /// Stops its daemon and removes it.
    pub fn destroy(self) -> Result<()> {
        self.nsbx.destroy(self.name.as_str())
    }

    #[doc(hidden)]
    pub fn nsbx(&self) -> &Nsbx {
        &self.nsbx
    }

    #[doc(hidden)]
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    #[doc(hidden)]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[doc(hidden)]
    pub fn baseline(&self) -> Result<Baseline> {
        Baseline::read(&self.layout.baseline())
    }

    /// The digests of its present data, less what the profile excludes.
    #[doc(hidden)]
    pub fn present_files(&self) -> Result<Inventory> {
        let excluded = Patterns::new(&self.profile.spec().store.exclude)?;
        Ok(Inventory::of(&self.data_dir(), self.nsbx.reporter())?.without(&excluded))
    }

    /// Keeps other commands from changing the sandbox, and catches up with any that did.
    #[doc(hidden)]
    pub fn lock(&mut self) -> Result<Lock> {
        let lock = self.nsbx.lock_sandbox(&self.name)?;
        *self = self.nsbx.open(self.name.as_str())?;
        self.undo_interrupted_build()?;
        Ok(lock)
    }

    /// Live as it was at the snapshot, with its present places protected too if they can be read.
    #[doc(hidden)]
    pub fn live(&self) -> Live {
        let mut live = self.secrets.live.clone();
        if let Ok(present) = Live::discover(&self.profile, self.nsbx.settings()) {
            live.protected.absorb(present.protected);
        }
        live
    }

    #[doc(hidden)]
    pub fn launcher(&self) -> Result<Launcher> {
        let launcher = Launcher::new(&self.nsbx, self.profile.clone(), self.live())?;
        launcher.live.protected.refuse_folder("the data folder", &self.data_dir())?;
        Ok(launcher)
    }

    pub(crate) fn store(&self) -> Result<Store> {
        let client = match self.client() {
            Err(error) if error.kind() != ErrorKind::NotRunning => return Err(error),
            client => client.map_err(|error| error.to_string()),
        };
        Ok(Store { dir: self.data_dir(), port: self.port(), client })
    }

    fn save_manifest(&self) -> Result<()> {
        self.manifest.write(&self.layout.manifest())
    }
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sandbox").field("dir", &self.layout.dir()).finish_non_exhaustive()
    }
}
