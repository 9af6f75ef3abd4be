//! `refresh`: what it replaces and keeps, and that it is all or nothing.

use std::fs;
use std::sync::{Arc, Mutex};

use nsbx_core::{Event, Observer, files};
use nsbx_tests::{Paused, Production, World, standin};
use serde_json::{Value, json};

#[derive(Default)]
struct Steps(Mutex<Vec<String>>);

impl Observer for Steps {
    fn event(&self, event: &Event<'_>) {
        if let Event::Step(step) = event {
            self.0.lock().unwrap().push(step.to_string());
        }
    }
}

fn labels(world: &World, name: &str) -> Vec<String> {
    let saved = world.library().open(name).unwrap().checkpoints().unwrap();
    saved.iter().map(|checkpoint| checkpoint.label.to_string()).collect()
}

fn nodes_at(world: &World, name: &str, label: &str) -> u64 {
    world.nsbx(&["reset", name, "--to", label]).ok();
    world.nodes(name)
}

/// The counts of its data and its baseline, and its validation.
fn standing(world: &World, name: &str) -> Value {
    let baseline = &world.stored(name, "manifest.json")["live_counts"]["nodes"];
    assert_eq!(world.json(&["diff", name])["counts"]["before"]["nodes"], *baseline);
    json!([world.nodes(name), baseline, world.json(&["status", name])["validation"]])
}

#[track_caller]
fn assert_no_leftovers(world: &World, name: &str) {
    assert_eq!(files::entries(&world.root().join(".nsbx-scratch")).unwrap(), [""; 0]);
    assert!(!world.sandbox_dir(name).join(".refresh").exists());
}

#[test]
fn it_brings_lives_data_and_keeps_the_rest() {
    let (world, live) = World::with_live();
    let candidate = standin().binary_of_edition("next");
    world.nsbx(&["create", "other"]).ok();
    world.nsbx(&["create", "a", "--binary", candidate.as_str(), "--ttl=2d", "--link=other"]).ok();
    world.add_node("a", "an experiment");
    world.nsbx(&["checkpoint", "a", "mine"]).ok();
    world.record_pass("a");
    let (before, exports) = (world.json(&["status", "a"]), world.json(&["env", "a"]));
    let runs = world.json(&["runs", "a"]);
    (0..3).for_each(|_| drop(live.write("news")));
    let fingerprint = live.fingerprint();

    let after = world.json(&["refresh", "a"]);
    assert_eq!(["other", "a"].map(|it| world.stored(it, "manifest.json")["format"].take()), [1, 2]);
    for kept in ["port", "binary_sha256", "source", "created_at", "expires_at", "link", "state"] {
        assert_eq!(after[kept], before[kept], "{kept}");
    }
    assert_eq!((world.json(&["env", "a"]), world.json(&["runs", "a"])), (exports, runs));
    assert_eq!(standing(&world, "a"), json!([603, 603, "unvalidated"]));
    assert_eq!(world.json(&["diff", "a"])["files"], json!([]));
    assert_eq!(live.fingerprint(), fingerprint);

    world.nsbx(&["down", "a"]).ok();
    live.write("more news");
    world.nsbx(&["refresh", "a"]).ok().says("604 nodes (+1)").says("checkpoint before-refresh");
    assert_eq!(world.json(&["status", "a"])["state"], "stopped");
    world.nsbx(&["up", "a"]).ok().never_says("booted with");
    assert_eq!(labels(&world, "a"), ["mine", "before-refresh-1", "before-refresh"]);
    let saved = ["mine", "before-refresh-1", "before-refresh", "origin"];
    assert_eq!(saved.map(|label| nodes_at(&world, "a", label)), [601, 601, 603, 604]);
    assert_no_leftovers(&world, "a");
}

