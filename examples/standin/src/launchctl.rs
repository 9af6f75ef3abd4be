//! A stand-in `launchctl`, with its state under `$HOME/.standin-launchd/`.
//!
//! It knows `bootstrap`, `bootout`, `kickstart`, `print` and `print-disabled`. Any other call, such
//! as `kickstart -k` or a `bootout` of a whole domain, is forbidden: it exits 64 and fails the test
//! that holds the [`Launchd`].
#![allow(clippy::print_stderr, clippy::print_stdout)]

mod handle;
mod script;
mod state;
mod supervisor;
mod verbs;

use std::env;
use std::process::ExitCode;

pub use self::handle::Launchd;
pub use self::script::Verb;
use self::state::State;

/// The whole program; a binary's `main` need only return this.
pub fn main() -> ExitCode {
    let state = State::new(env::var("HOME").expect("the stand-in launchctl needs HOME").as_ref());
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let [supervisor::ARGUMENT, label] = arguments[..] {
        supervisor::run(&state, label);
        return ExitCode::SUCCESS;
    }
    match verbs::call(&state, &arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("launchctl stand-in: {}: {}", failure.code, failure.reason);
            ExitCode::from(failure.code)
        }
    }
}

/// The domains that there are: the desktop login's, the user's own, and that of daemons.
fn domains() -> [String; 3] {
    let uid = rustix::process::getuid().as_raw();
    [format!("gui/{uid}"), format!("user/{uid}"), "system".into()]
}
