use clap::Args;
use nsbx_core::{ErrorKind, Result, Sandbox};

use crate::{Context, Exit, overview};

/// Make a sandbox if it is missing, start it if it is not running, and print its URL
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx up                             Your own sandbox, <user>-dev
  nsbx up trial                       Make, revive or just show `trial`
  nsbx up trial --profile fixed.toml  Restart it with a corrected profile")]
pub(crate) struct Up {
    /// The sandbox [default: that of this dev worktree or a sourced .nsbx-env, else <user>-dev]
    name: Option<String>,
}

impl Up {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let nsbx = &context.nsbx;
        let name = match self.name {
            Some(name) => name,
            None => nsbx.implied_name()?.map_or_else(|| nsbx.default_name(), Ok)?.to_string(),
        };
        match nsbx.open(&name) {
            Ok(mut existing) if context.global.profile.is_some() => {
                existing.apply_profile(nsbx.profile()?)?
            }
            Ok(existing) => mention_unapplied_profile(context, &existing),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        overview::print_running(context, &nsbx.up(&name)?)
    }
}

/// Someone who has just corrected their profile would otherwise wonder why nothing changed.
fn mention_unapplied_profile(context: &Context, sandbox: &Sandbox) {
    if let Some(file) = sandbox.unapplied_profile() {
        let name = sandbox.name();
        context.console.eprint(&format!(
            "{name} keeps the profile that it was made with; `nsbx up {name} --profile {file}` applies this one"
        ));
    }
}
