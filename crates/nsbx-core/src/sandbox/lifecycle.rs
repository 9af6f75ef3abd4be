//! Starting and stopping a sandbox's daemon.

use std::time::Duration;

use camino::Utf8PathBuf;

use super::notices;
use crate::baseline::Baseline;
use crate::launcher::Launcher;
use crate::live::Live;
use crate::readiness::Booted;
use crate::record::Record;
use crate::{Counts, Error, ErrorKind, Profile, Result, Sandbox, State, Stopped, files};

/// Counts are a courtesy here: a hung daemon must not hold up its own stop.
const COUNTS_TIMEOUT: Duration = Duration::from_secs(2);

impl Sandbox {
    /// Starts the daemon if it is stopped or has crashed, and makes sure that it answers.
    pub fn start(&mut self) -> Result<()> {
        let _lock = self.lock()?;
        if self.state()? == State::Running {
            return self.require_answer();
        }
        let (launcher, known) = (self.launcher()?, self.layout.slot().record()?.counts);
        let booted = self.boot(&launcher)?;
        // After a crash it may hold more than we last saw.
        if !booted.counts.as_ref().is_ok_and(|now| known.as_ref().is_none_or(|k| now.reaches(k))) {
            notices::wrong_data(self.nsbx.reporter(), &booted, known.as_ref(), "it last had");
        }
        Ok(())
    }

    /// Stops the daemon and all that it started. The data and the port are kept.
    pub fn stop(&mut self) -> Result<Stopped> {
        let _lock = self.lock()?;
        self.halt().map(|(stopped, _)| stopped)
    }

    /// Replaces the stored profile with a corrected one. The daemon is stopped, the baseline is
    /// taken again from the snapshot, and any verdict is dropped.
    pub fn apply_profile(&mut self, profile: Profile) -> Result<()> {
        let _lock = self.lock()?;
        if profile.digest() == self.profile.digest() {
            return Ok(());
        }
        let mut corrected = self.clone();
        corrected.secrets.live = Live::discover(&profile, self.nsbx.settings())?;
        corrected.secrets.live.protected.absorb(self.secrets.live.protected.clone());
        // No profile changes which folder the snapshot is of, and promote goes by that.
        corrected.secrets.live.data_dir.clone_from(&self.secrets.live.data_dir);
        corrected.profile = profile;

        self.nsbx.reporter().step("recording the baseline under the new profile")?;
        let baseline = {
            let mut stock = corrected.fork_origin()?;
            Baseline::take(&stock.start()?, &corrected.profile)
        };
        self.halt()?;
        // The counts may have new names.
        self.layout.slot().update(|record| record.counts = None)?;
        files::remove(&self.layout.verdict())?;
        baseline.write(&self.layout.baseline())?;
        corrected.secrets.write(&self.layout.secrets())?;
        corrected.profile.store_as(&self.layout.profile())?;
        *self = corrected;
        Ok(())
    }

    /// The chosen profile's file, if that describes the same daemon and differs from the stored one.
    #[doc(hidden)]
    pub fn unapplied_profile(&self) -> Option<Utf8PathBuf> {
        let file = Profile::chosen_file(self.nsbx.settings())?;
        let (chosen, kept) = (self.nsbx.profile().ok()?, &self.profile);
        (chosen.name() == kept.name() && chosen.digest() != kept.digest()).then_some(file)
    }

    /// The daemon's counts, if it gives them promptly.
    #[doc(hidden)]
    pub fn quick_counts(&self) -> Result<Counts> {
        self.client()?.with_timeout(COUNTS_TIMEOUT).counts()
    }

    pub(super) fn boot(&mut self, launcher: &Launcher) -> Result<Booted> {
        let (reporter, slot) = (launcher.nsbx.reporter(), self.layout.slot());
        reporter.step(&format!("starting {}", self.name))?;
        let booted = launcher.boot(&slot, &self.binary_path(), self.port(), self.key())?;
        notices::exposure(reporter, &booted);
        if *launcher.fence.report() != self.manifest.fence {
            notices::weak_fence(reporter, launcher.fence.report());
            self.manifest.fence = launcher.fence.report().clone();
            self.save_manifest()?;
        }
        Ok(booted)
    }

    /// Stops the daemon, and returns what its data is known to hold.
    pub(super) fn halt(&self) -> Result<(Stopped, Option<Counts>)> {
        let (reporter, slot) = (self.nsbx.reporter(), self.layout.slot());
        if self.state()? == State::Running {
            reporter.step(&format!("stopping {}", self.name))?;
        }
        if let Ok(counts) = self.quick_counts() {
            slot.update(|record| record.counts = Some(counts))?;
        }
        let grace = self.profile.stop_grace();
        let stopped = slot.stop(grace)?;
        if stopped.killed {
            reporter.warn(&format!("{} ignored SIGTERM for {grace:?}, and was killed", self.name));
        }
        Ok((stopped, slot.record()?.counts))
    }

    fn require_answer(&self) -> Result<()> {
        let client = self.client()?;
        client.send(&client.counts_request()?).map(drop).map_err(|cause| {
            let name = &self.name;
            Error::new(ErrorKind::NoReply, format!("{name} is running, but does not answer"))
                .caused_by(cause)
                .with_hint(format!("restart it with `nsbx down {name}` and `nsbx up {name}`"))
        })
    }
}
