//! `init`.

use std::fs;

use camino::Utf8PathBuf;
use nsbx_core::Profile;
use nsbx_core::live::Live;
use nsbx_tests::{Database, Postgres, Redis, Systemd, World};
use serde_json::json;

const SECRET: &str = "hunter2-hunter2";

fn plist(world: &World, file: &str, args: &[&str], env: &[(&str, &str)]) -> Utf8PathBuf {
    let args: String = args.iter().map(|arg| format!("<string>{arg}</string>")).collect();
    let env: String =
        env.iter().map(|(k, v)| format!("<key>{k}</key><string>{v}</string>")).collect();
    let text = format!(
        "<plist><dict><key>Label</key><string>my.job</string>\
         <key>ProgramArguments</key><array>{args}</array>\
         <key>EnvironmentVariables</key><dict>{env}</dict></dict></plist>"
    );
    world.write(file, text)
}

#[test]
fn an_engram_job_in_another_place_gives_a_working_sandbox() {
    let (world, live) = World::with_live();
    let moved = world.write("my \"jobs\" é\n[x]/a.plist", fs::read(live.plist()).unwrap());
    fs::remove_file(live.plist()).unwrap();
    let result = world.json(&["init", "--plist", moved.as_str()]);
    assert_eq!(
        (&result["todo"], &result["path"]),
        (&json!([]), &json!(world.root().join("nsbx.toml")))
    );
    let text = fs::read_to_string(world.root().join("nsbx.toml")).unwrap();
    assert!(text.contains("extends = \"engram\"") && !text.contains(live.key()), "{text}");
    world.nsbx(&["up", "a"]).ok();
    world.nsbx(&["doctor", "a"]).ok();
}

#[test]
fn another_daemon_is_read_from_its_variables_and_no_secret_is_copied() {
    let world = World::new();
    let (binary, file) = (world.write("opt/vaultd", "\x7fELF"), world.write("db/x", ""));
    let url = format!("http://me:{SECRET}@localhost:4100");
    let data = file.parent().unwrap();
    let env = [
        ("V_DB_PATH", data.as_str()),
        ("V_LISTEN_URL", &url),
        ("V_PEER_ADDR", "localhost:4101"),
        ("V_MASTER_KEY", SECRET),
    ];
    plist(&world, "job.plist", &[binary.as_str()], &env);
    let result = world.json(&["init", "--plist", "job.plist", "v.toml"]);
    let todo = json!(["launch.env.V_PEER_ADDR", "api.counts.path", "api.counts.values"]);
    assert!(result["todo"] == todo && !result.to_string().contains(SECRET), "{result:#}");

    let profile = Profile::load("v.toml", &world.settings()).unwrap();
    let live = Live::discover(&profile, &world.settings()).unwrap();
    assert_eq!((profile.name(), &*live.data_dir, live.port), ("vaultd", data, 4100));
    assert!(live.key.as_deref() == Some(SECRET) && live.protected.has_port(4101));
    let launch: Vec<_> = profile.spec().launch.env.values().collect();
    assert_eq!(launch, ["{data}", "{url}", "{key}"]);
}

#[test]
fn options_are_read_too_and_what_a_wrapper_hides_is_asked_for() {
    let world = World::new();
    let data = format!("--data-dir={}", world.home());
    plist(&world, "job.plist", &["/bin/sh", "go", &data, "--port", "4100", "--token", SECRET], &[]);
    let printed = world.nsbx(&["init", "--plist", "job.plist", "-"]).ok().never_says(SECRET);
    printed.says("\nport = 4100\n").says("\ndata_dir = ").says("TODO binary").says("TODO key_file");
    assert!(!world.root().exists());
}

#[test]
fn a_store_that_only_the_config_file_names_is_asked_for_with_that_file() {
    let world = World::new();
    let (binary, config) = (world.write("opt/notesd", "\x7fELF"), world.write("notes.conf", ""));
    plist(&world, "job.plist", &[binary.as_str(), config.as_str()], &[]);
    let printed = world.nsbx(&["init", "--plist", "job.plist", "-"]).ok();
    printed.says(&format!("all of its data; {config:?} may name it"));
}

#[test]
fn with_no_job_it_writes_a_form_that_loads() {
    let world = World::new();
    world.nsbx(&["init"]).ok().says("live.binary, live.data_dir, live.port");
    world.nsbx(&["doctor"]).exits(1).says("set `live.data_dir`");
}

#[test]
fn nothing_is_overwritten_unasked_and_nothing_of_lives_at_all() {
    let mut world = World::new();
    let live = world.live().lay_out();
    let (before, mine) = (live.fingerprint(), world.write("mine.toml", "# mine"));
    world.nsbx(&["init", "mine.toml"]).exits(3).says("--force");
    assert_eq!(fs::read_to_string(&mine).unwrap(), "# mine");
    world.nsbx(&["init", "mine.toml", "--force"]).ok().says("nsbx doctor --profile");
    assert!(fs::read_to_string(&mine).unwrap().contains("extends"));

    world.nsbx(&["init", "--force", live.plist().as_str()]).exits(3);
    world.set("NSBX_ROOT", live.data_dir().join("boxes"));
    world.nsbx(&["init"]).exits(3).says("overlaps the live store");
    assert_eq!(live.fingerprint(), before);
}

#[test]
#[ignore = "needs root and systemd"]
fn a_unit_is_read_through_its_manager() {
    let mut world = World::new();
    let systemd = Systemd::start(&mut world);
    let env = format!("V_DATA_DIR={} V_PORT=4100 V_API_KEY={SECRET}", world.bin());
    systemd
        .write("vault.service", &format!("[Service]\nExecStart=/bin/sleep 1\nEnvironment={env}\n"));
    world.nsbx(&["init", "--unit", "vault"]).ok();
    assert!(!fs::read_to_string(world.root().join("nsbx.toml")).unwrap().contains(SECRET));
    let live = world.discover_live();
    assert_eq!((live.data_dir, live.port, live.key), (world.bin(), 4100, Some(SECRET.into())));
    world.nsbx(&["init", "--unit", "absent", "-"]).exits(1).says("not-found");
}

#[test]
#[ignore = "needs root, systemd, and Debian's postgresql and redis-server"]
fn a_database_is_recognised_and_its_draft_gives_a_working_sandbox() {
    fn drafted<D: Database>(name: &str, lay_out: fn(&World) -> D) {
        let mut world = World::of_ordinary_user();
        let (live, systemd) = (lay_out(&world), Systemd::start(&mut world));
        live.start_under(&systemd, &mut world, "");
        let draft = world.nsbx(&["init", "--unit", "db", "-"]).ok().never_says("# TODO");
        let draft = draft.says(&format!("extends = {name:?}")).stdout;
        world.use_profile(&draft.replace("[live]\n", "[live]\nkey_file = 'live/password'\n"));
        world.nsbx(&["create", "a"]).ok();
        assert_eq!(live.in_sandbox(&world, "a").all(), live.all());
    }
    drafted("postgres", |world| Postgres::lay_out(world, &Postgres::debians()));
    drafted("redis", |world| Redis::lay_out(world, "redis-server", false));
}
