//! Cloning on Linux, and what `/proc` shows of other processes' files.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, IFlags, OFlags, StatFs, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use crate::copier::{PRIVATE_FILE, create_new};
use crate::status::Status;

const EXT4: u32 = 0xEF53;
const XFS: u32 = 0x5846_5342;
const BTRFS: u32 = 0x9123_683E;
const TMPFS: u32 = 0x0102_1994;

/// The fixed inode of the outermost pid namespace, the only one that shows every process.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// Init is skipped: it is never the daemon, and even root may be unable to examine it.
const INIT: u32 = 1;
const WRITABLE_BY_OTHERS: u32 = 0o022;
/// The number of `cachestat`, from Linux 6.5.
const SYS_CACHESTAT: libc::c_long = 451;
const WHOLE_FILE: [u64; 2] = [0, 0];
/// The filesystems on which a write to a clean page of a mapping updates the timestamps.
const TIMESTAMPS_MAPPED_WRITES: [u32; 3] = [EXT4, XFS, BTRFS];

/// Makes `dest`, which must not exist, share the blocks of `source`.
pub(crate) fn reflink(source: &File, dest: &Path) -> io::Result<File> {
    let file = create_new(dest, PRIVATE_FILE)?;
    if let Err(error) = rustix::fs::ioctl_ficlone(&file, source) {
        fs::remove_file(dest)?;
        return Err(error.into());
    }
    Ok(file)
}

/// Clears what `chattr +i` or `+a` has set.
pub(crate) fn unlock(file: &File) -> io::Result<()> {
    let (flags, locks) = (rustix::fs::ioctl_getflags(file)?, IFlags::IMMUTABLE | IFlags::APPEND);
    match flags.intersects(locks) {
        true => Ok(rustix::fs::ioctl_setflags(file, flags - locks)?),
        false => Ok(()),
    }
}

/// Preallocates blocks to speed up a long copy. If this fails, the copy will report the cause.
pub(crate) fn reserve(file: &File, len: u64) {
    let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, len);
}

/// Copies up to `len` bytes inside the kernel. Returns `None` if it failed or copied nothing.
pub(crate) fn copy_range(source: &File, dest: &File, offset: u64, len: u64) -> Option<u64> {
    let (mut from, mut to) = (offset, offset);
    let count = rustix::fs::copy_file_range(source, Some(&mut from), dest, Some(&mut to), len as _);
    count.ok().filter(|&count| count > 0).map(|count| count as u64)
}

/// Whether `SEEK_DATA` is reliable. Other filesystems have skipped data that was not yet on disk.
pub(crate) fn reports_true_holes(file: &File) -> bool {
    is_one_of(rustix::fs::fstatfs(file), &[EXT4, XFS, BTRFS, TMPFS])
}

/// Whether the next write through any mapping of the file is sure to update its timestamps.
///
/// The kernel write-protects a page when it flushes it, so only a dirty page can be written
/// unnoticed. A file mapped straight from persistent memory (DAX) has no pages to ask about.
pub(crate) fn has_no_writable_page(file: &File) -> bool {
    let attributes = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    attributes.is_ok_and(|found| !found.stx_attributes.contains(StatxAttributes::DAX))
        && is_one_of(rustix::fs::fstatfs(file), &TIMESTAMPS_MAPPED_WRITES)
        && cachestat(file, WHOLE_FILE).is_some_and(|pages| pages.dirty == 0)
}

pub(crate) const REPORTS_CACHED_PAGES: bool = true;

/// How much of the `len` bytes from `start` is in the page cache; 0 if the kernel will not say.
pub(crate) fn cached_bytes(file: &File, start: u64, len: u64) -> u64 {
    cachestat(file, [start, len])
        .map_or(0, |pages| pages.cached * rustix::param::page_size() as u64)
}

/// Whether some of the file has not reached the disk; `None` if the kernel will not say.
pub(crate) fn has_unsynced_pages(file: &File) -> Option<bool> {
    cachestat(file, WHOLE_FILE).map(|pages| pages.dirty + pages.being_written > 0)
}

pub(crate) fn sync_filesystem(member: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(member)?)
}

/// Those that a program can set, as with `chattr`. The others tell how the folder is stored.
pub(crate) fn folder_flags(folder: &File) -> u32 {
    let flags = rustix::fs::ioctl_getflags(folder).unwrap_or(IFlags::empty());
    flags.iter_names().fold(0, |bits, (_, flag)| bits | flag.bits())
}

struct PageCounts {
    cached: u64,
    dirty: u64,
    being_written: u64,
}

