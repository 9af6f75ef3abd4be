//! What is kept of each run: `logs/run-N.json`, `.stdout` and `.stderr`.

use std::io;
use std::time::Instant;

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use nsbx_snapshot::Digest;
use serde::{Deserialize, Serialize};

use super::tee::Transcript;
use crate::base::{Error, ErrorKind, IoContext, Record, Result, files};
use crate::daemon::{Counts, ERROR_REPLY};
use crate::sandbox::{Sandbox, last_use};
use crate::supervise::FenceReport;

/// One past experiment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunRecord {
    /// Its number within the sandbox, from 1.
    pub id: u64,
    /// The command; for a request, `api`, the method, the path and any body.
    pub command: Vec<String>,
    /// When it began.
    pub started_at: Timestamp,
    /// How long it took, in seconds.
    pub wall_secs: f64,
    /// The daemon's counts before it.
    pub before: Option<Counts>,
    /// The daemon's counts after it.
    pub after: Option<Counts>,
    /// The command's exit status, or 128 plus its signal; for a request, 1 if there is a `failure`.
    pub exit_code: i32,
    /// The status of the reply to a request.
    pub http_status: Option<u16>,
    /// Why a request failed, or why some output was lost.
    #[serde(alias = "error")]
    pub failure: Option<String>,
    /// The binary that the sandbox ran.
    pub binary_sha256: Digest,
    /// What confined the command.
    pub fence: Option<FenceReport>,
}

impl RunRecord {
    /// Whether its `failure` only quotes the daemon's reply, which is in its output too.
    #[doc(hidden)]
    pub fn is_error_reply(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.contains(ERROR_REPLY))
    }
}

impl Record for RunRecord {
    const FORMAT: u32 = 1;
}

pub(crate) fn all(sandbox: &Sandbox) -> Result<Vec<RunRecord>> {
    let read = run_ids(sandbox, "json")?.into_iter().map(|id| find(sandbox, id));
    read.filter(|run| !run.as_ref().is_err_and(|e| e.kind() == ErrorKind::Damaged)).collect()
}

pub(crate) fn find(sandbox: &Sandbox, id: u64) -> Result<RunRecord> {
    RunRecord::read_if_present(&run_file(sandbox, id, "json"))?.ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("{} has no run {id}", sandbox.name()))
            .with_hint(format!("`nsbx runs {}` lists them", sandbox.name()))
    })
}

pub(crate) fn run_file(sandbox: &Sandbox, id: u64, extension: &str) -> Utf8PathBuf {
    sandbox.dir.logs().join(format!("run-{id}.{extension}"))
}

fn run_ids(sandbox: &Sandbox, extension: &str) -> Result<Vec<u64>> {
    let paths = files::entries(&sandbox.dir.logs())?;
    let mut ids: Vec<u64> = (paths.iter().filter(|path| path.extension() == Some(extension)))
        .filter_map(|path| path.file_stem()?.strip_prefix("run-")?.parse().ok())
        .collect();
    ids.sort_unstable();
    Ok(ids)
}

/// A run in progress.
pub(super) struct Recording {
    pub(super) record: RunRecord,
    pub(super) stdout: Transcript,
    pub(super) stderr: Transcript,
    pub(super) started: Instant,
    _in_use: Option<std::fs::File>,
}

impl Recording {
    pub(super) fn begin(sandbox: &Sandbox, command: Vec<String>) -> Result<Self> {
        let create = |path: &Utf8Path| files::private().write(true).create_new(true).open(path);
        let reserve = sandbox.reserve();
        reserve.require(sandbox.dir.path(), 0, "a run")?;
        let _in_use = last_use::note_and_hold(sandbox);
        files::make_dir(&sandbox.dir.logs())?;
        // Runs take no lock, so creating the file is what claims a number.
        let mut id = run_ids(sandbox, "stdout")?.last().copied().unwrap_or(0);
        let stdout = loop {
            id += 1;
            let path = run_file(sandbox, id, "stdout");
            match create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => {
                    break Transcript::new(created.at("create", &path)?, path, reserve.clone());
                }
            }
        };
        let stderr = run_file(sandbox, id, "stderr");
        let record = RunRecord {
            id,
            command,
            before: sandbox.quick_counts().ok(),
            binary_sha256: sandbox.binary_sha256()?,
            started_at: Timestamp::now(),
            wall_secs: 0.0,
            after: None,
            exit_code: 0,
            http_status: None,
            failure: None,
            fence: None,
        };
        Ok(Self {
            record,
            stdout,
            stderr: Transcript::new(create(&stderr).at("create", &stderr)?, stderr, reserve),
            started: Instant::now(),
            _in_use,
        })
    }

    /// Saves the record, and then fails if any output was lost on its way to the caller or the disk.
    pub(super) fn finish(mut self, sandbox: &Sandbox) -> Result<RunRecord> {
        self.record.wall_secs = self.started.elapsed().as_secs_f64();
        self.record.after = sandbox.quick_counts().ok();
        let Self { mut record, stdout, stderr, .. } = self;
        let loss = stdout.first_loss(stderr);
        record.failure = record.failure.or(loss.as_ref().map(Error::describe));
        let saved = record.write_unsynced(&run_file(sandbox, record.id, "json"));
        let Some(cause) = loss.or(saved.err()) else { return Ok(record) };
        let message = format!("run {} ended with exit {}", record.id, record.exit_code);
        let hint = cause.hint().unwrap_or("check where the output goes, then run it again");
        Err(Error::new(ErrorKind::Io, message).with_hint(hint).caused_by(cause))
    }
}
