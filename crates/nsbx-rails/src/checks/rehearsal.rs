//! A migration runs to its end on the snapshot, and what it does survives a restart.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use camino::Utf8Path;
use nsbx_core::items::{ChangeKind, Comparison, ItemChange, Items};
use nsbx_core::{Counts, Error, ErrorKind, Fork, Result, Sandbox};

use crate::failure::{Measured, conclude};
use crate::plan::reason_to_skip;
use crate::{Check, Migration, MigrationFile, Outcome, Trial, stores};

pub(crate) const NAME: &str = "migration";

const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// The verdict lists this many items of each kind of change, and the evidence fewer.
const MOST_LISTED: usize = 1000;
const MOST_SHOWN: usize = 10;

pub(crate) struct Rehearsal(MigrationFile);

/// A store as the candidate serves it.
struct Reading {
    counts: Counts,
    items: Option<Items>,
}

impl Rehearsal {
    pub(crate) fn of(sandbox: &Sandbox, file: &Utf8Path) -> Result<Self> {
        if reason_to_skip(sandbox, NAME).is_some() {
            return Err(Error::new(
                ErrorKind::Profile,
                "the rehearsal of a migration cannot be skipped",
            )
            .with_hint("remove `checks.skip.migration`, or leave out --migrate"));
        }
        MigrationFile::copy(sandbox, file).map(Self)
    }

    fn measure(&self, trial: &Trial<'_>) -> Measured<Outcome> {
        let other_boot = trial.compares_items().then(|| stores::candidate(trial)).transpose()?;
        let mut fork = trial.candidate_on_snapshot()?;
        let (before, began) = (Reading::of(&fork, trial)?, Instant::now());
        self.0.run(&fork, TIME_LIMIT)?;
        let (seconds, served) = (began.elapsed().as_secs_f64(), Reading::of(&fork, trial)?);
        fork.stop(trial.stop_grace())?;
        let mut restarted = fork.duplicate()?;
        restarted.start()?;
        let after = Reading::of(&restarted, trial)?;

        let mut migration = Migration {
            path: self.0.original.clone(),
            sha256: self.0.sha256(),
            seconds,
            counts_before: before.counts,
            counts_after: after.counts,
            differences: None,
        };
        let mut faults =
            Vec::from_iter((!migration.counts_after.reaches(&served.counts)).then(|| {
                format!(
                    "after a restart there are {}",
                    migration.counts_after.since(&served.counts)
                )
            }));
        let (mut listed, mut doubt) = (ChangedItems::default(), None);
        if let (Some(other_boot), Some(before), Some(served), Some(after)) =
            (other_boot, &before.items, &served.items, &after.items)
        {
            let comparison = |from, to| Comparison::new(from, to).with_control(other_boot, before);
            let mut lost = comparison(served, after).report()?.differences;
            if !lost.is_empty() {
                // The candidate may change items at every restart, which is not for this rail to judge.
                restarted.kill()?;
                let [first, second] = across_restart(trial)?;
                let control = Comparison::new(served, after).with_control(other_boot, before);
                lost = control.with_control(&first, &second).report()?.differences;
            }
            faults.extend(lost.iter().map(|it| format!("after a restart, {it}")));
            let report = comparison(before, after).each(|change| listed.add(change))?;
            migration.differences = Some(report.differences);
            doubt = before.gaps().iter().chain(after.gaps()).next().cloned();
        }

        let has_faults = !faults.is_empty();
        let measured =
            if has_faults { "a restart changes the result".into() } else { migration.summary() };
        let unseen = migration.differences.is_none().then_some("which items the migration changes");
        let outcome = Outcome::of_faults(faults, measured)
            .unless(doubt)
            .expecting("exit status 0, and a result that lasts")
            .with_evidence(migration.differences.iter().flatten().map(ToString::to_string))
            .with_evidence(listed.lines())
            .not_covering(unseen)
            .with_value("items", &listed.0);
        trial.use_migrated(fork, migration);
        Ok(outcome)
    }
}

impl Check for Rehearsal {
    fn name(&self) -> &str {
        NAME
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Outcome> {
        conclude(self.measure(trial))
    }
}

impl Reading {
    fn of(fork: &Fork, trial: &Trial<'_>) -> Result<Self> {
        let items = trial.compares_items().then(|| stores::read(trial, fork)).transpose()?;
        Ok(Self { counts: fork.client()?.counts()?, items })
    }
}

/// The snapshot as the candidate serves it before a restart, and after one.
fn across_restart(trial: &Trial<'_>) -> Measured<[Items; 2]> {
    let mut fork = trial.candidate_on_snapshot()?;
    let first = stores::read(trial, &fork)?;
    fork.stop(trial.stop_grace())?;
    fork.start()?;
    Ok([first, stores::read(trial, &fork)?])
}

/// The first items of `api.list` that were added, removed and changed.
struct ChangedItems(BTreeMap<ChangeKind, Vec<ItemChange>>);

impl Default for ChangedItems {
    fn default() -> Self {
        let kinds = [ChangeKind::Added, ChangeKind::Removed, ChangeKind::Changed];
        Self(kinds.map(|kind| (kind, Vec::new())).into())
    }
}

impl ChangedItems {
    fn add(&mut self, change: ItemChange) {
        let list = self.0.entry(change.kind).or_default();
        let at = list.partition_point(|earlier| *earlier < change);
        if change.collection.is_none() && at < MOST_LISTED {
            list.insert(at, change);
            list.truncate(MOST_LISTED);
        }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|(_, list)| !list.is_empty()).map(|(kind, list)| {
            let ids = Vec::from_iter(list.iter().take(MOST_SHOWN).map(|it| &*it.id)).join(", ");
            let more = if list.len() > MOST_SHOWN { ", and more that --json lists" } else { "" };
            format!("{}: {ids}{more}", format!("{kind:?}").to_lowercase())
        })
    }
}
