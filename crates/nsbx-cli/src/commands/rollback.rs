use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::Result;
use nsbx_promote::{RollbackOptions, plan_rollback};

use crate::cutover::CutoverFlags;
use crate::{Context, Exit};

/// Undo a promote, finished or not; a dry run unless approved
///
/// Live goes back to the earlier binary by the steps of a promote, and keeps today's data.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx rollback                                  Only print the plan
  nsbx rollback --i-approve-prod-cutover         Undo the last promote's binary
  nsbx rollback --data --i-approve-prod-cutover  And restore the store of then")]
pub(crate) struct Rollback {
    /// A backup folder, by name or path [default: that of the promote now in service]
    backup: Option<Utf8PathBuf>,
    /// Replace today's store with the backup's; today's is kept aside
    #[arg(long)]
    data: bool,
    /// Go on even if the earlier binary cannot read all that today's store holds
    #[arg(long, conflicts_with = "data")]
    discard_live_writes: bool,
    /// A note for `nsbx history`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    flags: CutoverFlags,
}

impl Rollback {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let mut options = RollbackOptions::default();
        options.backup = self.backup;
        options.data = self.data;
        options.discard_live_writes = self.discard_live_writes;
        options.reason = self.reason;
        self.flags.show_and_execute(|| plan_rollback(&context.nsbx, &options), context)
    }
}
