//! Facts about processes, from libproc.

#![allow(unsafe_code, reason = "no safe crate gives start times or the physical footprint")]

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use camino::Utf8PathBuf;
use listeners::{Protocol, SocketState};

pub(super) use super::lsof::resources;
use super::{Executable, Process, ProcessEntry, argument_area};

/// An id that differs after each restart of the machine. A change of the clock does not affect it.
pub fn boot_id() -> String {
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

pub(super) fn entry(id: u32) -> Option<ProcessEntry> {
    let pid = rustix::process::Pid::from_raw(id.try_into().ok()?)?;
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as libc::c_int;
    // SAFETY: the kernel writes at most `size` bytes, and zeros are a valid value of the struct.
    let (written, info) = unsafe {
        let buffer = info.as_mut_ptr().cast();
        let written = libc::proc_pidinfo(pid.as_raw_pid(), libc::PROC_PIDTBSDINFO, 0, buffer, size);
        (written, info.assume_init())
    };
    let session = rustix::process::getsid(Some(pid)).map_or(0, |id| id.as_raw_pid().unsigned_abs());
    (written == size && info.pbi_status != libc::SZOMB).then(|| ProcessEntry {
        process: Process {
            pid: id,
            started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        },
        parent: info.pbi_ppid,
        session,
        group: info.pbi_pgid,
    })
}

/// When the process with this id started, whoever owns it. libproc tells that only to its owner.
pub(in crate::supervise) fn started(pid: u32) -> Option<u64> {
    /// `kinfo_proc`, which libc lacks.
    #[repr(C)]
    struct Info {
        started: libc::timeval,
        _rest: [u64; 79],
    }
    let mut name = [libc::CTL_KERN, libc::KERN_PROC, libc::KERN_PROC_PID, pid.cast_signed()];
    let (mut info, mut size) = (MaybeUninit::<Info>::zeroed(), size_of::<Info>());
    // SAFETY: the name has four parts, the kernel writes at most `size` bytes, and zeros are a valid
    // value of the struct.
    let (status, libc::timeval { tv_sec, tv_usec }) = unsafe {
        let (buffer, nothing) = (info.as_mut_ptr().cast(), std::ptr::null_mut());
        (
            libc::sysctl(name.as_mut_ptr(), 4, buffer, &mut size, nothing, 0),
            info.assume_init().started,
        )
    };
    let micros = tv_sec.checked_mul(1_000_000)?.checked_add(tv_usec.into())?.try_into().ok();
    micros.filter(|micros| status == 0 && size == size_of::<Info>() && *micros > 0)
}

/// False if the process may exist, and its entry cannot be read. A zombie gives `ESRCH` too.
pub(super) fn may_look_at(pid: u32) -> bool {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let (size, buffer) = (size_of::<libc::proc_bsdinfo>() as libc::c_int, info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `size` bytes.
    let written =
        unsafe { libc::proc_pidinfo(pid.cast_signed(), libc::PROC_PIDTBSDINFO, 0, buffer, size) };
    written == size || std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

/// `started` counts microseconds from 1970.
pub(super) fn start_time(started: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(started)
}

/// A process's first mapping is its executable, whose inode shows whether it is still at its path.
pub(super) fn executable(pid: u32) -> Option<Executable> {
    const PROC_PIDREGIONPATHINFO: libc::c_int = 8;
    /// `proc_regionwithpathinfo`, which libc lacks.
    #[repr(C)]
    struct Region {
        _extent: [u64; 12],
        file: libc::vnode_info_path,
    }
    let (pid, size) = (pid.try_into().ok()?, size_of::<Region>() as libc::c_int);
    let mut region = MaybeUninit::<Region>::zeroed();
    // SAFETY: the kernel writes at most `size` bytes, and zeros are a valid value of the struct.
    let (written, file) = unsafe {
        let buffer = region.as_mut_ptr().cast();
        (
            libc::proc_pidinfo(pid, PROC_PIDREGIONPATHINFO, 0, buffer, size),
            region.assume_init().file,
        )
    };
    let bytes = file.vip_path.as_flattened().iter().map(|byte| byte.cast_unsigned());
    let path = String::from_utf8(bytes.take_while(|byte| *byte != 0).collect()).ok()?;
    let path = Utf8PathBuf::from(path);
    let is_in_place = path.metadata().is_ok_and(|found| found.ino() == file.vip_vi.vi_stat.vst_ino);
    (written == size && path.is_absolute())
        .then(|| Executable { content: is_in_place.then(|| path.clone()), path })
}

/// Its arguments, and its `NAME=value` assignments.
pub(super) fn invocation(pid: u32) -> (Vec<String>, Vec<String>) {
    /// This is `kern.argmax`. The kernel refuses more, and given less it leaves out the start.
    static LARGEST: LazyLock<usize> = LazyLock::new(|| {
        // SAFETY: this only reads a setting.
        usize::try_from(unsafe { libc::sysconf(libc::_SC_ARG_MAX) }).unwrap_or(0)
    });
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.cast_signed()];
    let (mut area, mut size) = (vec![0_u8; *LARGEST], *LARGEST);
    // SAFETY: the name has three parts, and the kernel writes at most `size` bytes to `area`.
    let status = unsafe {
        let (buffer, nothing) = (area.as_mut_ptr().cast(), std::ptr::null_mut());
        libc::sysctl(name.as_mut_ptr(), 3, buffer, &mut size, nothing, 0)
    };
    area.get(..size).filter(|_| status == 0).and_then(argument_area::parse).unwrap_or_default()
}

/// Present and peak bytes. RSS leaves out compressed pages, so the footprint counts too.
pub(in crate::supervise) fn memory(pid: u32) -> Option<(u64, u64)> {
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
