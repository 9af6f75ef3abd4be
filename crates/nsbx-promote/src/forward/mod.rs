//! Executing the steps of a cutover.

mod begin;
mod migrate;
mod prepare;
mod switch;
mod trial;
mod trial_boots;
mod verify;

use std::collections::BTreeMap;

use camino::Utf8Path;
use nsbx_core::{Counts, Error, ErrorKind, Nsbx, Result};
use nsbx_snapshot::{Capture, Inventory};

use crate::failure::Failure;
use crate::journal::{BackupRoot, Phase, durable_id, unfinished};
use crate::plan::{Action, Forward, Inputs};
use crate::process::{JobProcesses, RunningJob};
use crate::service::install;
use crate::session::{Session, clients, finish, start, stop};
use crate::store::{LiveWrites, StoreScan, StoreStats, config, live_writes};
use crate::watcher::RunningWatcher;
use crate::{Cutover, Outcome, Report, undo};

/// Why the steps were given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Abort {
    /// A gate refused. If live has not been touched yet, the cutover leaves no trace.
    Refused,
    #[default]
    Failed,
}

/// What the steps hand on to each other. An undo needs only the session.
struct ForwardRun {
    session: Session,
    watcher: RunningWatcher,
    inputs: Inputs,
    /// The copy of live's store in the backup folder, which can be brought up to date.
    capture: Option<Capture>,
    /// What the new data is known to hold.
    new_data_counts: Option<Counts>,
    /// What the new binary found in its trial.
    trial_stats: Option<StoreStats>,
    /// How fast clients lowered each count during the trial.
    falls_per_sec: BTreeMap<String, f64>,
    /// What the sandbox's snapshot holds, if live must still hold the same.
    snapshot_scan: Option<StoreScan>,
    /// Whether the store's files changed after they were last compared with the snapshot.
    changed_at_stop: bool,
    /// The old version's processes, and later the new version's.
    running: Option<RunningJob>,
    migrator: Option<migrate::Migrator>,
}

pub(crate) fn execute(
    nsbx: &Nsbx,
    plan: Cutover,
    mut inputs: Inputs,
    watcher_of: impl FnOnce(&Utf8Path) -> Result<RunningWatcher>,
) -> Result<Report> {
    let (settings, folder) = (nsbx.settings(), plan.backup.clone());
    let backups = BackupRoot::containing(&folder);
    nsbx.reporter().step("opening the journal")?;
    let _lock = backups.lock(settings)?;
    unfinished::require_none(backups)?;
    let _sandbox_lock = begin::require_as_planned(&plan, &mut inputs)?;
    let mut installed =
        vec![plan.to.clone(), install::destination(&plan.from, &inputs.profile, settings)];
    installed.retain(|binary| !binary.path.exists());
    begin::create_folder(nsbx, plan, &inputs)?;

    let watcher = watcher_of(&folder)?;
    let mut run = ForwardRun {
        session: Session::load(nsbx, &folder, Some(watcher.pipe()?))?,
        watcher,
        inputs,
        capture: None,
        new_data_counts: None,
        trial_stats: None,
        falls_per_sec: BTreeMap::new(),
        snapshot_scan: None,
        changed_at_stop: true,
        running: None,
        migrator: None,
    };
    let (ended, session) = (run.perform_all(), &mut run.session);
    let report = match ended {
        Ok(()) => Ok(finish::close(session, finish::report(session, Outcome::Done, None))),
        // The guards of nsbx-core may refuse too, as when the disk fills or a required fence is missing.
        Err(Failure(abort, refusal))
            if (abort == Abort::Refused || refusal.kind().is_refusal())
                && session.journal.phase == Phase::Preparing =>
        {
            finish::close(session, finish::report(session, Outcome::Abandoned, None));
            // A refusal must change nothing. Whatever cannot be removed only takes up space.
            let _ = nsbx_snapshot::remove_tree(&folder);
            let _ = installed.iter().try_for_each(install::uninstall);
            Err(refusal)
        }
        // A throwaway job is about to be removed, so nobody should wait for its undo.
        Err(Failure(_, cause))
            if cause.kind() == ErrorKind::Cancelled && session.is_rehearsal() =>
        {
            Err(cause)
        }
        Err(Failure(_, cause)) => Ok(undo::run(session, Some(cause.describe()))),
    };
    run.watcher.kill();
    report
}

