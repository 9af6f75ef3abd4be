//! Real Redis and Valkey, with the built-in profiles.

use std::fs;

use nsbx_tests::workload::Items;
use nsbx_tests::{APPROVE, Database, Paused, Redis, Systemd, World, processes};

#[test]
#[ignore = "needs Redis 7.2 and 7.4"]
fn redis_7_2_cannot_take_over_from_7_4() {
    for appends in [false, true] {
        let mut world = World::of_ordinary_user();
        let live = Redis::lay_out(&world, "redis-server-7.2", appends);
        let _server = live.start(&mut world, "");
        world.nsbx(&["create", "a", "--binary", Redis::program("redis-server-7.4").as_str()]).ok();
        let validation = world.nsbx(&["--json", "validate", "a", "--only", "rollback-prove"]);
        let check = &validation.exits(4).json()["checks"][0];
        let measured = check["measured"].as_str().unwrap();
        assert_eq!(check["verdict"], "fail");
        assert!(
            measured.starts_with("stock says: ") && measured.contains("version 12"),
            "{check:#}"
        );
    }
}

#[test]
#[ignore = "needs root, systemd, and Redis 7.2 and 7.4"]
fn an_accepted_one_way_upgrade_goes_back_by_its_backup() {
    let mut world = World::of_ordinary_user();
    world.set("NSBX_WATCH_SECS", "0.1");
    let live = Redis::lay_out(&world, "redis-server-7.2", false);
    let systemd = Systemd::start(&mut world);
    live.start_under(&systemd, &mut world, "");
    let (old, before) = (live.version(), live.all());
    world.nsbx(&["create", "next", "--binary", Redis::program("redis-server-7.4").as_str()]).ok();
    world.nsbx(&["validate", "next", "--accept", "rollback-prove"]).ok().says("one-way");

    let plan = world.nsbx(&["promote", "next"]).ok().says("version 12");
    plan.says("going back means the backup").says("loses all that is written after the cutover");
    world.nsbx(&["promote", "next", "--rehearse"]).ok();
    let way_back = world.json(&["promote", "next", APPROVE])["plan"]["way_back"].take();
    assert!(way_back.as_str().unwrap().contains("--data"), "{way_back}");
    assert!(live.version().contains(":7.4.") && live.insert("later").is_some());
    live.value(&["save"]);

    world.nsbx(&["rollback", APPROVE]).exits(3).says("version 12").says("--data");
    assert_eq!(live.all().len(), before.len() + 1);
    let way_back = way_back.as_str().unwrap().split(' ').skip(1);
    world.nsbx(&Vec::from_iter(way_back)).ok();
    assert_eq!((live.version(), live.all()), (old, before));
}

#[test]
#[ignore = "needs Debian's redis-server, and Valkey"]
fn a_copy_has_its_own_files_and_live_hears_no_http() {
    for program in ["redis-server", "valkey-server"] {
        let mut world = World::of_ordinary_user();
        let live = Redis::lay_out(&world, program, false);
        let server = live.start(&mut world, "");
        let read = |file: &str| fs::read_to_string(live.dir.join(file)).unwrap();
        let config = read("etc/redis.conf");

        world.nsbx(&["doctor"]).ok();
        world.nsbx(&["create", "a"]).ok().says("206 keys");
        world.nsbx(&["doctor", "a"]).ok();
        world.nsbx(&["run", "a", "api", "/"]).exits(2).says("HTTP");
        let copy = live.in_sandbox(&world, "a");
        copy.value(&["config", "rewrite"]);
        copy.value(&["hset", "hash", "a", "changed"]);
        copy.value(&["-n", "3", "set", "a \"b\" {port} %41 é\n", "x"]);
        let diff = world.nsbx(&["diff", "a", "--items"]).says("hash");
        diff.says("%db3/a \"b\" {port} %2541 %C3%A9%0A");
        world.nsbx(&["destroy", "a"]).ok();

        assert_eq!(read("etc/redis.conf"), config);
        assert_eq!(read("run/redis.pid").trim(), server.pid().to_string());
        assert!(
            live.dir.join("run/redis.sock").exists() && live.value(&["hget", "hash", "a"]) == "1"
        );
        let log = read("log/redis.log");
        assert!(log.matches("is starting").count() == 1 && !log.contains("ATTACK"), "{log}");
    }
}

#[test]
#[ignore = "needs root, systemd, and Redis 7.2.8 and a later 7.2"]
fn a_redis_that_saves_nothing_is_neither_restarted_nor_left_a_dump() {
    let mut world = World::of_ordinary_user();
    world.set("NSBX_WATCH_SECS", "0.1");
    let live = Redis::lay_out(&world, "redis-server-7.2.8", false);
    let systemd = Systemd::start(&mut world);
    live.start_under(&systemd, &mut world, "");
    live.value(&["config", "set", "save", "", "repl-diskless-sync", "no"]);
    world.nsbx(&["doctor"]).says("not seen to save when it stops");
    world.nsbx(&["create", "a"]).exits(1).says("repl-diskless-sync yes");
    live.value(&["config", "set", "repl-diskless-sync", "yes"]);
    world.nsbx(&["create", "a", "--binary", Redis::program("redis-server-7.2").as_str()]).ok();
    assert_eq!(live.dir.join("data").read_dir().unwrap().count(), 0);

    world.record_pass("a");
    world.hand_over(&world.sandbox_dir("a").join("validate.json"));
    world.nsbx(&["promote", "a", APPROVE]).exits(3).says("a restart would lose writes");
    live.value(&["config", "set", "appendonly", "yes"]);
    world.nsbx(&["promote", "a", APPROVE]).exits(3).says("only until a restart");
    processes::wait_until("the rewrite", || live.dir.join("data/appendonlydir").exists());
    live.value(&["config", "set", "appendonly", "no", "save", "3600 1"]);
    world.nsbx(&["promote", "a", APPROVE]).exits(3).says("the old append-only file");

    fs::remove_dir_all(live.dir.join("data/appendonlydir")).unwrap();
    live.value(&["save"]);
    live.value(&["set", "note:1", "only in memory"]);
    let paused = Paused::at(&world, "stopping live", &["promote", "a", APPROVE]).unwrap();
    let spare = fs::read(world.last_record().unwrap().0.join("store-before-stop/dump.rdb"));
    assert!(String::from_utf8_lossy(&spare.unwrap()).contains("only in memory"));
    paused.resume().ok();
    assert_eq!(live.value(&["get", "note:1"]), "only in memory");
}
