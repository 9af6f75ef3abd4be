//! One daemon's stress run: boot, load, a clean restart, SIGKILL and another restart, and then
//! a rewrite of its files.
//!
//! This only measures. The checks judge. All is measured on the spot, so no copy of the store is kept.

use std::time::{Duration, Instant};

use camino::Utf8Path;
use nsbx_core::items::{Items, ReadOptions};
use nsbx_core::supervise::poll_until;
use nsbx_core::{Client, Counts, Fork, Result, Stopped};

use crate::failure::{Stage, catch, require_alive};
use crate::load::{Load, LoadSpec, Tally};
use crate::observation::{Observation, increase};
use crate::syncs::Syncs;
use crate::writes::{self, KeptField, ReadBack, Written};

/// The writes that come straight before SIGKILL.
const LAST_WRITES: usize = 20;

/// How long an acknowledged write may take to become readable.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_WITH_A_QUEUE: Duration = Duration::from_secs(30);

/// A daemon may rewrite its files after it has answered. It is done once they are still for so long.
const STILLNESS: Duration = Duration::from_millis(300);
const COMPACT_TIMEOUT: Duration = Duration::from_secs(600);
const LONGEST_REWRITE: Duration = Duration::from_secs(30);

/// Each stage, or the failure that it or an earlier one met.
pub(crate) struct StressRun {
    pub(crate) booted: Observation,
    pub(crate) loaded: Stage<Loaded>,
    pub(crate) stopped: Stage<CleanStop>,
    pub(crate) restarted: Stage<Restarted>,
    pub(crate) killed: Stage<Killed>,
    pub(crate) recovered: Stage<Recovered>,
    /// After `api.compact` and a clean stop.
    pub(crate) compacted: Stage<TakenOver>,
    /// The longest that any answer took, if every request of the load was answered.
    pub(crate) slowest_answer: Option<Duration>,
}

pub(crate) struct Loaded {
    pub(crate) load: Load,
    /// Whether writes are acknowledged first and applied later.
    pub(crate) queues: bool,
    /// The writes that could not be read even before the stop.
    pub(crate) lost: Vec<String>,
    pub(crate) observation: Observation,
}

/// What the stock binary found on a copy of the files that were left, if it was asked to look.
pub(crate) type TakenOver = Option<Stage<Takeover>>;

pub(crate) struct Takeover {
    pub(crate) observation: Observation,
    /// The writes that it cannot read.
    pub(crate) lost: Vec<String>,
    pub(crate) items: Option<Items>,
}

pub(crate) struct CleanStop {
    pub(crate) how: Stopped,
    pub(crate) taken_over: TakenOver,
}

pub(crate) struct Restarted {
    pub(crate) observation: Observation,
    pub(crate) lost: Vec<String>,
    pub(crate) kept_fields: Vec<KeptField>,
    pub(crate) peak_memory: Option<u64>,
    pub(crate) items: Option<Stage<Items>>,
}

pub(crate) struct Killed {
    /// How the writes after the restart fared, those in `syncs` among them.
    pub(crate) attempts: Tally,
    pub(crate) syncs: Syncs,
    pub(crate) written: Vec<Written>,
    pub(crate) taken_over: TakenOver,
}

pub(crate) struct Recovered {
    pub(crate) observation: Observation,
    /// Of the writes made under load.
    pub(crate) lost: Vec<String>,
    /// Of those made straight before SIGKILL.
    pub(crate) lost_last: Vec<String>,
}

/// How to do one stress run.
pub(crate) struct StressSpec<'a> {
    /// What progress messages call the daemon.
    pub(crate) subject: &'a str,
    pub(crate) load_spec: LoadSpec<'a>,
    pub(crate) grace: Duration,
    /// Whether the stock binary queues writes, if that is known.
    pub(crate) queues: Option<bool>,
    /// What each write must have besides its content.
    pub(crate) kept_fields: Vec<KeptField>,
    /// The binary to boot on the files that each stop leaves.
    pub(crate) takes_over: Option<&'a Utf8Path>,
    /// Whether to read every item after the restart, and in each takeover.
    pub(crate) reads_items: bool,
    pub(crate) read_options: ReadOptions<'a>,
    pub(crate) watches_syncs: bool,
}

