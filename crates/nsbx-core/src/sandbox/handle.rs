//! [`Sandbox`], the handle of one sandbox. Its longer operations are in the files beside this one.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::{Digest, Inventory, Patterns};

use crate::base::{
    Error, ErrorKind, Lock, Name, Record, Reporter, Result, Settings, StateRoot, wait,
};
use crate::daemon::recording::Keys;
use crate::daemon::{Address, Baseline, Client, Counts, Request, Runner};
use crate::live::{Live, Reserve, exports, reserve};
use crate::profile::Profile;
use crate::sandbox::spares::{Spares, SparesLink};
use crate::sandbox::{
    Against, Checkpoint, Diff, Fork, Isolation, ItemDiff, Manifest, Rebuilt, Refreshed, RunRecord,
    Runtime, SandboxDir, Scratch, Secrets, State, Status, Store, Streams, binary, checkpoints,
    diff, gc, item_diff, last_use, lifecycle, links, mounts, origin, rebuild, refresh, registry,
    run, space, status,
};
use crate::supervise::{Fence, Stopped};

/// A hung daemon must not hold up a status, or its own stop.
const COUNTS_TIMEOUT: Duration = Duration::from_secs(2);

/// Space may have been freed a moment ago, and a paused daemon's watcher has yet to see that.
const RESUME_PATIENCE: Duration = Duration::from_millis(500);

/// A private copy of the daemon, with its own store, binary, port and key.
///
/// This is a handle: the daemon runs on after it is dropped, unlike a [`TempSandbox`](super::TempSandbox)'s.
#[derive(Clone)]
pub struct Sandbox {
    pub(crate) root: StateRoot,
    pub(super) name: Name,
    pub(crate) dir: SandboxDir,
    pub(super) manifest: Manifest,
    pub(super) secrets: Secrets,
    pub(super) profile: Profile,
    /// While its traffic is being recorded, clients are sent here.
    pub(super) recorder_port: Option<u16>,
    /// Its fence takes a while to work out, so that is done once, and only for client programs.
    pub(super) runner: Arc<OnceLock<Runner>>,
    pub(super) spares: SparesLink,
}

impl Sandbox {
    pub(crate) fn load(root: &StateRoot, name: Name) -> Result<Self> {
        refresh::swap::finish_if_abandoned(root, &name)?;
        Self::load_with(root, name, Manifest::read)
    }

