//! `nsbx`, with an observer that can strike at a chosen step. The product has no such hook.
//!
//! `NSBX_TEST_FAULT=cancel@3` cancels at the third step, as Ctrl-C would. `kill@3` sends SIGKILL to
//! the whole process group there. Either one prints `fault at: STEP` first, so a test knows when it
//! has run out of steps.

#![allow(clippy::print_stderr, reason = "it tells the test where it struck")]

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nsbx_core::{Event, Observer};
use rustix::process::{Signal, kill_current_process_group};

struct Saboteur {
    inner: Arc<dyn Observer>,
    kills: bool,
    strikes_at: usize,
    steps: AtomicUsize,
}

impl Observer for Saboteur {
    fn event(&self, event: &Event<'_>) {
        self.inner.event(event);
        let Event::Step(step) = event else { return };
        if self.steps.fetch_add(1, Ordering::SeqCst) + 1 == self.strikes_at {
            eprintln!("fault at: {step}");
            if self.kills {
                let _ = kill_current_process_group(Signal::KILL);
            }
        }
    }

    fn cancelled(&self) -> bool {
        self.inner.cancelled() || self.steps.load(Ordering::SeqCst) >= self.strikes_at
    }
}

fn main() -> ExitCode {
    let fault = std::env::var("NSBX_TEST_FAULT").unwrap_or_default();
    nsbx_cli::main_observed(|inner| match fault.split_once('@').map(|(how, n)| (how, n.parse())) {
        Some((how, Ok(strikes_at))) => {
            Arc::new(Saboteur { inner, kills: how == "kill", strikes_at, steps: 0.into() })
        }
        _ => inner,
    })
}
