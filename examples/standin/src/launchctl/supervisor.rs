//! The detached process that does launchd's work for one loaded job.

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, setsid};

use super::state::{JobFiles, State};
use crate::job::Job;
use crate::wait::poll;

pub(super) const ARGUMENT: &str = "--supervise";

/// Starts a supervisor that inherits the job's lock, and waits until it has launched the job.
pub(super) fn spawn(label: &str, lock: File) -> io::Result<()> {
    let supervisor = Command::new(env::current_exe()?)
        .args([ARGUMENT, label])
        .stdin(lock)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    supervisor.stdout.expect("stdout is piped").read_exact(&mut [0])
}

pub(super) fn run(state: &State, label: &str) {
    setsid().expect("cannot leave the caller's session");
    let files = state.job(label);
    let job = plist::from_file(files.definition()).expect("cannot read the job");
    let mut supervisor = Supervisor { state, files, job, child: None, launched: None };
    let starts_itself = supervisor.job.run_at_load || supervisor.job.keeps_alive();
    if starts_itself && !state.script().spawn_is_pending {
        supervisor.launch();
    }
    let _ = writeln!(io::stdout());
    supervisor.keep_until_unwanted();
    supervisor.stop();
}

struct Supervisor<'a> {
    state: &'a State,
    files: JobFiles,
    job: Job,
    child: Option<Child>,
    launched: Option<Instant>,
}

impl Supervisor<'_> {
    /// A program that cannot run counts as one that exits at once.
    fn launch(&mut self) {
        let command = self.job.command(&self.state.home);
        self.child = command.and_then(|mut command| command.process_group(0).spawn()).ok();
        self.launched = Some(Instant::now());
        self.files.set_runs(self.files.runs() + 1);
        self.files.set_pid(self.child.as_ref().map(Child::id));
    }

    /// Like launchd, sends SIGTERM to what is left of the job's group when its first process ends,
    /// and then takes no more notice of it.
    fn has_ended(&mut self) -> bool {
        if let Some(child) = self.child.take_if(|child| !matches!(child.try_wait(), Ok(None))) {
            self.files.set_pid(None);
            if !self.job.abandon_process_group {
                let _ = kill_process_group(Pid::from_child(&child), Signal::TERM);
            }
        }
        self.child.is_none()
    }

    fn keep_until_unwanted(&mut self) {
        poll(Duration::MAX, || {
            if !self.files.is_wanted() {
                return Some(());
            }
            let is_due = self.job.keeps_alive()
                && self.launched.is_some_and(|last| last.elapsed() >= self.job.throttle());
            if self.has_ended() && (self.files.take_launch_request() || is_due) {
                self.launch();
            }
            None
        });
    }

    fn stop(&mut self) {
        let asked = Instant::now();
        poll(Duration::MAX, || {
            (asked.elapsed() >= self.state.script().bootout_delay).then_some(())
        });
        for (signal, limit) in [(Signal::TERM, self.job.grace()), (Signal::KILL, Duration::MAX)] {
            if let Some(child) = &self.child {
                let _ = kill_process(Pid::from_child(child), signal);
                poll(limit, || self.has_ended().then_some(()));
            }
        }
    }
}