/// `range` is a start and a length.
#[expect(unsafe_code, reason = "rustix has no wrapper for cachestat")]
fn cachestat(file: &File, range: [u64; 2]) -> Option<PageCounts> {
    let mut counts = [0_u64; 5];
    // SAFETY: the arrays outlive the call and have the layouts of `struct cachestat_range`, which
    // is read, and `struct cachestat`, which is written.
    let result = unsafe {
        libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0)
    };
    let [cached, dirty, being_written, ..] = counts;
    (result == 0).then_some(PageCounts { cached, dirty, being_written })
}

fn is_one_of(filesystem: Result<StatFs, Errno>, kinds: &[u32]) -> bool {
    filesystem.is_ok_and(|filesystem| kinds.contains(&(filesystem.f_type as u32)))
}

/// The ways in which processes might change files without changing their timestamps.
///
/// Files are matched by inode alone: `/proc` and `stat` disagree about devices on btrfs, and a
/// false match only costs a comparison.
#[derive(Default)]
pub(crate) struct Writers {
    mapped: HashSet<u64>,
    open_for_writing: HashSet<u64>,
    /// The users whose processes could not be examined.
    hidden_users: HashSet<u32>,
    /// By device: whether the first write through a new mapping updates the timestamps.
    timestamps_new_mappings: HashMap<u64, bool>,
}

impl Writers {
    /// Examines every process. Returns `None` where `/proc` may not list them all.
    pub(crate) fn scan(with_open_files: bool) -> Option<Self> {
        let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
        if namespace != HOST_PID_NAMESPACE || !Path::new("/proc/1").exists() {
            return None;
        }
        let mut writers = Self::default();
        for entry in fs::read_dir("/proc").ok()? {
            let entry = entry.ok()?;
            let pid = entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
            if pid.is_some_and(|pid| pid != INIT)
                && writers.examine(&entry.path(), with_open_files).is_err()
                && let Ok(still_running) = fs::metadata(entry.path())
            {
                writers.hidden_users.insert(still_running.uid());
            }
        }
        Some(writers)
    }

    /// Whether a write through a shared mapping could go unseen, now or later.
    pub(crate) fn may_map(&mut self, path: &Path, status: &Status) -> bool {
        let timestamps = self
            .timestamps_new_mappings
            .entry(status.device)
            .or_insert_with(|| is_one_of(rustix::fs::statfs(path), &TIMESTAMPS_MAPPED_WRITES));
        !*timestamps || self.mapped.contains(&status.inode) || self.hidden_user_may_write(status)
    }

    /// The answer is valid only after a scan `with_open_files`.
    pub(crate) fn may_hold_open(&self, status: &Status) -> bool {
        self.open_for_writing.contains(&status.inode)
    }

    fn hidden_user_may_write(&self, status: &Status) -> bool {
        self.hidden_users.contains(&status.owner)
            || (status.mode & WRITABLE_BY_OTHERS != 0 && !self.hidden_users.is_empty())
    }

    fn examine(&mut self, process: &Path, with_open_files: bool) -> io::Result<()> {
        if self.examine_thread(process, with_open_files)? {
            return Ok(());
        }
        // A process whose main thread has ended shows its memory only through the others.
        for thread in fs::read_dir(process.join("task"))?.skip(1) {
            if self.examine_thread(&thread?.path(), with_open_files)? {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether the thread has any memory mapped.
    fn examine_thread(&mut self, thread: &Path, with_open_files: bool) -> io::Result<bool> {
        let mut has_memory = false;
        for line in BufReader::new(File::open(thread.join("maps"))?).split(b'\n') {
            self.mapped.extend(shared_inode(&String::from_utf8_lossy(&line?)));
            has_memory = true;
        }
        if has_memory && with_open_files {
            for descriptor in fs::read_dir(thread.join("fdinfo"))? {
                // It may have been closed since it was listed.
                if let Ok(info) = fs::read_to_string(descriptor?.path()) {
                    self.open_for_writing.extend(written_inode(&info)?);
                }
            }
        }
        Ok(has_memory)
    }
}

/// Reads a line of `maps`: addresses, permissions, offset, device, inode, path.
fn shared_inode(line: &str) -> Option<u64> {
    let mut fields = line.split_ascii_whitespace();
    // A read-only mapping counts too, since `mprotect` can make it writable.
    fields.nth(1).filter(|permissions| permissions.ends_with('s'))?;
    fields.nth(2)?.parse().ok()
}

/// Reads a file of `fdinfo`. Kernels before 5.14 give no inode, which is an error.
fn written_inode(info: &str) -> io::Result<Option<u64>> {
    let field = |name: &str, radix| {
        let value = info.lines().find_map(|line| line.strip_prefix(name));
        let number = value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok());
        number.ok_or(io::ErrorKind::Unsupported)
    };
    let flags = OFlags::from_bits_retain(field("flags:", 8)? as u32);
    Ok(flags.intersects(OFlags::WRONLY | OFlags::RDWR).then_some(field("ino:", 10)?))
}
