//! Trying changes to a profile against a fork, and keeping those that work.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Finding;
use crate::base::{ErrorKind, Result, StateRoot, token};
use crate::daemon::{Client, Reply, Request};
use crate::profile::Profile;
use crate::profile::spec::{ApiSpec, Route, Spec};

/// A change to the profile: a dotted key and its new value.
pub(super) type Edit = (String, toml::Value);

pub(super) fn set(key: impl Into<String>, value: impl Into<toml::Value>) -> Edit {
    (key.into(), value.into())
}

/// One request of the profile, how to tell that it works, and what to try if it does not.
pub(super) struct RequestCheck<'a, T> {
    pub(super) route: fn(&ApiSpec) -> Route<'_>,
    /// The values for its placeholders.
    pub(super) values: &'a [(&'a str, &'a str)],
    /// Bodies to try if the profile's own fails.
    pub(super) other_bodies: &'a [String],
    /// Given a reply, returns the sets of edits that might select the right values in it.
    pub(super) guess_selectors: &'a dyn Fn(&Value) -> Vec<Vec<Edit>>,
    pub(super) check: Check<'a, T>,
}

type Check<'a, T> = &'a dyn Fn(&Client, &Spec) -> Result<T>;

impl<'a, T> RequestCheck<'a, T> {
    pub(super) fn new(route: fn(&ApiSpec) -> Route<'_>, check: Check<'a, T>) -> Self {
        Self { route, check, values: &[], other_bodies: &[], guess_selectors: &|_| Vec::new() }
    }
}

/// Why a request does not work, after every fix was tried.
pub(super) enum Failure {
    /// The daemon replied with an error.
    Rejected,
    /// The reply does not have the shape that the profile describes.
    WrongShape,
    /// The request is not in the profile, could not be sent, or got no reply.
    Unanswered,
}

/// A running fork, and the profile as it has been fixed so far.
pub(super) struct Fixer<'a> {
    pub(super) root: &'a StateRoot,
    pub(super) profile: Profile,
    client: Client,
    /// The last line that was applied for each key.
    pub(super) lines: BTreeMap<String, String>,
}

impl<'a> Fixer<'a> {
    pub(super) fn new(root: &'a StateRoot, profile: &Profile, client: Client) -> Self {
        Self { root, profile: profile.clone(), client, lines: BTreeMap::new() }
    }

    pub(super) fn client(&self) -> Client {
        self.client.clone().with_profile(&self.profile)
    }

    /// The profile with these edits and a client that follows it, or `None` if it is not valid.
    pub(super) fn preview(&self, edits: &[Edit]) -> Option<(Profile, Client)> {
        let text = edits.iter().map(line).collect::<Vec<_>>().join("\n");
        let profile = self.profile.amended(&text, self.root.settings()).ok()?;
        let client = self.client.clone().with_profile(&profile);
        Some((profile, client))
    }

    /// Applies the edits to the profile. Those that change it become the fix of `finding`.
    pub(super) fn apply(&mut self, edits: &[Edit], mut finding: Finding) -> Finding {
        for edit @ (key, value) in edits {
            if self.profile.value_of(key).unwrap_or("".into()) != *value {
                self.lines.insert(key.clone(), line(edit));
                finding.fix.push(line(edit));
            }
        }
        self.profile = self.preview(edits).map_or(self.profile.clone(), |(profile, _)| profile);
        finding
    }

