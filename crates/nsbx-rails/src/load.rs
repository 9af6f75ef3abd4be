//! Ticks, reads and writes from several threads, with counts and memory sampled throughout.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nsbx_core::{Client, Counts, Fork, Profile, Reporter, Result};

use crate::reads::Read;
use crate::writes::Written;

const READERS: usize = 2;
const WRITES: u32 = 60;

/// A daemon that closes each connection would use up the machine's ports without these pauses.
const READ_PAUSE: Duration = Duration::from_millis(10);
const TICK_PAUSE: Duration = Duration::from_millis(20);
const COUNT_PAUSE: Duration = Duration::from_millis(20);
const MEMORY_PAUSE: Duration = Duration::from_millis(100);

/// On a busy machine a short load runs over, by at most `OVERTIME`, to fit these ticks and the
/// writes in.
const FEWEST_TICKS: u64 = 10;
const OVERTIME: Duration = Duration::from_secs(5);
const SLOW_READ: Duration = Duration::from_millis(200);

/// The share of requests that may fail, on top of twice the stock binary's share.
const TOLERATED_FAILURES: f64 = 0.01;

/// How one kind of request fared.
#[derive(Default)]
pub(crate) struct Tally {
    answered: AtomicU64,
    failed: AtomicU64,
    first_failure: OnceLock<String>,
}

impl Tally {
    pub(crate) fn record<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            self.first_failure.get_or_init(|| error.describe());
        }
        if result.is_ok() { &self.answered } else { &self.failed }.fetch_add(1, Relaxed);
        result.ok()
    }

    pub(crate) fn answered(&self) -> u64 {
        self.answered.load(Relaxed)
    }

    pub(crate) fn failed(&self) -> u64 {
        self.failed.load(Relaxed)
    }

    pub(crate) fn sent(&self) -> u64 {
        self.answered() + self.failed()
    }

    fn failed_share(&self) -> f64 {
        self.failed() as f64 / self.sent().max(1) as f64
    }

    /// What is wrong, if more of these requests failed than the stock binary's share explains.
    pub(crate) fn excess_failures(&self, noun: &str, stock: Option<&Self>) -> Option<String> {
        let allowed = TOLERATED_FAILURES + 2.0 * stock.map_or(0.0, Self::failed_share);
        (self.failed_share() > allowed).then(|| {
            let (failed, sent) = (self.failed(), self.sent());
            format!("{failed} of {sent} {noun} failed, first: {}", self.first_failure())
        })
    }

    pub(crate) fn first_failure(&self) -> &str {
        self.first_failure.get().map_or("none was sent", String::as_str)
    }
}

/// The requests of one load.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) ticks: Tally,
    pub(crate) reads: Tally,
    pub(crate) writes: Tally,
    pub(crate) samples: Tally,
}

/// What was seen during one load.
pub(crate) struct Load {
    pub(crate) traffic: Traffic,
    pub(crate) lowest: Option<Counts>,
    pub(crate) peak_memory: Option<u64>,
    pub(crate) written: Vec<Written>,
    /// The median time of those.
    pub(crate) write_time: Duration,
    /// Whether some write could not be read at once.
    pub(crate) has_lagged: bool,
    /// Whether it was ever seen to leave a request unanswered.
    pub(crate) has_hung: bool,
}

/// A load to apply.
pub(crate) struct LoadSpec<'a> {
    pub(crate) length: Duration,
    pub(crate) reads: &'a [Read],
    pub(crate) profile: &'a Profile,
    pub(crate) reporter: &'a Reporter,
}

struct Running<'a> {
    spec: &'a LoadSpec<'a>,
    client: Client,
    start: Instant,
    is_over: AtomicBool,
    has_hung: AtomicBool,
    traffic: Traffic,
    lowest: Mutex<Option<Counts>>,
}

