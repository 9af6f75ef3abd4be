//! The service managers behind one interface, and the job's definition and binary on disk.

mod cli;
pub(crate) mod definition;
pub(crate) mod install;
mod launchd;
mod plist_edit;
mod systemd;

use std::io::PipeWriter;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::ThrowawayJob;
use nsbx_core::live::{Job, Live};
use nsbx_core::profile::spec::Manager;
use nsbx_core::supervise::{Invocation, Process};
use nsbx_core::{Error, Profile, Reason, Result, Settings};

use self::cli::ManagerCli;

pub(crate) use self::cli::ManagerReply;
pub(crate) use self::definition::DefinitionEdit;

/// What the manager says of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobState {
    /// It has no process, and the manager will not start one.
    Gone,
    /// It has no process now. It may be about to start, or have died.
    Idle,
    /// The manager is starting it, and names no process.
    Starting,
    /// The manager is stopping it, and enforces its own time limits.
    Stopping,
    Running(u32),
}

impl JobState {
    /// The process that the manager started.
    pub(crate) fn process(self) -> Option<Process> {
        match self {
            Self::Running(pid) => Process::find(pid),
            _ => None,
        }
    }
}

/// Where the job names its binary.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BinarySetting<'a> {
    Variable(&'a str),
    Program,
    /// The argument at this position, which `env` or an interpreter runs.
    Argument(usize),
}

impl<'a> BinarySetting<'a> {
    pub(crate) fn of(live: &Live, profile: &'a Profile) -> Self {
        let name = &profile.spec().live.binary_var;
        match live.job.env.get(name) {
            Some(value) if !value.is_empty() => Self::Variable(name),
            _ if live.job.program.as_ref() == Some(&live.binary) => Self::Program,
            _ => live.job.argument_naming(&live.binary).map_or(Self::Program, Self::Argument),
        }
    }
}

/// The manager's commands as a person would type them.
pub(crate) struct Commands {
    /// Prints the id of the process that the manager started.
    pub(crate) main_pid: String,
    /// These return only once the job is gone.
    pub(crate) stop: Vec<String>,
    pub(crate) reload: Vec<String>,
    pub(crate) start: Vec<String>,
}

pub(crate) trait Service {
    /// Adds to the job what only the manager knows, and will have forgotten once it is stopped.
    fn complete(&self, _job: &mut Job) {}

    /// Refuses a job that could not be switched, stopped and started again. Returns cautions.
    fn preflight(&self, setting: BinarySetting<'_>, binary: &Utf8Path) -> Result<Vec<String>>;

    /// Refuses if a daemon behind the wrapper `main` would be killed before it could save.
    fn require_graceful_stop(&self, _main: Process) -> Result<()> {
        Ok(())
    }

    /// The one file that a cutover changes.
    fn definition_path(&self) -> Result<Utf8PathBuf>;

    /// The content of that file that makes the job run `binary`.
    fn definition_for(&self, setting: BinarySetting<'_>, binary: &Utf8Path) -> Result<Vec<u8>>;

    /// The files that define `job`, which the manager starts, restarts and stops as it does this one.
    fn definition_like(&self, job: &ThrowawayJob) -> Result<Vec<(Utf8PathBuf, Vec<u8>)>>;

    /// The settings by which the manager runs anything besides the job's program.
    fn side_effects(&self) -> Result<Vec<&'static str>> {
        Ok(Vec::new())
    }

    /// Makes the manager read a changed definition, without restarting the job.
    fn reload(&self) -> Result<()>;

    /// Succeeds once the request is accepted, or if the job is gone.
    fn request_stop(&self) -> Result<()>;

    /// Succeeds once the request is accepted, which does not prove that the program runs.
    fn request_start(&self) -> Result<()>;

    /// An error means that the state is unknown. It never means that the job is gone.
    fn state(&self) -> Result<JobState>;

    /// The arguments and variables with which the manager loaded the job, if it will say.
    fn loaded_job(&self) -> Option<Invocation> {
        None
    }

    /// Whether a process has the variable that the manager sets for this job's processes.
    fn has_job_marker(&self, _process: &Invocation) -> bool {
        false
    }

    fn commands(&self) -> Commands;
}

/// Every command that changes the job holds `watcher_pipe` open, so that the watcher can wait for a
/// command that outlives nsbx.
pub(crate) fn of(
    live: &Live,
    profile: &Profile,
    settings: &Settings,
    watcher_pipe: Option<PipeWriter>,
) -> Result<Box<dyn Service>> {
    let cli = |name| ManagerCli::find(name, settings, watcher_pipe);
    Ok(match live.manager {
        Manager::Launchd => Box::new(launchd::Launchd::new(&live.job, cli("launchctl")?)?),
        Manager::Systemd => {
            Box::new(systemd::Systemd::new(live, profile, settings, cli("systemctl")?)?)
        }
        _ => {
            return Err(Error::refusal(
                "the profile names no service manager, so nsbx cannot stop and start live",
                "set `live.manager` to \"launchd\" or \"systemd\"",
            )
            .because(Reason::Profile));
        }
    })
}
