//! The keystones stay as the stock binary served them.

use nsbx_core::Result;
use nsbx_core::internal::Keystone;

use crate::setback::{lacking, reached};
use crate::{Check, Outcome, Trial};

pub(super) struct KeystoneIntegrity;

impl Check for KeystoneIntegrity {
    fn name(&self) -> &str {
        "keystone-integrity"
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Outcome> {
        let keystones = &trial.baseline.keystones;
        if keystones.is_empty() {
            return Err(lacking("checks.keystones", self.name()));
        }
        let exercise = trial.exercise()?;
        let mut looks = vec![
            ("at boot", &exercise.booted),
            ("after load", &reached(&exercise.loaded)?.look),
            ("after restart", &reached(&exercise.restarted)?.look),
        ];
        // A failure to come back from SIGKILL is for write-durability to judge.
        looks.extend(exercise.recovered.as_ref().ok().map(|it| ("after SIGKILL", &it.look)));

        let mut damage =
            looks.iter().map(|(when, look)| (*when, look.damaged_keystones(keystones)));
        let (when, faults) =
            (damage.find(|(_, faults)| !faults.is_empty())).unwrap_or(("throughout", Vec::new()));
        let (total, intact) = (keystones.len(), keystones.len() - faults.len());
        let gaps: Vec<String> = keystones.iter().filter_map(gap).collect();
        Ok(Outcome::of_faults(faults, format!("{intact} of {total} intact {when}"))
            .unless(gaps.first().cloned())
            .expecting(format!("all {total}"))
            .with_value("intact", intact - gaps.len())
            .with_value("keystones", total))
    }
}

fn gap(Keystone { id, item }: &Keystone) -> Option<String> {
    match item.get() {
        Ok(Some(fields)) if !fields.is_empty() => None,
        Ok(Some(_)) => Some(format!("{id} has none of the profile's `api.fetch.fields`")),
        Ok(None) => Some(format!("{id} is not in the snapshot; check `checks.keystones`")),
        Err(reason) => Some(format!("the baseline lacks {id}: {reason}")),
    }
}
