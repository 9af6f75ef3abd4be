//! What the program under test does. It is nsbx itself, so that the test needs no other.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, getppid, kill_process};

use crate::base::wait;

pub(super) const COMMAND: &str = "self-test-subject";
pub(super) const DONE: &str = "done";
pub(super) const DENIED: &str = "denied";
/// What `serve` keeps in memory.
pub(super) const HELD_BYTES: u64 = 64 << 20;

/// Makes one attempt, and returns `done`, `denied` or another error's text.
pub fn attempt(action: &str, target: &str) -> String {
    match perform(action, target) {
        Ok(()) => DONE.into(),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => DENIED.into(),
        Err(error) => error.to_string(),
    }
}

fn perform(action: &str, target: &str) -> io::Result<()> {
    let address =
        || target.parse().map(|port| (Ipv4Addr::LOCALHOST, port)).map_err(io::Error::other);
    match action {
        "read" => File::open(target).map(drop),
        "write" => File::options().append(true).open(target).map(drop),
        "create" => File::create(format!("{target}.new")).map(drop),
        "remove" => fs::remove_file(target),
        "rename" => fs::rename(target, format!("{target}.moved")),
        "bind" => TcpListener::bind(address()?).map(drop),
        "connect" => TcpStream::connect(address()?).map(drop),
        "dial" => UnixStream::connect(target).map(drop),
        "run" => Command::new(target).arg("help").output().map(drop),
        "signal" => {
            let pid = target.parse().ok().and_then(Pid::from_raw).ok_or(ErrorKind::InvalidInput)?;
            // Every process ignores this one unless it asks for it.
            Ok(kill_process(pid, Signal::URG)?)
        }
        "serve" => {
            let (parent, held) = (getppid(), vec![1_u8; HELD_BYTES as usize]);
            let _listener = TcpListener::bind(address()?)?;
            // It ends with the test, even if that is killed.
            let _ =
                wait::until(Duration::from_secs(60), || Ok((getppid() != parent).then_some(())));
            std::hint::black_box(held);
            Ok(())
        }
        _ => Err(ErrorKind::InvalidInput.into()),
    }
}
