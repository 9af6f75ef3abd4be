//! `nsbx_core::supervise`, as another program would use it.

#![allow(clippy::unwrap_used, reason = "test helpers")]

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use nsbx_core::supervise::{
    Daemon, Fence, FenceRules, Launch, NotReady, Process, ProcessTree, poll_until, unused_port,
};
use nsbx_core::{Error, Event, Observer, Reporter};

const LONG: Duration = Duration::from_secs(60);

/// Ends the daemon even if the test fails.
struct Running(Daemon);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.tree().stop(Duration::ZERO).unwrap();
    }
}

fn shell(script: &str) -> Launch {
    Launch::new("/bin/sh", tempfile::tempfile().unwrap()).args(["-c", script])
}

fn start(script: &str) -> Running {
    Running(shell(script).start(&Fence::off("a test")).unwrap())
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    assert!(poll_until(LONG, || Ok(holds().then_some(()))).unwrap().is_some());
}

#[test]
fn each_way_of_not_becoming_ready_has_its_own_value() {
    struct Impatient;
    impl Observer for Impatient {
        fn event(&self, _: &Event<'_>) {}
        fn cancelled(&self) -> bool {
            true
        }
    }
    let why = |script, port, limit, reporter: &Reporter| {
        start(script).0.wait_until_ready(port, limit, reporter, |_| Some(())).unwrap_err()
    };
    let (free, patient) = (unused_port(|_| true).unwrap(), Reporter::default());
    let stranger = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let taken = stranger.local_addr().unwrap().port();

    let exited = why("exit 7", free, LONG, &patient);
    assert!(matches!(exited, NotReady::Exited(Some(s)) if s.code() == Some(7)), "{exited:?}");
    assert_eq!(why("sleep 600", free, Duration::ZERO, &patient), NotReady::TimedOut);
    assert_eq!(why("sleep 600", taken, LONG, &patient), NotReady::PortTaken);
    assert_eq!(why("exit 1", taken, LONG, &patient), NotReady::PortTaken);
    assert_eq!(
        why("sleep 600", free, LONG, &Reporter::new(Arc::new(Impatient))),
        NotReady::Cancelled
    );
}

#[test]
fn a_stored_tree_finds_and_stops_a_worker_whose_leader_has_died() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().to_str().unwrap();
    // With no variables, it is as a program of macOS's own always appears.
    let launch =
        shell("exec env -i /bin/sh -c 'sleep 600 & exit'").current_dir(dir).own_folder(dir);
    let daemon = Running(launch.start(&Fence::off("a test")).unwrap());
    let stored = serde_json::to_string(daemon.0.tree()).unwrap();
    let tree: ProcessTree = serde_json::from_str(&stored).unwrap();
    eventually(|| !tree.is_running() && tree.members().len() == 1);

    let worker = tree.members()[0];
    assert!(!tree.stop(LONG).unwrap().killed);
    assert!(!worker.is_alive());
}

#[test]
fn a_daemon_that_ignores_sigterm_is_killed_after_the_grace() {
    let daemon = start("trap '' TERM; sleep 600 & wait");
    eventually(|| daemon.0.tree().members().len() == 2);
    assert!(daemon.0.tree().stop(Duration::from_millis(50)).unwrap().killed);
    assert!(daemon.0.tree().members().is_empty());
}

#[test]
fn a_daemon_that_cannot_be_recorded_never_runs() {
    let dir = tempfile::tempdir().unwrap();
    let (mark, mut leader) = (dir.path().join("ran"), None);
    let launch = shell(r#": > "$MARK""#).envs([("MARK", &mark)]);
    let started = launch.start_after(&Fence::off("a test"), |tree| {
        leader = Some(tree.leader);
        Err(Error::refusal("the disk is full", "free some space"))
    });
    assert_eq!(started.unwrap_err().to_string(), "the disk is full");
    eventually(|| !leader.is_some_and(Process::is_alive));
    assert!(leader.is_some() && !mark.exists());
}

#[test]
#[ignore = "needs Landlock, or sandbox-exec"]
fn a_fence_denies_only_the_paths_that_it_is_given_however_they_are_written() {
    let dir = tempfile::tempdir().unwrap();
    let [free, precious] = ["free", "precious"].map(|name| dir.path().join(name));
    let to_root = "../".repeat(std::env::current_dir().unwrap().components().count());
    let absolute = precious.to_str().unwrap();
    for (denied, expected) in
        [(None, "x"), (Some(absolute.to_owned()), ""), (Some(to_root + absolute), "")]
    {
        [&free, &precious].iter().for_each(|file| std::fs::write(file, "").unwrap());
        let mut rules = FenceRules::default();
        rules.paths.extend(denied.clone().map(Into::into));
        let launch = shell(r#"printf x > "$FREE"; printf x > "$PRECIOUS""#);
        let launch = launch.envs([("FREE", &free), ("PRECIOUS", &precious)]);
        let daemon = Running(launch.start(&Fence::new(rules)).unwrap());
        eventually(|| !daemon.0.tree().is_running());
        let written = [&free, &precious].map(|file| std::fs::read_to_string(file).unwrap());
        assert_eq!(written, ["x", expected], "{denied:?}");
    }
}

/// The kernel keeps 15 bytes of a name, which here ends in half of a character.
#[test]
fn a_process_with_any_name_is_identified_and_measured() {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join(") 1 (:éééééé");
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    let launch = Launch::new(program, tempfile::tempfile().unwrap());
    // It waits to open a pipe that nobody writes, so it is the tree's only member.
    let script = r#"mkfifo "$1" && : > "$1.made" && read -r _ < "$1""#;
    let pipe = dir.path().join("pipe").display().to_string();
    let daemon =
        Running(launch.args(["-c", script, "", &pipe]).start(&Fence::off("a test")).unwrap());
    eventually(|| dir.path().join("pipe.made").exists());

    let tree = daemon.0.tree();
    assert_eq!(tree.members(), [tree.leader]);
    assert_eq!(tree.leader.invocation().words[1..], ["-c", script, "", &pipe]);
    assert!(tree.peak_memory().is_some_and(|bytes| bytes > 0));
}
