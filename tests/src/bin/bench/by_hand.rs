//! A clone made by hand, step by step, as the baselines for `create` do it.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::remove_tree;
use nsbx_tests::{Run, World};

use crate::bare::Bare;
use crate::measure::{time, time_settled};

pub(crate) const OPENSSL: &str = "openssl dgst -sha256";

/// Each step gives its time in milliseconds. Dropping this removes the clone.
pub(crate) struct ByHand<'a> {
    world: &'a World,
    dir: Utf8PathBuf,
    pub(crate) copy: f64,
}

impl<'a> ByHand<'a> {
    /// `make` fills the folder that it is given.
    pub(crate) fn made_by(world: &'a World, make: impl FnOnce(&Utf8Path)) -> Self {
        let dir = world.dir().join("by-hand");
        let (copy, ()) = time_settled(|| make(&dir));
        Self { world, dir, copy }
    }

    pub(crate) fn copy_of(world: &'a World, store: &Utf8Path) -> Self {
        Self::made_by(world, |dir| {
            drop(world.program("cp").arg("-a").args([store, dir]).run().ok())
        })
    }

    pub(crate) fn hash(&self, command: &str) -> f64 {
        let mut find = self.world.program("find");
        find.arg(&self.dir)
            .args(["-type", "f", "-exec"])
            .args(command.split(' '))
            .args(["{}", "+"]);
        time(|| find.run().ok()).0
    }

    pub(crate) fn boot(&self, start: impl FnOnce(&Utf8Path) -> Bare) -> f64 {
        time(|| start(&self.dir)).0
    }

    /// Copy, hash and boot.
    pub(crate) fn in_all(self, start: impl FnOnce(&Utf8Path) -> Bare) -> f64 {
        self.copy + self.hash(OPENSSL) + self.boot(start)
    }
}

impl Drop for ByHand<'_> {
    fn drop(&mut self) {
        remove_tree(&self.dir).unwrap();
    }
}
