//! Waiting until our own child answers. A stranger on the port would answer too.

use std::net::SocketAddr;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::process::Group;
use crate::slot::Slot;
use crate::{Client, Counts, Error, ErrorKind, Nsbx, Result, port, wait};

/// How long a stranger on the port, or an error in place of counts, may be put down to a daemon
/// that is still settling.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(1);

/// Short enough that a death or a Ctrl-C is noticed while a request hangs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

const SERVICE_UNAVAILABLE: u16 = 503;

/// A daemon that has been started.
pub(crate) struct Booting {
    pub(crate) slot: Slot,
    pub(crate) group: Group,
    pub(crate) client: Client,
    pub(crate) port: u16,
    pub(crate) log_start: u64,
    pub(crate) exit: Arc<OnceLock<ExitStatus>>,
}

/// A daemon that answers.
pub(crate) struct Booted {
    pub(crate) group: Group,
    pub(crate) client: Client,
    /// An error here means that the profile does not fit the reply, not that the daemon is down.
    pub(crate) counts: Result<Counts>,
    pub(crate) exposed: Vec<SocketAddr>,
}

enum Sighting {
    Nothing,
    Stranger,
    /// It listens, but says that it is loading, or says nothing.
    Loading(String),
    Answer(Result<Counts>, Vec<SocketAddr>),
}

impl Booting {
    pub(crate) fn wait(&self, nsbx: &Nsbx) -> Result<Booted> {
        let limit = nsbx.settings().boot_timeout;
        let client = self.client.clone().with_timeout(REQUEST_TIMEOUT.min(limit));
        let mut doubted_since = None;
        let mut last_reply = None;
        let booted = wait::until(limit, || {
            nsbx.reporter().proceed()?;
            if !self.group.is_running() {
                return Err(self.death());
            }
            let mut doubt_is_over =
                || doubted_since.get_or_insert_with(Instant::now).elapsed() > BENEFIT_OF_DOUBT;
            match self.look(&client)? {
                Sighting::Stranger if doubt_is_over() => return Err(port::taken(self.port)),
                Sighting::Answer(counts, exposed) if counts.is_ok() || doubt_is_over() => {
                    let (group, client) = (self.group.clone(), self.client.clone());
                    return Ok(Some(Booted { group, client, counts, exposed }));
                }
                Sighting::Loading(reply) => last_reply = Some(reply),
                _ => {}
            }
            Ok(None)
        })?;
        booted.ok_or_else(|| self.timeout(limit, last_reply))
    }

    fn look(&self, client: &Client) -> Result<Sighting> {
        if !port::is_open(self.port) {
            return Ok(Sighting::Nothing);
        }
        let mut listeners = self.group.listeners();
        if !listeners.iter().any(|address| address.port() == self.port) {
            return Ok(Sighting::Stranger);
        }
        listeners.retain(|address| !address.ip().is_loopback());
        let asked = Instant::now();
        Ok(match client.send(&client.counts_request()?) {
            Ok(reply) if reply.status == SERVICE_UNAVAILABLE => Sighting::Loading(reply.excerpt()),
            Ok(reply) => Sighting::Answer(client.counts_in(&reply), listeners),
            Err(error) if client.timed_out(asked) => Sighting::Loading(error.describe()),
            Err(error) => Sighting::Answer(Err(error), listeners),
        })
    }

    fn death(&self) -> Error {
        let status = wait::until(BENEFIT_OF_DOUBT, || Ok(self.exit.get())).ok().flatten();
        if self.group.members().is_empty() && port::require_free(self.port).is_err() {
            return port::taken(self.port);
        }
        let (what, hint) = match status.and_then(ExitStatus::code) {
            Some(126 | 127) => (
                "the binary cannot run",
                "check that it was built for this machine, and its libraries",
            ),
            Some(0) => (
                "the daemon exited before it was ready",
                "it must stay in the foreground; check `launch.args` in the profile",
            ),
            _ => {
                ("the daemon died before it was ready", "mend what its log reports, and try again")
            }
        };
        let how = status.map(|status| format!(" ({status})")).unwrap_or_default();
        self.failure(format!("{what}{how}")).with_hint(hint).with_exit(status.copied())
    }

    fn timeout(&self, limit: Duration, last_reply: Option<String>) -> Error {
        const BE_PATIENT: &str = "if it only needs longer, raise NSBX_BOOT_TIMEOUT_SECS";
        let (state, hint) = match (last_reply, self.group.listeners().first()) {
            (Some(reply), _) => (format!("its last answer was: {reply}"), BE_PATIENT),
            (None, None) => ("it listens on no port".to_owned(), BE_PATIENT),
            (None, Some(address)) => (
                format!("it listens on {address}, not on port {}", self.port),
                "pass {port} the way that it expects, in the profile's `launch.env` or `launch.args`",
            ),
        };
        self.failure(format!("the daemon was not ready after {limit:?}: {state}")).with_hint(hint)
    }

    fn failure(&self, message: String) -> Error {
        Error::new(ErrorKind::Boot, message)
            .with_output(self.slot.log_tail(self.log_start, self.client.key()))
    }
}
