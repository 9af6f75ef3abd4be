//! Planning the way back from a finished promote, or from a cutover that was cut short.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::{Live, nearest, paths, refusal};
use nsbx_core::{Error, ErrorKind, Nsbx, Profile, Result};

use crate::backups::Backups;
use crate::definition::{self, Edit};
use crate::folder::Folder;
use crate::journal::{Journal, Phase};
use crate::plan::{Source, Work};
use crate::preflight::{self, as_refusal};
use crate::service::{self, Pointer, Service};
use crate::session::Session;
use crate::{Binary, Cutover, Kind, Outcome, Plan, Unfinished, steps, unfinished, verify};

/// Which promote to undo, and how far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RollbackOptions {
    /// A backup folder, by name or path. With none, the promote that put live's binary in service.
    pub backup: Option<Utf8PathBuf>,
    /// Replace today's store with the backup's. Today's is kept aside.
    pub data: bool,
}

/// Plans undoing a promote, and changes nothing. Live need not be running.
///
/// If a cutover is unfinished, the plan is to undo that one, and is of [`Kind::Recovery`].
pub fn plan_rollback(nsbx: &Nsbx, options: &RollbackOptions) -> Result<Plan> {
    let settings = nsbx.settings();
    let by_path = options.backup.as_ref().filter(|typed| typed.as_str().contains('/'));
    let by_path = by_path.map(|typed| settings.path(typed));
    let beside = by_path.as_deref().and_then(|folder| Backups::holding(folder).unfinished());
    if let Some(unfinished) = beside.or_else(|| unfinished(nsbx)) {
        return plan_recovery(nsbx, &unfinished, options);
    }
    let profile = match &by_path {
        Some(folder) if !Folder(folder).record().exists() => return Err(no_backup(folder, &[])),
        Some(folder) if Profile::chosen_file(settings).is_none() => {
            Profile::load(Folder(folder).profile(), settings)?
        }
        _ => nsbx.profile()?,
    };
    let live = preflight::discover(&profile, settings)?;
    let promote = match (by_path, &options.backup) {
        (Some(folder), _) => Journal::load(&folder)?,
        (None, Some(name)) => named(&live, name)?,
        (None, None) => last_promote(&live)?,
    };
    plan_undoing(nsbx, profile, live, &promote, options.data)
}

fn plan_undoing(
    nsbx: &Nsbx,
    profile: Profile,
    live: Live,
    past: &Journal,
    data: bool,
) -> Result<Plan> {
    let settings = nsbx.settings();
    let service = service::of(&live, &profile, settings, None)?;
    require_undoable(past, &live, data)?;
    let then = if data { &past.before } else { &past.expected };
    let then = then.clone().filter(|_| past.phase >= Phase::Starting).ok_or_else(|| {
        let message = format!("{} holds no verified backup to go back to", past.folder().id());
        refusal(message, "name the backup of a promote that stopped live")
    })?;
    let mut cutover = Cutover {
        kind: Kind::Rollback,
        name: past.plan.name.clone(),
        job: past.plan.job.clone(),
        data_dir: live.data_dir.clone(),
        definition: service.definition()?,
        backup: Backups(&live.backups).fresh_folder("rollback", &past.plan.name),
        // A binary that has been deleted is one reason to roll back.
        from: Binary::at(&live.binary)
            .unwrap_or_else(|_| Binary { path: live.binary.clone(), sha256: past.plan.to.sha256 }),
        to: past.plan.from.clone(),
        data_from: data.then(|| past.folder().store()),
        undoes: Some(past.plan.backup.clone()),
        evidence: None,
        cautions: Vec::new(),
        steps: Vec::new(),
    };
    cutover.cautions =
        preflight::check(&cutover, &live, &profile, &*service, settings).map_err(as_refusal)?;
    verify::require_no_stranger(&*service, &live).map_err(as_refusal)?;
    if data {
        let since = past.started_at;
        cutover.cautions.push(format!("what live has learnt since {since:.0} leaves service"));
    }
    let pointer = Pointer::of(&live, &profile);
    let edit = edit_back(&cutover, past, &*service, pointer)?;
    cutover.steps = steps::of_cutover(&cutover, pointer, &service.commands(), false, settings);
    let work = Work { profile, live, edit, source: Source::Backup { then } };
    Ok(Plan { nsbx: nsbx.clone(), cutover, work: Some(work) })
}

