//! The stock binary can take over the files that the candidate leaves.

use nsbx_core::Counts;
use nsbx_core::items::{Comparison, Difference, Items};

use super::content;
use crate::failure::{Measured, Stage, catch, completed, inconclusive};
use crate::stress::{StressRun, TakenOver, Takeover};
use crate::{Outcome, Trial, expected, stores};

pub(crate) const NAME: &str = "rollback-prove";

/// The value that says why the stock binary cannot take over, if the user has accepted that.
pub(crate) const ONE_WAY: &str = "one_way";

/// How the candidate came to leave its files.
#[derive(Clone, Copy)]
enum Ending {
    CleanStop,
    Kill,
    Compaction,
}

impl Ending {
    fn words(self) -> &'static str {
        match self {
            Self::CleanStop => "a clean stop",
            Self::Kill => "SIGKILL",
            Self::Compaction => "`api.compact`",
        }
    }

    fn takeover(self, run: &StressRun) -> Option<&Stage<Takeover>> {
        let taken_over: &TakenOver = match self {
            Self::CleanStop => &run.stopped.as_ref().ok()?.taken_over,
            Self::Kill => &run.killed.as_ref().ok()?.taken_over,
            Self::Compaction => run.compacted.as_ref().ok()?,
        };
        taken_over.as_ref()
    }

    /// How many writes the binary that made the files could not read in them itself.
    fn own_losses(self, run: &StressRun) -> Option<usize> {
        match self {
            Self::CleanStop => run.restarted.as_ref().ok().map(|it| it.lost.len()),
            _ => run.recovered.as_ref().ok().map(|it| it.lost.len() + it.lost_last.len()),
        }
    }
}

pub(super) fn measure(trial: &Trial<'_>) -> Measured<Outcome> {
    let stress = trial.stress()?;
    let loaded = completed(&stress.loaded)?;
    completed(&stress.stopped)?;
    let floor = expected::counts(trial)?.highest(loaded.observation.counts()?);
    let mut faults = judge(trial, Ending::CleanStop, &floor)?;
    let (mut doubt, mut unseen, mut own_fault) = (None, Vec::new(), None);

    // A rollback often follows a crash, if the stock binary can come back from one at all.
    let stock_recovers = trial.stock_stress()?.is_some_and(|stock| stock.recovered.is_ok());
    if let (true, Ok(restarted), Ok(_)) =
        (stock_recovers && faults.is_empty(), &stress.restarted, &stress.killed)
    {
        faults = judge(trial, Ending::Kill, &floor.lowest(restarted.observation.counts()?))?;
    }
    match (&stress.recovered, &stress.compacted) {
        _ if !faults.is_empty() => {}
        _ if !trial.profile().spec().api.compact.is_declared() => {
            unseen
                .push("files that the candidate rewrites later: the profile has no `api.compact`");
        }
        (Err(_), _) => unseen.push("`api.compact`: the daemon did not come back from SIGKILL"),
        (Ok(recovered), Ok(_)) => {
            faults =
                judge(trial, Ending::Compaction, &floor.lowest(recovered.observation.counts()?))?;
        }
        (_, Err(failure)) if trial.control_stress()?.compacted.is_ok() => {
            own_fault = Some(format!("`api.compact` failed: {}", failure.message));
        }
        (_, Err(failure)) => {
            doubt = Some(format!("neither binary takes `api.compact`: {}", failure.message))
        }
    }

    let takeover = Ending::CleanStop.takeover(stress).and_then(|it| it.as_ref().ok());
    let counts = takeover.and_then(|it| it.observation.counts().ok());
    let refusal = [Ending::CleanStop, Ending::Kill, Ending::Compaction]
        .into_iter()
        .find_map(|ending| ending.takeover(stress)?.as_ref().err()?.last_words());
    let mut measured = match (refusal.filter(|_| !faults.is_empty()), counts) {
        (Some(words), _) => format!("stock says: {words}"),
        (None, Some(counts)) => format!("stock boots with {}", counts.since(&floor)),
        (None, None) => "stock does not serve it".to_owned(),
    };
    let one_way = faults.first().filter(|_| trial.accepted.covers_all(NAME));
    let one_way = one_way.map(|fault| refusal.unwrap_or(fault).to_owned());
    let mut accepted = Vec::new();
    if one_way.is_some() {
        (measured, accepted) =
            (format!("one-way, as accepted; {measured}"), std::mem::take(&mut faults));
    } else if !faults.is_empty() {
        faults.push(format!(
            "if the upgrade is meant to be one-way, `--accept {NAME}` lets it through"
        ));
    }
    faults.extend(own_fault);
    let traffic = &loaded.load.traffic;
    let is_untouched = traffic.writes.answered() + traffic.ticks.answered() == 0;
    if !takeover.and_then(|it| it.items.as_ref()).is_some_and(|items| items.gaps().is_empty()) {
        unseen.push("whether the stock binary reads every item that the candidate saved");
    }
    let outcome = Outcome::of_faults(faults, measured).with_evidence(accepted);
    Ok(one_way
        .into_iter()
        .fold(outcome, |outcome, why| outcome.with_value(ONE_WAY, why))
        .unless(is_untouched.then(|| {
            "the candidate took no write and no tick; check `api.write` in the profile".into()
        }))
        .unless(doubt)
        .expecting(format!("at least {floor}"))
        .not_covering(unseen)
        .with_value("floor", &floor)
        .with_value("stock_counts", counts))
}

