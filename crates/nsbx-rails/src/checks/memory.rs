//! The candidate's peak memory stays under the bound.

use nsbx_core::Result;

use crate::setback::{lacking, reached, unmeasured};
use crate::{Check, Outcome, Trial};

const MEGABYTE: u64 = 1 << 20;

pub(super) struct RssBound;

impl Check for RssBound {
    fn name(&self) -> &str {
        "rss-bound"
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Outcome> {
        let bound = (trial.profile().rss_bound_mb(trial.sandbox().nsbx().settings()))
            .ok_or_else(|| lacking("checks.rss_bound_mb", self.name()))?;
        let exercise = trial.exercise()?;
        let under_load = (reached(&exercise.loaded)?.load.peak_memory)
            .ok_or_else(|| unmeasured("the system gave no figure for the daemon's memory"))?;
        let at_restart = exercise.restarted.as_ref().ok().and_then(|it| it.peak_memory);
        let peak = under_load.max(at_restart.unwrap_or(0)) / MEGABYTE;
        Ok(Outcome::judged(peak < bound, format!("peak {peak} MB"))
            .expecting(format!("under {bound} MB"))
            .with_value("peak_mb", peak)
            .with_value("bound_mb", bound))
    }
}
