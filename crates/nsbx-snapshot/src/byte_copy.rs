//! Copying a file's bytes, where its blocks cannot be shared.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::{io, panic, thread};

use crate::dest::{Dest, Output};
use crate::digest::Hashing;
use crate::error::{IoContext, Result};
use crate::platform;
use crate::progress::Meter;
use crate::source_file::{CHUNK, SourceFile, next_data, read_fully};

/// How much is copied at a time, between checks for cancellation. The second copy follows by spans.
const SPAN: u64 = 8 << 20;
const PAGE: usize = 4096;

/// What a copy has learnt of a file on the way, which spares reading it again for its digest.
#[derive(Default)]
pub(crate) struct Learnt {
    /// All of a file that was small enough to be read in one piece.
    pub(crate) content: Option<Vec<u8>>,
    /// As much of a large one as could be hashed while it was copied twice.
    pub(crate) hashing: Option<Box<Hashing>>,
}

/// Fills empty files from `from`, up to the length that it had when it was opened.
pub(crate) fn copy(from: &SourceFile, to: &Dest<Output>, meter: &Meter) -> Result<Learnt> {
    if from.status.size > CHUNK || from.sparse {
        return copy_large(from, to, meter).map(|hashing| Learnt { content: None, hashing });
    }
    let mut content = vec![0; from.status.size as usize];
    read_fully(&from.file, &mut content, 0).cannot("read", &from.path)?;
    for Output { file, path } in to.iter() {
        file.write_all_at(&content, 0).cannot("write", path)?;
    }
    meter.advance(from.status.size)?;
    Ok(Learnt { content: Some(content), hashing: None })
}

fn copy_large(from: &SourceFile, to: &Dest<Output>, meter: &Meter) -> Result<Option<Box<Hashing>>> {
    let Dest { first, second } = to;
    let size = from.status.size;
    for output in to.iter() {
        if !from.sparse && size > SPAN {
            platform::reserve(&output.file, size);
        }
        output.file.set_len(size).cannot("write", &output.path)?;
    }
    let from_source = RangeCopier::new(&from.file, &from.path, from.sparse);
    let Some(second) = second else {
        return from_source.copy_spans(first, size, meter, |_| true).map(|()| None);
    };
    // The second copy is read from the first, because the source may change between two reads.
    let from_first = RangeCopier::new(&first.file, &first.path, from.sparse);
    if size <= SPAN {
        from_source.copy_spans(first, size, meter, |_| true)?;
        return from_first.copy(second, 0..size).map(|()| None);
    }
    // The rest is hashed later, so that a slow hash does not hold up whoever waits for the copy.
    let is_copying = AtomicBool::new(true);
    let ((to_copy, spans), (to_hash, ends)) = (mpsc::sync_channel(1), mpsc::channel());
    let follow = || spans.into_iter().try_for_each(|span| from_first.copy(second, span));
    let hash =
        || {
            let mut hashing = Box::<Hashing>::default();
            for end in ends.into_iter().take_while(|_| is_copying.load(Relaxed)) {
                hashing.read_up_to((&first.file, &first.path), end, |_| {
                    Ok(is_copying.load(Relaxed))
                })?;
            }
            Ok(Some(hashing))
        };
    thread::scope(|scope| {
        let on_copied = move |span: Range<u64>| {
            // If the hashing has failed, its error comes out below.
            let _ = to_hash.send(span.end);
            to_copy.send(span).is_ok()
        };
        let follower =
            thread::Builder::new().spawn_scoped(scope, follow).cannot("write", &second.path)?;
        let hasher =
            thread::Builder::new().spawn_scoped(scope, hash).cannot("read", &first.path)?;
        let copied = from_source.copy_spans(first, size, meter, on_copied);
        let followed = follower.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        is_copying.store(false, Relaxed);
        copied.and(followed).and(hasher.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

struct RangeCopier<'a> {
    file: &'a File,
    path: &'a Path,
    sparse: bool,
    skip_holes: bool,
}

impl<'a> RangeCopier<'a> {
    fn new(file: &'a File, path: &'a Path, sparse: bool) -> Self {
        Self { file, path, sparse, skip_holes: sparse && platform::reports_true_holes(file) }
    }

    fn next_data(&self, offset: u64) -> u64 {
        if self.skip_holes { next_data(self.file, offset) } else { offset }
    }

    /// Calls `on_copied` after each span, and stops if that returns false.
    fn copy_spans(
        &self,
        to: &Output,
        size: u64,
        meter: &Meter,
        on_copied: impl Fn(Range<u64>) -> bool,
    ) -> Result<()> {
        let mut offset = 0;
        while offset < size {
            let start = self.next_data(offset).min(size);
            let end = size.min(start + SPAN);
            self.copy(to, start..end)?;
            meter.advance(end - offset)?;
            offset = if on_copied(start..end) { end } else { size };
        }
        Ok(())
    }

    fn copy(&self, to: &Output, span: Range<u64>) -> Result<()> {
        let Range { start: mut offset, end } = span;
        // The kernel's copy would fill holes. If it fails, the next loop finds the file at fault.
        while !self.sparse
            && offset < end
            && let Some(count) = platform::copy_range(self.file, &to.file, offset, end - offset)
        {
            offset += count;
        }
        let zeros = vec![0; CHUNK.min(end - offset) as usize];
        let mut buffer = zeros.clone();
        while offset < end {
            let start = self.next_data(offset).min(end);
            let chunk = &mut buffer[..CHUNK.min(end - start) as usize];
            if !read_fully(self.file, chunk, start).cannot("read", self.path)? {
                break;
            }
            write_changes(&to.file, start, &zeros, chunk).cannot("write", &to.path)?;
            offset = start + chunk.len() as u64;
        }
        Ok(())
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
