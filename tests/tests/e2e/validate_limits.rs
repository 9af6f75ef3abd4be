//! `validate` beside a daemon that is slow or hangs: it ends, with the right verdict.

use nsbx_tests::{Quirks, World, standin};
use serde_json::Value;

fn validated(stock: &str, candidate: &str, code: i32) -> Value {
    let mut world = World::new();
    let (_live, folder) = (world.live().lay_out(), world.folder("copies"));
    world.extend_profile(&format!(
        "launch.env.{} = {folder:?}\nfence.allow_write = [{folder:?}]",
        Quirks::VARIABLE
    ));
    world.write("copies/stock", stock);
    world.write("copies/next", candidate);
    world.nsbx(&["create", "a", "--binary", standin().binary_of_edition("next").as_str()]).ok();
    world.nsbx(&["validate", "a", "--json"]).exits(code).json()
}

fn failed(validation: &Value) -> Vec<&str> {
    let checks = validation["checks"].as_array().unwrap().iter();
    checks.filter(|it| it["verdict"] == "fail").map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn a_search_that_never_answers_fails_the_rails_that_need_it() {
    let needing = ["zero-loss-under-load", "retrieval-parity", "latency-parity"];
    for quirks in ["search_ms=3600000", "search_ms=3600000\nsearch_blocks=1"] {
        let validation = validated("", quirks, 4);
        assert!(needing.iter().all(|rail| failed(&validation).contains(rail)), "{validation:#}");
    }
}

#[test]
fn a_slow_search_fails_only_if_the_stock_binarys_is_quick_and_a_hurried_pass_says_so() {
    let slow = "search_ms=450\nsearch_blocks=1";
    assert_eq!(failed(&validated("", slow, 4)), ["latency-parity"]);
    let not_covered = validated(slow, slow, 0)["not_covered"].to_string();
    assert!(not_covered.contains("stalls in search") && not_covered.contains("the same each time"));
}
