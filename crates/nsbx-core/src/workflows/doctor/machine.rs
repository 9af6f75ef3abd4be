//! Checks of the disk, the fence, the tools and the state root.

use camino::Utf8Path;
use rustix::fs::Access;

use super::{Finding, Severity};
use crate::base::{IoContext, Result, Settings, StateRoot, paths};
use crate::live::{Live, Reserve};
use crate::profile::Profile;
use crate::profile::spec::Manager;
use crate::sandbox::{Entry, Scratch, State, Status, create, registry};
use crate::supervise::FenceReport;

/// A validation adds this many forks to a sandbox's copies of the store.
const VALIDATION_COPIES: u64 = 3;

pub(super) fn storage(
    state_root: &StateRoot,
    live: Option<&Live>,
    profile: Option<&Profile>,
) -> Result<Vec<Finding>> {
    let root = state_root.path();
    live.iter().try_for_each(|live| live.protected.refuse_folder("the state root", root))?;
    let existing = paths::nearest_existing(root);
    existing.read_dir().at("keep sandboxes in", existing)?;
    rustix::fs::access(existing.as_std_path(), Access::WRITE_OK).at("write in", existing)?;
    let remark = if existing == root { "" } else { ", which the first sandbox makes" };
    let mut findings = vec![Finding::ok("state root", format!("{root}{remark}"))];

    let free = nsbx_snapshot::free_space(existing)?;
    let Some(store) = live.map(|live| &live.data_dir).filter(|dir| dir.is_dir()) else {
        findings.push(Finding::ok("disk", format!("{} free", megabytes(free))));
        return Ok(findings);
    };
    let can_reflink = nsbx_snapshot::can_reflink(store, existing);
    let answer = match can_reflink {
        true => "yes: a clone shares the store's blocks",
        false => "no: a clone is a full copy, unless NSBX_ROOT shares APFS, XFS or btrfs with live",
    };
    findings.push(Finding::ok("reflink", answer));
    let rules = profile.map(Profile::copy_rules).transpose()?.unwrap_or_default();
    findings.push(match nsbx_snapshot::copy_size(store, root, &rules) {
        Ok(size) => {
            let about =
                format!("{} free, and the store takes {}", megabytes(free), megabytes(size));
            let lack = lack_of_room(&Reserve::new(state_root, store), root, size, can_reflink);
            lack.unwrap_or_else(|| Finding::ok("disk", about))
        }
        Err(error) => Finding::of_error("disk", &error.into()),
    });
    Ok(findings)
}

fn lack_of_room(
    reserve: &Reserve,
    root: &Utf8Path,
    store: u64,
    can_reflink: bool,
) -> Option<Finding> {
    let needs = match can_reflink {
        true => [(0, "a sandbox"), (1, "a clone that is rewritten")],
        false => [
            (create::COPIES, "a sandbox"),
            (create::COPIES + VALIDATION_COPIES, "a sandbox with `validate`"),
        ],
    };
    needs.into_iter().zip([Severity::Problem, Severity::Warning]).find_map(
        |((copies, purpose), severity)| {
            let refusal = reserve.require(root, store.saturating_mul(copies), purpose).err()?;
            Some(Finding { severity, ..Finding::of_error("disk", &refusal) })
        },
    )
}

fn megabytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

pub(super) fn fence(report: &FenceReport, profile: Option<&Profile>) -> Finding {
    let about = report.to_string();
    if report.is_complete() {
        Finding::ok("fence", about)
    } else if profile.is_some_and(|profile| profile.spec().fence.required) {
        Finding::problem("fence", about)
            .with_hint("remove the cause, or set `fence.required = false` in the profile")
    } else {
        Finding::warning("fence", about)
            .with_hint("the guards still hold, but a script that names live itself could reach it")
    }
}

pub(super) fn tools(settings: &Settings, profile: Option<&Profile>) -> Vec<Finding> {
    let tools = settings.tools();
    let look_for = |program: &str, needed_by: &str| match tools.find(program) {
        Some(path) => Finding::ok(program, path),
        None => Finding::warning(program, format!("not on PATH; {needed_by} needs it"))
            .with_hint("install it, or correct PATH"),
    };
    let mut findings = vec![look_for("git", "`dev` or --branch")];
    let Some(profile) = profile else { return findings };
    findings.extend(match profile.spec().live.manager {
        Manager::Launchd => Some(look_for("launchctl", "`promote`")),
        Manager::Systemd => Some(look_for("systemctl", "`promote`")),
        Manager::None => None,
    });

    let recipe = &profile.spec().build;
    if let Some(program) = recipe.command.first() {
        // A program with a slash may be in the source tree, which is not known yet.
        findings.extend((!program.contains('/')).then(|| look_for(program, "`build`")));
    } else if recipe.entry.is_some() {
        findings.push(look_for(recipe.cc.as_deref().unwrap_or("cc"), "`build`"));
        findings.extend(compiler(settings, profile));
    }
    findings
}

fn compiler(settings: &Settings, profile: &Profile) -> Option<Finding> {
    let (recipe, tools) = (&profile.spec().build, settings.tools());
    let name = recipe.compiler.as_deref()?;
    let repo = profile.repository(settings).ok().flatten();
    let in_repo = repo.zip(recipe.compiler_path.as_ref()).map(|(repo, path)| repo.join(path));
    let found = in_repo.and_then(|path| tools.find(path.as_str())).or_else(|| tools.find(name));
    Some(match (found, &recipe.compiler_path) {
        (Some(path), _) => Finding::ok(name, path),
        (None, Some(path)) => Finding::ok(name, format!("to come from each source tree's {path}")),
        (None, None) => Finding::warning(name, "not on PATH; `build` needs it")
            .with_hint("install it, or set `build.compiler_path` in the profile"),
    })
}

pub(super) fn sandboxes(root: &StateRoot) -> Vec<Finding> {
    // A root that cannot be listed has a finding of its own.
    let sandboxes = registry::list(root).into_iter().flatten().filter_map(sandbox);
    let leftovers = Scratch::abandoned(root).into_iter().flatten().map(|(dir, _lock)| {
        Finding::warning(
            "leftover",
            format!("a killed command has left {dir}, and whatever runs there"),
        )
        .with_hint("`nsbx gc` removes it")
    });
    sandboxes.chain(leftovers).collect()
}

fn sandbox(entry: Entry) -> Option<Finding> {
    let status = match entry {
        Entry::Sandbox(sandbox) => sandbox.status(),
        Entry::Other { error, .. } => Err(error),
    };
    let finding = match status {
        Err(error) => Finding::of_error("sandbox", &error),
        Ok(Status { name, state: State::Crashed, .. }) => {
            Finding::warning("sandbox", format!("{name} has crashed"))
                .with_hint(format!("see `nsbx logs {name}`; `nsbx up {name}` starts it"))
        }
        Ok(Status { name, paused: true, .. }) => Finding::warning(
            "sandbox",
            format!("{name} is paused, because the disk is nearly full"),
        )
        .with_hint("it goes on once you free some space"),
        Ok(Status { name, exposed, .. }) => {
            let address = exposed.first()?;
            Finding::warning("sandbox", format!("{name} listens on {address}, beyond loopback"))
                .with_hint(format!("`nsbx doctor {name}` looks for a line that stops it"))
        }
    };
    Some(Finding { severity: Severity::Warning, ..finding })
}
