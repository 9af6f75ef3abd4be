//! Talking to a daemon, over HTTP or through commands.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use ureq::http;

use super::connections::Connections;
use super::deadline::Deadline;
use super::pace::Pace;
use super::reply::Streamed;
use super::{Address, Listing, Runner, queries};
use crate::base::{Error, ErrorKind, Result, files};
use crate::daemon::{Counts, Item, Reply, Request, error_reply};
use crate::profile::Profile;
use crate::profile::spec::Auth;

/// The most that is passed through without being kept.
const LARGEST_STREAM: u64 = 4 << 30;

/// Error replies are short, so a longer one is not searched for the error field.
const LARGEST_ERROR: usize = 64 << 10;

/// A client program may list each place that it tried before it gives the cause.
const LONGEST_COMMAND_ERROR: usize = 800;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends requests to one daemon, adding its key as the profile says. Clones share connections.
#[derive(Clone)]
pub struct Client {
    connections: Connections,
    pub(super) profile: Profile,
    url: String,
    address: Arc<Address>,
    runner: Runner,
    timeout: Option<Duration>,
    /// Only a daemon that is under test is given less time once it has hung.
    pace: Option<Arc<Pace>>,
    /// Whether this is a changed binary, and the profile is known to fit the stock one.
    pub(crate) is_candidate: bool,
}

impl Client {
    /// The most bytes of a body that are read into memory, in either direction.
    pub const LARGEST_BODY: u64 = 16 << 20;

