//! The guide "Your own daemon", followed on real Gitea with the profile that it prints.

use std::fs;
use std::net::TcpStream;

use nsbx_tests::{APPROVE, Run, Systemd, World, on_path, processes, repository};
use serde_json::{Value, json};

/// The profile's parts, which end where the steps do.
fn profile_in_guide() -> String {
    let page = fs::read_to_string(repository().join("docs/own-daemon.md")).unwrap();
    let steps = page.split_once("## The config file").unwrap().0;
    steps.split("```toml\n").skip(1).map(|part| part.split_once("```").unwrap().0).collect()
}

#[test]
#[ignore = "needs root, systemd, curl, and Gitea 1.25.4 and 1.25.5"]
fn gitea_is_cloned_proved_promoted_and_rolled_back() {
    let mut world = World::of_ordinary_user();
    world.set("NSBX_WATCH_SECS", "0.5");
    let systemd = Systemd::start(&mut world);
    let [old, new] =
        ["gitea-1.25.4", "gitea-1.25.5"].map(|name| on_path(name).canonicalize_utf8().unwrap());
    let (store, port) = (world.folder("srv"), nsbx_standin::free_port());
    let settings = format!(
        "WORK_PATH = {store}\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\n\
         DISABLE_SSH = true\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n\
         [cron.update_checker]\nENABLED = false\n"
    );
    let config = world.write("etc/app.ini", settings);
    let places = format!("--work-path {store} --config {config}");
    let gitea = |words: &str| {
        world.program(&old).args(places.split(' ').chain(words.split(' '))).run().ok().stdout
    };
    gitea("migrate");
    gitea("admin user create --admin --username ana --random-password --email ana@example.org");
    gitea("admin user must-change-password --unset ana");
    let token = gitea("admin user generate-access-token --username ana --scopes all --raw");
    world.write("home/gitea-token", &token);
    systemd.write("gitea.service", &format!("[Service]\nExecStart={old} web {places}\n"));
    systemd.systemctl(&["start", "gitea"]).ok();
    processes::wait_until("gitea", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    let profile = profile_in_guide().replace("/srv/gitea", store.as_str());
    let profile = profile.replace("/etc/gitea/app.ini", config.as_str());
    world.use_profile(&profile.replace("port = 3000", &format!("port = {port}")));
    let live = |path: &str, body: Option<Value>| {
        let mut curl = world.program("curl");
        curl.args(["-sf", "--oauth2-bearer", token.trim()]);
        curl.args(body.iter().flat_map(|body| ["--json".into(), body.to_string()]));
        curl.arg(format!("http://127.0.0.1:{port}/api/v1/{path}")).run().ok().json()
    };
    live("user/repos", Some(json!({ "name": "site" })));
    // Gitea gives 50 in a page at most.
    for word in ["login", "crash", "upload"].iter().cycle().take(51) {
        live("repos/ana/site/issues", Some(json!({ "title": word })));
    }

    world.nsbx(&["doctor"]).ok();
    world.nsbx(&["up", "trial"]).ok().says("51 issues");
    world.nsbx(&["doctor", "trial"]).ok();
    world.nsbx(&["build", "trial", "--binary", new.as_str()]).ok();
    world.nsbx(&["validate", "trial"]).ok().says("all 51 items identical").never_says("Skipped");
    world.nsbx(&["promote", "trial", APPROVE]).ok();
    assert_eq!(live("version", None)["version"], "1.25.5");
    live("repos/ana/site/issues", Some(json!({ "title": "after the cutover" })));
    world.nsbx(&["rollback", APPROVE]).ok();
    assert_eq!(live("version", None)["version"], "1.25.4");
    assert_eq!(live("repos/ana/site", None)["open_issues_count"], 52);
}
