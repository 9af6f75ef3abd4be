//! Picking an instant, the cut, and proving that the copy equals the source as it was then.
//!
//! All of the copy was read before the cut, so it is enough to show, after the cut, that each part
//! is still as it was read. The busiest parts are read last and checked first.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::dest::Dest;
use crate::error::Error;
use crate::mirror::{Mirror, State, Tracked};
use crate::original::Original;
use crate::pair::Pair;
use crate::parallel;
use crate::patterns::Patterns;
use crate::progress::Meter;
use crate::scan::{Folder, Found, Names};
use crate::status::Status;

/// How long to look for a gap between writes before starting over.
const PATIENCE: Duration = Duration::from_millis(50);
/// How many busy files are held open across the cut; any others must keep still.
const MAX_BUSY_FILES: usize = 32;
/// How many of the most recently changed files have their status checked before any content.
const CHECKED_FIRST: usize = 64;

/// The path, relative to the source, that spoiled a cut.
pub(crate) type Culprit = PathBuf;

/// Why a cut was abandoned.
enum Stop {
    Changed(Culprit),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

fn require(unchanged: bool, relative: &Path) -> Result<(), Stop> {
    if unchanged { Ok(()) } else { Err(Stop::Changed(relative.into())) }
}

/// Gives `None` if the mirror now equals the source at some instant during this call.
pub(crate) fn attempt(mirror: &mut Mirror, meter: &Meter) -> Result<Option<Culprit>, Error> {
    match prove(mirror, meter) {
        Ok(()) => Ok(None),
        Err(Stop::Changed(culprit)) => Ok(Some(culprit)),
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn prove(mirror: &mut Mirror, meter: &Meter) -> Result<(), Stop> {
    let Mirror { dest, rules, layout, files, .. } = mirror;
    layout.vanished.iter().try_for_each(|relative| require(false, relative))?;
    for file in files.iter() {
        require(matches!(file.state, State::Doubted | State::Trusted), &file.found.relative)?;
    }
    let (active, quiet): (Vec<_>, Vec<_>) = layout.folders.iter().partition(|f| f.active);
    let mut files: Vec<_> = files.iter_mut().collect();
    files.sort_by_key(|file| Reverse((file.is_busy(), file.found.status.ctime)));
    let busy_count = files.iter().take(MAX_BUSY_FILES).take_while(|file| file.is_busy()).count();
    let (busy, calm) = files.split_at_mut(busy_count);
    let (recent, old) = calm.split_at_mut(CHECKED_FIRST.min(calm.len()));

    let mut folders: Vec<_> = active.into_iter().map(ActiveFolder::new).collect();
    let mut busy =
        busy.iter_mut().map(|file| Compared::open(file, dest)).collect::<Result<Vec<_>, _>>()?;
    find_gap(&mut folders, &mut busy, &rules.exclude, meter)?;

    recent.iter().try_for_each(|file| check_status(&file.found))?;
    folders.iter().try_for_each(|folder| folder.check_same_tick(&rules.exclude))?;
    busy.into_iter().try_for_each(|file| file.check_content(meter))?;
    check_contents(recent, dest, meter)?;
    parallel::for_each(old.iter().map(|file| &file.found).collect(), check_status)?;
    quiet.iter().try_for_each(|folder| check_status(&folder.found))?;
    layout.links.iter().try_for_each(|link| check_status(&link.found))?;
    check_contents(old, dest, meter)
}

/// Keeps up with the busy files until they and the active folders hold still for a moment.
fn find_gap(
    folders: &mut [ActiveFolder],
    busy: &mut [Compared],
    exclude: &Patterns,
    meter: &Meter,
) -> Result<(), Stop> {
    let mut deadline = None;
    loop {
        folders.iter_mut().try_for_each(|folder| folder.catch_up(exclude))?;
        busy.iter_mut().try_for_each(|file| file.catch_up(meter))?;
        // The cut is here, if nothing below has moved.
        let still = (busy.iter_mut().rev().try_for_each(|file| file.check_still(meter)))
            .and_then(|()| folders.iter().try_for_each(ActiveFolder::check_still));
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
        if !matches!(still, Err(Stop::Changed(_))) || Instant::now() >= deadline {
            return still;
        }
    }
}

fn check_status(found: &Found) -> Result<(), Stop> {
    require(Status::at(&found.real)? == Some(found.status), &found.relative)
}

/// Reads the doubted files against their copies once more, mending them for the next attempt.
fn check_contents(files: &mut [&mut Tracked], dest: &Dest, meter: &Meter) -> Result<(), Stop> {
    let doubted: Vec<_> = files.iter_mut().filter(|file| file.state == State::Doubted).collect();
    meter.plan(doubted.iter().map(|file| file.found.status.size).sum());
    parallel::for_each(doubted, |file| Compared::open(file, dest)?.check_content(meter))
}

impl Tracked {
    /// Whether it is expected to change right up to the cut and right after.
    fn is_busy(&self) -> bool {
        self.state == State::Doubted && (self.is_log || !self.repairs.hot.is_empty())
    }
}

/// A doubted file, open beside its copy.
struct Compared<'a> {
    found: &'a mut Found,
    is_log: bool,
    pair: Pair<'a>,
}

impl<'a> Compared<'a> {
    fn open(file: &'a mut Tracked, dest: &Dest) -> Result<Self, Stop> {
        let Tracked { found, is_log, repairs, .. } = file;
        let original = Original::open(&found.real)?
            .filter(|original| original.status.same_file(&found.status))
            .ok_or_else(|| Stop::Changed(found.relative.clone()))?;
        let pair = Pair::open(original, &dest.join(&found.relative), repairs)?;
        Ok(Self { found, is_log: *is_log, pair })
    }

    /// A log may have been written since it was read, but nothing else may.
    fn catch_up(&mut self, meter: &Meter) -> Result<(), Stop> {
        self.pair.mend_hot(meter)?;
        if !self.is_log {
            return check_status(self.found);
        }
        let now = Status::at(&self.found.real)?.filter(|now| now.same_file(&self.found.status));
        self.found.status = now.ok_or_else(|| Stop::Changed(self.found.relative.clone()))?;
        Ok(self.pair.top_up(self.found.status.size, meter)?)
    }

    fn check_still(&mut self, meter: &Meter) -> Result<(), Stop> {
        self.pair.original.await_writes();
        check_status(self.found)?;
        require(self.pair.confirm_hot(meter)?, &self.found.relative)
    }

    /// What a log has gained since the cut lies past the end of the copy, and is not looked at.
    fn check_content(mut self, meter: &Meter) -> Result<(), Stop> {
        self.pair.original.await_writes();
        let same_size = self.pair.len == self.found.status.size;
        self.pair.resize(self.found.status.size)?;
        let same = self.pair.mend_rest(meter)? && same_size;
        self.pair.close(&self.found.status)?;
        require(same, &self.found.relative)
    }
}

/// A folder whose timestamps may move for no reason that matters, such as an excluded file.
struct ActiveFolder<'a> {
    folder: &'a Folder,
    /// The status under which the names were last seen to be right.
    listed_at: Option<Status>,
    same_tick: bool,
}

impl<'a> ActiveFolder<'a> {
    fn new(folder: &'a Folder) -> Self {
        let listed_at = folder.tick_was_over.then_some(folder.found.status);
        Self { folder, listed_at, same_tick: false }
    }

    fn catch_up(&mut self, exclude: &Patterns) -> Result<(), Stop> {
        let Found { relative, real, status } = &self.folder.found;
        let now = Status::at(real)?.filter(|now| now.same_file(status));
        let now = now.ok_or_else(|| Stop::Changed(relative.clone()))?;
        if self.listed_at != Some(now) {
            self.same_tick = !now.tick_is_over(SystemTime::now());
            self.check_names(exclude)?;
            self.listed_at = Some(now);
        }
        Ok(())
    }

    fn check_still(&self) -> Result<(), Stop> {
        require(Status::at(&self.folder.found.real)? == self.listed_at, &self.folder.found.relative)
    }

    /// A change in the same clock tick as the last one leaves the status as it was.
    fn check_same_tick(&self, exclude: &Patterns) -> Result<(), Stop> {
        if self.same_tick { self.check_names(exclude) } else { Ok(()) }
    }

    fn check_names(&self, exclude: &Patterns) -> Result<(), Stop> {
        let Folder { found, names, .. } = self.folder;
        require(Names::now(found, exclude)? == *names, &found.relative)
    }
}
