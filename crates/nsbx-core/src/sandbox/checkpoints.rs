//! Saving a sandbox's data, and going back to it.

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_snapshot::{CachedPages, Method, TreeSize};
use serde::{Deserialize, Serialize};

use crate::base::{Error, ErrorKind, Name, Reason, Record, Result, files, wait};
use crate::daemon::Counts;
use crate::sandbox::{
    Fork, Isolation, Manifest, Sandbox, SandboxDir, Scratch, State, lifecycle, mounts, origin,
    space, store_copy, warnings,
};

/// The label under which `reset` finds the snapshot.
const ORIGIN: &str = "origin";

/// A saved state of a sandbox's data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its label.
    pub label: Name,
    /// When it was saved.
    pub created_at: Timestamp,
    /// What it holds, if that is known.
    pub counts: Option<Counts>,
    /// The snapshot of live from which its data descends. An earlier release did not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_at: Option<Timestamp>,
}

/// `checkpoint.json`.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    checkpoint: Checkpoint,
    /// The size of its data when that was saved.
    extent: Option<TreeSize>,
}

impl Record for Stored {
    const FORMAT: u32 = 1;
}

/// The checkpoint at which a child sandbox begins. Stored sandboxes have it under this label.
pub(crate) fn child_start() -> Result<Name> {
    Name::new("fork")
}

pub(crate) fn data_in(checkpoint: &Utf8Path) -> Utf8PathBuf {
    checkpoint.join("data")
}

pub(super) fn record_in(checkpoint: &Utf8Path) -> Utf8PathBuf {
    checkpoint.join("checkpoint.json")
}

/// Describes the present data of the sandbox that has this `manifest`.
pub(super) fn of_present(manifest: &Manifest, label: Name, counts: Option<Counts>) -> Checkpoint {
    let snapshot_at = manifest.older_data_of.or(Some(manifest.snapshot_at));
    Checkpoint { label, created_at: Timestamp::now(), counts, snapshot_at }
}

/// Writes the record in `dir`. The folder `data` is there already, or is to be moved there.
pub(super) fn write_record(
    dir: &Utf8Path,
    checkpoint: Checkpoint,
    data: &Utf8Path,
) -> Result<Checkpoint> {
    let stored = Stored { checkpoint, extent: Some(TreeSize::of(data)?) };
    stored.write(&record_in(dir))?;
    Ok(stored.checkpoint)
}

/// Only a smaller folder is damaged: a file browser may have left its own files there.
fn require_not_smaller(data: &Utf8Path, saved: TreeSize) -> Result<()> {
    let now = TreeSize::of(data)?;
    if now.files >= saved.files && now.bytes >= saved.bytes {
        return Ok(());
    }
    let message = format!(
        "{data} was saved with {} bytes in {} files, and now has {} in {}",
        saved.bytes, saved.files, now.bytes, now.files
    );
    Err(Error::new(ErrorKind::Damaged, message)
        .with_hint("reset to another checkpoint, or to origin; the present data is as it was"))
}

pub(crate) fn save(sandbox: &mut Sandbox, label: &str) -> Result<Checkpoint> {
    let label = Name::new(label)?;
    let _lock = sandbox.lock()?;
    if label.as_str() == ORIGIN || sandbox.dir.checkpoint(&label).exists() {
        let message = format!("{} already has a checkpoint called {label}", sandbox.name);
        return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("choose another label"));
    }
    let (isolation, scratch) = (sandbox.isolation()?, sandbox.scratch()?);
    // The copy of a running daemon's data is tried on a fork.
    let copies = 1 + u64::from(sandbox.state()? == State::Running);
    space::require(&isolation, "a checkpoint", copies, &[&sandbox.data_dir()], &[])?;
    let staged = scratch.path().join("checkpoint");
    files::make_dir(&staged)?;
    sandbox.reporter().step("copying the data")?;
    let counts = copy_present(sandbox, &isolation, &data_in(&staged))?;
    nsbx_snapshot::sync_tree(&staged)?;
    keep(sandbox, &staged, label, counts)
}

pub(crate) fn remove(sandbox: &mut Sandbox, label: &str) -> Result<()> {
    let label = Name::new(label)?;
    let _lock = sandbox.lock()?;
    let (name, dir) = (&sandbox.name, sandbox.dir.checkpoint(&label));
    if label.as_str() == ORIGIN {
        return Err(Error::refusal(
            format!("{ORIGIN} is the snapshot by which {name} is judged, not a checkpoint"),
            format!("`nsbx refresh {name}` replaces it"),
        )
        .because(Reason::Conflict));
    }
    if !dir.exists() {
        return Err(unknown(sandbox, &label)?);
    }
    let mut protected = super::all_protected(&sandbox.root);
    protected.extend(sandbox.live().protected);
    protected.refuse_removal("the checkpoint", &dir)?;
    mounts::refuse_any(sandbox.dir.path())?;
    sandbox.reporter().step(&format!("removing {label}"))?;
    // A full disk has no room for a scratch folder. Without its record, a remnant is never restored.
    Scratch::discard(&sandbox.root, &dir).or_else(|_| {
        files::remove(&record_in(&dir))?;
        Ok(nsbx_snapshot::remove_tree(&dir)?)
    })
}

