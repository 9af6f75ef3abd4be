//! Live's job, from a systemd unit as its manager has loaded it.

mod syntax;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use self::syntax::ExecLine;
use super::{Job, not_given};
use crate::base::{Error, ErrorKind, IoContext, Result, Settings, wait};
use crate::profile::spec::{LiveSpec, Scope};
use crate::supervise::{Limit, Process, run_with_limit};

/// The longest wait for a service manager to answer a question.
pub const QUESTION_LIMIT: Duration = Duration::from_secs(10);

const JOB_PROPERTIES: &str = "Id,LoadState,FragmentPath,DropInPaths,ExecStart,Environment,\
                              EnvironmentFiles,UnsetEnvironment,WorkingDirectory,TimeoutStopUSec,\
                              MainPID,KillSignal,User";

/// The manager's variables that lead to a login's own files and sockets, and so not to a copy's.
const LOGIN_VARIABLES: [&str; 9] =
    ["HOME", "USER", "LOGNAME", "TMPDIR", "XDG_", "DBUS_", "SSH_", "SYSTEMD_", "NSBX_"];

/// One service of one manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    name: String,
    scope: Scope,
}

/// The lines of `systemctl show`. A key may come more than once.
pub struct Properties(String);

impl Properties {
    /// The value of `key`; empty if it has none.
    pub fn get(&self, key: &str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    /// Each value of `key`.
    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
    }

    fn variables(&self) -> BTreeMap<String, String> {
        let pair = |word: &String| word.split_once('=').map(|(k, v)| (k.to_owned(), v.to_owned()));
        self.words("Environment").iter().filter_map(pair).collect()
    }

    /// The words of the value of `key`.
    pub fn words(&self, key: &str) -> Vec<String> {
        syntax::words(self.get(key))
    }
}

