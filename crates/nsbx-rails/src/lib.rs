//! The checks that prove a changed daemon safe on a sandbox, and the record of their verdict.
//!
//! ```no_run
//! use nsbx_core::{Nsbx, Settings};
//!
//! let sandbox = Nsbx::new(Settings::from_env()?).open("trial")?;
//! println!("{}", nsbx_rails::standing(&sandbox)?.explain());
//! # Ok::<(), nsbx_core::Error>(())
//! ```

mod data;
mod outcome;
mod standing;
mod validation;

pub use crate::data::{data_digest, data_digest_of};
pub use crate::outcome::{Outcome, Verdict};
pub use crate::standing::{Standing, standing};
pub use crate::validation::{CheckResult, Validation};