    /// A caller that has just written the manifest passes it in, since parsing a large one is slow.
    pub(crate) fn load_with(
        root: &StateRoot,
        name: Name,
        manifest: impl FnOnce(&Utf8Path) -> Result<Manifest>,
    ) -> Result<Self> {
        let dir = SandboxDir::named(root, &name);
        let with_hint = |error: Error| match error.kind() {
            ErrorKind::NewerFormat => error,
            _ => error.with_hint(format!("restore that file, or run `nsbx destroy {name}`")),
        };
        Ok(Self {
            manifest: manifest(&dir.manifest()).map_err(with_hint)?,
            secrets: Secrets::read(&dir.secrets()).map_err(with_hint)?,
            profile: Profile::load(dir.profile(), root.settings()).map_err(with_hint)?,
            root: root.clone(),
            name,
            dir,
            recorder_port: None,
            runner: Arc::default(),
            spares: SparesLink::default(),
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
        Address::new(&self.profile, &self.data_dir(), self.port(), self.key()).url()
    }

    /// The key that its daemon was given.
    pub fn key(&self) -> &str {
        &self.secrets.key
    }

    /// The folder that its daemon serves.
    pub fn data_dir(&self) -> Utf8PathBuf {
        self.dir.daemon_dir().data()
    }

    /// The binary that it runs, or a script that starts a program of several files.
    pub fn binary_path(&self) -> Utf8PathBuf {
        self.dir.bin().join(&self.manifest.binary_name)
    }

    /// The digest of that binary, with any code that it loads from its own place. It is hashed again
    /// only if a file has been touched.
    pub fn binary_sha256(&self) -> Result<Digest> {
        let binary = self.binary_path();
        match binary::stamp(&binary)? == self.manifest.binary_stamp {
            true => Ok(self.manifest.binary_sha256),
            false => binary::digest(&binary),
        }
    }

    /// The file that receives its daemon's output.
    pub fn log_path(&self) -> Utf8PathBuf {
        self.dir.daemon_dir().log()
    }

    /// The profile that it was made with.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// A client for its daemon, which must be running: anything could answer on an idle port.
    pub fn client(&self) -> Result<Client> {
        let (name, state) = (&self.name, self.state()?);
        if state == State::Running {
            let dir = self.dir.daemon_dir();
            if wait::until(RESUME_PATIENCE, || Ok((!dir.is_halted()).then_some(())))?.is_none() {
                return Err(reserve::reached(self.root.path(), &format!("{name} is paused")));
            }
            return Ok(Client::new(&self.profile, self.address(), self.runner()?));
        }
        let error =
            Error::new(ErrorKind::NotRunning, format!("{name} is not running: it has {state}"))
                .with_hint(format!("`nsbx up {name}` starts it"));
        Err(match state {
            State::Crashed => error.with_output(self.dir.daemon_dir().log_tail(0, self.key())),
            _ => error,
        })
    }

    /// The variables that point clients at this sandbox: the profile's exports, `SBX_*`, and a new
    /// value for each of the caller's variables that leads to live. They include the key.
    pub fn exports(&self) -> BTreeMap<String, String> {
        let settings = self.root.settings();
        let mut address = self.address();
        address.port = self.client_port();
        let (live, binary) = (&self.secrets.live, self.binary_path());
        let mut variables = exports::for_clients(&self.profile, live, settings, &address, &binary);
        variables.insert("NSBX_SANDBOX".into(), self.name.to_string());
        variables.insert("NSBX_ROOT".into(), settings.root.to_string());
        variables
    }

    /// The bytes that its folder takes up, counting blocks that a reflink shares.
    pub fn disk_use(&self) -> Result<u64> {
        Ok(nsbx_snapshot::disk_use(self.dir.path())?)
    }

    /// The chosen profile's file, if that describes the same daemon and differs from the stored one.
    pub fn unapplied_profile(&self) -> Option<Utf8PathBuf> {
        let file = Profile::chosen_file(self.settings())?;
        let (chosen, kept) = (Profile::chosen(self.settings()).ok()?, &self.profile);
        (chosen.name() == kept.name() && chosen.digest() != kept.digest()).then_some(file)
    }

    /// The daemon's counts, if it gives them promptly.
    pub fn quick_counts(&self) -> Result<Counts> {
        self.client()?.with_timeout(COUNTS_TIMEOUT).counts()
    }

    /// Whether its daemon runs.
    pub fn state(&self) -> Result<State> {
        Ok(match self.dir.daemon_dir().record()?.tree {
            Some(tree) if tree.is_running() => State::Running,
            Some(tree) if tree.is_of_this_boot() => State::Crashed,
            _ => State::Stopped,
        })
    }

    /// Describes it. A hung daemon cannot delay this.
    pub fn status(&self) -> Result<Status> {
        status::status(self)
    }

    /// Starts the daemon if it is stopped or has crashed, and makes sure that it answers.
    pub fn start(&mut self) -> Result<()> {
        lifecycle::start(self)
    }

    /// Stops the daemon and all that it started. The data and the port are kept.
    pub fn stop(&mut self) -> Result<Stopped> {
        let _lock = self.lock()?;
        lifecycle::stop_daemon(self).map(|(stopped, _)| stopped)
    }

    /// Replaces the stored profile with a corrected one. The daemon is stopped, the baseline is
    /// taken again from the snapshot, and any verdict is dropped.
    pub fn apply_profile(&mut self, profile: Profile) -> Result<()> {
        lifecycle::apply_profile(self, profile)
    }

    /// Sends one request and passes the reply to `out`, byte for byte. An error reply, or none, is
    /// in the record's `failure`.
    pub fn run_api(&self, request: &Request, out: &mut dyn Write) -> Result<RunRecord> {
        run::request(self, request, out)
    }

    /// Runs a command inside the fence, with [`Self::exports`] set.
    pub fn run(&self, words: &[impl AsRef<OsStr>], streams: Streams<'_>) -> Result<RunRecord> {
        run::command(self, words, streams)
    }

    /// Gives `work` a handle whose requests, and whose commands' requests, are added to the
    /// recording `file` with their replies. No key is written there.
    pub fn recording_to<T>(
        &self,
        file: &Utf8Path,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        run::record(self, &self.settings().path(file), work)
    }

    /// Its past runs, oldest first. One whose record a crash has torn is left out.
    pub fn runs(&self) -> Result<Vec<RunRecord>> {
        run::all(self)
    }

    /// One past run.
    pub fn past_run(&self, id: u64) -> Result<RunRecord> {
        run::find(self, id)
    }

    /// The files that hold a run's standard output and standard error.
    pub fn run_output(&self, run: &RunRecord) -> [Utf8PathBuf; 2] {
        ["stdout", "stderr"].map(|stream| run::run_file(self, run.id, stream))
    }

    /// Compares it with `other`, or with its own baseline. A stopped sandbox stays stopped: a fork
    /// of it is asked instead.
    pub fn diff(&self, other: Option<&Self>) -> Result<Diff> {
        diff::compare(self, other.map_or(Against::Baseline, Against::Sandbox))
    }

    /// The items in which it differs from `other`, or from the snapshot under the stock binary.
    pub fn diff_items(&self, other: Option<&Self>) -> Result<ItemDiff> {
        item_diff::compare(self, other.map_or(Against::Baseline, Against::Sandbox))
    }

    /// Compares it with one of its checkpoints, as its present binary reads that.
    pub fn diff_checkpoint(&self, label: &str) -> Result<Diff> {
        diff::compare(self, Against::Checkpoint(&Name::new(label)?))
    }

    /// The items in which it differs from one of its checkpoints.
    pub fn diff_checkpoint_items(&self, label: &str) -> Result<ItemDiff> {
        item_diff::compare(self, Against::Checkpoint(&Name::new(label)?))
    }

    /// Saves the present data under a new label. The daemon goes on serving, unless its files
    /// prove not to hold all that it knows; then it is restarted around the copy.
    pub fn checkpoint(&mut self, label: &str) -> Result<Checkpoint> {
        checkpoints::save(self, label)
    }

    /// Removes a checkpoint, even a damaged one.
    pub fn remove_checkpoint(&mut self, label: &str) -> Result<()> {
        checkpoints::remove(self, label)
    }

    /// Its checkpoints, oldest first.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        checkpoints::list(self)
    }

    /// Replaces the data with a checkpoint's, or with the snapshot for the label `origin`, and
    /// returns the label. With none, it returns to how the sandbox began. A daemon that was
    /// running or had crashed is started again. Live is not read.
    pub fn reset(&mut self, to: Option<&str>) -> Result<Name> {
        checkpoints::reset(self, to)
    }

    /// Takes a new snapshot of live, with live's present job, stock binary and baseline. The earlier
    /// data becomes the checkpoint `before-refresh`, and any verdict is dropped. A candidate stays,
    /// while a stock binary gives way to live's present one. On failure nothing has changed.
    pub fn refresh(&mut self) -> Result<Refreshed> {
        refresh::refresh(self)
    }

    /// Builds `runtime`, or the last source, while the old daemon serves, then restarts on the
    /// result. If that does not boot, the previous binary and data are brought back.
    pub fn build(&mut self, runtime: Option<&Runtime>) -> Result<Rebuilt> {
        rebuild::build(self, runtime)
    }

    /// A throwaway copy of its present data, with its binary. It is not started.
    pub fn fork(&self) -> Result<Fork> {
        let last_counts = self.dir.daemon_dir().record()?.counts;
        Fork::of_store(&self.isolation()?, &self.store()?, &self.binary_path(), last_counts)
    }

    /// A throwaway copy of the snapshot, with the stock binary. It is not started.
    pub fn fork_origin(&self) -> Result<Fork> {
        Fork::of_folder(&self.isolation()?, &origin::verified(self)?, &self.dir.stock_binary())
    }

    /// Refuses unless the disk has room for this many forks at once, and for its two binaries.
    pub fn require_room_for_forks(&self, forks: u64, purpose: &str) -> Result<()> {
        let (data, origin) = (self.data_dir(), self.dir.origin());
        let binaries: [&Utf8Path; 2] = [&self.binary_path(), &self.stock_binary_path()];
        space::require(&self.isolation()?, purpose, forks, &[&data, &origin], &binaries)
    }

    /// Lets [`Nsbx::gc`](crate::Nsbx::gc) remove it once `ttl` has passed from now, or never.
    pub fn set_ttl(&mut self, ttl: Option<Duration>) -> Result<()> {
        let _lock = self.lock()?;
        self.manifest.expires_at = gc::expiry_after(ttl);
        self.save_manifest()
    }

    /// Stops its daemon and removes it.
    pub fn destroy(self) -> Result<()> {
        registry::destroy(&self.root, &self.name)
    }

    /// The settings that it was opened with.
    pub fn settings(&self) -> &Settings {
        self.root.settings()
    }

    /// Where its operations report their progress.
    pub fn reporter(&self) -> &Reporter {
        self.root.reporter()
    }

    /// What it was made from.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Its copy of the binary that live ran when the snapshot was taken.
    pub fn stock_binary_path(&self) -> Utf8PathBuf {
        self.dir.stock_binary()
    }

    /// Where its last validation is stored. A new binary, profile or snapshot removes that file.
    pub fn verdict_path(&self) -> Utf8PathBuf {
        self.dir.verdict()
    }

    /// A new temporary folder in its state root.
    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::new(&self.root)
    }

