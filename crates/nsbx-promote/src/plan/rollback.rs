//! Planning the way back from a finished cutover.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::files::Record;
use nsbx_core::internal::nearest;
use nsbx_core::live::Live;
use nsbx_core::{Error, ErrorKind, Nsbx, Profile, Reason, Result, Settings};

use super::releases::Releases;
use crate::journal::{BackupFolder, BackupRoot, Journal, Phase, Secrets, unfinished};
use crate::plan::preflight::{self, Preflight};
use crate::plan::{Inputs, Source, as_refusal, recovery, rollback_command};
use crate::service::{self, BinarySetting, DefinitionEdit, Service, definition, install};
use crate::store::config::RestoreScope;
use crate::{Binary, Cutover, Kind, Outcome, Plan};

/// Which promote to undo, and how far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RollbackOptions {
    /// A backup folder, by name or path. The default is the promote that put live's binary in
    /// service.
    pub backup: Option<Utf8PathBuf>,
    /// Replace today's store with the backup's. Today's is kept aside.
    pub data: bool,
    /// Go on even if the earlier binary cannot read all that today's store holds.
    pub discard_live_writes: bool,
    /// A note for the history.
    pub reason: Option<String>,
}

/// Plans undoing a promote, and changes nothing. Live need not be running.
///
/// If a cutover is unfinished, the plan is to undo that one, and is of [`Kind::Recovery`]. If the
/// settings name a profile, only a cutover of that profile's daemon is considered.
pub fn plan_rollback(nsbx: &Nsbx, options: &RollbackOptions) -> Result<Plan> {
    let settings = nsbx.settings();
    let by_path = options.backup.as_ref().filter(|typed| typed.as_str().contains('/'));
    let by_path = by_path.map(|typed| settings.path(typed));
    if let Some(plan) = recovery::plan(nsbx, by_path.as_deref(), options)? {
        return Ok(plan);
    }
    let profile = match &by_path {
        Some(folder) if !BackupFolder(folder).record().exists() => {
            return Err(no_backup(folder, &[]));
        }
        Some(folder) => profile_for(BackupFolder(folder), nsbx)?,
        None => nsbx.profile()?,
    };
    let live = preflight::discover(&profile, settings)?;
    unfinished::require_none(BackupRoot(&live.backups))?;
    let past = match (by_path, &options.backup) {
        (Some(folder), _) => Journal::load(&folder)?,
        (None, Some(name)) => find_by_name(&live, name)?,
        (None, None) => promote_in_service(&live)?,
    };
    plan_undoing(nsbx, profile, live, &past, options)
}

/// A named profile wins, then the state root's if it is for this daemon, then the cutover's own.
fn profile_for(folder: BackupFolder<'_>, nsbx: &Nsbx) -> Result<Profile> {
    let settings = nsbx.settings();
    match Profile::chosen_file(settings).map(|_| nsbx.profile()) {
        Some(named) if settings.profile.is_some() => named,
        Some(Ok(usual)) if recovery::names_job_of(&usual, folder, settings) => Ok(usual),
        _ => Profile::load(folder.profile(), settings),
    }
}

pub(crate) fn plan_undoing(
    nsbx: &Nsbx,
    profile: Profile,
    mut live: Live,
    past: &Journal,
    options: &RollbackOptions,
) -> Result<Plan> {
    let (settings, data) = (nsbx.settings(), options.data);
    // No domain holds a job that has been unloaded.
    let domain_then = || Secrets::read(&past.folder().secrets()).ok()?.live.job.domain;
    live.job.domain = live.job.domain.or_else(domain_then);
    let service = service::of(&live, &profile, settings, None)?;
    let (to, binary) = old_binary(past, &profile, settings)?;
    require_undoable(past, &live, &to, data)?;
    let backup = BackupRoot(&live.backups).new_folder("rollback", &past.plan.name);
    let releases = Releases::of(&live).unwrap_or_default();
    let returning = releases.before(past.folder()).filter(|it| it.binary.sha256 == to.sha256);
    // The binary may have been deleted, which is one reason to roll back.
    let from = Binary::at(&live.binary, &live.code(&profile))
        .unwrap_or_else(|_| past.plan.to.moved_to(&live.binary));
    let cutover = Cutover {
        way_back: rollback_command(&backup, data),
        takes_out: releases.since(past.folder()),
        source: returning.and_then(|release| release.source.clone()),
        reason: options.reason.clone(),
        data_from: data.then(|| past.last_complete_backup()),
        undoes: Some(past.plan.backup.clone()),
        ..Cutover::bare(
            Kind::Rollback,
            past.plan.name.clone(),
            &live,
            service.definition_path()?,
            backup,
            [from, to],
        )
    };
    let preflight =
        Preflight { plan: &cutover, live: &live, profile: &profile, service: &*service };
    let mut cautions = preflight.check_job_and_disks(nsbx).map_err(as_refusal)?;
    cautions.extend(preflight.check_processes(None)?);
    cautions.extend(preflight.check_objections(options.discard_live_writes)?);
    cautions.extend(binary.iter().flat_map(|copy| install::cautions(copy, &cutover.to.path)));
    if data {
        cautions
            .push(format!("what was written to live since {:.0} leaves service", past.started_at));
    }
    if !data && past.plan.migration.is_some() && past.has_left_new_data() {
        cautions.push("the store stays migrated; --data undoes that, and every write since".into());
    }
    let config =
        past.config.plan_restore(&live, &profile, past.folder(), RestoreScope::ProvenChanges)?;
    cautions.extend(config.cautions(past.folder()));
    let restored = config.edits.keys();
    cautions
        .extend(restored.map(|file| format!("{file} goes back to how it was before the promote")));

    let edit = definition_edit(&cutover, past, &*service, BinarySetting::of(&live, &profile))?;
    let last_known = if data { &past.old_stats } else { &past.expected };
    let source = Source::Backup {
        last_known: last_known.clone().map(|then| then.counts),
        parity: past.parity.clone(),
        may_lose_writes: options.discard_live_writes,
        binary,
    };
    let inputs = Inputs { profile, live, edit, config: config.edits, source };
    Ok(Plan::new(nsbx, Cutover { cautions, ..cutover }, inputs, &service.commands()))
}

