//! Telling beforehand that a program cannot run.
//!
//! Behind `sandbox-exec` such a failure would be only an exit code, like one of the program's own.
//! And the C library hands a binary of another system to the shell, as if it were a script.

#![allow(unsafe_code, reason = "std has no safe way to act between fork and exec")]

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::Access;
use rustix::io::Errno;

/// Where the C library looks if there is no `PATH`.
const BARE_PATH: &str = "/usr/bin:/bin";
const LONGEST_FIRST_LINE: u64 = 256;
/// How the binaries of the other system begin.
const FOREIGN: &[&[u8]] = match cfg!(target_os = "macos") {
    true => &[b"\x7fELF"],
    false => &[b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"],
};

/// Makes the start of `command` fail as a direct exec of `program` would, if that is sure to fail.
pub(super) fn require(command: &mut Command, program: &OsStr) {
    if let Some(errno) = obstacle(command, program.as_ref()) {
        // SAFETY: the closure neither allocates nor locks.
        unsafe { command.pre_exec(move || Err(errno.into())) };
    }
}

fn obstacle(command: &Command, program: &Path) -> Option<Errno> {
    let dir = command.get_current_dir().unwrap_or(".".as_ref());
    let path = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
    let places: Vec<PathBuf> = match program.as_os_str().as_bytes().contains(&b'/') {
        true => vec![PathBuf::new()],
        false => std::env::split_paths(path.unwrap_or(BARE_PATH.as_ref())).collect(),
    };
    let mut telling = Errno::NOENT;
    for place in places {
        match obstacle_at(&dir.join(place).join(program), dir)? {
            Errno::NOENT | Errno::NOTDIR => {}
            other => telling = other,
        }
    }
    Some(telling)
}

fn obstacle_at(file: &Path, dir: &Path) -> Option<Errno> {
    let denial = |file: &Path| {
        rustix::fs::access(file, Access::EXEC_OK)
            .err()
            .or((!file.is_file()).then_some(Errno::ACCESS))
    };
    denial(file).or_else(|| {
        let mut start = Vec::new();
        File::open(file).ok()?.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
        let Some(line) = start.strip_prefix(b"#!") else {
            return FOREIGN.iter().any(|magic| start.starts_with(magic)).then_some(Errno::NOEXEC);
        };
        let line = &line[..line.iter().position(|byte| *byte == b'\n')?];
        let interpreter = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
        denial(&dir.join(OsStr::from_bytes(interpreter)))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// `env` stands for `sandbox-exec`: it starts, and only then finds that the program cannot.
    #[test]
    fn a_program_behind_another_fails_to_start_as_it_would_alone() {
        let dir = tempfile::tempdir().unwrap();
        for (name, content, mode, expected) in [
            ("sound", Some(&b"#! /bin/sh -e\n"[..]), 0o755, None),
            ("plain", Some(b"true\n"), 0o755, None),
            ("missing", None, 0, Some(Errno::NOENT)),
            ("unmarked", Some(b"#!/bin/sh\n"), 0o644, Some(Errno::ACCESS)),
            ("from-windows", Some(b"#!/bin/sh\r\n"), 0o755, Some(Errno::NOENT)),
            ("foreign", Some(FOREIGN[0]), 0o755, Some(Errno::NOEXEC)),
        ] {
            let file = dir.path().join(name);
            if let Some(content) = content {
                std::fs::write(&file, content).unwrap();
                std::fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
            }
            for program in [name.to_owned(), format!("./{name}"), file.display().to_string()] {
                let mut command = Command::new("/usr/bin/env");
                command.arg(&program).current_dir(&dir).env("PATH", "/nowhere:.");
                require(&mut command, program.as_ref());
                let errno = command.output().err().and_then(|it| Errno::from_io_error(&it));
                assert_eq!(errno, expected, "{program}");
            }
        }
    }
}
