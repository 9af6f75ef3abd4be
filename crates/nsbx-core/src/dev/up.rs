//! `dev`: the steps, each beside its undo.

use camino::{Utf8Path, Utf8PathBuf};

use super::plan::Plan;
use super::repository::{Repository, full_ref};
use super::tie::Tie;
use super::unsaved::Unsaved;
use super::{pin, place};
use crate::excerpt::abridged;
use crate::{CreateOptions, Error, ErrorKind, Name, Nsbx, Result, Runtime, Sandbox, Source, paths};

/// How to make a dev worktree. The default is the branch `dev/NAME` at `HEAD`, with live's binary.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DevOptions {
    /// The repository. With none, it is the profile's, or else the one around the current folder.
    pub repo: Option<Utf8PathBuf>,
    /// The ref at which a new branch begins.
    pub base: Option<String>,
    /// The worktree's folder.
    pub worktree: Option<Utf8PathBuf>,
    /// What comes before the name in the branch's name.
    pub prefix: Option<String>,
    /// The sandbox's port.
    pub port: Option<u16>,
    /// Whether to compile the worktree's runtime now.
    pub build: bool,
    /// Make no sandbox, and pin the variables to nothing. There need be no live.
    pub no_sandbox: bool,
    /// The `nsbx` that `.nsbx-env` asks for variables that lead to live. With none, it is the one
    /// on `PATH` at that time.
    pub program: Option<Utf8PathBuf>,
}

/// A dev worktree that is ready for work.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dev {
    /// The repository's main worktree.
    pub repo: Utf8PathBuf,
    /// The branch.
    pub branch: String,
    /// The worktree's folder.
    pub worktree: Utf8PathBuf,
    /// The file to source.
    pub pin: Utf8PathBuf,
    /// Whether the branch was there already.
    pub resumed: bool,
    /// Its running sandbox, unless none was wanted.
    pub sandbox: Option<Sandbox>,
}

/// Something that this run made.
enum Made {
    Tie,
    Branch { commit: String },
    Worktree { new_parents: Vec<Utf8PathBuf> },
    Sandbox,
}

struct Run<'a> {
    nsbx: &'a Nsbx,
    options: &'a DevOptions,
    plan: Plan,
    made: Vec<Made>,
}

impl Nsbx {
    /// Makes a branch, a worktree, a sandbox that builds from it, and the `.nsbx-env` that points
    /// clients there. Any part that exists is resumed. A failure undoes only what this call made.
    pub fn dev(&self, name: &str, options: &DevOptions) -> Result<Dev> {
        let (name, profile) = (Name::new(name)?, self.profile()?);
        let protected = place::live_or_presumed(&profile, self.settings())?.protected;
        protected.refuse_folder("the state root", &self.settings().root)?;
        options.port.iter().try_for_each(|port| protected.refuse_port(*port))?;

        let _lock = Tie::lock(self, &name)?;
        // Git fails to list worktrees while another is half made, and two names may want one place.
        let turn = self.lock(".dev", "its worktree")?;
        let plan = Plan::new(self, name, options, &profile, protected)?;
        let mut run = Run { nsbx: self, options, plan, made: Vec::new() };
        let checked_out = run.check_out();
        drop(turn);
        let dev = checked_out.and_then(|()| run.equip()).inspect_err(|_| run.undo_all())?;

        let recipe = &profile.spec().build;
        let entry = recipe.entry.as_ref().filter(|_| recipe.command.is_empty());
        if let Some(entry) = entry.filter(|entry| !dev.worktree.join(entry).exists()) {
            self.reporter().warn(&format!(
                "the worktree has no {entry} to build; if {} is the wrong repository, give --repo",
                dev.repo
            ));
        }
        Ok(dev)
    }
}

