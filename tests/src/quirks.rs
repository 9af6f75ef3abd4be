//! Awkward ways for live to be started, and to start and stop.

use std::fs;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_standin::Live;

use crate::{World, standin};

/// The script that live's job runs, which finds the daemon in `$ENGRAM_REAL_BIN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapper {
    /// The daemon takes the script's place.
    Exec,
    /// The daemon is the script's child, and outlives it.
    Loose,
    /// The daemon is in a session of its own, which no signal to the job's group reaches. This
    /// needs Linux's `setsid`.
    Detaching,
}

impl Wrapper {
    pub fn script(self) -> &'static str {
        match self {
            Self::Exec => "#!/bin/sh\nexec \"$ENGRAM_REAL_BIN\" \"$@\"\n",
            Self::Loose => "#!/bin/sh\n\"$ENGRAM_REAL_BIN\" \"$@\"\necho the daemon has ended\n",
            Self::Detaching => "#!/bin/sh\nsetsid \"$ENGRAM_REAL_BIN\" \"$@\" &\nwait\n",
        }
    }
}

/// The folder that live's job names in `STANDIN_QUIRKS`. The stand-in's README lists the quirks.
pub struct Quirks(Utf8PathBuf);

impl Quirks {
    pub const VARIABLE: &str = "STANDIN_QUIRKS";

    pub fn of(world: &World) -> Self {
        let dir = world.dir().join("quirks");
        fs::create_dir_all(&dir).unwrap();
        Self(dir)
    }

    /// Lays out a live, and makes the sandbox `a` of it with a candidate. Each binary has quirks.
    pub fn sandbox(world: &mut World, stock: &str, candidate: &str) -> Live {
        let (live, quirks) = (world.live().lay_out(), Self::of(world));
        let (variable, dir) = (Self::VARIABLE, quirks.dir());
        world.extend_profile(&format!(
            "launch.env.{variable} = {dir:?}\nfence.allow_write = [{dir:?}]"
        ));
        quirks.set("stock", stock);
        quirks.set("next", candidate);
        world.nsbx(&["create", "a", "--binary", standin().binary_of_edition("next").as_str()]).ok();
        live
    }

    pub fn dir(&self) -> &Utf8Path {
        &self.0
    }

    /// Gives an edition, or `stock`, quirks such as `deaf=1 boot_ms=500` from its next start on.
    pub fn set(&self, edition: &str, quirks: &str) {
        fs::write(self.0.join(edition), quirks.replace(' ', "\n") + "\n").unwrap();
    }

    /// A line for each time that a daemon started while another was running.
    pub fn overlaps(&self) -> String {
        fs::read_to_string(self.0.join("overlaps")).unwrap_or_default()
    }
}
