//! The `replay-parity` rail, on the user's own traffic.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_standin::Scale;
use nsbx_tests::{Outcome, Shelf, World, standin, traffic};
use serde_json::{Value, json};

use crate::dev_world::{DevWorld, SERVER, set_greeting};

pub(crate) fn replay(world: &World, name: &str, file: &Utf8Path, more: &[&str]) -> Outcome {
    let args = ["validate", name, "--only", "replay-parity", "--replay", file.as_str()];
    world.nsbx(&[&args, more].concat())
}

#[track_caller]
pub(crate) fn rail(world: &World, name: &str, file: &Utf8Path, exit: i32) -> Value {
    replay(world, name, file, &["--json"]).exits(exit).json()["checks"][0].take()
}

fn noisy_world() -> (World, Utf8PathBuf) {
    let world = World::new();
    world.tiny_live().env("STANDIN_NOISY", 1).lay_out();
    let file = traffic::record(&world);
    (world, file)
}

fn places(rail: &Value) -> Vec<String> {
    let place = |it: &Value| format!("{}:{}", it["route"], it["field"]).replace('"', "");
    rail["differences"].as_array().unwrap().iter().map(place).collect()
}

fn requests(file: &Utf8Path) -> Vec<String> {
    let request = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        let route = line["path"].as_str().unwrap().split('/').nth(2).unwrap_or_default().to_owned();
        format!("{} {route}", line["method"].as_str().unwrap())
    };
    std::fs::read_to_string(file).unwrap().lines().map(request).collect()
}

#[test]
fn a_sound_build_passes_whatever_the_noise_and_the_verdict_names_the_recording() {
    let (mut world, file) = noisy_world();
    world.extend_profile("checks.replay = ['calls.jsonl']");
    world.nsbx(&["create", "t", "--binary", standin().binary_of_edition("new").as_str()]).ok();
    let validation = world.json(&["validate", "t"]);
    let rail = validation["checks"].as_array().unwrap().last().unwrap();
    let coverage = &rail["coverage"];
    let figures = ["requests", "compared", "refused", "routes", "items"].map(|it| &coverage[it]);
    assert_eq!(json!(figures), json!([13, 13, 0, 9, 122]), "{rail}");
    assert!(coverage["noise"]["GET /health"].as_array().unwrap().contains(&json!("request_id")));
    assert_eq!(rail["recordings"][0]["sha256"], json!(nsbx_core::Digest::of_file(&file).unwrap()));
    assert!(!validation["not_covered"].to_string().contains("--replay"), "{validation}");
    assert_eq!(world.nodes("t"), 120);
}

#[test]
#[ignore = "slow: it shrinks a recording"]
fn self_loops_pass_without_a_recording_and_shrink_to_a_few_requests_with_one() {
    let (world, file) = noisy_world();
    world.create_faulty("t", "stores-self-loops");
    world.nsbx(&["validate", "t"]).ok().says("Not covered").says("--replay");

    let found = rail(&world, "t", &file, 4);
    assert!(places(&found).contains(&"GET /api/neighbors/{id}:[].id".into()), "{found}");
    let reproducer = Utf8Path::new(found["reproducer"].as_str().unwrap());
    let shrunk = requests(reproducer);
    assert!(shrunk.len() <= 4 && shrunk.ends_with(&["POST edges".into(), "GET neighbors".into()]));
    replay(&world, "t", reproducer, &[]).exits(4).says("FAIL");
    world.nsbx(&["promote", "t"]).exits(3);
}

#[test]
#[ignore = "slow: it validates many faulty builds"]
fn damage_that_no_reply_shows_is_found_in_the_stores() {
    let world = World::new();
    world.live().scale(Scale { nodes: 300, edges: 10 }).lay_out();
    let file = traffic::record(&world);
    for (fault, place, cause) in [
        ("truncates-edits", "store:content", "PUT nodes"),
        ("delete-takes-another", "store:(missing)", "DELETE nodes"),
    ] {
        world.create_faulty(fault, fault);
        let found = rail(&world, fault, &file, 4);
        assert!(places(&found).contains(&place.into()), "{found}");
        let shrunk = requests(found["reproducer"].as_str().unwrap().into());
        assert!(shrunk.len() < 13 && shrunk.contains(&cause.into()), "{shrunk:?}");
    }
    replay(&world, "truncates-edits", &file, &["--accept", "replay-parity"]).exits(4);
}

