//! Cloning, swapping and locking, on the filesystem of the state root.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use camino::Utf8Path;
use nsbx_snapshot::{Inventory, Patterns, Rules};
use rustix::fs::XattrFlags;

use super::{Bench, judged};
use crate::base::{IoContext, Lock, Result, files};
use crate::workflows::doctor::Finding;

const FILE_BYTES: usize = 2 << 20;
const ATTRIBUTE: &str = "user.nsbx";
const SETTLE_LIMIT: Duration = Duration::from_secs(30);

pub(super) fn check(Bench { root, dir, .. }: &Bench<'_>) -> Result<Vec<Finding>> {
    let (store, clone, reporter) = (dir.join("store"), dir.join("clone"), root.reporter());
    let [original, copy] = [&store, &clone].map(|folder| folder.join("inner/data"));
    files::make_dir(files::parent(&original))?;
    let content = Vec::from_iter((0..=u8::MAX).cycle().take(FILE_BYTES));
    files::write_durably(&original, &content)?;
    // Not every filesystem has attributes.
    let _ = rustix::fs::setxattr(original.as_str(), ATTRIBUTE, b"x", XattrFlags::empty());

    let rules = Rules::new(Patterns::new(&[])?, Patterns::new(&[])?, SETTLE_LIMIT);
    let method = nsbx_snapshot::capture(&store, &clone, &rules, reporter)?.method();
    let [before, cloned] = [Inventory::of(&store, reporter)?, Inventory::of(&clone, reporter)?];
    let has_attribute = rustix::fs::getxattr(copy.as_str(), ATTRIBUTE, &mut [0; 1]).is_ok();
    let opened = fs::File::options().write(true).open(&copy);
    opened.and_then(|file| file.write_all_at(b"changed", 0)).at("write", &copy)?;
    let is_as_made = |file: &Utf8Path| fs::read(file).is_ok_and(|bytes| bytes == content);
    let cloning = judged(
        "cloning",
        &format!("by {method}: the clone is equal, and a write to it stays there"),
        [
            (before.changes(&cloned).is_empty(), "a clone differs from its source"),
            (is_as_made(&original), "a write to a clone reached its source"),
            (!has_attribute, "a clone keeps its source's extended attributes"),
        ],
    );

    nsbx_snapshot::sync_tree(&clone)?;
    nsbx_snapshot::exchange(&store, &clone)?;
    let is_swapped = is_as_made(&copy) && !is_as_made(&original);
    let swapping = judged(
        "swapping",
        "two folders change places in one step",
        [(is_swapped, "two folders did not change places")],
    );

    let path = dir.join("lock");
    let (first, second) = (Lock::try_take(&path)?, Lock::try_take(&path)?);
    let is_exclusive = first.is_some() && second.is_none();
    let locking = judged(
        "locking",
        "a lock has one holder",
        [(is_exclusive, "a lock had two holders, or none")],
    );
    Ok(vec![cloning, swapping, locking])
}
