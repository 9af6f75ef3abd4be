//! End-to-end tests of the `nsbx` binary.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

mod bad_input;
mod build;
mod completions;
mod config_files;
#[cfg(target_os = "linux")]
mod databases;
mod dev;
mod dev_adopt;
mod dev_down;
mod dev_hooks;
mod dev_pin;
mod dev_world;
#[cfg(target_os = "linux")]
mod disk_space;
mod doctor;
mod experiments;
mod fence;
mod formats;
mod guards;
mod guide;
mod housekeeping;
mod init;
mod input;
#[cfg(target_os = "linux")]
mod isolation;
#[cfg(target_os = "linux")]
mod isolation_changes;
#[cfg(target_os = "linux")]
mod isolation_databases;
mod launchd;
#[cfg(target_os = "linux")]
mod launching;
mod lifecycle;
mod links;
mod make;
mod mcp;
mod mcp_cancel;
mod mcp_session;
mod messages;
mod migrations;
mod output;
#[cfg(target_os = "linux")]
mod postgres;
#[cfg(target_os = "linux")]
mod programs;
mod promote;
mod promote_crashes;
mod promote_data;
#[cfg(target_os = "linux")]
mod promote_disks;
mod promote_gates;
mod promote_one_daemon;
mod promote_pause;
mod promote_random;
mod promote_recovery;
mod promote_rollback;
mod promote_store;
mod promote_trial;
mod promote_way_back;
mod provenance;
mod prune;
mod real_daemons;
mod recording;
#[cfg(target_os = "linux")]
mod redis;
mod reference;
mod refresh;
mod rehearsal;
mod replay;
mod run;
mod snapshot;
mod structure;
mod supervision;
#[cfg(target_os = "linux")]
mod systemd;
mod tutorial;
mod validate;
mod validate_custom;
mod validate_faults;
mod validate_limits;
mod whole_store;
