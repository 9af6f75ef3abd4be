//! The tour's private folder, its environment, and clearing both away.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_standin::{LABEL, wait_for};

use crate::Result;
use crate::shell::quoted;

/// `--stop` removes no folder that lacks this file.
const MARK: &str = ".nsbx-tour";
const TEMP_FOLDERS: [&str; 6] =
    ["/tmp", "/var/tmp", "/var/folders", "/private", "/dev/shm", "/run"];

/// What the terminal and the compiler need, and the two waits. Nothing else of the caller's gets in.
const INHERITED: [&str; 7] =
    ["TERM", "LANG", "NO_COLOR", "SDKROOT", "DEVELOPER_DIR", "NSBX_LOAD_SECS", "NSBX_WATCH_SECS"];

/// Dropping it ends every daemon in it, and removes it.
pub(crate) struct Folder(Utf8PathBuf);

impl Folder {
    pub(crate) fn new() -> Result<Self> {
        let parent = lasting_place()?;
        fs::create_dir_all(&parent).map_err(|error| format!("cannot create {parent}: {error}"))?;
        let made = tempfile::Builder::new().prefix("tour-").tempdir_in(parent)?.keep();
        let folder = Self(made.canonicalize()?.try_into()?);
        fs::write(folder.0.join(MARK), "")?;
        fs::create_dir(folder.bin())?;
        symlink(built("nsbx")?, folder.bin().join("nsbx"))?;
        fs::create_dir(folder.home())?;
        Ok(folder)
    }

    pub(crate) fn kept(path: &Utf8Path) -> Result<Self> {
        match path.join(MARK).exists() {
            true => Ok(Self(path.canonicalize_utf8()?)),
            false => Err(format!("{path} is not the folder of a tour").into()),
        }
    }

    pub(crate) fn path(&self) -> &Utf8Path {
        &self.0
    }

    pub(crate) fn home(&self) -> Utf8PathBuf {
        self.0.join("home")
    }

    pub(crate) fn bin(&self) -> Utf8PathBuf {
        self.0.join("bin")
    }

    /// A shell command, with the tour's variables and no others.
    pub(crate) fn sh(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).env_clear().envs(self.variables()).current_dir(self.home());
        command
    }

    pub(crate) fn write_entry_script(&self) -> Result<Utf8PathBuf> {
        let variables = self.variables().into_iter().map(|(name, value)| format!("{name}={value}"));
        let variables: Vec<_> = variables.map(|pair| quoted(&pair)).collect();
        let (home, variables) = (quoted(self.home().as_str()), variables.join(" "));
        let path = self.0.join("enter.sh");
        fs::write(
            &path,
            format!("cd {home} && exec env -i {variables} PS1='playground$ ' /bin/sh\n"),
        )?;
        Ok(path)
    }

    /// As dropping it, but a failure is the caller's to report.
    pub(crate) fn remove(self) -> Result {
        std::mem::ManuallyDrop::new(self).clear()
    }

    fn variables(&self) -> BTreeMap<&'static str, String> {
        let mut variables = BTreeMap::from([
            ("HOME", self.home().into()),
            ("USER", "you".into()),
            ("PATH", format!("{}:{}", self.bin(), env::var("PATH").unwrap_or_default())),
            ("GIT_PAGER", "cat".into()),
            ("NSBX_PROFILE", self.home().join("profile.toml").into()),
            ("NSBX_PORT_BASE", "0".into()),
            ("NSBX_LOAD_SECS", "2".into()),
            ("NSBX_WATCH_SECS", "2".into()),
        ]);
        variables.extend(INHERITED.iter().filter_map(|name| Some((*name, env::var(name).ok()?))));
        variables
    }

    fn clear(&self) -> Result {
        // In a group of its own, so that a second Ctrl-C cannot cut it short.
        let succeeds = |line: &str| {
            self.sh(line).process_group(0).output().is_ok_and(|output| output.status.success())
        };
        succeeds(
            r#"for box in ~/.neuron/sandboxes/*/; do nsbx destroy "$(basename "$box")"; done"#,
        );
        succeeds("nsbx gc");
        // By its path: were the stand-in missing, PATH would find the real one on a Mac.
        let launchctl = quoted(self.bin().join("launchctl").as_str());
        succeeds(&format!("{launchctl} bootout gui/$(id -u)/{LABEL}"));
        wait_for("the stand-in to stop", || {
            (!succeeds(&format!("{launchctl} print gui/$(id -u)/{LABEL}"))).then_some(())
        });
        // Snapshots are read-only.
        succeeds("chmod -R u+w ~");
        Ok(fs::remove_dir_all(&self.0)
            .map_err(|error| format!("cannot remove {}: {error}", self.0))?)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = self.clear() {
            eprintln!("{error}");
        }
    }
}

/// A program that was built along with this one.
pub(crate) fn built(name: &str) -> Result<Utf8PathBuf> {
    let path = Utf8PathBuf::try_from(env::current_exe()?)?.with_file_name(name);
    match path.exists() {
        true => Ok(path),
        false => Err(format!("{path} is missing; `make demo` builds it").into()),
    }
}

/// `nsbx dev` refuses temp folders, and the checkout may be in one.
fn lasting_place() -> Result<Utf8PathBuf> {
    if let Ok(chosen) = env::var("NSBX_TOUR_DIR") {
        return Ok(chosen.into());
    }
    let beside_build = built("nsbx-tour")?.with_file_name("tours");
    let in_home = env::var("HOME").map(|home| Utf8Path::new(&home).join(".cache/nsbx-tours"));
    let lasts = |place: &Utf8PathBuf| !TEMP_FOLDERS.iter().any(|temp| place.starts_with(temp));
    let place = [beside_build].into_iter().chain(in_home).find(lasts);
    Ok(place.ok_or("set NSBX_TOUR_DIR to a folder that is not a temp folder")?)
}
