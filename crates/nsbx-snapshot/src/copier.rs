//! Copying one file to a new path, by reflink where the filesystem can.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::byte_copy::Learnt;
use crate::dest::Dest;
use crate::error::{IoContext, Result};
use crate::progress::Meter;
use crate::source_file::SourceFile;
use crate::{byte_copy, platform};

pub(crate) const PRIVATE_FILE: u32 = 0o600;

/// How a copy was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Method {
    /// Every file shares its blocks with its source until either is written.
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

pub(crate) fn create_new(path: &Path, mode: u32) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path)
}

/// Copies files, and remembers whether reflinks worked.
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

    /// Creates `dest` with the content and attributes of `from`. Removes it if filling it fails.
    pub(crate) fn copy(&self, from: &SourceFile, dest: &Dest, meter: &Meter) -> Result<Learnt> {
        let path = &dest.first;
        let filled = match dest.second.is_none().then(|| self.reflink(from, path)).flatten() {
            Some(file) => (meter.advance(from.status.size))
                .and_then(|()| from.status.apply(&file, path))
                .map(|()| Learnt::default()),
            None => {
                let mode = from.status.mode_while_copying();
                let outputs = dest.open(|path| create_new(path, mode).cannot("create", path))?;
                byte_copy::copy(from, &outputs, meter)
                    .and_then(|learnt| outputs.apply(&from.status).map(|()| learnt))
            }
        };
        filled.inspect_err(|_| {
            // The first error is the one to report. `capture_twice` removes the second copy.
            let _ = fs::remove_file(path);
        })
    }

    fn reflink(&self, from: &SourceFile, dest: &Path) -> Option<File> {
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
