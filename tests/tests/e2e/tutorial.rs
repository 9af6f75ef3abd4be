//! The tutorial, followed in a terminal, and the README's excerpt of it.

use std::fs;

use nsbx_tests::{World, repository, standin, terminal};
use regex::Regex;

const BLOCK: &str = "```console\n";

/// What differs from run to run, or from machine to machine.
const VARYING: [(&str, &str); 11] = [
    (r"(?m)^warning: fence: .*\n(  .*\n)*", ""),
    (r"(?m)^ok +fence: .*", "fence"),
    (r"touch: .*(Permission denied|Operation not permitted)", "touch is denied"),
    (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{12}\b", "[id]"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d{8}T\d{6}Z", "[time]"),
    (r"\s+", " "),
    (r"(127\.0\.0\.1:|port )\d+", "[port]"),
    (r"[\d.]+ ?(ms|s|m|MB|KiB|MiB|ticks|reads|checks)\b", "[amount]"),
    (r"(counts|search|fetch): median", "median"),
    (r" a power cut: .*? Passed ", " Passed "),
    (r" not covered a power cut: .*? Way back ", " Way back "),
];

fn steady(text: &str) -> String {
    let replace = |text: String, (pattern, by): &(&str, &str)| {
        Regex::new(pattern).unwrap().replace_all(&text, *by).into_owned()
    };
    VARYING.iter().fold(text.to_owned(), replace).trim().into()
}

/// Each command in a block, with the lines under it.
fn exchanges(block: &str) -> Vec<(String, String)> {
    let exchange = |text: &str| {
        let (command, shown) = text.split_once('\n').unwrap_or((text, ""));
        (command.to_owned(), shown.to_owned())
    };
    format!("\n{block}").split("\n$ ").skip(1).map(exchange).collect()
}

fn blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split(BLOCK).skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

/// `NSBX_UPDATE_DOCS=1` writes what was shown into the page.
#[test]
fn the_tutorial_shows_what_a_reader_will_see() {
    let mut world = World::new();
    let launchd = world.launchd();
    let _live = nsbx_standin::playground(&standin(), &world.home(), &launchd);
    world.set("NSBX_PROFILE", world.home().join("profile.toml"));
    ["NSBX_LOAD_SECS", "NSBX_WATCH_SECS"].iter().for_each(|name| world.set(name, 2));
    world.set("USER", "you");

    let path = repository().join("docs/tutorial.md");
    let page = fs::read_to_string(&path).unwrap();
    let (mut current, updates) = (page.clone(), std::env::var_os("NSBX_UPDATE_DOCS").is_some());
    assert!(blocks(&page).count() > 5);
    for block in blocks(&page) {
        let mut transcript = String::new();
        for (command, written) in exchanges(block) {
            let shown = terminal::show(&world, &command);
            let shown = match shown.rsplit_once("\n\n").filter(|_| written.starts_with('…')) {
                Some((_, last_paragraph)) => format!("…\n{last_paragraph}"),
                None => shown,
            };
            assert!(updates || steady(&shown) == steady(&written), "$ {command}\n{shown}");
            transcript += &format!("$ {command}\n{shown}");
        }
        current =
            current.replacen(&format!("{BLOCK}{block}```"), &format!("{BLOCK}{transcript}```"), 1);
    }
    if updates {
        fs::write(path, current).unwrap();
    }
}

#[test]
fn the_readmes_transcript_is_from_the_tutorial() {
    let [readme, tutorial] = ["README.md", "docs/tutorial.md"].map(|file| {
        let page = fs::read_to_string(repository().join(file)).unwrap();
        let steadied = |(command, shown): (String, String)| (command, steady(&shown));
        blocks(&page).flat_map(exchanges).map(steadied).collect::<Vec<_>>()
    });
    assert!(!readme.is_empty());
    readme.iter().for_each(|exchange| assert!(tutorial.contains(exchange), "{exchange:#?}"));
}
