//! Live's job, from an XML or binary property list.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Cursor;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

use super::{Job, given, or_variable, unknown};
use crate::profile::spec::LiveSpec;
use crate::{Error, ErrorKind, Result, Settings, files};

const LARGEST_PLIST: u64 = 1 << 20;

/// Apple leaves the default undocumented; this is what launchd has been measured to allow.
const DEFAULT_EXIT_TIMEOUT_SECS: u32 = 5;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Plist {
    label: String,
    program: Option<Utf8PathBuf>,
    #[serde(default)]
    program_arguments: Vec<String>,
    #[serde(default)]
    environment_variables: BTreeMap<String, plist::Value>,
    working_directory: Option<Utf8PathBuf>,
    exit_time_out: Option<u32>,
}

/// The plist that the profile, or its overriding variable, names. It must exist.
pub fn plist_path(spec: &LiveSpec, settings: &Settings) -> Result<Utf8PathBuf> {
    let path = (settings.path_var(&spec.override_vars.plist)?.or_else(|| given(&spec.plist)))
        .ok_or_else(|| unknown("plist", "`live.plist`"))?;
    if path.exists() {
        return Ok(path);
    }
    let by_variable = or_variable(&spec.override_vars.plist);
    Err(Error::new(ErrorKind::Live, format!("there is no live job at {path}")).with_hint(format!(
        "set {by_variable}`live.plist` in the profile; for another daemon, start with `nsbx init`"
    )))
}

/// Reads the job that a plist defines.
pub fn read(path: &Utf8Path) -> Result<Job> {
    let broken = || {
        Error::new(ErrorKind::Live, format!("cannot read live's plist {path}"))
            .with_hint("check it with `plutil -lint`")
    };
    let bytes = File::open(path)
        .and_then(|file| files::read_up_to(file, LARGEST_PLIST))
        .map_err(|cause| broken().caused_by(cause))?;
    let plist: Plist =
        plist::from_reader(Cursor::new(bytes)).map_err(|cause| broken().caused_by(cause))?;

    let mut words = plist.program_arguments.into_iter();
    let first_word = words.next().map(Utf8PathBuf::from);
    let grace = match plist.exit_time_out.unwrap_or(DEFAULT_EXIT_TIMEOUT_SECS) {
        // launchd reads 0 as "wait for ever".
        0 => u32::MAX,
        seconds => seconds,
    };
    Ok(Job {
        label: Some(plist.label),
        files: vec![path.to_owned()],
        program: plist.program.or(first_word),
        args: words.collect(),
        // launchd ignores a value that is not a string.
        env: (plist.environment_variables.into_iter())
            .filter_map(|(name, value)| Some((name, value.into_string()?)))
            .collect(),
        working_dir: plist.working_directory,
        stop_grace: Some(Duration::from_secs(grace.into())),
        manager_sockets: Vec::new(),
    })
}
