//! Config files, which a new version may rewrite into a form that the old one cannot read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::files::IoContext;
use nsbx_core::live::Live;
use nsbx_core::profile::LARGEST_CONFIG;
use nsbx_core::{Digest, Fork, Profile, Result, files};
use nsbx_snapshot::Patterns;
use serde::{Deserialize, Serialize};

use crate::journal::BackupFolder;
use crate::process::with_options;
use crate::service::definition;
use crate::store::swap;

/// `json` is left out, because daemons keep data in it as often as settings.
const CONFIG_EXTENSIONS: [&str; 8] =
    ["conf", "cfg", "cnf", "ini", "toml", "yaml", "yml", "properties"];

const TEMP_DIRS: [&str; 4] = ["/tmp", "/dev/fd", "/dev/shm", "/proc/self/fd"];

type Digests = BTreeMap<Utf8PathBuf, Digest>;

/// Maps each config file to the file whose content it is to get, or to `None` for its removal.
pub(crate) type ConfigEdits = BTreeMap<Utf8PathBuf, Option<Utf8PathBuf>>;

/// What the journal records about config files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ConfigHistory {
    /// The files as the old version left them. The backup folder has a copy of each.
    before: Option<Digests>,
    /// The files at the new version's first answer, or when an undo gave up. A later change may be
    /// a person's edit.
    unedited: Option<Digests>,
    /// The files are restored only once, so that a person's later repair stays.
    pub(crate) is_restored: bool,
}

/// Which of the files that differ from the backup's to put back.
#[derive(Clone, Copy)]
pub(crate) enum RestoreScope {
    AllChanges,
    /// All in the store. One outside it stays if it changed after the boot, because it may hold a
    /// client's write.
    AllInStore,
    /// Only those that the new version is known to have changed.
    ProvenChanges,
    /// All but those that are known to have been edited since `unedited` was recorded.
    UnlessEdited,
}

#[derive(Default)]
pub(crate) struct ConfigRestore {
    pub(crate) edits: ConfigEdits,
    /// Files that differ from the backup's, although the cutover may not have changed them.
    pub(crate) left_alone: Vec<Utf8PathBuf>,
}

impl ConfigRestore {
    pub(crate) fn cautions(&self, folder: BackupFolder<'_>) -> Vec<String> {
        let earlier = folder.old_configs();
        let caution = |path| {
            format!(
                "{path} has changed, perhaps not by the new version, so it stays; earlier files are in {earlier}"
            )
        };
        self.left_alone.iter().map(caution).collect()
    }
}

impl ConfigHistory {
    /// Copies into the backup folder whichever files have changed since the last call.
    pub(crate) fn back_up(
        &mut self,
        paths: BTreeSet<Utf8PathBuf>,
        folder: BackupFolder<'_>,
    ) -> Result<()> {
        let present = digests(paths);
        for (path, digest) in &present {
            if self.before.as_ref().and_then(|before| before.get(path)) != Some(digest) {
                copy_durably(path, &folder.old_config(path))?;
            }
        }
        self.before = Some(present);
        Ok(())
    }

    pub(crate) fn record_unedited(&mut self, live: &Live, profile: &Profile) -> Result<()> {
        self.unedited = Some(self.present(live, profile)?);
        Ok(())
    }

    /// Edits that bring back every file of the backup.
    pub(crate) fn plan_full_restore(&self, folder: BackupFolder<'_>) -> ConfigEdits {
        let paths = self.before.iter().flat_map(Digests::keys);
        paths.map(|path| (path.clone(), Some(folder.old_config(path)))).collect()
    }

    /// Works out the edits that take back the cutover's changes.
    pub(crate) fn plan_restore(
        &self,
        live: &Live,
        profile: &Profile,
        folder: BackupFolder<'_>,
        scope: RestoreScope,
    ) -> Result<ConfigRestore> {
        let mut restore = ConfigRestore::default();
        let Some(before) = self.before.as_ref().filter(|_| !self.is_restored) else {
            return Ok(restore);
        };
        let now = self.present(live, profile)?;
        for path in before.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
            if before.get(path) == now.get(path) {
                continue;
            }
            let is_restorable = match (scope, &self.unedited) {
                (RestoreScope::AllChanges, _)
                | (RestoreScope::UnlessEdited | RestoreScope::AllInStore, None) => true,
                (RestoreScope::AllInStore, _) if path.starts_with(&live.data_dir) => true,
                (_, Some(unedited)) => unedited.get(path) == now.get(path),
                (RestoreScope::ProvenChanges, None) => false,
            };
            if is_restorable {
                let source = before.get(path).map(|_| folder.old_config(path));
                restore.edits.insert(path.clone(), source);
            } else {
                restore.left_alone.push(path.clone());
            }
        }
        Ok(restore)
    }

    fn present(&self, live: &Live, profile: &Profile) -> Result<Digests> {
        let known = self.before.iter().flat_map(Digests::keys).cloned();
        Ok(digests(in_store(live, profile)?.into_iter().chain(known).collect()))
    }
}

