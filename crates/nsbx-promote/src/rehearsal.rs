//! Running a promote and its rollback on a throwaway job, which takes live's place in the plan.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use camino::Utf8Path;
use nsbx_core::files::IoContext;
use nsbx_core::internal::Throwaway;
use nsbx_core::live::Live;
use nsbx_core::supervise::poll_until;
use nsbx_core::{Error, ErrorKind, Nsbx, Reason, Result, files};
use serde::Serialize;

use crate::journal::{BackupRoot, Journal};
use crate::plan::preflight::Preflight;
use crate::plan::{Inputs, Source, rollback};
use crate::process::{JobProcesses, RunningJob, binary_changed, image_digest};
use crate::service::{self, BinarySetting, DefinitionEdit, Service, definition, install};
use crate::store::ConfigEdits;
use crate::watcher::RunningWatcher;
use crate::{Cutover, Outcome, Plan, Report, RollbackOptions, Watcher, forward};

/// How long the manager may take to give the job its first process.
const SPAWN_LIMIT: Duration = Duration::from_secs(15);

/// What [`Plan::rehearse`] found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Rehearsal {
    /// The label or unit that the throwaway job had.
    pub job: String,
    /// Why the cutover or its rollback did not go through; `None` if both did.
    pub failure: Option<String>,
    /// After a failure, the end of the copy's log.
    pub log: Option<String>,
    /// How long the cutover kept the copy down, less the time that its fence took to set up.
    pub downtime_ms: Option<u64>,
    /// The same for the rollback.
    pub rollback_downtime_ms: Option<u64>,
    /// What the reports of the cutover and the rollback would have a person look into.
    pub cautions: Vec<String>,
    /// What the real cutover involves, and this did not.
    pub not_rehearsed: Vec<String>,
}

pub(crate) fn run(
    nsbx: &Nsbx,
    plan: &Cutover,
    inputs: &Inputs,
    watcher: &Watcher,
) -> Result<Rehearsal> {
    let sandbox = inputs.source.sandbox().ok_or_else(only_a_promote)?;
    nsbx.reporter().step("copying live's store for a throwaway job")?;
    let scratch = sandbox.scratch()?;
    let watcher = watcher.spawn_for_rehearsal(nsbx, scratch.path())?;
    let ended = Throwaway::of(sandbox, &inputs.live, scratch).and_then(|throwaway| {
        let ended = Stage { nsbx, throwaway: &throwaway, watcher: &watcher }.rehearse(plan, inputs);
        // A Ctrl-C must not keep the job from being removed.
        let _ = nsbx.reporter().step("removing the throwaway job");
        throwaway.remove().and(ended)
    });
    watcher.kill();
    ended
}

pub(crate) fn only_a_promote() -> Error {
    Error::new(ErrorKind::Usage, "only the plan of a promote can be rehearsed")
        .with_hint("that rehearses its rollback too")
}

struct Stage<'a> {
    nsbx: &'a Nsbx,
    throwaway: &'a Throwaway,
    watcher: &'a RunningWatcher,
}

