//! What `dev` will do. Every choice and refusal is made here, before anything changes.

use camino::{Utf8Path, Utf8PathBuf};

use super::repository::{Base, Repository, Worktree};
use super::tie::{Namesake, Tie};
use super::{DevOptions, place};
use crate::error::refusal;
use crate::live::{Live, Protected};
use crate::{Name, Nsbx, Profile, Result, Sandbox, files, paths};

const DEFAULT_PREFIX: &str = "dev/";

/// Git's lock reason while it fills a new worktree.
const HALF_MADE: &str = "initializing";

pub(super) struct Plan {
    pub(super) repo: Repository,
    pub(super) tie: Tie,
    pub(super) earlier: Option<Tie>,
    pub(super) worktree: Utf8PathBuf,
    /// `None` if the branch exists.
    pub(super) new_branch: Option<Base>,
    /// What git has on record at the worktree's place.
    pub(super) registered: Option<Worktree>,
    pub(super) sandbox: Option<Sandbox>,
}

impl Plan {
    pub(super) fn new(
        nsbx: &Nsbx,
        name: Name,
        options: &DevOptions,
        profile: &Profile,
        protected: Protected,
    ) -> Result<Self> {
        let earlier = Tie::find(nsbx, &name)?;
        let (dir, repo) = find_repository(nsbx, options, profile, earlier.as_ref())?;
        let resumed = resumable(earlier.as_ref(), &repo)?;

        let branch = match (&options.prefix, resumed) {
            (None, Some(tie)) => tie.branch.clone(),
            (prefix, _) => format!("{}{name}", prefix.as_deref().unwrap_or(DEFAULT_PREFIX)),
        };
        repo.require_branch_name(&branch)?;
        let new_branch = plan_branch(nsbx, &repo, &dir, &branch, options)?;

        let tied = resumed.and_then(|tie| tie.worktree.clone()).filter(|path| path.exists());
        let holder = repo.checked_out(&branch)?.map(|holder| holder.path);
        let found = tied.clone().or(holder.filter(|path| *path != repo.main));
        let worktree = match options.worktree.as_ref().map(|typed| nsbx.settings().path(typed)) {
            Some(asked) => asked,
            None => found.map_or_else(
                || place::default_for(&name, &repo.main, profile, nsbx.settings()),
                Ok,
            )?,
        };
        place::check(&worktree, &protected, nsbx.settings())?;
        let worktree = paths::resolve(&worktree);
        if let Some((tie, path)) = resumed.zip(tied.as_ref())
            && (*path != worktree || tie.branch != branch)
        {
            let message = format!("{name} already has the worktree {path}, on {}", tie.branch);
            return Err(refusal(
                message,
                format!(
                    "leave out --worktree and --prefix to resume it, or run `nsbx dev-down {name}`"
                ),
            ));
        }

        let tie = Tie {
            name,
            repo: repo.main.clone(),
            worktree: Some(worktree.clone()),
            base: match &new_branch {
                Some(base) => Some(base.name.clone()),
                None => resumed.filter(|tie| tie.branch == branch).and_then(|tie| tie.base.clone()),
            },
            branch,
            wants_sandbox: !options.no_sandbox,
            sandbox_created_at: resumed.and_then(|tie| tie.sandbox_created_at),
            protected,
        };
        let registered = repo.linked_at(&worktree)?;
        require_room(nsbx, &tie, &worktree, registered.as_ref(), tied.is_some())?;
        let sandbox = own_sandbox(nsbx, &tie, &worktree, options)?;
        if sandbox.is_none() && tie.wants_sandbox {
            Live::discover(profile, nsbx.settings())?.require_files(&profile.spec().live)?;
        }
        Ok(Self { repo, tie, earlier, worktree, new_branch, registered, sandbox })
    }
}

