//! Facts about processes, from `/proc`.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use camino::Utf8PathBuf;
use procfs::net::TcpNetEntries;
use procfs::process::{FDTarget, MMPermissions, MMapPath, Stat, StatFlags, Status};
use procfs::{FromBufRead, FromBufReadSI, FromRead};
use rustix::time::{ClockId, clock_gettime};

use super::{Executable, Process, ProcessEntry, Resources, not_allowed_to_look};
use crate::base::{Result, wait};

/// An id that differs after each restart of the machine.
pub fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

/// The kernel's own threads are left out. They are most of the table, which is read at every poll.
pub(super) fn pids() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    let threads = kernel_threads().unwrap_or_default();
    pids.retain(|pid| !threads.contains(pid));
    pids
}

/// They are the children of process 2, except in a container, where that is an ordinary process.
fn kernel_threads() -> Option<HashSet<u32>> {
    let parent = procfs::process::Process::new(2).ok()?;
    let is_kernels = parent.stat().ok()?.flags & StatFlags::PF_KTHREAD.bits() != 0;
    let children = is_kernels.then(|| parent.task_main_thread()?.children())?;
    children.ok().map(HashSet::from_iter)
}

pub(super) fn entry(pid: u32) -> Option<ProcessEntry> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    // The main thread turns zombie first, while the others still hold the ports and files.
    if matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1 {
        return None;
    }
    Some(ProcessEntry {
        process: Process { pid, started: stat.starttime },
        parent: stat.ppid.try_into().ok()?,
        group: stat.pgrp.try_into().ok()?,
        session: stat.session.try_into().ok()?,
    })
}

/// When the process with this id started, whoever owns it.
pub(in crate::supervise) fn started(pid: u32) -> Option<u64> {
    entry(pid).map(|entry| entry.process.started)
}

/// False if the process may exist, and its entry cannot be read.
pub(super) fn may_look_at(pid: u32) -> bool {
    let is_gone = || {
        let pid = rustix::process::Pid::from_raw(pid.cast_signed());
        pid.is_none_or(|pid| {
            rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH)
        })
    };
    File::open(format!("/proc/{pid}/stat")).is_ok() || is_gone()
}

pub(super) fn resources(processes: &[Process]) -> Result<Resources> {
    let (mut held, mut paths, mut sockets) = (Resources::default(), Vec::new(), HashMap::new());
    for &process in processes {
        let opened = procfs::process::Process::new(process.pid.cast_signed());
        let (cwd, files, maps) = match opened.and_then(|it| Ok((it.cwd()?, it.fd()?, it.maps()))) {
            Ok(parts) => parts,
            Err(procfs::ProcError::PermissionDenied(_)) if process.is_alive() => {
                return Err(not_allowed_to_look(process.pid));
            }
            // It is exiting.
            Err(_) => continue,
        };
        for file in files.flatten() {
            match file.target {
                FDTarget::Path(path) => paths.push(path),
                FDTarget::Socket(inode) => drop(sockets.insert(inode, cwd.clone())),
                _ => {}
            }
        }
        let shared = maps
            .into_iter()
            .flatten()
            .filter(|map| map.perms.contains(MMPermissions::SHARED | MMPermissions::WRITE));
        paths.extend(shared.filter_map(|map| match map.pathname {
            MMapPath::Path(path) => Some(path),
            _ => None,
        }));
        paths.push(cwd);
    }
    for path in paths.into_iter().filter_map(|path| Utf8PathBuf::try_from(path).ok()) {
        match path.metadata() {
            Ok(found) if found.is_file() => drop(held.files.insert(path)),
            Ok(found) if found.is_dir() => drop(held.folders.insert(path)),
            _ => {}
        }
    }
    if sockets.is_empty() {
        return Ok(held);
    }
    held.sockets.extend(bound_sockets().filter_map(|(inode, name)| {
        let cwd = sockets.get(&inode)?;
        if name.starts_with('@') { Some(name.into()) } else { cwd.join(name).try_into().ok() }
    }));
    let datagrams = [procfs::net::udp(), procfs::net::udp6()].into_iter().flatten().flatten();
    let open =
        datagrams.filter(|row| sockets.contains_key(&row.inode) && row.remote_address.port() == 0);
    held.udp_ports.extend(open.map(|row| row.local_address.port()));
    Ok(held)
}

/// The inode and name of each Unix socket that has one. procfs would cut a name at its first space.
fn bound_sockets() -> impl Iterator<Item = (u64, String)> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let row = |line: &str| {
        let (inode, name) = line.splitn(7, ' ').nth(6)?.trim_start().split_once(' ')?;
        Some((inode.parse().ok()?, name.to_owned()))
    };
    String::from_utf8_lossy(&table).lines().filter_map(row).collect::<Vec<_>>().into_iter()
}

