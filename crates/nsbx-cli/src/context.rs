//! What every command is given.

use std::ffi::OsString;
use std::sync::Arc;

use nsbx_core::{Error, ErrorKind, Nsbx, Observer, Result, Sandbox, Settings};

use crate::args::Global;
use crate::console::Console;

pub(crate) struct Context<'a> {
    pub(crate) nsbx: Nsbx,
    pub(crate) console: &'a Console,
    pub(crate) global: &'a Global,
    /// The command line as it was typed.
    pub(crate) words: Vec<OsString>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        global: &'a Global,
        words: Vec<OsString>,
        console: &'a Console,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let mut settings = Settings::from_env()?;
        settings.fence = !global.no_fence;
        if let Some(profile) = &global.profile {
            settings.profile = Some(settings.path(profile));
        }
        Ok(Self { nsbx: Nsbx::new(settings).with_observer(observer), console, global, words })
    }

    /// The sandbox of this name, or else the one that the surroundings imply.
    pub(crate) fn sandbox(&self, name: Option<&str>) -> Result<Sandbox> {
        if let Some(name) = name {
            return self.nsbx.open(name);
        }
        let implied = self.nsbx.implied_name()?.ok_or_else(|| {
            Error::new(ErrorKind::Usage, "no sandbox was named")
                .with_hint("name one (`nsbx list` shows them), or run this inside a dev worktree")
        })?;
        self.nsbx.open(implied.as_str())
    }
}