/// The binary to go back to, and the backup's copy if that has to be installed first.
fn old_binary(
    past: &Journal,
    profile: &Profile,
    settings: &Settings,
) -> Result<(Binary, Option<Utf8PathBuf>)> {
    let old = &past.plan.from;
    if old.is_in_place() {
        return Ok((old.clone(), None));
    }
    let fallback = install::destination(old, profile, settings);
    if old.layout.is_some() && fallback.is_in_place() {
        return Ok((fallback, None));
    }
    let copy = old.moved_to(&past.folder().old_binary());
    if !copy.is_in_place() {
        return Err(Error::refusal(
            format!("the old binary {} is gone or changed, and the backup has no copy", old.path),
            format!("put {} back there, or promote another", old.sha256.short()),
        )
        .because(Reason::Backup));
    }
    Ok((fallback, Some(copy.path)))
}

/// Restores the file byte for byte. If someone has edited it since, only the binary is changed.
fn definition_edit(
    plan: &Cutover,
    past: &Journal,
    service: &dyn Service,
    setting: BinarySetting<'_>,
) -> Result<DefinitionEdit> {
    let before = definition::read(&plan.definition)?;
    let is_as_left = before == definition::read(&past.folder().new_definition())?;
    let after = match is_as_left && plan.to == past.plan.from {
        true => definition::read(&past.folder().old_definition(&past.plan.definition))?,
        false => Some(service.definition_for(setting, &plan.to.path)?),
    };
    Ok(DefinitionEdit { before, after })
}

fn require_undoable(past: &Journal, live: &Live, old: &Binary, data: bool) -> Result<()> {
    let id = past.folder().id();
    if !past.belongs_to(live) {
        return Err(Error::refusal(
            format!("{id} is a backup of {} in {}", past.plan.job, past.plan.data_dir),
            "choose that daemon's profile with --profile",
        )
        .because(Reason::Backup));
    }
    if past.phase < Phase::Starting && past.outcome() != Some(Outcome::Done) {
        let message = format!("{id} holds no verified backup to go back to");
        return Err(Error::refusal(message, "name the backup of a promote that stopped live")
            .because(Reason::Backup));
    }
    if data && !past.last_complete_backup().is_dir() {
        return Err(Error::refusal(
            format!("{} is gone", past.last_complete_backup()),
            "leave out --data; `nsbx history` shows which backups still have a store",
        )
        .because(Reason::Backup));
    }
    if !data && live.binary == old.path {
        let message = format!("live already runs {}, as it did before {id}", old.path);
        let mut hint =
            String::from("--data goes back to that backup's store, without later writes");
        if let Some(promote) = Releases::of(live).unwrap_or_default().bringer_of_binary() {
            let id = BackupFolder(&promote.backup).id();
            hint = format!("`nsbx rollback {id}` undoes the promote of this binary; {hint}");
        }
        return Err(Error::refusal(message, hint).because(Reason::Backup));
    }
    Ok(())
}

fn find_by_name(live: &Live, name: &Utf8Path) -> Result<Journal> {
    let folder = live.backups.join(name);
    if BackupFolder(&folder).record().exists() {
        return Journal::load(&folder);
    }
    Err(no_backup(&folder, &BackupRoot(&live.backups).history()?))
}

fn no_backup(folder: &Utf8Path, history: &[Journal]) -> Error {
    let hint =
        match nearest(BackupFolder(folder).id(), history.iter().map(|past| past.folder().id())) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None => "leave out the name to undo the last promote".into(),
        };
    Error::new(ErrorKind::NotFound, format!("there is no backup at {folder}")).with_hint(hint)
}

fn promote_in_service(live: &Live) -> Result<Journal> {
    let releases = Releases::of(live)?;
    let Some(release) = releases.in_service() else {
        let message = format!("no promote on record put {} in service", live.binary);
        return Err(Error::refusal(message, format!("name a backup in {}", live.backups))
            .because(Reason::Backup));
    };
    Journal::load(&release.backup)
}
