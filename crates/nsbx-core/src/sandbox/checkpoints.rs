//! Saving a sandbox's data, and going back to it.

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_snapshot::{Extent, Method, Warmth};
use serde::{Deserialize, Serialize};

use super::notices;
use crate::launcher::Launcher;
use crate::record::Record;
use crate::scratch::Scratch;
use crate::{Counts, Error, ErrorKind, Fork, Name, Result, Sandbox, State, files, wait};

/// The label under which `reset` finds the snapshot.
const ORIGIN: &str = "origin";

/// A saved state of a sandbox's data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its label.
    pub label: Name,
    /// When it was saved.
    pub created_at: Timestamp,
    /// What it holds, if that is known.
    pub counts: Option<Counts>,
}

/// `checkpoint.json`.
#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    checkpoint: Checkpoint,
    /// Of its data, when that was saved.
    extent: Option<Extent>,
}

impl Record for Stored {
    const FORMAT: u32 = 1;
}

/// The checkpoint at which a fork begins.
pub(crate) fn fork_point() -> Result<Name> {
    Name::new("fork")
}

pub(crate) fn data_in(checkpoint: &Utf8Path) -> Utf8PathBuf {
    checkpoint.join("data")
}

fn record_in(checkpoint: &Utf8Path) -> Utf8PathBuf {
    checkpoint.join("checkpoint.json")
}

pub(crate) fn describe(dir: &Utf8Path, label: Name, counts: Option<Counts>) -> Result<Checkpoint> {
    let checkpoint = Checkpoint { label, created_at: Timestamp::now(), counts };
    let stored = Stored { checkpoint, extent: Some(Extent::of(&data_in(dir))?) };
    stored.write(&record_in(dir))?;
    Ok(stored.checkpoint)
}

/// More than was saved is no loss: a file browser may have left its own files there.
fn require_extent(data: &Utf8Path, saved: Extent) -> Result<()> {
    let now = Extent::of(data)?;
    if now.files >= saved.files && now.bytes >= saved.bytes {
        return Ok(());
    }
    let message = format!(
        "{data} was saved with {} bytes in {} files, and now has {} in {}",
        saved.bytes, saved.files, now.bytes, now.files
    );
    Err(Error::new(ErrorKind::Damaged, message)
        .with_hint("reset to another checkpoint, or to origin; the present data is as it was"))
}

impl Sandbox {
    /// Saves the present data under a new label. The daemon goes on serving, unless its files
    /// prove not to hold all that it knows; then it is restarted around the copy.
    pub fn checkpoint(&mut self, label: &str) -> Result<Checkpoint> {
        let label = Name::new(label)?;
        let _lock = self.lock()?;
        if label.as_str() == ORIGIN || self.layout.checkpoint(&label).exists() {
            let message = format!("{} already has a checkpoint called {label}", self.name);
            return Err(
                Error::new(ErrorKind::AlreadyExists, message).with_hint("choose another label")
            );
        }
        let (launcher, scratch) = (self.launcher()?, Scratch::new(&self.nsbx)?);
        let staged = scratch.dir().join("checkpoint");
        files::make_dir(&staged)?;
        self.nsbx.reporter().step("copying the data")?;
        let counts = self.copy_present(&launcher, &data_in(&staged))?;
        nsbx_snapshot::sync_tree(&staged)?;
        self.keep(&staged, label, counts)
    }

