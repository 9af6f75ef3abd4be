//! Starting, identifying, measuring and stopping a daemon.

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, SystemTime};

use super::subject::{COMMAND, HELD_BYTES};
use super::{Bench, judged};
use crate::base::{Error, ErrorKind, IoContext, Result, files, paths, wait};
use crate::supervise::{Fence, Launch, Process, ProcessTree, Resources, boot_id, unused_port};
use crate::workflows::doctor::Finding;

const LIMIT: Duration = Duration::from_secs(30);
/// An argument or a variable is the same only if such text survives.
const MARK: (&str, &str) = ("NSBX_SELF_TEST", "a b=é");
/// A start time is known only roughly.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub(super) fn check(bench: &Bench<'_>) -> Result<Vec<Finding>> {
    let (port, began) = (unused_port(|_| true)?, SystemTime::now());
    let args = [COMMAND, "serve", &port.to_string()];
    let launch = Launch::new(bench.nsbx, files::open_to_append(&bench.dir.join("log"))?).args(args);
    let daemon = start(bench, launch.envs([MARK, ("HOME", bench.dir.as_str())]))?;
    let ready = daemon.wait_until_ready(port, LIMIT, bench.root.reporter(), |_| Some(()));
    let tree = daemon.tree();
    let findings = port_owner(tree, port, ready.is_ok()).map(|owner| {
        vec![identity(bench, tree, &args, began), owner, open_files(bench, tree), memory(tree)]
    });
    let stopped = tree.stop(LIMIT)?;
    let stopping = judged(
        "stopping",
        "a daemon ends on its stop signal, and what it leaves is found",
        [
            (!stopped.killed, "the stop signal did not end a daemon"),
            (!tree.leader.is_alive(), "a daemon that has ended reads as alive"),
            (ends_an_orphan(bench)?, "a system program that a daemon left was not found"),
        ],
    );
    Ok(findings?.into_iter().chain([stopping]).collect())
}

fn start(bench: &Bench<'_>, launch: Launch) -> Result<crate::supervise::Daemon> {
    let launch = launch.current_dir(bench.dir).own_folder(bench.dir);
    launch.start(&Fence::off("the fence has a test of its own"))
}

fn identity(bench: &Bench<'_>, tree: &ProcessTree, args: &[&str], began: SystemTime) -> Finding {
    let (process, seen) = (tree.leader, tree.leader.invocation());
    let row = Process::table().into_iter().find(|row| row.process == process);
    let is_own_child =
        row.is_some_and(|it| it.parent == std::process::id() && it.session == process.pid);
    let file = process.executable().filter(|it| it.content.is_some()).map(|it| it.path);
    let has_mark = seen.env.get(MARK.0).is_some_and(|value| value == MARK.1);
    let lifetime = began - CLOCK_SLACK..SystemTime::now() + CLOCK_SLACK;
    judged(
        "process identity",
        "its start, parent, session, file, arguments and variables are read",
        [
            (is_own_child, "the process table lacks a daemon, or its parent and session"),
            (lifetime.contains(&process.started_at()), "a daemon's start time is wrong"),
            (file == Some(paths::resolve(bench.nsbx)), "the file that a daemon runs is not known"),
            (
                seen.words.get(1..).is_some_and(|words| words == args),
                "a daemon's arguments are misread",
            ),
            (has_mark, "a daemon's variables are misread"),
            (!boot_id().is_empty(), "this boot of the machine has no id"),
        ],
    )
}

fn port_owner(tree: &ProcessTree, port: u16, is_ready: bool) -> Result<Finding> {
    let strangers = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).at("listen on", "a port".into())?;
    let owned = Vec::from_iter(tree.listeners().iter().map(|address| address.port()));
    drop(strangers);
    Ok(judged(
        "port owner",
        "a daemon's port is seen to be its own, and another's is not",
        [
            (is_ready && owned.contains(&port), "a daemon is not seen to hold its port"),
            (owned.len() <= 1, "another process's port is taken for a daemon's"),
        ],
    ))
}

fn open_files(bench: &Bench<'_>, tree: &ProcessTree) -> Finding {
    const SUBJECT: &str = "open files";
    let judge = |held: Resources| {
        let checks = [
            (held.files.contains(&bench.dir.join("log")), "a file that a daemon holds is not seen"),
            (held.folders.contains(bench.dir), "a daemon's working folder is not seen"),
        ];
        judged(SUBJECT, "a daemon's log and working folder are seen", checks)
    };
    Resources::of(&[tree.leader]).map_or_else(|error| Finding::of_error(SUBJECT, &error), judge)
}

/// The program's own code and heap come on top of what it holds.
fn memory(tree: &ProcessTree) -> Finding {
    let measured = tree.peak_memory().unwrap_or(0);
    let text =
        format!("{} MiB measured, for a program that holds {}", measured >> 20, HELD_BYTES >> 20);
    judged("memory", &text, [((HELD_BYTES..HELD_BYTES * 3).contains(&measured), &text)])
}

fn ends_an_orphan(bench: &Bench<'_>) -> Result<bool> {
    let path = bench.dir.join("orphan");
    let launch = Launch::new("/bin/sh", files::open_to_append(&path)?);
    let daemon = start(bench, launch.args(["-c", "/usr/bin/env -i /bin/sleep 60 & echo $!"]))?;
    let shows_no_token = |it: &Process| it.invocation().words == ["/bin/sleep", "60"];
    let find = || {
        let pid = std::fs::read_to_string(&path).at("read", &path)?.trim().parse().ok();
        Ok(pid
            .and_then(Process::find)
            .filter(|it| shows_no_token(it) && !daemon.tree().is_running()))
    };
    let orphan = wait::until(LIMIT, find)?
        .ok_or_else(|| Error::new(ErrorKind::Boot, "the child of a shell was never seen"))?;
    daemon.tree().stop(Duration::ZERO)?;
    let has_ended = !orphan.is_alive();
    orphan.kill().map(|()| has_ended)
}
