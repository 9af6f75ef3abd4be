//! Swapping a sandbox's binary, on the same data and port.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::Digest;
use serde::Serialize;

use super::{checkpoints, notices};
use crate::error::IoContext;
use crate::launcher::Launcher;
use crate::readiness::Booted;
use crate::runtime::{self, Placed};
use crate::{Counts, Error, ErrorKind, Name, Result, Runtime, Sandbox, Source, State, files};

/// The outcome of [`Sandbox::build`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rebuilt {
    /// False if the new binary was the one that already ran.
    pub changed: bool,
    /// The checkpoint that holds the earlier data, if the new binary booted with other counts.
    pub saved_as: Option<Name>,
}

impl Sandbox {
    /// Builds `runtime`, or the last source, while the old daemon serves, then restarts on the
    /// result. If that does not boot, the previous binary and data are brought back.
    pub fn build(&mut self, runtime: Option<&Runtime>) -> Result<Rebuilt> {
        let _lock = self.lock()?;
        let last = self.manifest.build_from.clone().map(Runtime::Build);
        let runtime = runtime.or(last.as_ref()).ok_or_else(|| {
            Error::new(ErrorKind::Usage, format!("{} has no source to build from yet", self.name))
                .with_hint("give --source DIR, --branch REF or --binary FILE")
        })?;
        let (runtime, launcher) = (runtime.checked(self.nsbx.settings())?, self.launcher()?);
        launcher.live.protected.refuse_removal("the sandbox", &self.layout.bin())?;
        let next = self.layout.bin().join(".next");
        let placed = launcher.place(&runtime, &self.layout, &next)?;

        let changed = self.binary_sha256().ok() != Some(placed.sha256);
        let mut saved_as = None;
        if changed {
            saved_as = self.restart_on(&next, &launcher)?;
        } else if self.state()? != State::Running {
            self.boot(&launcher)?;
        }
        self.adopt(placed, &runtime, changed)?;
        files::remove(&next)?;
        files::remove(&self.previous_binary())?;
        nsbx_snapshot::remove_tree(&self.spare())?;
        Ok(Rebuilt { changed, saved_as })
    }

    /// Changes what [`Self::build`] compiles when it is given nothing.
    pub(crate) fn build_from_now_on(&mut self, source: Source) -> Result<()> {
        let _lock = self.lock()?;
        self.manifest.build_from = Some(source);
        self.save_manifest()
    }

    fn restart_on(&mut self, next: &Utf8Path, launcher: &Launcher) -> Result<Option<Name>> {
        let was_running = self.state()? == State::Running;
        let (_, counts) = self.halt()?;

        let booted = match self.try_binary(next, launcher) {
            Ok(booted) => booted,
            Err(error) => return Err(self.go_back(error, counts, was_running)?),
        };
        let reporter = self.nsbx.reporter();
        if !notices::wrong_data(reporter, &booted, counts.as_ref(), "the previous binary had") {
            return Ok(None);
        }
        self.keep_spare(counts)
    }

    fn keep_spare(&self, counts: Option<Counts>) -> Result<Option<Name>> {
        nsbx_snapshot::sync_tree(&self.spare())?;
        let labels = (1..).map_while(|n: u32| Name::new(format!("before-build-{n}")).ok());
        let label = labels.into_iter().find(|label| !self.layout.checkpoint(label).exists());
        label.map(|label| Ok(self.keep(&self.spare(), label, counts)?.label)).transpose()
    }

    /// A candidate can ruin the data in its first second, so that is copied first.
    fn try_binary(&mut self, next: &Utf8Path, launcher: &Launcher) -> Result<Booted> {
        files::make_dir(&self.spare())?;
        nsbx_snapshot::clone_tree(
            &self.data_dir(),
            &checkpoints::data_in(&self.spare()),
            self.nsbx.reporter(),
        )?;
        let (binary, previous) = (self.binary_path(), self.previous_binary());
        if binary.exists() {
            std::fs::hard_link(&binary, &previous).at("create", &previous)?;
        }
        files::rename(next, &binary)?;
        self.boot(launcher)
    }

    /// Undoes a failed swap, and returns the failure with what was done about it.
    fn go_back(&self, error: Error, counts: Option<Counts>, restart: bool) -> Result<Error> {
        let mut undoing = Self { nsbx: self.nsbx.uninterruptible(), ..self.clone() };
        // Without a previous binary the swap never began, and the spare copy may be partial.
        if self.previous_binary().exists() {
            undoing.restore_previous_binary()?;
            undoing.swap_in(&checkpoints::data_in(&self.spare()), counts)?;
        }
        nsbx_snapshot::remove_tree(&self.spare())?;
        if restart {
            undoing.boot(&undoing.launcher()?)?;
        }
        let state = if restart { "is running again" } else { "is back" };
        let advice = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
        Ok(error.with_hint(format!("the previous binary {state}, with the data as it was{advice}")))
    }

    /// The manifest is the commit point: until it names the new binary, the old one comes back.
    fn adopt(&mut self, placed: Placed, runtime: &Runtime, changed: bool) -> Result<()> {
        if changed {
            files::remove(&self.layout.verdict())?;
        }
        self.manifest.binary_sha256 = placed.sha256;
        self.manifest.binary_stamp = runtime::stamp(&self.binary_path())?;
        self.manifest.source = placed.source;
        self.manifest.build_from = runtime.source().or(self.manifest.build_from.take());
        self.save_manifest()
    }

    /// A candidate that outlived its build may have ruined the data, or may have taken writes since,
    /// so both versions are kept.
    pub(super) fn undo_interrupted_build(&mut self) -> Result<()> {
        if self.restore_previous_binary()?
            && self.spare().exists()
            && let Some(label) = self.keep_spare(None)?
        {
            let name = &self.name;
            self.nsbx.reporter().warn(&format!(
                "a build of {name} was interrupted, so the previous binary is back; \
                 `nsbx reset {name} --to {label}` brings back the data from before it"
            ));
        }
        Ok(nsbx_snapshot::remove_tree(&self.spare())?)
    }

    /// Tells whether there was a swap to undo.
    fn restore_previous_binary(&self) -> Result<bool> {
        let (binary, previous) = (self.binary_path(), self.previous_binary());
        let is_swapped =
            previous.exists() && Digest::of_file(&binary).ok() != Some(self.manifest.binary_sha256);
        if is_swapped {
            self.layout.slot().stop(Duration::ZERO)?;
            files::rename(&previous, &binary)?;
        }
        files::remove(&previous)?;
        Ok(is_swapped)
    }

    /// The data as it was before the swap.
    fn spare(&self) -> Utf8PathBuf {
        self.layout.dir().join(".before-build")
    }

    fn previous_binary(&self) -> Utf8PathBuf {
        self.layout.bin().join(".previous")
    }
}