/// A throwaway copy of a checkpoint, with the sandbox's binary. It is not started.
pub(super) fn fork(sandbox: &Sandbox, label: &Name) -> Result<Fork> {
    let data = saved(sandbox, label)?.data;
    let fork = Fork::of_folder(&sandbox.isolation()?, &data, &sandbox.binary_path())?;
    fork.redirect_config_from(&sandbox.data_dir()).map(|()| fork)
}

pub(crate) fn list(sandbox: &Sandbox) -> Result<Vec<Checkpoint>> {
    let dirs = files::entries(&sandbox.dir.checkpoints())?;
    let records =
        dirs.iter().filter_map(|dir| Stored::read_if_present(&record_in(dir)).transpose());
    let mut checkpoints =
        records.map(|stored| Ok(stored?.checkpoint)).collect::<Result<Vec<_>>>()?;
    checkpoints.sort_by_key(|checkpoint| checkpoint.created_at);
    Ok(checkpoints)
}

pub(crate) fn reset(sandbox: &mut Sandbox, to: Option<&str>) -> Result<Name> {
    let _lock = sandbox.lock()?;
    let label = match to {
        None if sandbox.manifest.parent.is_some() => child_start()?,
        _ => Name::new(to.unwrap_or(ORIGIN))?,
    };
    let isolation = sandbox.isolation()?;
    mounts::refuse_any(sandbox.dir.path())?;
    let Saved { data: saved, counts, older_data_of } = saved(sandbox, &label)?;
    let was_stopped = sandbox.state()? == State::Stopped;

    sandbox.reporter().step(&format!("restoring {label}"))?;
    let (scratch, data) = (sandbox.scratch()?, sandbox.data_dir());
    let staged = data_in(scratch.path());
    let method = space::clone_tree(&isolation, &saved, &staged)?;
    store_copy::redirect_config(&isolation, &staged, None, &data)?;
    lifecycle::stop_daemon(sandbox)?;
    sandbox.reporter().step("swapping the data")?;
    // A kill between these steps may leave new data marked as old, but never the reverse.
    mark_as_older(sandbox, older_data_of.or(sandbox.manifest.older_data_of))?;
    swap_in(sandbox, &staged, counts.clone())?;
    mark_as_older(sandbox, older_data_of)?;
    if let Some(then) = older_data_of {
        sandbox.reporter().warn(&format!(
            "{label} descends from the snapshot of {then:.0}, so it lacks what live took between \
             that and the refresh"
        ));
    }
    if !was_stopped {
        let warm_cache = |is_booting: &dyn Fn() -> bool| {
            // The old data is now in `staged`. Removing it first frees its pages for the new data.
            let cached =
                CachedPages::of(&staged, &data, || method == Method::Reflink && is_booting());
            drop(scratch);
            cached.prefetch(&data, is_booting);
        };
        let ((), booted) =
            wait::both_while(warm_cache, || lifecycle::start_daemon(sandbox, &isolation));
        warnings::wrong_data(sandbox.reporter(), &booted?, counts.as_ref(), "the saved data has");
    }
    Ok(label)
}

fn mark_as_older(sandbox: &mut Sandbox, snapshot_at: Option<Timestamp>) -> Result<()> {
    if std::mem::replace(&mut sandbox.manifest.older_data_of, snapshot_at) != snapshot_at {
        sandbox.save_manifest()?;
    }
    Ok(())
}

/// Puts the folder `staged` in service. It is one rename, so a kill leaves the old files or the
/// new ones, and never a mixture.
fn swap_in(sandbox: &Sandbox, staged: &Utf8Path, counts: Option<Counts>) -> Result<()> {
    // If we are killed during the swap, the old counts must not be taken for the new data's.
    sandbox.dir.daemon_dir().update(|record| record.counts = None)?;
    files::make_dir(&sandbox.data_dir())?;
    nsbx_snapshot::exchange(staged, &sandbox.data_dir())?;
    sandbox.dir.daemon_dir().update(|record| record.counts = counts)
}

