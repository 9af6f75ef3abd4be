//! The resource limits, signal settings and descriptors that a daemon starts with.

#![allow(unsafe_code, reason = "std has no safe way to act between fork and exec")]

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

/// Each resource, with its name in systemd's `Limit` keys and in launchd's `ResourceLimits`.
const RESOURCES: [(Resource, &str, &str); 7] = [
    (Resource::Nofile, "NOFILE", "NumberOfFiles"),
    (Resource::Stack, "STACK", "Stack"),
    (Resource::Data, "DATA", "Data"),
    (Resource::Memlock, "MEMLOCK", "MemoryLock"),
    (Resource::Fsize, "FSIZE", "FileSize"),
    (Resource::Core, "CORE", "Core"),
    (Resource::As, "AS", ""),
];

/// Another thread may open one of these just before the fork, and macOS cannot mark a new pipe at once.
const LOW_DESCRIPTORS: std::ops::Range<libc::c_int> = 3..256;

/// A limit on one resource. `u64::MAX` means none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Limit {
    resource: String,
    soft: Option<u64>,
    hard: Option<u64>,
}

impl Limit {
    pub(crate) fn systemd_names() -> [&'static str; 7] {
        RESOURCES.map(|(_, name, _)| name)
    }

    /// Asks `read` for the soft and hard limit of each resource, by its two managers' names for it.
    pub(crate) fn all(read: impl Fn(&str, &str) -> [Option<u64>; 2]) -> Vec<Self> {
        let limit = |(_, name, in_plist): (_, &str, _)| {
            let [soft, hard] = read(name, in_plist);
            soft.or(hard).map(|_| Self { resource: name.into(), soft, hard })
        };
        RESOURCES.into_iter().filter_map(limit).collect()
    }

    /// Only root may raise a hard limit, so neither value goes above our own.
    fn within_ours(&self) -> Option<(Resource, Rlimit)> {
        let (resource, ..) = RESOURCES.into_iter().find(|(_, name, _)| *name == self.resource)?;
        let Rlimit { current, maximum } = getrlimit(resource);
        let hard = self.hard.unwrap_or(u64::MAX).min(maximum.unwrap_or(u64::MAX));
        let soft = self.soft.or(current).unwrap_or(u64::MAX).min(hard);
        let [current, maximum] = [soft, hard].map(|value| (value != u64::MAX).then_some(value));
        Some((resource, Rlimit { current, maximum }))
    }
}

/// Sets the limits, and undoes the ignoring of signals that `nohup` or a shell's `&` passes on. It
/// also closes the descriptors that a calling script holds, and would otherwise wait on for ever.
pub(super) fn apply(command: &mut Command, limits: &[Limit]) {
    let limits: Vec<_> = limits.iter().filter_map(Limit::within_ours).collect();
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let descriptors =
        Vec::from_iter(LOW_DESCRIPTORS.chain(open.filter(|fd| *fd >= LOW_DESCRIPTORS.end)));
    let prepare = move || {
        for descriptor in &descriptors {
            // SAFETY: this only sets a flag, and fails for a descriptor that has been closed.
            unsafe { libc::fcntl(*descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        for (resource, limit) in &limits {
            // macOS refuses some values that launchd accepts. The daemon then keeps our limit.
            let _ = setrlimit(*resource, *limit);
        }
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: the default action runs none of our code.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}
