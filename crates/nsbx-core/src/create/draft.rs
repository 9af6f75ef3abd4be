//! A sandbox that is being made. Until it is finished, dropping it or dying undoes it.

use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_snapshot::{Warmth, can_reflink};

use crate::baseline::Baseline;
use crate::copy::{Copied, Store};
use crate::error::IoContext;
use crate::fork::PORT_ATTEMPTS;
use crate::launcher::Launcher;
use crate::layout::Layout;
use crate::lock::Lock;
use crate::manifest::{Manifest, Secrets};
use crate::readiness::Booted;
use crate::record::Record;
use crate::sandbox::notices;
use crate::scratch::Scratch;
use crate::{CreateOptions, Error, ErrorKind, Name, Result, files, port, token, wait};

/// A store that is being written may be caught mid-save, but hardly this often.
const MOST_COPIES: u32 = 10;

pub(super) struct Draft<'a> {
    pub(super) launcher: Launcher,
    pub(super) layout: Layout,
    pub(super) port: u16,
    port_is_ours_to_choose: bool,
    key: String,
    is_finished: bool,
    _lock: &'a Lock,
}

/// A copy that is known to be whole, with the daemon that proved it.
pub(super) struct Populated<T, U> {
    pub(super) copied: Copied,
    pub(super) booted: Booted,
    pub(super) meanwhile: T,
    pub(super) examined: U,
}

impl<'a> Draft<'a> {
    pub(super) fn begin(
        launcher: Launcher,
        name: &Name,
        options: &CreateOptions,
        lock: &'a Lock,
    ) -> Result<Self> {
        let (nsbx, key) = (launcher.nsbx.clone(), token::fresh()?);
        let layout = nsbx.layout(name);
        if layout.is_unfinished() {
            nsbx.discard(&layout)?;
        }
        // The folder appears with its marks, so no kill can leave it looking foreign.
        let scratch = Scratch::new(&nsbx)?;
        let staged = Layout::new(scratch.dir().join("new"));
        for dir in [staged.owner_mark(), staged.unfinished_mark(), staged.bin(), staged.build()] {
            files::make_dir(&dir)?;
        }
        files::rename(staged.dir(), layout.dir())?;

        let port_is_ours_to_choose = options.port.is_none_or(|port| port == 0);
        let mut draft = Self {
            launcher,
            layout,
            port: 0,
            port_is_ours_to_choose,
            key,
            is_finished: false,
            _lock: lock,
        };
        draft.claim_port(options.port)?;
        Ok(draft)
    }

    fn claim_port(&mut self, wanted: Option<u16>) -> Result<()> {
        let Launcher { nsbx, live, .. } = &self.launcher;
        self.port = port::claim(nsbx, self.layout.dir(), wanted, &live.protected)?;
        Ok(())
    }

    /// Copies `store` to `saved`, and boots `binary` on a copy of that, until the daemon comes up
    /// with the source's counts. `examine` then asks that daemon what it likes. `meanwhile` runs
    /// beside both, and may read `saved`.
    pub(super) fn populate<T: Send, U>(
        &mut self,
        store: &Store,
        saved: &Utf8Path,
        binary: &Utf8Path,
        meanwhile: impl Fn(&Copied) -> Result<T> + Sync,
        examine: impl Fn(&Booted) -> Result<U>,
    ) -> Result<Populated<T, U>> {
        let nsbx = self.launcher.nsbx.clone();
        let settle = Duration::from_secs(self.launcher.profile.spec().store.settle_secs.into());
        let deadline = Instant::now() + settle.min(nsbx.settings().boot_timeout);
        let slot = self.layout.slot();
        let (data, has_reflinks) = (slot.data(), can_reflink(binary, self.layout.dir()));
        // Without reflinks the second copy takes as long as the first, so both are made at once.
        let twin = (!has_reflinks).then_some(data.as_path());
        let mut copies = 1..MOST_COPIES;
        let mut last_stamp = None;
        loop {
            nsbx.reporter().step(&format!("copying {}", store.dir))?;
            self.clear_data()?;
            let mut copied = self.launcher.copy_with_twin(store, saved, twin)?;
            self.launcher.protect(std::mem::take(&mut copied.outside));
            nsbx.reporter().step("starting the daemon on the copy")?;
            match data.exists() {
                true => self.launcher.point_config(&data, Some(&store.dir), &slot)?,
                false => drop(self.launcher.stage_data(saved, Some(&store.dir), &data, &slot)?),
            }
            let aside = |is_booting: &dyn Fn() -> bool| {
                // The daemon is waiting for these pages, and nobody yet for `meanwhile`.
                if has_reflinks {
                    Warmth::of(&store.dir, &data, is_booting).pass_to(&data, is_booting);
                }
                meanwhile(&copied)
            };
            let boot_and_examine = || -> Result<_> {
                let booted = self.boot(binary)?;
                if !copied.is_whole(booted.counts.as_ref().ok()) {
                    return Err(short(store, &copied, &booted));
                }
                Ok((examine(&booted)?, booted))
            };
            let failure = match wait::assisted(aside, boot_and_examine) {
                (aside, Ok((examined, booted))) => {
                    return Ok(Populated { copied, booted, meanwhile: aside?, examined });
                }
                (_, Err(error))
                    if matches!(error.kind(), ErrorKind::Boot | ErrorKind::Snapshot) =>
                {
                    error
                }
                (_, Err(error)) => return Err(error),
            };
            // A store that has not changed would only give the same copy again.
            let stamp = nsbx_snapshot::stamp(&store.dir).ok();
            let is_quiet = stamp.is_some() && stamp == last_stamp;
            if is_quiet || copies.next().is_none() || Instant::now() > deadline {
                return Err(failure);
            }
            last_stamp = stamp;
            nsbx_snapshot::remove_tree(saved)?;
        }
    }

