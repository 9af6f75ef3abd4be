//! Discovery and cutovers under a real systemd.

use std::fs;

use camino::Utf8PathBuf;
use nsbx_tests::processes::{self, Signal};
use nsbx_tests::workload::{Change, Workload};
use nsbx_tests::{
    APPROVE, Outcome, Paused, Run, Systemd, World, Wrapper, etcd, on_path, repository, standin,
};

use crate::rehearsal::{REHEARSE, kill_at_steps, leaving_nothing};

const PROMOTE: [&str; 3] = ["promote", "next", APPROVE];

/// Real etcd, but on live's store it is killed two seconds after each start.
const DYING_ETCD: &str = r#"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    pid_t etcd = getpid();
    if (!strcmp(getenv("ETCD_DATA_DIR"), LIVE) && fork() == 0) {
        sleep(2);
        return getppid() == etcd ? kill(etcd, SIGKILL) : 0;
    }
    return execv(ETCD, argv);
}
"#;

/// Real etcd as a user unit. Fields are dropped in order.
struct Etcd {
    systemd: Systemd,
    world: World,
    url: String,
    port: u16,
    data: Utf8PathBuf,
}

impl Etcd {
    fn start() -> Self {
        let mut world = World::new();
        world.set("NSBX_WATCH_SECS", "0.5");
        let systemd = Systemd::start(&mut world);
        let (data, port) = (world.dir().join("live/data"), nsbx_standin::free_port());
        let variables = etcd::env(&data, port).into_iter().map(|(k, v)| format!("{k}=\"{v}\"\n"));
        let file = world.write("live/etcd.env", variables.collect::<String>());
        let unit = format!(
            "[Service]\nEnvironmentFile={file}\nExecStart={} --name \"${{NAME}}\"\n\
             Environment=NAME=default\nRestart=always\nStandardOutput=null\n",
            on_path("etcd")
        );
        systemd.write("etcd.service", &unit);
        systemd.systemctl(&["start", "etcd"]).ok();
        let url = format!("http://127.0.0.1:{port}");
        etcd::wait_until_ready(&url);
        etcd::fill(&url, 200);
        world.use_profile(&format!(
            "extends = {:?}\n[live]\nscope = 'user'\nbackups = 'backups'\ninstall_dir = '50% ${{off}}'",
            repository().join("examples/profiles/etcd.toml")
        ));
        Self { systemd, world, url, port, data }
    }

    /// Runs `cutover` under a write load, and requires every acknowledged write to be there after.
    fn losing_no_write(&self, cutover: impl FnOnce() -> Outcome) -> Outcome {
        let workload = Workload::start(etcd::Keys(self.port), &[Change::Insert], 1);
        let outcome = cutover();
        workload.finish().assert_served_by(&etcd::Keys(self.port));
        outcome
    }

    fn drop_in(&self) -> Utf8PathBuf {
        self.systemd.units().join("etcd.service.d/zz-nsbx.conf")
    }
}

#[test]
#[ignore = "needs root, systemd and etcd"]
fn etcd_is_promoted_and_rolled_back_under_load() {
    let live = Etcd::start();
    live.world.nsbx(&["create", "next"]).ok();
    live.world.nsbx(&["validate", "next"]).ok();
    live.losing_no_write(|| live.world.nsbx(&PROMOTE)).ok().says("skipped");
    assert!(live.systemd.running("etcd").starts_with(live.world.dir().join("50% ${off}")));
    assert!(fs::read_to_string(live.drop_in()).unwrap().ends_with(" --name \"${NAME}\"\n"));

    live.losing_no_write(|| live.world.nsbx(&["rollback", APPROVE])).ok();
    assert_eq!(live.systemd.running("etcd"), on_path("etcd").canonicalize_utf8().unwrap());
    assert!(!live.drop_in().exists());
}

