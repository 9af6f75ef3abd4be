//! What each call does, and its exit code.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::getuid;

use super::script::{Script, Verb};
use super::state::{JobFiles, State};
use super::{domains, supervisor};
use crate::job::Job;

const NOT_PERMITTED: u8 = 1;
const NOT_LOADED: u8 = 3;
const BOOTSTRAP_FAILED: u8 = 5;
const IN_PROGRESS: u8 = 36;
const FORBIDDEN: u8 = 64;
const NO_SUCH_DOMAIN: u8 = 112;
const NO_SUCH_SERVICE: u8 = 113;
const BAD_PERMISSIONS: u8 = 122;
const DOMAIN_UNSUPPORTED: u8 = 125;

const WRITABLE_BY_OTHERS: u32 = 0o022;

pub(super) struct Failure {
    pub(super) code: u8,
    pub(super) reason: String,
}

fn failure(code: u8, reason: impl ToString) -> Failure {
    Failure { code, reason: reason.to_string() }
}

#[derive(Clone, Copy)]
enum Action<'a> {
    Bootstrap { plist: &'a str },
    Bootout { label: &'a str },
    Kickstart { label: &'a str },
    PrintJob { label: &'a str },
    PrintDomain,
    PrintDisabled,
}

impl<'a> Action<'a> {
    /// The action and its domain, or `None` for a forbidden call.
    fn parse(arguments: &[&'a str]) -> Option<(Self, &'a str)> {
        let [verb, target, rest @ ..] = arguments else { return None };
        let (domain, label) =
            match target.match_indices('/').nth(usize::from(!target.starts_with("system"))) {
                Some((slash, _)) => (&target[..slash], &target[slash + 1..]),
                None => (*target, ""),
            };
        let action = match (*verb, label, rest) {
            ("bootstrap", "", [plist]) => Self::Bootstrap { plist },
            ("bootout", label, []) if is_label(label) => Self::Bootout { label },
            ("kickstart", label, []) if is_label(label) => Self::Kickstart { label },
            ("print", "", []) => Self::PrintDomain,
            ("print", label, []) if is_label(label) => Self::PrintJob { label },
            ("print-disabled", "", []) => Self::PrintDisabled,
            _ => return None,
        };
        Some((action, domain))
    }

    fn verb(self) -> Verb {
        match self {
            Self::Bootstrap { .. } => Verb::Bootstrap,
            Self::Bootout { .. } => Verb::Bootout,
            Self::Kickstart { .. } => Verb::Kickstart,
            Self::PrintJob { .. } | Self::PrintDomain => Verb::Print,
            Self::PrintDisabled => Verb::PrintDisabled,
        }
    }
}

/// A label becomes the name of a folder.
fn is_label(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('.') && !text.contains('/')
}

pub(super) fn call(state: &State, arguments: &[&str]) -> Result<(), Failure> {
    let _one_at_a_time = state.lock();
    let line = arguments.join(" ");
    state.calls.add(&line);
    let Some((action, domain)) = Action::parse(arguments) else {
        state.forbidden_calls.add(&line);
        return Err(failure(FORBIDDEN, format!("FORBIDDEN CALL: launchctl {line}")));
    };

    let mut script = state.script();
    if !script.turns.is_empty() {
        let code = script.take_code(action.verb());
        state.save_script(&script);
        if let (Action::Bootout { label }, Some(IN_PROGRESS)) = (action, code) {
            state.job(label).ask_to_stop();
        }
        if let Some(code) = code {
            return Err(failure(code, "as scripted"));
        }
    }
    check_domain(&script, action.verb(), domain)?;

    match action {
        Action::Bootstrap { plist } => bootstrap(state, &script, domain, plist)?,
        Action::Bootout { label } => bootout(state, domain, label)?,
        Action::Kickstart { label } => loaded(state, domain, label)?.ask_to_launch(),
        Action::PrintJob { label } => print_job(state, domain, label)?,
        Action::PrintDomain => println!("{domain} = {{\n\ttype = login\n}}"),
        Action::PrintDisabled => print_disabled(&script),
    }
    Ok(())
}

fn check_domain(script: &Script, verb: Verb, domain: &str) -> Result<(), Failure> {
    let [gui, user, system] = domains();
    let exists =
        domain == user || domain == system || (domain == gui && !script.domain_unavailable);
    let code = match verb {
        Verb::Print | Verb::PrintDisabled if exists => return Ok(()),
        Verb::Print | Verb::PrintDisabled => NO_SUCH_DOMAIN,
        _ if domain == system && !getuid().is_root() => NOT_PERMITTED,
        _ if exists => return Ok(()),
        Verb::Bootstrap if !script.domain_unavailable => BOOTSTRAP_FAILED,
        Verb::Bootstrap | Verb::Bootout | Verb::Kickstart => DOMAIN_UNSUPPORTED,
    };
    Err(failure(code, format!("the domain {domain} is not available")))
}

fn bootstrap(state: &State, script: &Script, domain: &str, path: &str) -> Result<(), Failure> {
    let failed =
        |reason: &dyn std::fmt::Display| failure(BOOTSTRAP_FAILED, format!("{path}: {reason}"));
    let file = fs::metadata(path).map_err(|error| failed(&error))?;
    if ![0, getuid().as_raw()].contains(&file.uid()) || file.mode() & WRITABLE_BY_OTHERS != 0 {
        return Err(failure(BAD_PERMISSIONS, format!("{path} has a bad owner or mode")));
    }
    let plist = fs::read(path).map_err(|error| failed(&error))?;
    let job: Job = plist::from_bytes(&plist).map_err(|error| failed(&error))?;
    if !is_label(&job.label) || job.program().is_none() {
        return Err(failed(&"a job needs a label and a program"));
    }
    if job.disabled || script.disabled.contains(&job.label) {
        return Err(failed(&"the job is disabled"));
    }
    let lock = state
        .job(&job.label)
        .load(domain, &plist)
        .ok_or_else(|| failed(&"the job is still loaded"))?;
    supervisor::spawn(&job.label, lock).map_err(|error| failed(&error))
}

fn bootout(state: &State, domain: &str, label: &str) -> Result<(), Failure> {
    let job = state.job(label);
    if !job.is_loaded_in(domain) {
        Err(failure(NOT_LOADED, format!("{label} is not loaded")))
    } else if job.ask_to_stop() {
        Ok(())
    } else {
        Err(failure(IN_PROGRESS, format!("{label} is already stopping")))
    }
}

fn loaded(state: &State, domain: &str, label: &str) -> Result<JobFiles, Failure> {
    let job = Some(state.job(label)).filter(|job| job.is_loaded_in(domain));
    job.ok_or_else(|| failure(NO_SUCH_SERVICE, format!("there is no service {label}")))
}

fn print_job(state: &State, domain: &str, label: &str) -> Result<(), Failure> {
    let job = loaded(state, domain, label)?;
    println!("{domain}/{label} = {{\n\ttype = LaunchAgent\n\truns = {}", job.runs());
    if let Ok(definition) = plist::from_file::<_, Job>(job.definition()) {
        print!("{}", definition.printed());
    }
    match job.pid() {
        Some(pid) => println!("\tstate = running\n\tpid = {}\n}}", pid.as_raw_pid()),
        None => println!("\tstate = not running\n}}"),
    }
    Ok(())
}

fn print_disabled(script: &Script) {
    println!("disabled services = {{");
    for label in &script.disabled {
        println!("\t\"{label}\" => disabled");
    }
    println!("}}");
}
