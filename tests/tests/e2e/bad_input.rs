//! Faults during `create`: one clear message, and no half-made sandbox.

use std::fs;
use std::net::TcpListener;

use nsbx_tests::processes::{self, Signal};
use nsbx_tests::{Outcome, Run, World, set_mode, standin};

#[track_caller]
fn refused(world: &World, outcome: Outcome, cause: &str) {
    outcome.exits(1).says(cause).says("hint: ");
    assert!(!world.sandbox_dir("a").exists());
    assert_eq!(world.json(&["gc", "--dry-run"])["leftovers"], serde_json::json!([]));
}

#[test]
fn a_missing_or_broken_part_of_live_is_named() {
    let world = World::new();
    let up = || world.nsbx(&["up", "a"]);
    refused(&world, up(), "there is no live job at");

    let live = world.live().lay_out();
    let plist = fs::read_to_string(live.plist()).unwrap();
    for (text, cause) in [
        (&plist[..plist.len() / 2], "cannot read live's plist"),
        ("", "cannot read live's plist"),
        (&plist.replace("ENGRAM_REAL_BIN", "OTHER"), "starts through the wrapper"),
    ] {
        fs::write(live.plist(), text).unwrap();
        refused(&world, up(), cause);
    }
    fs::write(live.plist(), &plist).unwrap();
    refused(&world, world.nsbx(&["up", "a", "--profile", "none.toml"]), "cannot read the profile");
    fs::remove_file(live.binary()).unwrap();
    refused(&world, up(), "there is no live binary at");
    fs::remove_dir_all(live.data_dir()).unwrap();
    refused(&world, up(), "ENGRAM_LIVE_DATA_DIR");
}

#[test]
fn a_taken_port_is_named() {
    let (world, _live) = World::with_live();
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = stranger.local_addr().unwrap().port().to_string();
    refused(&world, world.nsbx(&["create", "a", "--port", &port]), "another process is listening");
}

#[test]
fn a_binary_that_cannot_run_is_named() {
    let (world, _live) = World::with_live();
    let create = |binary: &str| world.nsbx(&["create", "a", "--binary", binary]);
    refused(&world, create("missing"), "is not a file");
    let junk = world.write("junk", b"\xcf\xfa\xed\xfe\0\0\0\0\0\0\0\0");
    refused(&world, create("junk"), "is not executable");
    set_mode(&junk, 0o755);
    refused(&world, create("junk"), "the binary cannot run");
    refused(
        &world,
        create(standin().binary(&["dies-at-boot"]).as_str()),
        "fatal: cannot map the index",
    );
}

#[test]
fn a_daemon_that_never_answers_is_given_up_on() {
    let (mut world, _live) = World::with_live();
    world.set("NSBX_BOOT_TIMEOUT_SECS", 3);
    let silent = standin().binary(&["never-ready"]);
    refused(
        &world,
        world.nsbx(&["create", "a", "--binary", silent.as_str()]),
        "NSBX_BOOT_TIMEOUT_SECS",
    );
}

#[test]
#[ignore = "slow: it strikes at every step"]
fn create_can_be_cancelled_or_killed_at_every_step() {
    let (world, live) = World::with_live();
    let (before, candidate) = (live.fingerprint(), standin().binary_of_edition("2"));
    let create = ["create", "a", "--binary", candidate.as_str()];
    let mut steps = 0;
    while world.nsbx_with_fault("cancel", steps + 1, &create).code == Some(130) {
        steps += 1;
        assert!(!world.sandbox_dir("a").exists(), "step {steps}");
    }
    assert!(steps >= 5);
    world.nsbx(&["destroy", "a"]).ok();

    for step in 1..=steps {
        world.nsbx_with_fault("kill", step, &create).says("fault at");
        let record = fs::read(world.sandbox_dir("a").join("daemon.json")).unwrap_or("{}".into());
        let orphan =
            serde_json::from_slice::<serde_json::Value>(&record).unwrap()["group"]["leader"]["pid"]
                .as_u64();
        match step % 2 {
            0 => assert_eq!(world.json(&["list"]), serde_json::json!([])),
            _ => drop((world.nsbx(&create).ok(), world.nsbx(&["destroy", "a"]).ok())),
        }
        assert!(!orphan.is_some_and(|pid| processes::is_alive(pid as u32)), "step {step}");
    }
    assert_eq!(live.fingerprint(), before);
}

#[test]
fn ctrl_c_during_a_boot_undoes_the_create() {
    let (world, _live) = World::with_live();
    let silent = standin().binary(&["never-ready"]);
    let mut create = world
        .command(&["create", "a", "--binary", silent.as_str()])
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    processes::wait_until("a daemon", || world.sandbox_dir("a").join("daemon.json").exists());
    assert_eq!(world.json(&["list"])[0]["state"], "creating");
    processes::signal(create.id(), Signal::INT);
    assert_eq!(create.wait().unwrap().code(), Some(130));
    assert!(!world.sandbox_dir("a").exists());
}

#[test]
#[ignore = "needs root, to mount a small filesystem"]
fn a_full_disk_leaves_no_half_made_sandbox() {
    let (world, _live) = World::with_live();
    // The mount is private to this shell, and goes with it.
    let script = r#"mount -t tmpfs -o "size=$1" none "$NSBX_ROOT"; nsbx create a; echo "exit $?, left: $(ls "$NSBX_ROOT")."; nsbx gc"#;
    fs::create_dir(world.dir().join("small")).unwrap();
    for size in ["16k", "1m", "3m"] {
        let mut shell = world.program("unshare");
        shell
            .args(["--mount", "sh", "-c", script, "sh", size])
            .env("NSBX_ROOT", world.dir().join("small"));
        shell
            .run()
            .says("kept for live")
            .says("free some space")
            .says("exit 3, left: .")
            .says("nothing to remove");
    }
}
