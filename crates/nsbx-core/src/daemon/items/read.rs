//! Reading every item from a daemon.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use camino::Utf8Path;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::spool::{BUCKETS, Entry, Spool};
use super::stable::{field_name, is_among};
use super::{Collection, Items, UNFETCHABLE};
use crate::base::{Error, ErrorKind, Reporter, Result};
use crate::daemon::fields::{Fields, Rename, mix};
use crate::daemon::{Client, Counts, Listing, queries};
use crate::profile::Selector;

/// One reply may hold the whole store.
const LIST_TIMEOUT: Duration = Duration::from_secs(600);

/// If this many fetches show nothing that the list did not, the list holds whole items.
const TRIAL_FETCHES: u64 = 200;

/// The first requests do not show how fast the rest will be.
const WARM_UP: Duration = Duration::from_secs(2);

/// A reading may take this many times the sum of the usual steps, the counts and the spare steps.
const STEPS_RATIO: u64 = 10;
const SPARE_STEPS: u64 = 1000;

const MOST_FIELD_NAMES: usize = 10_000;

/// How to read a store.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct ReadOptions<'a> {
    /// Fetch every item singly, even if the list holds whole items.
    pub fetch_all: bool,
    /// Give up on the requests for single items if they would take longer than this.
    pub budget: Option<Duration>,
    /// Gives the name to compare an id by, if each daemon chose that id at random.
    pub rename: Option<Rename<'a>>,
    /// The [`Items::steps`] of a sound reading of such a store. Far more mean that a list is endless.
    #[doc(hidden)]
    pub usual_steps: Option<u64>,
}

/// One collection as it is being read.
struct Source<'a> {
    name: Option<&'a str>,
    listing: Listing<'a>,
    /// How many elements the daemon gave.
    listed: u64,
    entries: u64,
    first_error: Option<String>,
}

/// Counts the pages and elements of a reading.
struct Steps<'a> {
    taken: Cell<u64>,
    most: u64,
    reporter: &'a Reporter,
}

impl Steps<'_> {
    fn take(&self) -> Result<()> {
        if self.taken.replace(self.taken.get() + 1) > self.most {
            let message = format!(
                "a list does not end: it has given {} pages and elements, which is far more than \
                 the stock binary's",
                self.most
            );
            return Err(Error::new(ErrorKind::NoReply, message));
        }
        self.reporter.proceed()
    }
}

struct Reader<'a> {
    steps: Steps<'a>,
    client: &'a Client,
    options: ReadOptions<'a>,
    rename: Rename<'a>,
    reporter: &'a Reporter,
    sources: Vec<Source<'a>>,
    items: Items,
}

/// A large reading is kept in `dir`.
pub(crate) fn read(
    client: &Client,
    options: ReadOptions<'_>,
    dir: &Utf8Path,
    reporter: &Reporter,
) -> Result<Items> {
    let api = &client.profile.spec().api;
    let named = api.collections.iter().filter(|(_, spec)| spec.is_declared());
    let named = named.map(|(name, spec)| (Some(&**name), Listing::named(name, spec)));
    let sources = std::iter::once((None, Listing::main(&api.list)))
        .chain(named)
        .map(|(name, listing)| Source { name, listing, listed: 0, entries: 0, first_error: None });
    let items = Items {
        spool: Spool::new(dir)?,
        collections: Vec::new(),
        stable_fields: api.fetch.fields.iter().map(field_name).collect(),
        field_names: BTreeSet::new(),
        counts: client.counts()?,
        gaps: Vec::new(),
        unread_counts: Vec::new(),
        ids_digest: 0,
        stable_digest: Some(0),
        steps: 0,
    };
    let rename = options.rename.unwrap_or(&|_| None);
    let counted = items.counts.iter().fold(0_u64, |sum, (_, count)| sum.saturating_add(count));
    let most = options.usual_steps.map_or(u64::MAX, |usual| {
        usual.saturating_add(counted).saturating_add(SPARE_STEPS).saturating_mul(STEPS_RATIO)
    });
    let steps = Steps { taken: Cell::new(0), most, reporter };
    let mut reader =
        Reader { steps, client, options, rename, reporter, sources: sources.collect(), items };
    // All is listed before anything is fetched, because a daemon may serve one request at a time.
    let listed = reader.list(dir)?;
    reader.complete(&listed)?;
    reader.finish()
}

