mod kafka;
mod prometheus;
mod rabbitmq;
mod redis;
mod sqs;

pub use kafka::*;
pub use prometheus::*;
pub use rabbitmq::*;
pub use redis::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use sqs::*;

use super::{Span, WorkerPoolSpec, schema::variants_as_fields};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(transform = variants_as_fields)]
pub enum Source {
    Kafka(Box<KafkaSource>),
    Prometheus(Box<PrometheusSource>),
    RabbitMq(RabbitMqSource),
    Redis(Box<RedisSource>),
    Sqs(SqsSource),
}

/// What is known of a kind of broker without asking it.
#[derive(Clone, Copy, Debug)]
pub struct SourceTraits {
    /// How long its counts may trail the truth.
    pub count_lag: Span,
    pub default_poll_interval: Span,
    /// The name and the largest value of its timeout on a delivered message, if there is a largest.
    pub timeout_limit: Option<(&'static str, Span)>,
    /// A message leaves the broker when it is taken, whatever the worker does.
    pub forgets_on_delivery: bool,
    pub retry: Retry,
}

/// Where a failed message waits for its next attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// At the broker, which also counts the attempts.
    Deferred,
    /// With the worker, which then hands it back.
    Held,
    /// With the worker, which makes all the attempts in a row.
    InPlace,
}

impl Source {
    /// Whether the dead-letter queue must exist at the broker before a message can reach it.
    pub fn has_managed_dead_letter_queue(&self) -> bool {
        match self {
            Self::Kafka(_) | Self::RabbitMq(_) | Self::Sqs(_) => true,
            Self::Prometheus(_) | Self::Redis(_) => false,
        }
    }

    /// Whether a queue can have a limit of its own, which a pool without `maxAttempts` adopts.
    pub fn has_delivery_limit(&self) -> bool {
        match self {
            Self::RabbitMq(_) | Self::Sqs(_) => true,
            Self::Kafka(_) | Self::Prometheus(_) | Self::Redis(_) => false,
        }
    }

    /// The queues whose dead letters the worker must route itself, because the broker does not.
    pub fn worker_routed_queues(&self) -> &[String] {
        match self {
            Self::Kafka(source) => &source.topics,
            Self::Prometheus(_) | Self::RabbitMq(_) | Self::Sqs(_) => &[],
            Self::Redis(source) => &source.queues,
        }
    }
}

impl WorkerPoolSpec {
    pub fn source_traits(&self) -> SourceTraits {
        match &self.source {
            Source::Kafka(_) => KafkaSource::TRAITS,
            Source::Prometheus(source) => source.traits(),
            Source::RabbitMq(_) => RabbitMqSource::TRAITS,
            Source::Redis(source) => source.traits(&self.worker),
            Source::Sqs(source) => source.traits(self.scaling.max_wait),
        }
    }
}
