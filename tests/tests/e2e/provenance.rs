//! What a cutover records of its code, and the gate and cautions that follow from that.

use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_tests::{APPROVE, ONLY_FOR_LIVE, Outcome, Production, Run, standin};
use serde_json::Value;

use crate::dev_world::{QUICK_RECIPE, SERVER, set_greeting};

struct Team {
    prod: Production,
    repo: Utf8PathBuf,
}

impl Team {
    fn new() -> Self {
        let mut prod = Production::bare(|live| live, |_| ());
        let repo = standin().el_repo(prod.world.dir().join("el"));
        prod.world.extend_profile(&[ONLY_FOR_LIVE, QUICK_RECIPE].concat());
        prod.world.set("EL_REPO", &repo);
        prod.world.set("NSBX_DEV_WT_ROOT", prod.world.dir().join("trees"));
        Self { prod, repo }
    }

    #[track_caller]
    fn sh(&self, dir: &Utf8Path, script: &str) -> String {
        let outcome = self.prod.world.program("sh").args(["-ec", script]).current_dir(dir).run();
        outcome.ok().stdout.trim_end().into()
    }

    /// Commits a new greeting on a new branch of `main`, and returns the commit.
    fn branch(&self, name: &str) -> String {
        self.sh(&self.repo, &format!("git switch -qc {name} main"));
        set_greeting(&self.repo, name);
        self.sh(&self.repo, &format!("git commit -qam 'Greet as {name}'; git rev-parse HEAD"))
    }

    fn nsbx(&self, args: &[&str]) -> Outcome {
        self.prod.world.nsbx(args)
    }

    /// Runs a command that changes a sandbox's binary, and records a PASS of that.
    fn passing(&self, args: &[&str]) {
        self.nsbx(args).ok();
        self.prod.world.record_pass(args[1]);
    }

    fn history(&self) -> Value {
        self.prod.world.json(&["history"])
    }
}

/// Under launchd, every new binary gets one.
#[track_caller]
fn assert_only_the_usual_caution(plan: nsbx_tests::Outcome) {
    let plan = plan.ok().says("privacy grants").stdout;
    assert_eq!(plan.matches("caution").count(), 1, "{plan}");
}

#[test]
fn a_release_cannot_silently_erase_another() {
    let team = Team::new();
    let [a, b] = ["a", "b"].map(|name| team.branch(name));
    ["a", "b"].iter().for_each(|name| team.passing(&["create", name, "--branch", name]));
    team.nsbx(&["promote", "a", APPROVE, "--reason", "the a route"]).ok();

    assert_eq!(team.prod.world.json(&["list"])[1]["validation"], "stale");
    team.nsbx(&["list"]).ok().says("refresh").never_says("fresh pass");
    team.nsbx(&["promote", "b"]).exits(3).says("nsbx refresh b");
    team.passing(&["refresh", "b"]);
    let refusal = team.nsbx(&["promote", "b", APPROVE, "--json"]).exits(3).says("Greet as a");
    assert_eq!(refusal.says(&a[..7]).json()["error"]["reason"], "missing-commit");
    team.nsbx(&["promote", "b", "--allow-revert"]).ok().says("leaves service").says("Greet as a");

    // The same change under another id is not lacking.
    team.sh(
        &team.repo,
        &format!("git switch -qc c main; git commit -qm c --allow-empty; git cherry-pick {a}"),
    );
    set_greeting(&team.repo, "c");
    team.sh(&team.repo, "git commit -qam 'Greet as c'");
    team.passing(&["create", "c", "--branch", "c"]);
    assert_only_the_usual_caution(team.nsbx(&["promote", "c"]));

    team.nsbx(&["promote", "b", APPROVE, "--allow-revert"]).ok();
    team.nsbx(&["rollback", APPROVE, "--reason", "a is needed"]).ok();
    let history = team.history();
    let column =
        |pointer| Vec::from_iter((0..3).map(|at| history[at].pointer(pointer).unwrap().clone()));
    assert_eq!(column("/source/commit"), [&*a, &*b, &*a]);
    assert_eq!(column("/source/branch"), ["a", "b", "a"]);
    assert_eq!(column("/in_service"), [true, false, false]);
    assert_eq!(column("/reason"), ["a is needed".into(), Value::Null, "the a route".into()]);
    assert_eq!([column("/user"), column("/outcome")], [["ana"; 3], ["done"; 3]]);
    team.nsbx(&["history"]).ok().says(&format!("commit {} of a", &a[..12]));

    // After the rollback, production has a's commit again.
    team.nsbx(&["promote", "b"]).exits(3).says("Greet as a");
    team.nsbx(&["promote", "b", "--allow-revert"])
        .ok()
        .says("rolled back before")
        .says("a is needed");
    team.passing(&["build", "b", "--binary", standin().binary_of_edition("next").as_str()]);
    team.nsbx(&["promote", "b"]).ok().says("commit is not known");
}

#[test]
fn a_clone_that_has_not_fetched_productions_commit_is_refused() {
    let team = Team::new();
    team.sh(team.prod.world.dir(), "git clone -q el other");
    team.branch("a");
    team.passing(&["create", "a", "--branch", "a"]);
    team.nsbx(&["promote", "a", APPROVE]).ok();
    // A promote of the same binary does not make nsbx forget where that came from.
    team.passing(&["create", "same"]);
    team.nsbx(&["promote", "same", APPROVE]).ok().says("only be restarted");
    team.passing(&["create", "b", "--source", "other"]);
    team.nsbx(&["promote", "b"]).exits(3).says("does not show the commit").says("fetch");
}

