//! Programs that are more than one file: the PASS covers all of one, and promote installs all of it.

use std::fs;
use std::net::TcpStream;

use camino::Utf8PathBuf;
use nsbx_tests::{APPROVE, Notes, PYTHON, Run, Systemd, World, processes};

/// It runs the app with a greeting that comes from its library.
const FRONT: &str = r#"
#include <stdlib.h>
#include <unistd.h>
const char *greeting(void);
int main(int argc, char **argv) {
    setenv("FROM_LIBRARY", greeting(), 1);
    argv[0] = "/usr/bin/python3";
    return execv(argv[0], argv);
}
"#;

/// The greeting that a daemon's code gives.
fn greeting(port: u16) -> String {
    let reply = nsbx_standin::http::get(&format!("http://127.0.0.1:{port}/"));
    let greeting = reply["env"].get("FROM_LIBRARY").unwrap_or(&reply["greeting"]);
    greeting.as_str().unwrap().into()
}

fn prefixed(world: &World, greeting: &str, folder: &str) -> Utf8PathBuf {
    world.write(&format!("{folder}/bin/front.c"), FRONT);
    let library = format!("const char *greeting(void) {{ return {greeting:?}; }}");
    world.write(&format!("{folder}/lib/words.c"), library);
    let build = "cc -shared -fPIC lib/words.c -o lib/libwords.so && \
                 cc bin/front.c -o bin/front -Llib -lwords '-Wl,-rpath,$ORIGIN/../lib'";
    let top = world.dir().join(folder);
    world.program("sh").args(["-c", build]).current_dir(&top).run().ok();
    top.join("bin/front")
}

fn app(world: &World, greeting: &str, folder: &str) -> Utf8PathBuf {
    let app = Notes::new(world, folder, &[]).dir.join("app/app.py");
    fs::write(app.with_file_name("greeting.py"), format!("GREETING = {greeting:?}\n")).unwrap();
    nsbx_tests::set_mode(&app, 0o755);
    app
}

/// As pip leaves it: a script that names the environment's interpreter, and modules elsewhere in it.
fn venv(world: &World, greeting: &str, folder: &str) -> Utf8PathBuf {
    let top = world.dir().join(folder);
    world.program(PYTHON).args(["-m", "venv", "--without-pip"]).arg(&top).run().ok();
    let version = top.join("lib").read_dir_utf8().unwrap().next().unwrap().unwrap();
    let packages = version.path().join("site-packages");
    let source = app(world, greeting, "source");
    for module in ["app.py", "greeting.py"] {
        fs::copy(source.with_file_name(module), packages.join(module)).unwrap();
    }
    world.script(&format!("{folder}/bin/notes"), &format!("#!{top}/bin/python3\nimport app\n"))
}

/// `make` lays out a program with a greeting in a folder. `command` is live's, from that and `app.py`.
fn upgrade(make: fn(&World, &str, &str) -> Utf8PathBuf, command: fn(&str, &str) -> String) {
    let mut world = World::new();
    world.set("NSBX_WATCH_SECS", "0.1");
    let (systemd, live) = (Systemd::start(&mut world), Notes::new(&world, "live", &[]));
    let command =
        command(make(&world, "old", "old").as_str(), live.dir.join("app/app.py").as_str());
    let (store, port) = (live.dir.join("store"), live.port);
    let unit = format!("[Service]\nExecStart={command} --data-dir {store} --port {port}\n");
    systemd.write("notes.service", &unit);
    systemd.systemctl(&["start", "notes"]).ok();
    live.wait_until_ready();
    world.use_profile(&live.profile_with("live.manager = 'systemd'\nlive.unit = 'notes'"));

    let candidate = make(&world, "new", "new");
    world.nsbx(&["create", "next", "--binary", candidate.as_str()]).ok();
    assert_eq!(greeting(world.library().open("next").unwrap().port()), "new");
    world.record_pass("next");
    world.nsbx(&["promote", "next", "--rehearse"]).ok();

    let entry = fs::read(&candidate).unwrap();
    assert_eq!(fs::read(make(&world, "newer", "new")).unwrap(), entry);
    world.nsbx(&["promote", "next", APPROVE]).exits(3).says("nsbx validate next");

    world.record_pass("next");
    world.nsbx(&["promote", "next", APPROVE]).ok();
    world.nsbx(&["destroy", "next"]).ok();
    fs::remove_dir_all(world.dir().join("new")).unwrap();
    systemd.systemctl(&["restart", "notes"]).ok();
    processes::wait_until("live", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    assert_eq!(greeting(port), "newer");

    fs::remove_dir_all(world.dir().join("old")).unwrap();
    world.nsbx(&["rollback", APPROVE]).ok();
    assert_eq!(greeting(port), "old");
}

#[test]
#[ignore = "needs root, systemd and python3"]
fn a_binary_goes_with_the_library_in_its_prefix() {
    upgrade(prefixed, |front, app| format!("{front} {app}"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_build_of_a_library_for_one_processor_is_part_of_the_program() {
    use nsbx_core::internal::{Code, Program};
    let world = World::new();
    let front = prefixed(&world, "plain", "prefix");
    let digest = || Program::at(&front, &Code::default()).unwrap().digest().unwrap();
    let before = digest();
    world.write("prefix/lib/glibc-hwcaps/x86-64-v2/libwords.so", "another");
    assert_ne!(digest(), before);
}

#[test]
#[ignore = "needs root, systemd and python3"]
fn an_app_goes_with_its_modules() {
    upgrade(app, |app, _| format!("{PYTHON} {app}"));
}

#[test]
#[ignore = "needs root, systemd and python3"]
fn a_script_goes_with_its_python_environment() {
    upgrade(venv, |script, _| script.into());
}
