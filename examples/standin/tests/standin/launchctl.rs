//! The stand-in `launchctl`: its exit codes and its care of a job.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nsbx_standin::{LABEL, Launchd, Live, Verb, wait_for};
use rustix::process::{Pid, Signal, kill_process};

use crate::home::Home;

fn install(home: &Home) -> Launchd {
    Launchd::install(home.path(), home.path().join("bin"), env!("CARGO_BIN_EXE_standin-launchctl"))
}

fn code(launchd: &Launchd, arguments: &[&str]) -> i32 {
    launchd.launchctl(arguments).status.code().unwrap()
}

fn on_service(launchd: &Launchd, verb: &str) -> i32 {
    code(launchd, &[verb, &launchd.service()])
}

fn bootstrap(launchd: &Launchd, live: &Live) -> i32 {
    code(launchd, &["bootstrap", &launchd.domain(), live.plist().as_str()])
}

fn stdout(launchd: &Launchd, arguments: &[&str]) -> String {
    String::from_utf8(launchd.launchctl(arguments).stdout).unwrap()
}

#[test]
fn bootout_returns_before_the_job_is_gone() {
    let home = Home::new();
    let (live, launchd) = (home.live().lay_out(), install(&home));
    assert_eq!(on_service(&launchd, "print"), 113);
    assert_eq!(on_service(&launchd, "bootout"), 3);
    launchd.bootstrap(&live);
    let printed = stdout(&launchd, &["print", &launchd.service()]);
    assert!(printed.contains(&format!("\tpid = {}\n", launchd.pid().unwrap())));
    assert_eq!(launchd.calls(), [format!("print {}", launchd.service())]);

    launchd.delay_bootout(Duration::from_secs(600));
    assert_eq!(on_service(&launchd, "bootout"), 0);
    assert_eq!(on_service(&launchd, "bootout"), 36);
    assert_eq!(on_service(&launchd, "print"), 0);
    assert_eq!(bootstrap(&launchd, &live), 5);
    assert!(live.is_serving());

    launchd.clear_faults();
    wait_for("113", || (on_service(&launchd, "print") == 113).then_some(()));
    assert!(live.log().contains("stopped"));
    launchd.bootstrap(&live);
    drop(launchd);
    assert!(!live.is_serving());
}

#[test]
fn a_crashed_job_respawns_and_a_slow_one_is_killed() {
    let home = Home::new();
    let live = home.live().faults(&["slow-stop"]).plist_key("ThrottleInterval", 1);
    let (live, launchd) = (live.plist_key("ExitTimeOut", 1).lay_out(), install(&home));
    launchd.bootstrap(&live);
    let first = launchd.pid().unwrap();
    kill_process(Pid::from_raw(first.cast_signed()).unwrap(), Signal::KILL).unwrap();
    wait_for("a respawn", || launchd.pid().filter(|pid| *pid != first && live.is_serving()));

    launchd.bootout();
    assert!(!live.is_serving());
    assert!(!live.log().contains("stopped"));
}

#[test]
fn bootstrap_succeeds_without_running_anything() {
    let missing_program = vec![("Program", "/no/such/program".into())];
    let on_demand = vec![("KeepAlive", false.into()), ("RunAtLoad", plist::Value::from(false))];
    for keys in [missing_program, on_demand] {
        let home = Home::new();
        let live =
            keys.into_iter().fold(home.live(), |live, (key, value)| live.plist_key(key, value));
        let (live, launchd) = (live.lay_out(), install(&home));
        assert_eq!(bootstrap(&launchd, &live), 0);
        assert_eq!(on_service(&launchd, "print"), 0);
        assert_eq!(launchd.pid(), None);
    }
}

#[test]
fn each_refusal_has_its_code() {
    let home = Home::new();
    let (live, launchd) = (home.live().lay_out(), install(&home));

    launchd.set_domain_unavailable(true);
    assert_eq!(code(&launchd, &["print", &launchd.domain()]), 112);
    assert_eq!(bootstrap(&launchd, &live), 125);
    launchd.set_domain_unavailable(false);
    assert_eq!(code(&launchd, &["print", &launchd.domain()]), 0);

    launchd.set_disabled(true);
    let disabled = stdout(&launchd, &["print-disabled", &launchd.domain()]);
    assert!(disabled.contains(&format!("\"{LABEL}\" => disabled")));
    assert_eq!(bootstrap(&launchd, &live), 5);
    launchd.set_disabled(false);

    fs::write(live.plist(), "<plist").unwrap();
    assert_eq!(bootstrap(&launchd, &live), 5);
    fs::set_permissions(live.plist(), Permissions::from_mode(0o664)).unwrap();
    assert_eq!(bootstrap(&launchd, &live), 122);

    launchd.pass_next(Verb::Print, 1);
    launchd.fail_next(Verb::Print, 2, 125);
    assert_eq!([(); 4].map(|()| on_service(&launchd, "print")), [113, 125, 125, 113]);
}

#[test]
fn a_pending_spawn_waits_for_kickstart_which_leaves_a_running_job_alone() {
    let home = Home::new();
    let (live, launchd) = (home.live().lay_out(), install(&home));
    assert_eq!(on_service(&launchd, "kickstart"), 113);
    launchd.leave_spawns_pending();
    assert_eq!(bootstrap(&launchd, &live), 0);
    assert_eq!(launchd.pid(), None);
    assert_eq!(on_service(&launchd, "kickstart"), 0);
    let pid = wait_for("the job", || launchd.pid().filter(|_| live.is_serving()));
    assert_eq!(on_service(&launchd, "kickstart"), 0);
    assert_eq!(launchd.pid(), Some(pid));
}

#[test]
fn a_killing_kickstart_and_a_bootout_of_the_domain_are_forbidden() {
    let home = Home::new();
    let launchd = install(&home);
    assert_eq!(code(&launchd, &["kickstart", "-k", &launchd.service()]), 64);
    assert_eq!(code(&launchd, &["bootout", &launchd.domain()]), 64);
    assert_eq!(code(&launchd, &["bootout", &format!("{}/", launchd.domain())]), 64);
    assert_eq!(launchd.take_forbidden_calls().len(), 3);
}
