//! A world with an El repository, for the tests of `build`, `dev` and the Makefile.

use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_standin::Live;
use nsbx_tests::{Outcome, Run, World, standin};
use serde_json::Value;

/// The built-in recipe without libcurl, which may not be installed, and without the optimiser.
pub(crate) const QUICK_RECIPE: &str = "[build]\ncflags = [\"-std=c11\"]\nlibs = [\"-lpthread\"]\n";
pub(crate) const STOCK_GREETING: &str = "Hello from the stand-in";
pub(crate) const SERVER: &str = "engram/src/server.el";

pub(crate) struct DevWorld {
    pub(crate) world: World,
    pub(crate) repo: Utf8PathBuf,
}

impl DevWorld {
    /// With no live daemon.
    pub(crate) fn new() -> Self {
        let mut world = World::new();
        let repo = standin().el_repo(world.dir().join("el"));
        world.extend_profile(QUICK_RECIPE);
        world.set("EL_REPO", &repo);
        world.set("NSBX_DEV_WT_ROOT", world.dir().join("work trees"));
        world.set("GIT_CONFIG_NOSYSTEM", "1");
        Self { world, repo }
    }

    pub(crate) fn with_live() -> (Self, Live) {
        let this = Self::new();
        let live = this.live().start();
        (this, live)
    }

    pub(crate) fn worktree(&self, name: &str) -> Utf8PathBuf {
        self.dir().join("work trees").join(name)
    }

    /// Makes a dev worktree with no sandbox.
    #[track_caller]
    pub(crate) fn bare_worktree(&self, name: &str) -> Utf8PathBuf {
        self.nsbx(&["dev", name, "--no-engram"]).ok();
        self.worktree(name)
    }

    pub(crate) fn nsbx_in(&self, dir: &Utf8Path, args: &[&str]) -> Outcome {
        self.command(args).current_dir(dir).run()
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, dir: &Utf8Path, script: &str) -> String {
        let outcome = self.program("sh").args(["-ec", script]).current_dir(dir).run();
        outcome.ok().stdout.trim_end().to_owned()
    }

    pub(crate) fn branches(&self) -> String {
        self.sh(&self.repo, "git branch --format='%(refname:short)'").replace('\n', " ")
    }

    #[track_caller]
    pub(crate) fn greeting(&self, name: &str) -> Value {
        self.api(name, &["/api/version"])["greeting"].clone()
    }

    pub(crate) fn manifest(&self, name: &str) -> Value {
        self.stored(name, "manifest.json")
    }
}

impl std::ops::Deref for DevWorld {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// Rewrites the El program in `tree` to answer `/api/version` with `greeting`.
pub(crate) fn set_greeting(tree: &Utf8Path, greeting: &str) {
    let program = format!("let greeting = \"{greeting}\"\nroute \"/api/version\" greeting\n");
    fs::write(tree.join(SERVER), program).unwrap();
}
