//! `validate`: its verdicts, its options and its record.

use nsbx_core::Digest;
use nsbx_rails::{Validation, ValidationStatus};
use nsbx_tests::{World, standin};

use crate::validate_faults::with_candidate;

const RAILS: [&str; 10] = [
    "zero-loss-under-load",
    "reboot-prove",
    "rss-bound",
    "retrieval-parity",
    "keystone-integrity",
    "write-durability",
    "rollback-prove",
    "content-parity",
    "latency-parity",
    "stop-in-time",
];

/// A sandbox `t` of a live that has these faults, under these profile lines.
fn world_with(live_faults: &[&str], profile: &str) -> World {
    let mut world = World::new();
    world.extend_profile(profile);
    world.tiny_live().faults(live_faults).lay_out();
    world.nsbx(&["create", "t"]).ok();
    world
}

/// Profile lines that skip every rail but these.
fn skipping_all_but(kept: &[&str]) -> String {
    let skipped = RAILS.iter().filter(|rail| !kept.contains(rail));
    skipped.fold("[checks.skip]\n".into(), |lines, rail| lines + rail + " = \"not today\"\n")
}

fn validation_status(world: &World) -> ValidationStatus {
    nsbx_rails::validation_status(&world.library().open("t").unwrap()).unwrap()
}

#[track_caller]
fn assert_inconclusive(world: &World, rail: &str, cause: &str) {
    world.nsbx(&["validate", "t", "--only", rail]).exits(4).says("INCONCLUSIVE: t").says(cause);
}

