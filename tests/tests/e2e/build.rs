//! `create` with a runtime, and `build`, with real git and cc.

use std::fs;
use std::process::Stdio;

use nsbx_snapshot::Digest;
use nsbx_tests::{Outcome, World, processes, standin};
use serde_json::json;

use crate::dev_world::{DevWorld, QUICK_RECIPE, SERVER, STOCK_GREETING, set_greeting};

const ELC: &str = "lang/dist/platform/elc";

#[test]
fn create_builds_a_tree_or_a_branch_and_records_what_it_built() {
    let (world, _live) = DevWorld::with_live();
    set_greeting(&world.repo, "committed");
    let commit = world.sh(&world.repo, "git commit -qam change; git rev-parse HEAD");
    set_greeting(&world.repo, "not committed");

    world.nsbx(&["create", "tree", "--source", "el"]).ok();
    world.nsbx(&["create", "branch", "--branch", "main", "--repo", "el"]).ok();
    for (name, greeting, dirty) in [("tree", "not committed", true), ("branch", "committed", false)]
    {
        assert_eq!(world.greeting(name), greeting);
        let source = &world.manifest(name)["source"];
        let recorded = json!([source["kind"], source["path"], source["commit"], source["dirty"]]);
        assert_eq!(recorded, json!([name, world.repo, commit, dirty]));
        let cc = world.sh(&world.repo, "cc --version | head -1");
        assert_eq!(source["compiler"]["cc"], cc);
        assert!(source["commands"][1].as_str().unwrap().contains("-std=c11"), "{source}");
    }

    world.sh(&world.repo, "git commit -qam again");
    world.nsbx(&["build", "branch"]).ok();
    assert_eq!(world.greeting("branch"), "not committed");
}

#[test]
fn create_runs_its_own_copy_of_a_given_binary() {
    let (world, _live) = DevWorld::with_live();
    world.sh(world.dir(), &format!("cp '{}' given", standin().binary_of_edition("given")));
    world.nsbx(&["create", "a", "--binary", "given"]).ok();
    let (manifest, given) = (world.manifest("a"), world.dir().join("given"));
    assert_eq!(manifest["binary_sha256"], json!(Digest::of_file(&given).unwrap()));
    assert_eq!(manifest["source"]["kind"], "binary");
    fs::remove_file(given).unwrap();
    world.nsbx(&["down", "a"]).ok();
    world.nsbx(&["up", "a"]).ok();
    assert_eq!(world.api("a", &["/api/edition"])["edition"], "given");
    world.nsbx(&["build", "a"]).exits(2).says("--source");
}

#[test]
#[ignore = "needs libcurl's development files"]
fn the_built_in_recipe_gives_the_bytes_of_its_one_line() {
    let (mut world, _live) = DevWorld::with_live();
    world.world.set("NSBX_PROFILE", "");
    world.nsbx(&["create", "a", "--source", "el"]).ok();
    let recipe = "lang/dist/platform/elc engram/src/server.el > engram.c
        cc -std=c11 -O2 -I lang/runtime engram.c lang/runtime/el_runtime.c \
           lang/runtime/engram_*.c -lcurl -lpthread -o engram/engram";
    world.sh(&world.repo, recipe);
    let by_hand = Digest::of_file(&world.repo.join("engram/engram")).unwrap();
    assert_eq!(world.manifest("a")["binary_sha256"], json!(by_hand));
}

#[test]
fn the_old_daemon_serves_until_the_new_binary_takes_its_port_and_data() {
    let (world, _live) = DevWorld::with_live();
    let before = world.json(&["create", "a"]);
    world.add_node("a", "kept");
    set_greeting(&world.repo, "new");
    let gated =
        "#!/bin/sh\ntouch begun; until [ -e go ]; do sleep 0.05; done; exec \"$0.real\" \"$@\"\n";
    world.write("gated", gated);
    world.sh(&world.repo, &format!("mv {ELC} {ELC}.real; cp ../gated {ELC}; chmod +x {ELC}"));

    let mut build = world.command(&["build", "a", "--source", "el", "--json"]);
    let build = build.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    processes::wait_until("the compiler", || world.repo.join("begun").exists());
    let meanwhile = world.nsbx(&["run", "a", "api", "/api/version"]);
    world.write("el/go", "");
    let after = Outcome::new("build", build.wait_with_output().unwrap()).ok().json();
    meanwhile.ok().says(STOCK_GREETING);
    assert_eq!((&after["changed"], &after["port"]), (&json!(true), &before["port"]));
    assert_eq!((world.greeting("a"), world.nodes("a")), ("new".into(), 601));
}

#[test]
#[ignore = "slow: it compiles and validates several times"]
fn only_a_changed_binary_restarts_the_daemon_and_voids_the_pass() {
    let (world, _live) = DevWorld::with_live();
    let pid = world.json(&["create", "a", "--source", "el"])["pid"].clone();
    world.nsbx(&["validate", "a"]).ok();
    let verdict = world.sandbox_dir("a").join("validate.json");
    world.sh(&world.repo, &format!("echo '// a comment' >> {SERVER}"));
    let same = world.json(&["build", "a"]);
    assert_eq!((&same["changed"], &same["pid"]), (&json!(false), &pid));
    assert!(verdict.exists());

    set_greeting(&world.repo, "new");
    assert_ne!(world.json(&["build", "a"])["pid"], pid);
    assert!(!verdict.exists());
}

