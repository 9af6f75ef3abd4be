//! Copying the store of a daemon that may be running, without disturbing it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::{Hasher, Inventory, Progress, capture, capture_twice, copy_size};

use crate::base::{Error, ErrorKind, IoContext, Reporter, Result, files, token};
use crate::daemon::{Client, Counts};
use crate::live::redirect;
use crate::sandbox::{CloneMethod, Isolation, Scratch, space, user_access};
use crate::supervise::run_unattended;

const NOT_COPIED: &str =
    "a socket, pipe or device, or a link to one, to nothing, or to a folder above a store";

/// A store, and the daemon that may be writing it.
pub(crate) struct Store {
    pub(crate) dir: Utf8PathBuf,
    pub(crate) is_live: bool,
    /// A client for that daemon, or the reason why there is none.
    pub(crate) client: Result<Client, String>,
}

/// The daemon's counts just before and just after a copy.
pub(crate) struct CountRange {
    pub(crate) least: Counts,
    pub(crate) most: Counts,
}

pub(crate) struct Copied {
    pub(crate) method: CloneMethod,
    /// The counts that the copy should have, or the reason why they are not known.
    pub(crate) expected: Result<CountRange, String>,
    /// What links in the store led to outside it.
    pub(crate) link_targets: Vec<Utf8PathBuf>,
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
    pub(crate) fn of_live(Isolation { live, profile, throwaway, .. }: &Isolation) -> Self {
        let live = throwaway.as_deref().unwrap_or(live);
        let client = match live.serves_data_dir {
            true => Ok(live.client(profile)),
            false => Err("live's job serves another folder".into()),
        };
        Self { dir: live.data_dir.clone(), is_live: throwaway.is_none(), client }
    }

    fn counts(&self) -> Result<Counts, String> {
        self.client.as_ref()?.counts().map_err(|error| error.describe())
    }
}

/// Copies `store` to `dest`, which must not exist. Unless a backup command does the copying,
/// the files also go to `second_dest`.
pub(crate) fn copy(
    isolation: &Isolation,
    store: &Store,
    dest: &Utf8Path,
    second_dest: Option<&Utf8Path>,
) -> Result<Copied> {
    let reporter = isolation.root.reporter();
    let (rules, before) = (isolation.profile.copy_rules()?, store.counts());
    let (method, link_targets, hasher) = match &store.client {
        Ok(client) if before.is_ok() && !isolation.profile.spec().store.backup.is_empty() => {
            let bytes = copy_size(&store.dir, dest, &rules)?;
            isolation
                .reserve
                .claim(bytes, |reporter| run_backup(isolation, store, client, dest, reporter))?;
            (CloneMethod::Backup, Vec::new(), None)
        }
        _ => {
            let bytes =
                space::needed(isolation, &store.dir, &rules, 1 + u64::from(second_dest.is_some()))?;
            let capture = isolation.reserve.claim(bytes, |reporter| {
                Ok(match second_dest {
                    Some(second) => capture_twice(&store.dir, dest, second, &rules, reporter)?,
                    None => capture(&store.dir, dest, &rules, reporter)?,
                })
            })?;
            for path in capture.left_out() {
                reporter.note(&format!("left out {}: it is {NOT_COPIED}", path.display()));
            }
            let link_targets = capture.outside_targets().iter().cloned();
            let link_targets = link_targets.filter_map(|path| path.try_into().ok()).collect();
            (CloneMethod::of_capture(capture.method()), link_targets, Some(capture.hasher()))
        }
    };
    let expected = before.map(|before| {
        let after = store.counts().unwrap_or_else(|_| before.clone());
        CountRange { least: before.lowest(&after), most: before.highest(&after) }
    });
    Ok(Copied { method, expected, link_targets, hasher })
}

/// Points the config files in the folder `copy` at `to`, wherever they name live or `served_from`.
pub(crate) fn redirect_config(
    Isolation { root, profile, live, throwaway, .. }: &Isolation,
    copy: &Utf8Path,
    served_from: Option<&Utf8Path>,
    to: &Utf8Path,
) -> Result<()> {
    let stores = live.protected.stores.iter().chain(throwaway.as_ref().map(|it| &it.data_dir));
    let from = stores.map(AsRef::as_ref).chain(served_from);
    redirect::config_files(copy, &profile.spec().store.config, from, to, root.settings().home())
}

fn run_backup(
    isolation: &Isolation,
    store: &Store,
    client: &Client,
    dest: &Utf8Path,
    reporter: &Reporter,
) -> Result<()> {
    let (settings, spec) = (isolation.root.settings(), isolation.profile.spec());
    let fence = isolation.fence.tightened(|rules| {
        if store.is_live {
            rules.ports.clear();
            rules.sockets.clear();
        }
    });
    // The commands may run as another user, who gets a folder of their own.
    let (scratch, runner) = (Scratch::new(&isolation.root)?, isolation.live.runner_in(fence));
    let (work, address) = (scratch.path().join("backup"), client.address());
    let (made, tmp) = (work.join("data"), work.join("tmp"));
    files::make_dir(&tmp)?;
    let mut usual = BTreeMap::<OsString, OsString>::new();
    if !spec.api.uses_commands() {
        usual.extend(settings.vars().clone());
        usual
            .extend(address.exports().into_iter().map(|(name, value)| (name.into(), value.into())));
    }
    let spare = runner.fence().spare_folders(settings, &work)?;
    usual.extend(spare.into_iter().map(|(name, dir)| (name.into(), dir.into())));
    user_access::give(isolation, &[&work])?;
    let values = [("dest", &made), ("tmp", &tmp)].map(|(name, dir)| (name.into(), dir.to_string()));
    let failed = |message: String| {
        Error::new(ErrorKind::Snapshot, message)
            .with_hint("check `store.backup` and `store.settle_secs` in the profile")
    };
    for words in &spec.store.backup {
        let mut command = runner.command(&spec.api, address, words, &values);
        let mut more = usual.clone();
        more.retain(|name, _| command.get_envs().all(|(set, _)| set != name));
        command.envs(more).current_dir(&tmp);
        let limit = Duration::from_secs(spec.store.settle_secs.into());
        let ran = run_unattended(reporter, runner.fence(), command, limit, |_| {})?;
        if let Some(how) = ran.failure {
            let message = format!("the backup command {} {how}", words[0]);
            return Err(failed(message).with_output(token::hide(&ran.output, client.key())));
        }
    }
    if !made.is_dir() {
        return Err(failed("the backup commands made no folder at {dest}".into()));
    }
    fs::set_permissions(&made, Permissions::from_mode(0o700)).at("set the mode of", &made)?;
    files::rename(&made, dest)
}
