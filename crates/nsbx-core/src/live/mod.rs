//! Live: the production daemon, as its job defines it, and the files and ports to protect.
//!
//! Live's folder, port and key come from the job's definition, never from the caller's shell.

mod command;
pub(crate) mod config_files;
pub(crate) mod exports;
pub(crate) mod job;
pub(crate) mod launchd;
pub(crate) mod observed;
pub(crate) mod own_files;
pub(crate) mod program;
mod protected;
pub(crate) mod questions;
pub(crate) mod redirect;
pub(crate) mod reserve;
mod setup;
pub(crate) mod systemd;

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

pub(crate) use self::command::{DEFAULT_PATH, JobCommand, in_working_dir, made_absolute};
pub use self::job::Job;
use self::job::is_shell;
pub(crate) use self::program::{Code, Program};
use self::protected::ALWAYS_PROTECTED_PORTS;
pub use self::protected::Protected;
pub use self::reserve::Reserve;
pub(crate) use self::setup::Setup;
pub(crate) use crate::base::paths::NOWHERE;
use crate::base::{Error, ErrorKind, IoContext, Result, Settings, files, paths};
use crate::daemon::{Address, Client, LOOPBACK, Places, Runner};
use crate::profile::Profile;
use crate::profile::spec::{LiveSpec, Manager};
use crate::supervise::{Account, Fence, FenceRules};

/// The value of `launch.user` that stands for the owner of live's store.
const OWNER: &str = "{owner}";

const DEFAULT_STOP_GRACE: Duration = Duration::from_secs(10);
const COUNTS_TIMEOUT: Duration = Duration::from_secs(10);

/// The production daemon. It holds the key, so it does not implement `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Live {
    /// Its service manager.
    pub manager: Manager,
    /// Its job.
    pub job: Job,
    /// Its store.
    pub data_dir: Utf8PathBuf,
    /// False when a variable pointed nsbx at a folder other than the one that the job serves.
    pub serves_data_dir: bool,
    /// The stock binary.
    pub binary: Utf8PathBuf,
    /// Where it listens.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// Its key.
    pub key: Option<String>,
    /// Where promotes keep their backups.
    pub backups: Utf8PathBuf,
    /// What the guards and the fence keep sandboxes from.
    pub protected: Protected,
    /// Its arguments and config, once an [`Isolation`](crate::Isolation) has read them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) setup: Option<Setup>,
    /// Who `launch.user` is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) account: Option<Account>,
    /// The `PATH` and `HOME` of whoever read its job, for its client programs.
    #[serde(default)]
    pub(crate) caller_env: BTreeMap<String, String>,
    /// What was last seen of its processes. [`Self::discover`] does not look.
    #[serde(skip)]
    pub(crate) observed: observed::Observed,
    /// Live as its job reads today, if this is how a sandbox stored it.
    #[serde(skip)]
    pub(crate) present: Option<Box<Live>>,
    /// Set if this is a rehearsal's job, which only stands in for live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) throwaway: Option<ThrowawayPlace>,
}

/// What a throwaway job's own definition does not say of it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ThrowawayPlace {
    pub(crate) dir: Utf8PathBuf,
    pub(crate) places: Places,
    pub(crate) code: Code,
    /// The real live's label or unit.
    pub(crate) in_place_of: String,
}

impl Live {
    /// Reads the job definition. Live itself is not contacted, and need not be running.
    pub fn discover(profile: &Profile, settings: &Settings) -> Result<Self> {
        let spec = &profile.spec().live;
        let job = match spec.manager {
            Manager::None => Job::default(),
            Manager::Launchd => launchd::read(&launchd::plist_path(spec, settings)?)?,
            Manager::Systemd => systemd::Unit::named_by(spec)?.read(settings)?,
        };
        Self::from_job(job, spec, settings)?.with_account(profile)
    }

    fn with_account(self, profile: &Profile) -> Result<Self> {
        let account = match profile.spec().launch.user.as_str() {
            "" => None,
            OWNER => Account::owning(&self.data_dir),
            name => Some(Account::named(name).ok_or_else(|| {
                Error::new(ErrorKind::Profile, format!("there is no user called {name:?}"))
                    .with_hint(format!("correct `launch.user`, or set it to \"{OWNER}\""))
            })?),
        };
        Ok(Self { account, ..self })
    }

