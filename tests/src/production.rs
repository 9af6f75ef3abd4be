//! The stand-in daemon under the stand-in launchd, with a sandbox to promote.

use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::files;
use nsbx_core::files::Record;
use nsbx_core::supervise::Process;
use nsbx_rails::Validation;
use nsbx_standin::{Launchd, Live, LiveBuilder};
use serde_json::Value;

use crate::processes::Signal;
use crate::workload::Nodes;
use crate::{Outcome, Paused, Quirks, World, Wrapper, processes, repository, standin};

pub const APPROVE: &str = "--i-approve-prod-cutover";

/// A sandbox would get these variables too, and with them the faults that are meant for live.
pub const ONLY_FOR_LIVE: &str = "launch.unset = ['STANDIN_IS_LIVE', 'STANDIN_QUIRKS']\n";

/// The sandbox is called `next`.
pub struct Production {
    // Dropped in this order, so that the job is gone before its folder.
    pub launchd: Launchd,
    pub live: Live,
    pub world: World,
    /// The plist's bytes at the start.
    pub plist: Vec<u8>,
}

impl Production {
    /// With no sandbox yet.
    pub fn bare(
        shape: impl FnOnce(LiveBuilder) -> LiveBuilder,
        prepare: impl FnOnce(&Live),
    ) -> Self {
        let mut world = World::new();
        world.set("NSBX_WATCH_SECS", "0.1");
        let live = world.tiny_live().env(Quirks::VARIABLE, Quirks::of(&world).dir());
        let live = shape(live).lay_out();
        let launchd = world.launchd();
        world.extend_profile(ONLY_FOR_LIVE);
        prepare(&live);
        launchd.bootstrap(&live);
        Self { plist: fs::read(live.plist()).unwrap(), launchd, live, world }
    }

    /// With a candidate that is as good as the stock binary.
    pub fn sound() -> Self {
        Self::bare(|live| live, |_| ()).with(&standin().binary_of_edition("next"))
    }

    /// With a candidate that passes in its sandbox, and has this fault in live.
    pub fn faulty(fault: &str) -> Self {
        Self::bare(|live| live, |_| ()).with(&standin().binary_failing_only_live(&[fault]))
    }

    /// With a sound candidate, and live started by `wrapper` with these quirks.
    pub fn wrapped(
        wrapper: Wrapper,
        quirks: &str,
        shape: impl FnOnce(LiveBuilder) -> LiveBuilder,
    ) -> Self {
        let prepare = |live: &Live| {
            fs::write(live.binary().with_file_name("engram-wrapper"), wrapper.script()).unwrap();
        };
        let prod = Self::bare(shape, prepare);
        if !quirks.is_empty() {
            prod.restart_with(quirks);
        }
        prod.with(&standin().binary_of_edition("next"))
    }

    /// With a sound candidate, and a stock binary that has these quirks in copies from now on.
    pub fn with_quirky_copies(quirks: &str) -> Self {
        let mut prod = Self::bare(|live| live, |_| ());
        let file = prod.world.write("copies/stock", "");
        let folder = file.parent().unwrap();
        prod.world.extend_profile(&format!("launch.env.{} = {folder:?}", Quirks::VARIABLE));
        let prod = prod.with(&standin().binary_of_edition("next"));
        fs::write(file, quirks).unwrap();
        prod
    }

    fn restart_with(&self, quirks: &str) {
        self.kill_live();
        self.quirks().set("stock", quirks);
        self.launchd.bootstrap(&self.live);
    }

    /// Sends SIGKILL to the job's processes, and unloads it.
    pub fn kill_live(&self) {
        let processes = self.processes();
        self.launchd.bootout_with(|| processes.iter().for_each(|p| processes::end(*p)));
    }

    /// The job's main process and its descendants, parents first.
    fn processes(&self) -> Vec<Process> {
        self.launchd.pid().map(processes::family).unwrap_or_default()
    }

    pub fn quirks(&self) -> Quirks {
        Quirks::of(&self.world)
    }

    pub fn nodes(&self) -> Nodes {
        Nodes::of(&self.live)
    }

    /// The edition that answers, or `stock`.
    #[track_caller]
    pub fn edition(&self) -> String {
        self.live.get("/api/edition")["edition"].as_str().unwrap_or("stock").to_owned()
    }

    pub fn edit_plist(&self, from: &str, to: &str) {
        let text = fs::read_to_string(self.live.plist()).unwrap();
        assert!(text.contains(from), "the plist lacks {from}");
        fs::write(self.live.plist(), text.replacen(from, to, 1)).unwrap();
    }

    /// Kills a paused nsbx and its watcher, as a power cut would if it spared live.
    pub fn kill_with_watcher(&self, nsbx: Paused) {
        processes::kill(self.watcher().unwrap());
        nsbx.end_with(&[Signal::KILL]);
    }

