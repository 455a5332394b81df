use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Retry, SourceTraits};
use crate::api::{
    AckMode, Framework, Span, Tls, ValueFrom, Worker,
    schema::{exactly_one_of, positive},
};

/// Lists in one database of Redis: plain ones, or Celery's queues.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = exactly_one_of(&["url", "urlFrom"]))]
pub struct RedisSource {
    /// The URL, such as redis://redis:6379/0, or rediss:// for TLS. Its path is the database. A host
    /// without a dot is a Service in this namespace. Use urlFrom for a URL that holds a password.
    /// A failover list, such as redis://a;redis://b, is accepted.
    #[schemars(length(max = 2048), pattern("^(rediss?|valkeys?|sentinel)://"))]
    pub url: Option<String>,
    /// The URL, from a Secret.
    pub url_from: Option<ValueFrom>,
    /// The lists, or Celery's queues, that the workers read. Their counts are summed.
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 240)), extend("x-kubernetes-list-type" = "set"))]
    pub queues: Vec<String>,
    /// List: a queue is one list. Celery: it is a list for each priority, and a share of the store of
    /// unacknowledged tasks. Defaults to Celery if that is worker.framework, else to List.
    pub layout: Option<RedisLayout>,
    /// Goes before every key, as Celery's global_keyprefix does.
    #[schemars(length(max = 240))]
    pub key_prefix: Option<String>,
    /// For layout List, where a worker moves each job to the list "<queue><suffix>" until it is done.
    /// Those jobs then count as in flight. Without it, running jobs cannot be seen.
    #[schemars(length(min = 1, max = 64))]
    pub processing_suffix: Option<String>,
    /// Celery's transport option sep, if the app sets it.
    #[schemars(length(min = 1, max = 16))]
    pub separator: Option<String>,
    /// Celery's transport option priority_steps, if the app sets it. Defaults to 0, 3, 6 and 9.
    #[schemars(length(min = 1, max = 32), inner(range(max = 255)), extend("x-kubernetes-list-type" = "set"))]
    pub priority_steps: Option<Vec<u32>>,
    /// Celery's transport option visibility_timeout, if the app sets it. Defaults to 1h. Only the app
    /// can change it; the operator checks that it covers the time for which a task may be held.
    #[schemars(transform = positive)]
    pub visibility_timeout: Option<Span>,
    /// Finds the master through Sentinel. The URL's host is then a Sentinel, on port 26379 by default,
    /// and its user, password and database are the master's.
    pub sentinel: Option<Sentinel>,
    /// A private CA or a client certificate, for rediss. It serves the Sentinels too.
    pub tls: Option<Tls>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RedisLayout {
    List,
    Celery,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sentinel {
    /// The name under which the Sentinels watch the master.
    #[schemars(length(min = 1, max = 240))]
    pub master_name: String,
    /// More Sentinels to ask, each as host or host:port.
    #[schemars(length(max = 8), inner(length(min = 1, max = 260)))]
    pub addresses: Option<Vec<String>>,
    /// The Sentinels' own ACL user, if they have one.
    #[schemars(length(min = 1, max = 240))]
    pub username: Option<String>,
    /// The Sentinels' own password, if they demand one.
    pub password_from: Option<ValueFrom>,
}

/// A rule for the whole spec, because the layout can follow from the framework.
pub const FIELDS_FIT_LAYOUT: &str = "!has(self.source.redis) || (\
    (has(self.source.redis.layout) ? self.source.redis.layout == 'Celery' : has(self.worker.framework) && self.worker.framework == 'Celery') \
    ? !has(self.source.redis.processingSuffix) \
    : !has(self.source.redis.separator) && !has(self.source.redis.prioritySteps) && !has(self.source.redis.visibilityTimeout))";

impl RedisSource {
    pub fn is_celery(&self, worker: &Worker) -> bool {
        self.layout.map_or(worker.framework == Some(Framework::Celery), |layout| layout == RedisLayout::Celery)
    }

    pub fn visibility_timeout(&self) -> Span {
        self.visibility_timeout.unwrap_or(Span::from_secs(3600))
    }

    pub fn traits(&self, worker: &Worker) -> SourceTraits {
        let celery = self.is_celery(worker);
        SourceTraits {
            // A large store of unacknowledged tasks is read only every 5 s.
            count_lag: Span::from_secs(if celery { 6 } else { 0 }),
            default_poll_interval: Span(Duration::from_millis(200)),
            timeout_limit: None,
            forgets_on_delivery: match celery {
                true => worker.ack_mode != Some(AckMode::Late),
                false => self.processing_suffix.is_none(),
            },
            retry: Retry::Deferred,
        }
    }
}