#[test]
fn a_sound_candidate_passes_and_nothing_else_is_touched() {
    let (world, live) = World::with_live();
    let candidate = standin().binary_of_edition("sound");
    world.nsbx(&["create", "t", "--binary", candidate.as_str()]).ok();
    // This outranks every seeded node, and is no fault of the binary's.
    world.api("t", &["/api/nodes", &format!(r#"{{"content": "{}"}}"#, "memory ".repeat(50))]);
    let sandbox = world.library().open("t").unwrap();
    let untouched = || (sandbox.data_files().unwrap(), world.pid("t"), live.fingerprint());
    let before = untouched();

    let printed = world.json(&["validate", "t"]);

    assert_eq!(printed, world.stored("t", "validate.json"));
    assert_eq!((&printed["format"], &printed["verdict"]), (&1.into(), &"pass".into()));
    assert_eq!(printed["binary_sha256"], Digest::of_file(&candidate).unwrap().to_string());
    assert_eq!(printed["data_sha256"], nsbx_rails::data_digest(&sandbox).unwrap().to_string());
    let checks = printed["checks"].as_array().unwrap();
    assert_eq!(checks.iter().map(|check| &check["name"]).collect::<Vec<_>>(), RAILS);
    assert!(checks.iter().all(|check| check["verdict"] == "pass"), "{printed}");
    assert_eq!(checks[0]["lowest"]["nodes"], 601);
    assert_eq!(checks[3]["overlap"], 25);
    assert_eq!(validation_status(&world), ValidationStatus::Fresh);
    assert_eq!(untouched(), before);
    assert_eq!(world.root().join(".nsbx-scratch").read_dir().unwrap().count(), 0);
}

#[test]
fn a_stopped_sandbox_is_validated_and_stays_stopped() {
    let world = world_with(&[], "");
    world.nsbx(&["down", "t"]).ok();
    world.nsbx(&["validate", "t", "--only", "zero-loss-under-load"]).ok();
    assert_eq!(world.json(&["status", "t"])["state"], "stopped");
}

#[test]
fn the_stock_binarys_own_habits_are_not_blamed_on_the_candidate() {
    let world = world_with(&["search-noisy", "acks-without-logging", "duplicates-at-boot"], "");
    world.nsbx(&["validate", "t"]).ok().says("noisy").says("the stock binary lost 20 too");
}

#[test]
fn damage_that_was_saved_is_not_hidden_by_a_sound_binary() {
    let world = World::new();
    with_candidate(&world, "saves-over-store");
    world.nsbx(&["build", "t", "--binary", standin().binary(&[]).as_str()]).ok();
    let validate = ["validate", "t", "--accept", "content-parity"];
    world.nsbx(&validate).exits(4).says("is missing");
}

#[test]
fn a_missing_tick_route_is_inconclusive() {
    assert_inconclusive(&world_with(&["no-tick-route"], ""), "zero-loss-under-load", "`api.tick`");
}

#[test]
fn a_missing_count_key_is_inconclusive() {
    assert_inconclusive(&world_with(&["other-count-keys"], ""), "reboot-prove", "_count`");
}

#[test]
fn an_empty_baseline_is_inconclusive() {
    let world = world_with(&["boots-empty"], "");
    assert_inconclusive(&world, "zero-loss-under-load", "the baseline is empty");
    assert_inconclusive(&world, "retrieval-parity", "finds nothing for any");
    assert_inconclusive(&world, "content-parity", "lists no item");
    assert_inconclusive(&world, "keystone-integrity", "is not in the snapshot");
}

#[test]
fn probes_that_all_find_the_same_are_inconclusive() {
    assert_inconclusive(&world_with(&["search-constant"], ""), "retrieval-parity", "the same ids");
}

#[test]
fn a_gap_in_the_profile_is_inconclusive_but_no_tick_is_no_gap() {
    let world = world_with(&[], "api.tick.path = \"\"\napi.write.path = \"\"");
    assert_inconclusive(&world, "write-durability", "checks.skip.write-durability");
    world.nsbx(&["validate", "t", "--only", "zero-loss-under-load"]).ok().says("no ticks");
}

#[test]
fn a_run_that_skips_everything_is_inconclusive() {
    let world = world_with(&[], &skipping_all_but(&[]));
    let outcome = world.nsbx(&["validate", "t"]).exits(4).says("INCONCLUSIVE: t");
    assert_eq!(outcome.stdout.matches("  not today").count(), RAILS.len(), "{outcome}");
    assert_eq!(validation_status(&world), ValidationStatus::Inconclusive);
}

#[test]
fn an_unknown_name_gets_the_nearest() {
    let world = world_with(&[], "");
    for (flag, typed, answer) in [
        ("--only", "rss-bond", "did you mean rss-bound?"),
        ("--accept", "retrieval", "did you mean retrieval-parity?"),
        ("--accept", "retrieval-parity:memroy", "did you mean memory?"),
        ("--accept", "zero-loss-under-load", "cannot be accepted"),
    ] {
        world.nsbx(&["validate", "t", flag, typed]).exits(2).says(answer);
    }
    let world = world_with(&[], "checks.skip.reboot-proof = \"why not\"");
    world.nsbx(&["validate", "t"]).exits(1).says("did you mean reboot-prove?");
}

#[test]
fn only_can_take_a_pass_away_but_never_give_one() {
    let mut world = world_with(&[], &skipping_all_but(&["rss-bound", "retrieval-parity"]));
    let quick = ["validate", "t", "--only", "retrieval-parity"];
    world.nsbx(&quick).ok().says("no proof for promote");
    assert_eq!(validation_status(&world), ValidationStatus::Unvalidated);

    let pass = world.json(&["validate", "t"]);
    world.nsbx(&quick).ok();
    assert_eq!(world.stored("t", "validate.json"), pass);

    world.set("NSBX_RSS_BOUND_MB", 1);
    world.nsbx(&["validate", "t", "--only", "rss-bound"]).exits(4);
    assert_eq!(validation_status(&world), ValidationStatus::Failed);
}

#[test]
fn a_rerun_that_is_cut_short_leaves_no_pass_and_no_fork() {
    let world = world_with(&[], &skipping_all_but(&["stop-in-time"]));
    for (fault, code) in [("cancel", Some(130)), ("kill", None)] {
        world.nsbx(&["validate", "t"]).ok();
        let outcome = world.nsbx_with_fault(fault, 3, &["validate", "t"]).says("fault at: loading");
        assert_eq!(outcome.code, code, "{outcome}");
        assert_eq!(validation_status(&world), ValidationStatus::Unvalidated);
        if code.is_none() {
            world.nsbx(&["gc"]).ok();
        }
        assert_eq!(world.root().join(".nsbx-scratch").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_changed_stock_binary_or_a_newer_record_stops_the_run() {
    let world = world_with(&[], "");
    let record = world.sandbox_dir("t").join("validate.json");
    std::fs::write(&record, r#"{"format": 99}"#).unwrap();
    world.nsbx(&["validate", "t"]).exits(1).says("has format 99");
    assert_eq!(validation_status(&world), ValidationStatus::Unreadable);

    std::fs::remove_file(&record).unwrap();
    std::fs::write(world.sandbox_dir("t").join("bin/.stock"), "other").unwrap();
    world.nsbx(&["validate", "t"]).exits(1).says("is no longer the binary that live ran");
}

#[test]
fn an_intended_ranking_is_accepted_probe_by_probe_and_recorded() {
    let mut world = World::new();
    let skips = skipping_all_but(&["retrieval-parity"]);
    world.extend_profile(&format!("checks.probes = [\"memory\", \"graph\"]\n{skips}"));
    with_candidate(&world, "search-reranked");
    let (memory, graph) = ("retrieval-parity:memory", "retrieval-parity:graph");

    world.nsbx(&["validate", "t", "--accept", memory]).exits(4).says("| \"graph\" finds");
    world.nsbx(&["validate", "t", "--accept", memory, "--accept", graph]).ok().says("2 accepted");

    let record = Validation::of(&world.library().open("t").unwrap()).unwrap().unwrap();
    assert_eq!(record.accepted, [memory, graph]);
    assert_eq!(validation_status(&world), ValidationStatus::Fresh);
}

#[test]
fn accept_covers_changed_content_but_not_a_broken_search() {
    for (fault, rail, code) in [
        ("corrupts-content", "content-parity", 0),
        ("search-empty", "retrieval-parity", 4),
        ("search-constant", "retrieval-parity", 4),
    ] {
        let world = World::new();
        with_candidate(&world, fault);
        world.nsbx(&["validate", "t", "--only", rail, "--accept", rail]).exits(code);
    }
}

#[test]
fn commands_run_on_a_fork_and_are_reported_in_junit() {
    let commands = r#"
        [[checks.commands]]
        name = "wipes"
        command = ["sh", "-c", "rm \"$SBX_DATA/engram.egm\""]
        [[checks.commands]]
        name = "complains"
        command = ["sh", "-c", "test -s \"$SBX_DATA/engram.egm\" && echo '1 < 2' && exit 3"]
        [[checks.commands]]
        name = "hangs"
        command = ["sleep", "600"]
        timeout_secs = 1
        [[checks.commands]]
        name = "absent"
        command = ["./no-such-program"]
    "#;
    let world = world_with(&[], &(skipping_all_but(&[]) + commands));
    world.nsbx(&["validate", "t", "--junit", "nowhere/out.xml"]).exits(1).says("nowhere/out.xml");
    world.nsbx(&["validate", "t", "--junit", "out.xml"]).exits(4).says("took longer than 1s");

    let xml = std::fs::read_to_string(world.dir().join("out.xml")).unwrap();
    for part in [
        r#"tests="14" skipped="10" failures="2" errors="1""#,
        "<system-out>exit status 0<",
        r#"<failure message="failed (exit status: 3)">1 &lt; 2</failure>"#,
    ] {
        assert!(xml.contains(part), "{part} is not in {xml}");
    }
    assert!(world.sandbox_dir("t").join("data/engram.egm").exists());
}
