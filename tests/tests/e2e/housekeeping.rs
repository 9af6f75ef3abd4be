//! Expiries, removing several sandboxes or one checkpoint, and telling which sandboxes are in use.

use std::fs;

use jiff::Timestamp;
use nsbx_tests::World;
use serde_json::{Value, json};

use crate::dev_world::DevWorld;

#[test]
fn an_expiry_can_be_given_to_dev_extended_and_cleared() {
    let (world, _live) = DevWorld::with_live();
    let expired = || world.json(&["gc", "--dry-run"])["expired"] == json!(["a"]);
    world.nsbx(&["dev", "a", "--ttl", "0s"]).ok();
    world.nsbx(&["dev", "a"]).ok();
    assert!(expired());
    world.nsbx_in(&world.worktree("a"), &["ttl", "2d"]).ok().says("a expires at");
    assert!(!expired());
    assert_eq!(world.json(&["ttl", "a", "never"])["expires_at"], Value::Null);
    world.nsbx(&["ttl", "a", "8"]).exits(2).says("or `never`");

    world.nsbx(&["dev", "a", "--ttl", "0s"]).ok();
    world.nsbx(&["gc"]).ok().says("removed a");
    assert!(world.worktree("a").exists());
}

#[test]
fn gc_leaves_an_expired_sandbox_to_the_run_that_is_using_it() {
    let (world, _live) = World::with_live();
    world.nsbx(&["create", "a", "--ttl", "0s"]).ok();
    world.nsbx(&["run", "a", "--", "nsbx", "gc", "--dry-run"]).ok().says("a run is under way");
    world.nsbx(&["gc"]).ok().says("removed a");
}

#[test]
fn a_json_file_that_is_no_recording_is_not_added_to() {
    let (world, _live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    for text in ["{\n  \"name\": \"app\"\n}\n", "{\"name\": \"app\"}\n"] {
        let file = world.write("package.json", text);
        let record = ["run", "a", "--record", file.as_str(), "api", "/health"];
        world.nsbx(&record).exits(2).says("is not a recording");
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn several_sandboxes_are_destroyed_unless_a_name_is_wrong() {
    let (world, _live) = World::with_live();
    for name in ["a", "b", "c"] {
        world.nsbx(&["create", name]).ok();
    }
    world.nsbx(&["destroy", "a", "typo"]).exits(1).says("no sandbox called typo");
    world.nsbx(&["destroy", "a", "../b"]).exits(3);
    let gone = |name| json!({"name": name, "destroyed": true});
    assert_eq!(world.json(&["destroy", "c", "a", "c"]), json!([gone("c"), gone("a")]));
    assert_eq!(world.json(&["destroy", "b"]), gone("b"));
    assert_eq!(world.json(&["list"]), json!([]));
}

#[test]
fn a_checkpoint_can_be_compared_with_and_deleted() {
    let (world, _live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    world.add_node("a", "before the checkpoint");
    for label in ["one", "torn"] {
        world.nsbx(&["checkpoint", "a", label]).ok();
    }
    let diff = ["diff", "a", "--checkpoint", "one", "--items"];
    assert_eq!(world.nsbx(&diff).ok().stdout.matches("same").count(), 5);
    let added = world.add_node("a", "after it");
    let found = world.json(&diff);
    assert_eq!((&found["counts"]["before"]["nodes"], world.nodes("a")), (&json!(601), 602));
    let items = found["items"]["added"].as_array().unwrap();
    assert_eq!(Vec::from_iter(items.iter().map(|item| &item["id"])), [&json!(added)]);
    world.nsbx(&["diff", "a", "b", "--checkpoint", "one"]).exits(2);

    let saved = world.sandbox_dir("a").join("checkpoints");
    fs::write(saved.join("torn/checkpoint.json"), "{").unwrap();
    for label in ["torn", "one"] {
        world.nsbx(&["checkpoint", "a", label, "--delete"]).ok();
    }
    assert_eq!((fs::read_dir(saved).unwrap().count(), world.nodes("a")), (0, 602));
    world.nsbx(&diff).exits(1).says("no checkpoint called one");
    world.nsbx(&["checkpoint", "a", "one", "--delete"]).exits(1).says("no checkpoint called one");
    world.nsbx(&["checkpoint", "a", "origin", "--delete"]).exits(3).says("is the snapshot");
}

#[test]
fn list_shows_the_daemon_and_a_last_use_that_looking_does_not_move() {
    let (world, _live) = DevWorld::with_live();
    world.nsbx(&["dev", "a"]).ok();
    assert_eq!(world.json(&["list"])[0]["daemon"], "engram");
    let last_use = || -> Timestamp {
        world.json(&["list"])[0]["last_used_at"].as_str().unwrap().parse().unwrap()
    };
    for (command, is_use) in [
        (&["run", "a", "true"][..], true),
        (&["status", "a"], false),
        (&["reset", "a"], true),
        (&["gc"], false),
        (&["dev-env", "a"], true),
    ] {
        let before = last_use();
        world.nsbx(command).ok();
        assert_eq!(last_use() > before, is_use, "{command:?}");
    }
}

#[test]
fn a_checkpoint_that_an_edited_profile_takes_for_live_is_not_deleted() {
    let (mut world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    world.nsbx(&["checkpoint", "a", "one"]).ok();
    let store = world.sandbox_dir("a").join("checkpoints/one/data");
    world.extend_profile(&format!("live.data_dir = {store:?}"));
    world.nsbx(&["checkpoint", "a", "one", "--delete"]).exits(3).says("live store");
    assert!(store.exists());
}