    /// Live as its job describes it. If that fails, the profile's defaults are assumed.
    pub(crate) fn discover_or_assume(profile: &Profile, settings: &Settings) -> Result<Self> {
        Self::discover(profile, settings).or_else(|_| {
            let mut spec = profile.spec().live.clone();
            spec.binary = spec.binary.or(Some(NOWHERE.into()));
            spec.default_data_dir = spec.default_data_dir.or(Some(NOWHERE.into()));
            spec.default_port = spec.default_port.or(Some(0));
            spec.key_file = None;
            Self::from_job(Job::default(), &spec, settings)
        })
    }

    /// Reads the same job again, even if the caller's variables now name another.
    pub fn reread(&self, profile: &Profile, settings: &Settings) -> Result<Self> {
        match (self.manager, self.job.files.first()) {
            (Manager::Launchd, Some(plist)) => {
                Self::from_job(launchd::read(plist)?, &profile.spec().live, settings)?
                    .with_account(profile)
            }
            _ => Self::discover(profile, settings),
        }
    }

    /// Works out live's folder, port, binary and key from its job and the profile.
    fn from_job(mut job: Job, spec: &LiveSpec, settings: &Settings) -> Result<Self> {
        job.env.extend(spec.env.clone());
        job.stop_grace =
            spec.stop_grace_secs.map(|s| Duration::from_secs(s.into())).or(job.stop_grace);

        let JobCommand { interpreter, env, .. } = JobCommand::of(&job);
        let path_in = |env: &BTreeMap<String, String>, name: &str| {
            Some(job.absolute(env.get(name).filter(|value| !value.is_empty())?, settings))
        };
        let served = (spec.data_dir.clone().or_else(|| path_in(&env, &spec.data_dir_var)))
            .or_else(|| spec.default_data_dir.clone());
        let data_dir = (settings.path_var(&spec.override_vars.data_dir)?.or(served.clone()))
            .ok_or_else(|| not_given("data folder", "`live.data_dir` or `live.data_dir_var`"))?;

        let job_ports: Vec<u16> =
            spec.port_vars.iter().filter_map(|name| port_in(env.get(name)?)).collect();
        let port = (spec.port.or(job_ports.first().copied()).or(spec.default_port))
            .ok_or_else(|| not_given("port", "`live.port` or `live.port_vars`"))?;

        let binary = (spec.binary.clone().or_else(|| path_in(&job.env, &spec.binary_var)))
            .map_or_else(|| job.program_unless_wrapper(spec), Ok)?;
        let key = match spec.key_file.clone() {
            Some(file) => Some(std::fs::read_to_string(&file).at("read", &file)?.trim().into()),
            None => env.get(&spec.key_var).cloned(),
        };
        let backups = spec.backups_dir(settings);

        let protected = Protected {
            stores: [Some(data_dir.clone()), served.clone()].into_iter().flatten().collect(),
            paths: (job.files.iter().chain(&spec.protected_paths).chain([&binary, &backups]))
                .cloned()
                .chain(job.program.clone().filter(|program| !is_shell(program)))
                .chain(interpreter.first().map(Into::into))
                .chain(spec.key_file.clone())
                .filter(|path| path.is_absolute())
                .collect(),
            ports: (ALWAYS_PROTECTED_PORTS.into_iter().chain([port]).chain(job_ports))
                .chain(spec.protected_ports.iter().copied())
                .filter(|port| *port != 0)
                .collect(),
            ..Protected::default()
        };
        Ok(Self {
            manager: spec.manager,
            serves_data_dir: served.is_none_or(|d| paths::resolve(&d) == paths::resolve(&data_dir)),
            host: if spec.host.is_empty() { LOOPBACK.into() } else { spec.host.clone() },
            job,
            data_dir,
            binary,
            port,
            key,
            backups,
            protected,
            setup: None,
            account: None,
            caller_env: BTreeMap::from([
                ("HOME".into(), settings.home().to_string()),
                ("PATH".into(), settings.var("PATH").ok().flatten().unwrap_or(DEFAULT_PATH).into()),
            ]),
            observed: observed::Observed::default(),
            present: None,
            throwaway: None,
        })
    }

