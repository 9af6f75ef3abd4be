//! Tests of the public interface, on whatever filesystem holds the temporary folder.
#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

#[cfg(target_os = "linux")]
mod cached_pages;
mod digests;
mod failures;
mod folders;
mod links;
mod mapping;
mod random_trees;
mod refresh;
mod reuse;
mod scratch;
mod second_copy;
#[cfg(target_os = "linux")]
mod syncs;
mod writers;