    pub fn with(self, candidate: &Utf8Path) -> Self {
        self.world.nsbx(&["create", "next", "--binary", candidate.as_str()]).ok();
        self.record_pass();
        self
    }

    pub fn record_pass(&self) {
        self.world.record_pass("next");
    }

    pub fn promote(&self, flags: &[&str]) -> Outcome {
        self.world.nsbx(&[&["promote", "next", APPROVE], flags].concat())
    }

    pub fn rollback(&self, flags: &[&str]) -> Outcome {
        self.world.nsbx(&[&["rollback", APPROVE], flags].concat())
    }

    /// Writes a node in the sandbox, records a PASS of that, and returns its id.
    pub fn teach(&self) -> String {
        let id = self.world.add_node("next", "from the sandbox");
        self.record_pass();
        id
    }

    /// Which of its steps a `promote` or `rollback` with these arguments gives this title.
    pub fn step_number(&self, args: &[&str], title: &str) -> usize {
        let plan = self.world.json(args);
        let mut steps = plan["plan"]["steps"].as_array().unwrap().iter();
        // Opening the journal is announced before the plan's first step.
        steps.position(|step| step["title"] == title).unwrap() + 2
    }

    /// A promote that is about to begin the step with this title.
    pub fn promote_paused_at(&self, title: &str, flags: &[&str]) -> Paused {
        let number = self.step_number(&[&["promote", "next"], flags].concat(), title);
        let args = [&["promote", "next", APPROVE], flags].concat();
        let paused = Paused::at(&self.world, number, &args).unwrap();
        assert_eq!(paused.step, title);
        paused
    }

    /// The file that live's process runs.
    #[track_caller]
    pub fn running(&self) -> Utf8PathBuf {
        assert!(self.live.is_serving(), "live is down");
        // A quick daemon can answer before the stand-in launchd has noted its pid.
        processes::wait_until("live's pid", || self.launchd.pid().is_some());
        self.processes().last().unwrap().executable().unwrap().path
    }

    #[track_caller]
    pub fn assert_old_version(&self) {
        assert_eq!(self.running(), self.live.binary());
        assert!(fs::read(self.live.plist()).unwrap() == self.plist, "the plist differs");
    }

    pub fn has(&self, id: &str) -> bool {
        self.live.get(&format!("/api/nodes/{id}"))["id"] == id
    }

    pub fn backups(&self) -> Utf8PathBuf {
        self.world.backups()
    }

    /// The folder of the cutover that began last, and its record.
    pub fn last_record(&self) -> (Utf8PathBuf, Value) {
        self.world.last_record().expect("there is no record")
    }

    pub fn watcher(&self) -> Option<u32> {
        self.world.watcher().map(|watcher| watcher.pid)
    }

    pub fn wait_for_watcher(&self) {
        processes::wait_until("the watcher to end", || self.watcher().is_none());
    }
}

impl Drop for Production {
    /// launchd would leave behind a daemon that is deaf, or outside the job's group.
    fn drop(&mut self) {
        self.launchd.clear_faults();
        self.kill_live();
    }
}

impl World {
    pub fn backups(&self) -> Utf8PathBuf {
        self.home().join(".neuron/backups")
    }

    /// The folder of the cutover that began last, and its record.
    pub fn last_record(&self) -> Option<(Utf8PathBuf, Value)> {
        let records = files::entries(&self.backups()).unwrap().into_iter().filter_map(|dir| {
            let record: Value =
                serde_json::from_slice(&fs::read(dir.join("record.json")).ok()?).unwrap();
            Some((dir.join("secrets.json").metadata().ok()?.modified().unwrap(), dir, record))
        });
        records.max_by_key(|(made, ..)| *made).map(|(_, dir, record)| (dir, record))
    }

    /// The last cutover's watcher, while it lives.
    pub fn watcher(&self) -> Option<Process> {
        let bytes = fs::read(self.last_record()?.0.join("watcher.json")).ok()?;
        let ready: Value = serde_json::from_slice(&bytes).unwrap();
        let process: Process = serde_json::from_value(ready["process"]["leader"].clone()).unwrap();
        process.is_alive().then_some(process)
    }

    /// Stores a PASS of the sandbox as it is, without running the rails: they keep the processors
    /// busy for seconds, and have tests of their own.
    pub fn record_pass(&self, name: &str) {
        let sandbox = self.library().open(name).unwrap();
        let sample = repository().join("crates/nsbx-rails/tests/fixtures/validate-1.json");
        let mut pass = Validation::read(&sample).unwrap();
        pass.binary_sha256 = sandbox.binary_sha256().unwrap();
        pass.profile_sha256 = sandbox.profile().digest();
        pass.data_sha256 = Some(nsbx_rails::data_digest(&sandbox).unwrap());
        pass.finished_at = jiff::Timestamp::now();
        pass.write(&sandbox.verdict_path()).unwrap();
    }
}
