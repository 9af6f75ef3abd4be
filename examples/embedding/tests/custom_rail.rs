//! The custom rail, run as a program.

mod home;

use std::process::Command;

use nsbx_core::{CreateOptions, Runtime};

use crate::home::{Home, standin};

#[test]
fn the_custom_rail_passes_a_sound_build() {
    assert_judged(&[], 0, "pass");
}

#[test]
fn the_custom_rail_fails_an_empty_build() {
    assert_judged(&["boots-empty"], 4, "fail");
}

#[allow(clippy::unwrap_used, reason = "test support")]
fn assert_judged(faults: &[&str], code: i32, verdict: &str) {
    let (home, mut options) = (Home::new(), CreateOptions::default());
    options.runtime = Some(Runtime::Binary(standin().binary(faults)));
    let sandbox = home.nsbx().temporary(&options).unwrap();

    let mut program = Command::new(env!("CARGO_BIN_EXE_custom-rail"));
    let ran = program.env_clear().envs(home.vars()).arg(sandbox.name().as_str()).output().unwrap();
    let printed = String::from_utf8_lossy(&ran.stdout);
    assert!(printed.contains(&format!("neighbor-parity: {verdict}")), "{ran:?}");
    assert_eq!(ran.status.code(), Some(code), "{ran:?}");
}
