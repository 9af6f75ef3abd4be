//! A throwaway home folder for each test.

use camino::Utf8Path;
use nsbx_standin::{Live, LiveBuilder, Standin};
use tempfile::TempDir;

pub(crate) fn standin() -> Standin {
    Standin::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/standin"))
}

pub(crate) struct Home(TempDir);

impl Home {
    pub(crate) fn new() -> Self {
        Self(TempDir::with_prefix("a home é ").unwrap())
    }

    pub(crate) fn path(&self) -> &Utf8Path {
        self.0.path().try_into().unwrap()
    }

    pub(crate) fn live(&self) -> LiveBuilder {
        Live::builder(&standin(), self.path())
    }
}
