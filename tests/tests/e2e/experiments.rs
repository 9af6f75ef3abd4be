//! `checkpoint`, `reset`, `create --from`, `diff`, `--ttl` and `gc`.

use std::fs;

use nsbx_snapshot::Inventory;
use nsbx_standin::KEYSTONES;
use nsbx_tests::{World, processes, standin};
use serde_json::json;

fn files(world: &World, name: &str) -> Inventory {
    Inventory::of(&world.sandbox_dir(name).join("data"), &()).unwrap()
}

#[test]
fn reset_restores_exactly_the_saved_files_without_reading_live() {
    let (world, mut live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let (origin, pid) = (files(&world, "a"), world.pid("a"));
    world.add_node("a", "an experiment");
    assert_eq!(world.json(&["checkpoint", "a", "one"])["counts"]["nodes"], 601);
    assert_eq!(world.pid("a"), pid, "the daemon goes on serving");
    let one = files(&world, "a");
    world.add_node("a", "an experiment");
    fs::write(world.sandbox_dir("a").join("data/stale.wal"), "x").unwrap();
    live.stop();
    fs::remove_dir_all(live.data_dir()).unwrap();

    world.nsbx(&["reset", "a", "--to", "one"]).ok();
    assert_eq!((files(&world, "a"), world.nodes("a")), (one, 601));
    world.nsbx(&["reset", "a"]).ok();
    assert_eq!((files(&world, "a"), world.nodes("a")), (origin, 600));
    world.nsbx(&["checkpoint", "a", "one"]).exits(1).says("already has");
    world.nsbx(&["reset", "a", "--to", "two"]).exits(1).says("origin, one");
}

#[test]
fn a_checkpoint_holds_what_the_daemon_had_not_yet_saved() {
    let (world, _live) = World::with_live();
    world.create_faulty("a", "acks-without-logging");
    world.add_node("a", "an experiment");
    world.nsbx(&["checkpoint", "a", "one"]).ok();
    world.add_node("a", "an experiment");
    world.nsbx(&["reset", "a", "--to", "one"]).ok();
    assert_eq!(world.nodes("a"), 601);
}

#[test]
fn a_reset_that_is_killed_leaves_the_old_data_or_the_new() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let (origin, marker) = (files(&world, "a"), world.sandbox_dir("a").join("data/marker"));
    let mut outcomes = Vec::new();
    for step in 1.. {
        world.nsbx(&["reset", "a"]).ok();
        world.add_node("a", "an experiment");
        fs::write(&marker, "").unwrap();
        if !world.nsbx_with_fault("kill", step, &["reset", "a"]).mentions("fault at") {
            break;
        }
        world.nsbx(&["up", "a"]).ok().never_says("warning");
        let is_old = marker.exists();
        assert!(
            if is_old { world.nodes("a") == 601 } else { files(&world, "a") == origin },
            "step {step}"
        );
        outcomes.push(is_old);
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_checkpoint_that_has_lost_something_is_not_restored() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    world.nsbx(&["create", "b", "--from", "a"]).ok();
    world.nsbx(&["checkpoint", "b", "one"]).ok();
    world.add_node("b", "an experiment");
    let saved = |label| world.sandbox_dir("b").join(format!("checkpoints/{label}/data"));
    fs::write(saved("one").join("engram.egm"), "cut short").unwrap();
    fs::remove_file(saved("fork").join("engram.wal")).unwrap();
    for label in ["one", "fork"] {
        world.nsbx(&["reset", "b", "--to", label]).exits(1).says("was saved with");
        assert_eq!(world.nodes("b"), 601);
    }
}

#[test]
fn a_snapshot_that_was_tampered_with_is_not_restored() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    world.add_node("a", "an experiment");
    let log = world.sandbox_dir("a").join("origin/engram.wal");
    let bytes = fs::read(&log).unwrap();
    fs::write(&log, "junk").unwrap();
    world.nsbx(&["reset", "a"]).exits(1).says("engram.wal is no longer as it was");
    assert_eq!(world.nodes("a"), 601);
    fs::write(&log, bytes).unwrap();
    world.nsbx(&["reset", "a"]).ok();
}

#[test]
fn a_fork_has_its_parents_data_and_outlives_it() {
    let (world, mut live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    world.add_node("a", "an experiment");
    live.stop();
    fs::remove_dir_all(live.data_dir()).unwrap();

    assert_eq!(world.json(&["create", "b", "--from", "a"])["parent"], "a");
    world.add_node("b", "an experiment");
    assert_eq!((world.nodes("a"), world.nodes("b")), (601, 602));
    world.nsbx(&["destroy", "a"]).ok();
    world.nsbx(&["reset", "b"]).ok();
    assert_eq!(world.nodes("b"), 601);

    world.nsbx(&["down", "b"]).ok();
    let candidate = standin().binary_of_edition("2");
    world.nsbx(&["create", "c", "--from", "b", "--binary", candidate.as_str()]).ok();
    assert_eq!(world.nodes("c"), 601);
    world.nsbx(&["reset", "c", "--to", "origin"]).ok();
    assert_eq!(world.nodes("c"), 600);
}

#[test]
fn diff_shows_counts_probes_keystones_binary_and_files() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    assert_eq!(world.nsbx(&["diff", "a"]).ok().stdout.matches("same").count(), 4);

    let changed = standin().binary(&["search-reranked", "alters-keystone"]);
    world.nsbx(&["create", "b", "--binary", changed.as_str()]).ok();
    world.add_node("b", "an experiment");
    world.nsbx(&["down", "b"]).ok();
    for args in [&["diff", "b"][..], &["diff", "b", "a"]] {
        let keystone = format!("{}: changed", KEYSTONES[0]);
        world
            .nsbx(args)
            .ok()
            .says("601 nodes (+1)")
            .says("memory: -")
            .says(&keystone)
            .says(", not ")
            .says("engram.egm: changed");
    }
    assert_eq!(world.json(&["status", "b"])["state"], "stopped");
}

#[test]
fn gc_removes_only_what_has_expired() {
    let (world, _live) = World::with_live();
    world.nsbx(&["create", "brief", "--ttl", "0s"]).ok();
    world.nsbx(&["create", "later", "--ttl", "2d"]).ok();
    world.nsbx(&["create", "kept", "--from", "brief"]).ok();
    world.nsbx(&["create", "x", "--ttl", "8"]).exits(2).says("such as 90m");
    let (pid, backup) =
        (world.pid("brief"), world.write("home/.neuron/backups/promote-brief-1/x", ""));

    assert_eq!(world.json(&["gc", "--dry-run"])["expired"], json!(["brief"]));
    assert!(processes::is_alive(pid));
    assert_eq!(world.json(&["gc"])["expired"], json!(["brief"]));
    let names: Vec<_> =
        world.json(&["list"]).as_array().unwrap().iter().map(|s| s["name"].clone()).collect();
    assert_eq!(names, ["kept", "later"]);
    assert!(!processes::is_alive(pid) && backup.exists());
}
