//! Talking to a daemon, with the requests that its profile describes.

mod address;
mod baseline;
mod client;
mod commands;
mod connections;
mod counts;
mod deadline;
mod exact;
pub(crate) mod fields;
pub mod items;
mod listing;
mod pace;
pub(crate) mod queries;
pub(crate) mod recording;
mod reply;
mod request;
mod stream;

pub(crate) use self::address::{Address, CLOSED_PORT, LOOPBACK, Link, Places};
pub use self::baseline::{Answer, Baseline, Keystone, Probe};
pub use self::client::Client;
pub(crate) use self::commands::Runner;
pub use self::counts::Counts;
pub(crate) use self::listing::Listing;
pub(crate) use self::pace::Pace;
pub use self::queries::Item;
pub use self::reply::Reply;
pub(crate) use self::reply::{ERROR_REPLY, SERVICE_UNAVAILABLE, error_reply};
pub use self::request::Request;
