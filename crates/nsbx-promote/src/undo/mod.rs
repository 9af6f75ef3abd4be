//! Putting the old version back, from whatever state live is found in.

mod damage;
pub(crate) mod restore;
mod store_choice;

use std::time::Duration;

use nsbx_core::supervise::Process;
use nsbx_core::{Error, Result, files};

use self::store_choice::Version;
use crate::failure::Failure;
use crate::journal::Phase;
use crate::plan::{Action, Undo, rollback_command, steps};
use crate::process::{RunningJob, running_job};
use crate::session::{Clients, Session, clients, finish, start, stop};
use crate::store::StoreStats;
use crate::{Binary, Outcome, Report};

/// How long the job may have no process. launchd waits ten seconds before it restarts a job.
const SPAWN_LIMIT: Duration = Duration::from_secs(15);
/// The old version gets this many boot timeouts, because there is nothing else to fall back on.
const BOOT_TIMEOUTS: u32 = 3;
/// This is added to the time after which the manager would have killed a job that it was stopping.
const REFUSED_STOP_MARGIN: Duration = Duration::from_secs(1);
/// A job may have no stop timeout, and the request may never have reached it.
const LONGEST_REFUSED_STOP: Duration = Duration::from_secs(600);

/// An undo goes over its steps once, or twice after some failures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First,
    /// This attempt examines even a store whose files look untouched, and restores more config.
    Thorough,
}

/// Whether a second attempt might cure the failure of the first.
#[derive(Default)]
enum Retry {
    MayHelp,
    #[default]
    Useless,
}

fn retryable(error: impl Into<Error>) -> Failure<Retry> {
    Failure(Retry::MayHelp, error.into())
}

/// Ends the cutover with the old version serving, or reports why it could not.
pub(crate) fn run(session: &mut Session, cause: Option<String>) -> Report {
    session.nsbx = session.nsbx.uninterruptible();
    let cause = session.journal.cause.take().or(cause);
    let cause = cause.unwrap_or_else(|| "nsbx died before it had finished".into());
    session.warn(&format!("going back: {cause}"));
    (session.journal.cause, session.journal.report) = (Some(cause), None);
    // If this fails, the journal on disk still leads to an undo.
    let _ = session.journal.save();

    let ended = match run_attempt(session, Attempt::First) {
        Err(Failure(Retry::MayHelp, _)) if session.journal.may_have_run_new_version() => {
            run_attempt(session, Attempt::Thorough)
        }
        ended => ended,
    };
    if ended.is_err() && !session.journal.was_unattended {
        // Any later change to the config files is a person's repair, and must stay.
        let _ = session.journal.config.record_unedited(&session.live, &session.profile);
    }
    clients::resume(session);
    let report = match ended {
        Ok(outcome) => finish::report(session, outcome, None),
        Err(Failure(_, error)) => finish::report(session, Outcome::Stuck, Some(&error)),
    };
    // Closing moves folders that another undo would need, so the outcome must be durable first.
    if let Err(error) = session.journal.commit(report.clone()) {
        session.warn(&format!("the record stays open: {}", error.describe()));
        return report;
    }
    finish::close(session, report)
}

fn run_attempt(session: &mut Session, attempt: Attempt) -> Result<Outcome, Failure<Retry>> {
    let steps = steps::of_undo(&session.journal, &session.service.commands(), &session.profile);
    if steps.is_empty() {
        return Ok(Outcome::Abandoned);
    }
    // Someone may have corrected the job's port, key or arguments.
    let reread = session.live.reread(&session.profile, session.nsbx.settings());
    if let Some(live) = reread.ok().filter(|live| session.journal.belongs_to(live)) {
        session.live = live;
    }
    let (old, mut running, mut answers) = (restore::old_binary(session)?, None, (None, None));
    let is_up = attempt == Attempt::First && is_old_version_up(session);
    for step in steps {
        let Some(Action::Undo(action)) = step.action else { continue };
        if is_up && matches!(action, Undo::Stop | Undo::CopyStore | Undo::ChooseStore | Undo::Start)
        {
            continue;
        }
        session.announce(&step.title)?;
        match action {
            Undo::Stop if !stop_unless_untouched(session)? => return Ok(Outcome::Abandoned),
            Undo::Stop => {}
            Undo::CopyStore => store_choice::copy_if_changed(session),
            Undo::ChooseStore => match store_choice::choose_with_config(session, &old, attempt)? {
                Version::Old => {}
                Version::New => return stay_on_new_version(session).map_err(retryable),
            },
            Undo::RestoreDefinition => restore::job_definition(session, &old)?,
            Undo::Start => {
                // Once the old version has had clients, these answers say nothing about the store.
                answers = (session.journal.first_answer.take(), session.journal.last_answer.take());
                let _ = session.journal.save();
                start::request(session)?;
            }
            Undo::Verify => {
                let verified = verify_old_version(session, &old);
                if matches!(verified, Err(Failure(Retry::MayHelp, _)))
                    && !session.startup.has_listened
                {
                    (session.journal.first_answer, session.journal.last_answer) = answers.clone();
                }
                running = Some(verified?);
            }
            Undo::Resume => clients::resume(session),
            // By now clients may delete, so the only requirement is that it stays up.
            Undo::Watch => running
                .iter()
                .try_for_each(|job| start::watch(session, job, None))
                .map_err(Error::from)?,
        }
    }
    Ok(Outcome::RolledBack)
}

