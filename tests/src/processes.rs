//! Looking at processes, and ending them by id.

use nsbx_core::internal::Process;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

pub fn is_alive(pid: u32) -> bool {
    Process::find(pid).is_some()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

/// SIGKILL, and a wait until it has gone.
pub fn kill(pid: u32) {
    signal(pid, Signal::KILL);
    wait_until(&format!("process {pid} to end"), || !is_alive(pid));
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let limit = std::time::Duration::from_secs(60);
    let met = nsbx_core::internal::wait::until(limit, || Ok(holds().then_some(()))).unwrap();
    assert!(met.is_some(), "gave up waiting for {what}");
}
