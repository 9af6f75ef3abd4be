//! What live holds is protected without being listed, and a strict copy keeps to its sandbox.

use std::fs;

use nsbx_standin::free_port;
use nsbx_tests::{Notes, Outcome, PYTHON, World, processes};

const STRICT: &str = "fence.strict = true\n";

fn python(world: &World, sandbox: &str, script: &str) -> Outcome {
    world.nsbx(&["run", sandbox, "--", PYTHON, "-c", &format!("import socket; {script}")])
}

fn assert_nothing_was_made(world: &World) {
    assert_eq!(world.json(&["list"]), serde_json::json!([]));
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn what_live_holds_is_denied_to_commands_and_remembered_while_it_is_down() {
    let (mut world, admin) = (World::new(), free_port());
    let sockets = tempfile::tempdir().unwrap();
    let socket = format!("{}/live.sock", sockets.path().display());
    let config = format!(r#"{{"hold": "run/audit", "socket": "{socket}", "admin_port": {admin}}}"#);
    world.write("live/notes.json", config);
    let mut live = Notes::new(&world, "live", &["--config", "notes.json"]);
    world.use_profile(&live.profile(&format!(
        "{STRICT}launch.args = ['--data-dir', '{{data}}', '--port', '{{port}}']"
    )));
    live.start(&world);
    world.nsbx(&["create", "a"]).ok().never_says("warning");
    world.nsbx(&["doctor", "-v"]).ok().says("run/audit").says(&socket).says(&admin.to_string());

    let write = format!("open('{}/run/audit', 'a')", live.dir);
    let connect = format!("socket.socket(socket.AF_UNIX).connect('{socket}')");
    let call = format!("socket.create_connection(('127.0.0.1', {admin}))");
    for script in [&write, &connect, &call] {
        python(&world, "a", script).exits(1).says("Permission denied");
        world
            .nsbx(&["--no-fence", "run", "a", PYTHON, "-c", &format!("import socket; {script}")])
            .ok();
    }
    live.stop();
    let bind = format!("socket.create_server(('127.0.0.1', {admin}))");
    for script in [&write, &bind, &format!("import os; os.remove('{socket}')")] {
        python(&world, "a", script).exits(1).says("Permission denied");
    }
    world.nsbx(&["create", "b", "--port", &admin.to_string()]).exits(3);
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn an_abstract_socket_of_lives_is_denied_too() {
    let mut world = World::new();
    let name = format!("nsbx-test-{}", world.dir().file_name().unwrap());
    let mut live = Notes::new(&world, "live", &["--socket", &format!("@{name}")]);
    world.use_profile(&live.profile("launch.args = ['--data-dir', '{data}', '--port', '{port}']"));
    live.start(&world);
    world.nsbx(&["create", "a"]).ok();
    python(&world, "a", &format!("socket.socket(socket.AF_UNIX).connect('\\0{name}')"))
        .exits(1)
        .says("not permitted");
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn a_denial_names_the_path_or_port_and_the_line_that_allows_it() {
    let (mut world, admin) = (World::new(), free_port());
    let spare = world.write("spare/.keep", "").with_file_name("pid");
    let live = Notes::new(&world, "live", &[]);
    let profile = |extra_args: &str, lines: &str| {
        live.profile(&format!(
            "{lines}\nlaunch.args = ['--data-dir', '{{data}}', '--port', '{{port}}', {extra_args}]"
        ))
    };

    let pid_file = format!("'--pid-file', '{spare}'");
    world.use_profile(&profile(&pid_file, STRICT));
    let line = format!("fence.allow_write = [{:?}]", spare.parent().unwrap());
    world.nsbx(&["create", "a"]).exits(1).says(&format!("the fence denied {spare}")).says(&line);
    assert!(!spare.exists());
    world.use_profile(&profile(&pid_file, &format!("{STRICT}{line}")));
    world.nsbx(&["create", "a"]).ok();
    assert_eq!(fs::read_to_string(&spare).unwrap(), world.pid("a").to_string());

    let second_port = format!("'--admin-port', '{admin}'");
    world.use_profile(&profile(&second_port, STRICT));
    let line = format!("fence.allow_bind = [{admin}]");
    world.nsbx(&["create", "b"]).exits(1).says(&line);
    world.use_profile(&profile(&second_port, &format!("{STRICT}{line}")));
    world.nsbx(&["create", "b"]).ok();

    // A profile from before `fence.strict` keeps working.
    world.use_profile(&profile(&pid_file, ""));
    world.nsbx(&["create", "c"]).ok().says("set `fence.strict = true`");
    world.use_profile(&profile(&pid_file, "fence.strict = false"));
    world.nsbx(&["create", "d"]).ok().never_says("fence.strict");
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn no_exception_opens_what_live_holds() {
    let (mut world, admin) = (World::new(), free_port().to_string());
    let mut live = Notes::new(&world, "live", &["--hold", "run/audit", "--admin-port", &admin]);
    live.start(&world);
    let (dir, port) = (live.dir.clone(), admin.as_str());
    for (args, cause) in [
        (["--hold", &format!("{dir}/run/audit")], "is live's"),
        (["--admin-port", port], "is live's"),
    ] {
        world.use_profile(&live.profile(&format!(
            "{STRICT}fence.allow_write = ['{dir}']\nfence.allow_bind = [{admin}]\n\
             launch.args = ['--data-dir', '{{data}}', '--port', '{{port}}', '{}', '{}']",
            args[0], args[1]
        )));
        world.nsbx(&["create", "a"]).exits(1).says("Permission denied").says(cause);
    }
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn a_copy_never_takes_lives_second_port() {
    let (mut world, admin) = (World::new(), free_port().to_string());
    let mut live = Notes::new(&world, "live", &["--admin-port", &admin]);
    world.use_profile(&live.profile(STRICT));
    // Live has never been seen, so only the strict fence stands in the way.
    world.nsbx(&["create", "a"]).exits(1).says(&format!("port {admin}"));

    live.start(&world);
    world.nsbx(&["create", "a"]).ok();
    live.stop();
    world.use_profile(&live.profile(""));
    world.nsbx(&["create", "b"]).ok();
    assert_eq!(world.api("b", &["/"])["options"]["admin_port"], 0);
    live.start(&world);
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn a_copy_that_a_config_file_leads_to_lives_store_is_refused() {
    let mut world = World::new();
    world.write("live/notes.json", format!(r#"{{"data_dir": "{}/live/store"}}"#, world.dir()));
    let mut live = Notes::new(&world, "live", &["--config", "notes.json"]);
    live.start(&world);
    for (lines, flags, how) in [
        (STRICT, &[][..], "tried to use"),
        ("", &[], "tried to use"),
        ("", &["--no-fence"], "has open"),
    ] {
        world.use_profile(&live.profile(lines));
        let notes = format!("{how} {}/store/notes", live.dir);
        world.nsbx(&[flags, &["create", "a"]].concat()).exits(3).says(&notes);
        assert_nothing_was_made(&world);
    }
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn one_fence_covers_every_live_that_the_state_root_knows() {
    let mut world = World::new();
    let [mut first, mut second] = ["first", "second"].map(|name| Notes::new(&world, name, &[]));
    for (live, name) in [(&mut first, "a"), (&mut second, "b")] {
        live.start(&world);
        world.use_profile(&live.profile(STRICT));
        world.nsbx(&["create", name]).ok();
    }
    let harms = |live: &Notes| {
        let [log, notes] =
            ["log", "store/notes"].map(|file| format!("open('{}/{file}', 'a')", live.dir));
        [log, notes, format!("socket.create_connection(('127.0.0.1', {}))", live.port)]
    };
    for script in harms(&second) {
        python(&world, "a", &script).exits(1).says("Permission denied");
    }
    world.nsbx(&["destroy", "a"]).ok();
    for script in harms(&first) {
        python(&world, "b", &script).exits(1).says("Permission denied");
    }
    assert_eq!(world.api("b", &["/"])["count"], 2);
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn lives_port_cannot_be_taken_with_multipath_tcp() {
    let mut world = World::new();
    let live = Notes::new(&world, "live", &[]);
    world.use_profile(&live.profile(STRICT));
    world.nsbx(&["create", "a"]).ok();
    let listen =
        format!("s = socket.socket(proto=262); s.bind(('127.0.0.1', {})); s.listen()", live.port);
    python(&world, "a", &listen).exits(1).says("Protocol not supported");
}

#[test]
#[ignore = "needs Landlock ABI 9 and python3"]
fn a_key_goes_only_to_a_port_that_live_holds() {
    let mut world = World::new();
    let [mut live, mut stranger] = ["live", "stranger"].map(|name| Notes::new(&world, name, &[]));
    live.env.push(("KEY".into(), "lives-own-secret".into()));
    let profile = live.profile(&format!("{STRICT}live.key_var = 'KEY'\napi.auth = 'bearer'"));
    let log = |daemon: &Notes| fs::read_to_string(daemon.dir.join("log")).unwrap();
    stranger.start(&world);
    world.use_profile(
        &profile.replace(&format!("port = {}", live.port), &format!("port = {}", stranger.port)),
    );
    world.nsbx(&["doctor"]).says("does not seem to be live's");
    live.start(&world);
    world.nsbx(&["doctor"]).exits(1).says(&format!("it holds [{}]", live.port));
    world.nsbx(&["create", "a"]);
    assert!(log(&stranger).contains("request with None") && !log(&stranger).contains("secret"));

    world.use_profile(&profile);
    world.nsbx(&["doctor"]).ok();
    assert!(log(&live).contains("request with Bearer lives-own-secret"));
}

#[test]
#[ignore = "needs Landlock ABI 3"]
fn a_daemon_that_cannot_be_looked_at_is_not_taken_for_dead() {
    use landlock::{AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr};

    let (world, _live) = World::with_live();
    world.nsbx(&["create", "a"]).ok();
    let pid = world.pid("a");
    for readable_in_proc in [None, Some("/proc/sys".into())] {
        let blind = || {
            let tops = fs::read_dir("/").unwrap().map(|entry| entry.unwrap().path());
            let open =
                tops.filter(|top| top.is_dir() && !top.ends_with("proc")).chain(readable_in_proc);
            let access = AccessFs::ReadFile | AccessFs::Refer;
            let rules = open.map(|dir| {
                Ok::<_, landlock::RulesetError>(PathBeneath::new(PathFd::new(dir).unwrap(), access))
            });
            let layer = Ruleset::default().handle_access(access).unwrap().create().unwrap();
            layer.add_rules(rules).unwrap().restrict_self().unwrap();
            for command in ["status", "down", "up", "reset", "destroy"] {
                world
                    .nsbx(&[command, "a"])
                    .exits(1)
                    .says(&format!("not allowed to look at process {pid}"));
            }
        };
        std::thread::scope(|scope| scope.spawn(blind).join().unwrap());
    }
    assert!(processes::is_alive(pid) && world.pid("a") == pid);
}
