//! The detached process that undoes a cutover, or removes a rehearsal's job, if nsbx dies.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read};
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, thread};

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::files::{IoContext, Lock, Record};
use nsbx_core::supervise::{Process, ProcessTree, detach, poll_until};
use nsbx_core::{Error, ErrorKind, Nsbx, Result, files};
use serde::{Deserialize, Serialize};

use crate::journal::{BackupFolder, BackupRoot, this_process};
use crate::session::{Session, finish};
use crate::{Report, undo};

const READY_LIMIT: Duration = Duration::from_secs(60);
/// How long a `launchctl` or `systemctl` that outlived nsbx may take to end.
const LAST_COMMAND_LIMIT: Duration = Duration::from_secs(10);
const SWEEPS: u32 = 10;
const BETWEEN_SWEEPS: Duration = Duration::from_secs(1);
const NAME: &str = "the watcher";

/// How to start the watcher: a program that calls [`watch`].
///
/// It is given a backup folder as its last argument, and runs in a session of its own, so neither
/// a closed terminal nor a signal to the caller's process group reaches it.
#[derive(Clone, Debug)]
pub struct Watcher {
    program: Utf8PathBuf,
    args: Vec<OsString>,
}

/// `watcher.json`, which the watcher writes once it is able to take the cutover over.
#[derive(Serialize, Deserialize)]
struct WatcherReady {
    process: ProcessTree,
}

impl Record for WatcherReady {
    const FORMAT: u32 = 1;
}

/// This stands in a rehearsal's folder where a cutover's has its journal.
#[derive(Serialize, Deserialize)]
struct Rehearsing {
    nsbx_process: ProcessTree,
}

impl Record for Rehearsing {
    const FORMAT: u32 = 1;
}

impl Rehearsing {
    fn path(folder: &Utf8Path) -> Utf8PathBuf {
        folder.join("rehearsing.json")
    }
}

pub(crate) fn recorded_process(folder: BackupFolder<'_>) -> Option<ProcessTree> {
    WatcherReady::read(&folder.watcher()).ok().map(|ready| ready.process)
}

impl Watcher {
    /// The hidden command of the `nsbx` binary at `program`.
    pub fn nsbx(program: impl Into<Utf8PathBuf>) -> Self {
        Self::new(program, ["watch-cutover"])
    }

    /// A program of your own, with the arguments that lead it to [`watch`].
    pub fn new(
        program: impl Into<Utf8PathBuf>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self { program: program.into(), args: args.into_iter().map(Into::into).collect() }
    }

    /// Starts one watcher for all of a rehearsal, whose scratch folder is `folder`.
    pub(crate) fn spawn_for_rehearsal(
        &self,
        nsbx: &Nsbx,
        folder: &Utf8Path,
    ) -> Result<RunningWatcher> {
        Rehearsing { nsbx_process: this_process()? }.write_unsynced(&Rehearsing::path(folder))?;
        self.spawn(nsbx, folder)
    }

    /// Starts the watcher, and waits until it has read the journal and found the service manager.
    pub(crate) fn spawn(&self, nsbx: &Nsbx, folder: &Utf8Path) -> Result<RunningWatcher> {
        let (settings, log_path) = (nsbx.settings(), BackupFolder(folder).watcher_log());
        let log = files::open_to_append(&log_path)?;
        let (input, watcher_pipe) = io::pipe().at("run", &self.program)?;
        let child = detach(&mut Command::new(&self.program))
            .args(&self.args)
            .arg(folder)
            .env_clear()
            .envs(settings.vars())
            .env("NSBX_ROOT", &settings.root)
            .env("NSBX_BOOT_TIMEOUT_SECS", settings.boot_timeout.as_secs_f64().to_string())
            .env("NSBX_WATCH_SECS", settings.watch.as_secs_f64().to_string())
            .current_dir(folder)
            .stdin(input)
            .stdout(log.try_clone().at("open", &log_path)?)
            .stderr(log)
            .spawn()
            .at("start the watcher", &self.program)?;

        let (pid, process) = (child.id(), Process::find(child.id()));
        let running = RunningWatcher { child: Some(child), process, watcher_pipe, log: log_path };
        let ready = poll_until(READY_LIMIT, || {
            running.require_alive()?;
            Ok(recorded_process(BackupFolder(folder)).filter(|ready| ready.leader.pid == pid))
        })?;
        if ready.is_none() {
            let error = running.failure("did not become ready");
            running.kill();
            return Err(error);
        }
        Ok(running)
    }
}