    /// What the stock binary answered on the snapshot.
    pub fn baseline(&self) -> Result<Baseline> {
        Baseline::read(&self.dir.baseline())
    }

    /// The digests of its present data, less what the profile excludes.
    pub fn data_files(&self) -> Result<Inventory> {
        self.files_in(&self.data_dir())
    }

    pub(super) fn files_in(&self, data: &Utf8Path) -> Result<Inventory> {
        let excluded = Patterns::new(&self.profile.spec().store.exclude)?;
        Ok(Inventory::of(data, self.root.reporter())?.without(&excluded))
    }

    /// Keeps other commands from changing it, and reads its files again. The methods that change it
    /// take this lock themselves, so calling one while holding it would wait for ever.
    pub fn lock(&mut self) -> Result<Lock> {
        let lock = registry::lock(&self.root, &self.name)?;
        refresh::swap::finish_interrupted(&self.root, &self.name)?;
        *self = registry::open(&self.root, &self.name)?;
        rebuild::undo_interrupted_build(self)?;
        last_use::note(self);
        Ok(lock)
    }

    /// Live as it was at the snapshot, with its present places protected too if they can be read.
    pub fn live(&self) -> Live {
        let mut live = self.secrets.live.clone();
        if let Ok(mut present) = Live::discover(&self.profile, self.settings()) {
            present.setup.clone_from(&live.setup);
            live.protected.extend(present.protected.clone());
            live.present = Some(Box::new(present));
        }
        live
    }

