//! PostgreSQL and Redis through their built-in profiles: cloned under load, upgraded and rolled back.

use camino::Utf8Path;
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::workload::{Change, Ledger, Workload};
use nsbx_tests::{APPROVE, Database, Outcome, Postgres, Redis, Run, Server, Systemd, World};

const CLONES: usize = 30;
const MIX: &[Change] = &[Change::Insert, Change::Insert, Change::Edit, Change::Delete];
/// A chance run of deletes may send a sound cutover back, so these are for one that must go through.
const GROWING: &[Change] = &[Change::Insert, Change::Edit];

/// Each clone must hold every change of ours, and as many of the load's `writes` as live had shown.
fn clone_under<D: Database>(world: &World, live: &D, load: &Server, writes: impl Fn(&D) -> u64) {
    let (mut ledger, mut rng) = (Ledger::of(live), fastrand::Rng::with_seed(16));
    let mut shown = 0;
    for _ in 0..CLONES {
        MIX.iter().for_each(|change| ledger.change(live, *change, &mut rng));
        processes::wait_until("the load to write", || writes(live) > shown);
        shown = writes(live);
        world.nsbx(&["create", "a"]).ok().never_says("warning");
        let clone = live.in_sandbox(world, "a");
        ledger.assert_served_by(&clone);
        assert!(writes(&clone) >= shown);
        world.nsbx(&["destroy", "a"]).ok();
    }
    assert!(load.is_running() && ledger.failed == 0);
}

#[test]
#[ignore = "needs PostgreSQL 16.8"]
fn postgres_under_pgbench_is_cloned_whole() {
    let mut world = World::of_ordinary_user();
    let live = Postgres::lay_out(&world, &Postgres::version("16.8"));
    let _server = live.start(&mut world, "");
    live.client("pgbench").args(["--initialize", "--quiet"]).run().ok();
    let mut pgbench = live.client("pgbench");
    pgbench.args(["--no-vacuum", "--client=2", "--rate=100", "--time=3600"]);
    let load = Server::start(&world, &mut pgbench, Signal::TERM);
    // A transaction adds its amount to three tables, so a torn one gives no row here.
    let transactions = "select count(*) from pgbench_history having coalesce(sum(delta), 0) = all (
        select sum(abalance) from pgbench_accounts union select sum(bbalance) from pgbench_branches)";
    clone_under(&world, &live, &load, |db| db.value(transactions).parse().unwrap());
}

#[test]
#[ignore = "needs Redis 7.2.8"]
fn redis_under_writes_is_cloned_whole() {
    for appends in [false, true] {
        let mut world = World::of_ordinary_user();
        let live = Redis::lay_out(&world, "redis-server-7.2.8", appends);
        let _server = live.start(&mut world, "");
        live.value(&["set", "writes", "0"]);
        let mut writer = live.client("cli");
        writer.args(["-r", "-1", "-i", "0.001", "incr", "writes"]);
        let load = Server::start(&world, &mut writer, Signal::TERM);
        clone_under(&world, &live, &load, |db| db.value(&["get", "writes"]).parse().unwrap());
    }
}

/// `version` asks the server for its own.
fn upgrade<D: Database>(
    mut world: World,
    live: &D,
    (newer, keystone): (&Utf8Path, &str),
    version: impl Fn(&D) -> String,
    while_promoted: impl Fn(&World),
) {
    world.set("NSBX_WATCH_SECS", "0.5");
    let systemd = Systemd::start(&mut world);
    live.start_under(&systemd, &mut world, &format!("checks.keystones = [{keystone:?}]"));
    world.nsbx(&["doctor"]).ok();
    world.nsbx(&["create", "next", "--binary", newer.as_str()]).ok();
    let (old, new) = (version(live), version(&live.in_sandbox(&world, "next")));
    assert_ne!(old, new);
    world.nsbx(&["doctor", "next"]).ok();
    let validation = world.json(&["validate", "next"]);
    let checks = validation["checks"].as_array().unwrap();
    assert!(
        checks.len() == 10 && checks.iter().all(|it| it["verdict"] == "pass"),
        "{validation:#}"
    );

    let losing_no_write = |args: &[&str]| -> Outcome {
        let workload = Workload::start(live.clone(), GROWING, 16);
        let outcome = world.nsbx(args).ok();
        workload.finish().assert_served_by(live);
        outcome
    };
    losing_no_write(&["promote", "next", "--rehearse"]);
    assert_eq!(version(live), old);
    losing_no_write(&["promote", "next", APPROVE]);
    assert_eq!(version(live), new);
    assert!(systemd.running("db").starts_with(world.home()));
    world.nsbx(&["destroy", "next"]).ok();
    while_promoted(&world);
    losing_no_write(&["rollback", APPROVE]);
    assert_eq!(version(live), old);
}