impl ForwardRun {
    fn perform_all(&mut self) -> Result<(), Failure<Abort>> {
        let Session { nsbx, journal, .. } = &self.session;
        // Other commands would take the marker for a cutover of live.
        if !self.session.is_rehearsal() {
            unfinished::write_marker(&journal.plan.backup, nsbx.settings())?;
        }
        for step in journal.plan.steps.clone() {
            let Some(Action::Forward(action)) = step.action else { continue };
            self.session.announce(&step.title)?;
            self.perform(action)?;
        }
        Ok(())
    }

    fn perform(&mut self, action: Forward) -> Result<(), Failure<Abort>> {
        let session = &mut self.session;
        match action {
            Forward::BackUp => prepare::back_up(self)?,
            Forward::Install => prepare::install_binary(self)?,
            Forward::StageData => prepare::stage_data(self)?,
            Forward::Trial => trial::try_binaries(self)?,
            Forward::TryMigration => migrate::try_on_copy(self)?,
            Forward::CatchUp => prepare::catch_up(self)?,
            Forward::Switch => switch::switch_job(self)?,
            Forward::Pause => switch::pause_clients(session)?,
            Forward::Stop => switch::stop_live(self)?,
            Forward::FinishBackup => switch::finish_backup(self)?,
            Forward::CheckWrites => switch::check_writes(self)?,
            Forward::Migrate => migrate::stage_migrated(self)?,
            Forward::SwapData => switch::swap_data(session)?,
            Forward::RestoreConfig => config::apply(&self.inputs.config, session.journal.folder())?,
            Forward::Start => {
                stop::require_gone(session.service.state()?, &session.journal.plan)?;
                start::request(session)?;
            }
            Forward::Verify => verify::recording_failure(self, verify::first_answer)?,
            Forward::Resume => clients::resume(session),
            Forward::Watch => verify::recording_failure(self, verify::watch)?,
            Forward::Commit => {
                session.journal.commit(finish::report(session, Outcome::Done, None))?;
            }
        }
        Ok(())
    }

    /// Records what live holds now. Only a rollback may go on with live down.
    fn measure_live(&mut self) -> Result<()> {
        let session = &mut self.session;
        let found = session.service.state().and_then(|state| {
            let main = state.process();
            let processes = JobProcesses::default().refresh(main);
            let running = RunningJob::among(main, &processes, &session.live)?;
            session.journal.old_process.get_or_insert_with(|| durable_id(running.main));
            Ok((running, session.stats()?))
        });
        let (running, mut stats) = match found {
            Err(_) if session.journal.is_rollback() => return Ok(()),
            found => found?,
        };
        session.track(|job| {
            job.daemon_args = running.daemon_args();
            job.refresh(running.processes.iter().copied())
        });
        if let Some(earlier) = &session.journal.old_stats {
            stats.set_growth_since(earlier, &session.profile.spec().checks.remerge_count);
        }
        stats.falls_per_sec.clone_from(&self.falls_per_sec);
        (session.journal.old_stats, self.running) = (Some(stats), Some(running));
        Ok(())
    }

    /// Brings the backup of the store up to date, and returns whether anything had changed.
    fn refresh_backup(&mut self) -> Result<bool> {
        let Some(capture) = &mut self.capture else { return Ok(true) };
        let Session { nsbx, profile, journal, .. } = &self.session;
        let may_be_rough =
            journal.phase < Phase::Stopping && !profile.spec().store.backup.is_empty();
        let refreshed = match may_be_rough {
            true => capture.refresh_within(prepare::ROUGH_PATIENCE, nsbx.reporter())?,
            false => Some(capture.refresh(nsbx.reporter())?),
        };
        nsbx_snapshot::sync_tree(&journal.folder().store())?;
        Ok(refreshed.is_none_or(|refreshed| refreshed.files > 0))
    }

    /// Refuses if `--data` would discard a change that shows in the backup's files.
    fn require_no_live_writes(&self) -> Result<(), Failure<Abort>> {
        let Session { nsbx, journal, .. } = &self.session;
        let guarded = self.inputs.source.guarded_sandbox().zip(journal.old_stats.as_ref());
        let Some((sandbox, now)) = guarded else { return Ok(()) };
        let present = Inventory::of(&journal.folder().store(), nsbx.reporter());
        match live_writes::compare_files(sandbox, &present.map_err(Error::from)?, &now.counts)? {
            LiveWrites::None => Ok(()),
            LiveWrites::Found(refusal) => Err(refused(refusal)),
        }
    }
}

fn refused(refusal: Error) -> Failure<Abort> {
    Failure(Abort::Refused, refusal)
}
