//! Running git.

use std::ffi::OsStr;

use camino::{Utf8Path, Utf8PathBuf};

use crate::Tools;
use crate::error::{Error, IoContext, Result};
use crate::record::shell_line;
use crate::tools::UNTRANSLATED;

/// Makes git, ssh and credential helpers fail where they would have asked.
const NO_PROMPTS: [(&str, &str); 6] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", "false"),
    ("GIT_EDITOR", "false"),
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
    ("GCM_INTERACTIVE", "never"),
];

impl Tools {
    /// Runs git in `dir` and returns its stdout, untrimmed.
    ///
    /// It never prompts, and an inherited `GIT_DIR`, `GIT_WORK_TREE` or `GIT_INDEX_FILE` has no effect.
    #[doc(hidden)]
    pub fn git(
        &self,
        dir: &Utf8Path,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String> {
        self.git_with_env(dir, &args.into_iter().collect::<Vec<_>>(), &[])
    }

    /// As [`Self::git`], for a command whose words will be read by a program.
    #[doc(hidden)]
    pub fn git_untranslated(&self, dir: &Utf8Path, args: &[&str]) -> Result<String> {
        self.git_with_env(dir, args, &[UNTRANSLATED])
    }

    /// The top folder of the work tree that holds `dir`.
    #[doc(hidden)]
    pub fn repository(&self, dir: &Utf8Path) -> Result<Utf8PathBuf> {
        self.git_location(dir, "--show-toplevel")
    }

    /// The folder that `git rev-parse` prints for `option`.
    pub(crate) fn git_location(&self, dir: &Utf8Path, option: &str) -> Result<Utf8PathBuf> {
        let no_repository = Error::NoRepository { path: dir.to_owned() };
        if !dir.is_dir() {
            return Err(no_repository);
        }
        match self.git_with_env(dir, &["rev-parse", option], &[("LC_ALL", "C")]) {
            Ok(line) => Ok(line.strip_suffix('\n').unwrap_or(&line).into()),
            Err(Error::Git { stderr, .. })
                if stderr.contains("not a git repository")
                    || stderr.contains("must be run in a work tree") =>
            {
                Err(no_repository)
            }
            Err(other) => Err(other),
        }
    }

    pub(crate) fn git_with_env<S: AsRef<OsStr>>(
        &self,
        dir: &Utf8Path,
        args: &[S],
        env: &[(&str, &str)],
    ) -> Result<String> {
        let git = self.command(&self.require("git", dir)?, args, dir, &[&NO_PROMPTS, env].concat());
        let output = git.stdout_capture().stderr_capture().run().cannot("run git in", dir)?;
        if !output.status.success() {
            let args: Vec<_> = args.iter().map(|arg| arg.as_ref().to_string_lossy()).collect();
            let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
            return Err(Error::Git { command: format!("git {}", shell_line(&args)), stderr });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
