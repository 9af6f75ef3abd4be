//! Booting a copy of the daemon, and explaining a boot that fails.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Error, ErrorKind, Result, StateRoot, files, paths};
use crate::daemon::{Address, Client, Counts, Link, Places, SERVICE_UNAVAILABLE, queries};
use crate::live::config_files::paths_in;
use crate::live::observed::Found;
use crate::live::own_files::OwnFiles;
use crate::sandbox::{
    DaemonDir, Halt, Isolation, command_line, denials, disk_watcher, known_lives, port_claim,
};
use crate::supervise::{Daemon, NotReady, ProcessTree, SharedMemory, port};

/// How many ports to try. Another process can take a free one before the daemon binds it.
pub(super) const PORT_ATTEMPTS: u32 = 5;

/// How long an error in place of counts may be put down to a daemon that is still starting.
const ERROR_PATIENCE: Duration = Duration::from_secs(1);

/// Short enough that a death or a Ctrl-C is noticed while a request hangs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The exit codes of a program that never began. 71 is that of `sandbox-exec`.
const CANNOT_RUN: &[i32] = if cfg!(target_os = "macos") { &[71, 126, 127] } else { &[126, 127] };

pub(crate) const NOT_STRICT: &str =
    "the daemon may write and listen outside its sandbox; set `fence.strict = true` in the profile";

/// A daemon that answers.
pub(super) struct Booted {
    pub(super) tree: ProcessTree,
    pub(super) client: Client,
    /// An error here means that the profile does not fit the reply, not that the daemon is down.
    pub(super) counts: Result<Counts>,
    /// The addresses beyond loopback on which it listens.
    pub(super) exposed: Vec<SocketAddr>,
    /// The ways in which live is less well protected from it than it could be.
    pub(super) cautions: Vec<String>,
}

/// A failed boot, by what might cure it.
pub(super) enum BootError {
    /// Another port may work.
    PortTaken(Error),
    /// The daemon exited with this status, or never served its data. Other data may work.
    Daemon(Error, Option<ExitStatus>),
    Other(Error),
}

impl From<Error> for BootError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<BootError> for Error {
    fn from(error: BootError) -> Self {
        let (BootError::PortTaken(error) | BootError::Daemon(error, _) | BootError::Other(error)) =
            error;
        error
    }
}

/// Starts `binary` in `dir` and waits until it answers. On failure nothing is left running.
pub(super) fn boot(
    isolation: &Isolation,
    dir: &DaemonDir,
    binary: &Utf8Path,
    port: u16,
    key: &str,
    halt: Halt,
) -> Result<Booted, BootError> {
    let (data, protected) = (dir.data(), &isolation.live.protected);
    protected.refuse_port(port)?;
    protected.refuse_folder("the data folder", &data)?;
    if !data.is_dir() {
        let error = Error::new(ErrorKind::Damaged, format!("the data folder {data} is gone"));
        return Err(error.with_hint("`nsbx reset NAME` brings the snapshot back").into());
    }
    // A crash may have left workers behind.
    dir.end_processes(Duration::ZERO)?;
    port_claim::require_free(port).map_err(BootError::PortTaken)?;

    let Isolation { root, reserve, .. } = isolation;
    reserve.require(dir.path(), 0, "a running daemon")?;
    files::remove(&dir.halt_mark())?;
    known_lives::remember(isolation)?;

    let (log, log_start) = dir.open_log()?;
    let with_log = |error: Error| error.with_output(dir.log_tail(log_start, key));
    let (places, link) = (places(isolation, dir, port)?, isolation.link.clone());
    let address = Address::new(&isolation.profile, &data, port, key).with(places.clone(), link);
    let (launch, fence) = command_line::of(isolation, dir, binary, &address, log)?;
    let record = |tree: &ProcessTree| {
        dir.update(|record| {
            (record.tree, record.places) = (Some(tree.clone()), places);
            record.shared_memory = SharedMemory::default();
        })
    };
    let daemon = launch.start_after(&fence, record).map_err(with_log)?;

    let client = Client::new(&isolation.profile, address, isolation.runner());
    let explained = |error| {
        denials::explain(isolation, &fence, port, explain_missing_code(binary, with_log(error)))
    };
    let watched = disk_watcher::start(root, reserve, dir, halt).and_then(|()| {
        reserve.guard(dir.path(), |reporter| {
            let root = root.clone().with_reporter(reporter.clone());
            let booted = wait_for_counts(&daemon, client, port, &root, explained);
            // A daemon that was halted has not failed.
            reporter.proceed().map(|()| booted)
        })
    });
    let mut booted = watched.unwrap_or_else(|error| Err(error.into()));
    let log = dir.log_tail(log_start, key);
    let mut shared_memory = SharedMemory::default();
    let checked = match &mut booted {
        Ok(booted) => {
            booted.cautions = cautions(isolation);
            let members = booted.tree.members();
            shared_memory.add_made_by(&members);
            denials::check_copy(isolation, &members, booted.client.address(), &log)
        }
        Err(_) => denials::tried_store(isolation, &log).map_or(Ok(()), Err),
    };
    let booted = checked.map_err(BootError::Other).and(booted);
    match &booted {
        Ok(booted) => dir.update(|record| {
            (record.exposed, record.shared_memory) = (booted.exposed.clone(), shared_memory);
        })?,
        Err(_) => drop(dir.end_processes(Duration::ZERO)?),
    }
    booted
}

