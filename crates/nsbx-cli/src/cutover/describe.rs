//! Plans and reports as text.

use nsbx_core::Provenance;
use nsbx_promote::{Binary, Cutover, Kind, Outcome, Rehearsal, Release, Report};

use crate::text::{ACCENT, BAD, GOOD, WARNING, counts, fields, labelled, paint};

pub(super) fn describe_plan(plan: &Cutover) -> String {
    let binary = |binary: &Binary| format!("{} (sha256 {})", binary.path, binary.sha256);
    let data = match &plan.data_from {
        Some(source) => format!("{source} replaces {}", plan.data_dir),
        None if plan.migration.is_some() => format!("a migrated copy replaces {}", plan.data_dir),
        None => format!("stays in {}", plan.data_dir),
    };
    let (from, to) = (binary(&plan.from), binary(&plan.to));
    let mut rows = vec![("job", plan.job.clone()), ("from", from), ("to", to), ("data", data)];
    rows.extend(plan.source.iter().map(|source| ("source", describe_source(source))));
    if let Some(migration) = &plan.migration {
        rows.push(("migration", format!("{} (sha256 {})", migration.path, migration.sha256)));
        rows.push(("rehearsal", migration.summary()));
    }
    rows.extend(plan.reason.iter().map(|text| ("reason", text.clone())));
    rows.extend(plan.undoes.iter().map(|backup| ("undoes", backup.to_string())));
    let release = |it: &Release| format!("{} (sha256 {})", it.name, it.binary.sha256.short());
    rows.extend(plan.takes_out.iter().map(|it| ("takes out", release(it))));
    if let Some(pass) = &plan.evidence {
        let (at, load) = (pass.validated_at, pass.load_secs);
        rows.push(("pass", format!("at {at:.0}, with {load} s of load")));
        rows.extend(pass.data_sha256.map(|digest| ("data sha256", digest.to_string())));
        rows.extend(pass.replayed.iter().map(|what| ("replayed", what.clone())));
        rows.extend(pass.not_covered.iter().map(|what| ("not covered", what.clone())));
        rows.extend(pass.accepted.iter().map(|what| ("accepted", what.clone())));
        rows.extend(pass.skipped.iter().map(|what| ("skipped", what.clone())));
    }
    rows.push(("way back", plan.way_back.clone()));
    rows.push(("without nsbx", plan.backup.join("rollback.txt").into()));

    let mut lines = vec![fields(rows).trim_end().to_owned(), String::new()];
    for (step, number) in plan.steps.iter().zip(1..) {
        lines.push(format!("{number:2}. {}", paint(ACCENT, &step.title)));
        lines.extend(step.details.iter().map(|detail| format!("      {detail}")));
        lines.extend(step.undo.iter().map(|undo| format!("      undo: {undo}")));
    }
    lines.extend(plan.cautions.iter().map(|text| caution(text)));
    lines.join("\n") + "\n"
}

pub(crate) fn describe_source(source: &Provenance) -> String {
    let Some(commit) = &source.commit else { return source.to_string() };
    let branch = source.branch.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    let dirty = if source.dirty { ", with uncommitted changes" } else { "" };
    format!("commit {commit:.12}{branch}{dirty}")
}

pub(super) fn describe_report(plan: &Cutover, report: &Report) -> String {
    let headline = match report.outcome {
        Outcome::Done if plan.kind != Kind::Recovery => {
            with_notes(format!("live now runs {}", plan.to.path), report)
        }
        _ => describe_undo(report),
    };
    let mut rows = vec![("backup", plan.backup.to_string())];
    if matches!(report.outcome, Outcome::Done | Outcome::RolledBack) {
        rows.push(("downtime", format!("{} ms", report.downtime_ms)));
        rows.push(("counts", counts(report.counts_after.as_ref(), report.counts_before.as_ref())));
    }
    rows.extend(report.displaced.iter().map(|store| ("kept", store.to_string())));
    format!("{headline}\n{}", fields(rows))
}

pub(super) fn describe_rehearsal(plan: &Cutover, rehearsal: &Rehearsal) -> String {
    let mut lines = vec![match &rehearsal.failure {
        None => paint(GOOD, "The cutover and its rollback both worked on a throwaway job."),
        Some(failure) => format!("{} on the copy, {failure}", paint(BAD, "The rehearsal failed:")),
    }];
    lines.extend(rehearsal.log.iter().flat_map(|log| log.lines()).map(|line| format!("  {line}")));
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

pub(crate) fn describe_undo(report: &Report) -> String {
    let state = match report.outcome {
        Outcome::Done => "live serves the new version".to_owned(),
        Outcome::Abandoned => "live was never stopped, and serves the old version".to_owned(),
        Outcome::RolledBack if report.data_restored => {
            "rolled back: live serves the old version, and the store from before".into()
        }
        Outcome::RolledBack => "rolled back: live serves the old version".into(),
        _ => paint(BAD, "the way back failed, and live needs a person"),
    };
    with_notes(state, report)
}

fn with_notes(headline: String, report: &Report) -> String {
    let mut lines = vec![headline];
    lines.extend(report.cause.iter().map(|cause| format!("  the cutover failed: {cause}")));
    lines.extend(report.undo_failure.iter().map(|why| format!("  the way back failed: {why}")));
    lines.extend(report.cautions.iter().map(|text| format!("  {}", caution(text))));
    lines.extend(report.instructions.iter().map(|line| format!("  {line}")));
    lines.join("\n")
}

fn caution(text: &str) -> String {
    labelled(WARNING, "caution:", text)
}
