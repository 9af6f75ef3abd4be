//! Executing the steps of a cutover.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_core::internal::{Live, files, wait};
use nsbx_core::{Counts, Error, ErrorKind, Nsbx, Result, Sandbox};
use nsbx_snapshot::{Capture, Inventory};

use crate::backups::Backups;
use crate::clients::Clients;
use crate::config::{self, Edits};
use crate::contents::Contents;
use crate::definition::{self, Edit};
use crate::folder::Folder;
use crate::journal::{Failure, Journal, Phase, identity};
use crate::opening::{open_folder, outdated, require_as_planned};
use crate::plan::{Source, Work};
use crate::preflight::as_refusal;
use crate::reading::{self, Reading};
use crate::serving::Serving;
use crate::session::Session;
use crate::steps::{Action, Forward};
use crate::swap::{self, Purpose, Swap};
use crate::trial::Trial;
use crate::watcher::Armed;
use crate::{Binary, Cutover, Outcome, Report, Watcher, install, learnt, script, verify};

/// Live is down meanwhile, and a wrong guess costs only a rollback.
const PATIENCE_FOR_A_PROCESS: Duration = Duration::from_secs(5);
/// An answer that is further than this from a boot or a death may show what clients did.
const PROMPT_ANSWER: Duration = Duration::from_secs(2);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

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
    let installed = Some(plan.to.path.clone()).filter(|path| !path.exists());
    open_folder(nsbx, plan, &work)?;

    let armed = watcher.arm(nsbx, &folder)?;
    let mut session = Session::resume(nsbx, &folder, Some(armed.lifeline()?))?;
    let mut run = Run {
        session: &mut session,
        armed,
        edit: work.edit,
        source: work.source,
        config: work.config,
        capture: None,
        incoming_counts: None,
        tried: None,
        falls_per_sec: BTreeMap::new(),
        snapshot: None,
        changed_at_stop: true,
        serving: None,
    };
    let ended = backups.mark(&folder, settings).and_then(|()| run.steps());
    let armed = run.armed;
    let report = match ended {
        Ok(()) => Ok(session.close(session.report(Outcome::Done, None))),
        Err(refusal)
            if refusal.kind().is_refusal() && session.journal.phase == Phase::Preparing =>
        {
            discard(&mut session, installed.as_deref());
            Err(refusal)
        }
        Err(cause) => Ok(session.undo(Some(cause.describe()))),
    };
    armed.dismiss();
    report
}

/// A refusal changes nothing, so what was prepared goes. Whatever cannot only takes up space.
fn discard(session: &mut Session, installed: Option<&Utf8Path>) {
    session.close(session.report(Outcome::Abandoned, None));
    let _ = nsbx_snapshot::remove_tree(&session.journal.plan.backup);
    let _ = installed.map(files::remove);
}

