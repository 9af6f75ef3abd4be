//! A sandbox that is being made. If it is dropped unfinished it is removed, and if nsbx is killed
//! the next sweep removes it.

use std::time::{Duration, Instant};

use camino::Utf8Path;
use nsbx_snapshot::{CachedPages, can_reflink};

use crate::base::{Error, ErrorKind, IoContext, Name, Record, Result, files, wait};
use crate::daemon::{Baseline, Link};
use crate::sandbox::{
    BootError, Booted, Copied, CreateOptions, DirState, Halt, Isolation, Manifest, PORT_ATTEMPTS,
    SandboxDir, Scratch, Secrets, Store, boot, links, port_claim, registry, space, store_copy,
    warnings,
};

/// A store that is being written may be copied in the middle of a save, but hardly this often.
const MOST_COPIES: u32 = 10;

pub(in crate::sandbox) struct Unfinished {
    pub(in crate::sandbox) isolation: Isolation,
    pub(in crate::sandbox) dir: SandboxDir,
    pub(super) port: u16,
    port_is_ours_to_choose: bool,
    key: String,
    /// The sandboxes that were linked to an earlier one of this name.
    callers: Vec<(Name, Link)>,
    is_removed_on_drop: bool,
}

/// A copy that is known to be whole, with the daemon that proved it.
pub(super) struct Populated<T, U> {
    pub(super) copied: Copied,
    pub(super) booted: Booted,
    pub(super) in_background: T,
    pub(super) examined: U,
}

impl Unfinished {
    /// The caller must hold the sandbox's lock for as long as this lives.
    pub(super) fn begin(
        isolation: Isolation,
        name: &Name,
        options: &CreateOptions,
    ) -> Result<Self> {
        let (root, mut callers) = (isolation.root.clone(), links::all(&isolation.root)?);
        callers.retain(|(_, link)| link.name == *name);
        let awaited = callers.first().map(|(_, link)| link.clone());
        let key = match &awaited {
            Some(link) if !isolation.profile.spec().launch.keep_key && !link.key.is_empty() => {
                link.key.clone()
            }
            _ => isolation.new_key()?,
        };
        let dir = SandboxDir::named(&root, name);
        if dir.state() == DirState::Unfinished {
            registry::discard(&root, &dir)?;
        }
        // The folder appears with its marks, so no kill can leave it looking foreign.
        let scratch = Scratch::new(&root)?;
        let staged = SandboxDir::new(scratch.path().join("new"));
        for dir in [staged.owner_mark(), staged.unfinished_mark(), staged.bin(), staged.build()] {
            files::make_dir(&dir)?;
        }
        files::rename(staged.path(), dir.path())?;

        let port_is_ours_to_choose = options.port.is_none_or(|port| port == 0);
        let mut new = Self {
            isolation,
            dir,
            port: 0,
            port_is_ours_to_choose,
            key,
            callers,
            is_removed_on_drop: true,
        };
        let awaited_port = awaited.map(|link| link.port).filter(|_| options.port.is_none());
        if awaited_port.is_none() || new.claim_port(awaited_port).is_err() {
            new.claim_port(options.port)?;
        }
        Ok(new)
    }

    /// One that has no name and lasts as long as `scratch`, for a sandbox to take parts from.
    pub(in crate::sandbox) fn in_scratch(
        isolation: Isolation,
        scratch: &Scratch,
        key: String,
    ) -> Result<Self> {
        let dir = SandboxDir::new(scratch.path().to_owned());
        files::make_dir(&dir.bin())?;
        let mut new = Self {
            isolation,
            dir,
            port: 0,
            port_is_ours_to_choose: true,
            key,
            callers: Vec::new(),
            is_removed_on_drop: false,
        };
        new.claim_port(Some(0)).map(|()| new)
    }

    fn claim_port(&mut self, wanted: Option<u16>) -> Result<()> {
        let Isolation { root, live, .. } = &self.isolation;
        self.port = port_claim::claim(root, self.dir.path(), wanted, &live.protected)?;
        Ok(())
    }

