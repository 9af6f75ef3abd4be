//! Throwaway copies of a sandbox, for work that must not change it.

use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Error, ErrorKind, Result, token};
use crate::daemon::items::{self, Items, ReadOptions};
use crate::daemon::{Address, CLOSED_PORT, Client, Counts, Pace};
use crate::live::{exports, reserve};
use crate::sandbox::{
    BootError, DaemonDir, Halt, Isolation, PORT_ATTEMPTS, Scratch, Store, boot, run, spares,
    store_copy,
};
use crate::supervise::{CommandReport, Process, ProcessTree, Stopped, port, run_unattended};

/// A fenced copy of some data, with its own key, on which a daemon can be started, stopped and
/// killed at will. Dropping it ends the daemon and removes the copy.
pub struct Fork {
    isolation: Isolation,
    dir: DaemonDir,
    binary: Utf8PathBuf,
    key: String,
    port: u16,
    running: Option<(ProcessTree, Client)>,
    exit_at_start: Option<ExitStatus>,
    source_counts: Option<Counts>,
    /// The limit on each request, if it is not the usual one.
    request_limit: Option<Duration>,
    pace: Arc<Pace>,
    is_candidate: bool,
    /// When its data was an exact copy.
    made: SystemTime,
    scratch: Option<Scratch>,
}

impl Drop for Fork {
    fn drop(&mut self) {
        self.scratch
            .take()
            .into_iter()
            .for_each(|scratch| self.isolation.spares.offer(scratch, self.made));
    }
}

impl Fork {
    /// A fork of the folder `saved`, which nobody is writing. It is not started.
    pub fn of_folder(isolation: &Isolation, saved: &Utf8Path, binary: &Utf8Path) -> Result<Self> {
        let mut fork = Self::empty(isolation, binary)?;
        spares::clone_tree(isolation, saved, &fork.data_dir())?;
        fork.made = SystemTime::now();
        fork.redirect_config_from(saved).map(|()| fork)
    }

    /// A fork of a store that a daemon may be writing. It is not started.
    pub(crate) fn of_store(
        isolation: &Isolation,
        store: &Store,
        binary: &Utf8Path,
        last_counts: Option<Counts>,
    ) -> Result<Self> {
        let mut fork = Self::empty(isolation, binary)?;
        isolation.spares.give_one_up();
        let copied = store_copy::copy(isolation, store, &fork.dir.data(), None)?;
        fork.made = SystemTime::now();
        fork.redirect_config_from(&store.dir)?;
        fork.source_counts = copied.expected.ok().map(|expected| expected.least).or(last_counts);
        Ok(fork)
    }

    /// A fork of live's store, copied as for a new sandbox. It is not started.
    pub fn of_live(isolation: &Isolation, binary: &Utf8Path) -> Result<Self> {
        Self::of_store(isolation, &Store::of_live(isolation), binary, None)
    }

    /// Points any config file that still names the folder `dir` at this fork's data.
    pub fn redirect_config_from(&self, dir: &Utf8Path) -> Result<()> {
        store_copy::redirect_config(&self.isolation, &self.data_dir(), Some(dir), &self.data_dir())
    }

    fn empty(isolation: &Isolation, binary: &Utf8Path) -> Result<Self> {
        let scratch = Scratch::new(&isolation.root)?;
        Ok(Self {
            isolation: isolation.clone(),
            dir: DaemonDir::new(scratch.path().to_owned()),
            binary: binary.to_owned(),
            key: isolation.new_key()?,
            port: CLOSED_PORT,
            running: None,
            exit_at_start: None,
            source_counts: None,
            request_limit: None,
            pace: Arc::default(),
            is_candidate: false,
            made: SystemTime::UNIX_EPOCH,
            scratch: Some(scratch),
        })
    }

    /// Another fork of this one's files, which is not started. A running daemon is paused
    /// meanwhile, so the copy is what SIGKILL would have left.
    pub fn duplicate(&self) -> Result<Self> {
        let running = self.running.as_ref().map(|(tree, _)| tree);
        running.map(ProcessTree::pause).transpose()?;
        let copy = Self::of_folder(&self.isolation, &self.dir.data(), &self.binary);
        running.map(ProcessTree::resume).transpose()?;
        let mut copy = copy?;
        copy.source_counts.clone_from(&self.source_counts);
        Ok(copy)
    }

    /// Chooses the binary for the next start.
    pub fn set_binary(&mut self, binary: &Utf8Path) {
        (self.binary, self.is_candidate) = (binary.to_owned(), false);
    }

    /// Blames its present binary, and not the profile, for a reply that the profile does not fit.
    #[doc(hidden)]
    pub fn blame_binary(&mut self) {
        self.is_candidate = true;
    }

    /// Sets how long each request may take from the next start on.
    #[doc(hidden)]
    pub fn set_request_limit(&mut self, limit: Duration) {
        self.request_limit = Some(limit);
    }

    /// The counts of the store that it was copied from, if they are known.
    pub fn source_counts(&self) -> Option<&Counts> {
        self.source_counts.as_ref()
    }

    /// Its data folder.
    pub fn data_dir(&self) -> Utf8PathBuf {
        self.dir.data()
    }

