//! A third-party daemon that runs as "live", as a child of the test.

use std::fs::File;
use std::process::Child;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::Inventory;

use crate::processes::{self, Signal};
use crate::{World, on_path, repository};

pub struct RealDaemon {
    pub binary: Utf8PathBuf,
    pub data_dir: Utf8PathBuf,
    pub port: u16,
    pub env: Vec<(&'static str, String)>,
    child: Option<Child>,
}

impl RealDaemon {
    /// `env` gives its variables for a data folder and a port. It is not started.
    pub fn new(
        world: &World,
        program: &str,
        env: impl FnOnce(&Utf8Path, u16) -> Vec<(&'static str, String)>,
    ) -> Self {
        let (data_dir, port) = (world.dir().join("live/data"), nsbx_standin::free_port());
        std::fs::create_dir_all(&data_dir).unwrap();
        Self { binary: on_path(program), env: env(&data_dir, port), data_dir, port, child: None }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Returns at once; the caller knows what ready means.
    pub fn spawn(&mut self, world: &World) {
        let dir = self.data_dir.parent().unwrap();
        let log = File::options().append(true).create(true).open(dir.join("log")).unwrap();
        let mut command = world.program(&self.binary);
        command
            .envs(self.env.clone())
            .current_dir(dir)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        self.child = Some(command.spawn().unwrap());
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("it is not running").id()
    }

    pub fn stop(&mut self) {
        processes::signal(self.pid(), Signal::TERM);
        self.child.take().unwrap().wait().unwrap();
    }

    pub fn files(&self) -> Inventory {
        Inventory::of(&self.data_dir, &()).unwrap()
    }

    /// The example profile called `name`, pointed at this daemon in place of a system unit.
    pub fn profile(&self, name: &str) -> String {
        let example = repository().join(format!("examples/profiles/{name}.toml"));
        let env: String =
            self.env.iter().map(|(name, value)| format!("live.env.{name} = {value:?}\n")).collect();
        let (binary, backups) = (&self.binary, self.data_dir.with_file_name("backups"));
        format!(
            "extends = {example:?}\nlive.manager = 'none'\nlive.binary = {binary:?}\nlive.backups = {backups:?}\n{env}"
        )
    }
}

impl Drop for RealDaemon {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
