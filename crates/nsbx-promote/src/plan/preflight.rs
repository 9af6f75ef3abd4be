//! What must be true of live and its disks before any cutover. Nothing here writes.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::{how_to_name_binary, objection_to_restart, objection_to_swap};
use nsbx_core::live::{Live, Reserve};
use nsbx_core::supervise::{Process, ProcessEntry};
use nsbx_core::{Error, Nsbx, Profile, Reason, Result, Sandbox, Settings, files};
use rustix::fs::Access;

use crate::process::{JobProcesses, RunningJob, running_job, strays};
use crate::service::{self, BinarySetting, JobState, Service};
use crate::session::clients;
use crate::store::{config, swap};
use crate::{Cutover, Kind};

/// The backup folder holds two backups, and a copy of what a failed version leaves.
const COPIES_IN_BACKUP: u64 = 3;
const SEARCHABLE_BY_OTHERS: u32 = 0o001;

/// Reads live's job, and refuses if a variable points nsbx at a store that the job does not serve.
pub(crate) fn discover(profile: &Profile, settings: &Settings) -> Result<Live> {
    let mut live = Live::discover(profile, settings).map_err(as_refusal)?;
    if !live.serves_data_dir {
        let hint = format!("unset {}", profile.spec().live.override_vars.data_dir);
        return Err(Error::refusal(format!("live's job does not serve {}", live.data_dir), hint)
            .because(Reason::Profile));
    }
    service::of(&live, profile, settings, None)?.complete(&mut live.job);
    let chosen = profile.spec().live.stop_grace_secs.map(|secs| Duration::from_secs(secs.into()));
    live.job.stop_grace = chosen.or(live.job.stop_grace);
    Ok(live)
}

/// Turns an error into a refusal. Use it only where live has not been changed yet.
pub(crate) fn as_refusal(error: Error) -> Error {
    refusal_for(Reason::LiveState, error)
}

/// The same, with this reason unless the error has its own.
pub(crate) fn refusal_for(reason: Reason, error: Error) -> Error {
    let hint = error.hint().unwrap_or("`nsbx doctor` checks live's definition");
    Error::refusal(error.describe(), hint)
        .with_output(error.output().unwrap_or_default())
        .because(error.reason().unwrap_or(reason))
}

/// The checks that a promote and a rollback share. Each returns its cautions for the plan.
pub(crate) struct Preflight<'a> {
    pub(crate) plan: &'a Cutover,
    pub(crate) live: &'a Live,
    pub(crate) profile: &'a Profile,
    pub(crate) service: &'a dyn Service,
}

