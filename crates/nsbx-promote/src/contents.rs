//! What a binary finds in a copy of a store, with no client connected.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use nsbx_core::{Client, Error, ErrorKind, Fork, Profile, Result};
use serde::{Deserialize, Serialize};

use crate::reading::Reading;

/// The first fetches say little of the pace of the rest.
const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) reading: Reading,
    /// A hash of every id, in any order, if the profile can list them.
    ids: u64,
    /// The same of every item's stable fields, unless fetching them took too long.
    fields: Option<u64>,
}

impl Contents {
    /// Starts the fork, and leaves it running. Items are fetched for at most `budget`.
    pub(crate) fn of(fork: &mut Fork, profile: &Profile, budget: Duration) -> Result<Self> {
        let client = fork.start()?;
        let (reading, ids) = (Reading::take(&client, profile)?, list(&client, profile)?);
        let (began, mut fields) = (Instant::now(), Some(0_u64));
        for (done, id) in
            ids.iter().enumerate().filter(|_| !profile.spec().api.fetch.path.is_empty())
        {
            // A part proves nothing, so it is given up as soon as the whole looks out of reach.
            let projected = began.elapsed().as_secs_f64() * ids.len() as f64 / done as f64;
            if began.elapsed() > WARM_UP && projected > budget.as_secs_f64() {
                fields = None;
                break;
            }
            // An item that cannot be fetched may always have been so.
            let item = match client.fetch(id) {
                Err(error) if error.kind() == ErrorKind::NoReply => return Err(error),
                item => item.ok(),
            };
            fields = fields.map(|sum| sum.wrapping_add(hash((id, item))));
        }
        Ok(Self { reading, ids: ids.iter().map(hash).fold(0, u64::wrapping_add), fields })
    }

    pub(crate) fn has_all_fields(&self) -> bool {
        self.fields.is_some()
    }

    /// Whether no difference shows.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.reading.counts == other.reading.counts
            && self.reading.keystones == other.reading.keystones
            && self.require_same_items(other).is_ok()
    }

    pub(crate) fn require_same_ids(&self, other: &Self) -> Result<()> {
        require(self.ids == other.ids, "its items have other ids")
    }

    pub(crate) fn require_same_items(&self, other: &Self) -> Result<()> {
        self.require_same_ids(other)?;
        let is_same = self.fields.zip(other.fields).is_none_or(|(ours, theirs)| ours == theirs);
        require(is_same, "some items have other contents")
    }
}

/// Collected first, since a daemon may serve only one request at a time.
fn list(client: &Client, profile: &Profile) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    if profile.spec().api.list.path.is_empty() {
        return Ok(ids);
    }
    let listed = client.each_id(|id| {
        ids.push(id);
        ControlFlow::Continue(())
    });
    match listed {
        // Some daemons leave the list out when it is empty, and some have none that works.
        Err(error) if error.kind() == ErrorKind::NoReply => Err(error),
        _ => Ok(ids),
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::Damaged, otherwise)) }
}
