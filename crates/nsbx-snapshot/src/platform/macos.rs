//! Cloning on APFS.

#![allow(unsafe_code, reason = "std and rustix cannot set a file's flags")]

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::macos::fs::MetadataExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, CloneFlags};

use crate::copier::PRIVATE_FILE;
use crate::status::Status;

/// The flags that keep a file from being changed or removed: `uchg`, `uappnd` and root's two.
const ROOTS_LOCKS: u32 = libc::SF_IMMUTABLE | libc::SF_APPEND;
const LOCKS: u32 = libc::UF_IMMUTABLE | libc::UF_APPEND | ROOTS_LOCKS;

/// Makes `dest`, which must not exist, share the blocks of `source`. A clone would also have its
/// flags and extended attributes, which a plain copy has not.
pub(crate) fn reflink(source: &File, dest: &Path) -> io::Result<File> {
    if source.metadata()?.st_flags() & ROOTS_LOCKS != 0 {
        return Err(io::ErrorKind::Unsupported.into());
    }
    rustix::fs::fclonefileat(source, CWD, dest, CloneFlags::NOOWNERCOPY)?;
    let cleared = File::open(dest).and_then(|file| {
        unlock(&file)?;
        remove_attributes(&file).map(|()| file)
    });
    cleared.inspect_err(|_| drop(fs::remove_file(dest)))
}

/// Other flags stay, since one of them says that the content is compressed.
pub(crate) fn unlock(file: &File) -> io::Result<()> {
    let flags = file.metadata()?.st_flags();
    // SAFETY: the descriptor is open, and no memory is passed.
    match flags & LOCKS == 0 || unsafe { libc::fchflags(file.as_raw_fd(), flags & !LOCKS) } == 0 {
        true => Ok(()),
        false => Err(io::Error::last_os_error()),
    }
}

/// The attribute that holds compressed content is not listed, and so stays.
fn remove_attributes(file: &File) -> io::Result<()> {
    let mut names = vec![0_u8; 1 << 16];
    let length = rustix::fs::flistxattr(file, &mut names[..])?;
    if length > 0 {
        file.set_permissions(Permissions::from_mode(PRIVATE_FILE))?;
    }
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        // The system keeps a few of its own, which stand in the way of nothing.
        let _ = rustix::fs::fremovexattr(file, name);
    }
    Ok(())
}

/// Does nothing. On macOS only a copy to another volume copies bytes, which is too rare to tune.
pub(crate) fn reserve(_file: &File, _len: u64) {}

/// macOS has no call that copies part of a file.
pub(crate) fn copy_range(_source: &File, _dest: &File, _offset: u64, _len: u64) -> Option<u64> {
    None
}

/// APFS has reported holes where there is data, so its answer is not used.
pub(crate) fn reports_true_holes(_file: &File) -> bool {
    false
}

/// macOS does not say when a write through a mapping updates the timestamps.
pub(crate) fn has_no_writable_page(_file: &File) -> bool {
    false
}

/// macOS has no call that shows a file's dirty pages.
pub(crate) fn has_unsynced_pages(_file: &File) -> Option<bool> {
    None
}

/// Nothing watches syncs on macOS, so nothing asks for this.
pub(crate) fn sync_filesystem(_member: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Those that a program can set, as with `chflags`.
pub(crate) fn folder_flags(folder: &File) -> u32 {
    folder.metadata().map_or(0, |it| it.st_flags())
}

/// macOS reports cached pages only for a mapped file, and the gain there has not been measured.
pub(crate) const REPORTS_CACHED_PAGES: bool = false;

pub(crate) fn cached_bytes(_file: &File, _start: u64, _len: u64) -> u64 {
    0
}

/// This type has no values, because on macOS a write that leaves no timestamp cannot be ruled out.
pub(crate) enum Writers {}

impl Writers {
    pub(crate) fn scan(_with_open_files: bool) -> Option<Self> {
        None
    }

    pub(crate) fn may_map(&mut self, _path: &Path, _status: &Status) -> bool {
        match *self {}
    }

    pub(crate) fn may_hold_open(&self, _status: &Status) -> bool {
        match *self {}
    }
}
