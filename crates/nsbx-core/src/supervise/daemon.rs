//! A daemon that has been started, and the wait until it is ready.

use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::port;
use crate::base::{Reporter, Result, wait};
use crate::supervise::ProcessTree;

/// How long the port may seem to be another process's. The daemon may be handing it to a worker.
const OWNER_PATIENCE: Duration = Duration::from_secs(1);

/// How long the status of a process that has died may take to arrive.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);

/// The wait status of a program that could not be run: an exit with 126, as from a shell.
const CANNOT_RUN: i32 = 126 << 8;

/// A daemon that a [`Launch`](super::Launch) has started. It runs on after this is dropped.
#[derive(Clone, Debug)]
pub struct Daemon {
    tree: ProcessTree,
    exit: Arc<OnceLock<ExitStatus>>,
}

/// Why a daemon did not become ready. Whatever is left of it is still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotReady {
    /// Its first process ended, with this status if that is known.
    #[error("the daemon exited before it was ready")]
    Exited(Option<ExitStatus>),
    /// A process outside its tree holds the port.
    #[error("another process holds the daemon's port")]
    PortTaken,
    /// It is alive, and the limit has passed.
    #[error("the daemon was not ready in time")]
    TimedOut,
    /// The reporter's observer asked to stop.
    #[error("interrupted")]
    Cancelled,
}

impl Daemon {
    /// A thread reaps the child whenever it ends, for callers that outlive it.
    pub(super) fn watching(mut child: Child, tree: ProcessTree) -> Self {
        let exit = Arc::new(OnceLock::new());
        let seen = Arc::clone(&exit);
        std::thread::spawn(move || child.wait().map(|status| seen.set(status)));
        Self { tree, exit }
    }

    pub(super) fn unable_to_run(tree: ProcessTree) -> Self {
        Self { tree, exit: Arc::new(ExitStatus::from_raw(CANNOT_RUN).into()) }
    }

    /// Its processes, through which it is measured and stopped.
    pub fn tree(&self) -> &ProcessTree {
        &self.tree
    }

    /// Waits until a process of its own listens on `port` of 127.0.0.1 and `check` gives a value.
    ///
    /// `check` is given every address on which the daemon listens. It is never called while the
    /// port is another process's, so an answer from that one cannot be mistaken for the daemon's.
    pub fn wait_until_ready<T>(
        &self,
        port: u16,
        limit: Duration,
        reporter: &Reporter,
        mut check: impl FnMut(&[SocketAddr]) -> Option<T>,
    ) -> Result<T, NotReady> {
        let mut foreign_since = None;
        let mut poll = || {
            if reporter.is_cancelled() {
                return Some(Err(NotReady::Cancelled));
            }
            if !self.tree.is_running() {
                return Some(Err(self.cause_of_death(port)));
            }
            let addresses = port::is_open(port).then(|| self.tree.listeners())?;
            if addresses.iter().any(|address| address.port() == port) {
                return check(&addresses).map(Ok);
            }
            let foreign_for = foreign_since.get_or_insert_with(Instant::now).elapsed();
            (foreign_for > OWNER_PATIENCE).then_some(Err(NotReady::PortTaken))
        };
        wait::until(limit, || Ok(poll())).ok().flatten().unwrap_or(Err(NotReady::TimedOut))
    }

    fn cause_of_death(&self, port: u16) -> NotReady {
        let status = wait::until(STATUS_PATIENCE, || Ok(self.exit.get())).ok().flatten();
        if self.tree.members().is_empty() && port::is_free(port) != Ok(true) {
            return NotReady::PortTaken;
        }
        NotReady::Exited(status.copied())
    }
}
