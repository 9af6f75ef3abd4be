//! Starting a child in a session of its own, on any Unix.

#![allow(unsafe_code, reason = "std has no safe way to call setsid between fork and exec")]

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Frees the child from our terminal and our process group.
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) }
}

/// As [`detach`], and the child's standard input becomes its controlling terminal.
pub(crate) fn detach_onto_terminal(command: &mut Command) -> &mut Command {
    let adopt = || Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { detach(command).pre_exec(adopt) }
}
