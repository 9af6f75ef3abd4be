//! The gates that a sandbox must pass to be promoted.

use camino::Utf8Path;
use nsbx_core::internal::Program;
use nsbx_core::live::Live;
use nsbx_core::{Digest, Error, Nsbx, Reason, Result, Sandbox, files};
use nsbx_rails::{Validation, ValidationStatus};
use nsbx_snapshot::Preview;

use super::releases::Releases;
use super::{migration, provenance};
use crate::journal::{BackupRoot, unfinished};
use crate::plan::preflight::{self, Preflight};
use crate::plan::{Inputs, Source, as_refusal, rollback_command};
use crate::service::{self, BinarySetting, DefinitionEdit, definition, install};
use crate::store::{ConfigEdits, LiveWrites, StoreStats, live_writes, swap};
use crate::{Binary, Cutover, Evidence, Kind, Plan};

/// What a promote ships besides the binary.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PromoteOptions {
    /// Replace live's store with the sandbox's.
    pub data: bool,
    /// With `data`, go on even if live has changed since the snapshot. With `migrate`, let the
    /// migration remove items that live has taken since then.
    pub discard_live_writes: bool,
    /// Ship the migration that the PASS rehearsed. This excludes `data`.
    pub migrate: bool,
    /// Go on even if the build lacks the commit that is in production.
    pub allow_revert: bool,
    /// A note for the history.
    pub reason: Option<String>,
}