    /// Looks at live's processes and its store, and protects all that they hold or lead to.
    pub(crate) fn observe(&mut self, profile: &Profile) {
        let present = self.present.as_deref().unwrap_or(self);
        let mut observed = observed::Observed::of(present);
        let mut named = config_files::named_paths(present, profile);
        // Until live has been seen, the profile may give a copy one of the job's own files.
        if matches!(observed.found, observed::Found::Running(_)) {
            named.extend(config_files::named_by_job(present));
        }
        named.retain(|path| {
            path.metadata().is_ok_and(|found| found.is_file() || found.file_type().is_socket())
        });
        named.extend(config_files::naming_live(present, profile));
        observed.held.sockets.extend(named.iter().filter(|path| !path.is_file()).cloned());
        observed
            .held
            .paths
            .extend(named.into_iter().chain(observed::link_targets(&present.data_dir)));
        self.protected.extend(observed.held.clone());
        self.observed = observed;
    }

    /// The folder that holds all its files, if it is a rehearsal's job and not live itself.
    #[doc(hidden)]
    pub fn throwaway_folder(&self) -> Option<&Utf8Path> {
        self.throwaway.as_ref().map(|throwaway| throwaway.dir.as_path())
    }

    /// The real live's label or unit, if this is a rehearsal's job.
    #[doc(hidden)]
    pub fn in_place_of(&self) -> Option<&str> {
        self.throwaway.as_ref().map(|throwaway| throwaway.in_place_of.as_str())
    }

    /// The time that live's manager allows between SIGTERM and SIGKILL.
    pub fn stop_grace(&self) -> Duration {
        self.job.stop_grace.unwrap_or(DEFAULT_STOP_GRACE)
    }

    /// A client for live. Outside a promote it is only asked for counts.
    pub fn client(&self, profile: &Profile) -> Client {
        Client::new(profile, self.address(profile), self.runner()).with_timeout(COUNTS_TIMEOUT)
    }

    fn address(&self, profile: &Profile) -> Address {
        let key = self.key.as_deref().filter(|_| !self.observed.port_is_anothers);
        let places = self.throwaway.as_ref().map(|it| it.places.clone()).unwrap_or_default();
        Address::new(profile, &self.data_dir, self.port, key.unwrap_or_default())
            .on_host(&self.host)
            .with(places, None)
    }

    fn runner(&self) -> Runner {
        self.runner_in(Fence::off("it has to reach live"))
    }

    /// Client programs are looked for beside live's binary first, since those match it.
    pub(crate) fn runner_in(&self, fence: Fence) -> Runner {
        let (mut env, real) = (self.caller_env.clone(), paths::resolve(&self.binary));
        let rest = env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        env.insert("PATH".into(), format!("{}:{rest}", files::parent(&real)));
        env.extend(self.account().map(|account| ("HOME".into(), account.home.to_string())));
        Runner::new(env, self.account().cloned(), fence)
    }

    /// The user that copies and client programs run as, if that is not the caller.
    pub(crate) fn account(&self) -> Option<&Account> {
        self.account.as_ref().filter(|account| account.is_below_caller())
    }

