//! How long `validate` takes on awkward stores and daemons, and how its work grows with the items.

use std::fs;

use nsbx_standin::Scale;
use nsbx_tests::{Quirks, Run, Shelf, World};

use crate::Bench;
use crate::cloning::add_small_files;
use crate::measure::{Target, row, sample, time_settled};
use crate::verdicts::record;

const SMALL_FILES: usize = 50_000;
const FEW_ITEMS: usize = 5_000;
const HOUR_MS: u32 = 3_600_000;

fn timed(world: &World, args: &[&str], code: i32) -> f64 {
    time_settled(|| world.nsbx(args).exits(code)).0
}

pub(crate) fn small_files(bench: &Bench) {
    let (world, plain) = (bench.world(), bench.world());
    let (live, _plain) = (world.live().lay_out(), plain.live().lay_out());
    add_small_files(live.data_dir(), SMALL_FILES);
    [&world, &plain].iter().for_each(|world| drop(world.nsbx(&["create", "a"]).ok()));
    let copy = world.dir().join("by-hand");
    let [ours, without, theirs] = sample(bench.samples, || {
        let copied = time_settled(|| {
            world.program("cp").arg("-r").args([live.data_dir(), &copy]).run().ok()
        });
        fs::remove_dir_all(&copy).unwrap();
        [timed(&world, &["validate", "a"], 0), timed(&plain, &["validate", "a"], 0), copied.0]
    });
    let work = "`validate`, 50,000 small files, 1 s of load";
    row(work, &ours, ("`cp -r`", &theirs), Target::at_most(8.0, 0.0));
    row("the same", &ours, ("without those files", &without), None);
}

pub(crate) fn slow_searches(bench: &Bench) {
    let quirky = |stock: &str, candidate: &str| {
        let mut world = bench.world();
        let live = Quirks::sandbox(&mut world, stock, candidate);
        (world, live)
    };
    let (sound, _live) = quirky("", "");
    for (blocks, manner) in [(0, ""), (1, ", and holds up all else")] {
        let [slow, hung] =
            [400, HOUR_MS].map(|ms| format!("search_ms={ms}\nsearch_blocks={blocks}"));
        for (what, stock, candidate, code) in [
            ("takes 0.4 s in both binaries", &*slow, &*slow, 0),
            ("takes 0.4 s in the candidate", "", &*slow, 4),
            ("hangs in the candidate", "", &*hung, 4),
        ] {
            let (world, _live) = quirky(stock, candidate);
            let [ours, usual] = sample(bench.samples.min(3), || {
                [timed(&world, &["validate", "a"], code), timed(&sound, &["validate", "a"], 0)]
            });
            let work = format!("`validate`, a search that {what}{manner}");
            row(&work, &ours, ("a quick search", &usual), Target::at_most(0.0, 20_000.0));
        }
    }
}

pub(crate) fn ten_times_the_items(bench: &Bench) {
    let target = Target::at_most(11.0, 0.0);
    let [many, few] = [FEW_ITEMS * 10, FEW_ITEMS].map(|items| {
        let mut world = bench.world();
        Shelf::of_sqlite(&mut world, items);
        world.nsbx(&["create", "a"]).ok();
        world
    });
    for (name, args) in
        [("`validate`", &["validate", "a"][..]), ("`diff --items`", &["diff", "a", "--items"])]
    {
        let [long, short] =
            sample(bench.samples.min(3), || [&many, &few].map(|it| timed(it, args, 0)));
        row(&format!("{name}, 50,000 items"), &long, ("5,000", &short), target);
    }

    let stores = [10, 1].map(|times| {
        let world = bench.world();
        let nodes = FEW_ITEMS as u64 / 5 * times;
        let live = world.live().scale(Scale { nodes, edges: nodes * 3 }).lay_out();
        let (file, _) = record(&world, "calls.jsonl", 10 * times as usize);
        (world, live, file)
    });
    let [long, short] = sample(bench.samples.min(3), || {
        stores.each_ref().map(|(world, _, file)| {
            timed(
                world,
                &["validate", "a", "--only", "replay-parity", "--replay", file.as_str()],
                0,
            )
        })
    });
    row("replay of 1,300 requests, 10,000 items", &long, ("130 and 1,000", &short), target);
}
