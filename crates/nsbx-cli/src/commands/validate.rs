use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::Result;
use nsbx_core::files::{IoContext, Record};
use nsbx_rails::{Validator, Verdict};

use crate::args::{CheckArgs, OptionalName};
use crate::{Context, Exit, verdict};

/// Prove a sandbox's binary safe, by running the rails on forks of its data
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx validate trial                           A PASS lets promote proceed
  nsbx validate trial --replay calls.jsonl      Also replay your own traffic
  nsbx validate trial --migrate ./retag.sh      Also rehearse a migration
  nsbx validate trial --only rss-bound          A quick look at one rail
  nsbx validate trial --accept rollback-prove   The upgrade is one-way
  nsbx validate trial --junit rails.xml         Also write a report for CI")]
pub(crate) struct Validate {
    #[command(flatten)]
    sandbox: OptionalName,
    #[command(flatten)]
    checks: CheckArgs,
    /// Rehearse this executable as a migration of the snapshot, and run the rails on the result
    #[arg(long, value_name = "FILE")]
    migrate: Option<Utf8PathBuf>,
    /// Write a JUnit XML report to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<Utf8PathBuf>,
    /// Show what every rail measured, and what it expected
    #[arg(long, short)]
    verbose: bool,
}

impl Validate {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let mut sandbox = self.sandbox.open(&context.nsbx)?;
        let junit = self.junit.map(|path| context.nsbx.settings().path(path));
        if let Some(path) = &junit {
            sandbox.isolation()?.protected().refuse_folder("the report", path)?;
        }
        let write_report =
            |xml: &str| junit.iter().try_for_each(|to| std::fs::write(to, xml).at("write", to));
        // Writing an empty report first finds a bad path early, and removes any stale report.
        write_report("")?;
        let validator = self.checks.validator(context, &sandbox)?;
        let validator = self.migrate.into_iter().fold(validator, Validator::migrate);
        let validation = validator.run(&mut sandbox)?;
        write_report(&validation.to_junit())?;
        context
            .console
            .print(&validation.versioned(), || verdict::describe(&validation, self.verbose))?;
        Ok(if validation.verdict == Verdict::Pass { Exit::DONE } else { Exit::NOT_PASSED })
    }
}
