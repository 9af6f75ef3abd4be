use clap::Args;
use nsbx_core::Result;

use crate::{Context, Exit};

/// Become the fenced daemon of a rehearsal; `promote --rehearse` has the service manager run this
#[derive(Args)]
#[command(hide = true)]
pub(crate) struct RunThrowaway {}

impl RunThrowaway {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        match context.nsbx.run_throwaway()? {}
    }
}
