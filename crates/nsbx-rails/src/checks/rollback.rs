//! The stock binary can take over the files that the candidate leaves.

use nsbx_core::{Counts, Fork, Result};

use crate::look::Look;
use crate::setback::{Setback, reached, unmeasured};
use crate::{Check, Outcome, Trial};

pub(super) struct RollbackProve;

impl Check for RollbackProve {
    fn name(&self) -> &str {
        "rollback-prove"
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Outcome> {
        let exercise = trial.exercise()?;
        let (loaded, stopped) = (reached(&exercise.loaded)?, reached(&exercise.stopped)?);
        let floor = trial.baseline_counts()?.highest(loaded.look.counts()?);
        let (counts, mut faults) = take_over(trial, &stopped.files, &floor, "a clean stop")?;

        // A rollback often follows a crash, if the stock binary can come back from one at all.
        let stock_recovers = trial.stock_exercise()?.is_some_and(|stock| stock.recovered.is_ok());
        if let (true, Ok(restarted), Ok(killed)) =
            (stock_recovers && faults.is_empty(), &exercise.restarted, &exercise.killed)
        {
            let floor = floor.lowest(restarted.look.counts()?);
            faults = take_over(trial, &killed.files, &floor, "SIGKILL")?.1;
        }
        let measured = match &counts {
            Some(counts) => format!("stock boots with {}", counts.since(&floor)),
            None => "stock does not serve it".to_owned(),
        };
        let traffic = &loaded.load.traffic;
        let is_untouched = traffic.writes.answered() + traffic.ticks.answered() == 0;
        Ok(Outcome::of_faults(faults, measured)
            .unless(is_untouched.then(|| "the candidate took no write and no tick".into()))
            .expecting(format!("at least {floor}"))
            .with_value("floor", &floor)
            .with_value("stock_counts", counts))
    }
}

/// The stock binary's counts on a copy of `files`, and what is wrong there.
fn take_over(
    trial: &Trial<'_>,
    files: &Option<Fork>,
    floor: &Counts,
    ending: &str,
) -> Result<(Option<Counts>, Vec<String>)> {
    let mut fork = files.as_ref().ok_or_else(|| unmeasured("no files were kept"))?.duplicate()?;
    fork.set_binary(&trial.stock.path);
    let blame = |what: String| format!("with the stock binary after {ending}, {what}");
    let look = match Setback::catch(fork.start())? {
        Ok(client) => Look::take(&client, trial.profile()),
        Err(setback) => {
            let Outcome { measured, evidence, .. } = setback.outcome();
            return Ok((None, [vec![blame(measured)], evidence].concat()));
        }
    };
    let short = match look.counts() {
        Ok(counts) if counts.reaches(floor) => None,
        Ok(counts) => Some(format!("there are {}", counts.since(floor))),
        Err(error) => Some(error.describe()),
    };
    let faults = short.into_iter().chain(look.damaged_keystones(&trial.baseline.keystones));
    Ok((look.counts().ok().cloned(), faults.map(blame).collect()))
}
