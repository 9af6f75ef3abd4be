use clap::Args;
use nsbx_core::Result;
use nsbx_promote::{History as Found, Kind, Outcome, PastCutover, history};

use crate::cutover::describe_source;
use crate::text::{self, BAD, FAINT, GOOD, STRONG, WARNING, paint};
use crate::{Context, Exit};

/// Show what live runs, and each promote and rollback that led to it
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx history
  nsbx history --json | jq -r '.[] | select(.in_service) | .source.commit'")]
pub(crate) struct History {}

impl History {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let found = history(&context.nsbx)?;
        found.cautions.iter().for_each(|text| context.nsbx.reporter().warn(text));
        context.console.print(&found.cutovers, || describe(&found))
    }
}

fn describe(Found { live, cutovers, .. }: &Found) -> String {
    let bringer = cutovers.iter().find(|it| it.in_service);
    let origin = match bringer.map(|it| (&it.id, &it.source)) {
        Some((_, Some(source))) => describe_source(source),
        Some((id, None)) => format!("since {id}"),
        None => "which no cutover on record put there".into(),
    };
    let headline = |it: &nsbx_promote::Binary| {
        format!(
            "live runs {}, {origin}\n{}",
            paint(STRONG, it.sha256.short()),
            paint(FAINT, &it.path)
        )
    };
    let mut parts = Vec::from_iter(live.iter().map(headline));
    parts.extend(cutovers.iter().map(describe_cutover));
    parts.push(match cutovers.iter().map(|it| it.backup_bytes).sum() {
        0 => "there has been no cutover".into(),
        all => format!("the backups take {}; `nsbx prune` frees old ones", text::bytes(all)),
    });
    parts.join("\n\n")
}

fn describe_cutover(it: &PastCutover) -> String {
    let outcome = match it.outcome {
        Some(Outcome::Done) if it.in_service => paint(GOOD, "in service"),
        Some(Outcome::Done) => "done, and no longer in service".into(),
        Some(Outcome::Abandoned) => paint(WARNING, "abandoned"),
        Some(Outcome::RolledBack) => paint(WARNING, "rolled back"),
        Some(_) => paint(BAD, "stuck"),
        None => paint(BAD, "unfinished"),
    };
    let whose = if it.kind == Kind::Rollback { "an earlier backup's" } else { "the sandbox's" };
    let store = if it.has_store { "" } else { ", with no store" };
    let rows = [
        ("by", Some(format!("{}, {} ago", it.user, text::time_from_now(it.started_at)))),
        ("reason", it.reason.as_ref().map(|text| text.escape_debug().to_string())),
        ("binary", Some(format!("{} to {}", it.previous_sha256.short(), it.binary_sha256.short()))),
        ("source", it.source.as_ref().map(describe_source)),
        ("diff", it.diff.as_ref().map(ToString::to_string)),
        ("pass", it.evidence.as_ref().map(|pass| format!("at {:.0}", pass.validated_at))),
        ("migration", it.migration.as_ref().map(|it| format!("{} {}", it.sha256.short(), it.path))),
        ("data", it.replaces_data.then(|| format!("replaced by {whose}"))),
        ("cause", it.cause.clone()),
        ("backup", Some(format!("{}{store}", text::bytes(it.backup_bytes)))),
    ];
    format!("{}: {outcome}\n{}", paint(STRONG, &it.id), text::inset(&text::fields(rows)))
}
