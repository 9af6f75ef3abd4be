use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use camino::Utf8Path;
use clap::Args;
use nsbx_core::internal::{IoContext, files};
use nsbx_core::{Error, ErrorKind, Result};
use serde_json::json;

use crate::args::Implied;
use crate::console::Console;
use crate::context::Context;
use crate::exit::Exit;

const FOLLOW_PAUSE: Duration = Duration::from_millis(100);

/// A JSON string is built in memory, so it holds only the end of a long file.
const MOST_IN_JSON: u64 = 1 << 20;

/// Print a sandbox daemon's log
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx logs trial
  nsbx logs trial -f")]
pub(crate) struct Logs {
    #[command(flatten)]
    sandbox: Implied,
    /// Keep printing what is added, until Ctrl-C or until the sandbox is destroyed
    #[arg(short, long)]
    follow: bool,
}

impl Logs {
    pub(super) fn run(self, context: &Context<'_>) -> Result<Exit> {
        let path = context.sandbox(self.sandbox.name.as_deref())?.log_path();
        if context.console.is_json() {
            if self.follow {
                return Err(Error::new(
                    ErrorKind::Usage,
                    "--json is one value, so it cannot follow",
                )
                .with_hint("leave out --follow or --json"));
            }
            return context
                .console
                .finish(&json!({"path": path, "log": end_of(&path)?}), String::new);
        }
        let mut log = File::open(&path).at("open", &path)?;
        loop {
            let copied = pass_on(&mut log, &mut io::stdout());
            if copied.is_err() || !self.follow || !path.exists() {
                return Console::written(copied);
            }
            std::thread::sleep(FOLLOW_PAUSE);
        }
    }
}

pub(super) fn pass_on(file: &mut File, out: &mut impl Write) -> io::Result<()> {
    io::copy(file, out).and_then(|_| out.flush())
}

/// The last mebibyte of a file, as text.
pub(super) fn end_of(path: &Utf8Path) -> Result<String> {
    files::read_end(path, 0, MOST_IN_JSON)
}
