//! Nothing starts on live's store until every process of the job has gone.

use nsbx_tests::processes::{self, Signal};
use nsbx_tests::workload::{Change, Ledger, Workload};
use nsbx_tests::{Production, Run, Wrapper};

const MIX: &[Change] = &[Change::Insert, Change::Insert, Change::Edit];

/// A second daemon's stale save shows only once the store is loaded again.
#[track_caller]
fn assert_one_daemon_kept_everything(prod: &Production, ledger: &Ledger) {
    assert_eq!(prod.quirks().overlaps(), "");
    prod.kill_live();
    prod.launchd.bootstrap(&prod.live);
    ledger.assert_served_by(&prod.nodes());
}

#[test]
fn a_candidate_that_never_listened_is_waited_for_while_it_saves() {
    let mut prod = Production::wrapped(Wrapper::Loose, "", |live| live);
    prod.quirks().set("next", "boot_ms=600000 save_ms=3000");
    prod.world.set("NSBX_BOOT_TIMEOUT_SECS", 5);
    let client = Workload::start(prod.nodes(), MIX, 1);
    prod.promote(&[]).exits(5).says("did not answer");
    prod.assert_old_version();
    assert_one_daemon_kept_everything(&prod, &client.finish());
}

#[test]
fn the_watcher_waits_for_a_daemon_whose_wrapper_has_gone() {
    let prod = Production::wrapped(Wrapper::Loose, "save_ms=4000", |live| live);
    let client = Workload::start(prod.nodes(), MIX, 2);
    let paused = prod.promote_paused_at("stopping live", &[]);
    processes::signal(paused.pid(), Signal::CONT);
    processes::wait_until("the wrapper to end", || !prod.launchd.is_loaded());
    paused.end_with(&[Signal::KILL]);
    prod.wait_for_watcher();
    prod.assert_old_version();
    assert_one_daemon_kept_everything(&prod, &client.finish());
}

#[test]
fn a_daemon_that_the_manager_never_signals_is_asked_to_stop() {
    let prod = Production::wrapped(Wrapper::Loose, "", |live| {
        live.plist_key("AbandonProcessGroup", true).plist_key("ExitTimeOut", 1)
    });
    let client = Workload::start(prod.nodes(), MIX, 3);
    prod.promote(&[]).ok().says("as a child of its wrapper").says("sending SIGTERM");
    assert_eq!(prod.edition(), "next");
    assert_one_daemon_kept_everything(&prod, &client.finish());
}

#[test]
#[cfg(target_os = "linux")]
fn a_detached_helper_is_named_in_the_plan_and_ended() {
    let script =
        "#!/bin/sh\nsetsid sleep 600 &\necho $! >\"$HOME/helper\"\nexec \"$ENGRAM_REAL_BIN\"\n";
    let prod = Production::bare(
        |live| live.plist_key("ExitTimeOut", 1),
        |live| std::fs::write(live.binary().with_file_name("engram-wrapper"), script).unwrap(),
    );
    let prod = prod.with(&nsbx_tests::standin().binary_of_edition("next"));
    let helper = std::fs::read_to_string(prod.live.home().join("helper")).unwrap();
    prod.promote(&[]).ok().says(&format!("process {} has left the job's group", helper.trim()));
    assert!(!processes::is_alive(helper.trim().parse().unwrap()));
}

#[test]
#[ignore = "slow: it waits for the time limits"]
fn a_deaf_candidate_that_the_manager_has_let_go_is_killed_in_the_end() {
    let mut prod = Production::wrapped(Wrapper::Loose, "", |live| live.plist_key("ExitTimeOut", 1));
    prod.quirks().set("next", "boot_ms=600000 deaf=1");
    prod.world.set("NSBX_BOOT_TIMEOUT_SECS", 5);
    prod.promote(&[]).exits(5).says("sending SIGKILL");
    prod.assert_old_version();
    assert_eq!(prod.quirks().overlaps(), "");
}

#[test]
fn a_second_daemon_on_the_store_is_noticed_though_it_has_no_port() {
    let prod = Production::sound();
    prod.quirks().set("stock", "boot_ms=600000");
    let mut command = prod.world.program(prod.live.binary());
    command
        .env("ENGRAM_DATA_DIR", prod.live.data_dir())
        .env("ENGRAM_PORT", prod.live.port().to_string());
    let mut by_hand = command.env("STANDIN_QUIRKS", prod.quirks().dir()).spawn().unwrap();
    let refused = prod.promote(&[]);
    by_hand.kill().unwrap();
    by_hand.wait().unwrap();
    refused.exits(3).says(&format!("process {}", by_hand.id())).says("not the job's");
}

#[test]
fn rollback_txt_waits_for_a_daemon_whose_wrapper_has_gone() {
    let prod = Production::wrapped(Wrapper::Loose, "", |live| live);
    prod.quirks().set("next", "save_ms=3000");
    prod.promote(&[]).ok();
    let client = Workload::start(prod.nodes(), MIX, 4);
    prod.world.program("sh").arg(prod.last_record().0.join("rollback.txt")).run().ok();
    processes::wait_until("the old version", || prod.live.is_serving());
    prod.assert_old_version();
    assert_one_daemon_kept_everything(&prod, &client.finish());
}

#[test]
fn so_it_does_if_the_wrapper_went_before_the_script_began() {
    let prod = Production::wrapped(Wrapper::Loose, "save_ms=4000", |live| live);
    let paused = prod.promote_paused_at("stopping live", &[]);
    processes::signal(paused.pid(), Signal::CONT);
    processes::wait_until("the wrapper to end", || !prod.launchd.is_loaded());
    prod.kill_with_watcher(paused);
    prod.quirks().set("stock", "");
    prod.world.program("sh").arg(prod.last_record().0.join("rollback.txt")).run().ok();
    processes::wait_until("the old version", || prod.live.is_serving());
    assert_eq!(prod.quirks().overlaps(), "");
}

#[test]
fn data_is_never_swapped_under_a_job_that_something_else_has_started() {
    let prod = Production::sound();
    let (taught, paused) = (prod.teach(), prod.promote_paused_at("swapping the data", &["--data"]));
    prod.launchd.bootstrap(&prod.live);
    let written = prod.live.write("to the store that was to go");
    paused.resume().exits(5).says("something else started");
    assert!(prod.has(&written) && !prod.has(&taught));
}

#[test]
fn a_job_that_launchd_only_loads_is_started() {
    let prod = Production::sound();
    prod.launchd.leave_spawns_pending();
    prod.promote(&[]).ok();
    assert_eq!(prod.edition(), "next");
    prod.world.program("sh").arg(prod.last_record().0.join("rollback.txt")).run().ok();
    processes::wait_until("the old version", || prod.live.is_serving());
    prod.assert_old_version();
}
