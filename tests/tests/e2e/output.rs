//! What each command shows a person, pinned. `INSTA_UPDATE=always` records a deliberate change.

use nsbx_tests::{APPROVE, Production, World, standin};

/// What differs from run to run, or from machine to machine.
const VARYING: [(&str, &str); 14] = [
    (r"127\.0\.0\.1:\d+", "127.0.0.1:[port]"),
    (r"\b[0-9a-f]{12}([0-9a-f]{52})?\b", "[digest]"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d{8}T\d{6}Z", "[time]"),
    (r"[\d.]+ (ms|s)\b", "[duration]"),
    (r"[\d.]+ (KiB|MiB|GiB|TiB|MB)\b", "[size]"),
    (r"pid \d+", "pid [pid]"),
    (r"port \d+", "port [port]"),
    (r"gui/\d+", "gui/[uid]"),
    (r"(running|stopped) +\d+ ", "$1 [port] "),
    (r"\b\d+[smhd]\b", "[age]"),
    (r"cloned by \w+", "cloned by [method]"),
    (r"(?m)^warning: fence: .*\n", ""),
    (r"(?m)^(fence) .*$", "$1 [report]"),
    // Columns move with the values above.
    (r"(\S)  +", "$1  "),
];

#[track_caller]
fn pin(name: &str, world: &World, commands: &[&[&str]], more: &[(&str, &str)]) {
    let outcomes: Vec<String> = commands.iter().map(|args| world.nsbx(args).to_string()).collect();
    let transcript = outcomes.join("\n\n").replace(world.dir().as_str(), "[world]");
    insta::with_settings!({filters => [more, &VARYING].concat(), omit_expression => true}, {
        insta::assert_snapshot!(name, transcript);
    });
}

#[test]
fn everyday_commands() {
    let (world, _live) = World::with_live();
    let commands: [&[&str]; 17] = [
        &["list"],
        &["up"],
        &["run", "ana-dev", "api", "/api/stats"],
        &["run", "ana-dev", "echo", "hello"],
        &["runs", "ana-dev"],
        &["checkpoint", "ana-dev", "one"],
        &["create", "fork", "--from", "ana-dev", "--ttl", "8h"],
        &["diff", "fork"],
        &["status", "fork"],
        &["down", "fork"],
        &["list"],
        &["reset", "ana-dev", "--to", "one"],
        &["logs", "fork"],
        &["gc"],
        &["destroy", "frok"],
        &["destroy", "fork"],
        &["create", "x", "--port", "8742"],
    ];
    pin("everyday", &world, &commands, &[]);
}

#[test]
fn code_loop() {
    let (mut world, _live) = World::with_live();
    world.extend_profile("build = { libs = ['-lpthread'], cflags = ['-std=c11'] }");
    standin().el_repo(world.home().join("el"));
    let commands: [&[&str]; 4] = [
        &["dev", "ana", "--repo", "~/el"],
        &["build", "ana"],
        &["build", "ana"],
        &["dev-down", "ana", "--delete-branch"],
    ];
    pin("code_loop", &world, &commands, &[(r"@[0-9a-f]{7}", "@[commit]")]);
}

#[test]
fn validate_and_cutover() {
    let prod = Production::sound();
    prod.world.create_faulty("bad", "alters-keystone");
    let commands: [&[&str]; 5] = [
        &["validate", "bad", "--only", "retrieval-parity,keystone-integrity"],
        &["promote", "bad"],
        &["promote", "next"],
        &["promote", "next", APPROVE],
        &["rollback", APPROVE],
    ];
    pin("cutover", &prod.world, &commands, &[(r"(?m)^.* is still stopping.*\n", "")]);
}

#[test]
#[ignore = "needs tmux"]
fn colour_is_for_terminals_and_respects_no_color() {
    let (world, _live) = World::with_live();
    world.nsbx(&["up", "a"]).ok().never_says("\x1b");

    world
        .tmux(&[
            "new-session",
            "-d",
            "nsbx list; echo between; NO_COLOR=1 nsbx list; echo end; sleep 20",
        ])
        .ok();
    let screen = || world.tmux(&["capture-pane", "-pe"]).stdout;
    nsbx_tests::processes::wait_until("both lists", || screen().contains("end"));
    let shown = screen();
    world.tmux(&["kill-server"]).ok();
    let (coloured, plain) = shown.split_once("between").unwrap();
    assert!(coloured.contains("\x1b[32m") && !plain.contains('\x1b'), "{shown:?}");
}
