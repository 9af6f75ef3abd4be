//! End-to-end tests of the `nsbx` binary.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

mod lifecycle;
