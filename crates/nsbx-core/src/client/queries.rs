//! The requests that a profile describes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde_json::Value;

use super::{Client, Counts, LARGEST_BODY, Reply, Request, Selector, error_reply};
use crate::{Error, ErrorKind, Result, files, token};

/// The stable fields of one stored item. A field that the reply lacks is left out.
pub type Item = BTreeMap<String, Value>;

impl Client {
    /// The daemon's counts. A missing count is an error, never 0.
    pub fn counts(&self) -> Result<Counts> {
        self.counts_in(&self.send(&self.counts_request()?)?)
    }

    pub(crate) fn counts_request(&self) -> Result<Request> {
        Request::from_route(self.profile.spec().api.counts.route("api.counts"), &[])
    }

    pub(crate) fn counts_in(&self, reply: &Reply) -> Result<Counts> {
        let spec = &self.profile.spec().api.counts;
        let request = self.counts_request()?;
        if let Some(error) = &reply.error {
            return Err(error_reply(&request, error));
        }
        let json = reply.json()?;
        let declared = spec.values.iter().filter(|(_, place)| !place.is_whole_reply());
        declared
            .map(|(name, place)| {
                let count = match place.first(&json) {
                    Some(value) => text_of(value).and_then(|text| text.parse().ok()),
                    None => spec.absent_is_zero.then_some(0),
                };
                let key = format!("api.counts.values.{name}");
                Ok((name.clone(), count.ok_or_else(|| misshapen(&request, reply, place, &key))?))
            })
            .collect()
    }

    /// The ids of the best matches for `query`, best first: the profile's `top_k` at most.
    pub fn search(&self, query: &str) -> Result<Vec<String>> {
        let (spec, top_k) = (&self.profile.spec().api.search, self.profile.spec().checks.top_k);
        let values = [("query", query), ("limit", &top_k.to_string())];
        let request = Request::from_route(spec.route("api.search"), &values)?;
        let reply = self.send_expecting_success(&request)?;
        let ids = match spec.ids.all(&reply.json()?) {
            Some(ids) => ids.into_iter().take(top_k).map(text_of).collect(),
            None => spec.absent_is_empty.then(Vec::new),
        };
        ids.ok_or_else(|| misshapen(&request, &reply, &spec.ids, "api.search.ids"))
    }

    /// One item, or `None` unless the reply is an item with this very id.
    pub fn fetch(&self, id: &str) -> Result<Option<Item>> {
        let spec = &self.profile.spec().api.fetch;
        let request = Request::from_route(spec.route("api.fetch"), &[("id", id)])?;
        let reply = self.send(&request)?;
        match (&reply.error, reply.status) {
            (None, _) => {}
            (Some(_), 200..300 | 404) => return Ok(None),
            (Some(error), _) => return Err(error_reply(&request, error)),
        }
        let json = reply.json()?;
        let is_it = |item: &&Value| spec.id.first(item).and_then(text_of).as_deref() == Some(id);
        Ok(spec.item.first(&json).filter(is_it).map(|item| {
            let field = |place: &Selector| Some((place.to_string(), place.first(item)?.clone()));
            spec.fields.iter().filter_map(field).collect()
        }))
    }

    /// Visits the id of each stored item as it arrives, until `visit` breaks.
    #[doc(hidden)]
    pub fn each_id(&self, mut visit: impl FnMut(String) -> ControlFlow<()>) -> Result<()> {
        let spec = &self.profile.spec().api.list;
        let request = Request::from_route(spec.route("api.list"), &[])?;
        let (status, body) = self.open(&request)?;
        if !(200..300).contains(&status) {
            let reply =
                self.judge(status, files::read_up_to(body, LARGEST_BODY).unwrap_or_default());
            return Err(error_reply(&request, &reply.error.unwrap_or_default()));
        }
        let each = |id: Value| text_of(&id).map_or(ControlFlow::Continue(()), &mut visit);
        spec.ids.scan(body, each).map_err(|cause| {
            if cause.is_io() {
                return self.no_reply(&request, cause.into());
            }
            let message = format!("the reply to {request} has no ids at `{}`", spec.ids);
            Error::new(ErrorKind::BadReply, message).caused_by(cause).with_hint(fix("api.list.ids"))
        })
    }

    /// Asks the daemon to do one round of its background work.
    pub fn tick(&self) -> Result<()> {
        let request = Request::from_route(self.profile.spec().api.tick.route("api.tick"), &[])?;
        self.send_expecting_success(&request).map(drop)
    }

    /// Stores a new item, and returns its id.
    pub fn write(&self, content: &str) -> Result<String> {
        let spec = &self.profile.spec().api.write;
        let offered = token::fresh()?;
        let values = [("id", offered.as_str()), ("content", content)];
        let request = Request::from_route(spec.route("api.write"), &values)?;
        let reply = self.send_expecting_success(&request)?;
        if spec.id.is_whole_reply() {
            return Ok(offered);
        }
        let id = spec.id.first(&reply.json()?).and_then(text_of);
        id.ok_or_else(|| misshapen(&request, &reply, &spec.id, "api.write.id"))
    }
}

/// Daemons write ids and counts as either strings or numbers.
pub(crate) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn misshapen(request: &Request, reply: &Reply, place: &Selector, key: &str) -> Error {
    let message = format!("the reply to {request} has no `{place}`: {}", reply.excerpt());
    Error::new(ErrorKind::BadReply, message).with_hint(fix(key))
}

fn fix(key: &str) -> String {
    format!("correct `{key}` in the profile; `nsbx doctor NAME` suggests the line")
}
