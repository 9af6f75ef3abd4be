//! `dev`: what it makes, resumes, refuses and undoes.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use nsbx_standin::free_port;
use nsbx_tests::Run;

use crate::dev_world::{DevWorld, SERVER, STOCK_GREETING, set_greeting};

#[track_caller]
fn assert_nothing_was_made(world: &DevWorld) {
    assert_eq!(world.branches(), "main");
    assert_eq!(world.sh(&world.repo, "git worktree list").lines().count(), 1);
    assert!(!world.dir().join("work trees").exists() && !world.sandbox_dir("a").exists());
    world.nsbx(&["dev-down", "a"]).exits(1).says("no dev worktree called a");
}

#[test]
fn an_edit_in_the_worktree_reaches_its_sandbox_with_no_name_or_flag() {
    let (world, live) = DevWorld::with_live();
    let before = live.fingerprint();
    let dev = world.json(&["dev", "a"]);
    let tree = world.worktree("a");
    assert_eq!((&dev["worktree"], &dev["branch"]), (&tree.as_str().into(), &"dev/a".into()));
    assert_eq!(world.sh(&tree, "git branch --show-current"), "dev/a");
    assert_eq!(world.greeting("a"), STOCK_GREETING);

    set_greeting(&tree, "edited");
    let deep = tree.join("engram/src");
    world.nsbx_in(&deep, &["build"]).ok();
    world.nsbx_in(&deep, &["run", "api", "/api/version"]).ok().says("edited");
    assert_eq!(world.sh(&tree, "git status --porcelain"), format!(" M {SERVER}"));
    assert_eq!(live.fingerprint(), before);
}

#[test]
fn every_flag_is_honoured_and_dev_down_needs_none_of_them() {
    let (world, _live) = DevWorld::with_live();
    let other = nsbx_tests::standin().el_repo(world.dir().join("other"));
    set_greeting(&other, "tagged");
    world.sh(&other, "git commit -qam tagged; git tag v1; git reset -q --hard HEAD^");
    let port = free_port().to_string();
    let place = ["--repo", "other", "--worktree", "~/it's $here", "--prefix", "wt/"];
    let dev = world
        .json(&[&["dev", "a", "--base", "v1", "--port", &port, "--build"], &place[..]].concat());
    assert_eq!(dev["sandbox"]["port"].to_string(), port);
    assert_eq!(world.greeting("a"), "tagged");
    let tree = world.home().join("it's $here");
    assert_eq!(world.sh(&tree, ". ./.nsbx-env; git branch --show-current"), "wt/a");

    world.nsbx(&["dev-down", "a", "--repo", "el"]).exits(3).says("not of");
    world.nsbx(&["destroy", "a"]).ok();
    assert_eq!(world.json(&["dev-down", "a", "--delete-branch"])["branch_deleted"], true);
    assert!(!tree.exists());
    assert_eq!(world.sh(&other, "git branch"), "* main");
}

#[test]
fn the_repository_and_the_worktree_root_have_defaults() {
    let mut world = DevWorld::new();
    world.world.set("EL_REPO", "");
    world.world.set("NSBX_DEV_WT_ROOT", "");
    world.nsbx_in(&world.repo.join("lang"), &["dev", "a", "--no-engram"]).ok();
    let first = world.home().join("Development/neuron-technologies/el-worktrees/a");
    assert!(first.join(SERVER).exists());

    world.world.extend_profile("[dev]\nworktree_root = \"\"");
    world.nsbx_in(&first, &["dev", "b", "--no-engram"]).ok();
    assert!(world.dir().join("el-worktrees/b").join(SERVER).exists());
}

#[test]
fn the_default_place_is_beside_a_submodule_or_a_bare_repository() {
    let mut world = DevWorld::new();
    world.world.set("NSBX_DEV_WT_ROOT", "");
    world.world.extend_profile("[dev]\nworktree_root = \"\"");
    let add = "git -C super -c protocol.file.allow=always submodule -q add ../el el";
    world.sh(world.dir(), &format!("git init -q super; {add}; git clone -q --bare el bare.git"));
    for (name, repo) in [("a", "super/el"), ("b", "bare.git")] {
        let tree = world.dir().join(format!("{repo}-worktrees/{name}"));
        for from in [repo, tree.as_str()] {
            let dev = world.json(&["dev", name, "--no-engram", "--repo", from]);
            assert_eq!(dev["worktree"], tree.as_str());
        }
        world.nsbx(&["dev-down", name, "--repo", repo]).ok();
        assert!(!tree.exists());
    }
}

#[test]
fn running_it_again_resumes_whatever_is_left() {
    let (world, _live) = DevWorld::with_live();
    let tree = world.worktree("a");
    world.nsbx(&["dev", "a", "--prefix", "wt/", "--no-engram"]).ok();
    world.sh(&tree, "echo 1 > done; git add done; git commit -qm done; echo 2 > doing");
    let pid = world.json(&["dev", "a"])["sandbox"]["pid"].clone();
    let again = world.json(&["dev", "a"]);
    assert_eq!((&again["sandbox"]["pid"], &again["branch"]), (&pid, &"wt/a".into()));
    assert!(tree.join("doing").exists());
    world.nsbx(&["dev", "a", "--worktree", "elsewhere"]).exits(3).says("already has the worktree");

    fs::remove_dir_all(&tree).unwrap();
    world.nsbx(&["dev", "a", "--base", "main"]).ok().says("is not applied");
    assert!(tree.join("done").exists() && tree.join(".nsbx-env").exists());
    world.nsbx(&["dev-down", "a"]).ok();
    world.nsbx(&["dev", "a"]).ok().says("wt/a (resumed)");
    assert!(tree.join("done").exists());
}

