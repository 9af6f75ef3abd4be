//! What the end-to-end tests and the measuring programs share. Any failure here is a panic.

#![allow(
    missing_docs,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "test support"
)]

pub mod archive;
mod daemon;
pub mod etcd;
mod files;
mod outcome;
mod paused;
pub mod processes;
mod production;
mod programs;
pub mod soak;
mod systemd;
mod world;

pub use daemon::RealDaemon;
pub use files::{mode, read_json, set_mode};
pub use outcome::{Outcome, Run};
pub use paused::Paused;
pub use production::{APPROVE, Production};
pub use programs::{built, on_path, repository, standin};
pub use systemd::Systemd;
pub use world::World;