/// Plans putting the sandbox's binary in service, and changes nothing.
///
/// Fails as [`Refused`](nsbx_core::ErrorKind::Refused) unless there is a fresh PASS, live is still
/// the one that the sandbox was made from, and live could be stopped and started again.
pub fn plan_promote(sandbox: &Sandbox, options: &PromoteOptions) -> Result<Plan> {
    let (nsbx, profile) = (&Nsbx::of(sandbox), sandbox.profile());
    let settings = nsbx.settings();
    require_same_profile(sandbox)?;
    let live = preflight::discover(profile, settings)?;
    let service = service::of(&live, profile, settings, None)?;
    let backups = BackupRoot(&live.backups);
    unfinished::require_none(backups)?;

    let pass = require_pass(sandbox)?;
    let migration = migration::of_pass(sandbox, &pass, options.migrate)?;
    let data_sha256 = options.data.then(|| require_validated_data(sandbox, &pass)).transpose()?;
    let from = require_same_live(sandbox, &live)?;
    let shipped_counts = pass.counts();
    let (program, one_way) =
        (Program::held_in(&sandbox.binary_path())?, pass.one_way().map(str::to_owned));
    let validated = Binary::of(&program, &live.code(profile), pass.binary_sha256);
    let to = install::destination(&validated, profile, settings);
    if to.path.symlink_metadata().is_ok() && !to.is_in_place() {
        return Err(Error::refusal(
            format!("{} holds another binary", to.path),
            "move that file away",
        )
        .because(Reason::Location));
    }
    let backup = backups.new_folder("promote", sandbox.name());
    // An old record that cannot be read must not block a promote.
    let (history, unreadable) = backups.records_of(&live)?;
    let releases = Releases::among(&history, &live);
    let mut cutover = Cutover {
        way_back: rollback_command(&backup, options.data || one_way.is_some()),
        takes_out: releases.in_service().cloned().into_iter().collect(),
        source: Some(provenance::of(sandbox, from.sha256 == to.sha256, releases.in_service())),
        reason: options.reason.clone(),
        migration,
        data_from: options.data.then(|| sandbox.data_dir()),
        evidence: Some(evidence(sandbox, pass, data_sha256)),
        ..Cutover::bare(
            Kind::Promote,
            sandbox.name().clone(),
            &live,
            service.definition_path()?,
            backup,
            [from, to],
        )
    };
    let preflight = Preflight { plan: &cutover, live: &live, profile, service: &*service };
    let mut cautions = provenance::check_commit(sandbox, &cutover, options.allow_revert)?;
    cautions.extend(provenance::cautions(sandbox, &cutover, &history));
    cautions.extend(
        unreadable
            .iter()
            .map(|error| format!("what is in production may not be known: {}", error.describe())),
    );
    if let Some(migration) = &cutover.migration {
        cautions.extend(migration::check_history(sandbox, migration, &history)?);
    }
    cautions.extend(preflight.check_job_and_disks(nsbx)?);
    cautions.extend(one_way.map(|why| {
        format!(
            "this upgrade is one-way ({why}); going back means the backup, which loses all that is \
             written after the cutover"
        )
    }));
    cautions.extend(changed_job_caution(sandbox, &live));
    cautions.extend(install::layout_cautions(&program, &cutover.from.program()?, &live));
    cautions.extend(install::cautions(&cutover.from.path, &cutover.to.path));
    cautions.extend(preflight.check_processes(Some(sandbox))?);
    let now = StoreStats::fetch(&live.client(profile), profile).map_err(as_refusal)?;
    cautions.extend(preflight.check_objections(false)?);
    let guards_writes = options.data && !options.discard_live_writes;
    let may_remove_more = options.migrate && options.discard_live_writes;
    if may_remove_more {
        cautions
            .push("the migration may remove items that live has taken since the snapshot".into());
    }
    let preview = || {
        let rules = profile.copy_rules()?;
        Ok::<_, Error>(Preview::of(&live.data_dir, &sandbox.data_dir(), &rules, nsbx.reporter())?)
    };
    let store = cutover.swaps_store().then(preview).transpose()?;
    cautions.extend(
        store.as_ref().map(|it| swap::cautions(it, profile)).transpose()?.into_iter().flatten(),
    );
    if let Some(store) = store.filter(|_| options.data) {
        // A PASS takes the user's deletions in the sandbox for intended.
        let fewer = shipped_counts.filter(|counts| !counts.reaches(&now.counts));
        cautions
            .extend(fewer.map(|it| format!("live will be left with {}", it.since(&now.counts))));
        match live_writes::compare_files(sandbox, &store.files, &now.counts)? {
            LiveWrites::None => {}
            LiveWrites::Found(refusal) if guards_writes => return Err(refusal),
            LiveWrites::Found(refusal) => cautions.push(refusal.to_string()),
        }
    }
    let setting = BinarySetting::of(&live, profile);
    if matches!(setting, BinarySetting::Program) {
        require_no_script(program.entry())?;
    }
    let edit = DefinitionEdit {
        before: definition::read(&cutover.definition)?,
        after: Some(service.definition_for(setting, &cutover.to.path)?),
    };
    let sandbox = Box::new(sandbox.clone());
    let source = Source::Sandbox { sandbox, data_sha256, guards_writes, may_remove_more };
    let (profile, config) = (profile.clone(), ConfigEdits::new());
    let inputs = Inputs { profile, live, edit, config, source };
    // The PASS may have said the same.
    cutover.evidence.iter_mut().for_each(|it| it.not_covered.retain(|gap| !cautions.contains(gap)));
    Ok(Plan::new(nsbx, Cutover { cautions, ..cutover }, inputs, &service.commands()))
}

fn require_same_profile(sandbox: &Sandbox) -> Result<()> {
    let (nsbx, name) = (&Nsbx::of(sandbox), sandbox.name());
    match &nsbx.settings().profile {
        Some(chosen) if nsbx.profile()?.digest() != sandbox.profile().digest() => {
            Err(Error::refusal(
                format!("{name} was validated under another profile than {chosen}"),
                format!(
                    "apply it with `nsbx up {name} --profile …` and validate again, or leave it out"
                ),
            )
            .because(Reason::Profile))
        }
        _ => Ok(()),
    }
}

/// Returns the PASS on record, if it is fresh and is for the binary as hashed now.
pub(crate) fn require_pass(sandbox: &Sandbox) -> Result<Validation> {
    let name = sandbox.name();
    let stale = |validation_status: ValidationStatus| {
        let message = format!("{name} has no fresh PASS: {}", validation_status.explain());
        let first = match validation_status {
            ValidationStatus::Failed => "mend what failed, and then ",
            _ => "",
        };
        Error::refusal(message, format!("{first}run `nsbx validate {name}`"))
            .because(Reason::NoPass)
    };
    let pass = match nsbx_rails::validation_status(sandbox)? {
        // The gate that compares live with the sandbox says more about a stale one.
        ValidationStatus::Fresh | ValidationStatus::Stale => {
            Validation::of(sandbox)?.ok_or_else(|| stale(ValidationStatus::Unvalidated))?
        }
        other => return Err(stale(other)),
    };
    if Program::held_in(&sandbox.binary_path())?.digest()? != pass.binary_sha256 {
        return Err(stale(ValidationStatus::OtherBinary));
    }
    Ok(pass)
}

