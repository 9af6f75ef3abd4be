//! The sound daemon, seen from outside.

use std::collections::BTreeSet;
use std::process::Command;

use nsbx_standin::{Counts, KEYSTONES, Live, PROBES, http};
use serde_json::json;

use crate::home::{Home, standin};

pub(crate) fn top_five(live: &Live, word: &str) -> Vec<String> {
    let hits = live.get(&format!("/api/search?q={word}&limit=5"));
    hits.as_array().unwrap().iter().map(|hit| hit["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn boot_reads_and_stop_leave_the_files_alone() {
    let home = Home::new();
    let mut live = home.live().binary_plist().env("FLAG", "a \"b\"").lay_out();
    let before = live.fingerprint();
    live.start();

    assert_eq!(live.get("/health")["status"], "ok");
    assert_eq!(live.counts(), Counts { nodes: 600, edges: 1800 });
    assert_eq!(live.get("/api/version")["greeting"], "Hello from the stand-in");
    assert_eq!(live.get("/api/env?name=FLAG")["value"], "a \"b\"");
    for id in KEYSTONES {
        assert_eq!(live.get(&format!("/api/nodes/{id}"))["id"], id);
    }
    let nodes = live.get("/api/nodes");
    assert_eq!(nodes.as_array().unwrap().len(), 600);
    assert!(nodes.to_string().contains(char::REPLACEMENT_CHARACTER));
    assert!(nodes.as_array().unwrap().iter().any(|node| node["salience"].is_string()));

    live.stop();
    assert_eq!(live.fingerprint(), before);
}

#[test]
fn probes_differ_and_ticks_move_salience_but_not_ranking() {
    let home = Home::new();
    let live = home.live().start();
    let rankings = || PROBES.map(|word| top_five(&live, word));
    let salience = || live.get(&format!("/api/nodes/{}", KEYSTONES[0]))["salience"].clone();
    let (ranked, salient) = (rankings(), salience());
    assert!(ranked.iter().all(|ids| ids.len() == 5));
    assert_eq!(BTreeSet::from(ranked.clone()).len(), PROBES.len());

    assert_eq!(live.post("/api/tick", json!({}))["ok"], true);
    assert_eq!(live.get("/api/activate?q=memory")["activated"], 20);
    assert_ne!(salience(), salient);
    assert_eq!(rankings(), ranked);
}

#[test]
fn writes_need_the_key_and_read_back() {
    let home = Home::new();
    let mut live = home.live().start();
    let nested_key = json!({ "content": "x", "inner": { "_auth": live.key() } });
    assert_eq!(
        http::post(&format!("{}/api/nodes", live.url()), &nested_key)["error"],
        "unauthorized"
    );
    assert_eq!(live.get("/api/nothing")["error"], "not found");

    let content = "\"quoted\" \\ \n \u{1} é 🦀";
    let (kept, deleted) = (live.write(content), live.write("brief"));
    live.post("/api/edges", json!({ "from_id": kept, "to_id": KEYSTONES[0] }));
    let deleted_url = format!("{}/api/nodes/{deleted}", live.url());
    http::request("DELETE", &deleted_url, Some(&json!({ "_auth": live.key() }))).unwrap();

    for end in [Live::kill, Live::stop] {
        end(&mut live);
        live.start();
        assert_eq!(live.counts(), Counts { nodes: 601, edges: 1801 });
        assert_eq!(live.get(&format!("/api/nodes/{kept}"))["content"], content);
        assert_eq!(live.get(&format!("/api/neighbors/{kept}"))[0]["id"], KEYSTONES[0]);
        assert_eq!(http::get(&deleted_url)["error"], "node not found");
    }
}

#[test]
fn there_is_no_default_port() {
    let home = Home::new();
    let output =
        Command::new(standin().binary(&[])).env_clear().env("HOME", home.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("set ENGRAM_PORT or ENGRAM_BIND"));
}
