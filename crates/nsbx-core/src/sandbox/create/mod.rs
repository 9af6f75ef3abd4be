//! Making a sandbox, from live or from another sandbox.

pub(super) mod from_live;
mod from_sandbox;
mod unfinished;

use std::time::Duration;

use nsbx_build::Source;

pub(super) use self::unfinished::Unfinished;
use crate::base::{Error, ErrorKind, Name, Result, StateRoot};
use crate::live::{Live, Protected};
use crate::profile::Profile;
use crate::sandbox::{
    DirState, Isolation, Runtime, Sandbox, SandboxDir, binary, gc, links, registry, space,
};

/// A sandbox holds the snapshot and its daemon's data. One that has a parent also holds its start.
pub(crate) const COPIES: u64 = 2;

/// How to make a sandbox. The default is live's binary on a snapshot of live, on a free port.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CreateOptions {
    /// The port to use.
    pub port: Option<u16>,
    /// The binary to run in place of live's, or of the parent's.
    pub runtime: Option<Runtime>,
    /// The parent of the new sandbox. Live is then not read.
    pub from: Option<String>,
    /// The sandbox that it is to call, in place of that sandbox's live.
    pub link: Option<String>,
    /// How long until [`Nsbx::gc`](crate::Nsbx::gc) may remove it.
    pub ttl: Option<Duration>,
    /// What [`Sandbox::build`] compiles by default, if `runtime` is not built from source.
    pub build_from: Option<Source>,
}

impl CreateOptions {
    /// Refuses what is wrong whatever live looks like, and makes paths absolute.
    fn checked(&self, root: &StateRoot) -> Result<Self> {
        self.port.iter().try_for_each(|port| Protected::default().refuse_port(*port))?;
        let runtime = self.runtime.as_ref().map(|r| r.checked(root.settings())).transpose()?;
        let given = self.build_from.as_ref().map(|s| binary::absolute(s, root.settings()));
        let build_from = runtime.as_ref().and_then(Runtime::source).or(given);
        Ok(Self { runtime, build_from, ..self.clone() })
    }
}

pub(crate) fn create(root: &StateRoot, name: &str, options: &CreateOptions) -> Result<Sandbox> {
    let name = Name::new(name)?;
    create_if_missing(root, &name, options)?.ok_or_else(|| {
        Error::new(ErrorKind::AlreadyExists, format!("{name} already exists"))
            .with_hint(format!("`nsbx up {name}` starts it; `nsbx destroy {name}` frees the name"))
    })
}

pub(crate) fn up(root: &StateRoot, name: &str) -> Result<Sandbox> {
    let name = Name::new(name)?;
    if let Some(created) = create_if_missing(root, &name, &CreateOptions::default())? {
        return Ok(created);
    }
    let mut sandbox = registry::open(root, &name)?;
    sandbox.start()?;
    Ok(sandbox)
}

fn create_if_missing(
    root: &StateRoot,
    name: &Name,
    options: &CreateOptions,
) -> Result<Option<Sandbox>> {
    let options = options.checked(root)?;
    if exists(root, name)? {
        gc::sweep(root);
        return Ok(None);
    }
    // The guards come before the first write under the state root, a lock file included.
    let parent = options.from.as_ref().map(|from| registry::open(root, &Name::new(from)?));
    let mut parent = parent.transpose()?;
    let target =
        options.link.as_ref().map(|link| registry::open(root, &Name::new(link)?)).transpose()?;
    let mut isolation = match &parent {
        Some(parent) => parent.isolation()?,
        None => {
            let profile = Profile::chosen(root.settings())?;
            Isolation::new(root, profile.clone(), Live::discover(&profile, root.settings())?)?
        }
    };
    isolation.link = target.as_ref().map(links::to).or(isolation.link);
    options.port.iter().try_for_each(|port| isolation.live.protected.refuse_port(*port))?;
    if parent.is_none() {
        isolation.live.require_files(&isolation.profile.spec().live)?;
    }

    gc::sweep(root);
    let _lock = registry::lock(root, name)?;
    if exists(root, name)? {
        return Ok(None);
    }
    let _parent_lock = parent.as_mut().map(Sandbox::lock).transpose()?;
    match &parent {
        Some(parent) => parent.require_room_for_forks(COPIES + 1, "a sandbox")?,
        None => require_room(&isolation, "a sandbox")?,
    }
    let unfinished = Unfinished::begin(isolation, name, &options)?;
    let manifest = match &parent {
        Some(parent) => from_sandbox::create(unfinished, parent, name, &options)?,
        None => from_live::create(unfinished, name, &options)?,
    };
    Sandbox::load_with(root, name.clone(), |_| Ok(manifest)).map(Some)
}

pub(super) fn require_room(isolation: &Isolation, purpose: &str) -> Result<()> {
    let Live { data_dir, binary, .. } = &isolation.live;
    space::require(isolation, purpose, COPIES, &[data_dir], &[binary, binary])
}

fn exists(root: &StateRoot, name: &Name) -> Result<bool> {
    match SandboxDir::named(root, name).state() {
        DirState::Finished => Ok(true),
        DirState::Missing | DirState::Unfinished => Ok(false),
        DirState::Foreign => Err(registry::unusable(root, name, DirState::Foreign)),
    }
}
