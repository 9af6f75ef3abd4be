//! Removing expired sandboxes, and what killed commands left behind.

use camino::Utf8PathBuf;
use serde::Serialize;

use crate::scratch::Scratch;
use crate::{Name, Nsbx, Result};

/// How to collect. The default removes all that [`Nsbx::gc`] finds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GcOptions {
    /// Remove nothing, and only report what would go.
    pub dry_run: bool,
}

/// What [`Nsbx::gc`] removed, or would remove.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Collected {
    /// Sandboxes past their expiry.
    pub expired: Vec<Name>,
    /// Half-made sandboxes and scratch folders whose owners have died.
    pub leftovers: Vec<Utf8PathBuf>,
}

impl Nsbx {
    /// Removes leftovers and expired sandboxes: never a worktree, a backup, a sandbox with no
    /// expiry, or one that another command is working on.
    pub fn gc(&self, options: &GcOptions) -> Result<Collected> {
        let GcOptions { dry_run } = *options;
        let mut collected = Collected { leftovers: self.leftovers(dry_run)?, expired: Vec::new() };
        for name in self.names()? {
            let Some(lock) = self.try_lock(name.as_str())? else { continue };
            if !self.open(name.as_str()).is_ok_and(|sandbox| sandbox.is_expired()) {
                continue;
            }
            match if dry_run { Ok(()) } else { self.destroy_locked(&name, &lock) } {
                Ok(()) => collected.expired.push(name),
                Err(error) if error.kind().is_refusal() => {
                    self.reporter().warn(&format!("kept {name}: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(collected)
    }

    /// Clears what killed commands left. Failing to is no reason to fail the command at hand.
    #[doc(hidden)]
    pub fn sweep(&self) {
        if let Err(error) = self.leftovers(false) {
            self.reporter().warn(&format!("cannot clear a leftover: {}", error.describe()));
        }
    }

    fn leftovers(&self, dry_run: bool) -> Result<Vec<Utf8PathBuf>> {
        let mut found = Vec::new();
        for name in self.names()? {
            let layout = self.layout(&name);
            let lock = if layout.is_unfinished() { self.try_lock(name.as_str())? } else { None };
            // Its `create` may have finished just before we got the lock.
            if lock.is_some() && layout.is_unfinished() {
                if !dry_run {
                    self.discard(&layout)?;
                }
                found.push(layout.dir().to_owned());
            }
        }
        for (dir, _lock) in Scratch::abandoned(self)? {
            if !dry_run {
                Scratch::clear(&dir)?;
            }
            found.push(dir);
        }
        Ok(found)
    }
}
