//! Reading a command's output as it comes, with a limit on each wait.

use std::io::{self, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::base::{Result, wait};
use crate::supervise::detach;

const KEPT_ERRORS: usize = 4096;

/// A running command. Reading fails at the end if the command did. Dropping it ends the command.
pub(crate) struct Piped {
    child: Child,
    patience: Option<Duration>,
    errors: Vec<u8>,
    status: Option<ExitStatus>,
}

impl Piped {
    pub(crate) fn start(
        mut command: Command,
        spawn: impl FnOnce(Command) -> Result<Child>,
        input: Vec<u8>,
        patience: Option<Duration>,
    ) -> Result<Self> {
        let stdin = if input.is_empty() { Stdio::null() } else { Stdio::piped() };
        detach(&mut command).stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = spawn(command)?;
        if let Some(mut stdin) = child.stdin.take() {
            // A command need not read its input, so a failure here says nothing.
            std::thread::spawn(move || stdin.write_all(&input));
        }
        Ok(Self { child, patience, errors: Vec::new(), status: None })
    }

    /// Whether it has ended, and not well.
    pub(crate) fn has_failed(&self) -> bool {
        self.status.is_some_and(|status| !status.success())
    }

    /// Waits until either pipe is ready, takes in any errors, and returns whether output is ready.
    fn poll(&mut self, limit: Option<Duration>) -> io::Result<Option<bool>> {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let Child { stdout, stderr, .. } = &mut self.child;
        let mut pipes = Vec::from_iter(stdout.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        pipes.extend(stderr.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        if pipes.is_empty() || poll(&mut pipes, limit.as_ref())? == 0 {
            return Ok(None);
        }
        let is_ready = |pipe: Option<&PollFd<'_>>| pipe.is_some_and(|it| !it.revents().is_empty());
        let (has_output, has_errors) = (is_ready(pipes.first()), is_ready(pipes.last()));
        if let Some(pipe) = stderr.as_mut().filter(|_| has_errors) {
            let mut chunk = [0; KEPT_ERRORS];
            match pipe.read(&mut chunk)? {
                0 => *stderr = None,
                length => self.errors.extend(&chunk[..length]),
            }
            self.errors.truncate(KEPT_ERRORS);
        }
        Ok(Some(has_output))
    }

    fn finish(&mut self) -> io::Result<()> {
        let exited = wait::until(self.patience.unwrap_or(Duration::MAX), || {
            let status = self.child.try_wait().ok().flatten();
            // This comes second, so that it finds all that a command wrote before it ended.
            let _ = self.poll(Some(Duration::ZERO));
            Ok(status)
        });
        self.status = exited.ok().flatten();
        match (self.status, String::from_utf8_lossy(&self.errors).trim()) {
            (None, _) => Err(io::ErrorKind::TimedOut.into()),
            (Some(status), _) if status.success() => Ok(()),
            (Some(status), "") => Err(io::Error::other(status.to_string())),
            (Some(_), errors) => Err(io::Error::other(errors)),
        }
    }
}

impl Read for Piped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let began = Instant::now();
        while self.child.stdout.is_some() && !buffer.is_empty() {
            // Chatter on standard error earns no more time.
            let left = self
                .patience
                .map(|it| it.checked_sub(began.elapsed()).ok_or(io::ErrorKind::TimedOut));
            let has_output = self.poll(left.transpose()?)?.ok_or(io::ErrorKind::TimedOut)?;
            if let Some(stdout) = self.child.stdout.as_mut().filter(|_| has_output) {
                match stdout.read(buffer)? {
                    0 => self.child.stdout = None,
                    length => return Ok(length),
                }
            }
        }
        if buffer.is_empty() { Ok(0) } else { self.finish().map(|()| 0) }
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        if self.status.is_none() {
            // It has not been waited for, so its id is still its own.
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::IoContext;

    fn output_of(script: &str, patience: u64) -> Result<String, String> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let spawn = |mut command: Command| command.spawn().at("run", "sh".into());
        let patience = Some(Duration::from_secs(patience));
        let piped = Piped::start(command, spawn, b"in".into(), patience).unwrap();
        io::read_to_string(piped).map_err(|error| error.to_string())
    }

    #[test]
    fn output_is_whole_only_if_the_command_succeeds_in_time() {
        let noisy = "head -c 300000 /dev/zero >&2; cat";
        assert_eq!(output_of(noisy, 60), Ok("in".into()));
        assert_eq!(output_of("echo half; echo why >&2; exit 3", 60), Err("why".into()));
        assert_eq!(output_of("exit 3", 60), Err("exit status: 3".into()));
        assert_eq!(output_of("sleep 600", 1), Err("timed out".into()));
        let chatter = "while :; do echo retrying >&2; sleep 0.1; done";
        assert_eq!(output_of(chatter, 1), Err("timed out".into()));
        assert_eq!(output_of("exec >&-; sleep 600", 1), Err("timed out".into()));
    }
}
