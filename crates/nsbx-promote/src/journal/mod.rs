//! What a cutover keeps on disk. Its journal, `record.json`, ends as the audit record.

mod backup_folder;
mod backup_root;
pub(crate) mod rollback_script;
pub(crate) mod unfinished;

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_core::files::Record;
use nsbx_core::live::Live;
use nsbx_core::supervise::{Process, ProcessTree};
use nsbx_core::{Digest, ErrorKind, Result, Settings, files};
use serde::ser::Error as _;
use serde::{Deserialize, Serialize, Serializer};

use crate::session::Clients;
use crate::store::config::ConfigHistory;
use crate::store::{ReadParity, StoreScan, StoreStats, Swap};
use crate::{Cutover, Kind, Outcome, Report};

pub(crate) use self::backup_folder::BackupFolder;
pub(crate) use self::backup_root::BackupRoot;

/// How far a cutover may have got. Each phase is made durable before any change that it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    /// Files have been added, and nothing has been changed.
    Preparing,
    /// The definition may have changed.
    Switching,
    /// Live may be down, and the backup may be half way through its last refresh.
    Stopping,
    /// The backup is final. The data may be swapped, and the new version may have run.
    Starting,
    /// The new version booted with the right data, so any later growth is real.
    Watching,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub(crate) user: String,
    pub(crate) started_at: Timestamp,
    #[serde(serialize_with = "with_actions")]
    pub(crate) plan: Cutover,
    pub(crate) phase: Phase,
    /// The nsbx process that is running the cutover.
    #[serde(rename = "driver")]
    pub(crate) nsbx_process: ProcessTree,
    /// Live's process before the cutover, if it had one.
    #[serde(rename = "original")]
    pub(crate) old_process: Option<ProcessTree>,
    /// What the old version last answered, if it answered.
    #[serde(rename = "before")]
    pub(crate) old_stats: Option<StoreStats>,
    /// What the new version must hold.
    pub(crate) expected: Option<StoreStats>,
    /// The swap that puts the data of `--data` or `--migrate` in service.
    #[serde(rename = "replacement")]
    pub(crate) data_swap: Option<Swap>,
    /// The swap that puts the backup in the place of a damaged store.
    #[serde(rename = "repair")]
    pub(crate) repair_swap: Option<Swap>,
    pub(crate) down_since: Option<Timestamp>,
    pub(crate) downtime_ms: u64,
    pub(crate) cause: Option<String>,
    pub(crate) report: Option<Report>,
    /// Format 1 has neither this field nor any later one.
    #[serde(default)]
    pub(crate) clients: Clients,
    #[serde(default)]
    pub(crate) config: ConfigHistory,
    #[serde(default, rename = "agreement")]
    pub(crate) parity: ReadParity,
    /// What the new data held before any client had it.
    #[serde(rename = "shipped")]
    pub(crate) new_data_scan: Option<StoreScan>,
    /// A stamp of the store's files from just before the new version started.
    #[serde(rename = "files_at_start")]
    pub(crate) stamp_at_start: Option<Digest>,
    /// The last stamp up to which no client is known to have written to the new data.
    #[serde(rename = "files_unwritten")]
    pub(crate) unwritten_stamp: Option<Digest>,
    /// What the new version held before clients had had time to change much.
    pub(crate) first_answer: Option<Answer>,
    /// What it held just before it was stopped, or died.
    pub(crate) last_answer: Option<Answer>,
    /// A stamp of the store's files from when an undo last stopped the job.
    #[serde(rename = "files_at_stop")]
    pub(crate) stamp_at_stop: Option<Digest>,
    /// Whether the new version has died, or failed to answer.
    #[serde(default)]
    pub(crate) has_new_version_failed: bool,
    /// This is false only if clients are known to have been kept from the new version.
    #[serde(default)]
    pub(crate) may_have_taken_writes: bool,
    /// Whether an undo has decided which store the old version gets.
    #[serde(default)]
    pub(crate) is_store_chosen: bool,
    /// Whether nsbx and its watcher were ever both gone, so that people may have changed things.
    #[serde(default)]
    pub(crate) was_unattended: bool,
    /// These go into the report.
    #[serde(default)]
    pub(crate) cautions: Vec<String>,
}

/// What the new version answered, and whether clients could reach it then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    #[serde(rename = "reading")]
    pub(crate) stats: StoreStats,
    pub(crate) clients_were_paused: bool,
}

impl Record for Journal {
    const FORMAT: u32 = 2;
}

/// `secrets.json`: live's job and key, which are kept out of the audit record.
#[derive(Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub(crate) live: Live,
}

impl Record for Secrets {
    const FORMAT: u32 = 1;
}

