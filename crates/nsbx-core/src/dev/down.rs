//! `dev-down`: every check first, and only then the removals.

use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use super::place;
use super::repository::{Repository, full_ref};
use super::tie::{Namesake, Tie};
use super::unsaved::Unsaved;
use crate::excerpt::abridged;
use crate::{Name, Nsbx, Result};

/// How to take a dev worktree down. The default keeps the branch, and refuses to lose work.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DevDownOptions {
    /// The repository that the worktree must belong to.
    pub repo: Option<Utf8PathBuf>,
    /// Delete the branch too, if it is merged.
    pub delete_branch: bool,
    /// Discard work that is not saved and, with `delete_branch`, commits that are not merged.
    pub force: bool,
}

/// What [`Nsbx::dev_down`] removed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DevRemoved {
    /// The dev worktree's name.
    pub name: Name,
    /// Whether a sandbox was destroyed.
    pub sandbox_destroyed: bool,
    /// The worktree that was removed, if there was one.
    pub worktree: Option<Utf8PathBuf>,
    /// The ignored files and folders that went with it.
    pub ignored: Vec<String>,
    /// The branch.
    pub branch: String,
    /// Whether the branch is gone.
    pub branch_deleted: bool,
}

impl Nsbx {
    /// Destroys a dev worktree's sandbox and removes the worktree, unless that would lose work.
    pub fn dev_down(&self, name: &str, options: &DevDownOptions) -> Result<DevRemoved> {
        let name = Name::new(name)?;
        // A mistyped name must not create the state root by taking a lock in it.
        Tie::require(self, &name)?;
        let _lock = Tie::lock(self, &name)?;
        let tie = Tie::require(self, &name)?;
        let repo = self.repository_of(&tie, options)?;
        let namesake = tie.namesake(self)?;
        let doomed = match (&repo, &tie.worktree) {
            (Some(repo), Some(path)) => self.inspect(repo, path, &tie, &namesake, options.force)?,
            _ => None,
        };

        let mut removed = DevRemoved {
            sandbox_destroyed: self.destroy_if_tied(&name, namesake)?,
            name,
            worktree: None,
            ignored: Vec::new(),
            branch: tie.branch.clone(),
            branch_deleted: false,
        };
        match (&repo, &tie.worktree, doomed) {
            (Some(repo), Some(path), Some(unsaved)) => {
                self.remove_worktree(repo, path, &unsaved, options.force)?;
                (removed.worktree, removed.ignored) = (Some(path.clone()), unsaved.ignored);
            }
            (_, Some(path), _) if path.exists() => self
                .reporter()
                .warn(&format!("{path} is no longer a worktree of {}, so it is kept", tie.repo)),
            _ => {}
        }
        let tie = Tie { worktree: None, sandbox_created_at: None, ..tie };
        tie.save(self)?;
        removed.branch_deleted =
            repo.map_or(Ok(true), |repo| self.settle_branch(&repo, &tie, options))?;
        if removed.branch_deleted {
            tie.forget(self)?;
        }
        Ok(removed)
    }

    /// `None` if the repository itself has been deleted.
    fn repository_of(&self, tie: &Tie, options: &DevDownOptions) -> Result<Option<Repository>> {
        let settings = self.settings();
        let Some(typed) = &options.repo else {
            return tie.repo.exists().then(|| Repository::holding(&tie.repo, settings)).transpose();
        };
        let repo = Repository::holding(&settings.path(typed), settings)?;
        if repo.main == tie.repo { Ok(Some(repo)) } else { Err(tie.other_repository(&repo.main)) }
    }

    /// What goes with the worktree at `path`, if git knows of one there and it may be removed.
    fn inspect(
        &self,
        repo: &Repository,
        path: &Utf8Path,
        tie: &Tie,
        namesake: &Namesake,
        force: bool,
    ) -> Result<Option<Unsaved>> {
        let Some(worktree) = repo.linked_at(path)? else { return Ok(None) };
        let live = match namesake {
            Namesake::Tied(sandbox) => sandbox.live(),
            _ => place::live_or_presumed(&self.profile()?, self.settings())?,
        };
        live.protected.refuse_removal("the worktree", path)?;
        let unsaved = Unsaved::find(repo, &worktree)?;
        if !force {
            unsaved.refuse(&tie.name, path)?;
        }
        Ok(Some(unsaved))
    }

    fn destroy_if_tied(&self, name: &Name, namesake: Namesake) -> Result<bool> {
        match namesake {
            Namesake::Tied(sandbox) => return sandbox.destroy().map(|()| true),
            // A killed `dev` may have left half of one.
            Namesake::Missing => self.sweep(),
            Namesake::Unrelated => self.reporter().warn(&format!(
                "the sandbox {name} does not belong to this worktree, so it is kept"
            )),
        }
        Ok(false)
    }

    fn remove_worktree(
        &self,
        repo: &Repository,
        path: &Utf8Path,
        unsaved: &Unsaved,
        force: bool,
    ) -> Result<()> {
        self.reporter().step(&format!("removing {path}"))?;
        for (what, lines) in [("discarding", &unsaved.work), ("ignored files go", &unsaved.ignored)]
        {
            if !lines.is_empty() {
                self.reporter().warn(&format!("{what}: {}", abridged(lines).join(", ")));
            }
        }
        // Unforced, git looks once more. The second --force overrides a lock.
        let forced: &[&str] = match (force, unsaved.has_submodules) {
            (true, _) => &["--force", "--force"],
            (false, true) => &["--force"],
            (false, false) => &[],
        };
        repo.remove_worktree(path, forced)
    }

    /// Deletes the branch if that is wanted and safe, and tells whether it is gone.
    fn settle_branch(
        &self,
        repo: &Repository,
        tie: &Tie,
        options: &DevDownOptions,
    ) -> Result<bool> {
        let Tie { name, branch, .. } = tie;
        let Some(tip) = repo.tip(branch) else { return Ok(true) };
        if !options.delete_branch {
            return Ok(false);
        }
        let is_merged = is_merged(repo, tie)?;
        let reason_to_keep = match repo.checked_out(branch)? {
            Some(holder) => Some(format!("it is checked out in {}", holder.path)),
            None if is_merged || options.force => None,
            None => Some(format!(
                "it is not merged; `nsbx dev-down {name} --delete-branch --force` deletes it anyway"
            )),
        };
        if let Some(reason) = reason_to_keep {
            self.reporter().warn(&format!("kept {branch}: {reason}"));
            return Ok(false);
        }
        self.reporter().step(&format!("deleting {branch}"))?;
        repo.git(&["branch", "-D", branch])?;
        if !is_merged {
            self.reporter()
                .note(&format!("`git branch {branch} {tip:.12}` brings the branch back"));
        }
        Ok(true)
    }
}

/// Whether the branch's commits are all in its base or in HEAD, and some other ref keeps them alive.
fn is_merged(repo: &Repository, tie: &Tie) -> Result<bool> {
    let (branch, itself) = (full_ref(&tie.branch), format!("--exclude={}", tie.branch));
    let base = tie.base.as_deref().unwrap_or("HEAD");
    let beyond_base = repo.count_commits(&[&branch, "--not", "HEAD", base])?;
    let held_alone =
        repo.count_commits(&[&branch, "--not", &itself, "--branches", "--tags", "--remotes"])?;
    Ok(beyond_base + held_alone == 0)
}
