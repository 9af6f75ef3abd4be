//! Running `launchctl` or `systemctl`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::PipeWriter;
use std::time::Duration;

use camino::Utf8PathBuf;
use nsbx_core::internal::{IoContext, detach, refusal, shell, wait};
use nsbx_core::{Error, ErrorKind, Result, Settings};

/// Only a manager that hangs takes this long; some versions of `bootout` wait for the job.
const LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Tool {
    name: &'static str,
    program: Utf8PathBuf,
    vars: BTreeMap<OsString, OsString>,
    lifeline: Option<PipeWriter>,
}

pub(super) struct Ran {
    line: String,
    /// A command that was killed has none.
    pub(super) code: Option<i32>,
    pub(super) output: String,
}

impl Tool {
    pub(super) fn find(
        name: &'static str,
        settings: &Settings,
        lifeline: Option<PipeWriter>,
    ) -> Result<Self> {
        let program = settings.tools().find(name).ok_or_else(|| {
            refusal(format!("there is no {name} on PATH"), "correct PATH, or `live.manager`")
        })?;
        Ok(Self { name, program, vars: settings.vars().clone(), lifeline })
    }

    pub(super) fn line(&self, args: &[&str]) -> String {
        shell::line(&[&[self.name], args].concat())
    }

    /// The command is out of the terminal's reach, so a second Ctrl-C cannot break an undo.
    pub(super) fn run(&self, args: &[&str]) -> Result<Ran> {
        let program = &self.program;
        let command = duct::cmd(program.as_std_path(), args).full_env(&self.vars).unchecked();
        let command = match &self.lifeline {
            Some(lifeline) => command.stdin_file(lifeline.try_clone().at("run", program)?),
            None => command.stdin_null(),
        };
        let command = command.stderr_to_stdout().stdout_capture().before_spawn(|command| {
            detach(command);
            Ok(())
        });
        let child = command.start().at("run", program)?;
        if wait::until(LIMIT, || child.try_wait().at("wait for", program))?.is_none() {
            child.kill().at("end", program)?;
        }
        let ended = child.wait().at("wait for", program)?;
        Ok(Ran {
            line: self.line(args),
            code: ended.status.code(),
            output: String::from_utf8_lossy(&ended.stdout).into_owned(),
        })
    }
}

impl Ran {
    pub(super) fn failure(&self) -> Error {
        let how = self.code.map_or("was killed".into(), |code| format!("exited with {code}"));
        let said = self.output.lines().next().map(|line| format!(": {line}")).unwrap_or_default();
        Error::new(ErrorKind::Live, format!("`{}` {how}{said}", self.line))
    }

    pub(super) fn require_success(self) -> Result<Self> {
        if self.code == Some(0) { Ok(self) } else { Err(self.failure()) }
    }
}
