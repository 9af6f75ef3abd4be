//! The requests that a profile describes.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::{Error, ErrorKind, Result, token};
use crate::daemon::reply::Parse;
use crate::daemon::{Client, Counts, Reply, Request, error_reply, exact};
use crate::profile::Selector;

/// The stable fields of one stored item. A field that the reply lacks is left out.
pub type Item = BTreeMap<String, Value>;

pub(crate) fn counts(client: &Client) -> Result<Counts> {
    counts_in(client, &client.send(&counts_request(client)?)?)
}

pub(crate) fn counts_request(client: &Client) -> Result<Request> {
    Request::from_route(client.profile.spec().api.counts.route("api.counts"), &[])
}

pub(crate) fn counts_in(client: &Client, reply: &Reply) -> Result<Counts> {
    let spec = &client.profile.spec().api.counts;
    let request = counts_request(client)?;
    if let Some(error) = &reply.error {
        return Err(error_reply(&request, error));
    }
    let json = reply.json()?;
    let declared = spec.values.iter().filter(|(_, selector)| !selector.is_whole_reply());
    declared
        .map(|(name, selector)| {
            let count = match selector.addends(&json) {
                Some(values) => (values.into_iter())
                    .try_fold(0_u64, |sum, value| sum.checked_add(text_of(value)?.parse().ok()?)),
                None => spec.absent_is_zero.then_some(0),
            };
            let key = format!("api.counts.values.{name}");
            Ok((
                name.clone(),
                count.ok_or_else(|| wrong_shape(client, &request, reply, selector, &key))?,
            ))
        })
        .collect()
}

pub(crate) fn search(client: &Client, query: &str) -> Result<Vec<String>> {
    let (spec, top_k) = (&client.profile.spec().api.search, client.profile.spec().checks.top_k);
    let values = [("query", query), ("limit", &top_k.to_string())];
    let request = Request::from_route(spec.route("api.search"), &values)?;
    let reply = client.send_expecting_success(&request)?;
    let ids = match spec.ids.all(&reply.json()?) {
        Some(ids) => ids.into_iter().take(top_k).map(text_of).collect(),
        None => spec.absent_is_empty.then(Vec::new),
    };
    ids.ok_or_else(|| wrong_shape(client, &request, &reply, &spec.ids, "api.search.ids"))
}

pub(crate) fn fetch(client: &Client, id: &str) -> Result<Option<Item>> {
    let fields = &client.profile.spec().api.fetch.fields;
    // Stored baselines hold long numbers rounded, and are compared with this.
    Ok(fetch_parsed(client, id, |text| serde_json::from_str(text))?.map(|item| {
        let field =
            |selector: &Selector| Some((selector.to_string(), selector.first(&item)?.clone()));
        fields.iter().filter_map(field).collect()
    }))
}

/// One item with all of its fields, or `None` unless the reply is an item with this very id.
pub fn fetch_whole(client: &Client, id: &str) -> Result<Option<Value>> {
    fetch_parsed(client, id, exact::parse)
}

fn fetch_parsed(client: &Client, id: &str, parse: Parse) -> Result<Option<Value>> {
    let spec = &client.profile.spec().api.fetch;
    let request = Request::from_route(spec.route("api.fetch"), &[("id", id)])?;
    let reply = client.send(&request)?;
    match (&reply.error, reply.status) {
        (None, _) => {}
        (Some(_), 200..300 | 404) => return Ok(None),
        (Some(error), _) => return Err(error_reply(&request, error)),
    }
    let is_it = |item: &&Value| spec.id.first(item).and_then(text_of).as_deref() == Some(id);
    Ok(spec.item.first(&reply.parsed_by(parse)?).filter(is_it).cloned())
}

pub(crate) fn compact(client: &Client) -> Result<()> {
    let route = client.profile.spec().api.compact.route("api.compact");
    client.send_expecting_success(&Request::from_route(route, &[])?).map(drop)
}

pub(crate) fn tick(client: &Client) -> Result<()> {
    let request = Request::from_route(client.profile.spec().api.tick.route("api.tick"), &[])?;
    client.send_expecting_success(&request).map(drop)
}

pub(crate) fn write(client: &Client, content: &str) -> Result<String> {
    let spec = &client.profile.spec().api.write;
    let offered = token::random_hex()?;
    let values = [("id", offered.as_str()), ("content", content)];
    let request = Request::from_route(spec.route("api.write"), &values)?;
    let reply = client.send_expecting_success(&request)?;
    if spec.id.is_whole_reply() {
        return Ok(offered);
    }
    let id = spec.id.first(&reply.json()?).and_then(text_of);
    id.ok_or_else(|| wrong_shape(client, &request, &reply, &spec.id, "api.write.id"))
}

/// Daemons write ids and counts as either strings or numbers.
pub fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn wrong_shape(
    client: &Client,
    request: &Request,
    reply: &Reply,
    selector: &Selector,
    key: &str,
) -> Error {
    let message = format!("the reply to {request} has no `{selector}`: {}", reply.excerpt());
    Error::new(ErrorKind::BadReply, message).with_hint(fix(client, key))
}

pub(super) fn fix(client: &Client, key: &str) -> String {
    match client.is_candidate {
        true => format!(
            "the profile fits the stock binary, so the candidate has changed the reply that `{key}` \
             reads; clients may rely on it too, so keep it in the candidate"
        ),
        false => format!("correct `{key}` in the profile; `nsbx doctor NAME` suggests the line"),
    }
}
