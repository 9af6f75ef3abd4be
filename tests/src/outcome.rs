//! What a command printed and returned.

use std::io::ErrorKind::ExecutableFileBusy;
use std::process::{Command, Output};

use serde_json::Value;

use crate::processes;

/// Its checks chain: `world.nsbx(&["up"]).exits(3).says("belongs to live")`.
#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

pub trait Run {
    /// Runs it to its end.
    fn run(&mut self) -> Outcome;
}

impl Run for Command {
    fn run(&mut self) -> Outcome {
        let args: Vec<_> = self.get_args().map(|arg| arg.to_string_lossy()).collect();
        let command = args.join(" ");
        // A child that another test forked while the program was written holds it open for a moment.
        let mut output = self.output();
        processes::wait_until("the program to be closed", || {
            let is_busy = output.as_ref().is_err_and(|it| it.kind() == ExecutableFileBusy);
            if is_busy {
                output = self.output();
            }
            !is_busy
        });
        Outcome::new(command, output.unwrap())
    }
}

impl Outcome {
    pub fn new(command: impl Into<String>, output: Output) -> Self {
        Self {
            command: command.into(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            stdout_bytes: output.stdout,
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code}\n{self}");
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.mentions(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.mentions(text), "did not expect {text:?}\n{self}");
        self
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// Standard output, which must be exactly one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let code = self.code.map_or("a signal".into(), |code| code.to_string());
        write!(f, "$ {}\n{}--- stderr\n{}--- exit {code}", self.command, self.stdout, self.stderr)
    }
}
