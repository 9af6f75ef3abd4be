//! Halting a daemon or a command that runs while the disk fills, before live's writes can fail.

use std::io::Write;
use std::thread;
use std::time::Duration;

use camino::Utf8Path;

use crate::base::{Result, StateRoot, files};
use crate::live::Reserve;
use crate::live::reserve::MARGIN;
use crate::sandbox::DaemonDir;
use crate::supervise::{Fence, Launch, Process, ProcessTree};

/// The variable that holds the folder of the sandbox for which a command or a build was started.
pub(super) const STARTED_FOR: &str = "NSBX_STARTED_FOR";

/// Bytes a second. The next look comes before a writer this fast could reach the reserve.
const FASTEST_WRITER: u64 = 4 << 30;
const SHORTEST_SLEEP: Duration = Duration::from_millis(2);
const SLEEP_WHILE_PAUSED: Duration = Duration::from_millis(100);

/// What is done to the processes when the reserve is reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    /// They lose nothing, and go on once there is room.
    Pause,
    /// Someone is waiting for them, and would otherwise wait for ever.
    Kill,
}

/// Halts `tree` whenever `room`, which counts bytes up to its argument, gives 0. `announce` is told
/// each time whether it is halted. This returns when the tree has ended.
pub(super) fn watch(
    tree: &ProcessTree,
    halt: Halt,
    room: impl Fn(u64) -> Result<u64>,
    announce: impl Fn(bool),
) -> Result<()> {
    while tree.is_running() {
        let left = room(FASTEST_WRITER)?;
        if left > 0 {
            let time_to_fill = Duration::from_secs_f64(left as f64 / FASTEST_WRITER as f64);
            thread::sleep(time_to_fill.max(SHORTEST_SLEEP));
            continue;
        }
        tree.pause()?;
        announce(true);
        if halt == Halt::Kill {
            return tree.stop(Duration::ZERO).map(drop);
        }
        while tree.is_running() && room(MARGIN)? < MARGIN {
            thread::sleep(SLEEP_WHILE_PAUSED);
        }
        announce(false);
        tree.resume()?;
    }
    Ok(())
}

/// The work of the process that [`start`] starts.
pub(crate) fn watch_sandbox(root: &StateRoot, dir: &Utf8Path, store: &Utf8Path) -> Result<()> {
    // It is the one process of nsbx's that is there between commands.
    Fence::keep_parts(root.path().to_string());
    watch_daemon(&Reserve::new(root, store), &DaemonDir::new(dir.to_owned()), Halt::Pause)
}

/// Watches the daemon of `dir` until it ends, and marks the folder while it is halted.
pub(super) fn watch_daemon(reserve: &Reserve, dir: &DaemonDir, halt: Halt) -> Result<()> {
    let Some(tree) = dir.record()?.tree else { return Ok(()) };
    // An earlier watcher may have been killed while the daemon was paused.
    if dir.is_halted() {
        files::remove(&dir.halt_mark())?;
        tree.resume()?;
    }
    watch(
        &tree,
        halt,
        |most| reserve.room(dir.path(), most),
        |is_halted| {
            // A failure here must not keep the daemon from being halted or resumed.
            for command in commands_of(dir) {
                let _ = if is_halted { command.pause() } else { command.resume() };
            }
            let _ = mark(dir, is_halted);
        },
    )
}

/// The commands and builds that were started for the sandbox, which may have outlived their nsbx.
fn commands_of(dir: &DaemonDir) -> Vec<ProcessTree> {
    let processes = Process::table().into_iter().map(|row| row.process);
    let is_ours =
        |it: &Process| it.invocation().env.get(STARTED_FOR).is_some_and(|path| path == dir.path());
    processes.filter(is_ours).map(ProcessTree::led_by).collect()
}

fn mark(dir: &DaemonDir, is_halted: bool) -> Result<()> {
    if !is_halted {
        return files::remove(&dir.halt_mark());
    }
    files::open_to_append(&dir.halt_mark())?;
    let line = b"nsbx: halted, because the disk is down to the space that is kept for live\n";
    drop(dir.open_log()?.0.write_all(line));
    Ok(())
}

/// Starts to watch the daemon of `dir`. A sandbox's outlives this process, so its watcher is a process
/// too, if the settings name a program for that.
pub(super) fn start(
    root: &StateRoot,
    reserve: &Reserve,
    dir: &DaemonDir,
    halt: Halt,
) -> Result<()> {
    let settings = root.settings();
    let Some(program) = settings.nsbx_program.as_ref().filter(|_| halt == Halt::Pause) else {
        let (reserve, dir) = (reserve.clone(), dir.clone());
        thread::spawn(move || watch_daemon(&reserve, &dir, halt));
        return Ok(());
    };
    let chosen = settings.disk_reserve_mb.map(|mb| ("NSBX_DISK_RESERVE_MB", mb.to_string()));
    let launch = Launch::new(program, dir.open_log()?.0)
        .args(["watch-disk", dir.path().as_str(), reserve.store().as_str()])
        .envs([("HOME", settings.home().as_str()), ("NSBX_ROOT", root.path().as_str())])
        .envs(chosen)
        .current_dir("/");
    let record = |tree: &ProcessTree| dir.update(|record| record.watcher = Some(tree.clone()));
    launch.start_after(&Fence::off("it signals the daemon"), record).map(drop)
}
