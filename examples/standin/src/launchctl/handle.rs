//! A test's view of the stand-in launchd.

use std::os::unix::fs::symlink;
use std::process::{Command, Output};
use std::thread;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::process::{Signal, kill_process_group};

use super::domains;
use super::script::{Script, Turn, Verb};
use super::state::State;
use crate::programs::make_dir;
use crate::{LABEL, Live, wait_for};

/// The stand-in launchd of one home folder. Programs reach it by running with that `HOME`, and with
/// its bin folder first on `PATH`.
///
/// Dropping it kills every job, and panics if a forbidden call was made.
#[derive(Debug)]
pub struct Launchd {
    state: State,
    launchctl: Utf8PathBuf,
    domain: String,
}

impl Launchd {
    /// Links `program`, a binary that runs [`main`](super::main), as `launchctl` in `bin_dir`.
    pub fn install(
        home: impl AsRef<Utf8Path>,
        bin_dir: impl AsRef<Utf8Path>,
        program: impl AsRef<Utf8Path>,
    ) -> Self {
        let (program, launchctl) = (program.as_ref(), make_dir(bin_dir.as_ref()).join("launchctl"));
        // There may be such a link already.
        let _ = std::fs::remove_file(&launchctl);
        program
            .canonicalize()
            .and_then(|program| symlink(program, &launchctl))
            .unwrap_or_else(|error| panic!("cannot link {program} as {launchctl}: {error}"));
        let [domain, ..] = domains();
        Self { state: State::new(&make_dir(home.as_ref())), launchctl, domain }
    }

    /// Makes the live job's domain the one of this kind: `gui`, `user` or `system`.
    pub fn choose_domain(&mut self, kind: &str) {
        self.domain =
            domains().into_iter().find(|it| it.starts_with(kind)).expect("no such domain");
    }

    /// The label of each job that is loaded, in any domain.
    pub fn labels(&self) -> Vec<String> {
        let _no_call_meanwhile = self.state.lock();
        let loaded = self.state.jobs().into_iter().filter(|job| job.is_loaded());
        loaded.map(|job| job.label().to_owned()).collect()
    }

    /// The live job's domain, which is `gui/UID` at first.
    pub fn domain(&self) -> String {
        self.domain.clone()
    }

    /// `DOMAIN/LABEL` for the live job.
    pub fn service(&self) -> String {
        format!("{}/{LABEL}", self.domain)
    }

    /// Runs `launchctl`.
    pub fn launchctl(&self, arguments: &[&str]) -> Output {
        let output =
            Command::new(&self.launchctl).env("HOME", &self.state.home).args(arguments).output();
        output.unwrap_or_else(|error| panic!("cannot run {}: {error}", self.launchctl))
    }

    /// Loads a `Live` that is laid out but not started, waits until it answers, and empties the
    /// call log.
    pub fn bootstrap(&self, live: &Live) {
        let output = self.launchctl(&["bootstrap", &self.domain, live.plist().as_str()]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        wait_for("live to answer", || {
            assert!(self.pid().is_some(), "live ended at boot:\n{}", live.log());
            live.is_serving().then_some(())
        });
        self.state.calls.take();
    }

    /// Unloads the live job and waits until it is gone. No call is logged.
    pub fn bootout(&self) {
        self.bootout_with(|| ());
    }

    /// As [`bootout`](Self::bootout), with `meanwhile` run before the job gets its SIGTERM.
    pub fn bootout_with(&self, meanwhile: impl FnOnce()) {
        let delay = self.state.script().bootout_delay;
        self.delay_bootout(Duration::MAX);
        self.state.job(LABEL).ask_to_stop();
        meanwhile();
        self.delay_bootout(delay);
        wait_for("the live job to go", || (!self.is_loaded()).then_some(()));
    }

    /// Whether the live job is loaded, running or not.
    pub fn is_loaded(&self) -> bool {
        let _no_call_meanwhile = self.state.lock();
        self.state.job(LABEL).is_loaded()
    }

    /// The pid of the live job, while it runs.
    pub fn pid(&self) -> Option<u32> {
        let _no_call_meanwhile = self.state.lock();
        self.state.job(LABEL).pid().map(|pid| pid.as_raw_pid().unsigned_abs())
    }

    /// The arguments of each call so far, joined by spaces.
    pub fn calls(&self) -> Vec<String> {
        self.state.calls.read()
    }

    /// Returns the forbidden calls so far, and forgives them.
    pub fn take_forbidden_calls(&self) -> Vec<String> {
        self.state.forbidden_calls.take()
    }

    /// Makes the next `calls` of `verb`, after any already scripted, do nothing and exit with `code`.
    /// A bootout that exits with 36 still stops the job, since that code means "accepted".
    pub fn fail_next(&self, verb: Verb, calls: u32, code: u8) {
        self.edit_script(|script| script.turns.push(Turn { verb, calls, code: Some(code) }));
    }

    /// Lets `calls` of `verb` work as usual ahead of a later [`fail_next`](Self::fail_next).
    pub fn pass_next(&self, verb: Verb, calls: u32) {
        self.edit_script(|script| script.turns.push(Turn { verb, calls, code: None }));
    }

    /// Leaves a job serving for this long after a bootout. It applies to one under way, too.
    pub fn delay_bootout(&self, delay: Duration) {
        self.edit_script(|script| script.bootout_delay = delay);
    }

    /// Makes each later `bootstrap` load the job, and leave its start to a `kickstart`.
    pub fn leave_spawns_pending(&self) {
        self.edit_script(|script| script.spawn_is_pending = true);
    }

    /// Takes `gui/UID` away, as over ssh with no desktop login, or gives it back. Jobs run on.
    pub fn set_domain_unavailable(&self, unavailable: bool) {
        self.edit_script(|script| script.domain_unavailable = unavailable);
    }

    /// Disables or enables the live job. A running job runs on.
    pub fn set_disabled(&self, disabled: bool) {
        self.edit_script(|script| {
            script.disabled = disabled.then(|| LABEL.to_owned()).into_iter().collect()
        });
    }

    /// Undoes every scripted fault.
    pub fn clear_faults(&self) {
        self.edit_script(|script| *script = Script::default());
    }

    fn edit_script(&self, edit: impl FnOnce(&mut Script)) {
        let _no_call_meanwhile = self.state.lock();
        let mut script = self.state.script();
        edit(&mut script);
        self.state.save_script(&script);
    }
}

impl Drop for Launchd {
    fn drop(&mut self) {
        // There are none if the home folder went first, and then the supervisors stop by themselves.
        for job in self.state.jobs() {
            self.clear_faults();
            wait_for("a job to go", || {
                job.ask_to_stop();
                if let Some(pid) = job.pid() {
                    let _ = kill_process_group(pid, Signal::KILL);
                }
                (!job.is_loaded()).then_some(())
            });
        }
        let forbidden = self.take_forbidden_calls();
        assert!(forbidden.is_empty() || thread::panicking(), "forbidden calls: {forbidden:?}");
    }
}
