//! Copying one file to a new path, by reflink where the filesystem can.

use std::fs::{self, File, Metadata, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use rustix::fs::{OFlags, SeekFrom};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::error::{During, Error, unless_gone};
use crate::platform;
use crate::progress::Meter;
use crate::status::{BYTES_PER_BLOCK, Status};

/// How much is read at a time: small enough to stay in the processor's cache.
pub(crate) const CHUNK: u64 = 128 << 10;
/// How much the kernel copies between checks for cancellation.
const KERNEL_CHUNK: u64 = 8 << 20;
const PAGE: usize = 4096;
pub(crate) const PRIVATE_FILE: u32 = 0o600;

/// How a copy was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Method {
    /// Every file shares its blocks with the original until either is written.
    Reflink,
    /// Bytes were copied.
    Copy,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reflink => "reflink",
            Self::Copy => "copy",
        })
    }
}

/// A regular file, open for reading only.
pub(crate) struct Original {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    /// As it was when opened.
    pub(crate) status: Status,
    sparse: bool,
}

impl Original {
    /// Gives `None` if the path is gone or is no longer a regular file.
    pub(crate) fn open(path: &Path) -> Result<Option<Self>, Error> {
        // A pipe that has taken the file's place must not block us.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let file = match unless_gone(OpenOptions::new().read(true).custom_flags(flags).open(path)) {
            Err(e) if matches!(Errno::from_io_error(&e), Some(Errno::LOOP | Errno::NXIO)) => None,
            other => other.during("open", path)?,
        };
        let Some(file) = file else { return Ok(None) };
        let metadata = file.metadata().during("inspect", path)?;
        let sparse = metadata.is_file() && is_sparse(&file, &metadata);
        let status = Status::from(&metadata);
        Ok(metadata.is_file().then(|| Self { file, path: path.into(), status, sparse }))
    }

    pub(crate) fn require(path: &Path) -> Result<Self, Error> {
        let missing = || io::Error::new(io::ErrorKind::NotFound, "no regular file is there");
        Self::open(path)?.ok_or_else(missing).during("copy", path)
    }

    /// Returns once any buffered write that has begun is complete.
    ///
    /// Such a write holds the inode's lock, which ext4, btrfs and tmpfs also take for `SEEK_DATA`,
    /// and XFS for a read. The results are of no interest.
    pub(crate) fn await_writes(&self) {
        let _ = rustix::fs::seek(&self.file, SeekFrom::Data(i64::MAX as u64));
        let _ = self.file.read_at(&mut [0], 0);
    }

    /// Whether the file has holes that [`next_data`] can skip.
    pub(crate) fn has_known_holes(&self) -> bool {
        self.sparse && platform::reports_true_holes(&self.file)
    }
}

fn is_sparse(file: &File, metadata: &Metadata) -> bool {
    // Blocks reserved past the end can make up for a hole in the count.
    let has_hole = || rustix::fs::seek(file, SeekFrom::Hole(0)).is_ok_and(|at| at < metadata.len());
    metadata.blocks() * BYTES_PER_BLOCK < metadata.len() || (metadata.len() > CHUNK && has_hole())
}

/// Where the first data at or after `offset` is; `u64::MAX` if there is none.
pub(crate) fn next_data(file: &File, offset: u64) -> u64 {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(found) => found,
        Err(Errno::NXIO) => u64::MAX,
        Err(_) => offset,
    }
}

/// Fills `buffer` from `offset`, and says whether the file was long enough.
pub(crate) fn read_fully(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
    match file.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    }
}

/// Writes only the pages of `new` that differ from `old`, so holes and shared blocks survive.
pub(crate) fn write_changes(file: &File, offset: u64, old: &[u8], new: &[u8]) -> io::Result<u64> {
    let differs = |start: &usize| {
        let page = *start..new.len().min(start + PAGE);
        old[page.clone()] != new[page]
    };
    let mut pages = (0..new.len()).step_by(PAGE);
    let mut written = 0;
    while let Some(start) = pages.find(differs) {
        let end = pages.find(|page| !differs(page)).unwrap_or(new.len());
        file.write_all_at(&new[start..end], offset + start as u64)?;
        written += (end - start) as u64;
    }
    Ok(written)
}

pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(PRIVATE_FILE).open(path)
}

/// Copies files, remembering what worked.
#[derive(Debug, Default)]
pub(crate) struct Copier {
    reflinked: AtomicBool,
    /// The devices from which a reflink failed, so that it is tried only once.
    refused: Mutex<Vec<u64>>,
}

impl Copier {
    pub(crate) fn method(&self) -> Method {
        let refused = self.refused.lock().unwrap_or_else(PoisonError::into_inner);
        if self.reflinked.load(Relaxed) && refused.is_empty() {
            Method::Reflink
        } else {
            Method::Copy
        }
    }

    /// Makes `dest`, which must not exist, with the original's content and attributes, or nothing.
    pub(crate) fn copy(&self, from: &Original, dest: &Path, meter: &Meter) -> Result<(), Error> {
        let (filled, file) = match self.reflink(from, dest) {
            Some(file) => (meter.advance(from.status.size), file),
            None => {
                let file = create_private(dest).during("create", dest)?;
                (copy_bytes(from, &file, dest, meter), file)
            }
        };
        filled.and_then(|()| from.status.apply(&file, dest)).inspect_err(|_| {
            // The first error is the one to report.
            let _ = fs::remove_file(dest);
        })
    }

    fn reflink(&self, from: &Original, dest: &Path) -> Option<File> {
        let refused = || self.refused.lock().unwrap_or_else(PoisonError::into_inner);
        if from.status.size == 0 || refused().contains(&from.status.device) {
            return None;
        }
        let file = platform::reflink(&from.file, dest).ok();
        match file {
            Some(_) => self.reflinked.store(true, Relaxed),
            None => refused().push(from.status.device),
        }
        file
    }
}

fn copy_bytes(from: &Original, file: &File, dest: &Path, meter: &Meter) -> Result<(), Error> {
    let size = from.status.size;
    let mut offset = 0;
    if !from.sparse && size > KERNEL_CHUNK {
        platform::reserve(file, size);
    }
    // The kernel's copy fills holes. If it fails, the loop below finds out which file is at fault.
    while !from.sparse
        && offset < size
        && let Some(count) =
            platform::copy_range(&from.file, file, offset, KERNEL_CHUNK.min(size - offset))
    {
        offset += count;
        meter.advance(count)?;
    }
    if offset == size {
        return Ok(());
    }
    let skip_holes = from.has_known_holes();
    let zeros = vec![0; CHUNK.min(size) as usize];
    let mut buffer = zeros.clone();
    while offset < size {
        let start = if skip_holes { next_data(&from.file, offset).min(size) } else { offset };
        let chunk = &mut buffer[..CHUNK.min(size - start) as usize];
        if !read_fully(&from.file, chunk, start).during("read", &from.path)? {
            break;
        }
        write_changes(file, start, &zeros, chunk).during("write", dest)?;
        let end = start + chunk.len() as u64;
        meter.advance(end - offset)?;
        offset = end;
    }
    file.set_len(size).during("write", dest)
}
