//! Experiments against a sandbox, each with a record under `logs/`.

mod bounded;
mod record;
mod relay;
mod tee;
mod terminal;
mod unattended;

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

pub use self::bounded::{Finished, run_bounded};
use self::record::Recording;
pub use self::record::RunRecord;
use self::tee::Tee;
pub use self::unattended::Unattended;
pub(crate) use self::unattended::unattended;
use crate::sandbox::notices;
use crate::{Error, ErrorKind, Request, Result, Sandbox, token};

/// Where a command's output goes, besides its record. It reads this process's standard input.
///
/// If a writer fails, the command finds its pipes closed or, on a terminal, is ended. If the record
/// cannot be written, the output goes on. Once the command has ended, either is an error of the
/// kind [`Io`](ErrorKind::Io), except for a writer's [`BrokenPipe`](std::io::ErrorKind::BrokenPipe).
/// Writers are called on the caller's thread, so one that blocks also delays a cancellation.
#[non_exhaustive]
pub enum Streams<'a> {
    /// Standard output, then standard error.
    Pipes(&'a mut dyn Write, &'a mut dyn Write),
    /// The command gets a terminal of its own, relayed to and from this process's, so that a shell
    /// or an editor works. Both of its streams go to the writer.
    Terminal(&'a mut dyn Write),
}

impl Sandbox {
    /// Sends one request and passes the reply to `out`, byte for byte. An error reply, or none, is
    /// in the record's `error`.
    pub fn run_api(&self, request: &Request, out: &mut dyn Write) -> Result<RunRecord> {
        let client = self.client()?.with_timeout(None);
        let words = [Some("api"), Some(request.method()), Some(request.path()), request.body()];
        let mut recording =
            Recording::begin(self, words.into_iter().flatten().map(str::to_owned).collect())?;
        let reply = client.stream(request, &mut Tee(out, &mut recording.stdout));
        let record = &mut recording.record;
        record.http_status = reply.as_ref().ok().map(|reply| reply.status);
        record.failure = match reply {
            Ok(reply) => {
                reply.error.map(|error| crate::client::error_reply(request, &error).to_string())
            }
            Err(error) => Some(error.describe()),
        };
        record.exit_code = record.failure.is_some().into();
        recording.finish(self)
    }

    /// Runs a command inside the fence, with [`Self::exports`] set.
    pub fn run(&self, words: &[impl AsRef<OsStr>], streams: Streams<'_>) -> Result<RunRecord> {
        let (program, args) = split_command(words)?;
        let (launcher, settings) = (self.launcher()?, self.nsbx().settings());
        let (fence, reporter) = (launcher.fence(), self.nsbx().reporter());
        self.client()?;
        if *fence.report() != self.manifest().fence {
            notices::weak_fence(reporter, fence.report());
        }
        let mut command = fence.command(program, settings, &self.layout().slot().home())?;
        command.args(args).envs(self.exports()).current_dir(settings.cwd());

        let shown =
            words.iter().map(|word| token::hide(&word.as_ref().to_string_lossy(), self.key()));
        let mut recording = Recording::begin(self, shown.collect())?;
        let Recording { stdout, stderr, record, started } = &mut recording;
        // The clock starts with the command, not with the fence.
        let spawn = |command: &mut _| {
            fence.spawn(command).inspect(|_| *started = std::time::Instant::now())
        };
        let status = match streams {
            Streams::Pipes(out, err) => relay::through_pipes(
                command,
                spawn,
                [&mut Tee(out, stdout), &mut Tee(err, stderr)],
                reporter,
            ),
            Streams::Terminal(out) => terminal::relay(
                rustix::stdio::stdin(),
                command,
                spawn,
                &mut Tee(out, stdout),
                reporter,
            ),
        }?;
        record.fence = Some(fence.report().clone());
        record.exit_code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        recording.finish(self)
    }
}

pub(crate) fn split_command<T>(words: &[T]) -> Result<(&T, &[T])> {
    words.split_first().ok_or_else(|| {
        Error::new(ErrorKind::Usage, "there is no command to run").with_hint("give one after `--`")
    })
}
