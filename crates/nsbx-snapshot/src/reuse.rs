//! Making a used copy of a folder exact again, which for many small files is far quicker than a
//! new one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use camino::Utf8Path;
use rustix::fs::{FileType, Mode, OFlags};

use crate::error::{IoContext, Result};
use crate::progress::{Meter, Progress};
use crate::source_file::{CHUNK, read_fully};
use crate::status::Status;
use crate::tree::{make_writable, remove_file};
use crate::walk::walk;
use crate::{clone, parallel, platform};

/// Gives the existing folder `dest` what [`clone_tree`](crate::clone_tree) would give a new one.
///
/// A file stays only if its bytes and attributes are the source's, and nothing has touched it since
/// `made`. A failure leaves `dest` in no particular state.
#[doc(hidden)]
pub fn clone_tree_over(
    source: &Utf8Path,
    dest: &Utf8Path,
    made: SystemTime,
    progress: &dyn Progress,
) -> Result<()> {
    let source = fs::canonicalize(source).cannot("read", source)?;
    let (dest, meter) = (dest.as_std_path(), Meter::new(progress));
    // Its last user may have put a link in its place.
    reuse_folder(dest, dest.parent().unwrap_or(dest))?;
    let (wanted, found) = (walk(&source, &meter)?, walk(dest, &meter)?);
    let by_path: HashMap<&OsStr, &Status> =
        wanted.iter().map(|(path, it)| (path.as_os_str(), it)).collect();
    let tops =
        [File::open(&source).cannot("open", &source)?, File::open(dest).cannot("open", dest)?];
    let is_right = |(path, old): &(PathBuf, Status)| {
        let Some(new) = by_path.get(path.as_os_str()).filter(|new| new.kind() == old.kind()) else {
            return false;
        };
        match old.kind() {
            FileType::RegularFile => {
                old.tick_is_over(made)
                    && old.is_copy_of(new)
                    && have_same_bytes(&tops, path, new.size)
            }
            kind => kind == FileType::Directory,
        }
    };
    let verdicts = parallel::map(&found, is_right);
    for (folder, _) in found.iter().filter(|(_, it)| it.kind() == FileType::Directory) {
        reuse_folder(&dest.join(folder), dest)?;
    }
    let mut missing = by_path;
    for ((path, status), is_right) in found.iter().zip(verdicts).rev() {
        match (is_right, status.kind()) {
            (true, _) => drop(missing.remove(path.as_os_str())),
            (false, FileType::Directory) => {
                fs::remove_dir(dest.join(path)).cannot("remove", dest.join(path))?
            }
            (false, _) => remove_file(&dest.join(path))?,
        }
    }
    clone::fill(&source, dest, &wanted, |path| missing.contains_key(path.as_os_str()), &meter)
        .map(drop)
}

/// Fails unless it is a folder with the flags of `model`, and no more extended attributes.
fn reuse_folder(folder: &Path, model: &Path) -> Result<()> {
    let attributes = |path: &Path| rustix::fs::llistxattr_query(path).unwrap_or(0);
    let flags = |path: &Path| File::open(path).ok().map(|it| platform::folder_flags(&it));
    match make_writable(folder).cannot("set the mode of", folder)?
        && attributes(folder) <= attributes(model)
        && flags(folder) == flags(model)
    {
        true => Ok(()),
        false => Err(std::io::Error::other("it is not a plain folder")).cannot("reuse", folder),
    }
}

/// A large file is as quickly copied as compared, so it is never said to be the same.
fn have_same_bytes([first, second]: &[File; 2], path: &Path, size: u64) -> bool {
    let read = |top: &File| {
        let file = rustix::fs::openat(top, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let mut bytes = vec![0; size as usize];
        read_fully(&file.ok()?.into(), &mut bytes, 0).ok()?.then_some(bytes)
    };
    size <= CHUNK && read(first).is_some_and(|bytes| Some(bytes) == read(second))
}
