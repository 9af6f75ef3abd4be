//! The readings of whole stores that several checks share.

use std::cell::OnceCell;

use nsbx_core::items::{ChangeKind, Comparison, Items, Report};
use nsbx_core::{Fork, Result};

use crate::Trial;
use crate::failure::{Measured, Stage, completed, of_stock, require_alive};
use crate::trial::once;

/// Each is read from a fork that has just booted, when it is first asked for.
#[derive(Default)]
pub(crate) struct Stores {
    stock: OnceCell<Stage<Items>>,
    stock_again: OnceCell<Stage<Items>>,
    candidate: OnceCell<Stage<Items>>,
    edited: OnceCell<Stage<Items>>,
}

impl Stores {
    pub(crate) fn known_stock(&self) -> Option<&Items> {
        self.stock.get()?.as_ref().ok()
    }
}

/// The snapshot, as the stock binary serves it.
pub(crate) fn stock<'t>(trial: &'t Trial<'_>) -> Measured<&'t Items> {
    completed(once(&trial.stores.stock, || read(trial, &trial.stock_fork()?).map_err(of_stock))?)
}

/// The same from another boot, which shows what differs by itself.
pub(crate) fn stock_again<'t>(trial: &'t Trial<'_>) -> Measured<&'t Items> {
    completed(once(&trial.stores.stock_again, || {
        read(trial, &trial.stock_fork()?).map_err(of_stock)
    })?)
}

/// The snapshot, as the candidate serves it.
pub(crate) fn candidate<'t>(trial: &'t Trial<'_>) -> Measured<&'t Items> {
    completed(once(&trial.stores.candidate, || Ok(read(trial, &trial.candidate_on_snapshot()?)?))?)
}

/// The sandbox's data, as the candidate serves it before any load.
pub(crate) fn before_load<'t>(trial: &'t Trial<'_>) -> Measured<&'t Items> {
    if !trial.has_edits()? {
        return candidate(trial);
    }
    completed(once(&trial.stores.edited, || Ok(read(trial, &trial.start_candidate()?)?))?)
}

pub(crate) fn read(trial: &Trial<'_>, fork: &Fork) -> Result<Items> {
    let mut options = trial.read_options();
    options.fetch_all = true;
    fork.items(options)
        .or_else(|error| require_alive(fork, "while it was being read").and(Err(error)))
}

/// If `reference` was not read whole, an item's absence from either side proves nothing.
pub(crate) fn report(comparison: &Comparison<'_>, reference: &Items) -> Result<Report> {
    let mut report = comparison.report()?;
    report.differences.retain(|it| reference.gaps().is_empty() || it.kind == ChangeKind::Changed);
    Ok(report)
}
