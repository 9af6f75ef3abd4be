//! Live's job, from an XML or binary property list.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

use super::{Job, not_given, variable_or};
use crate::base::{Error, ErrorKind, Result, Settings, excerpt, files};
use crate::profile::spec::LiveSpec;
use crate::supervise::Limit;

/// The exit code of `launchctl print` that alone proves a job to be gone.
pub const NO_SUCH_SERVICE: i32 = 113;

const LARGEST_PLIST: u64 = 1 << 20;

/// Apple leaves the default undocumented; this is what launchd has been measured to allow.
const DEFAULT_EXIT_TIMEOUT_SECS: u32 = 5;
/// macOS 26 has been measured to wait no longer, whatever the plist asks for.
const LONGEST_EXIT_TIMEOUT_SECS: u32 = 60;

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
    #[serde(default)]
    soft_resource_limits: BTreeMap<String, plist::Value>,
    #[serde(default)]
    hard_resource_limits: BTreeMap<String, plist::Value>,
}

/// The plist that the profile, or its overriding variable, names. It must exist.
pub fn plist_path(spec: &LiveSpec, settings: &Settings) -> Result<Utf8PathBuf> {
    let path = (settings.path_var(&spec.override_vars.plist)?.or_else(|| spec.plist.clone()))
        .ok_or_else(|| not_given("plist", "`live.plist`"))?;
    if path.exists() {
        return Ok(path);
    }
    let by_variable = variable_or(&spec.override_vars.plist);
    Err(Error::new(ErrorKind::Live, format!("there is no live job at {path}")).with_hint(format!(
        "set {by_variable}`live.plist` in the profile; for another daemon, start with `nsbx init`"
    )))
}

/// Reads the job that a plist defines.
pub(crate) fn read(path: &Utf8Path) -> Result<Job> {
    let unreadable = || {
        Error::new(ErrorKind::Live, format!("cannot read live's plist {path}"))
            .with_hint("check it with `plutil -lint`")
    };
    let bytes =
        files::read_small(path, LARGEST_PLIST).map_err(|cause| unreadable().caused_by(cause))?;
    let plist: Plist =
        plist::from_bytes(&bytes).map_err(|_| unreadable().caused_by(explain(&bytes)))?;

    let mut words = plist.program_arguments.into_iter();
    let first_word = words.next().map(Utf8PathBuf::from);
    let grace = match plist.exit_time_out.unwrap_or(DEFAULT_EXIT_TIMEOUT_SECS) {
        // This asks launchd to wait for ever.
        0 => LONGEST_EXIT_TIMEOUT_SECS,
        seconds => seconds.min(LONGEST_EXIT_TIMEOUT_SECS),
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
        limits: Limit::all(|_, name| {
            let tables = [&plist.soft_resource_limits, &plist.hard_resource_limits];
            tables.map(|limits| limits.get(name)?.as_unsigned_integer())
        }),
        ..Job::default()
    })
}

/// The plist crate's errors print internal names and hide their fields, so this parses their text.
fn explain(bytes: &[u8]) -> String {
    let Err(malformed) = plist::Value::from_reader(Cursor::new(bytes)) else {
        return format!("it is not a launchd job: {}", wrong_value(bytes));
    };
    let shown = malformed.to_string();
    let offset = shown.rsplit_once("(offset ").and_then(|(_, n)| n.strip_suffix(')')?.parse().ok());
    let place = match offset {
        Some(offset) if bytes.starts_with(b"bplist") => format!(" at byte {offset}"),
        Some(offset) => format!(" at line {}", excerpt::line_number(bytes, offset)),
        None if malformed.is_eof() || shown == "UnexpectedEndOfEventStream" => {
            ": it ends too soon".into()
        }
        None => String::new(),
    };
    format!("it is not a valid property list{place}")
}

/// The parser does not say which key it stumbled on, so each is tried alone.
fn wrong_value(bytes: &[u8]) -> String {
    let Ok(keys) = plist::from_bytes::<plist::Dictionary>(bytes) else {
        return "it holds no dictionary".into();
    };
    let is_wrong = |(key, value): &(String, plist::Value)| {
        let alone = [("Label".to_owned(), "".into()), (key.clone(), value.clone())];
        plist::from_value::<Plist>(&plist::Dictionary::from_iter(alone).into()).is_err()
    };
    let Some((key, _)) = keys.into_iter().find(is_wrong) else { return "it has no `Label`".into() };
    let wanted = match key.as_str() {
        "ExitTimeOut" => "an <integer> that is not negative",
        "ProgramArguments" => "an <array> of strings",
        "Label" | "Program" | "WorkingDirectory" => "a <string>",
        _ => "a <dict>",
    };
    format!("`{key}` must be {wanted}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_than_a_minute_to_stop_is_believed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (asked, believed) in [(20, 20), (60, 60), (300, 60), (0, 60)] {
            let keys = format!(
                "<key>Label</key><string>a</string><key>ExitTimeOut</key><integer>{asked}</integer>"
            );
            std::fs::write(&file, format!("<plist><dict>{keys}</dict></plist>")).unwrap();
            let job = read(file.path().try_into().unwrap()).unwrap();
            assert_eq!(job.stop_grace, Some(Duration::from_secs(believed)));
        }
    }

    #[test]
    fn a_plist_that_cannot_be_used_is_explained_in_words() {
        let folder = tempfile::tempdir().unwrap();
        let path = Utf8PathBuf::try_from(folder.path().join("job.plist")).unwrap();
        for (text, explanation) in [
            ("<plist><dict>\n<key>Label</key>\n<strng>a</strng>", "valid property list at line 3"),
            ("<plist><dict>\n<key>Label</key>", "valid property list: it ends too soon"),
            ("", "valid property list at line 1"),
            ("<plist><dict></dict></plist>", "launchd job: it has no `Label`"),
            (
                "<plist><dict><key>ExitTimeOut</key><string>20</string></dict></plist>",
                "launchd job: `ExitTimeOut` must be an <integer> that is not negative",
            ),
            (
                "<plist><dict><key>ProgramArguments</key><string>a</string></dict></plist>",
                "launchd job: `ProgramArguments` must be an <array> of strings",
            ),
            ("<plist><array></array></plist>", "launchd job: it holds no dictionary"),
        ] {
            std::fs::write(&path, text).unwrap();
            let expected = format!("cannot read live's plist {path}: it is not a {explanation}");
            assert_eq!(read(&path).err().unwrap().describe(), expected);
        }
    }
}
