//! `history` and `prune`.

use std::fs;

use camino::Utf8PathBuf;
use nsbx_tests::{APPROVE, Production, standin};
use serde_json::Value;

/// Returns the promote's backup folder.
fn ship(prod: &Production, edition: &str) -> Utf8PathBuf {
    let binary = standin().binary_of_edition(edition);
    prod.world.nsbx(&["create", edition, "--binary", binary.as_str()]).ok();
    prod.world.record_pass(edition);
    prod.world.nsbx(&["promote", edition, APPROVE]).ok();
    prod.last_record().0
}

fn column(prod: &Production, field: &str) -> Vec<Value> {
    prod.world.json(&["history"]).as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[test]
fn old_backups_are_freed_and_every_way_back_still_works() {
    let prod = Production::bare(|live| live, |_| ());
    prod.world.nsbx(&["history"]).ok().says("no cutover on record");
    prod.world.nsbx(&["prune", "--yes"]).ok().says("nothing to prune");
    let [first, _, last] = ["one", "two", "next"].map(|edition| ship(&prod, edition));
    let foreign = prod.world.write("home/.neuron/backups/promote-by-hand/store/data", "not ours");
    let sizes = column(&prod, "backup_bytes");

    let planned = prod.world.json(&["prune", "--keep", "0"]);
    assert_eq!(column(&prod, "backup_bytes"), sizes);
    prod.world.nsbx(&["prune", "--keep", "2", "--yes"]).ok();
    assert_eq!(column(&prod, "has_store"), [true, true, false]);
    prod.world.nsbx(&["prune", "--keep", "0", "--yes"]).ok().says("way back");
    assert_eq!(column(&prod, "has_store"), [true, false, false]);
    let total = |sizes: &[Value]| sizes.iter().map(|it| it.as_u64().unwrap()).sum::<u64>();
    assert_eq!(planned["bytes"], total(&sizes) - total(&column(&prod, "backup_bytes")));
    assert!(foreign.exists() && last.join("store").exists());

    prod.rollback(&[first.as_str(), "--data"]).exits(3).says("is gone");
    fs::remove_file(prod.live.binary()).unwrap();
    for edition in ["two", "one", "stock"] {
        prod.rollback(&[]).ok();
        assert_eq!(prod.edition(), edition);
        prod.world.nsbx(&["prune", "--keep", "0", "--yes"]).ok();
    }
}

#[test]
fn a_cutover_keeps_one_copy_of_the_store_once_it_has_succeeded() {
    let copies = |prod: &Production| {
        let mut entries = nsbx_core::files::entries(&prod.last_record().0).unwrap();
        entries.retain(|path| path.is_dir() && !path.is_symlink());
        let names = entries.iter().map(|path| path.file_name().unwrap().to_owned());
        Vec::from_iter(names.filter(|name| name.starts_with("store")))
    };
    let prod = Production::sound();
    let (before, id) = (prod.live.counts(), prod.teach());
    prod.promote(&["--data"]).ok();
    assert_eq!(copies(&prod), ["store-replaced"]);

    // Nothing reads what this stop leaves, and the stop rewrites the files.
    prod.live.write("in the log");
    prod.rollback(&["--data"]).ok();
    assert_eq!(copies(&prod), ["store-before-stop", "store-replaced"]);
    assert!(!prod.has(&id) && prod.live.counts() == before);

    ship(&prod, "one");
    assert_eq!(copies(&prod), ["store"]);
}

#[test]
fn a_store_with_writes_that_are_nowhere_else_is_never_pruned() {
    let prod = Production::sound();
    prod.promote(&[]).ok();
    prod.live.write("taken out of service by the rollback");
    prod.rollback(&["--data"]).ok();
    let rollback = prod.last_record().0;
    ship(&prod, "one");
    prod.world.nsbx(&["prune", "--keep", "0", "--yes"]).ok().says("nowhere else");
    assert!(rollback.join("store-replaced").exists() && rollback.join("store").is_symlink());
}

#[test]
fn a_store_that_is_kept_can_still_be_rolled_back_to() {
    let prod = Production::sound();
    let id = prod.live.write("discarded by the promote");
    prod.promote(&["--data", "--discard-live-writes"]).ok();
    ship(&prod, "one");
    prod.world.nsbx(&["prune", "--keep", "0", "--yes"]).ok();
    prod.rollback(&[]).ok();
    prod.rollback(&["--data"]).ok();
    assert!(prod.has(&id));
}

#[test]
fn nothing_is_pruned_while_the_way_back_is_in_doubt() {
    let prod = Production::bare(|live| live, |_| ());
    let [first, second] = ["one", "two"].map(|edition| ship(&prod, edition));
    let prod = prod.with(&standin().binary_of_edition("next"));
    let prune = || prod.world.nsbx(&["prune", "--keep", "0", "--yes", "--json"]).exits(3).json();
    prod.kill_with_watcher(prod.promote_paused_at("finishing the backup", &[]));
    assert_eq!(prune()["error"]["reason"], "other-cutover");
    prod.world.nsbx(&["history"]).ok().says("unfinished").says("is not serving");
    prod.rollback(&[]).ok();

    fs::write(second.join("record.json"), "{").unwrap();
    assert_eq!(prune()["error"]["reason"], "backup");
    assert!(first.join("store").exists());
    prod.world.nsbx(&["history"]).ok().says("is damaged").says("promote-one");
    prod.world.nsbx(&["promote", "next"]).ok().says("may not be known");
}
