//! `create`, `reset` and `create --from`.

use std::fs;

use camino::Utf8Path;
use nsbx_snapshot::{free_space, remove_tree};
use nsbx_standin::{Live, Scale};
use nsbx_tests::{Run, World, etcd};

use crate::Bench;
use crate::bare::Bare;
use crate::measure::{GIB, MIB, Target, medians, print_row, row, time, time_settled};

const BY_HAND: &str = "`cp -a`, `openssl dgst`, boot";
const OPENSSL: &str = "openssl dgst -sha256";
const SMALL_FILES: usize = 20_000;

/// The steps of a clone by hand, each in milliseconds.
struct ByHand {
    copy: f64,
    hashes: Vec<f64>,
    boot: f64,
}

fn by_hand(
    world: &World,
    store: &Utf8Path,
    hashers: &[&str],
    boot: impl Fn(&Utf8Path) -> Bare,
) -> ByHand {
    let clone = world.dir().join("by-hand");
    let (copy, _) = time_settled(|| {
        world.program("cp").args(["-a", store.as_str(), clone.as_str()]).run().ok()
    });
    let hash = |hasher: &&str| {
        let mut find = world.program("find");
        find.arg(&clone).args(["-type", "f", "-exec"]).args(hasher.split(' ')).args(["{}", "+"]);
        time(|| find.run().ok()).0
    };
    let hashes = hashers.iter().map(hash).collect();
    let (boot, _) = time(|| boot(&clone));
    remove_tree(&clone).unwrap();
    ByHand { copy, hashes, boot }
}

fn standin_by_hand(world: &World, live: &Live, hashers: &[&str]) -> ByHand {
    by_hand(world, live.data_dir(), hashers, |data| Bare::standin(world, live.binary(), data))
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

pub(crate) fn by_copy(bench: &Bench) {
    demo_store_and_small_files(bench);

    let world = bench.world();
    let live = world.live().scale(Scale::of_bytes(GIB)).start();
    let [ours, openssl, sha256sum, unhashed] = medians(bench.samples, || {
        let ByHand { copy, hashes, boot } = standin_by_hand(&world, &live, &[OPENSSL, "sha256sum"]);
        [create(&world), copy + hashes[0] + boot, copy + hashes[1] + boot, copy + boot]
    });
    row("`create`, 1 GiB, ext4", ours, (BY_HAND, openssl), Target::NO_SLOWER);
    row("the same", ours, ("with `sha256sum`", sha256sum), None);
    row("the same", ours, ("with no hash", unhashed), None);
    drop((live, world));

    real_etcd(bench);
}

fn demo_store_and_small_files(bench: &Bench) {
    let world = bench.world();
    let live = world.live().scale(Scale::REAL).start();
    let [ours, boot] = medians(bench.samples, || {
        [making(&world, &["up", "made"]), standin_by_hand(&world, &live, &[]).boot]
    });
    row("`up`, demo store", ours, ("boot", boot), Target::at_most(1.0, 1000.0));

    for n in 0..SMALL_FILES {
        let dir = live.data_dir().join(format!("shard-{}", n % 100));
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join(format!("item-{n}")), format!("{n:2000}")).unwrap();
    }
    let [ours, theirs] = medians(bench.samples, || {
        let ByHand { copy, hashes, boot } = standin_by_hand(&world, &live, &[OPENSSL]);
        [create(&world), copy + hashes[0] + boot]
    });
    row("`create`, 20,000 small files, ext4", ours, (BY_HAND, theirs), Target::NO_SLOWER);
}

fn real_etcd(bench: &Bench) {
    let mut world = bench.world();
    let live = etcd::start(&mut world, 100_000);
    let [ours, theirs] = medians(bench.samples, || {
        let boot = |data: &Utf8Path| Bare::etcd(&world, &live.binary, data);
        let ByHand { copy, hashes, boot } = by_hand(&world, &live.data_dir, &[OPENSSL], boot);
        [create(&world), copy + hashes[0] + boot]
    });
    row("`create`, etcd with 100,000 keys, ext4", ours, (BY_HAND, theirs), Target::NO_SLOWER);
}

pub(crate) fn by_reflink(bench: &Bench) {
    let Some(world) = bench.reflink_world() else { return };
    let live = world.live().scale(Scale::of_bytes(GIB)).start();
    let [ours, longer] = medians(bench.samples, || {
        // Each on a clone of its own, or the hash would warm the cache for the boot.
        let hash = standin_by_hand(&world, &live, &[OPENSSL]).hashes[0];
        [create(&world), hash.max(standin_by_hand(&world, &live, &[]).boot)]
    });
    row(
        "`create`, 1 GiB, reflink",
        ours,
        ("the longer of hash and boot", longer),
        Target::at_most(1.2, 150.0),
    );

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

pub(crate) fn reset_and_fork(bench: &Bench) {
    for (size, bytes) in [("100 MiB", 100 * MIB), ("4 GiB", 4 * GIB)] {
        let Some(world) = bench.reflink_world() else { return };
        let live = world.live().scale(Scale::of_bytes(bytes)).lay_out();
        world.nsbx(&["create", "a"]).ok();
        let mut bare = Some(Bare::standin(&world, live.binary(), live.data_dir()));
        let [reset, fork, restart, on_clone] = medians(bench.samples, || {
            let (stop, ()) = time_settled(|| drop(bare.take()));
            let on_clone = standin_by_hand(&world, &live, &[]).boot;
            let (reset, _) = time_settled(|| world.nsbx(&["reset", "a"]).ok());
            let fork = making(&world, &["create", "made", "--from", "a"]);
            let (boot, started) =
                time_settled(|| Bare::standin(&world, live.binary(), live.data_dir()));
            bare = Some(started);
            [reset, fork, stop + boot, stop + on_clone]
        });
        for (work, ours) in [("`reset`", reset), ("`create --from`", fork)] {
            row(
                &format!("{work}, {size}, reflink"),
                ours,
                ("stop and boot", restart),
                Target::at_most(1.0, 150.0),
            );
            row("the same", ours, ("stop, and boot on a fresh reflink", on_clone), None);
        }
    }
}
