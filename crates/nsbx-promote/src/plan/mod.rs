//! Planning: applying the gates and listing the steps of a cutover, without changing anything.

pub(crate) mod migration;
pub(crate) mod preflight;
pub(crate) mod promote;
mod provenance;
pub(crate) mod readiness;
pub(crate) mod recovery;
pub(crate) mod releases;
pub(crate) mod rollback;
pub(crate) mod steps;

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_core::files::IoContext;
use nsbx_core::internal::{Code, Program, shell};
use nsbx_core::live::Live;
use nsbx_core::{Counts, Digest, Name, Nsbx, Profile, Provenance, Result, Sandbox};
use nsbx_rails::Migration;
use serde::{Deserialize, Serialize};

use crate::service::{Commands, DefinitionEdit};
use crate::store::{ConfigEdits, ReadParity};
use crate::{Rehearsal, Release, Report, Step, Watcher, forward, rehearsal};

pub(crate) use self::preflight::{as_refusal, refusal_for};
pub(crate) use self::steps::{Action, Forward, Undo};

/// A cutover that has passed its gates, and can be executed once.
pub struct Plan {
    nsbx: Nsbx,
    cutover: Cutover,
    /// This is `None` if the plan is to undo the unfinished cutover in its backup folder.
    inputs: Option<Inputs>,
}

/// What execution needs besides the public [`Cutover`].
pub(crate) struct Inputs {
    pub(crate) profile: Profile,
    pub(crate) live: Live,
    pub(crate) edit: DefinitionEdit,
    /// The config files to put back.
    pub(crate) config: ConfigEdits,
    pub(crate) source: Source,
}

/// Where the new binary, and any new data, come from.
pub(crate) enum Source {
    Sandbox {
        sandbox: Box<Sandbox>,
        /// The digest of the validated data, if it is to be shipped.
        data_sha256: Option<Digest>,
        /// Whether to refuse if live has taken a write since the sandbox's snapshot.
        guards_writes: bool,
        /// Whether a migration may remove items that it did not in its rehearsal.
        may_remove_more: bool,
    },
    Backup {
        /// What the store that will be served was last known to hold.
        last_known: Option<Counts>,
        /// How alike the two binaries read a store in the trial of the cutover that is being
        /// undone.
        parity: ReadParity,
        /// Whether to go on even if the earlier binary cannot read all of today's store.
        may_lose_writes: bool,
        /// The backup's copy of the binary, if the original is no longer in its place.
        binary: Option<Utf8PathBuf>,
    },
}

impl Source {
    pub(crate) fn sandbox(&self) -> Option<&Sandbox> {
        match self {
            Self::Sandbox { sandbox, .. } => Some(sandbox),
            Self::Backup { .. } => None,
        }
    }

    pub(crate) fn lets_migration_remove_more(&self) -> bool {
        matches!(self, Self::Sandbox { may_remove_more: true, .. })
    }

    /// The sandbox, if live must have taken no write since its snapshot.
    pub(crate) fn guarded_sandbox(&self) -> Option<&Sandbox> {
        self.sandbox().filter(|_| matches!(self, Self::Sandbox { guards_writes: true, .. }))
    }

    pub(crate) fn may_lose_writes(&self) -> bool {
        matches!(self, Self::Backup { may_lose_writes: true, .. })
    }
}

/// Consent to stop and change production, for one execution.
#[derive(Debug)]
pub struct Approval(());

impl Approval {
    /// Call this only where a person has just said so, as `--i-approve-prod-cutover` does.
    pub fn of_prod_cutover() -> Self {
        Self(())
    }
}

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Putting a sandbox's binary in service.
    Promote,
    /// Undoing a finished promote.
    Rollback,
    /// Undoing a promote or rollback that never finished.
    Recovery,
}

/// All that a [`Plan`] will do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cutover {
    /// What it is for.
    pub kind: Kind,
    /// The sandbox that is, or was, promoted.
    pub name: Name,
    /// Live's launchd label or systemd unit.
    pub job: String,
    /// Live's store.
    pub data_dir: Utf8PathBuf,
    /// The plist or drop-in that changes.
    pub definition: Utf8PathBuf,
    /// The folder for the backup, the journal and `rollback.txt`.
    pub backup: Utf8PathBuf,
    /// The binary that leaves service.
    pub from: Binary,
    /// The binary that enters service.
    pub to: Binary,
    /// Where that binary came from, if that is known.
    #[serde(default)]
    pub source: Option<Provenance>,
    /// The note that was given for the history.
    #[serde(default)]
    pub reason: Option<String>,
    /// The migration that live's data goes through, if any.
    #[serde(default)]
    pub migration: Option<Migration>,
    /// The data that replaces live's, if any.
    pub data_from: Option<Utf8PathBuf>,
    /// The backup folder of the cutover that this one undoes.
    pub undoes: Option<Utf8PathBuf>,
    /// The earlier promotes whose binaries leave service, newest first.
    #[serde(default)]
    pub takes_out: Vec<Release>,
    /// The command that reverses this one once it is done.
    #[serde(default)]
    pub way_back: String,
    /// The PASS that lets a promote through.
    pub evidence: Option<Evidence>,
    /// What the person who approves should know.
    pub cautions: Vec<String>,
    /// The steps, in order.
    pub steps: Vec<Step>,
}

