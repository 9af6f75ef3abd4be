//! Private, running copies of a live stateful daemon.
//!
//! [`Nsbx`] is the way in. It makes a [`Sandbox`]: a snapshot of live's store, served by live's
//! own binary (or a changed one) on a port of its own, and fenced off from live by the kernel.
//! What is particular to a daemon is in a [`Profile`].
//!
//! ```no_run
//! use nsbx_core::{CreateOptions, Nsbx, Settings};
//!
//! let nsbx = Nsbx::new(Settings::from_env()?);
//! let sandbox = nsbx.create("trial", &CreateOptions::default())?;
//! let client = sandbox.client()?;
//! client.write("this never reaches live")?;
//! println!("{} holds {}", sandbox.url(), client.counts()?);
//! sandbox.destroy()?;
//! # Ok::<(), nsbx_core::Error>(())
//! ```
//!
//! The library never prints or exits. It reads the environment only in [`Settings::from_env`],
//! and reports progress to an [`Observer`].
//!
//! Paths, times and JSON values are the types of three crates, which are re-exported:
//!
//! ```
//! use nsbx_core::{camino::Utf8PathBuf, jiff::Timestamp, serde_json::Value};
//! ```

// The layers, from the lowest. Each imports only from those before it, which a test checks.
mod base;

pub mod supervise;

pub mod profile;

mod daemon;

pub mod live;

mod sandbox;

mod workflows;

mod nsbx;

pub use camino;
pub use jiff;
pub use nsbx_build::{Compilers, Source};
pub use nsbx_snapshot::{Change, Digest};
pub use serde_json;

pub use crate::base::{
    Error, ErrorKind, Event, Name, Observer, Reason, Reporter, Result, Settings,
};
pub use crate::daemon::{
    Answer, Baseline, Client, Counts, Item, Keystone, Probe, Reply, Request, items,
};
pub use crate::nsbx::Nsbx;
pub use crate::profile::Profile;
pub use crate::sandbox::Refreshed;
pub use crate::sandbox::{
    Checkpoint, CloneMethod, Collected, CreateOptions, Diff, Entry, Fork, GcOptions, Isolation,
    ItemChanges, ItemDiff, KeystoneDiff, Manifest, Pair, ProbeDiff, Provenance, Rebuilt, RunRecord,
    Runtime, RuntimeKind, Sandbox, Scratch, State, Status, Streams, TempSandbox,
};
pub use crate::supervise::{FenceReport, Protection, Stopped};
pub use crate::workflows::dev::{Dev, DevDownOptions, DevOptions, DevRemoved};
pub use crate::workflows::doctor::self_test::SelfTest;
pub use crate::workflows::doctor::{Correction, Diagnosis, Finding, Severity};
pub use crate::workflows::init::{JobSource, ProfileDraft};

/// Files as nsbx keeps its own: private, versioned, and replaced whole or not at all. Every error
/// names its path.
pub mod files {
    pub use crate::base::files::{
        copy_with_mode, entries, is_script, make_dir, open_to_append, parent, read_end, read_small,
        read_up_to, remove, rename, sync_parent, write_durably,
    };
    pub use crate::base::paths::{is_within, nearest_existing, resolve};
    pub use crate::base::{IoContext, Lock, Record};
}

/// Small helpers that the other nsbx crates share with this one. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::base::excerpt::{abridged, last_lines};
    pub use crate::base::shell;
    pub use crate::base::spelling::nearest;
    pub use crate::base::token::random_hex;
    pub use crate::base::wait::{both, both_while};
    pub use crate::daemon::fields::{
        Aspect, Field, Fields, Place, Rename, Shape, Visit, looks_like_id, names_an_id, show, walk,
    };
    pub use crate::daemon::items::stable::is_stable_field;
    pub use crate::daemon::queries::{fetch_whole, text_of};
    pub use crate::daemon::recording::{Exchange, Keys, Recording};
    pub use crate::live::job::how_to_name_binary;
    pub use crate::live::launchd::{NO_SUCH_SERVICE, plist_path};
    pub use crate::live::program::{Code, Program};
    pub use crate::live::questions::{objection_to_restart, objection_to_swap};
    pub use crate::live::systemd::{Properties, QUESTION_LIMIT, Unit};
    pub use crate::sandbox::spares::Spares;
    pub use crate::sandbox::throwaway::{Throwaway, ThrowawayJob};
    pub use crate::sandbox::{BuiltSource, Workspace};
    pub use crate::workflows::doctor::self_test::subject::attempt;
}
