//! `create`, `reset` and `create --from`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use camino::Utf8Path;
use nsbx_core::internal::both;
use nsbx_snapshot::{free_space, remove_tree};
use nsbx_standin::{Live, Scale, free_port, http};
use nsbx_tests::{Database, Postgres, Run, Server, World, etcd, processes};

use crate::Bench;
use crate::bare::Bare;
use crate::by_hand::{ByHand, OPENSSL};
use crate::measure::{GIB, MIB, Target, print_row, row, sample, time, time_settled};

const BY_HAND: &str = "`cp -a`, `openssl dgst`, boot";
const SMALL_FILES: usize = 20_000;

fn standin<'a>(world: &'a World, live: &'a Live) -> impl Fn(&Utf8Path) -> Bare + Copy {
    |data| Bare::standin(world, live.binary(), data)
}

/// The time that `args` takes to make the sandbox `made`, which is then removed.
fn making(world: &World, args: &[&str]) -> f64 {
    let (ms, _) = time_settled(|| world.nsbx(args).ok());
    world.nsbx(&["destroy", "made"]).ok();
    ms
}

fn create(world: &World) -> f64 {
    making(world, &["create", "made"])
}

/// How long `create` takes until the new daemon gives all of `live`'s nodes, and until it returns.
fn answer_and_create(world: &World, live: &Live) -> (f64, f64) {
    let stats = |url: &str| http::request("GET", &format!("{url}/api/stats"), None).ok();
    let nodes = |url: &str| stats(url)?["node_count"].as_u64();
    let (port, expected) = (free_port(), nodes(&live.url()).unwrap());
    let await_answer = || {
        let url = format!("http://127.0.0.1:{port}");
        processes::wait_until("the sandbox's first answer", || nodes(&url) == Some(expected));
    };
    let create = || world.nsbx(&["create", "made", "--port", &port.to_string()]).ok();
    let (in_all, ((answer, ()), _)) = time_settled(|| both(|| time(await_answer), create));
    world.nsbx(&["destroy", "made"]).ok();
    (answer, in_all)
}

pub(crate) fn by_copy(bench: &Bench) {
    let world = bench.world();
    let live = world.live().start();
    // The daemon never reads this file, so it boots at once.
    let (mut large, mut block) =
        (File::create(live.data_dir().join("blobs")).unwrap(), vec![0; MIB as usize]);
    for _ in 0..GIB / MIB {
        fastrand::fill(&mut block);
        large.write_all(&block).unwrap();
    }
    drop(large);
    let by_hand =
        |world, live: &Live| ByHand::copy_of(world, live.data_dir()).in_all(standin(world, live));
    let [ours, theirs] = sample(bench.samples, || [create(&world), by_hand(&world, &live)]);
    let work = "`create`, 1 GiB, ext4, a daemon that boots at once";
    row(work, &ours, (BY_HAND, &theirs), Target::at_most(0.9, 0.0));
    drop(live);

    let world = bench.world();
    let live = world.live().scale(Scale::of_bytes(GIB)).start();
    let [answer, ours, theirs] = sample(bench.samples, || {
        let (answer, ours) = answer_and_create(&world, &live);
        [answer, ours, by_hand(&world, &live)]
    });
    let work = "the same, a daemon that reads it all, first answer";
    row(work, &answer, (BY_HAND, &theirs), Target::NO_SLOWER);
    row("the same, until it returns", &ours, (BY_HAND, &theirs), Target::NO_SLOWER);
}

pub(crate) fn add_small_files(store: &Utf8Path, count: usize) {
    for n in 0..count {
        let dir = store.join(format!("shard-{}", n % 100));
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join(format!("item-{n}")), format!("{n:2000}")).unwrap();
    }
}

pub(crate) fn demo_store_and_small_files(bench: &Bench) {
    let world = bench.world();
    let live = world.live().scale(Scale::REAL).start();
    let (clone, start) = (|| ByHand::copy_of(&world, live.data_dir()), standin(&world, &live));
    let [ours, boot] =
        sample(bench.samples, || [making(&world, &["up", "made"]), clone().boot(start)]);
    row("`up`, demo store", &ours, ("boot", &boot), Target::at_most(1.0, 1000.0));

    add_small_files(live.data_dir(), SMALL_FILES);
    let [ours, theirs] = sample(bench.samples, || [create(&world), clone().in_all(start)]);
    row("`create`, 20,000 small files, ext4", &ours, (BY_HAND, &theirs), Target::NO_SLOWER);
}

pub(crate) fn real_etcd(bench: &Bench) {
    let mut world = bench.world();
    let live = etcd::start(&mut world, 100_000);
    let files_only = world.write("files.toml", live.profile("etcd") + "store.backup = []\n");
    let start = |data: &Utf8Path| Bare::etcd(&world, &live.binary, data);
    let back_up = |dir: &Utf8Path| {
        let etcdctl = |args: &[&str]| {
            let mut command = world.program("etcdctl");
            command.env("ETCDCTL_ENDPOINTS", live.url()).arg("snapshot").args(args).run().ok()
        };
        etcdctl(&["save", "snapshot.db"]);
        etcdctl(&["restore", "snapshot.db", "--data-dir", dir.as_str()]);
    };
    let [from_files, copied, from_backup, restored] = sample(bench.samples, || {
        [
            making(&world, &["--profile", files_only.as_str(), "create", "made"]),
            ByHand::copy_of(&world, &live.data_dir).in_all(start),
            create(&world),
            ByHand::made_by(&world, back_up).in_all(start),
        ]
    });
    let work = "`create`, etcd with 100,000 keys, from its files";
    row(work, &from_files, (BY_HAND, &copied), Target::NO_SLOWER);
    let by_hand = "`etcdctl` save and restore, `openssl dgst`, boot";
    row("the same, by its backup command", &from_backup, (by_hand, &restored), Target::NO_SLOWER);
    row("the same", &from_backup, (BY_HAND, &copied), None);
}

