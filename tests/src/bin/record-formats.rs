//! Prints an archive of every kind of file that this build stores.
//!
//! When a `format` number rises, save the output as a new file in `tests/fixtures/`. The files that
//! are there already stand for what users have on their disks, and never change.

#![allow(clippy::print_stdout, clippy::unwrap_used, reason = "it is a generator")]

use std::fs;

use nsbx_tests::{APPROVE, Paused, Production, World, archive, set_mode};

fn main() {
    let mut world = World::new();
    world.set("NSBX_WATCH_SECS", "0.1");
    world.extend_profile("checks.skip.retrieval-parity = 'the store is too small to rank'");
    let (live, launchd) = (world.live().scale(archive::SCALE).lay_out(), world.launchd());
    let (repo, candidate) =
        (archive::surroundings(&world), live.binary().with_file_name("candidate"));
    fs::remove_file(live.binary()).unwrap();
    for (path, text) in [(live.binary(), ""), (&candidate, "# the next version\n")] {
        fs::write(path, [archive::LAUNCHER, text].concat()).unwrap();
        set_mode(path, 0o755);
    }
    launchd.bootstrap(&live);

    for args in [
        &["dev", "next", "--repo", repo.as_str(), "--worktree", "~/tree"][..],
        &["build", "next", "--binary", candidate.as_str()],
        &["run", "next", "api", "/api/nodes", r#"{"content": "in the checkpoint"}"#],
        &["checkpoint", "next", "one"],
        &["run", "next", "api", "/api/nodes", r#"{"content": "after the checkpoint"}"#],
        &["run", "next", "echo", "an experiment"],
        &["validate", "next"],
        &["promote", "next", APPROVE],
    ] {
        world.nsbx(args).ok();
    }

    // A rollback that dies with its watcher leaves an open journal.
    let prod = Production { plist: Vec::new(), launchd, live, world };
    let stop = prod.step_number(&["rollback"], "stopping live");
    let paused = Paused::at(&prod.world, stop, &["rollback", APPROVE]).unwrap();
    prod.kill_with_watcher(paused);

    let port = prod.world.library().open("next").unwrap().port();
    println!("{:#}", archive::pack(&prod.world, &prod.live, port));
}
