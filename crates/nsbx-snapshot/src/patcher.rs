//! Comparing a file with its copy, and rewriting the pages that differ.

use std::fs::{self, File, OpenOptions, Permissions};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::{io, mem};

use crate::byte_copy::write_changes;
use crate::copier::PRIVATE_FILE;
use crate::dest::{Dest, Output};
use crate::digest::{Digest, Hashing};
use crate::error::{IoContext, Result};
use crate::platform;
use crate::progress::Meter;
use crate::source_file::{CHUNK, SourceFile, next_data, read_fully};
use crate::status::Status;

/// How many recently changed chunks of one file are remembered.
const MAX_HOT_CHUNKS: usize = 8;

/// What has been written to a file's copy.
#[derive(Debug, Default)]
pub(crate) struct WriteHistory {
    /// The chunks that changed most recently, and so are the likeliest to change next.
    pub(crate) hot_chunks: Vec<u64>,
    pub(crate) bytes_written: u64,
    pub(crate) changed: bool,
    /// The copy's digest, if it was taken while copying and nothing has been patched since.
    pub(crate) digest: Option<Digest>,
    /// The same for the start of a large file.
    pub(crate) hashing: Option<Box<Hashing>>,
}

impl WriteHistory {
    /// Call this before changing the copy, because the change may fail half way.
    pub(crate) fn note_change(&mut self) {
        (self.changed, self.digest, self.hashing) = (true, None, None);
    }

    fn note_hot(&mut self, offset: u64) {
        // The next chunk is hot too, because a writer that fills a file in place moves forward.
        for chunk in [offset / CHUNK, offset / CHUNK + 1] {
            self.hot_chunks.retain(|&known| known != chunk);
            self.hot_chunks.insert(0, chunk);
        }
        self.hot_chunks.truncate(MAX_HOT_CHUNKS);
    }
}

pub(crate) struct Patcher<'a> {
    pub(crate) source: SourceFile,
    /// The length of the copy.
    pub(crate) len: u64,
    copy: Dest<Output>,
    skip_holes: bool,
    history: &'a mut WriteHistory,
    /// The chunks that matched just after the instant. Later changes to them do not matter.
    confirmed: Vec<u64>,
    new: Vec<u8>,
    old: Vec<u8>,
}

impl<'a> Patcher<'a> {
    pub(crate) fn open(
        source: SourceFile,
        dest: &Dest,
        history: &'a mut WriteHistory,
    ) -> Result<Self> {
        let copy = dest.open(|path| open_even_if_read_only(path).cannot("open", path))?;
        let len = copy.first.file.metadata().cannot("inspect", &dest.first)?.len();
        let skip_holes = source.sparse && platform::reports_true_holes(&source.file);
        let (confirmed, new, old) = Default::default();
        Ok(Self { source, len, copy, skip_holes, history, confirmed, new, old })
    }

    pub(crate) fn resize(&mut self, len: u64) -> Result<()> {
        if len != self.len {
            self.history.note_change();
            for Output { file, path } in self.copy.iter() {
                file.set_len(len).cannot("write", path)?;
            }
            self.len = len;
        }
        Ok(())
    }

    /// Extends the copy to `len` with the bytes that were appended to the source.
    pub(crate) fn extend_to(&mut self, len: u64, meter: &Meter) -> Result<()> {
        let gained = self.len..len;
        self.resize(len)?;
        self.patch(gained, meter, false).map(drop)
    }

    /// Patches the hot chunks, and returns whether they already matched.
    pub(crate) fn patch_hot(&mut self, meter: &Meter) -> Result<bool> {
        let mut same = true;
        for chunk in self.history.hot_chunks.clone() {
            same &= self.patch(chunk * CHUNK..self.len.min((chunk + 1) * CHUNK), meter, true)?;
        }
        Ok(same)
    }

    /// Like [`Self::patch_hot`], but if they matched, [`Self::patch_rest`] skips them.
    pub(crate) fn confirm_hot(&mut self, meter: &Meter) -> Result<bool> {
        let same = self.patch_hot(meter)?;
        self.confirmed = if same { self.history.hot_chunks.clone() } else { Vec::new() };
        self.confirmed.sort_unstable();
        Ok(same)
    }

    /// Patches all but the confirmed chunks, and returns whether it all matched already.
    pub(crate) fn patch_rest(&mut self, meter: &Meter) -> Result<bool> {
        let (mut start, mut same) = (0, true);
        for chunk in mem::take(&mut self.confirmed) {
            same &= self.patch(start..self.len.min(chunk * CHUNK), meter, true)?;
            start = (chunk + 1) * CHUNK;
        }
        Ok(self.patch(start..self.len, meter, true)? && same)
    }

    /// Sets the copy's mode and mtime, which patching may have changed.
    pub(crate) fn close(self, status: &Status) -> Result<()> {
        self.copy.apply(status)
    }

    fn patch(&mut self, range: Range<u64>, meter: &Meter, note_hot: bool) -> Result<bool> {
        let (mut offset, mut same) = (range.start, true);
        while offset < range.end {
            let start = self.next_data(offset).min(range.end);
            let end = range.end.min((start / CHUNK + 1) * CHUNK);
            let Some(written) = self.patch_chunk(start..end)? else { return Ok(false) };
            if written > 0 && note_hot {
                self.history.note_hot(start);
            }
            same &= written == 0;
            meter.advance(end - offset)?;
            offset = end;
        }
        Ok(same)
    }

    fn next_data(&self, offset: u64) -> u64 {
        if self.skip_holes {
            next_data(&self.source.file, offset).min(next_data(&self.copy.first.file, offset))
        } else {
            offset
        }
    }

    /// The number of bytes written, or `None` if the source has shrunk.
    fn patch_chunk(&mut self, range: Range<u64>) -> Result<Option<u64>> {
        let SourceFile { file, path, .. } = &self.source;
        let len = (range.end - range.start) as usize;
        if self.new.len() < len {
            (self.new, self.old) = (vec![0; len], vec![0; len]);
        }
        let (new, old) = (&mut self.new[..len], &mut self.old[..len]);
        if !read_fully(file, new, range.start).cannot("read", path)? {
            return Ok(None);
        }
        let first = &self.copy.first;
        first.file.read_exact_at(old, range.start).cannot("read", &first.path)?;
        if old == new {
            return Ok(Some(0));
        }
        self.history.note_change();
        let mut written = 0;
        for Output { file, path } in self.copy.iter() {
            written = write_changes(file, range.start, old, new).cannot("write", path)?;
        }
        self.history.bytes_written += written;
        Ok(Some(written))
    }
}

fn open_even_if_read_only(path: &Path) -> io::Result<File> {
    let open = || OpenOptions::new().read(true).write(true).open(path);
    match open() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            fs::set_permissions(path, Permissions::from_mode(PRIVATE_FILE))?;
            open()
        }
        other => other,
    }
}