impl LoadSpec<'_> {
    /// Ends early if the daemon dies.
    pub(crate) fn apply(&self, fork: &mut Fork) -> Result<Load> {
        let running = Running {
            spec: self,
            client: fork.client()?,
            start: Instant::now(),
            is_over: AtomicBool::new(false),
            has_hung: AtomicBool::new(false),
            traffic: Traffic::default(),
            lowest: Mutex::new(None),
        };
        let (peak_memory, (writes, has_lagged)) = thread::scope(|scope| {
            let running = &running;
            scope.spawn(|| running.sample_counts());
            scope.spawn(|| running.tick());
            for reader in 0..READERS {
                scope.spawn(move || running.read(reader));
            }
            let writer = scope.spawn(|| running.write());
            let peak_memory = running.watch(fork, || writer.is_finished());
            (peak_memory, writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        self.reporter.proceed()?;
        let lowest = running.lowest.into_inner().unwrap_or_else(PoisonError::into_inner);
        let has_hung = running.has_hung.into_inner() || running.client.has_hung();
        let (written, mut times): (_, Vec<Duration>) = writes.into_iter().unzip();
        times.sort();
        let write_time = times.get(times.len() / 2).copied().unwrap_or_default();
        let traffic = running.traffic;
        Ok(Load { traffic, lowest, peak_memory, written, write_time, has_lagged, has_hung })
    }
}

impl Running<'_> {
    fn goes_on(&self) -> bool {
        !self.is_over.load(Relaxed)
    }

    fn has_tick(&self) -> bool {
        self.spec.profile.spec().api.tick.is_declared()
    }

    fn sample_counts(&self) {
        while self.goes_on() {
            if let Some(now) = self.traffic.samples.record(self.client.counts()) {
                let mut lowest = self.lowest.lock().unwrap_or_else(PoisonError::into_inner);
                *lowest = Some(now.lowest(lowest.as_ref().unwrap_or(&now)));
            }
            sleep(COUNT_PAUSE);
        }
    }

    fn tick(&self) {
        while self.has_tick() && self.goes_on() {
            self.traffic.ticks.record(self.client.tick());
            sleep(TICK_PAUSE);
        }
    }

    fn read(&self, reader: usize) {
        let reads = self.spec.reads.iter().cycle().skip(reader * self.spec.reads.len() / READERS);
        for read in reads.take_while(|_| self.goes_on()) {
            let sent = Instant::now();
            self.traffic.reads.record(read.send(&self.client));
            self.has_hung.fetch_or(self.client.has_hung(), Relaxed);
            // In overtime, slow reads would keep the ticks and writes that it is for waiting.
            if self.start.elapsed() > self.spec.length && sent.elapsed() > SLOW_READ {
                return;
            }
            sleep(READ_PAUSE);
        }
    }

    /// Writes raise the counts and so could hide a loss: they wait for the second half.
    fn write(&self) -> (Vec<(Written, Duration)>, bool) {
        let half = self.spec.length / 2;
        let needs_ticks = || self.has_tick() && self.traffic.ticks.sent() < FEWEST_TICKS;
        while self.goes_on()
            && self.start.elapsed() < half + if needs_ticks() { OVERTIME } else { Duration::ZERO }
        {
            sleep(READ_PAUSE);
        }
        let (mut written, mut has_lagged, began) = (Vec::new(), false, Instant::now());
        let wanted = if self.spec.profile.spec().api.write.is_declared() { WRITES } else { 0 };
        for number in (0..wanted).take_while(|_| self.goes_on()) {
            sleep((half * number / WRITES).saturating_sub(began.elapsed()));
            let sent = Instant::now();
            if let Some(write) = self.traffic.writes.record(Written::send(&self.client)) {
                let took = sent.elapsed();
                has_lagged |= matches!(self.client.fetch(&write.id), Ok(None));
                written.push((write, took));
            }
        }
        (written, has_lagged)
    }

    /// Samples memory until it is time to end the load, and ends it.
    fn watch(&self, fork: &mut Fork, has_written: impl Fn() -> bool) -> Option<u64> {
        let LoadSpec { length, reporter, .. } = *self.spec;
        let mut peak = None;
        while fork.is_running() && !reporter.is_cancelled() {
            peak = peak.max(fork.peak_memory());
            let spent = self.start.elapsed();
            let is_worth_overtime = !has_written() && !self.client.has_hung();
            if spent >= length + if is_worth_overtime { OVERTIME * 2 } else { Duration::ZERO } {
                break;
            }
            reporter.progress(spent.min(length).as_millis() as u64, length.as_millis() as u64);
            sleep(MEMORY_PAUSE);
        }
        self.is_over.store(true, Relaxed);
        if reporter.is_cancelled() {
            // This frees any thread that waits for a reply. Dropping the fork tries again.
            let _ = fork.kill();
        }
        peak
    }
}
