//! `promote --rehearse`: what it finds, that live is spared, and that nothing is left.

use std::collections::BTreeSet;
use std::fs;

use camino::Utf8PathBuf;
use nsbx_core::supervise::Process;
use nsbx_standin::{LABEL, Verb};
use nsbx_tests::migration::{TIDY, tally, untidy};
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::{APPROVE, ONLY_FOR_LIVE, Paused, Production, World, standin};

pub(crate) const REHEARSE: [&str; 3] = ["promote", "next", "--rehearse"];

/// Every file in the home folder, apart from locks, marks of use and the stand-in launchd's own state.
fn files_of(world: &World) -> BTreeSet<Utf8PathBuf> {
    let walk = walkdir::WalkDir::new(world.home()).into_iter().filter_entry(|entry| {
        ![".standin-launchd", ".nsbx-locks", ".used"].iter().any(|name| entry.file_name() == *name)
    });
    let paths = walk.flatten().map(|entry| Utf8PathBuf::try_from(entry.into_path()).unwrap());
    paths.filter(|path| !path.ends_with(".nsbx-scratch")).collect()
}

/// The processes that have anything to do with a scratch folder of this world.
fn scratch_processes(world: &World) -> Vec<Process> {
    let scratch = world.root().join(".nsbx-scratch");
    let names_it = |process: &Process| {
        let seen = process.invocation();
        seen.words.iter().chain(seen.env.values()).any(|word| word.contains(scratch.as_str()))
    };
    Process::table().into_iter().map(|row| row.process).filter(names_it).collect()
}

/// Requires that once `work` and its watcher have ended, no file or process of theirs is left.
#[track_caller]
pub(crate) fn leaving_nothing<T>(world: &World, work: impl FnOnce() -> T) -> T {
    let (before, outcome) = (files_of(world), work());
    processes::wait_until("the rehearsal's processes to end", || {
        scratch_processes(world).is_empty()
    });
    let after = files_of(world);
    assert_eq!(Vec::from_iter(after.symmetric_difference(&before)), [""; 0]);
    outcome
}

/// The same, and live has the same process, files and job, and was given no order.
#[track_caller]
fn sparing_live<T>(prod: &Production, work: impl FnOnce() -> T) -> T {
    let state =
        || (prod.launchd.pid(), prod.live.fingerprint(), fs::read(prod.live.plist()).unwrap());
    let before = state();
    let outcome = leaving_nothing(&prod.world, work);
    assert!(state() == before, "live has changed");
    assert_eq!(prod.launchd.labels(), [LABEL]);
    let mut orders = prod.launchd.calls();
    orders.retain(|call| call.contains(LABEL) && !call.starts_with("print"));
    assert_eq!(orders, [""; 0]);
    outcome
}

/// Kills a rehearsal at each of its steps, or at every `stride`th, and returns their titles.
pub(crate) fn kill_at_steps(world: &World, stride: usize, check: impl Fn()) -> Vec<String> {
    let kill_at = |step| {
        let title = leaving_nothing(world, || {
            let paused = Paused::at(world, step, &REHEARSE)?;
            let title = paused.step.clone();
            paused.end_with(&[Signal::KILL]);
            Some(title)
        });
        check();
        title
    };
    (1..).step_by(stride).map_while(kill_at).collect()
}

fn paused_at(prod: &Production, title: &str) -> Paused {
    Paused::at(&prod.world, title, &REHEARSE).unwrap()
}

#[test]
fn the_cutover_and_its_rollback_run_under_launchd_and_their_downtime_is_reported() {
    let mut prod = Production::sound();
    let quirks = prod.world.folder("copies");
    prod.world.write("copies/next", "boot_ms=1500");
    let profile = prod.world.extend_profile(&format!(
        "launch.unset = ['STANDIN_IS_LIVE']\nlaunch.env.STANDIN_QUIRKS = {quirks:?}\nfence.allow_write = [{quirks:?}]\n\
         promote.pause = ['touch', '{0}/paused']\npromote.resume = ['touch', '{0}/resumed']",
        prod.world.home()
    ));
    prod.world.nsbx(&["up", "next", "--profile", profile.as_str()]).ok();
    prod.record_pass();

    let result = sparing_live(&prod, || prod.world.json(&REHEARSE));
    let (found, job) = (&result["rehearsal"], result["rehearsal"]["job"].as_str().unwrap());
    assert!(found["failure"].is_null() && result["plan"]["job"] == LABEL, "{result:#}");
    // The candidate cannot answer sooner, and only the time spent in nsbx is taken off.
    assert!(found["downtime_ms"].as_u64().unwrap() >= 1500, "{found:#}");
    assert!(found["rollback_downtime_ms"].is_u64(), "{found:#}");
    assert!(found["not_rehearsed"].to_string().contains("promote.pause"), "{found:#}");
    let calls = prod.launchd.calls();
    let count = |verb| calls.iter().filter(|it| it.starts_with(verb) && it.contains(job)).count();
    assert_eq!((count("bootstrap"), count("kickstart")), (3, 3));
    prod.world.nsbx(&["history"]).ok().never_says("next");
}

