use std::time::Duration;

use clap::Args;
use nsbx_core::{CreateOptions, Result};

use crate::args::{RuntimeArgs, duration};
use crate::{Context, Exit, overview};

/// Make a sandbox from a snapshot of live, or from another sandbox
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx create trial                      Live's binary on a snapshot of live
  nsbx create feat --source ~/el         A runtime built from a working tree
  nsbx create feat --branch fix --repo ~/el
  nsbx create soul --link trial          Another daemon, which calls trial
  nsbx create b --from trial --ttl 8h    A child, which expires in 8 hours")]
pub(crate) struct Create {
    /// The new sandbox's name
    name: String,
    /// Its port [default: the first free one from NSBX_PORT_BASE]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    runtime: RuntimeArgs,
    /// Make a child of this sandbox, with its present data and binary; live is not read
    #[arg(long, value_name = "SANDBOX")]
    from: Option<String>,
    /// Have it call this sandbox, in place of that sandbox's live
    #[arg(long, value_name = "SANDBOX")]
    link: Option<String>,
    /// Let `nsbx gc` remove it after this long, such as 90m, 8h or 2d
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
}

impl Create {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let nsbx = &context.nsbx;
        let mut options = CreateOptions::default();
        options.runtime = self.runtime.runtime(nsbx, || nsbx.profile())?;
        (options.port, options.from, options.ttl) = (self.port, self.from, self.ttl);
        options.link = self.link;
        overview::print_running(context, &nsbx.create(&self.name, &options)?)
    }
}
