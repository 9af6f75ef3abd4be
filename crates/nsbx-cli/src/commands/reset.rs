use clap::Args;
use nsbx_core::Result;

use crate::args::RequiredName;
use crate::overview::Overview;
use crate::{Context, Exit};

/// Return a sandbox's data to how it began, or to a checkpoint
///
/// What was written since is discarded. The binary stays, and live is not read.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx reset trial                To how it began
  nsbx reset trial --to seeded    To a checkpoint
  nsbx reset b --to origin        To the snapshot of live, even for a child")]
pub(crate) struct Reset {
    #[command(flatten)]
    sandbox: RequiredName,
    /// The checkpoint to return to
    #[arg(long, value_name = "LABEL")]
    to: Option<String>,
}

impl Reset {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let mut sandbox = context.nsbx.open(&self.sandbox.name)?;
        let label = sandbox.reset(self.to.as_deref())?;
        let overview = Overview::of(&sandbox)?;
        context.console.print(&overview, || format!("{} is back at {label}", sandbox.name()))
    }
}