impl Reader<'_> {
    fn list(&mut self, dir: &Utf8Path) -> Result<Spool> {
        let (mut spool, client) =
            (Spool::new(dir)?, self.client.clone().with_timeout(LIST_TIMEOUT));
        let whole = self.sources.iter_mut().enumerate().filter(|(_, it)| !it.listing.is_per_item());
        for (collection, Source { name, listing, listed, first_error, .. }) in whole {
            let outcome = listing.each(&client, "", &|| self.steps.take(), &mut |id, element| {
                self.steps.take()?;
                let element = chosen_fields(&listing.spec.fields, element);
                let fields = match element.is_object() || element.is_array() {
                    true => Fields::of(name.unwrap_or_default(), &element, self.rename),
                    false => Fields::default(),
                };
                *listed += 1;
                spool.push(&Entry { collection, id, fields }).map(ControlFlow::Continue)
            });
            *first_error = refusal(outcome)?.err();
        }
        spool.finish()
    }

    /// Joins the entries that share an id, and adds what has to be asked item by item.
    fn complete(&mut self, listed: &Spool) -> Result<()> {
        let can_fetch = self.client.profile.spec().api.fetch.is_declared();
        let (began, total, mut fetches_all) =
            (Instant::now(), self.sources[0].listed, self.options.fetch_all);
        for bucket in 0..BUCKETS {
            for mut entry in distinct(listed.bucket(bucket)?) {
                self.reporter.proceed()?;
                let done = self.sources[0].entries;
                let projected = began.elapsed().as_secs_f64() * total as f64 / done as f64;
                let is_over = |budget: Duration| {
                    began.elapsed() > WARM_UP && projected > budget.as_secs_f64()
                };
                if self.options.budget.is_some_and(is_over) {
                    self.items.stable_digest = None;
                }
                if entry.collection == 0 && self.items.stable_digest.is_some() {
                    if can_fetch && (fetches_all || done < TRIAL_FETCHES) {
                        fetches_all |= entry.fields.overlay(self.fetch(&entry.id)?);
                    }
                    self.list_for_item(&entry.id)?;
                }
                self.keep(entry)?;
            }
            self.reporter.progress(bucket as u64, BUCKETS as u64);
        }
        Ok(())
    }

    fn fetch(&self, id: &str) -> Result<Fields> {
        let found = match refusal(queries::fetch_whole(self.client, id))? {
            Ok(Some(item)) => item,
            Ok(None) | Err(_) => json!({UNFETCHABLE: "refused"}),
        };
        Ok(Fields::of("", &found, self.rename))
    }

    fn list_for_item(&mut self, id: &str) -> Result<()> {
        for collection in 1..self.sources.len() {
            let Source { name, listing, listed, first_error, .. } = &mut self.sources[collection];
            if !listing.is_per_item() {
                continue;
            }
            let (mut elements, is_paged) = (Vec::new(), listing.is_paged());
            let outcome =
                listing.each(self.client, id, &|| self.steps.take(), &mut |_, element| {
                    self.steps.take()?;
                    let element = chosen_fields(&listing.spec.fields, element);
                    if !is_paged || !elements.contains(&element) {
                        elements.push(element);
                    }
                    Ok(ControlFlow::Continue(()))
                });
            *listed += elements.len() as u64;
            let found = refusal(outcome)?.map(|()| Value::from(elements)).unwrap_or_else(|error| {
                first_error.get_or_insert(error);
                Value::Null
            });
            let fields = Fields::of(name.unwrap_or_default(), &found, self.rename);
            self.keep(Entry { collection, id: id.to_owned(), fields })?;
        }
        Ok(())
    }

    fn keep(&mut self, mut entry: Entry) -> Result<()> {
        let (items, source) = (&mut self.items, &mut self.sources[entry.collection]);
        entry.id = (self.rename)(&entry.id).unwrap_or(entry.id);
        source.entries += 1;
        let id = xxh3_64_with_seed(entry.id.as_bytes(), entry.collection as u64);
        let is_per_item = source.listing.is_per_item();
        let is_stable = |name: &str| match entry.collection {
            0 => is_among(&items.stable_fields, name),
            _ => is_per_item && !source.listing.spec.fields.is_empty(),
        };
        let fields = mix(entry.fields.digest(is_stable), id);
        items.stable_digest = items.stable_digest.map(|sum| sum.wrapping_add(fields));
        items.ids_digest = items.ids_digest.wrapping_add(if is_per_item { 0 } else { id });
        for name in entry.fields.names() {
            if items.field_names.len() < MOST_FIELD_NAMES && !items.field_names.contains(name) {
                items.field_names.insert(name.to_owned());
            }
        }
        items.spool.push(&entry)
    }

    fn finish(self) -> Result<Items> {
        let Self { client, sources, mut items, steps, .. } = self;
        let counts = client.counts()?;
        // Items may come and go during the reading.
        let least = items.counts.lowest(&counts);
        let mut unread: BTreeSet<&str> = least.iter().map(|(name, _)| name).collect();
        for source in &sources {
            let count = source.count(&least, sources.len() == 1);
            unread.remove(count.map_or("", |(name, _)| name));
            items.collections.push(Collection {
                name: source.name.map(str::to_owned),
                is_per_item: source.listing.is_per_item(),
                entries: source.entries,
                gap: source.gap(count),
            });
        }
        items.gaps = items.collections.iter().filter_map(|it| it.gap.clone()).collect();
        if items.stable_digest.is_none() {
            items.gaps.push("reading each item would have taken too long".into());
        }
        Ok(Items {
            spool: items.spool.finish()?,
            unread_counts: unread.into_iter().map(str::to_owned).collect(),
            counts,
            steps: steps.taken.get(),
            ..items
        })
    }
}

