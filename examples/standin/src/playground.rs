//! What the demo and the tutorial find in their home folder.

use std::fs;

use camino::Utf8Path;

use crate::programs::copy;
use crate::{Launchd, Live, Standin};

const PROFILE: &str = r#"extends = "engram"
build.libs = ["-lpthread"]  # the stand-in needs no libcurl
launch.unset = ["STANDIN_IS_LIVE"]  # how a build tells that it is in production
dev.repo = "~/el"
dev.worktree_root = "~/el-worktrees"
"#;

/// Starts a stand-in as live. Beside it go `~/profile.toml`, its source in `~/el`, and three builds in
/// `~/builds`: `v2` damages one node, `v3` is sound, and `v4` boots empty in production alone.
pub fn playground(standin: &Standin, home: &Utf8Path, launchd: &Launchd) -> Live {
    let live = Live::builder(standin, home).lay_out();
    launchd.bootstrap(&live);
    standin.el_repo(home.join("el"));
    fs::write(home.join("profile.toml"), PROFILE).expect("cannot write the profile");
    fs::create_dir(home.join("builds")).expect("cannot create ~/builds");
    for (name, build) in [
        ("v2", standin.binary(&["corrupts-one-node"])),
        ("v3", standin.binary_of_edition("v3")),
        ("v4", standin.binary_failing_only_live(&["boots-empty"])),
    ] {
        copy(&build, &home.join("builds").join(name));
    }
    live
}
