//! Acknowledged writes read back, after a clean restart and after SIGKILL.

use nsbx_core::Result;

use crate::exercise::Exercise;
use crate::setback::{lacking, reached, unmeasured};
use crate::{Check, Outcome, Trial};

const EXAMPLES: usize = 3;

pub(super) struct WriteDurability;

/// What one binary did with its writes.
#[derive(Default)]
struct Fate<'a> {
    written: usize,
    last_written: usize,
    /// Of the writes made under load: before the stop, after the restart and after SIGKILL.
    lost: [&'a [String]; 3],
    lost_last: &'a [String],
}

impl<'a> Fate<'a> {
    fn of(exercise: &'a Exercise) -> Result<Self> {
        let (loaded, recovered) = (reached(&exercise.loaded)?, reached(&exercise.recovered)?);
        Ok(Self {
            written: loaded.load.written.len(),
            last_written: reached(&exercise.killed)?.written.len(),
            lost: [&loaded.lost, &reached(&exercise.restarted)?.lost, &recovered.lost],
            lost_last: &recovered.lost_last,
        })
    }

    /// Whether any write came back from a clean restart.
    fn kept_any(&self) -> bool {
        self.lost[1].len() < self.written
    }
}

impl Check for WriteDurability {
    fn name(&self) -> &str {
        "write-durability"
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Outcome> {
        self.require_routes(trial)?;
        let exercise = trial.exercise()?;
        let fate = Fate::of(exercise)?;
        let stock = trial.stock_exercise()?.and_then(|it| Fate::of(it).ok()).unwrap_or_default();
        let refusal = reached(&exercise.loaded)?.load.traffic.writes.first_failure();
        if !fate.kept_any() && !stock.kept_any() {
            let example = fate.lost[1].first().map_or(refusal, String::as_str);
            return Err(unmeasured(format!("neither binary kept a write: {example}"))
                .with_hint("check `api.write` and `api.fetch` in the profile"));
        }

        let mut faults = Vec::new();
        if fate.written == 0 {
            faults.push(format!("it accepted no write: {refusal}"));
        } else if fate.last_written == 0 && stock.last_written > 0 {
            faults.push("it accepted no write after its restart".into());
        }
        let stages = ["before the stop", "after the restart", "after SIGKILL"];
        let mut stages = stages.into_iter().zip(fate.lost).zip(stock.lost);
        if let Some(((when, lost), _)) = stages.find(|((_, lost), usual)| lost.len() > usual.len())
        {
            faults.extend(examples(when, lost));
        }
        // How many of its last writes a daemon that flushes late loses is a matter of timing.
        let is_held_to_last = stock.lost_last.is_empty();
        if is_held_to_last && faults.is_empty() {
            faults.extend(examples("after SIGKILL", fate.lost_last));
        }

        let (kept, total) = (fate.written - fate.lost[1].len(), fate.written + fate.last_written);
        let survived = total - fate.lost[2].len() - fate.lost_last.len();
        let measured = format!(
            "{kept} of {} after restart, {survived} of {total} after SIGKILL",
            fate.written
        );
        let stock_lost = stock.lost[2].len() + stock.lost_last.len();
        let expected = match stock_lost {
            0 => "all".to_owned(),
            _ => format!("as the stock binary, which lost {stock_lost}"),
        };
        Ok(Outcome::of_faults(faults, measured)
            .expecting(expected)
            .with_value("written", total)
            .with_value("lost_at_restart", fate.lost[1].len())
            .with_value("lost_at_kill", total - survived)
            .with_value("stock_lost_at_kill", stock_lost))
    }
}

impl WriteDurability {
    fn require_routes(&self, trial: &Trial<'_>) -> Result<()> {
        let api = &trial.profile().spec().api;
        let needs = [
            ("api.write", !api.write.path.is_empty()),
            ("api.fetch", !api.fetch.path.is_empty()),
            ("api.write.field", !api.write.field.is_whole_reply()),
        ];
        if let Some((key, _)) = needs.iter().find(|(_, is_given)| !is_given) {
            return Err(lacking(key, self.name()));
        }
        match api.fetch.fields.contains(&api.write.field) {
            true => Ok(()),
            false => Err(unmeasured("`api.write.field` is not among `api.fetch.fields`")),
        }
    }
}

fn examples(when: &str, lost: &[String]) -> impl Iterator<Item = String> {
    lost.iter().take(EXAMPLES).map(move |what| format!("{when}, {what}"))
}
