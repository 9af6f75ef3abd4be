//! A folder of symlinks that looks like the tree's root with the generated file in it.
//!
//! Compiled there, the file has the name and finds the headers that it would in the tree, which stays untouched.

use std::os::unix::fs::symlink;

use camino::Utf8Path;

use crate::error::{IoContext, Result};
use crate::work_dir::create_folder;

pub(super) fn create(mirror: &Utf8Path, root: &Utf8Path, generated: &Utf8Path) -> Result<()> {
    create_folder(mirror)?;
    let name = generated.file_name().unwrap_or_default();
    symlink(generated, mirror.join(name)).cannot("create a link in", mirror)?;
    for entry in root.read_dir().cannot("list", root)? {
        let entry = entry.cannot("list", root)?;
        // The tree may hold an old generated file from a build by hand.
        if entry.file_name() != name {
            symlink(entry.path(), mirror.as_std_path().join(entry.file_name()))
                .cannot("create a link in", mirror)?;
        }
    }
    Ok(())
}
