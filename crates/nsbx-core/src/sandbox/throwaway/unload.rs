//! Taking a throwaway job away from its manager, whatever state it is in.

use std::process::{Command, Stdio};
use std::time::Duration;

use camino::Utf8Path;

use super::record::{Folder, ThrowawayRecord};
use crate::base::{Error, ErrorKind, Record, Result, Settings, files, shell, wait};
use crate::live::launchd::NO_SUCH_SERVICE;
use crate::live::systemd::{QUESTION_LIMIT, Unit};
use crate::profile::spec::LiveSpec;
use crate::supervise::{KILL_LIMIT, run_with_limit};

/// Does nothing unless the scratch folder `dir` is a throwaway job's.
pub(in crate::sandbox) fn job_in(dir: &Utf8Path, settings: &Settings) -> Result<()> {
    let folder = Folder(dir.to_owned());
    let Some(record) = ThrowawayRecord::read_if_present(&folder.record())? else { return Ok(()) };
    let (label, definition) = (folder.label(), folder.definition(&record));
    // It has nothing to save, and must end even if its manager cannot be reached.
    let end = || folder.daemon_dir().end_processes(Duration::ZERO).map(drop);
    let until_gone = |ask_to_stop: &dyn Fn() -> Result<bool>| {
        let poll = || {
            let is_gone = ask_to_stop();
            end().and(is_gone).map(|is_gone| is_gone.then_some(()))
        };
        // No manager loads the job by itself after a restart of the machine.
        let is_gone = !record.owner.is_of_this_boot() || wait::until(KILL_LIMIT, poll)?.is_some();
        is_gone.then_some(()).ok_or_else(|| still_loaded(&label, "it does not stop"))
    };
    if record.units.is_none() {
        // With its plist gone, no order that is under way can load it again.
        files::remove(&definition)?;
        let target = format!("{}/{label}", record.live.job.domain_or_usual());
        return until_gone(&|| {
            launchctl(&["bootout", &target], settings)?;
            match launchctl(&["print", &target], settings)? {
                Some(0) => Ok(false),
                Some(NO_SUCH_SERVICE) => Ok(true),
                _ => Err(still_loaded(&label, "launchd cannot be asked")),
            }
        });
    }
    let unit = Unit::named_by(&LiveSpec {
        unit: label.clone(),
        scope: record.scope,
        ..LiveSpec::default()
    })?;
    until_gone(&|| {
        // This fails for a unit that is not loaded, and the state shows whether it worked.
        let _ = unit.systemctl(&["stop", "--no-block", unit.name()], settings);
        let shown = unit.show("ActiveState,Job", settings)?;
        Ok(matches!(shown.get("ActiveState"), "inactive" | "failed") && shown.get("Job").is_empty())
    })?;
    // This fails for a unit that has not failed. Any other is forgotten once it has stopped, so there
    // is no need for a reload, which would load other people's edits too.
    let _ = unit.systemctl(&["reset-failed", unit.name()], settings);
    nsbx_snapshot::remove_tree(format!("{definition}.d").as_ref())?;
    files::remove(&definition)
}

fn launchctl(args: &[&str], settings: &Settings) -> Result<Option<i32>> {
    let program = settings.find_program("launchctl").ok_or_else(|| {
        Error::new(
            ErrorKind::Stop,
            format!("there is no launchctl on PATH, to {}", shell::line(args)),
        )
        .with_hint("correct PATH, and run `nsbx gc`")
    })?;
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(settings.vars()).stdin(Stdio::null());
    Ok(run_with_limit(&mut command, QUESTION_LIMIT)?.code())
}

fn still_loaded(label: &str, why: &str) -> Error {
    Error::new(ErrorKind::Stop, format!("the rehearsal's job {label} may still be loaded: {why}"))
        .with_hint("`nsbx gc` tries again; run it as the same user, and outside any fenced shell")
}