impl Preflight<'_> {
    pub(crate) fn check_job_and_disks(&self, nsbx: &Nsbx) -> Result<Vec<String>> {
        let Self { plan, live, profile, service } = *self;
        let (settings, spec) = (nsbx.settings(), &profile.spec().live);
        if spec.binary.is_some() || spec.env.contains_key(&spec.binary_var) {
            return Err(Error::refusal(
                "the profile fixes live's binary, so nsbx would not see that a cutover had changed it",
                format!(
                    "take it out of `live.binary` and `live.env`; if a script starts live, the job must name the binary: {}",
                    how_to_name_binary(&live.job, spec)
                ),
            ).because(Reason::Profile));
        }
        if matches!(BinarySetting::of(live, profile), BinarySetting::Program)
            && live.job.program.as_ref() != Some(&live.binary)
        {
            return Err(Error::refusal(
                format!(
                    "live's job starts {} through another program, so a cutover could not replace it",
                    live.binary
                ),
                format!("make it the job's own program, or {}", how_to_name_binary(&live.job, spec)),
            ).because(Reason::Job));
        }
        let mut cautions = service.preflight(BinarySetting::of(live, profile), &plan.to.path)?;
        require_startable(live, plan.kind)?;
        clients::require_commands(profile, settings)?;
        if live.throwaway_folder().is_none() {
            require_placed_safely(plan, settings)?;
            if let Some((user, dir)) = live.barrier_before(&plan.to.path) {
                return Err(out_of_reach("the daemon", user, dir));
            }
        }
        require_space(plan, settings, &nsbx.reserve(live))?;
        if let Some(obstacle) = swap::obstacle(&plan.data_dir)? {
            if plan.swaps_store() {
                let hint =
                    "leave out --data and --migrate, or keep the store in a folder below that one";
                return Err(Error::refusal(format!("cannot swap live's store: {obstacle}"), hint)
                    .because(Reason::Location));
            }
            cautions.push(format!("a damaged store will have to be restored by hand: {obstacle}"));
        }
        Ok(cautions)
    }

    /// A promote needs live to be serving, and passes its sandbox if it has one. A rollback may find live down.
    pub(crate) fn check_processes(&self, sandbox: Option<&Sandbox>) -> Result<Vec<String>> {
        let Self { plan, live, profile, service } = *self;
        let state = service.state().map_err(as_refusal)?;
        if let JobState::Running(pid) = state {
            Process::require_visible(pid).map_err(as_refusal)?;
        }
        let (main, is_promote) = (state.process(), plan.kind == Kind::Promote);
        let mut followed = JobProcesses::default();
        let job = followed.refresh(main);
        let running = match RunningJob::among(main, &job, live) {
            Err(error) if is_promote => return Err(as_refusal(error)),
            found => found.ok(),
        };
        let daemon_args = running.as_ref().and_then(RunningJob::daemon_args);
        let mut daemons = strays::find(plan, live, profile, daemon_args.as_deref());
        // Live may fork for each client. A child that is still alive afterwards is in this list.
        let own = followed.refresh(None);
        daemons.retain(|daemon| !own.contains(daemon) && daemon.is_alive());
        if let Some(running) = &running {
            running.require_job_on_disk(live, sandbox, profile, service)?;
            if is_promote {
                running.require_binary_on_disk()?;
            }
        }
        if job.iter().any(|process| process.pid == std::process::id()) {
            let message =
                format!("this command was started by {}, and would stop with it", plan.job);
            return Err(Error::refusal(message, "run it from a shell of your own")
                .because(Reason::Location));
        }
        let stray = daemons.first();
        let is_idle = matches!(state, JobState::Gone | JobState::Idle);
        if stray.is_some() || (is_idle && strays::is_port_open(live)) {
            return Err(as_refusal(strays::error(stray, live)));
        }
        let Some(running) = running else { return Ok(Vec::new()) };
        let daemon_args = daemon_args.unwrap_or_default();
        if let Some(file) = config::missing(&daemon_args) {
            return Err(cannot_start(file));
        }
        if running.listener != running.main {
            service.require_graceful_stop(running.main)?;
        }
        Ok(self.process_cautions(&running, &daemon_args))
    }

    /// A rollback may find live unable to answer, and may have been told to lose writes.
    pub(crate) fn check_objections(&self, may_lose_writes: bool) -> Result<Vec<String>> {
        let Self { plan, live, profile, .. } = *self;
        let (swaps, mut cautions) = (plan.swaps_store(), Vec::new());
        let answers = [
            ("check_restart", Some(objection_to_restart(live, profile)), may_lose_writes),
            ("check_swap", swaps.then(|| objection_to_swap(live, profile)), false),
        ];
        for (key, answer, is_accepted) in answers {
            match answer.transpose().map(Option::flatten) {
                Ok(None) => {}
                Ok(Some(objection)) if is_accepted => cautions.push(objection),
                Ok(Some(objection)) => {
                    let hint = format!("do that; if it is of no concern, set `promote.{key} = []`");
                    return Err(Error::refusal(objection, hint).because(Reason::LiveState));
                }
                Err(error) if plan.kind == Kind::Rollback => cautions.push(error.describe()),
                Err(error) => return Err(as_refusal(error)),
            }
        }
        Ok(cautions)
    }

    fn process_cautions(&self, running: &RunningJob, daemon_args: &[String]) -> Vec<String> {
        let (RunningJob { main, listener, processes }, mut cautions) = (running, Vec::new());
        let ends = format!("outlives the job by {:?}, nsbx ends it", self.live.stop_grace());
        if listener != main {
            cautions.push(format!("live's daemon runs as a child of its wrapper; if it {ends}"));
        }
        // A daemon that gives each of its workers a group, as PostgreSQL does, stops them itself.
        let image = |process: &Process| process.executable().map(|it| it.path);
        let is_detached = |ProcessEntry { process, parent, group, .. }: &ProcessEntry| {
            processes.contains(process)
                && process != listener
                && process != main
                && *group == process.pid
                && (*parent != listener.pid || image(process) != image(listener))
                && image(process).is_some()
        };
        if let Some(helper) = Process::table().into_iter().find(is_detached) {
            let pid = helper.process.pid;
            cautions.push(format!("process {pid} has left the job's group; if such a one {ends}"));
        }
        let old = &self.plan.from.path;
        if !running.runs(old)
            && self.live.job.argument_naming(old).is_none()
            && !files::is_script(old).unwrap_or(true)
        {
            cautions
                .push(format!("live is not seen to run {old}; the trial checks what that starts"));
        }
        let config = config::named_outside(self.live, daemon_args);
        let edited = config.iter().filter(|file| running_job::is_modified_since(file, *main));
        cautions.extend(edited.map(|file| {
            format!("{file} has changed since live started, and the restart will read it")
        }));
        cautions
    }
}

