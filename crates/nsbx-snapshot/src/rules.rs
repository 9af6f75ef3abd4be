//! What a capture is told about the store.

use std::time::Duration;

use crate::patterns::Patterns;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);

/// How to capture a store. The default copies everything, knows no logs and tries for a minute.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(crate) exclude: Patterns,
    pub(crate) logs: Patterns,
    pub(crate) time_limit: Duration,
}

impl Rules {
    /// Leaves out `exclude`, follows `logs` as they grow, and stops retrying after `time_limit`.
    ///
    /// Declaring a log only helps a capture to converge: what was copied from it is still checked.
    /// The limit never interrupts an attempt, so a large quiet store cannot run out of time.
    pub fn new(exclude: Patterns, logs: Patterns, time_limit: Duration) -> Self {
        Self { exclude, logs, time_limit }
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self::new(Patterns::default(), Patterns::default(), DEFAULT_TIME_LIMIT)
    }
}
