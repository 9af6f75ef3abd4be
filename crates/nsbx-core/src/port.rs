//! Giving each sandbox a port of its own.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::net::{self, AddressFamily, SocketType};

use crate::live::Protected;
use crate::{Error, ErrorKind, Nsbx, Result, files};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const CHOOSE_ANOTHER: &str = "choose another port, or leave out --port to get a free one";

/// The port is in the claim's name, not its content, so a power cut cannot leave half of one.
const CLAIM_PREFIX: &str = ".port-";

/// Reserves a port for the sandbox in the folder `owner`, until that is removed.
pub(crate) fn claim(
    nsbx: &Nsbx,
    owner: &Utf8Path,
    wanted: Option<u16>,
    protected: &Protected,
) -> Result<u16> {
    let _lock = nsbx.lock(".ports", "the ports")?;
    let claims = claims(&nsbx.settings().root)?;
    let is_spare = |port: u16| !protected.has_port(port) && !claims.contains_key(&port);
    let port = match (wanted, nsbx.settings().port_base) {
        (Some(0), _) | (None, 0) => from_system(is_spare)?,
        (Some(port), _) => {
            protected.refuse_port(port)?;
            if let Some(holder) = claims.get(&port).and_then(|dir| dir.file_name()) {
                let message = format!("port {port} belongs to the sandbox {holder}");
                return Err(Error::new(ErrorKind::PortTaken, message).with_hint(CHOOSE_ANOTHER));
            }
            require_free(port).map_err(|error| error.with_hint(CHOOSE_ANOTHER))?;
            port
        }
        (None, base) => (base..=u16::MAX)
            .find(|port| is_spare(*port) && require_free(*port).is_ok())
            .ok_or_else(|| {
                Error::new(ErrorKind::PortTaken, format!("no port from {base} up is free"))
                    .with_hint("lower NSBX_PORT_BASE")
            })?,
    };
    for (_, old) in claims_in(owner) {
        nsbx_snapshot::remove_tree(&old)?;
    }
    files::make_dir(&owner.join(format!("{CLAIM_PREFIX}{port}")))?;
    Ok(port)
}

fn claims(root: &Utf8Path) -> Result<BTreeMap<u16, Utf8PathBuf>> {
    let mut claims = BTreeMap::new();
    for dir in files::entries(root)? {
        claims.extend(claims_in(&dir).map(|(port, _)| (port, dir.clone())));
    }
    Ok(claims)
}

fn claims_in(dir: &Utf8Path) -> impl Iterator<Item = (u16, Utf8PathBuf)> + use<> {
    files::entries(dir).unwrap_or_default().into_iter().filter_map(|path| {
        let port = path.file_name()?.strip_prefix(CLAIM_PREFIX)?.parse().ok()?;
        Some((port, path))
    })
}

/// A free port of the operating system's choosing.
pub(crate) fn from_system(is_spare: impl Fn(u16) -> bool) -> Result<u16> {
    const TRIES: usize = 1000;
    let offer = || SocketAddr::try_from(net::getsockname(bind(0).ok()?).ok()?).ok();
    (0..TRIES)
        .filter_map(|_| offer().map(|address| address.port()))
        .find(|port| is_spare(*port))
        .ok_or_else(|| Error::new(ErrorKind::PortTaken, "the system has no free port"))
}

pub(crate) fn require_free(port: u16) -> Result<()> {
    match bind(port) {
        // macOS lets us bind loopback while another process holds the wildcard address.
        Ok(_) if cfg!(target_os = "macos") && is_open(port) => Err(taken(port)),
        Ok(_) => Ok(()),
        Err(rustix::io::Errno::ADDRINUSE) => Err(taken(port)),
        Err(cause) => {
            Err(Error::new(ErrorKind::PortTaken, format!("cannot use port {port}"))
                .caused_by(cause))
        }
    }
}

pub(crate) fn taken(port: u16) -> Error {
    Error::new(ErrorKind::PortTaken, format!("another process is listening on port {port}"))
        .with_hint(format!(
            "stop it (`lsof -i :{port}` names it), or move the data to a new port with \
             `nsbx create NEW --from NAME`"
        ))
}

/// Whether something accepts connections on loopback. Nothing is sent to it.
pub(crate) fn is_open(port: u16) -> bool {
    TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), CONNECT_TIMEOUT).is_ok()
}

/// Binds without listening, so a copy of the socket in a forked child blocks no daemon.
fn bind(port: u16) -> rustix::io::Result<OwnedFd> {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
    Ok(socket)
}
