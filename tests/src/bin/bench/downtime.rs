//! How long live is away during a promote, as a client sees it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nsbx_standin::{Scale, http};
use nsbx_tests::{World, standin};

use crate::Bench;
use crate::measure::{MIB, Target, medians, row};

pub(crate) fn promote(bench: &Bench) {
    if let Some(world) = bench.reflink_world() {
        measure(bench, world, "reflink", Target::at_most(1.0, 250.0));
    }
    measure(bench, bench.world(), "ext4", None);
}

fn measure(bench: &Bench, mut world: World, filesystem: &str, target: Option<Target>) {
    world.set("NSBX_WATCH_SECS", "0.2");
    let mut live = world.live().scale(Scale::of_bytes(400 * MIB)).lay_out();
    let (launchd, url) = (world.launchd(), live.url());
    let mut editions = 2..;
    let [ours, bare] = medians(bench.samples, || {
        live.start();
        // Both stops then have something to save.
        live.write("before the bare restart");
        let bare = longest_silence(&url, || {
            live.stop();
            live.start();
        });
        live.stop();

        launchd.bootstrap(&live);
        let candidate = standin().binary_of_edition(&editions.next().unwrap().to_string());
        world.nsbx(&["create", "a", "--binary", candidate.as_str()]).ok();
        world.nsbx(&["validate", "a"]).ok();
        live.write("before the promote");
        let ours = longest_silence(&url, || {
            drop(world.nsbx(&["promote", "a", "--i-approve-prod-cutover"]).ok())
        });
        world.nsbx(&["destroy", "a"]).ok();
        launchd.bootout();
        [ours, bare]
    });
    row(
        &format!("promote's downtime, 400 MiB, {filesystem}"),
        ours,
        ("stop and boot", bare),
        target,
    );
}

/// The longest gap between two answers while `work` runs, in milliseconds.
fn longest_silence(url: &str, work: impl FnOnce()) -> f64 {
    rustix::fs::sync();
    let done = AtomicBool::new(false);
    let ask = || {
        // The poll ends by itself, should `work` panic.
        let deadline = Instant::now() + Duration::from_secs(120);
        let (mut last, mut longest, mut is_last) = (Instant::now(), Duration::ZERO, false);
        while !is_last && Instant::now() < deadline {
            if http::request("GET", &format!("{url}/api/stats"), None).is_ok() {
                longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
                is_last = done.load(Ordering::Relaxed);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        longest.as_secs_f64() * 1e3
    };
    let (silence, ()) = nsbx_core::internal::wait::both(ask, || {
        work();
        done.store(true, Ordering::Relaxed);
    });
    silence
}
