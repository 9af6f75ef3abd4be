//! The way back needs only what the backup folder holds, and each plan says how to take it.

use std::fs;

use nsbx_tests::processes::{self, Signal};
use nsbx_tests::{APPROVE, ONLY_FOR_LIVE, Outcome, Production, Run, standin};
use serde_json::Value;

fn upgrade_old_binary(prod: &Production) {
    fs::remove_file(prod.live.binary()).unwrap();
    fs::copy(standin().binary_of_edition("v3"), prod.live.binary()).unwrap();
}

fn type_in(prod: &Production, command: &Value) -> Outcome {
    prod.world.program("sh").args(["-c", command.as_str().unwrap()]).run()
}

#[test]
fn a_rollback_needs_no_old_binary_on_disk() {
    for lose in
        [|prod: &Production| fs::remove_file(prod.live.binary()).unwrap(), upgrade_old_binary]
    {
        let prod = Production::sound();
        prod.promote(&[]).ok();
        lose(&prod);
        prod.rollback(&["-v"]).ok().says("the backup's copy");
        assert_eq!(prod.edition(), "stock");
    }
}

#[test]
fn nor_does_an_undo() {
    let prod = Production::sound();
    let paused = prod.promote_paused_at("watching live", &[]);
    upgrade_old_binary(&prod);
    paused.end_with(&[Signal::INT]).exits(5);
    assert_eq!(prod.edition(), "stock");
}

#[test]
fn nor_does_rollback_txt() {
    let prod = Production::sound();
    prod.promote(&[]).ok();
    upgrade_old_binary(&prod);
    prod.world.program("sh").arg(prod.last_record().0.join("rollback.txt")).run().ok();
    processes::wait_until("the old version", || prod.live.is_serving());
    assert_eq!(prod.edition(), "stock");
}

#[test]
fn a_build_never_moves_a_binary_that_live_runs_or_ran() {
    let mut prod = Production::sound();
    let (old, tree) =
        (prod.live.binary().to_owned(), prod.live.binary().parent().unwrap().to_owned());
    let make = format!("[ -e engram ] || cp '{}' engram", standin().binary_of_edition("rebuilt"));
    let lines =
        format!("{ONLY_FOR_LIVE}build = {{ command = ['sh', '-c', {make:?}], output = 'engram' }}");
    let (profile, before) = (
        prod.world.write("b.toml", format!("extends = 'engram'\n{lines}")),
        fs::read(&old).unwrap(),
    );
    prod.world.set("NSBX_PROFILE", "");
    for is_promoted in [false, true] {
        if is_promoted {
            prod.promote(&[]).ok();
        }
        let create =
            ["--no-fence", "--profile", profile.as_str(), "create", "b", "--source", tree.as_str()];
        prod.world.nsbx(&create).exits(1).says("can roll back to");
        assert!(fs::read(&old).unwrap() == before, "the old binary was replaced");
    }
}

#[test]
fn each_plan_names_the_command_that_reverses_it_and_the_releases_that_leave() {
    let prod = Production::bare(|live| live, |_| ());
    let promote = |name: &str| {
        prod.world
            .nsbx(&["create", name, "--binary", standin().binary_of_edition(name).as_str()])
            .ok();
        prod.world.record_pass(name);
        prod.world.json(&["promote", name, APPROVE])["plan"].take()
    };
    let leaving = |plan: &Value| -> Vec<Value> {
        plan["takes_out"]
            .as_array()
            .unwrap()
            .iter()
            .map(|release| release["name"].clone())
            .collect()
    };
    let (a, b) = (promote("a"), promote("b"));
    assert!(leaving(&a).is_empty() && leaving(&b) == ["a"]);

    let back = prod.world.json(&["rollback", APPROVE])["plan"].take();
    assert!(prod.edition() == "a" && leaving(&back) == ["b"]);
    type_in(&prod, &back["way_back"]).ok();
    assert_eq!(prod.edition(), "b");
    assert_eq!(prod.world.json(&["rollback"])["plan"]["undoes"], b["backup"]);

    let deep = prod.world.json(&["rollback", a["backup"].as_str().unwrap()])["plan"].take();
    assert_eq!(leaving(&deep), ["b", "a"]);
    type_in(&prod, &a["way_back"]).ok().says("takes out");
    prod.assert_old_version();
}

