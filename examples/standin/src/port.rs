//! Ports for daemons under test.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Mutex;

/// A loopback port that the OS chose, free just now, and never returned before in this process.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let port = reserve().expect("cannot bind a loopback port");
        if GIVEN.lock().expect("another thread panicked").insert(port) {
            return port;
        }
    }
}

/// Leaves the port in TIME_WAIT. The OS then offers it to nobody else for a minute, while a daemon
/// that sets `SO_REUSEADDR` can still bind it.
fn reserve() -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let _client = TcpStream::connect(address)?;
    listener.accept()?.0.shutdown(Shutdown::Both)?;
    Ok(address.port())
}
