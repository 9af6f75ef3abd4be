//! Prints a row of the table of random cutovers in `docs/recovery.md`, and fails if a round did.

#![allow(clippy::print_stdout, reason = "it is a report")]

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Parser;
use nsbx_tests::chaos;

#[derive(Parser)]
struct Args {
    /// How many rounds to play, each with the next seed
    #[arg(long, default_value_t = 200)]
    rounds: u64,
    /// The first round's seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many rounds run side by side
    #[arg(long, default_value_t = 6)]
    at_once: usize,
    /// Use real etcd under a real systemd, which needs root, in place of the stand-ins
    #[arg(long)]
    etcd: bool,
}

fn main() -> ExitCode {
    let Args { rounds, seed, at_once, etcd } = Args::parse();
    let play = if etcd { chaos::play::<chaos::Etcd> } else { chaos::play::<chaos::Standin> };
    let (mut endings, mut changes, mut failed) = (BTreeMap::<String, u32>::new(), 0, 0);
    for result in play(seed..seed + rounds, at_once) {
        match result {
            Ok(passed) => {
                *endings.entry(passed.ending).or_default() += 1;
                changes += passed.acknowledged;
            }
            Err(round) => {
                println!("failed: {round:?}");
                failed += 1;
            }
        }
    }
    println!("{rounds} rounds, {failed} failed, {changes} acknowledged changes");
    endings.iter().for_each(|(ending, rounds)| println!("{rounds:4} {ending}"));
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