#[test]
fn a_moved_worktree_keeps_what_is_staged_and_can_be_repaired() {
    let world = DevWorld::new();
    let (tree, moved) = (world.bare_worktree("a"), world.worktree("moved"));
    world.sh(&tree, "echo staged > new; git add new; rm new");
    fs::rename(&tree, &moved).unwrap();
    for command in [&["dev", "a", "--no-engram"][..], &["dev-down", "a"]] {
        world.nsbx(command).exits(3).says("staged: new").says("git worktree repair");
    }
    assert_eq!(world.sh(&moved, "git worktree repair; git show :new"), "staged");
    assert_eq!(world.json(&["dev", "a", "--no-engram"])["worktree"], moved.as_str());
}

#[test]
fn a_sandbox_builds_from_its_worktree_after_that_has_moved() {
    let (world, _live) = DevWorld::with_live();
    let (tree, moved) = (world.worktree("a"), world.worktree("moved"));
    world.nsbx(&["dev", "a"]).ok();
    let mut git = world.program("git");
    git.current_dir(&world.repo).args(["worktree", "move"]).args([&tree, &moved]).run().ok();
    world.nsbx(&["dev", "a"]).ok();
    world.nsbx(&["dev", "b", "--no-engram", "--worktree", tree.as_str()]).ok();
    set_greeting(&tree, "someone else's");
    set_greeting(&moved, "mine");
    world.nsbx_in(&moved, &["build"]).ok();
    assert_eq!(world.greeting("a"), "mine");
}

#[test]
fn a_moved_worktree_never_shares_an_index_with_its_successor() {
    let world = DevWorld::new();
    let (tree, moved) = (world.bare_worktree("a"), world.worktree("moved"));
    fs::rename(&tree, &moved).unwrap();
    let again = world.nsbx(&["dev", "a", "--no-engram"]).ok();
    world.sh(&moved, "echo 1 > new; git add new || true");
    assert_eq!(world.sh(&tree, "git status --porcelain"), "");
    again.says("if you moved it");
}

#[test]
fn places_where_work_would_be_lost_or_in_the_way_are_refused() {
    let (mut world, live) = DevWorld::with_live();
    world.world.set("TMPDIR", world.dir().join("temp"));
    fs::create_dir(world.dir().join("temp")).unwrap();
    symlink("temp", world.dir().join("link")).unwrap();
    symlink(live.data_dir(), world.dir().join("store")).unwrap();
    world.write("full/file", "mine");
    for (place, reason) in [
        ("temp/a", "temp folder"),
        ("link/new/a", "temp folder"),
        ("~/.neuron/sandboxes/x", "state root"),
        ("store/a", "live store"),
        ("~/.neuron/backups/a", "belongs to live"),
        ("full", "not a linked worktree"),
        ("el", "not a linked worktree"),
    ] {
        world.nsbx(&["dev", "a", "--worktree", place]).exits(3).says(reason);
    }
    assert_nothing_was_made(&world);
}

#[test]
fn bad_input_is_named_and_makes_nothing() {
    let world = DevWorld::new();
    let dev = |args: &[&str]| world.nsbx(&[&["dev", "a", "--no-engram"], args].concat());
    dev(&["--repo", "missing"]).exits(1).says("not in a git repository");
    dev(&["--base", "nope"]).exits(1).says("no branch, tag or commit named `nope`");
    dev(&["--prefix", "a b/"]).exits(2).says("does not allow a branch");
    dev(&["--build"]).exits(2);
    world.nsbx(&["dev", "../a"]).exits(3).says("not a plain name");
    world.nsbx(&["dev", "a"]).exits(1).says(".plist");
    assert_nothing_was_made(&world);
}

#[test]
fn a_branch_called_dev_gets_gits_words_and_a_way_round() {
    let world = DevWorld::new();
    let gits = world.sh(&world.repo, "git branch dev; git branch dev/a 2>&1 || true");
    assert!(gits.contains("refs/heads/dev"));
    world.nsbx(&["dev", "a", "--no-engram"]).exits(1).says(&gits).says("--prefix wt/");
    world.nsbx(&["dev", "a", "--no-engram", "--prefix", "wt/"]).ok();
}

