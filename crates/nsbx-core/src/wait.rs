//! Waiting for a condition, or for two jobs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Result;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Polls until `look` gives a value, or gives `None` once `limit` has passed.
///
/// Each pause is a fiftieth of the time spent, so a short wait is barely lengthened and a long
/// one costs little.
pub fn until<T>(limit: Duration, mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        let expired = start.elapsed() >= limit;
        match look()? {
            None if !expired => {
                std::thread::sleep((start.elapsed() / 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            }
            outcome => return Ok(outcome),
        }
    }
}

/// Runs two jobs at once, and waits for both.
pub fn both<A: Send, B>(aside: impl FnOnce() -> A + Send, here: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let aside = scope.spawn(aside);
        let here = here();
        (aside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), here)
    })
}

/// As [`both`], where `aside` can ask whether `here` is still at work, and so cut short what was
/// only meant to help it.
pub fn assisted<A: Send, B>(
    aside: impl FnOnce(&dyn Fn() -> bool) -> A + Send,
    here: impl FnOnce() -> B,
) -> (A, B) {
    let is_at_work = AtomicBool::new(true);
    let work = || {
        let outcome = here();
        is_at_work.store(false, Relaxed);
        outcome
    };
    both(|| aside(&|| is_at_work.load(Relaxed)), work)
}
