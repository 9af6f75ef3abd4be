//! The checks of a promote that need no candidate, as findings for `doctor`.

use nsbx_core::live::Live;
use nsbx_core::{Finding, Name, Nsbx, Profile, Result, Sandbox, Severity};

use super::preflight::{self, Preflight};
use crate::journal::{BackupRoot, unfinished};
use crate::service::{self, BinarySetting, install};
use crate::{Binary, Cutover, Kind};

const SUBJECT: &str = "promote checks";

/// Whether a cutover is unfinished, and what a promote would refuse of live. Nothing is changed.
#[doc(hidden)]
pub fn findings(nsbx: &Nsbx, sandbox: Option<&Sandbox>) -> Vec<Finding> {
    let profile = sandbox.map_or_else(|| nsbx.profile(), |sandbox| Ok(sandbox.profile().clone()));
    // A fault in the profile, the job or the manager's command has a finding of its own.
    let ready = profile.and_then(|profile| {
        let live = preflight::discover(&profile, nsbx.settings())?;
        Ok((Binary::at(&live.binary, &live.code(&profile))?, live, profile))
    });
    let mut findings = vec![unfinished::finding(nsbx)];
    let Some((binary, live, profile)) =
        ready.ok().filter(|_| unfinished::unfinished(nsbx).is_none())
    else {
        return findings;
    };
    let checks = run(nsbx, &profile, &live, binary).unwrap_or_else(|error| vec![Err(error)]);
    let cautions = Vec::from_iter(checks.iter().flatten().flatten().cloned());
    let refusals = Vec::from_iter(checks.into_iter().filter_map(Result::err).map(|refusal| {
        let message = format!("a promote would be refused: {}", refusal.describe());
        refusal
            .hint()
            .into_iter()
            .fold(Finding::new(Severity::Warning, SUBJECT, message), Finding::with_hint)
    }));
    let passed = "no fault in live's job, processes or disks; `promote --rehearse` tries the rest";
    let mut passed = Finding::new(Severity::Ok, SUBJECT, passed);
    passed.output = (!cautions.is_empty()).then(|| cautions.join("\n"));
    findings.extend(refusals.is_empty().then_some(passed));
    findings.extend(refusals);
    findings
}

/// Live's own binary stands for the candidate. Each check gives its cautions, or a refusal.
fn run(
    nsbx: &Nsbx,
    profile: &Profile,
    live: &Live,
    binary: Binary,
) -> Result<Vec<Result<Vec<String>>>> {
    let (service, name) =
        (service::of(live, profile, nsbx.settings(), None)?, Name::new("doctor")?);
    let to = install::destination(&binary, profile, nsbx.settings());
    let backup = BackupRoot(&live.backups).new_folder("promote", &name);
    let plan =
        Cutover::bare(Kind::Promote, name, live, service.definition_path()?, backup, [binary, to]);
    let preflight = Preflight { plan: &plan, live, profile, service: &*service };
    let job = preflight.check_job_and_disks(nsbx);
    let job =
        job.and_then(|_| service.definition_for(BinarySetting::of(live, profile), &plan.to.path));
    Ok(vec![job.map(|_| Vec::new()), preflight.check_processes(None)])
}
