//! What `promote` refuses, before it changes anything.

use std::fs::{self};

use nsbx_tests::{APPROVE, Production, Run, World, set_mode, standin};

#[track_caller]
fn refuses(prod: &Production, flags: &[&str], reason: &str) {
    let before = (prod.live.fingerprint(), prod.launchd.pid());
    prod.promote(flags).exits(3).says(reason);
    assert_eq!((prod.live.fingerprint(), prod.launchd.pid()), before);
    assert!(!prod.backups().exists());
}

/// Runs `check` while the file has other content.
fn while_edited(
    path: &camino::Utf8Path,
    edit: impl FnOnce(String) -> String,
    check: impl FnOnce(),
) {
    let text = fs::read_to_string(path).unwrap();
    fs::write(path, edit(text.clone())).unwrap();
    check();
    fs::write(path, text).unwrap();
}

#[test]
fn only_a_fresh_pass_of_this_binary_profile_and_data_will_do() {
    let prod = Production::sound();
    let verdict = prod.world.sandbox_dir("next").join("validate.json");
    let backdate = |text: String| {
        let mut record: serde_json::Value = serde_json::from_str(&text).unwrap();
        record["finished_at"] = "2020-01-01T00:00:00Z".into();
        record.to_string()
    };
    while_edited(&verdict, backdate, || refuses(&prod, &[], "more than 24 hours old"));

    let other = prod.world.write("other.toml", "extends = 'engram'\nchecks.top_k = 3");
    refuses(&prod, &["--profile", other.as_str()], "another profile");
    prod.world.add_node("next", "unvalidated");
    refuses(&prod, &["--data"], "has changed since it was validated");
    prod.world.nsbx(&["promote", "next"]).ok();

    let swapped = standin().binary(&[]);
    prod.world.nsbx(&["build", "next", "--binary", swapped.as_str()]).ok();
    refuses(&prod, &[], "no fresh PASS");
}

#[test]
fn live_must_be_the_same_and_able_to_start_again() {
    let prod = Production::sound();
    let plist = prod.live.plist();
    let edited = |from: &str, to: &str, reason: &str| {
        while_edited(plist, |text| text.replace(from, to), || refuses(&prod, &[], reason));
    };
    let other = standin().binary_of_edition("other");
    edited(&format!(">{}<", prod.live.binary()), &format!(">{other}<"), "the baseline came from");
    edited(prod.live.data_dir().as_str(), prod.world.bin().as_str(), "was made from");
    edited(">ai.neuron.engram<", "><", "no usable `Label`");
    edited("<true/>", "<false/>", "without starting it");
    edited("</dict>", "", "cannot read live's plist");

    set_mode(plist, 0o664);
    refuses(&prod, &[], "owner or mode");
    set_mode(plist, 0o644);
    prod.launchd.set_disabled(true);
    refuses(&prod, &[], "launchctl enable");
    prod.launchd.clear_faults();
    prod.launchd.set_domain_unavailable(true);
    refuses(&prod, &[], "out of reach");
    prod.launchd.clear_faults();

    let mut elsewhere = prod.world.command(&["promote", "next", APPROVE]);
    elsewhere.env("ENGRAM_LIVE_DATA_DIR", prod.world.bin()).run().exits(3).says("does not serve");
    prod.launchd.bootout();
    refuses(&prod, &[], "is not serving");
}

#[test]
fn a_profile_with_no_manager_cannot_be_promoted_to() {
    let (mut world, live) = World::with_live();
    let (binary, port) = (live.binary(), live.port());
    world.extend_profile(&format!("[live]\nmanager = 'none'\nbinary = {binary:?}\nport = {port}"));
    world.nsbx(&["create", "next"]).ok();
    let refused = world.nsbx(&["promote", "next", "--json"]).exits(3).says("no service manager");
    assert_eq!(refused.json()["error"]["kind"], "refused");
}

#[test]
fn a_second_promote_is_told_who_has_live() {
    let prod = Production::sound();
    let first = prod.promote_paused_at("switching the job", &[]);
    let mut second = prod.world.command(&["promote", "next", APPROVE]);
    second.env("USER", "ben").run().exits(3).says("ana").says(&format!("process {}", first.pid()));
    prod.rollback(&[]).exits(3).says("under way");
    first.resume().ok();
}

#[test]
fn a_binary_that_changes_after_the_gate_is_never_installed() {
    let prod = Production::sound();
    let paused = prod.promote_paused_at("installing the binary", &[]);
    let binary = prod.world.sandbox_dir("next").join("bin/engram");
    fs::remove_file(&binary).unwrap();
    fs::copy(standin().binary(&["boots-empty"]), &binary).unwrap();
    paused.resume().exits(5).says("no longer the binary that was validated");
    prod.assert_old_version();
}

#[test]
fn a_new_profile_does_not_make_another_store_pass_for_lives() {
    let prod = Production::bare(|live| live, |_| ());
    let (world, other) = (&prod.world, prod.world.dir().join("old copy"));
    nsbx_snapshot::clone_tree(prod.live.data_dir(), &other, &()).unwrap();
    world.command(&["create", "next"]).env("ENGRAM_LIVE_DATA_DIR", &other).run().ok();
    let profile = world.write("p.toml", "extends = 'profile.toml'\nchecks.top_k = 3");
    world.nsbx(&["up", "next", "--profile", profile.as_str()]).ok();
    prod.record_pass();
    refuses(&prod, &["--profile", profile.as_str()], "old copy");
}

#[test]
#[ignore = "needs root"]
fn a_binary_is_installed_only_where_the_daemons_user_can_reach_it() {
    let mut world = World::reachable();
    world.set("NSBX_WATCH_SECS", "0.1");
    world.set("NSBX_ROOT", world.dir().join("state"));
    let (live, launchd) = (world.live().lay_out(), world.launchd());
    launchd.bootstrap(&live);
    let private = world.folder("private");
    set_mode(&private, 0o700);
    world.extend_profile("launch.user = 'nobody'\nlive.install_dir = 'private/bin'");
    world.nsbx(&["create", "next"]).ok();
    world.record_pass("next");
    world.nsbx(&["promote", "next"]).exits(3).says("nobody, who cannot enter");
    set_mode(&private, 0o755);
    world.nsbx(&["promote", "next", "--rehearse"]).ok();
    world.nsbx(&["promote", "next", APPROVE]).ok();
}
