//! Every item of a store as one daemon serves it, and how two such readings differ.
//!
//! ```no_run
//! use nsbx_core::items::{Comparison, ReadOptions};
//! use nsbx_core::{Nsbx, Settings};
//!
//! let sandbox = Nsbx::new(Settings::from_env()?).open("trial")?;
//! let mut fork = sandbox.fork()?;
//! let client = fork.start()?;
//! let before = fork.items(ReadOptions::default())?;
//! client.tick()?;
//! let after = fork.items(ReadOptions::default())?;
//! for difference in Comparison::new(&before, &after).report()?.differences {
//!     println!("{difference}");
//! }
//! # Ok::<(), nsbx_core::Error>(())
//! ```

mod compare;
mod read;
mod report;
mod spool;
pub(crate) mod stable;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

pub use self::compare::Comparison;
pub use self::read::ReadOptions;
pub(crate) use self::read::read;
pub use self::report::{ChangeKind, Difference, ItemChange, Report};
use self::spool::Spool;
use crate::daemon::Counts;

/// The field that stands for an item which is listed and cannot be fetched.
const UNFETCHABLE: &str = "(fetch)";

/// The id of every item in every collection, with a digest of each field.
///
/// A large reading is kept in a temporary file, so memory does not grow with the store.
pub struct Items {
    spool: Spool,
    /// The first is that of `api.list`.
    collections: Vec<Collection>,
    /// The names of the profile's `api.fetch.fields`.
    stable_fields: Vec<String>,
    field_names: BTreeSet<String>,
    counts: Counts,
    gaps: Vec<String>,
    unread_counts: Vec<String>,
    ids_digest: u64,
    stable_digest: Option<u64>,
    steps: u64,
}

struct Collection {
    /// `None` for that of `api.list`.
    name: Option<String>,
    /// Whether it has one entry for each item, such as that item's neighbours.
    is_per_item: bool,
    entries: u64,
    /// Why it was not read whole.
    gap: Option<String>,
}

impl Items {
    /// How many items were read.
    pub fn len(&self) -> u64 {
        self.collections.iter().filter(|it| !it.is_per_item).map(|it| it.entries).sum()
    }

    /// How many pages and elements its lists had.
    #[doc(hidden)]
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Whether no item was read.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The daemon's own counts when the reading ended.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Why this is not the whole store, such as a list that falls short of its count.
    pub fn gaps(&self) -> &[String] {
        &self.gaps
    }

    /// The gap in the collection with this name, or in that of `api.list`.
    pub(crate) fn gap_in(&self, name: Option<&str>) -> Option<&str> {
        self.collections.iter().find(|it| it.name.as_deref() == name)?.gap.as_deref()
    }

    /// The counts of things that the profile has no list for.
    pub fn unread_counts(&self) -> &[String] {
        &self.unread_counts
    }

    /// The names of the fields that were seen.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.field_names.iter().map(String::as_str)
    }

    /// A digest of the ids, which may be stored and compared with a later reading's.
    pub fn ids_digest(&self) -> u64 {
        self.ids_digest
    }

    /// The same for the profile's `api.fetch.fields` and the lists that belong to each item. There
    /// is none if the [budget](ReadOptions::budget) ran out.
    pub fn stable_digest(&self) -> Option<u64> {
        self.stable_digest
    }
}

impl fmt::Debug for Items {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").field("len", &self.len()).finish_non_exhaustive()
    }
}
