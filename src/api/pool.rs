// Clippy takes the repeated column types in #[kube(printcolumn)] for duplicates.
#![allow(clippy::duplicated_attributes)]

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Admission, Alerts, CircuitBreaker, DeadLetter, Scaling, Signals, Source, Subscribe, Worker, WorkerPoolStatus,
    schema::{OBJECT_NAME, rule},
};

/// The queue, the workers that serve it, and the limits that they must keep.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "workerpool.dev",
    version = "v1alpha1",
    kind = "WorkerPool",
    namespaced,
    shortname = "wp",
    status = "WorkerPoolStatus",
    doc = "A WorkerPool scales queue workers to a deadline, under a ceiling, and keeps their timeouts, prefetch, dead-letter queue and alert rules consistent.",
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Backlog", type_ = "integer", json_path = ".status.observation.ready"),
    printcolumn(name = "In-Flight", type_ = "integer", json_path = ".status.observation.inFlight"),
    printcolumn(name = "Oldest", type_ = "date", json_path = ".status.observation.oldestArrivedAt"),
    printcolumn(name = "Dead-Letters", type_ = "integer", json_path = ".status.observation.deadLetters"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(
    "self.scaling.maxConcurrency == 0 || !has(self.worker.concurrency) || self.scaling.maxConcurrency >= self.worker.concurrency",
    "scaling.maxConcurrency is below worker.concurrency, so not even one pod fits; raise it, or set 0 to stop the pool",
))]
#[schemars(transform = rule(
    super::FIELDS_FIT_LAYOUT,
    "in source.redis, separator, prioritySteps and visibilityTimeout need layout Celery, and processingSuffix needs layout List",
))]
#[schemars(transform = rule(
    "!has(self.subscribe) || has(self.subscribe.exchange) == has(self.source.rabbitmq)",
    "subscribe takes an exchange on RabbitMQ, and a topic on other brokers",
))]
#[schemars(transform = rule(
    "!has(self.subscribe) || !has(self.subscribe.topic) || !has(self.source.sqs) || self.subscribe.topic.matches('^arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[-_.A-Za-z0-9]+$')",
    "subscribe.topic must be the ARN of an SNS topic, such as arn:aws:sns:eu-west-1:123456789012:events",
))]
pub struct WorkerPoolSpec {
    /// The workload that runs the workers, in this namespace.
    pub scale_target_ref: ScaleTargetRef,
    /// The queues that the workers read. Set exactly one broker.
    pub source: Source,
    /// How long a message may wait, and how many jobs may run at once.
    pub scaling: Scaling,
    /// How the workers behave. Broker timeouts, prefetch and the grace period follow from this.
    pub worker: Worker,
    /// Where messages go that keep failing. On by default; what exists already is adopted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dead_letter: DeadLetter,
    /// A limit on the backlog, past which the broker refuses new work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub admission: Admission,
    /// The exchange or topic whose events this pool gets its own copy of. They go to the first of its
    /// queues, which is created if it does not exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscribe: Option<Subscribe>,
    /// Stops the pool while nearly every job fails, so that an outage does not turn the backlog into dead
    /// letters. On by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub circuit_breaker: CircuitBreaker,
    /// Prometheus queries that tell which pods are busy, and whether the workers' dependency is up.
    pub signals: Option<Box<Signals>>,
    /// The Prometheus alert rules of this pool. On by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alerts: Alerts,
    /// Whether settings are written or only checked. Scaling goes on either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manage: Manage,
    /// Active (the default) scales and enforces. Paused writes to neither the workload nor the broker,
    /// and silences backlog alerts. Observe writes only status, and expects another autoscaler.
    #[serde(default)]
    pub mode: Mode,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScaleTargetRef {
    /// The workload's name. It cannot be changed.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    #[schemars(transform = rule("self == oldSelf", "cannot be changed; create another pool for another workload"))]
    pub name: String,
    /// Deployment (the default) or StatefulSet. It cannot be changed.
    #[serde(default)]
    #[schemars(transform = rule("self == oldSelf", "cannot be changed; create another pool for another workload"))]
    pub kind: WorkloadKind,
    /// The container that runs the worker. Defaults to the one that the pod template's
    /// kubectl.kubernetes.io/default-container annotation names, else the first.
    #[schemars(length(min = 1, max = 63))]
    pub container: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    StatefulSet,
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Manage {
    /// Enforce (the default) writes timeouts and dead-lettering to the broker. Verify reports
    /// differences and writes nothing, for queues that another tool such as Terraform owns.
    pub broker: Access,
    /// Enforce (the default) writes variables and the grace period to the pod template. Verify reports
    /// differences and writes nothing, for templates that Git owns.
    pub workload: Access,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Access {
    #[default]
    Enforce,
    Verify,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Active,
    Paused,
    Observe,
}