/// What the steps hand on to each other. None of it is needed for an undo.
struct Run<'a> {
    session: &'a mut Session,
    armed: Armed,
    edit: Edit,
    config: Edits,
    source: Source,
    capture: Option<Capture>,
    /// What the new data is known to hold.
    incoming_counts: Option<Counts>,
    /// What the new binary found in its trial.
    tried: Option<Reading>,
    falls_per_sec: BTreeMap<String, f64>,
    snapshot: Option<Contents>,
    changed_at_stop: bool,
    /// The old version's processes, and then the new one's.
    serving: Option<Serving>,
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
            Forward::Trial => self.trial(),
            Forward::CatchUp => self.catch_up(),
            Forward::Switch => self.switch(),
            Forward::Pause => self.session.pause_clients(),
            Forward::Stop => self.stop(),
            Forward::FinishBackup => self.finish_backup(),
            Forward::CheckWrites => self.check_writes(),
            Forward::SwapData => {
                let Session { journal, profile, .. } = &*self.session;
                journal.replacement.iter().try_for_each(|swap| swap.put_in(profile))
            }
            Forward::RestoreConfig => config::apply(&self.config, self.session.journal.folder()),
            Forward::Start => self.start(),
            Forward::Verify => self.verify().inspect_err(|error| self.note_failure(error)),
            Forward::Resume => {
                self.session.resume_clients();
                Ok(())
            }
            Forward::Watch => self.watch().inspect_err(|error| self.note_failure(error)),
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
        let session = &mut *self.session;
        let found = Serving::find(&*session.service, &session.live);
        let (serving, mut reading) = match found.and_then(|serving| Ok((serving, session.read()?)))
        {
            Ok(found) => found,
            Err(_) if matches!(self.source, Source::Backup { .. }) => return Ok(()),
            Err(error) => return Err(error),
        };
        session.track(|job| {
            job.daemon_args = serving.server.invocation().words.get(1..).map(<[_]>::to_vec);
            job.look(serving.all.iter().copied())
        });
        let Session { profile, journal, .. } = session;
        if let Some(earlier) = &journal.before {
            reading.note_growth_since(earlier, &profile.spec().checks.remerge_count);
        }
        reading.falls_per_sec.clone_from(&self.falls_per_sec);
        journal.original.get_or_insert_with(|| identity(serving.main));
        (journal.before, self.serving) = (Some(reading), Some(serving));
        Ok(())
    }

    /// A rollback may find the file gone, and then has at most the running process's.
    fn back_up_binary(&self) -> Result<()> {
        let journal = &self.session.journal;
        let (old, path) = (&journal.plan.from, journal.folder().old_binary());
        let image = self.serving.as_ref().and_then(|serving| serving.server.image()?.content);
        let source = image.filter(|_| !old.path.exists()).unwrap_or(old.path.clone());
        match install::copy(&source, &Binary { path, sha256: old.sha256 }, &source) {
            Err(_) if matches!(self.source, Source::Backup { .. }) && !old.path.exists() => Ok(()),
            copied => copied,
        }
    }

    fn back_up(&mut self) -> Result<()> {
        self.measure()?;
        self.back_up_binary()?;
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
        let Cutover { from, to, .. } = &journal.plan;
        match &self.source {
            Source::Sandbox { sandbox, .. } => {
                install::install(&sandbox.binary_path(), to, &from.path, profile)
            }
            Source::Backup { binary, .. } => {
                binary.iter().try_for_each(|held| install::install(held, to, held, profile))
            }
        }
    }

    fn stage_data(&mut self) -> Result<()> {
        let Session { nsbx, profile, journal, .. } = &*self.session;
        let plan = &journal.plan;
        let stage = |source: &Utf8Path| {
            let aside = swap::aside(&plan.data_dir, journal.folder(), Purpose::Replacement);
            Swap::stage(source, &plan.data_dir, aside, profile, nsbx.reporter())
        };
        let (swap, counts) = match &self.source {
            Source::Backup { .. } => (plan.data_from.as_deref().map(stage).transpose()?, None),
            Source::Sandbox { sandbox, data_sha256 } => {
                let fork = sandbox.fork()?;
                let swap = stage(&fork.data_dir())?;
                if Some(nsbx_rails::data_digest_of(profile, swap.aside())?) != *data_sha256 {
                    let message = "the sandbox's data has changed since it was validated";
                    return Err(Error::new(ErrorKind::Damaged, message));
                }
                (Some(swap), fork.source_counts().cloned())
            }
        };
        self.snapshot = self.guarded().map(learnt::contents_of_snapshot).transpose()?;
        (self.session.journal.replacement, self.incoming_counts) = (swap, counts);
        Ok(())
    }

    /// Meanwhile live's counts are sampled, to learn how fast its clients delete.
    fn trial(&mut self) -> Result<()> {
        let Session { live, profile, service, .. } = &*self.session;
        let earlier = self.sandbox().map(|sandbox| sandbox.live().job);
        let mut serving = self.serving.iter();
        serving.try_for_each(|it| {
            it.require_job_on_disk(live, earlier.as_ref(), profile, &**service)
        })?;
        let (client, began) = (self.serving.as_ref().map(|_| live.client(profile)), Instant::now());
        let sample = |is_needed: &dyn Fn() -> bool| {
            let mut samples = Vec::new();
            while let Some(client) = client.as_ref().filter(|_| is_needed()) {
                samples.extend(client.counts());
                std::thread::sleep(SAMPLE_EVERY);
            }
            samples
        };
        let (samples, tried) = wait::assisted(sample, || self.try_both());
        self.falls_per_sec = reading::falls_per_sec(&samples, began.elapsed());
        let (old, new) = match tried {
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) if self.must_go_on_despite(&error) => {
                self.session.caution(format!("the trial proved nothing: {}", error.describe()));
                return Ok(());
            }
            Err(error) => return Err(as_refusal(error)),
        };
        let journal = &mut self.session.journal;
        match (&journal.replacement, old) {
            (Some(_), _) => journal.shipped = Some(new.clone()),
            (None, Some(old)) => {
                journal.trial_surplus = reading::surplus(&new.reading, &old.reading)
            }
            (None, None) => {}
        }
        self.tried = Some(new.reading);
        Ok(())
    }

    fn try_both(&self) -> Result<(Option<Contents>, Contents)> {
        let last_known = match &self.source {
            Source::Sandbox { .. } => self.incoming_counts.as_ref(),
            Source::Backup { last_known, .. } => last_known.as_ref(),
        };
        let (session, launcher) = (&*self.session, self.session.launcher()?);
        let trial = Trial {
            session,
            launcher,
            serving: self.serving.as_ref(),
            config: &self.config,
            last_known,
        };
        let (left, old) = trial.of_old_binary()?;
        let new = trial.of_new_binary(left, old.as_ref())?;
        Ok((old, new))
    }

    /// Only evidence against its binary may stop a rollback. There is none if no copy could be run,
    /// or if the copy had to read config outside the store that is not yet put back.
    fn must_go_on_despite(&self, error: &Error) -> bool {
        let store = &self.session.live.data_dir;
        self.sandbox().is_none()
            && (error.kind() != ErrorKind::Refused
                || self.config.keys().any(|file| !file.starts_with(store)))
    }

    fn back_up_config(&mut self) -> Result<()> {
        let Session { live, profile, journal, processes, .. } = &mut *self.session;
        let mut found =
            config::find(live, profile, processes.daemon_args.as_deref().unwrap_or_default())?;
        found.extend(self.config.keys().cloned());
        journal.config.back_up(found, Folder(&journal.plan.backup))
    }

    fn rewrite_script(&self, config: &Edits) -> Result<()> {
        let Session { nsbx, profile, service, journal, .. } = &*self.session;
        let fallback = install::place_for(journal.plan.from.sha256, profile, nsbx.settings());
        script::write(&journal.plan, &service.commands(), &fallback.path, config)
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
        self.back_up_config()?;
        let journal = &self.session.journal;
        self.rewrite_script(&journal.config.all_back(journal.folder()))?;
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
        // A profile may have a `resume` and no step that pauses.
        self.session.pause_clients()?;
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
        let (before, tried) = (self.session.journal.before.as_ref(), self.tried.as_ref());
        let has_new_data = self.session.journal.replacement.is_some();
        let mut expected = before.filter(|_| tried.is_some() || !has_new_data).or(tried)?.clone();
        if let Some(tried) = tried.filter(|_| has_new_data) {
            expected.counts = self.incoming_counts.as_ref().unwrap_or(&tried.counts).clone();
        }
        if self.sandbox().is_none() {
            // A keystone that the outgoing version serves wrongly is a reason to roll back.
            let is_agreed = |id: &String, digest: &mut _| {
                tried.is_some_and(|t| t.keystones.get(id) == Some(digest))
            };
            expected.keystones.retain(is_agreed);
        }
        Some(expected)
    }

    fn finish_backup(&mut self) -> Result<()> {
        self.changed_at_stop = self.refresh_backup()?;
        self.back_up_config()?;
        if self.session.journal.replacement.is_none() {
            self.session.journal.files_at_start = self.session.stamp_store();
        }
        self.session.journal.enter(Phase::Starting)
    }

    fn check_writes(&self) -> Result<()> {
        match (self.guarded(), &self.snapshot) {
            (Some(sandbox), Some(snapshot)) if self.changed_at_stop => {
                learnt::require_same_contents(sandbox, snapshot, &self.store_backup())
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self) -> Result<()> {
        if self.session.journal.replacement.is_some() {
            let stamp = self.session.stamp_store();
            let journal = &mut self.session.journal;
            (journal.files_at_start, journal.files_unwritten) = (stamp, stamp);
            journal.save()?;
        }
        self.session.start()
    }

    fn verify(&mut self) -> Result<()> {
        let limit = self.session.nsbx.settings().boot_timeout;
        let (serving, found) = self.session.await_answer(PATIENCE_FOR_A_PROCESS, limit)?;
        self.note_boot(&found)?;
        let Journal { plan, expected, .. } = &self.session.journal;
        verify::require_switched(&serving, &plan.from, &plan.to)?;
        if let Some(expected) = expected {
            found.require_holds(expected)?;
            // A rollback goes to a binary that has served.
            if self.sandbox().is_some() {
                self.session.require_unmerged(&found, expected)?;
            }
        }
        self.serving = Some(serving);
        self.rewrite_script(&self.session.config_to_restore()?.edits)?;
        self.session.journal.enter(Phase::Watching)
    }

    /// Keeps what tells the new version's own doings from its clients' and its users'.
    fn note_boot(&mut self, found: &Reading) -> Result<()> {
        let clients_were_paused = self.session.journal.clients == Clients::Paused;
        if clients_were_paused || self.session.startup.silent_at.elapsed() <= PROMPT_ANSWER {
            let stamp =
                self.session.journal.replacement.as_ref().and_then(|_| self.session.stamp_store());
            let journal = &mut self.session.journal;
            journal.first_answer = Some(journal.answer(found.clone()));
            journal.files_unwritten = stamp;
        }
        let Session { live, profile, journal, .. } = &mut *self.session;
        journal.config.note_boot(live, profile)
    }

    fn watch(&mut self) -> Result<()> {
        let expected = self.session.journal.expected.clone();
        self.serving.iter().try_for_each(|serving| self.session.watch(serving, expected.as_ref()))
    }

    fn note_failure(&mut self, error: &Error) {
        let Session { startup, journal, last_reading, .. } = &mut *self.session;
        let is_recent = |last: &Reading| {
            Timestamp::now().duration_since(last.at).unsigned_abs() <= PROMPT_ANSWER
        };
        journal.last_answer =
            last_reading.clone().filter(is_recent).map(|last| journal.answer(last));
        let was_never_reached = startup.main.is_some()
            && !startup.has_listened
            && startup.silent_at.elapsed() <= PROMPT_ANSWER;
        journal.new_version_failure =
            (error.kind() == ErrorKind::Boot).then_some(match was_never_reached {
                true => Failure::NeverListened,
                false => Failure::StoppedServing,
            });
    }
}
