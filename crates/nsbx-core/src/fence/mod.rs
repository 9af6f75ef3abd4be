//! Confinement by the kernel, so that a careless script or daemon cannot reach live.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;
mod report;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::process::{Child, Command};

use camino::{Utf8Path, Utf8PathBuf};

pub use self::report::{FenceReport, Protection};
use crate::live::{ALWAYS_PROTECTED_PORTS, Live};
use crate::{Error, ErrorKind, Result, Settings, files, paths};

/// What a fence denies. Every path is resolved.
#[derive(Clone, Debug, Default)]
struct Denied {
    /// Not to be written, removed or renamed.
    paths: BTreeSet<Utf8PathBuf>,
    /// Not to be bound or connected to.
    ports: BTreeSet<u16>,
    /// Not to be connected to.
    sockets: BTreeSet<Utf8PathBuf>,
    /// Whether live's manager is launchd, which takes no orders through a socket.
    launchd: bool,
}

impl Denied {
    fn probe(&self, settings: &Settings) -> FenceReport {
        match settings.fence {
            true => platform::probe(self),
            false => FenceReport::none("--no-fence was given"),
        }
    }
}

/// Starts programs that cannot harm live.
#[derive(Clone, Debug)]
pub struct Fence {
    denied: Denied,
    /// Folders that must stay writable even where their parent cannot be listed.
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "only an allow-list needs them"))]
    needed: Vec<Utf8PathBuf>,
    report: FenceReport,
}

impl Fence {
    /// The strongest fence around `live` that this kernel can enforce, or none if the settings
    /// say so.
    pub fn around(live: &Live, settings: &Settings) -> Self {
        let protected = &live.protected;
        let files = protected.stores.iter().chain(&protected.paths);
        let denied = Denied {
            paths: files.flat_map(|path| paths::with_links(path)).collect(),
            ports: protected.ports.clone(),
            sockets: live.job.manager_sockets.iter().map(|path| paths::resolve(path)).collect(),
            launchd: live.manager == crate::profile::spec::Manager::Launchd,
        };
        let report = denied.probe(settings);
        let needed = [&settings.root, settings.home(), settings.cwd()].map(paths::resolve).into();
        Self { denied, needed, report }
    }

    /// What this kernel could enforce, for when live is not known.
    pub(crate) fn on_offer(settings: &Settings) -> FenceReport {
        Denied { ports: ALWAYS_PROTECTED_PORTS.into(), ..Denied::default() }.probe(settings)
    }

    /// What is really enforced.
    pub fn report(&self) -> &FenceReport {
        &self.report
    }

    /// Starts the slow part of the set-up in the background, to overlap it with other work.
    pub(crate) fn prepare(&self) {
        platform::prepare(self);
    }

    /// The same fence for a backup command, which has to reach live's port.
    pub(crate) fn with_ports_open(&self) -> Self {
        let mut open = self.clone();
        open.denied.ports.clear();
        open
    }

    /// The same fence, around these places too.
    pub(crate) fn with_denied<'a>(&self, places: impl Iterator<Item = &'a Utf8Path>) -> Self {
        let mut wider = self.clone();
        wider.denied.paths.extend(places.flat_map(paths::with_links));
        wider
    }

    /// Runs `work` so that the programs it starts, each behind [`Self::prefix`], are confined.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        if self.report.is_off() { Ok(work()) } else { platform::enter(self, work) }
    }

    /// The words to put before a command.
    pub(crate) fn prefix(&self) -> Vec<OsString> {
        if self.report.is_off() { Vec::new() } else { platform::prefix(&self.denied) }
    }

    /// A command to pass to [`Self::spawn`], in the caller's environment. Its temp and cache
    /// folders move below `spare` if the fence would make the usual ones useless.
    pub fn command(
        &self,
        program: impl AsRef<OsStr>,
        settings: &Settings,
        spare: &Utf8Path,
    ) -> Result<Command> {
        let mut command = self.bare_command(program);
        command.envs(settings.vars()).envs(self.spare_folders(settings, spare)?);
        Ok(command)
    }

    /// A command to pass to [`Self::spawn`], with no variables.
    pub(crate) fn bare_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.prefix().into_iter().chain([program.as_ref().to_owned()]);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear();
        command
    }

    /// Starts a command from [`Self::command`].
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        let program = command.get_program().to_owned();
        self.enter(|| command.spawn())?.map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot run {}", program.display()))
                .caused_by(cause)
                .with_hint("check that it is executable, and on PATH or given with its folder")
        })
    }

    /// Landlock cannot allow new files directly in a folder that holds something protected.
    pub(crate) fn spare_folders(
        &self,
        settings: &Settings,
        spare: &Utf8Path,
    ) -> Result<Vec<(&'static str, Utf8PathBuf)>> {
        let temp = settings.path_var("TMPDIR")?.unwrap_or("/tmp".into());
        let cache = settings.path_var("XDG_CACHE_HOME")?.unwrap_or(settings.home().join(".cache"));
        let mut moved = Vec::new();
        for (var, usual, name) in [("TMPDIR", temp, "tmp"), ("XDG_CACHE_HOME", cache, "cache")] {
            let usual = paths::resolve(&usual);
            let nearest = paths::nearest_existing(&usual);
            let is_blocked = cfg!(target_os = "linux")
                && !self.report.is_off()
                && self.denied.paths.iter().any(|path| path.starts_with(nearest));
            if is_blocked {
                files::make_dir(&spare.join(name))?;
                moved.push((var, spare.join(name)));
            }
        }
        Ok(moved)
    }
}