    /// Its checkpoints, oldest first.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        let dirs = files::entries(&self.layout.checkpoints())?;
        let records =
            dirs.iter().filter_map(|dir| Stored::read_if_present(&record_in(dir)).transpose());
        let mut checkpoints =
            records.map(|stored| Ok(stored?.checkpoint)).collect::<Result<Vec<_>>>()?;
        checkpoints.sort_by_key(|checkpoint| checkpoint.created_at);
        Ok(checkpoints)
    }

    /// Replaces the data with a checkpoint's, or with the snapshot for the label `origin`, and
    /// returns the label. With none, it returns to how the sandbox began. A daemon that was
    /// running or had crashed is started again. Live is not read.
    pub fn reset(&mut self, to: Option<&str>) -> Result<Name> {
        let _lock = self.lock()?;
        let label = match to {
            None if self.manifest.parent.is_some() => fork_point()?,
            _ => Name::new(to.unwrap_or(ORIGIN))?,
        };
        let launcher = self.launcher()?;
        let (saved, counts) = self.saved(&label)?;
        let was_stopped = self.state()? == State::Stopped;

        self.nsbx.reporter().step(&format!("restoring {label}"))?;
        let (scratch, slot) = (Scratch::new(&self.nsbx)?, self.layout.slot());
        let staged = data_in(scratch.dir());
        let method = launcher.stage_data(&saved, None, &staged, &slot)?;
        self.halt()?;
        self.nsbx.reporter().step("swapping the data")?;
        self.swap_in(&staged, counts.clone())?;
        if !was_stopped {
            let data = slot.data();
            let aside = |is_booting: &dyn Fn() -> bool| {
                // The old data is now in `staged`. Its pages go before the new ones are read.
                let warmth =
                    Warmth::of(&staged, &data, || method == Method::Reflink && is_booting());
                drop(scratch);
                warmth.pass_to(&data, is_booting);
            };
            let ((), booted) = wait::assisted(aside, || self.boot(&launcher));
            notices::wrong_data(
                self.nsbx.reporter(),
                &booted?,
                counts.as_ref(),
                "the saved data has",
            );
        }
        Ok(label)
    }

    /// One rename, so a kill leaves the old file set or the new, and never a mixture.
    pub(super) fn swap_in(&self, staged: &Utf8Path, counts: Option<Counts>) -> Result<()> {
        // Unknown is true of both sets; the old counts would be false of the new one.
        self.layout.slot().update(|record| record.counts = None)?;
        files::make_dir(&self.data_dir())?;
        nsbx_snapshot::exchange(staged, &self.data_dir())?;
        self.layout.slot().update(|record| record.counts = counts)
    }

    /// Makes a checkpoint of the folder `staged`, which holds the data.
    pub(super) fn keep(
        &self,
        staged: &Utf8Path,
        label: Name,
        counts: Option<Counts>,
    ) -> Result<Checkpoint> {
        let dest = self.layout.checkpoint(&label);
        let checkpoint = describe(staged, label, counts)?;
        files::make_dir(&self.layout.checkpoints())?;
        files::rename(staged, &dest)?;
        files::sync_parent(&dest)?;
        Ok(checkpoint)
    }

    fn copy_present(&mut self, launcher: &Launcher, dest: &Utf8Path) -> Result<Option<Counts>> {
        let copied = launcher.copy(&self.store()?, dest)?;
        if self.state()? != State::Running {
            return Ok(self.layout.slot().record()?.counts);
        }
        self.nsbx.reporter().step("checking that the copy boots whole")?;
        let mut trial = Fork::of_folder(launcher, dest, &self.binary_path())?;
        trial.point_config_away_from(&self.data_dir())?;
        let counts = trial.start().and_then(|client| client.counts()).ok();
        self.nsbx.reporter().proceed()?;
        if copied.is_whole(counts.as_ref()) {
            return Ok(counts);
        }
        let (_, counts) = self.halt()?;
        nsbx_snapshot::remove_tree(dest)?;
        let copied = launcher.copy(&self.store()?, dest);
        self.boot(launcher)?;
        copied.map(|_| counts)
    }

    fn saved(&self, label: &Name) -> Result<(Utf8PathBuf, Option<Counts>)> {
        if label.as_str() == ORIGIN {
            return Ok((self.origin()?, self.baseline()?.counts.get().ok().cloned()));
        }
        let dir = self.layout.checkpoint(label);
        if let Some(Stored { checkpoint, extent }) = Stored::read_if_present(&record_in(&dir))? {
            extent.map(|saved| require_extent(&data_in(&dir), saved)).transpose()?;
            return Ok((data_in(&dir), checkpoint.counts));
        }
        let others: String = self.checkpoints()?.iter().map(|c| format!(", {}", c.label)).collect();
        Err(Error::new(
            ErrorKind::NotFound,
            format!("{} has no checkpoint called {label}", self.name),
        )
        .with_hint(format!("it can return to: {ORIGIN}{others}")))
    }
}
