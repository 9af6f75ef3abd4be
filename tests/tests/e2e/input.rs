//! Files, paths, requests and variables as people save and type them.

use std::fs::{self, File};

use nsbx_tests::{Run, World};
use serde_json::json;

fn as_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn a_profile_and_a_plist_may_come_from_windows_and_lie_anywhere() {
    let (mut world, live) = World::with_live();
    world.write(
        "home/mes démons/job.plist",
        as_on_windows(&fs::read_to_string(live.plist()).unwrap()),
    );
    fs::remove_file(live.plist()).unwrap();
    let profile =
        "extends = 'engram'\n[live]\nplist = './job.plist'\ndata_dir = '~/.neuron/engram/'\n";
    world.write("home/mes démons/p.toml", as_on_windows(profile));
    world.set("NSBX_ROOT", "~/bac à sable/");
    for (name, typed) in [("a", "~/mes démons/p.toml"), ("b", "home/mes démons/p.toml")] {
        let status = world.json(&["up", name, "--profile", typed]);
        assert_eq!(
            status["data_dir"],
            json!(world.home().join("bac à sable").join(name).join("data"))
        );
        assert_eq!(world.nodes(name), 600);
    }
}

#[test]
fn a_request_may_be_typed_in_any_usual_way() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok();
    let file = world.write("home/le corps.json", as_on_windows("{\n \"content\": \"café\"\n}\n"));
    for body in ["@~/le corps.json", "@home/le corps.json", "-", "@-"] {
        let mut command = world.command(&["run", "a", "api", "api/nodes", body]);
        let node = command.stdin(File::open(&file).unwrap()).run().ok().json();
        assert_eq!(node["content"], "café", "{body}");
        world.api("a", &["delete", &format!("api/nodes/{}", node["id"].as_str().unwrap())]);
    }
    assert_eq!(world.nodes("a"), 600);
    assert_eq!(world.api("a", &["-X", "POST", "/api/tick"])["ok"], true);

    world.nsbx(&["run", "a", "api", "/api/nodes", "{content: 1}"]).exits(2).says("is not JSON");
    world.nsbx(&["run", "a", "api", "/api/nodes", "@gone.json"]).exits(1).says("gone.json");
    File::create(world.dir().join("huge")).unwrap().set_len(1 << 32).unwrap();
    world.nsbx(&["run", "a", "api", "/api/nodes", "@huge"]).exits(1).says("limit of 16 MiB");
}

#[test]
fn an_empty_variable_is_unset_and_a_malformed_one_is_named() {
    let (mut world, _live) = World::with_live();
    let numbers = ["NSBX_RSS_BOUND_MB", "NSBX_REMERGE_THRESHOLD", "NSBX_BOOT_TIMEOUT_SECS"];
    let paths = ["NSBX_ROOT", "NSBX_PROFILE", "ENGRAM_LIVE_PLIST", "ENGRAM_LIVE_DATA_DIR"];
    numbers.iter().chain(&paths).for_each(|name| world.set(name, ""));
    world.nsbx(&["up", "a"]).ok();
    assert!(world.home().join(".neuron/sandboxes/a").is_dir());
    for name in numbers {
        world.command(&["list"]).env(name, "12 MB").run().exits(2).says(name).says("\"12 MB\"");
    }
}

#[test]
fn a_huge_profile_or_plist_is_refused() {
    let world = World::new();
    File::create(world.dir().join("huge")).unwrap().set_len(1 << 32).unwrap();
    world.nsbx(&["up", "--profile", "huge"]).exits(1).says("limit of 1 MiB");
    world.nsbx(&["init", "--plist", "huge"]).exits(1).says("limit of 1 MiB");
}
