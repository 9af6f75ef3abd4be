//! Deciding what becomes of a symbolic link, so that the copy has no route back to the source.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// As many links as Linux follows in one path.
const MAX_HOPS: u32 = 40;

/// A real folder whose content is being copied, and its place in the copy.
#[derive(Clone)]
pub(crate) struct Graft {
    pub(crate) real: PathBuf,
    pub(crate) relative: PathBuf,
}

pub(crate) enum Fate {
    /// Make a link with this text.
    Link(PathBuf),
    /// It leaves the source, for this resolved path.
    Outward(PathBuf),
    /// It leaves the source and leads nowhere.
    Dangling,
}

/// `link` is the link's real path and `relative` its place in the copy. `grafts` holds the source,
/// then each outside folder entered on the way to the link.
pub(crate) fn fate(link: &Path, relative: &Path, text: PathBuf, grafts: &[Graft]) -> Fate {
    let folder = link.parent().unwrap_or(link);
    let home = grafts.last().map_or(folder, |graft| &graft.real);
    let mut walk = Walk { at: folder.into(), hops: 0, exists: true };
    let mut stays_home = spelled_within(folder, &text, home);
    for component in text.components() {
        walk.step(component);
        stays_home &= walk.at.starts_with(home);
    }
    if stays_home {
        return Fate::Link(text);
    }
    let place = |graft: &Graft| Some(graft.relative.join(walk.at.strip_prefix(&graft.real).ok()?));
    match grafts.iter().find_map(place) {
        Some(target) => Fate::Link(route(relative.parent().unwrap_or(relative), &target)),
        None if walk.exists => Fate::Outward(walk.at),
        None => Fate::Dangling,
    }
}

/// Resolves a path as the kernel does, but goes on past names that do not exist.
struct Walk {
    at: PathBuf,
    hops: u32,
    exists: bool,
}

impl Walk {
    fn step(&mut self, component: Component) {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(self.at.pop()),
            Component::RootDir | Component::Prefix(_) => self.at.push(component),
            Component::Normal(name) => {
                self.at.push(name);
                self.follow();
            }
        }
    }

    fn follow(&mut self) {
        match fs::read_link(&self.at) {
            Ok(text) if self.hops < MAX_HOPS => {
                self.hops += 1;
                self.at.pop();
                text.components().for_each(|component| self.step(component));
            }
            Ok(_) => self.exists = false,
            // A name that may not be examined is an error for the scan to report.
            Err(_) => self.exists &= self.at.try_exists().unwrap_or_else(|e| is_denied(&e)),
        }
    }
}

fn is_denied(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::PermissionDenied
}

/// Whether `text` stays under `home` even if the links along it are missing from the copy.
fn spelled_within(folder: &Path, text: &Path, home: &Path) -> bool {
    let depth = folder.strip_prefix(home).map_or(0, |inside| inside.components().count());
    let descend = |depth: usize, component| match component {
        Component::CurDir => Some(depth),
        Component::Normal(_) => Some(depth + 1),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    text.components().try_fold(depth, descend).is_some()
}

/// The relative path from one place in the copy to another.
fn route(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let route: PathBuf = up.chain(to.components().skip(shared)).collect();
    if route.as_os_str().is_empty() { ".".into() } else { route }
}
