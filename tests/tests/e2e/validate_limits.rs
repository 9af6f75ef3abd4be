//! `validate` beside a daemon that is slow or hangs: it ends, with the right verdict.

use nsbx_tests::{Quirks, Shelf, World};
use serde_json::Value;

fn validated(stock: &str, candidate: &str, code: i32) -> Value {
    let mut world = World::new();
    let _live = Quirks::sandbox(&mut world, stock, candidate);
    world.nsbx(&["validate", "a", "--json"]).exits(code).json()
}

fn failed(validation: &Value) -> Vec<&str> {
    let checks = validation["checks"].as_array().unwrap().iter();
    checks.filter(|it| it["verdict"] == "fail").map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "slow: it waits for the time limits"]
fn a_search_that_never_answers_fails_the_rails_that_need_it() {
    let needing = ["zero-loss-under-load", "retrieval-parity", "latency-parity"];
    for quirks in ["search_ms=3600000", "search_ms=3600000\nsearch_blocks=1"] {
        let validation = validated("", quirks, 4);
        assert!(needing.iter().all(|rail| failed(&validation).contains(rail)), "{validation:#}");
    }
}

#[test]
#[ignore = "slow: it waits for slow searches"]
fn a_slow_search_fails_only_if_the_stock_binarys_is_quick_and_a_hurried_pass_says_so() {
    let slow = "search_ms=450\nsearch_blocks=1";
    assert_eq!(failed(&validated("", slow, 4)), ["latency-parity"]);
    let not_covered = validated(slow, slow, 0)["not_covered"].to_string();
    assert!(not_covered.contains("stalls in search") && not_covered.contains("the same each time"));
}

/// The rail's result for a candidate whose script has `new` in place of `old`.
fn changed_shelf(rail: &str, old: &str, new: &str, code: i32) -> String {
    let mut world = World::new();
    Shelf::of_sqlite(&mut world, 100).create_changed(&world, "a", old, new);
    world.nsbx(&["validate", "a", "--only", rail, "--json"]).exits(code).stdout
}

const WRITE: &str = r#"        case "POST", ["items"]:"#;
const COUNT: &str = r#"db.execute("select count(*) from items").fetchone()[0]"#;

#[test]
#[ignore = "needs python3"]
fn a_write_that_hangs_or_is_refused_only_after_the_restart_fails() {
    for (stored, reply) in [(165, "return 503, {}"), (175, "time.sleep(3600)")] {
        let new = format!(
            "{} if {COUNT} == {stored}:\n            {reply}\n{WRITE}",
            &WRITE[..WRITE.len() - 1]
        );
        // The daemon's lock would make a write that hangs stop every other request too.
        let new = new.replace("time.sleep", "lock.release(); time.sleep");
        let result = changed_shelf("write-durability", WRITE, &new, 4);
        assert!(result.contains("writes after the restart failed"), "{result}");
    }
}

#[test]
#[ignore = "needs python3"]
fn writes_that_are_far_slower_are_remarked_on() {
    let slow = format!("{WRITE}\n            time.sleep(0.3)");
    let result = changed_shelf("zero-loss-under-load", WRITE, &slow, 0);
    assert!(result.contains("the speed of writes"), "{result}");
}

#[test]
#[ignore = "needs python3"]
fn a_list_that_never_ends_fails() {
    let last = r#"items, "next": items[-1]["id"] if len(items) == limit else None}"#;
    for items in ["items", r#"[{"id": time.time_ns()}]"#] {
        let endless = format!(r#"{items}, "next": time.time_ns()}}"#);
        let result = changed_shelf("content-parity", last, &endless, 4);
        assert!(result.contains("a list does not end"), "{result}");
    }
}

#[test]
#[ignore = "needs python3"]
fn what_is_slow_in_the_stock_binary_only_after_a_restart_may_be_so_in_the_candidate() {
    let mut world = World::new();
    let mut shelf = Shelf::of_sqlite(&mut world, 100);
    let fetch = r#"        case "GET", ["items", id] if found := select("where id = ?", id):"#;
    let pause = "if id == '101' and cold: cold.pop(); time.sleep(6)";
    shelf.change_live(&world, fetch, &format!("{fetch}\n            {pause}"));
    let lock = "lock = threading.Lock()";
    let cold = format!("cold = [1] if {COUNT} > 100 else []");
    shelf.change_live(&world, lock, &format!("{lock}\n{cold}"));
    shelf.create_changed(&world, "a", lock, &format!("{lock}  # changed"));
    world.nsbx(&["validate", "a", "--only", "write-durability"]).ok();
}

#[test]
#[ignore = "needs python3"]
fn a_client_program_that_trickles_for_ever_is_given_up_on() {
    let mut world = World::new();
    let shelf = Shelf::of_sqlite(&mut world, 100);
    let search = "if [ -e \"$1/trickle\" ]; then while printf ' '; do sleep 0.2; done; fi\n\
                  echo \"[{\\\"id\\\": \\\"$2\\\"}]\"";
    let search = world.script("search", &format!("#!/bin/sh\n{search}\n"));
    let route =
        format!("api.search = {{ path = '', command = [{search:?}, '{{data}}', '{{query}}'] }}");
    shelf.extend_profile(&mut world, &route);
    let lock = "lock = threading.Lock()";
    let mark = "open(os.environ['DATA'] + '/trickle', 'w')";
    shelf.create_changed(&world, "a", lock, &format!("{lock}\n{mark}"));
    world.nsbx(&["validate", "a", "--only", "retrieval-parity"]).exits(4).says("within 30.0s");
}
