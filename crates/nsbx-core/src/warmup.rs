//! Reading a fresh reflink into memory ahead of the daemon that boots on it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use camino::Utf8Path;
use nsbx_snapshot::Warmth;

/// Ties the reading to the boot, so that nobody waits for what the daemon did not need.
#[derive(Default)]
pub(crate) struct Warmup {
    is_over: AtomicBool,
}

impl Warmup {
    /// Reads until all of `warmth` is in `data`, or the boot in another thread has ended.
    pub(crate) fn run(&self, warmth: &Warmth, data: &Utf8Path) {
        warmth.pass_to(data, || !self.is_over.load(Relaxed));
    }

    pub(crate) fn during<T>(&self, boot: impl FnOnce() -> T) -> T {
        let booted = boot();
        self.is_over.store(true, Relaxed);
        booted
    }
}
