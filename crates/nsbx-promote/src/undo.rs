//! Putting the old version back, from whatever point the journal shows.

use std::ops::ControlFlow;
use std::time::Duration;

use nsbx_core::internal::{Process, files, refusal};
use nsbx_core::{Error, ErrorKind, Nsbx, Result};

use crate::backups::Backups;
use crate::journal::{Journal, Phase, this_process};
use crate::session::Session;
use crate::steps::{self, Action, Back};
use crate::swap::{self, Purpose, Swap};
use crate::watcher::Armed;
use crate::{Cutover, Outcome, Report, Watcher, definition, verify};

/// Giving up too soon here would be taken for a damaged store.
const PATIENCE_FOR_A_PROCESS: Duration = Duration::from_secs(15);
/// Beyond the time by which a job that had been told to stop would have been killed.
const REFUSED_STOP_MARGIN: Duration = Duration::from_secs(1);

/// Undoes a cutover whose own process and watcher have both gone, or have given up.
pub(crate) fn recover(nsbx: &Nsbx, plan: &Cutover, watcher: &Watcher) -> Result<Report> {
    let backups = Backups::holding(&plan.backup);
    let _lock = backups.lock(nsbx.settings())?;
    if backups.unfinished().is_none_or(|unfinished| unfinished.backup != plan.backup) {
        return Err(refusal("that cutover has been finished since", "check that live is serving"));
    }
    // Live may be down, so neither a full disk nor a missing watcher may stand in the way.
    let warn = |error: Error| nsbx.reporter().warn(&error.describe());
    let mut journal = Journal::load(&plan.backup)?;
    (journal.driver, journal.report) = (this_process()?, None);
    let armed = journal.save().and_then(|()| watcher.arm(nsbx, &plan.backup)).map_err(warn).ok();
    let lifeline = armed.as_ref().and_then(|armed| armed.lifeline().ok());
    let report = Session::resume(nsbx, &plan.backup, lifeline)?.undo(None);
    armed.into_iter().for_each(Armed::dismiss);
    Ok(report)
}

impl Session {
    /// Ends the cutover with the old version serving, or says why it could not.
    pub(crate) fn undo(&mut self, cause: Option<String>) -> Report {
        self.nsbx = self.nsbx.uninterruptible();
        let cause = self.journal.cause.take().or(cause);
        let cause = cause.unwrap_or_else(|| "nsbx died before it had finished".into());
        self.nsbx.reporter().warn(&format!("going back: {cause}"));
        (self.journal.cause, self.journal.report) = (Some(cause), None);
        // The journal on disk already leads to an undo.
        let _ = self.journal.save();

        let report = match self.go_back() {
            Ok(outcome) => self.report(outcome, None),
            Err(failure) => self.report(Outcome::Stuck, Some(&failure)),
        };
        // Clearing up moves folders that another undo would look for.
        match self.record(report.clone()) {
            Ok(()) => self.close(report),
            Err(error) => {
                self.nsbx.reporter().warn(&format!("the record stays open: {}", error.describe()));
                report
            }
        }
    }

    fn go_back(&mut self) -> Result<Outcome> {
        let steps = steps::of_undo(&self.journal, &self.service.commands());
        let (mut outcome, mut main) = (Outcome::Abandoned, None);
        for step in steps {
            let Some(Action::Back(action)) = step.action else { continue };
            self.nsbx.reporter().step(&step.title)?;
            match action {
                Back::RestoreDefinition => self.restore_definition()?,
                Back::Stop => match self.stop_unless_untouched()? {
                    ControlFlow::Break(()) => break,
                    ControlFlow::Continue(()) => outcome = Outcome::RolledBack,
                },
                Back::SetDataAside => self.set_data_aside()?,
                Back::Start => self.service.ask_to_start()?,
                Back::Verify => main = Some(self.verify_or_repair()?),
                // By now clients may delete, so only its staying up is judged.
                Back::Watch => main.into_iter().try_for_each(|main| self.watch(main, None))?,
            }
        }
        Ok(outcome)
    }

