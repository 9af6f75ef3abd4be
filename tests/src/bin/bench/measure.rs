//! Taking samples, and printing rows.

use std::fmt;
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

/// Samples of one time, in milliseconds and in rising order.
#[derive(Clone)]
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn single(ms: f64) -> Self {
        Self(vec![ms])
    }

    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

/// The median, and the lowest and highest.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = usize::from(self.median() < 20.0);
        write!(f, "{:.digits$} ms", self.median())?;
        match self.0[..] {
            [lowest, .., highest] => write!(f, " ({lowest:.digits$}–{highest:.digits$})"),
            _ => Ok(()),
        }
    }
}

/// Each round measures every figure once, so drift in the machine touches them all alike.
pub(crate) fn sample<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> [f64; N],
) -> [Samples; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|figure| {
        let mut samples: Vec<f64> = rounds.iter().map(|round| round[figure]).collect();
        samples.sort_by(f64::total_cmp);
        Samples(samples)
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

pub(crate) fn row(work: &str, ours: &Samples, baseline: (&str, &Samples), target: Option<Target>) {
    let (name, theirs) = baseline;
    let verdict = target.map(|Target { times, plus_ms }| {
        let plus = if plus_ms > 0.0 { format!(" + {plus_ms} ms") } else { String::new() };
        let limit = if times > 0.0 { format!("{times}×{plus}") } else { format!("{plus_ms} ms") };
        (format!("≤ {limit}"), ours.median() <= theirs.median() * times + plus_ms)
    });
    let ratio = format!("{:.2}", ours.median() / theirs.median());
    print_row([work, &ours.to_string(), &format!("{name}: {theirs}"), &ratio], verdict);
}

pub(crate) fn print_row(cells: [&str; 4], verdict: Option<(String, bool)>) {
    let (target, met) =
        verdict.map_or_else(Default::default, |(t, met)| (t, if met { "yes" } else { "**no**" }));
    println!("| {} | {target} | {met} |", cells.join(" | "));
}
