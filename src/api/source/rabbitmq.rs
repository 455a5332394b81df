use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Retry, SourceTraits};
use crate::api::{Span, Tls, ValueFrom, schema::exactly_one_of};

/// Queues in one virtual host of RabbitMQ, which must have the management plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = exactly_one_of(&["url", "urlFrom"]))]
pub struct RabbitMqSource {
    /// The AMQP URL, such as amqp://rabbitmq/prod. Its path is the virtual host. A host without a dot
    /// is a Service in this namespace. Several URLs, separated by ";", are nodes to fail over between.
    /// Use urlFrom for a URL that holds a password.
    #[schemars(length(max = 2048), pattern("^(amqps?|pyamqp|librabbitmq)://"))]
    pub url: Option<String>,
    /// The AMQP URL, from a Secret. Its user needs the monitoring tag, and policymaker to enforce.
    pub url_from: Option<ValueFrom>,
    /// The management API, with any path prefix. Defaults to the AMQP URL's host on port 15672, or
    /// 15671 with amqps. It is called with the AMQP URL's user and password, unless it has its own.
    #[serde(rename = "managementURL")]
    #[schemars(length(max = 2048), pattern("^https?://"))]
    pub management_url: Option<String>,
    /// The queues that the workers read. Their counts are summed.
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 240)), extend("x-kubernetes-list-type" = "set"))]
    pub queues: Vec<String>,
    /// A private CA or a client certificate, for amqps and https.
    pub tls: Option<Tls>,
}

impl RabbitMqSource {
    pub const TRAITS: SourceTraits = SourceTraits {
        // The management API trails by up to 9 s, and is read every 2 s.
        count_lag: Span::from_secs(12),
        default_poll_interval: Span(Duration::from_millis(250)),
        timeout_limit: None,
        forgets_on_delivery: false,
        retry: Retry::Held,
    };

    /// Whether either connection has TLS, given the AMQP URL.
    pub fn uses_tls(&self, url: &str) -> bool {
        url.starts_with("amqps:") || self.management_url.as_ref().is_some_and(|url| url.starts_with("https:"))
    }
}
