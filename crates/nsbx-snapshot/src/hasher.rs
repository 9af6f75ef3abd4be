//! Hashing a fresh reflink without reading it back from the disk.

use std::collections::HashMap;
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
/// A reflink shares blocks with its original but not the page cache. So a large file is read from
/// the original instead, if that is provably still the same once it has been read.
#[derive(Debug)]
#[doc(hidden)]
pub struct Hasher {
    dest: PathBuf,
    /// By the path of the copy.
    originals: HashMap<PathBuf, (PathBuf, Status)>,
}

impl Hasher {
    pub(crate) fn of(mirror: &Mirror) -> Self {
        let is_twin = |file: &&Tracked| {
            mirror.copier.method() == Method::Reflink
                && file.state == State::Trusted
                && !file.is_log
                && file.found.status.size >= WORTH_AVOIDING
        };
        let twins = mirror.files.iter().filter(is_twin).map(|file| &file.found);
        let originals = twins.map(|f| (mirror.dest.join(&f.relative), (f.real.clone(), f.status)));
        Self { dest: mirror.dest.clone(), originals: originals.collect() }
    }

    /// What [`Inventory::of`] gives for the copy, which must not have been changed.
    pub fn inventory(&self, progress: &dyn Progress) -> Result<Inventory, Error> {
        Inventory::read_by(&self.dest, progress, |copy, meter| {
            self.hash_original(copy, meter).map_or_else(|| hash_file(copy, meter), Ok)
        })
    }

    fn hash_original(&self, copy: &Path, meter: &Meter) -> Option<(Digest, u64)> {
        let (original, status) = self.originals.get(copy)?;
        let is_unchanged = || Status::at(original).is_ok_and(|now| now == Some(*status));
        is_unchanged().then(|| hash_file(original, meter).ok())?.filter(|_| is_unchanged())
    }
}
