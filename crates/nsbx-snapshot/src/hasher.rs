//! Hashing a fresh copy without reading it back, where that can be avoided.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::copier::Method;
use crate::digest::{Digest, hash_file};
use crate::error::Error;
use crate::inventory::Inventory;
use crate::mirror::{Mirror, State, Tracked};
use crate::progress::{Meter, Progress};
use crate::status::Status;

/// Below this size, a read from the disk costs too little to be worth avoiding.
const WORTH_AVOIDING: u64 = 1 << 20;

/// Takes the [`Inventory`] of a [`Capture`](crate::Capture)'s copy.
///
/// A small file was hashed as it was copied. A reflink shares blocks with its original but not the
/// page cache, so a large one is read from the original, if that is provably still the same once it
/// has been read.
#[derive(Debug)]
#[doc(hidden)]
pub struct Hasher {
    dest: PathBuf,
    /// Both by relative path.
    digests: HashMap<OsString, Digest>,
    originals: HashMap<OsString, (PathBuf, Status)>,
}

impl Hasher {
    pub(crate) fn of(mirror: &Mirror) -> Self {
        let is_reflink = mirror.copier.method() == Method::Reflink;
        let is_shared = |file: &&Tracked| {
            is_reflink
                && file.state == State::Trusted
                && !file.is_log
                && file.found.status.size >= WORTH_AVOIDING
        };
        let name = |file: &Tracked| file.found.relative.as_os_str().to_owned();
        let original = |file: &Tracked| (name(file), (file.found.real.clone(), file.found.status));
        let digest = |file: &Tracked| Some((name(file), file.repairs.digest?));
        Self {
            dest: mirror.dest.first.clone(),
            digests: mirror.files.iter().filter_map(digest).collect(),
            originals: mirror.files.iter().filter(is_shared).map(original).collect(),
        }
    }

    /// What [`Inventory::of`] gives for the copy, which must not have been changed.
    pub fn inventory(&self, progress: &dyn Progress) -> Result<Inventory, Error> {
        Inventory::read_by(&self.dest, progress, |relative, size, meter| {
            match self.digests.get(relative.as_os_str()) {
                Some(digest) => meter.advance(size).map(|()| (*digest, size)),
                None => (self.hash_original(relative, meter))
                    .map_or_else(|| hash_file(&self.dest.join(relative), meter), Ok),
            }
        })
    }

    fn hash_original(&self, relative: &Path, meter: &Meter) -> Option<(Digest, u64)> {
        let (original, status) = self.originals.get(relative.as_os_str())?;
        let is_unchanged = || Status::at(original).is_ok_and(|now| now == Some(*status));
        is_unchanged().then(|| hash_file(original, meter).ok())?.filter(|_| is_unchanged())
    }
}