impl Journal {
    pub(crate) fn begin(plan: Cutover, settings: &Settings) -> Result<Self> {
        Ok(Self {
            user: settings.user().to_owned(),
            started_at: Timestamp::now(),
            plan,
            phase: Phase::Preparing,
            nsbx_process: this_process()?,
            old_process: None,
            old_stats: None,
            expected: None,
            data_swap: None,
            repair_swap: None,
            down_since: None,
            downtime_ms: 0,
            cause: None,
            report: None,
            clients: Clients::Flowing,
            config: ConfigHistory::default(),
            parity: ReadParity::default(),
            new_data_scan: None,
            stamp_at_start: None,
            unwritten_stamp: None,
            first_answer: None,
            last_answer: None,
            stamp_at_stop: None,
            has_new_version_failed: false,
            may_have_taken_writes: true,
            is_store_chosen: false,
            was_unattended: false,
            cautions: Vec::new(),
        })
    }

    pub(crate) fn load(folder: &Utf8Path) -> Result<Self> {
        let script = BackupFolder(folder).script();
        let mut journal =
            Self::read(&BackupFolder(folder).record()).map_err(|e| match e.kind() {
                ErrorKind::NewerFormat => e,
                _ => e.with_hint(format!("{script} goes back by hand")),
            })?;
        // The folder may have been moved since.
        folder.clone_into(&mut journal.plan.backup);
        Ok(journal)
    }

    pub(crate) fn folder(&self) -> BackupFolder<'_> {
        BackupFolder(&self.plan.backup)
    }

    /// The latest copy of the old version's store that is known to be complete.
    pub(crate) fn last_complete_backup(&self) -> Utf8PathBuf {
        let folder = self.folder();
        if self.phase >= Phase::Starting { folder.store() } else { folder.store_before_stop() }
    }

    pub(crate) fn save(&self) -> Result<()> {
        self.write(&self.folder().record())
    }

    pub(crate) fn enter(&mut self, phase: Phase) -> Result<()> {
        self.phase = phase;
        self.save()
    }

    /// Makes the outcome durable. Until this succeeds, a crash leads to an undo.
    pub(crate) fn commit(&mut self, report: Report) -> Result<()> {
        self.report = Some(report);
        self.save()
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.report.as_ref().map(|report| report.outcome)
    }

    /// Whether it left its binary in service.
    pub(crate) fn is_done(&self) -> bool {
        self.outcome() == Some(Outcome::Done)
    }

    /// Forgets what was known only while nsbx or its watcher was observing live.
    pub(crate) fn set_unattended(&mut self) {
        self.was_unattended = true;
        self.may_have_taken_writes = true;
        if self.clients == Clients::Paused {
            self.clients = Clients::Unknown;
        }
    }

    /// Once the job is switched, a restart of the machine starts the new version too.
    pub(crate) fn may_have_run_new_version(&self) -> bool {
        let may_have_restarted = self.was_unattended && !self.is_old_process_running();
        self.phase >= Phase::Starting || (self.phase >= Phase::Switching && may_have_restarted)
    }

    pub(crate) fn is_old_process_running(&self) -> bool {
        self.old_process.as_ref().is_some_and(ProcessTree::is_running)
    }

    pub(crate) fn is_rollback(&self) -> bool {
        self.plan.kind == Kind::Rollback
    }

    /// Whether the data that the cutover ships is in live's place.
    pub(crate) fn is_new_data_in(&self) -> bool {
        self.data_swap.as_ref().is_some_and(Swap::is_swapped_in)
    }

    /// Whether it ended with new data in service, as even one that was undone may.
    pub(crate) fn has_left_new_data(&self) -> bool {
        let stays = |report: &Report| !report.data_restored && report.outcome != Outcome::Abandoned;
        self.data_swap.is_some() && self.phase >= Phase::Starting && self.report.iter().any(stays)
    }

    /// Whether the backup has replaced a damaged store.
    pub(crate) fn is_repaired(&self) -> bool {
        self.repair_swap.as_ref().is_some_and(Swap::is_swapped_in)
    }

    pub(crate) fn answer(&self, stats: StoreStats) -> Answer {
        Answer { stats, clients_were_paused: self.clients == Clients::Paused }
    }

    pub(crate) fn belongs_to(&self, live: &Live) -> bool {
        live.job.label.as_ref() == Some(&self.plan.job)
            && files::resolve(&self.plan.data_dir) == files::resolve(&live.data_dir)
    }

    pub(crate) fn start_downtime(&mut self) {
        self.down_since.get_or_insert_with(Timestamp::now);
    }

    pub(crate) fn end_downtime(&mut self) {
        if let Some(since) = self.down_since.take() {
            let millis = Timestamp::now().duration_since(since).as_millis();
            self.downtime_ms += u64::try_from(millis).unwrap_or(0);
        }
    }
}

/// Writes the plan's public JSON, and adds each step's private action.
fn with_actions<S: Serializer>(plan: &Cutover, serializer: S) -> Result<S::Ok, S::Error> {
    let mut stored = serde_json::to_value(plan).map_err(S::Error::custom)?;
    for (index, step) in plan.steps.iter().enumerate() {
        stored["steps"][index]["action"] = serde_json::json!(step.action);
    }
    stored.serialize(serializer)
}

/// Identifies a process so that it is not mistaken for another after the machine restarts.
pub(crate) fn durable_id(process: Process) -> ProcessTree {
    ProcessTree::led_by(process)
}

pub(crate) fn this_process() -> Result<ProcessTree> {
    Process::current().map(durable_id)
}