    /// The name of that user, and a folder above `path` that they could not enter.
    #[doc(hidden)]
    pub fn barrier_before<'a>(&self, path: &'a Utf8Path) -> Option<(&str, &'a Utf8Path)> {
        let account = self.account()?;
        // The folders above the backups will be made private.
        let is_barred = |dir: &&Utf8Path| match dir.exists() {
            true => !account.may_enter(dir),
            false => self.backups.starts_with(dir),
        };
        path.ancestors().skip(1).find(is_barred).map(|dir| (account.name.as_str(), dir))
    }

    /// The binary's own arguments. The job does not give them if it starts a wrapper.
    pub(crate) fn args_in_job(&self) -> Option<Vec<String>> {
        let (command, binary) = (JobCommand::of(&self.job), Some(&self.binary));
        match command.program.as_ref() == binary {
            true => Some(command.args),
            false => (self.job.program.as_ref() == binary).then(|| self.job.args.clone()),
        }
    }

    /// How to find the rest of its program, or of another version of that.
    #[doc(hidden)]
    pub fn code(&self, profile: &Profile) -> Code {
        if let Some(throwaway) = &self.throwaway {
            return throwaway.code.clone();
        }
        let command = JobCommand::of(&self.job);
        let is_app =
            !command.interpreter.is_empty() && command.program.as_ref() == Some(&self.binary);
        Code { patterns: profile.spec().live.code.clone(), is_app }
    }

    /// The strongest fence around live that this kernel can enforce.
    pub(crate) fn fence(&self, settings: &Settings) -> Fence {
        let Protected { stores, paths: others, ports, sockets } = &self.protected;
        let rules = FenceRules {
            paths: stores.union(others).cloned().collect(),
            ports: ports.clone(),
            sockets: sockets.clone(),
            manager_sockets: self.job.manager_sockets.iter().cloned().collect(),
            launchctl: self.manager == Manager::Launchd,
            needed: [&settings.root, settings.home(), settings.cwd()].map(paths::resolve).into(),
            keeper: Some(settings.root.to_string()),
            ..FenceRules::default()
        };
        fence_unless_off(rules, settings)
    }

    /// Live's protected files, and each binary that a recorded cutover replaced.
    pub(crate) fn binaries_past_and_present(&self) -> Vec<Utf8PathBuf> {
        let replaced_binary = |folder: Utf8PathBuf| {
            let record: serde_json::Value =
                serde_json::from_slice(&std::fs::read(folder.join("record.json")).ok()?).ok()?;
            Some(record.pointer("/plan/from/path")?.as_str()?.into())
        };
        let past = files::entries(&self.backups).unwrap_or_default().into_iter();
        past.filter_map(replaced_binary).chain(self.protected.paths.iter().cloned()).collect()
    }

    /// Fails unless there is a store and a binary to clone.
    pub(crate) fn require_files(&self, spec: &LiveSpec) -> Result<()> {
        if !self.data_dir.is_dir() {
            let by_variable = variable_or(&spec.override_vars.data_dir);
            let message = format!("there is no live store at {}", self.data_dir);
            return Err(Error::new(ErrorKind::Live, message)
                .with_hint(format!("set {by_variable}`live.data_dir` in the profile")));
        }
        if !self.binary.is_file() {
            let message = format!("there is no live binary at {}", self.binary);
            return Err(Error::new(ErrorKind::Live, message)
                .with_hint("correct live's job, or set `live.binary` in the profile"));
        }
        Ok(())
    }
}

/// What this kernel could enforce, for when live is not known.
pub(crate) fn fence_without_live(settings: &Settings) -> Fence {
    fence_unless_off(
        FenceRules { ports: ALWAYS_PROTECTED_PORTS.into(), ..FenceRules::default() },
        settings,
    )
}

fn fence_unless_off(rules: FenceRules, settings: &Settings) -> Fence {
    if settings.fence { Fence::new(rules) } else { Fence::off("--no-fence was given") }
}

/// The port in `8742`, `:8742`, `[::1]:8742` or `http://host:8742/,http://other:1`.
pub(crate) fn port_in(value: &str) -> Option<u16> {
    let first = value.split(',').next()?.trim().trim_end_matches('/');
    first.rsplit(':').next()?.parse().ok()
}

/// The start of a hint that offers a variable, if the profile names one, before a profile key.
fn variable_or(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!("{name}, or ") }
}

fn not_given(what: &str, keys: &str) -> Error {
    Error::new(ErrorKind::Live, format!("neither the profile nor live's job gives live's {what}"))
        .with_hint(format!("set {keys} in the profile"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_found_however_it_is_written() {
        for value in ["4100", ":4100", "[::1]:4100", "http://h:4100/", "http://h:4100,http://i:1"] {
            assert_eq!(port_in(value), Some(4100), "{value}");
        }
        assert_eq!(port_in("localhost"), None);
    }
}
