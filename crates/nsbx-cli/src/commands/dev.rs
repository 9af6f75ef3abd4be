use std::time::Duration;

use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::internal::shell;
use nsbx_core::{DevOptions, Result};
use serde_json::json;

use crate::args::duration;
use crate::overview::Overview;
use crate::text::{self, ACCENT, paint};
use crate::{Context, Exit};

/// Make a branch, a worktree and a sandbox, and pin the worktree's environment to that sandbox
///
/// Run again, it resumes whatever exists. A failure undoes only what that run made.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx dev ana                    The branch dev/ana, on live's binary
  nsbx dev ana --base v2 --build  From v2, on a binary built from the worktree
  nsbx dev ana --prefix wt/       Where a branch called `dev` is in the way
  nsbx dev --adopt                For this worktree, which another tool made
  nsbx dev notes --no-engram      A worktree whose variables point at nothing")]
pub(crate) struct Dev {
    /// The name of the sandbox, the worktree and the branch [default with --adopt: after the
    /// worktree's branch or folder]
    #[arg(required_unless_present = "adopt")]
    name: Option<String>,
    /// Use the worktree that holds the current folder, or --worktree; nsbx never removes it
    #[arg(long, conflicts_with_all = ["base", "prefix", "repo"])]
    adopt: bool,
    /// Where a new branch begins [default: HEAD]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// The worktree's folder [default: NAME in NSBX_DEV_WT_ROOT, or in the profile's worktree root]
    #[arg(long, value_name = "DIR")]
    worktree: Option<Utf8PathBuf>,
    /// The sandbox's port [default: the first free one from NSBX_PORT_BASE]
    #[arg(long)]
    port: Option<u16>,
    /// What the branch's name starts with [default: dev/]
    #[arg(long, overrides_with = "prefix")]
    prefix: Option<String>,
    /// Run a runtime built from the worktree, not live's binary
    #[arg(long)]
    build: bool,
    /// Let `nsbx gc` remove the sandbox after this long, such as 90m, 8h or 2d
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
    /// Make no sandbox; the pinned variables point at nothing
    #[arg(long, conflicts_with_all = ["build", "port", "ttl"])]
    no_engram: bool,
    /// The repository [default: EL_REPO, or the current one]
    #[arg(long, value_name = "DIR")]
    repo: Option<Utf8PathBuf>,
}

impl Dev {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let mut options = DevOptions::default();
        (options.repo, options.worktree) = (self.repo, self.worktree);
        (options.base, options.prefix) = (self.base, self.prefix);
        (options.port, options.build, options.no_sandbox) = (self.port, self.build, self.no_engram);
        options.program = std::env::current_exe().ok().and_then(|path| path.try_into().ok());
        options.ttl = self.ttl;
        let dev = match self.name.as_deref() {
            Some(name) if !self.adopt => context.nsbx.dev(name, &options)?,
            name => context.nsbx.dev_adopt(name, &options)?,
        };
        let sandbox = dev.sandbox.as_ref().map(Overview::of).transpose()?;
        let result = json!({
            "name": dev.name,
            "repo": dev.repo,
            "branch": dev.branch,
            "worktree": dev.worktree,
            "env_file": dev.pin,
            "resumed": dev.resumed,
            "adopted": dev.adopted,
            "sandbox": sandbox,
        });
        context.console.print(&result, || describe(&dev, sandbox))
    }
}

fn describe(dev: &nsbx_core::Dev, sandbox: Option<Overview>) -> String {
    let sandbox = match sandbox.map(|overview| overview.status) {
        Some(status) => format!("{} ({})", paint(ACCENT, &status.url), status.source),
        None => "none: the pinned variables point at nothing".into(),
    };
    let resumed = if dev.resumed && !dev.adopted { " (resumed)" } else { "" };
    let adopted = if dev.adopted { format!(" (adopted as {})", dev.name) } else { String::new() };
    text::fields([
        ("branch", format!("{}{resumed}", dev.branch)),
        ("worktree", format!("{}{adopted}", dev.worktree)),
        ("sandbox", sandbox),
        ("next", format!("`cd {} && . ./.nsbx-env`", shell::quoted(&dev.worktree))),
    ])
}