impl StressRun {
    /// Each observation that was made, and when.
    pub(crate) fn observations(&self) -> impl Iterator<Item = (&'static str, &Observation)> {
        let all = [
            ("at boot", Ok(&self.booted)),
            ("after load", self.loaded.as_ref().map(|it| &it.observation)),
            ("after restart", self.restarted.as_ref().map(|it| &it.observation)),
            ("after SIGKILL", self.recovered.as_ref().map(|it| &it.observation)),
        ];
        all.into_iter().filter_map(|(when, observation)| Some((when, observation.ok()?)))
    }

    /// The items after the restart, if they could be read.
    pub(crate) fn items(&self) -> Option<&Items> {
        self.restarted.as_ref().ok()?.items.as_ref()?.as_ref().ok()
    }

    /// The ids of all that the run wrote.
    pub(crate) fn written(&self) -> impl Iterator<Item = &str> {
        let last = self.killed.iter().flat_map(|it| it.written.iter().chain(&it.syncs.written));
        self.loaded.iter().flat_map(|it| &it.load.written).chain(last).map(|it| &*it.id)
    }
}

impl StressSpec<'_> {
    /// `fork` must have just been started.
    pub(crate) fn run(&self, mut fork: Fork) -> Result<StressRun> {
        let (client, booted) = (fork.client()?, self.observation(&fork)?);
        let loaded = catch(self.load(&mut fork, &booted))?;
        let (written, queues) =
            loaded.as_ref().map_or((&[][..], false), |it| (&it.load.written, it.queues));
        let stopped = after(&loaded, |_| self.stop(&mut fork, written))?;
        let restarted = after(&stopped, |_| self.restart(&mut fork, written))?;
        let killed = after(&restarted, |_| self.kill(&mut fork, written, queues))?;
        let recovered = after(&killed, |last| self.recover(&mut fork, written, &last.written))?;
        let all = [written, killed.as_ref().map_or(&[], |last| &last.written)].concat();
        let compacted = after(&recovered, |_| self.compact(&mut fork, &all))?;
        let is_answering = loaded.as_ref().is_ok_and(|it| !it.load.has_hung);
        let slowest_answer = is_answering.then(|| client.slowest_answer());
        Ok(StressRun {
            booted,
            loaded,
            stopped,
            restarted,
            killed,
            recovered,
            compacted,
            slowest_answer,
        })
    }

    fn load(&self, fork: &mut Fork, booted: &Observation) -> Result<Loaded> {
        self.step("loading")?;
        let mut load = self.load_spec.apply(fork)?;
        require_alive(fork, "under load")?;
        let (client, queues) = (fork.client()?, self.queues.unwrap_or(load.has_lagged));
        if client.has_hung() {
            // One that has stopped answering would only keep every later stage waiting.
            client.counts()?;
        }
        let lost = self.lost(&client, &load.written, queues);
        require_alive(fork, "after the load")?;
        let lost = lost?;
        let readable = load.written.len() - lost.len();
        if let (true, Ok(before)) = (queues, booted.counts()) {
            self.let_counts_catch_up(&client, before, readable as u64)?;
        }
        let observation = self.observation(fork)?;
        load.peak_memory = load.peak_memory.max(fork.peak_memory());
        Ok(Loaded { load, queues: queues && readable > 0, lost, observation })
    }

    /// A daemon with a queue may count an item a little after it begins to serve it.
    fn let_counts_catch_up(&self, client: &Client, before: &Counts, writes: u64) -> Result<()> {
        let has_them = |now: Counts| increase(before, &now).iter().any(|(_, rise)| rise >= writes);
        let caught_up = poll_until(PATIENCE_WITH_A_QUEUE, || {
            self.load_spec.reporter.proceed()?;
            Ok(client.counts().map_or(true, has_them).then_some(()))
        });
        caught_up.map(drop)
    }

    fn stop(&self, fork: &mut Fork, written: &[Written]) -> Result<CleanStop> {
        self.step("restarting")?;
        require_alive(fork, "after the load")?;
        Ok(CleanStop { how: fork.stop(self.grace)?, taken_over: self.take_over(fork, written)? })
    }

    fn restart(&self, fork: &mut Fork, written: &[Written]) -> Result<Restarted> {
        let client = fork.start()?;
        let (observation, lost) = (self.observation(fork)?, self.lost(&client, written, false)?);
        let kept_fields = self.read_back(&client).kept_fields(written);
        let peak_memory = fork.peak_memory();
        let read = || {
            fork.items(self.read_options)
                .or_else(|it| require_alive(fork, "while it was being read").and(Err(it)))
        };
        let items = self.reads_items.then(|| catch(read())).transpose()?;
        Ok(Restarted { observation, lost, kept_fields, peak_memory, items })
    }

    fn kill(&self, fork: &mut Fork, early: &[Written], queues: bool) -> Result<Killed> {
        self.step("killing")?;
        let (client, attempts) = (fork.client()?, Tally::default());
        let can_write = self.load_spec.profile.spec().api.write.is_declared();
        let syncs = if self.watches_syncs && can_write {
            Syncs::watch(&client, &fork.data_dir(), &attempts)
        } else {
            Syncs::default()
        };
        let wanted = if can_write { LAST_WRITES } else { 0 };
        let written = writes::series(wanted, &client, &attempts, || Written::send(&client));
        // Whether a write that is still queued survives is luck, for any binary.
        if queues {
            self.lost(&client, &written, queues)?;
        }
        require_alive(fork, "after its restart")?;
        fork.kill()?;
        let taken_over = self.take_over(fork, &[early, &written].concat())?;
        Ok(Killed { attempts, syncs, written, taken_over })
    }

    fn compact(&self, fork: &mut Fork, written: &[Written]) -> Result<TakenOver> {
        if self.takes_over.is_none() || !self.load_spec.profile.spec().api.compact.is_declared() {
            return Ok(None);
        }
        self.step("compacting")?;
        fork.client()?.with_timeout(COMPACT_TIMEOUT).compact()?;
        let (mut last, mut since) = (None, Instant::now());
        poll_until(LONGEST_REWRITE, || {
            self.load_spec.reporter.proceed()?;
            let now = nsbx_snapshot::stamp(&fork.data_dir()).ok();
            if now != last {
                (last, since) = (now, Instant::now());
            }
            Ok((since.elapsed() >= STILLNESS).then_some(()))
        })?;
        require_alive(fork, "as it rewrote its files")?;
        fork.stop(self.grace)?;
        self.take_over(fork, written)
    }

    fn recover(&self, fork: &mut Fork, early: &[Written], last: &[Written]) -> Result<Recovered> {
        let client = fork.start()?;
        Ok(Recovered {
            observation: self.observation(fork)?,
            lost: self.lost(&client, early, false)?,
            lost_last: self.lost(&client, last, false)?,
        })
    }

    fn observation(&self, fork: &Fork) -> Result<Observation> {
        let observation = Observation::take(&fork.client()?, self.load_spec.profile);
        require_alive(fork, "while it was being read").map(|()| observation)
    }

    fn lost(&self, client: &Client, writes: &[Written], queued: bool) -> Result<Vec<String>> {
        let patience = if queued { PATIENCE_WITH_A_QUEUE } else { PATIENCE };
        self.read_back(client).lost(writes, patience)
    }

    fn read_back<'r>(&'r self, client: &'r Client) -> ReadBack<'r> {
        let LoadSpec { profile, reporter, .. } = self.load_spec;
        ReadBack { client, profile, reporter, kept_fields: &self.kept_fields }
    }

    fn take_over(&self, stopped: &Fork, written: &[Written]) -> Result<TakenOver> {
        let Some(binary) = self.takes_over else { return Ok(None) };
        let mut fork = stopped.duplicate()?;
        fork.set_binary(binary);
        let mut look = || -> Result<_> {
            let client = fork.start()?;
            Ok(Takeover {
                observation: Observation::take(&client, self.load_spec.profile),
                lost: self.lost(&client, written, false)?,
                items: self.reads_items.then(|| fork.items(ReadOptions::default())).transpose()?,
            })
        };
        catch(look()).map(Some)
    }

    fn step(&self, verb: &str) -> Result<()> {
        self.load_spec.reporter.step(&format!("{verb} {}", self.subject))
    }
}

fn after<A, B>(earlier: &Stage<A>, stage: impl FnOnce(&A) -> Result<B>) -> Result<Stage<B>> {
    match earlier {
        Ok(earlier) => catch(stage(earlier)),
        Err(failure) => Ok(Err(failure.clone())),
    }
}
