//! A folder in which one daemon runs: a sandbox's own, or a fork's.

use std::net::SocketAddr;
use std::time::Duration;

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::process::{Group, Stopped};
use crate::record::Record;
use crate::{Counts, ErrorKind, Result, excerpt, files, token};

const TAIL_BYTES: u64 = 4096;

/// `daemon.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct DaemonRecord {
    /// Cleared by a deliberate stop, so a dead group here means a crash.
    pub(crate) group: Option<Group>,
    /// Addresses beyond loopback on which it was seen to listen.
    pub(crate) exposed: Vec<SocketAddr>,
    /// What the data was last known to hold.
    pub(crate) counts: Option<Counts>,
}

impl Record for DaemonRecord {
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug)]
pub(crate) struct Slot(Utf8PathBuf);

impl Slot {
    pub(crate) fn new(dir: Utf8PathBuf) -> Self {
        Self(dir)
    }

    pub(crate) fn data(&self) -> Utf8PathBuf {
        self.0.join("data")
    }

    /// The daemon's home and working folder, so that its defaults lead nowhere near live.
    pub(crate) fn home(&self) -> Utf8PathBuf {
        self.0.join("home")
    }

    pub(crate) fn log(&self) -> Utf8PathBuf {
        self.0.join("logs/daemon.log")
    }

    pub(crate) fn record(&self) -> Result<DaemonRecord> {
        match DaemonRecord::read_if_present(&self.0.join("daemon.json")) {
            // It is not synced, because the power cut that tears it ends the daemon too.
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(DaemonRecord::default()),
            record => Ok(record?.unwrap_or_default()),
        }
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut DaemonRecord)) -> Result<()> {
        let mut record = self.record()?;
        change(&mut record);
        record.write_unsynced(&self.0.join("daemon.json"))
    }

    pub(crate) fn running(&self) -> Result<Option<Group>> {
        Ok(self.record()?.group.filter(Group::is_running))
    }

    /// Ends whatever is left of the daemon. This writes nothing, so it works on a full disk.
    pub(crate) fn end_processes(&self, grace: Duration) -> Result<Stopped> {
        self.record()?.group.map_or(Ok(Stopped::default()), |group| group.stop(grace))
    }

    pub(crate) fn stop(&self, grace: Duration) -> Result<Stopped> {
        let stopped = self.end_processes(grace)?;
        self.update(|record| record.group = None)?;
        Ok(stopped)
    }

    /// The last lines that were logged after `offset`, without the key.
    pub(crate) fn log_tail(&self, offset: u64, key: &str) -> String {
        // A log that cannot be read must not hide the failure that it would explain.
        let end = files::read_end(&self.log(), offset, TAIL_BYTES).unwrap_or_default();
        excerpt::last_lines(&token::hide(&end, key)).join("\n")
    }
}
