//! Freeing the space that old backups take.
//!
//! Only copies of the store and of binaries are removed. Each cutover's record stays, because the
//! history and the way back are worked out from all of them.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::live::Live;
use nsbx_core::{Error, Nsbx, Reason, Result, files};
use serde::Serialize;

use crate::Outcome;
use crate::journal::{BackupRoot, Journal, unfinished};
use crate::plan::preflight;
use crate::plan::releases::Releases;

/// A copy gets this extension before it is removed, so that part of one never passes for a backup.
pub(crate) const BEING_REMOVED: &str = "pruned";

/// How much to prune.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PruneOptions {
    /// How many of the newest cutovers keep their backups whole. The default is 3.
    pub keep: usize,
    /// Remove the files. Otherwise they are only listed.
    pub is_confirmed: bool,
}

impl Default for PruneOptions {
    fn default() -> Self {
        Self { keep: 3, is_confirmed: false }
    }
}

/// What [`prune()`] removed, or would remove.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Whether nothing was really removed.
    pub dry_run: bool,
    /// The bytes of all that is in `removed`.
    pub bytes: u64,
    /// The copies that go.
    pub removed: Vec<BackupPart>,
    /// What stays, although it is older than the cutovers that were to be kept.
    pub kept: Vec<BackupPart>,
}

/// A backup folder, or a copy in one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BackupPart {
    /// Its path.
    pub path: Utf8PathBuf,
    /// The bytes that it takes up, counting blocks that a reflink shares.
    pub bytes: u64,
    /// Why it stays, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

/// Removes old copies from the backups of the profile's daemon, but none that the way back needs.
pub fn prune(nsbx: &Nsbx, options: &PruneOptions) -> Result<Pruned> {
    let live = preflight::discover(&nsbx.profile()?, nsbx.settings())?;
    let root = BackupRoot(&live.backups);
    let is_removing = options.is_confirmed && live.backups.exists();
    let _lock = is_removing.then(|| root.lock(nsbx.settings())).transpose()?;
    unfinished::require_none(root)?;
    let (journals, unreadable) = root.records_of(&live)?;
    if let Some(error) = unreadable.first() {
        let message = format!("nsbx cannot tell what the way back needs: {}", error.describe());
        let hint = "upgrade nsbx if that record is newer, or else move its folder away";
        return Err(Error::refusal(message, hint).because(Reason::Backup));
    }

    let mut pruned = Pruned { dry_run: !options.is_confirmed, ..Pruned::default() };
    let releases = Releases::among(&journals, &live);
    for past in journals.iter().skip(options.keep) {
        for (path, why) in parts(past, &journals, &releases, &live)? {
            let part = BackupPart {
                // A `store` may be a link to the store that was replaced.
                bytes: if path.is_symlink() { 0 } else { nsbx_snapshot::disk_use(&path)? },
                path,
                why: why.map(Into::into),
            };
            if why.is_some() { &mut pruned.kept } else { &mut pruned.removed }.push(part);
        }
    }
    pruned.bytes = pruned.removed.iter().map(|part| part.bytes).sum();
    for part in pruned.removed.iter().filter(|_| options.is_confirmed) {
        nsbx.reporter().step(&format!("removing {}", part.path))?;
        remove(&part.path)?;
    }
    Ok(pruned)
}

/// The large parts of one backup, each with the reason why it must stay, if it must.
fn parts(
    past: &Journal,
    journals: &[Journal],
    releases: &Releases,
    live: &Live,
) -> Result<Vec<(Utf8PathBuf, Option<&'static str>)>> {
    let folder = past.folder();
    let is_this = |backup: &Utf8Path| backup == folder.0;
    let last_change = journals.iter().find(|it| it.is_done() || it.has_left_new_data());
    let needed = match past.outcome() {
        None | Some(Outcome::Stuck) => Some("that cutover never ended well"),
        _ if last_change.is_some_and(|it| is_this(&it.plan.backup)) => {
            Some("it is the way back from the last change to live")
        }
        _ if releases.in_service().is_some_and(|it| is_this(&it.backup)) => {
            Some("it is the way back from the promote in service")
        }
        _ if [&live.data_dir, &live.binary].iter().any(|it| files::is_within(it, folder.0)) => {
            Some("live runs from it")
        }
        _ => None,
    };
    if needed.is_some() {
        return Ok(vec![(folder.0.into(), needed)]);
    }
    let has_doubts = past.report.iter().any(|it| it.data_restored || !it.cautions.is_empty());
    let discards_writes = past.plan.migration.is_some()
        || (past.plan.data_from.is_some() && !past.plan.checks_for_writes());
    let mut parts = Vec::new();
    for path in files::entries(folder.0)? {
        let name = path.file_name().unwrap_or_default();
        let is_plain_copy = match name.split('.').next().unwrap_or_default() {
            _ if path.extension() == Some(BEING_REMOVED) => true,
            // Each further `rollback` goes one release back, and needs only its binary.
            "binary" if releases.is_behind_live(folder) => continue,
            "binary" | "store-before-stop" => true,
            // A link takes no room, and `rollback --data` finds the replaced store by it.
            "store" if path.is_symlink() && discards_writes => continue,
            // The store that left service may have been removed by hand, since this is the same.
            "store" => !discards_writes || folder.store_replaced().exists(),
            "store-replaced" => !discards_writes,
            "store-after-failure" | "store-rejected" => !has_doubts,
            "store-displaced" => false,
            _ => continue,
        };
        parts.push((path, (!is_plain_copy).then_some("it may hold writes that are nowhere else")));
    }
    Ok(parts)
}

pub(crate) fn remove(path: &Utf8Path) -> Result<()> {
    if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return files::remove(path);
    }
    let leaving = path.with_extension(BEING_REMOVED);
    if leaving != path {
        nsbx_snapshot::remove_tree(&leaving)?;
        files::rename(path, &leaving)?;
        files::sync_parent(&leaving)?;
    }
    Ok(nsbx_snapshot::remove_tree(&leaving)?)
}
