//! Process supervision: start a daemon inside a fence, wait until it is ready, identify and
//! measure its processes, and stop them all. Nothing here knows of profiles or sandboxes.
//!
//! ```
//! use std::time::Duration;
//!
//! use nsbx_core::supervise::{Fence, FenceRules, Launch, poll_until};
//!
//! # let temp = tempfile::tempdir()?;
//! # let dir = nsbx_core::camino::Utf8Path::from_path(temp.path()).ok_or("not UTF-8")?;
//! let mut rules = FenceRules::default();
//! rules.paths.insert(dir.join("precious"));
//! let fence = Fence::new(rules);
//! println!("{}", fence.report());
//!
//! let log = std::fs::File::create(dir.join("log"))?;
//! let daemon = Launch::new("/bin/sh", log).args(["-c", "sleep 60 & wait"]).start(&fence)?;
//! let tree = daemon.tree();
//! poll_until(Duration::from_secs(30), || Ok((tree.members().len() == 2).then_some(())))?;
//! assert!(tree.peak_memory().is_some());
//!
//! tree.stop(Duration::from_secs(5))?;
//! assert!(tree.members().is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A server is waited for with [`Daemon::wait_until_ready`]. The repository's
//! `examples/embedding/src/supervise.rs` shows that.

mod account;
mod daemon;
mod fence;
mod gate;
mod launch;
mod limits;
mod piped;
pub(crate) mod port;
mod process;
pub(crate) mod relay;
mod runnable;
mod session;
mod shared_memory;
pub(crate) mod terminal;
mod time_limit;
mod tree;
mod unattended;

pub(crate) use self::account::Account;
pub use self::daemon::{Daemon, NotReady};
pub(crate) use self::fence::Spawner;
pub use self::fence::{Allowed, Fence, FenceReport, FenceRules, Protection};
pub use self::launch::Launch;
pub(crate) use self::limits::Limit;
pub(crate) use self::piped::Piped;
pub use self::port::unused_port;
pub use self::process::{
    Executable, Invocation, Process, ProcessEntry, Resources, boot_id, listeners,
};
pub use self::session::detach;
pub(crate) use self::shared_memory::SharedMemory;
pub use self::time_limit::{CommandOutput, run_with_limit};
pub(crate) use self::tree::with_descendants;
pub use self::tree::{KILL_LIMIT, ProcessTree, Stopped, TOKEN_VAR};
pub use self::unattended::CommandReport;
pub(crate) use self::unattended::run_unattended;
pub use crate::base::wait::until as poll_until;
