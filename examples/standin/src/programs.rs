//! Running the programs that set a stand-in up.

use std::fs;
use std::process::Command;

use camino::{Utf8Path, Utf8PathBuf};

/// Returns the command's stdout, or panics with its stderr.
pub(crate) fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}:\n{stderr}", output.status);
    output.stdout
}

/// Copies with `cp`. Were this process to write a program, another thread's fork could hold the
/// file open, and running it would fail with ETXTBSY.
pub(crate) fn copy(from: &Utf8Path, to: &Utf8Path) {
    run(Command::new("cp").arg("-R").args([from, to]));
}

/// Makes a folder and its parents, and returns its absolute path.
pub(crate) fn make_dir(path: &Utf8Path) -> Utf8PathBuf {
    fs::create_dir_all(path)
        .and_then(|()| camino::absolute_utf8(path))
        .unwrap_or_else(|error| panic!("cannot create {path}: {error}"))
}

/// Runs git in `repo`, clear of the user's settings and of any repository that we are inside.
pub(crate) fn git(repo: &Utf8Path, arguments: &[&str]) {
    run(Command::new("git")
        .current_dir(repo)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .args(arguments));
}
