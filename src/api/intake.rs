use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::exactly_one_of;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    /// RabbitMQ refuses new messages while this many wait in a queue, and never evicts one. Only a
    /// publisher that waits for confirms hears of a refusal; others lose the message. Other brokers
    /// cannot refuse. Unset it to lift the limit.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub max_backlog: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = exactly_one_of(&["exchange", "topic"]))]
pub struct Subscribe {
    /// On RabbitMQ: the exchange, which must exist.
    #[schemars(length(min = 1, max = 255))]
    pub exchange: Option<String>,
    /// On RabbitMQ: the keys to bind with. By default the queue keeps the bindings that it has to this
    /// exchange, or gets "#". A binding is never removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255)), extend("x-kubernetes-list-type" = "set"))]
    pub routing_keys: Vec<String>,
    /// On RabbitMQ: Quorum (the default) or Classic, for a queue that has to be created. A worker that
    /// declares the queue too must ask for the same type.
    pub queue_type: Option<QueueType>,
    /// On SQS: the ARN of an SNS topic. On Kafka: one of the source's topics.
    #[schemars(length(min = 1, max = 512))]
    pub topic: Option<String>,
    /// On SQS: true delivers an event's own body, and false an SNS envelope around it. Unset, an existing
    /// subscription keeps its format and a new one is raw. Raw delivery fails for an event with over 10
    /// attributes, which goes to the dead-letter queue; where SNS cannot use that queue, this must be set.
    pub raw_message_delivery: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum QueueType {
    #[default]
    Quorum,
    Classic,
}