/// A copy keeps its further ports from one start to the next, for as long as they are free.
pub(super) fn places(
    Isolation { profile, live, .. }: &Isolation,
    dir: &DaemonDir,
    main: u16,
) -> Result<Places> {
    let (earlier, mut ports) = (dir.record()?.places.ports, BTreeMap::<String, u16>::new());
    for name in &profile.spec().launch.ports {
        let is_spare = |port: u16| {
            port != main && !live.protected.has_port(port) && !ports.values().any(|it| *it == port)
        };
        let kept =
            earlier.get(name).copied().filter(|it| is_spare(*it) && port::is_free(*it) == Ok(true));
        ports.insert(name.clone(), kept.map_or_else(|| port::unused_port(is_spare), Ok)?);
    }
    let own = OwnFiles { live, mirror: &dir.config(), run: &dir.run() };
    let config = live.setup.as_ref().and_then(|setup| Some(own.mirrored(setup.config.as_ref()?)));
    Ok(Places { run: Some(dir.run()), config, ports })
}

fn cautions(Isolation { profile, live, link, .. }: &Isolation) -> Vec<String> {
    let mut cautions =
        Vec::from_iter(profile.spec().fence.strict.is_none().then(|| NOT_STRICT.into()));
    if let Found::Hidden(pid) = live.observed.found {
        cautions.push(format!(
            "nsbx is not allowed to look at live's process {pid}, so the files, sockets and ports \
             that it holds may be unprotected"
        ));
    }
    if live.observed.port_is_anothers {
        cautions.push(
            "live was not seen to hold the port that the profile gives; `nsbx doctor` says more"
                .into(),
        );
    }
    match link {
        None if profile.uses_link() => cautions.push(
            "the profile has a link, which leads nowhere; `nsbx create NAME --link OTHER` gives it one".into(),
        ),
        Some(Link { name, port, .. }) if !port::is_open(*port) => {
            cautions.push(format!("it is linked to {name}, which is not running; `nsbx up {name}` starts that"));
        }
        _ => {}
    }
    cautions
}

