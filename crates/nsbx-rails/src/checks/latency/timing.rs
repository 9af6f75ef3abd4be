//! How many requests to time, and whether the times are too slow. Nothing here reads a clock.

use std::time::Duration;

use serde::Serialize;

use crate::failure::Measured;

const FEWEST_PAIRS: usize = 20;
/// Requests so slow that the fewest pairs would overrun the run's budget get this many.
const HURRIED_PAIRS: usize = 4;
const USUAL_PAIRS: usize = 100;
const MOST_PAIRS: usize = 200;

/// Slow requests get fewer than the usual pairs, so as to stay within this.
const TIME_PER_KIND_MS: f64 = 700.0;

/// A stall is a request past the limit on the p95. Each one that the candidate has beyond the stock
/// binary's must be made up for with this many more pairs.
const PAIRS_PER_STALL: usize = 25;

/// So many such stalls that the p95 of the usual pairs would be one of them.
const DECISIVE_STALLS: usize = 6;

/// A busy machine can spoil one measurement, but hardly the same way this many times.
const ATTEMPTS: usize = 3;

const MEDIAN: Limit = Limit { ratio: 2.0, floor_ms: 5.0 };
const P95: Limit = Limit { ratio: 3.0, floor_ms: 50.0 };

/// How long each daemon took over the same request.
#[derive(Default)]
pub(super) struct Pair {
    pub(super) candidate: Duration,
    pub(super) stock: Duration,
}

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
pub(super) struct Spread {
    median_ms: f64,
    p95_ms: f64,
}

impl Spread {
    fn of(sorted_ms: &[f64]) -> Self {
        let percentile = |n: usize| sorted_ms[(sorted_ms.len() * n).div_ceil(100) - 1];
        Self { median_ms: percentile(50), p95_ms: percentile(95) }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "median {:.1} ms, p95 {:.1} ms", self.median_ms, self.p95_ms)
    }
}

#[derive(Serialize)]
pub(super) struct Timing {
    pub(super) candidate: Spread,
    pub(super) stock: Spread,
    pub(super) pairs: usize,
}

impl Timing {
    /// Measures until the candidate is found fast enough, or too slow every time. `time` is given
    /// the pair's number within its attempt, and each attempt covers all the different `requests`.
    pub(super) fn confirmed(
        budget: Duration,
        requests: usize,
        mut time: impl FnMut(usize) -> Measured<Pair>,
    ) -> Measured<Self> {
        let mut timing = Samples::take(FEWEST_PAIRS, budget, requests, &mut time)?;
        for _ in 1..ATTEMPTS {
            if timing.is_slow() {
                // A short measurement could miss the stalls that the last one met.
                timing = Samples::take(USUAL_PAIRS, budget, requests, &mut time)?;
            }
        }
        Ok(timing)
    }

    pub(super) fn limit(&self) -> Spread {
        Spread {
            median_ms: MEDIAN.for_stock(self.stock.median_ms),
            p95_ms: P95.for_stock(self.stock.p95_ms),
        }
    }

    /// Above 1, the candidate is too slow.
    pub(super) fn share_of_limit(&self) -> f64 {
        let limit = self.limit();
        (self.candidate.median_ms / limit.median_ms).max(self.candidate.p95_ms / limit.p95_ms)
    }

    /// Whether there were too few pairs to show a stall.
    pub(super) fn is_hurried(&self) -> bool {
        self.pairs < FEWEST_PAIRS
    }

    pub(super) fn is_slow(&self) -> bool {
        self.share_of_limit() > 1.0
    }
}

/// One attempt's times in milliseconds, each list sorted.
#[derive(Default)]
struct Samples {
    candidate: Vec<f64>,
    stock: Vec<f64>,
}

impl Samples {
    fn take(
        fewest_to_pass: usize,
        budget: Duration,
        requests: usize,
        time: &mut impl FnMut(usize) -> Measured<Pair>,
    ) -> Measured<Timing> {
        let mut samples = Self::default();
        while samples.stock.len() < requests
            || !(samples.are_enough(fewest_to_pass) || samples.are_clear_after(budget))
        {
            let pair = time(samples.stock.len())?;
            insert_sorted(&mut samples.candidate, pair.candidate);
            insert_sorted(&mut samples.stock, pair.stock);
        }
        Ok(samples.timing())
    }

    fn timing(&self) -> Timing {
        Timing {
            candidate: Spread::of(&self.candidate),
            stock: Spread::of(&self.stock),
            pairs: self.stock.len(),
        }
    }

    /// The candidate's time is counted at its median. Otherwise its stalls would use up the time that
    /// is needed to confirm them.
    fn spent_ms(&self) -> f64 {
        self.stock.iter().sum::<f64>() + self.timing().candidate.median_ms * self.stock.len() as f64
    }

    /// Whether even the fewest pairs would overrun the budget, and every time of the candidate's
    /// falls on the same side of the limit.
    fn are_clear_after(&self, budget: Duration) -> bool {
        let pairs = self.stock.len();
        let is_one_sided = || {
            let limit = self.timing().limit().median_ms;
            [0, pairs].contains(&self.candidate.partition_point(|ms| *ms <= limit))
        };
        (HURRIED_PAIRS..FEWEST_PAIRS).contains(&pairs)
            && self.spent_ms() * (pairs + 1) as f64 / pairs as f64 > budget.as_secs_f64() * 1e3
            && is_one_sided()
    }

