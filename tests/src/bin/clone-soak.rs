//! Prints the table of torn clones in `docs/guarantees.md`, and fails if nsbx tore or refused one.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "it is a report")]

use std::process::ExitCode;

use clap::Parser;
use nsbx_standin::Scale;
use nsbx_tests::soak;

#[derive(Parser)]
struct Args {
    /// Clones of the stand-in
    #[arg(long, default_value_t = 200)]
    standin: usize,
    /// Clones of etcd
    #[arg(long, default_value_t = 50)]
    etcd: usize,
    /// Decides the writers' words and pauses
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    let args = Args::parse();
    println!(
        "| daemon | writes a second | clones | torn | refused | torn by `cp -r` |\n|---|---|---|---|---|---|"
    );
    let mut is_clean = true;
    let mut report = |name: &str, clones: usize, tally: soak::Tally| {
        let soak::Tally { torn, refused, torn_by_cp, writes, seconds } = tally;
        let writes_per_second = writes as f64 / seconds;
        println!(
            "| {name} | {writes_per_second:.0} | {clones} | {torn} | {} | {torn_by_cp} |",
            refused.len()
        );
        refused.iter().for_each(|reason| eprintln!("{reason}"));
        is_clean &= torn == 0 && refused.is_empty();
    };
    report("stand-in", args.standin, soak::standin(args.standin, Scale::REAL, args.seed));
    report("etcd", args.etcd, soak::etcd(args.etcd, 10_000, args.seed));
    if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
