//! Reads are not much slower than under the stock binary.

mod timing;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nsbx_core::{Client, Result};

use self::timing::{Pair, Timing};
use crate::failure::{Measured, inconclusive, of_stock};
use crate::reads::Read;
use crate::trial::IdlePair;
use crate::{Outcome, Trial};

pub(super) fn measure(trial: &Trial<'_>) -> Measured<Outcome> {
    let mut kinds: BTreeMap<&str, Vec<&Read>> = BTreeMap::new();
    for read in &trial.reads {
        kinds.entry(read.kind()).or_default().push(read);
    }
    let timings: BTreeMap<&str, Timing> = trial.with_idle_pair(|idle| {
        kinds.iter().map(|(kind, reads)| Ok((*kind, interleaved(trial, idle, reads)?))).collect()
    })?;
    let (kind, worst) = (timings.iter())
        .max_by(|a, b| a.1.share_of_limit().total_cmp(&b.1.share_of_limit()))
        .ok_or_else(|| {
            inconclusive("the stock binary answered none of the profile's reads", None)
        })?;
    let slow = timings.iter().filter(|(_, timing)| timing.is_slow());
    let faults = slow.map(|(kind, it)| format!("{kind}: {}; stock: {}", it.candidate, it.stock));
    Ok(Outcome::of_faults(faults.collect(), format!("{kind}: {}", worst.candidate))
        .not_covering(timings.iter().filter(|(_, it)| it.is_hurried()).map(|(kind, it)| {
            format!("stalls in {kind}, which was timed only {} times; a longer NSBX_LOAD_SECS allows more", it.pairs)
        }))
        .expecting(format!("up to {}", worst.limit()))
        .with_value("requests", &timings))
}

/// Each request goes to both daemons, which take turns to be first, so both meet the same machine.
fn interleaved(trial: &Trial<'_>, idle: &IdlePair, reads: &[&Read]) -> Measured<Timing> {
    Timing::confirmed(trial.repeat_budget(), reads.len(), |number| {
        trial.reporter().proceed()?;
        let (read, mut pair) = (reads[number % reads.len()], Pair::default());
        for is_stock in [number % 2 == 0, number % 2 == 1] {
            match is_stock {
                true => pair.stock = time(read, &idle.stock).map_err(of_stock)?,
                false => pair.candidate = time(read, &idle.candidate)?,
            }
        }
        Ok(pair)
    })
}

fn time(read: &Read, client: &Client) -> Result<Duration> {
    let start = Instant::now();
    read.send(client).map(|()| start.elapsed())
}
