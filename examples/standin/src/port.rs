//! Ports for daemons under test.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;

/// A loopback port that the OS chose, free just now, and never returned before in this process.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let address =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|held| held.local_addr());
        let port = address.expect("cannot bind a loopback port").port();
        if GIVEN.lock().expect("another thread panicked").insert(port) {
            return port;
        }
    }
}