impl Stage<'_> {
    fn rehearse(&self, real: &Cutover, inputs: &Inputs) -> Result<Rehearsal> {
        self.nsbx.reporter().step("starting the throwaway job")?;
        let service = service::of(&inputs.live, &inputs.profile, self.nsbx.settings(), None)?;
        let plan = self.in_place_of(real, inputs, self.start(real, inputs, &*service)?)?;
        let (job, backup) = (plan.cutover().job.clone(), plan.cutover().backup.clone());
        let mut found = Rehearsal {
            job,
            not_rehearsed: left_out(inputs, &service.side_effects()?),
            ..Rehearsal::default()
        };
        let mut cautions = Vec::new();
        let roll_back = |cautions: &mut Vec<String>| {
            self.nsbx.reporter().step("rolling the copy back")?;
            let options =
                RollbackOptions { data: real.way_back_needs_backup(), ..Default::default() };
            let (profile, past) = (self.throwaway.profile().clone(), Journal::load(&backup)?);
            let live = self.throwaway.as_live()?;
            self.execute(
                rollback::plan_undoing(self.nsbx, profile, live, &past, &options)?,
                cautions,
            )
        };
        found.failure = match self.execute(plan, &mut cautions)? {
            Err(why) => Some(format!("the cutover {why}")),
            Ok(downtime) => {
                found.downtime_ms = Some(downtime);
                match roll_back(&mut cautions) {
                    Ok(Ok(downtime)) => {
                        found.rollback_downtime_ms = Some(downtime);
                        None
                    }
                    Ok(Err(why)) => Some(format!("the rollback {why}")),
                    Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
                    Err(error) => Some(format!("the rollback was refused: {}", error.describe())),
                }
            }
        };
        found.log = found.failure.as_ref().map(|_| self.throwaway.log_tail());
        cautions.dedup();
        Ok(Rehearsal { cautions, ..found })
    }

    /// Gives the manager a job that it treats as it does live's, and waits until that answers.
    fn start(&self, real: &Cutover, inputs: &Inputs, lives_service: &dyn Service) -> Result<Live> {
        let (settings, job) = (self.nsbx.settings(), self.throwaway.job()?);
        for (path, content) in lives_service.definition_like(&job)? {
            write_in_place(&path, &content).at("write", &path)?;
        }
        let (live, profile) = (self.throwaway.as_live()?, self.throwaway.profile());
        let service = service::of(&live, profile, settings, Some(self.watcher.pipe()?))?;
        if let Some(key) = service.side_effects()?.first() {
            let message =
                format!("a drop-in gives the throwaway job `{key}=`, which is not fenced");
            return Err(
                Error::refusal(message, "keep that to the units that need it").because(Reason::Job)
            );
        }
        service.request_start()?;
        let (began, mut main, mut processes) = (Instant::now(), None, JobProcesses::default());
        let answered = poll_until(settings.boot_timeout, || {
            self.nsbx.reporter().proceed()?;
            main = main.or(service.state()?.process());
            if main.map_or(began.elapsed() > SPAWN_LIMIT, |main| !main.is_alive()) {
                return Ok(Some(None));
            }
            let running = RunningJob::among(main, &processes.refresh(main), &live).ok();
            Ok(running.filter(|_| live.client(profile).counts().is_ok()).map(Some))
        })?;
        let how = match answered {
            Some(Some(copy)) => {
                return require_lives_image(&copy, real, inputs, lives_service).map(|()| live);
            }
            Some(None) => "died before it answered, or never started".into(),
            None => format!("did not answer in {:?}", settings.boot_timeout),
        };
        Err(Error::new(
            ErrorKind::Boot,
            format!("the throwaway job, with live's own binary, {how}"),
        )
        .with_output(self.throwaway.log_tail())
        .with_hint(format!("if its log is empty, check that a job may run {}", job.command[0])))
    }

    /// The plan, with every place of live's replaced by the throwaway job's.
    fn in_place_of(&self, real: &Cutover, inputs: &Inputs, live: Live) -> Result<Plan> {
        let (settings, profile) = (self.nsbx.settings(), self.throwaway.profile());
        let Source::Sandbox { sandbox, data_sha256, may_remove_more, .. } = &inputs.source else {
            return Err(only_a_promote());
        };
        let service = service::of(&live, profile, settings, None)?;
        let cutover = Cutover {
            job: live.job.label.clone().unwrap_or_default(),
            data_dir: live.data_dir.clone(),
            definition: service.definition_path()?,
            backup: BackupRoot(&live.backups).new_folder("promote", &real.name),
            to: install::destination(&real.to, profile, settings),
            takes_out: Vec::new(),
            ..real.clone()
        };
        let preflight = Preflight { plan: &cutover, live: &live, profile, service: &*service };
        preflight.check_job_and_disks(self.nsbx)?;
        let after = service.definition_for(BinarySetting::of(&live, profile), &cutover.to.path)?;
        let edit =
            DefinitionEdit { before: definition::read(&cutover.definition)?, after: Some(after) };
        // A boot changes the copy's files, which would pass for a write. The plan has checked live's.
        let source = Source::Sandbox {
            sandbox: sandbox.clone(),
            data_sha256: *data_sha256,
            guards_writes: false,
            may_remove_more: *may_remove_more,
        };
        let inputs =
            Inputs { profile: profile.clone(), live, edit, config: ConfigEdits::new(), source };
        Ok(Plan::new(self.nsbx, cutover, inputs, &service.commands()))
    }

    /// The downtime, or else how it failed.
    fn execute(&self, plan: Plan, cautions: &mut Vec<String>) -> Result<Result<u64, String>> {
        let (cutover, inputs) = plan.into_parts()?;
        let report = forward::execute(self.nsbx, cutover, inputs, |_| self.watcher.shared())?;
        cautions.extend(report.cautions.iter().cloned());
        let Report { outcome, downtime_ms, cause, undo_failure, .. } = report;
        let delay = self.throwaway.last_delay().as_millis().try_into().unwrap_or(u64::MAX);
        let cause = cause.unwrap_or_default();
        Ok(match (outcome, undo_failure) {
            (Outcome::Done, _) => Ok(downtime_ms.saturating_sub(delay)),
            (_, None) => Err(format!("failed, and was undone: {cause}")),
            (_, Some(why)) => Err(format!("failed: {cause}; so did its undo: {why}")),
        })
    }
}

/// The trial compares the binary on disk with the job's, and the throwaway job was started from that.
fn require_lives_image(
    copy: &RunningJob,
    real: &Cutover,
    inputs: &Inputs,
    service: &dyn Service,
) -> Result<()> {
    let main = service.state()?.process();
    let live = RunningJob::among(main, &JobProcesses::default().refresh(main), &inputs.live)?;
    match image_digest(live.listener).zip(image_digest(copy.listener)) {
        Some((running, on_disk)) if running != on_disk => Err(binary_changed(&real.from.path)),
        _ => Ok(()),
    }
}

/// A kill may leave part of the file, but no temporary one that the removal would not know of.
fn write_in_place(path: &Utf8Path, content: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(files::parent(path))?;
    File::options().write(true).create_new(true).mode(0o644).open(path)?.write_all(content)
}

/// Each of these could reach live, or needs live's clients.
fn left_out(Inputs { live, profile, source, .. }: &Inputs, side_effects: &[&str]) -> Vec<String> {
    let promote = &profile.spec().promote;
    let wrapper = live
        .job
        .program
        .as_ref()
        .filter(|it| **it != live.binary && live.job.argument_naming(&live.binary).is_none());
    [
        Some("clients, whose requests and writes can lengthen the stop".into()),
        Some("the job's user and restrictions; the copy is launched as a sandbox is".into()),
        (!side_effects.is_empty())
            .then(|| format!("the job's {}=, whose time comes on top", side_effects.join("=, "))),
        wrapper.map(|wrapper| format!("the wrapper {wrapper}")),
        (!promote.pause.is_empty() || !promote.resume.is_empty())
            .then(|| "`promote.pause` and `promote.resume`".into()),
        source.guarded_sandbox().map(|_| "the last check that live took no write".into()),
    ]
    .into_iter()
    .flatten()
    .collect()
}
