//! Hashing a fresh copy without reading it back, where that can be avoided.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::copier::Method;
use crate::digest::{Digest, Hashing, hash_file};
use crate::error::Result;
use crate::incremental_copy::IncrementalCopy;
use crate::inventory::Inventory;
use crate::progress::{Meter, Progress};
use crate::status::Status;
use crate::tracked_file::{State, TrackedFile};

/// Below this size, a read from the disk costs too little to be worth avoiding.
const MIN_SIZE_TO_READ_SOURCE: u64 = 1 << 20;

/// Takes the [`Inventory`] of a [`Capture`](crate::Capture)'s copy.
///
/// Small files, and the start of large ones, were hashed as they were copied. A large reflink has no cached pages of its own, so
/// its source is hashed instead, provided that the source is unchanged both before and after.
#[derive(Debug)]
#[doc(hidden)]
pub struct Hasher {
    dest: PathBuf,
    /// The maps are keyed by relative path.
    digests: HashMap<OsString, Digest>,
    begun: HashMap<OsString, Box<Hashing>>,
    sources: HashMap<OsString, (PathBuf, Status)>,
}

impl Hasher {
    pub(crate) fn of(copy: &IncrementalCopy) -> Self {
        let is_reflink = copy.copier.method() == Method::Reflink;
        let (mut digests, mut begun, mut sources) =
            (HashMap::new(), HashMap::new(), HashMap::new());
        for TrackedFile { entry, state, is_log, history, .. } in &copy.files {
            let name = || entry.relative.as_os_str().to_owned();
            digests.extend(history.digest.map(|digest| (name(), digest)));
            begun.extend(history.hashing.clone().map(|hashing| (name(), hashing)));
            let is_large = entry.status.size >= MIN_SIZE_TO_READ_SOURCE;
            if is_reflink && is_large && *state == State::CheckStatus && !is_log {
                sources.insert(name(), (entry.real.clone(), entry.status));
            }
        }
        Self { dest: copy.dest.first.clone(), digests, begun, sources }
    }

    /// What [`Inventory::of`] gives for the copy, which must not have been changed.
    pub fn inventory(&self, progress: &dyn Progress) -> Result<Inventory> {
        Inventory::with_hash_fn(&self.dest, progress, |relative, size, meter| {
            match self.digests.get(relative.as_os_str()) {
                Some(digest) => meter.advance(size).map(|()| (*digest, size)),
                None => (self.hash_source(relative, meter))
                    .map_or_else(|| self.hash_copy(relative, meter), Ok),
            }
        })
    }

    fn hash_copy(&self, relative: &Path, meter: &Meter) -> Result<(Digest, u64)> {
        let begun = self.begun.get(relative.as_os_str()).cloned().unwrap_or_default();
        begun.finish(&self.dest.join(relative), meter)
    }

    fn hash_source(&self, relative: &Path, meter: &Meter) -> Option<(Digest, u64)> {
        let (source, status) = self.sources.get(relative.as_os_str())?;
        let is_unchanged = || Status::at(source).is_ok_and(|now| now == Some(*status));
        is_unchanged().then(|| hash_file(source, meter).ok())?.filter(|_| is_unchanged())
    }
}
