//! Executing the steps of a cutover.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::{Live, Process};
use nsbx_core::{Counts, Error, ErrorKind, Nsbx, Result, Sandbox};
use nsbx_snapshot::{Capture, Inventory};

use crate::backups::Backups;
use crate::definition::{self, Edit};
use crate::journal::{Journal, Phase, identity};
use crate::learnt::{self, Contents};
use crate::opening::{open_folder, outdated, require_as_planned};
use crate::plan::{Source, Work};
use crate::reading::Reading;
use crate::session::Session;
use crate::steps::{Action, Forward};
use crate::swap::{self, Purpose, Swap};
use crate::watcher::Armed;
use crate::{Cutover, Outcome, Report, Watcher, install, verify};

/// Live is down meanwhile, and a wrong guess costs only a rollback.
const PATIENCE_FOR_A_PROCESS: Duration = Duration::from_secs(5);

pub(crate) fn execute(
    nsbx: &Nsbx,
    plan: Cutover,
    mut work: Work,
    watcher: &Watcher,
) -> Result<Report> {
    let (settings, folder) = (nsbx.settings(), plan.backup.clone());
    let backups = Backups::holding(&folder);
    nsbx.reporter().step("opening the journal")?;
    let _lock = backups.lock(settings)?;
    backups.require_finished()?;
    let _sandbox_lock = require_as_planned(&plan, &mut work)?;
    open_folder(nsbx, plan, &work)?;

    let armed = watcher.arm(nsbx, &folder)?;
    let mut session = Session::resume(nsbx, &folder, Some(armed.lifeline()?))?;
    let mut run = Run {
        session: &mut session,
        armed,
        edit: work.edit,
        source: work.source,
        capture: None,
        incoming_counts: None,
        snapshot: None,
        changed_at_stop: true,
        new_process: None,
    };
    let ended = backups.mark(&folder, settings).and_then(|()| run.steps());
    let armed = run.armed;
    let report = match ended {
        Ok(()) => session.close(session.report(Outcome::Done, None)),
        Err(cause) => session.undo(Some(cause.describe())),
    };
    armed.dismiss();
    Ok(report)
}

/// What the steps hand on to each other. None of it is needed for an undo.
struct Run<'a> {
    session: &'a mut Session,
    armed: Armed,
    edit: Edit,
    source: Source,
    capture: Option<Capture>,
    incoming_counts: Option<Counts>,
    snapshot: Option<Contents>,
    changed_at_stop: bool,
    new_process: Option<Process>,
}

