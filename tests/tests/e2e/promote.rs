//! A cutover under the stand-in launchd, and its automatic way back.

use std::fs::{self};
use std::os::unix::fs::symlink;
use std::time::Duration;

use nsbx_standin::Verb;
use nsbx_tests::{APPROVE, Production, mode, set_mode, standin};

#[test]
fn a_dry_run_changes_nothing_and_prints_the_plan_that_runs() {
    let prod = Production::sound();
    prod.world.nsbx(&["validate", "next"]).ok();
    let stamp = || nsbx_snapshot::stamp(&prod.world.home()).unwrap();
    let (files, pid) = (prod.live.fingerprint(), prod.launchd.pid());
    let state = nsbx_snapshot::stamp(&prod.world.home().join(".neuron")).unwrap();

    let dry =
        prod.world.nsbx(&["promote", "next", "-v"]).ok().says("Dry run").says("with 1 s of load");
    dry.says("launchctl bootout gui/").says("rollback.txt").never_says(prod.live.key());
    let planned = prod.world.json(&["promote", "next"]);
    assert_eq!(nsbx_snapshot::stamp(&prod.world.home().join(".neuron")).unwrap(), state);
    assert_eq!((prod.live.fingerprint(), prod.launchd.pid()), (files, pid));
    assert!(prod.launchd.calls().iter().all(|call| call.starts_with("print")));

    let before = stamp();
    let done = prod.world.json(&["promote", "next", APPROVE]);
    let without_time = |run: &serde_json::Value| {
        run["plan"].to_string().replace(run["plan"]["backup"].as_str().unwrap(), "BACKUP")
    };
    assert_eq!(without_time(&done), without_time(&planned));
    assert_ne!(stamp(), before);

    for shown in [planned, done, prod.world.json(&["rollback"])] {
        let fields: Vec<_> = shown["plan"]["steps"][0].as_object().unwrap().keys().collect();
        assert_eq!(fields, ["title", "details", "undo"]);
    }
    assert_eq!(prod.last_record().1["plan"]["steps"][0]["action"]["forward"], "back-up");
}

#[test]
fn a_promote_changes_one_value_keeps_every_write_and_outlives_its_sandbox() {
    let prod = Production::sound();
    prod.launchd.delay_bootout(Duration::from_millis(1200));
    prod.launchd.fail_next(Verb::Bootout, 1, 36);
    prod.launchd.fail_next(Verb::Bootstrap, 2, 5);
    let paused = prod.promote_paused_at("stopping live", &[]);
    let late = prod.live.write("after the backup");
    paused.resume().ok().says("is still stopping").says("downtime");
    prod.world.nsbx(&["destroy", "next"]).ok().never_says("warning");

    let installed = prod.running();
    assert_eq!(prod.live.get("/api/edition")["edition"], "next");
    assert!(prod.has(&late) && prod.live.binary().exists() && installed.exists());
    let old = String::from_utf8(prod.plist.clone()).unwrap();
    let expected = old.replace(&format!(">{}<", prod.live.binary()), &format!(">{installed}<"));
    assert_eq!(fs::read_to_string(prod.live.plist()).unwrap(), expected);

    let (backup, record) = prod.last_record();
    assert_eq!(fs::read(backup.join("ai.neuron.engram.plist")).unwrap(), prod.plist);
    let files = |dir| nsbx_snapshot::Inventory::of(dir, &()).unwrap();
    assert_eq!(files(&backup.join("store")), files(prod.live.data_dir()));
    assert_eq!((&record["user"], &record["report"]["outcome"]), (&"ana".into(), &"done".into()));
    assert!(record["report"]["downtime_ms"].as_u64().unwrap() >= 1200);
    assert!(!record.to_string().contains(prod.live.key()));
    assert_eq!(prod.watcher(), None);
}

#[test]
fn a_linked_binary_plist_keeps_its_link_format_and_mode() {
    let prod = Production::bare(
        |live| live.binary_plist(),
        |live| {
            let real = live.home().join("it's a job.plist");
            fs::rename(live.plist(), &real).unwrap();
            set_mode(&real, 0o640);
            symlink(real, live.plist()).unwrap();
        },
    );
    let prod = prod.with(&standin().binary_of_edition("next"));
    prod.promote(&[]).ok();
    let plist = prod.live.plist();
    assert!(plist.is_symlink() && fs::read(plist).unwrap().starts_with(b"bplist"));
    assert_eq!(mode(plist), 0o640);
    prod.rollback(&[]).ok();
    prod.assert_old_version();
}

