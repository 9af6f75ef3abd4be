//! Real etcd, through its JSON gateway.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use camino::Utf8Path;
use serde_json::{Value, json};

use crate::workload::Items;
use crate::{RealDaemon, World, processes};

/// The most operations that etcd takes in one transaction.
const BATCH: usize = 128;

/// Starts etcd with `keys` keys, and makes it this world's live daemon.
pub fn start(world: &mut World, keys: usize) -> RealDaemon {
    let mut live = RealDaemon::new(world, "etcd", env);
    live.spawn(world);
    wait_until_ready(&live.url());
    fill(&live.url(), keys);
    world.use_profile(&live.profile("etcd"));
    live
}

/// It snapshots and truncates its log every 50 writes, which is hard on a copy.
pub fn env(data: &Utf8Path, port: u16) -> Vec<(&'static str, String)> {
    let url = format!("http://127.0.0.1:{port}");
    vec![
        ("ETCD_DATA_DIR", data.to_string()),
        ("ETCD_LISTEN_CLIENT_URLS", url.clone()),
        ("ETCD_ADVERTISE_CLIENT_URLS", url),
        ("ETCD_LISTEN_PEER_URLS", "http://127.0.0.1:0".into()),
        ("ETCD_HEARTBEAT_INTERVAL", "10".into()),
        ("ETCD_ELECTION_TIMEOUT", "100".into()),
        ("ETCD_SNAPSHOT_COUNT", "50".into()),
    ]
}

pub fn wait_until_ready(url: &str) {
    processes::wait_until("etcd", || count(url).is_some());
}

/// Keys from `/a/0` to `/z/…`, so that each probe of the example profile finds others.
pub fn fill(url: &str, keys: usize) {
    let put = |n: &usize| {
        let key = format!("/{}/{n}", char::from(b'a' + (n % 26) as u8));
        json!({"request_put": {"key": encode(&key), "value": encode(&format!("value {n}"))}})
    };
    for batch in (0..keys).collect::<Vec<_>>().chunks(BATCH) {
        call(url, "txn", &json!({"success": batch.iter().map(put).collect::<Vec<_>>()})).unwrap();
    }
}

/// Whether etcd acknowledged the write.
pub fn put(url: &str, key: &str, value: &str) -> bool {
    call(url, "put", &json!({"key": encode(key), "value": encode(value)})).is_some()
}

pub fn get(url: &str, key: &str) -> Option<String> {
    let reply = call(url, "range", &json!({"key": encode(key)}))?;
    decode(&reply["kvs"][0]["value"])
}

/// Its keys, for a workload.
#[derive(Clone)]
pub struct Keys(pub u16);

impl Keys {
    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.0)
    }
}

impl Items for Keys {
    fn port(&self) -> u16 {
        self.0
    }

    fn all(&self) -> BTreeMap<String, String> {
        let reply =
            call(&self.url(), "range", &json!({"key": "AA==", "range_end": "AA=="})).unwrap();
        let pairs = reply["kvs"].as_array().into_iter().flatten();
        pairs.map(|pair| (decode(&pair["key"]).unwrap(), decode(&pair["value"]).unwrap())).collect()
    }

    fn insert(&self, text: &str) -> Option<String> {
        Some(format!("/load/{text}")).filter(|key| self.edit(key, text))
    }

    fn edit(&self, key: &str, text: &str) -> bool {
        put(&self.url(), key, text)
    }

    fn delete(&self, key: &str) -> bool {
        call(&self.url(), "deleterange", &json!({"key": encode(key)})).is_some()
    }
}

/// `None` unless etcd answers.
pub fn count(url: &str) -> Option<u64> {
    let reply =
        call(url, "range", &json!({"key": "AA==", "range_end": "AA==", "count_only": true}))?;
    reply["count"].as_str().unwrap_or("0").parse().ok()
}

fn call(url: &str, verb: &str, body: &Value) -> Option<Value> {
    let reply = nsbx_standin::http::request("POST", &format!("{url}/v3/kv/{verb}"), Some(body));
    reply.ok().filter(|reply| reply.get("header").is_some())
}

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn decode(value: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()
}
