//! Confinement by the kernel, so that a careless program cannot reach what is protected.

#[cfg(target_os = "linux")]
mod keeper;
#[cfg(target_os = "linux")]
mod mptcp;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;
mod report;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
mod spawner;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::process::{Child, Command};

use camino::{Utf8Path, Utf8PathBuf};

pub use self::report::{FenceReport, Protection};
pub(crate) use self::spawner::Spawner;
use super::runnable;
use crate::base::{Error, ErrorKind, Result, Settings, files, paths};

/// What a [`Fence`] denies, besides signals to processes outside it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FenceRules {
    /// Files and folders that may not be written, removed or renamed, nor the links that lead to
    /// them. On Linux, no new entry can be made directly in a folder above one of them.
    pub paths: BTreeSet<Utf8PathBuf>,
    /// Ports that may not be bound or connected to. On Linux, UDP needs Landlock ABI 10.
    pub ports: BTreeSet<u16>,
    /// Unix sockets that may not be connected to. A name that starts with `@` is an abstract one,
    /// and closes every abstract socket outside the fence.
    pub sockets: BTreeSet<Utf8PathBuf>,
    /// A service manager's Unix sockets, which may not be connected to.
    pub manager_sockets: BTreeSet<Utf8PathBuf>,
    /// Whether to deny `launchctl`, since launchd has no such socket.
    pub launchctl: bool,
    /// If set, all other writes and binds are denied as well. It cannot open what is denied above.
    pub only: Option<Allowed>,
    /// Files and folders that may not be read, apart from those in `readable`.
    pub(crate) unreadable: BTreeSet<Utf8PathBuf>,
    pub(crate) readable: BTreeSet<Utf8PathBuf>,
    /// Folders that must stay writable even where their parent cannot be listed.
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "Seatbelt lists no folders"))]
    pub(crate) needed: Vec<Utf8PathBuf>,
    /// The name by which [`Fence::keep_parts`] was called in another process, if it was.
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "no part of Seatbelt is slow"))]
    pub(crate) keeper: Option<String>,
}

/// All that a program may write and bind, besides common devices and ports of the system's choosing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Allowed {
    /// Files and folders, which must exist.
    pub paths: BTreeSet<Utf8PathBuf>,
    /// TCP and UDP ports. macOS does not enforce this part.
    pub ports: BTreeSet<u16>,
}

/// Devices that any program may write. Disks are not among them.
const DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

impl FenceRules {
    /// Follows every link, since the kernel judges the place that a path leads to.
    fn resolved(mut self) -> Self {
        let absolute = |path: &Utf8PathBuf| camino::absolute_utf8(path).unwrap_or(path.clone());
        self.paths =
            self.paths.iter().flat_map(|path| paths::with_links(&absolute(path))).collect();
        let sets = [
            &mut self.sockets,
            &mut self.manager_sockets,
            &mut self.unreadable,
            &mut self.readable,
        ];
        for set in sets.into_iter().chain(self.only.as_mut().map(|only| &mut only.paths)) {
            let resolve = |path: Utf8PathBuf| match is_abstract(&path) {
                true => path,
                false => paths::resolve(&absolute(&path)),
            };
            *set = std::mem::take(set).into_iter().map(resolve).collect();
        }
        self
    }

    /// The trees within which writes may be allowed.
    fn writable_trees(&self) -> BTreeSet<Utf8PathBuf> {
        let Some(only) = &self.only else { return ["/".into()].into() };
        only.paths
            .iter()
            .cloned()
            .chain(DEVICES.map(|device| paths::resolve(device.into())))
            .collect()
    }
}

fn not_set_up() -> Error {
    Error::new(ErrorKind::Io, "cannot set up the fence").with_hint("--no-fence runs without it")
}

fn is_abstract(socket: &Utf8Path) -> bool {
    socket.as_str().starts_with('@')
}

