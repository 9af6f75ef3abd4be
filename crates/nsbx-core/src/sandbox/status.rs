//! A sandbox's state, found without contacting its daemon.

use std::fmt;
use std::net::SocketAddr;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use nsbx_snapshot::Digest;
use serde::Serialize;

use crate::base::{Name, Result};
use crate::sandbox::{CloneMethod, Provenance, Sandbox, last_use, links};
use crate::supervise::{FenceReport, ProcessTree};

/// The state of a folder in the state root. A [`Sandbox`] is in one of the first three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// Its daemon is alive.
    Running,
    /// Its daemon was stopped, or the machine has restarted.
    Stopped,
    /// Its daemon ended without being asked to.
    Crashed,
    /// It is still being made.
    Creating,
    /// Its files are damaged, or from a later release.
    Unreadable,
    /// nsbx did not make it, and never touches it.
    Foreign,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What there is to know of a sandbox.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Its name.
    pub name: Name,
    /// The daemon that it is a copy of, by the name in its profile.
    pub daemon: String,
    /// Whether it runs.
    pub state: State,
    /// Whether its running daemon is paused until the disk has room again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Its port.
    pub port: u16,
    /// Its address.
    pub url: String,
    /// Its daemon's process id, while it runs.
    pub pid: Option<u32>,
    /// The folder that its daemon serves.
    pub data_dir: Utf8PathBuf,
    /// Its binary's digest.
    pub binary_sha256: Digest,
    /// What was enforced when its daemon last started.
    pub fence: FenceReport,
    /// Addresses beyond loopback on which its daemon listens.
    pub exposed: Vec<SocketAddr>,
    /// Where its binary came from.
    pub source: Provenance,
    /// How its snapshot was made.
    pub clone: CloneMethod,
    /// The sandbox that it was copied from.
    pub parent: Option<Name>,
    /// The sandbox that it calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Name>,
    /// When it was made.
    pub created_at: Timestamp,
    /// When a command last ran in it, changed it, validated it or loaded its pin.
    pub last_used_at: Timestamp,
    /// When `gc` may remove it.
    pub expires_at: Option<Timestamp>,
}

pub(crate) fn status(sandbox: &Sandbox) -> Result<Status> {
    let (record, manifest) = (sandbox.dir.daemon_dir().record()?, &sandbox.manifest);
    let pid = record.tree.filter(ProcessTree::is_running).map(|tree| tree.leader.pid);
    Ok(Status {
        name: sandbox.name.clone(),
        daemon: sandbox.profile.name().to_owned(),
        state: sandbox.state()?,
        paused: pid.is_some() && sandbox.dir.daemon_dir().is_halted(),
        port: sandbox.port(),
        url: sandbox.url(),
        pid,
        data_dir: sandbox.data_dir(),
        binary_sha256: sandbox.binary_sha256().unwrap_or(manifest.binary_sha256),
        fence: manifest.fence.clone(),
        exposed: if pid.is_some() { record.exposed } else { Vec::new() },
        source: manifest.source.summary(),
        clone: manifest.clone,
        parent: manifest.parent.clone(),
        link: links::stored(&sandbox.dir)?.map(|link| link.name),
        created_at: manifest.created_at,
        last_used_at: last_use::of(sandbox),
        expires_at: manifest.expires_at,
    })
}
