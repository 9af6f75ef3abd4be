//! Whether a stored PASS still counts.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use nsbx_core::internal::Program;
use nsbx_core::live::Live;
use nsbx_core::{Digest, ErrorKind, Result, Sandbox};
use serde::Serialize;

use crate::{Validation, Verdict};

const FRESH_FOR: SignedDuration = SignedDuration::from_hours(24);

/// Whether a sandbox's last validation counts as a PASS now and, if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ValidationStatus {
    /// A complete PASS of this binary under this profile, at most 24 hours old.
    Fresh,
    /// There is no record.
    Unvalidated,
    /// The record is damaged, or from a later release.
    Unreadable,
    /// The record is of another binary.
    OtherBinary,
    /// The record was made under another profile.
    OtherProfile,
    /// A check failed.
    Failed,
    /// A check could not be measured.
    Inconclusive,
    /// Only some checks ran.
    Partial,
    /// The PASS is more than 24 hours old.
    Expired,
    /// The PASS is dated in the future.
    Postdated,
    /// Live runs another binary than the one that the PASS compared with.
    Stale,
}

/// Judges the stored record. This reads no data. It hashes the sandbox's binary only if that was
/// touched, and live's only for a PASS that would otherwise be fresh.
pub fn validation_status(sandbox: &Sandbox) -> Result<ValidationStatus> {
    match Validation::of(sandbox) {
        Ok(Some(last)) => {
            let (binary, profile) = (sandbox.binary_sha256()?, sandbox.profile().digest());
            Ok(match judge(&last, binary, profile, Timestamp::now()) {
                ValidationStatus::Fresh if has_live_moved_on(sandbox) => ValidationStatus::Stale,
                status => status,
            })
        }
        Ok(None) => Ok(ValidationStatus::Unvalidated),
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NewerFormat) => {
            Ok(ValidationStatus::Unreadable)
        }
        Err(error) => Err(error),
    }
}

/// Whether the sandbox's own live is known to have another binary than at the snapshot.
pub(crate) fn has_live_moved_on(sandbox: &Sandbox) -> bool {
    let (profile, then) = (sandbox.profile(), sandbox.live());
    let live = Live::discover(profile, sandbox.settings()).ok();
    let live = live.filter(|live| live.job.label == then.job.label);
    let digest = |live: Live| Program::at(&live.binary, &live.code(profile)).ok()?.digest().ok();
    live.and_then(digest).is_some_and(|now| now != sandbox.manifest().stock_sha256)
}

/// The earlier name of [`validation_status`].
#[deprecated(note = "it is now called `validation_status`")]
pub fn standing(sandbox: &Sandbox) -> Result<ValidationStatus> {
    validation_status(sandbox)
}

fn judge(last: &Validation, binary: Digest, profile: Digest, now: Timestamp) -> ValidationStatus {
    let age = now.duration_since(last.finished_at);
    let of_checks = Verdict::overall(last.checks.iter().map(|check| check.outcome.verdict));
    match (last.verdict, of_checks) {
        _ if last.binary_sha256 != binary => ValidationStatus::OtherBinary,
        _ if last.profile_sha256 != profile => ValidationStatus::OtherProfile,
        (Verdict::Fail, _) | (_, Verdict::Fail) => ValidationStatus::Failed,
        verdicts if verdicts != (Verdict::Pass, Verdict::Pass) => ValidationStatus::Inconclusive,
        _ if !last.only.is_empty() => ValidationStatus::Partial,
        _ if age.is_negative() => ValidationStatus::Postdated,
        _ if age > FRESH_FOR => ValidationStatus::Expired,
        _ => ValidationStatus::Fresh,
    }
}

impl ValidationStatus {
    /// A clause for a message, such as "the last validation failed".
    pub fn explain(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Fresh => ("fresh pass", "this binary passed within the last 24 hours"),
            Self::Unvalidated => ("none", "there is no verdict for its present binary and profile"),
            Self::Unreadable => ("unreadable", "validate.json is damaged, or from a later nsbx"),
            Self::OtherBinary => ("other binary", "the binary has changed since it was validated"),
            Self::OtherProfile => ("other profile", "the profile has changed since the validation"),
            Self::Failed => ("failed", "the last validation failed"),
            Self::Inconclusive => ("inconclusive", "the last validation was inconclusive"),
            Self::Partial => ("partial", "the last validation ran only some checks"),
            Self::Expired => ("expired", "the PASS is more than 24 hours old"),
            Self::Postdated => ("postdated", "the PASS is dated in the future"),
            Self::Stale => {
                ("stale: refresh it", "live has changed its binary, so this needs `nsbx refresh`")
            }
        }
    }
}

impl fmt::Display for ValidationStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.words().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../tests/fixtures/validate-1.json");

    fn after(change: fn(&mut Validation)) -> ValidationStatus {
        let pass: Validation = serde_json::from_str(FORMAT_1).unwrap();
        let mut last = pass.clone();
        change(&mut last);
        judge(&last, pass.binary_sha256, pass.profile_sha256, pass.finished_at)
    }

    #[test]
    fn only_a_recent_complete_pass_of_this_binary_and_profile_is_fresh() {
        const SECOND: SignedDuration = SignedDuration::from_secs(1);
        assert_eq!(after(|_| {}), ValidationStatus::Fresh);
        assert_eq!(after(|v| v.finished_at -= FRESH_FOR), ValidationStatus::Fresh);
        assert_eq!(after(|v| v.finished_at -= FRESH_FOR + SECOND), ValidationStatus::Expired);
        assert_eq!(after(|v| v.finished_at += SECOND), ValidationStatus::Postdated);
        assert_eq!(
            after(|v| v.binary_sha256 = Digest::of_bytes(b"")),
            ValidationStatus::OtherBinary
        );
        assert_eq!(
            after(|v| v.profile_sha256 = Digest::of_bytes(b"")),
            ValidationStatus::OtherProfile
        );
        assert_eq!(after(|v| v.only.push("rss-bound".into())), ValidationStatus::Partial);
        assert_eq!(after(|v| v.verdict = Verdict::Fail), ValidationStatus::Failed);
        assert_eq!(
            after(|v| v.checks[0].outcome.verdict = Verdict::Fail),
            ValidationStatus::Failed
        );
        assert_eq!(after(|v| v.checks.clear()), ValidationStatus::Inconclusive);
    }
}
