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

mod baseline;
mod client;
mod copy;
mod create;
mod dev;
mod doctor;
mod error;
mod event;
mod excerpt;
mod exports;
mod fence;
mod files;
mod fork;
mod gc;
mod guard;
mod init;
mod launcher;
mod layout;
mod live;
mod lock;
mod manifest;
mod name;
mod paths;
mod port;
mod process;
mod profile;
mod readiness;
mod record;
mod redirect;
mod root;
mod run;
mod runtime;
mod sandbox;
mod scratch;
mod settings;
mod shell;
mod slot;
mod spelling;
mod template;
mod token;
mod wait;

pub use camino;
pub use jiff;
pub use nsbx_build::{Compilers, Source};
pub use nsbx_snapshot::{Change, Digest};
pub use serde_json;

pub use crate::client::{Client, Counts, Item, Reply, Request};
pub use crate::create::CreateOptions;
pub use crate::dev::{Dev, DevDownOptions, DevOptions, DevRemoved};
pub use crate::doctor::{Correction, Diagnosis, Finding, Severity};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::event::{Event, Observer};
pub use crate::fence::{FenceReport, Protection};
pub use crate::fork::Fork;
pub use crate::gc::{Collected, GcOptions};
pub use crate::init::{JobSource, ProfileDraft};
pub use crate::manifest::{CloneMethod, Provenance, RuntimeKind};
pub use crate::name::Name;
pub use crate::process::Stopped;
pub use crate::profile::Profile;
pub use crate::root::{Entry, Nsbx};
pub use crate::run::{RunRecord, Streams};
pub use crate::runtime::Runtime;
pub use crate::sandbox::{
    Checkpoint, Diff, KeystoneDiff, Pair, ProbeDiff, Rebuilt, Sandbox, State, Status, TempSandbox,
};
pub use crate::settings::Settings;

/// What the other nsbx crates share with this one. Like every item that the documentation hides,
/// it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::baseline::{Baseline, Keystone, Probe, Reading};
    pub use crate::client::{LARGEST_BODY, Selector};
    pub use crate::error::{IoContext, refusal};
    pub use crate::event::Reporter;
    pub use crate::excerpt::{abridged, last_lines};
    pub use crate::fence::Fence;
    pub use crate::launcher::Launcher;
    pub use crate::layout::Layout;
    pub use crate::live::{
        Job, Live, Protected, QUESTION_LIMIT, backups_dir, given, launchd, systemd,
    };
    pub use crate::lock::Lock;
    pub use crate::manifest::Manifest;
    pub use crate::process::{
        Group, Image, Invocation, KILL_LIMIT, Lineage, Process, TOKEN_VAR, boot_id, detach,
        listeners,
    };
    pub use crate::profile::spec;
    pub use crate::record::Record;
    pub use crate::redirect::LARGEST_CONFIG;
    pub use crate::run::{Finished, Unattended, run_bounded};
    pub use crate::scratch::Scratch;
    pub use crate::spelling::nearest;

    pub mod files {
        pub use crate::files::*;
    }
    pub mod paths {
        pub use crate::paths::*;
    }
    pub mod shell {
        pub use crate::shell::*;
    }

    pub mod token {
        pub use crate::token::*;
    }
    pub mod wait {
        pub use crate::wait::*;
    }
}
