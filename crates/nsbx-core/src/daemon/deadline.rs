//! Ending a reply that keeps trickling in.

use std::io::{self, Read};
use std::time::{Duration, Instant};

/// A reader that fails once its time is up. Its source must limit each single wait.
pub(super) struct Deadline<R> {
    end: Option<Instant>,
    source: R,
}

impl<R: Read> Deadline<R> {
    pub(super) fn after(limit: Option<Duration>, source: R) -> Self {
        Self { end: limit.and_then(|limit| Instant::now().checked_add(limit)), source }
    }
}

impl<R: Read> Read for Deadline<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.end.is_some_and(|end| Instant::now() > end) {
            true => Err(io::ErrorKind::TimedOut.into()),
            false => self.source.read(buffer),
        }
    }
}
