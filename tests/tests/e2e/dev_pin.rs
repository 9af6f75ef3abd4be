//! `.nsbx-env` and `.envrc`, in real shells.

use std::collections::BTreeMap;
use std::fs;

use nsbx_standin::Live;
use nsbx_tests::{Outcome, Run, mode, on_path};

use crate::dev_world::DevWorld;

type Variables = BTreeMap<String, String>;

fn variables(env: Outcome) -> Variables {
    let lines = env.ok().stdout;
    lines
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(n, v)| (n.into(), v.into()))
        .collect()
}

/// Exports what a user might, after `dev` has run.
fn lead_to_live(world: &mut DevWorld, live: &Live) {
    world.world.set("ENGRAM_URL", live.url());
    world.world.set("MY_URL", format!("{}/api?a=1&b='$x'", live.url()));
    world.world.set("MY_STORE", live.data_dir().join("engram.egm"));
    world.world.set("MY_TOKEN", live.key());
    world.world.set("UNRELATED", "http://127.0.0.1:2/");
}

#[track_caller]
fn assert_pinned_to(world: &DevWorld, name: &str, found: &Variables) {
    let own = world.json(&["env", name]);
    let [url, data, key] = ["SBX_URL", "SBX_DATA", "SBX_KEY"].map(|v| own[v].as_str().unwrap());
    for (variable, expected) in [
        ("NSBX_SANDBOX", name),
        ("ENGRAM_URL", url),
        ("NEURON_ENGRAM_URL", url),
        ("ENGRAM_DATA_DIR", data),
        ("ENGRAM_API_KEY", key),
        ("MY_URL", &format!("{url}/api?a=1&b='$x'")),
        ("MY_STORE", &format!("{data}/engram.egm")),
        ("MY_TOKEN", key),
        ("UNRELATED", "http://127.0.0.1:2/"),
    ] {
        assert_eq!(found[variable], expected, "{variable}");
    }
}

fn sourcing_works_in(shell: &str) {
    let (mut world, live) = DevWorld::with_live();
    world.nsbx(&["dev", "a"]).ok();
    world.nsbx(&["dev", "b"]).ok();
    world.bare_worktree("none");
    lead_to_live(&mut world, &live);
    for order in [&["a"][..], &["a", "a"], &["b", "a"], &["b", "none", "a"]] {
        let sources: String = order.iter().map(|name| format!(". ./{name}/.nsbx-env; ")).collect();
        let mut command = world.program(shell);
        command.args(["-euc", &format!("{sources} env")]).current_dir(world.worktree(""));
        assert_pinned_to(&world, "a", &variables(command.run().never_says("warning")));
    }
}

#[test]
fn sh_is_pinned_whatever_was_exported_or_sourced_before() {
    sourcing_works_in("sh");
}

#[test]
#[ignore = "needs bash"]
fn bash_is_pinned() {
    sourcing_works_in(on_path("bash").as_str());
}

#[test]
#[ignore = "needs zsh"]
fn zsh_is_pinned() {
    sourcing_works_in(on_path("zsh").as_str());
}

#[test]
#[ignore = "needs direnv"]
fn direnv_is_pinned() {
    let (mut world, live) = DevWorld::with_live();
    world.nsbx(&["dev", "a"]).ok();
    lead_to_live(&mut world, &live);
    let direnv = |args: &[&str]| {
        world.program(on_path("direnv")).args(args).current_dir(world.worktree("a")).run()
    };
    direnv(&["allow"]).ok();
    assert_pinned_to(&world, "a", &variables(direnv(&["exec", ".", "env"])));
}

#[test]
fn with_no_sandbox_the_variables_point_at_nothing() {
    let (mut world, live) = DevWorld::with_live();
    world.bare_worktree("never");
    world.nsbx(&["dev", "gone"]).ok();
    world.nsbx(&["destroy", "gone"]).ok();
    lead_to_live(&mut world, &live);
    for name in ["never", "gone"] {
        let env = world.sh(&world.worktree(name), ". ./.nsbx-env; env");
        for trace in [&live.url(), live.key(), live.data_dir().as_str()] {
            assert!(!env.contains(trace), "{trace} in {env}");
        }
        assert!(env.contains("\nENGRAM_URL=http://127.0.0.1:2\n"), "{env}");
    }
}

#[test]
fn if_nsbx_does_not_answer_the_stored_exports_apply_with_a_warning() {
    let (mut world, live) = DevWorld::with_live();
    lead_to_live(&mut world, &live);
    world.nsbx(&["dev", "a"]).ok();
    let mut command = world.program("sh");
    command.args(["-euc", ". ./.nsbx-env; env"]).current_dir(world.worktree("a"));
    let outcome = command.env("NSBX_LOAD_SECS", "malformed").run().says("did not answer");
    assert_pinned_to(&world, "a", &variables(outcome));
    assert!(
        !fs::read_to_string(world.worktree("a").join(".nsbx-env")).unwrap().contains(live.key())
    );
}

#[test]
fn the_pin_is_private_and_git_stages_neither_file() {
    let world = DevWorld::new();
    let tree = world.bare_worktree("a");
    world.bare_worktree("b");
    assert_eq!(mode(tree.join(".nsbx-env")), 0o600);
    assert!(tree.join(".envrc").exists());
    assert_eq!(world.sh(&tree, "git add -A; git status --porcelain"), "");
    assert_eq!(world.sh(&world.repo, "grep -c nsbx-env .git/info/exclude"), "1");

    world.sh(&world.repo, "echo '!.nsbx-env' > .gitignore; git add -A; git commit -qm rule");
    world.nsbx(&["dev", "c", "--no-engram"]).exits(3).says("git would stage");
    assert!(!world.worktree("c").exists());
}

#[test]
fn a_users_own_envrc_is_left_alone() {
    let world = DevWorld::new();
    let untracked = world.bare_worktree("a");
    fs::write(untracked.join(".envrc"), "mine\n").unwrap();
    world.sh(&world.repo, "echo mine > .envrc; git add -f .envrc; git commit -qm envrc");
    for name in ["a", "b"] {
        world.nsbx(&["dev", name, "--no-engram"]).ok().says("source_env .nsbx-env");
        assert_eq!(world.sh(&world.worktree(name), "cat .envrc; git status --porcelain"), "mine");
    }
}
