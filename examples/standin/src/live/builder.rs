//! Laying out a home folder as an engram user has it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};
use plist::{Dictionary, Value};

use super::Live;
use crate::programs::{copy, make_dir};
use crate::standin::IS_LIVE;
use crate::{LABEL, Scale, Standin, free_port};

const WRAPPER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/engram-wrapper.sh");

/// Options for a [`Live`].
#[derive(Debug)]
#[must_use]
pub struct LiveBuilder {
    standin: Standin,
    home: Utf8PathBuf,
    scale: Scale,
    faults: Vec<String>,
    variables: Dictionary,
    plist_keys: Dictionary,
    binary_plist: bool,
}

impl LiveBuilder {
    pub(super) fn new(standin: &Standin, home: &Utf8Path) -> Self {
        Self {
            standin: standin.clone(),
            home: make_dir(home),
            scale: Scale::SMALL,
            faults: Vec::new(),
            variables: Dictionary::new(),
            plist_keys: Dictionary::new(),
            binary_plist: false,
        }
    }

    /// The size of the store; [`Scale::SMALL`] by default.
    pub fn scale(mut self, scale: Scale) -> Self {
        self.scale = scale;
        self
    }

    /// Faults of the stock binary.
    pub fn faults(mut self, faults: &[&str]) -> Self {
        self.faults = faults.iter().map(ToString::to_string).collect();
        self
    }

    /// Adds a variable to the job.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.to_owned(), value.to_string().into());
        self
    }

    /// Adds or replaces a key of the plist, such as `ExitTimeOut`.
    pub fn plist_key(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.plist_keys.insert(name.to_owned(), value.into());
        self
    }

    /// Writes the plist in the binary format instead of XML.
    pub fn binary_plist(mut self) -> Self {
        self.binary_plist = true;
        self
    }

    /// Writes the files, starts the daemon and waits until it answers.
    pub fn start(self) -> Live {
        let mut live = self.lay_out();
        live.start();
        live
    }

    /// Writes the files and starts nothing.
    pub fn lay_out(self) -> Live {
        let bin = make_dir(&self.home.join(".neuron/bin"));
        let port = free_port();
        let live = Live {
            home: self.home.clone(),
            data_dir: self.home.join(".neuron/engram"),
            plist: make_dir(&self.home.join("Library/LaunchAgents")).join(format!("{LABEL}.plist")),
            binary: bin.join("engram"),
            log: make_dir(&self.home.join(".neuron/logs")).join("engram.log"),
            port,
            key: format!("standin-live-key-{port}"),
            child: None,
        };
        let wrapper = bin.join("engram-wrapper");
        let faults: Vec<_> = self.faults.iter().map(String::as_str).collect();
        copy(&self.standin.binary(&faults), &live.binary);
        copy(WRAPPER.into(), &wrapper);
        self.standin.seed(&live.data_dir, self.scale);
        self.write_plist(&live, &wrapper);
        live
    }

    fn write_plist(self, live: &Live, wrapper: &Utf8Path) {
        let mut variables = Dictionary::from_iter([
            ("ENGRAM_REAL_BIN", live.binary.as_str()),
            ("ENGRAM_DATA_DIR", live.data_dir.as_str()),
            ("ENGRAM_PORT", &live.port.to_string()),
            ("ENGRAM_API_KEY", &live.key),
            (IS_LIVE, live.data_dir.as_str()),
        ]);
        variables.extend(self.variables);
        let mut job = Dictionary::from_iter([
            ("Label", Value::from(LABEL)),
            ("ProgramArguments", vec![Value::from(wrapper.as_str())].into()),
            ("KeepAlive", true.into()),
            ("RunAtLoad", true.into()),
            ("StandardOutPath", live.log.as_str().into()),
            ("StandardErrorPath", live.log.as_str().into()),
            ("EnvironmentVariables", variables.into()),
        ]);
        job.extend(self.plist_keys);

        let (job, path) = (Value::from(job), &live.plist);
        let written =
            if self.binary_plist { job.to_file_binary(path) } else { job.to_file_xml(path) };
        written.unwrap_or_else(|error| panic!("cannot write {path}: {error}"));
        fs::set_permissions(path, Permissions::from_mode(0o644))
            .unwrap_or_else(|error| panic!("cannot set the mode of {path}: {error}"));
    }
}
