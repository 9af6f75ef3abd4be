//! Giving a command a terminal of its own, so that it can be both interactive and recorded.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::process::{Child, Command, ExitStatus};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::stdin;
use rustix::termios::{self, OptionalActions, Termios};

use super::relay::pump;
use crate::event::Reporter;
use crate::{Error, ErrorKind, Result, process};

/// Passes every key on untouched, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter(usual: Termios) -> io::Result<Self> {
        let mut raw = usual.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only once the terminal has gone.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Goes on taking output after its sink has failed, since a command whose terminal is not read
/// blocks, and may not even be able to exit.
struct Screen<'a> {
    sink: &'a mut dyn Write,
    is_lost: &'a Cell<bool>,
}

impl Write for Screen<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_lost.set(self.is_lost.get() || self.sink.write_all(bytes).is_err());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

pub(super) fn relay(
    mut command: Command,
    spawn: impl FnOnce(&mut Command) -> Result<Child>,
    sink: &mut dyn Write,
    reporter: &Reporter,
) -> Result<ExitStatus> {
    let failed = |cause: io::Error| {
        Error::new(ErrorKind::Io, "cannot give the command a terminal")
            .caused_by(cause)
            .with_hint("redirect its input or output to run it without one")
    };
    let (master, usual) = attach(&mut command).map_err(failed)?;
    let (screen, mut keys) =
        (master.try_clone().map_err(failed)?, master.try_clone().map_err(failed)?);
    let child = spawn(process::detach_onto_terminal(&mut command))?;
    // Our own copies of the child's end would keep the terminal open after it has exited.
    drop(command);

    let _raw = RawMode::enter(usual).map_err(failed)?;
    std::thread::spawn(move || io::copy(&mut io::stdin(), &mut keys));
    let is_lost = &Cell::new(false);
    pump(child, vec![Box::new(screen)], &mut [&mut Screen { sink, is_lost }], || {
        follow_size(&master);
        reporter.is_cancelled() || is_lost.get()
    })
}

/// Connects the command to a new terminal that is set up like ours.
fn attach(command: &mut Command) -> io::Result<(File, Termios)> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let end = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    let usual = termios::tcgetattr(stdin())?;
    termios::tcsetattr(&end, OptionalActions::Now, &usual)?;
    command.stdin(end.try_clone()?).stdout(end.try_clone()?).stderr(end);
    let master = File::from(master);
    follow_size(&master);
    Ok((master, usual))
}

/// The kernel tells the child only when the size really changes.
fn follow_size(master: &File) {
    let _ = termios::tcgetwinsize(stdin()).and_then(|size| termios::tcsetwinsize(master, size));
}
