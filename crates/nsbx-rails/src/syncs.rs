//! Whether a daemon has synced a write by the time that it acknowledges it.
//!
//! SIGKILL leaves the page cache as it is, so only a look at that cache finds a missing `fsync`.

use std::collections::BTreeSet;
use std::time::Duration;

use camino::Utf8Path;
use nsbx_core::Client;
use nsbx_snapshot::SyncWatch;

use crate::load::Tally;
use crate::writes::{self, Written};

const WRITES: usize = 20;

/// A file's time moves in steps of up to this, and a write must be seen to change it.
const CLOCK_STEP: Duration = Duration::from_millis(10);

/// The daemon's own background work may dirty a file just after it was synced, in this many writes.
const STRAY_WRITES: usize = 3;

#[derive(Default)]
pub(crate) struct Syncs {
    pub(crate) written: Vec<Written>,
    /// For each write, the files that it changed, and whether each was synced at the acknowledgement.
    files: Vec<Vec<(String, bool)>>,
    /// Whether this machine shows syncs at all.
    is_visible: bool,
}

/// How the candidate's syncing compares with the stock binary's.
#[derive(Debug, PartialEq)]
pub(crate) enum Syncing {
    /// With the reason.
    Unmeasured(&'static str),
    /// The stock binary acknowledges before it syncs, so the candidate may too.
    NotRequired,
    AsStock,
    /// In words.
    Less(String),
}

impl Syncs {
    /// Makes writes one at a time, each on a store that is wholly synced.
    pub(crate) fn watch(client: &Client, store: &Utf8Path, tally: &Tally) -> Self {
        let Some(mut watch) = SyncWatch::new(store) else { return Self::default() };
        let write = || {
            watch.mark();
            std::thread::sleep(CLOCK_STEP);
            let written = Written::send(client)?;
            // Logs and segments are numbered, and two daemons need not be at the same number.
            let unnumbered =
                |(name, is_synced): (String, _)| (name.replace(char::is_numeric, ""), is_synced);
            Ok((written, watch.written().into_iter().map(unnumbered).collect()))
        };
        let (written, files) = writes::series(WRITES, client, tally, write).into_iter().unzip();
        Self { written, files, is_visible: true }
    }

    pub(crate) fn against(&self, stock: Option<&Self>) -> Syncing {
        if !self.is_visible {
            return Syncing::Unmeasured(
                "syncs can be seen only on Linux 6.5 or later, and not on tmpfs or overlayfs",
            );
        }
        let Some(stock) = stock.filter(|stock| stock.files.len() == WRITES) else {
            return Syncing::Unmeasured(
                "the stock binary took too few writes to show how it syncs",
            );
        };
        if self.files.len() < WRITES {
            return Syncing::Unmeasured("the candidate took too few writes to show how it syncs");
        }
        if stock.unsynced(None) > STRAY_WRITES {
            return Syncing::NotRequired;
        }
        // A sync of some other file must not pass for that of the log. But a log may be renamed.
        let names: BTreeSet<&str> = stock.files.iter().flatten().map(|(name, _)| &**name).collect();
        let is_written = |name: &&str| self.files.iter().flatten().any(|file| file.0 == *name);
        let logs = names
            .into_iter()
            .filter(|name| stock.unsynced(Some(name)) <= STRAY_WRITES)
            .filter(is_written);
        let is_late =
            |file: &Option<&str>| self.unsynced(*file) > 2 * stock.unsynced(*file) + STRAY_WRITES;
        logs.map(Some).chain([None]).find(is_late).map_or(Syncing::AsStock, |file| {
            Syncing::Less(format!(
                "it acknowledged {} of {WRITES} writes before syncing {}, and the stock binary {}",
                self.unsynced(file),
                file.unwrap_or("any file"),
                stock.unsynced(file),
            ))
        })
    }

    /// The writes that were not synced to this file, or to any.
    fn unsynced(&self, file: Option<&str>) -> usize {
        let is_synced =
            |(name, is_synced): &(String, bool)| *is_synced && file.is_none_or(|it| it == name);
        self.files.iter().filter(|files| !files.iter().any(is_synced)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The writes take turns at these patterns, in which a capital letter is a file that was synced.
    fn syncs(patterns: &[&str]) -> Syncs {
        let file = |letter: char| (letter.to_lowercase().to_string(), letter.is_uppercase());
        let files = patterns.iter().cycle().take(WRITES).map(|it| it.chars().map(file).collect());
        Syncs { written: Vec::new(), files: files.collect(), is_visible: true }
    }

    #[test]
    fn the_candidate_must_sync_what_the_stock_binary_always_does() {
        let against = |stock, candidate| syncs(candidate).against(Some(&syncs(stock)));
        assert_eq!(against(&["Ld", "LD"], &["Ld"]), Syncing::AsStock);
        assert_eq!(against(&["L"], &["N"]), Syncing::AsStock);
        assert_eq!(against(&["l", "L"], &["l"]), Syncing::NotRequired);
        assert!(matches!(against(&[], &["l"]), Syncing::Unmeasured(why) if why.contains("stock")));
        for late in [&["l"][..], &["L", "l"], &["lD"], &[""], &["n"]] {
            assert!(matches!(against(&["L"], late), Syncing::Less(_)), "{late:?}");
        }
    }
}