/// The folder that was named or implied, and its repository.
fn find_repository(
    nsbx: &Nsbx,
    options: &DevOptions,
    profile: &Profile,
    earlier: Option<&Tie>,
) -> Result<(Utf8PathBuf, Repository)> {
    let settings = nsbx.settings();
    let at = |dir: Utf8PathBuf| Repository::holding(&dir, settings).map(|repo| (dir, repo));
    let named = options.repo.as_ref().map(|typed| settings.path(typed));
    match named.or(profile.repository(settings)?) {
        Some(dir) => at(dir),
        None => at(settings.cwd().to_owned())
            .or_else(|error| earlier.map_or(Err(error), |tie| at(tie.repo.clone()))),
    }
}

/// An earlier tie carries on if it is of this repository, and gives way if its worktree is gone.
fn resumable<'a>(earlier: Option<&'a Tie>, repo: &Repository) -> Result<Option<&'a Tie>> {
    match earlier {
        Some(tie) if tie.repo == repo.main => Ok(Some(tie)),
        Some(tie) if tie.worktree.as_ref().is_some_and(|path| path.exists()) => {
            Err(tie.other_repository(&repo.main))
        }
        _ => Ok(None),
    }
}

fn plan_branch(
    nsbx: &Nsbx,
    repo: &Repository,
    dir: &Utf8Path,
    branch: &str,
    options: &DevOptions,
) -> Result<Option<Base>> {
    if repo.tip(branch).is_none() {
        return repo.base(dir, options.base.as_deref().unwrap_or("HEAD")).map(Some);
    }
    if let Some(base) = &options.base {
        repo.base(dir, base)?;
        nsbx.reporter().warn(&format!("{branch} exists already, so --base {base} is not applied"));
    }
    Ok(None)
}

/// The place must be free, or else hold this very worktree.
fn require_room(
    nsbx: &Nsbx,
    tie: &Tie,
    worktree: &Utf8Path,
    registered: Option<&Worktree>,
    is_tied: bool,
) -> Result<()> {
    const ELSEWHERE: &str = "choose another folder with --worktree";
    let name = &tie.name;
    let refuse = |problem: &str, hint: &str| Err(refusal(format!("{worktree} {problem}"), hint));
    if let Some(other) = Tie::around(nsbx, worktree)?.filter(|other| other.name != *name) {
        return refuse(&format!("is part of the dev worktree {}", other.name), ELSEWHERE);
    }
    match registered {
        Some(found) if found.locked.as_deref() == Some(HALF_MADE) => refuse(
            "was only half checked out",
            &format!("`nsbx dev-down {name} --force` removes it; then run this again"),
        ),
        // The owner of a tied worktree may have switched branches, or be in a rebase.
        Some(found) if !is_tied && found.branch.as_ref() != Some(&tie.branch) => {
            refuse(&format!("is a worktree that is not on {}", tie.branch), ELSEWHERE)
        }
        None if worktree.is_file() || !files::entries(worktree)?.is_empty() => {
            refuse("exists, and is not a linked worktree of this repository", ELSEWHERE)
        }
        _ => Ok(()),
    }
}

fn own_sandbox(
    nsbx: &Nsbx,
    tie: &Tie,
    worktree: &Utf8Path,
    options: &DevOptions,
) -> Result<Option<Sandbox>> {
    let name = &tie.name;
    match tie.namesake(nsbx)? {
        Namesake::Missing => Ok(None),
        Namesake::Tied(sandbox) if options.port.is_some_and(|p| p != 0 && p != sandbox.port()) => {
            let message = format!("{name} already has port {}", sandbox.port());
            Err(refusal(message, format!("leave out --port, or run `nsbx destroy {name}` first")))
        }
        Namesake::Tied(sandbox) => Ok(Some(*sandbox)),
        Namesake::Unrelated => {
            nsbx.require_ours(name)?;
            let message = format!("the sandbox {name} exists, and does not belong to {worktree}");
            Err(refusal(message, format!("use another name, or run `nsbx destroy {name}` first")))
        }
    }
}
