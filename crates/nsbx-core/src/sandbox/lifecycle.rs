//! Starting and stopping a sandbox's daemon.

use crate::base::{Error, ErrorKind, Record, Result, files};
use crate::daemon::{Baseline, Counts, queries};
use crate::live::Live;
use crate::profile::Profile;
use crate::sandbox::{
    Booted, Halt, Isolation, Sandbox, State, boot, disk_watcher, links, warnings,
};
use crate::supervise::Stopped;

pub(crate) fn start(sandbox: &mut Sandbox) -> Result<()> {
    let _lock = sandbox.lock()?;
    if sandbox.state()? == State::Running {
        replace_dead_watcher(sandbox)?;
        return require_answer(sandbox);
    }
    let (isolation, known) = (sandbox.isolation()?, sandbox.dir.daemon_dir().record()?.counts);
    let booted = start_daemon(sandbox, &isolation)?;
    // After a crash it may hold more than we last saw.
    if !booted.counts.as_ref().is_ok_and(|now| known.as_ref().is_none_or(|k| now.reaches(k))) {
        warnings::wrong_data(sandbox.reporter(), &booted, known.as_ref(), "it last had");
    }
    Ok(())
}

pub(crate) fn apply_profile(sandbox: &mut Sandbox, profile: Profile) -> Result<()> {
    let _lock = sandbox.lock()?;
    if profile.digest() == sandbox.profile.digest() {
        return Ok(());
    }
    let mut corrected = sandbox.clone();
    corrected.secrets.live = Live::discover(&profile, sandbox.settings())?;
    corrected.secrets.live.protected.extend(sandbox.secrets.live.protected.clone());
    // No profile changes which folder the snapshot is of, and promote goes by that.
    corrected.secrets.live.data_dir.clone_from(&sandbox.secrets.live.data_dir);
    corrected.profile = profile;
    corrected.runner = Default::default();
    let isolation = corrected.isolation()?;
    corrected.secrets.live.setup.clone_from(&isolation.declared.setup);
    if corrected.profile.spec().launch.keep_key || sandbox.profile.spec().launch.keep_key {
        corrected.secrets.key = isolation.new_key()?;
    }

    sandbox.reporter().step("recording the baseline under the new profile")?;
    let baseline = {
        let mut stock = corrected.fork_origin()?;
        Baseline::take(&stock.start()?, &corrected.profile)
    };
    stop_daemon(sandbox)?;
    // The counts may have new names.
    sandbox.dir.daemon_dir().update(|record| record.counts = None)?;
    files::remove(&sandbox.dir.verdict())?;
    baseline.write(&sandbox.dir.baseline())?;
    corrected.secrets.write(&sandbox.dir.secrets())?;
    corrected.profile.save_as(&sandbox.dir.profile())?;
    *sandbox = corrected;
    Ok(())
}

pub(super) fn start_daemon(sandbox: &mut Sandbox, isolation: &Isolation) -> Result<Booted> {
    let (reporter, daemon_dir) = (isolation.root.reporter(), sandbox.dir.daemon_dir());
    reporter.step(&format!("starting {}", sandbox.name))?;
    let booted = boot::boot(
        isolation,
        &daemon_dir,
        &sandbox.binary_path(),
        sandbox.port(),
        sandbox.key(),
        Halt::Pause,
    )?;
    links::store(&sandbox.dir, isolation.link.as_ref())?;
    warnings::weak_isolation(reporter, &booted);
    if *isolation.fence.report() != sandbox.manifest.fence {
        warnings::weak_fence(reporter, isolation.fence.report());
        sandbox.manifest.fence = isolation.fence.report().clone();
        sandbox.save_manifest()?;
    }
    Ok(booted)
}

/// Stops the daemon, and returns what its data is known to hold.
pub(super) fn stop_daemon(sandbox: &Sandbox) -> Result<(Stopped, Option<Counts>)> {
    let (reporter, daemon_dir) = (sandbox.reporter(), sandbox.dir.daemon_dir());
    if sandbox.state()? == State::Running {
        reporter.step(&format!("stopping {}", sandbox.name))?;
    }
    if let Ok(counts) = sandbox.quick_counts() {
        daemon_dir.update(|record| record.counts = Some(counts))?;
    }
    let grace = sandbox.profile.stop_grace();
    // The watcher takes the mark away once it sees that the daemon has ended.
    let was_paused = daemon_dir.is_halted();
    let stopped = daemon_dir.stop(grace)?;
    if stopped.killed {
        let why = match was_paused || daemon_dir.is_halted() {
            true => "was paused for lack of disk space".to_owned(),
            false => format!("ignored its stop signal for {grace:?}"),
        };
        reporter.warn(&format!("{} {why}, and was killed", sandbox.name));
    }
    Ok((stopped, daemon_dir.record()?.counts))
}

fn replace_dead_watcher(sandbox: &Sandbox) -> Result<()> {
    let (root, dir) = (&sandbox.root, sandbox.dir.daemon_dir());
    match root.settings().nsbx_program.is_none()
        || dir.record()?.watcher.is_some_and(|it| it.is_running())
    {
        true => Ok(()),
        false => disk_watcher::start(root, &sandbox.reserve(), &dir, Halt::Pause),
    }
}

fn require_answer(sandbox: &Sandbox) -> Result<()> {
    let client = sandbox.client()?;
    client.send(&queries::counts_request(&client)?).map(drop).map_err(|cause| {
        let name = &sandbox.name;
        Error::new(ErrorKind::NoReply, format!("{name} is running, but does not answer"))
            .caused_by(cause)
            .with_hint(format!("restart it with `nsbx down {name}` and `nsbx up {name}`"))
    })
}
