//! Seeing whether another process has synced what it wrote.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use camino::Utf8Path;
use rustix::fs::FileType;

use crate::status::Status;
use crate::walk::glance;
use crate::{parallel, platform};

/// More files than this are slow to sync one by one, or to look at after each write.
const MANY_FILES: usize = 2000;
const STEADY_AFTER: u32 = 2;

/// Files by their paths below the folder.
type Files = HashMap<OsString, Status>;

/// Watches the files below a folder. It needs Linux 6.5 and a filesystem that is kept on a disk.
#[derive(Debug)]
pub struct SyncWatch {
    dir: PathBuf,
    /// Each file as it was at the last mark.
    marked: Files,
    /// The files that changed between the last two marks.
    active: HashSet<OsString>,
    /// How often in a row those have been the same files.
    repeats: u32,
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
            repeats: 0,
        })
    }

    /// Syncs every file, and remembers each as it is now. The first time, a folder of very many files
    /// has its whole filesystem synced, which is far quicker.
    pub fn mark(&mut self) {
        let now = if self.is_steady() { self.active_files() } else { self.files() };
        if self.marked.is_empty() && now.len() > MANY_FILES {
            // Whatever this leaves is synced below.
            let _ = File::open(&self.dir).and_then(|dir| platform::sync_filesystem(&dir));
        }
        for (path, _) in self.changed(&now).iter().filter(|(_, is_synced)| !is_synced) {
            // A file that cannot be synced is reported as not synced.
            let _ = File::open(self.dir.join(path)).and_then(|file| file.sync_data());
        }
        if !self.marked.is_empty() {
            let changed = now.iter().filter(|(path, state)| self.marked.get(*path) != Some(state));
            let changed = HashSet::from_iter(changed.map(|(path, _)| path.clone()));
            let is_repeat = !changed.is_empty() && changed == self.active;
            (self.active, self.repeats) = (changed, if is_repeat { self.repeats + 1 } else { 0 });
        }
        self.marked.extend(now);
    }

    /// The files written since the mark, by their paths below the folder, and whether each is synced.
    ///
    /// In a folder of very many files, once the same few have changed between several marks, the
    /// others are looked at only if one of those has not changed again.
    pub fn written(&self) -> Vec<(String, bool)> {
        // The likely files come first, before a late sync can happen while all others are looked at.
        let mut written = self.changed(&self.active_files());
        if !self.is_steady() || written.len() < self.active.len() {
            let mut others = self.files();
            written.iter().for_each(|(path, _)| _ = others.remove(path));
            written.extend(self.changed(&others));
        }
        written.sort();
        written
            .into_iter()
            .map(|(path, is_synced)| (path.display().to_string(), is_synced))
            .collect()
    }

    fn is_steady(&self) -> bool {
        self.marked.len() > MANY_FILES && self.repeats >= STEADY_AFTER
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

    fn active_files(&self) -> Files {
        let state = |path: &OsString| Some((path.clone(), Status::at(&self.dir.join(path)).ok()??));
        self.active.iter().filter_map(state).filter(|(_, file)| counts(file)).collect()
    }

    fn files(&self) -> Files {
        let files = glance(&self.dir).into_iter().filter(|(_, file)| counts(file));
        files.map(|(path, file)| (path.into(), file)).collect()
    }
}

fn counts(file: &Status) -> bool {
    file.kind() == FileType::RegularFile && file.size > 0
}
