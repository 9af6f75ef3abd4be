//! Tests of the stand-ins themselves.
#![cfg(test)]

mod contract;
mod faults;
mod home;
mod launchctl;
mod recipe;
mod store;