fn wait_for_counts(
    daemon: &Daemon,
    client: Client,
    port: u16,
    root: &StateRoot,
    with_log: impl Fn(Error) -> Error,
) -> Result<Booted, BootError> {
    let (limit, request) = (root.settings().boot_timeout, queries::counts_request(&client)?);
    let impatient = client.clone().with_timeout(REQUEST_TIMEOUT.min(limit));
    let (mut last_reply, mut failing_since) = (None, None);
    let ready = daemon.wait_until_ready(port, limit, root.reporter(), |addresses| {
        let sent = Instant::now();
        let counts = match impatient.send(&request) {
            Ok(reply) if reply.status == SERVICE_UNAVAILABLE => Err(reply.excerpt()),
            Err(error) if impatient.timed_out(sent) => Err(error.describe()),
            reply => Ok(reply.and_then(|reply| queries::counts_in(&client, &reply))),
        };
        let counts = counts.map_err(|still_loading| last_reply = Some(still_loading)).ok()?;
        let is_final = counts.is_ok()
            || failing_since.get_or_insert_with(Instant::now).elapsed() > ERROR_PATIENCE;
        let exposed = addresses.iter().copied().filter(|address| !address.ip().is_loopback());
        is_final.then(|| (counts, exposed.collect()))
    });
    match ready {
        Ok((counts, exposed)) => Ok(Booted {
            tree: daemon.tree().clone(),
            client,
            counts,
            exposed,
            cautions: Vec::new(),
        }),
        Err(NotReady::Exited(status)) => Err(BootError::Daemon(with_log(exited(status)), status)),
        Err(NotReady::TimedOut) => {
            Err(BootError::Daemon(with_log(timed_out(daemon, port, limit, last_reply)), None))
        }
        Err(NotReady::PortTaken) => Err(BootError::PortTaken(port_claim::taken(port))),
        Err(NotReady::Cancelled) => Err(Error::cancelled().into()),
    }
}

fn exited(status: Option<ExitStatus>) -> Error {
    let (what, hint) = match status.and_then(|status| status.code()) {
        Some(code) if CANNOT_RUN.contains(&code) => {
            ("the binary cannot run", "check that it was built for this machine, and its libraries")
        }
        Some(0) => (
            "the daemon exited before it was ready",
            "it must stay in the foreground; check `launch.args` in the profile",
        ),
        _ => ("the daemon died before it was ready", "fix what its log reports, and try again"),
    };
    let how = status.map(|status| format!(" ({status})")).unwrap_or_default();
    Error::new(ErrorKind::Boot, format!("{what}{how}")).with_hint(hint)
}

/// A binary that was copied alone may look for the rest of its program from its new place.
fn explain_missing_code(binary: &Utf8Path, error: Error) -> Error {
    let bin = files::parent(binary);
    let is_missing_code = |path: &Utf8PathBuf| {
        let found = paths::nearest_existing(path);
        found != path && (found == bin || found == files::parent(bin))
    };
    let log = error.output().unwrap_or_default();
    let missing = log.lines().flat_map(paths_in).find(is_missing_code);
    let Some(missing) = missing else { return error };
    let place = missing.strip_prefix(bin).map(Utf8Path::to_owned).unwrap_or_else(|_| {
        Utf8Path::new("..").join(missing.strip_prefix(files::parent(bin)).unwrap_or(&missing))
    });
    error.with_hint(format!(
        "it looks for files near its binary; name them in the profile, as in `live.code = [{place:?}]`"
    ))
}

fn timed_out(daemon: &Daemon, port: u16, limit: Duration, last_reply: Option<String>) -> Error {
    const BE_PATIENT: &str = "if it only needs longer, raise NSBX_BOOT_TIMEOUT_SECS";
    let listeners = daemon.tree().listeners();
    let nearest = listeners.iter().find(|it| it.port() == port).or(listeners.first());
    let (state, hint) = match (last_reply, nearest) {
        (Some(reply), _) => (format!("its last answer was: {reply}"), BE_PATIENT),
        (None, None) => ("it listens on no port".to_owned(), BE_PATIENT),
        (None, Some(address)) if address.port() == port => (
            format!("it listens on {}, and nsbx reaches it only on 127.0.0.1", address.ip()),
            "give the copy the address 127.0.0.1, in the profile's `launch.env`, `launch.args` or \
             `config.replace`",
        ),
        (None, Some(address)) => (
            format!("it listens on {address}, not on port {port}"),
            "pass {port} the way that it expects, in the profile's `launch.env` or `launch.args`",
        ),
    };
    Error::new(ErrorKind::Boot, format!("the daemon was not ready after {limit:?}: {state}"))
        .with_hint(hint)
}
