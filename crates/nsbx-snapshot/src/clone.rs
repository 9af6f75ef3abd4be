//! Exact copies of files and folders that nobody is writing.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use camino::Utf8Path;
use rustix::fs::FileType;
use walkdir::WalkDir;

use crate::copier::{Copier, Method};
use crate::dest::Dest;
use crate::error::{IoContext, Result};
use crate::progress::{Meter, Progress};
use crate::source_file::SourceFile;
use crate::status::Status;
use crate::tree::{create_folder, fill_new_folder};
use crate::walk::walk;
use crate::{parallel, platform};

/// Copies a folder that nobody is writing to `dest`, which must not exist and is removed on
/// failure.
///
/// Links are copied as links. Modes, mtimes and holes are kept, and owners too for root. Sockets,
/// pipes and devices are left out.
pub fn clone_tree(source: &Utf8Path, dest: &Utf8Path, progress: &dyn Progress) -> Result<Method> {
    fill_new_folder(source, dest, |source, dest| {
        let meter = Meter::new(progress);
        fill(source, dest, &walk(source, &meter)?, |_| true, &meter)
    })
}

/// Makes those of the source's `entries` that are missing, and gives every folder its attributes.
pub(crate) fn fill(
    source: &Path,
    dest: &Path,
    entries: &[(PathBuf, Status)],
    is_missing: impl Fn(&Path) -> bool,
    meter: &Meter,
) -> Result<Method> {
    meter.check_cancelled()?;
    let all_of_kind = |kind| entries.iter().filter(move |(_, status)| status.kind() == kind);
    let of_kind = |kind| all_of_kind(kind).filter(|(path, _)| is_missing(path));
    of_kind(FileType::Directory).try_for_each(|(folder, _)| create_folder(&dest.join(folder)))?;
    for (link, status) in of_kind(FileType::Symlink) {
        let path = source.join(link);
        status.make_link(&fs::read_link(&path).cannot("read", path)?, &dest.join(link))?;
    }

    let mut files: Vec<_> = of_kind(FileType::RegularFile).collect();
    files.sort_by_key(|(_, status)| Reverse(status.size));
    meter.begin_batch(files.iter().map(|(_, status)| status.size).sum());
    let copier = Copier::default();
    parallel::for_each(files, |(file, _)| {
        meter.check_cancelled()?;
        let source = SourceFile::require(&source.join(file))?;
        copier.copy(&source, &Dest::single(dest.join(file)), meter).map(drop)
    })?;

    for (folder, status) in all_of_kind(FileType::Directory).rev() {
        status.apply_to_folder(&dest.join(folder))?;
    }
    Status::from(&fs::metadata(source).cannot("inspect", source)?).apply_to_folder(dest)?;
    Ok(copier.method())
}

/// Copies one file, or what a link points to, to a path that must not exist.
///
/// Attributes are kept as by [`clone_tree`]. A failure leaves no partial file.
#[doc(hidden)]
pub fn clone_file(source: &Utf8Path, dest: &Utf8Path) -> Result<Method> {
    let source = SourceFile::require(&fs::canonicalize(source).cannot("open", source)?)?;
    let copier = Copier::default();
    copier.copy(&source, &Dest::single(dest), &Meter::new(&()))?;
    Ok(copier.method())
}

/// Whether a file, or the files in a folder, can be reflinked into `scratch_dir`.
///
/// It tries the smallest file that is not empty, and returns false if there is none.
#[doc(hidden)]
pub fn can_reflink(file_or_dir_to_read: &Utf8Path, scratch_dir: &Utf8Path) -> bool {
    let attempt = || {
        let source = fs::canonicalize(file_or_dir_to_read).ok()?;
        let scratch = fs::canonicalize(scratch_dir).ok().filter(|dir| !dir.starts_with(&source))?;
        let files = WalkDir::new(source).into_iter().flatten().filter(|e| e.file_type().is_file());
        let sized = files.filter_map(|file| Some((file.metadata().ok()?.len(), file.into_path())));
        let (_, sample) = sized.filter(|&(size, _)| size > 0).min()?;
        let scratch = tempfile::tempdir_in(scratch).ok()?;
        platform::reflink(&SourceFile::require(&sample).ok()?.file, &scratch.path().join("probe"))
            .ok()
    };
    attempt().is_some()
}
