//! Holding a child between fork and exec, until its parent has put it on record.

#![allow(unsafe_code, reason = "std has no safe way to act between fork and exec")]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{getpid, getppid};

const OPEN: u8 = 1;
const SHUT: u8 = 0;

/// The child cannot wait for the pipe to close, since any other child of that moment holds it too.
const BETWEEN_LOOKS: Duration = Duration::from_micros(500);

/// The parent's side. Unless it is opened, the child ends without having run its program.
pub(super) struct Gate {
    arrivals: PipeReader,
    orders: PipeWriter,
}

impl Gate {
    /// Starting `command` then blocks until the gate is opened or dropped.
    pub(super) fn before(command: &mut Command) -> io::Result<Self> {
        let ((arrivals, arrival), (order, orders)) = (io::pipe()?, io::pipe()?);
        rustix::io::ioctl_fionbio(&order, true)?;
        let parent = Some(getpid());
        let wait = move || {
            rustix::io::write(&arrival, &std::process::id().to_ne_bytes())?;
            let mut given = [SHUT];
            while matches!(rustix::io::read(&order, &mut given), Err(Errno::AGAIN | Errno::INTR))
                && getppid() == parent
            {
                std::thread::sleep(BETWEEN_LOOKS);
            }
            if given == [OPEN] {
                return Ok(());
            }
            // SAFETY: this runs none of the parent's code. An error would have nobody to go to.
            unsafe { libc::_exit(1) }
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(wait) };
        Ok(Self { arrivals, orders })
    }

    /// The child's id once it waits, or `None` once the command is dropped without that.
    pub(super) fn arrival(&mut self) -> Option<u32> {
        let mut id = [0; 4];
        self.arrivals.read_exact(&mut id).ok().map(|()| u32::from_ne_bytes(id))
    }

    pub(super) fn open(mut self) {
        // The write fails only if the child has died, which its status shows.
        let _ = self.orders.write_all(&[OPEN]);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // The child reads only the first order.
        let _ = self.orders.write_all(&[SHUT]);
    }
}
