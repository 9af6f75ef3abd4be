//! systemd: a drop-in, `stop` and `start`.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::{Properties, ThrowawayJob, Unit};
use nsbx_core::live::Live;
use nsbx_core::supervise::Process;
use nsbx_core::{Error, ErrorKind, Profile, Reason, Result, Settings};

use super::cli::ManagerCli;
use super::{BinarySetting, Commands, JobState, Service};
use crate::plan::preflight;
use crate::service::definition;

/// Drop-ins apply in name order, and the last one wins.
const DROP_IN: &str = "zz-nsbx.conf";
const HEADER: &str = "# Written by `nsbx promote`, which changes the line that names the binary.";
const PREFLIGHT_PROPERTIES: &str = "NeedDaemonReload,CanStart,CanStop,TriggeredBy,UpheldBy,KillMode,User,\
     ExecCondition,ExecStartPre,ExecStartPost,RequiredBy,BoundBy,ConsistsOf";
/// The properties that say how systemd treats a unit. Others may name live's files, or run commands.
const PROPERTIES_OF_CONDUCT: [&str; 5] =
    ["KillMode", "KillSignal", "Restart", "RestartUSec", "TimeoutStopUSec"];
const SIDE_EFFECTS: [&str; 7] = [
    "ExecCondition",
    "ExecStartPre",
    "ExecStartPost",
    "ExecStop",
    "ExecStopPost",
    "OnFailure",
    "OnSuccess",
];

pub(super) struct Systemd {
    unit: Unit,
    /// The real live's unit, if this one is a rehearsal's.
    in_place_of: Option<Unit>,
    settings: Settings,
    systemctl: ManagerCli,
}

impl Systemd {
    pub(super) fn new(
        live: &Live,
        profile: &Profile,
        settings: &Settings,
        systemctl: ManagerCli,
    ) -> Result<Self> {
        let unit = Unit::named_by(&profile.spec().live)?;
        let mut lives = profile.spec().live.clone();
        let in_place_of = live.in_place_of().map(|name| {
            name.clone_into(&mut lives.unit);
            Unit::named_by(&lives)
        });
        Ok(Self {
            unit,
            in_place_of: in_place_of.transpose()?,
            settings: settings.clone(),
            systemctl,
        })
    }

    fn control(&self, args: &[&str]) -> Result<()> {
        let args = [&[self.unit.scope_flag(), "--no-ask-password"], args].concat();
        self.systemctl.control(&args)?.require_success().map(drop)
    }

    fn line(&self, args: &[&str]) -> String {
        self.systemctl.line(&[&[self.unit.scope_flag()], args].concat())
    }

    fn require_controllable(&self, shown: &Properties) -> Result<()> {
        let (problem, hint) = if shown.get("NeedDaemonReload") == "yes" {
            let reload = self.line(&["daemon-reload"]);
            ("has edits that are not loaded".into(), format!("run `{reload}`, and validate again"))
        } else if shown.get("CanStart") == "no" || shown.get("CanStop") == "no" {
            ("cannot be stopped and started".into(), "remove its `RefuseManual…=` lines".into())
        } else if shown.get("KillMode") == "none" {
            ("may go on running once stopped".into(), "remove its `KillMode=none`".into())
        } else if let Some(trigger) = ["TriggeredBy", "UpheldBy"]
            .into_iter()
            .find_map(|key| shown.get(key).split_whitespace().next())
        {
            let hint = "nsbx cannot promote a unit that a socket, timer, path or `Upholds=` starts";
            (format!("could be started by {trigger} while its store is being copied"), hint.into())
        } else {
            return Ok(());
        };
        Err(Error::refusal(format!("{} {problem}", self.unit.name()), hint).because(Reason::Job))
    }
}

impl Service for Systemd {
    fn preflight(&self, setting: BinarySetting<'_>, binary: &Utf8Path) -> Result<Vec<String>> {
        let shown = self.unit.show(PREFLIGHT_PROPERTIES, &self.settings)?;
        self.require_controllable(&shown)?;
        preflight::require_in_reach(self.unit.name(), shown.get("User"), binary)?;
        require_start_programs(&shown)?;
        if let BinarySetting::Variable(name) = setting
            && self.unit.is_set_by_file(name, &self.settings)?
        {
            return Err(Error::refusal(
                format!("an `EnvironmentFile=` sets {name}, and would win over a drop-in"),
                format!("move {name} to an `Environment=` line of {}", self.unit.name()),
            )
            .because(Reason::Job));
        }
        let dependents = ["RequiredBy", "BoundBy", "ConsistsOf"].map(|key| shown.get(key));
        let caution = |unit| format!("{unit} stops with live, and nsbx does not start it again");
        Ok(dependents.iter().flat_map(|units| units.split_whitespace()).map(caution).collect())
    }

