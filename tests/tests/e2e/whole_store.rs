//! A verdict covers every item, and the user's own edits are no damage.

use nsbx_standin::KEYSTONES;
use nsbx_tests::{Shelf, World, standin};
use serde_json::{Value, json};

use crate::validate_faults::{fails, fails_in};

const CONTENT: [&str; 4] = ["validate", "t", "--only", "content-parity"];
const READS_A_ROW: &str = r#""text": text,"#;

#[test]
fn a_short_list_is_inconclusive_until_doctor_has_paged_it() {
    let mut world = World::new();
    world.live().env("STANDIN_PAGE_SIZE", 50).lay_out();
    world.create_faulty("t", "blanks-late-nodes");
    world.nsbx(&CONTENT).exits(4).says("INCONCLUSIVE").says("gives 50 of 600 nodes");

    let paged = r#"api.list.path = "/api/nodes?offset={offset}&limit={limit}""#;
    world.nsbx(&["doctor", "t"]).says(paged);
    world.extend_profile(paged);
    world.create_faulty("paged", "blanks-late-nodes");
    let outcome = world.nsbx(&["validate", "paged", "--only", "content-parity"]);
    outcome.exits(4).says("FAIL").says("100 of 600 items differ");
}

#[test]
fn one_item_one_field_and_one_edge_are_enough_to_fail() {
    // These two faults strike the 300th node, which a tiny store lacks.
    let fails_at_one_node = |fault: &str| {
        let world = World::new();
        world.live().lay_out();
        world.create_faulty("t", fault);
        fails_in(&world, "content-parity")
    };
    fails_at_one_node("corrupts-one-node").says("1 of 600 items differ");
    fails_at_one_node("rewires-edge-on-tick").says("after load").says("`edges");
    fails("retypes-keystones", "content-parity").says(r#"`node_type` "Memory", not "Knowledge""#);
    fails("loses-incoming-edges", "content-parity").says("`edges");
}

#[test]
fn new_ids_under_load_fail_though_the_counts_hold() {
    fails("renames-on-tick", "content-parity").says("is missing").says("has appeared");
}

#[test]
fn the_stock_binary_must_read_what_the_candidate_wrote_and_rewrote() {
    fails("misencodes-new-nodes", "rollback-prove").says("writes cannot be read");
    fails("save-writes-new-format", "rollback-prove").says("after `api.compact`");
}

#[test]
fn what_the_stock_binary_does_too_is_allowed() {
    let world = World::new();
    world.live().faults(&["duplicates-at-boot", "rewires-edge-on-tick"]).lay_out();
    world.nsbx(&["create", "t"]).ok();
    world.nsbx(&["validate", "t", "--only", "content-parity,rollback-prove"]).ok();
}

#[test]
fn a_keystone_that_the_stock_binary_lacks_too_is_inconclusive() {
    let world = World::new();
    world.tiny_live().faults(&["drops-keystone"]).lay_out();
    world.nsbx(&["create", "t"]).ok();
    let outcome = world.nsbx(&["validate", "t", "--only", "keystone-integrity"]);
    outcome.exits(4).says("INCONCLUSIVE").says(KEYSTONES[0]).never_says("FAIL");
}

#[test]
fn another_profile_is_refused_and_not_ignored() {
    let world = World::new();
    world.tiny_live().lay_out();
    world.nsbx(&["create", "t"]).ok();
    let stricter = world.write("stricter.toml", "extends = 'engram'\nchecks.rss_bound_mb = 1");
    let args = ["validate", "t", "--only", "rss-bound", "--profile", stricter.as_str()];
    world.nsbx(&args).exits(3).says("nsbx up t --profile");
    world.nsbx(&["up", "t", "--profile", stricter.as_str()]).ok();
    world.nsbx(&args).exits(4).says("under 1 MB");
}

#[test]
fn the_users_edits_pass_and_diff_lists_them() {
    let world = World::new();
    world.tiny_live().env("STANDIN_NOISY", 1).lay_out();
    world.nsbx(&["create", "t", "--binary", standin().binary_of_edition("new").as_str()]).ok();
    let nodes = world.api("t", &["/api/nodes"]);
    let id = |at: usize| nodes[at]["id"].as_str().unwrap();
    let mut deleted = [id(20), id(21), id(22)];
    for id in deleted {
        world.api("t", &["DELETE", &format!("/api/nodes/{id}"), "{}"]);
    }
    world.api("t", &["PUT", &format!("/api/nodes/{}", KEYSTONES[0]), r#"{"content": "mine"}"#]);
    let added = world.add_node("t", "memory memory memory memory");

    let items = &world.json(&["diff", "t", "--items"])["items"];
    deleted.sort_unstable();
    assert_eq!(items["added"], json!([{ "id": added }]));
    assert_eq!(items["removed"], json!(deleted.map(|id| json!({ "id": id }))));
    assert_eq!(items["changed"], json!([{"id": KEYSTONES[0], "fields": ["content"]}]));
    assert_ne!(items["collections"]["edges"]["changed"], json!([]));
    world.nsbx(&["diff", "t", "--items"]).ok().says(&format!("{added}: added"));
    world.nsbx(&["validate", "t"]).ok().says("Not covered").says("--replay");

    world.nsbx(&["create", "u", "--from", "t"]).ok();
    assert_eq!(world.json(&["diff", "u", "t", "--items"])["items"]["changed"], json!([]));
}

#[test]
fn an_edit_does_not_hide_the_candidates_own_loss() {
    let world = World::new();
    world.tiny_live().lay_out();
    world.create_faulty("t", "renames-on-tick");
    world.add_node("t", "mine");
    world.nsbx(&CONTENT).exits(4).says("is missing");
}

#[test]
#[ignore = "needs python3"]
fn every_kind_of_paging_reaches_the_last_item() {
    let mut world = World::new();
    let shelf = Shelf::of_sqlite(&mut world, 1500);
    let queries = ["after={cursor}&limit={limit}", "offset={offset}&limit={limit}", "page={page}"];
    for query in queries {
        shelf.extend_profile(&mut world, &format!("api.list.path = '/items?{query}'"));
        shelf.create_changed(
            &world,
            "t",
            READS_A_ROW,
            r#""text": text[:None if id < 1500 else 3],"#,
        );
        world.nsbx(&CONTENT).exits(4).says("1 of 1500 items differ").says("1500 has `text`");
        world.nsbx(&["destroy", "t"]).ok();
    }
}

#[test]
#[ignore = "needs python3"]
fn one_damaged_item_in_100_000_is_caught() {
    let mut world = World::new();
    let shelf = Shelf::of_sqlite(&mut world, 100_000);
    // The list holds whole items, so nothing has to be fetched.
    shelf.extend_profile(&mut world, "api.fetch.path = ''\nchecks.keystones = []");
    shelf.create_changed(&world, "t", READS_A_ROW, r#""text": text + "." * (id == 73219),"#);
    let check = &world.nsbx(&[&["--json"], &CONTENT[..]].concat()).exits(4).json()["checks"][0];
    assert_eq!([&check["items"], &check["differing"]], [&Value::from(100_000), &1.into()]);
    assert!(check["evidence"][0].as_str().unwrap().starts_with("73219 has `text`"), "{check}");
}

#[test]
#[ignore = "needs python3"]
fn a_pass_says_that_nothing_made_the_daemon_rewrite_its_files() {
    let mut world = World::new();
    Shelf::of_sqlite(&mut world, 30);
    world.nsbx(&["create", "a"]).ok();
    let validation = world.json(&["validate", "a", "--only", "rollback-prove"]);
    assert!(validation["checks"][0]["not_covered"].to_string().contains("api.compact"));
}

#[test]
#[ignore = "needs python3"]
fn every_field_that_the_profiles_write_sends_must_read_back() {
    let mut world = World::new();
    let mut shelf = Shelf::of_sqlite(&mut world, 30);
    shelf.extend_profile(&mut world, r#"api.write.body = '{"text": "{content}", "created": 7}'"#);
    shelf.change_live(&world, "time.time()", "body['created']");
    shelf.create_changed(&world, "drops", "body['created']", "None");
    let validate = |name| world.nsbx(&["validate", name, "--only", "write-durability"]);
    validate("drops").exits(4).says("has `created` null, not 7");
    world.nsbx(&["create", "same"]).ok();
    validate("same").ok();
}

#[test]
#[ignore = "needs python3"]
fn numbers_are_compared_to_their_last_digit() {
    let mut world = World::new();
    let mut shelf = Shelf::of_sqlite(&mut world, 30);
    shelf.change_live(&world, r#""created": created"#, r#""wei": 10**21 + id"#);
    shelf.create_changed(&world, "rounds", "10**21 + id", "10**21");
    world.nsbx(&["validate", "rounds", "--only", "content-parity"]).exits(4).says("`wei`");
}