/// A trial runs without the job's wrapper or working folder, so it cannot notice that they are
/// gone.
fn require_startable(Live { job, binary, .. }: &Live, kind: Kind) -> Result<()> {
    let cannot_run = |program: &&Utf8PathBuf| {
        program.is_absolute() && rustix::fs::access(program.as_std_path(), Access::EXEC_OK).is_err()
    };
    let missing = job.working_dir.iter().find(|dir| !dir.is_dir());
    // A rollback leaves its binary behind, and an interpreter needs only to read one.
    let is_run_again = kind == Kind::Promote && job.argument_naming(binary).is_none();
    let mut programs =
        job.program.iter().filter(|it| *it != binary).chain(is_run_again.then_some(binary));
    missing.or(programs.find(cannot_run)).map_or(Ok(()), |path| Err(cannot_start(path)))
}

/// Refuses a binary below a folder that the job's user cannot enter. An empty name means root.
pub(crate) fn require_in_reach(job: &str, user: &str, binary: &Utf8Path) -> Result<()> {
    let is_root_only = |dir: &&Utf8Path| {
        dir.metadata().is_ok_and(|dir| dir.uid() == 0 && dir.mode() & SEARCHABLE_BY_OTHERS == 0)
    };
    match binary.ancestors().skip(1).find(is_root_only) {
        Some(dir) if !matches!(user, "" | "root" | "0") => Err(out_of_reach(job, user, dir)),
        _ => Ok(()),
    }
}

fn out_of_reach(job: &str, user: &str, dir: &Utf8Path) -> Error {
    Error::refusal(
        format!("{job} runs as {user}, who cannot enter {dir}"),
        "set `live.install_dir` in the profile to a folder that all may read",
    )
    .because(Reason::Job)
}

pub(crate) fn cannot_start(path: &Utf8Path) -> Error {
    Error::refusal(
        format!("the job could not start again: {path} is missing or out of reach"),
        "put it back, or correct the job and restart live",
    )
    .because(Reason::Job)
}

fn require_placed_safely(plan: &Cutover, settings: &Settings) -> Result<()> {
    let replaceable = [&plan.data_dir, &settings.root];
    let mut written = vec![&plan.backup, &plan.definition];
    if !plan.to.path.exists() {
        written.push(&plan.to.path);
    }
    for path in written {
        if let Some(outer) = replaceable.iter().find(|dir| files::is_within(path, dir)) {
            return Err(Error::refusal(
                format!("{path} would be inside {outer}, and would not outlive it"),
                "move `live.backups`, `live.install_dir` or live's definition out of that folder",
            )
            .because(Reason::Location));
        }
        let resolved = files::resolve(path);
        let dir = files::nearest_existing(files::parent(&resolved));
        if !swap::is_writable(dir) {
            let hint = "run this as live's owner, outside any fenced shell";
            return Err(
                Error::refusal(format!("cannot write in {dir}"), hint).because(Reason::Location)
            );
        }
    }
    Ok(())
}

/// Every copy is counted in full, although a reflink would take less.
fn require_space(plan: &Cutover, settings: &Settings, reserve: &Reserve) -> Result<()> {
    let data_dir = files::resolve(&plan.data_dir);
    let store = nsbx_snapshot::disk_use(&data_dir)?;
    let incoming = plan.data_from.as_deref().map(nsbx_snapshot::disk_use).transpose()?;
    let incoming = incoming.or(plan.migration.as_ref().map(|_| store));
    let binary = plan.from.path.metadata().map_or(0, |file| file.len());
    let wants = [
        (files::nearest_existing(&plan.backup), store * COPIES_IN_BACKUP + binary),
        (files::nearest_existing(&settings.root), store.max(incoming.unwrap_or(0))),
        (files::parent(&data_dir), store + incoming.unwrap_or(0)),
    ];
    let mut by_device = BTreeMap::new();
    for (dir, bytes) in wants {
        let needed = by_device.entry(swap::device(dir)?).or_insert(0);
        *needed += bytes;
        reserve.require(dir, *needed, "a cutover with its way back").map_err(|refusal| {
            refusal.with_hint(
                "free some space, or move `live.backups` or NSBX_ROOT to a larger disk; \
                 NSBX_DISK_RESERVE_MB sets what is kept",
            )
        })?;
    }
    Ok(())
}
