//! A service manager that follows a script, and logs what it is asked to do.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::{Error, ErrorKind, Result};

use super::Daemon;
use crate::service::{BinarySetting, Commands, JobState, Service};

/// What a request to stop does.
#[derive(Clone, Copy, Debug)]
pub(super) enum OnStop {
    Ends,
    /// The request fails, and the job runs on.
    Refused,
    /// The request fails, and the job ends all the same.
    RefusedButEnds,
    /// The manager forgets the job, and its process runs on.
    Outlives,
    /// The job ends and is reported gone once. Then something else starts it again.
    Restarts,
}

/// What a request to start does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnStart {
    Serves,
    /// The process ends before anyone sees it.
    Dies,
    /// The process runs, and never opens its port.
    Hangs,
    Refused,
}

/// A request that changes the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Reload,
    Stop,
    Start,
}

/// Once a queue is empty, the manager behaves well.
#[derive(Default)]
pub(super) struct Script {
    pub(super) on_stop: VecDeque<OnStop>,
    pub(super) on_start: VecDeque<OnStart>,
    /// The next answers to a query of the state. `None` is a query that fails.
    pub(super) states: VecDeque<Option<JobState>>,
    pub(super) fails_to_reload: bool,
    /// The count that the next daemon serves.
    pub(super) items: u64,
    pub(super) calls: Vec<Call>,
    pub(super) daemon: Option<Daemon>,
    /// A process that has outlived its job.
    pub(super) orphan: Option<Daemon>,
}

#[derive(Clone)]
pub(super) struct FakeService {
    pub(super) plist: Utf8PathBuf,
    pub(super) port: u16,
    pub(super) script: Rc<RefCell<Script>>,
}

impl FakeService {
    fn log(&self, call: Call) -> RefMut<'_, Script> {
        let mut script = self.script.borrow_mut();
        script.calls.push(call);
        script
    }
}

/// No real process has this argument, so none is taken for a stray daemon.
pub(super) fn plist_for(binary: &Utf8Path) -> String {
    let label = "<key>Label</key><string>fake</string>";
    let words = format!("<array><string>{binary}</string><string>--fake</string></array>");
    format!("<plist><dict>{label}<key>ProgramArguments</key>{words}</dict></plist>")
}

fn failure(what: &str) -> Error {
    Error::new(ErrorKind::Live, format!("the manager cannot {what}"))
}

impl Service for FakeService {
    fn preflight(&self, _: BinarySetting<'_>, _: &Utf8Path) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn definition_path(&self) -> Result<Utf8PathBuf> {
        Ok(self.plist.clone())
    }

    fn definition_for(&self, _: BinarySetting<'_>, binary: &Utf8Path) -> Result<Vec<u8>> {
        Ok(plist_for(binary).into())
    }

    fn definition_like(
        &self,
        _: &nsbx_core::internal::ThrowawayJob,
    ) -> Result<Vec<(Utf8PathBuf, Vec<u8>)>> {
        unreachable!("these tests rehearse nothing")
    }

    fn reload(&self) -> Result<()> {
        if self.log(Call::Reload).fails_to_reload { Err(failure("reload")) } else { Ok(()) }
    }

    fn request_stop(&self) -> Result<()> {
        let mut script = self.log(Call::Stop);
        let on_stop = script.on_stop.pop_front().unwrap_or(OnStop::Ends);
        match on_stop {
            OnStop::Ends | OnStop::RefusedButEnds => script.daemon = None,
            OnStop::Refused => {}
            OnStop::Outlives => script.orphan = script.daemon.take(),
            OnStop::Restarts => {
                script.daemon = None;
                script.states = [Some(JobState::Gone), Some(JobState::Starting)].into();
            }
        }
        match on_stop {
            OnStop::Refused | OnStop::RefusedButEnds => Err(failure("stop")),
            _ => Ok(()),
        }
    }

    fn request_start(&self) -> Result<()> {
        let mut script = self.log(Call::Start);
        let overlaps = script.daemon.iter().chain(&script.orphan).any(|it| it.process.is_alive());
        assert!(!overlaps, "the job was started while an earlier daemon still ran");
        script.daemon = match script.on_start.pop_front().unwrap_or(OnStart::Serves) {
            OnStart::Serves => Some(Daemon::serving(self.port, script.items)),
            OnStart::Hangs => Some(Daemon::silent()),
            OnStart::Dies => None,
            OnStart::Refused => return Err(failure("start")),
        };
        Ok(())
    }

    fn state(&self) -> Result<JobState> {
        let mut script = self.script.borrow_mut();
        let actual = script.daemon.as_ref().map(|daemon| JobState::Running(daemon.process.pid));
        let scripted = script.states.pop_front();
        scripted.unwrap_or(actual.or(Some(JobState::Gone))).ok_or_else(|| failure("say"))
    }

    fn commands(&self) -> Commands {
        let none = Vec::new;
        Commands { main_pid: String::new(), stop: none(), reload: none(), start: none() }
    }
}
