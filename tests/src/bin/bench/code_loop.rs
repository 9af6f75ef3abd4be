//! From an edit of the El source to the changed answer.

use std::fs;

use camino::Utf8Path;
use nsbx_standin::{Scale, http};
use nsbx_tests::{Run, standin};

use crate::Bench;
use crate::bare::Bare;
use crate::measure::{Samples, Target, row, sample, time};

const RECIPE: &str = "lang/dist/platform/elc engram/src/server.el > ../engram.c && \
    cc -std=c11 -O2 -I lang/runtime ../engram.c lang/runtime/el_runtime.c lang/runtime/engram_*.c \
    -lcurl -lpthread -o ../by-recipe";

const RECIPE_AT_LEAST_MS: f64 = 5000.0;

pub(crate) fn edit_to_answer(bench: &Bench) {
    let world = bench.world();
    let live = world.live().scale(Scale::REAL).lay_out();
    let tree = world.dir().join("el");
    standin().el_repo(&tree);
    let recipe =
        || time(|| world.program("sh").args(["-c", RECIPE]).current_dir(&tree).run().ok()).0;
    // The stand-in's runtime is small, so it is padded until it compiles as slowly as a real one.
    let mut files = 0..;
    while recipe() < RECIPE_AT_LEAST_MS {
        files.by_ref().take(4).for_each(|n| pad(&tree, n));
    }

    world.nsbx(&["create", "a"]).ok();
    let (cold, _) = time(|| world.nsbx(&["build", "a", "--source", tree.as_str()]).ok());
    let start = || Bare::standin(&world, &world.dir().join("by-recipe"), live.data_dir());
    let (mut bare, mut greeting, mut edits) =
        (Some(start()), "Hello from the stand-in".to_owned(), 0..);
    let [ours, theirs] = sample(bench.samples, || {
        let (source, next) =
            (tree.join("engram/src/server.el"), format!("Edit {:?}", edits.next()));
        fs::write(&source, fs::read_to_string(&source).unwrap().replace(&greeting, &next)).unwrap();
        greeting = next;
        let (ours, ()) = time(|| {
            world.nsbx(&["build", "a"]).ok();
            world.nsbx(&["run", "a", "api", "/api/version"]).ok().says(&greeting);
        });
        let (theirs, ()) = time(|| {
            recipe();
            drop(bare.take());
            let reply = http::get(&format!("{}/api/version", bare.insert(start()).url));
            assert!(reply.to_string().contains(&greeting));
        });
        [ours, theirs]
    });
    row(
        "El edit to answer",
        &ours,
        ("the recipe and a restart", &theirs),
        Target::at_most(0.1, 0.0),
    );
    row("`build`, cold cache", &Samples::single(cold), ("the recipe and a restart", &theirs), None);
}

fn pad(tree: &Utf8Path, file: u32) {
    let function = |n: u32| {
        format!(
            "double pad_{file}_{n}(double *v, int size) {{ double sum = 0; \
             for (int i = 0; i < size; i++) for (int j = 0; j < i; j++) \
             sum += v[i] > {n} ? v[j] * v[i] : v[j] / (v[i] + {n}); return sum; }}\n"
        )
    };
    fs::write(
        tree.join(format!("lang/runtime/engram_pad{file}.c")),
        (0..80).map(function).collect::<String>(),
    )
    .unwrap();
}
