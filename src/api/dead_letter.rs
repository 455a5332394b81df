use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, schema::positive};

// No schema defaults: an unset field adopts what the broker has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetter {
    /// Set to false to leave dead-lettering alone. What was set up earlier stays in place.
    pub enabled: Option<bool>,
    /// One dead-letter queue for all of the pool's queues. By default each queue keeps the one that it
    /// has, or gets "<queue>-dlq"; on Kafka, "<topic>-<group>-dlq".
    #[schemars(length(min = 1, max = 249))]
    pub name: Option<String>,
    /// The deliveries after which a message is a dead letter. By default the limit in effect on
    /// the queue, the server's default included; 5 on a broker or queue type that has no such setting, and for
    /// a new SQS redrive policy.
    #[schemars(range(min = 1, max = 1000))]
    pub max_attempts: Option<u32>,
    /// The least time that dead letters are kept, where the broker expires them. It is only ever
    /// raised. A new queue gets 14d.
    #[schemars(transform = positive)]
    pub retention: Option<Span>,
    /// How long a worker waits before it tries a failed job again. It reaches the worker as
    /// WORKERPOOL_BACKOFF_* variables, so it needs worker.framework or worker.prefetch.
    pub backoff: Option<Backoff>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backoff {
    /// The wait after the first failure. It doubles with each further one, with jitter. Defaults to 1s.
    pub initial: Option<Span>,
    /// The longest wait between two attempts. Defaults to 1m, or to initial if that is longer.
    pub max: Option<Span>,
    /// A message older than this is a dead letter at its next failure. By default only attempts count.
    #[schemars(transform = positive)]
    pub give_up_after: Option<Span>,
}
