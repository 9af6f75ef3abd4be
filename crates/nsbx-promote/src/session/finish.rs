//! Ending a cutover: writing its report, and clearing up.

use camino::Utf8PathBuf;
use jiff::Timestamp;
use nsbx_core::Error;
use nsbx_core::internal::shell;

use crate::journal::{Journal, Phase, unfinished};
use crate::plan::rollback_command;
use crate::session::{Clients, Session, spare_copies};
use crate::store::{Purpose, Swap, swap};
use crate::{Outcome, Report};

pub(crate) fn report(session: &Session, outcome: Outcome, undo_failure: Option<&Error>) -> Report {
    let journal = &session.journal;
    let is_swapped_back = |swap: &Swap| journal.phase >= Phase::Starting && !swap.is_swapped_in();
    Report {
        outcome,
        finished_at: Timestamp::now(),
        finished_by: session.actor.clone(),
        cause: journal.cause.clone(),
        undo_failure: undo_failure.map(Error::describe),
        instructions: instructions(session, outcome),
        downtime_ms: journal.downtime_ms,
        counts_before: journal.old_stats.as_ref().map(|old| old.counts.clone()),
        counts_after: session.last_stats.as_ref().map(|last| last.counts.clone()),
        data_restored: journal.is_repaired()
            || (outcome == Outcome::RolledBack && journal.data_swap.iter().any(is_swapped_back)),
        displaced: Vec::new(),
        cautions: journal.cautions.clone(),
        clients_paused: journal.clients != Clients::Flowing,
    }
}

fn instructions(Session { journal, profile, .. }: &Session, outcome: Outcome) -> Vec<String> {
    let folder = journal.folder();
    let (again, mut lines) = (rollback_command(folder.0, false), Vec::new());
    if journal.clients != Clients::Flowing {
        let resume = shell::line(&profile.spec().promote.resume);
        lines.push(format!("clients may still be paused: see why `{resume}` fails, and run it"));
    }
    if outcome == Outcome::Stuck {
        lines.extend([
            match journal.old_stats {
                Some(_) => format!("fix that fault, then run `{again}`"),
                None => {
                    "live did not answer before this either; `nsbx rollback --data` goes further"
                        .into()
                }
            },
            format!(
                "or go back by hand, with `{}`",
                shell::line(&["sh", folder.script().as_str()])
            ),
            format!("the store as live left it is in {}", folder.store()),
            format!("and as it was while live still ran, in {}", folder.store_before_stop()),
        ]);
    }
    lines
}

/// Clears up after an outcome has been committed, and adds the displaced stores to the report.
pub(crate) fn close(session: &mut Session, mut report: Report) -> Report {
    let (journal, is_stuck) = (&mut session.journal, report.outcome == Outcome::Stuck);
    let folder = journal.folder();
    // If live never answered there is no good state to return to, and the marker would only block
    // a rollback that goes further back.
    if !is_stuck || journal.old_stats.is_none() {
        unfinished::remove_marker(folder.0, session.nsbx.settings());
    }
    report.displaced = displaced_stores(journal, is_stuck);
    if report.data_restored && folder.store_after_failure().exists() {
        report.displaced.insert(0, folder.store_after_failure());
    }
    if let Err(error) = journal.commit(report.clone()) {
        session.warn(&format!("the record is incomplete: {}", error.describe()));
    } else if report.outcome == Outcome::Done
        && let Err(error) = spare_copies::remove(&session.journal, &report)
    {
        session.warn(&format!("the backup keeps a spare copy: {}", error.describe()));
    }
    report
}

/// Moves the stores that left service into the backup folder, and says where they are. Nothing is
/// moved for a stuck cutover, because the next undo needs them where they are.
fn displaced_stores(journal: &Journal, is_stuck: bool) -> Vec<Utf8PathBuf> {
    let Journal { plan, data_swap, repair_swap, phase, .. } = journal;
    let data_swap = data_swap.as_ref().filter(|_| *phase >= Phase::Starting);
    let swaps = [(Purpose::NewData, data_swap), (Purpose::Repair, repair_swap.as_ref())];
    let archive = |(purpose, swap): (_, Option<&Swap>)| match swap {
        _ if is_stuck => swap.map(|swap| swap.standby.clone()),
        Some(swap) => swap.archive(plan.backup.join(match purpose {
            Purpose::NewData if swap.is_swapped_in() => "store-replaced",
            Purpose::NewData => "store-rejected",
            Purpose::Repair => "store-displaced",
        })),
        None => {
            // This is at most a copy that never served. If it stays, it only takes up space.
            let leftover = swap::standby_path(&plan.data_dir, journal.folder(), purpose);
            let _ = nsbx_snapshot::remove_tree(&leftover);
            None
        }
    };
    swaps.into_iter().filter_map(archive).collect()
}
