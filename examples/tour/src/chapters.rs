//! What the tour shows.

use std::fmt::Debug;
use std::fs;

use nsbx_standin::{Live, Standin};

use crate::Result;
use crate::shell::Shell;

const OLD_GREETING: &str = "Hello from the stand-in";
const NEW_GREETING: &str = "Hello from my worktree";
const ROLLED_BACK: i32 = 5;

pub(crate) struct Tour<'a> {
    pub(crate) shell: Shell<'a>,
    pub(crate) standin: Standin,
    pub(crate) live: Live,
}

impl Tour<'_> {
    pub(crate) fn give(&self) -> Result {
        let (files, counts) = (self.live.fingerprint(), self.live.counts());
        println!(
            "Live is at {}, with {} nodes and {} edges.",
            self.live.url(),
            counts.nodes,
            counts.edges
        );
        println!("The load and the watch are cut short here; by default each lasts 15 s.");
        let live_is_untouched = || {
            confirm(
                "SHA-256 of live's store, plist and binary, as before",
                self.live.fingerprint(),
                files.clone(),
            )
        };
        self.sandbox_loop()?;
        live_is_untouched()?;
        self.code_change()?;
        self.dry_run()?;
        live_is_untouched()?;
        self.cutover()?;
        self.rollback()?;
        confirm("Live's counts, as at the start", self.live.counts(), counts)?;
        self.tidy_up()
    }

    fn sandbox_loop(&self) -> Result {
        heading("1. A private copy of live");
        self.shell.run("nsbx up")?;
        self.shell.expect_text(
            r#"nsbx run you-dev api /api/nodes '{"content": "only in the copy"}'"#,
            "only in",
        )?;
        let one_more = (self.live.counts().nodes + 1).to_string();
        self.shell.expect_text("nsbx run you-dev api /api/stats", &one_more)?;
        self.shell.run("nsbx validate you-dev")?;
        self.shell.run("nsbx destroy you-dev")
    }

    fn code_change(&self) -> Result {
        heading("2. A change to the daemon's code");
        self.shell.run("make dev NAME=hello")?;
        self.shell.expect_text("make run NAME=hello API=/api/version", OLD_GREETING)?;

        println!("\nWe edit one line of El in the worktree.");
        let source = self.live.home().join("el-worktrees/hello/engram/src/server.el");
        fs::write(&source, fs::read_to_string(&source)?.replace(OLD_GREETING, NEW_GREETING))?;
        self.shell.run("git -C ~/el-worktrees/hello diff --unified=0")?;
        self.shell.expect_text("make bt NAME=hello API=/api/version", NEW_GREETING)?;
        self.shell.run("git -C ~/el-worktrees/hello commit --quiet -am 'Change the greeting'")?;
        self.shell.run("make test NAME=hello")
    }

    fn dry_run(&self) -> Result {
        heading("3. The plan for production");
        self.shell.run("nsbx promote hello")?;
        self.live_greets_with(OLD_GREETING)
    }

    fn cutover(&self) -> Result {
        heading("4. The cutover");
        self.shell.run("nsbx promote hello --i-approve-prod-cutover")?;
        self.live_greets_with(NEW_GREETING)
    }

    fn rollback(&self) -> Result {
        heading("5. A binary that passes every rail, and boots empty only in production");
        let bad = self.standin.binary_failing_only_live(&["boots-empty"]);
        fs::hard_link(bad, self.live.home().join("bad-engram"))?;
        self.shell.run("nsbx create bad --binary ~/bad-engram")?;
        self.shell.run("nsbx validate bad")?;
        self.shell.expect_exit("nsbx promote bad --i-approve-prod-cutover", ROLLED_BACK)?;
        println!("\nIt exited with {ROLLED_BACK}: failed, and rolled back.");
        self.live_greets_with(NEW_GREETING)
    }

    fn tidy_up(&self) -> Result {
        heading("6. Tidying up");
        self.shell.run("nsbx destroy bad")?;
        self.shell.run("make destroy NAME=hello")
    }

    fn live_greets_with(&self, greeting: &str) -> Result {
        confirm(
            "Live's greeting",
            self.live.get("/api/version")["greeting"].as_str().unwrap_or_default(),
            greeting,
        )
    }
}

fn heading(title: &str) {
    println!("\n\n{title}\n{}", "=".repeat(title.len()));
}

fn confirm<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result {
    if found != expected {
        return Err(format!("{what}: expected {expected:?}, and found {found:?}").into());
    }
    println!("\n{what}: {found:?}");
    Ok(())
}
