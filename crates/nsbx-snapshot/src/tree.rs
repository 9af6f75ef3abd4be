//! Making, listing, swapping, syncing and removing whole folders.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use camino::Utf8Path;
use rustix::fs::{CWD, FileType, RenameFlags};

use crate::error::{Error, IoContext, Result, unless_gone};
use crate::progress::Meter;
use crate::status::PRIVATE_FOLDER;
use crate::walk::walk;
use crate::{parallel, platform};

const REMOVAL_RETRIES: u32 = 3;

/// Swaps two folders in one step, so that neither path is ever missing or half made.
#[doc(hidden)]
pub fn exchange(a: &Utf8Path, b: &Utf8Path) -> Result<()> {
    // The error from the rename would not say which of the two is missing.
    fs::symlink_metadata(b).cannot("swap", b)?;
    rustix::fs::renameat_with(CWD, a.as_std_path(), CWD, b.as_std_path(), RenameFlags::EXCHANGE)
        .cannot("swap", a)
}

/// Removes a folder and all in it, read-only, locked or not, without following links.
///
/// It is no error if the folder is already gone, or if another process is removing it too.
#[doc(hidden)]
pub fn remove_tree(dir: &Utf8Path) -> Result<()> {
    let remove = || match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    };
    for _ in 0..REMOVAL_RETRIES {
        match remove().map_err(|error| error.kind()) {
            Ok(()) => return Ok(()),
            Err(ErrorKind::PermissionDenied) => make_all_writable(dir.as_std_path()),
            Err(ErrorKind::DirectoryNotEmpty) => {}
            Err(_) => break,
        }
    }
    remove().cannot("remove", dir)
}

/// Makes a folder, all in it, and its name in its parent survive a power cut.
#[doc(hidden)]
pub fn sync_tree(dir: &Utf8Path) -> Result<()> {
    let dir = fs::canonicalize(dir).cannot("sync", dir)?;
    let mut entries = walk(&dir, &Meter::new(&()))?;
    entries.retain(|(_, s)| matches!(s.kind(), FileType::RegularFile | FileType::Directory));
    parallel::for_each(entries, |(relative, _)| {
        let path = dir.join(relative);
        File::open(&path).and_then(|file| Ok(rustix::fs::fsync(file)?)).cannot("sync", path)
    })?;
    // On macOS only `sync_all` empties the drive's cache, which need not be done for every file.
    (dir.ancestors().take(2))
        .try_for_each(|path| File::open(path).and_then(|file| file.sync_all()).cannot("sync", path))
}

/// Creates `dest` and calls `fill` with both paths resolved. Removes `dest` if that fails.
pub(crate) fn fill_new_folder<T>(
    source: &Utf8Path,
    dest: &Utf8Path,
    fill: impl FnOnce(&Path, &Path) -> Result<T>,
) -> Result<T> {
    let folder = fs::canonicalize(source).cannot("read", source)?;
    fs::read_dir(&folder).cannot("list", source)?;
    let parent = dest.parent().filter(|parent| *parent != "").unwrap_or(".".into());
    let parent = fs::canonicalize(parent).cannot("create", dest)?;
    if parent.starts_with(&folder) {
        return Err(Error::DestInsideSource { folder, dest: dest.into() });
    }
    create_folder(dest.as_std_path())?;
    let filled = fs::canonicalize(dest).cannot("open", dest).and_then(|dest| fill(&folder, &dest));
    filled.inspect_err(|_| {
        // The first error is the one to report.
        let _ = remove_tree(dest);
    })
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    DirBuilder::new().mode(PRIVATE_FOLDER).create(path).cannot("create", path)
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    unless_gone(fs::remove_file(path)).cannot("remove", path).map(drop)
}

pub(crate) fn walk_error(error: walkdir::Error, dir: &Path) -> Error {
    let path = error.path().unwrap_or(dir).to_owned();
    let source = error.into_io_error().unwrap_or_else(|| ErrorKind::Other.into());
    Error::Io { action: "read", path, source }
}

/// Lets the owner list and change a folder. Returns false if the path is not a folder.
pub(crate) fn make_writable(path: &Path) -> io::Result<bool> {
    let Some(folder) = unless_gone(fs::symlink_metadata(path))?.filter(fs::Metadata::is_dir) else {
        return Ok(false);
    };
    if folder.permissions().mode() & PRIVATE_FOLDER != PRIVATE_FOLDER {
        fs::set_permissions(path, Permissions::from_mode(PRIVATE_FOLDER))?;
    }
    Ok(true)
}

/// Failures are left for the removal that follows to report.
fn make_all_writable(path: &Path) {
    // A file with another name may be somebody else's too.
    if fs::symlink_metadata(path).is_ok_and(|it| it.is_dir() || (it.is_file() && it.nlink() == 1)) {
        let _ = File::open(path).and_then(|file| platform::unlock(&file));
    }
    if make_writable(path).unwrap_or(false) {
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|e| make_all_writable(&e.path()));
    }
}
