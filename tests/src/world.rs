//! A private home folder, state root and environment for one test.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::supervise::Process;
use nsbx_core::{Nsbx, Settings};
use nsbx_standin::{Launchd, Live, LiveBuilder, Scale};
use serde_json::{Value, json};

use crate::programs::profile_dir;
use crate::{Outcome, Run, built, on_path, processes, read_json, set_mode, standin};

/// The id of both the user `nobody` and its group.
const NOBODY: u32 = 65534;

/// The modules that boot daemons by the hundred to test something other than the fence. Applying
/// Landlock's port rules would be half of their work, so they run with `--no-fence` unless
/// `NSBX_TEST_FENCE` is set, as it is in CI's second run.
const QUICK_WITHOUT_FENCE: &[&str] = &[
    "build::",
    "dev_adopt::",
    "dev_down::",
    "experiments::",
    "housekeeping::",
    "migrations::",
    "promote::",
    "promote_data::",
    "promote_one_daemon::",
    "promote_pause::",
    "promote_recovery::",
    "promote_rollback::",
    "promote_store::",
    "promote_trial::",
    "promote_way_back::",
    "provenance::",
    "prune::",
    "refresh::",
    "replay::",
    "validate::",
    "validate_faults::",
    "whole_store::",
];

/// Dropping it destroys its sandboxes and removes its folder.
///
/// `NSBX_TEST_DIR` moves that folder, to try another filesystem. `NSBX_TEST_BIN` names the binary
/// to test, such as an installed one.
pub struct World {
    dir: Utf8PathBuf,
    vars: BTreeMap<String, String>,
    /// Who its programs run as, if that is not the test's own user.
    pub(crate) user: Option<u32>,
    /// Options for every `nsbx` command.
    pub(crate) options: &'static [&'static str],
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// With no live daemon.
    pub fn new() -> Self {
        Self::under(&base_dir())
    }

    pub fn under(base: &Utf8Path) -> Self {
        fs::create_dir_all(base).unwrap();
        let dir = tempfile::Builder::new().prefix("w").tempdir_in(base).unwrap().keep();
        let dir = Utf8PathBuf::try_from(dir.canonicalize().unwrap()).unwrap();
        let mut world = Self { dir, vars: BTreeMap::new(), user: None, options: options() };
        fs::create_dir(world.home()).unwrap();
        fs::create_dir(world.bin()).unwrap();
        let binary =
            std::env::var("NSBX_TEST_BIN").map_or_else(|_| built("nsbx-under-test"), Into::into);
        std::os::unix::fs::symlink(binary, world.bin().join("nsbx")).unwrap();

        if cfg!(target_os = "macos") {
            // No test may reach the real launchd by chance.
            let launchctl = world.bin().join("launchctl");
            std::os::unix::fs::symlink(built("launchctl-under-test"), launchctl).unwrap();
        }

        world.set("HOME", world.home());
        world.set("PATH", format!("{}:{}", world.bin(), std::env::var("PATH").unwrap()));
        for (name, value) in [
            ("USER", "ana"),
            ("SHELL", "/bin/sh"),
            ("NSBX_PORT_BASE", "0"),
            ("NSBX_LOAD_SECS", "1"),
        ] {
            world.set(name, value);
        }
        world
    }

    /// In a folder that every user can reach, and whose path is short enough for a socket.
    pub fn reachable() -> Self {
        let world = Self::under("/var/tmp".into());
        set_mode(&world.dir, 0o755);
        world
    }

    /// The same, where nothing runs as root. If the test does, its programs run as `nobody`.
    pub fn of_ordinary_user() -> Self {
        let mut world = Self::reachable();
        if rustix::process::geteuid().is_root() {
            let nsbx = world.bin().join("nsbx");
            let binary = nsbx.read_link_utf8().unwrap();
            fs::remove_file(&nsbx).unwrap();
            world.user = Some(NOBODY);
            world.set("USER", "nobody");
            [world.home(), world.bin()].iter().for_each(|dir| world.hand_over(dir));
            fs::copy(binary, nsbx).unwrap();
        }
        world
    }

    /// Gives `path`, and the folders of this world above it, to this world's user.
    pub fn hand_over(&self, path: &Utf8Path) {
        let own = path.ancestors().filter(|it| *it == path || it.starts_with(&self.dir));
        own.for_each(|it| std::os::unix::fs::chown(it, self.user, self.user).unwrap());
    }

    /// With a small stand-in running as live, where the built-in profile looks for it.
    pub fn with_live() -> (Self, Live) {
        let world = Self::new();
        let live = world.live().start();
        (world, live)
    }

    /// A stand-in to lay out in this home.
    pub fn live(&self) -> LiveBuilder {
        Live::builder(&standin(), self.home())
    }

    /// As [`Self::live`], for tests that read the whole store many times.
    pub fn tiny_live(&self) -> LiveBuilder {
        self.live().scale(Scale::TINY)
    }

    /// Puts the stand-in `launchctl` on this world's `PATH`.
    pub fn launchd(&self) -> Launchd {
        Launchd::install(self.home(), self.bin(), built("launchctl-under-test"))
    }

    pub fn dir(&self) -> &Utf8Path {
        &self.dir
    }

    pub fn home(&self) -> Utf8PathBuf {
        self.dir.join("home")
    }

    /// The first folder on `PATH`.
    pub fn bin(&self) -> Utf8PathBuf {
        self.dir.join("bin")
    }

    pub fn root(&self) -> Utf8PathBuf {
        self.settings().root
    }

    pub fn sandbox_dir(&self, name: &str) -> Utf8PathBuf {
        self.root().join(name)
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.vars.insert(name.into(), value.to_string());
    }

    /// Writes a file below this world's folder.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> Utf8PathBuf {
        let path = self.dir.join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        self.hand_over(&path);
        path
    }

    /// Makes a folder below this world's.
    pub fn folder(&self, relative: &str) -> Utf8PathBuf {
        let path = self.dir.join(relative);
        fs::create_dir_all(&path).unwrap();
        self.hand_over(&path);
        path
    }

    /// The same, for a file that can be run.
    pub fn script(&self, relative: &str, text: &str) -> Utf8PathBuf {
        let path = self.write(relative, text);
        set_mode(&path, 0o755);
        path
    }

    /// Makes later sandboxes use the built-in profile with these lines on top.
    pub fn extend_profile(&mut self, lines: &str) -> Utf8PathBuf {
        self.use_profile(&format!("extends = \"engram\"\n{lines}"))
    }

    pub fn use_profile(&mut self, text: &str) -> Utf8PathBuf {
        let path = self.write("profile.toml", text);
        self.set("NSBX_PROFILE", &path);
        path
    }

    /// Any program, with this world's variables and no others, started in its folder.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.program_as_tester(program);
        self.user.into_iter().for_each(|id| _ = command.uid(id).gid(id));
        command
    }

    pub(crate) fn program_as_tester(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.vars).current_dir(&self.dir).stdin(Stdio::null());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(self.bin().join("nsbx"));
        command.args(self.options.iter().filter(|option| !args.contains(option))).args(args);
        command
    }

    pub fn nsbx(&self, args: &[&str]) -> Outcome {
        self.command(args).run()
    }

    /// Runs nsbx so that it meets `fault` at its `step`th step, counted from 1.
    /// See `bin/nsbx-under-test.rs`.
    pub fn nsbx_with_fault(&self, fault: &str, step: usize, args: &[&str]) -> Outcome {
        let mut command = self.program(built("nsbx-under-test"));
        command.args(self.options).args(args);
        command.env("NSBX_TEST_FAULT", format!("{fault}@{step}")).process_group(0).run()
    }

    /// `nsbx-under-test`, in a place that this world's user can reach.
    pub(crate) fn under_test(&self) -> Utf8PathBuf {
        self.user.map_or_else(|| built("nsbx-under-test"), |_| self.bin().join("nsbx"))
    }

    /// Runs tmux, with a server of this world's own.
    pub fn tmux(&self, args: &[&str]) -> Outcome {
        self.program(on_path("tmux")).args(["-S", "tmux.sock"]).args(args).run()
    }

    /// The result of a command that must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.nsbx(&[&["--json"], args].concat()).ok().json()
    }

    /// The reply to `run NAME api …`, which must succeed.
    #[track_caller]
    pub fn api(&self, name: &str, request: &[&str]) -> Value {
        self.nsbx(&[&["run", name, "api"], request].concat()).ok().json()
    }

    /// Makes a sandbox whose stand-in has this fault.
    #[track_caller]
    pub fn create_faulty(&self, name: &str, fault: &str) -> Outcome {
        self.nsbx(&["create", name, "--binary", standin().binary(&[fault]).as_str()]).ok()
    }

    /// Writes a node in a stand-in sandbox, and returns its id.
    #[track_caller]
    pub fn add_node(&self, name: &str, content: &str) -> String {
        let body = json!({ "content": content }).to_string();
        self.api(name, &["/api/nodes", &body])["id"].as_str().unwrap().to_owned()
    }

    /// One of a sandbox's JSON files, such as `manifest.json`.
    #[track_caller]
    pub fn stored(&self, name: &str, file: &str) -> Value {
        read_json(self.sandbox_dir(name).join(file))
    }

    /// A stand-in sandbox's node count.
    #[track_caller]
    pub fn nodes(&self, name: &str) -> u64 {
        self.api(name, &["/api/stats"])["node_count"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn pid(&self, name: &str) -> u32 {
        self.json(&["status", name])["pid"].as_u64().expect("it is not running").try_into().unwrap()
    }

    pub fn settings(&self) -> Settings {
        Settings::from_vars(&self.vars, &self.dir).unwrap()
    }

    /// Live, as nsbx finds it now.
    #[track_caller]
    pub fn discover_live(&self) -> nsbx_core::live::Live {
        nsbx_core::live::Live::discover(&self.library().profile().unwrap(), &self.settings())
            .unwrap()
    }

    /// The library, in this world.
    pub fn library(&self) -> Nsbx {
        Nsbx::new(self.settings())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if let Ok(settings) = Settings::from_vars(&self.vars, &self.dir) {
            let nsbx = Nsbx::new(settings);
            for name in nsbx.names().unwrap_or_default() {
                let _ = nsbx.destroy(name.as_str());
            }
            nsbx.sweep();
        }
        // A test may have left a profile or a record that makes `destroy` refuse.
        let root = self.root();
        let is_left = |it: &Process| it.executable().is_some_and(|it| it.path.starts_with(&root));
        Process::table()
            .into_iter()
            .map(|row| row.process)
            .filter(is_left)
            .for_each(processes::end);
        let _ = nsbx_snapshot::remove_tree(&self.dir);
    }
}

/// A test's thread has the test's name.
fn options() -> &'static [&'static str] {
    let thread = std::thread::current();
    let is_listed = |name: &str| QUICK_WITHOUT_FENCE.iter().any(|module| name.starts_with(module));
    match thread.name().is_some_and(is_listed) && std::env::var_os("NSBX_TEST_FENCE").is_none() {
        true => &["--no-fence"],
        false => &[],
    }
}

/// Not a temp folder, because `dev` refuses those.
fn base_dir() -> Utf8PathBuf {
    if let Ok(dir) = std::env::var("NSBX_TEST_DIR") {
        return dir.into();
    }
    let beside_build = profile_dir().join("worlds");
    let temp = std::env::temp_dir().canonicalize().unwrap();
    let temp_roots = [temp.to_str().unwrap(), "/tmp", "/var/tmp", "/private", "/dev/shm"];
    match temp_roots.iter().any(|root| beside_build.starts_with(root)) {
        true => Utf8PathBuf::from(std::env::var("HOME").unwrap()).join(".cache/nsbx-tests"),
        false => beside_build,
    }
}
