//! One process: its identity, and what the kernel says of it.

#[cfg(any(target_os = "macos", test))]
mod argument_area;
#[cfg(any(target_os = "macos", test))]
mod lsof;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

pub use self::platform::{boot_id, listeners};
pub(super) use self::platform::{memory, started};
use crate::base::{Error, ErrorKind, Result};

/// One row of the process table.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProcessEntry {
    /// The process.
    pub process: Process,
    /// Its parent now, which need not be the one that started it.
    pub parent: u32,
    /// The leader of its process group, alive or not.
    pub group: u32,
    /// The leader of its session, alive or not.
    pub session: u32,
}

/// How a process was started. A program can overwrite both parts, and each is empty if the caller
/// is not allowed to read it.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Invocation {
    /// Its arguments, with the program's name first.
    pub words: Vec<String>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
}

impl Invocation {
    /// Whether the program has overwritten its arguments, to show a title in `ps`.
    pub fn is_title(&self) -> bool {
        self.words.first().is_none_or(|name| name.contains(' ') && !Utf8Path::new(name).exists())
    }
}

/// The file that a process runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Executable {
    /// Where the file was when the process started, or where it has been moved since.
    pub path: Utf8PathBuf,
    /// A path that leads to this very file, if any still does.
    pub content: Option<Utf8PathBuf>,
}

/// What some processes hold open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Regular files that they have open, or mapped so that writes reach the file.
    pub files: BTreeSet<Utf8PathBuf>,
    /// Their working folders, and the folders that they have open.
    pub folders: BTreeSet<Utf8PathBuf>,
    /// The Unix sockets that they have bound. An abstract one's name starts with `@`.
    pub sockets: BTreeSet<Utf8PathBuf>,
    /// The ports on which they take datagrams from anyone.
    pub udp_ports: BTreeSet<u16>,
}

impl Resources {
    /// It is an error if the caller is not allowed to look at one that is still alive.
    pub fn of(processes: &[Process]) -> Result<Self> {
        platform::resources(processes)
    }

    /// One of these files or folders that is in `dir`, whose links must be resolved.
    pub(crate) fn within(&self, dir: &Utf8Path) -> Option<&Utf8PathBuf> {
        self.files.iter().chain(&self.folders).find(|path| path.starts_with(dir))
    }
}

pub(super) fn not_allowed_to_look(pid: u32) -> Error {
    Error::new(ErrorKind::Io, format!("nsbx is not allowed to look at process {pid}"))
        .with_hint("run this as the user who started it, and outside any other sandbox")
}

/// One process. It is identified by its id and its start time, because ids are reused. Older
/// processes sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub(super) started: u64,
    /// Its id.
    pub pid: u32,
}

impl Process {
    /// The process that has this id now.
    pub fn find(pid: u32) -> Option<Self> {
        platform::entry(pid).map(|entry| entry.process)
    }

    /// This process.
    pub fn current() -> Result<Self> {
        Self::find(std::process::id()).ok_or_else(|| not_allowed_to_look(std::process::id()))
    }

    /// Fails if a process may have this id, and [`Self::find`] is not allowed to look at it.
    pub fn require_visible(pid: u32) -> Result<()> {
        if platform::may_look_at(pid) { Ok(()) } else { Err(not_allowed_to_look(pid)) }
    }

    /// Whether this very process has yet to exit.
    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    /// Every process that has yet to exit, apart from the threads of the Linux kernel.
    pub fn table() -> Vec<ProcessEntry> {
        platform::pids().into_iter().filter_map(platform::entry).collect()
    }

    /// The file that it runs, if the caller is allowed to know.
    pub fn executable(self) -> Option<Executable> {
        platform::executable(self.pid)
    }

    /// Its arguments and variables.
    pub fn invocation(self) -> Invocation {
        let (words, assignments) = platform::invocation(self.pid);
        let split = |text: &String| text.split_once('=').map(|(k, v)| (k.into(), v.into()));
        Invocation { words, env: assignments.iter().filter_map(split).collect() }
    }

    /// When it started, to within a hundredth of a second unless the clock has been set since.
    pub fn started_at(self) -> SystemTime {
        platform::start_time(self.started)
    }

    /// Sends SIGTERM. It is no error if the process has gone.
    pub fn terminate(self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    /// Sends SIGKILL. It is no error if the process has gone.
    pub fn kill(self) -> Result<()> {
        self.signal(Signal::KILL)
    }

    pub(super) fn signal(self, signal: Signal) -> Result<()> {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        match pid.filter(|_| self.is_alive()).map(|pid| kill_process(pid, signal)) {
            None | Some(Ok(()) | Err(Errno::SRCH)) => Ok(()),
            Some(Err(_)) if !self.is_alive() => Ok(()),
            Some(Err(cause)) => {
                Err(Error::new(ErrorKind::Stop, format!("cannot signal process {}", self.pid))
                    .caused_by(cause)
                    .with_hint("run this as the user who started it, and outside any fenced shell"))
            }
        }
    }
}