    fn restore_definition(&self) -> Result<()> {
        let (path, folder) = (&self.journal.plan.definition, self.journal.folder());
        let old = definition::read(&folder.old_definition(path))?;
        let present = definition::read(path)?;
        let is_known = present == old || present == definition::read(&folder.new_definition())?;
        if let Some(edited) = present.filter(|_| !is_known) {
            let kept = folder.0.join("definition.edited");
            files::write_durably(&kept, &edited)?;
            self.nsbx.reporter().warn(&format!("{path} had been edited; that is kept as {kept}"));
        }
        definition::put(path, old.as_deref())?;
        self.service.reload()
    }

    /// Breaks if the old process is still there, and nothing has told it to stop.
    fn stop_unless_untouched(&mut self) -> Result<ControlFlow<()>> {
        let phase = self.journal.phase;
        let original = self.journal.original.clone();
        let is_original_running = || original.as_ref().is_some_and(|main| main.is_running());
        if phase == Phase::Switching && is_original_running() {
            return Ok(ControlFlow::Break(()));
        }
        let refused = match self.stop() {
            Err(error) if error.kind() != ErrorKind::Stop => error,
            stopped => return stopped.map(ControlFlow::Continue),
        };
        // A request that seemed to fail may have worked. Only time can tell.
        match self.settle(&self.processes(), self.stop_grace() + REFUSED_STOP_MARGIN) {
            Ok(()) => Ok(ControlFlow::Continue(())),
            Err(_) if is_original_running() => Ok(ControlFlow::Break(())),
            Err(_) => Err(refused),
        }
    }

    /// The old version may misread what the new one wrote, and save over it.
    fn set_data_aside(&self) -> Result<()> {
        if let Some(swap) = &self.journal.replacement {
            return swap.take_out();
        }
        if let Err(error) = self.copy_store_after_failure() {
            let warning = format!("no copy of the store could be kept: {}", error.describe());
            self.nsbx.reporter().warn(&warning);
        }
        Ok(())
    }

    fn copy_store_after_failure(&self) -> Result<()> {
        let kept = self.journal.folder().store_after_failure();
        if kept.exists() {
            return Ok(());
        }
        let (partial, rules) = (kept.with_extension("partial"), self.profile.copy_rules()?);
        nsbx_snapshot::remove_tree(&partial)?;
        nsbx_snapshot::capture(&self.live.data_dir, &partial, &rules, self.nsbx.reporter())?;
        nsbx_snapshot::sync_tree(&partial)?;
        files::rename(&partial, &kept)?;
        files::sync_parent(&kept)
    }

    /// The store stays in service, with all that the new version acknowledged, unless the old
    /// version cannot boot on it or finds it wanting.
    fn verify_or_repair(&mut self) -> Result<Process> {
        let Journal { phase, before, repair, .. } = &self.journal;
        let can_repair = *phase >= Phase::Starting
            && before.is_some()
            && !repair.as_ref().is_some_and(Swap::is_in);
        match self.verify_old() {
            Err(error)
                if can_repair && matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Boot) =>
            {
                self.nsbx.reporter().warn(&format!("the store is damaged: {}", error.describe()));
                self.repair()?;
                self.verify_old()
            }
            verified => verified,
        }
    }

    fn verify_old(&mut self) -> Result<Process> {
        let (main, found) = self.await_answer(PATIENCE_FOR_A_PROCESS)?;
        let Journal { plan, before, phase, .. } = &self.journal;
        verify::require_switched(main, &plan.to, &plan.from)?;
        if let Some(before) = before {
            found.require_holds(before)?;
            if *phase == Phase::Starting {
                self.require_unmerged(&found, before)?;
            }
        }
        Ok(main)
    }

    fn repair(&mut self) -> Result<()> {
        let reporter = self.nsbx.reporter().clone();
        reporter.step("undo: stopping live to restore the store")?;
        self.stop()?;
        reporter.step("undo: copying the backup")?;
        let swap = match self.journal.repair.clone() {
            Some(staged) => staged,
            None => {
                let (data_dir, folder) = (&self.live.data_dir, self.journal.folder());
                let aside = swap::aside(data_dir, folder, Purpose::Repair);
                Swap::stage(&folder.store(), data_dir, aside, &self.profile, &reporter)?
            }
        };
        self.journal.repair = Some(swap.clone());
        self.journal.save()?;
        reporter.step("undo: swapping the backup in")?;
        swap.put_in(&self.profile)?;
        reporter.step("undo: starting the old version on the backup")?;
        self.service.ask_to_start()
    }
}
