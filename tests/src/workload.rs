//! A client that inserts, edits and deletes without pause, and knows what live must then hold.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nsbx_standin::{KEYSTONES, Live, http};
use serde_json::{Value, json};

const PAUSE: Duration = Duration::from_millis(20);

/// A daemon's items, as ids with a text each. A change gives `None` or `false` unless it was
/// acknowledged.
pub trait Items: Send + 'static {
    fn port(&self) -> u16;
    fn all(&self) -> BTreeMap<String, String>;
    fn insert(&self, text: &str) -> Option<String>;
    fn edit(&self, id: &str, text: &str) -> bool;
    fn delete(&self, id: &str) -> bool;
}

/// The stand-in's nodes.
#[derive(Clone)]
pub struct Nodes {
    pub port: u16,
    key: String,
}

impl Nodes {
    pub fn of(live: &Live) -> Self {
        Self { port: live.port(), key: live.key().to_owned() }
    }

    fn send(&self, method: &str, path: &str, text: &str) -> Option<Value> {
        let url = format!("http://127.0.0.1:{}/api/nodes{path}", self.port);
        http::request(method, &url, Some(&json!({"_auth": self.key, "content": text}))).ok()
    }
}

impl Items for Nodes {
    fn port(&self) -> u16 {
        self.port
    }

    fn all(&self) -> BTreeMap<String, String> {
        let nodes = http::get(&format!("http://127.0.0.1:{}/api/nodes", self.port));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        nodes.as_array().unwrap().iter().map(|n| (text(&n["id"]), text(&n["content"]))).collect()
    }

    fn insert(&self, text: &str) -> Option<String> {
        Some(self.send("POST", "", text)?["id"].as_str()?.to_owned())
    }

    fn edit(&self, id: &str, text: &str) -> bool {
        self.send("PUT", &format!("/{id}"), text).is_some_and(|reply| reply["ok"] == true)
    }

    fn delete(&self, id: &str) -> bool {
        self.send("DELETE", &format!("/{id}"), "").is_some_and(|reply| reply["ok"] == true)
    }
}

/// One kind of request.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    Insert,
    Edit,
    Delete,
}

/// What live may hold, given what it acknowledged.
#[derive(Default)]
pub struct Ledger {
    /// For each id, its text or its absence; two of them after a request that got no answer.
    allowed: BTreeMap<String, Vec<Option<String>>>,
    /// The ids that may still be changed.
    settled: Vec<String>,
    unanswered_inserts: BTreeSet<String>,
    pub acknowledged: usize,
    pub failed: usize,
}

impl Ledger {
    pub fn of(items: &impl Items) -> Self {
        let allowed: BTreeMap<_, _> =
            items.all().into_iter().map(|(id, text)| (id, vec![Some(text)])).collect();
        let settled = allowed.keys().filter(|id| !KEYSTONES.contains(&id.as_str()));
        Self { settled: settled.cloned().collect(), allowed, ..Self::default() }
    }

    /// Sends one request, and notes what came of it.
    pub fn change(&mut self, items: &impl Items, change: Change, rng: &mut fastrand::Rng) {
        let text = format!("change {} {}", self.acknowledged + self.failed, rng.u64(..));
        let is_acknowledged = match change {
            Change::Edit | Change::Delete if !self.settled.is_empty() => {
                let id = self.settled.swap_remove(rng.usize(..self.settled.len()));
                let after = matches!(change, Change::Edit).then_some(text);
                let is_done =
                    after.as_ref().map_or_else(|| items.delete(&id), |t| items.edit(&id, t));
                self.note(id, after, is_done);
                is_done
            }
            _ => match items.insert(&text) {
                Some(id) => {
                    self.note(id, Some(text), true);
                    true
                }
                None => !self.unanswered_inserts.insert(text),
            },
        };
        *if is_acknowledged { &mut self.acknowledged } else { &mut self.failed } += 1;
    }

    fn note(&mut self, id: String, after: Option<String>, is_acknowledged: bool) {
        let allowed = self.allowed.entry(id.clone()).or_default();
        if is_acknowledged {
            allowed.clear();
            self.settled.extend(after.is_some().then_some(id));
        }
        allowed.push(after);
    }

    /// Each way in which the items differ from what was acknowledged.
    pub fn discrepancies(&self, items: &impl Items) -> Vec<String> {
        let mut held = items.all();
        let mut wrong: Vec<_> = (self.allowed.iter())
            .map(|(id, allowed)| (id, allowed, held.remove(id)))
            .filter(|(_, allowed, found)| !allowed.contains(found))
            .map(|(id, allowed, found)| format!("{id} is {found:?}, not {allowed:?}"))
            .collect();
        held.retain(|_, text| !self.unanswered_inserts.contains(text));
        wrong.extend(held.into_iter().map(|(id, text)| format!("{id} appeared, as {text:?}")));
        wrong
    }

    #[track_caller]
    pub fn assert_served_by(&self, items: &impl Items) {
        let wrong = self.discrepancies(items);
        assert!(self.acknowledged > 0, "the client changed nothing");
        assert!(wrong.is_empty(), "{} items are wrong, such as: {}", wrong.len(), wrong[0]);
    }
}

/// A client at work. Dropping it ends the work.
pub struct Workload {
    is_over: Arc<AtomicBool>,
    client: Option<JoinHandle<Ledger>>,
}

impl Workload {
    /// Each request is drawn from `mix`.
    pub fn start(items: impl Items, mix: &'static [Change], seed: u64) -> Self {
        let (is_over, mut ledger) = (Arc::new(AtomicBool::new(false)), Ledger::of(&items));
        let (flag, mut rng) = (Arc::clone(&is_over), fastrand::Rng::with_seed(seed));
        ledger.change(&items, Change::Insert, &mut rng);
        let client = thread::spawn(move || {
            while !flag.load(Ordering::Relaxed) {
                // A request that finds the port closed cannot have landed, so it leaves no doubt.
                match TcpStream::connect((Ipv4Addr::LOCALHOST, items.port())).map(drop) {
                    Ok(()) => ledger.change(&items, mix[rng.usize(..mix.len())], &mut rng),
                    Err(_) => ledger.failed += 1,
                }
                thread::sleep(PAUSE);
            }
            ledger
        });
        Self { is_over, client: Some(client) }
    }

    pub fn finish(mut self) -> Ledger {
        self.is_over.store(true, Ordering::Relaxed);
        self.client.take().unwrap().join().unwrap()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}
