//! A reply from a daemon.

use std::io::Read;

use serde_json::Value;

use crate::base::{Error, ErrorKind, Result};
use crate::daemon::Request;

pub(crate) const SERVICE_UNAVAILABLE: u16 = 503;

/// A status, and a body that is still arriving.
pub(super) type Streamed = (u16, Box<dyn Read>);

pub(super) type Parse = fn(&str) -> serde_json::Result<Value>;

/// A complete reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The HTTP status. A command gives 200, or 500 if it fails, or 503 while the daemon loads.
    pub status: u16,
    /// The body, as it was sent.
    pub body: Vec<u8>,
    /// Why this is an error, judged by both the status and the body.
    pub error: Option<String>,
}

impl Reply {
    /// The body as JSON, with any bytes that are not UTF-8 replaced.
    pub fn json(&self) -> Result<Value> {
        self.parsed_by(|text| serde_json::from_str(text))
    }

    pub(super) fn parsed_by(&self, parse: Parse) -> Result<Value> {
        parse(&String::from_utf8_lossy(&self.body)).map_err(|cause| {
            let message = format!("the reply {:?} is not JSON", self.excerpt());
            Error::new(ErrorKind::BadReply, message).caused_by(cause)
        })
    }

    /// The start of the body, for a message.
    pub(crate) fn excerpt(&self) -> String {
        self.excerpt_of(160)
    }

    pub(super) fn excerpt_of(&self, longest: usize) -> String {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(longest)]);
        let more = if self.body.len() > longest { "…" } else { "" };
        format!("{}{more}", start.trim().replace(char::is_control, " "))
    }
}

pub(crate) const ERROR_REPLY: &str = "was answered with an error";

pub(crate) fn error_reply(request: &Request, error: &str) -> Error {
    Error::new(ErrorKind::ErrorReply, format!("{request} {ERROR_REPLY}: {error}"))
}
