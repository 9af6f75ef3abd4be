//! The `nsbx` command. It parses, calls the libraries and renders what they return.
//!
//! Programs should use `nsbx-core`, `nsbx-rails` and `nsbx-promote`, or run the command with
//! `--json`. All that this crate offers is the command itself:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     nsbx_cli::main()
//! }
//! ```

mod args;
mod commands;
mod completion;
mod console;
mod cutover;
mod exit;
mod log_file;
mod mcp;
mod overview;
mod progress;
mod screen;
mod stalled_output;
mod text;
mod verdict;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use nsbx_core::{Error, ErrorKind, Nsbx, Observer, Result, Settings};

use crate::args::{Cli, GlobalOptions};
use crate::console::Console;
use crate::exit::Exit;

/// What every command is given.
struct Context {
    nsbx: Nsbx,
    console: Console,
    global: GlobalOptions,
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    main_observed(|observer| observer)
}

/// As [`main`], with the observer replaced by what `wrap` makes of it.
#[doc(hidden)]
pub fn main_observed(wrap: impl FnOnce(Arc<dyn Observer>) -> Arc<dyn Observer>) -> ExitCode {
    let parsed = match completion::answer() {
        Ok(true) => return Exit::DONE.into(),
        answered => answered.and_then(|_| Cli::try_parse()),
    };
    let cli = match parsed {
        Ok(cli) => cli,
        Err(error) => return show_parse_error(&error).into(),
    };
    let console = Console::new(cli.global.json || commands::asks_for_json(&cli.command));
    let (worker, observer) = (cli.global.worker, wrap(console.observer()));
    let outcome = worker.around(observer, |observer| run(cli, console.clone(), observer));
    outcome.unwrap_or_else(|error| console.print_error(&error)).into()
}

fn run(
    Cli { command, global }: Cli,
    console: Console,
    observer: Arc<dyn Observer>,
) -> Result<Exit> {
    let mut settings = Settings::from_env()?;
    settings.fence = !global.no_fence;
    settings.whole_fence_for_agent = global.worker.whole_fence;
    settings.nsbx_program = std::env::current_exe().ok().and_then(|path| path.try_into().ok());
    if let Some(profile) = &global.profile {
        settings.profile = Some(settings.path(profile));
    }
    let nsbx = Nsbx::new(settings).with_observer(observer);
    if commands::warns_of_unfinished_cutover(&command)
        && let Some(unfinished) = nsbx_promote::unfinished(&nsbx)
    {
        nsbx.reporter().warn(&format!("{unfinished}; {}", unfinished.next_step()));
    }
    command.run(&Context { nsbx, console, global })
}

/// The whole command line's definition, for the reference and the manual pages.
#[doc(hidden)]
pub fn command() -> clap::Command {
    Cli::command()
}

/// Prints the help, the version or a usage error, all of which clap returns as errors.
fn show_parse_error(error: &clap::Error) -> Exit {
    let asks_for_json =
        std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
    if asks_for_json && error.use_stderr() {
        return Console::new(true).print_error(&usage_error(error));
    }
    // If printing fails, there is nowhere to report that.
    let _ = error.print();
    if error.use_stderr() { Exit::USAGE } else { Exit::DONE }
}

fn usage_error(error: &clap::Error) -> Error {
    let text = error.to_string();
    let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    Error::new(ErrorKind::Usage, cause.split_whitespace().collect::<Vec<_>>().join(" "))
        .with_hint("add --help to see the usage")
}
