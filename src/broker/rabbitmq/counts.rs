//! The counts of many queues in few calls.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::Value;

use super::management::Management;
use crate::broker::{Result, total};

const COLUMNS: &str = "name,type,state,auto_delete,arguments,effective_policy_definition,exclusive_consumer_tag,\
    messages_ready,messages_unacknowledged,messages_delayed,\
    head_message_timestamp,message_stats.publish,message_stats.ack,message_stats.redeliver,message_stats.deliver_get,\
    message_stats.deliver_no_ack,message_stats.get_no_ack";
/// With the 5 s by which statistics usually lag, this makes up the lag that the policy allows for.
const FRESH_FOR: Duration = Duration::from_secs(7);
const PAGE_SIZE: usize = 500;
/// From 4.2.6, RabbitMQ refuses a filter of over 1,024 bytes. Four of them enclose the names.
const LONGEST_PATTERN: usize = 1020;
const UNAVAILABLE_STATES: [&str; 4] = ["down", "minority", "crashed", "stopped"];
pub const EXPIRES: &str = "the queue expires, and would go with its messages if it had no consumer";

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub ready: Option<u64>,
    pub in_flight: Option<u64>,
    pub delayed: Option<u64>,
    pub published: Option<u64>,
    pub finished: Option<u64>,
    pub redelivered: Option<u64>,
    pub delivered: Option<u64>,
    /// When the oldest waiting message was sent, in Unix seconds.
    pub head_sent_at: Option<u64>,
    /// Why the queue would vanish without a consumer.
    pub needs_consumer: Option<&'static str>,
    pub has_single_consumer: bool,
    pub is_classic: bool,
    /// Its counts are then stale, or a false zero.
    pub is_unavailable: bool,
    pub asked_at: Option<Instant>,
}

impl Counts {
    /// While the management API is slow, its last word that nothing is in flight must not cost a busy pool its pods.
    pub fn beside(self, has_consumers: bool, added_lag: Duration) -> Self {
        let is_doubtful = has_consumers && self.asked_at.is_some_and(|at| at.elapsed() > FRESH_FOR + added_lag);
        // A new queue has no counts yet. Without consumers, nothing is taken to be in flight.
        let in_flight = self.in_flight.or((!has_consumers).then_some(0));
        Self { in_flight: in_flight.filter(|count| *count > 0 || !is_doubtful), ..self }
    }

    pub fn held(self) -> Option<u64> {
        total([self.ready, self.in_flight])
    }
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Row>,
    page_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    name: String,
    r#type: String,
    state: Option<String>,
    exclusive_consumer_tag: Value,
    messages_delayed: Option<u64>,
    auto_delete: bool,
    arguments: Value,
    effective_policy_definition: Value,
    messages_ready: Option<u64>,
    messages_unacknowledged: Option<u64>,
    head_message_timestamp: Value,
    message_stats: Value,
}

pub async fn fetch(api: Management, names: Vec<String>) -> Result<HashMap<String, Counts>> {
    let asked_at = Some(Instant::now());
    let mut counts: HashMap<_, _> =
        rows(&api, &names, true).await?.into_iter().map(|row| (row.name.clone(), row.counts(true))).collect();
    // New queues have no statistics yet, and with the collector switched off none has.
    let is_uncounted = |counts: &Counts| counts.held().is_none() && !counts.is_unavailable;
    let uncounted: Vec<_> =
        counts.iter().filter(|(_, counts)| is_uncounted(counts)).map(|(name, _)| name.clone()).collect();
    // This call asks each queue's process. If one hangs, these stay unknown, and the others keep their counts.
    let totals = rows(&api, &uncounted, false).await.unwrap_or_default();
    counts.extend(totals.into_iter().map(|row| (row.name.clone(), row.counts(false))));
    counts.values_mut().for_each(|counts| counts.asked_at = asked_at);
    Ok(counts)
}

/// As of now: unlike the counts, the state is not among the statistics.
pub async fn is_unavailable(api: &Management, queue: &str) -> Result<bool> {
    let row: Option<Row> = api.get("queues", &[queue], &[("disable_stats", "true")]).await?;
    Ok(row.is_some_and(|row| row.is_unavailable()))
}

pub async fn has_matching_queue(api: &Management, pattern: &str) -> Result<bool> {
    let query =
        [("page", "1"), ("name", pattern), ("use_regex", "true"), ("disable_stats", "true"), ("columns", "name")];
    Ok(!api.list::<Page>("queues", &query).await?.items.is_empty())
}

