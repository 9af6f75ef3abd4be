//! [`Nsbx`], the entry point: settings go in, and handles come out.

use std::collections::BTreeMap;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Name, Observer, Reporter, Result, Settings, StateRoot};
use crate::live::{Live, Protected, Reserve};
use crate::profile::Profile;
use crate::sandbox::{
    Collected, CreateOptions, Entry, GcOptions, Isolation, Sandbox, Scratch, TempSandbox,
    all_protected, create, disk_watcher, gc, registry, temporary, throwaway,
};
use crate::workflows::dev::{Dev, DevDownOptions, DevOptions, DevRemoved};
use crate::workflows::doctor::Diagnosis;
use crate::workflows::doctor::self_test::{self, SelfTest};
use crate::workflows::init::{JobSource, ProfileDraft};
use crate::workflows::{dev, doctor, init};

/// The sandboxes under one state root. Cloning it is cheap.
#[derive(Clone)]
pub struct Nsbx {
    root: StateRoot,
}

impl Nsbx {
    /// Touches nothing until it is used.
    pub fn new(settings: Settings) -> Self {
        Self { root: StateRoot::new(settings) }
    }

    /// The one that opened `sandbox`, with the same settings and observer.
    pub fn of(sandbox: &Sandbox) -> Self {
        Self { root: sandbox.root.clone() }
    }

    /// Sends events to `observer`.
    #[must_use]
    pub fn with_observer(self, observer: Arc<dyn Observer>) -> Self {
        Self { root: self.root.with_reporter(Reporter::new(observer)) }
    }

    /// The same, but its observer cannot cancel it. It is for work that must finish, such as an undo.
    #[must_use]
    pub fn uninterruptible(&self) -> Self {
        Self { root: self.root.uninterruptible() }
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        self.root.settings()
    }

    /// Sends events to its observer.
    pub fn reporter(&self) -> &Reporter {
        self.root.reporter()
    }

    /// The profile that a new sandbox would get.
    pub fn profile(&self) -> Result<Profile> {
        Profile::chosen(self.settings())
    }

    /// Live's files and ports under that profile and the built-in one, and those of every other live
    /// that the state root knows, as far as they can be read.
    pub fn protected(&self) -> Protected {
        all_protected(&self.root)
    }

    /// What it takes to make a [`Fork`](crate::Fork) with no sandbox. It refuses a state root that
    /// overlaps `live`, and a missing fence that the profile demands.
    pub fn isolation(&self, profile: Profile, live: Live) -> Result<Isolation> {
        match live.throwaway_folder() {
            Some(dir) => throwaway::isolation_of(&self.root, &live, dir),
            None => Isolation::new(&self.root, profile, live),
        }
    }

    /// What keeps work from taking the disk space that `live` needs.
    pub fn reserve(&self, live: &Live) -> Reserve {
        Reserve::new(&self.root, &live.data_dir)
    }

    /// The work of the hidden command that runs beside a sandbox's daemon.
    #[doc(hidden)]
    pub fn watch_disk(&self, sandbox_dir: &Utf8Path, store: &Utf8Path) -> Result<()> {
        disk_watcher::watch_sandbox(&self.root, sandbox_dir, store)
    }

    /// The work of the hidden command that a rehearsal's job runs. It replaces this process.
    #[doc(hidden)]
    pub fn run_throwaway(&self) -> Result<std::convert::Infallible> {
        throwaway::become_daemon(&self.root)
    }

    /// A temporary folder with room for `bytes`, for a program that has no sandbox at hand.
    #[doc(hidden)]
    pub fn scratch(&self, bytes: u64) -> Result<Scratch> {
        let (protected, root) = (self.protected(), self.root.path());
        protected.refuse_folder("the state root", root)?;
        for store in &protected.stores {
            Reserve::new(&self.root, store).require(root, bytes, "a temporary file")?;
        }
        Scratch::new(&self.root)
    }

    /// The name of the user's own sandbox: `<user>-dev`.
    pub fn default_name(&self) -> Result<Name> {
        Name::default_for(self.settings().user())
    }

    /// The sandbox of the dev worktree around the current folder, or of a sourced `.nsbx-env`.
    pub fn implied_name(&self) -> Result<Option<Name>> {
        dev::implied_name(&self.root)
    }

    /// An existing sandbox.
    pub fn open(&self, name: &str) -> Result<Sandbox> {
        registry::open(&self.root, &Name::new(name)?)
    }

