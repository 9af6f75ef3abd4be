//! The files of one sandbox.

use camino::{Utf8Path, Utf8PathBuf};

use crate::Name;
use crate::slot::Slot;

/// A sandbox's folder.
#[derive(Clone, Debug)]
pub struct Layout(Utf8PathBuf);

impl Layout {
    pub(crate) fn new(dir: Utf8PathBuf) -> Self {
        Self(dir)
    }

    /// The folder itself.
    pub fn dir(&self) -> &Utf8Path {
        &self.0
    }

    /// Where its own daemon runs.
    pub(crate) fn slot(&self) -> Slot {
        Slot::new(self.0.clone())
    }

    /// Present in every folder that we made, and so in none of the old tool's.
    pub(crate) fn owner_mark(&self) -> Utf8PathBuf {
        self.0.join(".nsbx")
    }

    /// Present until `create` has finished.
    pub(crate) fn unfinished_mark(&self) -> Utf8PathBuf {
        self.0.join(".unfinished")
    }

    /// A link of that name is not ours either: nothing is removed through one.
    pub(crate) fn is_ours(&self) -> bool {
        !self.0.is_symlink() && self.owner_mark().exists()
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        self.is_ours() && self.unfinished_mark().exists()
    }

    pub(crate) fn manifest(&self) -> Utf8PathBuf {
        self.0.join("manifest.json")
    }

    pub(crate) fn secrets(&self) -> Utf8PathBuf {
        self.0.join("secrets.json")
    }

    /// The profile that it was made with.
    pub fn profile(&self) -> Utf8PathBuf {
        self.0.join("profile.toml")
    }

    /// The last verdict.
    pub fn verdict(&self) -> Utf8PathBuf {
        self.0.join("validate.json")
    }

    pub(crate) fn baseline(&self) -> Utf8PathBuf {
        self.0.join("baseline/baseline.json")
    }

    pub(crate) fn origin(&self) -> Utf8PathBuf {
        self.0.join("origin")
    }

    pub(crate) fn origin_seal(&self) -> Utf8PathBuf {
        self.0.join("origin.json")
    }

    pub(crate) fn checkpoints(&self) -> Utf8PathBuf {
        self.0.join("checkpoints")
    }

    pub(crate) fn checkpoint(&self, label: &Name) -> Utf8PathBuf {
        self.checkpoints().join(label.as_str())
    }

    pub(crate) fn bin(&self) -> Utf8PathBuf {
        self.0.join("bin")
    }

    /// The binary that live ran when the snapshot was taken.
    pub fn stock_binary(&self) -> Utf8PathBuf {
        self.bin().join(".stock")
    }

    pub(crate) fn build(&self) -> Utf8PathBuf {
        self.0.join("build")
    }

    pub(crate) fn logs(&self) -> Utf8PathBuf {
        self.0.join("logs")
    }
}
