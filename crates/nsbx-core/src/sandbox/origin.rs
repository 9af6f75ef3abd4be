//! The snapshot, kept as it was taken.
//!
//! It is not synced, which would cost seconds. Instead it is hashed again before use if the
//! machine has restarted, or a file has been touched, since it was last known to be whole.

use camino::Utf8PathBuf;
use nsbx_snapshot::{Digest, Inventory};
use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::record::Record;
use crate::{Error, ErrorKind, Result, Sandbox, process};

/// `origin.json`.
#[derive(PartialEq, Serialize, Deserialize)]
struct Seal {
    stamp: Digest,
    boot: String,
}

impl Record for Seal {
    const FORMAT: u32 = 1;
}

fn present_seal(layout: &Layout) -> Result<Seal> {
    Ok(Seal { stamp: nsbx_snapshot::stamp(&layout.origin())?, boot: process::boot_id() })
}

pub(crate) fn seal(layout: &Layout) -> Result<()> {
    present_seal(layout)?.write_unsynced(&layout.origin_seal())
}

impl Sandbox {
    /// The snapshot's folder, once it is known to match the manifest.
    pub(crate) fn origin(&self) -> Result<Utf8PathBuf> {
        let (origin, present) = (self.layout.origin(), present_seal(&self.layout)?);
        match Seal::read(&self.layout.origin_seal()) {
            Ok(seal) if seal == present => return Ok(origin),
            Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
            _ => self.nsbx.reporter().step("checking the snapshot's digests")?,
        }
        let files = Inventory::of(&origin, self.nsbx.reporter())?;
        if let Some(change) = self.manifest.files.changes(&files).first() {
            let message = format!("{origin}/{} is no longer as it was snapshotted", change.path);
            return Err(Error::new(ErrorKind::Damaged, message)
                .with_hint("make a new sandbox from live; this one's own data is not affected"));
        }
        present.write_unsynced(&self.layout.origin_seal())?;
        Ok(origin)
    }
}
