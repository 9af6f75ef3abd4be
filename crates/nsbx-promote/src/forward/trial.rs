//! The trial step: running the trial, and deciding whether the cutover goes on.

use std::time::{Duration, Instant};

use nsbx_core::internal::both_while;
use nsbx_core::{Client, Counts, ErrorKind, Reason, Result};

use super::trial_boots::{Trial, TrialFault};
use super::{Abort, ForwardRun, refused};
use crate::failure::Failure;
use crate::plan::refusal_for;
use crate::session::Session;
use crate::store::{ReadParity, stats};

const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
/// Counts that move at all are sampled for at least this long.
const SHORTEST_SAMPLING: Duration = Duration::from_secs(1);
/// The pause after a sample is this many times as long as the sample took, to spare a slow daemon.
const PAUSE_FACTOR: u32 = 4;

/// Live's counts are sampled during the trial, to learn how fast its clients delete.
pub(super) fn try_binaries(run: &mut ForwardRun) -> Result<(), Failure<Abort>> {
    let Session { live, profile, service, journal, .. } = &run.session;
    if let Some(running) = &run.running {
        // The sandbox remembers live's job, which a throwaway one is not.
        let sandbox = run.inputs.source.sandbox().filter(|_| !run.session.is_rehearsal());
        running.require_job_on_disk(live, sandbox, profile, &**service).map_err(refused)?;
    }
    let (client, began) = (run.running.as_ref().map(|_| live.client(profile)), Instant::now());
    let sample = |is_needed: &dyn Fn() -> bool| {
        client.map(|client| sample_counts(&client, is_needed)).unwrap_or_default()
    };
    let (samples, scans) = both_while(sample, || Trial::run(run));
    run.falls_per_sec = stats::falls_per_sec(&samples, began.elapsed());
    let (old, new) = match scans {
        Ok(scans) => scans,
        Err(Failure(_, error)) if error.kind() == ErrorKind::Cancelled => return Err(error.into()),
        Err(Failure(fault, error))
            if journal.is_rollback() && !stops_rollback(fault, is_fair(run)) =>
        {
            run.session.caution(format!("the trial proved nothing: {}", error.describe()));
            return Ok(());
        }
        Err(Failure(TrialFault::NoBoot, error))
            if journal.is_rollback() && journal.data_swap.is_none() =>
        {
            let hint = "if the upgrade was one-way, --data goes back to the store of that time";
            return Err(refused(refusal_for(Reason::Trial, error.with_hint(hint))));
        }
        Err(Failure(_, error)) => return Err(refused(refusal_for(Reason::Trial, error))),
    };
    let has_list = run.session.profile.spec().api.list.is_declared();
    if let Some(gap) = new.items.iter().flat_map(|items| items.gaps()).next().filter(|_| has_list) {
        run.session.caution(format!("the trial did not read every item: {gap}"));
    }
    let journal = &mut run.session.journal;
    match (&journal.data_swap, old) {
        (Some(_), _) => journal.new_data_scan = Some(new.clone()),
        (None, Some(old)) => journal.parity = ReadParity::of(&old, &new),
        (None, None) => {}
    }
    run.trial_stats = Some(new.stats);
    Ok(())
}

/// Only evidence against its binary may stop a rollback.
fn stops_rollback(fault: TrialFault, is_fair_boot: bool) -> bool {
    fault == TrialFault::Rejected || (fault == TrialFault::NoBoot && is_fair_boot)
}

/// A failed boot proves nothing if the copy read config outside the store that is not yet put back,
/// or if the daemon needs a copy that its own backup command has made, or a sandbox to call.
fn is_fair(ForwardRun { session, inputs, .. }: &ForwardRun) -> bool {
    !session.profile.uses_link()
        && inputs.config.keys().all(|file| file.starts_with(&session.live.data_dir))
        && (session.journal.data_swap.is_none() || session.profile.spec().store.backup.is_empty())
}

fn sample_counts(client: &Client, is_needed: &dyn Fn() -> bool) -> Vec<Counts> {
    let (began, mut samples) = (Instant::now(), Vec::new());
    while is_needed() || (samples.len() > 1 && began.elapsed() < SHORTEST_SAMPLING) {
        let asked = Instant::now();
        samples.extend(client.counts().ok().filter(|counts| samples.last() != Some(counts)));
        std::thread::sleep(
            (asked.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, SHORTEST_SAMPLING),
        );
    }
    samples
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_evidence_against_its_binary_stops_a_rollback() {
        let stops = |fault| [true, false].map(|is_fair| stops_rollback(fault, is_fair));
        assert_eq!(stops(TrialFault::Rejected), [true, true]);
        assert_eq!(stops(TrialFault::NoBoot), [true, false]);
        assert_eq!(stops(TrialFault::Inconclusive), [false, false]);
    }
}
