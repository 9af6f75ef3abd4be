//! End-to-end tests of the `nsbx` binary.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

mod bad_input;
mod experiments;
mod fence;
mod guards;
mod lifecycle;
mod real_daemons;
mod run;
mod snapshot;
mod supervision;
mod validate;
mod validate_faults;