pub(crate) fn real_postgres(bench: &Bench) {
    let mut world = World::of_ordinary_user();
    fs::remove_file(world.bin().join("nsbx")).unwrap();
    fs::copy(nsbx_tests::built("nsbx"), world.bin().join("nsbx")).unwrap();
    let live = Postgres::lay_out(&world, &Postgres::debians());
    let _server = live.start(&mut world, "");
    live.client("pgbench").args(["--initialize", "--scale", "20"]).run().ok();
    let (copy, settings) = (world.dir().join("home/by-hand"), live.dir.join("etc"));
    let by_hand = || {
        let port = free_port();
        let mut backup = live.client("pg_basebackup");
        backup.args(["--checkpoint=fast", "--no-sync", "--pgdata"]).arg(&copy);
        backup.uid(world.home().metadata().unwrap().uid()).run().ok();
        let mut start = world.program(live.binary());
        start.arg("-D").arg(&copy);
        start.args([
            format!("--config-file={settings}/postgresql.conf"),
            format!("--data-directory={copy}"),
        ]);
        start.args([
            format!("--port={port}"),
            format!("--external-pid-file={copy}/pid"),
            "--archive-mode=off".into(),
        ]);
        let server = Server::start(&world, &mut start, Postgres::STOP);
        processes::wait_until("the copy", || live.on_port(port).sql("select 1").code == Some(0));
        server
    };
    let [ours, theirs] = sample(bench.samples, || {
        let (theirs, server) = time_settled(by_hand);
        drop(server);
        remove_tree(&copy).unwrap();
        [create(&world), theirs]
    });
    row(
        "`create`, PostgreSQL with 2,000,000 rows",
        &ours,
        ("`pg_basebackup`, start", &theirs),
        None,
    );
}

pub(crate) fn by_reflink(bench: &Bench) {
    let Some(world) = bench.reflink_world() else { return };
    let live = world.live().scale(Scale::of_bytes(GIB)).start();
    // Each on a clone of its own, or the hash would warm the cache for the boot.
    let clone = || ByHand::copy_of(&world, live.data_dir());
    let [answer, ours, longer] = sample(bench.samples, || {
        let hash = clone().hash(OPENSSL);
        let boot = clone().boot(standin(&world, &live));
        let (answer, ours) = answer_and_create(&world, &live);
        [answer, ours, hash.max(boot)]
    });
    let (baseline, target) =
        (("the longer of hash and boot", &longer), Target::at_most(1.2, 150.0));
    row("`create`, 1 GiB, reflink, first answer", &answer, baseline, target);
    row("the same, until it returns", &ours, baseline, target);

    // XFS frees a removed file's blocks in the background.
    let free = || {
        time_settled(|| std::thread::sleep(std::time::Duration::from_secs(1)));
        free_space(world.dir()).unwrap()
    };
    let before = free();
    assert_eq!(world.json(&["create", "made"])["clone"], "reflink");
    let used = before.saturating_sub(free());
    let cells = [
        "its new disk",
        &format!("{} KiB", used >> 10),
        "the store: 1 GiB",
        &format!("{:.4}", used as f64 / GIB as f64),
    ];
    print_row(cells, Some(("< 0.01×".into(), used < GIB / 100)));
}

pub(crate) fn reset_and_child(bench: &Bench) {
    // The smaller size is quick, so it can afford more samples.
    for (size, bytes, times) in [("100 MiB", 100 * MIB, 4), ("4 GiB", 4 * GIB, 1)] {
        let Some(world) = bench.reflink_world() else { return };
        let live = world.live().scale(Scale::of_bytes(bytes)).lay_out();
        world.nsbx(&["create", "a"]).ok();
        // Neither command reads live, and its cached pages would crowd out the others.
        remove_tree(live.data_dir()).unwrap();
        let (data, start) = (world.sandbox_dir("a").join("data"), standin(&world, &live));
        let [reset, child, restart] = sample(bench.samples * times, || {
            // The bare daemon has a's own store, all in the cache, while a is down.
            world.nsbx(&["down", "a"]).ok();
            let bare = start(&data);
            let (stop, ()) = time_settled(|| drop(bare));
            let (boot, _) = time_settled(|| start(&data));
            world.nsbx(&["up", "a"]).ok();
            let (reset, _) = time_settled(|| world.nsbx(&["reset", "a"]).ok());
            [reset, making(&world, &["create", "made", "--from", "a"]), stop + boot]
        });
        for (work, ours) in [("`reset`", reset), ("`create --from`", child)] {
            let (work, baseline) =
                (format!("{work}, {size}, reflink"), ("stop and boot", &restart));
            row(&work, &ours, baseline, Target::at_most(1.0, 150.0));
        }
    }
}
