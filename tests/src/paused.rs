//! An nsbx that is held at one of its steps, so that a test can act at that very point.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};

use crate::{Outcome, World};

/// Dropping it kills its process group.
pub struct Paused {
    /// The step that it is about to begin.
    pub step: String,
    child: Option<Child>,
    stderr: BufReader<ChildStderr>,
}

impl Paused {
    /// Runs nsbx up to the step with this number or title. `None` means that it ended before that.
    pub fn at(world: &World, step: impl std::fmt::Display, args: &[&str]) -> Option<Self> {
        let mut command = world.program(world.under_test());
        command
            .args(world.options)
            .args(args)
            .env("NSBX_TEST_FAULT", format!("pause@{step}"))
            .process_group(0);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut lines = stderr.by_ref().lines().map(Result::unwrap);
        let Some(step) = lines.find_map(|line| Some(line.strip_prefix("fault at: ")?.to_owned()))
        else {
            child.wait().unwrap();
            return None;
        };
        waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap();
        Some(Self { step, child: Some(child), stderr })
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// Lets it run to its end.
    pub fn resume(self) -> Outcome {
        self.end_with(&[])
    }

    /// Sends these signals to its group, lets it go on, and waits for its end.
    pub fn end_with(mut self, signals: &[Signal]) -> Outcome {
        let child = self.child.take().unwrap();
        for signal in signals.iter().chain([&Signal::CONT]) {
            // macOS reports an error for a group that holds only a zombie.
            let _ = kill_process_group(Pid::from_child(&child), *signal);
        }
        let mut output = child.wait_with_output().unwrap();
        self.stderr.read_to_end(&mut output.stderr).unwrap();
        Outcome::new(format!("nsbx, paused at {}", self.step), output)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
        }
    }
}
