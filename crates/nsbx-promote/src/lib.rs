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
//! A journal is durable before each step that changes live. If a step fails the cutover is undone,
//! and if this process dies the [`Watcher`] undoes it.

mod backups;
mod clients;
mod config;
mod contents;
mod damage;
mod definition;
mod folder;
mod forward;
mod install;
mod journal;
mod learnt;
mod opening;
mod plan;
mod preflight;
mod processes;
mod promote;
mod reading;
mod recovery;
mod releases;
mod report;
mod restore;
mod rollback;
mod script;
mod service;
mod serving;
mod session;
mod steps;
mod stop;
mod store_choice;
mod strangers;
mod swap;
mod trial;
mod undo;
mod unfinished;
mod verify;
mod watcher;

pub use crate::plan::{Approval, Binary, Cutover, Evidence, Kind, Plan};
pub use crate::promote::{PromoteOptions, plan_promote};
pub use crate::releases::Release;
pub use crate::report::{Outcome, Report};
pub use crate::rollback::{RollbackOptions, plan_rollback};
pub use crate::steps::Step;
pub use crate::unfinished::{Unfinished, finding, unfinished};
pub use crate::watcher::{Watcher, watch};
