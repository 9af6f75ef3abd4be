//! Describing a folder: by the content of its files, or cheaply by their attributes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread;

use camino::Utf8Path;
use percent_encoding::{percent_decode_str, percent_encode_byte};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::digest::{Digest, hash_file};
use crate::error::{Error, IoContext, Result};
use crate::parallel;
use crate::patterns::Patterns;
use crate::progress::{Meter, Progress};
use crate::status::{Status, TICK, time_since_last_change};
use crate::walk::walk;

/// The digest and size of every file in a folder, by relative path.
///
/// In a path, `%`, ASCII control characters and bytes that are not UTF-8 are percent-encoded. A
/// symbolic link is listed with the digest of its text and a size of 0. Folders are not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Inventory(BTreeMap<String, FileDigest>);

/// One file of an [`Inventory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileDigest {
    /// The digest of its content.
    pub sha256: Digest,
    /// Its length in bytes.
    pub size: u64,
}

/// A file that differs between two inventories.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// Its path, encoded as in an [`Inventory`].
    pub path: String,
    /// Its size in the older one, unless it is new.
    pub before: Option<u64>,
    /// Its size in the newer one, unless it was removed.
    pub after: Option<u64>,
}

impl Inventory {
    /// Hashes the files of a folder that nobody is writing, several at a time.
    pub fn of(dir: &Utf8Path, progress: &dyn Progress) -> Result<Self> {
        let dir = dir.as_std_path();
        Self::with_hash_fn(dir, progress, |relative, _, meter| {
            hash_file(&dir.join(relative), meter)
        })
    }

    /// `hash` maps a regular file's relative path and listed size to its digest and length.
    pub(crate) fn with_hash_fn(
        dir: &Path,
        progress: &dyn Progress,
        hash: impl Fn(&Path, u64, &Meter) -> Result<(Digest, u64)> + Sync,
    ) -> Result<Self> {
        let meter = Meter::new(progress);
        let mut entries = walk(dir, &meter)?;
        entries.retain(|(_, s)| matches!(s.kind(), FileType::RegularFile | FileType::Symlink));
        entries.sort_by_key(|(_, status)| Reverse(status.size));
        let files = entries.iter().filter(|(_, status)| status.kind() == FileType::RegularFile);
        meter.begin_batch(files.map(|(_, status)| status.size).sum());
        Self::collect(entries, |(relative, status)| {
            let hashed = match status.kind() {
                FileType::Symlink => {
                    let link = dir.join(&relative);
                    link_digest(&fs::read_link(&link).cannot("read", link)?)
                }
                _ => hash(&relative, status.size, &meter)?,
            };
            Ok((relative, hashed))
        })
    }

    /// `hash` gives an entry's relative path, digest and size. Several run at a time.
    pub(crate) fn collect<T: Send>(
        entries: Vec<T>,
        hash: impl Fn(T) -> Result<(PathBuf, (Digest, u64))> + Sync,
    ) -> Result<Self> {
        let digests = Mutex::new(BTreeMap::new());
        parallel::for_each(entries, |entry| {
            let (relative, (sha256, size)) = hash(entry)?;
            let mut digests = digests.lock().unwrap_or_else(PoisonError::into_inner);
            digests.insert(encode(&relative), FileDigest { sha256, size });
            Ok::<_, Error>(())
        })?;
        Ok(Self(digests.into_inner().unwrap_or_else(PoisonError::into_inner)))
    }

    /// One digest of all the paths and contents.
    pub fn digest(&self) -> Digest {
        let fields = |(path, file): (&str, &FileDigest)| {
            [path.to_owned(), file.sha256.to_string(), file.size.to_string()]
        };
        Digest::of_fields(self.iter().flat_map(fields))
    }

    /// The total length of the files.
    pub fn bytes(&self) -> u64 {
        self.0.values().fold(0, |total, file| total.saturating_add(file.size))
    }

    /// The number of files.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no files.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The files, in the order of their paths.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &FileDigest)> {
        self.0.iter().map(|(path, file)| (path.as_str(), file))
    }

    /// The files that do not match.
    #[must_use]
    pub fn without(&self, patterns: &Patterns) -> Self {
        let kept = self.iter().filter(|(path, _)| !patterns.matches(&decode(path)));
        Self(kept.map(|(path, file)| (path.to_owned(), *file)).collect())
    }

    /// The files that were added, removed or rewritten in `newer`, in the order of their paths.
    pub fn changes(&self, newer: &Self) -> Vec<Change> {
        let paths: BTreeSet<_> = self.0.keys().chain(newer.0.keys()).collect();
        let size = |inventory: &Self, path: &str| inventory.0.get(path).map(|file| file.size);
        (paths.into_iter().filter(|path| self.0.get(*path) != newer.0.get(*path)))
            .map(|path| Change {
                path: path.clone(),
                before: size(self, path),
                after: size(newer, path),
            })
            .collect()
    }
}

/// The digest and size that stand for a link with this text.
pub(crate) fn link_digest(text: &Path) -> (Digest, u64) {
    (Digest::of_bytes(text.as_os_str().as_bytes()), 0)
}

/// A digest of the names, sizes, inodes, mtimes and ctimes under `dir`, reading no content.
///
/// It stays the same for as long as nothing inside is touched, even if `dir` itself is renamed.
#[doc(hidden)]
pub fn stamp(dir: &Utf8Path) -> Result<Digest> {
    let entries = walk(dir.as_std_path(), &Meter::new(&()))?;
    // A write straight after this call must not get a timestamp that was just recorded.
    let statuses = entries.iter().map(|(_, status)| status);
    thread::sleep(TICK.saturating_sub(time_since_last_change(statuses)));
    Ok(Digest::of_fields(entries.into_iter().flat_map(|(relative, status)| {
        let Status { size, inode, mtime, ctime, .. } = status;
        let attributes = format!("{size} {inode} {} {} {} {}", mtime.0, mtime.1, ctime.0, ctime.1);
        [relative.into_os_string().into_vec(), attributes.into_bytes()]
    })))
}

fn encode(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '%' || character.is_ascii_control() {
                text.push_str(percent_encode_byte(character as u8));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().copied().map(percent_encode_byte));
    }
    text
}

fn decode(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}
