//! `promote.pause` and `promote.resume`.

use std::fs;

use nsbx_standin::Verb;
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::workload::{Change, Workload};
use nsbx_tests::{Haproxy, ONLY_FOR_LIVE, Production, standin};

/// Each hook runs `extra`, and then logs its name.
fn with_hooks(extra: &str) -> Production {
    let mut prod = Production::bare(|live| live, |_| ());
    let log = prod.world.write("hooks.log", "");
    prod.world.script("hook", &format!("#!/bin/sh\n{extra}\necho \"$1\" >>'{log}'\n"));
    prod.world.extend_profile(&format!(
        "{ONLY_FOR_LIVE}promote = {{ pause = ['./hook', 'pause'], resume = ['./hook', 'resume'], timeout_secs = 4 }}"
    ));
    prod.with(&standin().binary_of_edition("next"))
}

fn hooks(prod: &Production) -> String {
    fs::read_to_string(prod.world.dir().join("hooks.log")).unwrap().replace('\n', " ")
}

#[test]
fn clients_are_paused_from_before_the_stop_until_the_first_good_answer() {
    let prod = with_hooks("");
    prod.world.nsbx(&["promote", "next", "-v"]).ok().says("hook pause").says("hook resume");
    let paused = prod.promote_paused_at("resuming clients", &[]);
    assert_eq!((hooks(&prod), prod.edition()), ("pause ".into(), "next".into()));
    paused.resume().ok();
    prod.rollback(&[]).ok();
    assert_eq!(hooks(&prod), "pause resume pause resume ");
}

#[test]
fn they_stay_paused_through_an_undo_and_are_resumed_even_if_it_fails() {
    let prod = with_hooks("");
    prod.quirks().set("next", "crash_ms=1 boot_ms=1000");
    prod.promote(&[]).exits(5);
    assert_eq!(hooks(&prod), "pause resume ");
    prod.launchd.fail_next(Verb::Bootstrap, 2, 122);
    prod.promote(&[]).exits(6);
    assert_eq!(hooks(&prod), "pause resume pause resume ");
}

#[test]
fn with_clients_paused_a_partial_loss_at_boot_is_proof_of_damage() {
    let prod = with_hooks("");
    let (counts, paused) = (prod.live.counts(), prod.promote_paused_at("starting live", &[]));
    let store =
        fs::File::options().write(true).open(prod.live.data_dir().join("engram.egm")).unwrap();
    store.set_len(store.metadata().unwrap().len() / 4 * 3).unwrap();
    paused.resume().exits(5).says("the store is damaged");
    assert_eq!(prod.live.counts(), counts);
}

#[test]
fn a_pause_that_fails_or_hangs_leaves_live_running() {
    for (extra, reason) in [("exit 7", "exited with 7"), ("sleep 600", "did not end within")] {
        let prod = with_hooks(&format!("[ $1 = resume ] || {extra}"));
        let pid = prod.launchd.pid();
        prod.promote(&[]).exits(5).says(reason).says("never stopped");
        assert_eq!((hooks(&prod), prod.launchd.pid()), ("resume ".into(), pid));
    }
}

#[test]
fn a_resume_that_fails_needs_a_person() {
    let prod = with_hooks("[ $1 = pause ] || exit 7");
    prod.promote(&[]).exits(6).says("clients may still be paused").says("hook resume");
    assert_eq!(prod.edition(), "next");
}

#[test]
#[ignore = "slow: it waits for the time limits"]
fn a_pause_that_a_hung_daemon_defeats_does_not_stop_a_rollback() {
    let prod = with_hooks("[ $1 = resume ] || [ ! -e ../hung ] || exit 7");
    prod.promote(&[]).ok();
    fs::write(prod.backups().join("hung"), "").unwrap();
    processes::signal(prod.launchd.pid().unwrap(), Signal::STOP);
    prod.rollback(&[]).ok();
    prod.assert_old_version();
}

#[test]
fn the_watcher_resumes_only_after_a_pause_that_outlived_nsbx() {
    let prod = with_hooks("[ $1 = resume ] || { kill -9 $PPID; sleep 1; }");
    assert_eq!(prod.promote(&[]).code, None);
    prod.wait_for_watcher();
    prod.assert_old_version();
    assert_eq!(hooks(&prod), "pause resume ");
}

#[test]
fn a_missing_hook_is_refused() {
    let prod = with_hooks("");
    fs::remove_file(prod.world.dir().join("hook")).unwrap();
    prod.promote(&[]).exits(3).says("promote.pause");
}

#[test]
#[ignore = "needs haproxy and socat"]
fn no_request_fails_behind_haproxy() {
    let mut prod = Production::bare(|live| live, |_| ());
    let proxy = Haproxy::start(&prod.world, prod.live.port());
    prod.world.extend_profile(&format!("{ONLY_FOR_LIVE}{}", proxy.hooks()));
    let prod = prod.with(&standin().binary_of_edition("next"));
    prod.quirks().set("next", "boot_ms=500");
    prod.quirks().set("stock", "boot_ms=500");
    let mut nodes = prod.nodes();
    nodes.port = proxy.port;
    let client = Workload::start(nodes, &[Change::Insert, Change::Insert, Change::Edit], 1);

    prod.promote(&[]).ok();
    prod.rollback(&[]).ok();
    for step in ["starting live", "watching live"] {
        prod.promote_paused_at(step, &[]).end_with(&[Signal::KILL]);
        prod.wait_for_watcher();
        prod.assert_old_version();
    }
    let ledger = client.finish();
    ledger.assert_served_by(&prod.nodes());
    assert_eq!(ledger.failed, 0, "of {} requests", ledger.failed + ledger.acknowledged);
}
