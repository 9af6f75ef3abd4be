//! A hint names the real cause, and following it works.

use std::fs;

use nsbx_tests::{ONLY_FOR_LIVE, Production, World, standin};

#[test]
fn live_is_not_mistaken_for_a_sandbox_to_make() {
    World::new().nsbx(&["status", "live"]).exits(1).says("`nsbx history`").never_says("nsbx up");
}

#[test]
fn a_checkpoint_without_a_label_is_not_blamed_on_the_sandbox() {
    let (world, _live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    world.nsbx(&["checkpoint", "a"]).exits(2).says("needs a label");
    world.nsbx(&["checkpoint", "seeded"]).exits(2).says("no sandbox was named");
}

#[test]
fn a_reply_that_only_the_candidate_has_changed_is_blamed_on_the_candidate() {
    let mut world = World::new();
    world.tiny_live().lay_out();
    for (fault, rail, key) in [
        ("other-count-keys", "reboot-prove", "`api.counts.values."),
        ("wrapped-search", "retrieval-parity", "`api.search.ids`"),
    ] {
        world.create_faulty(fault, fault);
        let outcome = world.nsbx(&["validate", fault, "--only", rail]).exits(4);
        outcome.says("the candidate has changed the reply").says(key).never_says("correct `");
    }
    world.extend_profile("api.search.ids = 'hits[].id'");
    world.nsbx(&["create", "a", "--binary", standin().binary_of_edition("next").as_str()]).ok();
    let outcome = world.nsbx(&["validate", "a", "--only", "retrieval-parity"]).exits(4);
    outcome.says("correct `api.search.ids`").never_says("the candidate has changed");
}

#[test]
fn create_and_promote_give_one_way_out_of_a_wrapper_and_it_works() {
    const WAY: &str = "give the job the variable ENGRAM_REAL_BIN with the binary's path, have the \
                       wrapper run `exec \"$ENGRAM_REAL_BIN\"`";
    let mut prod = Production::bare(|live| live, |_| ());
    let binary = prod.live.binary().to_owned();
    let start_by = |prod: &Production, script: &str, variable: Option<&str>| {
        prod.launchd.bootout();
        let mut job: plist::Dictionary = plist::from_file(prod.live.plist()).unwrap();
        job["ProgramArguments"] = ["/bin/sh", "-c", script].map(Into::into).to_vec().into();
        let variables = job["EnvironmentVariables"].as_dictionary_mut().unwrap();
        variables.remove("ENGRAM_REAL_BIN");
        variables.extend(variable.map(|path| ("ENGRAM_REAL_BIN".to_owned(), path.into())));
        plist::to_file_xml(prod.live.plist(), &job).unwrap();
        prod.launchd.bootstrap(&prod.live);
    };
    start_by(&prod, &format!("exec '{binary}'"), None);
    prod.world.nsbx(&["create", "next"]).exits(1).says(WAY).says("do without `promote`");

    let next = standin().binary_of_edition("next");
    prod.world.extend_profile(&format!("{ONLY_FOR_LIVE}live.binary = {binary:?}"));
    prod = prod.with(&next);
    prod.promote(&[]).exits(3).says(WAY);
    prod.world.nsbx(&["destroy", "next"]).ok();

    start_by(&prod, "exec \"$ENGRAM_REAL_BIN\"", Some(binary.as_str()));
    prod.world.extend_profile(ONLY_FOR_LIVE);
    prod = prod.with(&next);
    prod.promote(&[]).ok();
    assert_eq!(prod.edition(), "next");
}

#[test]
fn a_file_called_conf_in_engrams_store_is_pointed_at_the_copy() {
    let world = World::new();
    let live = world.live().lay_out();
    fs::write(live.data_dir().join("conf"), format!("data_dir={}\n", live.data_dir())).unwrap();
    world.nsbx(&["create", "a"]).ok();
    let data = world.sandbox_dir("a").join("data");
    assert_eq!(fs::read_to_string(data.join("conf")).unwrap(), format!("data_dir={data}\n"));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs python3"]
fn a_daemon_on_another_loopback_address_is_told_that_the_address_is_the_cause() {
    let mut world = World::new();
    let live = nsbx_tests::Notes::new(&world, "live", &[]);
    let app = live.dir.join("app/app.py");
    fs::write(&app, fs::read_to_string(&app).unwrap().replace("127.0.0.1", "127.0.0.2")).unwrap();
    world.use_profile(&live.profile("fence.strict = true"));
    world.set("NSBX_BOOT_TIMEOUT_SECS", 5);
    let outcome = world.nsbx(&["create", "a"]).exits(1).never_says("not on port");
    outcome.says("it listens on 127.0.0.2, and nsbx reaches it only on 127.0.0.1");
}

#[test]
#[ignore = "needs python3"]
fn a_daemon_that_is_a_script_is_told_to_name_its_interpreter() {
    let mut world = World::new();
    let live = nsbx_tests::Notes::new(&world, "live", &[]);
    world.use_profile(&live.profile("fence.strict = true"));
    let script = world.script("notesd", "#!/usr/bin/env python3\n");
    live.write_plist(&[script.as_str()], "");
    let outcome = world.nsbx(&["create", "a"]).exits(1).says("is a script");
    outcome.says(&format!("have the job run `/usr/bin/env python3 {script}`"));
}

#[test]
fn doctor_stops_at_a_typo_and_does_not_judge_the_sandboxs_older_profile() {
    let (mut world, _live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    world.extend_profile("checks.keystones = [1]");
    world.nsbx(&["doctor", "a", "-v"]).exits(1).says("checks.keystones").never_says("api.search");
}

#[test]
#[ignore = "needs python3"]
fn a_key_that_live_wants_is_named_as_the_cause() {
    let mut world = World::new();
    let mut live = nsbx_tests::Notes::new(&world, "live", &[]);
    let app = live.dir.join("app/app.py");
    let denying =
        fs::read_to_string(&app).unwrap().replace("send_response(200", "send_response(401");
    fs::write(&app, denying).unwrap();
    live.start(&world);
    world.use_profile(&live.profile("fence.strict = true"));
    world.nsbx(&["doctor"]).exits(1).says("live wants a key").never_says("correct `api.counts`");
}
