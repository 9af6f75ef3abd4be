//! A validation as text: the verdict, what failed, what was not covered, and then what passed.

use nsbx_rails::{CheckResult, Outcome, Validation, Verdict};

use crate::text::{self, BAD, FAINT, GOOD, STRONG, WARNING, paint};

const NAMES_IN_A_LINE: usize = 3;

/// Unless it is `verbose`, a run that did not pass only names the rails that did.
pub(crate) fn describe(validation: &Validation, verbose: bool) -> String {
    let with = |verdict: Verdict| -> Vec<&CheckResult> {
        validation.checks.iter().filter(|it| it.outcome.verdict == verdict).collect()
    };
    let (failed, unsure, passed) =
        (with(Verdict::Fail), with(Verdict::Inconclusive), with(Verdict::Pass));
    let ran = failed.len() + unsure.len() + passed.len();
    let tally = match (failed.len(), unsure.len()) {
        _ if ran == 0 => "had no rail to run".to_owned(),
        (0, 0) => format!("passed {} of {ran} rails", passed.len()),
        (0, unsure) => format!("could not be judged on {unsure} of {ran} rails"),
        (failed, _) => format!("failed {failed} of {ran} rails"),
    };
    let mut parts = vec![headline(validation, &tally)];
    parts.extend([failed, unsure].iter().flat_map(|checks| findings(checks)));
    parts.extend(section("Not covered", &validation.not_covered.join("\n")));
    let skipped =
        with(Verdict::Skipped).into_iter().map(|it| (&*it.name, it.outcome.measured.clone()));
    parts.extend(section("Skipped", &text::fields(skipped)));
    let passes = match verbose || validation.verdict == Verdict::Pass {
        true => text::fields(passed.iter().flat_map(|check| measurements(check, verbose))),
        false => passed.chunks(NAMES_IN_A_LINE).map(names).collect::<Vec<_>>().join(",\n"),
    };
    parts.extend(section("Passed", &passes));
    parts.join("\n\n")
}

pub(crate) fn word(verdict: Verdict) -> String {
    let style = match verdict {
        Verdict::Pass => GOOD,
        Verdict::Fail => BAD,
        Verdict::Skipped => FAINT,
        _ => WARNING,
    };
    paint(style, verdict.to_string().to_uppercase())
}

fn headline(validation: &Validation, tally: &str) -> String {
    let Validation { name, verdict, binary_sha256, only, accepted, .. } = validation;
    let mut line = format!("{}: {name}, binary {}", word(*verdict), binary_sha256.short());
    line.extend(validation.migration.iter().map(|it| format!(", migration {}", it.sha256.short())));
    line += &format!(", {tally}");
    if !accepted.is_empty() {
        line += &format!(", accepting {}", accepted.join(", "));
    }
    if !only.is_empty() {
        line += "\nOnly some rails ran, so this is no proof for promote.";
    }
    line
}

/// One crash fails many rails, so those with the same finding are shown together.
fn findings(checks: &[&CheckResult]) -> Vec<String> {
    let mut groups: Vec<(&Outcome, Vec<&CheckResult>)> = Vec::new();
    for check in checks {
        let Outcome { measured, evidence, .. } = &check.outcome;
        let is_same = |first: &Outcome| (&first.measured, &first.evidence) == (measured, evidence);
        match groups.iter_mut().find(|(first, _)| is_same(first)) {
            Some((_, group)) => group.push(check),
            None => groups.push((&check.outcome, vec![check])),
        }
    }
    let describe = |(outcome, group): (&Outcome, Vec<&CheckResult>)| {
        let expected = Some(&outcome.expected).filter(|it| group.len() == 1 && !it.is_empty());
        let rows = [("found", Some(&outcome.measured)), ("expected", expected)];
        let rows = text::inset(&text::fields(rows.map(|(label, text)| (label, text.cloned()))));
        let (verdict, evidence) =
            (word(outcome.verdict), text::quote(&outcome.evidence.join("\n")));
        format!("{verdict} {}\n{rows}\n{evidence}", paint(STRONG, names(&group))).trim_end().into()
    };
    groups.into_iter().map(describe).collect()
}

fn measurements(check: &CheckResult, verbose: bool) -> Vec<(&str, String)> {
    let Outcome { measured, expected, evidence, .. } = &check.outcome;
    let expected = (verbose && !expected.is_empty()).then(|| format!("expected {expected}"));
    let notes = expected.into_iter().chain(evidence.iter().cloned()).map(|note| ("", note));
    [(&*check.name, measured.clone())].into_iter().chain(notes).collect()
}

fn names(checks: &[&CheckResult]) -> String {
    checks.iter().map(|check| &*check.name).collect::<Vec<_>>().join(", ")
}

fn section(title: &str, body: &str) -> Option<String> {
    (!body.is_empty()).then(|| format!("{}\n{}", paint(STRONG, title), text::inset(body)))
}