#[test]
fn it_has_the_gates_of_a_promote_and_cannot_be_approved() {
    let prod = Production::sound();
    prod.promote(&["--rehearse"]).exits(2).says(APPROVE);
    fs::remove_file(prod.world.sandbox_dir("next").join("validate.json")).unwrap();
    sparing_live(&prod, || prod.world.nsbx(&REHEARSE)).exits(3).says("no fresh PASS");
}

#[test]
fn a_live_whose_binary_was_moved_aside_for_another_is_refused_as_by_a_promote() {
    let prod = Production::bare(|live| live, |_| ());
    let binary = prod.live.binary();
    fs::rename(binary, binary.with_extension("old")).unwrap();
    fs::copy(standin().binary_of_edition("other"), binary).unwrap();
    let prod = prod.with(&standin().binary_of_edition("next"));
    sparing_live(&prod, || prod.world.nsbx(&REHEARSE))
        .exits(3)
        .says("is not the binary that is running");
}

#[test]
fn a_stop_that_launchd_cuts_short_gets_a_caution() {
    let mut prod =
        Production::bare(|live| live.faults(&["slow-stop"]).plist_key("ExitTimeOut", 1), |_| ());
    prod.world.extend_profile(&format!("{ONLY_FOR_LIVE}launch.stop_secs = 1"));
    let prod = prod.with(&standin().binary_of_edition("next"));
    prod.world.nsbx(&REHEARSE).ok().says("may have been killed unsaved");
}

#[test]
fn a_manager_that_will_not_start_the_job_again_is_found_out() {
    let prod = Production::sound();
    prod.launchd.fail_next(Verb::Bootstrap, 1, 125);
    sparing_live(&prod, || prod.world.nsbx(&REHEARSE)).exits(1).says("exited with 125");
    for (starts, expected) in
        [(1, "the cutover failed, and was undone"), (2, "the rollback failed")]
    {
        prod.launchd.pass_next(Verb::Bootstrap, starts);
        prod.launchd.fail_next(Verb::Bootstrap, 1, 125);
        let failed = sparing_live(&prod, || prod.world.nsbx(&REHEARSE));
        failed.exits(5).says(expected).says("exited with 125");
    }
}

#[test]
#[ignore = "slow: it strikes at every step"]
fn a_kill_at_any_step_leaves_nothing() {
    let prod = Production::sound();
    let killed_at = sparing_live(&prod, || {
        kill_at_steps(&prod.world, 1, || assert_eq!(prod.launchd.labels(), [LABEL]))
    });
    assert_eq!(killed_at.iter().filter(|title| *title == "verifying the copy").count(), 2);
    assert_eq!(killed_at.last().unwrap(), "removing the throwaway job");
}

#[test]
fn a_kill_while_the_copy_is_down_leaves_nothing() {
    let prod = Production::sound();
    sparing_live(&prod, || paused_at(&prod, "starting the copy").end_with(&[Signal::KILL]));
}

#[test]
fn an_interruption_leaves_nothing_and_nor_does_a_kill_of_the_watcher_too() {
    let prod = Production::sound();
    let interrupt = || paused_at(&prod, "verifying the copy").end_with(&[Signal::INT]);
    sparing_live(&prod, interrupt).exits(130);

    sparing_live(&prod, || {
        let paused = paused_at(&prod, "watching the copy");
        let is_watcher = |it: &Process| it.invocation().words.contains(&"watch-cutover".into());
        processes::end(scratch_processes(&prod.world).into_iter().find(is_watcher).unwrap());
        paused.end_with(&[Signal::KILL]);
        assert_eq!(prod.launchd.labels().len(), 2);
        prod.world.nsbx(&["doctor"]).ok().says("a killed command has left");
        prod.world.nsbx(&["list"]).ok().never_says("warning");
    });
}

