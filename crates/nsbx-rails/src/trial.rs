//! What the checks of one run work on.

use std::cell::OnceCell;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::{Baseline, Live, Reporter, Scratch, files};
use nsbx_core::{Client, Counts, Digest, Error, ErrorKind, Fork, Profile, Result, Sandbox};
use nsbx_snapshot::Inventory;

use crate::accept::Accepted;
use crate::data;
use crate::exercise::{Exercise, Routine};
use crate::load::Plan;
use crate::reads::Read;
use crate::setback::{Reached, Setback, of_stock, reached, require_alive, unmeasured};

/// The stock binary's load only has to show what it does with writes.
const LONGEST_STOCK_LOAD: Duration = Duration::from_secs(1);

/// One run's candidate and data, both frozen when the run began, and the stock binary to hold
/// them against. Each fork that it gives is the caller's own, and is removed when it is dropped.
pub struct Trial<'a> {
    sandbox: &'a Sandbox,
    pub(crate) accepted: &'a Accepted,
    pub(crate) baseline: Baseline,
    pub(crate) reads: Vec<Read>,
    pub(crate) grace: Duration,
    pub(crate) candidate: Binary,
    pub(crate) stock: Binary,
    /// The present data. It is never started, only duplicated.
    data: Fork,
    /// A daemon that never gets ready is waited for only once.
    failed_boot: OnceCell<Setback>,
    exercise: OnceCell<Reached<Exercise>>,
    stock_exercise: OnceCell<Reached<Exercise>>,
    rested: OnceCell<Reached<(Fork, Fork)>>,
}

/// A private copy of a binary, so that its digest is that of the bytes which run.
pub(crate) struct Binary {
    pub(crate) path: Utf8PathBuf,
    pub(crate) sha256: Digest,
    _scratch: Scratch,
}

/// Two daemons that no load or write has touched.
pub(crate) struct Rested {
    pub(crate) candidate: Client,
    pub(crate) stock: Client,
}

impl Binary {
    fn freeze(sandbox: &Sandbox, binary: &Utf8Path) -> Result<Self> {
        let scratch = Scratch::new(sandbox.nsbx())?;
        let path = scratch.dir().join("bin").join(&sandbox.manifest().binary_name);
        files::make_dir(files::parent(&path))?;
        files::copy_with_mode(binary, &path, 0o500)?;
        Ok(Self { sha256: Digest::of_file(&path)?, path, _scratch: scratch })
    }
}

impl<'a> Trial<'a> {
    pub(crate) fn new(sandbox: &'a Sandbox, accepted: &'a Accepted) -> Result<Self> {
        sandbox.nsbx().reporter().step("forking the sandbox")?;
        let stock_path = sandbox.layout().stock_binary();
        let stock = Binary::freeze(sandbox, &stock_path)?;
        if stock.sha256 != sandbox.manifest().stock_sha256 {
            let message = format!("{stock_path} is no longer the binary that live ran");
            return Err(Error::new(ErrorKind::Damaged, message)
                .with_hint("make a new sandbox from live; this one's own data is not affected"));
        }
        let candidate = Binary::freeze(sandbox, &sandbox.binary_path())?;
        let mut data = sandbox.fork()?;
        data.set_binary(&candidate.path);

        let baseline = sandbox.baseline()?;
        let live = Live::discover(sandbox.profile(), sandbox.nsbx().settings());
        Ok(Self {
            reads: Read::all(&baseline, sandbox.profile()),
            grace: live.unwrap_or_else(|_| sandbox.live()).stop_grace(),
            sandbox,
            accepted,
            baseline,
            candidate,
            stock,
            data,
            failed_boot: OnceCell::new(),
            exercise: OnceCell::new(),
            stock_exercise: OnceCell::new(),
            rested: OnceCell::new(),
        })
    }

    /// The sandbox that is being validated. A check should leave it as it is.
    pub fn sandbox(&self) -> &Sandbox {
        self.sandbox
    }

    /// Starts the candidate on a new fork of the sandbox's data.
    pub fn start_candidate(&self) -> Result<Fork> {
        self.boot_candidate(|| self.data.duplicate())
    }

