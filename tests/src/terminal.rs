//! Running a shell line as a person does, in a terminal of 80 columns.

use std::fs::File;
use std::io::Read;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::World;

pub const COLUMNS: u16 = 80;

/// All that the line shows, from both streams, without colours or a spinner.
pub fn show(world: &World, line: &str) -> String {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
    pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let name = pty::ptsname(&master, Vec::new()).unwrap();
    let screen = rustix::fs::open(name, flags, Mode::empty()).unwrap();
    let size = Winsize { ws_row: 24, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(&screen, size).unwrap();

    let mut shell = world.program("/bin/sh");
    shell.args(["-c", line]).env("TERM", "dumb").current_dir(world.home());
    let mut child = shell.stderr(screen.try_clone().unwrap()).stdout(screen).spawn().unwrap();
    drop(shell);
    let mut shown = Vec::new();
    // A terminal whose other end has closed gives an error in place of the end of a file.
    let _ = File::from(master).read_to_end(&mut shown);
    child.wait().unwrap();
    String::from_utf8_lossy(&shown).replace("\r\n", "\n")
}
