//! Making a sandbox, from live or from another sandbox.

mod draft;
mod from_live;
mod from_sandbox;

use std::time::Duration;

use nsbx_build::Source;

use crate::launcher::Launcher;
use crate::live::{Live, Protected};
use crate::lock::Lock;
use crate::{Error, ErrorKind, Name, Nsbx, Result, Runtime, Sandbox, runtime};

/// How to make a sandbox. The default is live's binary on a snapshot of live, on a free port.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CreateOptions {
    /// The port to use.
    pub port: Option<u16>,
    /// The binary to run in place of live's, or of the parent's.
    pub runtime: Option<Runtime>,
    /// The sandbox to fork. Live is then not read.
    pub from: Option<String>,
    /// How long until [`Nsbx::gc`] may remove it.
    pub ttl: Option<Duration>,
    /// What [`Sandbox::build`] compiles by default, if `runtime` is not built from source.
    pub build_from: Option<Source>,
}

impl CreateOptions {
    /// Refuses what is wrong whatever live looks like, and makes paths absolute.
    fn checked(&self, nsbx: &Nsbx) -> Result<Self> {
        self.port.iter().try_for_each(|port| Protected::default().refuse_port(*port))?;
        let runtime = self.runtime.as_ref().map(|r| r.checked(nsbx.settings())).transpose()?;
        let given = self.build_from.as_ref().map(|s| runtime::absolute(s, nsbx.settings()));
        let build_from = runtime.as_ref().and_then(Runtime::source).or(given);
        Ok(Self { runtime, build_from, ..self.clone() })
    }
}

/// What a new sandbox is copied from, once the guards have passed it.
enum Plan {
    Live(Launcher),
    Sandbox(Box<Sandbox>, Launcher),
}

impl Nsbx {
    /// Makes a sandbox and waits until its daemon answers. On failure nothing is left.
    pub fn create(&self, name: &str, options: &CreateOptions) -> Result<Sandbox> {
        let name = Name::new(name)?;
        match self.create_if_missing(&name, options)? {
            Some(sandbox) => Ok(sandbox),
            None => Err(Error::new(ErrorKind::AlreadyExists, format!("{name} already exists"))
                .with_hint(format!(
                    "`nsbx up {name}` starts it; `nsbx destroy {name}` frees the name"
                ))),
        }
    }

    /// A running sandbox of this name: made from live if there is none, started if it is not
    /// running, and otherwise left as it is.
    pub fn up(&self, name: &str) -> Result<Sandbox> {
        if let Some(created) =
            self.create_if_missing(&Name::new(name)?, &CreateOptions::default())?
        {
            return Ok(created);
        }
        let mut sandbox = self.open(name)?;
        sandbox.start()?;
        Ok(sandbox)
    }

    fn create_if_missing(&self, name: &Name, options: &CreateOptions) -> Result<Option<Sandbox>> {
        let options = options.checked(self)?;
        if self.exists(name)? {
            self.sweep();
            return Ok(None);
        }
        // The guards come before the first write under the state root, a lock file included.
        let plan = self.plan(&options)?;
        self.sweep();
        let lock: Lock = self.lock_sandbox(name)?;
        if self.exists(name)? {
            return Ok(None);
        }
        let manifest = match plan {
            Plan::Live(launcher) => from_live::create(launcher, name, &options, &lock)?,
            Plan::Sandbox(parent, launcher) => {
                from_sandbox::create(*parent, launcher, name, &options, &lock)?
            }
        };
        Sandbox::load_with(self, name.clone(), |_| Ok(manifest)).map(Some)
    }

    fn exists(&self, name: &Name) -> Result<bool> {
        match self.require_finished(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|()| true),
        }
    }

    fn plan(&self, options: &CreateOptions) -> Result<Plan> {
        let guarded = |launcher: Launcher| {
            options.port.iter().try_for_each(|port| launcher.live.protected.refuse_port(*port))?;
            Ok::<_, Error>(launcher)
        };
        if let Some(parent) = &options.from {
            let parent = self.open(parent)?;
            let launcher = guarded(parent.launcher()?)?;
            return Ok(Plan::Sandbox(Box::new(parent), launcher));
        }
        let profile = self.profile()?;
        let live = Live::discover(&profile, self.settings())?;
        let launcher = guarded(Launcher::new(self, profile, live)?)?;
        launcher.live.require_files(&launcher.profile.spec().live)?;
        Ok(Plan::Live(launcher))
    }
}