#[test]
fn the_way_back_from_shipped_data_brings_the_store_back_too() {
    let prod = Production::sound();
    let taught = prod.teach();
    let plan = prod.world.json(&["promote", "next", "--data", APPROVE])["plan"].take();
    let back = type_in(&prod, &format!("{} --json", plan["way_back"].as_str().unwrap()).into());
    assert!(!prod.has(&taught));
    type_in(&prod, &back.ok().json()["plan"]["way_back"]).ok();
    assert!(prod.has(&taught) && prod.edition() == "next");
}

/// Live's job names a config file outside its store, and the candidate rewrites that and the
/// store's own at boot.
fn with_migrating_candidate() -> (Production, [camino::Utf8PathBuf; 2], impl Fn(&Production)) {
    let prod = Production::bare(
        |live| live,
        |live| {
            let (outside, text) = (live.home().join("app.conf"), fs::read_to_string(live.plist()));
            fs::write(&outside, "version = 1\n").unwrap();
            let words = format!("<string>--config</string><string>{outside}</string></array>");
            fs::write(live.plist(), text.unwrap().replace("</array>", &words)).unwrap();
        },
    );
    let files = [prod.live.data_dir().join("config.json"), prod.live.home().join("app.conf")];
    let script = format!(
        "#!/bin/sh\nfor file in \"$ENGRAM_DATA_DIR/config.json\" \"$ENGRAM_DATA_DIR/new.conf\" $2; do\n\
         echo 'version = 2' >\"$file\"\ndone\nexec '{}' \"$@\"\n",
        standin().binary_of_edition("next")
    );
    let candidate = prod.world.script("candidate", &script);
    let (paths, before) = (files.clone(), files.clone().map(|file| fs::read(file).unwrap()));
    let assert_restored = move |prod: &Production| {
        assert!(paths.clone().map(|file| fs::read(file).unwrap()) == before, "a config differs");
        assert!(!prod.live.data_dir().join("new.conf").exists());
    };
    (prod.with(&candidate), files, assert_restored)
}

#[test]
fn an_undo_restores_the_config_files_that_the_candidate_rewrote() {
    for flags in [&[][..], &["--data"]] {
        let (prod, files, assert_restored) = with_migrating_candidate();
        let paused = prod.promote_paused_at("watching live", flags);
        assert!(files.iter().all(|file| fs::read(file).unwrap() == b"version = 2\n"));
        paused.end_with(&[Signal::INT]).exits(5);
        assert_restored(&prod);
    }
}

#[test]
fn so_do_a_later_rollback_and_rollback_txt() {
    let (prod, _, assert_restored) = with_migrating_candidate();
    prod.promote(&[]).ok();
    prod.rollback(&[]).ok().says("app.conf");
    assert_restored(&prod);

    prod.promote(&[]).ok();
    prod.world.program("sh").arg(prod.last_record().0.join("rollback.txt")).run().ok();
    assert_restored(&prod);
}

#[test]
fn a_config_file_that_the_user_has_edited_since_is_left_alone() {
    let (prod, [inside, outside], _) = with_migrating_candidate();
    prod.kill_with_watcher(prod.promote_paused_at("watching live", &[]));
    fs::write(&inside, "mine").unwrap();
    prod.rollback(&[]).ok().says("config.json");
    assert_eq!(
        [inside, outside].map(|f| fs::read_to_string(f).unwrap()),
        ["mine", "version = 1\n"]
    );
}

#[test]
#[ignore = "needs root and setcap"]
fn a_file_capability_is_named_and_kept() {
    let run = |program: &str, args: &[&str]| {
        std::process::Command::new(nsbx_tests::on_path(program)).args(args).run().ok().stdout
    };
    let grant = |live: &nsbx_standin::Live| {
        nsbx_tests::set_mode(live.binary(), 0o750);
        run("setcap", &["cap_net_bind_service=ep", live.binary().as_str()]);
    };
    let prod = Production::bare(|live| live, grant).with(&standin().binary_of_edition("next"));
    let assert_kept = || {
        assert!(run("getcap", &[prod.running().as_str()]).contains("cap_net_bind_service=ep"));
        assert_eq!(nsbx_tests::mode(prod.running()), 0o750);
    };
    prod.promote(&[]).ok().says("file capabilities");
    assert_kept();
    fs::remove_file(prod.live.binary()).unwrap();
    prod.rollback(&[]).ok();
    assert_kept();
}
