//! What `promote` and `rollback` share: their flags, and carrying out or rehearsing a plan.

mod describe;

use std::sync::Arc;

use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::{Error, ErrorKind, Result};
use nsbx_promote::{Approval, Kind, Outcome, Plan, Watcher};
use serde_json::json;
use signal_hook::consts::{SIGTSTP, SIGTTOU};

use self::describe::{describe_plan, describe_rehearsal, describe_report};
pub(crate) use self::describe::{describe_source, describe_undo};
use crate::{Context, Exit};

#[derive(Args)]
pub(crate) struct CutoverFlags {
    /// Stop and change production; nothing else grants this
    #[arg(long)]
    i_approve_prod_cutover: bool,
    /// Show every step of the plan, with full paths and digests
    #[arg(long, short)]
    verbose: bool,
}

impl CutoverFlags {
    /// Makes the plan, prints it, and executes it if that was approved.
    pub(crate) fn show_and_execute(
        &self,
        plan: impl FnOnce() -> Result<Plan>,
        context: &Context,
    ) -> Result<Exit> {
        if self.i_approve_prod_cutover {
            crate::mcp::refuse_if_started_by_a_tool()?;
        }
        let plan = plan()?;
        let (console, cutover) = (&context.console, plan.cutover().clone());
        let shown = describe_plan(&cutover, self.verbose);
        if !self.i_approve_prod_cutover {
            let next = "Dry run: nothing was changed. Add --i-approve-prod-cutover to do this.";
            let more = if self.verbose { "" } else { "\nAdd --verbose to see each step." };
            let value = json!({"dry_run": true, "plan": cutover, "report": null});
            return console.print(&value, || format!("{shown}\n{next}{more}"));
        }
        console.eprint(&shown);
        // Suspending nsbx would leave live down, because the watcher acts only if nsbx dies.
        for signal in [SIGTSTP, SIGTTOU] {
            let _ = signal_hook::flag::register(signal, Arc::default());
        }
        let report = plan.execute(Approval::of_prod_cutover(), &watcher()?)?;
        let exit = match (report.outcome, cutover.kind) {
            _ if report.clients_paused => Exit::NEEDS_MANUAL_REPAIR,
            (Outcome::Done, _) | (Outcome::Abandoned | Outcome::RolledBack, Kind::Recovery) => {
                Exit::DONE
            }
            (Outcome::Abandoned | Outcome::RolledBack, _) => Exit::ROLLED_BACK,
            _ => Exit::NEEDS_MANUAL_REPAIR,
        };
        // The exit code must give the cutover's outcome even if the report cannot be written.
        let value = json!({"dry_run": false, "plan": cutover, "report": report});
        let _ = console.print(&value, || describe_report(&cutover, &report, console));
        Ok(exit)
    }
}

pub(crate) fn rehearse(plan: &Plan, context: &Context) -> Result<Exit> {
    let (rehearsal, cutover) = (plan.rehearse(&watcher()?)?, plan.cutover());
    let value = json!({"dry_run": true, "plan": cutover, "report": null, "rehearsal": rehearsal});
    context.console.print(&value, || describe_rehearsal(cutover, &rehearsal))?;
    Ok(if rehearsal.failure.is_none() { Exit::DONE } else { Exit::ROLLED_BACK })
}

fn watcher() -> Result<Watcher> {
    let program = std::env::current_exe()
        .and_then(|path| Utf8PathBuf::try_from(path).map_err(|error| error.into_io_error()));
    program.map(Watcher::nsbx).map_err(|cause| {
        Error::new(ErrorKind::Io, "cannot find nsbx itself, to run as the watcher").caused_by(cause)
    })
}
