//! A copy is launched as live's manager would launch it, and `init` believes the running process.

use nsbx_standin::free_port;
use nsbx_tests::{Notes, PYTHON, Systemd, World};
use serde_json::json;

#[test]
#[ignore = "needs python3"]
fn an_app_behind_env_and_an_interpreter_runs_with_its_modules_limits_and_relative_paths() {
    let mut world = World::new();
    world.write("live/notes.json", r#"{"from_config": true}"#);
    let live = Notes::new(&world, "live", &["--config=notes.json"]);
    world.use_profile(&live.profile("fence.strict = true"));
    let limits =
        "<key>SoftResourceLimits</key><dict><key>NumberOfFiles</key><integer>321</integer></dict>";
    live.write_plist(&["/usr/bin/env", "MODE=fast", "PATH=/usr/bin", "python3"], limits);

    world.nsbx(&["doctor", "-v"]).ok().says("app/app.py");
    world.nsbx(&["create", "a"]).ok();
    let seen = world.api("a", &["/"]);
    assert_eq!(seen["options"]["data_dir"], json!(world.sandbox_dir("a").join("data")));
    assert_eq!(
        [
            &seen["options"]["from_config"],
            &seen["greeting"],
            &seen["env"]["MODE"],
            &seen["open_files"][0]
        ],
        [&json!(true), &json!("hello"), &json!("fast"), &json!(321)]
    );

    let app = std::fs::read_to_string(live.dir.join("app/app.py")).unwrap();
    let changed = world.script("next.py", &app.replace(": GREETING", ": GREETING.upper()"));
    world.nsbx(&["build", "a", "--binary", changed.as_str()]).ok();
    assert_eq!(world.api("a", &["/"])["greeting"], "HELLO");
}

#[test]
#[ignore = "needs python3"]
fn doctor_tells_when_live_runs_another_job_than_the_one_on_disk() {
    let mut world = World::new();
    let mut live = Notes::new(&world, "live", &[]);
    live.env.push(("MODE".into(), "old".into()));
    world.use_profile(&live.profile("fence.strict = true"));
    live.start(&world);
    world.nsbx(&["doctor"]).ok().never_says("differs");

    live.env[0].1 = "new".into();
    live.args.push("--ignore-sigterm".into());
    let plist = std::fs::File::open(live.write_plist(&[PYTHON], "")).unwrap();
    plist.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(5)).unwrap();
    world.nsbx(&["doctor"]).ok().says("differs from the running process in MODE, its arguments");
}

#[test]
#[ignore = "needs root, systemd and python3"]
fn a_copy_gets_systemds_variables_limits_and_stop_signal() {
    let mut world = World::new();
    let systemd = Systemd::start(&mut world);
    world.write("home/app.conf", r#"{"from_config": true}"#);
    let live = Notes::new(&world, "live", &["--config", "${HOME}/app.conf", "--ignore-sigterm"]);
    let (dir, args) = (&live.dir, live.args.join(" "));
    let unit = format!(
        "[Service]\nWorkingDirectory={dir}\nExecStart={PYTHON} {args}\nKillSignal=SIGINT\nLimitNOFILE=300:400\n"
    );
    systemd.write("notes.service", &unit);
    systemd.systemctl(&["set-environment", "REGION=north by west"]).ok();
    world.use_profile(
        &live.profile_with("live.manager = 'systemd'\nlive.unit = 'notes'\nfence.strict = true"),
    );

    for name in ["down", "up"] {
        if name == "up" {
            systemd.systemctl(&["start", "notes"]).ok();
            live.wait_until_ready();
        }
        world.nsbx(&["create", name]).ok();
        let seen = world.api(name, &["/"]);
        assert_eq!(seen["options"]["config"], json!(world.home().join("app.conf")));
        assert_eq!(
            (&seen["env"]["REGION"], &seen["open_files"]),
            (&json!("north by west"), &json!([300, 400]))
        );
        assert!(seen["env"]["XDG_RUNTIME_DIR"].is_null());
        world.nsbx(&["down", name]).ok().never_says("killed");
    }
    world.nsbx(&["validate", "up", "--only", "stop-in-time"]).ok();
}

#[test]
#[ignore = "needs python3"]
fn init_takes_the_port_that_live_holds_and_asks_about_another_services_key() {
    let world = World::new();
    let mut live = Notes::new(&world, "live", &[]);
    live.args.truncate(3);
    let ports = [("ADB_PORT", free_port()), ("APP_PORT", live.port)];
    live.env.extend(ports.map(|(name, port)| (name.into(), port.to_string())));
    live.env.push(("OTHER_API_KEY".into(), "another-services-secret".into()));
    live.write_plist(&[PYTHON], "");
    let draft = || world.json(&["init", "--plist", "live/job.plist", "-"]);

    live.start(&world);
    let running = draft();
    let text = running["text"].as_str().unwrap();
    assert!(
        text.contains("port_vars = [\"APP_PORT\"]") && text.contains("strict = true"),
        "{text}"
    );
    assert!(!text.contains("ADB_PORT") && !text.contains("\nkey_var"), "{text}");
    assert_eq!(running["todo"], json!(["live.key_var", "api.counts.path", "api.counts.values"]));

    let more = [("APP_ENCRYPTION_KEY", "a"), ("APP_TOKEN", "b")];
    live.stop();
    live.env.extend(more.map(|(name, value)| (name.into(), value.into())));
    live.write_plist(&[PYTHON], "");
    let text = draft()["text"].as_str().unwrap().to_owned();
    assert!(text.contains("key_var = \"APP_TOKEN\"") && !text.contains("ENCRYPTION"), "{text}");

    live.env[1].0 = "WEB_PORT".into();
    live.write_plist(&[PYTHON], "");
    assert_eq!(draft()["todo"][0], "live.port");
}
