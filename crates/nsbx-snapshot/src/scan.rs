//! Listing what a capture has to hold.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;

use crate::dest::Dest;
use crate::error::{During, Error, unless_gone};
use crate::links::{self, Fate, Graft};
use crate::patterns::Patterns;
use crate::progress::Meter;
use crate::status::{COARSE_TICK, Status};

/// Something found in the source.
#[derive(Debug)]
pub(crate) struct Found {
    /// Its place in the copy.
    pub(crate) relative: PathBuf,
    /// Where it is, with no link on the way.
    pub(crate) real: PathBuf,
    pub(crate) status: Status,
}

#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) found: Found,
    pub(crate) names: Names,
    /// It changed so recently that it is likely to again.
    pub(crate) active: bool,
    /// Any change since it was listed shows in its status.
    pub(crate) tick_was_over: bool,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) found: Found,
    /// The text of the link in the copy, if it stays a link.
    pub(crate) text: Option<PathBuf>,
}

/// A fingerprint of the names in a folder, in any order, without the excluded ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Names(u64);

impl Names {
    pub(crate) fn now(folder: &Found, exclude: &Patterns) -> Result<Self, Error> {
        Ok(Self::of(&list(folder, exclude)?))
    }

    fn of(names: &[PathBuf]) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Self(names.iter().map(|name| hasher.hash_one(name)).fold(0, u64::wrapping_add))
    }
}

fn list(folder: &Found, exclude: &Patterns) -> Result<Vec<PathBuf>, Error> {
    let names = fs::read_dir(&folder.real).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().into())).collect::<Result<Vec<PathBuf>, _>>()
    });
    let mut names = unless_gone(names).during("list", &folder.real)?.unwrap_or_default();
    names.retain(|name| !exclude.matches(&folder.relative.join(name)));
    Ok(names)
}

/// `Path::join` doubles its allocation, which adds up over a store of many files.
fn join(folder: &Path, name: &Path) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.as_os_str().len());
    path.extend([folder, name]);
    path
}

/// Everything in the source but its regular files.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// Parents first, starting with the top.
    pub(crate) folders: Vec<Folder>,
    pub(crate) links: Vec<Link>,
    pub(crate) left_out: Vec<PathBuf>,
    pub(crate) outside_targets: Vec<PathBuf>,
    /// Names that were listed and then gone, which makes this scan stale from the start.
    pub(crate) vanished: Vec<PathBuf>,
}

/// Lists `source`. Both it and `dest` are resolved paths.
pub(crate) fn scan(
    source: &Path,
    dest: &Dest,
    exclude: &Patterns,
    meter: &Meter,
) -> Result<(Layout, Vec<Found>), Error> {
    let status = Status::from(&fs::metadata(source).during("read", source)?);
    let grafts = vec![Graft { real: source.into(), relative: PathBuf::new() }];
    let (layout, files) = Default::default();
    let mut scan = Scan { dest, exclude, meter, grafts, layout, files };
    scan.folder(Found { relative: PathBuf::new(), real: source.into(), status })?;
    scan.layout.left_out.sort();
    scan.layout.outside_targets.sort();
    scan.layout.outside_targets.dedup();
    Ok((scan.layout, scan.files))
}

struct Scan<'a> {
    dest: &'a Dest,
    exclude: &'a Patterns,
    meter: &'a Meter<'a>,
    grafts: Vec<Graft>,
    layout: Layout,
    files: Vec<Found>,
}

impl Scan<'_> {
    fn folder(&mut self, found: Found) -> Result<(), Error> {
        let now = SystemTime::now();
        let active = found.status.age(now) < COARSE_TICK;
        let tick_was_over = found.status.tick_is_over(now);
        let names = list(&found, self.exclude)?;
        let (relative, real) = (found.relative.clone(), found.real.clone());
        self.layout.folders.push(Folder { found, names: Names::of(&names), active, tick_was_over });
        names.iter().try_for_each(|name| self.entry(join(&relative, name), join(&real, name)))
    }

    fn entry(&mut self, relative: PathBuf, real: PathBuf) -> Result<(), Error> {
        self.meter.check()?;
        let Some(status) = Status::at(&real)? else {
            self.layout.vanished.push(relative);
            return Ok(());
        };
        let found = Found { relative, real, status };
        match status.kind() {
            FileType::Directory => self.folder(found)?,
            FileType::Symlink => self.link(found)?,
            FileType::RegularFile => self.files.push(found),
            _ => self.layout.left_out.push(found.relative),
        }
        Ok(())
    }

    fn link(&mut self, found: Found) -> Result<(), Error> {
        let Ok(text) = fs::read_link(&found.real) else {
            self.layout.vanished.push(found.relative);
            return Ok(());
        };
        let mut kept = None;
        match links::fate(&found.real, &found.relative, text, &self.grafts) {
            Fate::Link(text) => kept = Some(text),
            Fate::Outward(target) if self.can_copy(&target)? => {
                self.graft(found.relative.clone(), target)?;
            }
            Fate::Outward(_) | Fate::Dangling => self.layout.left_out.push(found.relative.clone()),
        }
        self.layout.links.push(Link { found, text: kept });
        Ok(())
    }

    /// Devices have no content to copy, and a folder that holds the source or the copy has no end.
    fn can_copy(&self, target: &Path) -> Result<bool, Error> {
        let kind = Status::at(target)?.map(|status| status.kind());
        Ok(matches!(kind, Some(FileType::RegularFile | FileType::Directory))
            && !self.dest.iter().any(|dest| dest.starts_with(target) || target.starts_with(dest))
            && !self.grafts.iter().any(|graft| graft.real.starts_with(target)))
    }

    fn graft(&mut self, relative: PathBuf, real: PathBuf) -> Result<(), Error> {
        self.layout.outside_targets.push(real.clone());
        self.grafts.push(Graft { real: real.clone(), relative: relative.clone() });
        self.entry(relative, real)?;
        self.grafts.pop();
        Ok(())
    }
}
