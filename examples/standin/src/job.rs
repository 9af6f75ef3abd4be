//! The keys of a launchd plist that the stand-ins understand.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::process::{Command, Stdio};

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

/// What launchd gives a job that sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Job {
    pub(crate) program: Option<String>,
    pub(crate) program_arguments: Vec<String>,
    pub(crate) environment_variables: BTreeMap<String, String>,
    pub(crate) working_directory: Option<Utf8PathBuf>,
    pub(crate) standard_out_path: Option<Utf8PathBuf>,
    pub(crate) standard_error_path: Option<Utf8PathBuf>,
}

impl Job {
    pub(crate) fn program(&self) -> Option<&String> {
        self.program.as_ref().or(self.program_arguments.first())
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