/// Confines the programs that are started through it: with Landlock on Linux, and with
/// `sandbox-exec` on macOS. The caller itself is not confined.
#[derive(Clone, Debug)]
pub struct Fence {
    /// Every path in these is resolved.
    rules: FenceRules,
    report: FenceReport,
}

impl Fence {
    /// Enforces as much of `rules` as this kernel can, which may be nothing: see [`Self::report`].
    pub fn new(rules: FenceRules) -> Self {
        let rules = rules.resolved();
        Self { report: platform::probe(&rules), rules }
    }

    /// A fence that enforces nothing, and gives this reason in its report.
    pub fn off(reason: impl Into<String>) -> Self {
        Self { rules: FenceRules::default(), report: FenceReport::none(reason) }
    }

    /// What is really enforced.
    pub fn report(&self) -> &FenceReport {
        &self.report
    }

    /// Starts the slow part of the set-up in the background, to overlap it with other work.
    pub(crate) fn prepare(&self) {
        platform::prepare(self);
    }

    /// Keeps that slow part in the background, for later fences that name this `keeper`.
    pub(crate) fn keep_parts(keeper: String) {
        platform::keep_parts(keeper);
    }

    /// The same fence with further rules of the kinds that it already enforces.
    pub(crate) fn tightened(&self, change: impl FnOnce(&mut FenceRules)) -> Self {
        let mut rules = self.rules.clone();
        change(&mut rules);
        Self { rules: rules.resolved(), report: self.report.clone() }
    }

    /// Whether it denies something in, at or above `folder`, which no exception could open.
    pub(crate) fn denies_outright(&self, folder: &Utf8Path) -> bool {
        self.rules.paths.iter().any(|denied| paths::overlap(folder, denied))
    }

    /// Whether it keeps a program from writing or making the file `path`.
    pub(crate) fn denies_write(&self, path: &Utf8Path) -> bool {
        let path = paths::resolve(path);
        let is_beside_denied = |denied: &Utf8PathBuf| {
            cfg!(target_os = "linux")
                && !path.exists()
                && denied.starts_with(paths::nearest_existing(&path))
        };
        !self.report.is_off()
            && (self.rules.paths.iter().any(|it| path.starts_with(it) || is_beside_denied(it))
                || !self.rules.writable_trees().iter().any(|tree| path.starts_with(tree)))
    }

    /// Runs `work` so that the programs it starts, each behind [`Self::prefix`], are confined.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        if self.report.is_off() { Ok(work()) } else { platform::enter(self, work) }
    }

    /// The words to put before a command.
    pub(crate) fn prefix(&self) -> Vec<OsString> {
        if self.report.is_off() { Vec::new() } else { platform::prefix(&self.rules) }
    }

    /// A command to pass to [`Self::spawn`], in the caller's environment. Its temp and cache
    /// folders move below `spare` if the fence would make the usual ones useless.
    pub(crate) fn command(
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
    pub(crate) fn spawn(&self, command: &mut Command) -> Result<Child> {
        self.enter(|| self.start_entered(command, Command::spawn))?
    }

    /// Spawns or executes a command by `start`, from within [`Self::enter`].
    pub(super) fn start_entered<T>(
        &self,
        command: &mut Command,
        start: impl FnOnce(&mut Command) -> std::io::Result<T>,
    ) -> Result<T> {
        let mut words = std::iter::once(command.get_program()).chain(command.get_args());
        let program = words.nth(self.prefix().len()).unwrap_or_default().to_owned();
        runnable::require(command, &program);
        start(command).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot run {}", program.display()))
                .caused_by(cause)
                .with_hint("check that it is executable, and on PATH or given with its folder")
        })
    }

    /// New values below `spare` for the variables of the temp and cache folders, where needed.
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
                && self.rules.paths.iter().any(|path| path.starts_with(nearest));
            if is_blocked {
                files::make_dir(&spare.join(name))?;
                moved.push((var, spare.join(name)));
            }
        }
        Ok(moved)
    }
}
