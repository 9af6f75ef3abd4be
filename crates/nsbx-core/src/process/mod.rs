//! Knowing which processes are ours, and stopping those and no others.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;
mod session;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

pub(crate) use self::platform::boot_id;
pub use self::platform::listeners;
pub use self::session::detach;
pub(crate) use self::session::detach_onto_terminal;
use crate::{Error, ErrorKind, Result, wait};

/// Marks a daemon's descendants, so that they can be recognised once it has died.
pub const TOKEN_VAR: &str = "NSBX_INSTANCE";

/// SIGKILL cannot be ignored, but freeing gigabytes or leaving a disk wait takes time.
const KILL_LIMIT: Duration = Duration::from_secs(30);

/// What the kernel says of a process that has not exited.
struct Vitals {
    started: u64,
    session: u32,
    group: u32,
}

/// One process. A pid is reused, but not with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    started: u64,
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

    /// The file that it runs, if we may know.
    pub fn executable(self) -> Option<std::path::PathBuf> {
        platform::executable(self.pid)
    }

    /// Itself, and the processes of any session or process group that it leads.
    pub fn with_followers(self) -> Vec<Self> {
        scan(|process, vitals| {
            process == self || [vitals.session, vitals.group].contains(&self.pid)
        })
    }

    pub(crate) fn signal(self, signal: Signal) -> Result<()> {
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

fn scan(is_wanted: impl Fn(Process, &Vitals) -> bool) -> Vec<Process> {
    let wanted = |pid: u32| {
        let vitals = platform::vitals(pid)?;
        Some(Process { pid, started: vitals.started }).filter(|found| is_wanted(*found, &vitals))
    };
    platform::pids().into_iter().filter_map(wanted).collect()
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
        scan(|process, vitals| {
            (leads && vitals.session == self.leader.pid)
                || (process.started >= self.leader.started && platform::has_var(process.pid, &mark))
        })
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
