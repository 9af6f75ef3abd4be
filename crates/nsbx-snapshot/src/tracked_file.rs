//! Keeping the copy of one regular file up to date.

use crate::byte_copy::Learnt;
use crate::copier::{Copier, Method};
use crate::dest::Dest;
use crate::digest::Digest;
use crate::error::Result;
use crate::patcher::{Patcher, WriteHistory};
use crate::progress::Meter;
use crate::rules::Rules;
use crate::scan::Entry;
use crate::source_file::SourceFile;
use crate::status::Status;
use crate::timestamps::LARGE_FILE;
use crate::tree::remove_file;

/// A growing log of at least this size is not reread. Verification extends and compares it.
const LONG_LOG: u64 = 1 << 20;

/// A regular file of the source, and what is known of its copy.
#[derive(Debug)]
pub(crate) struct TrackedFile {
    /// Its status is the one read just before the content.
    pub(crate) entry: Entry,
    pub(crate) state: State,
    pub(crate) is_log: bool,
    pub(crate) history: WriteHistory,
    /// It changed between two scans, so it is likely to change again.
    pub(crate) seen_changing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// There is no copy.
    Missing,
    /// The copy may be out of date, and must be compared with the source and patched.
    Stale,
    /// The copy was made, but the source could change without changing its status.
    CheckContent,
    /// The copy is right for as long as the source's status stays the same.
    CheckStatus,
}

impl TrackedFile {
    pub(crate) fn new(entry: Entry, rules: &Rules) -> Self {
        let (is_log, history) = (rules.logs.matches(&entry.relative), WriteHistory::default());
        Self { entry, state: State::Missing, is_log, history, seen_changing: false }
    }

    /// Carries over what was known of the same path before the latest scan.
    pub(crate) fn inherit(&mut self, previous: Self) {
        let (before, now) = (&previous.entry.status, &self.entry.status);
        self.state = match previous.state {
            State::Missing => State::Missing,
            state if before == now => state,
            State::CheckContent if self.is_growing_log(before, now) => State::CheckContent,
            _ => State::Stale,
        };
        self.seen_changing = previous.seen_changing || before != now;
        self.history = previous.history;
    }

    /// Whether it is expected to change right up to the instant and right after.
    pub(crate) fn is_busy(&self) -> bool {
        self.state == State::CheckContent && (self.is_log || !self.history.hot_chunks.is_empty())
    }

    /// Copies or patches the file if it needs that. `timestamps_reliable` says that the content
    /// cannot change without changing the status that the scan read.
    pub(crate) fn update(
        &mut self,
        timestamps_reliable: bool,
        dest: &Dest,
        copier: &Copier,
        meter: &Meter,
    ) -> Result<()> {
        // If the file is gone, verification will notice.
        let Some(source) = SourceFile::open(&self.entry.real)? else { return Ok(()) };
        let status = source.status;
        if !self.needs_reading(&status, timestamps_reliable) {
            return Ok(());
        }
        let status_suffices = timestamps_reliable && status == self.entry.status;
        self.entry.status = status;
        source.await_writes();
        // A reflink flushes the source, so it is quicker than a comparison only for a large file.
        let reflink_again = status.size >= LARGE_FILE && copier.method() == Method::Reflink;
        if self.state == State::Missing || reflink_again {
            if reflink_again {
                dest.iter().try_for_each(|path| remove_file(path))?;
            }
            self.state = State::Missing;
            self.history.note_change();
            self.history.bytes_written += status.size;
            // Hashing a small file here costs a fraction of opening it again.
            let Learnt { content, hashing } = copier.copy(&source, dest, meter)?;
            self.history.hashing = hashing;
            self.history.digest = content.as_deref().map(Digest::of_bytes);
        } else {
            self.state = State::Stale;
            let mut patcher = Patcher::open(source, dest, &mut self.history)?;
            patcher.resize(status.size)?;
            patcher.patch_rest(meter)?;
            patcher.close(&status)?;
        }
        self.state = if status_suffices { State::CheckStatus } else { State::CheckContent };
        Ok(())
    }

    fn needs_reading(&self, now: &Status, timestamps_reliable: bool) -> bool {
        let before = &self.entry.status;
        match self.state {
            State::Missing | State::Stale => true,
            State::CheckStatus => before != now,
            // If its status is enough from here on, one more reading saves all later ones.
            State::CheckContent if before == now => timestamps_reliable,
            State::CheckContent => !self.is_growing_log(before, now),
        }
    }

    fn is_growing_log(&self, before: &Status, now: &Status) -> bool {
        self.is_log && now.same_file(before) && before.size >= LONG_LOG && now.size >= before.size
    }
}
