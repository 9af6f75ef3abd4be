//! Starting a copy of the daemon as live is started, but pointed away from live.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::Method;

use crate::error::IoContext;
use crate::fence::Fence;
use crate::live::Live;
use crate::process::{self, Group, Process, TOKEN_VAR};
use crate::readiness::{Booted, Booting};
use crate::redirect::{self, Address, Redirect};
use crate::slot::Slot;
use crate::{Client, Error, ErrorKind, Nsbx, Profile, Result, files, paths, port, token};

/// Holds the daemon back until its pid is on record. If we die first, it never starts. It
/// also sheds the descriptors that a calling script may hold, and would wait on for ever.
const GATE: &str = r#"read -r _ && exec "$@" </dev/null 3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-"#;

/// A service manager's, not the caller's.
const CLEAN_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// These name folders that are everyone's, even when live's job sets them.
const SHARED_FOLDERS: [&str; 2] = ["HOME", "TMPDIR"];

/// All that it takes to run copies of one daemon safely.
#[derive(Clone)]
pub struct Launcher {
    pub(crate) nsbx: Nsbx,
    pub(crate) profile: Profile,
    pub(crate) live: Live,
    pub(crate) fence: Fence,
}

impl Launcher {
    /// Refuses a state root that overlaps live, and a missing fence that the profile demands.
    pub fn new(nsbx: &Nsbx, profile: Profile, live: Live) -> Result<Self> {
        live.protected.refuse_folder("the state root", &nsbx.settings().root)?;
        let fence = Fence::around(&live, nsbx.settings());
        if profile.spec().fence.required && !fence.report().is_complete() {
            let message =
                format!("the profile requires the whole fence, and it is: {}", fence.report());
            return Err(Error::new(ErrorKind::FenceRequired, message)
                .with_hint("remove the cause, or set `fence.required = false` in the profile"));
        }
        fence.prepare();
        Ok(Self { nsbx: nsbx.clone(), profile, live, fence })
    }

    /// The fence.
    pub(crate) fn fence(&self) -> &Fence {
        &self.fence
    }

    /// Adds places that turned out to be live's, such as the targets of links in its store.
    pub(crate) fn protect(&mut self, paths: Vec<Utf8PathBuf>) {
        if !paths.is_empty() {
            self.live.protected.paths.extend(paths);
            self.fence = Fence::around(&self.live, self.nsbx.settings());
        }
    }

    /// Copies the quiet folder `saved` to `dest`, as data for the daemon in `slot`. Config files
    /// that name live, or the folder `served_from`, are pointed at that slot.
    pub(crate) fn stage_data(
        &self,
        saved: &Utf8Path,
        served_from: Option<&Utf8PathBuf>,
        dest: &Utf8Path,
        slot: &Slot,
    ) -> Result<Method> {
        let method = nsbx_snapshot::clone_tree(saved, dest, self.nsbx.reporter())?;
        self.point_config(dest, served_from, slot).map(|()| method)
    }

    pub(crate) fn point_config(
        &self,
        data: &Utf8Path,
        served_from: Option<&Utf8PathBuf>,
        slot: &Slot,
    ) -> Result<()> {
        let from = self.live.protected.stores.iter().chain(served_from);
        let (config, home) = (&self.profile.spec().store.config, self.nsbx.settings().home());
        redirect::config_files(data, config, from, &slot.data(), home)
    }

    /// Starts `binary` in `slot` and waits until it answers. On failure nothing is left running.
    pub(crate) fn boot(
        &self,
        slot: &Slot,
        binary: &Utf8Path,
        port: u16,
        key: &str,
    ) -> Result<Booted> {
        let data = slot.data();
        self.live.protected.refuse_port(port)?;
        self.live.protected.refuse_folder("the data folder", &data)?;
        if !data.is_dir() {
            return Err(Error::new(ErrorKind::Damaged, format!("the data folder {data} is gone"))
                .with_hint("`nsbx reset NAME` brings the snapshot back"));
        }
        // A crash may have left workers behind.
        slot.end_processes(Duration::ZERO)?;
        port::require_free(port)?;

        let (fence, command) = self.command(slot, binary, Address { data: &data, port, key })?;
        let booting = self.spawn(slot, &fence, command, port, key)?;
        let booted = booting.wait(&self.nsbx);
        match &booted {
            Ok(booted) => slot.update(|record| record.exposed.clone_from(&booted.exposed))?,
            Err(_) => drop(slot.end_processes(Duration::ZERO)?),
        }
        booted
    }