#[test]
fn what_belongs_to_something_else_is_neither_adopted_nor_destroyed() {
    let (world, _live) = DevWorld::with_live();
    world.nsbx(&["create", "a"]).ok();
    world.nsbx(&["dev", "a"]).exits(3).says("does not belong");

    let tree = world.bare_worktree("b");
    world.nsbx(&["dev", "c", "--worktree", tree.as_str()]).exits(3).says("dev worktree b");
    let other = nsbx_tests::standin().el_repo(world.dir().join("other"));
    world.nsbx(&["dev", "b", "--repo", other.as_str()]).exits(3).says("not of");
    world.nsbx(&["create", "b"]).ok();
    world.nsbx(&["dev-down", "b", "--force"]).ok().says("so it is kept");
    assert_eq!((world.nodes("a"), world.nodes("b")), (600, 600));
}

#[test]
fn a_failure_undoes_what_that_run_made_and_nothing_else() {
    let (world, live) = DevWorld::with_live();
    let hook = ".git/hooks/post-checkout";
    world.sh(&world.repo, &format!("mkdir -p .git/hooks; echo 'exit 1' > {hook}; chmod +x {hook}"));
    world.nsbx(&["dev", "a"]).exits(1);
    assert_nothing_was_made(&world);
    fs::remove_file(world.repo.join(hook)).unwrap();
    world.nsbx(&["dev", "a", "--port", &live.port().to_string()]).exits(3);

    world.sh(&world.repo, "git branch dev/a");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    world.nsbx(&["dev", "a", "--port", &port]).exits(1);
    assert!(world.branches() == "dev/a main" && !world.worktree("a").exists());

    let tree = world.bare_worktree("a");
    world.nsbx(&["dev", "a", "--port", &port]).exits(1);
    assert!(tree.join(".nsbx-env").exists());
}

#[test]
fn a_failure_keeps_work_that_git_status_would_not_show() {
    let world = DevWorld::new();
    world.sh(&world.repo, "git config status.showUntrackedFiles no; mkdir -p .git/hooks");
    let hidden_edit = format!("git update-index --assume-unchanged {SERVER}; echo mine > {SERVER}");
    for (name, work, file) in [("a", "echo mine > new", "new"), ("b", &hidden_edit, SERVER)] {
        let hook = world.write("el/.git/hooks/post-checkout", format!("{work}; exit 1"));
        nsbx_tests::set_mode(&hook, 0o755);
        world.nsbx(&["dev", name, "--no-engram"]).exits(1).says("warning: kept").says(file);
        assert_eq!(fs::read_to_string(world.worktree(name).join(file)).unwrap(), "mine\n");
    }
}

#[test]
#[ignore = "slow: it strikes at every step"]
fn cancelled_at_any_step_it_leaves_nothing() {
    let (world, _live) = DevWorld::with_live();
    for step in 1.. {
        let outcome = world.nsbx_with_fault("cancel", step, &["dev", "a"]);
        if !outcome.mentions("fault at") {
            return assert!(outcome.code == Some(0) && step > 6, "{outcome}");
        }
        outcome.exits(130).never_says("warning: kept");
        assert_nothing_was_made(&world);
    }
}

#[test]
#[ignore = "slow: it strikes at every step"]
fn killed_at_any_step_it_can_be_resumed_or_taken_down() {
    let (world, _live) = DevWorld::with_live();
    for step in 1.. {
        if !world.nsbx_with_fault("kill", step, &["dev", "a"]).mentions("fault at") {
            return assert!(step > 6);
        }
        world.nsbx(&["dev", "a"]).ok();
        assert_eq!(world.nodes("a"), 600);
        world.nsbx(&["dev-down", "a", "--delete-branch"]).ok();

        world.nsbx_with_fault("kill", step, &["dev", "a"]).says("fault at");
        world.nsbx(&["dev-down", "a", "--delete-branch"]).exits(if step == 1 { 1 } else { 0 });
        assert_eq!(world.branches(), "main");
        assert!(!world.worktree("a").exists() && !world.sandbox_dir("a").exists());
    }
}

#[test]
fn a_checkout_that_was_killed_is_recognised_in_any_language() {
    let mut world = DevWorld::new();
    world.world.set("LANGUAGE", "de");
    world.write("el/.git/info/attributes", "* filter=fatal\n");
    world.sh(&world.repo, "git config filter.fatal.smudge 'echo $LANGUAGE > ~/spoken; kill -9 0'");
    assert_eq!(world.command(&["dev", "a", "--no-engram"]).process_group(0).run().code, None);
    world.sh(&world.repo, "git config --unset filter.fatal.smudge");

    world.nsbx(&["dev", "a", "--no-engram"]).exits(3).says("only half checked out");
    // Git translates only where a locale is installed, so see what it was asked to speak.
    assert_eq!(fs::read_to_string(world.home().join("spoken")).unwrap(), "C\n");
}

#[test]
fn a_worktree_and_a_pin_that_disagree_are_both_named() {
    let (world, _live) = DevWorld::with_live();
    world.nsbx(&["dev", "first"]).ok();
    let second = world.bare_worktree("second");
    let pinned = |args: &[&str], dir| {
        world.command(args).env("NSBX_SANDBOX", "first").current_dir(dir).run()
    };
    pinned(&["status"], world.dir()).ok().says("first");
    pinned(&["status"], &second).exits(2).says("first").says("second");
    pinned(&["status", "first"], &second).ok();
    world.nsbx_in(&world.repo, &["status"]).exits(2).says("no sandbox was named");
}
