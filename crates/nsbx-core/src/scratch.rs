//! Folders that go when their owner does, even if it is killed.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use crate::lock::Lock;
use crate::slot::Slot;
use crate::{Nsbx, Result, files, token};

/// A folder under the state root, removed on drop or else by the next sweep.
#[derive(Debug)]
pub struct Scratch {
    dir: Utf8PathBuf,
    _lock: Lock,
}

impl Scratch {
    /// A new, empty folder.
    pub fn new(nsbx: &Nsbx) -> Result<Self> {
        let dir = area(nsbx).join(&token::fresh()?[..12]);
        // Locked before it exists, so that no sweep takes it for a leftover.
        let lock = nsbx.lock(&lock_name(&dir), "a scratch folder")?;
        files::make_dir(&dir)?;
        Ok(Self { dir, _lock: lock })
    }

    /// The folder.
    pub fn dir(&self) -> &Utf8Path {
        &self.dir
    }

    /// Takes over the folders whose owners have died.
    pub(crate) fn abandoned(nsbx: &Nsbx) -> Result<Vec<(Utf8PathBuf, Lock)>> {
        let mut abandoned = Vec::new();
        for dir in files::entries(&area(nsbx))? {
            abandoned.extend(nsbx.try_lock(&lock_name(&dir))?.map(|lock| (dir, lock)));
        }
        Ok(abandoned)
    }

    /// Ends any daemon that runs in `dir`, and removes it.
    pub(crate) fn clear(dir: &Utf8Path) -> Result<()> {
        Slot::new(dir.to_owned()).end_processes(Duration::ZERO)?;
        Ok(nsbx_snapshot::remove_tree(dir)?)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next sweep tries again, and can report a failure.
        let _ = Self::clear(&self.dir);
    }
}

fn area(nsbx: &Nsbx) -> Utf8PathBuf {
    nsbx.settings().root.join(".nsbx-scratch")
}

fn lock_name(dir: &Utf8Path) -> String {
    format!(".scratch-{}", dir.file_name().unwrap_or_default())
}
