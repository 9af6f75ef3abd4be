//! What a binary finds in a copy of a store, with no client connected.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::ControlFlow;

use nsbx_core::{Error, ErrorKind, Fork, Profile, Result};
use serde::{Deserialize, Serialize};

use crate::reading::Reading;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) reading: Reading,
    /// A hash of every id, in any order, if the profile can list them.
    ids: u64,
}

impl Contents {
    /// Starts the fork, and leaves it running.
    pub(crate) fn of(fork: &mut Fork, profile: &Profile) -> Result<Self> {
        let (client, mut ids) = (fork.start()?, 0_u64);
        let reading = Reading::take(&client, profile)?;
        if !profile.spec().api.list.path.is_empty() {
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            let listed = client.each_id(|id| {
                ids = ids.wrapping_add(hasher.hash_one(id));
                ControlFlow::Continue(())
            });
            // Some daemons leave the list out when it is empty.
            listed.or_else(|error| {
                if error.kind() == ErrorKind::BadReply { Ok(()) } else { Err(error) }
            })?;
        }
        Ok(Self { reading, ids })
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.reading, &other.reading);
        ours.counts == theirs.counts && ours.keystones == theirs.keystones && self.ids == other.ids
    }

    /// Fails if anything that `earlier` had is missing. Ids can tell only while the counts agree.
    pub(crate) fn require_holds(&self, earlier: &Self) -> Result<()> {
        self.reading.require_holds(&earlier.reading)?;
        if self.reading.counts == earlier.reading.counts && self.ids != earlier.ids {
            return Err(Error::new(ErrorKind::Damaged, "its items have other ids"));
        }
        Ok(())
    }
}