fn require_validated_data(sandbox: &Sandbox, pass: &Validation) -> Result<Digest> {
    if pass.migration.is_some() {
        let message = "a migration changes live's own data, so it cannot be shipped with --data";
        return Err(Error::refusal(message, "leave out --data").because(Reason::Migration));
    }
    let (name, present) = (sandbox.name(), nsbx_rails::data_digest(sandbox)?);
    if pass.data_sha256 != Some(present) {
        let hint = format!(
            "run `nsbx validate {name}`; if it changes by itself, `nsbx down {name}` first"
        );
        return Err(Error::refusal(
            format!("the data of {name} has changed since it was validated"),
            hint,
        )
        .because(Reason::NoPass));
    }
    Ok(present)
}

/// Returns live's binary, if live is still the daemon that gave the sandbox its baseline.
fn require_same_live(sandbox: &Sandbox, live: &Live) -> Result<Binary> {
    let (name, then) = (sandbox.name(), sandbox.live());
    let place = |live: &Live| (live.job.label.clone(), files::resolve(&live.data_dir));
    if place(&then) != place(live) || !then.serves_data_dir {
        let describe = |live: &Live| {
            format!("{} in {}", live.job.label.as_deref().unwrap_or("a daemon"), live.data_dir)
        };
        let message =
            format!("{name} was made from {}, and live is {}", describe(&then), describe(live));
        return Err(Error::refusal(message, "make a new sandbox from live, and validate that")
            .because(Reason::StaleSandbox));
    }
    let (binary, stock) = (
        Binary::at(&live.binary, &live.code(sandbox.profile())).map_err(as_refusal)?,
        sandbox.manifest().stock_sha256,
    );
    if binary.sha256 != stock {
        let (now, then) = (binary.sha256.short(), stock.short());
        let message = format!("live's binary is now {now}, and the baseline came from {then}");
        let hint = format!("run `nsbx refresh {name}`, and validate again");
        return Err(Error::refusal(message, hint).because(Reason::StaleSandbox));
    }
    Ok(binary)
}

/// A script in the program's place would be taken for a wrapper, and no later command could tell
/// which binary is live's.
fn require_no_script(binary: &Utf8Path) -> Result<()> {
    if files::is_script(binary)? && !Program::is_venv_script(binary) {
        return Err(Error::refusal(
            format!("{binary} is a script, so it cannot become the job's program"),
            "promote the binary itself, or start live through a wrapper that reads `live.binary_var`",
        ).because(Reason::Job));
    }
    Ok(())
}

/// The sandbox ran with live's settings as they were at the snapshot, so it proves nothing of
/// others.
fn changed_job_caution(sandbox: &Sandbox, live: &Live) -> Option<String> {
    let (then, now) = (sandbox.live().job, &live.job);
    let binary_var = &sandbox.profile().spec().live.binary_var;
    let differs = |name: &String| name != binary_var && then.env.get(name) != now.env.get(name);
    (then.args != now.args || then.env.keys().chain(now.env.keys()).any(differs))
        .then(|| "live's variables or arguments are not those that the sandbox ran with".into())
}

fn evidence(sandbox: &Sandbox, pass: Validation, data_sha256: Option<Digest>) -> Evidence {
    let skipped = sandbox.profile().spec().checks.skip.iter().filter(|(_, why)| !why.is_empty());
    Evidence {
        replayed: pass.replayed(),
        one_way: pass.one_way().map(str::to_owned),
        not_covered: pass.not_covered,
        validated_at: pass.finished_at,
        load_secs: pass.load_secs,
        accepted: pass.accepted,
        skipped: skipped.map(|(rail, why)| format!("{rail} ({why})")).collect(),
        data_sha256,
    }
}
