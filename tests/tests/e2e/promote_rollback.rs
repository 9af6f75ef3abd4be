//! Going back later: `nsbx rollback`, and `rollback.txt` with no nsbx.

use std::fs::{self, File};

use nsbx_tests::workload::{Change, Ledger};
use nsbx_tests::{Production, Run, processes, standin};

#[test]
fn a_later_rollback_keeps_todays_data_and_needs_no_sandbox() {
    let mut prod = Production::sound();
    prod.rollback(&[]).exits(3).says("no promote on record");
    prod.promote(&[]).ok();
    let (promote, today) = (prod.last_record().0, prod.live.write("today"));
    prod.world.nsbx(&["destroy", "next"]).ok();
    prod.world.set("NSBX_ROOT", prod.world.dir().join("another root"));

    let pid = prod.launchd.pid();
    prod.world.nsbx(&["rollback"]).ok().says("Dry run");
    prod.world.nsbx(&["rollback", "promote-nxt"]).exits(1).says("did you mean");
    assert_eq!(prod.launchd.pid(), pid);
    prod.rollback(&[]).ok();
    prod.assert_old_version();
    assert!(prod.has(&today));
    assert_eq!(prod.last_record().1["plan"]["undoes"], promote.as_str());
    prod.rollback(&[]).exits(3);

    prod.rollback(&[promote.file_name().unwrap(), "--data"]).ok().says("store-replaced");
    assert!(!prod.has(&today));
}

#[test]
fn a_rollback_works_with_live_down_and_keeps_later_edits() {
    let prod = Production::sound();
    prod.promote(&[]).ok();
    prod.launchd.bootout();
    let mark = |text: String| text.replace("</plist>", "<!-- mine --></plist>");
    fs::write(prod.live.plist(), mark(fs::read_to_string(prod.live.plist()).unwrap())).unwrap();
    prod.rollback(&[]).ok();
    assert_eq!(prod.running(), prod.live.binary());
    let expected = mark(String::from_utf8(prod.plist.clone()).unwrap());
    assert_eq!(fs::read_to_string(prod.live.plist()).unwrap(), expected);
}

#[test]
fn a_rollback_to_a_binary_that_cannot_read_todays_store_is_undone() {
    let prod = Production::faulty("new-store-format");
    prod.promote(&[]).ok();
    let (promoted, today) = (prod.running(), prod.live.write("in the new format"));
    prod.rollback(&[]).exits(5).says("has only");
    assert!(prod.running() == promoted && prod.has(&today));
    prod.rollback(&["--data"]).ok();
    prod.assert_old_version();
}

#[test]
fn or_is_refused_if_that_shows_on_a_copy() {
    let prod = Production::bare(|live| live, |_| ()).with(&standin().binary(&["new-store-format"]));
    prod.promote(&[]).ok();
    let (pid, today) = (prod.launchd.pid(), prod.live.write("in the new format"));
    prod.rollback(&[]).exits(3).says("has only").says("--data");
    assert!(prod.launchd.pid() == pid && prod.has(&today));
    prod.rollback(&["--discard-live-writes"]).ok().says("falls short");
    prod.assert_old_version();
}

#[test]
fn a_dead_version_is_rolled_back_though_clients_have_deleted_most_items_since() {
    let prod = Production::sound();
    prod.promote(&[]).ok();
    let (installed, nodes, mut rng) = (prod.running(), prod.nodes(), fastrand::Rng::with_seed(1));
    let mut ledger = Ledger::of(&nodes);
    (0..500).for_each(|_| ledger.change(&nodes, Change::Delete, &mut rng));
    prod.launchd.bootout();
    fs::remove_file(installed).unwrap();
    prod.rollback(&[]).ok();
    ledger.assert_served_by(&nodes);
}

fn paste_rollback_txt(prod: &Production) {
    let script = File::open(prod.last_record().0.join("rollback.txt")).unwrap();
    prod.world.program("sh").stdin(script).run().ok();
    processes::wait_until("the old version", || prod.live.is_serving());
    prod.assert_old_version();
}

#[test]
fn rollback_txt_works_when_pasted() {
    let prod = Production::sound();
    let taught = prod.teach();
    prod.promote(&["--data"]).ok();
    paste_rollback_txt(&prod);
    assert!(!prod.has(&taught));

    prod.promote(&[]).ok();
    let today = prod.live.write("today");
    paste_rollback_txt(&prod);
    assert!(prod.has(&today));

    prod.launchd.fail_next(nsbx_standin::Verb::Bootstrap, 2, 125);
    prod.promote(&[]).exits(6);
    paste_rollback_txt(&prod);
    prod.world.nsbx(&["list"]).ok().never_says("unfinished");
}

#[test]
fn a_rollback_is_refused_while_live_is_run_by_hand() {
    let mut prod = Production::sound();
    prod.promote(&[]).ok();
    prod.launchd.bootout();
    prod.live.start();
    let before = prod.live.fingerprint();
    prod.rollback(&["--data"]).exits(3).says("not the job's");
    assert_eq!(prod.live.fingerprint(), before);
}

#[test]
fn an_undo_leaves_the_store_to_a_daemon_that_was_started_by_hand_meanwhile() {
    let mut prod = Production::sound();
    let paused = prod.promote_paused_at("starting live", &[]);
    prod.live.start();
    let written = prod.live.write("taken by the other daemon");
    paused.resume().exits(6).says("not the job's");

    prod.live.stop();
    prod.rollback(&[]).ok();
    prod.assert_old_version();
    assert!(prod.has(&written));
}

#[test]
fn rollback_txt_changes_nothing_if_the_backup_of_the_store_was_pruned() {
    let prod = Production::sound();
    let taught = prod.teach();
    prod.promote(&["--data"]).ok();
    let (folder, pid) = (prod.last_record().0, prod.launchd.pid());
    fs::remove_dir_all(folder.join("store")).unwrap();
    let pasted = prod.world.program("sh").arg(folder.join("rollback.txt")).run();
    assert!(pasted.code != Some(0) && pasted.mentions("/store"), "{pasted}");
    assert!(prod.launchd.pid() == pid && prod.has(&taught));
}