    /// Copies `store` to `saved`, and boots `binary` on a copy of that, until the daemon comes up
    /// with the source's counts. `examine` then asks that daemon its questions. `in_background` runs
    /// beside both, and may read `saved`.
    pub(super) fn populate<T: Send, U>(
        &mut self,
        store: &Store,
        saved: &Utf8Path,
        binary: &Utf8Path,
        in_background: impl Fn(&Copied) -> Result<T> + Sync,
        examine: impl Fn(&Booted) -> Result<U>,
    ) -> Result<Populated<T, U>> {
        let root = self.isolation.root.clone();
        let settle = Duration::from_secs(self.isolation.profile.spec().store.settle_secs.into());
        let deadline = Instant::now() + settle.min(root.settings().boot_timeout);
        let (data, has_reflinks) =
            (self.dir.daemon_dir().data(), can_reflink(binary, self.dir.path()));
        // Without reflinks the second copy takes as long as the first, so both are made at once.
        let second_dest = (!has_reflinks).then_some(data.as_path());
        let mut copies = 1..MOST_COPIES;
        let mut last_stamp = None;
        loop {
            root.reporter().step(&format!("copying {}", store.dir))?;
            self.clear_data()?;
            let mut copied = store_copy::copy(&self.isolation, store, saved, second_dest)?;
            self.isolation.protect(std::mem::take(&mut copied.link_targets));
            root.reporter().step("starting the daemon on the copy")?;
            self.prepare_data(saved, &store.dir)?;
            let background = |is_booting: &dyn Fn() -> bool| {
                // This comes first, because the booting daemon is waiting for these pages.
                if has_reflinks {
                    CachedPages::of(&store.dir, &data, is_booting).prefetch(&data, is_booting);
                }
                in_background(&copied)
            };
            let boot_and_examine = || -> Result<_, BootError> {
                let booted = self.boot(binary)?;
                if !copied.is_whole(booted.counts.as_ref().ok()) {
                    return Err(BootError::Daemon(missing_data(store, &copied, &booted), None));
                }
                Ok((examine(&booted)?, booted))
            };
            let failure = match wait::both_while(background, boot_and_examine) {
                (background, Ok((examined, booted))) => {
                    return Ok(Populated { copied, booted, in_background: background?, examined });
                }
                (_, Err(BootError::Daemon(error, _))) => error,
                (_, Err(error)) => return Err(error.into()),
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
    pub(in crate::sandbox) fn boot_on(
        &mut self,
        saved: &Utf8Path,
        served_from: &Utf8Path,
        binary: &Utf8Path,
    ) -> Result<Booted> {
        self.clear_data()?;
        self.prepare_data(saved, served_from)?;
        Ok(self.boot(binary)?)
    }

    /// Makes the daemon's data from `saved`, unless it was copied at the same time as that.
    fn prepare_data(&self, saved: &Utf8Path, served_from: &Utf8Path) -> Result<()> {
        let data = self.dir.daemon_dir().data();
        if !data.exists() {
            space::clone_tree(&self.isolation, saved, &data)?;
        }
        store_copy::redirect_config(&self.isolation, &data, Some(served_from), &data)
    }

    pub(in crate::sandbox) fn clear_data(&self) -> Result<()> {
        let daemon_dir = self.dir.daemon_dir();
        daemon_dir.end_processes(Duration::ZERO)?;
        Ok(nsbx_snapshot::remove_tree(&daemon_dir.data())?)
    }

    fn boot(&mut self, binary: &Utf8Path) -> Result<Booted, BootError> {
        let daemon_dir = self.dir.daemon_dir();
        let mut attempts = (1..PORT_ATTEMPTS).filter(|_| self.port_is_ours_to_choose).count();
        loop {
            match boot::boot(
                &self.isolation,
                &daemon_dir,
                binary,
                self.port,
                &self.key,
                Halt::Pause,
            ) {
                Err(BootError::PortTaken(_)) if attempts > 0 => {
                    attempts -= 1;
                    self.claim_port(None)?;
                }
                booted => return booted,
            }
        }
    }

    pub(in crate::sandbox) fn write_records(
        &self,
        manifest: &Manifest,
        baseline: &Baseline,
    ) -> Result<()> {
        let Isolation { root, profile, declared: live, .. } = &self.isolation;
        root.reporter().step("writing the manifest")?;
        let dir = &self.dir;
        files::make_dir(files::parent(&dir.baseline()))?;
        // Each of these waits for the disk, which can serve two at once.
        let (background, here) = wait::both(
            || {
                links::store(dir, self.isolation.link.as_ref())?;
                baseline.write(&dir.baseline())?;
                profile.save_as(&dir.profile())
            },
            || {
                Secrets { key: self.key.clone(), live: live.clone() }.write(&dir.secrets())?;
                manifest.write(&dir.manifest())
            },
        );
        background.and(here)
    }

    pub(super) fn finish(
        mut self,
        manifest: &Manifest,
        baseline: &Baseline,
        booted: &Booted,
    ) -> Result<()> {
        self.write_records(manifest, baseline)?;
        let (Isolation { root, fence, .. }, dir) = (&self.isolation, &self.dir);
        dir.daemon_dir().update(|record| record.counts = booted.counts.as_ref().ok().cloned())?;

        let mark = dir.unfinished_mark();
        std::fs::remove_dir(&mark).at("remove", &mark)?;
        // Were the mark to come back after a power cut, the next sweep would take the sandbox.
        files::sync_parent(&mark)?;
        self.is_removed_on_drop = false;
        warnings::weak_fence(root.reporter(), fence.report());
        warnings::weak_isolation(root.reporter(), booted);
        for (name, _) in
            self.callers.iter().filter(|(_, it)| (it.port, &it.key) != (self.port, &self.key))
        {
            root.reporter().warn(&format!(
                "{name} calls it on another port or with another key until it is restarted: \
                 `nsbx down {name} && nsbx up {name}`"
            ));
        }
        Ok(())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if self.is_removed_on_drop {
            // The folder is marked, so the next sweep finishes what this cannot.
            let _ = registry::discard(&self.isolation.root.uninterruptible(), &self.dir);
        }
    }
}

fn missing_data(store: &Store, copied: &Copied, booted: &Booted) -> Error {
    let least =
        copied.expected.as_ref().map(|expected| expected.least.to_string()).unwrap_or_default();
    let got = match &booted.counts {
        Ok(counts) => counts.to_string(),
        Err(error) => format!("no counts ({})", error.describe()),
    };
    let message =
        format!("a copy of {} boots with {got}, but the original holds {least}", store.dir);
    let hint = match &booted.counts {
        Err(error) if error.kind() == ErrorKind::ErrorReply => {
            "nsbx sends a copy a new key; if the daemon reads its key from a file or from its store, \
             set `launch.keep_key = true` in the profile, and otherwise check `store.exclude`"
        }
        _ => {
            "either the original's daemon holds data that it has not saved, or the copy was not given all of \
             it: check `store.exclude` and `launch.env` in the profile"
        }
    };
    Error::new(ErrorKind::Snapshot, message).with_hint(hint)
}
