//! Copying binaries: the new one to a file that outlives its sandbox, the old one to the backup.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::files::IoContext;
use nsbx_core::internal::{Program, abridged};
use nsbx_core::live::Live;
use nsbx_core::profile::spec::Scope;
use nsbx_core::{Digest, Error, ErrorKind, Profile, Result, Settings, files};
use rustix::fs::{XattrFlags, fsetxattr, getxattr};
use tempfile::NamedTempFile;

use crate::Binary;
use crate::plan::Layout;

const EXECUTABLE: u32 = 0o755;
const SET_ID_BITS: u32 = 0o6000;
/// Where Linux keeps a file's capabilities.
const CAPABILITIES: &str = "security.capability";

/// Where a binary is installed. The name holds the digest, so one name never has two contents.
/// A program of several files gets a folder of that name.
pub(crate) fn destination(binary: &Binary, profile: &Profile, settings: &Settings) -> Binary {
    let usual = || -> Utf8PathBuf { settings.home().join(".neuron/bin") };
    let dir = profile.spec().live.install_dir.clone().unwrap_or_else(usual);
    let mut path = dir.join(format!("{}-{}", profile.name(), binary.sha256.short()));
    path.extend(binary.layout.as_ref().map(|layout| &layout.entry_from_top));
    binary.moved_to(&path)
}

/// The file or folder that [`install`] makes for this destination.
fn top_of(dest: &Binary) -> &Utf8Path {
    let depth = dest.layout.as_ref().map_or(0, |layout| layout.entry_from_top.iter().count());
    dest.path.ancestors().nth(depth).unwrap_or(&dest.path)
}

pub(crate) fn uninstall(dest: &Binary) -> Result<()> {
    match dest.layout {
        Some(_) => Ok(nsbx_snapshot::remove_tree(top_of(dest))?),
        None => files::remove(&dest.path),
    }
}

/// Puts `source` at `dest`, with any capabilities that the file `model` has.
pub(crate) fn install(
    source: &Utf8Path,
    dest: &Binary,
    model: &Utf8Path,
    profile: &Profile,
) -> Result<()> {
    if dest.is_in_place() {
        let file = File::open(&dest.path);
        return file
            .and_then(|file| copy_capabilities(&file, model))
            .at("set the capabilities of", &dest.path);
    }
    let dir = files::parent(top_of(dest));
    match profile.spec().live.scope {
        Scope::User if profile.spec().launch.user.is_empty() => files::make_dir(dir)?,
        // The daemon may run as another user.
        _ => {
            DirBuilder::new().recursive(true).mode(EXECUTABLE).create(dir).at("create", dir)?;
        }
    }
    match &dest.layout {
        Some(layout) => copy_program(source, dest, layout, model)?,
        None => copy(source, dest, model)?,
    }
    files::sync_parent(dir)
}

/// The folder gets its name only when it is whole, and keeps it only if it has the right digest.
fn copy_program(source: &Utf8Path, dest: &Binary, layout: &Layout, model: &Utf8Path) -> Result<()> {
    let (program, top) =
        (Program::at(Program::held_in(source)?.entry(), &layout.code)?, top_of(dest));
    let staged = Utf8PathBuf::from(format!("{top}.partial"));
    nsbx_snapshot::remove_tree(&staged)?;
    files::make_dir(&staged)?;
    program.copy_to(&staged, top)?;
    nsbx_snapshot::sync_tree(&staged)?;
    files::rename(&staged, top)?;
    if !dest.is_in_place() {
        return uninstall(dest).and(Err(changed(program.entry())));
    }
    let entry = File::open(&dest.path);
    entry
        .and_then(|file| copy_capabilities(&file, model))
        .at("set the capabilities of", &dest.path)?;
    files::sync_parent(top)
}

fn changed(source: &Utf8Path) -> Error {
    let message = format!("{source} is no longer the binary that was validated, or that ran");
    Error::new(ErrorKind::Damaged, message).with_hint("validate it again")
}

/// Cautions about what an installed copy of the `new` program will lack, or still need.
pub(crate) fn layout_cautions(new: &Program, old: &Program, live: &Live) -> Vec<String> {
    let left = [new, old].map(Program::left_behind).concat().into_iter();
    let left = left.filter(|path| !files::is_within(&live.data_dir, path));
    let left = BTreeSet::from_iter(left.filter_map(|path| Some(path.file_name()?.to_owned())));
    let mut cautions = Vec::from_iter((!left.is_empty()).then(|| {
        let names = abridged(&Vec::from_iter(left)).join(", ");
        format!("the app is installed without {names}; list all that it needs in `live.code`")
    }));
    let top = new.top();
    let names_top = |bytes: Vec<u8>| {
        !bytes.starts_with(b"#!") && String::from_utf8_lossy(&bytes).contains(&format!("{top}/"))
    };
    if !new.is_one_file()
        && top.iter().count() > 2
        && std::fs::read(new.entry()).is_ok_and(names_top)
    {
        cautions.push(format!("the new binary has {top} compiled into it, so keep that folder"));
    }
    cautions
}

/// This never writes over a file, because macOS kills a program whose file changes.
pub(crate) fn copy(source: &Utf8Path, dest: &Binary, model: &Utf8Path) -> Result<()> {
    let (path, dir) = (&dest.path, files::parent(&dest.path));
    let mut staged = NamedTempFile::new_in(dir).at("write", path)?;
    let mut original = File::open(source).at("read", source)?;
    io::copy(&mut original, staged.as_file_mut()).at("write", path)?;
    staged.as_file().set_permissions(Permissions::from_mode(EXECUTABLE)).at("write", path)?;

    let copy = dir.join(staged.path().file_name().unwrap_or_default().to_string_lossy().as_ref());
    if Digest::of_file(&copy)? != dest.sha256 {
        return Err(changed(source));
    }
    copy_capabilities(staged.as_file(), model).at("set the capabilities of", path)?;
    staged.as_file().sync_all().at("write", path)?;
    staged.persist_noclobber(path).at("put in place", path)?;
    files::sync_parent(path)
}

fn capabilities(path: &Utf8Path) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    let length = getxattr(path.as_std_path(), CAPABILITIES, &mut value).ok()?;
    Some(value[..length].to_vec())
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The owner and mode are copied too, because they say who may use the capabilities.
fn copy_capabilities(file: &File, model: &Utf8Path) -> io::Result<()> {
    let Some(value) = capabilities(model).filter(|_| is_root()) else { return Ok(()) };
    let model = model.metadata()?;
    fchown(file, Some(model.uid()), Some(model.gid()))?;
    file.set_permissions(Permissions::from_mode(model.mode() & !SET_ID_BITS))?;
    Ok(fsetxattr(file, CAPABILITIES, &value, XattrFlags::empty())?)
}

/// Cautions about the privileges of `model` that a plain copy at `dest` would not have.
pub(crate) fn cautions(model: &Utf8Path, dest: &Utf8Path) -> Vec<String> {
    let has_own = capabilities(dest) == capabilities(model);
    let capabilities = capabilities(model).map(|_| match is_root() || has_own {
        true => format!("{model} has file capabilities, and {dest} gets the same"),
        false => format!("{model} has file capabilities, which only root can give to {dest}"),
    });
    let sets_id = model.metadata().is_ok_and(|file| file.mode() & SET_ID_BITS != 0);
    let set_id = sets_id.then(|| format!("{model} is setuid or setgid, and {dest} will not be"));
    capabilities.into_iter().chain(set_id).collect()
}
