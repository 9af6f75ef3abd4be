//! Knowing which processes are ours, and stopping those and no others.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;
mod session;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use camino::Utf8PathBuf;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

pub use self::platform::{boot_id, listeners};
pub use self::session::detach;
pub(crate) use self::session::detach_onto_terminal;
use crate::{Error, ErrorKind, Result, wait};

/// Marks a daemon's descendants, so that they can be recognised once it has died.
pub const TOKEN_VAR: &str = "NSBX_INSTANCE";

/// SIGKILL cannot be ignored, but freeing gigabytes or leaving a disk wait takes time.
pub const KILL_LIMIT: Duration = Duration::from_secs(30);

/// What the kernel says of a process that has not exited.
struct Vitals {
    started: u64,
    parent: u32,
    session: u32,
    group: u32,
}

/// A process, and the ids that tie it to others.
#[derive(Clone, Copy, Debug)]
pub struct Lineage {
    /// The process.
    pub process: Process,
    /// Its parent now, which need not be the one that started it.
    pub parent: u32,
    /// The leader of its process group, alive or not.
    pub group: u32,
    /// The leader of its session, alive or not.
    pub session: u32,
}

/// How a process was started. A program can overwrite both parts, and each is empty if we may not
/// look.
#[derive(Clone, Default)]
pub struct Invocation {
    /// Its arguments, with the program's name first.
    pub words: Vec<String>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
}

/// The file that a process runs.
#[derive(Clone, Debug)]
pub struct Image {
    /// Where the file was when the process started, or where it has been moved since.
    pub path: Utf8PathBuf,
    /// A path that leads to this very file, if any still does.
    pub content: Option<Utf8PathBuf>,
}

/// One process. A pid is reused, but not with the same start time. The older sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    started: u64,
    /// Its id.
    pub pid: u32,
}

impl Process {
    /// The process that has this id now.
    pub fn find(pid: u32) -> Option<Self> {
        platform::vitals(pid).map(|vitals| Self { pid, started: vitals.started })
    }

    /// Whether this very process has yet to exit.
    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    /// Every process that has yet to exit.
    pub fn table() -> Vec<Lineage> {
        let row = |pid: u32| {
            let Vitals { started, parent, session, group } = platform::vitals(pid)?;
            Some(Lineage { process: Self { pid, started }, parent, group, session })
        };
        platform::pids().into_iter().filter_map(row).collect()
    }

    /// The file that it runs, if we may know.
    pub fn image(self) -> Option<Image> {
        platform::image(self.pid)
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

    /// Sends a signal to this very process. It is no error if it has gone.
    pub fn signal(self, signal: Signal) -> Result<()> {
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

/// How a daemon ended.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stopped {
    /// From the first signal until its last process was gone.
    pub took: Duration,
    /// Whether it needed SIGKILL.
    pub killed: bool,
}

/// A process that we started in a session of its own, with all that it has started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The process that we started.
    pub leader: Process,
    boot: String,
    token: String,
}

impl Group {
    /// The group of `leader`, which was given `token` in [`TOKEN_VAR`].
    pub fn new(leader: Process, token: String) -> Self {
        Self { leader, boot: boot_id(), token }
    }

    /// Whether the machine has not restarted since; start times count from boot.
    pub(crate) fn is_of_this_boot(&self) -> bool {
        self.boot == boot_id()
    }

    /// Whether the leader has yet to exit.
    pub fn is_running(&self) -> bool {
        self.is_of_this_boot() && self.leader.is_alive()
    }

    /// Every process that is provably ours: in the living leader's session, or carrying the token.
    pub(crate) fn members(&self) -> Vec<Process> {
        let leads = self.is_running();
        let mark = format!("{TOKEN_VAR}={}", self.token);
        let is_member = |Lineage { process, session, .. }: &Lineage| {
            (leads && *session == self.leader.pid)
                || (process.started >= self.leader.started
                    && platform::invocation(process.pid).1.contains(&mark))
        };
        Process::table().into_iter().filter(is_member).map(|row| row.process).collect()
    }

    /// The addresses on which the group accepts TCP connections.
    pub fn listeners(&self) -> Vec<SocketAddr> {
        listeners(&self.members())
    }

    /// The most memory, in bytes, that the group is known to have used: the larger of its present
    /// total and any one member's peak.
    pub fn peak_memory(&self) -> Option<u64> {
        let readings: Vec<_> =
            self.members().iter().filter_map(|p| platform::memory(p.pid)).collect();
        let total = readings.iter().map(|(now, _)| now).sum();
        readings.iter().map(|(_, peak)| *peak.max(&total)).max()
    }

    /// Sends SIGTERM, waits for at most `grace`, then sends SIGKILL. No grace means no SIGTERM.
    pub fn stop(&self, grace: Duration) -> Result<Stopped> {
        let mut members = self.members();
        let start = Instant::now();
        let ended = members.is_empty()
            || (!grace.is_zero() && self.signal_until_gone(&mut members, Signal::TERM, grace)?);
        if ended || self.signal_until_gone(&mut members, Signal::KILL, KILL_LIMIT)? {
            return Ok(Stopped { took: start.elapsed(), killed: !ended });
        }
        let pids: Vec<u32> = members.iter().map(|member| member.pid).collect();
        Err(Error::new(ErrorKind::Stop, format!("processes {pids:?} outlived SIGKILL"))
            .with_hint("they may be waiting for a disk; try again once they have gone"))
    }

    fn signal_until_gone(
        &self,
        members: &mut Vec<Process>,
        signal: Signal,
        limit: Duration,
    ) -> Result<bool> {
        let mut signalled: Vec<Process> = Vec::new();
        // The last signal also reaches members that were started since the first.
        if signal == Signal::KILL {
            members.extend(self.members());
        }
        let gone = wait::until(limit, || {
            members.retain(|member| member.is_alive());
            if members.is_empty() {
                *members = self.members();
            }
            for member in members.iter() {
                if !signalled.contains(member) {
                    member.signal(signal)?;
                    signalled.push(*member);
                }
            }
            Ok(members.is_empty().then_some(()))
        })?;
        Ok(gone.is_some())
    }
}
