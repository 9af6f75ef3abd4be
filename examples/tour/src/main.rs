//! The tour behind `make demo`: the real `nsbx` against a stand-in live daemon.
//!
//! `--keep` leaves everything running, and `--stop FOLDER` ends a tour that was kept. `--shell`, which
//! is behind `make playground`, gives the reader a shell in place of the story.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "it narrates")]

mod folder;
mod shell;
mod story;

use std::process::{Command, ExitCode};

use nsbx_standin::{Launchd, Standin, playground};

use crate::folder::Folder;
use crate::shell::{Shell, quoted};
use crate::story::Story;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(PartialEq)]
enum Mode {
    Story,
    StoryAndKeep,
    Shell,
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => tour(Mode::Story),
        ["--keep"] => tour(Mode::StoryAndKeep),
        ["--shell"] => tour(Mode::Shell),
        ["--stop", folder] => Folder::kept(folder.into()).and_then(Folder::remove),
        _ => Err("usage: nsbx-tour [--keep | --shell | --stop FOLDER]".into()),
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("\nTHE TOUR FAILED: {error}");
        ExitCode::FAILURE
    })
}

fn tour(mode: Mode) -> Result {
    let interrupted = shell::catch_signals()?;
    let folder = Folder::new()?;
    let home = folder.home();
    println!("Setting up a pretend production: a small daemon, a service manager and a home");
    println!("folder of their own. That folder is ~ below, and your real one is not used.");

    let standin = Standin::new(folder.path().join("builds"));
    let launchd = Launchd::install(&home, folder.bin(), folder::built("standin-launchctl")?);
    let live = playground(&standin, &home, &launchd);
    if mode == Mode::Shell {
        println!("\nIt is ready. Follow docs/tutorial.md here, and type `exit` to remove it all.");
        Command::new("/bin/sh").arg(folder.write_entry_script()?).status()?;
    } else {
        Story { shell: Shell::new(&folder, interrupted), live: &live }.tell()?;
    }
    if mode != Mode::StoryAndKeep {
        drop(launchd);
        folder.remove()?;
        println!("\nThe pretend production has been stopped and removed.");
        return Ok(());
    }
    let (enter, program) = (folder.write_entry_script()?, folder::built("nsbx-tour")?);
    println!("\nThe pretend production is still running.");
    println!("  A shell in which to try `nsbx up`:  sh {}", quoted(enter.as_str()));
    println!(
        "  To stop it and remove its folder:   {} --stop {}",
        quoted(program.as_str()),
        quoted(folder.path().as_str())
    );
    // Dropping these is what would stop it.
    std::mem::forget((launchd, folder));
    Ok(())
}