#[test]
fn a_rehearsal_under_way_is_not_taken_for_a_cutover_of_live() {
    let prod = Production::sound();
    let paused = paused_at(&prod, "starting the copy");
    prod.world.nsbx(&["list"]).ok().never_says("warning");
    prod.world.nsbx(&["rollback"]).exits(3).says("no promote on record");
    prod.world.nsbx(&["gc"]).ok();
    paused.resume().ok();
}

#[test]
fn a_config_file_of_lives_that_is_edited_meanwhile_is_never_put_back() {
    let shared = World::new();
    let config = shared.write("daemon.conf", "before");
    let prod = Production::bare(
        |live| live,
        |live| {
            let mut keys: plist::Dictionary = plist::from_file(live.plist()).unwrap();
            let words = [live.binary().as_str(), "--config", config.as_str()];
            keys.insert("ProgramArguments".into(), Vec::from(words.map(Into::into)).into());
            plist::to_file_xml(live.plist(), &keys).unwrap();
        },
    );
    let prod = prod.with(&standin().binary_of_edition("next"));
    let paused = paused_at(&prod, "starting the copy");
    fs::write(&config, "a person's edit").unwrap();
    paused.resume().ok();
    assert_eq!(fs::read_to_string(&config).unwrap(), "a person's edit");
}

#[test]
#[ignore = "needs Landlock, or sandbox-exec"]
fn the_daemon_that_the_manager_starts_is_fenced() {
    let prod = Production::bare(|live| live, |_| ());
    let (store, daemon) = (prod.live.data_dir(), standin().binary_of_edition("next"));
    // Only the process that launchd starts has its mark, so a sandbox's boot is not refused.
    let script = format!(
        "#!/bin/sh\n[ -z \"$XPC_SERVICE_NAME\" ] || touch '{store}/harm' || exit 9\nexec '{daemon}'\n"
    );
    let candidate = prod.world.script("careless", &script);
    let prod = prod.with(&candidate);
    sparing_live(&prod, || prod.world.nsbx(&REHEARSE)).exits(5).says("/harm");
    prod.world.nsbx(&[&REHEARSE[..], &["--no-fence"]].concat()).ok();
    assert!(prod.live.data_dir().join("harm").exists());
}

#[test]
#[ignore = "slow: it validates and promotes several times"]
fn new_data_and_a_migration_are_rehearsed_and_reach_only_the_copy() {
    let prod = untidy().with(&standin().binary_of_edition("next"));
    let (id, before) = (prod.teach(), tally(&prod));
    let rehearse = |flag, step| {
        let args = [&REHEARSE[..], &[flag]].concat();
        sparing_live(&prod, || Paused::at(&prod.world, step, &args).unwrap().resume()).ok()
    };
    rehearse("--data", "swapping the data");
    prod.world.record_rehearsal("next", TIDY);
    rehearse("--migrate", "migrating a copy");
    assert!(!prod.has(&id) && tally(&prod) == before);
}

/// Live has a label of its own here, so that no real daemon can be mistaken for it.
#[test]
#[cfg(target_os = "macos")]
#[ignore = "needs real launchd, and a login at the desktop"]
fn it_runs_under_real_launchd() {
    use nsbx_tests::Run;

    struct Loaded<'a>(&'a World, String);
    impl Drop for Loaded<'_> {
        fn drop(&mut self) {
            self.0.program("/bin/launchctl").args(["bootout", &self.1]).run();
        }
    }
    let world = World::new();
    fs::remove_file(world.bin().join("launchctl")).unwrap();
    let label = format!("nsbx-test-{}", world.dir().file_name().unwrap());
    let live = world.live().plist_key("Label", label.as_str()).lay_out();
    let domain = format!("gui/{}", rustix::process::getuid().as_raw());
    world.program("/bin/launchctl").args(["bootstrap", &domain, live.plist().as_str()]).run().ok();
    let loaded = Loaded(&world, format!("{domain}/{label}"));
    world.program("/bin/launchctl").args(["kickstart", &loaded.1]).run().ok();
    processes::wait_until("live", || live.is_serving());

    world.nsbx(&["create", "next", "--binary", standin().binary_of_edition("next").as_str()]).ok();
    world.record_pass("next");
    let result = leaving_nothing(&world, || world.json(&REHEARSE));
    let job = format!("{domain}/{}", result["rehearsal"]["job"].as_str().unwrap());
    world.program("/bin/launchctl").args(["print", &job]).run().exits(113);
    assert!(live.get("/api/edition")["edition"] != "next");
}
