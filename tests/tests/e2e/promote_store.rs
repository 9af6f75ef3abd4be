//! Live's store is replaced on proof of damage, and on nothing less.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nsbx_standin::{KEYSTONES, Verb};
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::workload::{Change, Items, Ledger, Workload};
use nsbx_tests::{APPROVE, Paused, Production, Run, standin};

fn store_id(prod: &Production) -> u64 {
    prod.live.data_dir().metadata().unwrap().ino()
}

#[test]
fn an_old_version_that_boots_slowly_is_not_taken_for_a_damaged_store() {
    let mut prod = Production::sound();
    prod.quirks().set("next", "crash_ms=1500");
    prod.quirks().set("stock", "boot_ms=6000");
    prod.world.set("NSBX_BOOT_TIMEOUT_SECS", 4);
    prod.world.set("NSBX_WATCH_SECS", 2);
    let (store, client) = (store_id(&prod), Workload::start(prod.nodes(), &[Change::Insert], 1));
    prod.promote(&[]).exits(5).never_says("damaged");
    prod.assert_old_version();
    client.finish().assert_served_by(&prod.nodes());
    assert_eq!(store_id(&prod), store);
}

#[test]
#[ignore = "slow: it waits for the time limits"]
fn a_job_that_never_spawns_is_not_taken_for_a_damaged_store() {
    let mut prod = Production::sound();
    prod.world.set("NSBX_BOOT_TIMEOUT_SECS", 4);
    let store = store_id(&prod);
    prod.launchd.leave_spawns_pending();
    prod.launchd.fail_next(Verb::Kickstart, 100, 1);
    prod.promote(&[]).exits(6).never_says("damaged");
    prod.launchd.clear_faults();
    prod.rollback(&[]).ok();
    prod.assert_old_version();
    assert_eq!(store_id(&prod), store);
}

#[test]
fn a_client_that_deletes_more_than_it_adds_loses_nothing() {
    let mut prod = Production::sound();
    prod.world.set("NSBX_WATCH_SECS", 1.5);
    let client =
        Workload::start(prod.nodes(), &[Change::Insert, Change::Delete, Change::Delete], 2);
    let promoted = prod.promote(&[]);
    assert!(matches!(promoted.code, Some(0 | 5)), "{promoted}");
    client.finish().assert_served_by(&prod.nodes());
    prod.world.nsbx(&["list"]).ok().never_says("unfinished");
}

#[test]
fn changes_made_while_nobody_watched_are_kept_by_the_recovery() {
    let prod = Production::sound();
    prod.kill_with_watcher(prod.promote_paused_at("watching live", &[]));
    let (nodes, mut rng) = (prod.nodes(), fastrand::Rng::with_seed(3));
    let mut ledger = Ledger::of(&nodes);
    (0..550).for_each(|_| ledger.change(&nodes, Change::Delete, &mut rng));
    (0..200).for_each(|_| ledger.change(&nodes, Change::Insert, &mut rng));
    prod.rollback(&[]).ok();
    prod.assert_old_version();
    ledger.assert_served_by(&nodes);
}

#[test]
fn a_client_that_empties_the_store_is_obeyed_and_the_user_can_compare() {
    let prod = Production::sound();
    let paused = prod.promote_paused_at("watching live", &[]);
    let nodes = prod.nodes();
    assert!(nodes.all().keys().all(|id| nodes.delete(id)));
    let report = paused.resume().exits(5).says("no proof").stdout;
    prod.assert_old_version();
    assert!(prod.live.counts().nodes == 0 && !prod.has(KEYSTONES[0]));

    let commands = report.split('`').find(|text| text.contains("nsbx diff")).unwrap();
    prod.world.program("sh").args(["-ec", commands]).run().ok().says("0 nodes (-120)");
}

#[test]
fn a_store_that_kills_the_old_binary_is_replaced_and_kept() {
    let prod = Production::sound();
    let recent = prod.live.write("before the cutover");
    prod.quirks().set("next", "crash_ms=1");
    let paused = prod.promote_paused_at("verifying live", &[]);
    fs::write(prod.live.data_dir().join("poison"), "as the candidate left it").unwrap();
    paused.resume().exits(5).says("dies on a copy of the store");
    prod.assert_old_version();
    assert!(prod.has(&recent) && prod.last_record().0.join("store-displaced/poison").exists());
}

