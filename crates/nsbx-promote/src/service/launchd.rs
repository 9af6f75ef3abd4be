//! launchd: `bootout`, `print` until the job is gone, `bootstrap` and `kickstart`.

use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::files::IoContext;
use nsbx_core::internal::{NO_SUCH_SERVICE, ThrowawayJob};
use nsbx_core::live::Job;
use nsbx_core::supervise::Invocation;
use nsbx_core::{Error, Reason, Result};
use plist::Value;

use super::cli::ManagerCli;
use super::{BinarySetting, Commands, JobState, Service, plist_edit};
use crate::plan::preflight;

const NOT_LOADED: i32 = 3;
/// This code covers many faults, among them a job that launchd has not finished removing.
const BOOTSTRAP_FAILED: i32 = 5;
const IN_PROGRESS: i32 = 36;
const ALREADY_IN_PROGRESS: i32 = 37;

const SYSTEM: &str = "system";
const EXIT_TIMEOUT: &str = "exit timeout";

/// The keys that say how launchd treats a job. Any other may name a file, socket or service of live's.
const KEYS_OF_CONDUCT: [&str; 9] = [
    "AbandonProcessGroup",
    "ExitTimeOut",
    "KeepAlive",
    "LimitLoadToSessionType",
    "LowPriorityIO",
    "Nice",
    "ProcessType",
    "RunAtLoad",
    "ThrottleInterval",
];

const BOOTSTRAP_ATTEMPTS: u32 = 10;
/// Each pause between attempts is longer than the last by this much.
const BOOTSTRAP_PAUSE: Duration = Duration::from_millis(50);
/// After a first start that died at once, `kickstart` waits for the next, and live is down meanwhile.
const KICKSTART_LIMIT: Duration = Duration::from_secs(3);
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// `bootout` with an empty label would remove the user's whole domain.
fn is_safe_label(label: &str) -> bool {
    !label.is_empty() && !label.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control())
}

pub(super) struct Launchd {
    label: String,
    uid: u32,
    domain: String,
    plist: Utf8PathBuf,
    launchctl: ManagerCli,
}

impl Launchd {
    pub(super) fn new(job: &Job, launchctl: ManagerCli) -> Result<Self> {
        let label = job.label.clone().filter(|label| is_safe_label(label));
        let (label, plist) = label.zip(job.files.first()).ok_or_else(|| {
            Error::refusal(
                "live's plist has no usable `Label`",
                "give it one with no slash or space",
            )
            .because(Reason::Job)
        })?;
        let uid = rustix::process::getuid().as_raw();
        let domain = job.domain_or_usual();
        Ok(Self { label, uid, domain, plist: plist.clone(), launchctl })
    }

    fn target(&self) -> String {
        format!("{}/{}", self.domain, self.label)
    }

    fn keys(&self) -> Result<plist::Dictionary> {
        plist_edit::parse(&std::fs::read(&self.plist).at("read", &self.plist)?)
    }

    /// What launchd says of the label in a domain, if that holds it.
    fn printed_in(&self, domain: &str) -> Option<String> {
        let target = format!("{domain}/{}", self.label);
        self.launchctl.query(&["print", &target]).ok()?.require_success().ok()
    }

    fn cautions(&self, keys: &plist::Dictionary, binary: &Utf8Path) -> Vec<String> {
        let asked = keys.get("ExitTimeOut").and_then(Value::as_unsigned_integer);
        let granted =
            |asked| Some(asked).zip(number::<u64>(&self.printed_in(&self.domain)?, EXIT_TIMEOUT));
        let cut_short = asked.and_then(granted).filter(|(asked, granted)| asked != granted);
        let cut_short = cut_short.map(|(asked, granted)| {
            format!("`ExitTimeOut` is {asked}, but launchd gives live {granted} s to stop")
        });
        let has_no_grants = (!binary.exists()).then(|| {
            "macOS ties privacy grants, such as Full Disk Access, to a binary's path, and the new \
             one has none"
                .into()
        });
        cut_short.into_iter().chain(has_no_grants).collect()
    }

    fn bootstrap(&self) -> Result<()> {
        let mut attempt = 1;
        loop {
            let output =
                self.launchctl.control(&["bootstrap", &self.domain, self.plist.as_str()])?;
            match output.finished.code() {
                Some(0) => return Ok(()),
                Some(BOOTSTRAP_FAILED | ALREADY_IN_PROGRESS) if attempt < BOOTSTRAP_ATTEMPTS => {}
                _ => return Err(output.failure()),
            }
            thread::sleep(BOOTSTRAP_PAUSE * attempt);
            attempt += 1;
        }
    }

