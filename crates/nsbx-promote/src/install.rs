//! Copying the validated binary to a new file that outlives its sandbox.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::internal::spec::Scope;
use nsbx_core::internal::{IoContext, files, given};
use nsbx_core::{Digest, Error, ErrorKind, Profile, Result, Settings};
use tempfile::NamedTempFile;

use crate::Binary;

const EXECUTABLE: u32 = 0o755;

/// The name holds the digest, so one name never has two contents.
pub(crate) fn place_for(sha256: Digest, profile: &Profile, settings: &Settings) -> Binary {
    let usual = || -> Utf8PathBuf { settings.home().join(".neuron/bin") };
    let dir = given(&profile.spec().live.install_dir).unwrap_or_else(usual);
    Binary { path: dir.join(format!("{}-{}", profile.name(), sha256.short())), sha256 }
}

/// Never writes over a file: macOS kills a program whose file changes.
pub(crate) fn install(source: &Utf8Path, dest: &Binary, profile: &Profile) -> Result<()> {
    if dest.is_in_place() {
        return Ok(());
    }
    let (path, dir) = (&dest.path, files::parent(&dest.path));
    match profile.spec().live.scope {
        Scope::User => files::make_dir(dir)?,
        // A system unit may run as another user.
        Scope::System => {
            DirBuilder::new().recursive(true).mode(EXECUTABLE).create(dir).at("create", dir)?;
        }
    }
    let mut staged = NamedTempFile::new_in(dir).at("write", path)?;
    let mut original = File::open(source).at("read", source)?;
    io::copy(&mut original, staged.as_file_mut()).at("write", path)?;
    staged.as_file().set_permissions(Permissions::from_mode(EXECUTABLE)).at("write", path)?;
    staged.as_file().sync_all().at("write", path)?;

    let copy = dir.join(staged.path().file_name().unwrap_or_default().to_string_lossy().as_ref());
    if Digest::of_file(&copy)? != dest.sha256 {
        let message = format!("{source} is no longer the binary that was validated");
        return Err(Error::new(ErrorKind::Damaged, message).with_hint("validate it again"));
    }
    staged.persist_noclobber(path).at("put in place", path)?;
    files::sync_parent(path)?;
    files::sync_parent(dir)
}
