//! The state root, and the sandboxes in it.

use std::sync::Arc;
use std::time::Duration;

use camino::Utf8PathBuf;

use crate::event::Reporter;
use crate::layout::Layout;
use crate::lock::Lock;
use crate::scratch::Scratch;
use crate::spelling::nearest;
use crate::{Error, ErrorKind, Name, Observer, Profile, Result, Sandbox, Settings, State, files};

/// The sandboxes under one state root. Cloning it is cheap.
#[derive(Clone)]
pub struct Nsbx {
    settings: Arc<Settings>,
    reporter: Reporter,
}

/// One folder in the state root.
#[derive(Debug)]
#[non_exhaustive]
pub enum Entry {
    /// A sandbox.
    Sandbox(Box<Sandbox>),
    /// A folder that cannot be used as a sandbox.
    #[non_exhaustive]
    Other {
        /// The folder's name.
        name: String,
        /// [`State::Foreign`], [`State::Creating`] or [`State::Unreadable`].
        state: State,
        /// Why it cannot be opened.
        error: Error,
    },
}

impl Nsbx {
    /// Touches nothing until it is used.
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), reporter: Reporter::default() }
    }

    /// Sends events to `observer`.
    #[must_use]
    pub fn with_observer(self, observer: Arc<dyn Observer>) -> Self {
        Self { reporter: Reporter::new(observer), ..self }
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[doc(hidden)]
    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    /// The same root for work that must finish, such as an undo.
    #[doc(hidden)]
    #[must_use]
    pub fn uninterruptible(&self) -> Self {
        Self { reporter: self.reporter.uninterruptible(), ..self.clone() }
    }

    /// The profile that a new sandbox would get.
    pub fn profile(&self) -> Result<Profile> {
        Profile::chosen(&self.settings)
    }

    /// `<user>-dev`.
    #[doc(hidden)]
    pub fn default_name(&self) -> Result<Name> {
        Name::default_for(self.settings.user())
    }

    /// The sandbox of the dev worktree around the current folder, or of a sourced `.nsbx-env`.
    #[doc(hidden)]
    pub fn implied_name(&self) -> Result<Option<Name>> {
        let pinned = self.settings.var("NSBX_SANDBOX")?.map(Name::new).transpose()?;
        match (self.surrounding_dev()?, pinned) {
            (Some(here), Some(pinned)) if here != pinned => {
                let message =
                    format!("this is the worktree of {here}, but the shell is pinned to {pinned}");
                Err(Error::new(ErrorKind::Usage, message)
                    .with_hint("name the sandbox, or source this worktree's .nsbx-env"))
            }
            (here, pinned) => Ok(here.or(pinned)),
        }
    }

    /// An existing sandbox.
    pub fn open(&self, name: &str) -> Result<Sandbox> {
        let name = Name::new(name)?;
        self.require_finished(&name)?;
        Sandbox::load(self, name)
    }

    /// Every folder in the state root, in name order. No daemon is contacted.
    pub fn list(&self) -> Result<impl Iterator<Item = Entry> + use<'_>> {
        let names = self.folder_names()?;
        Ok(names.into_iter().map(|name| match self.open(&name) {
            Ok(sandbox) => Entry::Sandbox(Box::new(sandbox)),
            Err(error) => {
                let state = match error.kind() {
                    ErrorKind::Foreign | ErrorKind::BadName => State::Foreign,
                    ErrorKind::NotFound => State::Creating,
                    _ => State::Unreadable,
                };
                Entry::Other { name, state, error }
            }
        }))
    }

    /// The names of the sandboxes, without opening them.
    pub fn names(&self) -> Result<Vec<Name>> {
        let names = self.folder_names()?.into_iter().filter_map(|name| Name::new(name).ok());
        Ok(names.filter(|name| self.layout(name).is_ours()).collect())
    }

    /// Stops a sandbox's daemon and removes its folder, even if the sandbox is damaged.
    pub fn destroy(&self, name: &str) -> Result<()> {
        let name = Name::new(name)?;
        self.require_ours(&name)?;
        let lock = self.lock_sandbox(&name)?;
        self.destroy_locked(&name, &lock)?;
        self.sweep();
        Ok(())
    }

    pub(crate) fn destroy_locked(&self, name: &Name, _lock: &Lock) -> Result<()> {
        let layout = self.require_ours(name)?;
        let (protected, grace) = match Sandbox::load(self, name.clone()) {
            Ok(sandbox) => (sandbox.live().protected, sandbox.profile().stop_grace()),
            Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
            Err(_) => (self.protected(), Duration::ZERO),
        };
        protected.refuse_removal("the sandbox", layout.dir())?;
        // Removal stops at a link, but would go on into a mount.
        let data = layout.slot().data();
        if !data.is_symlink() {
            protected.refuse_folder("the data folder", &data)?;
        }
        self.reporter.step(&format!("removing {name}"))?;
        layout.slot().end_processes(grace)?;
        self.discard(&layout)
    }

    /// Removes a folder so that a kill cannot leave half of it under its name.
    pub(crate) fn discard(&self, layout: &Layout) -> Result<()> {
        layout.slot().end_processes(Duration::ZERO)?;
        // A full disk has no room for a scratch folder until something is gone.
        let scratch = Scratch::new(self).or_else(|_| {
            nsbx_snapshot::remove_tree(&layout.origin())?;
            Scratch::new(self)
        })?;
        files::rename(layout.dir(), &scratch.dir().join("discarded"))?;
        Scratch::clear(scratch.dir())
    }

    pub(crate) fn layout(&self, name: &Name) -> Layout {
        Layout::new(self.settings.root.join(name.as_str()))
    }

    pub(crate) fn object_cache(&self) -> Utf8PathBuf {
        self.settings.root.join(".nsbx-objects")
    }

    pub(crate) fn lock_sandbox(&self, name: &Name) -> Result<Lock> {
        self.lock(name.as_str(), name.as_str())
    }

    pub(crate) fn lock(&self, key: &str, subject: &str) -> Result<Lock> {
        Lock::take(&self.lock_path(key), subject, &self.reporter)
    }

    pub(crate) fn try_lock(&self, key: &str) -> Result<Option<Lock>> {
        Lock::try_take(&self.lock_path(key))
    }

    fn lock_path(&self, key: &str) -> Utf8PathBuf {
        self.settings.root.join(".nsbx-locks").join(key)
    }

    fn folder_names(&self) -> Result<Vec<String>> {
        let folders = files::entries(&self.settings.root)?.into_iter().filter(|path| path.is_dir());
        let names = folders.filter_map(|path| path.file_name().map(str::to_owned));
        Ok(names.filter(|name| !name.starts_with('.')).collect())
    }

    pub(crate) fn require_finished(&self, name: &Name) -> Result<()> {
        if !self.require_ours(name)?.is_unfinished() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotFound, format!("the sandbox {name} is not finished"))
            .with_hint(format!("wait for its `create`; if that was killed, run `nsbx up {name}`")))
    }

    pub(crate) fn require_ours(&self, name: &Name) -> Result<Layout> {
        let layout = self.layout(name);
        if layout.is_ours() {
            return Ok(layout);
        }
        if layout.dir().symlink_metadata().is_ok() {
            let message =
                format!("{} was not made by this nsbx, so it is left alone", layout.dir());
            return Err(Error::new(ErrorKind::Foreign, message)
                .with_hint("use another name, or move or remove that folder yourself"));
        }
        let names = self.names()?;
        let hint = match nearest(name.as_str(), names.iter().map(Name::as_str)) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None => format!("`nsbx up {name}` makes it, and `nsbx list` shows the others"),
        };
        Err(Error::new(ErrorKind::NotFound, format!("there is no sandbox called {name}"))
            .with_hint(hint))
    }
}

impl std::fmt::Debug for Nsbx {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Nsbx").field("root", &self.settings.root).finish_non_exhaustive()
    }
}
