//! Faulty builds differ from the sound one in the way that their names say.

use std::fs;

use nsbx_standin::{Counts, KEYSTONES, Live, faults, http, wait_for};
use serde_json::json;

use crate::contract::top_five;
use crate::home::{Home, standin};

/// Runs `observe` on a daemon with these faults.
fn with<T>(faults: &[&str], observe: impl FnOnce(&mut Live) -> T) -> T {
    let home = Home::new();
    observe(&mut home.live().faults(faults).start())
}

#[test]
fn the_readme_lists_every_fault() {
    let readme = include_str!("../../README.md");
    for fault in faults() {
        let row = format!("| `{}` | {} |", fault.name, fault.description);
        assert!(readme.contains(&row), "README.md lacks the row\n{row}");
    }
}

#[test]
fn counts_after_a_write_a_tick_and_a_restart() {
    for (fault, nodes, edges) in [
        ("loses-nodes-on-tick", 600, 1800),
        ("loses-data-on-restart", 541, 1800),
        ("boots-empty", 0, 0),
        ("saves-over-store", 63, 0),
        ("remerges-at-boot", 601, 7200),
        ("duplicates-at-boot", 607, 1800),
        ("drops-writes", 600, 1800),
        ("drops-keystone", 601, 1800),
        ("acks-without-logging", 601, 1800),
        ("new-store-format", 601, 1800),
    ] {
        let counts = with(&[fault], |live| {
            live.write("new");
            live.post("/api/tick", json!({}));
            live.stop();
            live.start();
            live.counts()
        });
        assert_eq!(counts, Counts { nodes, edges }, "{fault}");
    }
}

#[test]
fn faults_that_change_a_reply() {
    let (search, keystone) =
        ("/api/search?q=river&limit=5", &*format!("/api/nodes/{}", KEYSTONES[0]));
    let home = Home::new();
    let sound = home.live().start();
    for (fault, path) in [
        ("search-empty", search),
        ("search-constant", search),
        ("search-reranked", search),
        ("wrapped-search", search),
        ("drops-keystone", keystone),
        ("alters-keystone", keystone),
        ("wrapped-node", keystone),
        ("corrupts-content", "/api/nodes"),
        ("invalid-utf8", "/api/nodes"),
        ("wrong-field-type", "/api/nodes"),
        ("other-count-keys", "/api/stats"),
    ] {
        assert!(with(&[fault], |live| live.get(path)) != sound.get(path), "{fault}");
    }
    for fault in ["no-tick-route", "other-tick-route", "bearer-auth"] {
        assert!(with(&[fault], |live| live.post("/api/tick", json!({})))["error"].is_string());
    }
    with(&["cut-replies"], |live| {
        assert!(http::request("GET", &format!("{}{search}", live.url()), None).is_err());
    });
    with(&["search-noisy"], |live| {
        let mut expected = top_five(&sound, "river");
        let mut noisy = wait_for("another order", || {
            Some(top_five(live, "river")).filter(|ids| *ids != expected)
        });
        expected.sort();
        noisy.sort();
        assert_eq!(noisy, expected);
    });
}

#[test]
fn faults_that_harm_a_write() {
    with(&["acks-without-logging"], |live| {
        live.write("lost");
        live.kill();
        live.start();
        assert_eq!(live.counts().nodes, 600);
    });
    with(&["truncates-written-content"], |live| {
        assert_eq!(live.get(&format!("/api/nodes/{}", live.write("abcd")))["content"], "ab");
    });
    with(&["new-store-format"], |live| {
        live.write("new");
        live.stop();
        fs::remove_file(live.binary()).unwrap();
        std::os::unix::fs::symlink(standin().binary(&[]), live.binary()).unwrap();
        live.start();
        assert_eq!(live.counts().nodes, 0);
    });
}

#[test]
fn a_fault_can_be_kept_for_production() {
    let binary = standin().binary_failing_only_live(&["boots-empty"]);
    let (production, sandbox) = (Home::new(), Home::new());
    let production = production.live().env("ENGRAM_REAL_BIN", &binary).start();
    let sandbox = sandbox.live().env("ENGRAM_REAL_BIN", &binary);
    let sandbox = sandbox.env("STANDIN_IS_LIVE", production.data_dir()).start();
    assert_eq!((production.counts().nodes, sandbox.counts().nodes), (0, 600));
}