    /// The daemon's command, and the fence to start it in.
    fn command(
        &self,
        slot: &Slot,
        binary: &Utf8Path,
        address: Address<'_>,
    ) -> Result<(Fence, Command)> {
        let (settings, launch, job) =
            (self.nsbx.settings(), &self.profile.spec().launch, &self.live.job);
        let redirect = Redirect::new(&self.live, settings.home(), address);
        files::make_dir(&slot.home().join("tmp"))?;

        let mut env: BTreeMap<&str, String> = BTreeMap::from([
            ("PATH", CLEAN_PATH.into()),
            ("USER", settings.user().into()),
            ("HOME", slot.home().into()),
            ("TMPDIR", slot.home().join("tmp").into()),
        ]);
        env.extend(job.env.iter().map(|(name, value)| (&**name, redirect.value(name, value))));
        env.retain(|name, _| !launch.unset.iter().any(|unset| unset == name));
        let own = launch.env.iter().filter(|(_, value)| !value.is_empty());
        env.extend(own.map(|(name, value)| (&**name, address.fill(value))));

        let args = match &launch.args {
            Some(args) => args.iter().map(|arg| address.fill(arg)).collect(),
            None if job.program.as_ref() == Some(&self.live.binary) => redirect.args(&job.args),
            // They are the wrapper's, not the binary's.
            None => Vec::new(),
        };
        let in_store =
            job.working_dir.as_ref().and_then(|dir| redirect.through_links(dir.as_str()));

        let words = env.values().chain(&args).map(String::as_str);
        require_pointed_at(address, words.chain(in_store.as_deref().map(Utf8Path::as_str)))?;

        let is_inherited = |name: &str| {
            !SHARED_FOLDERS.contains(&name) && launch.env.get(name).is_none_or(String::is_empty)
        };
        let variables = env.iter().filter(|(name, _)| is_inherited(name)).map(|(_, value)| value);
        let inherited = variables.chain(args.iter().filter(|_| launch.args.is_none()));
        let fence =
            self.fence.with_denied(inherited.filter_map(|word| place_outside(word, address.data)));

        let mut command = fence.bare_command("/bin/sh");
        command.args(["-c", GATE, "nsbx"]).arg(binary).args(args).envs(env);
        command.current_dir(in_store.unwrap_or(slot.home()));
        Ok((fence, command))
    }

    fn spawn(
        &self,
        slot: &Slot,
        fence: &Fence,
        mut command: Command,
        port: u16,
        key: &str,
    ) -> Result<Booting> {
        let (token, log_path) = (token::fresh()?, slot.log());
        files::make_dir(files::parent(&log_path))?;
        let log = files::open_to_append(&log_path)?;
        let log_start = log.metadata().at("inspect", &log_path)?.len();
        command.env(TOKEN_VAR, &token).stdin(Stdio::piped());
        command.stdout(log.try_clone().at("open", &log_path)?).stderr(log);

        let mut child = fence.spawn(process::detach(&mut command))?;
        let (leader, gate) = (Process::find(child.id()), child.stdin.take());
        // Reaps the daemon whenever it ends, for callers that outlive it.
        let exit = Arc::new(OnceLock::new());
        let seen = Arc::clone(&exit);
        std::thread::spawn(move || child.wait().map(|status| seen.set(status)));

        let (Some(leader), Some(mut gate)) = (leader, gate) else {
            return Err(Error::new(ErrorKind::Boot, "the daemon's process ended before it began")
                .with_output(slot.log_tail(log_start, key))
                .with_hint("try --no-fence, to see whether the fence is the cause"));
        };
        let group = Group::new(leader, token);
        slot.update(|record| record.group = Some(group.clone()))?;
        // If the gate is closed the child has died, which the wait reports with its log.
        let _ = gate.write_all(b"\n");
        let client = Client::local(&self.profile, port, key);
        Ok(Booting { slot: slot.clone(), group, client, port, log_start, exit })
    }
}

/// A daemon that is not told its folder or its port uses its defaults, which may be live's.
fn require_pointed_at<'a>(
    address: Address<'_>,
    words: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let (words, port): (Vec<_>, _) = (words.collect(), address.port.to_string());
    let has_port = |word: &&str| word.split(|c: char| !c.is_ascii_digit()).any(|run| run == port);
    let (what, placeholder) = if !words.iter().any(|word| word.contains(address.data.as_str())) {
        ("data folder", "{data}")
    } else if !words.iter().any(has_port) {
        ("port", "{port}")
    } else {
        return Ok(());
    };
    let message = format!("nothing tells the daemon its own {what}, so it might use live's");
    Err(Error::new(ErrorKind::Refused, message)
        .with_hint(format!("pass {placeholder} in the profile's `launch.env` or `launch.args`")))
}

/// The place that a value or an `--option=value` names, unless it is a device, a list of places, or
/// overlaps `data`. In live's job that may be its log, its pid file or the rest of its store.
fn place_outside<'a>(word: &'a str, data: &Utf8Path) -> Option<&'a Utf8Path> {
    let option = word.split_once('=').filter(|(name, _)| name.starts_with('-'));
    let path = Utf8Path::new(option.map_or(word, |(_, value)| value));
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    let is_place = path.is_absolute() && !is_device && !path.as_str().contains(':');
    (is_place && !paths::overlap(path, data)).then_some(path)
}
