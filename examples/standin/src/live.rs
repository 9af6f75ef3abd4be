//! A stand-in for the production daemon.

mod builder;

use std::fs;
use std::process::{Child, Command};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub use self::builder::LiveBuilder;
use crate::digest::digest_files;
use crate::job::Job;
use crate::{Standin, http, wait_for};

/// What `/api/stats` reports.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Counts {
    /// Nodes.
    pub nodes: u64,
    /// Edges.
    pub edges: u64,
}

/// A "live" engram in a home folder of its own. A daemon that it started is killed on drop.
#[derive(Debug)]
pub struct Live {
    home: Utf8PathBuf,
    data_dir: Utf8PathBuf,
    plist: Utf8PathBuf,
    binary: Utf8PathBuf,
    log: Utf8PathBuf,
    port: u16,
    key: String,
    child: Option<Child>,
}

impl Live {
    /// Begins a live daemon under `home`.
    pub fn builder(standin: &Standin, home: impl AsRef<Utf8Path>) -> LiveBuilder {
        LiveBuilder::new(standin, home.as_ref())
    }

    /// The home folder.
    pub fn home(&self) -> &Utf8Path {
        &self.home
    }

    /// `~/.neuron/engram`.
    pub fn data_dir(&self) -> &Utf8Path {
        &self.data_dir
    }

    /// The job's definition.
    pub fn plist(&self) -> &Utf8Path {
        &self.plist
    }

    /// The stock binary, even after the plist has been pointed at another.
    pub fn binary(&self) -> &Utf8Path {
        &self.binary
    }

    /// The daemon's port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The API key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The pid of the daemon that [`start`](Self::start) started.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("live is not running as our child").id()
    }

    /// What the daemon has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// A digest of every file in the store, the plist and the stock binary.
    pub fn fingerprint(&self) -> String {
        digest_files(&[&self.data_dir, &self.plist, &self.binary])
    }

    /// Sends GET to a path such as `/api/stats`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        http::get(&format!("{}{path}", self.url()))
    }

    /// Sends POST, adding the key to the object `body`.
    #[track_caller]
    pub fn post(&self, path: &str, mut body: Value) -> Value {
        body["_auth"] = self.key().into();
        http::post(&format!("{}{path}", self.url()), &body)
    }

    /// Asks the daemon for its counts.
    #[track_caller]
    pub fn counts(&self) -> Counts {
        let stats = self.get("/api/stats");
        match (stats["node_count"].as_u64(), stats["edge_count"].as_u64()) {
            (Some(nodes), Some(edges)) => Counts { nodes, edges },
            _ => panic!("no counts in {stats}"),
        }
    }

    /// Writes a node and returns its id.
    #[track_caller]
    pub fn write(&self, content: &str) -> String {
        let reply = self.post("/api/nodes", json!({ "content": content }));
        reply["id"].as_str().unwrap_or_else(|| panic!("no id in {reply}")).to_owned()
    }

    /// Whether a daemon with this key answers on the port, whoever started it.
    pub fn is_serving(&self) -> bool {
        let url = format!("{}/api/env?name=ENGRAM_API_KEY", self.url());
        http::request("GET", &url, None).is_ok_and(|reply| reply["value"] == self.key())
    }

    /// Runs the plist's job, as it reads now, as a direct child, and waits until it answers.
    pub fn start(&mut self) {
        assert!(self.child.is_none(), "live is already running");
        let job: Job = plist::from_file(&self.plist)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", self.plist));
        let by_hand = |mut command: Command| command.env_remove("XPC_SERVICE_NAME").spawn();
        let child = job.command(&self.home).and_then(by_hand);
        self.child = Some(child.expect("cannot start live"));
        wait_for("live to answer", || {
            if let Some(status) = self.child.as_mut()?.try_wait().expect("cannot wait for live") {
                panic!("live ended at boot with {status}:\n{}", self.log());
            }
            self.is_serving().then_some(())
        });
    }

    /// Sends SIGTERM to the child, if there is one, and waits for its end.
    pub fn stop(&mut self) {
        self.end(Signal::TERM);
    }

    /// Sends SIGKILL to the child, if there is one, and waits for its end.
    pub fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    fn end(&mut self, signal: Signal) {
        let Some(mut child) = self.child.take() else { return };
        // Once the child is reaped, its pid may be someone else's.
        if let Ok(None) = child.try_wait() {
            let _ = kill_process(Pid::from_child(&child), signal);
            let _ = child.wait();
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.kill();
    }
}