/// Whether an earlier undo, or a person, has started something other than the new version. A
/// restart of that would only cost another boot.
fn is_old_version_up(session: &mut Session) -> bool {
    let Some(main) = session.main_process() else { return false };
    let processes = session.track(|job| job.refresh([main]));
    let (journal, new) = (&session.journal, &session.journal.plan.to.path);
    let is_new = |process: &Process| {
        let variable = process.invocation().env.remove(&session.profile.spec().live.binary_var);
        variable.is_some_and(|named| named == *new)
            || process.executable().is_some_and(|image| image.path == files::resolve(new))
    };
    let is_old = if *new == journal.plan.from.path {
        journal.is_store_chosen
    } else {
        session.binary_on_disk().is_some_and(|named| named != *new) && !processes.iter().any(is_new)
    };
    is_old
        && !journal.is_old_process_running()
        && session.processes.asked_to_stop != Some(main)
        && (!running_job::has_edits_since(&session.live.job, main) || session.answers())
}

/// Returns false if the old process is still there, and no request to stop has reached it.
fn stop_unless_untouched(session: &mut Session) -> Result<bool> {
    if session.journal.phase == Phase::Switching && session.journal.is_old_process_running() {
        return Ok(false);
    }
    if let Err(error) = clients::pause(session) {
        session.warn(&error.describe());
    }
    if session.journal.may_have_run_new_version() {
        record_last_answer(session);
    }
    let was_unwritten = store_choice::has_unwritten_files(session);
    if let Err(refused) = stop::request(session) {
        // A request that seemed to fail may have worked, and only waiting can show that.
        let limit = session.live.stop_grace().min(LONGEST_REFUSED_STOP) + REFUSED_STOP_MARGIN;
        if stop::wait_at_most(session, limit).is_err() {
            return if session.journal.is_old_process_running() { Ok(false) } else { Err(refused) };
        }
    } else {
        stop::wait_until_gone(session)?;
    }
    // A stop may rewrite the files although no client has written.
    session.journal.stamp_at_stop = session.stamp_store();
    session.journal.unwritten_stamp = session.journal.stamp_at_stop.filter(|_| was_unwritten);
    session.journal.is_store_chosen = false;
    let _ = session.journal.save();
    Ok(true)
}

fn record_last_answer(session: &mut Session) {
    let stats = session.main_process().and_then(|_| session.quick_stats().ok());
    let is_stale =
        session.journal.was_unattended && session.journal.stamp_at_stop != session.stamp_store();
    let journal = &mut session.journal;
    if stats.is_some() || is_stale {
        journal.may_have_taken_writes |= journal.clients != Clients::Paused;
        journal.last_answer = stats.map(|last| journal.answer(last));
    }
}

fn stay_on_new_version(session: &mut Session) -> Result<Outcome> {
    session.nsbx.reporter().step("undo: starting the new version again")?;
    let served = start::request(session).and_then(|()| {
        let (running, _) = wait_patiently(session)?;
        clients::resume(session);
        Ok(start::watch(session, &running, None)?)
    });
    served.inspect_err(|_| session.journal.has_new_version_failed = true)?;
    let back = rollback_command(&session.journal.plan.backup, true);
    session.caution(format!(
        "the new version stays, since the old one cannot read all that it has written; `{back}` goes back without that"
    ));
    Ok(Outcome::Done)
}

fn wait_patiently(session: &mut Session) -> Result<(RunningJob, StoreStats)> {
    let limit = session.nsbx.settings().boot_timeout * BOOT_TIMEOUTS;
    Ok(start::wait_for_answer(session, SPAWN_LIMIT, limit)?)
}

/// Lower counts are only reported, because clients may have deleted and the store has been
/// examined.
fn verify_old_version(session: &mut Session, old: &Binary) -> Result<RunningJob, Failure<Retry>> {
    let (running, found) = match wait_patiently(session) {
        // Another attempt would stop a daemon that is still booting.
        Err(error) if session.startup.main.is_some_and(Process::is_alive) => {
            let message = "the old version is left running, and may yet answer";
            return Err(Error::new(error.kind(), message).caused_by(error).into());
        }
        answered => answered.map_err(retryable)?,
    };
    let journal = &session.journal;
    running.require_switched(&journal.plan.to, old).map_err(retryable)?;
    if let Some(before) = &journal.old_stats
        && journal.may_have_run_new_version()
        && !journal.is_new_data_in()
        && let Err(doubt) =
            found.require_intact(before).and(session.require_not_merged(&found, before))
    {
        let compare = restore::compare_commands(journal.folder());
        session.caution(format!(
            "{doubt}. That is no proof of damage, so the store stays. To compare with the backup: `{compare}`"
        ));
    }
    Ok(running)
}
