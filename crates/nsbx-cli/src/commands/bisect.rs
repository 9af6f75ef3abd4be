use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::{Result, Sandbox, Source};
use nsbx_rails::{Bisection, TriedCommit};

use crate::args::{CheckArgs, OptionalName};
use crate::{Context, Exit, text, verdict};

/// Find the first commit whose build fails the rails
///
/// Each commit is built in a folder of its own and tried on forks of the sandbox's snapshot, so
/// the sandbox and the working tree stay as they are. A commit that does not compile is skipped.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx bisect trial --good v1.2 --bad main
  nsbx bisect trial --good v1.2 --bad main --replay calls.jsonl")]
pub(crate) struct Bisect {
    #[command(flatten)]
    sandbox: OptionalName,
    /// A commit that passes
    #[arg(long, value_name = "REF")]
    good: String,
    /// A later commit that fails
    #[arg(long, value_name = "REF")]
    bad: String,
    /// The repository [default: the one that the sandbox was built from, EL_REPO, or the current one]
    #[arg(long, value_name = "DIR")]
    repo: Option<Utf8PathBuf>,
    #[command(flatten)]
    checks: CheckArgs,
}

impl Bisect {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let sandbox = self.sandbox.open(&context.nsbx)?;
        let repo = self.repo.map_or_else(|| implied_repo(&sandbox), Ok)?;
        let found = self
            .checks
            .validator(context, &sandbox)?
            .bisect(&sandbox, &repo, &self.good, &self.bad)?;
        context.console.print(&found, || describe(&found))?;
        Ok(if found.first_bad.is_some() { Exit::DONE } else { Exit::NOT_PASSED })
    }
}

fn implied_repo(sandbox: &Sandbox) -> Result<Utf8PathBuf> {
    Ok(match &sandbox.manifest().build_from {
        Some(Source::Tree { path, .. } | Source::Branch { repo: path, .. }) => path.clone(),
        _ => sandbox.profile().repository(sandbox.settings())?.unwrap_or(".".into()),
    })
}

fn describe(Bisection { first_bad, suspects, tried, .. }: &Bisection) -> String {
    let row = |it: &TriedCommit| {
        vec![format!("{:.12}", it.commit), verdict::word(it.verdict), it.subject.clone()]
    };
    let explain = |it: &TriedCommit| {
        format!(
            "{:.12} {}\n{}",
            it.commit,
            it.subject,
            text::quote(it.cause.as_deref().unwrap_or_default())
        )
    };
    let found: Vec<_> =
        tried.iter().filter(|it| suspects.contains(&it.commit)).map(explain).collect();
    let headline = match first_bad {
        Some(_) => "the first commit that fails is ",
        None => "some commits cannot be judged, so the first that fails is one of these:\n",
    };
    let table = text::table(&["COMMIT", "VERDICT", "SUBJECT"], tried.iter().map(row));
    format!("{table}\n\n{headline}{}", found.join("\n"))
}
