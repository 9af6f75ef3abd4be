//! `doctor`: checks the machine, live and the profile, and suggests profile lines that fix faults.

mod finding;
mod fixer;
mod live;
mod machine;
mod on_fork;
mod probes_and_keystones;
mod reply_fields;
mod requests;
pub(crate) mod self_test;
mod whole_store;

use camino::Utf8PathBuf;
use serde::Serialize;

pub use self::finding::{Finding, Severity};
use crate::base::{Result, Settings, StateRoot};
use crate::live::{Live, fence_without_live};
use crate::profile::Profile;
use crate::sandbox::{NOT_STRICT, Sandbox};
use crate::supervise::FenceReport;

/// Everything that [`Nsbx::doctor`](crate::Nsbx::doctor) found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// One for each thing that was checked.
    pub findings: Vec<Finding>,
    /// What the kernel would enforce for a daemon that was started now.
    pub fence: FenceReport,
    /// The fixes of all the findings, as one profile.
    pub correction: Option<Correction>,
}

/// A profile file that extends the one that was tried, and adds the fixes that worked on the fork.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Correction {
    /// The whole file.
    pub text: String,
    /// An unused path to save it at.
    pub save_as: Utf8PathBuf,
    /// The user's own file that it extends, where the same keys could be set instead.
    pub extends: Option<Utf8PathBuf>,
}

impl Diagnosis {
    /// How many findings have this severity.
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

pub(crate) fn diagnose(root: &StateRoot, sandbox: Option<&Sandbox>) -> Result<Diagnosis> {
    let settings = root.settings();
    root.reporter().step("checking the machine")?;
    let mut findings = Vec::new();
    let (profile, file) = choose_profile(settings, sandbox, &mut findings);
    let live = profile.as_ref().and_then(|profile| live::check(root, profile, &mut findings));
    let fence = live.as_ref().map_or_else(|| fence_without_live(settings), |it| it.fence(settings));
    let fence = fence.report().clone();
    let storage = machine::storage(root, live.as_ref(), profile.as_ref());
    findings.extend(storage.unwrap_or_else(|error| vec![Finding::of_error("state root", &error)]));
    findings.push(machine::fence(&fence, profile.as_ref()));
    let is_unset = profile.as_ref().is_some_and(|profile| profile.spec().fence.strict.is_none());
    findings.extend(is_unset.then(|| Finding::warning("fence.strict", NOT_STRICT)));
    findings.extend(machine::tools(settings, profile.as_ref()));
    findings.extend(machine::sandboxes(root));

    let mut correction = None;
    if let (Some(sandbox), Some(profile)) = (sandbox, profile) {
        let lines = on_fork::check(
            sandbox,
            &profile,
            Live::discover(&profile, settings).ok(),
            &mut findings,
        )?;
        correction = (!lines.is_empty()).then(|| correction_of(settings, sandbox, file, &lines));
    }
    root.reporter().proceed()?;
    Ok(Diagnosis { findings, fence, correction })
}

/// Returns the profile to check, and the user's file that it came from, if it came from one.
fn choose_profile(
    settings: &Settings,
    sandbox: Option<&Sandbox>,
    findings: &mut Vec<Finding>,
) -> (Option<Profile>, Option<Utf8PathBuf>) {
    let file = Profile::chosen_file(settings);
    let chosen = Profile::chosen(settings)
        .inspect_err(|error| findings.push(Finding::of_error("profile", error)))
        .ok();
    // Findings about the sandbox's older profile would pass for findings about a file with a typo.
    if let Some(sandbox) = sandbox.filter(|_| chosen.is_some() || file.is_none()) {
        let (name, daemon) = (sandbox.name(), sandbox.profile().name());
        if file.is_none() || chosen.as_ref().map(Profile::name) != Some(daemon) {
            findings.push(Finding::ok("profile", format!("{daemon}, as {name} keeps it")));
            return (Some(sandbox.profile().clone()), None);
        }
    }
    let Some(chosen) = chosen else { return (None, None) };
    let source = file.as_ref().map_or("built in".into(), |file| format!("from {file}"));
    let about = format!("{}, {source}", chosen.name());
    let outdated = sandbox.filter(|sandbox| sandbox.profile().digest() != chosen.digest());
    findings.push(match outdated.map(Sandbox::name).zip(file.as_ref()) {
        Some((name, file)) => {
            Finding::warning("profile", format!("{about}; {name} still keeps another"))
                .with_hint(format!("`nsbx up {name} --profile {file}` applies this one"))
        }
        None => Finding::ok("profile", about),
    });
    (Some(chosen), file)
}

/// The fixes go in a new file, because dotted keys cannot be appended to every TOML file.
fn correction_of(
    settings: &Settings,
    sandbox: &Sandbox,
    extends: Option<Utf8PathBuf>,
    lines: &[String],
) -> Correction {
    let built_in = Profile::built_in(settings).ok();
    let built_in = built_in.filter(|built_in| built_in.digest() == sandbox.profile().digest());
    let (parent, default) = match (&extends, built_in) {
        (Some(file), _) => (file.to_string(), None),
        (None, Some(built_in)) => (built_in.name().into(), Some(Profile::default_file(settings))),
        (None, None) => (sandbox.dir.profile().into(), None),
    };
    let numbered = (1..).map(|n| settings.root.join(format!("{}-{n}.toml", sandbox.name())));
    let save_as = default.into_iter().chain(numbered).find(|path| !path.exists());
    let text = format!("extends = {}\n{}\n", toml::Value::from(parent), lines.join("\n"));
    Correction { text, save_as: save_as.unwrap_or_default(), extends }
}
