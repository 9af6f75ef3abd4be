//! The folders of forks that have ended, kept so that the next fork need copy only what differs.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use camino::Utf8Path;

use crate::base::{ErrorKind, Result, files};
use crate::sandbox::{DaemonDir, Isolation, Scratch, space};

/// A new fork uses one up, so there are never more copies of the store than without them.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Spare>>);

impl Drop for Spares {
    /// Removing many files is mostly waiting for the disk, so all go at once.
    fn drop(&mut self) {
        let spares = std::mem::take(self.0.get_mut().unwrap_or_else(PoisonError::into_inner));
        std::thread::scope(|scope| {
            spares.into_iter().for_each(|spare| drop(scope.spawn(|| drop(spare))))
        });
    }
}

/// A fork's folder, and when its data was last an exact copy.
struct Spare {
    scratch: Scratch,
    made: SystemTime,
}

/// Leads to the spares for as long as somebody holds them.
#[derive(Clone, Default)]
pub(super) struct SparesLink(Arc<Mutex<Weak<Spares>>>);

impl SparesLink {
    pub(super) fn open(&self) -> Arc<Spares> {
        let spares = Arc::default();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(&spares);
        spares
    }

    fn with<T>(&self, change: impl FnOnce(&mut Vec<Spare>) -> T) -> Option<T> {
        let spares = self.0.lock().unwrap_or_else(PoisonError::into_inner).upgrade()?;
        let mut list = spares.0.lock().unwrap_or_else(PoisonError::into_inner);
        Some(change(&mut list))
    }

    /// Keeps the folder, if spares are wanted and nothing runs in it any more.
    pub(super) fn offer(&self, scratch: Scratch, made: SystemTime) {
        if DaemonDir::new(scratch.path().to_owned()).end_processes(Duration::ZERO).is_ok() {
            self.with(|list| list.push(Spare { scratch, made }));
        }
    }

    /// Makes room for a copy that is made some other way.
    pub(super) fn give_one_up(&self) {
        drop(self.with(Vec::pop));
    }
}

/// Fills `dest` from the folder `source`, which nobody is writing.
pub(super) fn clone_tree(isolation: &Isolation, source: &Utf8Path, dest: &Utf8Path) -> Result<()> {
    if let Some(Spare { scratch, made }) = isolation.spares.with(Vec::pop).flatten() {
        // Only the data is taken, so the new daemon finds nothing else of the last one's.
        let reused = files::rename(&DaemonDir::new(scratch.path().to_owned()).data(), dest)
            .and_then(|()| {
                isolation.reserve.guard(dest, |reporter| {
                    Ok(nsbx_snapshot::clone_tree_over(source, dest, made, reporter)?)
                })
            });
        match reused {
            Err(error) if error.kind() != ErrorKind::Cancelled => nsbx_snapshot::remove_tree(dest)?,
            reused => return reused,
        }
    }
    space::clone_tree(isolation, source, dest).map(drop)
}