    /// Every folder in the state root, in name order. No daemon is contacted.
    pub fn list(&self) -> Result<impl Iterator<Item = Entry> + use<'_>> {
        registry::list(&self.root)
    }

    /// The names of the sandboxes, without opening them.
    pub fn names(&self) -> Result<Vec<Name>> {
        registry::names(&self.root)
    }

    /// Stops a sandbox's daemon and removes its folder, even if the sandbox is damaged.
    pub fn destroy(&self, name: &str) -> Result<()> {
        registry::destroy(&self.root, &Name::new(name)?)
    }

    /// Destroys several sandboxes, and returns their names without repeats. If one is unknown or
    /// would be refused, none is destroyed.
    pub fn destroy_all(&self, names: &[impl AsRef<str>]) -> Result<Vec<Name>> {
        registry::destroy_all(&self.root, names)
    }

    /// Makes a sandbox and waits until its daemon answers. On failure nothing is left.
    pub fn create(&self, name: &str, options: &CreateOptions) -> Result<Sandbox> {
        create::create(&self.root, name, options)
    }

    /// A running sandbox of this name: made from live if there is none, started if it is not
    /// running, and otherwise left as it is.
    pub fn up(&self, name: &str) -> Result<Sandbox> {
        create::up(&self.root, name)
    }

    /// Makes a sandbox with a name of its own, which is destroyed when the result is dropped.
    pub fn temporary(&self, options: &CreateOptions) -> Result<TempSandbox> {
        temporary::create_temporary(&self.root, options)
    }

    /// Removes leftovers, expired sandboxes, and those whose adopted worktrees have gone. It never
    /// removes a worktree, a backup, or a sandbox that another command is working on.
    pub fn gc(&self, options: &GcOptions) -> Result<Collected> {
        let mut collected = gc::collect(&self.root, options)?;
        collected.orphaned = dev::collect_orphans(&self.root, options)?;
        collected.orphaned.retain(|name| !collected.expired.contains(name));
        Ok(collected)
    }

    /// Removes what killed commands left behind. A failure to do so is only a warning.
    pub fn sweep(&self) {
        gc::sweep(&self.root)
    }

    /// Makes a branch, a worktree, a sandbox that builds from it, and the `.nsbx-env` that points
    /// clients there. Any part that exists is resumed. A failure undoes only what this call made.
    pub fn dev(&self, name: &str, options: &DevOptions) -> Result<Dev> {
        dev::up(&self.root, name, options)
    }

    /// Gives a sandbox and an `.nsbx-env` to the worktree that holds `options.worktree`, or else the
    /// current folder, whoever made it. With no `name`, it keeps the one that it has, or is named
    /// after its branch or folder. Calling this again resumes it.
    pub fn dev_adopt(&self, name: Option<&str>, options: &DevOptions) -> Result<Dev> {
        dev::up_in_place(&self.root, name, options)
    }

    /// Destroys a dev worktree's sandbox and removes the worktree, unless that would lose work. A
    /// worktree or branch that nsbx did not make is always kept.
    pub fn dev_down(&self, name: &str, options: &DevDownOptions) -> Result<DevRemoved> {
        dev::down(&self.root, name, options)
    }

    /// What sourcing a dev worktree's `.nsbx-env` sets, in a shell with this environment.
    pub fn dev_exports(&self, name: &str) -> Result<BTreeMap<String, String>> {
        dev::pinned_variables(&self.root, name)
    }

    /// Checks the machine, the profile and live's definition. Live is only asked for its counts
    /// and, by `config.command`, for its settings.
    ///
    /// With a sandbox, each request of the profile is also tried on a fork of it. The profile is
    /// the chosen file if that describes the same daemon, and otherwise the sandbox's own.
    ///
    /// Whatever is wrong comes back as a finding. The only error is a cancellation.
    pub fn doctor(&self, sandbox: Option<&Sandbox>) -> Result<Diagnosis> {
        doctor::diagnose(&self.root, sandbox)
    }

    /// Tries each mechanism of this platform on scratch files and ports. It needs no live daemon,
    /// but it needs [`Settings::nsbx_program`]. Whatever does not work comes back as a finding.
    pub fn self_test(&self) -> Result<SelfTest> {
        self_test::run(&self.root, self.scratch(0)?.path())
    }

    /// Drafts a profile for the job at `source`. With none, the built-in profile's job is used if
    /// it exists, and otherwise the draft is a blank form. Live is not contacted.
    pub fn draft_profile(&self, source: Option<JobSource>) -> Result<ProfileDraft> {
        init::draft_profile(&self.root, source)
    }

    /// Saves a draft as `file`, or else as `nsbx.toml` in the state root, and returns the path.
    /// A place that belongs to live is refused, and so is an existing file unless `replace` is set.
    pub fn save_profile(
        &self,
        draft: &ProfileDraft,
        file: Option<&Utf8Path>,
        replace: bool,
    ) -> Result<Utf8PathBuf> {
        init::save_profile(&self.root, draft, file, replace)
    }
}

impl std::fmt::Debug for Nsbx {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Nsbx").field("root", &self.root.path()).finish_non_exhaustive()
    }
}