/// `started` counts clock ticks from the machine's boot.
pub(super) fn start_time(started: u64) -> SystemTime {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    let since_boot = Duration::from_millis(started * 1000 / procfs::ticks_per_second());
    SystemTime::now() - uptime.saturating_sub(since_boot)
}

/// The link in `/proc` opens the file even after it has been removed.
pub(super) fn executable(pid: u32) -> Option<Executable> {
    let link = Utf8PathBuf::from(format!("/proc/{pid}/exe"));
    let target = link.read_link_utf8().ok()?;
    let path = target.as_str().strip_suffix(" (deleted)").unwrap_or(target.as_str());
    Some(Executable { path: path.into(), content: Some(link) })
}

/// Its arguments, and its `NAME=value` assignments. procfs would drop empty arguments.
pub(super) fn invocation(pid: u32) -> (Vec<String>, Vec<String>) {
    let list = |file: &str| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
    };
    (list("cmdline"), list("environ"))
}

/// Present and peak bytes. Pages that were swapped out still count.
pub(in crate::supervise) fn memory(pid: u32) -> Option<(u64, u64)> {
    // The kernel may cut the process's name in the middle of a character, which procfs refuses.
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()?;
    Some(((status.vmrss? + status.vmswap.unwrap_or(0)) * 1024, status.vmhwm? * 1024))
}

/// The addresses on which these processes accept TCP connections.
pub fn listeners(processes: &[Process]) -> Vec<SocketAddr> {
    let sockets = Vec::from_iter(processes.iter().flat_map(|process| sockets_of(process.pid)));
    let inodes: HashSet<u64> = sockets.iter().map(|(_, inode)| *inode).collect();
    // The kernel takes some milliseconds over each table, and longest over one that is empty.
    let read_v6 =
        || sockets.iter().any(|(link, _)| may_be_ipv6(link)).then(|| listening("/proc/net/tcp6"));
    let (v4, v6) = wait::both(|| listening("/proc/net/tcp"), || read_v6().flatten());
    let rows = v4.into_iter().chain(v6).flat_map(|table| table.0);
    rows.filter(|row| inodes.contains(&row.inode))
        .map(|row| SocketAddr::new(row.local_address.ip().to_canonical(), row.local_address.port()))
        .collect()
}

/// Reads only the header and the listeners, which come first. The rest of a table can be long.
fn listening(table: &str) -> Option<TcpNetEntries> {
    let lines = BufReader::new(File::open(table).ok()?).lines().map_while(std::io::Result::ok);
    let is_wanted = |line: &String| matches!(line.split_whitespace().nth(3), Some("st" | "0A"));
    let text = lines.take_while(is_wanted).collect::<Vec<_>>().join("\n");
    TcpNetEntries::from_buf_read(text.as_bytes(), procfs::current_system_info()).ok()
}

/// The link in `/proc` and the inode of each socket that a process has open.
fn sockets_of(pid: u32) -> impl Iterator<Item = (String, u64)> {
    let open = procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.fd());
    open.into_iter().flatten().flatten().filter_map(move |file| match file.target {
        FDTarget::Socket(inode) => Some((format!("/proc/{pid}/fd/{}", file.fd), inode)),
        _ => None,
    })
}

fn may_be_ipv6(socket: &str) -> bool {
    let mut name = [0_u8; 32];
    let length = rustix::fs::getxattr(socket, "system.sockprotoname", &mut name[..]);
    length.ok().is_none_or(|length| name[..length].ends_with(b"v6\0"))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn only_the_kernels_threads_are_left_out_of_the_table() {
        let all = procfs::process::all_processes().unwrap().flatten();
        let ordinary = all
            .filter_map(|process| process.stat().ok())
            .filter(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() == 0);
        let before =
            Vec::from_iter(ordinary.filter_map(|it| Process::find(it.pid.cast_unsigned())));
        let listed = pids();
        assert!(listed.contains(&std::process::id()));
        for process in before.into_iter().filter(|process| process.is_alive()) {
            assert!(listed.contains(&process.pid), "{process:?}");
        }
    }

    #[test]
    fn listeners_of_both_families_are_found() {
        let own = [entry(std::process::id()).unwrap().process];
        // A machine may have no IPv6, but each has IPv4.
        let bound = ["127.0.0.1:0", "[::1]:0"].map(TcpListener::bind);
        assert!(bound[0].is_ok());
        for listener in bound.iter().flatten() {
            assert!(listeners(&own).contains(&listener.local_addr().unwrap()));
        }
    }
}
