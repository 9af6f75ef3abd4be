//! Passing the layer of port rules, which is slow to build, from one nsbx command to the next.
//!
//! A process that runs anyway keeps it. A command sends its ports. The keeper replies with the
//! layer, or else with nothing, and then takes the one that the command builds.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nsbx_snapshot::Digest;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

/// Each takes some megabytes of the kernel's memory.
const MOST_LAYERS: usize = 3;
/// A keeper that is slower than this, or stopped, saves no time.
const REPLY_LIMIT: Duration = Duration::from_millis(50);
const BUILD_LIMIT: Duration = Duration::from_secs(2);
/// How often a keeper tries for the place of one that may have ended.
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// A digest of the ports, in hexadecimal.
type Key = [u8; 64];

/// Another release may build another layer for the same ports.
fn name_for(scope: &str) -> String {
    let user = rustix::process::geteuid().as_raw();
    let whose = format!("{} {user} {scope}", env!("CARGO_PKG_VERSION"));
    format!("nsbx-fence-{}", Digest::of_bytes(whose.as_bytes()).short())
}

/// The layer that denies `ports`: the keeper's if it has one, and otherwise what `build` makes.
pub(super) fn layer<E>(
    scope: Option<&str>,
    ports: &BTreeSet<u16>,
    build: impl FnOnce() -> Result<OwnedFd, E>,
) -> Result<OwnedFd, E> {
    let mut key: Key = [0; 64];
    key.copy_from_slice(Digest::of_bytes(format!("{ports:?}").as_bytes()).to_string().as_bytes());
    let ask = |scope| {
        let keeper = connect(scope)?;
        send(&keeper, &key, None)?;
        receive(&keeper).map(|(named, layer)| (keeper, layer.filter(|_| named == key)))
    };
    match scope.map(ask) {
        Some(Ok((_, Some(layer)))) => Ok(layer),
        Some(Ok((keeper, None))) => build().inspect(|layer| drop(send(&keeper, &key, Some(layer)))),
        _ => build(),
    }
}

/// Keeps layers for the commands of this scope, whenever no other process does. It never returns.
pub(super) fn keep(scope: &str) -> ! {
    loop {
        let address = SocketAddr::from_abstract_name(name_for(scope));
        if let Ok(listener) = address.and_then(|address| UnixListener::bind_addr(&address)) {
            let mut layers = Vec::new();
            for command in listener.incoming().map_while(Result::ok) {
                // A command that gets no reply builds its own.
                let _ = serve(&command, &mut layers);
            }
        }
        std::thread::sleep(BETWEEN_TRIES);
    }
}

fn serve(command: &UnixStream, layers: &mut Vec<(Key, OwnedFd)>) -> io::Result<()> {
    require_own_user(command, BUILD_LIMIT)?;
    let (key, _) = receive(command)?;
    let known = layers.iter().find(|(own, _)| *own == key).map(|(_, layer)| layer);
    send(command, &key, known)?;
    if known.is_none()
        && let (_, Some(layer)) = receive(command)?
    {
        layers.insert(0, (key, layer));
        layers.truncate(MOST_LAYERS);
    }
    Ok(())
}

/// This does not wait for a keeper whose queue is full.
fn connect(scope: &str) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name_for(scope).as_bytes())?)?;
    let keeper = UnixStream::from(socket);
    keeper.set_nonblocking(false)?;
    require_own_user(&keeper, REPLY_LIMIT).map(|()| keeper)
}

/// Any user can take the name, or connect to it.
fn require_own_user(peer: &UnixStream, patience: Duration) -> io::Result<()> {
    if rustix::net::sockopt::socket_peercred(peer)?.uid != rustix::process::geteuid() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    peer.set_read_timeout(Some(patience))
}

fn send(peer: &UnixStream, key: &Key, layer: Option<&OwnedFd>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (layers, mut rights) =
        (Vec::from_iter(layer.map(AsFd::as_fd)), SendAncillaryBuffer::new(&mut space));
    if !layers.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(&layers));
    }
    Ok(rustix::net::sendmsg(peer, &[IoSlice::new(key)], &mut rights, SendFlags::NOSIGNAL)
        .map(drop)?)
}

fn receive(peer: &UnixStream) -> io::Result<(Key, Option<OwnedFd>)> {
    let (mut key, mut space) =
        ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let read = rustix::net::recvmsg(
        peer,
        &mut [IoSliceMut::new(&mut key)],
        &mut rights,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let layer = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut layers) => layers.next(),
        _ => None,
    });
    if read.bytes == key.len() {
        Ok((key, layer))
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::base::{token, wait};

    /// Any file stands for a layer. Returns its inode, and whether it had to be built.
    fn get(scope: &str, ports: &[u16]) -> (u64, bool) {
        let is_built = Cell::new(false);
        let build = || tempfile::tempfile().map(OwnedFd::from).inspect(|_| is_built.set(true));
        let file = File::from(layer(Some(scope), &ports.iter().copied().collect(), build).unwrap());
        (file.metadata().unwrap().ino(), is_built.get())
    }

    #[test]
    fn a_layer_is_given_only_for_the_same_ports_and_scope() {
        let scope = token::random_hex().unwrap();
        assert!(get(&scope, &[1]).1);
        let keepers = scope.clone();
        std::thread::spawn(move || keep(&keepers));
        let kept = |ports| {
            let hit = || Ok(Some(get(&scope, ports)).filter(|(_, is_built)| !is_built));
            wait::until(Duration::from_secs(30), hit).unwrap().unwrap().0
        };
        let (one, two) = (kept(&[1]), kept(&[1, 2]));
        assert!(one != two && kept(&[1]) == one);
        assert!(get(&scope, &[2]).1 && get("another scope", &[1]).1);
    }

    #[test]
    fn a_keeper_that_never_replies_is_done_without() {
        let scope = token::random_hex().unwrap();
        let address = SocketAddr::from_abstract_name(name_for(&scope)).unwrap();
        let _deaf = UnixListener::bind_addr(&address).unwrap();
        assert!(get(&scope, &[1]).1);
    }
}