/// What is wrong with the stock binary on the candidate's files.
fn judge(trial: &Trial<'_>, ending: Ending, floor: &Counts) -> Measured<Vec<String>> {
    let stress = trial.stress()?;
    let blame = |what: String| format!("with the stock binary after {}, {what}", ending.words());
    let Takeover { observation, lost, items } = match ending.takeover(stress) {
        None => return Err(inconclusive("stock was not tried", None)),
        Some(Ok(takeover)) => takeover,
        Some(Err(failure)) => {
            let Outcome { measured, evidence, .. } = failure.clone().outcome();
            return Ok([vec![blame(measured)], evidence].concat());
        }
    };
    let mut faults = Vec::from_iter(match catch(observation.counts())? {
        Ok(counts) if counts.reaches(floor) => None,
        Ok(counts) => Some(format!("there are {}", counts.since(floor))),
        Err(failure) => Some(failure.message),
    });
    faults.extend(observation.damaged_keystones(&expected::keystones(trial)?));
    if let Some((own, first)) =
        ending.own_losses(stress).zip(lost.first()).filter(|(own, _)| lost.len() > *own)
    {
        faults.push(format!(
            "{} of the candidate's writes cannot be read: {first}",
            lost.len() - own
        ));
    }
    if let (true, Some(own), Some(read)) = (faults.is_empty(), stress.items(), items) {
        faults.extend(misread(trial, ending, own, read)?.iter().map(ToString::to_string));
    }
    Ok(faults.into_iter().map(blame).collect())
}

/// How the stock binary's reading of the files differs from the candidate's `own`.
fn misread(
    trial: &Trial<'_>,
    ending: Ending,
    own: &Items,
    read: &Items,
) -> Measured<Vec<Difference>> {
    let mut comparison = Comparison::new(own, read).with_written(trial.stress()?.written());
    let found = |comparison: &Comparison<'_>| -> Measured<_> {
        let mut differences = stores::report(comparison, own)?.differences;
        // The stock binary cannot show a field that only the candidate has.
        let is_known = |field: &str| read.field_names().any(|name| name == field);
        differences.retain(|it| {
            !it.is_emptied || it.is_stable || it.field.as_deref().is_some_and(is_known)
        });
        differences.retain(|it| !content::is_accepted(trial, it));
        Ok(differences)
    };
    if found(&comparison)?.is_empty() {
        return Ok(Vec::new());
    }
    // How the two read the snapshot is for content-parity to judge.
    let stock = stores::stock(trial)?;
    comparison = comparison.with_control(stores::candidate(trial)?, stock);
    if let Some((run, usual)) = trial.stock_stress()?.and_then(|run| Some((run, run.items()?))) {
        comparison = comparison.with_control(stock, usual).with_written(run.written());
    }
    if found(&comparison)?.is_empty() {
        return Ok(Vec::new());
    }
    let control = trial.control_stress()?;
    let taken_over = ending.takeover(control).and_then(|it| it.as_ref().ok()?.items.as_ref());
    if let Some((before, after)) = control.items().zip(taken_over) {
        comparison = comparison.with_control(before, after).with_written(control.written());
    }
    found(&comparison)
}
