//! A sandbox forked from another.
//!
//! It takes its parent's snapshot and baseline as well as its present data, so that it is still
//! judged against live's own state, and needs nothing of its parent afterwards.

use jiff::Timestamp;

use super::draft::{self, Draft};
use crate::launcher::Launcher;
use crate::lock::Lock;
use crate::manifest::Manifest;
use crate::runtime::{self, Placed};
use crate::sandbox::{checkpoints, notices, origin};
use crate::{CreateOptions, Name, Result, Sandbox, files, wait};

pub(super) fn create(
    mut parent: Sandbox,
    launcher: Launcher,
    name: &Name,
    options: &CreateOptions,
    lock: &Lock,
) -> Result<Manifest> {
    let _parent_lock = parent.lock()?;
    let reporter = launcher.nsbx.reporter();
    let mut draft = Draft::begin(launcher.clone(), name, options, lock)?;
    let layout = draft.layout.clone();
    let binary = layout.bin().join(&parent.manifest().binary_name);
    let start = layout.checkpoint(&checkpoints::fork_point()?);
    let (saved, store) = (checkpoints::data_in(&start), parent.store()?);
    files::make_dir(&start)?;

    runtime::install(&parent.binary_path(), &binary)?;
    let inherit = || -> Result<()> {
        runtime::install(&parent.layout().stock_binary(), &layout.stock_binary())?;
        nsbx_snapshot::clone_tree(&parent.origin()?, &layout.origin(), reporter)?;
        origin::seal(&layout)
    };
    let (inherited, populated) =
        wait::both(inherit, || draft.populate(&store, &saved, &binary, |_| Ok(()), |_| Ok(())));
    let mut booted = inherited.and(populated)?.booted;
    launcher.point_config(&saved, Some(&store.dir), &layout.slot())?;
    let counts = booted.counts.as_ref().ok().cloned();
    checkpoints::describe(&start, checkpoints::fork_point()?, counts.clone())?;

    let mut placed =
        Placed { sha256: parent.binary_sha256()?, source: parent.manifest().source.clone() };
    if let Some(runtime) = &options.runtime {
        placed = launcher.place(runtime, &layout, &binary)?;
        reporter.step("starting the candidate")?;
        booted = draft.boot_on(&saved, &store.dir, &binary)?;
        notices::wrong_data(reporter, &booted, counts.as_ref(), "its parent has");
    }
    let manifest = Manifest {
        name: name.clone(),
        port: draft.port,
        created_at: Timestamp::now(),
        expires_at: draft::expiry(options),
        parent: Some(parent.name().clone()),
        binary_sha256: placed.sha256,
        binary_stamp: runtime::stamp(&binary)?,
        source: placed.source,
        build_from: options.build_from.clone().or(parent.manifest().build_from.clone()),
        fence: draft.launcher.fence.report().clone(),
        ..parent.manifest().clone()
    };
    draft.finish(&manifest, &parent.baseline()?, &booted)?;
    Ok(manifest)
}
