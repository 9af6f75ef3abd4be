//! Builds of the stand-in daemon, seeded stores and El repositories.

use std::fs::{self, File};
use std::process::Command;

use camino::{Utf8Path, Utf8PathBuf};
use sha2::{Digest, Sha256};

use crate::Scale;
use crate::digest::digest_files;
use crate::programs::{copy, git, make_dir, run};

const EL_TREE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/el");
const FAULT_LIST: &str = include_str!("../el/lang/runtime/engram_fault_list.h");
/// Hex digits of a digest that name a cache entry.
const KEY_LENGTH: usize = 16;
/// Set to the data folder in the live job, and so equal to it only in production.
pub(crate) const IS_LIVE: &str = "STANDIN_IS_LIVE";

/// A misbehaviour that can be baked into a build.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// Its name in El.
    pub name: &'static str,
    /// What it does, in a line.
    pub description: &'static str,
}

/// Every fault.
pub fn faults() -> impl Iterator<Item = Fault> {
    FAULT_LIST.lines().filter(|line| line.starts_with("FAULT(")).filter_map(|line| {
        let mut quoted = line.split('"').skip(1).step_by(2);
        Some(Fault { name: quoted.next()?, description: quoted.next()? })
    })
}

/// Makes builds of the stand-in daemon, and keeps them in a cache that threads and processes share.
#[derive(Clone, Debug)]
pub struct Standin {
    /// The part of the cache for the present content of the El tree.
    cache: Utf8PathBuf,
}

impl Standin {
    /// Uses `cache_dir`, making it if need be. Nothing is compiled yet.
    pub fn new(cache_dir: impl AsRef<Utf8Path>) -> Self {
        let key = digest_files(&[EL_TREE.into()]);
        Self { cache: make_dir(&cache_dir.as_ref().join(&key[..KEY_LENGTH])) }
    }

    /// A build with these faults; with none, the sound build. The file is shared: do not change it.
    pub fn binary(&self, faults: &[&str]) -> Utf8PathBuf {
        self.binary_with(&fault_statements(faults, ""))
    }

    /// A build that has these faults only when it runs on the data folder of a [`Live`](crate::Live).
    pub fn binary_failing_only_live(&self, faults: &[&str]) -> Utf8PathBuf {
        self.binary_with(&fault_statements(faults, &format!(" when \"{IS_LIVE}\"")))
    }

    /// A sound build with other bytes than the stock one: it answers `/api/edition` with `edition`.
    pub fn binary_of_edition(&self, edition: &str) -> Utf8PathBuf {
        self.binary_with(&format!("let edition = \"{edition}\"\nroute \"/api/edition\" edition\n"))
    }

    /// Writes a store into `dir`, which must not hold one. The same scale gives the same bytes.
    pub fn seed(&self, dir: impl AsRef<Utf8Path>, scale: Scale) {
        run(Command::new(self.binary(&[]))
            .arg("--seed")
            .arg(make_dir(dir.as_ref()))
            .args([scale.nodes.to_string(), scale.edges.to_string()]));
    }

    /// Makes `dir` a git repository of the El tree, with one commit on `main` and a committer set.
    pub fn el_repo(&self, dir: impl AsRef<Utf8Path>) -> Utf8PathBuf {
        let repo = make_dir(dir.as_ref());
        copy(&Utf8Path::new(EL_TREE).join("."), &repo);
        git(&repo, &["init", "--quiet", "--initial-branch=main"]);
        git(&repo, &["config", "user.name", "Stand-in"]);
        git(&repo, &["config", "user.email", "standin@example.invalid"]);
        git(&repo, &["add", "--all"]);
        git(&repo, &["commit", "--quiet", "--message=Add the stand-in engram"]);
        repo
    }

    /// A build of `server.el` followed by `statements`.
    fn binary_with(&self, statements: &str) -> Utf8PathBuf {
        let key = hex::encode(Sha256::digest(statements));
        let built = self.cached(&key[..KEY_LENGTH], |dir| {
            let tree = Utf8Path::new(EL_TREE);
            copy(&tree.join("engram/src/."), dir);
            let program = format!("import \"server.el\"\n{statements}");
            fs::write(dir.join("main.el"), program).expect("cannot write main.el");
            let elc = tree.join("lang/dist/platform/elc");
            let c_source = run(Command::new(elc).arg("main.el").current_dir(dir));
            fs::write(dir.join("engram.c"), c_source).expect("cannot write engram.c");
            let objects = files_in(&self.runtime_objects());
            run(cc(dir).args(["-o", "engram", "engram.c"]).args(objects).arg("-lpthread"));
        });
        built.join("engram")
    }

    fn runtime_objects(&self) -> Utf8PathBuf {
        self.cached("runtime", |dir| {
            let sources = files_in(&runtime_dir()).into_iter().filter(|path| {
                let name = path.file_name().unwrap_or_default();
                name == "el_runtime.c" || (name.starts_with("engram_") && name.ends_with(".c"))
            });
            run(cc(dir).arg("-c").args(sources));
        })
    }

    /// The cache's folder `name`, which the first caller fills while the others wait.
    fn cached(&self, name: &str, fill: impl FnOnce(&Utf8Path)) -> Utf8PathBuf {
        let entry = self.cache.join(name);
        let lock_path = entry.with_extension("lock");
        let _held = File::create(&lock_path)
            .and_then(|file| file.lock().map(|()| file))
            .unwrap_or_else(|error| panic!("cannot lock {lock_path}: {error}"));
        if !entry.exists() {
            let partial = make_dir(&entry.with_extension("partial"));
            fill(&partial);
            fs::rename(&partial, &entry)
                .unwrap_or_else(|error| panic!("cannot create {entry}: {error}"));
        }
        entry
    }
}

fn fault_statements(names: &[&str], condition: &str) -> String {
    let statement = |name: &&str| {
        assert!(faults().any(|fault| fault.name == *name), "no fault is named {name:?}");
        format!("fault \"{name}\"{condition}\n")
    };
    names.iter().map(statement).collect()
}

fn runtime_dir() -> Utf8PathBuf {
    Utf8Path::new(EL_TREE).join("lang/runtime")
}

fn cc(dir: &Utf8Path) -> Command {
    let mut command = Command::new("cc");
    command.current_dir(dir).args(["-std=c11", "-O2", "-I"]).arg(runtime_dir());
    command
}

fn files_in(dir: &Utf8Path) -> Vec<Utf8PathBuf> {
    let mut files: Vec<_> = dir
        .read_dir_utf8()
        .and_then(|entries| entries.map(|entry| Ok(entry?.into_path())).collect())
        .unwrap_or_else(|error| panic!("cannot list {dir}: {error}"));
    files.sort();
    files
}
