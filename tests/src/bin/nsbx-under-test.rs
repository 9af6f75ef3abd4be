//! `nsbx`, with an observer that can strike at a chosen step. The product has no such hook.
//!
//! `NSBX_TEST_FAULT=cancel@3` cancels at the third step, as Ctrl-C would. `kill@3` sends SIGKILL to
//! the whole process group there, and `pause@3` sends it SIGSTOP. Each prints `fault at: STEP`
//! first, so a test knows when it has run out of steps; `announce@3` does only that. A step may also be
//! named by its title. A cutover's watcher is spared.

#![allow(clippy::print_stderr, reason = "it tells the test where it struck")]

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use nsbx_core::{Event, Observer};
use rustix::process::{Signal, kill_current_process_group};
use signal_hook::consts::SIGHUP;

struct Saboteur {
    inner: Arc<dyn Observer>,
    signal: Option<Signal>,
    cancels: bool,
    strikes_at: String,
    has_struck: AtomicBool,
    steps: AtomicUsize,
}

impl Observer for Saboteur {
    fn event(&self, event: &Event<'_>) {
        self.inner.event(event);
        let Event::Step(step) = event else { return };
        let number = (self.steps.fetch_add(1, Ordering::SeqCst) + 1).to_string();
        if [&*number, step].contains(&&*self.strikes_at)
            && !self.has_struck.swap(true, Ordering::SeqCst)
        {
            eprintln!("fault at: {step}");
            if let Some(signal) = self.signal {
                let _ = kill_current_process_group(signal);
            }
        }
    }

    fn cancelled(&self) -> bool {
        self.inner.cancelled() || (self.cancels && self.has_struck.load(Ordering::SeqCst))
    }
}

fn main() -> ExitCode {
    let is_watcher = std::env::args_os().any(|word| word == "watch-cutover");
    let fault = std::env::var("NSBX_TEST_FAULT").ok().filter(|_| !is_watcher).unwrap_or_default();
    if !fault.is_empty() {
        // Under `nohup`, it would otherwise ignore the hangup that a test sends.
        let _ = signal_hook::flag::register_conditional_default(SIGHUP, Arc::new(true.into()));
    }
    nsbx_cli::main_observed(|inner| match fault.split_once('@') {
        Some((how, strikes_at)) => {
            let signal = match how {
                "kill" => Some(Signal::KILL),
                "pause" => Some(Signal::STOP),
                _ => None,
            };
            Arc::new(Saboteur {
                inner,
                signal,
                cancels: how == "cancel",
                strikes_at: strikes_at.into(),
                has_struck: false.into(),
                steps: 0.into(),
            })
        }
        _ => inner,
    })
}
