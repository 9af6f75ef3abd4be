//! Plans and reports as text.

use nsbx_core::Provenance;
use nsbx_core::internal::shell;
use nsbx_promote::{Binary, Cutover, Kind, Outcome, Rehearsal, Release, Report};

use crate::Console;
use crate::text::{
    self, ACCENT, BAD, GOOD, STRONG, WARNING, counts, fields, inset, labelled, literal, paint,
};

type Rows = Vec<(&'static str, String)>;

/// What changes comes first, and then the cautions, since those are what a person approves.
pub(super) fn describe_plan(plan: &Cutover, verbose: bool) -> String {
    let title = match plan.kind {
        Kind::Promote => format!("Promote {} to live", plan.name),
        Kind::Rollback => format!("Roll back the promote of {}", plan.name),
        _ => format!("Undo the unfinished cutover of {}", plan.name),
    };
    let block = |title: &str, body: &str| format!("{}\n{}", paint(STRONG, title), inset(body));
    let mut parts = vec![block(&format!("{title} ({})", plan.job), &fields(changes(plan)))];
    parts.push(plan.cautions.iter().map(|text| caution(text)).collect::<Vec<_>>().join("\n"));
    parts.extend(plan.evidence.is_some().then(|| block("Evidence", &fields(evidence(plan)))));
    parts.push(block("Way back", &way_back(plan, verbose)));
    if verbose {
        parts.extend([block("Files", &fields(files(plan))), block("Steps", &steps(plan))]);
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

fn changes(plan: &Cutover) -> Rows {
    let (from, to) = (plan.from.sha256.short(), plan.to.sha256.short());
    let binary = if from == to { format!("stays {to}") } else { format!("{to} replaces {from}") };
    let data = match &plan.data_from {
        Some(source) => format!("{source} replaces {}", plan.data_dir),
        None if plan.migration.is_some() => format!("a migrated copy replaces {}", plan.data_dir),
        None => format!("stays in {}", plan.data_dir),
    };
    let mut rows = vec![("binary", binary)];
    rows.extend(plan.source.iter().map(|source| ("source", describe_source(source))));
    rows.push(("data", data));
    let migration = plan.migration.iter();
    rows.extend(migration.map(|it| ("migration", format!("{} ({})", it.path, it.sha256.short()))));
    rows.extend(plan.reason.iter().map(|text| ("reason", text.clone())));
    let undone = plan.undoes.iter().filter_map(|backup| backup.file_name());
    rows.extend(undone.map(|id| ("undoes", id.to_owned())));
    let release = |it: &Release| format!("{} ({})", it.name, it.binary.sha256.short());
    let leaving = plan.takes_out.iter().filter(|it| {
        it.binary.sha256 != plan.to.sha256 && plan.undoes.as_ref() != Some(&it.backup)
    });
    rows.extend(leaving.map(|it| ("takes out", release(it))));
    rows
}

fn evidence(plan: &Cutover) -> Rows {
    let Some(pass) = &plan.evidence else { return Rows::new() };
    let (age, load) = (text::time_from_now(pass.validated_at), pass.load_secs);
    let mut rows = vec![("pass", format!("{age} ago, with {load} s of load"))];
    rows.extend(plan.migration.iter().map(|migration| ("migration", migration.summary())));
    rows.extend(pass.replayed.iter().map(|what| ("replayed", what.clone())));
    rows.extend(pass.not_covered.iter().map(|what| ("not covered", what.clone())));
    rows.extend(pass.accepted.iter().map(|what| ("accepted", what.clone())));
    rows.extend(pass.skipped.iter().map(|what| ("skipped", what.clone())));
    rows
}

/// A backup's name is short. Its whole path works even if live's job can no longer be read.
fn way_back(plan: &Cutover, verbose: bool) -> String {
    let command = match plan.backup.file_name().filter(|_| !verbose) {
        Some(id) => plan.way_back.replace(&*shell::quoted(&plan.backup), id),
        None => plan.way_back.clone(),
    };
    format!("{}\nwithout nsbx: {}", literal(&command), plan.backup.join("rollback.txt"))
}

fn files(plan: &Cutover) -> Rows {
    let binary = |binary: &Binary| format!("{}\n{}", binary.path, binary.sha256);
    let mut rows = vec![("from", binary(&plan.from)), ("to", binary(&plan.to))];
    rows.extend(plan.migration.iter().map(|it| ("migration", it.sha256.to_string())));
    let data = plan.evidence.iter().filter_map(|pass| pass.data_sha256);
    rows.extend(data.map(|digest| ("data", digest.to_string())));
    rows
}

fn steps(plan: &Cutover) -> String {
    let mut lines = Vec::new();
    for (step, number) in plan.steps.iter().zip(1..) {
        lines.push(format!("{number:2}. {}", paint(ACCENT, &step.title)));
        lines.extend(step.details.iter().map(|detail| format!("    {detail}")));
        lines.extend(step.undo.iter().map(|undo| format!("    undo: {undo}")));
    }
    lines.join("\n")
}

pub(crate) fn describe_source(source: &Provenance) -> String {
    let Some(commit) = &source.commit else { return source.to_string() };
    let branch = source.branch.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    let dirty = if source.dirty { ", with uncommitted changes" } else { "" };
    format!("commit {commit:.12}{branch}{dirty}")
}

pub(super) fn describe_report(plan: &Cutover, report: &Report, console: &Console) -> String {
    let headline = match report.outcome {
        Outcome::Done if plan.kind != Kind::Recovery => {
            let news = paint(GOOD, format!("live now runs {}", plan.to.sha256.short()));
            with_notes(news, report, console)
        }
        _ => describe_undo(report, console),
    };
    let mut rows = Vec::new();
    if matches!(report.outcome, Outcome::Done | Outcome::RolledBack) {
        rows.push(("downtime", format!("{} ms", report.downtime_ms)));
        rows.push(("counts", counts(report.counts_after.as_ref(), report.counts_before.as_ref())));
    }
    rows.push(("backup", plan.backup.to_string()));
    rows.extend(report.displaced.iter().map(|store| ("kept", store.to_string())));
    let has_failed = report.outcome == Outcome::RolledBack && plan.kind == Kind::Promote;
    let next = "live's own log may show why; promoting this binary again will carry a caution";
    let next = if has_failed { labelled(ACCENT, "hint:", next) } else { String::new() };
    format!("{headline}\n{}\n{next}", inset(&fields(rows)))
}

pub(super) fn describe_rehearsal(plan: &Cutover, rehearsal: &Rehearsal) -> String {
    let mut lines = vec![match &rehearsal.failure {
        None => paint(GOOD, "The cutover and its rollback both worked on a throwaway job."),
        Some(failure) => format!("{} on the copy, {failure}", paint(BAD, "The rehearsal failed:")),
    }];
    lines.extend(rehearsal.log.iter().map(|log| text::quote(log)));
    let times = [
        ("downtime to expect", rehearsal.downtime_ms),
        ("for a rollback", rehearsal.rollback_downtime_ms),
    ];
    let times = times.into_iter().filter_map(|(name, ms)| Some((name, format!("{} ms", ms?))));
    let left_out = rehearsal.not_rehearsed.iter().map(|what| ("not rehearsed", what.clone()));
    lines.push(fields(Vec::from_iter(times.chain(left_out))).trim_end().into());
    lines.extend(plan.cautions.iter().chain(&rehearsal.cautions).map(|text| caution(text)));
    lines.push(format!("{} was not touched, and the throwaway job is gone.", plan.job));
    lines.join("\n")
}

pub(crate) fn describe_undo(report: &Report, console: &Console) -> String {
    let state = match report.outcome {
        Outcome::Done => "live serves the new version".to_owned(),
        Outcome::Abandoned => "live was never stopped, and serves the old version".to_owned(),
        Outcome::RolledBack if report.data_restored => {
            "rolled back: live serves the old version, and the store from before".into()
        }
        Outcome::RolledBack => "rolled back: live serves the old version".into(),
        _ => paint(BAD, "the way back failed, and live needs a person"),
    };
    with_notes(state, report, console)
}

fn with_notes(headline: String, report: &Report, console: &Console) -> String {
    let (mut lines, is_new) = (vec![headline], |text: &&String| !console.has_shown(text));
    lines.extend(
        report.cause.iter().filter(is_new).map(|cause| format!("  the cutover failed: {cause}")),
    );
    lines.extend(report.undo_failure.iter().map(|why| format!("  the way back failed: {why}")));
    lines.extend(report.cautions.iter().filter(is_new).map(|text| format!("  {}", caution(text))));
    lines.extend(report.instructions.iter().map(|line| inset(&literal(line))));
    lines.join("\n")
}

fn caution(text: &str) -> String {
    labelled(WARNING, "caution:", text)
}
