//! What the manager starts as a throwaway job: nsbx, which enters the fence and becomes the daemon.

use std::convert::Infallible;
use std::io::Write;
use std::time::Instant;

use super::record::{BINARY_VAR, FOLDER_VAR, Folder, ThrowawayRecord};
use crate::base::{Error, ErrorKind, Record, Result, StateRoot, files};
use crate::daemon::Address;
use crate::sandbox::command_line;
use crate::supervise::ProcessTree;

/// launchd marks a job's processes with this, and a cutover looks for it.
const LAUNCHD_MARK: &str = "XPC_SERVICE_NAME";

/// Returns only if it fails, and then the cause is in the daemon's log too.
pub(crate) fn become_daemon(root: &StateRoot) -> Result<Infallible> {
    let (began, settings) = (Instant::now(), root.settings());
    let required = |name| {
        settings.path_var(name)?.ok_or_else(|| {
            Error::new(ErrorKind::Usage, format!("{name} is not set"))
                .with_hint("`nsbx promote NAME --rehearse` runs this command itself")
        })
    };
    let (folder, binary) = (Folder(required(FOLDER_VAR)?), required(BINARY_VAR)?);
    let (record, dir) = (ThrowawayRecord::read(&folder.record())?, folder.daemon_dir());
    // The manager may restart the job before whoever clears up has unloaded it.
    if !record.owner.is_running() {
        return Err(Error::cancelled());
    }
    let launch = || {
        let mut settings = settings.clone();
        settings.fence = record.is_fenced;
        let isolation = record.isolation(&StateRoot::new(settings), &folder)?;
        isolation.reserve.require(dir.path(), 0, "a running daemon")?;
        let address = Address::new(&isolation.profile, &dir.data(), record.port, &record.key);
        let address = address.with(record.places.clone(), record.link.clone());
        let (launch, fence) =
            command_line::of(&isolation, &dir, &binary, &address, dir.open_log()?.0)?;
        let mark = root.settings().var(LAUNCHD_MARK)?.map(|label| (LAUNCHD_MARK, label));
        launch.envs(mark).exec_after(&fence, |tree: &ProcessTree| {
            dir.update(|daemon| daemon.tree = Some(tree.clone()))?;
            files::write_atomically(
                &folder.delay(),
                began.elapsed().as_millis().to_string().as_bytes(),
            )
        })
    };
    launch().inspect_err(|error| {
        let _ = dir.open_log().map(|(mut log, _)| writeln!(log, "nsbx: {}", error.describe()));
    })
}
