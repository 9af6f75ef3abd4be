//! Dev worktrees: a branch, a worktree and a sandbox that come and go together.

mod down;
mod pin;
mod place;
mod plan;
mod repository;
mod tie;
mod unsaved;
mod up;

pub use self::down::{DevDownOptions, DevRemoved};
pub(crate) use self::place::live_or_presumed;
pub use self::up::{Dev, DevOptions};
