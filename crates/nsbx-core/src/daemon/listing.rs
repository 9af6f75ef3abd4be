//! Walking a list route from its first page to its last.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::deadline::Deadline;
use super::queries::{fix, text_of};
use super::stream;
use crate::base::{Error, ErrorKind, Result, files};
use crate::daemon::{Client, Request, error_reply};
use crate::profile::select;
use crate::profile::spec::{ListSpec, Route};

const DEFAULT_LIMIT: u32 = 1000;
const LONGEST_LIST: Duration = Duration::from_secs(3600);

/// Gets each element's id and the whole element. An error or a break ends the listing.
pub(super) type Visit<'a> = &'a mut dyn FnMut(String, &Value) -> Result<ControlFlow<()>>;

/// One list of a profile.
pub(crate) struct Listing<'a> {
    /// Its table, such as `api.list`.
    pub(crate) key: String,
    pub(crate) spec: &'a ListSpec,
}

#[derive(Default)]
struct Page {
    length: u64,
    ids_digest: u64,
    next: Option<String>,
}

impl<'a> Listing<'a> {
    pub(crate) fn main(spec: &'a ListSpec) -> Self {
        Self { key: "api.list".into(), spec }
    }

    pub(crate) fn named(name: &str, spec: &'a ListSpec) -> Self {
        Self { key: format!("api.collections.{name}"), spec }
    }

    fn route(&self) -> Route<'_> {
        self.spec.route(&self.key)
    }

    pub(super) fn is_paged(&self) -> bool {
        ["offset", "page", "cursor"].iter().any(|name| self.route().uses(name))
    }

    /// Whether it is asked once for each item of `api.list`.
    pub(super) fn is_per_item(&self) -> bool {
        self.route().uses("id")
    }

    /// Visits the elements as they arrive. Pages may overlap, so one can be visited twice.
    ///
    /// A daemon may give less than was asked for, so a short page is not taken for the last.
    /// `before_page` can end a list that has no last page.
    pub(crate) fn each(
        &self,
        client: &Client,
        item: &str,
        before_page: &dyn Fn() -> Result<()>,
        visit: Visit<'_>,
    ) -> Result<()> {
        let began = Instant::now();
        let limit = self.spec.limit.map_or(DEFAULT_LIMIT, NonZeroU32::get).to_string();
        let (by_page, by_cursor) = (self.route().uses("page"), self.route().uses("cursor"));
        let (mut offset, mut cursor, mut seen) = (0, self.spec.start.clone(), HashSet::new());
        for number in 0_u64.. {
            before_page()?;
            let Some(time_left) = LONGEST_LIST.checked_sub(began.elapsed()) else {
                let message = format!("`{}` has not ended after an hour", self.key);
                return Err(Error::new(ErrorKind::NoReply, message));
            };
            let (page, start) = (number.to_string(), offset.to_string());
            let values = [
                ("id", item),
                ("limit", &limit),
                ("page", &page),
                ("offset", &start),
                ("cursor", &cursor),
            ];
            let request = Request::from_route(self.route(), &values)?;
            // Pages count from 0 or from 1, so page 0 may be refused, empty or the same as page 1.
            let may_be_missing = by_page && number == 0;
            let page = match self.page(client, &request, time_left, visit) {
                Ok(Some(page)) => page,
                Ok(None) => break,
                // Some daemons refuse a page past the end. The counts show whether it was the end.
                Err(error)
                    if error.kind() == ErrorKind::ErrorReply && (may_be_missing || offset > 0) =>
                {
                    Page::default()
                }
                Err(error) if error.kind() == ErrorKind::BadReply && may_be_missing => {
                    Page::default()
                }
                Err(error) => return Err(error),
            };
            offset += page.length;
            let goes_on = if by_cursor {
                cursor = page.next.unwrap_or_default();
                !cursor.is_empty()
                    && cursor != self.spec.start
                    && seen.insert(xxh3_64(cursor.as_bytes()))
            } else {
                let is_new = seen.insert(page.ids_digest) || (by_page && number == 1);
                self.is_paged() && (may_be_missing || (page.length > 0 && is_new))
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// Returns `None` if `visit` broke.
    fn page(
        &self,
        client: &Client,
        request: &Request,
        limit: Duration,
        visit: Visit<'_>,
    ) -> Result<Option<Page>> {
        let (status, body) = client.open(request)?;
        let body = Deadline::after(Some(limit), body);
        if !(200..300).contains(&status) {
            let body = files::read_up_to(body, Client::LARGEST_BODY).unwrap_or_default();
            return Err(error_reply(
                request,
                &client.classify(request, status, body).error.unwrap_or_default(),
            ));
        }
        let (elements, id) = self.spec.ids.split_at_elements();
        let mut paths = vec![elements];
        paths.extend(self.route().uses("cursor").then(|| self.spec.next.steps()));
        let (mut page, mut visited) = (Page::default(), Ok(ControlFlow::Continue(())));
        let scanned = stream::scan(&paths, body, |path, value| {
            if path == 1 {
                page.next = text_of(value);
                return ControlFlow::Continue(());
            }
            page.length += 1;
            if let Some(id) = select(id, value).and_then(|found| text_of(found.first()?)) {
                page.ids_digest = page.ids_digest.wrapping_add(xxh3_64(id.as_bytes()));
                visited = visit(id, value);
            }
            *visited.as_ref().unwrap_or(&ControlFlow::Break(()))
        });
        match (visited?, scanned) {
            (ControlFlow::Break(()), _) => Ok(None),
            (_, Ok(())) => Ok(Some(page)),
            (_, Err(cause)) if cause.is_io() => Err(client.no_reply(request, cause.into())),
            (_, Err(cause)) => {
                let message = format!("the reply to {request} has no ids at `{}`", self.spec.ids);
                let hint = fix(client, &format!("{}.ids", self.key));
                Err(Error::new(ErrorKind::BadReply, message).caused_by(cause).with_hint(hint))
            }
        }
    }
}
