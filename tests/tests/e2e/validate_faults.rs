//! Each rail fails a stand-in with the matching fault, and says why.

use nsbx_standin::KEYSTONES;
use nsbx_tests::{Outcome, World, standin};

/// A sandbox `t` that runs a candidate with `fault`.
pub(crate) fn with_candidate(world: &World, fault: &str) {
    world.tiny_live().lay_out();
    world.create_faulty("t", fault);
}

#[track_caller]
pub(crate) fn fails_in(world: &World, rail: &str) -> Outcome {
    let outcome = world.nsbx(&["validate", "t", "--only", rail]).exits(4);
    assert!(outcome.mentions("FAIL: t"), "{outcome}");
    outcome
}

#[track_caller]
pub(crate) fn fails(fault: &str, rail: &str) -> Outcome {
    let world = World::new();
    with_candidate(&world, fault);
    fails_in(&world, rail)
}

#[test]
fn zero_loss_fails_a_tick_that_deletes() {
    fails("loses-nodes-on-tick", "zero-loss-under-load").says("under load it fell to");
}

#[test]
fn zero_loss_fails_a_dip_that_heals() {
    fails("loses-edges-briefly", "zero-loss-under-load").says("fell to 324 edges (-36)");
}

#[test]
fn zero_loss_fails_a_store_that_was_saved_over_at_create() {
    fails("saves-over-store", "zero-loss-under-load").says("it booted with").says("(-57)");
}

#[test]
fn zero_loss_fails_replies_that_are_cut_short() {
    fails("cut-replies", "zero-loss-under-load").says("no complete reply");
}

#[test]
fn a_crash_is_a_fail_with_the_log() {
    fails("crashes-under-load", "zero-loss-under-load")
        .says("the daemon died under load")
        .says("fatal: two ticks overlapped");
}

#[test]
fn a_binary_that_does_not_boot_is_a_fail_with_the_log_told_once() {
    let world = World::new();
    world.live().lay_out();
    world.nsbx(&["create", "t"]).ok();
    let binary = world.sandbox_dir("t").join("bin/engram");
    std::fs::remove_file(&binary).unwrap();
    std::fs::copy(standin().binary(&["dies-at-boot"]), &binary).unwrap();

    let outcome = world.nsbx(&["validate", "t"]).exits(4).says("FAIL: t").never_says("PASS");
    assert_eq!(outcome.stdout.matches("fatal: cannot map the index").count(), 1, "{outcome}");
}

#[test]
fn reboot_fails_a_loss_at_shutdown() {
    fails("loses-data-on-restart", "reboot-prove").says("the restart lost data");
}

#[test]
fn reboot_fails_records_that_are_duplicated_at_boot() {
    fails("duplicates-at-boot", "reboot-prove")
        .says("the restart added data")
        .says("it boots the snapshot with 360 edges, 123 nodes (+3)");
}

#[test]
fn reboot_fails_a_remerge_that_came_with_build() {
    let world = World::new();
    world.live().lay_out();
    world.nsbx(&["create", "t"]).ok();
    world.nsbx(&["build", "t", "--binary", standin().binary(&["remerges-at-boot"]).as_str()]).ok();
    fails_in(&world, "reboot-prove").says("3600 edges (+1800)");
}

#[test]
fn reboot_fails_at_the_remerge_threshold_and_not_below_it() {
    let mut world = World::new();
    world.live().lay_out();
    world.nsbx(&["create", "t"]).ok();
    world.set("NSBX_REMERGE_THRESHOLD", 1801);
    world.nsbx(&["validate", "t", "--only", "reboot-prove"]).ok();
    world.set("NSBX_REMERGE_THRESHOLD", 1800);
    fails_in(&world, "reboot-prove").says("NSBX_REMERGE_THRESHOLD is 1800");
}

#[test]
fn rss_fails_a_spike_over_the_bound() {
    let mut world = World::new();
    world.set("NSBX_RSS_BOUND_MB", 40);
    with_candidate(&world, "memory-spike");
    fails_in(&world, "rss-bound").says("under 40 MB");
}

#[test]
fn retrieval_fails_another_ranking() {
    fails("search-reranked", "retrieval-parity").says("\"memory\" finds [\"");
}

#[test]
fn keystones_fail_when_missing_or_altered() {
    fails("drops-keystone", "keystone-integrity").says(&format!("{} is missing", KEYSTONES[0]));
    fails("alters-keystone", "keystone-integrity").says(&format!("{} has `content`", KEYSTONES[0]));
}

#[test]
fn durability_fails_writes_that_skip_the_log() {
    fails("acks-without-logging", "write-durability").says("| after SIGKILL, ").says("is missing");
}

#[test]
fn durability_fails_writes_that_are_dropped_or_cut() {
    fails("drops-writes", "write-durability").says("is missing");
    fails("truncates-written-content", "write-durability").says("has other content");
}

#[test]
#[ignore = "needs Linux 6.5, and a filesystem that counts dirty pages"]
fn durability_fails_an_early_acknowledgement_only_where_the_stock_binary_syncs() {
    let syncing = |world: &World, name, exit| {
        let outcome = world.nsbx(&["--json", "validate", name, "--only", "write-durability"]);
        outcome.exits(exit).json()["checks"][0]["syncing"].take()
    };
    let (strict, lax) = (World::new(), World::new());
    strict.tiny_live().env("STANDIN_SYNC", 1).lay_out();
    strict.nsbx(&["create", "sound"]).ok();
    strict.create_faulty("t", "acks-before-sync");
    with_candidate(&lax, "acks-before-sync");
    assert_eq!(syncing(&strict, "sound", 0), "as-stock");
    assert_eq!(syncing(&strict, "t", 4), "late");
    assert_eq!(syncing(&lax, "t", 0), "not-required");
}

#[test]
fn rollback_fails_a_format_that_the_stock_binary_cannot_read() {
    fails("new-store-format", "rollback-prove").says("with the stock binary after a clean stop");
}

#[test]
fn content_fails_corruption_that_the_counts_hide() {
    fails("corrupts-content", "content-parity").says("of 120 items differ").says("has `content`");
}

#[test]
fn latency_fails_slow_reads() {
    fails("slow-reads", "latency-parity").says("; stock: median");
}

#[test]
fn stop_fails_a_daemon_that_outlasts_the_grace_in_the_plist() {
    let world = World::new();
    world.tiny_live().plist_key("ExitTimeOut", 1).lay_out();
    world.create_faulty("t", "slow-stop");
    fails_in(&world, "stop-in-time").says("killed after").says("within live's 1 s");
    nsbx_tests::processes::kill(world.pid("t"));
}

#[test]
fn content_parity_fails_damage_that_shows_only_in_what_the_candidate_saved() {
    use std::os::unix::fs::PermissionsExt;

    let world = World::new();
    world.tiny_live().lay_out();
    // Sound on the sandbox's data, whose copy leaves out *.tmp, and not on a fork's own files.
    let (sound, faulty) = (standin().binary(&[]), standin().binary(&["corrupts-content"]));
    let mark = "\"$ENGRAM_DATA_DIR/used.tmp\"";
    let script = format!("#!/bin/sh\n[ -e {mark} ] && exec '{faulty}'\n: > {mark}\nexec '{sound}'");
    let candidate = world.write("candidate", script);
    std::fs::set_permissions(&candidate, PermissionsExt::from_mode(0o755)).unwrap();
    world.nsbx(&["create", "t", "--binary", candidate.as_str()]).ok();
    fails_in(&world, "content-parity").says("after load and a restart").says("(garbled)");
}
