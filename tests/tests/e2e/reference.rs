//! The reference pages against the definitions that they describe.

use std::fs;

use nsbx_core::Profile;
use nsbx_tests::{World, repository};

const GENERATED_FROM_HERE: &str = "<!-- The rest is generated from the commands' help. -->\n";

fn commands() -> Vec<clap::Command> {
    let mut top = nsbx_cli::command().term_width(100).disable_help_subcommand(true);
    top.build();
    let visible = top.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    [top.clone()].into_iter().chain(visible).collect()
}

fn section(mut command: clap::Command) -> String {
    let name = command.get_bin_name().unwrap().to_owned();
    if !command.has_subcommands() {
        command = command.mut_args(|arg| if arg.is_global_set() { arg.hide(true) } else { arg });
    }
    let help = command.render_long_help().to_string();
    let lines: Vec<_> = help.trim_end().lines().map(str::trim_end).collect();
    format!("\n## {name}\n\n```text\n{}\n```\n", lines.join("\n"))
}

#[test]
fn the_command_reference_is_current() {
    let path = repository().join("docs/commands.md");
    let page = fs::read_to_string(&path).unwrap();
    let written = page.split_once(GENERATED_FROM_HERE).unwrap().0;
    let generated: String = commands().into_iter().map(section).collect();
    let current = format!("{written}{GENERATED_FROM_HERE}{generated}");
    if std::env::var_os("NSBX_UPDATE_DOCS").is_some() {
        return fs::write(&path, current).unwrap();
    }
    assert!(page == current, "{path} is stale: run `NSBX_UPDATE_DOCS=1 cargo test reference`");
}

#[test]
fn every_help_has_an_example_of_its_command() {
    for command in commands() {
        let name = command.get_bin_name().unwrap();
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains("Examples:") && help.contains(name), "{name} has no example");
        assert_eq!(help.lines().find(|line| line.len() > 80), None, "this example would wrap");
    }
}

/// The parser names a table's keys when it meets one that it does not know.
#[test]
fn the_profile_page_has_every_key() {
    let page = fs::read_to_string(repository().join("docs/profiles.md")).unwrap();
    let mut tables = vec![String::new()];
    let mut seen = 0;
    while let Some(table) = tables.pop() {
        let parsed =
            toml::from_str::<nsbx_core::profile::spec::Spec>(&format!("{table}unheard_of = 1"));
        let error = parsed.err().filter(|error| error.message().starts_with("unknown field"));
        for key in error.iter().flat_map(|error| error.message().split('`').skip(3).step_by(2)) {
            let spellings = [
                format!("`{table}{key}`"),
                format!("`{table}{key}."),
                format!("`api.REQUEST.{key}`"),
                format!("`{}{key}`", table.replace("list", "LIST")),
            ];
            assert!(spellings.iter().any(|it| page.contains(it)), "profiles.md lacks {table}{key}");
            tables.push(format!("{table}{key}."));
            seen += 1;
        }
    }
    assert!(seen > 80, "only {seen} keys were found");
}

#[test]
fn the_profile_pages_examples_load() {
    let (world, page) =
        (World::new(), fs::read_to_string(repository().join("docs/profiles.md")).unwrap());
    let examples: Vec<_> = page.split("```toml\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let file = world.write("example.toml", example.split("```").next().unwrap());
        Profile::load(file, &world.settings()).unwrap();
    }
}