    /// `launchctl enable` and `disable` override the plist's own `Disabled`.
    fn require_enabled(&self, keys: &plist::Dictionary) -> Result<()> {
        let listing = self.launchctl.query(&["print-disabled", &self.domain])?.require_success()?;
        let entry = format!("\"{}\" => ", self.label);
        let is_disabled = match listing.lines().find_map(|l| l.trim().strip_prefix(&entry)) {
            Some(state) => matches!(state, "disabled" | "true"),
            None => is_true(keys, "Disabled"),
        };
        if is_disabled {
            return Err(Error::refusal(
                format!("{} is disabled, so launchd would not load it again", self.label),
                format!("run `{}`", self.launchctl.line(&["enable", &self.target()])),
            )
            .because(Reason::Job));
        }
        Ok(())
    }

    fn require_loadable(&self, keys: &plist::Dictionary) -> Result<()> {
        let plist = &self.plist;
        let file = plist.metadata().at("inspect", plist)?;
        if ![0, self.uid].contains(&file.uid()) || file.mode() & WRITABLE_BY_OTHERS != 0 {
            return Err(Error::refusal(
                format!("launchd would not load {plist} again, because of its owner or mode"),
                "make it yours, and writable by nobody else (`chmod go-w`)",
            )
            .because(Reason::Job));
        }
        let conditions = keys.get("KeepAlive").and_then(Value::as_dictionary);
        let starts = is_true(keys, "RunAtLoad")
            || is_true(keys, "KeepAlive")
            || conditions.is_some_and(|conditions| conditions.contains_key("SuccessfulExit"));
        if !starts {
            return Err(Error::refusal(
                format!("launchd would load {plist} without starting it"),
                "set `RunAtLoad` or `KeepAlive` to true in it",
            )
            .because(Reason::Job));
        }
        Ok(())
    }
}

fn is_true(keys: &plist::Dictionary, key: &str) -> bool {
    keys.get(key).and_then(Value::as_boolean) == Some(true)
}

/// The value on a line of `print` such as `pid = 12`.
fn number<T: std::str::FromStr>(printed: &str, name: &str) -> Option<T> {
    printed
        .lines()
        .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(" = ")?.parse().ok())
}

impl Service for Launchd {
    /// A label may be in several domains, and then the one that runs it is live's.
    fn complete(&self, job: &mut Job) {
        let domains = [format!("gui/{}", self.uid), format!("user/{}", self.uid), SYSTEM.into()];
        for asked in &domains {
            let Some(printed) = self.printed_in(asked) else { continue };
            let is_running = number::<u32>(&printed, "pid").is_some();
            if is_running || job.domain.is_none() {
                // One domain may answer for another, which the first line then names.
                let named = domains.iter().find(|it| printed.starts_with(&format!("{it}/")));
                job.domain = Some(named.unwrap_or(asked).clone());
                let granted = number(&printed, EXIT_TIMEOUT).filter(|seconds| *seconds > 0);
                job.stop_grace = job.stop_grace.max(granted.map(Duration::from_secs));
            }
            if is_running {
                break;
            }
        }
    }

    fn preflight(&self, _: BinarySetting<'_>, binary: &Utf8Path) -> Result<Vec<String>> {
        self.state().map_err(|cause| {
            let message = format!("launchd's domain {} is out of reach", self.domain);
            let hint = "run this as live's user, who must be logged in at the desktop";
            Error::refusal(message, hint).because(Reason::Job).caused_by(cause)
        })?;
        if self.domain == SYSTEM && self.uid != 0 {
            let message = format!("only root can stop and start {}", self.target());
            return Err(Error::refusal(message, "run this as root").because(Reason::Job));
        }
        let keys = self.keys()?;
        self.require_enabled(&keys)?;
        self.require_loadable(&keys)?;
        let user =
            keys.get("UserName").and_then(Value::as_string).filter(|_| self.domain == SYSTEM);
        preflight::require_in_reach(&self.label, user.unwrap_or_default(), binary)?;
        Ok(self.cautions(&keys, binary))
    }

