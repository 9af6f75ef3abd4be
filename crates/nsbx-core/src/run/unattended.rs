//! Running a profile's command: no input, a time limit, and nothing left running afterwards.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::relay::pump;
use crate::fence::Fence;
use crate::process::{self, Group, Process, TOKEN_VAR};
use crate::{Error, ErrorKind, Nsbx, Result, token};

const KEPT_OUTPUT: usize = 4096;

/// How such a command ended.
#[derive(Debug)]
pub struct Unattended {
    /// Such as "failed (exit status: 1)"; `None` for a success.
    pub failure: Option<String>,
    /// The end of its output.
    pub output: String,
}

struct Tail(Vec<u8>);

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT_OUTPUT));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn unattended(
    nsbx: &Nsbx,
    fence: &Fence,
    mut command: Command,
    limit: Duration,
) -> Result<Unattended> {
    let no_pipe = |cause| Error::new(ErrorKind::Io, "cannot make a pipe").caused_by(cause);
    let ((reader, writer), token) = (io::pipe().map_err(no_pipe)?, token::fresh()?);
    command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(no_pipe)?).stderr(writer);
    let child = fence.spawn(process::detach(command.env(TOKEN_VAR, &token)))?;
    drop(command);

    let group = Process::find(child.id()).map(|leader| Group::new(leader, token));
    let (start, mut tail) = (Instant::now(), Tail(Vec::new()));
    let status = pump(child, vec![Box::new(reader)], &mut [&mut tail], || {
        nsbx.reporter().is_cancelled() || start.elapsed() > limit
    })?;
    let is_late = start.elapsed() > limit;
    group.map(|group| group.stop(Duration::ZERO)).transpose()?;
    nsbx.reporter().proceed()?;
    let failure = match status.success() {
        _ if is_late => Some(format!("took longer than {limit:?}")),
        true => None,
        false => Some(format!("failed ({status})")),
    };
    Ok(Unattended { failure, output: String::from_utf8_lossy(&tail.0).into_owned() })
}