/// If this is dropped, as in a panic, the pipe closes and the watcher undoes the cutover.
pub(crate) struct RunningWatcher {
    /// This is `None` in a handle that is only shared.
    child: Option<Child>,
    process: Option<Process>,
    watcher_pipe: PipeWriter,
    log: Utf8PathBuf,
}

impl RunningWatcher {
    pub(crate) fn pipe(&self) -> Result<PipeWriter> {
        self.watcher_pipe.try_clone().at("reach the watcher of", &self.log)
    }

    /// A handle through which the watcher cannot be killed.
    pub(crate) fn shared(&self) -> Result<Self> {
        Ok(Self {
            child: None,
            process: self.process,
            watcher_pipe: self.pipe()?,
            log: self.log.clone(),
        })
    }

    pub(crate) fn require_alive(&self) -> Result<()> {
        match self.process.is_some_and(Process::is_alive) {
            true => Ok(()),
            false => Err(self.failure("has ended")),
        }
    }

    /// Call this with the lock held, so that the watcher cannot have begun anything.
    pub(crate) fn kill(mut self) {
        if let Some(child) = &mut self.child {
            // These fail only if it has already ended.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    fn failure(&self, what: &str) -> Error {
        Error::new(ErrorKind::Io, format!("the watcher {what}, so live may not be stopped"))
            .with_output(fs::read_to_string(&self.log).unwrap_or_default())
            .with_hint(format!("its log is {}", self.log))
    }
}

/// Waits for the process that started the watcher, and undoes whatever that left unfinished.
///
/// `folder` is the program's last argument, and `watcher_pipe` is its standard input. Returns
/// `None` if there was nothing to undo.
pub fn watch(
    nsbx: &Nsbx,
    folder: &Utf8Path,
    mut watcher_pipe: impl Read + Send + 'static,
) -> Result<Option<Report>> {
    let nsbx = nsbx.uninterruptible();
    let rehearsing = Rehearsing::read_if_present(&Rehearsing::path(folder))?;
    let nsbx_process = match &rehearsing {
        Some(rehearsing) => rehearsing.nsbx_process.clone(),
        None => Session::load(&nsbx, folder, None)?.journal.nsbx_process,
    };
    WatcherReady { process: this_process()? }.write_unsynced(&BackupFolder(folder).watcher())?;

    // The pipe closes once nsbx and every command that it started have ended.
    let reader = thread::spawn(move || io::copy(&mut watcher_pipe, &mut io::sink()));
    poll_until(Duration::MAX, || {
        Ok((reader.is_finished() || !nsbx_process.is_running()).then_some(()))
    })?;
    poll_until(LAST_COMMAND_LIMIT, || Ok(reader.is_finished().then_some(())))?;
    if rehearsing.is_some() {
        // Another command may be sweeping it, or the manager may be out of reach for a moment.
        for _ in 0..SWEEPS {
            nsbx.sweep();
            poll_until(BETWEEN_SWEEPS, || Ok((!folder.exists()).then_some(())))?;
        }
        return Ok(None);
    }

    let backups = BackupRoot::containing(folder);
    let _lock = Lock::take(&backups.lock_path(), "live", nsbx.reporter())?;
    backups.name_lock_holder(NAME);
    // A trial may have left a daemon running on a copy of the store.
    nsbx.sweep();
    let mut session = Session::load(&nsbx, folder, None)?;
    if let Some(report) = session.journal.report.clone() {
        finish::close(&mut session, report);
        return Ok(None);
    }
    NAME.clone_into(&mut session.actor);
    Ok(Some(undo::run(&mut session, None)))
}
