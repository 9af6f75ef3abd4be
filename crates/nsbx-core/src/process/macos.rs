//! Facts about processes, from libproc.

#![allow(unsafe_code, reason = "no safe crate gives start times or the physical footprint")]

use std::mem::MaybeUninit;
use std::net::SocketAddr;

use listeners::{Protocol, SocketState};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::{Process, Vitals};

/// Differs after each restart of the machine. Unlike the boot time, it survives a clock change.
pub(crate) fn boot_id() -> String {
    let mut id = [0_u8; 64];
    let mut size = id.len();
    let (name, nothing) = (c"kern.bootsessionuuid".as_ptr(), std::ptr::null_mut());
    // SAFETY: the kernel writes at most `size` bytes to `id`.
    unsafe { libc::sysctlbyname(name, id.as_mut_ptr().cast(), &mut size, nothing, 0) };
    String::from_utf8_lossy(&id).trim_end_matches('\0').to_owned()
}

pub(super) fn pids() -> Vec<u32> {
    /// macOS gives out no pid above 99,999.
    const MOST: usize = 100_000;
    let mut pids = vec![0_u32; MOST];
    let size = size_of_val(pids.as_slice()) as libc::c_int;
    // SAFETY: the kernel writes at most `size` bytes to `pids`.
    let found = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size) };
    pids.truncate(found.try_into().unwrap_or(0));
    pids
}

pub(super) fn vitals(pid: u32) -> Option<Vitals> {
    let pid = rustix::process::Pid::from_raw(pid.try_into().ok()?)?;
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as libc::c_int;
    // SAFETY: the kernel writes at most `size` bytes, and zeros are a valid value of the struct.
    let (written, info) = unsafe {
        let buffer = info.as_mut_ptr().cast();
        let written = libc::proc_pidinfo(pid.as_raw_pid(), libc::PROC_PIDTBSDINFO, 0, buffer, size);
        (written, info.assume_init())
    };
    let session = rustix::process::getsid(Some(pid)).map_or(0, |id| id.as_raw_pid().unsigned_abs());
    (written == size && info.pbi_status != libc::SZOMB).then(|| Vitals {
        started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        session,
        group: info.pbi_pgid,
    })
}

pub(super) fn executable(pid: u32) -> Option<std::path::PathBuf> {
    let mut path = [0_u8; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    let (pid, size) = (pid.try_into().ok()?, path.len() as u32);
    // SAFETY: the kernel writes at most `size` bytes to `path`.
    let length = unsafe { libc::proc_pidpath(pid, path.as_mut_ptr().cast(), size) };
    let path = str::from_utf8(path.get(..length.try_into().ok()?)?).ok()?;
    (!path.is_empty()).then(|| path.into())
}

pub(super) fn has_var(pid: u32, assignment: &str) -> bool {
    let pid = sysinfo::Pid::from_u32(pid);
    let Ok(mut system) = System::new() else { return false };
    let environ = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, environ);
    system.process(pid).is_some_and(|process| process.environ().iter().any(|v| v == assignment))
}

/// Present and peak bytes. RSS leaves out compressed pages, so the footprint counts too.
pub(super) fn memory(pid: u32) -> Option<(u64, u64)> {
    let pid = pid.try_into().ok()?;
    let mut usage = MaybeUninit::<libc::rusage_info_v4>::zeroed();
    // SAFETY: the flavour matches the struct, and zeros are a valid value of it.
    let (status, usage) = unsafe {
        let status = libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V4, usage.as_mut_ptr().cast());
        (status, usage.assume_init())
    };
    let now = usage.ri_resident_size.max(usage.ri_phys_footprint);
    (status == 0).then_some((now, usage.ri_lifetime_max_phys_footprint))
}

/// The addresses on which these processes accept TCP connections.
pub fn listeners(processes: &[Process]) -> Vec<SocketAddr> {
    (listeners::get_all().into_iter().flatten())
        .filter(|found| found.protocol == Protocol::TCP && found.state == SocketState::Listen)
        .filter(|found| processes.iter().any(|process| process.pid == found.process.pid))
        .map(|found| SocketAddr::new(found.socket.ip().to_canonical(), found.socket.port()))
        .collect()
}
