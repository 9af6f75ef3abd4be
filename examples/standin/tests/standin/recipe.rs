//! The El repository, built as the real one is.

use std::fs;
use std::process::{Command, Output};

use camino::Utf8Path;

use crate::home::{Home, standin};

const ELC: &str = "lang/dist/platform/elc engram/src/server.el";

fn shell(repo: &Utf8Path, script: &str) -> Output {
    Command::new("sh").args(["-ec", script]).current_dir(repo).output().unwrap()
}

#[test]
fn an_edit_built_by_the_recipe_changes_the_answer() {
    let home = Home::new();
    let repo = standin().el_repo(home.path().join("el"));
    assert_eq!(shell(&repo, "git status --short --branch").stdout, b"## main\n");
    let source = repo.join("engram/src/server.el");
    fs::write(&source, fs::read_to_string(&source).unwrap().replace("Hello", "Goodbye")).unwrap();

    let cc = "cc -std=c11 -O2 -I lang/runtime engram.c \
              lang/runtime/el_runtime.c lang/runtime/engram_*.c -lpthread";
    let built = shell(&repo, &format!("{ELC} > engram.c; {cc}"));
    assert_eq!(String::from_utf8_lossy(&built.stderr), "");

    let live = home.live().env("ENGRAM_REAL_BIN", repo.join("a.out")).start();
    assert_eq!(live.get("/api/version")["greeting"], "Goodbye from the stand-in");
}

#[test]
fn elc_stops_half_way_on_a_bad_line_and_leaves_an_undefined_name_to_cc() {
    let home = Home::new();
    let repo = standin().el_repo(home.path().join("el"));
    let imported = repo.join("engram/src/version.el");

    fs::write(&imported, "\nlet version 2\n").unwrap();
    let stopped = shell(&repo, ELC);
    assert_eq!(stopped.status.code(), Some(1));
    assert!(stopped.stderr.starts_with(b"engram/src/version.el:2: error: "));
    assert!(stopped.stdout.ends_with(b"{\n"));

    fs::write(&imported, "").unwrap();
    let deferred = shell(&repo, ELC);
    assert!(deferred.status.success());
    let c_source = String::from_utf8_lossy(&deferred.stdout);
    assert!(c_source.contains("#error \"engram/src/server.el:6: undefined name version\""));
}