#[test]
#[ignore = "needs root, systemd and etcd"]
fn a_cutover_of_etcd_is_rehearsed_and_no_unit_is_left_even_after_a_kill() {
    let live = Etcd::start();
    live.world.nsbx(&["create", "next"]).ok();
    live.world.record_pass("next");
    let process = || live.systemd.systemctl(&["show", "-p", "MainPID", "etcd"]).ok().stdout;
    let before = process();
    let is_as_before = || {
        live.systemd.systemctl(&["list-units", "--all"]).ok().never_says("nsbx-rehearsal");
        assert_eq!(process(), before);
    };
    let rehearsed = leaving_nothing(&live.world, || live.world.nsbx(&REHEARSE));
    rehearsed.ok().says("downtime to expect");
    is_as_before();
    let killed_at = kill_at_steps(&live.world, 3, is_as_before);
    assert!(killed_at.len() > 6, "{killed_at:?}");
}

#[test]
#[ignore = "needs root, systemd and etcd"]
fn a_rehearsal_runs_no_command_meant_for_all_units_and_loads_no_edit_of_lives() {
    let live = Etcd::start();
    let mark = live.world.dir().join("mark");
    live.systemd
        .write("service.d/all.conf", &format!("[Service]\nExecStopPost=/bin/touch {mark}\n"));
    live.world.nsbx(&["create", "next"]).ok();
    live.world.record_pass("next");
    leaving_nothing(&live.world, || live.world.nsbx(&REHEARSE)).ok().says("ExecStopPost=");
    assert!(!mark.exists());

    let unit = live.systemd.units().join("etcd.service");
    let edited = leaving_nothing(&live.world, || {
        let paused = Paused::at(&live.world, "starting the throwaway job", &REHEARSE).unwrap();
        fs::write(&unit, fs::read_to_string(&unit).unwrap() + "KillSignal=SIGKILL\n").unwrap();
        paused.resume()
    });
    edited.exits(5).says("edited meanwhile");
    live.systemd.systemctl(&["show", "-p", "KillSignal", "etcd"]).ok().says("KillSignal=15");
}

#[test]
#[ignore = "needs root, systemd and etcd"]
fn an_etcd_that_keeps_dying_is_rolled_back_under_load() {
    let mut live = Etcd::start();
    let (source, candidate) =
        (live.world.write("dying.c", DYING_ETCD), live.world.dir().join("dying"));
    let defines = [format!("-DETCD={:?}", on_path("etcd")), format!("-DLIVE={:?}", live.data)];
    live.world.program("cc").args(defines).arg(source).arg("-o").arg(&candidate).run().ok();
    live.world.nsbx(&["create", "next", "--binary", candidate.as_str()]).ok();
    live.world.record_pass("next");
    live.world.set("NSBX_WATCH_SECS", "3");
    live.losing_no_write(|| live.world.nsbx(&PROMOTE)).exits(5).says("died");
    assert_eq!(live.systemd.running("etcd"), on_path("etcd").canonicalize_utf8().unwrap());
    assert!(!live.drop_in().exists());
}

#[test]
#[ignore = "needs root and systemd"]
fn a_unit_with_a_wrapper_is_discovered_switched_and_recovered() {
    let mut world = World::new();
    let systemd = Systemd::start(&mut world);
    let live = world.live().lay_out();
    let (wrapper, file) =
        (live.binary().with_file_name("engram-wrapper"), world.dir().join("vars"));
    let unit = format!(
        "[Service]\nExecStart={wrapper}\nRestart=always\nTimeoutStopSec=75\nEnvironmentFile=-{file}\n\
         Environment=ENGRAM_REAL_BIN={} ENGRAM_DATA_DIR=%h/.neuron/engram ENGRAM_PORT={}\n\
         Environment=ENGRAM_API_KEY={} \"ODD=a \\\"b\\\" $c\" BOTH=unit\nStandardOutput=null\n",
        live.binary(),
        live.port(),
        live.key()
    );
    fs::write(&file, "BOTH=file\n").unwrap();
    systemd.write("engram.service", &unit);
    systemd.systemctl(&["start", "engram"]).ok();
    processes::wait_until("live", || live.is_serving());
    world.set("NSBX_WATCH_SECS", "0.1");
    world.extend_profile("[live]\nmanager = 'systemd'\nunit = 'engram'\ninstall_dir = '\"5%\" $x'");

    let job = world.discover_live().job;
    assert_eq!((&*job.env["ODD"], &*job.env["BOTH"]), ("a \"b\" $c", "file"));
    let units = systemd.units();
    assert_eq!(
        job.files,
        [units.join("engram.service"), file.clone(), units.join("engram.service.d")]
    );
    assert_eq!(job.stop_grace.unwrap().as_secs(), 75);

    world.nsbx(&["create", "next", "--binary", standin().binary_of_edition("next").as_str()]).ok();
    world.record_pass("next");
    fs::write(&file, format!("ENGRAM_REAL_BIN={}\n", live.binary())).unwrap();
    world.nsbx(&PROMOTE).exits(3).says("would win over a drop-in");
    fs::remove_file(&file).unwrap();
    world.nsbx(&PROMOTE).exits(3).says("is not the job that is running");
    fs::write(&file, "BOTH=file\n").unwrap();

    let last = format!("[Service]\nEnvironment=ENGRAM_REAL_BIN={}\n", live.binary());
    systemd.write("engram.service.d/zzz.conf", &last);
    world.nsbx(&PROMOTE).exits(5).says("something overrides").says("never stopped");
    systemd.write("engram.service.d/zzz.conf", "[Service]\n");

    let paused = Paused::at(&world, 9, &PROMOTE).unwrap();
    assert_eq!(paused.step, "starting live");
    paused.end_with(&[Signal::KILL]);
    processes::wait_until("the watcher", || !world.nsbx(&["list"]).mentions("warning"));
    assert_eq!(systemd.running("engram"), live.binary());

    let backup = world.json(&PROMOTE)["plan"]["backup"].take();
    assert!(systemd.running("engram").starts_with(world.dir().join("\"5%\" $x")));
    let script = format!("{}/rollback.txt", backup.as_str().unwrap());
    world.program("sh").arg(script).run().ok();
    processes::wait_until("live", || live.is_serving());
    assert_eq!(systemd.running("engram"), live.binary());
}

