//! Copying one file to a new path, by reflink where the filesystem can.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::dest::{Dest, Output};
use crate::error::{During, Error};
use crate::original::Original;
use crate::progress::Meter;
use crate::{bytes, platform};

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

pub(crate) fn create_new(path: &Path, mode: u32) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path)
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
    ///
    /// Gives the content too, if it passed through memory whole.
    pub(crate) fn copy(
        &self,
        from: &Original,
        dest: &Dest,
        meter: &Meter,
    ) -> Result<Option<Vec<u8>>, Error> {
        let create = |path: &Path| {
            let file = create_new(path, from.status.draft_mode()).during("create", path)?;
            Ok::<_, Error>(Output { file, path: path.into() })
        };
        let (first, is_reflink) = match self.reflink(from, &dest.first) {
            Some(file) => (Output { file, path: dest.first.clone() }, true),
            None => (create(&dest.first)?, false),
        };
        let twin = dest.twin.as_deref();
        let fill = || {
            if is_reflink {
                meter.advance(from.status.size)?;
                from.status.apply(&first.file, &first.path)?;
                twin.map(|twin| self.copy_quietly(&first.path, twin)).transpose()?;
                return Ok(None);
            }
            let outputs = Dest { first, twin: twin.map(create).transpose()? };
            let content = bytes::copy(from, &outputs, meter)?;
            outputs.iter().try_for_each(|copy| from.status.apply(&copy.file, &copy.path))?;
            Ok(content)
        };
        fill().inspect_err(|_| {
            // The first error is the one to report. A twin is never kept after one.
            let _ = fs::remove_file(&dest.first);
        })
    }

    /// As [`Self::copy`], for a file at rest and with no progress.
    pub(crate) fn copy_quietly(&self, source: &Path, dest: &Path) -> Result<(), Error> {
        self.copy(&Original::require(source)?, &Dest::single(dest), &Meter::new(&())).map(drop)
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
