//! The files of a throwaway job.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::base::{Record, Result, StateRoot};
use crate::daemon::{Link, Places};
use crate::live::Live;
use crate::profile::Profile;
use crate::profile::spec::Scope;
use crate::sandbox::{DaemonDir, Isolation};
use crate::supervise::ProcessTree;

/// The job's variables that name its folder, and the binary that a cutover replaces.
pub(super) const FOLDER_VAR: &str = "NSBX_THROWAWAY";
pub(super) const BINARY_VAR: &str = "NSBX_THROWAWAY_BINARY";

/// `throwaway.json`, which is written before the manager is told of the job.
#[derive(Serialize, Deserialize)]
pub(super) struct ThrowawayRecord {
    /// The process that is rehearsing.
    pub(super) owner: ProcessTree,
    /// The real live, with all that was protected when the rehearsal began.
    pub(super) live: Live,
    pub(super) link: Option<Link>,
    pub(super) is_fenced: bool,
    pub(super) port: u16,
    pub(super) key: String,
    pub(super) places: Places,
    /// The folder for its unit, if the manager is systemd.
    pub(super) units: Option<Utf8PathBuf>,
    pub(super) scope: Scope,
}

impl Record for ThrowawayRecord {
    const FORMAT: u32 = 1;
}

impl ThrowawayRecord {
    pub(super) fn isolation(&self, root: &StateRoot, folder: &Folder) -> Result<Isolation> {
        let profile = Profile::load(folder.profile(), root.settings())?;
        let mut isolation = Isolation::new(root, profile, self.live.clone())?;
        isolation.link.clone_from(&self.link);
        Ok(isolation)
    }
}

/// Its scratch folder.
pub(super) struct Folder(pub(super) Utf8PathBuf);

impl Folder {
    /// This is never read from a file, so no damage to one can turn an order on live.
    pub(super) fn label(&self) -> String {
        format!("nsbx-rehearsal-{}", self.0.file_name().unwrap_or_default())
    }

    /// A plist stays out of the folders that launchd reads at login, and a unit is never enabled.
    pub(super) fn definition(&self, record: &ThrowawayRecord) -> Utf8PathBuf {
        match &record.units {
            Some(units) => units.join(format!("{}.service", self.label())),
            None => self.0.join(format!("{}.plist", self.label())),
        }
    }

    pub(super) fn daemon_dir(&self) -> DaemonDir {
        DaemonDir::new(self.0.clone())
    }

    pub(super) fn record(&self) -> Utf8PathBuf {
        self.0.join("throwaway.json")
    }

    /// The real live's profile.
    pub(super) fn profile(&self) -> Utf8PathBuf {
        self.0.join("profile.toml")
    }

    pub(super) fn key(&self) -> Utf8PathBuf {
        self.0.join("key")
    }

    /// The milliseconds that the last start spent in nsbx.
    pub(super) fn delay(&self) -> Utf8PathBuf {
        self.0.join("delay")
    }

    pub(super) fn backups(&self) -> Utf8PathBuf {
        self.0.join("backups")
    }

    pub(super) fn installed(&self) -> Utf8PathBuf {
        self.0.join("installed")
    }
}
