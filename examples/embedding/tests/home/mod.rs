//! A home folder with a stand-in as live. Beside a real daemon, `Settings::from_env()` replaces it.

#![allow(clippy::unwrap_used, reason = "test support")]

use nsbx_core::{Nsbx, Settings};
use nsbx_standin::{Live, Scale, Standin};
use tempfile::TempDir;

const TARGET_TMP: &str = env!("CARGO_TARGET_TMPDIR");

pub(crate) struct Home {
    pub(crate) live: Live,
    _dir: TempDir,
}

pub(crate) fn standin() -> Standin {
    Standin::new(format!("{TARGET_TMP}/standin"))
}

impl Home {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir_in(TARGET_TMP).unwrap();
        let live = Live::builder(&standin(), dir.path().to_str().unwrap()).scale(Scale::TINY);
        Self { live: live.start(), _dir: dir }
    }

    pub(crate) fn vars(&self) -> [(&str, &str); 3] {
        [("HOME", self.live.home().as_str()), ("NSBX_PORT_BASE", "0"), ("NSBX_LOAD_SECS", "1")]
    }

    pub(crate) fn nsbx(&self) -> Nsbx {
        Nsbx::new(Settings::from_vars(self.vars(), self.live.home()).unwrap())
    }
}