    /// Starts the daemon on a fresh port, killing any that runs, and waits until it answers.
    pub fn start(&mut self) -> Result<Client> {
        self.running = None;
        self.exit_at_start = None;
        let mut attempts = 1..PORT_ATTEMPTS;
        loop {
            self.port = port::unused_port(|port| !self.isolation.live.protected.has_port(port))?;
            match boot::boot(
                &self.isolation,
                &self.dir,
                &self.binary,
                self.port,
                &self.key,
                Halt::Kill,
            ) {
                Ok(booted) => {
                    self.pace.note_answer(Duration::ZERO);
                    let mut client = booted.client.for_fork(self.request_limit, self.pace.clone());
                    client.is_candidate = self.is_candidate;
                    self.running = Some((booted.tree, client.clone()));
                    return Ok(client);
                }
                Err(BootError::PortTaken(_)) if attempts.next().is_some() => {}
                Err(BootError::Daemon(error, exit)) => {
                    self.exit_at_start = exit;
                    return Err(error);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// How the daemon ended, if the last start failed because it did. One that only took too long
    /// has no such status.
    pub fn exit_at_start(&self) -> Option<ExitStatus> {
        self.exit_at_start
    }

    /// A client for the daemon that was last started. It is a refusal if that was killed because the
    /// disk was filling, which is no fault of the binary's.
    pub fn client(&self) -> Result<Client> {
        if self.dir.is_halted() {
            return Err(reserve::reached(self.isolation.root.path(), "a fork's daemon was killed"));
        }
        let client = self.running.as_ref().map(|(_, client)| client.clone());
        client.ok_or_else(|| Error::new(ErrorKind::NotRunning, "the fork is not started"))
    }

    /// Reads every item from the running daemon.
    pub fn items(&self, options: ReadOptions<'_>) -> Result<Items> {
        self.items_through(&self.client()?, options)
    }

    pub(crate) fn items_through(&self, client: &Client, options: ReadOptions<'_>) -> Result<Items> {
        let (Isolation { root, reserve, .. }, dir) = (&self.isolation, self.dir.path());
        reserve.guard(dir, |reporter| items::read(client, options, root.path(), reporter))
    }

    /// Whether the daemon is alive.
    pub fn is_running(&self) -> bool {
        self.running.as_ref().is_some_and(|(tree, _)| tree.is_running())
    }

    /// The port of the last start.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The running daemon's processes.
    pub fn processes(&self) -> Vec<Process> {
        self.running.iter().flat_map(|(tree, _)| tree.members()).collect()
    }

    /// The addresses beyond loopback on which the daemon listens.
    pub(crate) fn exposed(&self) -> Vec<std::net::SocketAddr> {
        let listeners = self.running.iter().flat_map(|(tree, _)| tree.listeners());
        listeners.filter(|address| !address.ip().is_loopback()).collect()
    }

    /// The most memory, in bytes, that the running daemon is known to have used.
    pub fn peak_memory(&self) -> Option<u64> {
        self.running.as_ref()?.0.peak_memory()
    }

    /// Sends its stop signal, and SIGKILL once `grace` has passed.
    pub fn stop(&mut self, grace: Duration) -> Result<Stopped> {
        self.running = None;
        self.dir.stop(grace)
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.stop(Duration::ZERO).map(drop)
    }

    /// The end of the daemon's log.
    pub fn log_tail(&self) -> String {
        self.dir.log_tail(0, &self.key)
    }

    /// Runs a fenced command in `dir` with the `SBX_*` variables and the profile's exports.
    pub fn run(&self, words: &[String], dir: &Utf8Path, limit: Duration) -> Result<CommandReport> {
        self.run_with(words, dir, limit, &[])
    }

    /// As [`Self::run`], with `SBX_STOCK_URL`, `_PORT`, `_KEY` and `_DATA` for another fork.
    pub fn run_beside(
        &self,
        stock: &Self,
        words: &[String],
        dir: &Utf8Path,
        limit: Duration,
    ) -> Result<CommandReport> {
        let address = stock.address()?;
        let variable = |name: &str| {
            (format!("SBX_STOCK_{}", name.to_uppercase()), address.fill(&format!("{{{name}}}")))
        };
        let mut ran =
            self.run_with(words, dir, limit, &["url", "port", "key", "data"].map(variable))?;
        ran.output = token::hide(&ran.output, &stock.key);
        Ok(ran)
    }

    fn address(&self) -> Result<Address> {
        let address = Address::new(&self.isolation.profile, &self.dir.data(), self.port, &self.key);
        Ok(address.with(self.dir.record()?.places, self.isolation.link.clone()))
    }

    fn run_with(
        &self,
        words: &[String],
        dir: &Utf8Path,
        limit: Duration,
        more: &[(String, String)],
    ) -> Result<CommandReport> {
        let Isolation { root, profile, live, fence, reserve, .. } = &self.isolation;
        let address = self.address()?;
        let (program, args) = run::split_command(words)?;
        let mut command = fence.command(program, root.settings(), &self.dir.home())?;
        command.args(args).current_dir(dir).env_remove("NSBX_SANDBOX").envs(more.iter().cloned());
        command.envs(exports::for_clients(profile, live, root.settings(), &address, &self.binary));
        // This is only for whoever clears up after a kill, so a failure to write it is no obstacle.
        let note = |tree: &ProcessTree| {
            let _ = self.dir.update(|record| record.command = Some(tree.clone()));
        };
        let mut ran = reserve
            .guard(root.path(), |reporter| run_unattended(reporter, fence, command, limit, note))?;
        ran.output = token::hide(&ran.output, &self.key);
        Ok(ran)
    }
}
