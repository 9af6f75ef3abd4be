//! Temporary folders that are removed even if their owner is killed.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Lock, Result, StateRoot, files, token};
use crate::sandbox::{DaemonDir, throwaway};

/// A folder under the state root, removed on drop or else by the next sweep.
pub struct Scratch {
    root: StateRoot,
    dir: Utf8PathBuf,
    _lock: Lock,
}

impl Scratch {
    pub(crate) fn new(root: &StateRoot) -> Result<Self> {
        let dir = area(root).join(&token::random_hex()?[..12]);
        // Locked before it exists, so that no sweep takes it for a leftover.
        let lock = root.lock(&lock_name(&dir), "a scratch folder")?;
        files::make_dir(&dir)?;
        Ok(Self { root: root.clone(), dir, _lock: lock })
    }

    /// The folder.
    pub fn path(&self) -> &Utf8Path {
        &self.dir
    }

    /// The scratch folder that `path` is in, if any.
    pub(super) fn holding(root: &StateRoot, path: &Utf8Path) -> Option<Utf8PathBuf> {
        Some(area(root).join(path.strip_prefix(area(root)).ok()?.iter().next()?))
    }

    /// Takes over the folders whose owners have died.
    pub(crate) fn abandoned(root: &StateRoot) -> Result<Vec<(Utf8PathBuf, Lock)>> {
        let mut abandoned = Vec::new();
        for dir in files::entries(&area(root))? {
            abandoned.extend(root.try_lock(&lock_name(&dir))?.map(|lock| (dir, lock)));
        }
        Ok(abandoned)
    }

    /// Removes `path`. It leaves its place in one rename, so that a kill cannot leave part of it to
    /// be taken for the whole.
    pub(super) fn discard(root: &StateRoot, path: &Utf8Path) -> Result<()> {
        let scratch = Self::new(&root.uninterruptible())?;
        files::rename(path, &scratch.path().join("discarded"))
    }

    /// Ends any job or daemon that runs in `dir`, and removes it.
    pub(crate) fn clear(root: &StateRoot, dir: &Utf8Path) -> Result<()> {
        throwaway::unload::job_in(dir, root.settings())?;
        DaemonDir::new(dir.to_owned()).end_processes(Duration::ZERO)?;
        Ok(nsbx_snapshot::remove_tree(dir)?)
    }
}

impl std::fmt::Debug for Scratch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scratch").field("dir", &self.dir).finish_non_exhaustive()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next sweep tries again, and can report a failure.
        let _ = Self::clear(&self.root, &self.dir);
    }
}

fn area(root: &StateRoot) -> Utf8PathBuf {
    root.path().join(".nsbx-scratch")
}

fn lock_name(dir: &Utf8Path) -> String {
    format!(".scratch-{}", dir.file_name().unwrap_or_default())
}
