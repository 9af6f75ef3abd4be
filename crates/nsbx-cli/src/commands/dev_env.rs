use std::io::Write;

use clap::Args;
use nsbx_core::Result;
use nsbx_core::internal::exports;

use crate::console::Console;
use crate::context::Context;
use crate::exit::Exit;

/// Print a dev worktree's exports. Every `.nsbx-env` calls this, so its spelling is fixed.
#[derive(Args)]
#[command(hide = true)]
pub(crate) struct DevEnv {
    /// The name that was given to `nsbx dev`
    name: String,
}

impl DevEnv {
    pub(super) fn run(self, context: &Context<'_>) -> Result<Exit> {
        let pinned = context.nsbx.dev_exports(&self.name)?;
        if context.console.is_json() {
            return context.console.finish(&pinned, String::new);
        }
        Console::written(std::io::stdout().write_all(exports::script(&pinned).as_bytes()))
    }
}
