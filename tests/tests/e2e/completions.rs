//! Completions in real shells, and manual pages.

use nsbx_standin::Live;
use nsbx_tests::{Run, World, on_path};

/// Types the line and a Tab into an interactive zsh, and prints the line as it then stands.
const ZSH: &str = r#"
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'autoload compinit; compinit -u -D; eval "$(nsbx completions zsh)"; echo RE""ADY'
zpty -r shell seen '*READY*'
zpty -w shell 'show() { print -r -- "<<$BUFFER>>" EN""D }; zle -N show; bindkey "^T" show; echo SE""T'
zpty -r shell seen '*SET*'
zpty -w -n shell "$1"$'\t\x14'
zpty -r shell seen '*END*'
zpty -d shell
print -r -- "$seen""#;

const BASH: &str = r#"
eval "$(nsbx completions bash)"
COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
function=$(complete -p nsbx | sed 's/.*-F \([^ ]*\).*/\1/')
"$function" nsbx "${COMP_WORDS[COMP_CWORD]}"
echo "${COMPREPLY[@]}""#;

const LINES: [(&str, &str); 5] = [
    ("nsbx doc", "doctor"),
    ("nsbx destroy tr", "trial"),
    ("nsbx create b --from tr", "trial"),
    ("nsbx reset trial --to se", "seeded"),
    ("nsbx init --plist jo", "job.plist"),
];

fn with_a_stopped_sandbox() -> (World, Live) {
    let world = World::new();
    let live = world.live().lay_out();
    world.write("job.plist", "");
    for args in [&["up", "trial"][..], &["checkpoint", "trial", "seeded"], &["down", "trial"]] {
        world.nsbx(args).ok();
    }
    (world, live)
}

#[test]
#[ignore = "needs bash, zsh and fish"]
fn each_shell_completes_commands_names_labels_and_files() {
    let (world, _live) = with_a_stopped_sandbox();
    let fish = "nsbx completions fish | source; complete -C $argv[1]";
    for (shell, args) in [
        ("bash", &["-c", BASH, "bash"][..]),
        ("zsh", &["-f", "-c", ZSH, "zsh"]),
        ("fish", &["--no-config", "-c", fish]),
    ] {
        for (line, word) in LINES {
            world.program(on_path(shell)).args(args).arg(line).run().ok().says(word);
        }
    }
}

#[test]
fn only_a_command_that_takes_an_existing_sandbox_is_offered_one() {
    let (world, _live) = with_a_stopped_sandbox();
    let complete = |command| {
        world.command(&["--", "nsbx", command, "tr"]).env("NSBX_COMPLETE", "fish").run().ok().stdout
    };
    for command in ["up", "run", "status", "validate", "doctor", "destroy"] {
        assert_eq!(complete(command), "trial\n", "{command}");
    }
    assert_eq!(complete("create"), "");
}

#[test]
#[ignore = "needs man"]
fn man_shows_a_page_with_its_examples_on_lines_of_their_own() {
    let world = World::new();
    world.nsbx(&["man", "man/man1"]).ok();
    let page = |name| {
        world.program(on_path("man")).arg(world.dir().join("man/man1").join(name)).run().ok()
    };
    page("nsbx.1").says("nsbx-doctor(1)");
    let gc = page("nsbx-gc.1").says("EXAMPLES");
    assert!(gc.stdout.lines().any(|line| line.trim() == "nsbx gc --dry-run"), "{gc}");
}