    /// With `KillMode=mixed`, the other processes get SIGKILL as soon as the main one has ended.
    fn require_graceful_stop(&self, main: Process) -> Result<()> {
        let shown = self.unit.show("KillMode,KillSignal,ExecStop", &self.settings)?;
        let is_at_once = shown.get("KillMode") == "mixed" && shown.get("ExecStop").is_empty();
        if is_at_once && catches_signal(main, shown.get("KillSignal")) == Some(false) {
            return Err(Error::refusal(
                format!(
                    "a stop of {} kills its daemon unsaved: it has `KillMode=mixed`, and a wrapper that passes no signal on",
                    self.unit.name()
                ),
                "remove its `KillMode=mixed`, and run `daemon-reload`",
            ).because(Reason::Job));
        }
        Ok(())
    }

    fn definition_path(&self) -> Result<Utf8PathBuf> {
        Ok(self.unit.drop_in_dir(&self.settings)?.join(DROP_IN))
    }

    fn definition_for(&self, setting: BinarySetting<'_>, binary: &Utf8Path) -> Result<Vec<u8>> {
        let setting = match setting {
            BinarySetting::Variable(name) => {
                format!("Environment={}", quote(&format!("{name}={binary}")))
            }
            BinarySetting::Argument(at) => {
                let line = self.unit.exec_line(&self.settings)?;
                let (before, after) = line.around_argument(at).ok_or_else(|| {
                    Error::refusal(
                        format!(
                            "a variable in the `ExecStart=` of {} hides which word is the app",
                            self.unit.name()
                        ),
                        "write the words before the app out",
                    )
                    .because(Reason::Job)
                })?;
                let word = binary
                    .as_str()
                    .replace('$', if line.prefixes().contains(':') { "$" } else { "$$" });
                format!("ExecStart=\nExecStart={before} {} {after}", quote(&word))
            }
            BinarySetting::Program => {
                if binary.as_str().contains(|c: char| "\"'\\".contains(c) || c.is_control()) {
                    let message = "systemd runs no program with a quote or backslash in it";
                    let hint = "set `live.install_dir` in the profile to a plainer path";
                    return Err(
                        Error::refusal(format!("{message}: {binary}"), hint).because(Reason::Job)
                    );
                }
                let line = self.unit.exec_line(&self.settings)?;
                let program = quote(&format!("{}{binary}", line.prefixes()));
                format!("ExecStart=\nExecStart={program} {}", line.after_program())
            }
        };
        let present = definition::read(&self.definition_path()?)?.unwrap_or_default();
        Ok(with_setting(&String::from_utf8_lossy(&present), setting.trim_end()).into_bytes())
    }

    fn definition_like(&self, job: &ThrowawayJob) -> Result<Vec<(Utf8PathBuf, Vec<u8>)>> {
        let shown = self.unit.show(&PROPERTIES_OF_CONDUCT.join(","), &self.settings)?;
        let conduct = PROPERTIES_OF_CONDUCT
            .map(|it| format!("{}={}", it.replace("USec", "Sec"), shown.get(it)));
        let variables =
            job.env.iter().map(|(k, v)| format!("Environment={}", quote(&format!("{k}={v}"))));
        let [program, argument] = job.command.each_ref().map(|word| quote(word));
        let head = format!(
            "[Unit]\nDescription=A throwaway copy for `nsbx promote --rehearse`\n\
             [Service]\nExecStart={program} {argument}"
        );
        let lines = [head].into_iter().chain(conduct).chain(variables);
        let unit = lines.flat_map(|line| (line + "\n").into_bytes()).collect();
        // A drop-in for all services may run commands unfenced. An empty one of its name hides it.
        let is_for_all =
            |path: &&Utf8Path| path.parent().is_some_and(|dir| dir.ends_with("service.d"));
        let drop_ins = self.unit.show("DropInPaths", &self.settings)?.words("DropInPaths");
        let names =
            drop_ins.iter().map(Utf8Path::new).filter(is_for_all).filter_map(Utf8Path::file_name);
        let blanks =
            names.map(|name| (format!("{}.d/{name}", job.file).into(), b"[Service]\n".to_vec()));
        Ok(blanks.chain([(job.file.clone(), unit)]).collect())
    }

