//! The demo, told as a story. Each claim that it makes about live is checked.

use std::fmt::Debug;
use std::fs;

use nsbx_standin::Live;

use crate::Result;
use crate::shell::Shell;

const OLD_GREETING: &str = "Hello from the stand-in";
const NEW_GREETING: &str = "Hello from my worktree";
const REFUSED: i32 = 3;
const NOT_PASSED: i32 = 4;
const ROLLED_BACK: i32 = 5;

pub(crate) struct Story<'a> {
    pub(crate) shell: Shell<'a>,
    pub(crate) live: &'a Live,
}

impl Story<'_> {
    pub(crate) fn tell(&self) -> Result {
        let (files, counts) = (self.live.fingerprint(), self.live.counts());
        println!(
            "\nYou run a small graph database in production. It holds {} nodes, and there is\n\
             no other copy of them. Three new builds want to take its place.",
            counts.nodes
        );
        self.a_copy()?;
        self.a_bad_build()?;
        self.a_change_of_your_own()?;
        let untouched = "So far, not one byte of production's files has changed.";
        confirm(untouched, self.live.fingerprint(), files)?;
        self.the_cutover()?;
        self.a_build_that_lies()?;
        confirm("Production still has every node and edge.", self.live.counts(), counts)?;
        chapter("6. Tidying up", "The copies go, and your branch stays.");
        self.shell.run("nsbx destroy trial v4")?;
        self.shell.run("nsbx dev-down hello")
    }

    fn a_copy(&self) -> Result {
        chapter("1. A copy of your own", "nsbx copies the data and starts a second daemon on it.");
        self.shell.run("nsbx up trial")?;
        let write = r#"nsbx run trial api /api/nodes '{"content": "only in the copy"}'"#;
        self.shell.expect_text(write, "only in")
    }

    fn a_bad_build(&self) -> Result {
        chapter("2. A bad build is caught", "The first build starts, and every count is right.");
        self.shell.run("nsbx build trial --binary ~/builds/v2")?;
        println!("\nBut nsbx compares every node with what production's binary serves.");
        self.shell.expect_exit("nsbx validate trial", NOT_PASSED)?;
        println!("\nOne node is damaged, so this build cannot be shipped, even on purpose.");
        self.shell.expect_exit("nsbx promote trial --i-approve-prod-cutover", REFUSED)
    }

    fn a_change_of_your_own(&self) -> Result {
        chapter("3. A good build is proved", "The second is yours. It gets a worktree and a copy.");
        self.shell.run("nsbx dev hello")?;
        println!("\nYou change the daemon's greeting, commit, and build.");
        let source = self.live.home().join("el-worktrees/hello/engram/src/server.el");
        fs::write(&source, fs::read_to_string(&source)?.replace(OLD_GREETING, NEW_GREETING))?;
        self.shell.run("git -C ~/el-worktrees/hello commit --quiet -am 'Change the greeting'")?;
        self.shell.run("nsbx build hello")?;
        self.shell.expect_text("nsbx run hello api /api/version", NEW_GREETING)?;
        self.shell.run("nsbx validate hello")
    }

    fn the_cutover(&self) -> Result {
        chapter(
            "4. It goes to production",
            "With that PASS, nsbx backs production up and switches it.",
        );
        self.shell.run("nsbx promote hello --i-approve-prod-cutover")?;
        confirm("Production now gives your greeting.", &*self.greeting(), NEW_GREETING)
    }

    fn a_build_that_lies(&self) -> Result {
        chapter(
            "5. A bad build slips through, and is taken back",
            "The third build works on any copy, but starts with no data in production.",
        );
        self.shell.run("nsbx create v4 --binary ~/builds/v4")?;
        self.shell.expect_text("nsbx validate v4 | sed -n 1p", "PASS")?;
        self.shell.expect_exit("nsbx promote v4 --i-approve-prod-cutover", ROLLED_BACK)?;
        confirm("nsbx noticed, and put your build back.", &*self.greeting(), NEW_GREETING)
    }

    fn greeting(&self) -> String {
        self.live.get("/api/version")["greeting"].as_str().unwrap_or_default().into()
    }
}

fn chapter(title: &str, opening: &str) {
    println!("\n\n{title}\n{}\n\n{opening}", "=".repeat(title.len()));
}

/// Makes the `claim` only if it is true.
fn confirm<T: PartialEq + Debug>(claim: &str, found: T, expected: T) -> Result {
    if found != expected {
        return Err(format!("{claim:?} is untrue: expected {expected:?}, found {found:?}").into());
    }
    println!("\n{claim}");
    Ok(())
}
