//! Removing expired sandboxes, and what killed commands left behind.

use std::time::Duration;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use serde::Serialize;

use crate::base::{Name, Result, StateRoot};
use crate::sandbox::{DirState, Sandbox, SandboxDir, Scratch, last_use, registry};

/// How to collect. The default removes all that [`Nsbx::gc`](crate::Nsbx::gc) finds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GcOptions {
    /// Remove nothing, and only report what would go.
    pub dry_run: bool,
}

/// What [`Nsbx::gc`](crate::Nsbx::gc) removed, or would remove.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Collected {
    /// Sandboxes past their expiry.
    pub expired: Vec<Name>,
    /// Sandboxes whose adopted worktrees have gone.
    pub orphaned: Vec<Name>,
    /// Half-made sandboxes and scratch folders whose owners have died.
    pub leftovers: Vec<Utf8PathBuf>,
}

pub(crate) fn collect(root: &StateRoot, options: &GcOptions) -> Result<Collected> {
    let GcOptions { dry_run } = *options;
    let mut collected = Collected { leftovers: leftovers(root, dry_run)?, ..Collected::default() };
    for name in registry::names(root)? {
        let Some(lock) = root.try_lock(name.as_str())? else { continue };
        if !registry::open(root, &name).is_ok_and(|sandbox| is_expired(&sandbox))
            || last_use::keeps_for_a_run(root, &name)
        {
            continue;
        }
        match if dry_run { Ok(()) } else { registry::destroy_locked(root, &name, &lock) } {
            Ok(()) => collected.expired.push(name),
            Err(error) if error.kind().is_refusal() => {
                root.reporter().warn(&format!("kept {name}: {error}"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(collected)
}

pub(crate) fn sweep(root: &StateRoot) {
    if let Err(error) = leftovers(root, false) {
        root.reporter().warn(&format!("cannot clear a leftover: {}", error.describe()));
    }
}

pub(super) fn expiry_after(ttl: Option<Duration>) -> Option<Timestamp> {
    ttl.map(|ttl| Timestamp::now().checked_add(ttl).unwrap_or(Timestamp::MAX))
}

fn is_expired(sandbox: &Sandbox) -> bool {
    sandbox.manifest().expires_at.is_some_and(|expiry| expiry <= Timestamp::now())
}

fn leftovers(root: &StateRoot, dry_run: bool) -> Result<Vec<Utf8PathBuf>> {
    let mut found = Vec::new();
    for name in registry::names(root)? {
        let dir = SandboxDir::named(root, &name);
        let is_unfinished = || dir.state() == DirState::Unfinished;
        let lock = if is_unfinished() { root.try_lock(name.as_str())? } else { None };
        // Its `create` may have finished just before we got the lock.
        if lock.is_some() && is_unfinished() {
            if !dry_run {
                registry::discard(root, &dir)?;
            }
            found.push(dir.path().to_owned());
        }
    }
    // A job whose manager is out of reach must not keep the other folders from going.
    let mut cleared = Ok(());
    for (dir, _lock) in Scratch::abandoned(root)? {
        if !dry_run {
            cleared = cleared.and(Scratch::clear(root, &dir));
        }
        found.push(dir);
    }
    cleared.map(|()| found)
}
