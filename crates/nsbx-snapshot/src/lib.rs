//! Consistent copies of a folder that is being written, and digests of what they hold.
//!
//! [`capture`] copies a running daemon's store without its help. [`clone_tree`] copies a folder
//! that nobody is writing, and [`Inventory`] lists the digests of a folder's files.
//!
//! ```
//! use nsbx_snapshot::{Inventory, Patterns, Rules, capture};
//! use std::time::Duration;
//!
//! # let temp = tempfile::tempdir()?;
//! # let root = camino::Utf8Path::from_path(temp.path()).ok_or("not UTF-8")?;
//! let (live, copy) = (root.join("live"), root.join("copy"));
//! std::fs::create_dir(&live)?;
//! std::fs::write(live.join("store.wal"), "one record")?;
//!
//! let exclude = Patterns::new(&["*.tmp".into()])?;
//! let logs = Patterns::new(&["*.wal".into()])?;
//! capture(&live, &copy, &Rules::new(exclude, logs, Duration::from_secs(30)), &())?;
//!
//! assert_eq!(Inventory::of(&copy, &())?, Inventory::of(&live, &())?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod byte_copy;
mod cached_pages;
mod capture;
mod clone;
mod copier;
mod dest;
mod digest;
mod disk_use;
mod error;
mod hasher;
mod incremental_copy;
mod inventory;
mod links;
mod parallel;
mod patcher;
mod patterns;
mod platform;
mod preview;
mod progress;
mod reuse;
mod rules;
mod scan;
mod source_file;
mod status;
mod sync_watch;
mod timestamps;
mod tracked_file;
mod tree;
mod verify;
mod walk;

pub use cached_pages::CachedPages;
pub use capture::{Capture, Refreshed, capture, capture_roughly, capture_twice};
pub use clone::{can_reflink, clone_file, clone_tree};
pub use copier::Method;
pub use digest::Digest;
pub use disk_use::{TreeSize, copy_size, disk_use, free_space};
pub use error::Error;
pub use hasher::Hasher;
pub use inventory::{Change, FileDigest, Inventory, stamp};
pub use patterns::Patterns;
pub use preview::Preview;
pub use progress::Progress;
pub use reuse::clone_tree_over;
pub use rules::Rules;
pub use sync_watch::SyncWatch;
pub use tree::{exchange, remove_tree, sync_tree};

#[doc(hidden)]
#[deprecated(note = "renamed to `TreeSize`")]
pub type Extent = TreeSize;
#[doc(hidden)]
#[deprecated(note = "renamed to `CachedPages`")]
pub type Warmth = CachedPages;
