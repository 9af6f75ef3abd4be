//! `doctor`, against stand-ins that break each assumption of the built-in profile.

use nsbx_standin::Live;
use nsbx_tests::{Production, World, set_mode};
use serde_json::{Value, json};

fn subjects(report: &Value, severity: &str) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    let matching = findings.filter(|finding| finding["severity"] == severity);
    matching.map(|finding| finding["subject"].as_str().unwrap().to_owned()).collect()
}

fn sandbox_of(faults: &[&str]) -> (World, Live) {
    let world = World::new();
    let live = world.live().faults(faults).start();
    world.nsbx(&["up", "a"]).ok();
    (world, live)
}

/// Does as the printed text says, and returns the lines that it gave.
#[track_caller]
fn follow_advice(world: &World, code: i32) -> String {
    let told = world.nsbx(&["doctor", "a", "-v"]).exits(code).says("Save these lines as").stdout;
    let (file, rest) =
        told.split_once("Save these lines as ").unwrap().1.split_once(":\n").unwrap();
    let (lines, command) = rest.split_once("Then run `nsbx ").unwrap();
    std::fs::write(file, lines).unwrap();
    world.nsbx(&command.split('`').next().unwrap().split(' ').collect::<Vec<_>>()).ok();
    let after = world.json(&["doctor", "a", "--profile", file]);
    assert_eq!(after["correction"], Value::Null, "{after:#}");
    lines.to_owned()
}

#[test]
fn a_sound_daemon_passes_and_neither_live_nor_the_sandbox_changes() {
    let (world, live) = sandbox_of(&[]);
    let state = || (live.fingerprint(), live.get("/api/search?q=memory"), world.nodes("a"));
    let before = state();
    let report = world.json(&["doctor", "a"]);
    for subject in ["live counts", "disk", "api.fetch", "api.write", "api.tick", "checks.keystones"]
    {
        assert!(subjects(&report, "ok").contains(&subject.into()), "{subject}: {report:#}");
    }
    assert_eq!((state(), &report["correction"]), (before, &Value::Null));
    world.nsbx(&["doctor", "a", "-v"]).ok().says("\"node_count\":600").never_says(live.key());
}

#[test]
#[ignore = "slow: it tries many faulty builds"]
fn each_broken_assumption_gets_its_line() {
    for (fault, line) in [
        ("other-count-keys", "api.counts.values.nodes = \"nodes\""),
        ("other-tick-route", "api.tick.path = \"/api/maintenance/tick\""),
        ("no-tick-route", "api.tick.path = \"\""),
        ("no-list-route", "api.list.path = \"\""),
        ("wrapped-search", "api.search.ids = \"results[].id\""),
        ("wrapped-node", "api.fetch.item = \"node\""),
        ("other-node-fields", "api.fetch.fields = [\"uuid\", \"text\"]"),
        ("other-error-field", "api.error_field = \"problem\""),
        ("bearer-auth", "api.auth = \"bearer\""),
    ] {
        let (world, _live) = sandbox_of(&[fault]);
        let lines = follow_advice(&world, 1);
        assert!(lines.contains(line), "{fault}: {lines}");
    }
}

#[test]
fn one_round_mends_many_mismatches_well_enough_to_validate() {
    let (world, _live) = sandbox_of(&[
        "other-count-keys",
        "other-tick-route",
        "wrapped-search",
        "wrapped-node",
        "other-node-fields",
        "other-error-field",
        "bearer-auth",
    ]);
    follow_advice(&world, 1);
    world.nsbx(&["validate", "a", "--only", "zero-loss-under-load"]).ok();
}

#[test]
fn probes_keystones_and_paths_that_do_not_suit_are_replaced() {
    let (mut world, _live) = World::with_live();
    world.extend_profile(
        "api.counts.path = '/nowhere'\napi.counts.guesses = ['/health', '/api/stats']\n\
         [checks]\nprobes = ['zzzz', 'qqqq']\nkeystones = ['gone']",
    );
    world.nsbx(&["up", "a"]).ok();
    let lines = follow_advice(&world, 1);
    for key in ["checks.probes = [", "checks.keystones = [", "api.counts.path = \"/api/stats\""] {
        assert!(lines.contains(key), "{lines}");
    }
}

#[test]
fn a_daemon_that_listens_beyond_loopback_is_reported_and_closed() {
    let world = World::new();
    let _live = world.live().faults(&["listens-everywhere"]).lay_out();
    world.nsbx(&["up", "a"]).ok();
    world.nsbx(&["doctor"]).ok().says("a listens on 0.0.0.0:");
    assert!(follow_advice(&world, 0).contains("launch.env.ENGRAM_BIND = \"127.0.0.1:{port}\""));
    assert_eq!(world.json(&["status", "a"])["exposed"], json!([]));
}