    pub(crate) fn new(profile: &Profile, address: Address, runner: Runner) -> Self {
        Self {
            connections: Connections::new(),
            profile: profile.clone(),
            url: address.url(),
            address: Arc::new(address),
            runner,
            timeout: Some(DEFAULT_TIMEOUT),
            pace: None,
            is_candidate: false,
        }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// The same client, sending to another port.
    pub(crate) fn through(self, port: u16) -> Self {
        let mut address = self.address().clone();
        address.port = port;
        Self::new(&self.profile, address, self.runner)
    }

    /// Refuses a daemon that is reached through commands alone. Some take HTTP for an attack.
    #[doc(hidden)]
    pub fn require_http(profile: &Profile) -> Result<()> {
        if profile.spec().api.uses_http() {
            return Ok(());
        }
        let message =
            format!("{} is reached through commands, and is sent no HTTP", profile.name());
        Err(Error::new(ErrorKind::Usage, message)
            .with_hint("run its own client with `nsbx run NAME COMMAND`, or in `checks.commands`"))
    }

    /// Sets the longest wait for each stage of a request, which is 30 seconds at first.
    #[must_use]
    pub fn with_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: timeout.into(), ..self }
    }

    /// The same, for a daemon that is not worth a second long wait once it has hung.
    pub(crate) fn for_fork(self, limit: Option<Duration>, pace: Arc<Pace>) -> Self {
        Self { pace: Some(pace), timeout: limit.or(self.timeout), ..self }
    }

    /// The longest that a fork's daemon has taken over an answer, since its first start.
    #[doc(hidden)]
    pub fn slowest_answer(&self) -> Duration {
        self.pace.as_deref().map(Pace::slowest).unwrap_or_default()
    }

    /// Whether the last request to a fork's daemon timed out.
    #[doc(hidden)]
    pub fn has_hung(&self) -> bool {
        self.pace.as_deref().is_some_and(Pace::is_silent)
    }

    /// A client for the same daemon that follows another profile.
    #[must_use]
    pub(crate) fn with_profile(self, profile: &Profile) -> Self {
        Self { profile: profile.clone(), ..self }
    }

    /// The daemon's address, such as `http://127.0.0.1:8900`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether a request that was sent at `sent` has been waited for until its timeout, or nearly.
    pub(crate) fn timed_out(&self, sent: Instant) -> bool {
        self.timeout.is_some_and(|timeout| sent.elapsed() >= timeout.mul_f32(0.9))
    }

    pub(crate) fn key(&self) -> &str {
        &self.address.key
    }

    /// The daemon's counts. A missing count is an error, never 0.
    pub fn counts(&self) -> Result<Counts> {
        queries::counts(self)
    }

    /// The ids of the best matches for `query`, best first: the profile's `top_k` at most.
    pub fn search(&self, query: &str) -> Result<Vec<String>> {
        queries::search(self, query)
    }

    /// One item, or `None` unless the reply is an item with this very id.
    pub fn fetch(&self, id: &str) -> Result<Option<Item>> {
        queries::fetch(self, id)
    }

    /// Visits the id of each stored item as it arrives, until `visit` breaks. An id is
    /// visited again if the daemon's pages overlap.
    pub fn each_id(&self, mut visit: impl FnMut(String) -> ControlFlow<()>) -> Result<()> {
        Listing::main(&self.profile.spec().api.list)
            .each(self, "", &|| Ok(()), &mut |id, _| Ok(visit(id)))
    }

    /// Asks the daemon to rewrite its files.
    pub fn compact(&self) -> Result<()> {
        queries::compact(self)
    }

    /// Asks the daemon to do one round of its background work.
    pub fn tick(&self) -> Result<()> {
        queries::tick(self)
    }

    /// Stores a new item, and returns its id.
    pub fn write(&self, content: &str) -> Result<String> {
        queries::write(self, content)
    }

    /// Sends a GET and reads the reply as JSON. An error reply is an error.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.send_expecting_success(&Request::new(path))?.json()
    }

    /// Sends a POST with a JSON body and reads the reply as JSON. An error reply is an error.
    pub fn post(&self, path: &str, json: impl Into<String>) -> Result<Value> {
        self.send_expecting_success(&Request::new(path).with_body(json)?)?.json()
    }

    /// Sends a request and returns the reply, of up to 16 MiB, even if it is an error.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        self.paced(|client| {
            let (status, body) = client.open_within_timeout(request)?;
            // A command's own limit is only on each silence.
            let body = files::read_up_to(Deadline::after(client.timeout, body), Self::LARGEST_BODY);
            let body = body.map_err(|cause| client.no_reply(request, cause))?;
            Ok(client.classify(request, status, body))
        })
    }

    /// Passes the body to `sink` as it comes. The reply that is returned holds only its start.
    pub(crate) fn stream(&self, request: &Request, sink: &mut dyn Write) -> Result<Reply> {
        let (status, mut body) = self.open(request)?;
        let mut start = Vec::new();
        let mut chunk = vec![0; LARGEST_ERROR];
        loop {
            let length = body.read(&mut chunk).map_err(|cause| self.no_reply(request, cause))?;
            if length == 0 {
                return Ok(self.classify(request, status, start));
            }
            if start.len() <= LARGEST_ERROR {
                start.extend(&chunk[..length]);
            }
            sink.write_all(&chunk[..length]).map_err(|cause| {
                Error::new(ErrorKind::Io, "cannot pass the reply on").caused_by(cause)
            })?;
        }
    }

    pub(super) fn send_expecting_success(&self, request: &Request) -> Result<Reply> {
        let reply = self.send(request)?;
        match &reply.error {
            Some(error) => Err(error_reply(request, error)),
            None => Ok(reply),
        }
    }

    pub(super) fn open(&self, request: &Request) -> Result<Streamed> {
        self.paced(|client| client.open_within_timeout(request))
    }

    fn paced<T>(&self, ask: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let Some(pace) = &self.pace else { return ask(self) };
        let (paced, sent) =
            (self.clone().with_timeout(self.timeout.map(|it| pace.limit(it))), Instant::now());
        let answer = ask(&paced);
        match &answer {
            Ok(_) => pace.note_answer(sent.elapsed()),
            Err(_) if paced.timed_out(sent) => pace.note_timeout(),
            Err(_) => {}
        }
        answer
    }

    fn open_within_timeout(&self, request: &Request) -> Result<Streamed> {
        let Some(line) = request.command() else { return self.open_http(request) };
        let (api, input) = (&self.profile.spec().api, request.bytes().unwrap_or_default());
        let opened = self.runner.open(api, &self.address, line, input, self.timeout)?;
        opened.map_err(|cause| self.no_reply(request, cause))
    }

    fn open_http(&self, request: &Request) -> Result<Streamed> {
        Self::require_http(&self.profile)?;
        let api = &self.profile.spec().api;
        let mut headers = Vec::from_iter(request.headers().iter().map(|(k, v)| (&**k, v.clone())));
        let mut body = request.bytes().map(<[u8]>::to_vec);
        match (api.auth, Some(self.key()).filter(|key| !key.is_empty())) {
            (Auth::None, _) | (_, None) => {}
            (Auth::Body, Some(key)) => {
                body = request.body_with_field(&api.auth_name, key).map(Into::into).or(body);
            }
            (Auth::Header, Some(key)) => headers.push((&api.auth_name, key.into())),
            (Auth::Bearer, Some(key)) => headers.push(("authorization", format!("Bearer {key}"))),
        }
        if body.is_some() && headers.iter().all(|(name, _)| *name != "content-type") {
            headers.push(("content-type", "application/json".into()));
        }
        // An explicit length of 0: small servers do not read chunked bodies.
        let body = body.or((!request.only_reads()).then(Vec::new));
        let head = || {
            let uri =
                format!("http://{}:{}{}", self.address.host, self.address.port, request.path());
            let start = http::Request::builder().method(request.method()).uri(uri);
            headers.iter().fold(start, |head, (name, value)| head.header(*name, value))
        };
        let sent = self.connections.send(|agent| match &body {
            Some(body) => self.run(agent, head().body(&body[..])),
            None => self.run(agent, head().body(())),
        });
        let response = sent.map_err(|cause| self.no_reply(request, cause.into_io()))?;
        let status = response.status().as_u16();
        Ok((
            status,
            Box::new(response.into_body().into_with_config().limit(LARGEST_STREAM).reader()),
        ))
    }

    fn run(
        &self,
        agent: &ureq::Agent,
        request: http::Result<http::Request<impl ureq::AsSendBody>>,
    ) -> Result<http::Response<ureq::Body>, ureq::Error> {
        // One global limit would cost a thread for each request, to watch the name lookup.
        let limited = (agent.configure_request(request?).timeout_connect(self.timeout))
            .timeout_send_request(self.timeout)
            .timeout_send_body(self.timeout)
            .timeout_recv_response(self.timeout)
            .timeout_recv_body(self.timeout);
        agent.run(limited.build())
    }

    pub(super) fn classify(&self, request: &Request, status: u16, body: Vec<u8>) -> Reply {
        let mut reply = Reply { status, body, error: None };
        let field = &self.profile.spec().api.error_field;
        // Most replies do not even hold the word, and are not worth parsing.
        let may_hold_it = || String::from_utf8_lossy(&reply.body).contains(field);
        let in_body = (reply.body.len() <= LARGEST_ERROR && !field.is_empty() && may_hold_it())
            .then(|| reply.json().ok()?.get(field).cloned())
            .flatten();
        let has_error = !matches!(in_body, None | Some(Value::Null | Value::Bool(false)));
        reply.error = match status {
            200..300 => has_error.then(|| reply.excerpt()),
            _ if request.command().is_some() => Some(reply.excerpt_of(LONGEST_COMMAND_ERROR)),
            _ => Some(format!("status {status} {}", reply.excerpt()).trim_end().to_owned()),
        };
        reply
    }

    pub(super) fn no_reply(&self, request: &Request, cause: io::Error) -> Error {
        let is_timeout = cause.kind() == io::ErrorKind::TimedOut
            || matches!(
                cause.get_ref().and_then(|it| it.downcast_ref()),
                Some(ureq::Error::Timeout(_))
            );
        let limit = self.timeout.filter(|_| is_timeout).map(|limit| format!(" within {limit:.1?}"));
        let message = format!(
            "no complete reply to {request} from {}{}",
            self.url,
            limit.unwrap_or_default()
        );
        let hint = match cause.kind() {
            io::ErrorKind::FileTooLarge => "ask for less, or stream it with `nsbx run NAME api`",
            _ => "`nsbx status NAME` and `nsbx logs NAME` show what became of the daemon",
        };
        Error::new(ErrorKind::NoReply, message).caused_by(cause).with_hint(hint)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("url", &self.url).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
