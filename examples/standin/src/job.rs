//! The keys of a launchd plist that the stand-ins understand.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

/// What launchd gives a job that sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
const DEFAULT_THROTTLE_SECS: u64 = 10;
const DEFAULT_GRACE_SECS: u64 = 5;
const LONGEST_GRACE_SECS: u64 = 60;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Job {
    pub(crate) label: String,
    pub(crate) disabled: bool,
    pub(crate) run_at_load: bool,
    pub(crate) abandon_process_group: bool,
    keep_alive: Option<plist::Value>,
    throttle_interval: Option<u64>,
    exit_time_out: Option<u64>,
    program: Option<String>,
    program_arguments: Vec<String>,
    environment_variables: BTreeMap<String, String>,
    working_directory: Option<Utf8PathBuf>,
    standard_out_path: Option<Utf8PathBuf>,
    standard_error_path: Option<Utf8PathBuf>,
}

impl Job {
    /// A dictionary of conditions is taken as "always".
    pub(crate) fn keeps_alive(&self) -> bool {
        self.keep_alive.as_ref().is_some_and(|value| value.as_boolean() != Some(false))
    }

    /// The least time from one launch to the next.
    pub(crate) fn throttle(&self) -> Duration {
        Duration::from_secs(self.throttle_interval.unwrap_or(DEFAULT_THROTTLE_SECS))
    }

    /// The time from SIGTERM to SIGKILL. In a plist, 0 asks for no limit.
    pub(crate) fn grace(&self) -> Duration {
        match self.exit_time_out.unwrap_or(DEFAULT_GRACE_SECS) {
            0 => Duration::from_secs(LONGEST_GRACE_SECS),
            seconds => Duration::from_secs(seconds.min(LONGEST_GRACE_SECS)),
        }
    }

    pub(crate) fn program(&self) -> Option<&String> {
        self.program.as_ref().or(self.program_arguments.first())
    }

    /// Its arguments, variables and time to stop, as `launchctl print` shows them.
    pub(crate) fn printed(&self) -> String {
        let block = |name: &str, lines: Vec<String>| {
            let lines: String = lines.iter().map(|line| format!("\t\t{line}\n")).collect();
            format!("\t{name} = {{\n{lines}\t}}\n")
        };
        let variables = self.environment_variables.iter().map(|(k, v)| format!("{k} => {v}"));
        block("arguments", self.program_arguments.clone())
            + &block("environment", variables.collect())
            + &format!("\texit timeout = {}\n", self.grace().as_secs())
    }

    /// The job's process, with nothing of the caller's environment.
    pub(crate) fn command(&self, home: &Utf8Path) -> io::Result<Command> {
        let program = self.program().ok_or_else(|| io::Error::other("the job has no program"))?;
        let mut command = Command::new(program);
        command
            .args(self.program_arguments.iter().skip(1))
            .env_clear()
            .env("HOME", home)
            .env("PATH", DEFAULT_PATH)
            .env("XPC_SERVICE_NAME", &self.label)
            .envs(&self.environment_variables)
            .current_dir(self.working_directory.as_deref().unwrap_or("/".into()))
            .stdin(Stdio::null())
            .stdout(append_to(self.standard_out_path.as_deref())?)
            .stderr(append_to(self.standard_error_path.as_deref())?);
        Ok(command)
    }
}

fn append_to(path: Option<&Utf8Path>) -> io::Result<Stdio> {
    match path {
        Some(path) => File::options().create(true).append(true).open(path).map(Stdio::from),
        None => Ok(Stdio::null()),
    }
}
