//! `validate --migrate` and `promote --migrate`.

use std::fs;

use nsbx_core::supervise::Process;
use nsbx_standin::KEYSTONES;
use nsbx_tests::migration::{self, Others, TIDY, tally, untidy};
use nsbx_tests::workload::{Change, Workload};
use nsbx_tests::{APPROVE, Outcome, Production, processes, standin};
use serde_json::{Value, json};

/// A chance run of deletes may send a sound cutover back, and this one must go through.
const GROWING: &[Change] = &[Change::Insert, Change::Edit];

fn rehearsed(lines: &str) -> Production {
    let prod = untidy().with(&standin().binary_of_edition("next"));
    prod.world.record_rehearsal("next", lines);
    prod
}

fn rehearse(prod: &Production, name: &str, lines: &str, only: &str) -> Outcome {
    let file = migration::script(&prod.world, lines);
    prod.world.nsbx(&["validate", name, "--migrate", file.as_str(), "--only", only])
}

#[track_caller]
fn reason(prod: &Production, flags: &[&str]) -> Value {
    prod.promote(&[flags, &["--json"]].concat()).exits(3).json()["error"]["reason"].clone()
}

#[test]
fn a_migration_is_rehearsed_and_shipped_under_a_client_with_no_write_lost() {
    let prod = untidy().with(&standin().binary_of_edition("next"));
    let own = prod.world.add_node("next", "junk");
    let file = migration::script(&prod.world, TIDY);
    let pass = prod.world.json(&["validate", "next", "--migrate", file.as_str()]);
    assert_eq!(prod.world.stored("next", "validate.json")["format"], 2);
    let rail = &pass["checks"][0];
    let listed =
        ["added", "removed", "changed"].map(|it| rail["items"][it].as_array().unwrap().len());
    assert_eq!((&rail["name"], listed), (&json!("migration"), [0, 2, 3]), "{rail:#}");
    assert_eq!(rail["items"]["changed"][0]["fields"], json!(["content"]));
    assert_eq!(prod.world.api("next", &[&format!("/api/nodes/{own}")])["content"], "junk");
    prod.world.nsbx(&["promote", "next", "--migrate"]).ok().says("removes 2, changes content in 3");
    assert_eq!(tally(&prod), [3, 2, 0]);

    prod.live.write("legacy");
    let client = Workload::start(Others(prod.nodes()), GROWING, 17);
    prod.promote(&["--migrate"]).ok();
    client.finish().assert_served_by(&Others(prod.nodes()));
    assert_eq!((tally(&prod), prod.edition()), ([0, 0, 4], "next".into()));
    assert_eq!(fs::read(prod.last_record().0.join("migration")).unwrap(), fs::read(file).unwrap());

    let later = prod.live.write("after the cutover");
    prod.rollback(&[]).ok().says("the store stays migrated");
    assert!(prod.has(&later) && tally(&prod) == [0, 0, 4]);
    assert_eq!(reason(&prod, &["--migrate"]), "stale-sandbox");
}

#[test]
fn the_pass_is_for_that_migration_and_no_other() {
    let prod = untidy().with(&standin().binary_of_edition("next"));
    assert_eq!(reason(&prod, &["--migrate"]), "migration");
    prod.world.record_rehearsal("next", TIDY);
    assert_eq!([reason(&prod, &[]), reason(&prod, &["--data"])], ["migration", "migration"]);

    let paused = prod.promote_paused_at("trying the migration", &["--migrate"]);
    migration::script(&prod.world, "for id in $(ids_of .); do call DELETE /api/nodes/$id; done");
    paused.resume().exits(3).says("changed since the plan");
    assert_eq!(reason(&prod, &["--migrate"]), "migration");
    prod.assert_old_version();
    assert_eq!(tally(&prod), [3, 2, 0]);
}