#[test]
fn after_a_promote_a_stock_sandbox_follows_live_and_a_candidate_can_ship() {
    let prod = Production::sound();
    let (world, later) = (&prod.world, standin().binary_of_edition("later"));
    world.nsbx(&["create", "plain"]).ok();
    world.nsbx(&["create", "later", "--binary", later.as_str()]).ok();
    prod.promote(&[]).ok();

    for (name, edition) in [("plain", "next"), ("later", "later")] {
        assert_eq!(world.json(&["refresh", name])["stock_changed"], true);
        assert_eq!(world.api(name, &["/api/edition"])["edition"], edition);
    }
    world.record_pass("later");
    world.nsbx(&["promote", "later"]).ok();

    prod.edit_plist("<key>ENGRAM_API_KEY", "<key>ADDED</key><string>x</string><key>ENGRAM_API_KEY");
    assert_eq!(world.json(&["refresh", "plain"])["stock_changed"], false);
    assert_eq!(world.api("plain", &["/api/env?name=ADDED"])["value"], "x");
}

#[test]
fn a_fork_gets_a_snapshot_of_its_own_and_a_damaged_sandbox_is_mended() {
    let (world, live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    world.nsbx(&["create", "b", "--from", "a"]).ok();
    live.write("news");
    assert_eq!(world.json(&["refresh", "b"])["parent"], Value::Null);
    world.nsbx(&["reset", "b"]).ok().says("origin");
    assert_eq!(
        (world.nodes("a"), world.nodes("b"), nodes_at(&world, "b", "fork")),
        (600, 601, 600)
    );

    world.nsbx(&["down", "a"]).ok();
    for part in ["data", "origin", "baseline"] {
        fs::remove_dir_all(world.sandbox_dir("a").join(part)).unwrap();
    }
    assert_eq!(world.json(&["refresh", "a"])["saved_as"], Value::Null);
    world.nsbx(&["up", "a"]).ok();
    assert_eq!(nodes_at(&world, "a", "origin"), 601);
}

#[test]
fn data_of_an_older_snapshot_never_passes_for_that_of_the_new_one() {
    let prod = Production::sound();
    let world = &prod.world;
    world.nsbx(&["checkpoint", "next", "released"]).ok();
    let record = world.sandbox_dir("next").join("checkpoints/released/checkpoint.json");
    let mut as_released = nsbx_tests::read_json(&record);
    as_released.as_object_mut().unwrap().remove("snapshot_at").unwrap();
    fs::write(record, as_released.to_string()).unwrap();
    prod.live.write("only in the new snapshot");
    world.nsbx(&["refresh", "next"]).ok();
    world.nsbx(&["checkpoint", "next", "new"]).ok();
    let plan = |name: &str, flags: &[&str]| {
        world.nsbx(&["down", name]).ok();
        world.record_pass(name);
        world.nsbx(&[&["promote", name, "--data"], flags].concat())
    };

    for label in ["released", "before-refresh"] {
        world.nsbx(&["reset", "next", "--to", label]).ok().says("lacks what live took");
        plan("next", &[]).exits(3).says("would discard");
    }
    plan("next", &["--discard-live-writes"]).ok().says("data descends");
    world.nsbx(&["checkpoint", "next", "copied"]).ok();
    world.nsbx(&["create", "fork", "--from", "next"]).ok();
    plan("fork", &[]).exits(3).says("would discard");
    world.nsbx(&["reset", "fork"]).ok().says("lacks what live took");

    world.nsbx(&["reset", "next", "--to", "new"]).ok().never_says("lacks");
    plan("next", &[]).ok();
    world.nsbx(&["reset", "next", "--to", "copied"]).ok();
    plan("next", &[]).exits(3).says("would discard");
}

#[test]
fn a_failure_before_or_after_the_swap_leaves_it_as_it_was() {
    let (world, mut live) = World::with_live();
    let (dir, stock) = (world.sandbox_dir("a"), live.binary().to_owned());
    let rule = world.write("rule", "");
    let candidate = world.script("picky", &format!("#!/bin/sh\n. {rule}\nexec {stock}"));
    world.nsbx(&["create", "a", "--binary", candidate.as_str()]).ok();
    world.add_node("a", "an experiment");
    world.record_pass("a");
    fs::write(live.data_dir().join("news"), "").unwrap();
    let manifest = world.stored("a", "manifest.json");

    let in_the_sandbox = format!("[ $ENGRAM_DATA_DIR = {dir}/data ]");
    for (place, keeps_running) in [("true", true), (in_the_sandbox.as_str(), false)] {
        fs::write(&rule, format!("{place} && [ -e $ENGRAM_DATA_DIR/news ] && exit 1")).unwrap();
        let pid = world.pid("a");
        world.nsbx(&["refresh", "a"]).exits(1).says("keeps its earlier snapshot");
        assert_eq!(world.pid("a") == pid, keeps_running);
        assert_eq!(standing(&world, "a"), json!([601, 600, "fresh"]));
        assert_eq!(
            (world.stored("a", "manifest.json"), labels(&world, "a")),
            (manifest.clone(), vec![])
        );
        assert_no_leftovers(&world, "a");
    }
    // The undo is killed at each of its steps too.
    let steps = Arc::new(Steps::default());
    world.library().with_observer(steps.clone()).open("a").unwrap().refresh().unwrap_err();
    let undo = steps.0.lock().unwrap().iter().position(|step| step.starts_with("bringing"));
    for step in undo.unwrap() + 2.. {
        if !world.nsbx_with_fault("kill", step, &["refresh", "a"]).mentions("fault at") {
            break;
        }
        world.nsbx(&["up", "a"]).ok().never_says("booted with");
        assert_eq!(
            (standing(&world, "a"), labels(&world, "a")),
            (json!([601, 600, "fresh"]), vec![])
        );
    }

    live.stop();
    fs::remove_dir_all(live.data_dir()).unwrap();
    world.nsbx(&["refresh", "a"]).exits(1).says("no live store");
    assert_eq!(nodes_at(&world, "a", "origin"), 600);
}

/// Strikes a refresh at each of its steps, and returns whether each one took effect.
fn struck_at_each_step(fault: &str, check: impl Fn(nsbx_tests::Outcome, bool)) -> Vec<bool> {
    let (world, live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    let mut effects = Vec::new();
    for step in 1.. {
        world.add_node("a", "an experiment");
        world.record_pass("a");
        (0..2).for_each(|_| drop(live.write("news")));
        let (old, saved, new) = (standing(&world, "a"), labels(&world, "a"), live.counts().nodes);
        let outcome = world.nsbx_with_fault(fault, step, &["refresh", "a"]);
        if !outcome.mentions("fault at") {
            break;
        }
        world.nsbx(&["list"]).ok().never_says("unreadable");
        world.nsbx(&["up", "a"]).ok().never_says("booted with");
        let is_new = labels(&world, "a").len() > saved.len();
        if is_new {
            assert_eq!(standing(&world, "a"), json!([new, new, "unvalidated"]), "{outcome}");
            assert_eq!(nodes_at(&world, "a", "before-refresh"), old[0], "{outcome}");
            assert_eq!(nodes_at(&world, "a", "origin"), new, "{outcome}");
        } else {
            assert_eq!(standing(&world, "a"), old, "{outcome}");
        }
        assert_no_leftovers(&world, "a");
        check(outcome, is_new);
        effects.push(is_new);
    }
    effects.dedup();
    effects
}

#[test]
#[ignore = "slow: it strikes at every step"]
fn cancelled_at_any_step_it_does_all_or_nothing_and_says_which() {
    let check = |outcome: nsbx_tests::Outcome, is_new| {
        outcome.exits(if is_new { 0 } else { 130 });
    };
    assert_eq!(struck_at_each_step("cancel", check), [false, true]);
}

#[test]
#[ignore = "slow: it strikes at every step"]
fn killed_at_any_step_it_does_all_or_nothing() {
    let check = |outcome: nsbx_tests::Outcome, _| assert_eq!(outcome.code, None);
    assert_eq!(struck_at_each_step("kill", check), [false, true]);
}

#[test]
fn a_write_that_the_sandbox_takes_meanwhile_is_in_the_checkpoint() {
    let (world, _live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    let paused = Paused::at(&world, 3, &["refresh", "a"]).unwrap();
    world.add_node("a", "a late experiment");
    paused.resume().ok();
    assert_eq!((world.nodes("a"), nodes_at(&world, "a", "before-refresh")), (600, 601));
}
