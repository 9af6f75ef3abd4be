//! How a sandbox's daemon is launched, recognised and stopped.

use std::fs;
use std::os::unix::process::CommandExt;

use nsbx_standin::free_port;
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::{Run, World, read_json, set_mode, standin};
use serde_json::{Value, json};

#[test]
fn it_launches_as_live_does_with_every_route_to_live_redirected() {
    let mut world = World::new();
    let store = world.home().join(".neuron/engram");
    let live = (world.live().binary_plist())
        .env("FEATURE_X", "on $HOME 'é'")
        .env("INDEX_DIR", store.join("index"))
        .env("SOUL_URL", "http://localhost:7770/x")
        .env("HOME", world.home())
        .start();
    world.set("FROM_THE_SHELL", "yes");
    let status = world.json(&["up", "a"]);
    let var = |name: &str| world.api("a", &[&format!("/api/env?name={name}")])["value"].clone();

    assert_eq!(var("FEATURE_X"), "on $HOME 'é'");
    assert_eq!(var("FROM_THE_SHELL"), Value::Null);
    assert_eq!(var("INDEX_DIR"), format!("{}/index", status["data_dir"].as_str().unwrap()));
    assert_eq!(var("SOUL_URL"), "http://localhost:1/x");
    assert_eq!(var("HOME"), world.sandbox_dir("a").join("home").as_str());
    assert_ne!(var("ENGRAM_API_KEY"), live.key());
    world.nsbx(&["up", "b"]).ok();
    assert_ne!(var("ENGRAM_API_KEY"), world.json(&["env", "b"])["SBX_KEY"]);
}

#[test]
fn the_daemon_outlives_the_process_group_that_started_it() {
    let (world, _live) = World::with_live();
    // If the daemon kept either descriptor, the output would never end.
    let script = "nsbx up a 3>&1 40>&1 && kill -KILL 0";
    let hung_up = world.program("bash").args(["-c", script]).process_group(0).run();
    assert_eq!(hung_up.says("is running").code, None);
    assert_eq!(world.nodes("a"), 600);
}

#[test]
fn a_stranger_that_answers_on_the_port_is_not_taken_for_the_daemon() {
    let (mut world, _live) = World::with_live();
    world.extend_profile("fence.allow_write = ['scratch']");
    let (port, started) = (free_port(), world.dir().join("scratch/started"));
    fs::create_dir(world.dir().join("scratch")).unwrap();
    let idle = world.write("idle", format!("#!/bin/sh\ntouch '{started}'\nexec sleep 60\n"));
    set_mode(&idle, 0o755);

    std::thread::scope(|scope| {
        let create = scope.spawn(|| {
            world.nsbx(&["create", "a", "--port", &port.to_string(), "--binary", "idle"])
        });
        processes::wait_until("the candidate", || started.exists());
        let mut stranger = world.program(standin().binary(&[]));
        stranger
            .env("ENGRAM_PORT", port.to_string())
            .env("ENGRAM_DATA_DIR", world.dir().join("scratch"));
        let mut stranger = stranger
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        let outcome = create.join().unwrap();
        let survived = stranger.try_wait().unwrap().is_none();
        stranger.kill().and_then(|()| stranger.wait()).unwrap();
        outcome.exits(1).says("another process is listening");
        assert!(survived);
    });
}

#[test]
fn a_daemon_on_the_wrong_port_is_told_apart_from_a_slow_one() {
    let mut world = World::new();
    let _live = world.live().env("STANDIN_FIXED_PORT", free_port()).start();
    world.set("NSBX_BOOT_TIMEOUT_SECS", 3);
    world.extend_profile("fence.strict = false");
    let stray = standin().binary(&["ignores-port"]);
    world
        .nsbx(&["create", "a", "--binary", stray.as_str()])
        .exits(1)
        .says("it listens on 127.0.0.1:");
}

