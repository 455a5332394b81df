//! Which queues a queue's dead letters reach.

use serde::Deserialize;
use serde_json::Value;

use super::{
    dead_letter_setup::SINK_QUEUE,
    management::Management,
    policy_match::PolicyMatcher,
    queue::{Activity, Queue},
};
use crate::broker::Result;

#[derive(Deserialize)]
pub struct Binding {
    pub destination: String,
    pub destination_type: String,
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Value,
}

/// What becomes of a message that a queue dead-letters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Nowhere,
    /// A queue that dead-letters it again after a TTL, usually back to its source.
    RetryQueue,
    /// A queue that drops it after a TTL, or that expires itself.
    ExpiringQueue,
    Stored,
}

impl Destination {
    pub fn from_targets(targets: &[Queue]) -> Self {
        let expires = |target: &Queue| target.message_ttl().is_some() || target.limit("expires").is_some();
        match targets {
            [] => Self::Nowhere,
            _ if targets.iter().any(|target| target.message_ttl().and(target.dead_letter_target()).is_some()) => {
                Self::RetryQueue
            }
            _ if targets.iter().all(expires) => Self::ExpiringQueue,
            _ => Self::Stored,
        }
    }

    /// Whether failed messages may be sent there. RabbitMQ drops one that cycles through a retry queue by a
    /// delivery limit.
    pub fn takes_failures(self) -> bool {
        matches!(self, Self::Stored | Self::ExpiringQueue)
    }
}

impl PolicyMatcher<'_> {
    pub async fn read_dead_letter_targets(&self, source: &Queue) -> Result<Vec<Queue>> {
        let mut queues = Vec::new();
        for name in self.api.read_dead_letter_target_names(source).await? {
            queues.extend(self.read_queue(&name).await?);
        }
        Ok(queues)
    }
}

impl Management {
    pub async fn queue(&self, name: &str) -> Result<Option<Queue>> {
        let version = self.read_version().await?;
        let query = [("disable_stats", if version.shows_current_policy() { "true" } else { "false" })];
        Ok(self.get("queues", &[name], &query).await?.map(|queue| Queue { version, ..queue }))
    }

    pub async fn read_activity(&self, queue: &str) -> Result<Activity> {
        Ok(self.get("queues", &[queue], &[]).await?.unwrap_or_default())
    }

    /// Messages waiting and in flight. For a classic queue this is current.
    pub async fn held(&self, name: &str) -> Result<Option<u64>> {
        // Asked this way, a classic queue leaves out its policy, so one call cannot give both.
        let query = [("disable_stats", "true"), ("enable_queue_totals", "true")];
        let queue: Option<Value> = self.get("queues", &[name], &query).await?;
        Ok(queue.and_then(|queue| queue["messages"].as_u64()))
    }

    /// `None` if there is no such exchange.
    pub async fn exchange_type(&self, name: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Exchange {
            r#type: String,
        }
        let exchange: Option<Exchange> = self.get("exchanges", &[name], &[("disable_stats", "true")]).await?;
        Ok(exchange.map(|exchange| exchange.r#type))
    }

    async fn read_dead_letter_target_names(&self, source: &Queue) -> Result<Vec<String>> {
        let Some(target) = source.dead_letter_target() else { return Ok(Vec::new()) };
        let mut names = if target.exchange.is_empty() {
            target.routing_key.into_iter().collect()
        } else {
            let keys = match target.routing_key {
                Some(key) => Some(vec![key]),
                None => self.routing_keys(&source.name).await?,
            };
            self.bound_queues(&target.exchange, keys.as_deref()).await?
        };
        names.sort();
        names.dedup();
        names.retain(|name| *name != source.name && name != SINK_QUEUE);
        Ok(names)
    }

    /// The keys that a queue's messages have, and keep as dead letters. `None` if a binding lets in others too.
    async fn routing_keys(&self, queue: &str) -> Result<Option<Vec<String>>> {
        let bindings: Vec<Binding> = self.get("queues", &[queue, "bindings"], &[]).await?.unwrap_or_default();
        let is_exact = |key: &String| !key.is_empty() && !key.contains(['*', '#']);
        Ok(bindings.into_iter().map(|binding| Some(binding.routing_key).filter(is_exact)).collect())
    }

    async fn bound_queues(&self, exchange: &str, keys: Option<&[String]>) -> Result<Vec<String>> {
        let Some(kind) = self.exchange_type(exchange).await? else { return Ok(Vec::new()) };
        let bindings: Vec<Binding> =
            self.get("exchanges", &[exchange, "bindings", "source"], &[]).await?.unwrap_or_default();
        let routes = |binding: &Binding| match (kind.as_str(), keys) {
            ("direct", Some(keys)) => keys.contains(&binding.routing_key),
            ("topic", Some(keys)) => keys.iter().any(|key| topic_matches(&binding.routing_key, key)),
            _ => true,
        };
        Ok(bindings
            .into_iter()
            .filter(|binding| binding.destination_type == "queue" && routes(binding))
            .map(|binding| binding.destination)
            .collect())
    }
}

/// In a topic binding, `*` is one word and `#` any number of them.
fn topic_matches(binding: &str, key: &str) -> bool {
    let word = |word| match word {
        "*" => r"\.[^.]*".into(),
        "#" => r"(\.[^.]*)*".into(),
        word => format!(r"\.{}", fancy_regex::escape(word)),
    };
    let pattern = format!("^{}$", binding.split('.').map(word).collect::<String>());
    fancy_regex::Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(&format!(".{key}")).unwrap_or(false))
}

#[cfg(test)]
mod tests {
    #[test]
    fn topic_bindings_match_by_word() {
        for (binding, expected) in [
            ("#", true),
            ("dead.*", true),
            ("dead.orders.#", true),
            ("*", false),
            ("dead.orders.*", false),
            ("deadXorders", false),
        ] {
            assert_eq!(super::topic_matches(binding, "dead.orders"), expected, "{binding}");
        }
    }
}
