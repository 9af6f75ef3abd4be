//! Before the first step: checking that the plan still holds, and creating the backup folder.

use nsbx_core::files::{Lock, Record};
use nsbx_core::internal::BuiltSource;
use nsbx_core::{Error, Nsbx, Reason, Result, files};

use crate::Cutover;
use crate::journal::{BackupFolder, BackupRoot, Journal, Secrets, rollback_script};
use crate::plan::{Inputs, Source, migration, promote};
use crate::service::{self, BinarySetting, definition, install};
use crate::store::ConfigEdits;

/// A plan may be executed long after it was made. The returned lock keeps the sandbox unchanged.
pub(crate) fn require_as_planned(plan: &Cutover, inputs: &mut Inputs) -> Result<Option<Lock>> {
    let mut lock = None;
    let is_unchanged = match &mut inputs.source {
        Source::Sandbox { sandbox, .. } => {
            let profile_then = sandbox.profile().digest();
            lock = Some(sandbox.lock()?);
            let pass = promote::require_pass(sandbox)?;
            if let Some(planned) = &plan.migration {
                let (history, _) = BackupRoot::containing(&plan.backup).records_of(&inputs.live)?;
                migration::check_history(sandbox, planned, &history)?;
            }
            pass.binary_sha256 == plan.to.sha256
                && pass.migration.map(|it| it.sha256) == plan.migration.as_ref().map(|it| it.sha256)
                && sandbox.profile().digest() == profile_then
                && plan.from.is_in_place()
        }
        Source::Backup { binary, .. } => binary.is_some() || plan.to.is_in_place(),
    };
    if is_unchanged && definition::read(&plan.definition)? == inputs.edit.before {
        Ok(lock)
    } else {
        Err(plan_outdated())
    }
}

pub(crate) fn plan_outdated() -> Error {
    Error::refusal(
        "live or the sandbox has changed since the plan was made",
        "run the command again",
    )
    .because(Reason::PlanOutdated)
}

/// Writes all that an undo needs. The journal comes last, so a folder that has one is complete.
pub(crate) fn create_folder(nsbx: &Nsbx, plan: Cutover, inputs: &Inputs) -> Result<()> {
    let (settings, folder) = (nsbx.settings(), BackupFolder(&plan.backup));
    if folder.0.exists() {
        return Err(plan_outdated());
    }
    let service = service::of(&inputs.live, &inputs.profile, settings, None)?;
    let fallback = install::destination(&plan.from, &inputs.profile, settings);
    let fallback_definition =
        service.definition_for(BinarySetting::of(&inputs.live, &inputs.profile), &fallback.path)?;
    files::make_dir(folder.0)?;
    files::sync_parent(folder.0)?;
    files::sync_parent(files::parent(folder.0))?;
    let sandbox = inputs.source.sandbox();
    let (built, verdict) =
        (sandbox.map(BuiltSource::of), sandbox.map(|it| definition::read(&it.verdict_path())));
    for (path, content) in [
        (folder.verdict(), verdict.transpose()?.flatten().as_deref()),
        (folder.source_diff(), built.as_ref().and_then(BuiltSource::diff).map(str::as_bytes)),
        (folder.old_definition(&plan.definition), inputs.edit.before.as_deref()),
        (folder.new_definition(), inputs.edit.after.as_deref()),
        (folder.fallback_definition(), Some(&fallback_definition[..])),
    ] {
        content.map_or(Ok(()), |bytes| files::write_durably(&path, bytes))?;
    }
    definition::copy_modified_time(&plan.definition, &folder.old_definition(&plan.definition));
    rollback_script::write(&plan, &service.commands(), &fallback.path, &ConfigEdits::new())?;
    inputs.profile.save_as(&folder.profile())?;
    Secrets { live: inputs.live.clone() }.write(&folder.secrets())?;
    Journal::begin(plan, settings)?.save()
}
