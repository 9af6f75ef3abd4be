//! The Makefile's targets, with real make.

use camino::Utf8Path;
use nsbx_tests::{Outcome, Run, repository};

use crate::dev_world::{DevWorld, set_greeting};

fn make_in(world: &DevWorld, dir: &Utf8Path, args: &[&str]) -> Outcome {
    let mut make = world.program("make");
    if dir != repository() {
        make.arg("-f").arg(repository().join("Makefile"));
    }
    make.env("NSBX", "nsbx").env("NAME", "from-the-environment").current_dir(dir).args(args).run()
}

#[test]
#[ignore = "slow: it compiles and validates several times"]
fn the_loop_runs_from_the_checkout_and_from_the_worktree() {
    let (world, _live) = DevWorld::with_live();
    let make = |args: &[&str]| make_in(&world, repository(), args);
    make(&["dev", "NAME=a"]).ok().says("wt/a").says("make -f");
    assert_eq!(make(&["run", "NAME=a"]).ok().json()["node_count"], 600);
    let tree = world.worktree("a");
    set_greeting(&tree, "first");
    assert_eq!(make(&["bt", "NAME=a", "API=/api/version"]).ok().json()["greeting"], "first");
    make(&["status"]).ok().says("running");
    make(&["status", "NAME=a"]).ok().says("+dirty");

    set_greeting(&tree, "second");
    make_in(&world, &tree, &["build"]).ok();
    make_in(&world, &tree, &["run", "API=/api/version"]).ok().says("second");
    make_in(&world, &tree, &["test"]).ok().says("PASS");

    make(&["destroy", "NAME=a"]).exits(2).says("would lose work");
    make(&["destroy", "NAME=a", "ARGS=--force --delete-branch"]).ok();
    assert!(world.branches() == "main" && !tree.exists() && !world.sandbox_dir("a").exists());
    make(&["dev", "NAME=b", "ARGS=--no-engram --prefix mine/"]).ok().says("mine/b");
}

#[test]
fn values_stay_text() {
    let world = DevWorld::new();
    world.write("my bin/words", "#!/bin/sh\nprintf '[%s]' \"$@\"\n");
    world.sh(world.dir(), "chmod +x 'my bin/words'");
    let (name, api) = ("a b'c", "/s?q=$(error x)&n=`id`;#,\"");
    let values = [format!("NAME={name}"), format!("API={api}"), "ARGS=--json * $HOME;".into()];
    let args = ["run", "NSBX=my bin/words", &values[0], &values[1], &values[2]];
    let words = make_in(&world, world.dir(), &args).ok().stdout;
    assert_eq!(words, format!("[run][{name}][api][{api}][--json][*][$HOME;]"));
}

#[test]
fn a_missing_name_is_explained() {
    let world = DevWorld::new();
    let make = |args: &[&str]| make_in(&world, repository(), args);
    make(&[]).ok().says("make bt NAME=x");
    make(&["test"]).exits(2).says("cargo test --workspace");
    for target in ["dev", "destroy"] {
        make(&[target]).exits(2).says(&format!("make {target} NAME="));
    }
}
