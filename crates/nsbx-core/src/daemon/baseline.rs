//! What the stock binary answered on the snapshot.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::base::{Record, Result, wait};
use crate::daemon::{Client, Counts, Item};
use crate::profile::Profile;

/// The probes are asked again only if that costs less than this. `validate` asks them anew anyway.
const QUICK_ROUND: Duration = Duration::from_millis(50);

/// What a daemon answered to one request, or why it did not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Answer<T> {
    /// The value.
    Value(T),
    /// The failure, with its next step.
    Error(String),
}

impl<T> Answer<T> {
    /// The value, or the reason for its absence.
    pub fn get(&self) -> Result<&T, &str> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Error(reason) => Err(reason),
        }
    }
}

impl<T> From<Result<T>> for Answer<T> {
    fn from(result: Result<T>) -> Self {
        match result {
            Ok(value) => Self::Value(value),
            Err(error) => Self::Error(match error.hint() {
                Some(hint) => format!("{} ({hint})", error.describe()),
                None => error.describe(),
            }),
        }
    }
}

/// One search.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Probe {
    /// What was searched for.
    pub query: String,
    /// The ids that came back, each time that it was asked. They differ if the daemon is noisy.
    #[serde(rename = "readings")]
    pub answers: Vec<Answer<Vec<String>>>,
}

impl Probe {
    /// The ids that came back the first time, unless that request failed.
    pub fn first_ids(&self) -> Option<&Vec<String>> {
        self.answers.first()?.get().ok()
    }
}

/// One item that must never be lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Keystone {
    /// Its id.
    pub id: String,
    /// Its stable fields, if it is there.
    pub item: Answer<Option<Item>>,
}

/// A daemon's answers to the profile's read requests. `baseline/baseline.json` holds the stock
/// binary's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Baseline {
    /// The counts.
    pub counts: Answer<Counts>,
    /// The probes, each asked twice if the daemon is quick.
    pub probes: Vec<Probe>,
    /// The keystones.
    pub keystones: Vec<Keystone>,
}

impl Record for Baseline {
    const FORMAT: u32 = 1;
}

impl Baseline {
    /// Asks the daemon. A failed request is recorded as such, never as an empty answer.
    pub(crate) fn take(client: &Client, profile: &Profile) -> Self {
        Self::with_counts(client.counts(), client, profile)
    }

    /// As [`Self::take`], for a daemon that has just given its counts.
    pub(crate) fn with_counts(counts: Result<Counts>, client: &Client, profile: &Profile) -> Self {
        let (counts, checks) = (counts.into(), &profile.spec().checks);
        let (client, began) = (&client.clone().for_fork(None, Default::default()), Instant::now());
        let mut probes = Vec::from_iter(
            checks.probes.iter().map(|query| Probe { query: query.clone(), answers: Vec::new() }),
        );
        let ask = |some: &mut [Probe]| {
            some.iter_mut().for_each(|it| it.answers.push(client.search(&it.query).into()))
        };
        for _ in (0..2).take_while(|round| *round == 0 || began.elapsed() < QUICK_ROUND) {
            let (first, second) = probes.split_at_mut(checks.probes.len() / 2);
            wait::both(|| ask(first), || ask(second));
        }
        let keystone = |id: &String| Keystone { id: id.clone(), item: client.fetch(id).into() };
        Self { counts, probes, keystones: checks.keystones.iter().map(keystone).collect() }
    }

    /// Describes the first request that failed, or else the first keystone that is missing.
    pub(crate) fn first_gap(&self) -> Option<String> {
        let answers = self.probes.iter().flat_map(|probe| &probe.answers);
        let keystone = self.keystones.iter().find_map(|keystone| match keystone.item.get() {
            Ok(Some(_)) => None,
            Ok(None) => Some(format!("the keystone {} is not in the snapshot", keystone.id)),
            Err(reason) => Some(reason.to_owned()),
        });
        let failed = self.counts.get().err().or(answers.filter_map(|ids| ids.get().err()).next());
        failed.map(str::to_owned).or(keystone)
    }
}
