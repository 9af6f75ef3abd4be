//! Comparing the stores that a replay has left.

use std::time::{Duration, Instant, SystemTime};

use nsbx_core::internal::{Aspect, Shape, both};
use nsbx_core::items::{ChangeKind, Comparison, Difference, Items, ReadOptions};
use nsbx_core::supervise::poll_until;
use nsbx_core::{Counts, Fork, Result};

use super::coverage::Coverage;
use super::findings::{Findings, Key, STORE};
use super::judge::CRASH;
use super::names::Names;
use super::{CANDIDATE, FIRST_STOCK, SECOND_STOCK};
use crate::checks::content;
use crate::failure::{Measured, Stage, catch, of_stock};
use crate::{Trial, stores};

/// A daemon with a queue may still be applying writes. It is waited for while its counts move.
const QUEUE_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_QUEUE: Duration = Duration::from_secs(60);

/// What one binary finds in one fork's files.
struct Reading {
    counts: Counts,
    items: Option<Items>,
}

/// Reads stopped forks, each with the ids that the fork at one position chose.
#[derive(Clone, Copy)]
struct Reader<'a> {
    names: &'a Names,
    with_items: bool,
}

/// What the two stock forks saved.
struct Reference {
    first: Reading,
    second: Reading,
}

/// One way in which a reading differs from the reference.
struct Found {
    field: String,
    count: u64,
    what: String,
}

impl Reader<'_> {
    fn read(self, mut fork: Fork, position: usize) -> Result<Reading> {
        let rename = |text: &str| self.names.of(position, text);
        let mut options = ReadOptions::default();
        options.rename = Some(&rename);
        let counts = fork.start()?.counts()?;
        Ok(Reading { counts, items: self.with_items.then(|| fork.items(options)).transpose()? })
    }
}

/// Each fork is restarted first, so what is compared is what was saved. The candidate's files are
/// read by the stock binary, as after a rollback, and by the candidate itself. If anything was
/// written, so are the files that a crash would have left.
///
/// The steps are ordered so that there are never more than three copies of the store. The candidate
/// is stopped between the stock forks, and has longer than they to write out what it has buffered.
pub(super) fn compare(
    trial: &Trial<'_>,
    forks: [Fork; 3],
    names: &Names,
    findings: &mut Findings,
    coverage: &mut Coverage,
) -> Measured<()> {
    let_queues_drain(trial, &forks)?;
    let [mut first, mut candidate, mut second] = forks;
    let reader = Reader { names, with_items: trial.compares_items() };
    first.stop(trial.stop_grace())?;
    let first = reader.read(first, FIRST_STOCK).map_err(of_stock)?;
    let clock_moves = next_whole_second();
    let (mut stock_crashed, mut crashed) = (None, None);
    if coverage.writes > 0 {
        stock_crashed = Some(catch(reader.read(second.duplicate()?, SECOND_STOCK))?);
        crashed = Some(candidate.duplicate()?);
    }
    candidate.stop(trial.stop_grace())?;
    second.stop(trial.stop_grace())?;
    // A clock with one-second steps would look steady to two readings within the same second.
    std::thread::sleep(clock_moves.saturating_duration_since(Instant::now()));
    let (second, crashed) = both(
        || reader.read(second, SECOND_STOCK),
        || crashed.map(|fork| reader.read(fork, CANDIDATE)),
    );
    let reference = Reference { first, second: second.map_err(of_stock)? };
    let mut taken_over = candidate.duplicate()?;
    taken_over.set_binary(trial.stock_binary());
    let (taken_over, own) =
        both(|| reader.read(taken_over, CANDIDATE), || reader.read(candidate, CANDIDATE));

    let mut readings = vec![
        ("as the stock binary reads the candidate's files", false, taken_over),
        ("as the candidate reads its own files", true, own),
    ];
    if let Some((usual, crashed)) = stock_crashed.zip(crashed) {
        coverage.stock_loses_writes = !reference.judge(&usual, |_| false, coverage)?.is_empty();
        readings.extend((!coverage.stock_loses_writes).then_some(("after SIGKILL", true, crashed)));
    }
    coverage.items = reference.first.items.as_ref().map(Items::len);
    coverage.store_gap = reference.first.items.iter().flat_map(Items::gaps).next().cloned();
    for (when, is_by_candidate, reading) in readings {
        // What the candidate only shows differently is for content-parity to accept.
        let is_shown_so = |it: &Difference| is_by_candidate && content::is_accepted(trial, it);
        for Found { field, count, what } in
            reference.judge(&catch(reading)?, is_shown_so, coverage)?
        {
            let key = Key { route: STORE.into(), field, aspect: Aspect::Shape };
            let example = || format!("{when}, {what}");
            findings.add_suspect(key, 0, Shape::default(), example).count = count;
        }
    }
    Ok(())
}

impl Reference {
    fn judge(
        &self,
        reading: &Stage<Reading>,
        is_accepted: impl Fn(&Difference) -> bool,
        coverage: &mut Coverage,
    ) -> Result<Vec<Found>> {
        let Self { first, second } = self;
        let Reading { counts, items } = match reading {
            Ok(reading) => reading,
            Err(failure) => {
                return Ok(vec![Found {
                    field: CRASH.into(),
                    count: 1,
                    what: failure.message.clone(),
                }]);
            }
        };
        let is_off = |(name, usual): &(&str, u64)| {
            second.counts.get(name) == Some(*usual) && counts.get(name) != Some(*usual)
        };
        let count_of = |(name, _)| Found {
            field: format!("(count of {name})"),
            count: 1,
            what: format!("there are {}", counts.since(&first.counts)),
        };
        let mut found: Vec<Found> = first.counts.iter().filter(is_off).map(count_of).collect();
        if let (Some(first), Some(second), Some(items)) = (&first.items, &second.items, items) {
            let report =
                stores::report(&Comparison::new(first, items).with_control(first, second), first)?;
            found.extend(report.differences.into_iter().filter(|it| !is_accepted(it)).map(|it| {
                let presence = if it.kind == ChangeKind::Added { "(added)" } else { "(missing)" };
                Found {
                    field: it.field.unwrap_or(presence.into()),
                    count: it.count,
                    what: it.example,
                }
            }));
            for field in report.unsteady_fields {
                coverage.noise.entry(STORE.into()).or_default().insert(field);
            }
        }
        Ok(found)
    }
}

/// It is a little late, because a daemon may read a coarse clock.
fn next_whole_second() -> Instant {
    let past = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_millis();
    Instant::now() + Duration::from_millis(u64::from(1020 - past))
}

fn let_queues_drain(trial: &Trial<'_>, forks: &[Fork; 3]) -> Result<()> {
    let counts = || forks.each_ref().map(|fork| fork.client().and_then(|it| it.counts()).ok());
    let mut last = counts();
    let drained = poll_until(LONGEST_QUEUE, || {
        trial.reporter().proceed()?;
        std::thread::sleep(QUEUE_PAUSE);
        let now = counts();
        Ok((std::mem::replace(&mut last, now) == last).then_some(()))
    });
    drained.map(drop)
}
