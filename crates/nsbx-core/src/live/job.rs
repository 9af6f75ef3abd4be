//! Live's job, in the same terms for every service manager.

use std::collections::BTreeMap;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::command::interpreter_of;
use super::{JobCommand, Program, not_given};
use crate::base::{Error, ErrorKind, Result, Settings, files, paths};
use crate::profile::spec::LiveSpec;
use crate::supervise::Limit;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "env"];

/// What a service manager knows of live.
#[derive(Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// The launchd label or systemd unit.
    pub label: Option<String>,
    /// The files that define the job, the main one first.
    pub files: Vec<Utf8PathBuf>,
    /// What the manager starts, which may be a wrapper.
    pub program: Option<Utf8PathBuf>,
    /// The arguments after the program's name.
    pub args: Vec<String>,
    /// The job's own variables.
    pub env: BTreeMap<String, String>,
    /// The folder that the job starts in.
    pub working_dir: Option<Utf8PathBuf>,
    /// The time between the manager's SIGTERM and its SIGKILL.
    pub stop_grace: Option<Duration>,
    /// Sockets through which the manager takes commands.
    pub manager_sockets: Vec<Utf8PathBuf>,
    /// The launchd domain that holds it, once a cutover has asked.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// The variables that the manager gives to every job, less those that tie it to a login.
    #[serde(default)]
    pub(crate) manager_env: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) limits: Vec<Limit>,
    /// The number of the signal that the manager stops it with.
    #[serde(default)]
    pub(crate) stop_signal: Option<i32>,
    /// The process that the manager ran when the job was read, if it said.
    #[serde(skip)]
    pub(crate) main_pid: Option<u32>,
}

impl Job {
    /// Which of its arguments names `binary`, as that of `env` or an interpreter does.
    #[doc(hidden)]
    pub fn argument_naming(&self, binary: &Utf8Path) -> Option<usize> {
        self.args.iter().position(|word| super::in_working_dir(self, word) == binary)
    }

    /// Its launchd domain, or else that of the caller's desktop login.
    #[doc(hidden)]
    pub fn domain_or_usual(&self) -> String {
        self.domain.clone().unwrap_or_else(|| format!("gui/{}", rustix::process::getuid().as_raw()))
    }

    /// Resolves a path as the job would, from its working folder.
    pub(crate) fn absolute(&self, path: &str, settings: &Settings) -> Utf8PathBuf {
        let base = self.working_dir.as_deref().unwrap_or("/".into());
        paths::absolute(path.into(), settings.home(), base)
    }

    /// A wrapper may set live's port and folder itself, so it is never run for a sandbox.
    pub(crate) fn program_unless_wrapper(&self, spec: &LiveSpec) -> Result<Utf8PathBuf> {
        let JobCommand { interpreter, program, .. } = JobCommand::of(self);
        let program = program.ok_or_else(|| not_given("binary", "`live.binary`"))?;
        if interpreter.is_empty()
            && (is_shell(&program) || files::is_script(&program).unwrap_or(false))
            && !Program::is_venv_script(&program)
        {
            let message = match interpreter_of(&program) {
                Some(_) => format!(
                    "live's program {program} is a script, which may be the daemon or may only start it"
                ),
                None => {
                    format!("live starts through the wrapper {program}, which hides its binary")
                }
            };
            let hint = format!(
                "{}; to leave the job as it is and do without `promote`, set `live.binary` in the \
                 profile",
                how_to_name_binary(self, spec)
            );
            return Err(Error::new(ErrorKind::Live, message).with_hint(hint));
        }
        Ok(program)
    }
}

/// The change to a job with a wrapper that lets both a sandbox and a cutover find its binary.
pub fn how_to_name_binary(job: &Job, spec: &LiveSpec) -> String {
    let (name, in_profile) = match spec.binary_var.as_str() {
        "" => ("DAEMON_BIN", ", and set `live.binary_var = \"DAEMON_BIN\"` in the profile"),
        name => (name, ""),
    };
    let script = job.program.iter().find_map(|it| Some((interpreter_of(it)?, it)));
    let if_daemon = script.map_or(String::new(), |(interpreter, script)| {
        format!("if the script is the daemon, have the job run `{interpreter} {script}`; if not, ")
    });
    format!(
        "{if_daemon}give the job the variable {name} with the binary's path, have the wrapper run \
         `exec \"${name}\"`{in_profile}"
    )
}

pub(super) fn is_shell(program: &Utf8Path) -> bool {
    program.file_name().is_some_and(|name| SHELLS.contains(&name))
}