#[test]
#[ignore = "slow: it validates many faulty migrations"]
fn a_rehearsal_fails_if_the_migration_does_or_its_result_is_unsound() {
    let prod = untidy().with(&standin().binary_of_edition("next"));
    let failed = rehearse(&prod, "next", "echo no such table >&2; exit 7", "rss-bound");
    failed.exits(4).says("exit status: 7").says("no such table").never_says("rss-bound  ");
    assert_eq!(reason(&prod, &["--migrate"]), "no-pass");

    rehearse(&prod, "next", "sleep 600 &", "migration").exits(4).says("left a process running");
    prod.world.write("my migrations/steps.sql", "");
    rehearse(&prod, "next", r#"cat "$(dirname "$0")/steps.sql""#, "migration")
        .exits(4)
        .says("steps.sql");
    let keystone = format!("call DELETE /api/nodes/{}", KEYSTONES[0]);
    rehearse(&prod, "next", &keystone, "keystone-integrity").exits(4).says(KEYSTONES[0]);
    prod.world.create_faulty("forgetful", "loses-edited-nodes");
    rehearse(&prod, "forgetful", TIDY, "migration").exits(4).says("after a restart");

    let text = prod.world.write("notes.txt", "");
    prod.world.nsbx(&["validate", "next", "--migrate", text.as_str()]).exits(2).says("chmod +x");
    prod.world.nsbx(&["validate", "next", "--migrate", "nowhere"]).exits(2).says("is not a file");
}

#[test]
fn a_migration_that_does_otherwise_on_todays_store_is_refused_before_the_stop() {
    let prod = rehearsed(&format!(
        "{TIDY}[ -z \"$(ids_of trigger)\" ] || for id in $(ids_of modern); do call DELETE /api/nodes/$id; done"
    ));
    prod.live.write("trigger");
    let pid = prod.launchd.pid();
    prod.promote(&["--migrate"]).exits(3).says("removes 5, not 2 as rehearsed");
    assert_eq!((prod.launchd.pid(), tally(&prod)), (pid, [3, 2, 0]));
}

#[test]
#[ignore = "slow: it validates and promotes several times"]
fn a_migration_removes_a_write_made_since_its_rehearsal_only_if_that_is_allowed() {
    let prod = rehearsed(TIDY);
    let new = prod.live.write("junk");
    prod.promote(&["--migrate"]).exits(3).says("removes 1 that live has taken since");
    assert!(prod.has(&new));
    prod.promote(&["--migrate", "--discard-live-writes"]).ok().says("may remove items");
    assert_eq!(tally(&prod), [0, 0, 3]);
    let ran = &prod.world.json(&["history"])[0]["migration"]["differences"][0];
    assert_eq!((&ran["kind"], &ran["count"]), (&json!("removed"), &json!(3)));

    let earlier_store = prod.last_record().0.join("store-replaced");
    prod.wait_for_watcher();
    prod.rollback(&[]).ok();
    prod.world.nsbx(&["prune", "--keep", "0", "--yes"]).ok();
    assert!(earlier_store.exists());
}

#[test]
fn a_migration_that_stops_half_way_is_not_shipped_however_much_clients_have_added() {
    let prod = rehearsed(
        r#"for id in $(ids_of junk); do call DELETE "/api/nodes/$id"; done
        [ -z "$(ids_of trigger)" ] || exit 0
        for id in $(ids_of legacy); do call PUT "/api/nodes/$id" modern; done"#,
    );
    let paused = prod.promote_paused_at("stopping live", &["--migrate"]);
    (0..5).for_each(|_| drop(prod.live.write("trigger")));
    paused.resume().exits(5).says("changes content in 0 of the earlier items, not 3");
    assert_eq!(tally(&prod), [3, 2, 0]);
}

#[test]
fn a_migration_that_hangs_does_not_outlive_a_killed_nsbx() {
    let prod = rehearsed(&format!("{TIDY}[ -z \"$(ids_of trigger)\" ] || sleep 600"));
    let paused = prod.promote_paused_at("stopping live", &["--migrate"]);
    prod.live.write("trigger");
    let nsbx = paused.pid();
    let is_sleep = |it: &Process| it.executable().is_some_and(|file| file.path.ends_with("sleep"));
    let find = || processes::family(nsbx).into_iter().find(is_sleep);
    let sleep = std::thread::scope(|scope| {
        scope.spawn(|| paused.resume());
        processes::wait_until("the migration to hang", || find().is_some());
        let sleep = find().unwrap();
        processes::signal(nsbx, processes::Signal::KILL);
        sleep
    });
    prod.wait_for_watcher();
    assert!(!sleep.is_alive());
    prod.assert_old_version();
}

#[test]
#[ignore = "slow: it validates and promotes several times"]
fn a_migration_that_fails_after_the_stop_leaves_the_store_as_it_was() {
    for (fault, cause) in
        [("exit 1", "the migration failed"), ("call POST /api/nodes x", "adds 1, not 0")]
    {
        let prod = rehearsed(&format!("{TIDY}[ -z \"$(ids_of trigger)\" ] || {fault}"));
        let paused = prod.promote_paused_at("stopping live", &["--migrate"]);
        let last = prod.live.write("trigger");
        paused.resume().exits(5).says(cause);
        prod.assert_old_version();
        assert!(prod.has(&last) && tally(&prod) == [3, 2, 0]);
    }
}

#[test]
fn writes_that_live_takes_during_the_migration_are_not_swapped_away() {
    let prod = rehearsed(TIDY);
    let paused = prod.promote_paused_at("migrating a copy", &["--migrate"]);
    prod.launchd.bootstrap(&prod.live);
    let written = prod.live.write("somebody started the job by hand");
    prod.kill_live();
    paused.resume().exits(5).says("was written to");
    assert!(prod.has(&written) && tally(&prod) == [3, 2, 0]);
}

#[test]
fn an_undo_keeps_a_migrated_store_that_clients_have_written_to() {
    let prod = rehearsed(TIDY);
    let paused = prod.promote_paused_at("watching live", &["--migrate"]);
    let written = prod.live.write("on the migrated store");
    prod.kill_with_watcher(paused);
    prod.world.nsbx(&["rollback", APPROVE]).ok().says("stays in service");
    prod.assert_old_version();
    assert!(prod.has(&written) && tally(&prod) == [0, 0, 3]);
    assert_eq!(reason(&prod, &["--migrate"]), "stale-sandbox");
}
