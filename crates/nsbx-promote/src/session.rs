//! A cutover in progress: what going forward and going back have in common.

use std::io::PipeWriter;
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_core::internal::{Live, Process, Record, shell, wait};
use nsbx_core::{Counts, Error, ErrorKind, Nsbx, Profile, Result};
use serde::{Deserialize, Serialize};

use crate::backups::Backups;
use crate::journal::{Journal, Phase};
use crate::service::{self, JobState, Service};
use crate::swap::{self, Purpose, Swap};
use crate::verify::Leaving;
use crate::{Outcome, Report, verify};

/// Beyond the manager's own limit, after which it sends SIGKILL.
const SETTLE_MARGIN: Duration = Duration::from_secs(30);
/// A job may be allowed for ever to stop. We cannot wait that long.
const LONGEST_GRACE: Duration = Duration::from_secs(600);
const NOTE_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub(crate) live: Live,
}

impl Record for Secrets {
    const FORMAT: u32 = 1;
}

pub(crate) struct Session {
    pub(crate) nsbx: Nsbx,
    pub(crate) profile: Profile,
    pub(crate) live: Live,
    pub(crate) service: Box<dyn Service>,
    pub(crate) journal: Journal,
    /// Who ends it, for the audit record.
    pub(crate) actor: String,
    pub(crate) last_counts: Option<Counts>,
}

impl Session {
    /// Needs nothing but the backup folder.
    pub(crate) fn resume(
        nsbx: &Nsbx,
        folder: &Utf8Path,
        lifeline: Option<PipeWriter>,
    ) -> Result<Self> {
        let (settings, journal) = (nsbx.settings(), Journal::load(folder)?);
        let profile = Profile::load(journal.folder().profile(), settings)?;
        let Secrets { live } = Secrets::read(&journal.folder().secrets())?;
        Ok(Self {
            service: service::of(&live, &profile, settings, lifeline)?,
            nsbx: nsbx.clone(),
            profile,
            live,
            journal,
            actor: settings.user().to_owned(),
            last_counts: None,
        })
    }

