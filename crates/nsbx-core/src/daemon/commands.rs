//! Talking to a daemon through its own client program, such as `psql`.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::process::Command;
use std::time::Duration;

use super::Address;
use super::deadline::Deadline;
use super::reply::{SERVICE_UNAVAILABLE, Streamed};
use crate::base::{Error, ErrorKind, Result, token};
use crate::profile::spec::ApiSpec;
use crate::supervise::{Account, Fence, Piped, Spawner};

/// A command's status comes last. If it prints less than this, its status is waited for.
const READ_AHEAD: u64 = 64 << 10;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A request that is a command. Its placeholders are filled in when it is run, all at once, so that
/// no value is searched for more of them.
#[derive(Clone, Debug)]
pub(super) struct CommandLine {
    pub(super) words: Vec<String>,
    pub(super) values: Vec<(String, String)>,
}

/// Where and as whom a daemon's client programs run.
#[derive(Clone)]
pub(crate) struct Runner {
    /// The caller's other variables could send a client to another server, so they are left out.
    env: BTreeMap<String, String>,
    account: Option<Account>,
    spawner: Spawner,
}

impl Runner {
    pub(crate) fn new(
        env: BTreeMap<String, String>,
        account: Option<Account>,
        fence: Fence,
    ) -> Self {
        Self { env, account, spawner: Spawner::new(fence) }
    }

    pub(crate) fn fence(&self) -> &Fence {
        &self.spawner.fence
    }

    /// A command for this runner's fence that is pointed at `address`.
    pub(crate) fn command(
        &self,
        api: &ApiSpec,
        address: &Address,
        words: &[String],
        values: &[(String, String)],
    ) -> Command {
        let mut words = words.iter().map(|word| address.fill_with(word, values));
        let mut command = self.fence().bare_command(words.next().unwrap_or_default());
        command.args(words).envs(&self.env).envs(address.variables(&api.env)).current_dir("/");
        self.account.iter().for_each(|account| account.apply(&mut command));
        command
    }

    /// Runs a request. The statuses are HTTP's, so that one kind of reply serves both.
    pub(super) fn open(
        &self,
        api: &ApiSpec,
        address: &Address,
        line: &CommandLine,
        input: &[u8],
        patience: Option<Duration>,
    ) -> Result<io::Result<Streamed>> {
        let command = self.command(api, address, &line.words, &line.values);
        let mut piped = Piped::start(command, |it| self.spawner.spawn(it), input.into(), patience)
            .map_err(|error| not_runnable(&error))?;
        let mut start = Vec::new();
        Ok(match Deadline::after(patience, &mut piped).take(READ_AHEAD).read_to_end(&mut start) {
            Ok(_) if (start.len() as u64) < READ_AHEAD && start.trim_ascii().is_empty() => {
                Ok((200, Box::new(&b"null"[..])))
            }
            Ok(_) => Ok((200, Box::new(Cursor::new(start).chain(piped)))),
            Err(cause) if piped.has_failed() && is_listening(address) => {
                let said = format!("{cause} {}", String::from_utf8_lossy(&start));
                let is_loading = api.loading.iter().any(|words| said.contains(words));
                let said = Cursor::new(token::hide(&said, &address.key));
                Ok((if is_loading { SERVICE_UNAVAILABLE } else { 500 }, Box::new(said)))
            }
            Err(cause) => Err(cause),
        })
    }
}

/// A command that cannot be started says nothing of the daemon.
fn not_runnable(error: &Error) -> Error {
    Error::new(ErrorKind::Profile, error.describe())
        .with_hint("put it beside live's binary or on PATH, or give its path in the profile")
}

fn is_listening(Address { host, port, .. }: &Address) -> bool {
    let mut addresses = format!("{host}:{port}").to_socket_addrs().into_iter().flatten();
    addresses.any(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok())
}
