//! Private folders, and files that are replaced whole or not at all.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

use camino::{Utf8Path, Utf8PathBuf};
use tempfile::NamedTempFile;

use crate::Result;
use crate::error::IoContext;

/// Makes a folder, and any missing parent, for its owner only.
pub fn make_dir(path: &Utf8Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).at("create", path)
}

/// Options that create a file for its owner only.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Replaces `path` with a private file, so that it survives a power cut.
pub fn write_durably(path: &Utf8Path, bytes: &[u8]) -> Result<()> {
    let staged = stage(path, bytes)?;
    staged.as_file().sync_all().at("write", path)?;
    staged.persist(path).at("write", path)?;
    sync_parent(path)
}

/// Replaces `path` with a private file, for state that a power cut makes moot.
pub fn write_atomically(path: &Utf8Path, bytes: &[u8]) -> Result<()> {
    stage(path, bytes)?.persist(path).map(drop).at("write", path)
}

fn stage(path: &Utf8Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let mut staged = NamedTempFile::new_in(parent(path)).at("write", path)?;
    staged.as_file_mut().write_all(bytes).at("write", path)?;
    Ok(staged)
}

/// Makes the creation or renaming of `path` durable.
pub fn sync_parent(path: &Utf8Path) -> Result<()> {
    let dir = parent(path);
    File::open(dir).and_then(|dir| dir.sync_all()).at("sync", dir)
}

/// The folder that holds `path`.
pub fn parent(path: &Utf8Path) -> &Utf8Path {
    path.parent().unwrap_or(path)
}

/// Renames `from`, naming `to` in the error.
pub fn rename(from: &Utf8Path, to: &Utf8Path) -> Result<()> {
    fs::rename(from, to).at("put in place", to)
}

/// Reads at most `limit` bytes, and fails if there are more.
pub fn read_up_to(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let message = format!("it is larger than the limit of {} MiB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// The entries of a folder in name order; none if it does not exist.
pub fn entries(dir: &Utf8Path) -> Result<Vec<Utf8PathBuf>> {
    let listing = match dir.read_dir_utf8() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.at("list", dir)?,
    };
    // nsbx makes no name that is not UTF-8, so such an entry is not ours to handle.
    let mut paths: Vec<_> = listing.flatten().map(|entry| entry.into_path()).collect();
    paths.sort();
    Ok(paths)
}
