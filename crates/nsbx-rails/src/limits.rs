//! The limits on a run's waits. They grow with its load, which says how long a run the user wants.

use std::time::Duration;

const SHORTEST_REQUEST_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_REQUEST_LIMIT: Duration = Duration::from_secs(30);
const TIMES_THE_STOCK_BINARY: u32 = 10;
const SHORTEST_REPEATS: Duration = Duration::from_secs(2);

/// How long the candidate may take over one request. Until the stock binary has been seen under load,
/// it gets as long as that does.
pub(crate) fn on_candidate(load: Duration, slowest_stock_answer: Option<Duration>) -> Duration {
    let by_stock = slowest_stock_answer.map_or(Duration::MAX, |took| took * TIMES_THE_STOCK_BINARY);
    by_stock.max(load * 2).clamp(SHORTEST_REQUEST_LIMIT, LONGEST_REQUEST_LIMIT)
}

pub(crate) fn on_repeats(load: Duration) -> Duration {
    (load * 2).max(SHORTEST_REPEATS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_candidate_gets_less_time_only_in_a_short_run_beside_a_quick_stock_binary() {
        for (load, stock, expected) in
            [(1, Some(0), 5), (1, Some(2), 20), (1, Some(9), 30), (1, None, 30), (15, Some(0), 30)]
        {
            let limit = on_candidate(Duration::from_secs(load), stock.map(Duration::from_secs));
            assert_eq!(limit.as_secs(), expected, "{load} {stock:?}");
        }
    }
}