    pub(crate) fn backups(&self) -> Backups<'_> {
        Backups::holding(&self.journal.plan.backup)
    }

    /// The job's processes, to be looked up before it is asked to stop.
    pub(crate) fn processes(&self) -> Leaving {
        let main = verify::main_process(&*self.service).ok().flatten();
        Leaving::of(main.map(Process::with_followers).unwrap_or_default(), self.live.port)
    }

    pub(crate) fn stop_grace(&self) -> Duration {
        self.live.stop_grace().min(LONGEST_GRACE)
    }

    pub(crate) fn stop(&mut self) -> Result<()> {
        let processes = self.processes();
        self.journal.went_down();
        self.service.ask_to_stop()?;
        self.settle(&processes, self.stop_grace() + SETTLE_MARGIN)
    }

    /// Waits until the manager has no such job, and its processes have left. Fails if another
    /// process serves the port.
    pub(crate) fn settle(&self, processes: &Leaving, limit: Duration) -> Result<()> {
        let (reporter, job) = (self.nsbx.reporter(), &self.journal.plan.job);
        let (started, mut next_note, mut unknown) = (Instant::now(), NOTE_EVERY, None);
        let gone = wait::until(limit, || {
            reporter.proceed()?;
            if started.elapsed() >= next_note {
                reporter.note(&format!("{job} is still stopping, after {next_note:?}"));
                next_note += NOTE_EVERY;
            }
            let state = self.service.state();
            let is_gone = matches!(state, Ok(JobState::Gone)) && processes.have_left();
            unknown = state.err();
            Ok(is_gone.then_some(()))
        })?;
        gone.ok_or_else(|| {
            let error = Error::new(ErrorKind::Stop, format!("{job} was not gone after {limit:?}"));
            unknown.into_iter().fold(error, Error::caused_by)
        })?;
        verify::require_no_stranger(&*self.service, &self.live)
    }

    pub(crate) fn report(&self, outcome: Outcome, undo_failure: Option<&Error>) -> Report {
        let journal = &self.journal;
        let is_stuck = outcome == Outcome::Stuck;
        Report {
            outcome,
            finished_at: Timestamp::now(),
            finished_by: self.actor.clone(),
            cause: journal.cause.clone(),
            undo_failure: undo_failure.map(Error::describe),
            instructions: if is_stuck { self.instructions() } else { Vec::new() },
            downtime_ms: journal.downtime_ms,
            counts_before: journal.before.as_ref().map(|before| before.counts.clone()),
            counts_after: self.last_counts.clone(),
            data_restored: journal.repair.as_ref().is_some_and(Swap::is_in)
                || (journal.replacement.is_some()
                    && journal.phase >= Phase::Starting
                    && outcome == Outcome::RolledBack),
            displaced: Vec::new(),
        }
    }

    fn instructions(&self) -> Vec<String> {
        let folder = self.journal.folder();
        let by_hand = shell::line(&["sh", folder.script().as_str()]);
        let retry = match self.journal.before {
            Some(_) => "mend that fault, then run `nsbx rollback --i-approve-prod-cutover`",
            None => "live did not answer before this either; `nsbx rollback --data` goes further",
        };
        vec![
            retry.to_owned(),
            format!("or go back by hand, with `{by_hand}`"),
            format!("the store as live left it is in {}", folder.store()),
            format!("and as it was while live still ran, in {}", folder.store_before_stop()),
        ]
    }

    /// Makes the outcome durable. Until this succeeds, a crash leads to an undo.
    pub(crate) fn record(&mut self, report: Report) -> Result<()> {
        self.journal.report = Some(report);
        self.journal.save()
    }

    /// Clears up after an outcome has been recorded.
    pub(crate) fn close(&mut self, mut report: Report) -> Report {
        let is_stuck = report.outcome == Outcome::Stuck;
        // With no sound state to go back to, the mark would only block a deeper rollback.
        if !is_stuck || self.journal.before.is_none() {
            self.backups().unmark(&self.journal.plan.backup, self.nsbx.settings());
        }
        report.displaced = match is_stuck {
            true => self.swaps().flat_map(|(_, swap)| swap).map(|s| s.aside().into()).collect(),
            false => self.shelve(report.outcome),
        };
        let after_failure = self.journal.folder().store_after_failure();
        if report.data_restored && after_failure.exists() {
            report.displaced.insert(0, after_failure);
        }
        if let Err(error) = self.record(report.clone()) {
            self.nsbx.reporter().warn(&format!("the record is incomplete: {}", error.describe()));
        }
        report
    }

    /// The swaps that may have happened.
    fn swaps(&self) -> impl Iterator<Item = (Purpose, Option<&Swap>)> {
        let Journal { replacement, repair, phase, .. } = &self.journal;
        let replacement = replacement.as_ref().filter(|_| *phase >= Phase::Starting);
        [(Purpose::Replacement, replacement), (Purpose::Repair, repair.as_ref())].into_iter()
    }

    fn shelve(&self, outcome: Outcome) -> Vec<Utf8PathBuf> {
        let (plan, folder) = (&self.journal.plan, self.journal.folder());
        let shelved = self.swaps().filter_map(|(purpose, swap)| {
            let Some(swap) = swap else {
                // At most a copy that never served. If it stays, it only takes up space.
                let _ = nsbx_snapshot::remove_tree(&swap::aside(&plan.data_dir, folder, purpose));
                return None;
            };
            swap.shelve(plan.backup.join(match (purpose, outcome) {
                (Purpose::Replacement, Outcome::Done) => "store-replaced",
                (Purpose::Replacement, _) => "store-rejected",
                (Purpose::Repair, _) => "store-displaced",
            }))
        });
        shelved.collect()
    }
}
