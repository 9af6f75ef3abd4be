//! Whether the job's own process answers, from the right binary, and goes on doing so.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use nsbx_core::internal::{Live, Process, listeners, paths, wait};
use nsbx_core::{Error, ErrorKind, Profile, Result};

use crate::Binary;
use crate::reading::Reading;
use crate::service::{JobState, Service};
use crate::session::Session;

/// Short enough that a death or a Ctrl-C is noticed while a request hangs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const READ_EVERY: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn main_process(service: &dyn Service) -> Result<Option<Process>> {
    Ok(match service.state()? {
        JobState::Running(pid) => Process::find(pid),
        _ => None,
    })
}

pub(crate) fn listens(processes: &[Process], port: u16) -> bool {
    let alive: Vec<_> = processes.iter().copied().filter(|process| process.is_alive()).collect();
    !alive.is_empty() && listeners(&alive).iter().any(|address| address.port() == port)
}

/// A job's processes, as they were before it was asked to stop.
pub(crate) struct Leaving {
    all: Vec<Process>,
    servers: Vec<Process>,
    port: u16,
}

impl Leaving {
    pub(crate) fn of(all: Vec<Process>, port: u16) -> Self {
        let servers = all.iter().copied().filter(|process| listens(&[*process], port)).collect();
        Self { all, servers, port }
    }

    /// The manager lets go when a wrapper ends. The daemon behind it may then close its port, and
    /// go on saving.
    pub(crate) fn have_left(&self) -> bool {
        !self.servers.iter().any(|server| server.is_alive()) && !listens(&self.all, self.port)
    }
}

/// Fails if live's port is served though the job has no process, as by a daemon that was started by
/// hand. That one has the store open, and the manager cannot stop it.
pub(crate) fn require_no_stranger(service: &dyn Service, live: &Live) -> Result<()> {
    let Live { host, port, .. } = live;
    let mut addresses = format!("{host}:{port}").to_socket_addrs().into_iter().flatten();
    let accepts = |address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok();
    if !addresses.any(accepts) || matches!(service.state()?, JobState::Running(_) | JobState::Busy)
    {
        return Ok(());
    }
    let message = format!("a process that is not the job's serves port {port}");
    Err(Error::new(ErrorKind::Stop, message)
        .with_hint(format!("stop it first; `lsof -i :{port}` names it")))
}

/// Live's process and what it holds. Anything else could answer on its port.
pub(crate) fn running(
    service: &dyn Service,
    live: &Live,
    profile: &Profile,
) -> Result<(Process, Reading)> {
    let job = live.job.label.as_deref().unwrap_or_default();
    let serving = main_process(service)?.filter(|main| listens(&main.with_followers(), live.port));
    let main = serving.ok_or_else(|| {
        Error::new(ErrorKind::Live, format!("{job} is not serving port {}", live.port))
            .with_hint("start it through its service manager: a cutover compares with its answers")
    })?;
    Ok((main, Reading::take(&live.client(profile), profile)?))
}

impl Session {
    /// Waits for the job that was just started to answer.
    ///
    /// A process that dies at once may never be seen, so no process for `patience` is a failure.
    pub(crate) fn await_answer(&mut self, patience: Duration) -> Result<(Process, Reading)> {
        let limit = self.nsbx.settings().boot_timeout;
        let client = self.live.client(&self.profile).with_timeout(REQUEST_TIMEOUT);
        let (started, mut main, mut last) = (Instant::now(), None::<Process>, None);
        let answered = wait::until(limit, || {
            self.nsbx.reporter().proceed()?;
            let Some(process) = main else {
                match self.service.state() {
                    Ok(JobState::Running(pid)) => main = Process::find(pid),
                    Ok(JobState::Gone) => return Err(died()),
                    Ok(JobState::Idle) if started.elapsed() > patience => return Err(died()),
                    state => last = state.err(),
                }
                return Ok(None);
            };
            if !process.is_alive() {
                return Err(died());
            }
            if !listens(&process.with_followers(), self.live.port) {
                return Ok(None);
            }
            let reading = Reading::take(&client, &self.profile);
            Ok(reading.map(|reading| (process, reading)).map_err(|error| last = Some(error)).ok())
        })?;
        let (process, reading) = answered.ok_or_else(|| match last {
            Some(unknown) if main.is_none() => unknown,
            last => {
                let error =
                    Error::new(ErrorKind::Boot, format!("live did not answer in {limit:?}"));
                last.into_iter().fold(error, Error::caused_by)
            }
        })?;
        self.journal.came_up();
        self.last_counts = Some(reading.counts.clone());
        Ok((process, reading))
    }

    pub(crate) fn require_unmerged(&self, found: &Reading, expected: &Reading) -> Result<()> {
        let count = &self.profile.spec().checks.remerge_count;
        found.require_unmerged(expected, count, self.nsbx.settings().remerge_threshold)
    }

    /// Requires `main` to stay up for the watch, and every answer to hold what is `expected`.
    pub(crate) fn watch(&mut self, main: Process, expected: Option<&Reading>) -> Result<()> {
        let (client, length) = (self.live.client(&self.profile), self.nsbx.settings().watch);
        let judge = |reading: &Reading| expected.map_or(Ok(()), |e| reading.require_holds(e));
        let require_alive = || match main.is_alive() {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Boot, "live's process died while it was watched")),
        };
        let mut last_read = Instant::now();
        wait::until(length, || {
            self.nsbx.reporter().proceed()?;
            require_alive()?;
            if last_read.elapsed() >= READ_EVERY {
                // One request may fail under load. The last one may not.
                Reading::take(&client, &self.profile).iter().try_for_each(judge)?;
                last_read = Instant::now();
            }
            Ok(None::<()>)
        })?;
        let reading = Reading::take(&client, &self.profile);
        require_alive()?;
        let reading = reading?;
        self.last_counts = Some(reading.counts.clone());
        judge(&reading)
    }
}

/// A wrapper that ignores the job's variable would start the outgoing binary again.
pub(crate) fn require_switched(main: Process, outgoing: &Binary, incoming: &Binary) -> Result<()> {
    let running: Vec<_> = main.with_followers().iter().filter_map(|p| p.executable()).collect();
    let runs = |binary: &Binary| running.contains(&paths::resolve(&binary.path).into());
    if runs(outgoing) && !runs(incoming) {
        let message = format!("live runs {} and not {}", outgoing.path, incoming.path);
        return Err(Error::new(ErrorKind::Live, message));
    }
    Ok(())
}

fn died() -> Error {
    Error::new(ErrorKind::Boot, "live's process died before it answered")
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_server_that_has_only_closed_its_port_has_not_left() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let us = || vec![Process::find(std::process::id()).unwrap()];
        let serving = Leaving::of(us(), port);
        drop(listener);
        assert!(!serving.have_left());
        assert!(Leaving::of(us(), port).have_left());
    }
}
