//! Tests of the public interface, on whatever filesystem holds the temporary folder.
#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod digests;
mod failures;
mod folders;
mod links;
mod mapping;
mod random_trees;
mod refresh;
mod scratch;
mod twins;
#[cfg(target_os = "linux")]
mod warmth;
mod writers;
