//! Taking samples, and printing rows.

use std::time::Instant;

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

/// In milliseconds.
pub(crate) fn time<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64() * 1e3, result)
}

/// As [`time`], once earlier work has reached the disk and cannot compete for it.
pub(crate) fn time_settled<T>(work: impl FnOnce() -> T) -> (f64, T) {
    rustix::fs::sync();
    time(work)
}

/// Each round measures every figure once, so drift in the machine touches them all alike.
pub(crate) fn medians<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> [f64; N],
) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|figure| {
        let mut samples: Vec<f64> = rounds.iter().map(|round| round[figure]).collect();
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    })
}

/// At most `times` the baseline, and then `plus_ms` more.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    times: f64,
    plus_ms: f64,
}

impl Target {
    pub(crate) const NO_SLOWER: Option<Self> = Self::at_most(1.0, 0.0);

    pub(crate) const fn at_most(times: f64, plus_ms: f64) -> Option<Self> {
        Some(Self { times, plus_ms })
    }
}

pub(crate) fn row(work: &str, ours: f64, baseline: (&str, f64), target: Option<Target>) {
    let (name, theirs) = baseline;
    let verdict = target.map(|Target { times, plus_ms }| {
        let plus = if plus_ms > 0.0 { format!(" + {plus_ms} ms") } else { String::new() };
        (format!("≤ {times}×{plus}"), ours <= theirs * times + plus_ms)
    });
    let ms = |ms: f64| format!("{ms:.*} ms", usize::from(ms < 20.0));
    print_row(
        [work, &ms(ours), &format!("{name}: {}", ms(theirs)), &format!("{:.2}", ours / theirs)],
        verdict,
    );
}

pub(crate) fn print_row(cells: [&str; 4], verdict: Option<(String, bool)>) {
    let (target, met) =
        verdict.map_or_else(Default::default, |(t, met)| (t, if met { "yes" } else { "**no**" }));
    println!("| {} | {target} | {met} |", cells.join(" | "));
}
