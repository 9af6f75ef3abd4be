//! Running `launchctl` or `systemctl`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::PipeWriter;
use std::process::{Command, Stdio};
use std::time::Duration;

use camino::Utf8PathBuf;
use nsbx_core::files::IoContext;
use nsbx_core::internal::{QUESTION_LIMIT, shell};
use nsbx_core::supervise::{CommandOutput, run_with_limit};
use nsbx_core::{Error, ErrorKind, Reason, Result, Settings};

/// Only a manager that hangs, or a `bootout` that waits for the job, takes this long.
const CONTROL_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct ManagerCli {
    name: &'static str,
    program: Utf8PathBuf,
    vars: BTreeMap<OsString, OsString>,
    watcher_pipe: Option<PipeWriter>,
}

/// A command that has ended, with its command line for messages.
pub(crate) struct ManagerReply {
    pub(crate) line: String,
    pub(crate) finished: CommandOutput,
}

impl ManagerCli {
    pub(super) fn find(
        name: &'static str,
        settings: &Settings,
        watcher_pipe: Option<PipeWriter>,
    ) -> Result<Self> {
        let program = settings.find_program(name).ok_or_else(|| {
            Error::refusal(format!("there is no {name} on PATH"), "correct PATH, or `live.manager`")
                .because(Reason::Job)
        })?;
        Ok(Self { name, program, vars: settings.vars().clone(), watcher_pipe })
    }

    pub(super) fn line(&self, args: &[&str]) -> String {
        shell::line(&[&[self.name], args].concat())
    }

    /// Runs a command that changes nothing.
    pub(super) fn query(&self, args: &[&str]) -> Result<ManagerReply> {
        self.run(args, Stdio::null(), QUESTION_LIMIT)
    }

    /// Runs a command that changes the job.
    pub(super) fn control(&self, args: &[&str]) -> Result<ManagerReply> {
        self.control_within(args, CONTROL_LIMIT)
    }

    pub(super) fn control_within(&self, args: &[&str], limit: Duration) -> Result<ManagerReply> {
        let pipe = self.watcher_pipe.as_ref().map(PipeWriter::try_clone).transpose();
        let input = pipe.at("run", &self.program)?.map_or(Stdio::null(), Stdio::from);
        self.run(args, input, limit)
    }

    fn run(&self, args: &[&str], input: Stdio, limit: Duration) -> Result<ManagerReply> {
        let mut command = Command::new(&self.program);
        command.args(args).env_clear().envs(&self.vars).stdin(input);
        Ok(ManagerReply { line: self.line(args), finished: run_with_limit(&mut command, limit)? })
    }
}

impl ManagerReply {
    pub(super) fn failure(&self) -> Error {
        let how = self.finished.failure().unwrap_or_default();
        Error::new(ErrorKind::Live, format!("`{}` {how}{}", self.line, self.finished.first_line()))
    }

    /// Returns the standard output.
    pub(crate) fn require_success(self) -> Result<String> {
        if self.finished.code() == Some(0) { Ok(self.finished.stdout) } else { Err(self.failure()) }
    }
}
