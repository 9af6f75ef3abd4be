//! Throwaway copies of a sandbox, for work that must not change it.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use crate::launcher::Launcher;
use crate::process::{Group, Process, Stopped};
use crate::redirect::Address;
use crate::run::{Unattended, unattended};
use crate::scratch::Scratch;
use crate::slot::Slot;
use crate::{Client, Counts, Error, ErrorKind, Result, exports, port, token};

/// Another process can take a free port before the daemon binds it.
pub(crate) const PORT_ATTEMPTS: u32 = 5;

/// A fenced copy of some data, with its own key, on which a daemon can be started, stopped and
/// killed at will. Dropping it ends the daemon and removes the copy.
pub struct Fork {
    launcher: Launcher,
    slot: Slot,
    binary: Utf8PathBuf,
    key: String,
    port: u16,
    running: Option<(Group, Client)>,
    source_counts: Option<Counts>,
    _scratch: Scratch,
}

impl Fork {
    /// A fork of the folder `saved`, which nobody is writing. It is not started.
    #[doc(hidden)]
    pub fn of_folder(launcher: &Launcher, saved: &Utf8Path, binary: &Utf8Path) -> Result<Self> {
        let fork = Self::empty(launcher, binary)?;
        let served_from = saved.to_owned();
        launcher.stage_data(saved, Some(&served_from), &fork.slot.data(), &fork.slot)?;
        Ok(fork)
    }

    /// A fork of a store that a daemon may be writing. It is not started.
    pub(crate) fn of_store(
        launcher: &Launcher,
        store: &crate::copy::Store,
        binary: &Utf8Path,
        last_counts: Option<Counts>,
    ) -> Result<Self> {
        let mut fork = Self::empty(launcher, binary)?;
        let copied = launcher.copy(store, &fork.slot.data())?;
        launcher.point_config(&fork.slot.data(), Some(&store.dir), &fork.slot)?;
        fork.source_counts = copied.expected.ok().map(|expected| expected.least).or(last_counts);
        Ok(fork)
    }

    /// A fork of live's store, copied as for a new sandbox. It is not started.
    #[doc(hidden)]
    pub fn of_live(launcher: &Launcher, binary: &Utf8Path) -> Result<Self> {
        Self::of_store(launcher, &launcher.live_store(), binary, None)
    }

    /// For a saved copy whose config files may still name the folder `dir`.
    #[doc(hidden)]
    pub fn point_config_away_from(&self, dir: &Utf8PathBuf) -> Result<()> {
        self.launcher.point_config(&self.slot.data(), Some(dir), &self.slot)
    }

    fn empty(launcher: &Launcher, binary: &Utf8Path) -> Result<Self> {
        let scratch = Scratch::new(&launcher.nsbx)?;
        Ok(Self {
            launcher: launcher.clone(),
            slot: Slot::new(scratch.dir().to_owned()),
            binary: binary.to_owned(),
            key: token::fresh()?,
            port: crate::redirect::DEAD_PORT,
            running: None,
            source_counts: None,
            _scratch: scratch,
        })
    }

    /// Another fork of this one's files, which is not started. Stop this one first.
    pub fn duplicate(&self) -> Result<Self> {
        let mut twin = Self::of_folder(&self.launcher, &self.slot.data(), &self.binary)?;
        twin.source_counts.clone_from(&self.source_counts);
        Ok(twin)
    }

    /// Chooses the binary for the next start.
    pub fn set_binary(&mut self, binary: &Utf8Path) {
        self.binary = binary.to_owned();
    }

    /// The counts of the sandbox that it was copied from, if they are known.
    #[doc(hidden)]
    pub fn source_counts(&self) -> Option<&Counts> {
        self.source_counts.as_ref()
    }

    /// Its data folder.
    pub fn data_dir(&self) -> Utf8PathBuf {
        self.slot.data()
    }

    /// Starts the daemon on a fresh port, killing any that runs, and waits until it answers.
    pub fn start(&mut self) -> Result<Client> {
        self.running = None;
        let mut attempts = 1..PORT_ATTEMPTS;
        loop {
            self.port = port::from_system(|port| !self.launcher.live.protected.has_port(port))?;
            match self.launcher.boot(&self.slot, &self.binary, self.port, &self.key) {
                Err(error) if error.kind() == ErrorKind::PortTaken && attempts.next().is_some() => {
                }
                Err(error) => return Err(error),
                Ok(booted) => {
                    self.running = Some((booted.group, booted.client.clone()));
                    return Ok(booted.client);
                }
            }
        }
    }

    /// A client for the daemon that was last started.
    pub fn client(&self) -> Result<Client> {
        let client = self.running.as_ref().map(|(_, client)| client.clone());
        client.ok_or_else(|| Error::new(ErrorKind::NotRunning, "the fork is not started"))
    }

    /// Whether the daemon is alive.
    pub fn is_running(&self) -> bool {
        self.running.as_ref().is_some_and(|(group, _)| group.is_running())
    }

    /// The port of the last start.
    #[doc(hidden)]
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The running daemon's processes.
    #[doc(hidden)]
    pub fn processes(&self) -> Vec<Process> {
        self.running.iter().flat_map(|(group, _)| group.members()).collect()
    }

    /// The addresses beyond loopback on which the daemon listens.
    pub(crate) fn exposed(&self) -> Vec<std::net::SocketAddr> {
        let listeners = self.running.iter().flat_map(|(group, _)| group.listeners());
        listeners.filter(|address| !address.ip().is_loopback()).collect()
    }

    /// The most memory, in bytes, that the running daemon is known to have used.
    pub fn peak_memory(&self) -> Option<u64> {
        self.running.as_ref()?.0.peak_memory()
    }

    /// Sends SIGTERM, and SIGKILL once `grace` has passed.
    pub fn stop(&mut self, grace: Duration) -> Result<Stopped> {
        self.running = None;
        self.slot.stop(grace)
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.stop(Duration::ZERO).map(drop)
    }

    /// The end of the daemon's log.
    pub fn log_tail(&self) -> String {
        self.slot.log_tail(0, &self.key)
    }

    /// Runs a fenced command in `dir` with the `SBX_*` variables and the profile's exports.
    #[doc(hidden)]
    pub fn run(&self, words: &[String], dir: &Utf8Path, limit: Duration) -> Result<Unattended> {
        let Launcher { nsbx, profile, live, fence } = &self.launcher;
        let address = Address { data: &self.slot.data(), port: self.port, key: &self.key };
        let (program, args) = crate::run::split_command(words)?;
        let mut command = fence.command(program, nsbx.settings(), &self.slot.home())?;
        command.args(args).current_dir(dir).env_remove("NSBX_SANDBOX");
        command.envs(exports::pin(profile, live, nsbx.settings(), address, &self.binary));
        let mut ran = unattended(nsbx, fence, command, limit)?;
        ran.output = token::hide(&ran.output, &self.key);
        Ok(ran)
    }
}
