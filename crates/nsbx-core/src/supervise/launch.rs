//! Starting a daemon inside a fence, in a session of its own.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use camino::{Utf8Path, Utf8PathBuf};

use super::gate::Gate;
use super::limits::{self, Limit};
use super::process::not_allowed_to_look;
use crate::base::{Error, ErrorKind, IoContext, Result, paths, token, wait};
use crate::supervise::{Account, Daemon, Fence, Process, ProcessTree, TOKEN_VAR, detach};

/// How to start a daemon. It inherits no variable, has no input, and must stay in the foreground.
#[must_use]
pub struct Launch {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: Option<Utf8PathBuf>,
    log: File,
    limits: Vec<Limit>,
    stop_signal: Option<i32>,
    account: Option<Account>,
    own_folder: Option<Utf8PathBuf>,
}

impl Launch {
    /// Runs `program`, with its standard output and standard error going to `log`.
    pub fn new(program: impl AsRef<OsStr>, log: File) -> Self {
        let (args, env, dir, limits, stop_signal, account, own_folder) = Default::default();
        let program = program.as_ref().into();
        Self { program, args, env, dir, log, limits, stop_signal, account, own_folder }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds variables.
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Sets the folder that it starts in, which is otherwise the caller's.
    pub fn current_dir(self, dir: impl Into<Utf8PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Sets the number of the signal with which [`ProcessTree::stop`] asks it to stop.
    pub fn stop_signal(self, signal: i32) -> Self {
        Self { stop_signal: Some(signal), ..self }
    }

    pub(crate) fn limits(self, limits: Vec<Limit>) -> Self {
        Self { limits, ..self }
    }

    pub(crate) fn account(self, account: Option<Account>) -> Self {
        Self { account, ..self }
    }

    /// Names a folder in which only this daemon works or holds files open. That marks what it leaves
    /// behind at its death, even if that shows no [`TOKEN_VAR`], as macOS's own programs do not.
    pub fn own_folder(self, folder: impl AsRef<Utf8Path>) -> Self {
        Self { own_folder: Some(paths::resolve(folder.as_ref())), ..self }
    }

    /// Starts it, and does not wait for it to be ready.
    pub fn start(self, fence: &Fence) -> Result<Daemon> {
        self.start_after(fence, |_| Ok(()))
    }

    /// As [`Self::start`], but the program runs only once `record` has succeeded. A caller that
    /// stores the tree there can be killed at any moment without leaving an unknown daemon behind.
    pub fn start_after(
        self,
        fence: &Fence,
        record: impl FnOnce(&ProcessTree) -> Result<()>,
    ) -> Result<Daemon> {
        let token = token::random_hex()?;
        let mut command = self.command(fence, &token)?;
        let mut gate = Gate::before(detach(&mut command)).at("start", "the daemon".into())?;
        let admit = || {
            let Some(pid) = gate.arrival() else { return Ok(None) };
            let tree = self.tree(pid, token)?;
            record(&tree)?;
            gate.open();
            Ok::<_, Error>(Some(tree))
        };
        match wait::both(move || fence.spawn(&mut command), admit) {
            (Ok(child), Ok(Some(tree))) => Ok(Daemon::watching(child, tree)),
            (Err(error), Ok(Some(tree))) => {
                // The status says as much, if the log cannot.
                let _ = writeln!(&self.log, "nsbx: {}", error.describe());
                Ok(Daemon::unable_to_run(tree))
            }
            (Err(error), admitted) => admitted.and(Err(error)),
            (Ok(mut child), admitted) => {
                // The child has exited, so this does not block.
                let _ = child.wait();
                admitted?;
                Err(Error::new(ErrorKind::Boot, "the daemon's process ended before it began")
                    .with_hint("try --no-fence, to see whether the fence is the cause"))
            }
        }
    }

    /// Makes this very process the daemon, once it is fenced and `record` has succeeded.
    pub(crate) fn exec_after(
        self,
        fence: &Fence,
        record: impl FnOnce(&ProcessTree) -> Result<()> + Send,
    ) -> Result<Infallible> {
        let token = token::random_hex()?;
        let (mut command, tree) =
            (self.command(fence, &token)?, self.tree(std::process::id(), token)?);
        fence.enter(|| {
            record(&tree)?;
            fence.start_entered(&mut command, |command| Err(command.exec()))
        })?
    }

    fn command(&self, fence: &Fence, token: &str) -> Result<Command> {
        let log = || self.log.try_clone().at("open", "the log".into());
        let mut command = fence.bare_command(&self.program);
        command.args(&self.args).envs(self.env.iter().cloned()).env(TOKEN_VAR, token);
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?);
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        limits::apply(&mut command, &self.limits);
        self.account.iter().for_each(|account| account.apply(&mut command));
        Ok(command)
    }

    /// A process that cannot be looked at could never be stopped, so it is not let run.
    fn tree(&self, pid: u32, token: String) -> Result<ProcessTree> {
        let leader = Process::find(pid).ok_or_else(|| not_allowed_to_look(pid))?;
        let mut tree = ProcessTree::with_token(leader, token);
        (tree.stop_signal, tree.own_folder) = (self.stop_signal, self.own_folder.clone());
        Ok(tree)
    }
}
