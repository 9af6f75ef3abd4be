//! Listing a whole folder with the status of each entry, on every core.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::FileType;

use crate::error::{Error, IoContext, Result};
use crate::parallel;
use crate::progress::Meter;
use crate::status::Status;

/// Everything under `dir` by relative path, sorted, parents first. Links are not followed.
pub(crate) fn walk(dir: &Path, meter: &Meter) -> Result<Vec<(PathBuf, Status)>> {
    let mut entries = gather(dir, meter, Err)?;
    entries.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
    Ok(entries)
}

/// The same in no order, for a folder that is being written: what cannot be read is left out.
pub(crate) fn glance(dir: &Path) -> Vec<(PathBuf, Status)> {
    gather(dir, &Meter::new(&()), |_| Ok(())).unwrap_or_default()
}

fn gather(
    dir: &Path,
    meter: &Meter,
    on_failure: impl Fn(Error) -> Result<()> + Sync,
) -> Result<Vec<(PathBuf, Status)>> {
    let (mut entries, mut level) = (Vec::new(), vec![PathBuf::new()]);
    while !level.is_empty() {
        let found = Mutex::new(Vec::new());
        parallel::for_each(level, |folder| {
            meter.check_cancelled()?;
            let listed = list(dir, &folder).unwrap_or_else(|error| vec![Err(error)]);
            let mut found = found.lock().unwrap_or_else(PoisonError::into_inner);
            listed
                .into_iter()
                .try_for_each(|it| it.map(|entry| found.push(entry)).or_else(&on_failure))
        })?;
        let mut found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
        let folders = found.iter().filter(|(_, status)| status.kind() == FileType::Directory);
        level = folders.map(|(path, _)| path.clone()).collect();
        entries.append(&mut found);
    }
    Ok(entries)
}

/// An entry is inspected through its open folder, which spares the kernel the rest of its path.
fn list(dir: &Path, folder: &Path) -> Result<Vec<Result<(PathBuf, Status)>>> {
    let path = if folder.as_os_str().is_empty() { dir.into() } else { dir.join(folder) };
    let listed = fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<DirEntry>>>);
    Ok(parallel::map(&listed.cannot("list", path)?, |entry| match entry.metadata() {
        Ok(metadata) => Ok((folder.join(entry.file_name()), Status::from(&metadata))),
        Err(cause) => Err(cause).cannot("inspect", entry.path()),
    }))
}