#[test]
fn edits_that_were_not_built_or_not_committed_are_named_and_the_diff_is_kept() {
    let team = Team::new();
    team.passing(&["dev", "f"]);
    let tree = team.prod.world.dir().join("trees/f");
    set_greeting(&tree, "as built");
    let unbuilt = format!("the edit to {SERVER} in {tree} was not built");
    team.nsbx(&["validate", "f", "--only", "stop-in-time"]).ok().says(&unbuilt);
    team.nsbx(&["promote", "f"]).ok().says(&unbuilt);

    fs::write(tree.join("a new file"), "not yet added\n").unwrap();
    team.sh(&tree, "git config diff.noprefix true; git config color.ui always");
    team.passing(&["build", "f"]);
    team.nsbx(&["promote", "f"]).ok().says("not committed").never_says("was not built");
    team.nsbx(&["status", "f", "--json"]).ok().never_says("as built");
    team.sh(&tree, "git add -A; git commit -qm 'The same files'");
    team.nsbx(&["promote", "f"]).ok().never_says("was not built");
    set_greeting(&tree, "edited since");
    team.nsbx(&["promote", "f", APPROVE]).ok().says(&unbuilt);

    let shipped = &team.history()[0];
    assert_eq!(
        (&shipped["source"]["branch"], &shipped["source"]["dirty"]),
        (&"dev/f".into(), &true.into())
    );
    let (commit, diff) =
        (shipped["source"]["commit"].as_str().unwrap(), shipped["diff"].as_str().unwrap());
    let rebuilt = team.sh(
        &team.repo,
        &format!("git switch -qd {commit}; git apply '{diff}'; cat {SERVER} 'a new file'"),
    );
    assert!(rebuilt.contains("as built") && rebuilt.ends_with("not yet added"), "{rebuilt}");
    assert!(team.prod.last_record().0.join("validate.json").exists());
}

#[test]
fn an_old_snapshot_and_a_binary_that_failed_before_get_a_caution() {
    let prod = Production::faulty("dies-at-boot");
    assert_only_the_usual_caution(prod.world.nsbx(&["promote", "next"]));
    prod.promote(&[]).exits(5);
    let mut manifest = prod.world.stored("next", "manifest.json");
    manifest["snapshot_at"] =
        (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(30)).to_string().into();
    fs::write(prod.world.sandbox_dir("next").join("manifest.json"), manifest.to_string()).unwrap();
    prod.world.nsbx(&["promote", "next"]).ok().says("30 hours old").says("rolled back before");
    let failed = &prod.world.json(&["history"])[0];
    assert!(failed["outcome"] == "rolled-back" && failed["in_service"] == false, "{failed}");
}

#[test]
fn a_change_that_only_a_merge_made_is_not_erased() {
    let team = Team::new();
    let side = team.branch("side");
    team.sh(&team.repo, "git switch -qc a main; git merge -q --no-ff --no-commit side");
    team.sh(&team.repo, "echo 1 > fix; git add fix; git commit -qm 'Merge and fix'");
    team.passing(&["create", "a", "--branch", "a"]);
    team.nsbx(&["promote", "a", APPROVE]).ok();
    team.sh(&team.repo, &format!("git switch -qc b {side}"));
    set_greeting(&team.repo, "b");
    team.sh(&team.repo, "git commit -qam b");
    team.passing(&["create", "b", "--branch", "b"]);
    team.nsbx(&["promote", "b"]).exits(3).says("Merge and fix");

    // Another person's backups folder does not show what production has.
    let backups = team.prod.last_record().0.parent().unwrap().to_owned();
    team.prod.wait_for_watcher();
    fs::rename(&backups, backups.with_extension("theirs")).unwrap();
    team.nsbx(&["promote", "b"]).ok().says("not on record here");
}

#[test]
fn no_commit_is_recorded_unless_it_is_the_one_that_was_built() {
    let mut team = Team::new();
    let commit =
        |team: &Team, name| team.prod.world.json(&["status", name])["source"]["commit"].take();
    team.sh(&team.repo, "echo /old >> .git/info/exclude; git archive --prefix old/ main | tar x");
    team.nsbx(&["create", "old", "--source", team.repo.join("old").as_str()]).ok();
    assert_eq!(commit(&team, "old"), Value::Null);

    team.branch("a");
    let binary = standin().binary_of_edition("next");
    team.prod.world.extend_profile(&format!(
        "{ONLY_FOR_LIVE}
         [build]
         command = ['sh', '-c', 'git switch -q main; cp {binary} {{out}}/d; git switch -q a']
         output = '{{out}}/d'"
    ));
    team.nsbx(&["create", "a", "--source", team.repo.as_str()]).ok().says("HEAD moved");
    assert_eq!(commit(&team, "a"), Value::Null);
}

#[test]
fn rollback_names_the_promote_that_brought_a_binary_which_a_later_one_kept() {
    let prod = Production::sound();
    prod.promote(&[]).ok();
    let first = prod.last_record().0.file_name().unwrap().to_owned();
    prod.wait_for_watcher();
    prod.world.nsbx(&["create", "same"]).ok();
    prod.world.record_pass("same");
    prod.world.nsbx(&["promote", "same", APPROVE]).ok();
    prod.world.nsbx(&["rollback"]).exits(3).says(&format!("`nsbx rollback {first}`"));
}
