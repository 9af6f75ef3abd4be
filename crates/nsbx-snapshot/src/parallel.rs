//! Spreading per-file work over the processor's cores.

use std::convert::Infallible;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;

/// More threads than this contend for the filesystem and cost memory.
const MAX_THREADS: usize = 8;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));

/// Runs `work` on every item, starting them in order and starting no more after an error.
pub(crate) fn for_each<T: Send, E: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let threads = items.len().min(*THREADS);
    let queue = Mutex::new(Ok(items.into_iter()));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || lock().as_mut().ok()?.next();
    let drain = || {
        while let Some(item) = next() {
            if let Err(error) = work(item) {
                *lock() = Err(error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If no thread can be started, this one does the work.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
    queue.into_inner().unwrap_or_else(PoisonError::into_inner).map(drop)
}

/// The result of `work` for each item, in order. It is for work of a few system calls an item.
pub(crate) fn map<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    /// A thread would cost more than this many items do.
    const BATCH: usize = 512;
    let mut batches = Vec::from_iter(items.chunks(BATCH).map(|batch| (batch, Vec::new())));
    let Ok(()) = for_each::<_, Infallible>(batches.iter_mut().collect(), |(batch, results)| {
        results.extend(batch.iter().map(&work));
        Ok(())
    });
    batches.into_iter().flat_map(|(_, results)| results).collect()
}
