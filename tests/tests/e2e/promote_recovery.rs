//! A recovery converges, keeps what the user has mended, and touches only its own daemon.

use std::fs;

use nsbx_standin::Verb;
use nsbx_tests::{APPROVE, Production, Run, World, processes, standin};

#[test]
#[ignore = "slow: it waits for the time limits"]
fn a_mended_job_stays_mended() {
    let prod = Production::sound();
    let config = prod.world.write("app.conf", "");
    let paused = prod.promote_paused_at("starting live", &[]);
    prod.edit_plist("</array>", "<string>--config</string><string>/missing</string></array>");
    paused.resume().exits(6).never_says("damaged");

    prod.edit_plist("/missing", config.as_str());
    prod.rollback(&[]).ok();
    assert_eq!(prod.running(), prod.live.binary());
    assert!(fs::read_to_string(prod.live.plist()).unwrap().contains(config.as_str()));
}

#[test]
fn an_edit_is_kept_while_the_job_is_pointed_back() {
    let prod = Production::sound();
    prod.kill_with_watcher(prod.promote_paused_at("watching live", &[]));
    prod.edit_plist("</plist>", "<!-- mine --></plist>");
    prod.rollback(&[]).ok();
    assert_eq!(prod.running(), prod.live.binary());
    assert!(fs::read_to_string(prod.live.plist()).unwrap().contains("<!-- mine -->"));
}

#[test]
fn live_is_not_restarted_once_the_user_has_put_it_right() {
    let prod = Production::sound();
    prod.launchd.fail_next(Verb::Bootstrap, 2, 122);
    prod.promote(&[]).exits(6);
    prod.launchd.bootstrap(&prod.live);
    let (pid, written) = (prod.launchd.pid(), prod.live.write("after the mending"));
    prod.rollback(&[]).ok();
    assert!(prod.launchd.pid() == pid && prod.has(&written));
    prod.world.nsbx(&["list"]).ok().never_says("unfinished");
}

#[test]
fn an_old_version_that_is_still_booting_is_left_to_boot() {
    let mut prod = Production::sound();
    let paused = prod.promote_paused_at("starting live", &[]);
    prod.kill_with_watcher(paused);
    prod.quirks().set("stock", "boot_ms=5000");
    prod.world.set("NSBX_BOOT_TIMEOUT_SECS", 0.3);
    prod.rollback(&[]).exits(6).says("is left running");
    let pid = prod.launchd.pid();
    processes::wait_until("a recovery", || prod.rollback(&[]).code == Some(0));
    prod.assert_old_version();
    assert_eq!(prod.launchd.pid(), pid);
}

#[test]
fn a_new_version_that_a_reboot_started_is_examined_too() {
    let prod = Production::bare(|live| live, |_| ()).with(&standin().binary(&["new-store-format"]));
    prod.kill_with_watcher(prod.promote_paused_at("stopping live", &[]));
    prod.kill_live();
    prod.launchd.bootstrap(&prod.live);
    let written = prod.live.write("in the new format");
    prod.rollback(&[]).ok().says("the new version stays");
    assert!(prod.has(&written));
    prod.rollback(&["--data"]).ok();
    prod.assert_old_version();
}

#[test]
fn config_that_was_mended_before_any_answer_stays_mended() {
    let prod = Production::sound();
    prod.kill_with_watcher(prod.promote_paused_at("verifying live", &[]));
    let config = prod.live.data_dir().join("config.json");
    fs::write(&config, "mine").unwrap();
    prod.rollback(&[]).ok();
    assert_eq!(fs::read_to_string(config).unwrap(), "mine");
}

#[test]
fn another_daemons_cutover_is_never_resumed() {
    let prod = Production::sound();
    prod.kill_with_watcher(prod.promote_paused_at("starting live", &[]));
    let text = fs::read_to_string(prod.live.plist()).unwrap();
    let plist = prod.world.write("other.plist", text.replace("ai.neuron.engram", "other"));
    for backups in ["~/.neuron/backups", "other backups"] {
        let lines =
            format!("extends = 'engram'\nlive.plist = {plist:?}\nlive.backups = '{backups}'");
        let other = prod.world.write("other.toml", lines);
        prod.rollback(&["--profile", other.as_str()]).exits(3);
        assert!(!prod.launchd.is_loaded());
    }
    prod.rollback(&[]).ok();
    prod.assert_old_version();
}

#[test]
#[ignore = "slow: it waits for the time limits"]
fn a_launchctl_that_hangs_is_given_up_on() {
    let prod = Production::bare(|live| live, |_| ()).with(&standin().binary_of_edition("next"));
    let hung = prod.world.script("hung/launchctl", "#!/bin/sh\nsleep 600\n");
    let mut command = prod.world.command(&["promote", "next", APPROVE]);
    command.env("PATH", format!("{}:/usr/bin:/bin", hung.parent().unwrap()));
    command.run().exits(3).says("did not end within");
}

#[test]
fn a_systemctl_that_hangs_is_given_up_on() {
    let mut world = World::new();
    world.script("bin/systemctl", "#!/bin/sh\nsleep 600\n");
    world.extend_profile("live = { manager = 'systemd', unit = 'engram' }");
    world.nsbx(&["rollback", APPROVE]).exits(3).says("did not end within");
}
