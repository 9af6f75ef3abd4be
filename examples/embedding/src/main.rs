//! Validates a sandbox with the built-in rails and one of our own.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "a program")]

use std::process::ExitCode;

use nsbx_core::{Fork, Nsbx, Result, Settings};
use nsbx_rails::{Check, Outcome, Trial, Validator, Verdict};

const KEYSTONE: &str = "kn-efeb4a5b-5aff-4759-8a97-7233099be6ee";

/// The built-in rails only count edges. This one follows some.
struct NeighborParity;

impl Check for NeighborParity {
    fn name(&self) -> &str {
        "neighbor-parity"
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Outcome> {
        let wanted = neighbors(&trial.start_stock()?)?;
        if wanted.is_empty() {
            return Ok(Outcome::inconclusive("the keystone has no neighbors in the snapshot"));
        }
        let found = neighbors(&trial.start_candidate()?)?;
        let missing: Vec<_> = wanted.iter().filter(|id| !found.contains(id)).collect();
        Ok(Outcome::judged(missing.is_empty(), format!("{} missing", missing.len()))
            .expecting(format!("all {}", wanted.len()))
            .with_value("missing", missing.len())
            .with_evidence(missing))
    }
}

fn neighbors(daemon: &Fork) -> Result<Vec<String>> {
    let nodes = daemon.client()?.get(&format!("/api/neighbors/{KEYSTONE}"))?;
    Ok(nodes.as_array().into_iter().flatten().map(|node| node["id"].to_string()).collect())
}

fn main() -> Result<ExitCode> {
    let Some(name) = std::env::args().nth(1) else {
        eprintln!("usage: custom-rail SANDBOX");
        return Ok(ExitCode::from(2));
    };
    let mut sandbox = Nsbx::new(Settings::from_env()?).open(&name)?;
    let validation = Validator::new().with_check(NeighborParity).run(&mut sandbox)?;
    for check in &validation.checks {
        println!("{}: {}, {}", check.name, check.outcome.verdict, check.outcome.measured);
    }
    Ok(if validation.verdict == Verdict::Pass { ExitCode::SUCCESS } else { ExitCode::from(4) })
}
