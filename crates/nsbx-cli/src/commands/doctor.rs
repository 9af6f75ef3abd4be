use std::collections::HashSet;

use clap::Args;
use nsbx_core::internal::shell;
use nsbx_core::{Correction, Diagnosis, FenceReport, Finding, Protection, Result, Severity};

use crate::text::{self, ACCENT, BAD, FAINT, GOOD, STRONG, WARNING, labelled, paint};
use crate::{Context, Exit};

/// What a short report shows of the checks that passed: which daemon nsbx found, and how it guards it.
const HEADLINES: [&str; 4] = ["profile", "live job", "live counts", "fence"];

/// Check the machine, live's definition and the profile
///
/// It runs the checks of `promote` that only read. With a name, it also tries each request of the
/// profile on a fork of that sandbox, and prints the profile lines that fix a mismatch. Live gets
/// the counts request and nothing else.
///
/// It exits with 1 if it finds a problem. Warnings leave the exit code at 0.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx doctor                             Before the first sandbox
  nsbx doctor trial                       Does the profile fit the daemon?
  nsbx doctor trial --profile fixed.toml  Try a profile before applying it
  nsbx doctor --self-test                 Does nsbx itself work on this machine?")]
pub(crate) struct Doctor {
    /// The sandbox on whose data the requests are tried
    name: Option<String>,
    /// Try cloning, the fence and the reading of processes on scratch files and ports, and print a
    /// report for a bug report
    #[arg(long, conflicts_with = "name")]
    self_test: bool,
    /// Also show each check that passed, with what it saw
    #[arg(long, short)]
    verbose: bool,
}

impl Doctor {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        if self.self_test {
            let test = context.nsbx.self_test()?;
            let table = text::table(&[], test.findings.iter().flat_map(|it| rows(it, None, true)));
            let text = || format!("{}\n\n{table}\n\n{}", test.platform, tally(&test.findings));
            return context.console.print(&test, text).map(|_| exit_for(&test.findings));
        }
        let sandbox = self.name.as_deref().map(|name| context.nsbx.open(name)).transpose()?;
        let mut diagnosis = context.nsbx.doctor(sandbox.as_ref())?;
        diagnosis.findings.splice(..0, nsbx_promote::findings(&context.nsbx, sandbox.as_ref()));
        context
            .console
            .print(&diagnosis, || describe(&diagnosis, self.name.as_deref(), self.verbose))?;
        Ok(exit_for(&diagnosis.findings))
    }
}

fn count(findings: &[Finding], severity: Severity) -> usize {
    findings.iter().filter(|finding| finding.severity == severity).count()
}

fn exit_for(findings: &[Finding]) -> Exit {
    if count(findings, Severity::Problem) == 0 { Exit::DONE } else { Exit::FAILED }
}

fn tally(findings: &[Finding]) -> String {
    let number = |count: usize, noun: &str| match count {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    };
    let problems = number(count(findings, Severity::Problem), "problem");
    let warnings = number(count(findings, Severity::Warning), "warning");
    format!("{}: {problems}, {warnings}", number(findings.len(), "check"))
}

fn describe(diagnosis: &Diagnosis, name: Option<&str>, verbose: bool) -> String {
    let Diagnosis { findings, fence, correction, .. } = diagnosis;
    let next = match (correction, name) {
        (Some(correction), Some(name)) => how_to_apply(correction, name, verbose),
        (_, None) if diagnosis.count(Severity::Problem) == 0 => {
            "After `nsbx up NAME`, `nsbx doctor NAME` tries the profile's requests.".into()
        }
        _ => String::new(),
    };
    let is_shown = |it: &&Finding| {
        verbose || it.severity != Severity::Ok || HEADLINES.contains(&it.subject.as_str())
    };
    let mut shown = Vec::from_iter(findings.iter().filter(is_shown).cloned());
    shown.sort_by_key(|it| (it.severity != Severity::Problem, it.severity == Severity::Ok));
    let mut hints = HashSet::new();
    shown.iter_mut().for_each(|it| _ = it.hint.take_if(|hint| !hints.insert(hint.clone())));
    let shown = shown.iter().flat_map(|it| rows(it, Some(fence), verbose));
    let more = if verbose { "" } else { " Add --verbose to see them all." };
    format!("{}\n\n{}.{more}\n{next}", text::table(&[], shown), tally(findings))
}

fn rows(finding: &Finding, fence: Option<&FenceReport>, verbose: bool) -> Vec<Vec<String>> {
    let severity = match finding.severity {
        Severity::Ok => paint(GOOD, "ok"),
        Severity::Warning => paint(WARNING, "warning"),
        _ => paint(BAD, "problem"),
    };
    let output = finding.output.iter().flat_map(|output| output.lines());
    let details = (output.map(|line| paint(FAINT, line)))
        .chain(fence.filter(|_| finding.subject == "fence").map(protections).into_iter().flatten())
        .chain(finding.fix.iter().map(|line| labelled(ACCENT, "fix:", line)))
        .chain(finding.hint.iter().map(|hint| labelled(ACCENT, "hint:", hint)))
        .filter(|_| verbose || finding.severity != Severity::Ok);
    let first =
        vec![severity, labelled(STRONG, &format!("{}:", finding.subject), &finding.message)];
    [first].into_iter().chain(details.map(|line| vec!["".into(), line])).collect()
}

fn protections(fence: &FenceReport) -> [String; 5] {
    [
        ("writing live's files", fence.files),
        ("using live's ports", fence.ports),
        ("using live's sockets", fence.sockets),
        ("signalling live", fence.signals),
        ("ordering live's manager", fence.manager),
    ]
    .map(|(what, protection)| match protection {
        Protection::Enforced => paint(FAINT, format!("{what}: denied")),
        Protection::NotApplicable => paint(FAINT, format!("{what}: does not apply")),
        _ => paint(WARNING, format!("{what}: not denied")),
    })
}

fn how_to_apply(correction: &Correction, name: &str, verbose: bool) -> String {
    let Correction { text, save_as, extends, .. } = correction;
    if let Some(own) = extends.as_ref().filter(|_| !verbose) {
        return format!(
            "\nEach `fix:` worked on a fork. Set those keys in {own}, and then run \
             `nsbx up {name} --profile {}`",
            shell::quoted(own)
        );
    }
    let (file, text) = (shell::quoted(save_as), text::literal(text));
    let for_new_sandboxes =
        extends.as_ref().map(|own| format!("For new sandboxes, set the same keys in {own}."));
    format!(
        "\nThe fixes were tried on a fork. Save these lines as {save_as}:\n\n{text}\n\n\
         Then run `nsbx up {name} --profile {file}`\n{}",
        for_new_sandboxes.unwrap_or_default()
    )
}
