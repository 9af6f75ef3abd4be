//! The whole loop on daemons that we did not write, with nothing but a profile.

use nsbx_standin::http;
use nsbx_tests::{RealDaemon, World, etcd, processes};
use serde_json::{Value, json};

const ITEMS: usize = 10_000;

fn verdicts(world: &World) -> Vec<(String, String)> {
    let validation = world.json(&["validate", "a"]);
    assert_eq!(validation["verdict"], "pass");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let checks = validation["checks"].as_array().unwrap().iter();
    checks
        .map(|check| (text(&check["name"]), text(&check["verdict"])))
        .filter(|(_, v)| v != "pass")
        .collect()
}

#[test]
#[ignore = "needs etcd and etcdctl"]
fn the_loop_runs_on_etcd() {
    let mut world = World::new();
    let mut live = etcd::start(&mut world, ITEMS);
    // etcd commits its last batch a moment after it has acknowledged it.
    let mut before = live.files();
    processes::wait_until("etcd to go quiet", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        std::mem::replace(&mut before, live.files()) == before
    });

    assert_eq!(world.json(&["up", "a"])["clone"], "backup");
    world.api("a", &["/v3/kv/put", r#"{"key": "L3p6", "value": "eA=="}"#]);
    world.nsbx(&["run", "a", "etcdctl", "put", "/zzz", "y"]).ok().says("10002 keys (+1)");
    assert_eq!(verdicts(&world), [("keystone-integrity".into(), "skipped".into())]);
    world.nsbx(&["checkpoint", "a", "two-more"]).ok();
    world.nsbx(&["create", "b", "--from", "a"]).ok().says("10002 keys");
    world.nsbx(&["reset", "a"]).ok();
    assert_eq!(world.json(&["status", "a"])["counts"]["keys"], ITEMS);
    world.nsbx(&["destroy", "a"]).ok();
    assert_eq!((live.files(), etcd::count(&live.url())), (before, Some(ITEMS as u64)));

    live.stop();
    world.nsbx(&["up", "from-files"]).ok().says("10000 keys");
}

#[test]
#[ignore = "needs etcd, etcdctl, Linux 6.5 and a filesystem that counts dirty pages"]
fn an_etcd_that_does_not_sync_fails() {
    let mut world = World::new();
    let live = etcd::start(&mut world, 100);
    for (name, flag, exit, syncing) in
        [("sound", "", 0, "as-stock"), ("unsafe", "--unsafe-no-fsync", 4, "late")]
    {
        let script = world.script(name, &format!("#!/bin/sh\nexec {} {flag}", live.binary));
        world.nsbx(&["create", name, "--binary", script.as_str()]).ok();
        let outcome = world.nsbx(&["--json", "validate", name, "--only", "write-durability"]);
        assert_eq!(outcome.exits(exit).json()["checks"][0]["syncing"], syncing);
    }
}

/// Loaded with no key, then restarted with one.
fn meilisearch(world: &mut World) -> RealDaemon {
    let mut live = RealDaemon::new(world, "meilisearch", |data, port| {
        let address = format!("127.0.0.1:{port}");
        vec![
            ("MEILI_DB_PATH", data.to_string()),
            ("MEILI_HTTP_ADDR", address),
            ("MEILI_NO_ANALYTICS", "true".into()),
        ]
    });
    let url = live.url();
    let wait_for = |path: &str, field: &str, value: &str| {
        let is_so = || {
            http::request("GET", &format!("{url}{path}"), None)
                .is_ok_and(|reply| reply[field] == value)
        };
        processes::wait_until(path, is_so);
    };
    live.spawn(world);
    wait_for("/health", "status", "available");
    let words = ["night", "river", "stone", "winter", "garden", "glass", "harbour"];
    let movie =
        |id: usize| json!({"id": id, "title": format!("The {} of {id}", words[id % words.len()])});
    http::post(&format!("{url}/indexes/movies/documents"), &(0..ITEMS).map(movie).collect());
    wait_for("/tasks/0", "status", "succeeded");

    live.stop();
    live.env.push(("MEILI_MASTER_KEY", "the-live-master-key".into()));
    live.spawn(world);
    wait_for("/health", "status", "available");
    world.use_profile(&live.profile("meilisearch"));
    live
}

#[test]
#[ignore = "needs meilisearch"]
fn the_loop_runs_on_meilisearch() {
    let mut world = World::new();
    let live = meilisearch(&mut world);
    // Any reader, our request for counts included, marks itself in LMDB's lock file.
    let locks = nsbx_snapshot::Patterns::new(&["lock.mdb".into()]).unwrap();
    let before = live.files().without(&locks);

    world.nsbx(&["up", "a"]).ok().says("10000 documents").never_says("could not be compared");
    world.api("a", &["/indexes/movies/documents", r#"[{"id": "new", "title": "A sandbox"}]"#]);
    processes::wait_until("the write", || {
        world.json(&["status", "a"])["counts"]["documents"] == ITEMS + 1
    });
    world.nsbx(&["run", "a", "api", "/indexes/movies/documents/absent"]).exits(1).says("HTTP 404");
    assert_eq!(verdicts(&world), []);
    world.nsbx(&["destroy", "a"]).ok();
    assert_eq!(live.files().without(&locks), before);
}
