//! What a clone holds, and that it shares nothing writable with live.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use nsbx_standin::Scale;
use nsbx_tests::{Run, World, soak};

#[test]
fn clones_of_a_store_under_writes_hold_every_acknowledged_write() {
    let tally = soak::standin(8, Scale::SMALL, 7);
    assert!(tally.torn == 0 && tally.refused.is_empty() && tally.writes > 0, "{tally:?}");
}

#[test]
#[ignore = "needs etcd and etcdctl"]
fn clones_of_etcd_under_writes_hold_every_acknowledged_write() {
    let tally = soak::etcd(3, 1000, 7);
    assert!(tally.torn == 0 && tally.refused.is_empty() && tally.writes > 0, "{tally:?}");
}

#[test]
fn a_clone_that_boots_short_of_live_is_refused() {
    let world = World::new();
    let live = world.live().faults(&["acks-without-logging"]).start();
    live.write("only in memory");
    world
        .nsbx(&["create", "a"])
        .exits(1)
        .says("600 nodes, but the original holds")
        .says("601 nodes");
    assert!(!world.sandbox_dir("a").exists());
}

#[test]
fn no_link_or_config_leads_from_the_clone_to_live() {
    let world = World::new();
    let mut live = world.live().lay_out();
    let (store, elsewhere) = (live.data_dir().to_owned(), world.write("other-disk/log", ""));
    fs::rename(store.join("engram.wal"), &elsewhere).unwrap();
    symlink(&elsewhere, store.join("engram.wal")).unwrap();
    symlink(store.join("engram.egm"), store.join("current")).unwrap();
    fs::hard_link(store.join("engram.egm"), store.join("twin")).unwrap();
    fs::write(store.join("extra.conf"), format!("index = {store}/index\n")).unwrap();
    live.start();
    let before = (live.fingerprint(), fs::read(&elsewhere).unwrap());

    world.nsbx(&["create", "a", "--no-fence"]).ok();
    world.add_node("a", "x");
    let scribble = r#"cd "$SBX_DATA" && for file in *; do echo more >> "$file"; done"#;
    world.nsbx(&["--no-fence", "run", "a", "sh", "-ec", scribble]).ok();

    assert_eq!((live.fingerprint(), fs::read(&elsewhere).unwrap()), before);
    world.nsbx(&["reset", "a"]).ok();
    world.nsbx(&["create", "b", "--from", "a"]).ok();
    for name in ["a", "b"] {
        let data = world.sandbox_dir(name).join("data");
        assert_eq!(
            fs::read_to_string(data.join("extra.conf")).unwrap(),
            format!("index = {data}/index\n")
        );
    }
}

#[test]
fn a_sparse_file_stays_sparse() {
    let (world, live) = World::with_live();
    fs::File::create(live.data_dir().join("sparse")).unwrap().set_len(32 << 20).unwrap();
    world.nsbx(&["create", "a"]).ok();
    for copy in ["data/sparse", "origin/sparse"] {
        let meta = world.sandbox_dir("a").join(copy).metadata().unwrap();
        assert!(meta.len() == 32 << 20 && meta.blocks() < 64, "{copy}");
    }
}

#[test]
fn the_manifest_says_whether_reflinks_were_used() {
    let (world, live) = World::with_live();
    let expected =
        if nsbx_snapshot::can_reflink(live.data_dir(), world.dir()) { "reflink" } else { "copy" };
    assert_eq!(world.json(&["create", "a"])["clone"], expected);
}

/// With `NSBX_TEST_DIR` on a filesystem that has reflinks, live is on another one.
#[test]
#[ignore = "needs filefrag"]
fn the_data_shares_the_snapshots_blocks_wherever_live_is() {
    let (elsewhere, mut world) = (World::new(), World::under(env!("CARGO_TARGET_TMPDIR").into()));
    world.set("NSBX_ROOT", elsewhere.root());
    let live = world.live().lay_out();
    fs::write(live.data_dir().join("small"), [1; 8192]).unwrap();
    world.nsbx(&["create", "a"]).ok();

    let small = world.sandbox_dir("a").join("data/small");
    let extents = world.program("/usr/sbin/filefrag").arg("-v").arg(&small).run().ok();
    let expected = nsbx_snapshot::can_reflink(&small, elsewhere.dir());
    assert_eq!(extents.mentions("shared"), expected, "{}", extents.stdout);
}

#[test]
fn a_backup_command_replaces_the_copy_and_its_failure_is_shown() {
    let (mut world, _live) = World::with_live();
    world.extend_profile(r#"store.backup = [["cp", "-R", "{data}", "{dest}"]]"#);
    assert_eq!(world.json(&["create", "a"])["clone"], "backup");
    assert_eq!(world.nodes("a"), 600);

    world.extend_profile(r#"store.backup = [["sh", "-c", "echo no quorum; exit 7"]]"#);
    world.nsbx(&["create", "b"]).exits(1).says("exit status: 7").says("no quorum");
    assert!(!world.sandbox_dir("b").exists());
}

#[test]
fn a_store_named_by_variable_is_cloned_and_the_jobs_own_stays_protected() {
    let (mut world, live) = World::with_live();
    let other = world.dir().join("other store");
    nsbx_tests::standin().seed(&other, Scale { nodes: 100, edges: 200 });
    let plist = world.dir().join("moved.plist");
    fs::rename(live.plist(), &plist).unwrap();
    world.set("ENGRAM_LIVE_PLIST", plist);
    world.set("ENGRAM_LIVE_DATA_DIR", other);
    world.nsbx(&["create", "a"]).ok().says("serves another folder");
    assert_eq!(world.nodes("a"), 100);

    let mut inside_live = world.command(&["create", "b"]);
    nsbx_tests::Run::run(inside_live.env("NSBX_ROOT", live.data_dir().join("boxes"))).exits(3);
}
