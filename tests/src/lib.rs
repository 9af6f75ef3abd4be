//! What the end-to-end tests and the measuring programs share. Any failure here is a panic.

#![allow(
    missing_docs,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "test support"
)]

pub mod archive;
pub mod chaos;
mod daemon;
pub mod etcd;
mod files;
mod haproxy;
pub mod migration;
mod notes;
mod outcome;
mod paused;
mod postgres;
pub mod processes;
mod production;
mod programs;
mod quirks;
mod redis;
mod server;
mod shelf;
pub mod soak;
mod systemd;
pub mod terminal;
mod tmpfs;
pub mod traffic;
pub mod workload;
mod world;

pub use daemon::RealDaemon;
pub use files::{mode, read_json, set_mode};
pub use haproxy::Haproxy;
pub use notes::{Notes, PYTHON};
pub use outcome::{Outcome, Run};
pub use paused::Paused;
pub use postgres::Postgres;
pub use production::{APPROVE, ONLY_FOR_LIVE, Production};
pub use programs::{built, on_path, repository, standin};
pub use quirks::{Quirks, Wrapper};
pub use redis::Redis;
pub use server::{Database, Server};
pub use shelf::Shelf;
pub use systemd::Systemd;
pub use tmpfs::Tmpfs;
pub use world::World;
