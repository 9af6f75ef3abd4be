//! Each probe finds what it finds under the stock binary.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nsbx_core::internal::both;
use nsbx_core::{Probe, Profile};

use crate::failure::{Measured, inconclusive, missing_key, of_stock};
use crate::trial::IdlePair;
use crate::{Outcome, Trial};

pub(super) const NAME: &str = "retrieval-parity";

const CANDIDATE_READINGS: usize = 3;

/// Before a difference is blamed on the candidate, the stock binary gets this many more chances to
/// show that it varies too.
const EXTRA_STOCK_READINGS: usize = 30;

type Ids = Vec<String>;

/// Every answer that the stock binary gave to one probe. There is at least one.
struct StockAnswers(Vec<Ids>);

struct Compared<'a> {
    query: &'a str,
    stock: StockAnswers,
    /// The first that does not match, or else the last.
    answer: Ids,
    /// How often the candidate was asked.
    readings: usize,
}

impl StockAnswers {
    fn first(&self) -> &Ids {
        &self.0[0]
    }

    fn is_noisy(&self) -> bool {
        self.0.iter().any(|ids| ids != self.first())
    }

    fn ever_has(&self, id: &String) -> bool {
        self.0.iter().any(|ids| ids.contains(id))
    }

    fn always(&self) -> impl Iterator<Item = &String> {
        self.first().iter().filter(|id| self.0.iter().all(|ids| ids.contains(id)))
    }

    /// A steady probe must match in order. A noisy one must keep what the stock binary always
    /// finds, and add nothing that it never does.
    fn explains(&self, answer: &Ids) -> bool {
        if !self.is_noisy() {
            return self.first() == answer;
        }
        self.0.iter().any(|ids| ids.len() <= answer.len())
            && self.always().all(|id| answer.contains(id))
            && answer.iter().all(|id| self.ever_has(id))
    }
}

pub(super) fn parts(profile: &Profile) -> (&'static str, Vec<String>) {
    ("probe", profile.spec().checks.probes.clone())
}

pub(super) fn measure(trial: &Trial<'_>) -> Measured<Outcome> {
    if trial.baseline().probes.is_empty() {
        return Err(missing_key("checks.probes", NAME));
    }
    let share =
        trial.repeat_budget() / trial.baseline().probes.len().try_into().unwrap_or(u32::MAX);
    let probes = trial.with_idle_pair(|idle| {
        trial.baseline().probes.iter().map(|probe| compare(trial, idle, probe, share)).collect()
    })?;
    Ok(judge(trial, probes))
}

/// A matching answer is asked for again only within `budget`.
fn compare<'a>(
    trial: &Trial<'_>,
    idle: &IdlePair,
    probe: &'a Probe,
    budget: Duration,
) -> Measured<Compared<'a>> {
    let (query, began) = (&probe.query, Instant::now());
    let ask_stock = || trial.reporter().proceed().and(idle.stock.search(query)).map_err(of_stock);
    let mut stock = StockAnswers(Vec::new());
    for reading in &probe.answers {
        let lacks = |reason| inconclusive(format!("the baseline lacks {query:?}: {reason}"), None);
        stock.0.push(reading.get().map_err(lacks)?.clone());
    }
    let (candidates, stocks) = both(|| idle.candidate.search(query), ask_stock);
    stock.0.push(stocks?);

    let (mut answer, mut chances, mut readings) = (candidates?, 0..EXTRA_STOCK_READINGS, 1);
    loop {
        while !stock.explains(&answer) && chances.next().is_some() {
            stock.0.push(ask_stock()?);
        }
        if !stock.explains(&answer) || readings == CANDIDATE_READINGS || began.elapsed() > budget {
            return Ok(Compared { query, stock, answer, readings });
        }
        (answer, readings) = (idle.candidate.search(query)?, readings + 1);
    }
}

fn judge(trial: &Trial<'_>, probes: Vec<Compared<'_>>) -> Outcome {
    let is_constant = all_alike(probes.iter().map(|probe| &probe.answer));
    let (mut faults, mut accepted) = (Vec::new(), Vec::new());
    for Compared { query, stock, answer, .. } in
        probes.iter().filter(|p| !p.stock.explains(&p.answer))
    {
        let line = format!("{query:?} finds {:?}, not {:?}", answer, stock.first());
        // Finding nothing, or the same for every query, is no change of ranking.
        let is_broken = answer.is_empty() || is_constant;
        match trial.accepts(NAME, query) && !is_broken {
            true => accepted.push(format!("accepted: {line}")),
            false => faults.push(line),
        }
    }
    let total: usize = probes.iter().map(|probe| probe.stock.first().len()).sum();
    let shared = |p: &Compared<'_>| p.answer.iter().filter(|id| p.stock.ever_has(id)).count();
    let overlap: usize = probes.iter().map(shared).sum();
    let noisy = probes.iter().filter(|probe| probe.stock.is_noisy()).count();
    let matching = probes.len() - faults.len() - accepted.len();

    let mut measured = format!("{matching} of {} probes, {overlap}/{total} ids", probes.len());
    for (count, what) in [(accepted.len(), "accepted"), (noisy, "noisy")] {
        measured.extend((count > 0).then(|| format!(", {count} {what}")));
    }
    let is_hurried =
        probes.iter().any(|it| it.readings < CANDIDATE_READINGS && it.stock.explains(&it.answer));
    Outcome::of_faults(faults, measured)
        .not_covering(is_hurried.then(|| {
            "whether a slow search gives the same each time; a longer NSBX_LOAD_SECS repeats it"
                .to_owned()
        }))
        .with_evidence(accepted)
        .unless(doubt(&probes))
        .expecting("the stock binary's ranking")
        .with_value("probes", probes.len())
        .with_value("matching_probes", matching)
        .with_value("noisy_probes", noisy)
        .with_value("ids", total)
        .with_value("overlap", overlap)
}

/// Why a match would prove nothing.
fn doubt(probes: &[Compared<'_>]) -> Option<String> {
    if probes.iter().all(|probe| probe.stock.first().is_empty()) {
        return Some("the stock binary finds nothing for any of `checks.probes`".into());
    }
    if all_alike(probes.iter().map(|probe| probe.stock.first())) {
        return Some("the stock binary finds the same ids for all of `checks.probes`".into());
    }
    let is_random =
        |probe: &&Compared<'_>| probe.stock.is_noisy() && probe.stock.always().next().is_none();
    probes
        .iter()
        .find(is_random)
        .map(|it| format!("the stock binary's answers to {:?} share no id", it.query))
}

fn all_alike<'a>(answers: impl ExactSizeIterator<Item = &'a Ids>) -> bool {
    answers.len() > 1 && answers.map(BTreeSet::from_iter).collect::<BTreeSet<_>>().len() == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explains(stock: &[&str], answer: &str) -> bool {
        let ids = |letters: &str| letters.chars().map(String::from).collect();
        StockAnswers(stock.iter().map(|letters| ids(letters)).collect()).explains(&ids(answer))
    }

    #[test]
    fn a_steady_probe_must_match_in_order() {
        assert!(explains(&["abc", "abc"], "abc"));
        for other in ["acb", "ab", "abd", "abcd", ""] {
            assert!(!explains(&["abc", "abc"], other), "{other}");
        }
    }

    #[test]
    fn a_noisy_probe_may_vary_only_as_the_stock_binary_does() {
        assert!(explains(&["abc", "bad"], "dab"));
        for other in ["acd", "abe", "ab"] {
            assert!(!explains(&["abc", "bad"], other), "{other}");
        }
    }
}
