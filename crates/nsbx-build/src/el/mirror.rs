//! A folder of symlinks that looks like the tree's root with the generated file in it.
//!
//! Compiled there, the file has the name and finds the headers that it would in the tree, which stays untouched.

use std::os::unix::fs::symlink;

use camino::{Utf8Path, Utf8PathBuf};

use super::Plan;
use super::inputs::header_names;
use crate::error::{IoContext, Result};
use crate::work_dir::create_folder;

/// Makes the mirror at or under `base` and returns its path. `text` is the content of `generated`.
pub(super) fn create(
    base: &Utf8Path,
    plan: &Plan,
    generated: &Utf8Path,
    text: &str,
) -> Result<Utf8PathBuf> {
    // A path such as `-I ../shared` leaves the root, so as many of its ancestors are mirrored too.
    let flags = plan.cflags.iter().chain(&plan.libs).map(String::as_str);
    let climb = flags
        .chain(header_names(text).map(Utf8Path::as_str))
        .map(|path| path.matches("..").count())
        .max();
    let mut real =
        plan.root.ancestors().take(1 + climb.unwrap_or(0)).last().unwrap_or(&plan.root).to_owned();
    let mut mirror = base.to_owned();
    for name in plan.root.iter().skip(real.iter().count()) {
        link_entries(&mirror, &real, name)?;
        mirror.push(name);
        real.push(name);
    }
    // The tree may hold an old generated file from a build by hand.
    link_entries(&mirror, &real, plan.generated.as_str())?;
    symlink(generated, mirror.join(&plan.generated)).cannot("create a link in", &mirror)?;
    Ok(mirror)
}

fn link_entries(mirror: &Utf8Path, real: &Utf8Path, except: &str) -> Result<()> {
    create_folder(mirror)?;
    for entry in real.read_dir().cannot("list", real)? {
        let entry = entry.cannot("list", real)?;
        if entry.file_name() != except {
            symlink(entry.path(), mirror.as_std_path().join(entry.file_name()))
                .cannot("create a link in", mirror)?;
        }
    }
    Ok(())
}