#[test]
fn bad_input_is_named_and_the_running_sandbox_is_untouched() {
    let (world, _live) = DevWorld::with_live();
    world.nsbx(&["create", "a"]).ok();
    let state = || (world.pid("a"), world.manifest("a"));
    let before = state();
    let foreign =
        if cfg!(target_os = "macos") { r"\177ELF\2\1\1\0" } else { r"\317\372\355\376\14\0\0\1" };
    for (damage, cause) in [
        (format!("echo 'route \"/x\" nobody' >> {SERVER}"), "undefined name nobody"),
        (format!("echo nonsense >> {SERVER}"), "error: not a statement: nonsense"),
        (format!("rm {ELC}"), "cannot find the El compiler"),
        (format!("printf '{foreign}' > {ELC}"), "cannot run on this machine"),
        ("echo '#include <curl/absent.h>' > lang/runtime/engram_a.c".into(), "install libcurl"),
    ] {
        world.sh(&world.repo, &format!("git reset -q --hard; {damage}"));
        world.nsbx(&["build", "a", "--source", "el"]).exits(1).says(cause).says("hint:");
    }
    for (args, cause) in [
        (&["--branch", "nope"][..], "no branch, tag or commit named `nope`"),
        (&["--branch", "main", "--repo", "missing"], "not in a git repository"),
        (&["--source", "missing"], "no source folder"),
        (&["--binary", "profile.toml"], "not executable"),
    ] {
        world.nsbx(&[&["build", "a"], args].concat()).exits(1).says(cause);
        world.nsbx(&[&["create", "b"], args].concat()).exits(1).says(cause);
        assert!(!world.sandbox_dir("b").exists());
    }
    assert_eq!(state(), before);
}

#[test]
fn a_binary_that_does_not_boot_gives_way_to_the_previous_one_and_its_data() {
    let (world, _live) = DevWorld::with_live();
    let before = world.json(&["create", "a"]);
    world.add_node("a", "kept");
    world.write("ruinous", "#!/bin/sh\nrm \"${ENGRAM_DATA_DIR:?}\"/engram.*; echo 'fatal: oops'\n");
    world.sh(world.dir(), "chmod +x ruinous");
    world
        .nsbx(&["build", "a", "--binary", "ruinous"])
        .exits(1)
        .says("fatal: oops")
        .says("running again");
    assert_eq!(world.json(&["status", "a"])["binary_sha256"], before["binary_sha256"]);
    assert_eq!(world.nodes("a"), 601);
}

#[test]
fn a_kill_while_a_failed_build_is_undone_never_loses_the_good_data() {
    let (world, _live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    world.add_node("a", "kept");
    world.script("ruinous", "#!/bin/sh\nrm \"${ENGRAM_DATA_DIR:?}\"/engram.*\n");
    let mut struck = Vec::new();
    for step in 1.. {
        let outcome = world.nsbx_with_fault("kill", step, &["build", "a", "--binary", "ruinous"]);
        if !outcome.mentions("fault at") {
            break;
        }
        let recovery = world.nsbx(&["down", "a"]).ok().stderr;
        if let Some((_, rest)) = recovery.split_once("--to ") {
            world.nsbx(&["reset", "a", "--to", rest.split('`').next().unwrap()]).ok();
        }
        world.nsbx(&["up", "a"]).ok();
        assert_eq!(world.nodes("a"), 601, "{outcome}");
        struck.push(outcome);
    }
    assert!(struck.iter().any(|outcome| outcome.mentions("bringing the earlier data back")));
}

#[test]
fn data_that_a_booting_candidate_ruins_can_be_had_back() {
    let (world, _live) = DevWorld::with_live();
    world.nsbx(&["create", "a"]).ok();
    world.add_node("a", "kept");
    let ruinous = standin().binary(&["saves-over-store"]);
    let label = world.json(&["build", "a", "--binary", ruinous.as_str()])["saved_as"].clone();
    world.nsbx(&["build", "a", "--binary", standin().binary(&[]).as_str()]).ok();
    world.nsbx(&["reset", "a", "--to", label.as_str().unwrap()]).ok();
    assert_eq!(world.nodes("a"), 601);
}

#[test]
#[ignore = "slow: it strikes at every step"]
fn struck_at_any_step_the_previous_binary_serves_the_same_data() {
    let (world, _live) = DevWorld::with_live();
    world.nsbx(&["create", "a", "--source", "el"]).ok();
    world.add_node("a", "kept");
    for fault in ["cancel", "kill"] {
        let previous = world.greeting("a");
        for step in 1.. {
            // A new text each time, or the object cache would take a step away.
            set_greeting(&world.repo, &format!("{fault} {step}"));
            let outcome = world.nsbx_with_fault(fault, step, &["build", "a"]);
            if !outcome.mentions("fault at") {
                assert!(outcome.code == Some(0) && step > 4, "{outcome}");
                break;
            }
            if fault == "kill" {
                world.nsbx(&["up", "a"]).ok();
            }
            assert_eq!(
                (world.greeting("a"), world.nodes("a")),
                (previous.clone(), 601),
                "{outcome}"
            );
        }
    }
    world.nsbx(&["reset", "a", "--to", "before-build-1"]).ok();
    assert_eq!(world.nodes("a"), 601);
}

#[test]
fn a_profile_can_give_a_plain_build_command() {
    let (mut world, _live) = DevWorld::with_live();
    let command = r#"command = ["make", "OUT={out}"]"#;
    world.world.extend_profile(&format!("{QUICK_RECIPE}{command}\noutput = \"{{out}}/daemon\""));
    let made = standin().binary_of_edition("made");
    world.write("plain/Makefile", format!("all:\n\tcp '{made}' '$(OUT)/daemon'\n"));
    world.nsbx(&["create", "a", "--source", "plain"]).ok();
    assert_eq!(world.api("a", &["/api/edition"])["edition"], "made");

    world.write("plain/Makefile", "all:\n\t@echo 'line 3: oops' >&2; false\n");
    world.nsbx(&["build", "a"]).exits(1).says("line 3: oops");
}
