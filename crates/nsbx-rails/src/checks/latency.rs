//! Reads are not much slower than under the stock binary.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nsbx_core::{Client, Result};
use serde::Serialize;

use crate::reads::Read;
use crate::setback::{of_stock, unmeasured};
use crate::trial::Rested;
use crate::{Check, Outcome, Trial};

const MOST_PAIRS: usize = 100;
const FEWEST_PAIRS: usize = 20;
const TIME_PER_KIND: Duration = Duration::from_millis(700);

/// A busy machine can spoil one measurement, but hardly the same way this many times.
const ATTEMPTS: usize = 3;

const MEDIAN: Limit = Limit { ratio: 2.0, floor_ms: 5.0 };
const P95: Limit = Limit { ratio: 3.0, floor_ms: 50.0 };

pub(super) struct LatencyParity;

/// Too slow means past both the ratio and the floor.
struct Limit {
    ratio: f64,
    floor_ms: f64,
}

impl Limit {
    fn for_stock(&self, stock_ms: f64) -> f64 {
        (stock_ms * self.ratio).max(stock_ms + self.floor_ms)
    }
}

#[derive(Clone, Copy, Serialize)]
struct Spread {
    median_ms: f64,
    p95_ms: f64,
}

impl Spread {
    fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let percentile = |n: usize| times[(times.len() * n).div_ceil(100) - 1].as_secs_f64() * 1e3;
        Self { median_ms: percentile(50), p95_ms: percentile(95) }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "median {:.1} ms, p95 {:.1} ms", self.median_ms, self.p95_ms)
    }
}

#[derive(Serialize)]
struct Timing {
    candidate: Spread,
    stock: Spread,
}

impl Timing {
    fn limit(&self) -> Spread {
        Spread {
            median_ms: MEDIAN.for_stock(self.stock.median_ms),
            p95_ms: P95.for_stock(self.stock.p95_ms),
        }
    }

    /// Above 1, the candidate is too slow.
    fn share_of_limit(&self) -> f64 {
        let limit = self.limit();
        (self.candidate.median_ms / limit.median_ms).max(self.candidate.p95_ms / limit.p95_ms)
    }

    fn is_slow(&self) -> bool {
        self.share_of_limit() > 1.0
    }
}

impl Check for LatencyParity {
    fn name(&self) -> &str {
        "latency-parity"
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Outcome> {
        let mut kinds: BTreeMap<&str, Vec<&Read>> = BTreeMap::new();
        for read in &trial.reads {
            kinds.entry(read.kind()).or_default().push(read);
        }
        let timings: BTreeMap<&str, Timing> = trial.with_rested(|rested| {
            kinds
                .iter()
                .map(|(kind, reads)| Ok((*kind, confirmed(trial, rested, reads)?)))
                .collect()
        })?;
        let (kind, worst) = (timings.iter())
            .max_by(|a, b| a.1.share_of_limit().total_cmp(&b.1.share_of_limit()))
            .ok_or_else(|| unmeasured("the stock binary answered none of the profile's reads"))?;
        let slow = timings.iter().filter(|(_, timing)| timing.is_slow());
        let faults =
            slow.map(|(kind, it)| format!("{kind}: {}; stock: {}", it.candidate, it.stock));
        Ok(Outcome::of_faults(faults.collect(), format!("{kind}: {}", worst.candidate))
            .expecting(format!("up to {}", worst.limit()))
            .with_value("requests", &timings))
    }
}

fn confirmed(trial: &Trial<'_>, rested: &Rested, reads: &[&Read]) -> Result<Timing> {
    let mut retries = 1..ATTEMPTS;
    loop {
        let timing = interleaved(trial, rested, reads)?;
        if !timing.is_slow() || retries.next().is_none() {
            return Ok(timing);
        }
    }
}

/// Each request goes to both daemons, which take turns to be first, so both meet the same machine.
fn interleaved(trial: &Trial<'_>, rested: &Rested, reads: &[&Read]) -> Result<Timing> {
    let (mut candidate, mut stock, start) = (Vec::new(), Vec::new(), Instant::now());
    for (pair, read) in reads.iter().cycle().take(MOST_PAIRS).enumerate() {
        trial.reporter().proceed()?;
        if pair >= FEWEST_PAIRS && start.elapsed() > TIME_PER_KIND {
            break;
        }
        for is_stock in [pair % 2 == 0, pair % 2 == 1] {
            match is_stock {
                true => stock.push(time(read, &rested.stock).map_err(of_stock)?),
                false => candidate.push(time(read, &rested.candidate)?),
            }
        }
    }
    Ok(Timing { candidate: Spread::of(candidate), stock: Spread::of(stock) })
}

fn time(read: &Read, client: &Client) -> Result<Duration> {
    let start = Instant::now();
    read.send(client).map(|()| start.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_slow(stock: (f64, f64), candidate: (f64, f64)) -> bool {
        let spread = |(median_ms, p95_ms)| Spread { median_ms, p95_ms };
        Timing { candidate: spread(candidate), stock: spread(stock) }.is_slow()
    }

    #[test]
    fn slow_means_past_both_the_ratio_and_the_floor() {
        assert!(!is_slow((0.2, 1.0), (4.0, 40.0)));
        assert!(!is_slow((100.0, 200.0), (190.0, 500.0)));
        assert!(is_slow((1.0, 20.0), (7.0, 20.0)));
        assert!(is_slow((1.0, 2.0), (1.0, 60.0)));
    }
}
