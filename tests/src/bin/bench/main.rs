//! Prints the table in `docs/performance.md`: each figure beside its baseline, from one run.
//!
//! It needs Linux, curl, openssl, etcd, PostgreSQL, python3 and some 20 GiB of both memory and disk. The rows for
//! reflinks need `NSBX_TEST_DIR` on a filesystem that has them, as `.ci/with-xfs` provides.

#![allow(
    clippy::print_stdout,
    clippy::print_stderr,
    clippy::unwrap_used,
    reason = "it is a report"
)]

mod bare;
mod by_hand;
mod cloning;
mod code_loop;
mod commands;
mod downtime;
mod measure;
mod memory;
mod validating;
mod verdicts;

use camino::Utf8PathBuf;
use clap::Parser;
use nsbx_tests::{World, built};

#[derive(Parser)]
struct Args {
    /// The groups of rows to measure [default: all]
    #[arg(value_parser = GROUPS.map(|(name, _)| name))]
    groups: Vec<String>,
    /// Each figure is the median of this many samples
    #[arg(long, default_value_t = 5)]
    samples: usize,
}

type Group = (&'static str, fn(&Bench));

const GROUPS: [Group; 18] = [
    ("small", cloning::demo_store_and_small_files),
    ("create", cloning::by_copy),
    ("etcd", cloning::real_etcd),
    ("postgres", cloning::real_postgres),
    ("reflink", cloning::by_reflink),
    ("reset", cloning::reset_and_child),
    ("run", commands::run),
    ("list", commands::list),
    ("parallel", commands::parallel_creates),
    ("edit", code_loop::edit_to_answer),
    ("promote", downtime::promote),
    ("backups", downtime::backups),
    ("files", validating::small_files),
    ("searches", validating::slow_searches),
    ("growth", validating::ten_times_the_items),
    ("memory", memory::peak),
    ("replay", verdicts::replay),
    ("million", verdicts::memory),
];

struct Bench {
    samples: usize,
}

impl Bench {
    /// On the filesystem that holds the build.
    fn world(&self) -> World {
        Self::with_real_binary(World::under(&built("nsbx").with_file_name("worlds")))
    }

    fn reflink_world(&self) -> Option<World> {
        let dir = std::env::var("NSBX_TEST_DIR").map(Utf8PathBuf::from).ok();
        if dir.is_none() {
            eprintln!("not measured with reflinks: NSBX_TEST_DIR is not set");
        }
        dir.map(|dir| Self::with_real_binary(World::under(&dir)))
    }

    fn with_real_binary(world: World) -> World {
        let link = world.bin().join("nsbx");
        std::fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(built("nsbx"), link).unwrap();
        world
    }
}

fn main() {
    let args = Args::parse();
    println!("| work | nsbx | baseline | ratio | target | met |\n|---|---|---|---|---|---|");
    for (name, measure) in GROUPS {
        if args.groups.is_empty() || args.groups.iter().any(|group| group == name) {
            measure(&Bench { samples: args.samples });
        }
    }
}
