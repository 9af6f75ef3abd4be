//! What a sandbox was made from: `manifest.json`, and `secrets.json` for what may not be shown.

use std::fmt;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use nsbx_build::{BuildRecord, Compilers, Source};
use nsbx_snapshot::{Digest, Inventory, Method};
use serde::{Deserialize, Serialize};

use super::work_tree::WorkTree;
use crate::base::{Name, Record};
use crate::daemon::Counts;
use crate::live::Live;
use crate::supervise::FenceReport;

/// What a sandbox was made from, as its `manifest.json` records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// The sandbox's name.
    pub name: Name,
    /// Its port.
    pub port: u16,
    /// When it was made.
    pub created_at: Timestamp,
    /// When `gc` may remove it.
    pub expires_at: Option<Timestamp>,
    /// The sandbox that it was copied from, unless it has been refreshed since.
    pub parent: Option<Name>,
    /// Its binary's name in `bin/`.
    pub binary_name: String,
    /// Its binary's digest.
    pub binary_sha256: Digest,
    /// The binary's inode, size and times when it had that digest.
    pub(crate) binary_stamp: String,
    /// Where the binary came from.
    pub source: Provenance,
    /// What `build` compiles when it is given no source.
    pub build_from: Option<Source>,
    /// What was enforced when the daemon last started.
    pub fence: FenceReport,
    /// The digest of live's binary at the snapshot, which gave the baseline.
    pub stock_sha256: Digest,
    /// When live was read. A child keeps its parent's.
    pub snapshot_at: Timestamp,
    /// The same before its first refresh, if it has had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) first_snapshot_at: Option<Timestamp>,
    /// The earlier snapshot from which its present data descends, if it has been reset to a
    /// checkpoint from before a refresh. That data lacks what live took in between.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub older_data_of: Option<Timestamp>,
    /// Live's counts then, if it answered.
    pub live_counts: Option<Counts>,
    /// How the snapshot was made.
    pub clone: CloneMethod,
    /// The store's files as they were snapshotted.
    pub files: Inventory,
}

impl Record for Manifest {
    const FORMAT: u32 = 2;

    /// A reader of format 1 would promote older data as if it had live's latest writes.
    fn format(&self) -> u32 {
        if self.first_snapshot_at.is_some() { 2 } else { 1 }
    }
}

/// `secrets.json`. Live's job may hold any credential in its variables.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub(crate) key: String,
    pub(crate) live: Live,
}

impl Record for Secrets {
    const FORMAT: u32 = 1;
}

/// How a store was copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CloneMethod {
    /// Sharing blocks until either side writes.
    Reflink,
    /// Byte by byte.
    Copy,
    /// By the daemon's own backup command.
    Backup,
}

impl CloneMethod {
    pub(crate) fn of_capture(method: Method) -> Self {
        if method == Method::Reflink { Self::Reflink } else { Self::Copy }
    }
}

impl fmt::Display for CloneMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reflink => "reflink",
            Self::Copy => "copy",
            Self::Backup => "backup command",
        })
    }
}

/// The kinds of place that a binary comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RuntimeKind {
    /// Live's own.
    Stock,
    /// A given file.
    Binary,
    /// Built from a working tree.
    Tree,
    /// Built from a git ref.
    Branch,
}

/// Where a sandbox's binary came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provenance {
    /// The kind of place.
    pub kind: RuntimeKind,
    /// The file, tree or repository.
    pub path: Utf8PathBuf,
    /// The git ref that was asked for.
    pub reference: Option<String>,
    /// The commit that was built.
    pub commit: Option<String>,
    /// Whether the tree had changes that were not committed.
    pub dirty: bool,
    /// The compilers that built it.
    pub compiler: Option<Compilers>,
    /// The commands that built it.
    pub commands: Vec<String>,
    /// The branch that the commit was taken from, if it was on one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) work_tree: Option<WorkTree>,
}

impl Provenance {
    pub(crate) fn of_file(kind: RuntimeKind, path: Utf8PathBuf) -> Self {
        let (reference, commit, dirty, compiler, commands, branch, work_tree) = Default::default();
        Self { kind, path, reference, commit, dirty, compiler, commands, branch, work_tree }
    }

    /// The same without the tree's diff, which may be long.
    pub(super) fn summary(&self) -> Self {
        Self { work_tree: None, ..self.clone() }
    }

    pub(crate) fn of_build(record: BuildRecord) -> Self {
        Self {
            kind: if record.reference.is_some() { RuntimeKind::Branch } else { RuntimeKind::Tree },
            path: record.path,
            reference: record.reference,
            commit: record.commit,
            dirty: record.dirty,
            compiler: Some(record.compiler),
            commands: record.commands,
            branch: None,
            work_tree: None,
        }
    }
}

/// A few words, for a table.
impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.path.file_name().unwrap_or_default();
        match self.kind {
            RuntimeKind::Stock => f.write_str("stock")?,
            RuntimeKind::Binary => {
                // Versions of one program often differ only in their folder.
                let folder = self.path.parent().and_then(|it| it.file_name()).unwrap_or_default();
                write!(f, "binary {folder}/{file}")?
            }
            RuntimeKind::Tree => write!(f, "tree {file}")?,
            RuntimeKind::Branch => {
                write!(f, "branch {}", self.reference.as_deref().unwrap_or(file))?
            }
        }
        self.commit.iter().try_for_each(|commit| write!(f, "@{commit:.7}"))?;
        f.write_str(if self.dirty { "+dirty" } else { "" })
    }
}
