use clap::Args;
use nsbx_core::Result;
use nsbx_promote::{PromoteOptions, plan_promote};

use crate::args::RequiredName;
use crate::cutover::{self, CutoverFlags};
use crate::{Context, Exit};

/// Cut live over to a sandbox's validated binary; a dry run unless approved
///
/// Live is backed up, stopped, started on the new binary and verified. If any step fails, or nsbx
/// dies, the old version is put back.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx promote trial                                     Only print the plan
  nsbx promote trial --rehearse                          Try it on a copy
  nsbx promote trial --i-approve-prod-cutover            Ship the binary
  nsbx promote trial --migrate --i-approve-prod-cutover  And its migration
  nsbx promote trial --data --i-approve-prod-cutover     And the sandbox's data")]
pub(crate) struct Promote {
    #[command(flatten)]
    sandbox: RequiredName,
    /// Replace live's store with the sandbox's; live keeps its own config and key
    #[arg(long, group = "store")]
    data: bool,
    /// With --data or --migrate, go on even if that discards writes made since the snapshot
    #[arg(long, requires = "store")]
    discard_live_writes: bool,
    /// Run the migration that `validate --migrate` rehearsed, on a copy of the stopped store
    #[arg(long, group = "store")]
    migrate: bool,
    /// Go on even if the build lacks the commit that is in production
    #[arg(long)]
    allow_revert: bool,
    /// A note for `nsbx history`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Run the cutover and its rollback on a throwaway job and a copy of the store, and time them
    #[arg(long, conflicts_with = "i_approve_prod_cutover")]
    rehearse: bool,
    #[command(flatten)]
    flags: CutoverFlags,
}

impl Promote {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let mut options = PromoteOptions::default();
        options.data = self.data;
        options.discard_live_writes = self.discard_live_writes;
        options.migrate = self.migrate;
        options.allow_revert = self.allow_revert;
        options.reason = self.reason;
        let sandbox = context.nsbx.open(&self.sandbox.name)?;
        if self.rehearse {
            return cutover::rehearse(&plan_promote(&sandbox, &options)?, context);
        }
        self.flags.show_and_execute(|| plan_promote(&sandbox, &options), context)
    }
}
