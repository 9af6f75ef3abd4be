//! The everyday commands, and many sandboxes at once.

use std::collections::BTreeSet;

use nsbx_standin::Scale;
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::{Run, World};

use crate::Bench;
use crate::measure::{Target, row, sample, time, time_settled};

/// These are quick, so they can afford more samples.
const MORE_SAMPLES: usize = 8;

pub(crate) fn run(bench: &Bench) {
    let world = bench.world();
    let _live = world.live().scale(Scale::REAL).start();
    let url = world.json(&["up", "a"])["url"].as_str().unwrap().to_owned();
    let requests = ["stats", "version", "stats"].map(|route| format!("{url}/api/{route}"));
    let nsbx = |args: &[&str]| time(|| world.nsbx(args).ok()).0;
    let [api, curl, fenced, unfenced] = sample(bench.samples * MORE_SAMPLES, || {
        [
            nsbx(&["run", "a", "api", "/api/version"]),
            time(|| world.program("curl").arg("-sf").args(&requests).run().ok()).0,
            nsbx(&["run", "a", "--", "true"]),
            nsbx(&["--no-fence", "run", "a", "--", "true"]),
        ]
    });
    row("`run … api`", &api, ("one `curl`, three requests", &curl), Target::NO_SLOWER);
    row("`run … -- true`, fenced", &fenced, ("unfenced", &unfenced), Target::at_most(1.0, 40.0));

    let starts = |starting: &dyn Fn(&[&str]) -> f64| {
        sample(bench.samples * MORE_SAMPLES / 2, || [starting(&[]), starting(&["--no-fence"])])
    };
    let up = |flags: &[&str]| {
        world.nsbx(&["down", "a"]).ok();
        nsbx(&[&["up", "a"], flags].concat())
    };
    let [fenced, unfenced] = starts(&up);
    row(
        "`up`, fenced, while no other sandbox runs",
        &fenced,
        ("unfenced", &unfenced),
        Target::at_most(1.0, 40.0),
    );
    world.nsbx(&["down", "a"]).ok();
    world.nsbx(&["up", "b"]).ok();
    let [fenced, unfenced] = starts(&up);
    row("the same, beside another", &fenced, ("unfenced", &unfenced), Target::at_most(1.0, 40.0));
}

/// A world with `count` running sandboxes, and the daemons among them that have been frozen.
fn crowd(bench: &Bench, count: usize) -> (World, Vec<u32>) {
    let world = bench.world();
    let _live = world.live().lay_out();
    let pids: Vec<u64> = (0..count)
        .map(|n| world.json(&["up", &format!("s{n}")])["pid"].as_u64().unwrap())
        .collect();
    let hung: Vec<u32> = pids.into_iter().step_by(10).map(|pid| pid.try_into().unwrap()).collect();
    hung.iter().for_each(|pid| processes::signal(*pid, Signal::STOP));
    (world, hung)
}

pub(crate) fn list(bench: &Bench) {
    let crowds = [200, 20].map(|count| crowd(bench, count));
    let [many, few] = sample(bench.samples * MORE_SAMPLES, || {
        crowds.each_ref().map(|(world, _)| time(|| world.nsbx(&["list"]).ok()).0)
    });
    row(
        "`list`, 200 sandboxes, 20 hung",
        &many,
        ("20 sandboxes, 2 hung", &few),
        Target::at_most(10.0, 0.0),
    );
    crowds.iter().flat_map(|(_, hung)| hung).for_each(|pid| processes::signal(*pid, Signal::CONT));
}

pub(crate) fn parallel_creates(bench: &Bench) {
    const COUNT: usize = 50;
    let world = bench.world();
    let _live = world.live().scale(Scale::REAL).start();
    let names: Vec<String> = (0..COUNT).map(|n| format!("s{n}")).collect();
    let create = |name: &String| world.json(&["create", name])["port"].as_u64().unwrap();
    let checked = |(ms, ports): (f64, BTreeSet<u64>)| {
        assert_eq!(ports.len(), COUNT);
        for name in &names {
            assert_eq!(world.nodes(name), Scale::REAL.nodes);
            world.nsbx(&["destroy", name]).ok();
        }
        ms
    };
    let at_once = || {
        std::thread::scope(|scope| {
            let creates: Vec<_> = names.iter().map(|name| scope.spawn(|| create(name))).collect();
            creates.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    };
    let [together, in_turn] = sample(bench.samples.min(3), || {
        [
            checked(time_settled(at_once)),
            checked(time_settled(|| names.iter().map(create).collect())),
        ]
    });
    row(
        "50 × `create` at once, demo store",
        &together,
        ("one by one", &in_turn),
        Target::NO_SLOWER,
    );
}
