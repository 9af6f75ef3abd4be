//! Tests of the stand-ins themselves.
#![cfg(test)]

mod contract;
mod home;
mod store;
