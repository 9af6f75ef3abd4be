//! The copy as it stands, and bringing it closer to the source.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::copier::{Copier, Method};
use crate::dest::Dest;
use crate::digest::Digest;
use crate::error::{During, Error, unless_gone};
use crate::original::Original;
use crate::pair::{Pair, Repairs};
use crate::parallel;
use crate::progress::Meter;
use crate::rules::Rules;
use crate::scan::{Found, Layout, scan};
use crate::status::Status;
use crate::tree::{create_folder, open_up};
use crate::trust::{LARGE_FILE, Trust};

/// From this size, a log that has grown is left for the cut to top up and check.
const LONG_LOG: u64 = 1 << 20;

/// A regular file of the source, and what is known of its copy.
#[derive(Debug)]
pub(crate) struct Tracked {
    /// Its status is the one read just before the content.
    pub(crate) found: Found,
    pub(crate) state: State,
    pub(crate) is_log: bool,
    pub(crate) repairs: Repairs,
    /// It has changed under us before.
    restless: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// There is no copy.
    Missing,
    /// The copy must be read against the original again.
    Stale,
    /// The copy has been read from the original, which could change without showing it.
    Doubted,
    /// The copy is right for as long as the original's status stays the same.
    Trusted,
}

#[derive(Debug)]
pub(crate) struct Mirror {
    source: PathBuf,
    pub(crate) dest: Dest,
    pub(crate) rules: Rules,
    pub(crate) layout: Layout,
    pub(crate) files: Vec<Tracked>,
    pub(crate) copier: Copier,
    /// The folders and links that exist in the copy, with each link's text.
    made_folders: BTreeSet<PathBuf>,
    made_links: BTreeMap<PathBuf, PathBuf>,
    /// Files removed and links changed since the last tally.
    other_changes: BTreeSet<PathBuf>,
}

impl Mirror {
    /// All paths are resolved, and `dest` is empty.
    pub(crate) fn new(source: PathBuf, dest: Dest, rules: Rules) -> Self {
        let (layout, files, copier) = Default::default();
        let (made_folders, made_links, other_changes) = Default::default();
        Self { source, dest, rules, layout, files, copier, made_folders, made_links, other_changes }
    }

    /// Copies whatever is new or changed, and removes whatever is gone.
    pub(crate) fn update(&mut self, meter: &Meter) -> Result<(), Error> {
        let (layout, files) = scan(&self.source, &self.dest, &self.rules.exclude, meter)?;
        self.layout = layout;
        self.track(files)?;
        self.update_folders_and_links()?;
        self.update_files(meter)
    }

    /// How long ago a file that is not a log last changed, as far as is known.
    pub(crate) fn quiet_for(&self) -> Duration {
        let now = SystemTime::now();
        let files = self.files.iter().filter(|file| !file.is_log);
        files.map(|file| file.found.status.age(now)).min().unwrap_or(Duration::MAX)
    }

    /// Makes every folder of the copy writable, undoing [`Self::seal`].
    pub(crate) fn unseal(&self) -> Result<(), Error> {
        self.made_folders.iter().try_for_each(|folder| {
            self.dest.at(folder, |path| open_up(path).during("set the mode of", path).map(drop))
        })
    }

    /// Gives the folders their attributes, which has to wait until nothing more is put in them.
    pub(crate) fn seal(&self) -> Result<(), Error> {
        for folder in self.layout.folders.iter().rev() {
            let Found { relative, status, .. } = &folder.found;
            let is_top = relative.as_os_str().is_empty();
            let status = if is_top { status.made_private() } else { *status };
            self.dest.at(relative, |path| status.apply_to_folder(path))?;
        }
        Ok(())
    }

    /// How many files changed and how many bytes were written since the last call.
    pub(crate) fn tally(&mut self) -> (u64, u64) {
        let mut others = mem::take(&mut self.other_changes);
        let (mut files, mut bytes) = (0, 0);
        for file in &mut self.files {
            let replaced = others.remove(&file.found.relative);
            files += u64::from(mem::take(&mut file.repairs.any) || replaced);
            bytes += mem::take(&mut file.repairs.bytes);
        }
        (files + others.len() as u64, bytes)
    }

    fn track(&mut self, found: Vec<Found>) -> Result<(), Error> {
        let places: HashMap<&Path, usize> =
            found.iter().enumerate().map(|(index, file)| (&*file.relative, index)).collect();
        let places: Vec<_> =
            self.files.iter().map(|file| places.get(&*file.found.relative).copied()).collect();
        for (file, _) in self.files.iter_mut().zip(&places).filter(|(_, place)| place.is_none()) {
            file.state = State::Missing;
            self.dest.at(&file.found.relative, remove_file)?;
            self.other_changes.insert(file.found.relative.clone());
        }
        let fresh = found.into_iter().map(|found| Tracked::new(found, &self.rules)).collect();
        for (known, place) in mem::replace(&mut self.files, fresh).into_iter().zip(places) {
            if let Some(index) = place {
                self.files[index].inherit(known);
            }
        }
        Ok(())
    }