#[test]
fn a_fault_of_the_daemon_is_a_problem_that_no_line_hides() {
    let (world, _live) = World::with_live();
    for (fault, subject) in [
        ("search-empty", "checks.probes"),
        ("search-constant", "checks.probes"),
        ("drops-keystone", "checks.keystones"),
        ("truncates-written-content", "api.write"),
        ("cut-replies", "api.search"),
    ] {
        world.create_faulty(fault, fault);
        let report = world.nsbx(&["doctor", fault, "--json"]).exits(1).json();
        assert!(subjects(&report, "problem").contains(&subject.into()), "{fault}: {report:#}");
        assert_eq!(report["correction"], Value::Null, "{fault}");
    }
}

#[test]
fn another_profile_is_tried_without_being_applied() {
    let (world, _live) = sandbox_of(&[]);
    let unset =
        "launch.unset = ['ENGRAM_PORT']\nlaunch.env = { ENGRAM_PORT = '', ENGRAM_BIND = '' }";
    world.write("p.toml", format!("extends = 'engram'\n{unset}"));
    world.nsbx(&["doctor", "a", "--profile", "p.toml"]).exits(1).says("pass {port}");
    world.nsbx(&["doctor", "a"]).ok();
}

#[test]
fn with_nothing_in_place_it_reports_everything_and_makes_nothing() {
    let mut world = World::new();
    world.nsbx(&["doctor", "-v"]).exits(1).says("there is no live job").says("signalling live: ");
    world.extend_profile("[checks]\nprobe = []");
    world.set("PATH", world.bin());
    let report = world.nsbx(&["doctor", "-v"]).exits(1).says("profile.toml:3: `checks.probe`");
    report.says("did you mean `probes`?").says("not on PATH").says("MiB free");
    assert_eq!(world.home().read_dir().unwrap().count(), 0);
}

#[test]
fn what_is_wrong_with_live_is_named() {
    let mut world = World::new();
    let live = world.live().lay_out();
    world.extend_profile("store.logs = ['*.journal']");
    let warned = subjects(&world.json(&["doctor", "--no-fence"]), "warning");
    for subject in ["live counts", "store.logs", "fence"] {
        assert!(warned.contains(&subject.into()), "{subject}: {warned:?}");
    }
    world.set("NSBX_ROOT", live.data_dir().join("boxes"));
    std::fs::remove_file(live.binary()).unwrap();
    let report = world.nsbx(&["doctor", "--json"]).exits(1).json();
    assert_eq!(subjects(&report, "problem"), ["live files", "state root"]);
}

#[test]
#[ignore = "needs etcd and etcdctl"]
fn the_example_profile_fits_real_etcd() {
    let mut world = World::new();
    let _live = nsbx_tests::etcd::start(&mut world, 10_000);
    world.nsbx(&["up", "a"]).ok();
    world.nsbx(&["doctor", "a", "-v"]).ok().says("written, and read back").never_says("fix:");
}

#[test]
fn what_a_promote_would_refuse_is_said_before_there_is_a_sandbox() {
    let prod = Production::bare(|live| live, |_| ());
    prod.world.nsbx(&["doctor", "-v"]).ok().says("no fault in live's job");
    set_mode(prod.live.binary(), 0o644);
    prod.world.nsbx(&["doctor"]).ok().says("could not start again");
    set_mode(prod.live.binary(), 0o755);
    set_mode(prod.live.plist(), 0o664);
    prod.edit_plist(
        "<key>ENGRAM_PORT</key>",
        "<key>NEW</key><string>1</string><key>ENGRAM_PORT</key>",
    );
    let warned = prod.world.nsbx(&["doctor"]).ok().never_says("no fault in live's job");
    warned.says("owner or mode").says("is not the job that is running");
    assert!(prod.launchd.calls().iter().all(|call| call.starts_with("print")));
    assert!(!prod.backups().exists());
}

#[test]
fn the_self_test_needs_no_live_names_nothing_private_and_leaves_nothing() {
    let world = World::of_ordinary_user();
    let report = world.json(&["doctor", "--self-test"]);
    let passed = subjects(&report, "ok");
    for subject in ["cloning", "process identity", "port owner", "open files", "memory", "stopping"]
    {
        assert!(passed.contains(&subject.into()), "{subject}: {report:#}");
    }
    let text = world.nsbx(&["doctor", "--self-test"]).ok().says(env!("CARGO_PKG_VERSION"));
    text.never_says(world.dir().as_str());
    assert_eq!(world.root().join(".nsbx-scratch").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs Landlock ABI 9, or sandbox-exec"]
fn the_self_test_sees_each_protection_deny() {
    let report = World::new().json(&["doctor", "--self-test"]);
    let passed = subjects(&report, "ok");
    for protection in ["files", "ports", "sockets", "signals", "manager", "daemons"] {
        assert!(passed.contains(&format!("fence: {protection}")), "{protection}: {report:#}");
    }
}
