//! What is in effect on a queue, given its arguments and its policy.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{dead_letter_setup::ReasonFilter, policy::Policy, version::Version};
use crate::api::Span;

/// What RabbitMQ allows a delivery unless it is told otherwise. The API does not show it.
pub const DEFAULT_CONSUMER_TIMEOUT_MS: i64 = 30 * 60 * 1000;
const DEFAULT_DELIVERY_LIMIT: i64 = 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub arguments: Value,
    pub policy: Option<String>,
    pub operator_policy: Option<String>,
    pub effective_policy_definition: Value,
    /// The keys that an operator policy lays over any policy.
    #[serde(skip)]
    pub imposed: Map<String, Value>,
    pub auto_delete: bool,
    #[serde(skip)]
    pub version: Version,
    /// The policies that suit its name and type. The one with the highest priority is in effect.
    #[serde(skip)]
    pub policies: Vec<Policy>,
    /// The server shows that same policy in effect.
    #[serde(skip)]
    pub is_policy_confirmed: bool,
}

/// The statistics of a queue. They are a few seconds old, and absent at first.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Activity {
    pub messages_ready: Option<u64>,
    pub message_bytes_ready: Option<u64>,
    /// Dead letters that the queue still has to hand over.
    pub messages_dlx: Option<u64>,
    pub consumer_details: Vec<Consumer>,
    /// Messages waiting and in flight right now. It is read only where a length limit could evict some.
    #[serde(skip)]
    pub held: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Consumer {
    pub prefetch_count: u64,
    /// Milliseconds, or a word where there is none.
    pub consumer_timeout: Value,
    pub channel_details: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeadLetterTarget {
    pub exchange: String,
    pub routing_key: Option<String>,
}

impl DeadLetterTarget {
    pub fn has_reason_filter(&self) -> bool {
        self.routing_key.as_ref().is_some_and(|queue| ReasonFilter::from_exchange(&self.exchange, queue).is_some())
    }
}

impl Queue {
    pub fn is_quorum(&self) -> bool {
        self.kind == "quorum"
    }

    pub fn is_work_queue(&self) -> bool {
        self.is_quorum() || self.kind == "classic"
    }

    /// The returns after which a message leaves the queue. `None` if there is no limit.
    pub fn delivery_limit(&self) -> Option<i64> {
        let limit = if self.version.has_default_delivery_limit() {
            Some(self.limit("delivery-limit").unwrap_or(DEFAULT_DELIVERY_LIMIT)).filter(|limit| *limit >= 0)
        } else {
            self.get_numbers("delivery-limit").min().map(|limit| limit.max(0))
        };
        limit.filter(|_| self.is_quorum())
    }

    /// The same queue, were this policy in effect.
    pub fn under(&self, mut definition: Map<String, Value>) -> Self {
        for (key, imposed) in &self.imposed {
            let is_limit = !["queue-version", "target-group-size", "ha-params"].contains(&key.as_str());
            let lower =
                definition.get(key).and_then(Value::as_u64).filter(|own| is_limit && Some(*own) < imposed.as_u64());
            definition.insert(key.clone(), lower.map_or(imposed.clone(), Into::into));
        }
        Self { effective_policy_definition: definition.into(), ..self.clone() }
    }

    pub fn argument(&self, key: &str) -> &Value {
        &self.arguments[format!("x-{key}")]
    }

    fn argument_first(&self, key: &str) -> Option<&str> {
        self.argument(key).as_str().or(self.effective_policy_definition[key].as_str())
    }

    /// For limits: the lower wins, and any limit beats a negative one, which means none.
    pub fn limit(&self, key: &str) -> Option<i64> {
        self.get_numbers(key).min_by_key(|limit| (*limit < 0, *limit))
    }

    fn get_numbers(&self, key: &str) -> impl Iterator<Item = i64> {
        [self.argument(key), &self.effective_policy_definition[key]].into_iter().filter_map(Value::as_i64)
    }

    pub fn dead_letter_target(&self) -> Option<DeadLetterTarget> {
        Some(DeadLetterTarget {
            exchange: self.argument_first("dead-letter-exchange")?.into(),
            routing_key: self.argument_first("dead-letter-routing-key").map(Into::into),
        })
    }

    /// The overflow rule, if one is stated. Quorum queues let the policy win.
    pub fn overflow(&self) -> Option<&str> {
        let policy = self.effective_policy_definition["overflow"].as_str().filter(|_| self.is_quorum());
        policy.or(self.argument_first("overflow"))
    }

    /// Whether a full queue refuses a new message, and keeps its oldest.
    pub fn refuses_when_full(&self) -> bool {
        // A quorum queue does not know the second, and falls back on drop-head.
        self.overflow()
            .is_some_and(|rule| rule == "reject-publish" || (rule == "reject-publish-dlx" && !self.is_quorum()))
    }

    /// Whether someone has chosen that it drops its oldest messages.
    pub fn drops_when_full(&self) -> bool {
        !self.refuses_when_full() && (self.has_length_limit() || self.overflow().is_some())
    }

    /// Whether a full queue dead-letters a message, be it the oldest or the newest.
    pub fn evicts(&self) -> bool {
        self.has_length_limit() && self.overflow() != Some("reject-publish")
    }

    /// Whether its settings discard messages. A message's own expiration does not show here.
    pub fn discards(&self) -> bool {
        self.evicts() || self.message_ttl().is_some()
    }

    pub fn message_ttl(&self) -> Option<Span> {
        Some(Span(Duration::from_millis(self.limit("message-ttl")?.try_into().ok()?)))
    }

    /// A restart returns what was in flight, and a classic queue then evicts what is over its limit.
    pub fn would_lose_overflow(&self) -> bool {
        !self.is_quorum() && self.dead_letter_target().is_none()
    }

    pub fn has_length_limit(&self) -> bool {
        self.limit("max-length").or(self.limit("max-length-bytes")).is_some()
    }

    /// Whether a dead letter stays in this queue until the dead-letter queue has confirmed it.
    pub fn dead_letters_safely(&self) -> bool {
        let strategy = self.effective_policy_definition["dead-letter-strategy"]
            .as_str()
            .or(self.argument_first("dead-letter-strategy"));
        self.is_quorum() && strategy == Some("at-least-once") && self.overflow() == Some("reject-publish")
    }

    pub fn has_consumer_timeout(&self) -> bool {
        self.is_quorum() || !self.version.has_timeouts_in_queues()
    }

    /// The queue's own, else the server's as its consumers show it. `None` if neither can be seen.
    pub fn consumer_timeout_ms(&self, activity: &Activity) -> Option<i64> {
        let shown = activity.consumer_details.iter().map(|consumer| &consumer.consumer_timeout);
        let shown = shown.filter(|timeout| !timeout.is_null()).map(|timeout| timeout.as_i64().unwrap_or(i64::MAX));
        self.limit("consumer-timeout").or(shown.min())
    }
}
