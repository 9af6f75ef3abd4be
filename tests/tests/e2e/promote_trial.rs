//! What a cutover finds out while live still serves.

use std::fs;
use std::os::unix::fs::symlink;

use nsbx_standin::Scale;
use nsbx_tests::{Production, Wrapper, processes, standin};

/// Requires exit 3, and everything as it was.
#[track_caller]
fn refuses(prod: &Production, reason: &str) {
    let bin = || nsbx_core::files::entries(prod.live.binary().parent().unwrap()).unwrap();
    let state = || (prod.live.fingerprint(), prod.launchd.pid(), bin());
    let before = state();
    prod.promote(&[]).exits(3).says(reason);
    assert_eq!(state(), before);
    assert_eq!(prod.backups().read_dir().into_iter().flatten().count(), 0);
    assert!(!prod.launchd.calls().iter().any(|call| call.starts_with("bootout")));
}

const ARGUMENTS_END: (&str, &str) =
    ("</array>", "<string>--config</string><string>/missing</string></array>");

#[test]
fn a_job_that_was_edited_and_not_reloaded_is_refused() {
    let key = "<key>ENGRAM_PORT</key>";
    let added = format!("<key>STANDIN_CHECKPOINT_EVERY</key><string>50</string>{key}");
    for wrapper in [Wrapper::Exec, Wrapper::Loose] {
        for (from, to) in [ARGUMENTS_END, (key, &added), ("STANDIN_IS_LIVE", "OTHER")] {
            let prod = Production::wrapped(wrapper, "", |live| live);
            prod.edit_plist(from, to);
            refuses(&prod, "is not the job that is running");
        }
    }
}

#[test]
fn an_edit_is_noticed_after_the_manager_has_restarted_the_job_without_it() {
    let prod = Production::bare(|live| live.plist_key("ThrottleInterval", 1), |_| ());
    prod.edit_plist(ARGUMENTS_END.0, ARGUMENTS_END.1);
    let first = prod.launchd.pid().unwrap();
    processes::kill(first);
    processes::wait_until("a restart", || prod.live.is_serving());
    refuses(&prod.with(&standin().binary_of_edition("next")), "is not the job that is running");
}

#[test]
fn a_wrapper_that_was_edited_or_removed_is_refused() {
    let prod = Production::sound();
    let wrapper = prod.live.binary().with_file_name("engram-wrapper");
    fs::write(&wrapper, "#!/bin/sh\nexit 1\n").unwrap();
    fs::File::open(&wrapper).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    refuses(&prod, "has changed since live started");
    fs::remove_file(&wrapper).unwrap();
    refuses(&prod, "could not start");
}

#[test]
fn so_is_a_config_file_that_the_wrapper_names_and_that_has_gone() {
    let prod = Production::bare(
        |live| live,
        |live| {
            fs::write(live.home().join("app.conf"), "").unwrap();
            let script = "#!/bin/sh\nexec \"$ENGRAM_REAL_BIN\" --config \"$HOME/app.conf\"\n";
            fs::write(live.binary().with_file_name("engram-wrapper"), script).unwrap();
        },
    );
    fs::remove_file(prod.live.home().join("app.conf")).unwrap();
    refuses(&prod.with(&standin().binary_of_edition("next")), "app.conf is missing");
}

#[test]
fn a_wrapper_may_use_up_arguments_and_change_variables() {
    let prod = Production::bare(
        |live| live.env("MODE", "plain"),
        |live| {
            let text = fs::read_to_string(live.plist()).unwrap();
            fs::write(live.plist(), text.replace("</array>", "<string>prod</string></array>"))
                .unwrap();
            let script = "#!/bin/sh\nMODE=$1 exec \"$ENGRAM_REAL_BIN\"\n";
            fs::write(live.binary().with_file_name("engram-wrapper"), script).unwrap();
        },
    );
    let prod = prod.with(&standin().binary_of_edition("next"));
    prod.edit_plist("</plist>", "<!-- a remark --></plist>");
    prod.promote(&[]).ok();
}

#[test]
fn a_binary_that_was_upgraded_under_the_running_daemon_is_refused() {
    let prod = Production::bare(|live| live, |_| ());
    fs::remove_file(prod.live.binary()).unwrap();
    fs::copy(standin().binary_of_edition("v3"), prod.live.binary()).unwrap();
    let prod = prod.with(&standin().binary_of_edition("next"));
    prod.world.nsbx(&["promote", "next"]).exits(3);
    refuses(&prod, "is not the binary that is running");
}

#[test]
fn a_link_that_now_leads_to_another_version_is_refused() {
    let link_to = |link: &camino::Utf8Path, edition| {
        fs::remove_file(link).unwrap();
        symlink(standin().binary_of_edition(edition), link).unwrap();
    };
    let prod = Production::bare(|live| live, |live| link_to(live.binary(), "v1"));
    link_to(prod.live.binary(), "v3");
    refuses(&prod.with(&standin().binary_of_edition("next")), "is not the binary that is running");
}

#[test]
#[ignore = "slow: it tries many faulty builds"]
fn a_candidate_that_fails_on_todays_store_never_meets_live() {
    for (fault, reason) in [
        ("crashes-at-once", "the new binary does not boot"),
        ("boots-empty", "0 nodes"),
        ("alters-keystone", "has changed"),
        ("corrupts-one-node", "has `content`"),
        ("loses-incoming-edges", "`edges"),
        ("remerges-at-boot", "merged into itself"),
    ] {
        let prod = Production::bare(|live| live.scale(Scale::SMALL), |_| ());
        let candidate = match fault {
            "crashes-at-once" => {
                let binary = standin().binary(&[]);
                let script =
                    format!("#!/bin/sh\n[ -e \"$ENGRAM_DATA_DIR/today\" ] || exec '{binary}'\n");
                prod.world.script("candidate", &script)
            }
            _ => standin().binary(&[fault]),
        };
        let prod = prod.with(&candidate);
        fs::write(prod.live.data_dir().join("today"), "").unwrap();
        refuses(&prod, reason);
    }
}

#[test]
fn live_is_not_stopped_if_its_own_binary_would_not_come_back() {
    let prod = Production::sound();
    fs::write(prod.live.data_dir().join("poison"), "").unwrap();
    refuses(&prod, "live's own binary does not boot");
    fs::remove_file(prod.live.data_dir().join("poison")).unwrap();

    fs::write(prod.live.data_dir().join("engram.egm"), "").unwrap();
    refuses(&prod, "live's own binary finds only");
}

#[test]
fn a_way_back_that_would_not_boot_in_time_is_refused() {
    let mut prod = Production::with_quirky_copies("boot_ms=600000");
    prod.world.set("NSBX_BOOT_TIMEOUT_SECS", 1);
    refuses(&prod, "raise NSBX_BOOT_TIMEOUT_SECS");
}
