//! Stand-ins for engram, its compiler and `launchctl`, for nsbx's tests, tour and benchmarks.
//!
//! This is test equipment: when something goes wrong it panics with a message that says what.
//!
//! ```no_run
//! use nsbx_standin::{Live, Standin};
//!
//! let standin = Standin::new("target/standin");
//! let live = Live::builder(&standin, "target/home").start();
//! live.write("a new memory");
//! assert_eq!(live.counts().nodes, 601);
//! let faulty = standin.binary(&["search-empty"]);
//! assert!(faulty.is_file());
//! ```
#![allow(clippy::expect_used, clippy::panic)]

mod digest;
pub mod http;
mod job;
pub mod launchctl;
mod live;
mod playground;
mod port;
mod programs;
mod scale;
mod standin;
mod wait;

pub use launchctl::{Launchd, Verb};
pub use live::{Counts, Live, LiveBuilder};
pub use playground::playground;
pub use port::free_port;
pub use scale::Scale;
pub use standin::{Fault, Standin, faults};
pub use wait::wait_for;

/// The label of the live job.
pub const LABEL: &str = "ai.neuron.engram";

/// The ids of the two keystones in every seeded store.
pub const KEYSTONES: [&str; 2] =
    ["kn-efeb4a5b-5aff-4759-8a97-7233099be6ee", "kn-5b606390-a52d-4ca2-8e0e-eba141d13440"];

/// Words that each have their own top five in a seeded store.
pub const PROBES: [&str; 5] = ["memory", "graph", "identity", "learning", "language"];