/// Makes a checkpoint of the folder `staged`, which holds the data.
pub(super) fn keep(
    sandbox: &Sandbox,
    staged: &Utf8Path,
    label: Name,
    counts: Option<Counts>,
) -> Result<Checkpoint> {
    let checkpoint = of_present(&sandbox.manifest, label, counts);
    let checkpoint = write_record(staged, checkpoint, &data_in(staged))?;
    move_in(&sandbox.dir, staged, &checkpoint.label)?;
    Ok(checkpoint)
}

/// The folder `staged` holds the data and the record.
pub(super) fn move_in(dir: &SandboxDir, staged: &Utf8Path, label: &Name) -> Result<()> {
    files::make_dir(&dir.checkpoints())?;
    files::rename(staged, &dir.checkpoint(label))?;
    files::sync_parent(&dir.checkpoint(label))
}

/// `STEM-N`, with a higher number than any such checkpoint has.
pub(super) fn numbered_label(dir: &SandboxDir, stem: &str) -> Result<Name> {
    let number = |path: &Utf8PathBuf| {
        path.file_name()?.strip_prefix(stem)?.strip_prefix('-')?.parse::<u32>().ok()
    };
    let highest = files::entries(&dir.checkpoints())?.iter().filter_map(number).max();
    Name::new(format!("{stem}-{}", highest.map_or(1, |highest| u64::from(highest) + 1)))
}

/// Gives a numbered label to any checkpoint that has this one.
pub(super) fn free_label(dir: &SandboxDir, label: &Name) -> Result<()> {
    let holder = dir.checkpoint(label);
    if !holder.exists() {
        return Ok(());
    }
    let numbered = numbered_label(dir, label.as_str())?;
    // The data of a checkpoint with a damaged record is kept all the same.
    if let Ok(mut stored) = Stored::read(&record_in(&holder)) {
        stored.checkpoint.label = numbered.clone();
        stored.write(&record_in(&holder))?;
    }
    move_in(dir, &holder, &numbered)
}

fn copy_present(
    sandbox: &mut Sandbox,
    isolation: &Isolation,
    dest: &Utf8Path,
) -> Result<Option<Counts>> {
    let copied = store_copy::copy(isolation, &sandbox.store()?, dest, None)?;
    if sandbox.state()? != State::Running {
        return Ok(sandbox.dir.daemon_dir().record()?.counts);
    }
    sandbox.reporter().step("checking that the copy boots whole")?;
    let mut fork = Fork::of_folder(isolation, dest, &sandbox.binary_path())?;
    fork.redirect_config_from(&sandbox.data_dir())?;
    let counts = fork.start().and_then(|client| client.counts()).ok();
    sandbox.reporter().proceed()?;
    if copied.is_whole(counts.as_ref()) {
        return Ok(counts);
    }
    let (_, counts) = lifecycle::stop_daemon(sandbox)?;
    nsbx_snapshot::remove_tree(dest)?;
    let copied = store_copy::copy(isolation, &sandbox.store()?, dest, None);
    lifecycle::start_daemon(sandbox, isolation)?;
    copied.map(|_| counts)
}

/// A checkpoint or the snapshot, found to be whole.
pub(super) struct Saved {
    pub(super) data: Utf8PathBuf,
    counts: Option<Counts>,
    /// The snapshot from which it descends, if a refresh has replaced that one.
    older_data_of: Option<Timestamp>,
}

pub(super) fn saved(sandbox: &Sandbox, label: &Name) -> Result<Saved> {
    if label.as_str() == ORIGIN {
        let counts = sandbox.baseline()?.counts.get().ok().cloned();
        return Ok(Saved { data: origin::verified(sandbox)?, counts, older_data_of: None });
    }
    let dir = sandbox.dir.checkpoint(label);
    if let Some(Stored { checkpoint, extent }) = Stored::read_if_present(&record_in(&dir))? {
        extent.map(|saved| require_not_smaller(&data_in(&dir), saved)).transpose()?;
        let Manifest { snapshot_at, first_snapshot_at, .. } = sandbox.manifest;
        let older_data_of =
            checkpoint.snapshot_at.or(first_snapshot_at).filter(|then| *then != snapshot_at);
        return Ok(Saved { data: data_in(&dir), counts: checkpoint.counts, older_data_of });
    }
    Err(unknown(sandbox, label)?)
}

fn unknown(sandbox: &Sandbox, label: &Name) -> Result<Error> {
    let others: String = list(sandbox)?.iter().map(|c| format!(", {}", c.label)).collect();
    let message = format!("{} has no checkpoint called {label}", sandbox.name);
    Ok(Error::new(ErrorKind::NotFound, message)
        .with_hint(format!("it can return to: {ORIGIN}{others}")))
}
