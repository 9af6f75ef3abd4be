//! Acknowledged writes read back, after a clean restart and after SIGKILL, and were synced.

use crate::failure::{Measured, completed, inconclusive, missing_key};
use crate::stress::StressRun;
use crate::syncs::Syncing;
use crate::{Outcome, Trial};

const EXAMPLES: usize = 3;

pub(crate) const NAME: &str = "write-durability";

/// What one binary did with its writes.
#[derive(Default)]
struct WriteResults<'a> {
    written: usize,
    last_written: usize,
    /// Of the writes made under load: before the stop, after the restart and after SIGKILL.
    lost: [&'a [String]; 3],
    lost_last: &'a [String],
}

impl<'a> WriteResults<'a> {
    fn of(stress: &'a StressRun) -> Measured<Self> {
        let (loaded, recovered) = (completed(&stress.loaded)?, completed(&stress.recovered)?);
        Ok(Self {
            written: loaded.load.written.len(),
            last_written: completed(&stress.killed)?.written.len(),
            lost: [&loaded.lost, &completed(&stress.restarted)?.lost, &recovered.lost],
            lost_last: &recovered.lost_last,
        })
    }

    /// Whether any write survived a clean restart.
    fn kept_any(&self) -> bool {
        self.lost[1].len() < self.written
    }
}

pub(super) fn measure(trial: &Trial<'_>) -> Measured<Outcome> {
    require_routes(trial)?;
    let stress = trial.stress()?;
    let results = WriteResults::of(stress)?;
    let stock = trial.stock_stress()?.and_then(|it| WriteResults::of(it).ok()).unwrap_or_default();
    let refusal = completed(&stress.loaded)?.load.traffic.writes.first_failure();
    if !results.kept_any() && !stock.kept_any() {
        let example = results.lost[1].first().map_or(refusal, String::as_str);
        return Err(inconclusive(
            format!("neither binary kept a write: {example}"),
            Some("check `api.write` and `api.fetch` in the profile"),
        ));
    }

    let killed = completed(&stress.killed)?;
    let stock_killed = trial.stock_stress()?.and_then(|stock| stock.killed.as_ref().ok());
    let mut faults = Vec::new();
    if results.written == 0 {
        faults.push(format!("it accepted no write: {refusal}"));
    } else {
        let usual = stock_killed.map(|it| &it.attempts);
        faults.extend(killed.attempts.excess_failures("writes after the restart", usual));
    }
    let stages = ["before the stop", "after the restart", "after SIGKILL"];
    let mut stages = stages.into_iter().zip(results.lost).zip(stock.lost);
    if let Some(((when, lost), _)) = stages.find(|((_, lost), usual)| lost.len() > usual.len()) {
        faults.extend(examples(when, lost));
    }
    // How many of its last writes a daemon that flushes late loses is a matter of timing.
    let is_held_to_last = stock.lost_last.is_empty();
    if is_held_to_last && faults.is_empty() {
        faults.extend(examples("after SIGKILL", results.lost_last));
    }

    let (syncing, unseen) = match killed.syncs.against(stock_killed.map(|it| &it.syncs)) {
        Syncing::AsStock => ("as-stock", None),
        Syncing::NotRequired => {
            ("not-required", Some("the stock binary does not sync each write either"))
        }
        Syncing::Unmeasured(why) => ("unmeasured", Some(why)),
        Syncing::Less(fault) => {
            faults.push(fault);
            ("late", None)
        }
    };

    let (kept, total) =
        (results.written - results.lost[1].len(), results.written + results.last_written);
    let survived = total - results.lost[2].len() - results.lost_last.len();
    let measured =
        format!("{kept} of {} after restart, {survived} of {total} after SIGKILL", results.written);
    let stock_lost = stock.lost[2].len() + stock.lost_last.len();
    let expected = match stock_lost {
        0 => "all".to_owned(),
        _ => format!("as the stock binary, which lost {stock_lost}"),
    };
    let excused = killed.attempts.excess_failures("writes after the restart", None);
    let excused = excused.filter(|_| faults.is_empty());
    let excused = excused.map(|what| format!("what the stock binary fails at too: {what}"));
    let lost_too = (survived < total && faults.is_empty())
        .then(|| format!("the writes that SIGKILL lost: the stock binary lost {stock_lost} too"));
    Ok(Outcome::of_faults(faults, measured)
        .expecting(expected)
        .not_covering(
            unseen
                .map(|why| format!("a power cut: {why}"))
                .into_iter()
                .chain(excused)
                .chain(lost_too),
        )
        .with_value("syncing", syncing)
        .with_value("written", total)
        .with_value("lost_at_restart", results.lost[1].len())
        .with_value("lost_at_kill", total - survived)
        .with_value("stock_lost_at_kill", stock_lost))
}

fn require_routes(trial: &Trial<'_>) -> Measured<()> {
    let api = &trial.profile().spec().api;
    let needs = [
        ("api.write", api.write.is_declared()),
        ("api.fetch", api.fetch.is_declared()),
        ("api.write.field", !api.write.field.is_whole_reply()),
    ];
    if let Some((key, _)) = needs.iter().find(|(_, is_given)| !is_given) {
        return Err(missing_key(key, NAME));
    }
    match api.fetch.fields.contains(&api.write.field) {
        true => Ok(()),
        false => Err(inconclusive("`api.write.field` is not among `api.fetch.fields`", None)),
    }
}

fn examples(when: &str, lost: &[String]) -> impl Iterator<Item = String> {
    lost.iter().take(EXAMPLES).map(move |what| format!("{when}, {what}"))
}
