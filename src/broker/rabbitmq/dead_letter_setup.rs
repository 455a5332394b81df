//! Creates what a dead-letter route leads to: the queue, and the exchange that filters out intended discards.

use reqwest::Method;
use serde_json::{Value, json};

use super::{management::Management, message::REDRIVEN, queue::Queue, routes::Binding};
use crate::broker::Result;

/// Drops what it gets. A message that reaches no queue would go on to the alternate exchange.
pub const SINK_QUEUE: &str = "workerpool-discarded";

/// A headers exchange before a dead-letter queue. It diverts what RabbitMQ dead-letters on purpose, and passes
/// the rest to its alternate exchange. So nothing is lost on a server that records no reason, as 3.13 without the
/// `message_containers` feature flag. Any queue needs one, because a message can have an expiration of its own.
#[derive(Clone, Copy)]
pub struct ReasonFilter {
    prefix: &'static str,
    discarded_reasons: &'static [&'static str],
}

impl ReasonFilter {
    /// For a queue that evicts messages on purpose.
    pub const FAILURES: Self = Self { prefix: "failures", discarded_reasons: &["expired", "maxlen"] };
    /// For any other, where an eviction under `admission.maxBacklog` would be a loss.
    pub const UNEXPIRED: Self = Self { prefix: "unexpired", discarded_reasons: &["expired"] };

    pub fn from_exchange(exchange: &str, dead_letter_queue: &str) -> Option<Self> {
        let mut filters = [Self::FAILURES, Self::UNEXPIRED].into_iter();
        filters.find(|filter| filter.get_exchange_name(dead_letter_queue) == exchange)
    }

    pub fn get_exchange_name(self, dead_letter_queue: &str) -> String {
        format!("{}.{dead_letter_queue}", self.prefix)
    }

    /// Returns whether anything was missing.
    pub async fn create_exchanges(self, api: &Management, dead_letter_queue: &str) -> Result<bool> {
        let alternate = format!("all.{dead_letter_queue}");
        let fanout = json!({"type": "fanout", "durable": true});
        let was_missing = ensure_exchange(api, &alternate, fanout, vec![(dead_letter_queue, json!({}))]).await?;

        // A dead letter that was sent back must not be lost to a TTL or a length limit.
        let mut bindings = vec![(dead_letter_queue, json!({"x-match": "all", REDRIVEN: true}))];
        let bind_sink = |reason| (SINK_QUEUE, json!({"x-match": "all-with-x", "x-last-death-reason": reason}));
        bindings.extend(self.discarded_reasons.iter().map(bind_sink));
        let headers = json!({"type": "headers", "durable": true, "arguments": {"alternate-exchange": alternate}});
        Ok(ensure_exchange(api, &self.get_exchange_name(dead_letter_queue), headers, bindings).await? || was_missing)
    }
}

/// Each binding is a queue and its arguments. Returns whether any was missing.
async fn ensure_exchange(
    api: &Management,
    name: &str,
    definition: Value,
    mut bindings: Vec<(&str, Value)>,
) -> Result<bool> {
    let rights =
        "configure, write and read permission on the dead-letter exchanges, and write on the queues bound to them";
    let actual: Vec<Binding> = api.get("exchanges", &[name, "bindings", "source"], &[]).await?.unwrap_or_default();
    if actual.is_empty() {
        api.write(Method::PUT, "exchanges", &[name], &definition, rights).await?;
    }
    bindings.retain(|(queue, arguments)| {
        // Older servers show no arguments as `[]`.
        !actual.iter().any(|binding| {
            binding.destination == *queue && (binding.arguments == *arguments || *arguments == json!({}))
        })
    });
    for (queue, arguments) in &bindings {
        if *queue == SINK_QUEUE {
            api.declare(SINK_QUEUE, json!({"x-queue-type": "classic", "x-max-length": 0, "x-overflow": "drop-head"}))
                .await?;
        }
        api.write(Method::POST, "bindings", &["e", name, "q", queue], &json!({"arguments": arguments}), rights).await?;
    }
    Ok(!bindings.is_empty())
}

/// The dead-letter queue has its source's type, and no delivery limit: under one, each peek would count.
pub async fn create_queue(api: &Management, name: &str, source: &Queue) -> Result<()> {
    let mut arguments = json!({"x-queue-type": source.kind});
    if source.is_quorum() && source.version.has_default_delivery_limit() {
        arguments["x-delivery-limit"] = (-1).into();
    }
    api.declare(name, arguments).await
}
