//! The snapshot, kept as it was taken.
//!
//! It is not synced, which would cost seconds. Instead it is hashed again before use if the
//! machine has restarted, or a file has been touched, since it was last known to be whole.

use camino::Utf8PathBuf;
use nsbx_snapshot::{Digest, Inventory};
use serde::{Deserialize, Serialize};

use crate::base::{Error, ErrorKind, Record, Result};
use crate::sandbox::{Sandbox, SandboxDir};
use crate::supervise::boot_id;

/// `origin.json`.
#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    stamp: Digest,
    boot: String,
}

impl Record for Stamp {
    const FORMAT: u32 = 1;
}

fn present_stamp(dir: &SandboxDir) -> Result<Stamp> {
    Ok(Stamp { stamp: nsbx_snapshot::stamp(&dir.origin())?, boot: boot_id() })
}

pub(crate) fn record_stamp(dir: &SandboxDir) -> Result<()> {
    present_stamp(dir)?.write_unsynced(&dir.origin_stamp())
}

/// The snapshot's folder, once it is known to match the manifest.
pub(crate) fn verified(sandbox: &Sandbox) -> Result<Utf8PathBuf> {
    let (origin, present) = (sandbox.dir.origin(), present_stamp(&sandbox.dir)?);
    match Stamp::read(&sandbox.dir.origin_stamp()) {
        // With no id for this boot, a restart cannot be ruled out.
        Ok(recorded) if recorded == present && !present.boot.is_empty() => return Ok(origin),
        Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
        _ => sandbox.reporter().step("checking the snapshot's digests")?,
    }
    let files = Inventory::of(&origin, sandbox.reporter())?;
    if let Some(change) = sandbox.manifest.files.changes(&files).first() {
        let message = format!("{origin}/{} is no longer as it was snapshotted", change.path);
        return Err(Error::new(ErrorKind::Damaged, message)
            .with_hint("make a new sandbox from live; this one's own data is not affected"));
    }
    present.write_unsynced(&sandbox.dir.origin_stamp())?;
    Ok(origin)
}
