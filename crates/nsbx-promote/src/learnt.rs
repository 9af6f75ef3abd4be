//! Whether live has learnt anything since the snapshot, which `--data` would throw away.
//!
//! While live runs, its files must be the snapshot's, byte for byte. A clean stop may rewrite them
//! with no new write, so across the stop the two stores are compared by what the stock binary finds
//! in them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::ControlFlow;

use camino::Utf8Path;
use nsbx_core::internal::refusal;
use nsbx_core::{Counts, Error, Fork, Result, Sandbox};
use nsbx_snapshot::Inventory;

use crate::reading::Reading;

const FILES_NAMED: usize = 3;

/// Fails unless `present`, the files of a copy of live's store, are the snapshot's.
pub(crate) fn require_same_files(
    sandbox: &Sandbox,
    present: &Inventory,
    now: &Counts,
) -> Result<()> {
    let (manifest, own) = (sandbox.manifest(), sandbox.profile().non_data_files()?);
    let changes = manifest.files.without(&own).changes(&present.without(&own));
    if changes.is_empty() {
        return Ok(());
    }
    let named = changes.iter().take(FILES_NAMED).map(|change| {
        let size = |size: Option<u64>| i128::from(size.unwrap_or(0));
        format!("{} {:+} bytes", change.path, size(change.after) - size(change.before))
    });
    Err(changed(format!(
        "since the snapshot of {:.0}: it holds {}, and differs in {} of its files ({})",
        manifest.snapshot_at,
        now.since(manifest.live_counts.as_ref().unwrap_or(now)),
        changes.len(),
        named.collect::<Vec<_>>().join(", "),
    )))
}

/// What the stock binary finds in a store.
pub(crate) struct Contents {
    reading: Reading,
    /// A hash of every id, in any order, if the profile can list them.
    ids: u64,
}

impl Contents {
    pub(crate) fn of_snapshot(sandbox: &Sandbox) -> Result<Self> {
        Self::of(sandbox.fork_origin()?, sandbox)
    }

    /// Fails unless the quiet folder `store` holds the same.
    pub(crate) fn require_same_in(&self, store: &Utf8Path, sandbox: &Sandbox) -> Result<()> {
        let fork = Fork::of_folder(&sandbox.launcher()?, store, &sandbox.layout().stock_binary())?;
        let Self { reading, ids } = Self::of(fork, sandbox)?;
        let (now, then) = (&reading.counts, &self.reading.counts);
        if now == then && ids == self.ids && reading.keystones == self.reading.keystones {
            return Ok(());
        }
        Err(changed(format!("as it stopped: it holds {}", now.since(then))))
    }

    fn of(mut fork: Fork, sandbox: &Sandbox) -> Result<Self> {
        let (client, profile) = (fork.start()?, sandbox.profile());
        let mut ids = 0_u64;
        if !profile.spec().api.list.path.is_empty() {
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            client.each_id(|id| {
                ids = ids.wrapping_add(hasher.hash_one(id));
                ControlFlow::Continue(())
            })?;
        }
        Ok(Self { reading: Reading::take(&client, profile)?, ids })
    }
}

fn changed(how: String) -> Error {
    refusal(
        format!("--data would discard what live has learnt {how}"),
        "promote without --data, make a new sandbox, or add --discard-live-writes",
    )
}
