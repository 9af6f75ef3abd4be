//! Faults that a test has asked of the stand-in launchd.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A subcommand of `launchctl`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Verb {
    /// `bootstrap DOMAIN PLIST`.
    Bootstrap,
    /// `bootout DOMAIN/LABEL`.
    Bootout,
    /// `kickstart DOMAIN/LABEL`.
    Kickstart,
    /// `print DOMAIN/LABEL` and `print DOMAIN`.
    Print,
    /// `print-disabled DOMAIN`.
    PrintDisabled,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Script {
    pub(super) turns: Vec<Turn>,
    pub(super) bootout_delay: Duration,
    pub(super) spawn_is_pending: bool,
    pub(super) domain_unavailable: bool,
    pub(super) disabled: BTreeSet<String>,
}

/// What some coming calls of a verb do: exit with a code or, without one, work as usual.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Turn {
    pub(super) verb: Verb,
    pub(super) calls: u32,
    pub(super) code: Option<u8>,
}

impl Script {
    /// Uses up one call of `verb`, and returns the code scripted for it.
    pub(super) fn take_code(&mut self, verb: Verb) -> Option<u8> {
        let turn = self.turns.iter_mut().find(|turn| turn.verb == verb && turn.calls > 0)?;
        turn.calls -= 1;
        turn.code
    }
}
