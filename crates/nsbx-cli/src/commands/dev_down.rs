use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::{DevDownOptions, DevRemoved, Result};

use crate::{Context, Exit, text};

/// Destroy a dev worktree's sandbox and remove the worktree
///
/// Nothing is touched if the worktree is locked or holds work that is not saved. Ignored files go
/// with it, and are named. A worktree or branch that nsbx did not make is always kept.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx dev-down ana                           The branch is kept
  nsbx dev-down ana --delete-branch           It goes too, if it is merged
  nsbx dev-down ana --delete-branch --force   Everything goes, saved or not")]
pub(crate) struct DevDown {
    /// The name that was given to `nsbx dev`
    name: String,
    /// Delete the branch too, if it is merged
    #[arg(long)]
    delete_branch: bool,
    /// Discard work that is not saved and, with --delete-branch, commits that are not merged
    #[arg(long)]
    force: bool,
    /// Refuse unless the worktree belongs to this repository
    #[arg(long, value_name = "DIR")]
    repo: Option<Utf8PathBuf>,
}

impl DevDown {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let mut options = DevDownOptions::default();
        (options.delete_branch, options.force) = (self.delete_branch, self.force);
        options.repo = self.repo;
        let removed = context.nsbx.dev_down(&self.name, &options)?;
        context.console.print(&removed, || describe(&removed))
    }
}

fn describe(removed: &DevRemoved) -> String {
    let verb = if removed.branch_deleted { "deleted" } else { "kept" };
    text::fields([
        ("sandbox", removed.sandbox_destroyed.then(|| format!("destroyed {}", removed.name))),
        ("worktree", removed.worktree.as_ref().map(|path| format!("removed {path}"))),
        ("worktree", removed.kept_worktree.as_ref().map(|path| format!("kept {path}"))),
        ("branch", Some(format!("{verb} {}", removed.branch))),
    ])
}