#[test]
#[ignore = "slow: it validates many faulty builds"]
fn a_difference_is_accepted_by_route_or_field_but_a_crash_never_is() {
    let (world, file) = noisy_world();
    world.create_faulty("t", "health-changes-type");
    let field = "replay-parity:GET /health:status";
    replay(&world, "t", &file, &[])
        .exits(4)
        .says(&format!("--accept '{field}'"))
        .says("not \"ok\"");
    replay(&world, "t", &file, &["--accept", "replay-parity:GET /health:engine"]).exits(4);
    for accepted in [field, "replay-parity:GET /health"] {
        replay(&world, "t", &file, &["--accept", accepted]).ok().says("accepted: GET /health");
    }
    world.create_faulty("dies", "crashes-on-delete");
    let outcome =
        replay(&world, "dies", &file, &["--accept", "replay-parity:DELETE /api/nodes/{id}"]);
    outcome.exits(4).says("FAIL").says("a node was freed twice");
}

#[test]
fn a_recording_that_compares_nothing_is_inconclusive_and_a_malformed_one_is_refused() {
    let world = World::new();
    world.tiny_live().lay_out();
    world.nsbx(&["create", "t"]).ok();
    let absent = r#"{"method": "GET", "path": "/absent"}"#;
    for (text, cause) in [("\n", "holds no request"), (absent, "nothing could be compared")] {
        let file = world.write("calls.jsonl", text);
        replay(&world, "t", &file, &[]).exits(4).says("INCONCLUSIVE").says(cause);
    }
    world.nsbx(&["validate", "t"]).ok();
    let file = world.write("calls.jsonl", format!("{absent}\n\n{{\"method\": \"GET\"}}\n"));
    let outcome = world.nsbx(&["validate", "t", "--replay", file.as_str()]);
    outcome.exits(2).says("calls.jsonl:3: it has no `path`");
    assert_eq!(world.stored("t", "validate.json")["verdict"], "pass");
}

#[test]
#[ignore = "needs python3"]
fn counted_ids_are_mapped_and_statuses_and_stored_times_are_judged() {
    let mut world = World::new();
    let shelf = Shelf::of_sqlite(&mut world, 30);
    // It was recorded when the counter stood elsewhere.
    let lines = [
        json!({"method": "POST", "path": "/items", "body": {"text": "a"}, "reply": {"id": 7}}),
        json!({"method": "PUT", "path": "/items/7", "body": {"text": "b"}}),
        json!({"method": "GET", "path": "/items/7"}),
        json!({"method": "GET", "path": "/items/999"}),
    ];
    let file = world.write("calls.jsonl", lines.map(|line| format!("{line}\n")).concat());
    world.nsbx(&["create", "sound"]).ok();
    assert_eq!(rail(&world, "sound", &file, 0)["coverage"]["noise"]["store"], json!(["created"]));
    for (name, old, new, place) in [
        ("status", "return 404", "return 500", "GET /items/{id}:(status)"),
        ("time", "time.time()", "None", "POST /items:created"),
        ("mapped", "set text = ? where", "set text = ? where id <= 30 and", "GET /items/{id}:text"),
    ] {
        shelf.create_changed(&world, name, old, new);
        let found = rail(&world, name, &file, 4);
        assert!(places(&found).contains(&place.into()), "{found}");
    }
}

