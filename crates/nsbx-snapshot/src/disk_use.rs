//! How much disk is used, and how much is left.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt as _;

use camino::Utf8Path;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use crate::dest::Dest;
use crate::error::{IoContext, Result, unless_gone};
use crate::parallel;
use crate::progress::Meter;
use crate::rules::Rules;
use crate::scan::scan;
use crate::status::BYTES_PER_BLOCK;
use crate::tree::walk_error;
use crate::walk::walk;

/// The bytes allocated to a folder and all in it, as `du` counts them.
///
/// Blocks shared by reflink count in full. Whatever is removed meanwhile, even `dir`, counts as 0.
#[doc(hidden)]
pub fn disk_use(dir: &Utf8Path) -> Result<u64> {
    let mut hard_links = HashSet::new();
    let mut bytes = 0;
    for entry in WalkDir::new(dir) {
        match entry.and_then(|entry| entry.metadata()) {
            Ok(file) if file.nlink() > 1 && !hard_links.insert((file.dev(), file.ino())) => {}
            Ok(file) => bytes += file.blocks() * BYTES_PER_BLOCK,
            Err(error) if error.io_error().is_some_and(|e| e.kind() == ErrorKind::NotFound) => {}
            Err(error) => return Err(walk_error(error, dir.as_std_path())),
        }
    }
    Ok(bytes)
}

/// The bytes that a capture of `source` to `dest` would take without reflinks. Neither need exist.
#[doc(hidden)]
pub fn copy_size(source: &Utf8Path, dest: &Utf8Path, rules: &Rules) -> Result<u64> {
    let Some(source) = unless_gone(fs::canonicalize(source)).cannot("read", source)? else {
        return Ok(0);
    };
    let dest = Dest::single(fs::canonicalize(dest).unwrap_or_else(|_| dest.into()));
    let (layout, files) = scan(&source, &dest, &rules.exclude, &Meter::new(&()))?;
    let entries =
        Vec::from_iter(files.iter().chain(layout.folders.iter().map(|folder| &folder.entry)));
    let blocks =
        parallel::map(&entries, |entry| fs::metadata(&entry.real).map_or(0, |it| it.blocks()));
    Ok(blocks.iter().sum::<u64>() * BYTES_PER_BLOCK)
}

/// The number and total length of a folder's regular files. These are the same in any copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct TreeSize {
    pub files: usize,
    pub bytes: u64,
}

impl TreeSize {
    pub fn of(dir: &Utf8Path) -> Result<Self> {
        let mut entries = walk(dir.as_std_path(), &Meter::new(&()))?;
        entries.retain(|(_, status)| status.kind() == FileType::RegularFile);
        Ok(Self { files: entries.len(), bytes: entries.iter().map(|(_, file)| file.size).sum() })
    }
}

/// The bytes that an ordinary user can still write on the filesystem that holds `dir`.
#[doc(hidden)]
pub fn free_space(dir: &Utf8Path) -> Result<u64> {
    let filesystem =
        rustix::fs::statvfs(dir.as_std_path()).cannot("find the free space in", dir)?;
    Ok(filesystem.f_bavail.saturating_mul(filesystem.f_frsize))
}
