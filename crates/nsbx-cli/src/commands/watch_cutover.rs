use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::Result;

use crate::{Context, Exit};

/// Undo a cutover if the nsbx that runs it dies; `promote` and `rollback` start this themselves
#[derive(Args)]
#[command(hide = true)]
pub(crate) struct WatchCutover {
    /// The cutover's backup folder
    backup: Utf8PathBuf,
}

impl WatchCutover {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let report = nsbx_promote::watch(&context.nsbx, &self.backup, std::io::stdin())?;
        context.console.print(&report, || match &report {
            Some(report) => crate::cutover::describe_undo(report, &context.console),
            None => "there was nothing to undo".into(),
        })
    }
}
