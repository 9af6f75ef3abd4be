//! Checks of live's definition and files.

use nsbx_snapshot::Patterns;
use walkdir::WalkDir;

use super::Finding;
use crate::base::excerpt::abridged;
use crate::base::{ErrorKind, StateRoot};
use crate::live::observed::Found;
use crate::live::questions::objection_to_restart;
use crate::live::{JobCommand, Live, port_in};
use crate::profile::Profile;
use crate::sandbox::with_all_protected;

/// Returns live if its definition can be read.
pub(super) fn check(
    root: &StateRoot,
    profile: &Profile,
    findings: &mut Vec<Finding>,
) -> Option<Live> {
    let live = Live::discover(profile, root.settings())
        .and_then(|live| with_all_protected(root, profile, live))
        .inspect_err(|error| findings.push(Finding::of_error("live job", error)))
        .ok()?;
    findings.push(job(&live, profile));
    match live.require_files(&profile.spec().live) {
        Ok(()) => {
            findings.push(Finding::ok("live files", format!("{}, {}", live.data_dir, live.binary)));
            findings.extend(logs(&live, profile));
        }
        Err(error) => findings.push(Finding::of_error("live files", &error)),
    }
    findings.extend(process(&live));
    findings.extend(unloaded_edits(&live, profile));
    findings.push(counts(&live, profile));
    // A live that cannot be asked has its finding above.
    let objection = objection_to_restart(&live, profile).ok().flatten();
    findings.extend(objection.map(|why| {
        Finding::warning("live restart", why).with_hint("`promote` is refused until then")
    }));
    Some(live)
}

fn job(live: &Live, profile: &Profile) -> Finding {
    let spec = &profile.spec().live;
    let label = live.job.label.as_deref().unwrap_or("no service manager");
    let key = if live.key.is_some() { "with a key" } else { "with no key" };
    let about = format!("{label}, on port {}, {key}", live.port);
    let env = JobCommand::of(&live.job).env;
    let in_job = |name| env.get(name).and_then(|value| port_in(value)).is_some();
    if spec.port.is_some() || spec.port_vars.iter().any(in_job) {
        return Finding::ok("live job", about);
    }
    Finding::warning("live job", format!("{about}; the job names no port, so that is the default"))
        .with_hint("set `live.port` in the profile to the port that live listens on")
}

/// What live's processes hold, and whether that agrees with the job. Live that is down has none.
fn process(live: &Live) -> Option<Finding> {
    const SUBJECT: &str = "live process";
    let (held, port) = (&live.observed.held, live.port);
    let ports = held.ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    Some(match live.observed.found {
        Found::Nothing if live.observed.port_is_anothers => {
            Finding::warning(SUBJECT, format!("port {port} is held by a process that does not seem to be live's, so it gets no key"))
                .with_hint("correct `live.port`, `live.binary` or `live.data_dir` in the profile")
        }
        Found::Nothing => return None,
        Found::Hidden(pid) => Finding::warning(SUBJECT, format!("nsbx is not allowed to look at process {pid}"))
            .with_hint("run this as live's user, or list what live holds in `live.protected_paths` and `live.protected_ports`"),
        Found::Running(_) if live.observed.port_is_anothers => {
            Finding::problem(SUBJECT, format!("live does not hold port {port}, so that gets no key; it holds [{ports}]"))
                .with_hint("set `live.port` in the profile to the one that it serves")
        }
        Found::Running(_) => {
            let others = held.paths.union(&held.sockets).map(ToString::to_string).collect::<Vec<_>>();
            let output = (!others.is_empty()).then(|| abridged(&others).join("\n"));
            Finding { output, ..Finding::ok(SUBJECT, format!("protected with all that it holds, on port {ports}")) }
        }
    })
}

/// A wrapper may change what it passes on, so a difference counts only if the job is the newer.
fn unloaded_edits(live: &Live, profile: &Profile) -> Option<Finding> {
    let Found::Running(process) = live.observed.found else { return None };
    let modified = live.job.files.iter().filter(|path| path.is_file());
    let modified = modified.filter_map(|file| file.metadata().ok()?.modified().ok()).max()?;
    let (seen, command) = (process.invocation(), JobCommand::of(&live.job));
    // Every manager sets a PATH, so a daemon with none has overwritten all this with a title.
    if modified < process.started_at() || !seen.env.contains_key("PATH") {
        return None;
    }
    let variables = command.env.iter().filter(|(name, value)| {
        !profile.spec().live.env.contains_key(*name) && seen.env.get(*name) != Some(value)
    });
    let mut names: Vec<&str> = variables.map(|(name, _)| name.as_str()).collect();
    let has_own_args = command.program.as_ref() == Some(&live.binary);
    names.extend((has_own_args && !seen.words.ends_with(&command.args)).then_some("its arguments"));
    let message =
        format!("the job on disk differs from the running process in {}", names.join(", "));
    let hint = "a sandbox follows the job on disk; restart live, or take the edit back";
    (!names.is_empty()).then(|| Finding::warning("live process", message).with_hint(hint))
}

fn logs(live: &Live, profile: &Profile) -> Option<Finding> {
    let globs = Some(&profile.spec().store.logs).filter(|globs| !globs.is_empty())?;
    let patterns = Patterns::new(globs).ok()?;
    let has_log = WalkDir::new(&live.data_dir).into_iter().flatten().any(|entry| {
        entry.path().strip_prefix(&live.data_dir).is_ok_and(|path| patterns.matches(path))
    });
    let message = format!("no file of live's matches {}", globs.join(", "));
    let hint = "list the files that only grow, or a copy under steady writes may not settle";
    (!has_log).then(|| Finding::warning("store.logs", message).with_hint(hint))
}

fn counts(live: &Live, profile: &Profile) -> Finding {
    const SUBJECT: &str = "live counts";
    const CONSEQUENCE: &str = "a new sandbox's counts cannot be compared with live's";
    if !live.serves_data_dir {
        return Finding::warning(SUBJECT, format!("live serves another folder, so {CONSEQUENCE}"));
    }
    match live.client(profile).counts() {
        Ok(counts) => Finding::ok(SUBJECT, counts.to_string()),
        Err(error) if error.kind() == ErrorKind::NoReply => {
            Finding::warning(SUBJECT, error.describe())
                .with_hint(format!("start live, or correct `live.port`; until then {CONSEQUENCE}"))
        }
        Err(error) => {
            let is_denied =
                ["status 401", "status 403"].iter().any(|it| error.describe().contains(it));
            Finding::of_error(SUBJECT, &error).with_hint(match (is_denied, &live.key) {
                (true, None) => {
                    "live wants a key: name it in `live.key_file` or `live.key_var`, and say how it \
                     is sent in `api.auth`"
                }
                (true, Some(_)) => {
                    "live did not accept the key: check how it is sent, in `api.auth` and \
                     `api.auth_name`, and then the key itself"
                }
                _ => {
                    "correct `api.counts` in the profile; after `nsbx up NAME`, `nsbx doctor NAME` \
                     suggests corrections"
                }
            })
        }
    }
}
