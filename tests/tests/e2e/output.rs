//! What each command shows a person, pinned. `INSTA_UPDATE=always` records a deliberate change.

use nsbx_tests::{APPROVE, Production, World, standin, terminal};

/// What differs from run to run, or from machine to machine.
const VARYING: [(&str, &str); 15] = [
    (r"binary [0-9a-f]+/", "binary [folder]/"),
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
        &["create", "child", "--from", "ana-dev", "--ttl", "8h"],
        &["diff", "child"],
        &["status", "child"],
        &["down", "child"],
        &["list"],
        &["reset", "ana-dev", "--to", "one"],
        &["logs", "child"],
        &["gc"],
        &["destroy", "chlid"],
        &["destroy", "child"],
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
    let commands: [&[&str]; 6] = [
        &["validate", "bad", "--only", "retrieval-parity,keystone-integrity"],
        &["promote", "bad"],
        &["promote", "next"],
        &["promote", "next", "--verbose"],
        &["promote", "next", APPROVE],
        &["rollback", APPROVE],
    ];
    pin("cutover", &prod.world, &commands, &[(r"(?m)^.* is still stopping.*\n", "")]);
}

/// Only a single word, such as a path, or a command that must be copied whole, may be wider.
#[test]
fn everything_fits_a_terminal_of_80_columns() {
    let prod = Production::sound();
    prod.world.create_faulty("bad", "crashes-under-load");
    let help = nsbx_cli::command();
    let help = help.get_subcommands().map(|command| format!("{} --help", command.get_name()));
    let commands = [
        "doctor",
        "doctor next --verbose",
        "validate bad --only reboot-prove,rss-bound,retrieval-parity",
        "list",
        "status bad",
        "run next api /nowhere",
        "runs next",
        "promote bad",
        "promote next --i-approve-prod-cutover",
        "rollback",
        "history",
        "prune --keep 0",
    ];
    for command in commands.map(String::from).into_iter().chain(help) {
        let shown = terminal::show(&prod.world, &format!("nsbx {command}"));
        let is_too_wide = |line: &&str| {
            let is_copied = line.trim_start().starts_with("nsbx rollback --i-approve");
            let last_cell = line.rsplit("  ").next().unwrap();
            line.chars().count() > terminal::COLUMNS.into() && last_cell.contains(' ') && !is_copied
        };
        assert_eq!(shown.lines().find(is_too_wide), None, "nsbx {command}\n{shown}");
        assert!(
            !shown.is_empty() && !shown.contains(&format!(" {}/", prod.world.home())),
            "{shown}"
        );
    }
}

#[test]
fn a_terminal_is_told_nothing_twice() {
    let prod = Production::faulty("boots-empty");
    let show = |line: &str| terminal::show(&prod.world, line);
    let failed = show("nsbx run next api /nowhere");
    assert!(failed.matches("not found").count() == 1 && !failed.contains("nodes"), "{failed}");
    let undone = show(&format!("nsbx promote next {APPROVE}"));
    assert!(
        undone.matches("has only 0").count() == 1 && undone.contains("rolled back"),
        "{undone}"
    );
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