    /// Starts the stock binary on a new fork of the snapshot.
    pub fn start_stock(&self) -> Result<Fork> {
        let mut fork = self.sandbox.fork_origin()?;
        fork.set_binary(&self.stock.path);
        fork.start().map_err(of_stock)?;
        Ok(fork)
    }

    pub(crate) fn start_candidate_on_snapshot(&self) -> Result<Fork> {
        self.boot_candidate(|| self.sandbox.fork_origin())
    }

    fn boot_candidate(&self, fork: impl FnOnce() -> Result<Fork>) -> Result<Fork> {
        if let Some(setback) = self.failed_boot.get() {
            return Err(setback.error());
        }
        let mut fork = fork()?;
        fork.set_binary(&self.candidate.path);
        match Setback::catch(fork.start())? {
            Ok(_) => Ok(fork),
            Err(setback) => Err(self.failed_boot.get_or_init(|| setback).error()),
        }
    }

    pub(crate) fn profile(&self) -> &Profile {
        self.sandbox.profile()
    }

    pub(crate) fn reporter(&self) -> &Reporter {
        self.sandbox.nsbx().reporter()
    }

    pub(crate) fn data_sha256(&self) -> Result<Digest> {
        data::digest(self.profile(), &Inventory::of(&self.data.data_dir(), self.reporter())?)
    }

    pub(crate) fn baseline_counts(&self) -> Result<&Counts> {
        match self.baseline.counts.get() {
            Ok(counts) if counts.iter().any(|(_, count)| count > 0) => Ok(counts),
            Ok(counts) => Err(unmeasured(format!("the baseline is empty: {counts}"))),
            Err(reason) => Err(unmeasured(format!("the baseline has no counts: {reason}"))),
        }
    }

    /// The sandbox's own counts when it was forked, if they are known.
    pub(crate) fn sandbox_counts(&self) -> Option<&Counts> {
        self.data.source_counts()
    }

    /// The candidate's ordeal, which is run when a check first asks for it.
    pub(crate) fn exercise(&self) -> Result<&Exercise> {
        reached(once(&self.exercise, || {
            let stock = self.stock_exercise()?.and_then(|stock| stock.loaded.as_ref().ok());
            let routine = Routine {
                queues: stock.map(|loaded| loaded.queues),
                keeps_files: true,
                ..self.routine("the candidate", Duration::MAX)
            };
            routine.run(self.start_candidate()?)
        })?)
    }

    /// The stock binary's, which can excuse the candidate. Without it there is no excuse.
    pub(crate) fn stock_exercise(&self) -> Result<Option<&Exercise>> {
        let run = || self.routine("the stock binary", LONGEST_STOCK_LOAD).run(self.start_stock()?);
        Ok(once(&self.stock_exercise, run)?.as_ref().ok())
    }

    fn routine<'r>(&'r self, subject: &'r str, longest: Duration) -> Routine<'r> {
        let length = self.sandbox.nsbx().settings().load.min(longest);
        let (profile, reporter) = (self.profile(), self.reporter());
        let plan = Plan { length, reads: &self.reads, profile, reporter };
        Routine { subject, plan, grace: self.grace, queues: None, keeps_files: false }
    }

    /// Gives `compare` the two rested daemons. If the candidate dies, that is what is reported.
    pub(crate) fn with_rested<T>(&self, compare: impl FnOnce(&Rested) -> Result<T>) -> Result<T> {
        let start = || Ok((self.start_candidate()?, self.start_stock()?));
        let (candidate, stock) = reached(once(&self.rested, start)?)?;
        let found = compare(&Rested { candidate: candidate.client()?, stock: stock.client()? });
        self.reporter().proceed()?;
        require_alive(candidate, "while it was being read").and(found)
    }
}

fn once<T>(
    cell: &OnceCell<Reached<T>>,
    measure: impl FnOnce() -> Result<T>,
) -> Result<&Reached<T>> {
    if let Some(known) = cell.get() {
        return Ok(known);
    }
    let measured = Setback::catch(measure())?;
    Ok(cell.get_or_init(|| measured))
}
