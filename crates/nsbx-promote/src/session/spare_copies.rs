//! Removing the copies of the store that a cutover needed only while it could still fail.

use nsbx_core::files::IoContext;
use nsbx_core::{Result, files};
use nsbx_snapshot::Inventory;

use crate::Report;
use crate::journal::Journal;
use crate::prune;

/// Call this once the cutover is on record as done. One with a caution keeps everything.
pub(super) fn remove(journal: &Journal, report: &Report) -> Result<()> {
    let (plan, folder) = (&journal.plan, journal.folder());
    if !report.cautions.is_empty() {
        return Ok(());
    }
    // Until a daemon has read what the old version's stop left, that may be damaged.
    let is_stop_proved = plan.data_from.is_none() || plan.checks_for_writes();
    let files_of = |dir| Inventory::of(dir, &());
    let (store, before_stop, replaced) =
        (folder.store(), folder.store_before_stop(), folder.store_replaced());
    let stopped = (!is_stop_proved || replaced.is_dir()).then(|| files_of(&store)).transpose()?;
    if is_stop_proved || Some(files_of(&before_stop)?) == stopped {
        prune::remove(&before_stop)?;
    }
    if replaced.is_dir() && Some(files_of(&replaced)?) == stopped {
        // The link and the folder change places in one step, so there is a `store` at every moment.
        let leaving = store.with_extension(prune::BEING_REMOVED);
        let name = replaced.file_name().unwrap_or_default();
        nsbx_snapshot::sync_tree(&replaced)?;
        std::os::unix::fs::symlink(name, &leaving).at("create", &leaving)?;
        nsbx_snapshot::exchange(&store, &leaving)?;
        files::sync_parent(&store)?;
        prune::remove(&leaving)?;
    }
    Ok(())
}