impl Unit {
    /// The unit that the profile names. A glob, or a name that looks like an option, is refused.
    pub fn named_by(spec: &LiveSpec) -> Result<Self> {
        let name = spec.unit.strip_suffix(".service").unwrap_or(&spec.unit);
        if name.is_empty() {
            return Err(not_given("unit", "`live.unit`"));
        }
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c));
        if !is_plain || name.starts_with('-') {
            return Err(Error::new(ErrorKind::Profile, format!("{name:?} is not a unit's name"))
                .with_hint("set `live.unit` to one service, such as \"etcd.service\""));
        }
        Ok(Self { name: format!("{name}.service"), scope: spec.scope })
    }

    /// The name, with `.service`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The option that sends `systemctl` to this unit's manager.
    pub fn scope_flag(&self) -> &'static str {
        match self.scope {
            Scope::User => "--user",
            Scope::System => "--system",
        }
    }

    /// Asks the manager for the unit's properties, named with commas between them.
    pub fn show(&self, properties: &str, settings: &Settings) -> Result<Properties> {
        self.systemctl(&["show", "-p", properties, &self.name], settings)
    }

    /// Reads the job. The unit need not be running.
    pub(crate) fn read(&self, settings: &Settings) -> Result<Job> {
        let limits = Limit::systemd_names().map(|name| format!(",Limit{name},Limit{name}Soft"));
        let properties = JOB_PROPERTIES.to_owned() + &limits.concat();
        let (manager, shown) = wait::both(
            || self.systemctl(&["show", "-p", "UnitPath,Environment"], settings),
            || self.show(&properties, settings),
        );
        let shown = shown?;
        let state = shown.get("LoadState");
        if state != "loaded" {
            let (name, flag) = (&self.name, self.scope_flag());
            return Err(Error::new(
                ErrorKind::Live,
                format!("systemd has not loaded the unit {name}: it says {state:?}"),
            )
            .with_hint(format!(
                "check its name with `systemctl {flag} status {name}`; a system unit needs \
                     `init --system`, or `live.scope = \"system\"`"
            )));
        }

        let mut env = shown.variables();
        env.extend(file_variables(&shown)?);
        let unset = shown.words("UnsetEnvironment");
        env.retain(|name, value| {
            !unset.contains(name) && !unset.contains(&format!("{name}={value}"))
        });

        let (manager, main_pid) = (manager?, shown.get("MainPID").parse().ok());
        let mut manager_env = manager.variables();
        let mut expandable = manager_env.clone();
        expandable.extend(variables_of_user(shown.get("User")));
        // The running process shows what the manager added, such as `STATE_DIRECTORY`.
        expandable.extend(
            main_pid.and_then(Process::find).into_iter().flat_map(|it| it.invocation().env),
        );
        expandable.retain(|name, _| !unset.contains(name));
        expandable.extend(env.clone());
        let (program, args) = self.command(&shown, &expandable, settings)?;
        manager_env.retain(|name, _| {
            !unset.contains(name) && !LOGIN_VARIABLES.iter().any(|login| name.starts_with(login))
        });
        let mut files = unit_files(&shown);
        files.extend(environment_files(&shown).map(|(path, _)| path.to_owned()));
        files.push(self.drop_in_dir_among(&manager)?);
        Ok(Job {
            label: Some(self.name.clone()),
            files,
            program: Some(program),
            args,
            env,
            working_dir: match shown.get("WorkingDirectory").trim_start_matches(['!', '-']) {
                "" => None,
                dir => Some(settings.path(dir)),
            },
            stop_grace: match shown.get("TimeoutStopUSec") {
                "infinity" => Some(Duration::from_secs(u32::MAX.into())),
                span => span.parse().ok().map(SignedDuration::unsigned_abs),
            },
            manager_sockets: self.sockets(settings)?,
            domain: None,
            manager_env,
            limits: Limit::all(|name, _| {
                ["Soft", ""].map(|kind| match shown.get(&format!("Limit{name}{kind}")) {
                    "infinity" => Some(u64::MAX),
                    number => number.parse().ok(),
                })
            }),
            stop_signal: shown.get("KillSignal").parse().ok(),
            main_pid,
        })
    }

    /// Where an administrator's drop-ins for this unit go. It need not exist.
    pub fn drop_in_dir(&self, settings: &Settings) -> Result<Utf8PathBuf> {
        self.drop_in_dir_among(&self.systemctl(&["show", "-p", "UnitPath"], settings)?)
    }

    fn drop_in_dir_among(&self, manager: &Properties) -> Result<Utf8PathBuf> {
        let search = manager.words("UnitPath");
        let is_admin_dir = |dir: &&String| dir.ends_with("/user") || dir.ends_with("/system");
        let dir = search.iter().find(is_admin_dir).or(search.first()).ok_or_else(|| {
            Error::new(ErrorKind::Live, "systemd names no folder for units")
                .with_hint("check `systemctl show -p UnitPath`")
        })?;
        Ok(Utf8Path::new(dir).join(format!("{}.d", self.name)))
    }

    /// The `ExecStart=` that is in force, as it is written.
    pub fn exec_line(&self, settings: &Settings) -> Result<ExecLine> {
        self.written_command(&self.show("FragmentPath,DropInPaths", settings)?)
    }

    /// Whether an `EnvironmentFile=` sets `variable`, which no `Environment=` can then change.
    pub fn is_set_by_file(&self, variable: &str, settings: &Settings) -> Result<bool> {
        Ok(file_variables(&self.show("EnvironmentFiles", settings)?)?.contains_key(variable))
    }

    /// `systemctl show` expands specifiers but drops the quotes, so the unit's files are read too.
    fn command(
        &self,
        shown: &Properties,
        env: &BTreeMap<String, String>,
        settings: &Settings,
    ) -> Result<(Utf8PathBuf, Vec<String>)> {
        let written = self.written_command(shown)?;
        let parts = shown.get("ExecStart").strip_prefix("{ path=").and_then(|rest| {
            let (program, rest) = rest.split_once(" ; argv[]=")?;
            let joined = rest.rsplit_once(" ; ignore_errors=")?.0;
            Some((program, written.arguments(joined, settings.home(), env)?))
        });
        let (program, args) = parts.ok_or_else(|| self.unparsable_command())?;
        Ok((settings.find_program(program).unwrap_or(program.into()), args))
    }

    fn written_command(&self, shown: &Properties) -> Result<ExecLine> {
        let texts =
            unit_files(shown).into_iter().map(|f| std::fs::read_to_string(&f).at("read", &f));
        let texts: Vec<String> = texts.collect::<Result<_>>()?;
        ExecLine::in_force(&texts).ok_or_else(|| self.unparsable_command())
    }

    fn unparsable_command(&self) -> Error {
        let message = format!("cannot make out the one command that {} starts", self.name);
        Error::new(ErrorKind::Live, message).with_hint(format!(
            "if its files were edited, run `systemctl {} daemon-reload`",
            self.scope_flag()
        ))
    }

    fn sockets(&self, settings: &Settings) -> Result<Vec<Utf8PathBuf>> {
        let (dir, bus) = match self.scope {
            Scope::System => ("/run".into(), "dbus/system_bus_socket"),
            Scope::User => {
                let usual = format!("/run/user/{}", rustix::process::getuid().as_raw());
                (settings.path_var("XDG_RUNTIME_DIR")?.unwrap_or(usual.into()), "bus")
            }
        };
        Ok(vec![dir.join("systemd/private"), dir.join(bus)])
    }

    pub(crate) fn systemctl(&self, args: &[&str], settings: &Settings) -> Result<Properties> {
        let program = settings.find_program("systemctl").ok_or_else(|| {
            Error::new(ErrorKind::Live, "there is no systemctl on PATH")
                .with_hint("correct PATH, or `live.manager` in the profile")
        })?;
        let mut command = Command::new(&program);
        command.arg(self.scope_flag()).args(args).env_clear().envs(settings.vars());
        let ran = run_with_limit(command.stdin(Stdio::null()), QUESTION_LIMIT)?;
        let Some(how) = ran.failure() else { return Ok(Properties(ran.stdout)) };
        let message = format!("cannot ask systemd about {}: systemctl {how}", self.name);
        Err(Error::new(ErrorKind::Live, message)
            .with_output(ran.stderr)
            .with_hint("check `live.scope`; a user's manager needs XDG_RUNTIME_DIR to be set"))
    }
}

