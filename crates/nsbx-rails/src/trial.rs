//! What the checks of one run work on.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::{Program, Spares};
use nsbx_core::items::{Items, ReadOptions};
use nsbx_core::live::Live;
use nsbx_core::{
    Baseline, Client, Counts, Digest, Error, ErrorKind, Fork, Profile, Reporter, Result, Sandbox,
    Scratch, files,
};
use nsbx_snapshot::Inventory;

use crate::accept::Accepted;
use crate::checks::{content, durability, rollback};
use crate::failure::{
    CheckError, Failure, Measured, Stage, catch, completed, inconclusive, of_stock, require_alive,
};
use crate::load::LoadSpec;
use crate::observation::Observation;
use crate::reads::Read;
use crate::stores::Stores;
use crate::stress::{StressRun, StressSpec};
use crate::{Migration, data, limits};

/// The stock binary's load only has to show what it does with writes.
const LONGEST_STOCK_LOAD: Duration = Duration::from_secs(1);

/// The most copies of the store that the built-in rails hold at once: the run's data and two forks,
/// or the three forks of a replay, which comes before the data is copied.
const MOST_FORKS: u64 = 3;

/// One run's own copies of the candidate and of the data, and the stock binary to compare them
/// with. Each fork that it gives is the caller's own, and is removed when it is dropped.
pub struct Trial<'a> {
    sandbox: &'a Sandbox,
    pub(crate) accepted: &'a Accepted,
    /// The commit that stands in for the sandbox's own binary and data, in a bisection.
    pub(crate) commit: Option<&'a BuiltCommit<'a>>,
    /// The names of the checks that will measure something.
    running: &'a [&'a str],
    baseline: Baseline,
    pub(crate) reads: Vec<Read>,
    grace: Duration,
    pub(crate) candidate: Binary,
    pub(crate) stock: Binary,
    /// The present data. It is never started, only duplicated.
    data: OnceCell<Fork>,
    data_sha256: OnceCell<Digest>,
    /// The migration that made that data from the snapshot, if one did.
    pub(crate) migration: OnceCell<Migration>,
    /// A daemon that never gets ready is waited for only once.
    failed_boot: OnceCell<Failure>,
    stress: OnceCell<Stage<StressRun>>,
    stock_stress: OnceCell<Stage<StressRun>>,
    control_stress: OnceCell<Stage<StressRun>>,
    snapshot_boot: OnceCell<Stage<Observation>>,
    pub(crate) stores: Stores,
    /// The candidate and the stock binary, kept until their room is needed for another fork.
    idle: RefCell<Option<Stage<Arc<[Fork; 2]>>>>,
    /// The longest that the stock binary took to answer in its stress run.
    slowest_stock_answer: Cell<Option<Duration>>,
    _spares: Arc<Spares>,
}

/// A private copy of a binary, so that its digest is that of the bytes which run. A program of several
/// files runs where it is, so it is looked at again afterwards.
pub(crate) struct Binary {
    pub(crate) path: Utf8PathBuf,
    pub(crate) sha256: Digest,
    pub(crate) gaps: Vec<String>,
    stamp: Option<String>,
    _scratch: Scratch,
}

/// A commit's binary, which is tried on the snapshot.
pub(crate) struct BuiltCommit<'a> {
    pub(crate) binary: Utf8PathBuf,
    pub(crate) repo: &'a Utf8Path,
    pub(crate) id: &'a str,
}

/// Two daemons on the snapshot, which no load or write has touched.
pub(crate) struct IdlePair {
    pub(crate) candidate: Client,
    pub(crate) stock: Client,
}

impl Binary {
    fn copy(sandbox: &Sandbox, binary: &Utf8Path) -> Result<Self> {
        let scratch = sandbox.scratch()?;
        let path = scratch.path().join("bin").join(&sandbox.manifest().binary_name);
        files::make_dir(files::parent(&path))?;
        files::copy_with_mode(binary, &path, 0o500)?;
        let program = Program::held_in(&path)?;
        let stamp = (!program.is_one_file()).then(|| program.stamp()).transpose()?;
        Ok(Self { sha256: program.digest()?, gaps: program.gaps(), path, stamp, _scratch: scratch })
    }

    pub(crate) fn require_unchanged(&self) -> Result<()> {
        let Some(stamp) = &self.stamp else { return Ok(()) };
        let program = Program::held_in(&self.path)?;
        if program.stamp()? == *stamp || program.digest()? == self.sha256 {
            return Ok(());
        }
        let message =
            format!("the files of {} changed while it was being validated", program.entry());
        Err(Error::new(ErrorKind::Damaged, message).with_hint(
            "validate it again; if it writes among its code, list only the code in `live.code`",
        ))
    }
}

