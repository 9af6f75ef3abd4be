//! The files through which `launchctl`, the supervisors and the test's handle talk.

use std::fs::{self, File};
use std::io::Write;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::process::Pid;

use super::script::Script;
use crate::programs::make_dir;

#[derive(Debug)]
pub(super) struct State {
    pub(super) home: Utf8PathBuf,
    root: Utf8PathBuf,
    pub(super) calls: Lines,
    pub(super) forbidden_calls: Lines,
}

impl State {
    pub(super) fn new(home: &Utf8Path) -> Self {
        let root = make_dir(&home.join(".standin-launchd"));
        Self {
            home: home.to_owned(),
            calls: Lines(root.join("calls.log")),
            forbidden_calls: Lines(root.join("forbidden.log")),
            root,
        }
    }

    /// Calls happen one at a time, as they do in the one real launchd.
    pub(super) fn lock(&self) -> File {
        let path = self.root.join("lock");
        File::create(&path)
            .and_then(|file| file.lock().map(|()| file))
            .unwrap_or_else(|error| panic!("cannot lock {path}: {error}"))
    }

    pub(super) fn script(&self) -> Script {
        let Ok(json) = fs::read(self.root.join("script.json")) else { return Script::default() };
        serde_json::from_slice(&json).expect("script.json is damaged")
    }

    pub(super) fn save_script(&self, script: &Script) {
        let json = serde_json::to_vec(script).expect("a script is plain data");
        replace(&self.root.join("script.json"), &json);
    }

    pub(super) fn job(&self, label: &str) -> JobFiles {
        JobFiles(self.root.join("jobs").join(label))
    }

    /// Every job that was ever bootstrapped.
    pub(super) fn jobs(&self) -> Vec<JobFiles> {
        let entries = self.root.join("jobs").read_dir_utf8().into_iter().flatten().flatten();
        entries.map(|entry| JobFiles(entry.into_path())).collect()
    }
}

/// A file that grows a line at a time.
#[derive(Debug)]
pub(super) struct Lines(Utf8PathBuf);

impl Lines {
    pub(super) fn add(&self, line: &str) {
        let file = File::options().create(true).append(true).open(&self.0);
        file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", self.0));
    }

    pub(super) fn read(&self) -> Vec<String> {
        fs::read_to_string(&self.0).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub(super) fn take(&self) -> Vec<String> {
        let lines = self.read();
        let _ = fs::remove_file(&self.0);
        lines
    }
}

/// One job's folder.
#[derive(Debug)]
pub(super) struct JobFiles(Utf8PathBuf);

impl JobFiles {
    /// The plist as it was at bootstrap. The supervisor stops the job when this file goes, be it by
    /// a bootout or because the home folder was removed.
    pub(super) fn definition(&self) -> Utf8PathBuf {
        self.0.join("job.plist")
    }

    /// Takes the lock that the supervisor holds for life. `None` if the job is already loaded.
    pub(super) fn load(&self, domain: &str, plist: &[u8]) -> Option<File> {
        let lock = File::create(make_dir(&self.0).join("loaded")).expect("cannot create a lock");
        lock.try_lock().ok()?;
        self.set_pid(None);
        self.set_runs(0);
        self.take_launch_request();
        replace(&self.0.join("domain"), domain.as_bytes());
        replace(&self.definition(), plist);
        Some(lock)
    }

    pub(super) fn is_loaded(&self) -> bool {
        let Ok(lock) = File::open(self.0.join("loaded")) else { return false };
        // Unlocked by hand, since another thread's fork may keep the file open past its drop.
        lock.try_lock_shared().map(|()| lock.unlock()).is_err()
    }

    pub(super) fn is_loaded_in(&self, domain: &str) -> bool {
        self.is_loaded() && fs::read_to_string(self.0.join("domain")).is_ok_and(|own| own == domain)
    }

    pub(super) fn label(&self) -> &str {
        self.0.file_name().unwrap_or_default()
    }

    /// How often it has been launched since it was loaded.
    pub(super) fn runs(&self) -> u32 {
        fs::read_to_string(self.0.join("runs")).ok().and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    pub(super) fn set_runs(&self, runs: u32) {
        let _ = fs::write(self.0.join("runs"), runs.to_string());
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.definition().exists()
    }

    /// False if the job had been asked already.
    pub(super) fn ask_to_stop(&self) -> bool {
        fs::remove_file(self.definition()).is_ok()
    }

    /// A job that has a process is left as it is.
    pub(super) fn ask_to_launch(&self) {
        if self.pid().is_none() {
            replace(&self.0.join("kickstart"), b"");
        }
    }

    pub(super) fn take_launch_request(&self) -> bool {
        fs::remove_file(self.0.join("kickstart")).is_ok()
    }

    pub(super) fn pid(&self) -> Option<Pid> {
        let text = fs::read_to_string(self.0.join("pid")).ok().filter(|_| self.is_loaded())?;
        Pid::from_raw(text.parse().ok()?)
    }

    /// Errors are ignored: the home folder may be gone, and the job must still be stopped.
    pub(super) fn set_pid(&self, pid: Option<u32>) {
        let _ = fs::write(self.0.join("pid"), pid.map(|pid| pid.to_string()).unwrap_or_default());
    }
}

fn replace(path: &Utf8Path, bytes: &[u8]) {
    let partial = path.with_extension("partial");
    fs::write(&partial, bytes)
        .and_then(|()| fs::rename(&partial, path))
        .unwrap_or_else(|error| panic!("cannot write {path}: {error}"));
}