    /// Checks one request and, if it fails, looks for edits that make it work.
    pub(super) fn examine<T>(
        &mut self,
        request: &RequestCheck<'_, T>,
        describe: impl FnOnce(&T) -> String,
    ) -> (Finding, Result<T, Failure>) {
        let (profile, client) = (self.profile.clone(), self.client());
        let route = (request.route)(&profile.spec().api);
        if !route.is_declared() {
            let hint = "`validate` needs this request; docs/own-daemon.md shows how to write it";
            let finding = match route.key {
                "api.tick" | "api.compact" => {
                    Finding::ok(route.key, "not in the profile, and optional")
                }
                _ => Finding::warning(route.key, "not in the profile").with_hint(hint),
            };
            return (finding, Err(Failure::Unanswered));
        }
        let sample_reply = || {
            let (request, reply) = send(&client, route, request.values).ok()?;
            let shown = format!("{request}: {} {}", reply.status, reply.excerpt());
            Some(token::hide(&shown, client.key()))
        };
        let error = match (request.check)(&client, profile.spec()) {
            Ok(value) => {
                let finding = Finding::ok(route.key, describe(&value));
                return (Finding { output: sample_reply(), ..finding }, Ok(value));
            }
            Err(error) => error,
        };
        let mut finding = Finding::problem(route.key, token::hide(&error.describe(), client.key()));
        let failure = match error.kind() {
            ErrorKind::NoReply => {
                let hint = "the daemon hung, died or cut its reply short, which no profile can fix";
                return (finding.with_hint(hint), Err(Failure::Unanswered));
            }
            ErrorKind::ErrorReply => Failure::Rejected,
            ErrorKind::BadReply => Failure::WrongShape,
            _ => Failure::Unanswered,
        };
        let quotes_reply = matches!(failure, Failure::Rejected) || finding.message.contains('{');
        finding.output = sample_reply().filter(|_| !quotes_reply);
        let Some((edits, value)) = self.find_fix(request, route) else {
            let other = if route.command.is_empty() { "api.auth" } else { "api.env" };
            let hint = format!("no guess worked: correct `{}`, or `{other}`", route.key);
            return (finding.with_hint(hint), Err(failure));
        };
        (self.apply(&edits, finding), Ok(value))
    }

    /// Tries each body and path with each way to authenticate, and then each guess at selectors.
    fn find_fix<T>(
        &self,
        request: &RequestCheck<'_, T>,
        route: Route<'_>,
    ) -> Option<(Vec<Edit>, T)> {
        let edit = |field: &str, value: &str| vec![set(format!("{}.{field}", route.key), value)];
        let bodies = request.other_bodies.iter().map(|body| edit("body", body));
        let paths = route.guesses.iter().map(|path| edit("path", path));
        let attempts = ([vec![]].into_iter().chain(bodies).chain(paths))
            .flat_map(|edits| auth_guesses().map(|auth| [auth, edits.clone()].concat()));
        // A command has no other paths, bodies or ways to present the key.
        let attempts = attempts.take(if route.command.is_empty() { usize::MAX } else { 1 });
        attempts.take_while(|_| !self.root.reporter().is_cancelled()).find_map(|attempt| {
            let (profile, client) = self.preview(&attempt)?;
            let json = match send(&client, (request.route)(&profile.spec().api), request.values) {
                Ok((_, reply)) if reply.error.is_some() => return None,
                // A list may be too long to hold in memory, and yet work when it is streamed.
                sent => sent.and_then(|(_, reply)| reply.json()).unwrap_or_default(),
            };
            [vec![]].into_iter().chain((request.guess_selectors)(&json)).find_map(|selectors| {
                let edits = [attempt.clone(), selectors].concat();
                let (profile, client) = self.preview(&edits)?;
                Some((edits, (request.check)(&client, profile.spec()).ok()?))
            })
        })
    }
}

fn line((key, value): &Edit) -> String {
    format!("{key} = {value}")
}

fn send(client: &Client, route: Route<'_>, values: &[(&str, &str)]) -> Result<(Request, Reply)> {
    let request = Request::from_route(route, values)?;
    let reply = client.send(&request)?;
    Ok((request, reply))
}

/// The ways to present the key. The first makes no edit, and so is the profile's own.
fn auth_guesses() -> [Vec<Edit>; 6] {
    let named = |how: &str, name: &str| vec![set("api.auth", how), set("api.auth_name", name)];
    [
        vec![],
        vec![set("api.auth", "bearer")],
        named("header", "X-API-Key"),
        named("header", "Authorization"),
        named("body", "api_key"),
        named("body", "token"),
    ]
}
