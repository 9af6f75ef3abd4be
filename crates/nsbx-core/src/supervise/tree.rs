//! A process with everything that it has started: finding, measuring and stopping them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use camino::Utf8PathBuf;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::process;
use crate::base::{Error, ErrorKind, Result, wait};
use crate::supervise::{Process, ProcessEntry, Resources, boot_id};

/// The variable that marks the members of a [`ProcessTree`], so that they can be recognised after
/// its leader has died.
pub const TOKEN_VAR: &str = "NSBX_INSTANCE";

/// The longest wait after SIGKILL. Freeing gigabytes or leaving a disk wait takes time.
pub const KILL_LIMIT: Duration = Duration::from_secs(30);

/// How a daemon ended.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stopped {
    /// From the first signal until its last process was gone.
    pub took: Duration,
    /// Whether it needed SIGKILL.
    pub killed: bool,
}

/// A process in a session of its own, with all that it has started. It can be stored as JSON, so
/// that a later program can find and stop the same processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessTree {
    /// The first process.
    pub leader: Process,
    boot: String,
    token: String,
    /// The number of the signal that asks it to stop, if that is not SIGTERM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stop_signal: Option<i32>,
    /// A folder, with its links resolved, in which only its members hold anything open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) own_folder: Option<Utf8PathBuf>,
    /// Whether the leader lived so lately that no other session can have had its id since.
    #[serde(skip)]
    pub(super) is_recent: bool,
}

impl ProcessTree {
    /// The tree of a process that was started some other way than by a [`Launch`](super::Launch).
    /// Its members are its descendants and the session that it leads, for as long as it lives.
    pub fn led_by(leader: Process) -> Self {
        Self::with_token(leader, String::new())
    }

    pub(super) fn with_token(leader: Process, token: String) -> Self {
        Self {
            leader,
            boot: boot_id(),
            token,
            stop_signal: None,
            own_folder: None,
            is_recent: false,
        }
    }

    /// False once the machine has restarted, since on Linux start times count from its boot. A
    /// sandbox on macOS may hide the boot's id, but there they count from 1970.
    pub(crate) fn is_of_this_boot(&self) -> bool {
        let boot = boot_id();
        self.boot == boot || self.boot.is_empty() || boot.is_empty()
    }

    /// Fails if the caller is not allowed to find out whether the leader lives. Without this check,
    /// [`Self::is_running`] would take such a process for a dead one.
    pub fn require_visible(&self) -> Result<()> {
        let Process { pid, started } = self.leader;
        // Another user's process, at which we may not look, may have been given the id since.
        let is_over =
            !self.is_of_this_boot() || process::started(pid).is_some_and(|it| it != started);
        if is_over { Ok(()) } else { Process::require_visible(pid) }
    }

    /// Whether the leader has yet to exit.
    pub fn is_running(&self) -> bool {
        self.is_of_this_boot() && self.leader.is_alive()
    }

    /// Every process that is in the leader's session or carries the token in [`TOKEN_VAR`], and
    /// their descendants: a worker may take a session of its own and overwrite its variables.
    pub fn members(&self) -> Vec<Process> {
        let has_token = |process: Process| {
            !self.token.is_empty()
                && process.started >= self.leader.started
                && process.invocation().env.get(TOKEN_VAR) == Some(&self.token)
        };
        let (leads, table) = (self.is_running(), Process::table());
        let in_session =
            |row: &ProcessEntry| [row.session, row.process.pid].contains(&self.leader.pid);
        let session =
            Vec::from_iter(table.iter().filter(|row| in_session(row)).map(|row| row.process));
        let owns_session = leads || self.has_left(&session, has_token);
        let is_member =
            |row: &&ProcessEntry| (owns_session && in_session(row)) || has_token(row.process);
        with_descendants(table.iter().filter(is_member).map(|row| row.process).collect(), &table)
    }

    /// Whether the dead leader left this session, and not a later process that had its id. The token
    /// alone cannot tell, because macOS hides the variables of its own programs.
    fn has_left(&self, session: &[Process], has_token: impl Fn(Process) -> bool) -> bool {
        let is_in_own_folder = |process: Process| {
            let held = || Resources::of(&[process]).unwrap_or_default();
            self.own_folder.as_ref().is_some_and(|folder| held().within(folder).is_some())
        };
        session.iter().all(|it| it.pid != self.leader.pid)
            && session.iter().any(|it| self.is_recent || has_token(*it) || is_in_own_folder(*it))
    }

    /// Sends SIGSTOP to every member. The leader gets it first, because finding the others is slow.
    pub(crate) fn pause(&self) -> Result<()> {
        let (mut paused, mut found) =
            (Vec::new(), Vec::from_iter(self.is_running().then_some(self.leader)));
        while !found.is_empty() {
            found.iter().try_for_each(|member| member.signal(Signal::STOP))?;
            paused.append(&mut found);
            found.extend(self.members().into_iter().filter(|member| !paused.contains(member)));
        }
        Ok(())
    }

    pub(crate) fn resume(&self) -> Result<()> {
        self.members().iter().try_for_each(|member| member.signal(Signal::CONT))
    }

    /// The addresses on which its members accept TCP connections.
    pub fn listeners(&self) -> Vec<SocketAddr> {
        process::listeners(&self.members())
    }

    /// The most memory, in bytes, that the tree is known to have used: the larger of its present
    /// total and any one member's peak.
    pub fn peak_memory(&self) -> Option<u64> {
        let readings: Vec<_> =
            self.members().iter().filter_map(|p| process::memory(p.pid)).collect();
        let total = readings.iter().map(|(now, _)| now).sum();
        readings.iter().map(|(_, peak)| *peak.max(&total)).max()
    }

    /// Sends its stop signal, usually SIGTERM, waits for at most `grace`, then sends SIGKILL. With a
    /// grace of zero, only SIGKILL is sent.
    pub fn stop(&self, grace: Duration) -> Result<Stopped> {
        self.require_visible()?;
        let ask = self.stop_signal.and_then(Signal::from_named_raw).unwrap_or(Signal::TERM);
        let mut members = self.members();
        let start = Instant::now();
        let ended = members.is_empty()
            || (!grace.is_zero() && self.signal_until_gone(&mut members, ask, grace)?);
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
        // More members may have been started during the grace period.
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

/// Adds the children of `processes`, their children, and so on.
pub(crate) fn with_descendants(
    mut processes: Vec<Process>,
    table: &[ProcessEntry],
) -> Vec<Process> {
    let mut next = 0;
    while let Some(&parent) = processes.get(next) {
        let children = table.iter().filter(|row| row.parent == parent.pid).map(|row| row.process);
        let new: Vec<_> = children.filter(|child| !processes.contains(child)).collect();
        processes.extend(new);
        next += 1;
    }
    processes
}
