//! Copying the store of a daemon that may be running, without disturbing it.

use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::{Hasher, Inventory, Progress, capture, capture_twice};

use crate::launcher::Launcher;
use crate::redirect::Address;
use crate::run::unattended;
use crate::scratch::Scratch;
use crate::{Client, CloneMethod, Counts, Error, ErrorKind, Result, exports, template};

const NOT_COPIED: &str =
    "a socket, pipe or device, or a link to one, to nothing, or to a folder above a store";

/// A store, and the daemon that may be writing it.
pub(crate) struct Store {
    pub(crate) dir: Utf8PathBuf,
    pub(crate) port: u16,
    /// Or the reason why there is nobody to ask.
    pub(crate) client: Result<Client, String>,
}

/// The daemon's counts just before and just after a copy.
pub(crate) struct Expected {
    pub(crate) least: Counts,
    pub(crate) most: Counts,
}

pub(crate) struct Copied {
    pub(crate) method: CloneMethod,
    /// Or the reason why there are no counts to compare with.
    pub(crate) expected: Result<Expected, String>,
    /// What links in the store led to outside it.
    pub(crate) outside: Vec<Utf8PathBuf>,
    hasher: Option<Hasher>,
}

impl Copied {
    /// The digests of the copy, which is at `dest`.
    pub(crate) fn inventory(&self, dest: &Utf8Path, progress: &dyn Progress) -> Result<Inventory> {
        Ok(match &self.hasher {
            Some(hasher) => hasher.inventory(progress)?,
            None => Inventory::of(dest, progress)?,
        })
    }

    /// Whether a daemon that booted on the copy with these counts has all of the data.
    pub(crate) fn is_whole(&self, counts: Option<&Counts>) -> bool {
        let Ok(expected) = &self.expected else { return true };
        counts.is_some_and(|counts| counts.reaches(&expected.least))
    }
}

impl Store {
    fn counts(&self) -> Result<Counts, String> {
        self.client.as_ref()?.counts().map_err(|error| error.describe())
    }
}

impl Launcher {
    pub(crate) fn live_store(&self) -> Store {
        let Self { live, profile, .. } = self;
        let client = match live.serves_data_dir {
            true => Ok(live.client(profile)),
            false => Err("live's job serves another folder".into()),
        };
        Store { dir: live.data_dir.clone(), port: live.port, client }
    }

    /// Copies `store` to `dest`, which must not exist.
    pub(crate) fn copy(&self, store: &Store, dest: &Utf8Path) -> Result<Copied> {
        self.copy_with_twin(store, dest, None)
    }

    /// As [`Self::copy`]. If it is the files that are copied, they go to `twin` as well.
    pub(crate) fn copy_with_twin(
        &self,
        store: &Store,
        dest: &Utf8Path,
        twin: Option<&Utf8Path>,
    ) -> Result<Copied> {
        let reporter = self.nsbx.reporter();
        let before = store.counts();
        let (method, outside, hasher) = match &store.client {
            Ok(client) if before.is_ok() && !self.profile.spec().store.backup.is_empty() => {
                self.run_backup(store, client, dest)?;
                (CloneMethod::Backup, Vec::new(), None)
            }
            _ => {
                let rules = self.profile.copy_rules()?;
                let capture = match twin {
                    Some(twin) => capture_twice(&store.dir, dest, twin, &rules, reporter)?,
                    None => capture(&store.dir, dest, &rules, reporter)?,
                };
                for path in capture.left_out() {
                    reporter.note(&format!("left out {}: it is {NOT_COPIED}", path.display()));
                }
                let outside = capture.outside_targets().iter().cloned();
                let outside = outside.filter_map(|path| path.try_into().ok()).collect();
                (CloneMethod::of_capture(capture.method()), outside, Some(capture.hasher()))
            }
        };
        let expected = before.map(|before| {
            let after = store.counts().unwrap_or_else(|_| before.clone());
            Expected { least: before.lowest(&after), most: before.highest(&after) }
        });
        Ok(Copied { method, expected, outside, hasher })
    }

    fn run_backup(&self, store: &Store, client: &Client, dest: &Utf8Path) -> Result<()> {
        let (settings, spec) = (self.nsbx.settings(), &self.profile.spec().store);
        let (scratch, fence) = (Scratch::new(&self.nsbx)?, self.fence.with_ports_open());
        let address = Address { data: &store.dir, port: store.port, key: client.key() };
        let port = store.port.to_string();
        let values = [
            ("url", client.url()),
            ("port", &port),
            ("data", store.dir.as_str()),
            ("dest", dest.as_str()),
            ("tmp", scratch.dir().as_str()),
        ];
        let failed = |message: String| {
            Error::new(ErrorKind::Snapshot, message)
                .with_hint("check `store.backup` and `store.settle_secs` in the profile")
        };
        for words in &spec.backup {
            let words: Vec<String> = words.iter().map(|w| template::fill(w, &values)).collect();
            let mut command = fence.command(&words[0], settings, scratch.dir())?;
            command.args(&words[1..]).current_dir(scratch.dir());
            command.envs(exports::of_profile(&self.profile, address));
            let limit = Duration::from_secs(spec.settle_secs.into());
            let ran = unattended(&self.nsbx, &fence, command, limit)?;
            if let Some(how) = ran.failure {
                let message = format!("the backup command {} {how}", words[0]);
                return Err(failed(message).with_output(ran.output));
            }
        }
        match dest.is_dir() {
            true => Ok(()),
            false => Err(failed("the backup commands made no folder at {dest}".into())),
        }
    }
}
