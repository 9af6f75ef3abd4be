//! Polling.

use std::thread;
use std::time::{Duration, Instant};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `attempt` gives a value. Panics, naming `what`, after two minutes.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(PATIENCE, attempt) else { panic!("timed out waiting for {what}") };
    value
}

pub(crate) fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < limit => thread::sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}