#[test]
#[ignore = "needs root, systemd, and PostgreSQL 16.8 and 16.9"]
fn a_minor_upgrade_of_postgres_is_proved_promoted_and_rolled_back() {
    let world = World::of_ordinary_user();
    let live = Postgres::lay_out(&world, &Postgres::version("16.8"));
    let newer = Postgres::version("16.9").join("postgres");
    // The extension is loaded from the program's own prefix.
    let version = "create extension if not exists pg_trgm; select show_trgm('a'), version()";
    let spares_the_archive = |world: &World| {
        world.nsbx(&["rollback", "--data", APPROVE]).exits(3).says("write over the WAL archive");
        live.value("alter system set archive_command = ''; select pg_reload_conf()");
        // Each client has a process of its own, which must not be taken for a second daemon.
        let clients = Workload::start(live.clone(), MIX, 16);
        for _ in 0..5 {
            world.nsbx(&["rollback", "--data"]).ok().never_says("left the job's group");
        }
        clients.finish().assert_served_by(&live);
    };
    let keystone = "postgres/public.settings/edition";
    upgrade(world, &live, (&newer, keystone), |db| db.value(version), spares_the_archive);
}

#[test]
#[ignore = "needs root, systemd, and Redis 7.2.8 and a later 7.2"]
fn a_minor_upgrade_of_redis_is_proved_promoted_and_rolled_back() {
    let world = World::of_ordinary_user();
    let live = Redis::lay_out(&world, "redis-server-7.2.8", true);
    upgrade(world, &live, (&Redis::program("redis-server-7.2"), "hash"), Redis::version, |_| {});
}

/// `script` must change something that the workload does not, and `ask` must show that.
fn migrate<D: Database>(
    mut world: World,
    live: &D,
    keystone: &str,
    script: &str,
    ask: impl Fn(&D) -> String,
) {
    world.set("NSBX_WATCH_SECS", "0.5");
    let systemd = Systemd::start(&mut world);
    let unarchived = "promote.check_swap = []";
    live.start_under(
        &systemd,
        &mut world,
        &format!("checks.keystones = [{keystone:?}]\n{unarchived}"),
    );
    let (before, file) = (ask(live), world.script("migrate", &format!("#!/bin/sh -e\n{script}")));
    world.nsbx(&["create", "next"]).ok();
    world.nsbx(&["validate", "next", "--migrate", file.as_str()]).ok();
    assert_eq!(ask(live), before);

    let workload = Workload::start(live.clone(), GROWING, 17);
    world.nsbx(&["promote", "next", "--migrate", APPROVE]).ok();
    workload.finish().assert_served_by(live);
    assert_ne!(ask(live), before);
}

#[test]
#[ignore = "needs root, systemd and PostgreSQL 16.8"]
fn a_column_is_added_to_postgres_under_writes() {
    let world = World::of_ordinary_user();
    let live = Postgres::lay_out(&world, &Postgres::version("16.8"));
    let psql = Postgres::version("16.8").join("psql");
    let script = format!(
        "{psql} -v ON_ERROR_STOP=1 postgres -c 'alter table notes add stars int default 1'"
    );
    let columns = "select count(*) from information_schema.columns where table_name = 'notes'";
    migrate(world, &live, "postgres/public.settings/edition", &script, |db| db.value(columns));
}

#[test]
#[ignore = "needs root, systemd and Redis 7.2.8"]
fn a_key_is_renamed_in_redis_under_writes() {
    let world = World::of_ordinary_user();
    let live = Redis::lay_out(&world, "redis-server-7.2.8", false);
    let cli = Redis::program("redis-server-7.2.8").with_file_name("redis-cli");
    let script = format!("{cli} -e -p \"$SBX_PORT\" rename list queue");
    migrate(world, &live, "hash", &script, |db| db.value(&["type", "queue"]));
}
