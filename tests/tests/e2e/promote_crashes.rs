//! A fault at every step of a cutover and of its undo, in turn.

use nsbx_tests::processes::{self, Signal};
use nsbx_tests::{APPROVE, Paused, Production, migration, repository, standin};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The step fails, as at Ctrl-C.
    Failure,
    /// SIGKILL to nsbx's process group.
    Kill,
    /// The same, with the watcher dead too.
    KillBoth,
}

/// Strikes at each step from `first` on, until `command` runs to its end. Returns the number of
/// steps, after each of which `is_whole` must hold.
fn strike_each_step(
    prod: &Production,
    fault: Fault,
    command: &[&str],
    first: usize,
    mut is_whole: impl FnMut() -> bool,
) -> usize {
    let args = [command, &[APPROVE]].concat();
    for number in first.. {
        // The first step comes before the journal, so there is nothing yet to undo.
        let has_begun = number > 1;
        if fault == Fault::Failure {
            let outcome = prod.world.nsbx_with_fault("cancel", number, &args);
            if !outcome.mentions("fault at:") {
                return number - first;
            }
            outcome.exits(if has_begun { 5 } else { 130 });
        } else {
            let Some(paused) = Paused::at(&prod.world, number, &args) else {
                return number - first;
            };
            if has_begun && fault == Fault::KillBoth {
                processes::kill(prod.watcher().unwrap());
            }
            paused.end_with(&[Signal::KILL]);
            if has_begun && fault == Fault::KillBoth {
                prod.world.nsbx(&["list"]).ok().says("is unfinished");
                prod.rollback(&[]).ok();
            } else if has_begun {
                prod.wait_for_watcher();
                assert_eq!(prod.last_record().1["report"]["finished_by"], "the watcher");
            }
        }
        assert!(is_whole(), "after {fault:?} at step {number}: {}", prod.last_record().1);
        prod.world.nsbx(&["list"]).ok().never_says("warning");
        let beside = prod.live.data_dir().parent().unwrap().read_dir_utf8().unwrap();
        assert!(!beside.flatten().any(|entry| entry.file_name().starts_with("engram.")));
    }
    unreachable!()
}

#[track_caller]
fn assert_documented(scenario: &str, steps: usize) {
    let docs = std::fs::read_to_string(repository().join("docs/recovery.md")).unwrap();
    let row = format!("| {scenario} | {steps} |");
    assert!(docs.contains(&row), "docs/recovery.md lacks {row}");
}

fn promote(fault: Fault) {
    let prod = Production::sound();
    let mut written = vec![prod.live.write("before")];
    let steps = strike_each_step(&prod, fault, &["promote", "next"], 1, || {
        prod.assert_old_version();
        written.push(prod.live.write("between two attempts"));
        written.iter().all(|id| prod.has(id))
    });
    assert_ne!(prod.running(), prod.live.binary());
    assert_documented("`promote`", steps);
}

fn promote_data(fault: Fault) {
    let prod = Production::sound();
    let (taught, counts) = (prod.teach(), prod.live.counts());
    let steps = strike_each_step(&prod, fault, &["promote", "next", "--data"], 1, || {
        prod.assert_old_version();
        prod.live.counts() == counts && !prod.has(&taught)
    });
    assert!(prod.has(&taught));
    assert_documented("`promote --data`", steps);
}

/// The earlier steps are those of any promote.
fn promote_migration(fault: Fault) {
    let prod = migration::untidy().with(&standin().binary_of_edition("next"));
    prod.world.record_rehearsal("next", migration::TIDY);
    let command = ["promote", "next", "--migrate"];
    let first = prod.step_number(&command, "migrating a copy");
    let mut written = vec![prod.live.write("before")];
    let steps = strike_each_step(&prod, fault, &command, first, || {
        prod.assert_old_version();
        written.push(prod.live.write("between two attempts"));
        migration::tally(&prod) == [3, 2, 0] && written.iter().all(|id| prod.has(id))
    });
    assert_eq!(migration::tally(&prod), [0, 0, 3]);
    assert_documented("`promote --migrate`, from the migration on", steps);
}

fn rollback(fault: Fault) {
    let prod = Production::sound();
    prod.promote(&[]).ok();
    let (promoted, today) = (prod.running(), prod.live.write("today"));
    let is_whole = || prod.running() == promoted && prod.has(&today);
    let steps = strike_each_step(&prod, fault, &["rollback", "--data"], 1, is_whole);
    prod.assert_old_version();
    assert_documented("`rollback --data`", steps);
}

/// The candidate destroys the store, so the undo has the most to do.
fn undo(fault: Fault, flags: &[&str], scenario: &str) {
    let prod = Production::faulty("saves-over-store");
    let (command, counts) = ([&["promote", "next"], flags].concat(), prod.live.counts());
    let after_verifying = prod.step_number(&command, "verifying live") + 1;
    let steps = strike_each_step(&prod, fault, &command, after_verifying, || {
        prod.assert_old_version();
        prod.live.counts() == counts
    });
    assert_documented(scenario, steps);
}

fn undo_of_damage(fault: Fault) {
    undo(fault, &[], "the undo of a damaged store");
}

fn undo_of_data(fault: Fault) {
    undo(fault, &["--data"], "the undo of `--data`");
}

macro_rules! at_every_step_of {
    ($($scenario:ident,)*) => {$(
        mod $scenario {
            use super::Fault;

            #[test]
            #[ignore = "slow: it strikes at every step"]
            fn survives_a_failure() {
                super::$scenario(Fault::Failure);
            }

            #[test]
            #[ignore = "slow: it strikes at every step"]
            fn survives_a_kill() {
                super::$scenario(Fault::Kill);
            }

            #[test]
            #[ignore = "slow: it strikes at every step"]
            fn is_finished_by_rollback_if_the_watcher_dies_too() {
                super::$scenario(Fault::KillBoth);
            }
        }
    )*};
}

at_every_step_of! {
    promote,
    promote_data,
    promote_migration,
    rollback,
    undo_of_damage,
    undo_of_data,
}

#[test]
fn a_closed_terminal_does_not_leave_live_down() {
    let prod = Production::sound();
    let paused = prod.promote_paused_at("starting live", &[]);
    assert!(!prod.live.is_serving());
    paused.end_with(&[Signal::HUP]);
    prod.wait_for_watcher();
    prod.assert_old_version();
}

#[test]
fn live_is_not_stopped_without_a_watcher() {
    let prod = Production::sound();
    let (paused, pid) = (prod.promote_paused_at("stopping live", &[]), prod.launchd.pid());
    processes::kill(prod.watcher().unwrap());
    paused.resume().exits(5).says("the watcher has ended");
    prod.assert_old_version();
    assert_eq!(prod.launchd.pid(), pid);
}
