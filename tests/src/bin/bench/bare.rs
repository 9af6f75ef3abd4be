//! A daemon started by hand, as the baselines do it.

use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use camino::Utf8Path;
use nsbx_standin::{free_port, http};
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::{World, etcd};

pub(crate) struct Bare {
    child: Child,
    pub(crate) url: String,
}

impl Bare {
    /// Returns once the stand-in has given its counts.
    pub(crate) fn standin(world: &World, binary: &Utf8Path, data: &Utf8Path) -> Self {
        let port = free_port();
        let env = vec![("ENGRAM_DATA_DIR", data.to_string()), ("ENGRAM_PORT", port.to_string())];
        let bare = Self::listening(world, binary, env, port);
        assert!(http::get(&format!("{}/api/stats", bare.url))["node_count"].as_u64() > Some(0));
        bare
    }

    pub(crate) fn etcd(world: &World, binary: &Utf8Path, data: &Utf8Path) -> Self {
        let port = free_port();
        let bare = Self::listening(world, binary, etcd::env(data, port), port);
        etcd::wait_until_ready(&bare.url);
        bare
    }

    fn listening(world: &World, binary: &Utf8Path, env: Vec<(&str, String)>, port: u16) -> Self {
        let mut command = world.program(binary);
        let mut child =
            command.envs(env).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(child.try_wait().unwrap().is_none(), "{binary} died at boot");
            std::thread::sleep(Duration::from_millis(1));
        }
        Self { child, url: format!("http://127.0.0.1:{port}") }
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        processes::signal(self.child.id(), Signal::TERM);
        let _ = self.child.wait();
    }
}