impl Run<'_> {
    /// The tie comes first, so that whatever a kill leaves can be resumed or taken down.
    fn check_out(&mut self) -> Result<()> {
        self.nsbx.reporter().step("recording the worktree")?;
        self.plan.tie.save(self.nsbx)?;
        self.made.push(Made::Tie);
        self.add_branch()?;
        self.add_worktree()
    }

    fn equip(&mut self) -> Result<Dev> {
        let sandbox = self.plan.tie.wants_sandbox.then(|| self.start_sandbox()).transpose()?;
        let Plan { repo, tie, worktree, new_branch, .. } = &self.plan;
        self.nsbx.reporter().step("pinning the environment")?;
        Ok(Dev {
            pin: pin::write(self.nsbx, repo, tie, worktree, self.options.program.as_deref())?,
            repo: repo.main.clone(),
            branch: tie.branch.clone(),
            worktree: worktree.clone(),
            resumed: new_branch.is_none(),
            sandbox,
        })
    }

    fn add_branch(&mut self) -> Result<()> {
        let Plan { repo, tie: Tie { branch, .. }, new_branch: Some(base), .. } = &self.plan else {
            return Ok(());
        };
        self.nsbx.reporter().step(&format!("making the branch {branch}"))?;
        repo.git(&["branch", "--no-track", branch, &base.commit]).map_err(|error| {
            let mut folders = branch.match_indices('/').map(|(end, _)| &branch[..end]);
            let Some(clash) = folders.find(|folder| repo.tip(folder).is_some()) else {
                return error;
            };
            let other = if clash == "wt" { "dev/" } else { "wt/" };
            error.with_hint(format!(
                "the branch `{clash}` leaves no room for names under {clash}/; use `--prefix {other}`"
            ))
        })?;
        self.made.push(Made::Branch { commit: base.commit.clone() });
        Ok(())
    }

    fn add_worktree(&mut self) -> Result<()> {
        let Plan { repo, tie, worktree, registered, .. } = &self.plan;
        if registered.is_some() && worktree.exists() {
            return Ok(());
        }
        self.nsbx.reporter().step(&format!("checking out {worktree}"))?;
        if let Some(deleted) = registered {
            Unsaved::find(repo, deleted)?.refuse(&tie.name, worktree)?;
            repo.remove_worktree(worktree, &[])?;
            self.nsbx.reporter().warn(&format!(
                "{worktree} was missing, so it is checked out anew; if you moved it, that folder \
                 keeps its files and is no longer a worktree"
            ));
        }
        let missing = worktree.ancestors().skip(1).take_while(|folder| !folder.exists());
        // Before the attempt: when a hook fails, git reports failure and keeps the worktree.
        self.made.push(Made::Worktree { new_parents: missing.map(Utf8Path::to_owned).collect() });
        // If this is killed, the next run knows it by the reason that git gives its lock.
        let add = ["worktree", "add", "--quiet", worktree.as_str(), &tie.branch];
        repo.tools.git_untranslated(&repo.main, &add)?;
        Ok(())
    }

    fn start_sandbox(&mut self) -> Result<Sandbox> {
        let source = Source::tree(&self.plan.worktree);
        let runtime = self.options.build.then(|| Runtime::Build(source.clone()));
        let sandbox = match self.plan.sandbox.take() {
            Some(mut sandbox) => {
                if self.was_moved_from_under(&sandbox) {
                    sandbox.build_from_now_on(source)?;
                }
                match runtime {
                    Some(runtime) => drop(sandbox.build(Some(&runtime))?),
                    None => sandbox.start()?,
                }
                sandbox
            }
            None => {
                let (port, build_from) = (self.options.port, Some(source));
                let options = CreateOptions { port, runtime, build_from, ..Default::default() };
                let sandbox = self.nsbx.create(self.plan.tie.name.as_str(), &options)?;
                self.made.push(Made::Sandbox);
                sandbox
            }
        };
        self.plan.tie.sandbox_created_at = Some(sandbox.manifest().created_at);
        self.plan.tie.save(self.nsbx)?;
        Ok(sandbox)
    }

    /// Whether it builds from where the worktree was, which may by now be someone else's place.
    fn was_moved_from_under(&self, sandbox: &Sandbox) -> bool {
        let Some(Source::Tree { path, .. }) = &sandbox.manifest().build_from else { return false };
        let (source, Plan { earlier, worktree, .. }) = (paths::resolve(path), &self.plan);
        let was_tied = earlier.as_ref().is_some_and(|tie| tie.worktree.as_ref() == Some(&source));
        source != *worktree && (was_tied || !source.exists())
    }

    /// Stops at an undo that fails, because the earlier steps are what make the rest findable.
    fn undo_all(&self) {
        let nsbx = self.nsbx.uninterruptible();
        if let Err(error) = self.made.iter().rev().try_for_each(|made| self.undo(made, &nsbx)) {
            let name = &self.plan.tie.name;
            nsbx.reporter().warn(&format!(
                "{}; `nsbx dev {name}` resumes what is left, and `nsbx dev-down {name}` removes it",
                error.describe()
            ));
        }
    }

    fn undo(&self, made: &Made, nsbx: &Nsbx) -> Result<()> {
        let Plan { repo, tie, earlier, worktree, .. } = &self.plan;
        match made {
            Made::Sandbox => nsbx.destroy(tie.name.as_str()),
            Made::Worktree { new_parents } => {
                remove_if_untouched(repo, worktree, nsbx).map_err(|cause| {
                    Error::new(ErrorKind::Build, format!("kept {worktree}")).caused_by(cause)
                })?;
                // One that is no longer empty has become someone else's.
                let _ = new_parents.iter().try_for_each(std::fs::remove_dir);
                Ok(())
            }
            // Git refuses if the branch has moved since.
            Made::Branch { commit } => {
                repo.git(&["update-ref", "-d", &full_ref(&tie.branch), commit]).map(drop)
            }
            Made::Tie => earlier.as_ref().map_or_else(|| tie.forget(nsbx), |tie| tie.save(nsbx)),
        }
    }
}

/// Someone may have begun to work there while the sandbox was built.
fn remove_if_untouched(repo: &Repository, path: &Utf8Path, nsbx: &Nsbx) -> Result<()> {
    let Some(worktree) = repo.linked_at(path)? else { return Ok(()) };
    let Unsaved { work, ignored, .. } = Unsaved::find(repo, &worktree)?;
    if !work.is_empty() {
        return Err(Error::new(ErrorKind::Refused, abridged(&work).join(", ")));
    }
    if !ignored.is_empty() {
        nsbx.reporter().warn(&format!("ignored files go: {}", abridged(&ignored).join(", ")));
    }
    repo.remove_worktree(path, &[])
}
