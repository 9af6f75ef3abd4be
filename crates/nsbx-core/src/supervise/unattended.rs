//! Running a fenced command with no input and a time limit, and leaving none of it running.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::relay::pump;
use crate::base::{Error, ErrorKind, Reporter, Result, token, wait};
use crate::supervise::{Fence, Process, ProcessTree, TOKEN_VAR, detach};

const KEPT_OUTPUT: usize = 4096;
/// What a command leaves behind has this long to end by itself.
const STRAGGLER_GRACE: Duration = Duration::from_secs(1);

/// How a fenced command with a time limit ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct CommandReport {
    /// Such as "failed (exit status: 1)"; `None` for a success.
    pub failure: Option<String>,
    /// The end of its output.
    pub output: String,
    /// Whether it left processes that were still running a little later. They have been killed.
    pub left_processes: bool,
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

pub(crate) fn run_unattended(
    reporter: &Reporter,
    fence: &Fence,
    mut command: Command,
    limit: Duration,
    on_start: impl FnOnce(&ProcessTree),
) -> Result<CommandReport> {
    let no_pipe = |cause| Error::new(ErrorKind::Io, "cannot make a pipe").caused_by(cause);
    let ((reader, writer), token) = (io::pipe().map_err(no_pipe)?, token::random_hex()?);
    command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(no_pipe)?).stderr(writer);
    let child = fence.spawn(detach(command.env(TOKEN_VAR, &token)))?;
    drop(command);

    let tree = tree_of(child.id(), token);
    on_start(&tree);
    let (start, mut tail) = (Instant::now(), Tail(Vec::new()));
    let status = pump(child, vec![Box::new(reader)], &mut [&mut tail], || {
        reporter.is_cancelled() || start.elapsed() > limit
    })?;
    let is_late = start.elapsed() > limit;
    let is_empty = || Ok(tree.members().is_empty().then_some(()));
    let left_processes = wait::until(STRAGGLER_GRACE, is_empty)?.is_none();
    tree.stop(Duration::ZERO)?;
    reporter.proceed()?;
    let failure = match status.success() {
        _ if is_late => Some(format!("took longer than {limit:?}")),
        true => None,
        false => Some(format!("failed ({status})")),
    };
    let output = String::from_utf8_lossy(&tail.0).into_owned();
    Ok(CommandReport { failure, output, left_processes })
}

/// A quick command has exited already, and what it left is then found without it.
fn tree_of(pid: u32, token: String) -> ProcessTree {
    let leader = Process::find(pid).unwrap_or(Process { pid, started: 0 });
    let mut tree = ProcessTree::with_token(leader, token);
    tree.is_recent = true;
    tree
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_command_left_is_found_although_it_had_exited_before_it_was_looked_at() {
        let (mut command, token) = (Command::new("sh"), token::random_hex().unwrap());
        // It has no token, as macOS shows none for its own programs.
        command.args(["-c", "sleep 600 &"]).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = detach(&mut command).spawn().unwrap();
        child.wait().unwrap();
        let tree = tree_of(child.id(), token);
        let is_sleep = |it: &Process| it.invocation().words == ["sleep", "600"];
        let find = || Ok(tree.members().into_iter().find(is_sleep));
        let sleep = wait::until(Duration::from_secs(30), find).unwrap().unwrap();
        tree.stop(Duration::ZERO).unwrap();
        assert!(!sleep.is_alive());
    }
}
