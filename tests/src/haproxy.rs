//! Real HAProxy, set up as in `examples/haproxy/`.

use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Stdio};

use crate::{World, on_path, processes, repository};

pub struct Haproxy {
    pub port: u16,
    child: Child,
    /// A socket's path must be short.
    sockets: tempfile::TempDir,
}

impl Haproxy {
    pub fn start(world: &World, daemon_port: u16) -> Self {
        let (port, sockets) = (nsbx_standin::free_port(), tempfile::tempdir().unwrap());
        let mut command = world.program(on_path("haproxy"));
        command.args(["-db", "-f"]).arg(repository().join("examples/haproxy/haproxy.cfg"));
        command.env("PROXY_PORT", port.to_string()).env("DAEMON_PORT", daemon_port.to_string());
        command.env("HOLD_LUA", repository().join("examples/haproxy/hold.lua"));
        command.env("ADMIN_SOCKET", sockets.path().join("admin")).stdout(Stdio::null());
        let proxy = Self { port, child: command.spawn().unwrap(), sockets };
        processes::wait_until("HAProxy", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
        });
        proxy
    }

    /// The lines of a profile that pause and resume its clients.
    pub fn hooks(&self) -> String {
        let script = repository().join("examples/haproxy/clients");
        let socket = self.sockets.path().join("admin");
        let line = |verb| format!("promote.{verb} = [{script:?}, '{verb}', {socket:?}]\n");
        ["pause", "resume"].map(line).concat()
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
