//! Facts about processes, from `/proc`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use camino::Utf8PathBuf;
use rustix::param::clock_ticks_per_second;
use rustix::time::{ClockId, clock_gettime};

use super::{Image, Process, Vitals};
use crate::wait;

const LISTENING: &str = "0A";

/// Differs after each restart of the machine.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub(super) fn pids() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(super) fn vitals(pid: u32) -> Option<Vitals> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name may hold anything, so fields count from its closing bracket. See proc_pid_stat(5).
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields: Vec<&str> = after_name.split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3).copied();
    // The main thread turns zombie first, while the others still hold the ports and files.
    if matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1") {
        return None;
    }
    Some(Vitals {
        parent: field(4)?.parse().ok()?,
        group: field(5)?.parse().ok()?,
        session: field(6)?.parse().ok()?,
        started: field(22)?.parse().ok()?,
    })
}

/// `started` counts clock ticks from the machine's boot.
pub(super) fn start_time(started: u64) -> SystemTime {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    let since_boot = Duration::from_millis(started * 1000 / clock_ticks_per_second());
    SystemTime::now() - uptime.saturating_sub(since_boot)
}

/// The link in `/proc` opens the file even after it has been removed.
pub(super) fn image(pid: u32) -> Option<Image> {
    let link = Utf8PathBuf::from(format!("/proc/{pid}/exe"));
    let target = link.read_link_utf8().ok()?;
    let path = target.as_str().strip_suffix(" (deleted)").unwrap_or(target.as_str());
    Some(Image { path: path.into(), content: Some(link) })
}

/// Its words, and its `NAME=value` assignments.
pub(super) fn invocation(pid: u32) -> (Vec<String>, Vec<String>) {
    let list = |file: &str| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
    };
    (list("cmdline"), list("environ"))
}

/// Present and peak bytes. Pages that were swapped out still count.
pub(super) fn memory(pid: u32) -> Option<(u64, u64)> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let bytes = |label: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(label))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    Some((bytes("VmRSS:")? + bytes("VmSwap:").unwrap_or(0), bytes("VmHWM:")?))
}

/// The addresses on which these processes accept TCP connections.
pub fn listeners(processes: &[Process]) -> Vec<SocketAddr> {
    let inodes: HashSet<String> = processes.iter().flat_map(|p| socket_inodes(p.pid)).collect();
    // The kernel takes some milliseconds over each table, however little is in it.
    let (v4, v6) = wait::both(|| listening("/proc/net/tcp"), || listening("/proc/net/tcp6"));
    let rows = v4.into_iter().chain(v6);
    rows.filter(|row| column(row, 9).is_some_and(|inode| inodes.contains(inode)))
        .filter_map(|row| address(column(&row, 1)?))
        .collect()
}

fn listening(table: &str) -> Vec<String> {
    let lines = File::open(table).map(|file| BufReader::new(file).lines()).into_iter().flatten();
    // Listeners come first, and the rest of the table can be long.
    let rows = lines.skip(1).map_while(Result::ok);
    rows.take_while(|row| column(row, 3) == Some(LISTENING)).collect()
}

fn column(row: &str, index: usize) -> Option<&str> {
    row.split_whitespace().nth(index)
}

fn socket_inodes(pid: u32) -> impl Iterator<Item = String> {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().filter_map(|fd| {
        let target = fs::read_link(fd.path()).ok()?;
        Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
    })
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let words = hex::decode(host).ok()?;
    let bytes: Vec<u8> = words
        .as_chunks()
        .0
        .iter()
        .flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes())
        .collect();
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