    fn side_effects(&self) -> Result<Vec<&'static str>> {
        let shown = self.unit.show(&SIDE_EFFECTS.join(","), &self.settings)?;
        Ok(SIDE_EFFECTS.into_iter().filter(|key| !shown.get(key).is_empty()).collect())
    }

    fn reload(&self) -> Result<()> {
        if let Some(lives) = &self.in_place_of
            && lives.show("NeedDaemonReload", &self.settings)?.get("NeedDaemonReload") == "yes"
        {
            let message =
                format!("{} has been edited meanwhile, and a reload would load that", lives.name());
            return Err(Error::new(ErrorKind::Live, message));
        }
        self.control(&["daemon-reload"])
    }

    fn request_stop(&self) -> Result<()> {
        self.control(&["stop", "--no-block", self.unit.name()])
    }

    fn request_start(&self) -> Result<()> {
        // A crash loop uses up the start limit, so the limit is reset. That fails for a unit that
        // has been unloaded, which has no limit to reset.
        let _ = self.control(&["reset-failed", self.unit.name()]);
        self.control(&["start", "--no-block", self.unit.name()])
    }

    fn state(&self) -> Result<JobState> {
        let shown = self.unit.show("ActiveState,SubState,MainPID,Job", &self.settings)?;
        let pid = shown.get("MainPID").parse().ok().filter(|pid| *pid != 0);
        Ok(match (pid, shown.get("ActiveState")) {
            (_, "deactivating") => JobState::Stopping,
            (Some(pid), _) => JobState::Running(pid),
            _ if shown.get("SubState") == "auto-restart" => JobState::Idle,
            (_, "inactive" | "failed") if shown.get("Job").is_empty() => JobState::Gone,
            _ => JobState::Starting,
        })
    }

    fn commands(&self) -> Commands {
        let name = self.unit.name();
        let reset = format!("{} 2>/dev/null || true", self.line(&["reset-failed", name]));
        Commands {
            main_pid: self.line(&["show", "--value", "-p", "MainPID", name]),
            stop: vec![self.line(&["stop", name])],
            reload: vec![self.line(&["daemon-reload"])],
            start: vec![reset, self.line(&["start", name])],
        }
    }
}

/// Refuses if a program that must succeed for the unit to start has gone.
fn require_start_programs(shown: &Properties) -> Result<()> {
    let commands = ["ExecCondition", "ExecStartPre", "ExecStartPost"].map(|key| shown.all(key));
    let needed = commands.into_iter().flatten().filter(|line| line.contains("ignore_errors=no"));
    let mut programs = needed
        .filter_map(|line| Some(Utf8Path::new(line.strip_prefix("{ path=")?.split_once(" ; ")?.0)));
    programs
        .find(|path| path.is_absolute() && !path.exists())
        .map_or(Ok(()), |gone| Err(preflight::cannot_start(gone)))
}

/// Whether a process handles or blocks the signal with this number.
fn catches_signal(process: Process, signal: &str) -> Option<bool> {
    let bit = 1_u64.checked_shl(signal.parse::<u32>().ok()?.checked_sub(1)?)?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid)).ok()?;
    let mask = |label| {
        u64::from_str_radix(status.split_once(label)?.1.split_whitespace().next()?, 16).ok()
    };
    Some((mask("SigCgt:")? | mask("SigBlk:")?) & bit != 0)
}

/// The drop-in with `setting` last, where it wins, and without the lines that it replaces.
fn with_setting(drop_in: &str, setting: &str) -> String {
    // A prefix such as `Environment="NAME=` is unlikely to match a line that nsbx did not write.
    let start = match setting.split_inclusive('=').collect::<Vec<_>>()[..] {
        ["Environment=", name, ..] => format!("Environment={name}"),
        _ => "ExecStart=".to_owned(),
    };
    let text = if drop_in.is_empty() { HEADER } else { drop_in };
    let mut lines: Vec<&str> = text.lines().collect();
    lines.retain(|line| !line.starts_with(&start) || line.ends_with('\\'));
    if lines.iter().rfind(|line| line.starts_with('[')) != Some(&"[Service]") {
        lines.push("[Service]");
    }
    lines.extend([setting, ""]);
    lines.join("\n")
}

/// One word of a unit file. `$` stays as it is: systemd expands it in a command's arguments, but
/// neither in its program nor in `Environment=`.
fn quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("\"{}\"", escaped.replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_binarys_line_changes_in_a_drop_in() {
        for [old, new] in [
            ["Environment=\"BIN=/a\"", "Environment=\"BIN=/b\""],
            ["ExecStart=\nExecStart=\"/a\" -v", "ExecStart=\nExecStart=\"/b\" -v"],
        ] {
            let mine = "Environment=\"OTHER=1\"\nLimitNOFILE=9\n";
            let edited = with_setting("", old) + mine;
            assert_eq!(with_setting(&edited, new), format!("{HEADER}\n[Service]\n{mine}{new}\n"));
        }
    }
}
