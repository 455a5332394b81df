//! How old the samples behind a query are.
//!
//! Prometheus repeats a series' last sample for five minutes, a range keeps it for longer, and every answer is
//! stamped with the present. So a second query asks for the age of each selector's samples.

use std::time::Duration;

use super::selectors::Selector;

/// Prometheus's default `--query.lookback-delta`.
const LOOKBACK: Duration = Duration::from_secs(300);
/// How long a series that `or vector(0)` hides is traced to its scrape target.
const FALLBACK_WINDOW: &str = "1h";
/// Keeps the request within the 8 KiB that proxies allow for a URL, once it is percent-encoded.
const MAX_QUERY_BYTES: usize = 4500;

/// PromQL for the age of each selector's newest sample, which is infinite for a series that has ended. `None`
/// without selectors. With `checks_targets`, a series that a constant replaces must have had a target that is up.
pub fn build_age_query(selectors: &[Selector], stale_after: Duration, checks_targets: bool) -> Option<String> {
    let mut terms: Vec<String> = Vec::new();
    for term in selectors.iter().flat_map(|selector| build_age_terms(selector, stale_after, checks_targets)) {
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
    // `or` would keep only the first of series with equal labels.
    let labeled = terms.iter().enumerate().map(|(index, term)| format!(r#"label_replace({term},"i","{index}","","")"#));
    labeled
        .reduce(|query, term| if query.len() + term.len() < MAX_QUERY_BYTES { query + " or " + &term } else { query })
}

fn build_age_terms(selector: &Selector, stale_after: Duration, checks_targets: bool) -> Vec<String> {
    let Selector { series, range, offset, has_fallback } = selector;
    let mut terms = Vec::new();
    // `timestamp()` drops the metric's name, and fails if two series then have equal labels.
    let has_timestamp = offset.is_zero() && selector.metric_name().is_some();
    if has_timestamp {
        terms.push(format!("time()-max(timestamp({series}))"));
    }
    if !has_timestamp || !range.is_zero() {
        let count_series = |window: Duration| format!("count(last_over_time({series}[{}s]))", window.as_secs().max(1));
        let read = match (range.is_zero(), offset.is_zero()) {
            (true, true) => format!("count({series})"),
            (true, false) => count_series(offset.saturating_add(LOOKBACK)),
            (false, _) => count_series(offset.saturating_add(*range)),
        };
        let recent = count_series(offset.saturating_add(stale_after));
        terms.push(format!("({read} unless {recent})*Inf"));
    }
    if *has_fallback && checks_targets {
        // A series without an `instance`, such as a recording rule's, never had a target.
        let scraped = format!("last_over_time({series}[{FALLBACK_WINDOW}]) unless on(instance) vector(1)");
        let without_target = format!("{scraped} unless on(job,instance) up==1");
        terms.push(format!("(count({without_target}) unless count({series}))*Inf"));
    }
    terms
}