/// Unacknowledged messages are counted for each channel, not for each consumer.
pub async fn busy_addresses(api: &Management) -> Result<Option<HashSet<IpAddr>>> {
    let columns = [("columns", "messages_unacknowledged,connection_details.peer_host")];
    let channels: Option<Vec<Value>> = api.get("vhosts", &["channels"], &columns).await?;
    let address_if_busy = |channel: Value| {
        let address: IpAddr = channel["connection_details"]["peer_host"].as_str()?.parse().ok()?;
        (channel["messages_unacknowledged"].as_u64()? > 0).then(|| address.to_canonical())
    };
    Ok(channels.map(|channels| channels.into_iter().filter_map(address_if_busy).collect()))
}

async fn rows(api: &Management, names: &[String], with_statistics: bool) -> Result<Vec<Row>> {
    let (mut rows, size) = (Vec::new(), PAGE_SIZE.to_string());
    for pattern in patterns(names) {
        // The match ignores case, so there can be more rows than names.
        for page in 1..=4 {
            let number = page.to_string();
            let mut query = vec![
                ("page", &*number),
                ("page_size", &size),
                ("name", &pattern),
                ("use_regex", "true"),
                ("columns", COLUMNS),
            ];
            if !with_statistics {
                query.extend([("disable_stats", "true"), ("enable_queue_totals", "true")]);
            }
            let Page { items, page_count } = api.list("queues", &query).await?;
            rows.extend(items);
            if page >= page_count {
                break;
            }
        }
    }
    Ok(rows)
}

fn patterns(names: &[String]) -> Vec<String> {
    let mut alternatives: Vec<String> = Vec::new();
    for name in names.iter().map(|name| fancy_regex::escape(name)) {
        match alternatives.last_mut().filter(|last| last.len() + name.len() < LONGEST_PATTERN) {
            Some(last) => last.extend(["|", &name]),
            None => alternatives.push(name.into()),
        }
    }
    alternatives.iter().map(|names| format!("^({names})$")).collect()
}

impl Row {
    fn is_unavailable(&self) -> bool {
        self.state.as_deref().is_some_and(|state| UNAVAILABLE_STATES.contains(&state))
    }

    fn counts(&self, with_statistics: bool) -> Counts {
        // A counter is left out until it has counted something.
        let counter = |name: &str| with_statistics.then(|| self.message_stats[name].as_u64().unwrap_or(0));
        let expires = !self.arguments["x-expires"].is_null() || !self.effective_policy_definition["expires"].is_null();
        Counts {
            ready: self.messages_ready,
            in_flight: self.messages_unacknowledged,
            delayed: self.messages_delayed,
            published: counter("publish"),
            finished: total(["ack", "deliver_no_ack", "get_no_ack"].map(counter)),
            redelivered: counter("redeliver"),
            delivered: counter("deliver_get"),
            // The head includes messages in flight, which are not waiting.
            head_sent_at: self
                .head_message_timestamp
                .as_u64()
                .filter(|sent| *sent > 0 && self.messages_unacknowledged == Some(0)),
            needs_consumer: match (self.auto_delete, expires) {
                (true, _) => Some("the queue is auto-delete, and would go with its last consumer"),
                (_, true) => Some(EXPIRES),
                _ => None,
            },
            has_single_consumer: self.arguments["x-single-active-consumer"] == true
                || self.exclusive_consumer_tag.as_str().is_some_and(|tag| !tag.is_empty()),
            is_classic: self.r#type == "classic",
            is_unavailable: self.is_unavailable(),
            asked_at: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_requests_stay_short() {
        assert_eq!(patterns(&["a.b".into(), "c|d".into()]), [r"^(a\.b|c\|d)$"]);
        let many = patterns(&(0..1000).map(|n| format!("orders{n}")).collect::<Vec<_>>());
        assert!(many.iter().all(|pattern| pattern.len() <= 1024));
        assert_eq!(many.iter().map(|pattern| pattern.split('|').count()).sum::<usize>(), 1000);
    }

    #[test]
    fn an_old_zero_in_flight_is_unknown_while_there_are_consumers() {
        let in_flight = |count, age, has_consumers| {
            let asked_at = Instant::now().checked_sub(age);
            Counts { in_flight: Some(count), asked_at, ..Counts::default() }
                .beside(has_consumers, Duration::ZERO)
                .in_flight
        };
        let old = 2 * FRESH_FOR;
        assert_eq!(in_flight(0, old, true), None);
        assert_eq!([in_flight(3, old, true), in_flight(0, old, false)], [Some(3), Some(0)]);
        assert_eq!(in_flight(0, Duration::ZERO, true), Some(0));
    }
}
