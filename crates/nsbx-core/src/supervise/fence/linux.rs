//! The fence on Linux: Landlock.
//!
//! Landlock rules only allow. To deny a path, everything beside it and beside each of its
//! ancestors is allowed; to deny a port, every other port is.

#![allow(
    unsafe_code,
    reason = "the landlock crate cannot apply a layer that another process built"
)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use camino::Utf8PathBuf;
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    PathFd, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};

use super::{Fence, FenceReport, FenceRules, Protection, is_abstract, keeper, mptcp, not_set_up};
use crate::base::{Result, wait};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Allowing some 65,000 ports takes about a tenth of a second, so it is done at most once per
/// process.
static PORT_LAYERS: Mutex<BTreeMap<BTreeSet<u16>, OwnedFd>> = Mutex::new(BTreeMap::new());

/// Before ABI 3 a protected file could still be truncated.
fn writes() -> BitFlags<AccessFs> {
    AccessFs::from_write(ABI::V3)
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

pub(super) fn probe(rules: &FenceRules) -> FenceReport {
    // `enter` needs two layers, and inside other sandboxes there may be no room for them.
    let try_layer = || strict().handle_access(writes())?.create()?.restrict_self().map(drop);
    if let (Err(error), ()) = wait::both(|| try_layer().and_then(|()| try_layer()), || ()) {
        return FenceReport::none(match error {
            RulesetError::RestrictSelf(_) => "another sandbox leaves no room for Landlock",
            _ => "this kernel lacks Landlock ABI 3, from Linux 6.2",
        });
    }
    let of_sockets = |sockets: &BTreeSet<_>| match sockets.is_empty() {
        true => Protection::NotApplicable,
        false => Protection::enforced_if(strict().handle_access(AccessFs::ResolveUnix).is_ok()),
    };
    let mut report = FenceReport {
        mechanism: "landlock".into(),
        files: Protection::Enforced,
        ports: Protection::enforced_if(strict().handle_access(AccessNet::BindTcp).is_ok()),
        signals: Protection::enforced_if(strict().scope(Scope::Signal).is_ok()),
        // There is no launchd on Linux.
        manager: if rules.launchctl {
            Protection::NotApplicable
        } else {
            of_sockets(&rules.manager_sockets)
        },
        sockets: of_sockets(&rules.sockets),
        reason: None,
    };
    if !report.is_complete() {
        report.reason =
            Some("ports need Landlock ABI 4, signals 6, and sockets and the manager 9".into());
    }
    report
}

pub(super) fn prefix(_: &FenceRules) -> Vec<OsString> {
    Vec::new()
}

pub(super) fn prepare(fence: &Fence) {
    if denies_ports(fence) {
        let rules = fence.rules.clone();
        // `enter` builds the layer again, and reports it, if this fails.
        std::thread::spawn(move || port_layer(&rules).map(drop));
    }
}

pub(super) fn keep_parts(scope: String) {
    std::thread::spawn(move || keeper::keep(&scope));
}

/// A restriction is permanent for a thread and all that it starts, so `work` gets its own.
pub(super) fn enter<T: Send>(fence: &Fence, work: impl FnOnce() -> T + Send) -> Result<T> {
    let (outcome, ()) = wait::both(|| restrict_this_thread(fence).map(|()| work()), || ());
    outcome.map_err(|cause| not_set_up().caused_by(cause))
}

fn denies_ports(fence: &Fence) -> bool {
    fence.report.ports == Protection::Enforced && !fence.rules.ports.is_empty()
}

fn restrict_this_thread(fence: &Fence) -> Result<(), Failure> {
    // Each new layer copies the rules of those before it, so the large one goes last.
    path_layer(fence)?.restrict_self()?;
    if denies_ports(fence) {
        let layer = port_layer(&fence.rules)?;
        // SAFETY: the call takes a descriptor and flags, and no memory.
        if unsafe { libc::syscall(libc::SYS_landlock_restrict_self, layer.as_raw_fd(), 0) } != 0 {
            return Err(std::io::Error::last_os_error().into());
        }
        mptcp::deny_in_this_thread()?;
    }
    Ok(())
}

fn path_layer(Fence { rules, report }: &Fence) -> Result<RulesetCreated, Failure> {
    let everywhere = BTreeSet::from(["/".into()]);
    let trees = |within, denied| allowed_trees(within, denied, &rules.needed);
    let writable = rules.writable_trees();
    let mut grants = vec![(writes(), trees(&writable, &rules.paths))];
    let sockets = rules.manager_sockets.union(&rules.sockets).filter(|it| !is_abstract(it));
    let sockets = sockets.cloned().collect();
    if [report.manager, report.sockets].contains(&Protection::Enforced) {
        grants.push((AccessFs::ResolveUnix.into(), trees(&everywhere, &sockets)));
    }
    if !rules.unreadable.is_empty() {
        let mut readable = trees(&everywhere, &rules.unreadable);
        readable.extend(rules.readable.iter().map(Into::into));
        grants.push((AccessFs::ReadFile.into(), readable));
    }
    let mut ruleset = strict();
    for (access, _) in &grants {
        ruleset = ruleset.handle_access(*access)?;
    }
    if report.signals == Protection::Enforced {
        ruleset = ruleset.scope(Scope::Signal)?;
        if rules.sockets.iter().any(|socket| is_abstract(socket)) {
            ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
        }
    }
    let binds = [AccessNet::BindTcp, AccessNet::BindUdp].into_iter();
    let binds: BitFlags<AccessNet> = binds
        .filter(|bind| rules.only.is_some() && strict().handle_access(*bind).is_ok())
        .collect();
    let mut layer =
        if binds.is_empty() { ruleset } else { ruleset.handle_access(binds)? }.create()?;
    for only in rules.only.iter().filter(|_| !binds.is_empty()) {
        for port in only.ports.iter().chain(&[0]) {
            (&mut layer).add_rule(NetPort::new(*port, binds))?;
        }
    }
    for (access, trees) in grants {
        for rule in trees.iter().filter_map(|path| allow(path, access)) {
            // Entries come and go, and some, such as namespace files, take no rule.
            let _ = (&mut layer).add_rule(rule);
        }
    }
    Ok(layer)
}

fn allow(path: &Path, access: BitFlags<AccessFs>) -> Option<PathBeneath<PathFd>> {
    let meta = path.symlink_metadata().ok()?;
    // A rule holds for an inode, and either kind of link could lead to something protected.
    let is_hard_link = !meta.is_dir() && meta.nlink() > 1;
    if meta.is_symlink() || (is_hard_link && access != AccessFs::ReadFile) {
        return None;
    }
    let access = if meta.is_dir() { access } else { access & AccessFs::from_file(ABI::V9) };
    Some(PathBeneath::new(PathFd::new(path).ok()?, access))
}

/// The largest trees that lie `within` one of the given ones and hold nothing denied.
fn allowed_trees(
    within: &BTreeSet<Utf8PathBuf>,
    denied: &BTreeSet<Utf8PathBuf>,
    needed: &[Utf8PathBuf],
) -> BTreeSet<PathBuf> {
    let is_in =
        |trees: &BTreeSet<Utf8PathBuf>, path: &Path| trees.iter().any(|it| path.starts_with(it));
    let above = denied.iter().flat_map(|path| path.as_std_path().ancestors().skip(1));
    let above: BTreeSet<&Path> = above.filter(|dir| is_in(within, dir)).collect();
    let listed = above.iter().flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
    let known =
        needed.iter().flat_map(|path| path.ancestors()).chain(within.iter().map(AsRef::as_ref));
    (listed.map(|entry| entry.path()).chain(known.map(PathBuf::from)))
        .filter(|path| is_in(within, path) && !above.contains(&**path) && !is_in(denied, path))
        .collect()
}

fn port_layer(FenceRules { ports: denied, keeper, .. }: &FenceRules) -> Result<OwnedFd, Failure> {
    let mut layers = PORT_LAYERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(layer) = layers.get(denied) {
        return Ok(layer.try_clone()?);
    }
    let layer = keeper::layer(keeper.as_deref(), denied, || build_port_layer(denied))?;
    layers.insert(denied.clone(), layer.try_clone()?);
    Ok(layer)
}

fn build_port_layer(denied: &BTreeSet<u16>) -> Result<OwnedFd, Failure> {
    let with_udp = AccessNet::from_all(ABI::V10);
    let access = if strict().handle_access(with_udp).is_ok() {
        with_udp
    } else {
        AccessNet::from_all(ABI::V4)
    };
    // Some kernels deny renames between folders in any layer that does not allow them.
    let layer = (strict().handle_access(access)?.handle_access(AccessFs::Refer)?.create()?)
        .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    // The kernel sorts ports in network byte order, and is quicker given them in that order.
    let allow = |places: RangeInclusive<u16>| -> Result<(), Failure> {
        let ports = places.map(u16::from_be).filter(|port| !denied.contains(port));
        let rules = ports.map(|port| Ok::<_, RulesetError>(NetPort::new(port, access)));
        Ok(layer.try_clone()?.add_rules(rules).map(drop)?)
    };
    let middle = u16::MAX / 2;
    let (lower, upper) = wait::both(|| allow(0..=middle), || allow(middle + 1..=u16::MAX));
    lower.and(upper)?;
    Option::from(layer).ok_or_else(|| "the kernel made no layer".into())
}
