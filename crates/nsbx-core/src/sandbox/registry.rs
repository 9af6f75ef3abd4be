//! The sandboxes in a state root: finding, listing, locking and removing them.

use std::time::Duration;

use crate::base::spelling::nearest;
use crate::base::{Error, ErrorKind, Lock, Name, Result, StateRoot, files};
use crate::live::Protected;
use crate::sandbox::{DirState, Sandbox, SandboxDir, Scratch, State, gc, mounts};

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

pub(crate) fn open(root: &StateRoot, name: &Name) -> Result<Sandbox> {
    match SandboxDir::named(root, name).state() {
        DirState::Finished => Sandbox::load(root, name.clone()),
        state => Err(unusable(root, name, state)),
    }
}

pub(crate) fn list(root: &StateRoot) -> Result<impl Iterator<Item = Entry> + use<'_>> {
    let open = |folder: &str| {
        let name = Name::new(folder).map_err(|error| (State::Foreign, error))?;
        match SandboxDir::named(root, &name).state() {
            DirState::Finished => Sandbox::load(root, name).map_err(|e| (State::Unreadable, e)),
            state @ DirState::Foreign => Err((State::Foreign, unusable(root, &name, state))),
            state => Err((State::Creating, unusable(root, &name, state))),
        }
    };
    Ok(folder_names(root)?.into_iter().map(move |name| match open(&name) {
        Ok(sandbox) => Entry::Sandbox(Box::new(sandbox)),
        Err((state, error)) => Entry::Other { name, state, error },
    }))
}

pub(crate) fn names(root: &StateRoot) -> Result<Vec<Name>> {
    let names = folder_names(root)?.into_iter().filter_map(|name| Name::new(name).ok());
    Ok(names.filter(|name| is_ours(SandboxDir::named(root, name).state())).collect())
}

pub(crate) fn lock(root: &StateRoot, name: &Name) -> Result<Lock> {
    root.lock(name.as_str(), name.as_str())
}

pub(crate) fn destroy(root: &StateRoot, name: &Name) -> Result<()> {
    require_ours(root, name)?;
    let lock = lock(root, name)?;
    destroy_locked(root, name, &lock)?;
    gc::sweep(root);
    Ok(())
}

pub(crate) fn destroy_all(root: &StateRoot, typed: &[impl AsRef<str>]) -> Result<Vec<Name>> {
    let mut names = Vec::new();
    for name in typed {
        let name = Name::new(name.as_ref())?;
        if !names.contains(&name) {
            require_removable(root, &name)?;
            names.push(name);
        }
    }
    for (done, name) in names.iter().enumerate() {
        destroy(root, name).inspect_err(|_| {
            names[..done].iter().for_each(|it| root.reporter().note(&format!("destroyed {it}")));
        })?;
    }
    Ok(names)
}

pub(crate) fn destroy_locked(root: &StateRoot, name: &Name, _lock: &Lock) -> Result<()> {
    let (dir, grace) = (SandboxDir::named(root, name), require_removable(root, name)?);
    root.reporter().step(&format!("removing {name}"))?;
    dir.daemon_dir().end_processes(grace)?;
    discard(root, &dir)
}

/// Refuses a sandbox whose removal could harm live. Returns the time that its daemon gets to stop.
pub(crate) fn require_removable(root: &StateRoot, name: &Name) -> Result<Duration> {
    let dir = require_ours(root, name)?;
    let (mut protected, grace) = match Sandbox::load(root, name.clone()) {
        Ok(sandbox) => (sandbox.live().protected, sandbox.profile().stop_grace()),
        Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
        Err(_) => (Protected::default(), Duration::ZERO),
    };
    protected.extend(super::all_protected(root));
    protected.refuse_removal("the sandbox", dir.path())?;
    // Removal stops at a link, but would go on into a mount.
    let data = dir.daemon_dir().data();
    if !data.is_symlink() {
        protected.refuse_folder("the data folder", &data)?;
    }
    mounts::refuse_any(dir.path()).map(|()| grace)
}

/// Removes a folder so that a kill cannot leave half of it under its name.
pub(super) fn discard(root: &StateRoot, dir: &SandboxDir) -> Result<()> {
    dir.daemon_dir().end_processes(Duration::ZERO)?;
    // A full disk has no room for a scratch folder until something is gone.
    let scratch = Scratch::new(root).or_else(|_| {
        nsbx_snapshot::remove_tree(&dir.origin())?;
        Scratch::new(root)
    })?;
    files::rename(dir.path(), &scratch.path().join("discarded"))?;
    Scratch::clear(root, scratch.path())
}

pub(crate) fn require_ours(root: &StateRoot, name: &Name) -> Result<SandboxDir> {
    let dir = SandboxDir::named(root, name);
    match dir.state() {
        state if is_ours(state) => Ok(dir),
        state => Err(unusable(root, name, state)),
    }
}

fn is_ours(state: DirState) -> bool {
    matches!(state, DirState::Unfinished | DirState::Finished)
}

/// Why a folder that is not finished cannot be opened.
pub(super) fn unusable(root: &StateRoot, name: &Name, state: DirState) -> Error {
    match state {
        DirState::Foreign => {
            let dir = SandboxDir::named(root, name);
            let message = format!("{} was not made by this nsbx, so it is left alone", dir.path());
            Error::new(ErrorKind::Foreign, message)
                .with_hint("use another name, or move or remove that folder yourself")
        }
        DirState::Unfinished => {
            Error::new(ErrorKind::NotFound, format!("the sandbox {name} is not finished"))
                .with_hint(format!(
                    "wait for its `create`; if that was killed, run `nsbx up {name}`"
                ))
        }
        DirState::Missing | DirState::Finished => {
            let names = match names(root) {
                Ok(names) => names,
                Err(error) => return error,
            };
            let hint = match nearest(name.as_str(), names.iter().map(Name::as_str)) {
                _ if name.as_str() == "live" => {
                    "live is not a sandbox: `nsbx history` shows what it runs, and `nsbx doctor` \
                     checks it"
                        .into()
                }
                Some(similar) => format!("did you mean `{similar}`?"),
                None => format!("`nsbx up {name}` makes it, and `nsbx list` shows the others"),
            };
            Error::new(ErrorKind::NotFound, format!("there is no sandbox called {name}"))
                .with_hint(hint)
        }
    }
}

fn folder_names(root: &StateRoot) -> Result<Vec<String>> {
    let folders = files::entries(root.path())?.into_iter().filter(|path| path.is_dir());
    let names = folders.filter_map(|path| path.file_name().map(str::to_owned));
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}