#[test]
#[ignore = "needs root and systemd"]
fn a_unit_that_would_not_stop_cleanly_stay_down_or_start_again_is_refused() {
    let mut world = World::new();
    let (systemd, live) = (Systemd::start(&mut world), world.live().lay_out());
    let unit = format!(
        "[Service]\nExecStart={}\nStandardOutput=null\nEnvironment=ENGRAM_REAL_BIN={} ENGRAM_DATA_DIR={} \
         ENGRAM_PORT={} ENGRAM_API_KEY={}\n",
        world.script("wrapper", Wrapper::Loose.script()),
        live.binary(),
        live.data_dir(),
        live.port(),
        live.key()
    );
    systemd.write("engram.service", &unit);
    systemd.systemctl(&["start", "engram"]).ok();
    processes::wait_until("live", || live.is_serving());
    world.extend_profile("live = { manager = 'systemd', unit = 'engram' }");
    world.nsbx(&["create", "next"]).ok();
    world.record_pass("next");
    for (line, reason) in
        [("KillMode=mixed", "kills its daemon unsaved"), ("ExecStartPre=/gone", "/gone is missing")]
    {
        systemd.write("engram.service.d/a.conf", &format!("[Service]\n{line}\n"));
        world.nsbx(&PROMOTE).exits(3).says(reason);
    }
    systemd.write("engram.service.d/a.conf", "[Service]\nExecStartPre=-/gone\n");
    world.nsbx(&["promote", "next"]).ok();
    systemd.write("keeper.target", "[Unit]\nUpholds=engram.service\n");
    systemd.systemctl(&["start", "keeper.target"]).ok();
    world.nsbx(&PROMOTE).exits(3).says("keeper.target");
}

#[test]
#[ignore = "needs root, systemd, etcd and Landlock ABI 9"]
fn the_fence_keeps_a_command_from_the_manager_and_the_unit() {
    let live = Etcd::start();
    assert_eq!(live.world.json(&["up", "a"])["fence"]["manager"], "enforced");
    let unit = live.systemd.units().join("etcd.service");
    let harms = [
        "systemctl --user stop etcd".to_owned(),
        format!("echo >> '{unit}'"),
        format!("mkdir '{unit}.d'"),
    ];
    for harm in &harms {
        live.world.nsbx(&["run", "a", "sh", "-c", &format!("! {harm}")]).ok();
    }
    assert_eq!(etcd::count(&live.url), Some(200));
    for harm in &harms {
        live.world.nsbx(&["--no-fence", "run", "a", "sh", "-c", harm]).ok();
    }
    assert_eq!(etcd::count(&live.url), None);
}
