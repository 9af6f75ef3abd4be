//! What survives a kill, a torn copy and damage.

use std::fs::{self, File};
use std::sync::mpsc;
use std::thread;

use nsbx_standin::{Scale, http};
use serde_json::json;

use crate::home::{Home, standin};

#[test]
fn sigkill_amid_writes_and_checkpoints_loses_nothing_acknowledged() {
    let home = Home::new();
    let mut live = home.live().env("STANDIN_CHECKPOINT_EVERY", 3).start();
    let url = format!("{}/api/nodes", live.url());
    let body = json!({ "_auth": live.key(), "content": "kept" });
    let mut acknowledged = Vec::new();
    for round in 1..=20 {
        let (sender, replies) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(node) = http::request("POST", &url, Some(&body)) {
                    sender.send(node).unwrap();
                }
            });
            acknowledged.extend(replies.iter().take(round));
            live.kill();
        });
        acknowledged.extend(replies.try_iter());
        live.start();
    }
    let stored = live.get("/api/nodes");
    for node in &acknowledged {
        assert_eq!(stored.as_array().unwrap().iter().filter(|other| *other == node).count(), 1);
    }
}

#[test]
fn a_store_copied_before_a_checkpoint_and_a_log_copied_after_lose_writes() {
    let home = Home::new();
    let mut live = home.live().start();
    let store = live.data_dir().join("engram.egm");
    live.write("only in the log");
    let early_copy = fs::read(&store).unwrap();
    live.post("/api/save", json!({}));
    live.kill();
    fs::write(&store, early_copy).unwrap();
    live.start();
    assert_eq!(live.counts().nodes, Scale::SMALL.nodes);
}

#[test]
fn a_damaged_store_boots_short_and_looks_healthy() {
    let home = Home::new();
    let mut live = home.live().lay_out();
    let store = File::options().write(true).open(live.data_dir().join("engram.egm")).unwrap();
    for (length, nodes) in [(1_000_000, 1..600), (100, 0..1)] {
        store.set_len(length).unwrap();
        live.start();
        assert_eq!(live.get("/health")["status"], "ok");
        assert!(nodes.contains(&live.counts().nodes));
        live.stop();
    }
}

#[test]
fn seeding_is_deterministic_and_of_the_size_asked_for() {
    const BYTES: usize = 5_000_000;
    let home = Home::new();
    let [first, second] = ["first", "second"].map(|name| {
        standin().seed(home.path().join(name), Scale::of_bytes(BYTES as u64));
        fs::read(home.path().join(name).join("engram.egm")).unwrap()
    });
    assert!(first == second);
    assert!(first.len().abs_diff(BYTES) < BYTES / 100, "{} bytes", first.len());
}
