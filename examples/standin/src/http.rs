//! JSON over HTTP, to daemons that the caller started. No proxy is used, and any status is a reply.

use std::error::Error;
use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Sends GET. Panics unless JSON comes back.
#[track_caller]
pub fn get(url: &str) -> Value {
    request("GET", url, None).unwrap_or_else(|error| panic!("GET {url}: {error}"))
}

/// Sends POST. Panics unless JSON comes back.
#[track_caller]
pub fn post(url: &str, body: &Value) -> Value {
    request("POST", url, Some(body)).unwrap_or_else(|error| panic!("POST {url}: {error}"))
}

/// Sends a request that may fail. Invalid UTF-8 in the reply is replaced.
pub fn request(
    method: &str,
    url: &str,
    body: Option<&Value>,
) -> Result<Value, Box<dyn Error + Send + Sync>> {
    let config = Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT));
    let agent = config.build().new_agent();
    let request = Request::builder().method(method).uri(url);
    let mut response = match body {
        Some(body) => {
            agent.run(request.header("content-type", "application/json").body(body.to_string())?)?
        }
        None => agent.run(request.body(())?)?,
    };
    let bytes = response.body_mut().with_config().read_to_vec()?;
    Ok(serde_json::from_str(&String::from_utf8_lossy(&bytes))?)
}