impl Source<'_> {
    /// Pages may overlap, but in one reply an id that comes twice is stored twice.
    fn found(&self) -> u64 {
        if self.listing.is_paged() && !self.listing.is_per_item() {
            self.entries
        } else {
            self.listed
        }
    }

    /// The count that this list has to reach. If the profile does not say, `api.list` has to
    /// match one exactly, or else reach the highest.
    fn count<'c>(&self, counts: &'c Counts, is_alone: bool) -> Option<(&'c str, u64)> {
        let named = |wanted: &str| counts.iter().find(|(name, _)| *name == wanted);
        let declared = named(&self.listing.spec.count).or(self.name.and_then(named));
        let exact =
            || counts.iter().find(|(_, count)| *count == self.found() && (is_alone || *count > 0));
        let guessed = || exact().or(counts.iter().max_by_key(|(_, count)| *count));
        declared.or_else(|| guessed().filter(|_| self.name.is_none()))
    }

    fn gap(&self, count: Option<(&str, u64)>) -> Option<String> {
        let (key, found) = (&self.listing.key, self.found());
        // One edge can be in the lists of two items, or of none, so only an empty result tells.
        let is_short = |count: u64| {
            if self.listing.is_per_item() { found == 0 && count > 0 } else { found < count }
        };
        match (count.filter(|(_, count)| is_short(*count)), &self.first_error) {
            (Some(_), Some(error)) => Some(format!("`{key}` cannot be read: {error}")),
            (Some((name, count)), None) => Some(format!(
                "`{key}` gives {found} of {count} {name}; page it, or correct its `ids` or `count`"
            )),
            (None, Some(error))
                if count.is_none() && found == 0 && self.listing.spec.count.is_empty() =>
            {
                Some(format!("`{key}` cannot be read: {error}"))
            }
            (None, _) => None,
        }
    }
}

/// Keeps, as a value, an error that only says what the daemon would not give.
fn refusal<T>(result: Result<T>) -> Result<Result<T, String>> {
    use ErrorKind::{BadReply, ErrorReply, Profile};
    match result {
        Err(error) if matches!(error.kind(), BadReply | ErrorReply | Profile) => {
            Ok(Err(error.describe()))
        }
        result => result.map(Ok),
    }
}

fn distinct(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort();
    entries.dedup();
    entries.dedup_by(|later, first| {
        let is_same_item = (later.collection, &later.id) == (first.collection, &first.id);
        if is_same_item {
            first.fields.absorb(&later.fields);
        }
        is_same_item
    });
    entries
}

fn chosen_fields(fields: &[Selector], element: &Value) -> Value {
    let field =
        |selector: &Selector| Some((selector.to_string(), selector.first(element)?.clone()));
    if fields.is_empty() {
        element.clone()
    } else {
        Value::Object(fields.iter().filter_map(field).collect())
    }
}
