//! A sandbox that lasts as long as a value.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use crate::{CreateOptions, Nsbx, Result, Sandbox, token};

/// A killed owner drops nothing, so an expiry lets `gc` do it instead.
const FALLBACK_TTL: Duration = Duration::from_secs(24 * 60 * 60);

/// A [`Sandbox`] that is destroyed on drop, as a test wants.
#[derive(Debug)]
pub struct TempSandbox(Sandbox);

impl Nsbx {
    /// Makes a sandbox with a name of its own, which is destroyed when the result is dropped.
    pub fn temporary(&self, options: &CreateOptions) -> Result<TempSandbox> {
        let options = CreateOptions { ttl: options.ttl.or(Some(FALLBACK_TTL)), ..options.clone() };
        self.create(&format!("tmp-{}", &token::fresh()?[..8]), &options).map(TempSandbox)
    }
}

impl Deref for TempSandbox {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl DerefMut for TempSandbox {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.0
    }
}

impl Drop for TempSandbox {
    fn drop(&mut self) {
        let (nsbx, name) = (self.0.nsbx.uninterruptible(), self.0.name());
        if let Err(error) = nsbx.destroy(name.as_str()) {
            nsbx.reporter().warn(&format!("cannot remove {name}: {}", error.describe()));
        }
    }
}
