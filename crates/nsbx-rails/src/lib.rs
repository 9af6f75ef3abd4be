//! The checks that prove a changed daemon safe on a sandbox, and the record of their verdict.
//!
//! A [`Validator`] runs the rails on throwaway forks, so the sandbox itself is never changed.
//! It stores a [`Validation`], and [`validation_status`] says whether that still counts. Implement
//! [`Check`] to add a rail.
//!
//! ```no_run
//! use nsbx_core::{Nsbx, Settings};
//! use nsbx_rails::Validator;
//!
//! let mut sandbox = Nsbx::new(Settings::from_env()?).open("trial")?;
//! for check in Validator::new().run(&mut sandbox)?.checks {
//!     println!("{}: {}, {}", check.name, check.outcome.verdict, check.outcome.measured);
//! }
//! # Ok::<(), nsbx_core::Error>(())
//! ```

mod accept;
mod bisect;
mod checks;
mod data;
mod departure;
mod expected;
mod failure;
mod junit;
mod limits;
mod load;
mod migration;
mod observation;
mod outcome;
mod plan;
mod reads;
mod replay;
mod status;
mod stores;
mod stress;
mod syncs;
mod trial;
mod validation;
mod validator;
mod writes;

pub use crate::bisect::{Bisection, TriedCommit};
pub use crate::checks::Check;
pub use crate::data::{data_digest, data_digest_of};
#[doc(hidden)]
pub use crate::departure::{Departure, Drift};
pub use crate::migration::Migration;
#[doc(hidden)]
pub use crate::migration::MigrationFile;
pub use crate::outcome::{Outcome, Verdict};
// A type alias could carry a warning, but would break `use Standing::Fresh`.
/// Deprecated: the earlier name of [`ValidationStatus`].
///
pub use crate::status::ValidationStatus as Standing;
#[allow(deprecated, reason = "it is kept for programs that still call it")]
pub use crate::status::standing;
pub use crate::status::{ValidationStatus, validation_status};
pub use crate::trial::Trial;
pub use crate::validation::{CheckResult, Validation};
pub use crate::validator::Validator;