impl<'a> Trial<'a> {
    pub(crate) fn require_room(sandbox: &Sandbox) -> Result<()> {
        sandbox.require_room_for_forks(MOST_FORKS, "a validation")
    }

    pub(crate) fn new(
        sandbox: &'a Sandbox,
        accepted: &'a Accepted,
        running: &'a [&'a str],
        commit: Option<&'a BuiltCommit<'a>>,
    ) -> Result<Self> {
        let stock_path = sandbox.stock_binary_path();
        let stock = Binary::copy(sandbox, &stock_path)?;
        if stock.sha256 != sandbox.manifest().stock_sha256 {
            let stock_path = Program::held_in(&stock_path)?.entry().to_owned();
            let message = format!("{stock_path} is no longer the binary that live ran");
            return Err(Error::new(ErrorKind::Damaged, message)
                .with_hint("make a new sandbox from live; this one's own data is not affected"));
        }
        let binary = commit.map_or_else(|| sandbox.binary_path(), |commit| commit.binary.clone());
        let candidate = Binary::copy(sandbox, &binary)?;
        let baseline = sandbox.baseline()?;
        let live = Live::discover(sandbox.profile(), sandbox.settings());
        Ok(Self {
            reads: Read::all(&baseline, sandbox.profile()),
            grace: live.unwrap_or_else(|_| sandbox.live()).stop_grace(),
            sandbox,
            accepted,
            commit,
            running,
            baseline,
            candidate,
            stock,
            data: OnceCell::new(),
            data_sha256: OnceCell::new(),
            migration: OnceCell::new(),
            failed_boot: OnceCell::new(),
            stress: OnceCell::new(),
            stock_stress: OnceCell::new(),
            control_stress: OnceCell::new(),
            snapshot_boot: OnceCell::new(),
            stores: Stores::default(),
            idle: RefCell::new(None),
            slowest_stock_answer: Cell::new(None),
            _spares: sandbox.reusing_forks(),
        })
    }

    /// The sandbox that is being validated. A check should leave it as it is.
    pub fn sandbox(&self) -> &Sandbox {
        self.sandbox
    }

    /// What the stock binary answered on the snapshot.
    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    /// Where to report progress. A long check should also ask it whether to go on.
    pub fn reporter(&self) -> &Reporter {
        self.sandbox.reporter()
    }

    /// Whether the user has accepted a difference in this part of the check called `check`.
    pub fn accepts(&self, check: &str, part: &str) -> bool {
        self.accepted.covers(check, part)
    }

    /// The time that live's manager allows between SIGTERM and SIGKILL.
    pub fn stop_grace(&self) -> Duration {
        self.grace
    }

    /// The run's copy of the candidate, for [`Fork::set_binary`].
    pub fn candidate_binary(&self) -> &Utf8Path {
        &self.candidate.path
    }

    /// The run's copy of the stock binary, for [`Fork::set_binary`].
    pub fn stock_binary(&self) -> &Utf8Path {
        &self.stock.path
    }

    /// Starts the candidate on a new fork of the sandbox's data.
    pub fn start_candidate(&self) -> Result<Fork> {
        Ok(self.boot_candidate(|| self.data()?.duplicate())?)
    }

    /// Starts the stock binary on a new fork of the snapshot.
    pub fn start_stock(&self) -> Result<Fork> {
        Ok(self.stock_fork()?)
    }

    /// Starts the candidate on a new fork of the snapshot.
    pub fn start_candidate_on_snapshot(&self) -> Result<Fork> {
        Ok(self.candidate_on_snapshot()?)
    }

    /// A new fork of the sandbox's data, on which the candidate has had a load like the rails' and then
    /// a clean stop. It is not running.
    pub fn fork_after_load(&self) -> Result<Fork> {
        let mut fork = self.start_candidate()?;
        self.stress_spec("the candidate", Duration::MAX).load_spec.apply(&mut fork)?;
        require_alive(&fork, "under load")?;
        fork.stop(self.grace).map(|_| fork)
    }

    pub(crate) fn candidate_on_snapshot(&self) -> Measured<Fork> {
        self.boot_candidate(|| self.sandbox.fork_origin())
    }

    pub(crate) fn stock_fork(&self) -> Measured<Fork> {
        self.release_idle_pair();
        let mut fork = self.sandbox.fork_origin()?;
        fork.set_binary(&self.stock.path);
        fork.start().map_err(of_stock)?;
        Ok(fork)
    }

    fn boot_candidate(&self, fork: impl FnOnce() -> Result<Fork>) -> Measured<Fork> {
        if let Some(failure) = self.failed_boot.get() {
            return Err(CheckError::Failure(failure.clone()));
        }
        self.release_idle_pair();
        let mut fork = fork()?;
        fork.set_binary(&self.candidate.path);
        let fits_stock = self.baseline.counts.get().is_ok()
            && self.baseline.probes.iter().all(|probe| probe.first_ids().is_some());
        if fits_stock && self.candidate.sha256 != self.stock.sha256 {
            fork.blame_binary();
        }
        match catch(fork.start())? {
            Ok(_) => Ok(fork),
            Err(failure) => {
                Err(CheckError::Failure(self.failed_boot.get_or_init(|| failure).clone()))
            }
        }
    }

    /// For a candidate that gets only requests which the stock binary has been seen to answer.
    fn impatient(&self, mut fork: Fork) -> Fork {
        let load = self.sandbox.settings().load;
        fork.set_request_limit(limits::on_candidate(load, self.slowest_stock_answer.get()));
        fork
    }

    /// A pair that failed to boot is remembered, so that it is waited for only once.
    fn release_idle_pair(&self) {
        self.idle.borrow_mut().take_if(|pair| pair.is_ok());
    }

    /// The sandbox's data may hold the user's own edits, so only the snapshot has one right answer.
    pub(crate) fn snapshot_boot(&self) -> Measured<&Observation> {
        completed(once(&self.snapshot_boot, || {
            let fork = self.candidate_on_snapshot()?;
            let observation = Observation::take(&fork.client()?, self.profile());
            require_alive(&fork, "on the snapshot")?;
            Ok(observation)
        })?)
    }

    /// How long a rail may go on repeating requests only to be surer.
    pub(crate) fn repeat_budget(&self) -> Duration {
        limits::on_repeats(self.sandbox.settings().load)
    }

    pub(crate) fn profile(&self) -> &Profile {
        self.sandbox.profile()
    }

    /// Whether the check called `name` will measure something in this run.
    pub(crate) fn runs(&self, name: &str) -> bool {
        self.running.contains(&name)
    }

    /// Whether the profile lists items, and does not say that they cannot be compared.
    pub(crate) fn compares_items(&self) -> bool {
        let spec = self.profile().spec();
        spec.api.list.is_declared()
            && spec.checks.skip.get(content::NAME).is_none_or(String::is_empty)
    }

    /// The run's data, which is copied when it is first needed.
    pub(crate) fn data(&self) -> Result<&Fork> {
        if let Some(data) = self.data.get() {
            return Ok(data);
        }
        self.reporter().step("forking the sandbox")?;
        let data =
            if self.commit.is_some() { self.sandbox.fork_origin() } else { self.sandbox.fork() }?;
        Ok(self.data.get_or_init(|| data))
    }

    /// Makes a migrated store the run's data. No check may have used the data yet.
    pub(crate) fn use_migrated(&self, data: Fork, migration: Migration) {
        self.data.get_or_init(|| data);
        self.migration.get_or_init(|| migration);
    }

    pub(crate) fn data_sha256(&self) -> Result<Digest> {
        if let Some(digest) = self.data_sha256.get() {
            return Ok(*digest);
        }
        let digest = data::digest(
            self.profile(),
            &Inventory::of(&self.data()?.data_dir(), self.reporter())?,
        )?;
        Ok(*self.data_sha256.get_or_init(|| digest))
    }

    /// Whether the run's data has other files than the snapshot.
    pub(crate) fn has_edits(&self) -> Result<bool> {
        Ok(self.data_sha256()? != data::digest(self.profile(), &self.sandbox.manifest().files)?)
    }

    pub(crate) fn baseline_counts(&self) -> Measured<&Counts> {
        match self.baseline.counts.get() {
            Ok(counts) if counts.iter().any(|(_, count)| count > 0) => Ok(counts),
            Ok(counts) => Err(inconclusive(format!("the baseline is empty: {counts}"), None)),
            Err(reason) => Err(inconclusive(format!("the baseline has no counts: {reason}"), None)),
        }
    }

    /// The sandbox's own counts when it was forked, if they are known.
    pub fn sandbox_counts(&self) -> Option<&Counts> {
        self.data.get()?.source_counts()
    }

    /// The candidate's stress run, which happens when a check first asks for it.
    pub(crate) fn stress(&self) -> Measured<&StressRun> {
        completed(once(&self.stress, || {
            Ok(self.full_spec("the candidate")?.run(
                self.boot_candidate(|| self.data()?.duplicate().map(|it| self.impatient(it)))?,
            )?)
        })?)
    }

    /// The stock binary's run under the candidate's whole load. It is made only to confirm a fault.
    pub(crate) fn control_stress(&self) -> Measured<&StressRun> {
        let run = || Ok(self.full_spec("the stock binary again")?.run(self.stock_fork()?)?);
        completed(once(&self.control_stress, run)?)
    }

    fn full_spec<'r>(&'r self, subject: &'r str) -> Result<StressSpec<'r>> {
        let stock = self.stock_stress()?;
        let restarted = stock.and_then(|stock| stock.restarted.as_ref().ok());
        let kept_fields = restarted.into_iter().flat_map(|it| &it.kept_fields);
        let is_accepted = |name: &str| self.accepted.names(content::NAME, name);
        Ok(StressSpec {
            queues: stock.and_then(|stock| Some(stock.loaded.as_ref().ok()?.queues)),
            kept_fields: kept_fields.filter(|it| !is_accepted(&it.name)).cloned().collect(),
            takes_over: self.runs(rollback::NAME).then_some(&self.stock.path),
            ..self.stress_spec(subject, Duration::MAX)
        })
    }

    /// The stock binary's stress run, if it booted. The candidate may do what the stock binary did.
    pub(crate) fn stock_stress(&self) -> Result<Option<&StressRun>> {
        let spec = self.stress_spec("the stock binary", LONGEST_STOCK_LOAD);
        let run = || Ok(spec.run(self.stock_fork()?)?);
        let run = once(&self.stock_stress, run)?.as_ref().ok();
        self.slowest_stock_answer.set(run.and_then(|run| run.slowest_answer));
        Ok(run)
    }

    fn stress_spec<'r>(&'r self, subject: &'r str, longest: Duration) -> StressSpec<'r> {
        let length = self.sandbox.settings().load.min(longest);
        let (profile, reporter) = (self.profile(), self.reporter());
        let spec = LoadSpec { length, reads: &self.reads, profile, reporter };
        StressSpec {
            subject,
            load_spec: spec,
            grace: self.grace,
            queues: None,
            kept_fields: Vec::new(),
            takes_over: None,
            reads_items: self.compares_items()
                && (self.runs(content::NAME) || self.runs(rollback::NAME)),
            read_options: self.read_options(),
            watches_syncs: self.runs(durability::NAME),
        }
    }

    /// Once the stock binary's lists have been read, they show how long a list can be.
    pub(crate) fn read_options(&self) -> ReadOptions<'static> {
        let stock = self.stock_stress.get().and_then(|run| run.as_ref().ok()?.items());
        let mut options = ReadOptions::default();
        // A migration may add any number of items.
        let stock = stock.or(self.stores.known_stock()).filter(|_| self.migration.get().is_none());
        options.usual_steps = stock.map(Items::steps);
        options
    }

    /// Gives `compare` two daemons that have had no load. If the candidate dies, that is what is reported.
    pub(crate) fn with_idle_pair<T>(
        &self,
        compare: impl FnOnce(&IdlePair) -> Measured<T>,
    ) -> Measured<T> {
        let start = || -> Measured<_> {
            Ok(Arc::new([
                self.boot_candidate(|| self.sandbox.fork_origin().map(|it| self.impatient(it)))?,
                self.stock_fork()?,
            ]))
        };
        let pair = self.idle.take().map_or_else(|| catch(start()), Ok)?;
        self.idle.replace(Some(pair.clone()));
        let [candidate, stock] = &**completed(&pair)?;
        let found = compare(&IdlePair { candidate: candidate.client()?, stock: stock.client()? });
        self.reporter().proceed()?;
        require_alive(candidate, "while it was being read")?;
        // The next rail would only wait for the same request again.
        if let (Err(CheckError::Failure(failure)), true) = (&found, candidate.client()?.has_hung())
        {
            self.idle.replace(Some(Err(failure.clone())));
        }
        found
    }
}

pub(crate) fn once<T>(
    cell: &OnceCell<Stage<T>>,
    measure: impl FnOnce() -> Measured<T>,
) -> Result<&Stage<T>> {
    if let Some(known) = cell.get() {
        return Ok(known);
    }
    let measured = catch(measure())?;
    Ok(cell.get_or_init(|| measured))
}
