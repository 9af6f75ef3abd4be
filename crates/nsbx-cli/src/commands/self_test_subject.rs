use clap::Args;
use nsbx_core::Result;
use nsbx_core::internal::attempt;

use crate::{Context, Exit};

/// Make one attempt, and say how it went; `doctor --self-test` runs this, fenced and not
#[derive(Args)]
#[command(hide = true)]
pub(crate) struct SelfTestSubject {
    /// What to do
    action: String,
    /// The scratch file, port or process to do it to
    target: String,
}

impl SelfTestSubject {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let outcome = attempt(&self.action, &self.target);
        context.console.print(&outcome, || outcome.clone())
    }
}
