//! The refusals that keep a sandbox off live's ports and out of its folders.

use camino::Utf8Path;

use crate::dev::live_or_presumed;
use crate::live::{ALWAYS_PROTECTED_PORTS, Protected};
use crate::{Error, ErrorKind, Nsbx, Profile, Result, paths};

impl Nsbx {
    /// Live's places under the chosen profile and the built-in one, as far as they can be read. It
    /// is for when there is no sandbox to say where live is.
    #[doc(hidden)]
    pub fn protected(&self) -> Protected {
        let mut protected = Protected::default();
        for profile in [self.profile(), Profile::built_in(self.settings())].iter().flatten() {
            if let Ok(live) = live_or_presumed(profile, self.settings()) {
                protected.absorb(live.protected);
            }
        }
        protected
    }
}

impl Protected {
    /// Whether `port` belongs to live.
    pub fn has_port(&self, port: u16) -> bool {
        ALWAYS_PROTECTED_PORTS.contains(&port) || self.ports.contains(&port)
    }

    /// Refuses a port that belongs to live.
    pub(crate) fn refuse_port(&self, port: u16) -> Result<()> {
        if !self.has_port(port) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::ProtectedPort, format!("port {port} belongs to live"))
            .with_hint("choose another port, or leave out --port to get a free one"))
    }

    /// Refuses a folder that resolves to, into or over live's store, or into its other files.
    pub fn refuse_folder(&self, what: &str, folder: &Utf8Path) -> Result<()> {
        let store = self.stores.iter().find(|store| paths::overlap(folder, store));
        let clash = match (store, self.paths.iter().find(|path| paths::is_within(folder, path))) {
            (Some(store), _) => format!("overlaps the live store {store}"),
            (None, Some(path)) => format!("is inside {path}, which belongs to live"),
            (None, None) => return Ok(()),
        };
        Err(Error::new(ErrorKind::ProtectedPath, format!("{what} {folder} {clash}")).with_hint(
            "keep it apart from live, and check for links; NSBX_ROOT moves the sandboxes",
        ))
    }

    /// Refuses to remove a folder on which live depends.
    pub(crate) fn refuse_removal(&self, what: &str, folder: &Utf8Path) -> Result<()> {
        self.refuse_folder(what, folder)?;
        let Some(path) = self.paths.iter().find(|path| paths::is_within(path, folder)) else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::ProtectedPath, format!("live uses {path}, which is in {what}"))
            .with_hint("first move that file out, and point live at its new place"))
    }
}