impl Cutover {
    /// A cutover from one binary to the other, which ships nothing else and has no steps yet.
    pub(crate) fn bare(
        kind: Kind,
        name: Name,
        live: &Live,
        definition: Utf8PathBuf,
        backup: Utf8PathBuf,
        [from, to]: [Binary; 2],
    ) -> Self {
        let (job, data_dir) = (live.job.label.clone().unwrap_or_default(), live.data_dir.clone());
        let (source, reason, migration, data_from, undoes, evidence) = Default::default();
        let (takes_out, way_back, cautions, steps) = Default::default();
        Self {
            kind,
            name,
            job,
            data_dir,
            definition,
            backup,
            from,
            to,
            source,
            reason,
            migration,
            data_from,
            undoes,
            takes_out,
            way_back,
            evidence,
            cautions,
            steps,
        }
    }

    /// Whether another folder takes the place of live's store.
    pub(crate) fn swaps_store(&self) -> bool {
        self.data_from.is_some() || self.migration.is_some()
    }

    /// Whether it goes on only if live has taken no write that the new data lacks.
    pub(crate) fn checks_for_writes(&self) -> bool {
        self.steps.iter().any(|step| step.action == Some(Action::Forward(Forward::CheckWrites)))
    }

    /// Whether to go back is also to put the backup in the place of the store.
    pub(crate) fn way_back_needs_backup(&self) -> bool {
        self.data_from.is_some()
            || self.evidence.as_ref().is_some_and(|pass| pass.one_way.is_some())
    }
}

/// The approved `nsbx rollback` that undoes the cutover in this folder.
pub(crate) fn rollback_command(backup: &Utf8Path, with_data: bool) -> String {
    let data = if with_data { " --data" } else { "" };
    format!("nsbx rollback --i-approve-prod-cutover {}{data}", shell::quoted(backup))
}

/// A binary, and what it must hash to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Binary {
    /// Its path.
    pub path: Utf8PathBuf,
    /// Its digest, which covers any code that it loads from its own place.
    pub sha256: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) layout: Option<Layout>,
}

/// What there is to know of a program that is more than one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) code: Code,
    pub(crate) entry_from_top: Utf8PathBuf,
}

impl Binary {
    pub(crate) fn at(path: &Utf8Path, code: &Code) -> Result<Self> {
        path.metadata().at("read", path)?;
        let program = Program::at(path, code)?;
        Ok(Self::of(&program, code, program.digest()?).moved_to(path))
    }

    pub(crate) fn of(program: &Program, code: &Code, sha256: Digest) -> Self {
        let layout =
            || Layout { code: code.clone(), entry_from_top: program.entry_from_top().into() };
        Self { path: program.entry().into(), sha256, layout: (!program.is_one_file()).then(layout) }
    }

    pub(crate) fn moved_to(&self, path: &Utf8Path) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    pub(crate) fn program(&self) -> Result<Program> {
        match &self.layout {
            Some(layout) => Program::at(&self.path, &layout.code),
            None => Program::held_in(&self.path),
        }
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.program().and_then(|program| program.digest()).is_ok_and(|found| found == self.sha256)
    }
}

/// How much a PASS proved.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// When the validation ended.
    pub validated_at: Timestamp,
    /// How long its load lasted.
    pub load_secs: f64,
    /// The differences that it was told to accept.
    pub accepted: Vec<String>,
    /// The rails that the profile skips, each with its reason.
    pub skipped: Vec<String>,
    /// How much recorded traffic it replayed, with each recording's digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replayed: Option<String>,
    /// What it could not look at.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_covered: Vec<String>,
    /// Why the old binary cannot take over the new one's files, if that was accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub one_way: Option<String>,
    /// The digest of the data that is shipped, if any is.
    pub data_sha256: Option<Digest>,
}

impl Plan {
    /// Completes `cutover` with its steps.
    pub(crate) fn new(
        nsbx: &Nsbx,
        mut cutover: Cutover,
        inputs: Inputs,
        commands: &Commands,
    ) -> Self {
        cutover.steps = steps::of_cutover(&cutover, &inputs, commands, nsbx.settings());
        Self { nsbx: nsbx.clone(), cutover, inputs: Some(inputs) }
    }

    /// What executing it will do.
    pub fn cutover(&self) -> &Cutover {
        &self.cutover
    }

    /// Runs the steps, and undoes them if one fails or the observer cancels.
    ///
    /// An error means that live was not touched, as when a binary fails on a copy of its store.
    /// Otherwise [`Report::outcome`] says how it ended.
    pub fn execute(self, _approval: Approval, watcher: &Watcher) -> Result<Report> {
        match self.inputs {
            Some(inputs) => {
                let spawn = |folder: &Utf8Path| watcher.spawn(&self.nsbx, folder);
                forward::execute(&self.nsbx, self.cutover, inputs, spawn)
            }
            None => recovery::recover(&self.nsbx, &self.cutover, watcher),
        }
    }

    /// Runs a promote's steps, and then those of its rollback, on a throwaway job of live's service
    /// manager. That has its own port and copy of the store, and live is only read.
    ///
    /// It needs [`Settings::nsbx_program`](nsbx_core::Settings::nsbx_program). If this process dies,
    /// the watcher removes the job. An error means that the copy was never cut over.
    pub fn rehearse(&self, watcher: &Watcher) -> Result<Rehearsal> {
        let inputs = self.inputs.as_ref().ok_or_else(rehearsal::only_a_promote)?;
        rehearsal::run(&self.nsbx, &self.cutover, inputs, watcher)
    }

    pub(crate) fn into_parts(self) -> Result<(Cutover, Inputs)> {
        Ok((self.cutover, self.inputs.ok_or_else(rehearsal::only_a_promote)?))
    }
}

// This is not derived, because live's definition holds its key.
impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Plan").field("cutover", &self.cutover).finish_non_exhaustive()
    }
}
