//! How long live is away during a promote, as a client sees it.

use std::process::Stdio;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nsbx_snapshot::disk_use;
use nsbx_standin::{Scale, http};
use nsbx_tests::{APPROVE, World, standin};

use crate::Bench;
use crate::measure::{MIB, Target, print_row, row, sample};

const STORE: u64 = 400 * MIB;

pub(crate) fn promote(bench: &Bench) {
    if let Some(world) = bench.reflink_world() {
        measure(bench, world, "reflink", Target::at_most(1.0, 250.0));
    }
    let written = measure(bench, bench.world(), "ext4", None);
    let (kib, share) = (format!("{} KiB", written >> 10), written as f64 / STORE as f64);
    let cells = ["what nsbx writes meanwhile", &kib, "the store: 400 MiB", &format!("{share:.4}")];
    print_row(cells, Some(("< 0.01×".into(), share < 0.01)));
}

pub(crate) fn backups(bench: &Bench) {
    const CUTOVERS: u64 = 7;
    let mut world = bench.world();
    world.set("NSBX_WATCH_SECS", "0.2");
    let live = world.live().scale(Scale::of_bytes(35 * MIB)).lay_out();
    let launchd = world.launchd();
    launchd.bootstrap(&live);
    for number in 0..CUTOVERS {
        let candidate = standin().binary_of_edition(&(number + 2).to_string());
        world.nsbx(&["create", "a", "--binary", candidate.as_str()]).ok();
        world.record_pass("a");
        let data = (number % 3 == 2).then_some("--data");
        world.nsbx(&Vec::from_iter(["promote", "a", APPROVE].into_iter().chain(data))).ok();
        world.nsbx(&["destroy", "a"]).ok();
    }
    let [used, store] = [&*world.backups(), live.data_dir()].map(|dir| disk_use(dir).unwrap());
    let copies = used as f64 / (store * CUTOVERS) as f64;
    let [used, store] = [used, store].map(|bytes| bytes / MIB);
    let (ours, theirs) = (format!("{used} MiB"), format!("seven stores of {store} MiB"));
    let cells = [
        "backups of seven promotes, two with `--data`, ext4",
        &ours,
        &theirs,
        &format!("{copies:.2}"),
    ];
    print_row(cells, Some(("one copy each".into(), copies < 1.1)));
}

/// Gives the most that nsbx wrote while live was down.
fn measure(bench: &Bench, mut world: World, filesystem: &str, target: Option<Target>) -> u64 {
    world.set("NSBX_WATCH_SECS", "0.2");
    let mut live = world.live().scale(Scale::of_bytes(STORE)).lay_out();
    let (launchd, url) = (world.launchd(), live.url());
    let (mut editions, mut written) = (2.., 0);
    let [ours, bare] = sample(bench.samples, || {
        live.start();
        // Both stops then have something to save.
        live.write("before the bare restart");
        let bare = longest_silence(&url, |_| {
            live.stop();
            live.start();
        });
        live.stop();

        launchd.bootstrap(&live);
        let candidate = standin().binary_of_edition(&editions.next().unwrap().to_string());
        world.nsbx(&["create", "a", "--binary", candidate.as_str()]).ok();
        world.record_pass("a");
        live.write("before the promote");
        let ours = longest_silence(&url, |pid| {
            let mut promote = world.command(&["promote", "a", APPROVE]);
            let mut child = promote.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            pid.set(child.id()).unwrap();
            assert!(child.wait().unwrap().success());
        });
        world.nsbx(&["destroy", "a"]).ok();
        launchd.bootout();
        written = written.max(ours.written.unwrap());
        [ours.ms, bare.ms]
    });
    let work = format!("promote's downtime, 400 MiB, {filesystem}");
    row(&work, &ours, ("stop and boot", &bare), target);
    written
}

#[derive(Default)]
struct Silence {
    ms: f64,
    /// The bytes that the watched process wrote during it.
    written: Option<u64>,
}

/// The longest gap between two answers while `work` runs. That may name a process to watch.
fn longest_silence(url: &str, work: impl FnOnce(&OnceLock<u32>)) -> Silence {
    rustix::fs::sync();
    let (done, watched) = (AtomicBool::new(false), OnceLock::new());
    let ask = || {
        // The poll ends by itself, should `work` panic.
        let deadline = Instant::now() + Duration::from_secs(120);
        let (mut last, mut longest, mut is_last) =
            ((Instant::now(), None), Silence::default(), false);
        while !is_last && Instant::now() < deadline {
            if http::request("GET", &format!("{url}/api/stats"), None).is_ok() {
                let (now, total) = (Instant::now(), watched.get().and_then(bytes_written));
                let (then, earlier) = std::mem::replace(&mut last, (now, total));
                let ms = (now - then).as_secs_f64() * 1e3;
                if ms > longest.ms {
                    longest =
                        Silence { ms, written: total.zip(earlier).map(|(to, from)| to - from) };
                }
                is_last = done.load(Ordering::Relaxed);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        longest
    };
    let (silence, ()) = nsbx_core::internal::both(ask, || {
        work(&watched);
        done.store(true, Ordering::Relaxed);
    });
    silence
}

fn bytes_written(pid: &u32) -> Option<u64> {
    let counters = std::fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    counters.lines().find_map(|line| line.strip_prefix("wchar: "))?.parse().ok()
}
