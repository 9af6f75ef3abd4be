//! Cuts live over to a sandbox's binary, with a way back. This is the only nsbx crate that changes
//! live.
//!
//! [`plan_promote`] and [`plan_rollback`] apply the gates and change nothing. Only the [`Plan`]
//! that they return can be executed, and only with an [`Approval`].
//!
//! ```no_run
//! use nsbx_core::{Nsbx, Settings};
//! use nsbx_promote::{Approval, PromoteOptions, Watcher, plan_promote};
//!
//! let sandbox = Nsbx::new(Settings::from_env()?).open("trial")?;
//! let plan = plan_promote(&sandbox, &PromoteOptions::default())?;
//! for step in &plan.cutover().steps {
//!     println!("{}", step.title);
//! }
//! let watcher = Watcher::nsbx("/usr/local/bin/nsbx");
//! let report = plan.execute(Approval::of_prod_cutover(), &watcher)?;
//! println!("{:?}", report.outcome);
//! # Ok::<(), nsbx_core::Error>(())
//! ```
//!
//! A journal is made durable before each step that changes live. If a step fails, the cutover is
//! undone. If this process dies, the [`Watcher`] undoes it.

// A cutover is made in `plan`, run by `forward`, and taken back by `undo`. The last two share a
// `session`, and record it in the `journal`. `service`, `process` and `store` act on live.

mod failure;
mod forward;
mod history;
mod journal;
mod plan;
mod process;
mod prune;
mod rehearsal;
mod report;
mod service;
mod session;
mod store;
#[cfg(test)]
mod tests;
mod undo;
mod watcher;

pub use crate::history::{History, PastCutover, history};
pub use crate::journal::unfinished::{Unfinished, finding, unfinished};
pub use crate::plan::promote::{PromoteOptions, plan_promote};
pub use crate::plan::readiness::findings;
pub use crate::plan::releases::Release;
pub use crate::plan::rollback::{RollbackOptions, plan_rollback};
pub use crate::plan::steps::Step;
pub use crate::plan::{Approval, Binary, Cutover, Evidence, Kind, Plan};
pub use crate::prune::{BackupPart, PruneOptions, Pruned, prune};
pub use crate::rehearsal::Rehearsal;
pub use crate::report::{Outcome, Report};
pub use crate::watcher::{Watcher, watch};