/// Byte for byte, unless someone has edited the file since: their edit stays.
fn edit_back(
    plan: &Cutover,
    past: &Journal,
    service: &dyn Service,
    pointer: Pointer<'_>,
) -> Result<Edit> {
    let before = definition::read(&plan.definition)?;
    let after = match before == definition::read(&past.folder().new_definition())? {
        true => definition::read(&past.folder().old_definition(&past.plan.definition))?,
        false => Some(service.pointed_at(pointer, &plan.to.path)?),
    };
    Ok(Edit { before, after })
}

fn require_undoable(past: &Journal, live: &Live, data: bool) -> Result<()> {
    let (id, old) = (past.folder().id(), &past.plan.from);
    if !is_of(past, live) {
        return Err(refusal(
            format!("{id} is a backup of {} in {}", past.plan.job, past.plan.data_dir),
            "choose that daemon's profile with --profile",
        ));
    }
    if !old.is_in_place() {
        return Err(refusal(
            format!("the old binary {} is gone, or is no longer {}", old.path, old.sha256.short()),
            "put that binary back, or promote another",
        ));
    }
    if data && !past.folder().store().is_dir() {
        return Err(refusal(format!("{} is gone", past.folder().store()), "leave out --data"));
    }
    if !data && live.binary == old.path {
        let message = format!("live already runs {}, as it did before {id}", old.path);
        return Err(refusal(message, "add --data to go back to that backup's store too"));
    }
    Ok(())
}

fn is_of(journal: &Journal, live: &Live) -> bool {
    live.job.label.as_ref() == Some(&journal.plan.job)
        && paths::resolve(&journal.plan.data_dir) == paths::resolve(&live.data_dir)
}

fn named(live: &Live, name: &Utf8Path) -> Result<Journal> {
    let folder = live.backups.join(name);
    if Folder(&folder).record().exists() {
        return Journal::load(&folder);
    }
    Err(no_backup(&folder, &Backups(&live.backups).history()?))
}

fn no_backup(folder: &Utf8Path, history: &[Journal]) -> Error {
    let hint = match nearest(Folder(folder).id(), history.iter().map(|past| past.folder().id())) {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => "leave out the name to undo the last promote".into(),
    };
    Error::new(ErrorKind::NotFound, format!("there is no backup at {folder}")).with_hint(hint)
}

fn last_promote(live: &Live) -> Result<Journal> {
    let mut done = Backups(&live.backups).history()?;
    done.retain(|past| past.outcome() == Some(Outcome::Done) && is_of(past, live));
    let is_in_force = |past: &&Journal| {
        past.plan.kind == Kind::Promote
            && past.plan.to.path == live.binary
            && !done.iter().any(|later| later.plan.undoes.as_ref() == Some(&past.plan.backup))
    };
    done.iter().find(is_in_force).cloned().ok_or_else(|| {
        refusal(
            format!("no promote on record put {} in service", live.binary),
            format!("name a backup in {}", live.backups),
        )
    })
}

fn plan_recovery(nsbx: &Nsbx, unfinished: &Unfinished, options: &RollbackOptions) -> Result<Plan> {
    let is_other = |typed: &Utf8PathBuf| typed.file_name() != unfinished.backup.file_name();
    if unfinished.attended_by.is_some() {
        return Err(unfinished.refusal());
    }
    if options.data || options.backup.as_ref().is_some_and(is_other) {
        let hint = "undo that first, with `nsbx rollback --i-approve-prod-cutover` alone";
        return Err(refusal(unfinished.to_string(), hint));
    }
    let session = Session::resume(nsbx, &unfinished.backup, None)?;
    let past = &session.journal;
    let cutover = Cutover {
        kind: Kind::Recovery,
        from: past.plan.to.clone(),
        to: past.plan.from.clone(),
        data_from: None,
        undoes: Some(past.plan.backup.clone()),
        evidence: None,
        cautions: vec![unfinished.to_string()],
        steps: steps::of_undo(past, &session.service.commands()),
        ..past.plan.clone()
    };
    Ok(Plan { nsbx: nsbx.clone(), cutover, work: None })
}
