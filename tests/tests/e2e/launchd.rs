//! What a cutover takes from launchd itself: the job's domain, and its time to stop.

use nsbx_standin::Verb;
use nsbx_tests::{Production, standin};

fn in_domain(kind: &str) -> Production {
    let mut prod = Production::bare(|live| live, |_| ());
    prod.launchd.bootout();
    prod.launchd.choose_domain(kind);
    prod.launchd.bootstrap(&prod.live);
    prod.with(&standin().binary_of_edition("next"))
}

#[track_caller]
fn assert_loaded_in_its_domain(prod: &Production) {
    assert!(prod.launchd.launchctl(&["print", &prod.launchd.service()]).status.success());
}

#[test]
fn a_background_job_is_promoted_over_ssh_and_comes_back_to_its_domain_once_unloaded() {
    let prod = in_domain("user");
    prod.launchd.set_domain_unavailable(true);
    prod.promote(&["-v"]).ok().says("launchctl bootout user/");
    assert_eq!(prod.edition(), "next");

    prod.launchd.clear_faults();
    prod.launchd.bootout();
    prod.rollback(&[]).ok();
    prod.assert_old_version();
    assert_loaded_in_its_domain(&prod);
}

#[test]
fn the_watcher_starts_a_stopped_job_in_the_domain_that_held_it() {
    let prod = in_domain("user");
    prod.promote_paused_at("starting live", &[]).end_with(&[nsbx_tests::processes::Signal::KILL]);
    prod.wait_for_watcher();
    prod.assert_old_version();
    assert_loaded_in_its_domain(&prod);
}

#[test]
#[ignore = "needs root"]
fn a_daemon_of_the_system_is_promoted_there() {
    let prod = in_domain("system");
    prod.promote(&["-v"]).ok().says("launchctl bootout system/");
    assert_eq!(prod.edition(), "next");
}

#[test]
fn a_job_whose_domain_cannot_be_found_out_is_left_running() {
    let prod = in_domain("user");
    prod.launchd.fail_next(Verb::Print, 3, 112);
    prod.promote(&[]).exits(3);
    prod.assert_old_version();
}

#[test]
fn the_plan_says_that_launchd_cuts_a_long_stop_short_and_that_grants_stay_behind() {
    let prod = Production::bare(|live| live.plist_key("ExitTimeOut", 300), |_| ());
    let prod = prod.with(&standin().binary_of_edition("next"));
    let plan = prod.world.nsbx(&["promote", "next"]).ok();
    plan.says("`ExitTimeOut` is 300, but launchd gives live 60 s").says("privacy grants");
    prod.promote(&[]).ok();
    prod.world.nsbx(&["rollback"]).ok().never_says("privacy grants");
}