impl Run<'_> {
    fn steps(&mut self) -> Result<()> {
        for step in self.session.journal.plan.steps.clone() {
            let Some(Action::Forward(action)) = step.action else { continue };
            self.session.nsbx.reporter().step(&step.title)?;
            self.perform(action)?;
        }
        Ok(())
    }

    fn perform(&mut self, action: Forward) -> Result<()> {
        match action {
            Forward::BackUp => self.back_up(),
            Forward::Install => self.install(),
            Forward::StageData => self.stage_data(),
            Forward::CatchUp => self.catch_up(),
            Forward::Switch => self.switch(),
            Forward::Stop => self.stop(),
            Forward::FinishBackup => self.finish_backup(),
            Forward::CheckWrites => self.check_writes(),
            Forward::SwapData => {
                let Session { journal, profile, .. } = &*self.session;
                journal.replacement.iter().try_for_each(|swap| swap.put_in(profile))
            }
            Forward::Start => self.session.service.ask_to_start(),
            Forward::Verify => self.verify(),
            Forward::Watch => {
                let expected = self.session.journal.expected.clone();
                let mut watched = self.new_process.into_iter();
                watched.try_for_each(|main| self.session.watch(main, expected.as_ref()))
            }
            Forward::Commit => self.session.record(self.session.report(Outcome::Done, None)),
        }
    }

    fn sandbox(&self) -> Option<&Sandbox> {
        match &self.source {
            Source::Sandbox { sandbox, .. } => Some(sandbox),
            Source::Backup { .. } => None,
        }
    }

    /// The sandbox, if live must have learnt nothing since its snapshot.
    fn guarded(&self) -> Option<&Sandbox> {
        let steps = &self.session.journal.plan.steps;
        let is_guarded =
            steps.iter().any(|s| s.action == Some(Action::Forward(Forward::CheckWrites)));
        self.sandbox().filter(|_| is_guarded)
    }

    fn store_backup(&self) -> Utf8PathBuf {
        self.session.journal.folder().store()
    }

    /// Notes what live holds now. Only a rollback may go on with live down.
    fn measure(&mut self) -> Result<()> {
        let Session { service, live, profile, journal, .. } = &mut *self.session;
        match verify::running(&**service, live, profile) {
            Ok((main, mut reading)) => {
                if let Some(earlier) = &journal.before {
                    reading.note_growth_since(earlier, &profile.spec().checks.remerge_count);
                }
                journal.original.get_or_insert_with(|| identity(main));
                journal.before = Some(reading);
                Ok(())
            }
            Err(_) if matches!(self.source, Source::Backup { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn back_up(&mut self) -> Result<()> {
        self.measure()?;
        let Session { nsbx, profile, live, .. } = &*self.session;
        let (store, reporter) = (self.store_backup(), nsbx.reporter());
        let capture =
            nsbx_snapshot::capture(&live.data_dir, &store, &profile.copy_rules()?, reporter)?;
        for target in capture.outside_targets() {
            reporter.warn(&swap::link_is_lost(target));
        }
        let spare = self.session.journal.folder().store_before_stop();
        nsbx_snapshot::clone_tree(&store, &spare, reporter)?;
        nsbx_snapshot::sync_tree(&spare)?;
        nsbx_snapshot::sync_tree(&store)?;
        self.capture = Some(capture);
        Ok(())
    }

    fn install(&self) -> Result<()> {
        let Session { journal, profile, .. } = &*self.session;
        let mut sources = self.sandbox().into_iter().map(Sandbox::binary_path);
        sources.try_for_each(|source| install::install(&source, &journal.plan.to, profile))
    }

    fn stage_data(&mut self) -> Result<()> {
        let Session { nsbx, profile, journal, .. } = &*self.session;
        let plan = &journal.plan;
        let stage = |source: &Utf8Path| {
            let aside = swap::aside(&plan.data_dir, journal.folder(), Purpose::Replacement);
            Swap::stage(source, &plan.data_dir, aside, profile, nsbx.reporter())
        };
        let (swap, counts) = match &self.source {
            Source::Backup { then } => {
                (plan.data_from.as_deref().map(stage).transpose()?, then.counts.clone())
            }
            Source::Sandbox { sandbox, data_sha256 } => {
                let mut fork = sandbox.fork()?;
                let swap = stage(&fork.data_dir())?;
                if Some(nsbx_rails::data_digest_of(profile, swap.aside())?) != *data_sha256 {
                    let message = "the sandbox's data has changed since it was validated";
                    return Err(Error::new(ErrorKind::Damaged, message));
                }
                let known = fork.source_counts().cloned();
                (Some(swap), known.map_or_else(|| fork.start()?.counts(), Ok)?)
            }
        };
        self.snapshot = self.guarded().map(Contents::of_snapshot).transpose()?;
        (self.session.journal.replacement, self.incoming_counts) = (swap, Some(counts));
        Ok(())
    }

    /// Returns whether anything had changed.
    fn refresh_backup(&mut self) -> Result<bool> {
        let (store, reporter) = (self.store_backup(), self.session.nsbx.reporter());
        let Some(capture) = &mut self.capture else { return Ok(true) };
        let has_changed = capture.refresh(reporter)?.files > 0;
        nsbx_snapshot::sync_tree(&store)?;
        Ok(has_changed)
    }

    fn catch_up(&mut self) -> Result<()> {
        self.refresh_backup()?;
        self.require_nothing_learnt()
    }

    fn require_nothing_learnt(&self) -> Result<()> {
        match (self.guarded(), &self.session.journal.before) {
            (Some(sandbox), Some(now)) => {
                let present = Inventory::of(&self.store_backup(), self.session.nsbx.reporter())?;
                learnt::require_same_files(sandbox, &present, &now.counts)
            }
            _ => Ok(()),
        }
    }

    fn switch(&mut self) -> Result<()> {
        let Session { nsbx, profile, service, journal, .. } = &mut *self.session;
        self.armed.require_alive()?;
        if definition::read(&journal.plan.definition)? != self.edit.before {
            return Err(outdated());
        }
        journal.enter(Phase::Switching)?;
        let plan = &journal.plan;
        definition::put(&plan.definition, self.edit.after.as_deref())?;
        service.reload()?;
        let named = Live::discover(profile, nsbx.settings())?.binary;
        if named != plan.to.path {
            let message = format!("something overrides {}: the job names {named}", plan.definition);
            return Err(Error::new(ErrorKind::Live, message));
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.armed.require_alive()?;
        self.measure()?;
        // The last chance to see an edit in place: the stop itself may rewrite the files.
        if self.guarded().is_some() && self.refresh_backup()? {
            self.require_nothing_learnt()?;
        }
        self.session.journal.expected = self.expectation();
        self.session.journal.enter(Phase::Stopping)?;
        self.session.stop()
    }

    fn expectation(&self) -> Option<Reading> {
        let before = self.session.journal.before.clone();
        let mut expected = match (&self.source, before) {
            (Source::Sandbox { .. }, before) => before?,
            (Source::Backup { then }, Some(mut today)) if self.incoming_counts.is_none() => {
                // A keystone that the outgoing version serves wrongly is a reason to roll back.
                today.keystones.retain(|id, digest| then.keystones.get(id) == Some(digest));
                today
            }
            (Source::Backup { then }, _) => then.clone(),
        };
        expected.counts = self.incoming_counts.clone().unwrap_or(expected.counts);
        Some(expected)
    }

    fn finish_backup(&mut self) -> Result<()> {
        self.changed_at_stop = self.refresh_backup()?;
        self.session.journal.enter(Phase::Starting)
    }

    fn check_writes(&self) -> Result<()> {
        match (self.guarded(), &self.snapshot) {
            (Some(sandbox), Some(snapshot)) if self.changed_at_stop => {
                snapshot.require_same_in(&self.store_backup(), sandbox)
            }
            _ => Ok(()),
        }
    }

    fn verify(&mut self) -> Result<()> {
        let (main, found) = self.session.await_answer(PATIENCE_FOR_A_PROCESS)?;
        let Journal { plan, expected, .. } = &self.session.journal;
        verify::require_switched(main, &plan.from, &plan.to)?;
        if let Some(expected) = expected {
            found.require_holds(expected)?;
            // A rollback may have only counts from long ago, and goes to a binary that has served.
            if self.sandbox().is_some() {
                self.session.require_unmerged(&found, expected)?;
            }
        }
        self.new_process = Some(main);
        self.session.journal.enter(Phase::Watching)
    }
}