    fn are_enough(&self, fewest_to_pass: usize) -> bool {
        let pairs = self.stock.len();
        if !(FEWEST_PAIRS..MOST_PAIRS).contains(&pairs) {
            return pairs >= MOST_PAIRS;
        }
        let timing = self.timing();
        let limit = timing.limit();
        let stalls = |times: &[f64]| pairs - times.partition_point(|ms| *ms <= limit.p95_ms);
        let own_stalls = stalls(&self.candidate).saturating_sub(stalls(&self.stock));
        let suffice = |counted: usize, fewest: usize| {
            counted >= if self.spent_ms() > TIME_PER_KIND_MS { fewest } else { USUAL_PAIRS }
        };
        match timing.is_slow() {
            true if own_stalls >= DECISIVE_STALLS => true,
            true => timing.candidate.median_ms > limit.median_ms && suffice(pairs, FEWEST_PAIRS),
            false => suffice(pairs.saturating_sub(own_stalls * PAIRS_PER_STALL), fewest_to_pass),
        }
    }
}

fn insert_sorted(times_ms: &mut Vec<f64>, time: Duration) {
    let ms = time.as_secs_f64() * 1e3;
    times_ms.insert(times_ms.partition_point(|other| *other <= ms), ms);
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNS: usize = 1000;

    /// A daemon that takes about `ms`, and `stall_ms` more for a random `share` of its requests.
    #[derive(Clone, Copy)]
    struct Daemon {
        ms: f64,
        share: f64,
        stall_ms: f64,
    }

    fn steady(ms: f64) -> Daemon {
        Daemon { ms, share: 0.0, stall_ms: 0.0 }
    }

    fn stalling(ms: f64, share: f64, stall_ms: f64) -> Daemon {
        Daemon { ms, share, stall_ms }
    }

    /// How many of the seeded runs find the candidate slow, and the mean pairs that one takes.
    fn judged(stock: Daemon, candidate: Daemon) -> (usize, usize) {
        judged_within(Duration::MAX, stock, candidate)
    }

    fn judged_within(budget: Duration, stock: Daemon, candidate: Daemon) -> (usize, usize) {
        let (mut random, mut pairs) = (fastrand::Rng::with_seed(1), 0);
        let mut time = |daemon: Daemon| {
            let stall = if random.f64() < daemon.share { daemon.stall_ms } else { 0.0 };
            Duration::from_secs_f64((daemon.ms + stall) * (0.9 + random.f64() / 5.0) / 1e3)
        };
        let mut pair = |_| {
            pairs += 1;
            Ok(Pair { candidate: time(candidate), stock: time(stock) })
        };
        let slow = (0..RUNS)
            .filter(|_| Timing::confirmed(budget, 1, &mut pair).unwrap().is_slow())
            .count();
        (slow, pairs / RUNS)
    }

    fn is_slow(stock: (f64, f64), candidate: (f64, f64)) -> bool {
        let spread = |(median_ms, p95_ms)| Spread { median_ms, p95_ms };
        Timing { candidate: spread(candidate), stock: spread(stock), pairs: USUAL_PAIRS }.is_slow()
    }

    #[test]
    fn slow_means_past_both_the_ratio_and_the_floor() {
        assert!(!is_slow((0.2, 1.0), (4.0, 40.0)));
        assert!(!is_slow((100.0, 200.0), (190.0, 500.0)));
        assert!(is_slow((1.0, 20.0), (7.0, 20.0)));
        assert!(is_slow((1.0, 2.0), (1.0, 60.0)));
    }

    #[test]
    fn a_candidate_cannot_hide_its_stalls_by_using_up_the_time() {
        for (ms, least) in [(1.0, 990), (30.0, 800)] {
            let (caught, _) = judged(steady(ms), stalling(ms, 0.1, 1000.0));
            assert!(caught > least, "{caught} at {ms} ms");
        }
    }

    #[test]
    fn a_machine_that_stalls_both_daemons_seldom_raises_an_alarm() {
        for share in [0.01, 0.03, 0.05, 0.1, 0.3] {
            let daemon = stalling(1.0, share, 100.0);
            let (alarms, _) = judged(daemon, daemon);
            assert!(alarms <= RUNS / 100, "{alarms} at {share}");
        }
    }

    #[test]
    fn slow_requests_end_a_short_run_early_only_if_they_all_agree() {
        let hurried = |stock, candidate| judged_within(Duration::from_secs(2), stock, candidate);
        assert_eq!(hurried(steady(400.0), steady(400.0)), (0, HURRIED_PAIRS));
        assert_eq!(hurried(steady(1.0), steady(600.0)), (RUNS, ATTEMPTS * HURRIED_PAIRS));
        assert_eq!(hurried(steady(1.0), steady(1.0)), (0, USUAL_PAIRS));
        let (caught, _) = hurried(steady(400.0), stalling(400.0, 0.5, 4000.0));
        assert!(caught > RUNS * 3 / 4, "{caught}");
    }

    #[test]
    fn the_last_of_many_slow_requests_are_timed_too() {
        for (requests, usual_ms, first_slow) in [(24, 20, 20), (10, 250, 4)] {
            let pair = |number: usize| {
                let ms = usual_ms + if number % requests >= first_slow { 3000 } else { 0 };
                let [candidate, stock] = [ms, usual_ms].map(Duration::from_millis);
                Ok(Pair { candidate, stock })
            };
            assert!(Timing::confirmed(Duration::from_secs(2), requests, pair).unwrap().is_slow());
        }
    }

    #[test]
    fn a_clear_case_takes_no_more_pairs_than_the_time_allows() {
        assert_eq!(judged(steady(1.0), steady(1.0)), (0, USUAL_PAIRS));
        assert_eq!(judged(steady(300.0), steady(300.0)), (0, FEWEST_PAIRS));
        for (stock, candidate) in [(300.0, 750.0), (1.0, 5000.0)] {
            assert_eq!(judged(steady(stock), steady(candidate)), (RUNS, ATTEMPTS * FEWEST_PAIRS));
        }
    }
}