/// Promotes a candidate with this fault, and requires the old version back with all of its data.
fn is_rolled_back(fault: &str, cause: &str, restores_data: bool) -> Production {
    let mut prod = Production::faulty(fault);
    if fault == "crashes-later" {
        prod.world.set("NSBX_WATCH_SECS", "2.5");
    }
    let (recent, counts) = (prod.live.write("since the snapshot"), prod.live.counts());
    let report = prod.promote(&["--json"]).exits(5).says(cause).json()["report"].take();
    prod.assert_old_version();
    assert!(prod.has(&recent));
    assert_eq!(prod.live.counts(), counts);
    assert_eq!(report["data_restored"], restores_data, "{report}");
    let kept = report["displaced"].as_array().unwrap();
    assert_eq!(kept.is_empty(), !restores_data);
    assert!(kept.iter().all(|dir| fs::read_dir(dir.as_str().unwrap()).unwrap().count() > 0));
    prod.world.nsbx(&["list"]).ok().never_says("warning");
    prod
}

#[test]
fn a_candidate_that_dies_at_boot_is_rolled_back() {
    is_rolled_back("dies-at-boot", "died before it answered", false);
}

#[test]
fn a_candidate_that_dies_while_watched_is_rolled_back() {
    is_rolled_back("crashes-later", "died", false);
}

#[test]
fn a_candidate_that_alters_a_keystone_is_rolled_back() {
    is_rolled_back("alters-keystone", "has changed", false);
}

#[test]
fn a_store_that_was_saved_over_is_restored_and_kept() {
    is_rolled_back("saves-over-store", "63 nodes", true);
}

#[test]
fn a_store_that_was_merged_into_itself_is_restored_and_kept() {
    is_rolled_back("remerges-at-boot", "merged into itself", true);
}

#[test]
fn what_a_failed_candidate_acknowledged_stays_in_service() {
    let prod = Production::faulty("alters-keystone");
    let paused = prod.promote_paused_at("verifying live", &[]);
    nsbx_tests::processes::wait_until("the candidate", || prod.live.is_serving());
    let acknowledged = prod.live.write("told to the candidate");
    paused.resume().exits(5);
    prod.assert_old_version();
    assert!(prod.has(&acknowledged));
}

#[test]
fn a_wrapper_that_ignores_the_variable_is_caught() {
    let prod = Production::bare(
        |live| live,
        |live| {
            let script = format!("#!/bin/sh\nexec '{}'\n", live.binary());
            fs::write(live.binary().with_file_name("engram-wrapper"), script).unwrap();
        },
    );
    let prod = prod.with(&standin().binary_of_edition("next"));
    prod.promote(&[]).exits(5).says("and not");
    prod.assert_old_version();
}

#[test]
fn a_bootout_that_is_refused_leaves_live_as_it_was() {
    let prod = Production::bare(|live| live.plist_key("ExitTimeOut", 1), |_| ());
    let prod = prod.with(&standin().binary_of_edition("next"));
    let pid = prod.launchd.pid();
    prod.launchd.fail_next(Verb::Bootout, 2, 125);
    prod.promote(&[]).exits(5).says("exited with 125").says("never stopped");
    prod.assert_old_version();
    assert_eq!(prod.launchd.pid(), pid);
}

#[test]
fn a_domain_that_cannot_be_asked_is_not_taken_for_a_stopped_job() {
    let prod = Production::sound();
    let paused = prod.promote_paused_at("stopping live", &[]);
    prod.launchd.delay_bootout(Duration::from_millis(500));
    // Two looks find the process before the stop. The next ones are the settle-poll's.
    prod.launchd.pass_next(Verb::Print, 2);
    prod.launchd.fail_next(Verb::Print, 3, 112);
    paused.resume().ok();
    assert_eq!(prod.launchd.calls().iter().filter(|call| call.starts_with("bootstrap")).count(), 1);
}

#[test]
fn a_way_back_that_fails_says_what_to_type_and_can_be_finished() {
    let prod = Production::sound();
    prod.launchd.fail_next(Verb::Bootstrap, 2, 122);
    let failed = prod.promote(&[]).exits(6).says("needs a person").says("rollback.txt");
    failed.says("nsbx rollback --i-approve-prod-cutover");
    prod.world.nsbx(&["list"]).ok().says("is unfinished");
    prod.world.nsbx(&["doctor"]).exits(1).says("is unfinished");
    prod.promote(&[]).exits(3).says("is unfinished");
    prod.rollback(&[]).ok();
    prod.assert_old_version();
    prod.world.nsbx(&["list"]).ok().never_says("unfinished");
}
