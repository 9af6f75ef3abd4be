//! Showing a command as it is typed, running it, and holding it to the expected result.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::Result;
use crate::folder::Folder;

pub(crate) struct Shell<'a> {
    folder: &'a Folder,
    interrupted: Arc<AtomicBool>,
}

/// Turns the signals that would end the tour into a flag, so that it can clean up first.
pub(crate) fn catch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}

pub(crate) fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}

impl<'a> Shell<'a> {
    pub(crate) fn new(folder: &'a Folder, interrupted: Arc<AtomicBool>) -> Self {
        Self { folder, interrupted }
    }

    pub(crate) fn run(&self, line: &str) -> Result {
        self.expect_exit(line, 0)
    }

    pub(crate) fn expect_exit(&self, line: &str, code: i32) -> Result {
        self.execute(line, code, false).map(drop)
    }

    pub(crate) fn expect_text(&self, line: &str, text: &str) -> Result {
        let output = self.execute(line, 0, true)?;
        println!("{}", output.trim_end());
        match output.contains(text) {
            true => Ok(()),
            false => Err(format!("`{line}` did not print {text:?}").into()),
        }
    }

    fn execute(&self, line: &str, code: i32, is_read: bool) -> Result<String> {
        self.proceed()?;
        println!("\n$ {line}");
        // With `exec` we wait for the command itself, which may be undoing its work after Ctrl-C.
        let (redirect, stdout) =
            if is_read { (" 2>&1", Stdio::piped()) } else { ("", Stdio::inherit()) };
        let mut command = self.folder.sh(&format!("exec {line}{redirect}"));
        let output =
            command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::inherit()).output()?;
        self.proceed()?;
        if output.status.code() != Some(code) {
            return Err(
                format!("`{line}` should exit with {code}, and gave {}", output.status).into()
            );
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn proceed(&self) -> Result {
        if self.interrupted.load(Ordering::Relaxed) { Err("interrupted".into()) } else { Ok(()) }
    }
}
