//! Results on standard output, as text or JSON, and everything else on standard error.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use nsbx_core::internal::shell;
use nsbx_core::{Error, ErrorKind, Observer, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::progress::Progress;
use crate::text::{ACCENT, BAD, labelled, quote};
use crate::{Exit, screen};

#[derive(Clone)]
pub(crate) struct Console {
    pub(crate) json: bool,
    progress: Arc<Progress>,
}

impl Console {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, progress: Arc::default() }
    }

    pub(crate) fn observer(&self) -> Arc<dyn Observer> {
        Arc::clone(&self.progress) as _
    }

    /// Prints a command's result: `value` under `--json`, and otherwise what `text` makes.
    pub(crate) fn print(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<Exit> {
        self.progress.clear();
        let written = if self.json {
            let json = serde_json::to_string_pretty(value).map_err(io::Error::from);
            json.and_then(|json| writeln!(io::stdout(), "{json}"))
        } else {
            writeln!(anstream::stdout(), "{}", screen::fitted(io::stdout(), text().trim_end()))
        };
        Self::check_write(written)
    }

    /// Prints variables for `eval`, byte for byte, or as an object under `--json`.
    pub(crate) fn print_exports(&self, variables: &BTreeMap<String, String>) -> Result<Exit> {
        match self.json {
            true => self.print(variables, String::new),
            false => {
                Self::check_write(io::stdout().write_all(shell::exports(variables).as_bytes()))
            }
        }
    }

    /// A broken pipe is not a failure, since a reader such as `head` may close it early.
    pub(crate) fn check_write(outcome: io::Result<()>) -> Result<Exit> {
        match outcome {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::new(ErrorKind::Io, "cannot write the output").caused_by(cause))
            }
            _ => Ok(Exit::DONE),
        }
    }

    /// Prints a line on standard error.
    pub(crate) fn eprint(&self, line: &str) {
        self.progress.eprint(line);
    }

    /// Whether the person who reads the result has just read this in a warning.
    pub(crate) fn has_shown(&self, text: &str) -> bool {
        io::stdout().is_terminal() && io::stderr().is_terminal() && self.progress.has_warned(text)
    }

    pub(crate) fn print_error(&self, error: &Error) -> Exit {
        let (kind, message) = (error.kind(), error.describe());
        let (hint, output) = (error.hint(), error.output());
        self.progress.clear();
        self.eprint(&labelled(BAD, "error:", &message));
        output.iter().for_each(|output| self.eprint(&quote(output)));
        hint.iter().for_each(|hint| self.eprint(&labelled(ACCENT, "hint:", hint)));
        if self.json {
            // The failure has been shown on standard error already.
            let _ = self.print(&error_json(error), String::new);
        }
        Exit::of_error(kind)
    }
}

/// An error as `--json` and the MCP tools give it.
pub(crate) fn error_json(error: &Error) -> Value {
    let (kind, message) = (error.kind(), error.describe());
    let (hint, output) = (error.hint(), error.output());
    let reason = error.reason().map_or(json!(kind), |reason| json!(reason));
    json!({"error": {
        "kind": kind, "reason": reason, "message": message, "hint": hint, "output": output,
    }})
}
