//! A cutover in progress: the state and the operations that the forward steps and the undo share.

pub(crate) mod clients;
pub(crate) mod finish;
mod spare_copies;
pub(crate) mod start;
pub(crate) mod stop;

use std::io::PipeWriter;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::files::Record;
use nsbx_core::live::Live;
use nsbx_core::supervise::Process;
use nsbx_core::{Digest, Isolation, Nsbx, Profile, Result};

use crate::journal::{Journal, Secrets};
use crate::process::JobProcesses;
use crate::service::{self, Service};
use crate::store::StoreStats;

pub(crate) use self::clients::Clients;
pub(crate) use self::start::{Health, Startup};

/// This is short, so that a death or a Ctrl-C is noticed while a request hangs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    pub(crate) nsbx: Nsbx,
    pub(crate) profile: Profile,
    pub(crate) live: Live,
    pub(crate) service: Box<dyn Service>,
    pub(crate) journal: Journal,
    /// The user or the watcher that is running it, for the audit record.
    pub(crate) actor: String,
    pub(crate) last_stats: Option<StoreStats>,
    pub(crate) processes: JobProcesses,
    pub(crate) startup: Startup,
}

impl Session {
    /// Everything comes from the backup folder, so that another process can take a cutover over.
    pub(crate) fn load(
        nsbx: &Nsbx,
        folder: &Utf8Path,
        watcher_pipe: Option<PipeWriter>,
    ) -> Result<Self> {
        let (settings, journal) = (nsbx.settings(), Journal::load(folder)?);
        let profile = Profile::load(journal.folder().profile(), settings)?;
        let Secrets { live } = Secrets::read(&journal.folder().secrets())?;
        Ok(Self {
            service: service::of(&live, &profile, settings, watcher_pipe)?,
            processes: JobProcesses::load(&journal.folder().processes()),
            nsbx: nsbx.clone(),
            profile,
            live,
            journal,
            actor: settings.user().to_owned(),
            last_stats: None,
            startup: Startup::now(),
        })
    }

    /// The isolation boots a binary on a copy of a store.
    pub(crate) fn isolation(&self) -> Result<Isolation> {
        let isolation = self.nsbx.isolation(self.profile.clone(), self.live.clone())?;
        match self.nsbx.open(self.journal.plan.name.as_str()) {
            Ok(sandbox) => isolation.linked_like(&sandbox),
            Err(_) => Ok(isolation),
        }
    }

    pub(crate) fn is_rehearsal(&self) -> bool {
        self.live.throwaway_folder().is_some()
    }

    /// Nobody who rehearses should read that live is being stopped.
    pub(crate) fn announce(&self, title: &str) -> Result<()> {
        let subject = if self.is_rehearsal() { "the copy" } else { "live" };
        self.nsbx.reporter().step(&title.replace("live", subject))
    }

    pub(crate) fn main_process(&self) -> Option<Process> {
        self.service.state().ok()?.process()
    }

    /// Changes what is known of the job's processes, and saves it.
    pub(crate) fn track<T>(&mut self, change: impl FnOnce(&mut JobProcesses) -> T) -> T {
        let before = self.processes.clone();
        let outcome = change(&mut self.processes);
        if self.processes != before {
            // An undo must go on when the disk is full, and the list is still in memory.
            let _ = self.processes.write_unsynced(&self.journal.folder().processes());
        }
        outcome
    }

    /// The stamp stays the same for as long as no file of the store is touched.
    pub(crate) fn stamp_store(&self) -> Option<Digest> {
        nsbx_snapshot::stamp(&self.live.data_dir).ok()
    }

    /// The binary that the job's files name now, if they can be read.
    pub(crate) fn binary_on_disk(&self) -> Option<Utf8PathBuf> {
        self.live.reread(&self.profile, self.nsbx.settings()).ok().map(|live| live.binary)
    }

    pub(crate) fn job_names_new_binary(&self) -> bool {
        self.binary_on_disk().as_ref() == Some(&self.journal.plan.to.path)
    }

    pub(crate) fn stats(&self) -> Result<StoreStats> {
        StoreStats::fetch(&self.live.client(&self.profile), &self.profile)
    }

    /// Like [`Self::stats`], but it gives up sooner.
    pub(crate) fn quick_stats(&self) -> Result<StoreStats> {
        let client = self.live.client(&self.profile).with_timeout(REQUEST_TIMEOUT);
        StoreStats::fetch(&client, &self.profile)
    }

    pub(crate) fn answers(&self) -> bool {
        self.quick_stats().is_ok()
    }

    pub(crate) fn require_not_merged(&self, found: &StoreStats, then: &StoreStats) -> Result<()> {
        let count = &self.profile.spec().checks.remerge_count;
        found.require_not_merged(then, count, self.nsbx.settings().remerge_threshold)
    }

    pub(crate) fn warn(&self, text: &str) {
        let place = if self.is_rehearsal() { "on the copy: " } else { "" };
        self.nsbx.reporter().warn(&format!("{place}{text}"));
    }

    /// Warns now, and again in the report.
    pub(crate) fn caution(&mut self, text: String) {
        self.warn(&text);
        if !self.journal.cautions.contains(&text) {
            self.journal.cautions.push(text);
        }
    }
}