    fn definition_path(&self) -> Result<Utf8PathBuf> {
        Ok(self.plist.clone())
    }

    fn definition_for(&self, setting: BinarySetting<'_>, binary: &Utf8Path) -> Result<Vec<u8>> {
        let bytes = std::fs::read(&self.plist).at("read", &self.plist)?;
        plist_edit::definition_for(&bytes, setting, binary.as_str())
    }

    fn definition_like(&self, job: &ThrowawayJob) -> Result<Vec<(Utf8PathBuf, Vec<u8>)>> {
        let mut keys = self.keys()?;
        keys.retain(|key, _| KEYS_OF_CONDUCT.contains(&key.as_str()));
        let variables =
            job.env.iter().map(|(name, value)| (name.clone(), Value::from(value.as_str())));
        keys.extend([
            ("Label".into(), job.label.as_str().into()),
            ("ProgramArguments".into(), Value::Array(job.command.clone().map(Value::from).into())),
            ("EnvironmentVariables".into(), Value::Dictionary(variables.collect())),
        ]);
        Ok(vec![(job.file.clone(), plist_edit::as_xml(keys)?)])
    }

    /// launchd reads the plist at `bootstrap`.
    fn reload(&self) -> Result<()> {
        Ok(())
    }

    fn request_stop(&self) -> Result<()> {
        let output = self.launchctl.control(&["bootout", &self.target()])?;
        match output.finished.code() {
            Some(0 | NOT_LOADED | IN_PROGRESS | ALREADY_IN_PROGRESS | NO_SUCH_SERVICE) => Ok(()),
            // Some versions of `bootout` wait for the job, which may take longer than its time
            // limit.
            None if output.finished.status.is_none() => Ok(()),
            _ => Err(output.failure()),
        }
    }

    fn request_start(&self) -> Result<()> {
        self.bootstrap()?;
        // launchd may leave the spawn pending for minutes. Without `-k` this kills nothing. Its
        // result is ignored, because the job's process shows whether the start worked.
        let _ = self.launchctl.control_within(&["kickstart", &self.target()], KICKSTART_LIMIT);
        Ok(())
    }

    fn state(&self) -> Result<JobState> {
        let output = self.launchctl.query(&["print", &self.target()])?;
        let pid = number(&output.finished.stdout, "pid");
        match output.finished.code() {
            Some(0) => Ok(pid.map_or(JobState::Idle, JobState::Running)),
            Some(NO_SUCH_SERVICE) => Ok(JobState::Gone),
            _ => Err(output.failure()),
        }
    }

    /// Apple does not promise this text's format, so it is used only to confirm other evidence.
    fn loaded_job(&self) -> Option<Invocation> {
        let text = self.printed_in(&self.domain)?;
        let block = |name: &str| {
            let (_, rest) = text.split_once(&format!("\n\t{name} = {{\n"))?;
            Some(rest.lines().map_while(|line| line.strip_prefix("\t\t")))
        };
        let variable = |line: &str| line.split_once(" => ").map(|(k, v)| (k.into(), v.into()));
        let mut loaded = Invocation::default();
        loaded.words = block("arguments")?.map(String::from).collect();
        loaded.env = block("environment")?.filter_map(variable).collect();
        Some(loaded)
    }

    fn has_job_marker(&self, process: &Invocation) -> bool {
        process.env.get("XPC_SERVICE_NAME") == Some(&self.label)
    }

    fn commands(&self) -> Commands {
        let (domain, target) = (&self.domain, self.target());
        let print = self.launchctl.line(&["print", &target]);
        let bootstrap = self.launchctl.line(&["bootstrap", domain, self.plist.as_str()]);
        Commands {
            main_pid: format!("{print} 2>/dev/null | sed -n 's/^[[:space:]]*pid = //p'"),
            stop: vec![
                format!("{} || true", self.launchctl.line(&["bootout", &target])),
                format!(
                    "until {print} >/dev/null 2>&1; [ $? = {NO_SUCH_SERVICE} ]; do sleep 1; done"
                ),
            ],
            reload: Vec::new(),
            start: vec![bootstrap, self.launchctl.line(&["kickstart", &target])],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_could_name_a_whole_domain_is_refused() {
        for text in ["", " ", "/", "../x", "a\nb"] {
            assert!(!is_safe_label(text), "{text:?}");
        }
        assert!(is_safe_label("ai.neuron.engram"));
    }
}
