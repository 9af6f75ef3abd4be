//! The steps from switching the job until the new version is ready to start.

use std::time::Instant;

use nsbx_core::live::Live;
use nsbx_core::{Error, ErrorKind, Result};

use super::begin::plan_outdated;
use super::{Abort, ForwardRun, refused};
use crate::failure::Failure;
use crate::journal::{BackupFolder, Phase, rollback_script};
use crate::plan::Source;
use crate::service::{definition, install};
use crate::session::{Clients, Session, clients, stop};
use crate::store::{ConfigEdits, StoreStats, config, live_writes};

pub(super) fn switch_job(run: &mut ForwardRun) -> Result<(), Failure<Abort>> {
    back_up_config(run)?;
    let Session { journal, .. } = &run.session;
    rewrite_script(&run.session, &journal.config.plan_full_restore(journal.folder()))?;
    let Session { nsbx, profile, service, journal, .. } = &mut run.session;
    run.watcher.require_alive()?;
    if definition::read(&journal.plan.definition)? != run.inputs.edit.before {
        return Err(refused(plan_outdated()));
    }
    journal.enter(Phase::Switching)?;
    let plan = &journal.plan;
    definition::write(&plan.definition, run.inputs.edit.after.as_deref())?;
    service.reload()?;
    let named = Live::discover(profile, nsbx.settings())?.binary;
    if named != plan.to.path {
        let message = format!("something overrides {}: the job names {named}", plan.definition);
        return Err(Error::new(ErrorKind::Live, message).into());
    }
    Ok(())
}

fn back_up_config(run: &mut ForwardRun) -> Result<()> {
    let Session { live, profile, journal, processes, .. } = &mut run.session;
    let mut found = config::in_store(live, profile)?;
    found.extend(config::named_outside(live, processes.daemon_args.as_deref().unwrap_or_default()));
    found.extend(run.inputs.config.keys().cloned());
    journal.config.back_up(found, BackupFolder(&journal.plan.backup))
}

pub(super) fn rewrite_script(session: &Session, config: &ConfigEdits) -> Result<()> {
    let Session { nsbx, profile, service, journal, .. } = session;
    let fallback = install::destination(&journal.plan.from, profile, nsbx.settings());
    rollback_script::write(&journal.plan, &service.commands(), &fallback.path, config)
}

/// A pause waits for the requests under way, which a hung daemon never answers. That must not
/// prevent a rollback.
pub(super) fn pause_clients(session: &mut Session) -> Result<()> {
    match clients::pause(session) {
        Err(e) if session.journal.is_rollback() && !session.answers() => {
            session.warn(&e.describe())
        }
        paused => paused?,
    }
    Ok(())
}

pub(super) fn stop_live(run: &mut ForwardRun) -> Result<(), Failure<Abort>> {
    run.watcher.require_alive()?;
    // A profile may have a `resume` but no `pause`, and then no step has paused.
    if run.session.journal.clients == Clients::Flowing {
        pause_clients(&mut run.session)?;
    }
    run.measure_live()?;
    // This is the last chance to see an edit in place, because the stop may rewrite the files.
    if run.inputs.source.guarded_sandbox().is_some() && run.refresh_backup()? {
        run.require_no_live_writes()?;
    }
    run.session.journal.expected = expected_stats(run);
    run.session.journal.enter(Phase::Stopping)?;
    let (asked, grace) = (Instant::now(), run.session.live.stop_grace());
    stop::request(&mut run.session)?;
    stop::wait_until_gone(&mut run.session)?;
    if asked.elapsed() >= grace {
        run.session.caution(format!(
            "the outgoing version used up its {grace:?} to stop, so it may have been killed unsaved"
        ));
    }
    Ok(())
}

/// What the new version must hold once it answers.
fn expected_stats(run: &ForwardRun) -> Option<StoreStats> {
    let (journal, source) = (&run.session.journal, &run.inputs.source);
    let (trial, has_new_data) = (run.trial_stats.as_ref(), journal.data_swap.is_some());
    let old = journal.old_stats.as_ref().filter(|_| trial.is_some() || !has_new_data);
    let mut expected = match (old, source) {
        (Some(old), Source::Backup { parity, .. }) => old.minus(&parity.surplus),
        _ => old.or(trial)?.clone(),
    };
    if let Some(trial) = trial.filter(|_| has_new_data) {
        expected.counts = run.new_data_counts.as_ref().unwrap_or(&trial.counts).clone();
    }
    if let Some(trial) = trial.filter(|_| source.may_lose_writes()) {
        expected.counts = expected.counts.lowest(&trial.counts);
    }
    if journal.is_rollback() {
        // The reason for the rollback may be that the outgoing version serves a keystone wrongly.
        expected
            .keystones
            .retain(|id, old| trial.is_some_and(|t| t.keystones.get(id) == Some(old)));
    }
    Some(expected)
}

pub(super) fn finish_backup(run: &mut ForwardRun) -> Result<()> {
    run.changed_at_stop = run.refresh_backup()?;
    back_up_config(run)?;
    if run.session.journal.data_swap.is_none() {
        run.session.journal.stamp_at_start = run.session.stamp_store();
    }
    run.session.journal.enter(Phase::Starting)
}

pub(super) fn check_writes(run: &ForwardRun) -> Result<()> {
    match (run.inputs.source.guarded_sandbox(), &run.snapshot_scan) {
        (Some(sandbox), Some(scan)) if run.changed_at_stop => {
            live_writes::require_same_items(sandbox, scan, &run.session.journal.folder().store())
        }
        _ => Ok(()),
    }
}

/// The stamp is saved first, so that an undo can tell whether anything has run on the new data.
pub(super) fn swap_data(Session { journal, profile, service, .. }: &mut Session) -> Result<()> {
    let Some(swap) = journal.data_swap.clone() else { return Ok(()) };
    swap.add_non_data_files(profile)?;
    let stamp = Some(nsbx_snapshot::stamp(&swap.standby)?);
    (journal.stamp_at_start, journal.unwritten_stamp) = (stamp, stamp);
    journal.save()?;
    stop::require_gone(service.state()?, &journal.plan)?;
    swap.exchange()
}
