//! Deciding when an unchanged status proves unchanged content.

use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use crate::original::Original;
use crate::platform::{self, Writers};
use crate::status::{Status, TICK};

/// From this size, reading a file again costs more than waiting for a clock tick.
pub(crate) const LARGE_FILE: u64 = 64 << 20;
/// Below this much, reading everything again costs less than examining the processes.
const WORTH_A_SURVEY: u64 = 8 << 20;
/// From this size, asking the kernel about a file's pages costs less than reading them again.
const WORTH_ASKING: u64 = 1 << 20;
/// What opening a file and its copy costs, in bytes read.
const COST_PER_FILE: u64 = 64 << 10;
/// How long after its timestamp a direct or asynchronous write is assumed to be able to land.
const LONGEST_WRITE: Duration = Duration::from_secs(2);

/// Vouches for files whose every future change will show in their status.
pub(crate) struct Trust {
    writers: Option<Writers>,
    since: SystemTime,
}

impl Trust {
    /// The statuses must have been read already: a mapping made after the survey gives itself away
    /// by its first store, but only against a status that is older than that store.
    pub(crate) fn establish<'a>(files: impl Iterator<Item = &'a Status> + Clone) -> Self {
        let youngest = |min_size| {
            let now = SystemTime::now();
            let ages = files.clone().filter(|file| file.size >= min_size).map(|file| file.age(now));
            ages.min().unwrap_or(Duration::MAX)
        };
        thread::sleep(TICK.saturating_sub(youngest(LARGE_FILE)));
        let since = SystemTime::now();
        let any_recent = files.clone().any(|file| file.age(since) < LONGEST_WRITE);
        let cost: u64 = files.map(|file| file.size + COST_PER_FILE).sum();
        let writers = if cost < WORTH_A_SURVEY { None } else { Writers::survey(any_recent) };
        Self { writers, since }
    }

    pub(crate) fn covers(&mut self, path: &Path, status: &Status) -> bool {
        let writes_landed = status.age(self.since) >= LONGEST_WRITE;
        let no_silent_writer = |writers: &mut Writers| {
            !writers.may_map(path, status) && (writes_landed || !writers.may_hold_open(status))
        };
        // This needs no sight of the writer, so it also works in a container.
        let written_back = || {
            let original = Original::open(path).ok().flatten();
            original.is_some_and(|original| platform::has_no_writable_page(&original.file))
        };
        status.tick_is_over(self.since)
            && (self.writers.as_mut().is_some_and(no_silent_writer)
                || (writes_landed && status.size >= WORTH_ASKING && written_back()))
    }
}