fn last_worker(world: &World) -> u32 {
    let log = world.nsbx(&["logs", "a"]).ok().stdout;
    log.rsplit("worker pid ").next().unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn the_whole_group_is_stopped_even_after_its_leader_has_died() {
    let (mut world, _live) = World::with_live();
    world.extend_profile("launch.stop_secs = 1");
    world.create_faulty("a", "forks-worker");
    let worker = last_worker(&world);
    world.nsbx(&["down", "a"]).ok().says("was killed");
    assert!(!processes::is_alive(worker));

    world.nsbx(&["up", "a"]).ok();
    let orphan = last_worker(&world);
    processes::kill(world.pid("a"));
    assert!(processes::is_alive(orphan));
    world.nsbx(&["destroy", "a"]).ok();
    assert!(!processes::is_alive(orphan));
}

/// macOS shows no variables for its own programs, and so no token.
#[test]
fn an_orphan_that_shows_no_token_is_stopped_too() {
    let (world, _live) = World::with_live();
    let daemon = standin().binary(&[]);
    let script = format!("#!/bin/sh\nenv -i sleep 600 &\necho worker pid $!\nexec '{daemon}'\n");
    world.nsbx(&["create", "a", "--binary", world.script("daemon", &script).as_str()]).ok();
    let orphan = last_worker(&world);
    processes::kill(world.pid("a"));
    assert!(processes::is_alive(orphan));
    world.nsbx(&["destroy", "a"]).ok();
    assert!(!processes::is_alive(orphan));
}

#[test]
fn what_a_later_process_with_the_daemons_id_has_left_is_never_signalled() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    processes::kill(world.pid("a"));
    let mut leader = world.program("sh");
    leader.args(["-c", "sleep 60 >/dev/null 2>&1 & echo $$ $!"]);
    let ids = nsbx_core::supervise::detach(&mut leader).run().ok().stdout;
    let ids = Vec::<u32>::from_iter(ids.split_whitespace().map(|id| id.parse().unwrap()));
    let path = world.sandbox_dir("a").join("daemon.json");
    let mut record = read_json(&path);
    record["group"]["leader"]["pid"] = json!(ids[0]);
    fs::write(&path, record.to_string()).unwrap();

    world.nsbx(&["destroy", "a"]).ok();
    assert!(processes::is_alive(ids[1]));
    processes::kill(ids[1]);
}

/// An agent's own sandbox on macOS may hide the id of the boot.
#[test]
fn a_daemon_that_was_started_with_no_boot_id_is_still_known() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let (pid, path) = (world.pid("a"), world.sandbox_dir("a").join("daemon.json"));
    let mut record = read_json(&path);
    record["group"]["boot"] = json!("");
    fs::write(&path, record.to_string()).unwrap();
    assert_eq!(world.json(&["status", "a"])["state"], "running");
    world.nsbx(&["destroy", "a"]).ok();
    assert!(!processes::is_alive(pid));
}

#[test]
fn a_binary_of_another_system_is_said_to_be_that() {
    let (world, _live) = World::with_live();
    let magic = if cfg!(target_os = "macos") { b"\x7fELF" } else { b"\xcf\xfa\xed\xfe" };
    set_mode(world.write("foreign", [&magic[..], &[0; 60]].concat()), 0o755);
    let failed = world.nsbx(&["create", "a", "--binary", "foreign"]).exits(1);
    failed.says("the binary cannot run").says("format error");
}

#[test]
fn a_reused_pid_is_never_signalled() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    processes::kill(world.pid("a"));
    let mut bystander =
        nsbx_core::supervise::detach(world.program("sleep").arg("60")).spawn().unwrap();
    let path = world.sandbox_dir("a").join("daemon.json");
    let mut record = read_json(&path);
    record["group"]["leader"]["pid"] = json!(bystander.id());
    fs::write(&path, record.to_string()).unwrap();

    assert_eq!(world.json(&["status", "a"])["state"], "crashed");
    world.nsbx(&["destroy", "a"]).ok();
    assert!(bystander.try_wait().unwrap().is_none());
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}

#[test]
fn a_hung_daemon_can_be_listed_and_stopped() {
    let (mut world, _live) = World::with_live();
    world.extend_profile("launch.stop_secs = 1");
    world.nsbx(&["up", "a"]).ok();
    let pid = world.pid("a");
    processes::signal(pid, Signal::STOP);
    assert_eq!(world.json(&["list"])[0]["state"], "running");
    world.nsbx(&["down", "a"]).ok();
    assert!(!processes::is_alive(pid));
}

#[test]
fn up_applies_a_corrected_profile_and_takes_the_baseline_again() {
    let world = World::new();
    let _live = world.live().faults(&["other-count-keys"]).start();
    world.nsbx(&["up", "a"]).ok().says("has no `edge_count`");
    world.add_node("a", "kept");
    world.write(
        "fixed.toml",
        "extends = 'engram'\napi.counts.values = { nodes = 'nodes', edges = 'edges' }",
    );
    world
        .command(&["up", "a"])
        .env("NSBX_PROFILE", "fixed.toml")
        .run()
        .ok()
        .says("keeps the profile");

    world.nsbx(&["up", "a", "--profile", "fixed.toml"]).ok();
    let counts = &world.json(&["diff", "a"])["counts"];
    assert_eq!((&counts["before"]["nodes"], &counts["after"]["nodes"]), (&json!(600), &json!(601)));
}