/// The files outside the store that the job, or the daemon's own arguments, name as config. A
/// throwaway job may read some of live's, which its undo must never write.
pub(crate) fn named_outside(live: &Live, daemon_args: &[String]) -> BTreeSet<Utf8PathBuf> {
    let job = &live.job;
    let variables = job.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let named =
        variables.chain(options(&job.args)).chain(options(daemon_args)).filter(names_config);
    let base = job.working_dir.as_deref().unwrap_or("/".into());
    (named.map(|(_, value)| base.join(value)))
        .filter(|path| path.is_file() && !files::is_within(path, &live.data_dir))
        .filter(|path| live.throwaway_folder().is_none_or(|own| files::is_within(path, own)))
        .collect()
}

/// A config file that the daemon was started with, and that is gone. Temporary files do not count,
/// because a wrapper may make one at each start.
pub(crate) fn missing(daemon_args: &[String]) -> Option<&Utf8Path> {
    let mut named =
        options(daemon_args).filter(names_config).map(|(_, value)| Utf8Path::new(value));
    let is_lasting =
        |path: &Utf8Path| !TEMP_DIRS.iter().any(|dir| path.parent() == Some(dir.as_ref()));
    named.find(|path| path.is_absolute() && !path.exists() && is_lasting(path))
}

fn names_config((name, value): &(&str, &str)) -> bool {
    let extension = Utf8Path::new(value).extension().unwrap_or_default();
    *name == "-c"
        || name.to_ascii_lowercase().contains("conf")
        || CONFIG_EXTENSIONS.contains(&extension)
}

/// Each word with the name of its option, which comes before it or before `=`.
fn options(args: &[String]) -> impl Iterator<Item = (&str, &str)> {
    with_options(args)
        .map(|(option, word)| word.split_once('=').unwrap_or((option.unwrap_or(""), word)))
}

/// The files in the store that match `store.config`.
pub(crate) fn in_store(live: &Live, profile: &Profile) -> Result<BTreeSet<Utf8PathBuf>> {
    let (dir, globs) = (&live.data_dir, &profile.spec().store.config);
    if globs.is_empty() {
        return Ok(BTreeSet::new());
    }
    let matching = swap::matching(dir, &Patterns::new(globs)?).at("list", dir)?;
    let paths = matching.iter().filter_map(|path| Some(dir.join(path.to_str()?)));
    Ok(paths.filter(|path| path.is_file()).collect())
}

fn digests(paths: BTreeSet<Utf8PathBuf>) -> Digests {
    let digest = |path: Utf8PathBuf| {
        let bytes = files::read_small(&path, LARGEST_CONFIG).ok()?;
        Some((path, Digest::of_bytes(&bytes)))
    };
    paths.into_iter().filter_map(digest).collect()
}

/// Copies a file durably, with its mode.
fn copy_durably(path: &Utf8Path, copy: &Utf8Path) -> Result<()> {
    files::make_dir(files::parent(copy))?;
    files::remove(copy)?;
    nsbx_snapshot::clone_file(path, copy)?;
    fs::File::open(copy).and_then(|file| file.sync_all()).at("sync", copy)?;
    files::sync_parent(copy)
}

/// Edits that give a copy of a store the config that live's store has now.
pub(crate) fn current_in_store(live: &Live, profile: &Profile) -> Result<ConfigEdits> {
    Ok(in_store(live, profile)?.into_iter().map(|path| (path.clone(), Some(path))).collect())
}

/// Edits live's files. What they held is kept in the backup folder.
pub(crate) fn apply(edits: &ConfigEdits, folder: BackupFolder<'_>) -> Result<()> {
    for (path, source) in edits {
        match source {
            Some(source) if !path.exists() => copy_durably(source, path)?,
            _ if !path.exists() => {}
            _ => {
                let content = source.as_ref().map(|s| fs::read(s).at("read", s)).transpose()?;
                copy_durably(path, &folder.displaced_config(path))?;
                definition::write(path, content.as_deref())?;
            }
        }
    }
    Ok(())
}

/// Applies the edits that lie within the store to a copy of it.
pub(crate) fn apply_to_copy(edits: &ConfigEdits, live: &Live, fork: &Fork) -> Result<()> {
    for (path, source) in edits {
        let Ok(relative) = path.strip_prefix(&live.data_dir) else { continue };
        let copy = fork.data_dir().join(relative);
        files::remove(&copy)?;
        if let Some(source) = source {
            files::make_dir(files::parent(&copy))?;
            nsbx_snapshot::clone_file(source, &copy)?;
        }
    }
    fork.redirect_config_from(&live.data_dir)
}
