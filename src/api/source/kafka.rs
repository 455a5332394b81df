use std::{collections::BTreeMap, time::Duration};

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Retry, SourceTraits};
use crate::api::{Span, Tls, ValueFrom, schema::exactly_one_of};

const MAX_TOPIC_NAME_LENGTH: usize = 249;

/// A consumer group, and the Kafka topics that it reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaSource {
    /// Brokers to start from, each as host:port; the port defaults to 9092. A host without a dot is a
    /// Service in this namespace.
    #[schemars(length(min = 1, max = 32), inner(length(min = 1, max = 2048)))]
    pub bootstrap_servers: Vec<String>,
    /// The workers' group.id. The operator never joins this group, and never commits for it.
    #[schemars(length(min = 1, max = 255))]
    pub group: String,
    /// The topics that the workers read. Their lags are summed.
    #[schemars(length(min = 1, max = 64), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(inner(length(max = 249), pattern("^[A-Za-z0-9._-]+$")))]
    pub topics: Vec<String>,
    /// The workers' auto.offset.reset, which Kafka cannot tell: where they start in a partition without
    /// a committed offset. Under Latest (the default, as in Kafka) a worker skips what came before it
    /// joined, so one pod runs until every partition has an offset.
    pub offset_reset: Option<OffsetReset>,
    /// A user and password.
    pub sasl: Option<Sasl>,
    /// Turns TLS on. Write {} for a server whose certificate a public CA signed.
    pub tls: Option<Tls>,
    /// The dead-letter topic that each topic already has. It is not part of the API: see `DeadLetterTopics`.
    #[serde(skip)]
    pub assigned_dead_letter_topics: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = also_as_kafka_spells_it)]
pub enum OffsetReset {
    #[serde(alias = "earliest")]
    Earliest,
    #[default]
    #[serde(alias = "latest")]
    Latest,
}

fn also_as_kafka_spells_it(schema: &mut Schema) {
    schema.insert("enum".into(), json!(["Earliest", "Latest", "earliest", "latest"]));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = exactly_one_of(&["username", "usernameFrom"]))]
pub struct Sasl {
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. PLAIN sends the password as it is, so set tls with it.
    pub mechanism: SaslMechanism,
    /// The user's name.
    #[schemars(length(min = 1, max = 256))]
    pub username: Option<String>,
    /// The user's name, from a Secret.
    pub username_from: Option<ValueFrom>,
    /// The user's password, from a Secret.
    pub password_from: ValueFrom,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

impl KafkaSource {
    pub const TRAITS: SourceTraits = SourceTraits {
        // Lag falls only on a commit, which by default comes every 5 s.
        count_lag: Span::from_secs(6),
        default_poll_interval: Span(Duration::from_millis(500)),
        // The most that librdkafka accepts.
        timeout_limit: Some(("Kafka's max.poll.interval.ms", Span::from_secs(86_400))),
        forgets_on_delivery: false,
        retry: Retry::InPlace,
    };

    /// The dead-letter topic of each topic, where `deadLetter.name` is unset.
    pub fn get_default_dead_letter_topics(&self) -> BTreeMap<String, String> {
        let get_name = |topic: &String| {
            self.assigned_dead_letter_topics.get(topic).cloned().unwrap_or_else(|| self.format_dead_letter_topic(topic))
        };
        self.topics.iter().map(|topic| (topic.clone(), get_name(topic))).collect()
    }

    /// `<topic>-<group>-dlq`. Where Kafka would refuse that name, a hash keeps the adjusted one unique.
    pub fn format_dead_letter_topic(&self, topic: &str) -> String {
        let stem = format!("{topic}-{}", self.group);
        let name = format!("{stem}-dlq");
        if is_topic_name(&name) {
            return name;
        }
        // FNV-1a, because the name must be the same in every build.
        let hash = stem.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let suffix = format!("-{hash:08x}-dlq");
        let characters = stem.chars().map(|character| if is_topic_character(character) { character } else { '-' });
        characters.take(MAX_TOPIC_NAME_LENGTH - suffix.len()).chain(suffix.chars()).collect()
    }
}

pub fn is_topic_name(name: &str) -> bool {
    (1..=MAX_TOPIC_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_topic_character)
}

fn is_topic_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}
