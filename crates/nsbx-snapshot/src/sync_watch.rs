//! Seeing whether another process has synced what it wrote.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use camino::Utf8Path;

use crate::status::Status;
use crate::{parallel, platform};

/// More files than this are synced sooner with the whole filesystem.
const MOST_SINGLE_SYNCS: usize = 256;

/// Files by their paths below the folder.
type Files = HashMap<OsString, Status>;

/// Watches the files below a folder. It needs Linux 6.5 and a filesystem that is kept on a disk.
#[derive(Debug)]
pub struct SyncWatch {
    dir: PathBuf,
    /// Each file as it was at the last mark.
    marked: Files,
    /// Files that have been seen to change.
    active: HashSet<OsString>,
}

impl SyncWatch {
    /// Returns `None` if unsynced writes cannot be seen there. It finds out with a file of its own.
    pub fn new(dir: &Utf8Path) -> Option<Self> {
        let mut probe = tempfile::tempfile_in(dir).ok()?;
        // Anybody's `sync` can clean the probe at any moment, so it gets a few tries.
        let mut is_dirty = || {
            probe.write_all(b"probe").is_ok() && platform::has_unsynced_pages(&probe) == Some(true)
        };
        let shows_writes = (0..3).any(|_| is_dirty());
        let shows_syncs =
            probe.sync_all().is_ok() && platform::has_unsynced_pages(&probe) == Some(false);
        (shows_writes && shows_syncs).then(|| Self {
            dir: dir.into(),
            marked: Files::new(),
            active: HashSet::new(),
        })
    }

    /// Syncs every file, and remembers each as it is now.
    pub fn mark(&mut self) {
        let now = self.files();
        let unsynced = self.changed(&now).into_iter().filter(|(_, is_synced)| !is_synced);
        let unsynced = Vec::from_iter(unsynced.map(|(path, _)| self.dir.join(path)));
        // A file that cannot be synced is reported as not synced.
        if unsynced.len() > MOST_SINGLE_SYNCS {
            let _ = File::open(&self.dir).and_then(|dir| platform::sync_filesystem(&dir));
        } else {
            unsynced
                .iter()
                .for_each(|path| drop(File::open(path).and_then(|file| file.sync_data())));
        }
        self.active.retain(|path| now.contains_key(path));
        if !self.marked.is_empty() {
            let changed = now.iter().filter(|(path, state)| self.marked.get(*path) != Some(state));
            self.active.extend(changed.map(|(path, _)| path.clone()).take(MOST_SINGLE_SYNCS));
        }
        self.marked = now;
    }

    /// The files written since the mark, by their paths below the folder, and whether each is synced.
    pub fn written(&self) -> Vec<(String, bool)> {
        // The likely files come first, before a late sync can happen while all others are looked at.
        let state = |path: &OsString| Some((path.clone(), state_of(&self.dir.join(path))?));
        let mut written = self.changed(&self.active.iter().filter_map(state).collect());
        let mut others = self.files();
        others.retain(|path, _| !written.iter().any(|(known, _)| known == path));
        written.extend(self.changed(&others));
        written.sort();
        written
            .into_iter()
            .map(|(path, is_synced)| (path.display().to_string(), is_synced))
            .collect()
    }

    /// Those that have changed since the mark, each with whether it is synced. A write to a synced
    /// file changes its time, even through a mapping.
    fn changed(&self, files: &Files) -> Vec<(OsString, bool)> {
        let is_new = |path: &OsString| self.marked.get(path) != files.get(path);
        let suspects =
            Vec::from_iter(files.keys().filter(|path| is_new(path) || self.active.contains(*path)));
        let states = parallel::map(&suspects, |path| {
            let is_synced = !platform::has_unsynced_pages(&File::open(self.dir.join(path)).ok()?)?;
            (!is_synced || is_new(path)).then(|| ((*path).clone(), is_synced))
        });
        states.into_iter().flatten().collect()
    }

    fn files(&self) -> Files {
        let entries = walkdir::WalkDir::new(&self.dir).into_iter().flatten();
        let paths =
            Vec::from_iter(entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path()));
        let state =
            |path: &PathBuf| Some((path.strip_prefix(&self.dir).ok()?.into(), state_of(path)?));
        parallel::map(&paths, state).into_iter().flatten().collect()
    }
}

/// A file that has vanished, or is empty, has none.
fn state_of(path: &Path) -> Option<Status> {
    Status::at(path).ok()?.filter(|file| file.size > 0)
}
