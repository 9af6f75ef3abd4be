//! The daemons that random cutovers are tried on. Each has the editions `stock` and `next`, and
//! a sandbox `next` with a PASS.

use std::fs;

use nsbx_standin::Scale;

use crate::workload::{Items, Nodes};
use crate::{Production, Quirks, Systemd, World, Wrapper, etcd, on_path, processes, repository};

/// Between the two slow stops, so that the manager kills a daemon in the middle of the slower.
const GRACE_SECS: u32 = 2;

pub trait Subject {
    type Items: Items;

    fn start(wrapper: Wrapper) -> Self;
    fn world(&self) -> &World;
    fn items(&self) -> Self::Items;
    /// The edition that serves.
    fn edition(&self) -> String;
    /// Sends SIGKILL to all of the job, starts it, and waits until it answers.
    fn crash_and_restart(&self);
}

fn set_limits(world: &mut World) {
    world.set("NSBX_BOOT_TIMEOUT_SECS", 10);
    world.set("NSBX_WATCH_SECS", 1);
}

/// The stand-in daemon under the stand-in launchd.
pub struct Standin(Production);

impl Subject for Standin {
    type Items = Nodes;

    fn start(wrapper: Wrapper) -> Self {
        let mut prod = Production::wrapped(wrapper, "", |live| {
            let live = live.scale(Scale::SMALL).env("STANDIN_CHECKPOINT_EVERY", 25);
            live.plist_key("ExitTimeOut", GRACE_SECS)
        });
        set_limits(&mut prod.world);
        Self(prod)
    }

    fn world(&self) -> &World {
        &self.0.world
    }

    fn items(&self) -> Nodes {
        self.0.nodes()
    }

    fn edition(&self) -> String {
        self.0.edition()
    }

    fn crash_and_restart(&self) {
        self.0.kill_live();
        self.0.launchd.bootstrap(&self.0.live);
    }
}

/// Gives real etcd the stand-in's quirks. Each process keeps the lock, so any that is left over
/// shows as an overlap.
const QUIRKY_ETCD: &str = r#"#!/bin/sh
[ -n "$STANDIN_QUIRKS" ] || exec @ETCD@
exec 9>>"$STANDIN_QUIRKS/running"
flock -n 9 || echo "@EDITION@ started beside another daemon" >>"$STANDIN_QUIRKS/overlaps"
echo @EDITION@ >"$STANDIN_QUIRKS/started"
quirk() { awk -F= -v name="$1" '$1 == name { ms = $2; exit } END { print ms / 1000 }' "$STANDIN_QUIRKS/@EDITION@"; }
boot=$(quirk boot_ms) save=$(quirk save_ms) crash=$(quirk crash_ms) deaf=$(quirk deaf)
stop() { sleep "$save"; kill $child; wait; exit; }
if [ "$deaf" = 0 ]; then trap stop TERM; else trap '' TERM; fi
sleep "$boot" &
child=$!
wait $child
[ "$crash" = 0 ] && limit= || limit="timeout --foreground -s KILL $crash"
$limit @ETCD@ &
child=$!
wait $child
"#;

/// Real etcd under a real systemd. Fields are dropped in order.
pub struct Etcd {
    systemd: Systemd,
    world: World,
    port: u16,
}

impl Etcd {
    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn kill(&self) {
        let shown = self.systemd.systemctl(&["show", "--value", "-p", "MainPID", "etcd"]).ok();
        let main = shown.stdout.trim().parse().unwrap();
        let family = if main == 0 { Vec::new() } else { processes::family(main) };
        family.into_iter().for_each(processes::end);
        self.systemd.systemctl(&["kill", "--signal=KILL", "etcd"]);
        self.systemd.systemctl(&["stop", "etcd"]).ok();
    }
}

impl Subject for Etcd {
    type Items = etcd::Keys;

    fn start(wrapper: Wrapper) -> Self {
        let mut world = World::new();
        set_limits(&mut world);
        let (systemd, quirks, port) =
            (Systemd::start(&mut world), Quirks::of(&world), nsbx_standin::free_port());
        let [stock, next] = ["stock", "next"].map(|edition| {
            quirks.set(edition, "");
            let text = QUIRKY_ETCD.replace("@ETCD@", on_path("etcd").as_str());
            world.script(&format!("live/{edition}"), &text.replace("@EDITION@", edition))
        });
        let mut variables = etcd::env(&world.dir().join("live/data"), port);
        variables.extend([
            ("ENGRAM_REAL_BIN", stock.into()),
            (Quirks::VARIABLE, quirks.dir().to_string()),
        ]);
        let variables: String =
            variables.iter().map(|(k, v)| format!("Environment=\"{k}={v}\"\n")).collect();
        // With `process`, systemd lets go of a daemon whose wrapper has ended, as launchd does.
        let kill_mode = if wrapper == Wrapper::Detaching { "process" } else { "control-group" };
        systemd.write(
            "etcd.service",
            &format!(
                "[Service]\nExecStart={}\nRestart=always\nRestartSec=5\nKillMode={kill_mode}\n\
             TimeoutStopSec={GRACE_SECS}\nStandardOutput=null\n{variables}",
                world.script("live/wrapper", wrapper.script()),
            ),
        );
        world.use_profile(&format!(
            "extends = {:?}\nlaunch.unset = ['STANDIN_QUIRKS']\n[live]\nscope = 'user'\n\
             binary_var = 'ENGRAM_REAL_BIN'\nbackups = '~/.neuron/backups'\ninstall_dir = 'installed'",
            repository().join("examples/profiles/etcd.toml")
        ));
        let live = Self { systemd, world, port };
        live.crash_and_restart();
        etcd::fill(&live.url(), 600);
        live.world.nsbx(&["create", "next", "--binary", next.as_str()]).ok();
        live.world.nsbx(&["down", "next"]).ok();
        live.world.record_pass("next");
        live
    }

    fn world(&self) -> &World {
        &self.world
    }

    fn items(&self) -> etcd::Keys {
        etcd::Keys(self.port)
    }

    fn edition(&self) -> String {
        fs::read_to_string(Quirks::of(&self.world).dir().join("started")).unwrap().trim().into()
    }

    fn crash_and_restart(&self) {
        self.kill();
        self.systemd.systemctl(&["reset-failed", "etcd"]);
        self.systemd.systemctl(&["start", "etcd"]).ok();
        etcd::wait_until_ready(&self.url());
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