#[test]
fn a_sound_new_version_stays_if_the_old_one_cannot_read_what_it_wrote() {
    let prod = Production::bare(|live| live, |_| ()).with(&standin().binary(&["new-store-format"]));
    let paused = prod.promote_paused_at("watching live", &[]);
    let (promoted, written) = (prod.running(), prod.live.write("in the new format"));
    paused.end_with(&[Signal::KILL]);
    prod.wait_for_watcher();
    assert!(prod.running() == promoted && prod.has(&written));
    assert_eq!(prod.last_record().1["report"]["outcome"], "done");
}

#[test]
fn so_it_does_for_a_single_edit_and_a_rollback_is_then_refused() {
    let prod = Production::with_quirky_copies("misreads_edits=1");
    let paused = prod.promote_paused_at("watching live", &[]);
    let nodes = prod.nodes();
    Ledger::of(&nodes).change(&nodes, Change::Edit, &mut fastrand::Rng::with_seed(5));
    paused.end_with(&[Signal::INT]).ok().says("the new version stays");
    prod.rollback(&[]).exits(3).says("other contents");
    assert_eq!(prod.edition(), "next");
}

#[test]
fn a_store_that_the_candidates_stop_leaves_unreadable_to_both_is_replaced() {
    let prod = Production::faulty("new-store-format");
    let paused = prod.promote_paused_at("watching live", &[]);
    let counts = prod.live.counts();
    prod.live.write("so that the stop saves");
    paused.end_with(&[Signal::INT]).exits(5).says("the new version's end left only");
    prod.assert_old_version();
    assert_eq!(prod.live.counts(), counts);
}

#[test]
fn shipped_data_stays_in_service_once_a_client_has_changed_it() {
    for change in [Change::Insert, Change::Edit, Change::Delete] {
        let prod = Production::sound();
        prod.teach();
        let paused = prod.promote_paused_at("watching live", &["--data"]);
        let mut ledger = Ledger::of(&prod.nodes());
        ledger.change(&prod.nodes(), change, &mut fastrand::Rng::with_seed(4));
        paused.end_with(&[Signal::INT]).exits(5).says("the new data stays in service");
        prod.assert_old_version();
        ledger.assert_served_by(&prod.nodes());
        assert!(prod.last_record().0.join("store-replaced").is_dir());
    }
}

#[test]
fn shipped_data_stays_if_a_candidate_that_timed_out_takes_a_write_after_all() {
    let mut prod = Production::sound();
    prod.teach();
    prod.world.set("NSBX_BOOT_TIMEOUT_SECS", 3);
    prod.quirks().set("next", "boot_ms=5000");
    let command = ["promote", "next", "--data"];
    let undo = prod.step_number(&command, "verifying live") + 1;
    let paused = Paused::at(&prod.world, undo, &[&command[..], &[APPROVE]].concat()).unwrap();
    processes::wait_until("the candidate", || prod.live.is_serving());
    let written = prod.live.write("late");
    paused.resume().exits(5);
    assert!(prod.has(&written));
}

#[test]
fn what_clients_doubled_while_the_old_version_stopped_is_no_merge() {
    let mut prod = Production::sound();
    let paused = prod.promote_paused_at("finishing the backup", &[]);
    prod.live.start();
    let edge = serde_json::json!({"from_id": KEYSTONES[0], "to_id": KEYSTONES[1]});
    (0..prod.live.counts().edges).for_each(|_| drop(prod.live.post("/api/edges", edge.clone())));
    // The log is replayed, so the candidate's stop rewrites the files.
    prod.live.kill();
    let store = store_id(&prod);
    paused.resume().exits(5);
    assert_eq!(store_id(&prod), store);
}

#[test]
fn a_candidate_that_fails_after_clients_wrote_to_it_keeps_their_writes() {
    let mut prod = Production::sound();
    prod.world.set("NSBX_WATCH_SECS", 3);
    let paused = prod.promote_paused_at("watching live", &[]);
    let written = prod.live.write("told to the candidate");
    processes::kill(prod.launchd.pid().unwrap());
    paused.resume().exits(5).says("died");
    prod.assert_old_version();
    assert!(prod.has(&written));
}
