//! A child of another sandbox.
//!
//! It takes its parent's snapshot and baseline as well as its present data, so that it is still
//! judged against live's own state, and needs nothing of its parent afterwards.

use camino::Utf8Path;
use jiff::Timestamp;

use super::unfinished::Unfinished;
use crate::base::{Name, Result, files, wait};
use crate::live::Program;
use crate::sandbox::{
    CreateOptions, Installed, Manifest, Sandbox, binary, checkpoints, gc, origin, space,
    store_copy, warnings,
};

pub(super) fn create(
    mut new: Unfinished,
    parent: &Sandbox,
    name: &Name,
    options: &CreateOptions,
) -> Result<Manifest> {
    let isolation = new.isolation.clone();
    let reporter = parent.reporter();
    let dir = new.dir.clone();
    let binary = dir.bin().join(&parent.manifest().binary_name);
    let start = dir.checkpoint(&checkpoints::child_start()?);
    let (saved, store) = (checkpoints::data_in(&start), parent.store()?);
    files::make_dir(&start)?;

    let take = |from: &Utf8Path, to: &Utf8Path| {
        binary::place(&isolation, &Program::held_in(from)?, false, &dir, to)
    };
    take(&parent.binary_path(), &binary)?;
    let inherit = || -> Result<()> {
        take(&parent.dir.stock_binary(), &dir.stock_binary())?;
        space::clone_tree(&isolation, &origin::verified(parent)?, &dir.origin())?;
        origin::record_stamp(&dir)
    };
    let (inherited, populated) =
        wait::both(inherit, || new.populate(&store, &saved, &binary, |_| Ok(()), |_| Ok(())));
    let mut booted = inherited.and(populated)?.booted;
    store_copy::redirect_config(&isolation, &saved, Some(&store.dir), &dir.daemon_dir().data())?;
    let counts = booted.counts.as_ref().ok().cloned();
    let at_fork =
        checkpoints::of_present(parent.manifest(), checkpoints::child_start()?, counts.clone());
    checkpoints::write_record(&start, at_fork, &saved)?;

    let mut installed =
        Installed { sha256: parent.binary_sha256()?, source: parent.manifest().source.clone() };
    if let Some(runtime) = &options.runtime {
        installed = binary::install(&isolation, runtime, &dir, &binary)?;
        reporter.step("starting the candidate")?;
        booted = new.boot_on(&saved, &store.dir, &binary)?;
        warnings::wrong_data(reporter, &booted, counts.as_ref(), "its parent has");
    }
    let manifest = Manifest {
        name: name.clone(),
        port: new.port,
        created_at: Timestamp::now(),
        expires_at: gc::expiry_after(options.ttl),
        parent: Some(parent.name().clone()),
        binary_sha256: installed.sha256,
        binary_stamp: binary::stamp(&binary)?,
        source: installed.source,
        build_from: options.build_from.clone().or(parent.manifest().build_from.clone()),
        fence: new.isolation.fence.report().clone(),
        ..parent.manifest().clone()
    };
    new.finish(&manifest, &parent.baseline()?, &booted)?;
    Ok(manifest)
}
