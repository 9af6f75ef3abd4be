//! The fence on macOS: every command starts through `sandbox-exec`.

use std::ffi::OsString;

use super::{Fence, FenceReport, FenceRules, Protection, seatbelt};
use crate::base::Result;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// Tries the real policy, because `sandbox-exec` fails inside another sandbox.
pub(super) fn probe(rules: &FenceRules) -> FenceReport {
    let args = seatbelt::args(rules).into_iter().chain(["/usr/bin/true".into()]);
    let trial = duct::cmd(SANDBOX_EXEC, args).stdin_null().stderr_capture().unchecked().run();
    match trial {
        Ok(output) if output.status.success() => FenceReport {
            mechanism: "sandbox-exec".into(),
            files: Protection::Enforced,
            ports: Protection::enforced_if(!rules.ports.is_empty()),
            signals: Protection::Enforced,
            manager: if rules.launchctl { Protection::Enforced } else { Protection::NotApplicable },
            sockets: if rules.sockets.is_empty() {
                Protection::NotApplicable
            } else {
                Protection::Enforced
            },
            reason: None,
        },
        Ok(output) => FenceReport::none(String::from_utf8_lossy(&output.stderr).trim()),
        Err(error) => FenceReport::none(format!("cannot run {SANDBOX_EXEC}: {error}")),
    }
}

pub(super) fn prefix(rules: &FenceRules) -> Vec<OsString> {
    [SANDBOX_EXEC.into()].into_iter().chain(seatbelt::args(rules)).map(OsString::from).collect()
}

pub(super) fn prepare(_: &Fence) {}

pub(super) fn keep_parts(_: String) {}

pub(super) fn enter<T: Send>(_: &Fence, work: impl FnOnce() -> T + Send) -> Result<T> {
    Ok(work())
}