#[test]
#[ignore = "slow: it validates many faulty builds"]
fn bisect_finds_the_first_bad_commit_past_one_that_does_not_compile() {
    let (world, _live) = DevWorld::with_live();
    let file = traffic::record(&world);
    let good = world.sh(&world.repo, "git rev-parse HEAD");
    let commit = |script: &str| {
        world.sh(&world.repo, &format!("{script}; git commit -qam next; git rev-parse HEAD"))
    };
    commit(&format!("echo 'not El' >> {SERVER}"));
    commit(&format!("git checkout -q {good} {SERVER}"));
    let bad = commit(&format!("echo 'fault \"health-changes-type\"' >> {SERVER}"));
    commit(&format!("echo >> {SERVER}"));
    set_greeting(&world.repo, "not committed");
    world.nsbx(&["create", "t"]).ok();
    let state =
        || (world.sh(&world.repo, "git status -sb; git worktree list"), world.manifest("t"));
    let before = state();

    let bisect = |good: &str, bad: &str| {
        let checks = ["--only", "replay-parity", "--replay", file.as_str()];
        world
            .nsbx(&[&["--json", "bisect", "t", "--good", good, "--bad", bad][..], &checks].concat())
    };
    assert_eq!(bisect(&good, "main").ok().json()["first_bad"], bad);
    assert_eq!(state(), before);
    bisect("main", &good).exits(2).says("does not come before");
    bisect(&good, "main~2").exits(2).says("does not fail");
}

#[test]
fn a_check_command_gets_a_stock_fork_and_runs_in_the_branchs_tree() {
    let (mut world, _live) = DevWorld::with_live();
    set_greeting(&world.repo, "on the branch");
    let script = "curl -s $SBX_URL/api/version | grep 'on the branch' && \
                  curl -s $SBX_STOCK_URL/api/version | grep Hello";
    std::fs::write(world.repo.join("check.sh"), script).unwrap();
    world.sh(
        &world.repo,
        "git switch -qc topic; git add .; git commit -qm change; git switch -q main",
    );
    let command = "[[checks.commands]]\nname = 'both'\ncommand = ['sh', 'check.sh']";
    world.world.extend_profile(&format!("{}{command}", crate::dev_world::QUICK_RECIPE));
    world.nsbx(&["create", "t", "--branch", "topic"]).ok();
    world.nsbx(&["validate", "t", "--only", "both"]).ok();
}

#[test]
#[ignore = "needs python3"]
fn an_edit_that_only_a_clean_stop_saves_fails_unless_the_stock_binary_does_the_same() {
    let mut world = World::new();
    let mut shelf = Shelf::of_sqlite(&mut world, 30);
    let edit = json!({"method": "PUT", "path": "/items/7", "body": {"text": "b"}});
    let file = world.write("calls.jsonl", edit.to_string());
    shelf.change_live(&world, "os._exit(0)", "(db.commit(), os._exit(0))");
    let update = r#"db.execute("update"#;
    let unsaved = &format!("db.execute('begin'); {update}");
    shelf.create_changed(&world, "late", update, unsaved);
    replay(&world, "late", &file, &[]).exits(4).says("FAIL").says("after SIGKILL, 7 has `text`");

    shelf.change_live(&world, update, unsaved);
    world.nsbx(&["create", "same"]).ok();
    replay(&world, "same", &file, &[]).ok().says("the stock binary loses some too");
}

#[test]
#[ignore = "needs python3"]
fn a_pass_names_the_replies_and_stored_fields_that_were_all_noise() {
    let mut world = World::new();
    let not_found = r#"return 404, {"error": "not found"}"#;
    Shelf::of_sqlite(&mut world, 30).change_live(
        &world,
        not_found,
        "return 200, f'made at {time.time()}'",
    );
    world.nsbx(&["create", "t"]).ok();
    let write = json!({"method": "POST", "path": "/items", "body": {"text": "a"}});
    let file = world
        .write("calls.jsonl", format!("{write}\n{}", json!({"method": "GET", "path": "/report"})));
    replay(&world, "t", &file, &[]).ok().says("replies to GET /report").says("values of created");
}
