//! The tour behind `make demo`: the real `nsbx` against a stand-in live daemon.
//!
//! `--keep` leaves everything running, and `--stop FOLDER` ends a tour that was kept.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "it narrates")]

mod chapters;
mod folder;
mod shell;

use std::process::ExitCode;

use nsbx_standin::{Launchd, Live, Scale, Standin};

use crate::chapters::Tour;
use crate::folder::Folder;
use crate::shell::{Shell, quoted};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => tour(false),
        ["--keep"] => tour(true),
        ["--stop", folder] => Folder::kept(folder.into()).and_then(Folder::remove),
        _ => Err("usage: nsbx-tour [--keep | --stop FOLDER]".into()),
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("\nTHE TOUR FAILED: {error}");
        ExitCode::FAILURE
    })
}

fn tour(keep: bool) -> Result {
    let interrupted = shell::catch_signals()?;
    let folder = Folder::new()?;
    let home = folder.home();
    println!("Starting a stand-in for live, under a stand-in launchd, in {home}");
    println!("That is ~ below. Your own home folder and services are not involved.");

    let standin = Standin::new(folder.path().join("builds"));
    let live = Live::builder(&standin, &home).scale(Scale::REAL).lay_out();
    let launchd = Launchd::install(&home, folder.bin(), folder::built("standin-launchctl")?);
    launchd.bootstrap(&live);
    standin.el_repo(home.join("el"));

    Tour { shell: Shell::new(&folder, interrupted), standin, live }.give()?;
    if !keep {
        drop(launchd);
        folder.remove()?;
        println!("\nEvery step ended as expected, and the tour has cleaned up after itself.");
        return Ok(());
    }
    let (enter, program) = (folder.write_entry_script()?, folder::built("nsbx-tour")?);
    println!("\nEvery step ended as expected. The stand-in is still running.");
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
