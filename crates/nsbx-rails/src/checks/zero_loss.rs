//! The candidate boots with all of the data, and keeps it under load.

use std::time::Duration;

use nsbx_core::Counts;

use crate::failure::{Measured, completed};
use crate::load::{Load, Tally, Traffic};
use crate::observation::increase;
use crate::stress::{Loaded, StressRun};
use crate::{Outcome, Trial, expected};

/// Two loads do not meet the same machine, so only writes this much slower are remarked on.
const SLOW_WRITE_RATIO: u32 = 5;
const SLOW_WRITE_FLOOR: Duration = Duration::from_millis(50);

pub(super) fn measure(trial: &Trial<'_>) -> Measured<Outcome> {
    let stress = trial.stress()?;
    let loaded @ Loaded { load, .. } = completed(&stress.loaded)?;
    let floor = expected::counts(trial)?;
    let (booted, last) = (stress.booted.counts()?, loaded.observation.counts()?);
    let lowest = booted.lowest(last).lowest(load.lowest.as_ref().unwrap_or(last));

    let mut faults = Vec::new();
    if !booted.reaches(&floor) {
        faults.push(format!("it booted with {}", booted.since(&floor)));
    } else if !lowest.reaches(&floor) {
        faults.push(format!("under load it fell to {}", lowest.since(&floor)));
    }
    let stock = trial.stock_stress()?;
    faults.extend(stock.and_then(|stock| hidden_by_writes(stress, stock)));
    let stock_load = stock.and_then(|stock| stock.loaded.as_ref().ok()).map(|it| &it.load);
    let stock = stock_load.map(|it| &it.traffic);
    faults.extend(failed_requests(&load.traffic, stock));

    let Traffic { ticks, reads, writes, samples } = &load.traffic;
    let has_tick = trial.profile().spec().api.tick.is_declared();
    let ticking = match has_tick {
        true => format!("{} ticks", ticks.answered()),
        false => "no ticks (the profile has none)".to_owned(),
    };
    let measured = format!(
        "lowest {lowest}; {ticking}, {} reads, {} writes",
        reads.answered(),
        writes.answered()
    );
    let doubt = (has_tick.then(|| no_tick(ticks, stock)).flatten())
        .or(unanswered("read", reads))
        .or(unanswered("count", samples));
    let baseline = trial.baseline_counts()?;
    let deleted = (!floor.reaches(baseline) && trial.migration.get().is_none()).then(|| {
        format!(
            "what the sandbox has lost since the snapshot, which is taken for your own edits: {}",
            floor.since(baseline)
        )
    });
    Ok(Outcome::of_faults(faults, measured)
        .not_covering(deleted.into_iter().chain(stock_load.and_then(|it| slow_writes(load, it))))
        .unless(doubt)
        .expecting(format!("at least {floor}"))
        .with_value("floor", &floor)
        .with_value("booted", booted)
        .with_value("lowest", &lowest)
        .with_value("ticks", ticks.answered())
        .with_value("reads", reads.answered())
        .with_value("writes", writes.answered())
        .with_value("samples", samples.answered()))
}

fn slow_writes(load: &Load, stock: &Load) -> Option<String> {
    let is_slow = load.write_time > stock.write_time * SLOW_WRITE_RATIO + SLOW_WRITE_FLOOR;
    let (own, usual) = (load.write_time.as_millis(), stock.write_time.as_millis());
    (is_slow && !stock.written.is_empty()).then(|| {
        format!("the speed of writes, which no rail judges: {own} ms each, and stock's {usual} ms")
    })
}

/// A count that rose by one for each of the stock binary's writes must do so for the candidate's.
fn hidden_by_writes(candidate: &StressRun, stock: &StressRun) -> Option<String> {
    let ((rise, writes), (stock_rise, stock_writes)) = (rise(candidate)?, rise(stock)?);
    let follows_writes = |name| stock_writes > 0 && stock_rise.get(name) == Some(stock_writes);
    let (name, rise) = rise.iter().find(|(name, rise)| follows_writes(*name) && *rise < writes)?;
    Some(format!("it took {writes} writes, but {name} rose by only {rise}"))
}

/// How the counts rose under load, and the number of writes that could be read back.
fn rise(stress: &StressRun) -> Option<(Counts, u64)> {
    let Loaded { load, lost, observation, .. } = stress.loaded.as_ref().ok()?;
    let rise = increase(stress.booted.counts().ok()?, observation.counts().ok()?);
    Some((rise, (load.written.len() - lost.len()) as u64))
}

fn failed_requests(traffic: &Traffic, stock: Option<&Traffic>) -> Vec<String> {
    let fault =
        |noun: &str, of: fn(&Traffic) -> &Tally| of(traffic).excess_failures(noun, stock.map(of));
    let faults = [
        // With no tick at all there was no load to speak of, which is a doubt and not a fault.
        fault("ticks", |traffic| &traffic.ticks).filter(|_| traffic.ticks.answered() > 0),
        fault("reads", |traffic| &traffic.reads),
        fault("writes", |traffic| &traffic.writes),
        fault("counts", |traffic| &traffic.samples),
    ];
    faults.into_iter().flatten().collect()
}

fn no_tick(ticks: &Tally, stock: Option<&Traffic>) -> Option<String> {
    let advice = match stock.is_some_and(|stock| stock.ticks.answered() > 0) {
        true => "the stock binary does tick",
        false => "check `api.tick` in the profile",
    };
    unanswered("tick", ticks).map(|doubt| format!("{doubt}; {advice}"))
}

fn unanswered(noun: &str, tally: &Tally) -> Option<String> {
    (tally.answered() == 0).then(|| format!("no {noun} succeeded: {}", tally.first_failure()))
}