/// What systemd sets for a unit with `User=`.
fn variables_of_user(user: &str) -> Vec<(String, String)> {
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let mut accounts = accounts.lines().map(|line| line.split(':').collect::<Vec<_>>());
    let account =
        accounts.find(|it| it.len() == 7 && !user.is_empty() && [it[0], it[2]].contains(&user));
    let variables = account.map(|it| [("USER", it[0]), ("LOGNAME", it[0]), ("HOME", it[5])]);
    variables.into_iter().flatten().map(|(name, value)| (name.into(), value.into())).collect()
}

/// The unit's own file, then its drop-ins in the order that they apply.
fn unit_files(shown: &Properties) -> Vec<Utf8PathBuf> {
    let drop_ins = shown.words("DropInPaths").into_iter().map(Utf8PathBuf::from);
    [shown.get("FragmentPath").into()].into_iter().chain(drop_ins).collect()
}

/// Each `EnvironmentFile=`, and whether it may be missing.
fn environment_files(shown: &Properties) -> impl Iterator<Item = (&Utf8Path, bool)> {
    shown.all("EnvironmentFiles").filter_map(|line| {
        let (path, optional) = line.rsplit_once(" (ignore_errors=")?;
        Some((path.into(), optional == "yes)"))
    })
}

fn file_variables(shown: &Properties) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (path, is_optional) in environment_files(shown) {
        if path.as_str().contains(['*', '?', '[']) {
            let message = format!("live's unit reads its variables from the pattern {path}");
            return Err(Error::new(ErrorKind::Live, message)
                .with_hint("give each file its own `EnvironmentFile=` line"));
        }
        match std::fs::read_to_string(path) {
            Err(error) if is_optional && error.kind() == std::io::ErrorKind::NotFound => {}
            text => variables.extend(syntax::environment_file(&text.at("read", path)?)),
        }
    }
    Ok(variables)
}