    /// What it takes to make further forks that are kept away from its live.
    pub fn isolation(&self) -> Result<Isolation> {
        let isolation = Isolation::new(&self.root, self.profile.clone(), self.live())?;
        isolation.live.protected.refuse_folder("the data folder", &self.data_dir())?;
        mounts::refuse_writable(self.dir.path())?;
        isolation.for_forks_of(self)
    }

    /// While the result is held, a fork that ends leaves its files for the next one to reuse.
    #[doc(hidden)]
    pub fn reusing_forks(&self) -> Arc<Spares> {
        self.spares.open()
    }

    /// Its own key and live's, to keep out of what is written down.
    #[doc(hidden)]
    pub fn keys(&self) -> Keys {
        let live = self.live();
        let present = live.present.as_ref().and_then(|live| live.key.as_deref());
        Keys::new(
            &self.profile,
            [Some(self.key()), live.key.as_deref(), present].into_iter().flatten(),
        )
    }

    /// A record that cannot be read is reported by whatever needs the daemon.
    pub(crate) fn address(&self) -> Address {
        let places = self.dir.daemon_dir().record().map(|record| record.places).unwrap_or_default();
        let link = links::stored(&self.dir).ok().flatten();
        Address::new(&self.profile, &self.data_dir(), self.port(), self.key()).with(places, link)
    }

    fn runner(&self) -> Result<Runner> {
        let runner = match self.runner.get() {
            Some(runner) => return Ok(runner.clone()),
            None if self.profile.spec().api.uses_commands() => self.isolation()?.runner(),
            None => self.secrets.live.runner_in(Fence::off("it runs no command")),
        };
        Ok(self.runner.get_or_init(|| runner).clone())
    }

    pub(super) fn client_port(&self) -> u16 {
        self.recorder_port.unwrap_or(self.port())
    }

    pub(crate) fn store(&self) -> Result<Store> {
        // A record that cannot be read is an error, unlike a daemon that is not running.
        self.state()?;
        let client = self.client().map_err(|error| error.to_string());
        Ok(Store { dir: self.data_dir(), is_live: false, client })
    }

    pub(super) fn reserve(&self) -> Reserve {
        Reserve::new(&self.root, &self.secrets.live.data_dir)
    }

    pub(super) fn save_manifest(&self) -> Result<()> {
        self.manifest.write(&self.dir.manifest())
    }
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sandbox").field("dir", &self.dir.path()).finish_non_exhaustive()
    }
}
