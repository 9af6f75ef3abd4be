//! Test writes, and reading them back.

use std::time::Duration;

use nsbx_core::internal::{Aspect, Field, Fields, fetch_whole, is_stable_field, random_hex};
use nsbx_core::supervise::poll_until;
use nsbx_core::{Client, ErrorKind, Profile, Reporter, Result};
use serde_json::Value;

use crate::load::Tally;

/// A write that the daemon acknowledged.
#[derive(Clone)]
pub(crate) struct Written {
    pub(crate) id: String,
    content: String,
}

impl Written {
    pub(crate) fn send(client: &Client) -> Result<Self> {
        // Hexadecimal digits, in a multiple of four, are both plain text and valid base64.
        let content = random_hex()?.repeat(4);
        Ok(Self { id: client.write(&content)?, content })
    }
}

/// Makes `wanted` writes through `send`, and tallies each attempt. A refused one is tried again, up to
/// as many times in all, but a daemon that hangs gets no more.
pub(crate) fn series<T>(
    wanted: usize,
    client: &Client,
    tally: &Tally,
    mut send: impl FnMut() -> Result<T>,
) -> Vec<T> {
    let attempts = (0..2 * wanted).take_while(|_| tally.failed() == 0 || !client.has_hung());
    attempts.filter_map(|_| tally.record(send())).take(wanted).collect()
}

/// A field that `api.write.body` always sends, and that the stock binary gives back.
#[derive(Clone)]
pub(crate) struct KeptField {
    pub(crate) name: String,
    field: Field,
}

/// Looks for writes in one daemon.
pub(crate) struct ReadBack<'a> {
    pub(crate) client: &'a Client,
    pub(crate) profile: &'a Profile,
    pub(crate) reporter: &'a Reporter,
    pub(crate) kept_fields: &'a [KeptField],
}

impl ReadBack<'_> {
    /// What is wrong with each write that does not read back. One that is absent may be in a
    /// queue, and gets `patience` to appear.
    pub(crate) fn lost(&self, writes: &[Written], patience: Duration) -> Result<Vec<String>> {
        let (mut lost, mut absent) = (Vec::new(), Vec::from_iter(writes));
        poll_until(patience, || {
            for write in std::mem::take(&mut absent) {
                self.reporter.proceed()?;
                match fetch_whole(self.client, &write.id) {
                    Ok(None) => absent.push(write),
                    Ok(Some(item)) => lost.extend(self.damage(write, &item)),
                    Err(error) if error.kind() == ErrorKind::NoReply => return Err(error),
                    Err(error) => lost.push(format!("{}: {}", write.id, error.describe())),
                }
            }
            Ok(absent.is_empty().then_some(()))
        })?;
        lost.extend(absent.iter().map(|write| format!("{} is missing", write.id)));
        Ok(lost)
    }

    /// The fields of `api.write.body` that every one of these writes has, under the same key.
    pub(crate) fn kept_fields(&self, writes: &[Written]) -> Vec<KeptField> {
        let body = serde_json::from_str(&self.profile.spec().api.write.body).unwrap_or_default();
        let fetch = |write: &Written| fetch_whole(self.client, &write.id).ok()?;
        let items: Vec<_> = writes.iter().filter_map(fetch).map(|it| fields_of(&it)).collect();
        let (sent, last_key) =
            (fields_of(&body), |name: &str| name.rsplit('.').next().map(str::to_owned));
        let kept = |name: &str| {
            let alike = sent.names().filter(|it| last_key(it) == last_key(name));
            let is_in_all = |field: &&Field| {
                items.iter().all(|it| field.change_to(it.get(name)) < Some(Aspect::Value))
            };
            let field = alike.map(|it| sent.get(it)).find(is_in_all)?.clone();
            Some(KeptField { name: name.to_owned(), field })
        };
        items.first().into_iter().flat_map(Fields::names).filter_map(kept).collect()
    }

    /// A daemon may work on a field later, so only the profile's stable ones must keep their value.
    fn damage(&self, Written { id, content }: &Written, item: &Value) -> Option<String> {
        let api = &self.profile.spec().api;
        if api.write.field.first(item).and_then(Value::as_str) != Some(content) {
            return Some(format!("{id} has other content"));
        }
        let found = fields_of(item);
        self.kept_fields.iter().find_map(|KeptField { name, field }| {
            let least =
                if is_stable_field(self.profile, name) { Aspect::Value } else { Aspect::Shape };
            (field.change_to(found.get(name)) >= Some(least)).then(|| {
                format!("{id} has `{name}` {}, not {}", found.get(name).excerpt(), field.excerpt())
            })
        })
    }
}

fn fields_of(value: &Value) -> Fields {
    Fields::of("", value, &|_| None)
}
