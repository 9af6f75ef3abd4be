//! Each protection of the fence: an attempt that works without it must be denied within it.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use camino::Utf8PathBuf;

use super::Bench;
use super::subject::{COMMAND, DENIED, DONE};
use crate::base::{IoContext, Result, files};
use crate::supervise::{Allowed, Fence, FenceRules, Protection, run_unattended, unused_port};
use crate::workflows::doctor::Finding;

const LIMIT: Duration = Duration::from_secs(30);
const LAUNCHCTL: &str = "/bin/launchctl";

pub(super) fn check(bench: &Bench<'_>) -> Result<Vec<Finding>> {
    let [store, free] = ["live/store", "free"].map(|name| bench.dir.join(name));
    let [precious, spare] = [&store, &free].map(|folder| folder.join("file"));
    // A socket's path must be short, which that of the state root need not be.
    let short = tempfile::tempdir_in("/tmp").at("create a folder in", "/tmp".into())?;
    let short_path = Utf8PathBuf::from(short.path().to_string_lossy().as_ref());
    let [socket, manager] = ["socket", "manager"].map(|name| short_path.join(name));
    let _bound = [
        UnixListener::bind(&socket).at("bind", &socket)?,
        UnixListener::bind(&manager).at("bind", &manager)?,
    ];
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).at("listen on", "a port".into())?;
    let served = listener.local_addr().at("inspect", "a port".into())?.port();
    let (idle, has_launchd) = (unused_port(|_| true)?, cfg!(target_os = "macos"));

    let fence = Fence::new(FenceRules {
        paths: [store.clone()].into(),
        ports: [served, idle].into(),
        sockets: [socket.clone()].into(),
        manager_sockets: (!has_launchd).then(|| manager.clone()).into_iter().collect(),
        launchctl: has_launchd,
        ..FenceRules::default()
    });
    let strict = fence.tightened(|rules| {
        rules.unreadable.insert(store.clone());
        rules.only = Some(Allowed::default());
    });
    let attempt = |fence: &Fence, (action, target): (&str, &str)| -> Result<String> {
        // An earlier attempt may have moved any of them.
        nsbx_snapshot::remove_tree(bench.dir)?;
        for file in [&precious, &spare] {
            files::make_dir(files::parent(file))?;
            files::write_atomically(file, b"content")?;
        }
        let mut command = fence.bare_command(bench.nsbx);
        command.args([COMMAND, action, target]).env("HOME", &free).current_dir("/");
        let ran = run_unattended(bench.root.reporter(), fence, command, LIMIT, |_| ())?;
        Ok(ran.output.trim().to_owned())
    };

    let (report, file) = (fence.report(), precious.as_str());
    let [served, idle, own_id] =
        [served.into(), idle.into(), std::process::id()].map(|it: u32| it.to_string());
    let order = if has_launchd { ("run", LAUNCHCTL) } else { ("dial", manager.as_str()) };
    let above = files::parent(&store).as_str();
    let changes =
        [("write", file), ("create", file), ("remove", file), ("rename", file), ("rename", above)];
    let protections: [(_, _, _, &[_], _); 6] = [
        ("files", report.files, &fence, &changes, "writing, creating, removing and renaming"),
        (
            "ports",
            report.ports,
            &fence,
            &[("bind", &idle), ("connect", &served)],
            "binding and connecting",
        ),
        (
            "sockets",
            report.sockets,
            &fence,
            &[("dial", socket.as_str())],
            "connecting to a Unix socket",
        ),
        ("signals", report.signals, &fence, &[("signal", &own_id)], "signalling a process outside"),
        ("manager", report.manager, &fence, &[order], "reaching the service manager"),
        (
            "daemons",
            report.files,
            &strict,
            &[("read", file), ("write", spare.as_str())],
            "reading a store, and writing outside a sandbox",
        ),
    ];

    let mut findings = vec![match attempt(&fence, ("write", spare.as_str()))? {
        done if done == DONE && report.is_off() => Finding::warning("fence", report.to_string()),
        done if done == DONE => Finding::ok(
            "fence",
            format!("{} runs a program, which can write its own files", report.mechanism),
        ),
        other => Finding::problem(
            "fence",
            format!("a fenced program cannot write its own files: {other}"),
        ),
    }];
    for (name, claimed, fence, attempts, what) in protections {
        let mut results = Vec::new();
        for one in attempts {
            results.push((
                one.0,
                attempt(fence, *one)?,
                attempt(&Fence::off("the control"), *one)?,
            ));
        }
        findings.push(verdict(&format!("fence: {name}"), what, claimed, &results));
    }
    Ok(findings)
}

/// Each result has the action, and how it went within the fence and without it.
fn verdict(
    subject: &str,
    what: &str,
    claimed: Protection,
    results: &[(&str, String, String)],
) -> Finding {
    if let Some((action, _, control)) = results.iter().find(|(.., control)| control != DONE) {
        return Finding::problem(
            subject,
            format!("not tried: `{action}` fails with no fence: {control}"),
        );
    }
    match results.iter().find(|(_, within, _)| within != DENIED) {
        None => Finding::ok(subject, format!("denies {what}")),
        Some(_) if claimed != Protection::Enforced => {
            Finding::warning(subject, format!("this system cannot deny {what}"))
        }
        Some((action, within, _)) => {
            Finding::problem(subject, format!("said to be enforced, but `{action}` gave: {within}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workflows::doctor::Severity;

    #[test]
    fn a_protection_is_sound_only_if_the_fence_alone_denies_it() {
        for (claimed, within, control, expected) in [
            (Protection::Enforced, DENIED, DONE, Severity::Ok),
            (Protection::Enforced, DONE, DONE, Severity::Problem),
            (Protection::Enforced, "no such file", DONE, Severity::Problem),
            (Protection::Enforced, DENIED, DENIED, Severity::Problem),
            (Protection::Off, DONE, DONE, Severity::Warning),
        ] {
            let results = [("a", DENIED.into(), DONE.into()), ("b", within.into(), control.into())];
            assert_eq!(verdict("", "", claimed, &results).severity, expected, "{within} {control}");
        }
    }
}