    fn update_folders_and_links(&mut self) -> Result<(), Error> {
        let Layout { folders, links, .. } = &self.layout;
        let folders: BTreeSet<_> = folders.iter().skip(1).map(|f| &f.found.relative).collect();
        let links: BTreeMap<_, _> = links
            .iter()
            .filter_map(|link| {
                Some((&link.found.relative, (link.text.as_ref()?, link.found.status)))
            })
            .collect();

        for (link, text) in self.made_links.clone() {
            if links.get(&link).is_none_or(|(wanted, _)| **wanted != text) {
                self.dest.at(&link, remove_file)?;
                self.made_links.remove(&link);
                self.other_changes.insert(link);
            }
        }
        for folder in self.made_folders.clone().iter().rev().filter(|f| !folders.contains(f)) {
            self.dest.at(folder, |path| fs::remove_dir(path).during("remove", path))?;
            self.made_folders.remove(folder);
        }
        for folder in folders {
            if !self.made_folders.contains(folder) {
                self.dest.at(folder, create_folder)?;
                self.made_folders.insert(folder.clone());
            }
        }
        for (link, (text, status)) in links {
            if !self.made_links.contains_key(link) {
                self.dest.at(link, |path| status.make_link(text, path))?;
                self.made_links.insert(link.clone(), text.clone());
                self.other_changes.insert(link.clone());
            }
        }
        Ok(())
    }

    fn update_files(&mut self, meter: &Meter) -> Result<(), Error> {
        let mut due: Vec<_> = self.files.iter_mut().filter(|file| file.may_be_due()).collect();
        let mut trust = Trust::establish(due.iter().map(|file| &file.found.status));
        // What changes often is read last, and what is small later still, closest to the cut.
        due.sort_by_key(|file| (file.restless, Reverse(file.found.status.size)));
        meter.plan(due.iter().map(|file| file.found.status.size).sum());
        let judge = |file: &Tracked, trust: &mut Trust| {
            !(file.is_log && file.restless) && trust.covers(&file.found.real, &file.found.status)
        };
        let due = due.into_iter().map(|file| (judge(file, &mut trust), file)).collect();
        parallel::for_each(due, |(vouched, file)| {
            meter.check()?;
            file.update(vouched, &self.dest.join(&file.found.relative), &self.copier, meter)
        })
    }
}

impl Tracked {
    fn new(found: Found, rules: &Rules) -> Self {
        let is_log = rules.logs.matches(&found.relative);
        Self { found, state: State::Missing, is_log, repairs: Repairs::default(), restless: false }
    }

    /// Carries over what was known of the same path before the latest scan.
    fn inherit(&mut self, known: Self) {
        let (before, now) = (&known.found.status, &self.found.status);
        self.state = match known.state {
            State::Missing => State::Missing,
            state if before == now => state,
            State::Doubted if self.is_log && has_only_grown(before, now) => State::Doubted,
            _ => State::Stale,
        };
        self.restless = known.restless || before != now;
        self.repairs = known.repairs;
    }

    fn may_be_due(&self) -> bool {
        self.state != State::Trusted || self.restless
    }

    /// `vouched` says that the status from the scan, if still current, can stand for the content.
    fn update(
        &mut self,
        vouched: bool,
        dest: &Dest,
        copier: &Copier,
        meter: &Meter,
    ) -> Result<(), Error> {
        // If it is gone, the cut will notice.
        let Some(original) = Original::open(&self.found.real)? else { return Ok(()) };
        let status = original.status;
        let unchanged = status == self.found.status;
        let current = match self.state {
            State::Missing | State::Stale => false,
            State::Trusted => unchanged,
            // If it can be trusted from now on, one last reading saves all later ones.
            State::Doubted if unchanged => !vouched,
            State::Doubted => self.is_log && has_only_grown(&self.found.status, &status),
        };
        if current {
            return Ok(());
        }
        self.found.status = status;
        original.await_writes();
        self.read_again(original, dest, copier, meter)?;
        self.state = if vouched && unchanged { State::Trusted } else { State::Doubted };
        Ok(())
    }

    fn read_again(
        &mut self,
        original: Original,
        dest: &Dest,
        copier: &Copier,
        meter: &Meter,
    ) -> Result<(), Error> {
        let status = original.status;
        // A reflink is quicker than a comparison only for a large file, since it flushes the source.
        let reflink_again = status.size >= LARGE_FILE && copier.method() == Method::Reflink;
        if self.state == State::Missing || reflink_again {
            if reflink_again {
                dest.iter().try_for_each(|path| remove_file(path))?;
            }
            self.state = State::Missing;
            self.repairs.note_change();
            self.repairs.bytes += status.size;
            // Hashing a small file now costs a fraction of opening it again.
            let content = copier.copy(&original, dest, meter)?;
            self.repairs.digest = content.as_deref().map(Digest::of_bytes);
            return Ok(());
        }
        self.state = State::Stale;
        let mut pair = Pair::open(original, dest, &mut self.repairs)?;
        pair.resize(status.size)?;
        pair.mend_rest(meter)?;
        pair.close(&status)
    }
}

fn has_only_grown(before: &Status, now: &Status) -> bool {
    now.same_file(before) && before.size >= LONG_LOG && now.size >= before.size
}

fn remove_file(path: &Path) -> Result<(), Error> {
    unless_gone(fs::remove_file(path)).during("remove", path).map(drop)
}