    /// Boots `binary` on a fresh copy of `saved`, in place of whatever ran before.
    pub(super) fn boot_on(
        &mut self,
        saved: &Utf8Path,
        served_from: &Utf8PathBuf,
        binary: &Utf8Path,
    ) -> Result<Booted> {
        self.clear_data()?;
        let slot = self.layout.slot();
        self.launcher.stage_data(saved, Some(served_from), &slot.data(), &slot)?;
        self.boot(binary)
    }

    fn clear_data(&self) -> Result<()> {
        let slot = self.layout.slot();
        slot.end_processes(Duration::ZERO)?;
        Ok(nsbx_snapshot::remove_tree(&slot.data())?)
    }

    fn boot(&mut self, binary: &Utf8Path) -> Result<Booted> {
        let slot = self.layout.slot();
        let mut attempts = (1..PORT_ATTEMPTS).filter(|_| self.port_is_ours_to_choose).count();
        loop {
            match self.launcher.boot(&slot, binary, self.port, &self.key) {
                Err(error) if error.kind() == ErrorKind::PortTaken && attempts > 0 => {
                    attempts -= 1;
                    self.claim_port(None)?;
                }
                booted => return booted,
            }
        }
    }

    pub(super) fn finish(
        mut self,
        manifest: &Manifest,
        baseline: &Baseline,
        booted: &Booted,
    ) -> Result<()> {
        let Launcher { nsbx, profile, live, fence } = &self.launcher;
        nsbx.reporter().step("writing the manifest")?;
        let layout = &self.layout;
        files::make_dir(files::parent(&layout.baseline()))?;
        // Each of these waits for the disk, which can serve two at once.
        let (aside, here) = wait::both(
            || {
                baseline.write(&layout.baseline())?;
                profile.store_as(&layout.profile())
            },
            || {
                Secrets { key: self.key.clone(), live: live.clone() }.write(&layout.secrets())?;
                manifest.write(&layout.manifest())
            },
        );
        aside.and(here)?;
        layout.slot().update(|record| record.counts = booted.counts.as_ref().ok().cloned())?;

        let mark = layout.unfinished_mark();
        std::fs::remove_dir(&mark).at("remove", &mark)?;
        // Were the mark to come back after a power cut, the next sweep would take the sandbox.
        files::sync_parent(&mark)?;
        self.is_finished = true;
        notices::weak_fence(nsbx.reporter(), fence.report());
        notices::exposure(nsbx.reporter(), booted);
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            // The folder is marked, so the next sweep finishes what this cannot.
            let _ = self.launcher.nsbx.uninterruptible().discard(&self.layout);
        }
    }
}

pub(super) fn expiry(options: &CreateOptions) -> Option<Timestamp> {
    options.ttl.map(|ttl| Timestamp::now().checked_add(ttl).unwrap_or(Timestamp::MAX))
}

fn short(store: &Store, copied: &Copied, booted: &Booted) -> Error {
    let least =
        copied.expected.as_ref().map(|expected| expected.least.to_string()).unwrap_or_default();
    let got = match &booted.counts {
        Ok(counts) => counts.to_string(),
        Err(error) => format!("no counts ({})", error.describe()),
    };
    let message = format!("a copy of {} boots with {got}, but its daemon holds {least}", store.dir);
    Error::new(ErrorKind::Snapshot, message).with_hint(
        "either that daemon holds data that it has not saved, or the copy was not given all of \
         it: check `store.exclude` and `launch.env` in the profile",
    )
}
