//! How promptly one daemon answers, so that one which hangs is not waited for again and again.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The limit on each request from one that timed out until one is answered.
const WHILE_SILENT: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(crate) struct Pace {
    is_silent: AtomicBool,
    slowest_ms: AtomicU64,
}

impl Pace {
    /// A daemon that is merely slow still gets twice the time of its slowest answer.
    pub(super) fn limit(&self, usual: Duration) -> Duration {
        if self.is_silent() { usual.min(WHILE_SILENT.max(self.slowest() * 2)) } else { usual }
    }

    pub(crate) fn note_answer(&self, took: Duration) {
        self.is_silent.store(false, Relaxed);
        self.slowest_ms.fetch_max(took.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub(super) fn note_timeout(&self) {
        self.is_silent.store(true, Relaxed);
    }

    pub(super) fn is_silent(&self) -> bool {
        self.is_silent.load(Relaxed)
    }

    pub(super) fn slowest(&self) -> Duration {
        Duration::from_millis(self.slowest_ms.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_short_only_from_a_timeout_until_the_next_answer() {
        let (pace, usual, second) =
            (Pace::default(), Duration::from_secs(30), Duration::from_secs(1));
        assert_eq!(pace.limit(usual), usual);
        pace.note_timeout();
        assert_eq!(pace.limit(usual), WHILE_SILENT);
        pace.note_answer(second);
        assert_eq!(pace.limit(usual), usual);
        pace.note_timeout();
        assert_eq!(pace.limit(usual), second * 2);
    }
}
