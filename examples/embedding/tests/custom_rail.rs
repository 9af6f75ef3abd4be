//! The custom rail, run as a program.

mod home;

use std::process::Command;

use nsbx_core::{CreateOptions, Runtime};

use crate::home::{Home, standin};

#[test]
fn the_custom_rail_passes_a_sound_build_and_fails_an_empty_one() {
    let home = Home::new();
    for (faults, code, verdict) in [(&[][..], 0, "pass"), (&["boots-empty"], 4, "fail")] {
        let mut options = CreateOptions::default();
        options.runtime = Some(Runtime::Binary(standin().binary(faults)));
        let sandbox = home.nsbx().temporary(&options).unwrap();

        let mut program = Command::new(env!("CARGO_BIN_EXE_custom-rail"));
        let ran = program.env_clear().envs(home.vars()).arg(sandbox.name().as_str()).output();
        let ran = ran.unwrap();
        let printed = String::from_utf8_lossy(&ran.stdout);
        assert!(printed.contains(&format!("neighbor-parity: {verdict}")), "{ran:?}");
        assert_eq!(ran.status.code(), Some(code), "{ran:?}");
    }
}
