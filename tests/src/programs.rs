//! Where the programs and files under test are.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_standin::Standin;

/// Cargo's folder for this profile, such as `target/debug`.
pub(crate) fn profile_dir() -> Utf8PathBuf {
    let exe = Utf8PathBuf::try_from(std::env::current_exe().unwrap()).unwrap();
    exe.ancestors().skip(1).find(|dir| !dir.ends_with("deps")).unwrap().to_owned()
}

/// A binary of this workspace, built with the same profile as the caller.
pub fn built(name: &str) -> Utf8PathBuf {
    let path = profile_dir().join(name);
    assert!(path.exists(), "{path} is missing: build the workspace's binaries first");
    path
}

/// An installed program that an ignored test needs.
pub fn on_path(name: &str) -> Utf8PathBuf {
    let path = std::env::var("PATH").unwrap();
    let found =
        path.split(':').map(|dir| Utf8Path::new(dir).join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; .ci/run installs it"))
}

pub fn repository() -> &'static Utf8Path {
    Utf8Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The stand-in daemon, with its builds cached between runs.
pub fn standin() -> Standin {
    Standin::new(profile_dir().join("standin"))
}
