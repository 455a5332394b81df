use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The conditions and reasons that other code acts on.
pub const SOURCE_REACHABLE: &str = "SourceReachable";
pub const CANNOT_DRAIN: &str = "CannotDrain";
pub const HELD_BY_BUDGET: &str = "HeldByBudget";
pub const HELD_BY_CEILING: &str = "HeldByCeiling";
pub const JOBS_FAILING: &str = "JobsFailing";
pub const NEAR_IN_FLIGHT_CAP: &str = "NearInFlightCap";

/// A Kafka dead-letter topic is listed in `status.settings` under this prefix and its name.
pub const DEAD_LETTER_TOPIC_SETTING: &str = "dead-letter topic ";

// An unknown figure is written as null, which removes it under a merge patch.

/// What the operator last saw, what it decided, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// Until the operator has seen a new pool, GitOps tools must not take it for healthy.
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct WorkerPoolStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready means "correctly set up". Each concern has a condition of its own.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The replicas that the workload is set to.
    pub replicas: Option<u32>,
    /// The replicas that the operator wants. In modes Paused and Observe this is only advice.
    pub desired_replicas: Option<u32>,
    /// The reason for the last decision, as one sentence.
    pub reason: Option<String>,
    /// The last reading of the source. It is absent while the source cannot be read.
    pub observation: Option<ObservationStatus>,
    /// What has been measured about the pool. It is the starting point after a restart.
    pub learned: Option<LearnedStatus>,
    /// Each derived setting, and how far it is in effect.
    #[serde(default)]
    pub settings: Vec<SettingStatus>,
    /// On Kafka, the dead-letter topic of each topic where deadLetter.name is unset. An entry never changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_dead_letter_topics: Option<BTreeMap<String, String>>,
}

impl WorkerPoolStatus {
    /// The generation of the spec, if the pool is Ready.
    pub fn ready_under(&self) -> Option<i64> {
        let is_ready = self.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True");
        self.observed_generation.filter(|_| is_ready)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObservationStatus {
    /// Messages that wait for a worker.
    pub ready: u64,
    /// Messages that workers hold and have not acknowledged.
    pub in_flight: Option<u64>,
    /// Messages that are not due yet.
    pub delayed: Option<u64>,
    /// Messages in the dead-letter queues.
    pub dead_letters: Option<u64>,
    /// When the oldest dead letter was sent, if the broker says. Else when it was seen to arrive.
    pub oldest_dead_letter_at: Option<Time>,
    /// New dead letters each second, over the last five minutes.
    pub dead_letter_rate: Option<f64>,
    /// Deliveries after a message's first, each second, over the last five minutes.
    pub redelivery_rate: Option<f64>,
    /// When the oldest waiting message arrived.
    pub oldest_arrived_at: Option<Time>,
    /// Measured if the broker gave that time; Estimated if it comes from the history of counts.
    pub age_quality: Option<AgeQuality>,
    /// Messages that arrive each second.
    pub arrival_rate: Option<f64>,
    /// Jobs that finish each second.
    pub throughput: Option<f64>,
    /// By how many messages the backlog grows each second.
    pub backlog_growth: Option<f64>,
    /// The seconds until the backlog is gone. It is absent if the backlog does not drain.
    pub drain_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum AgeQuality {
    Measured,
    Estimated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LearnedStatus {
    /// The mean time of a job, in seconds.
    pub job_seconds: Option<f64>,
    /// The time from creating a pod until it is ready, in seconds.
    pub startup_seconds: Option<f64>,
    /// Messages that arrive each second.
    pub arrival_rate: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SettingStatus {
    /// Which setting this is.
    pub name: String,
    /// In effect: Enforced (kept so by the operator), Verified (seen to be so), Injected (handed to the
    /// worker, not confirmed). Unsupported: the broker cannot do it. Not in effect: Differs, Contested
    /// (another writer wants otherwise), Refused (the write failed).
    pub state: SettingState,
    /// The value and, if it is not in effect, the cure.
    pub detail: String,
}

impl SettingStatus {
    pub fn new(name: impl Into<String>, state: SettingState, detail: impl Into<String>) -> Self {
        Self { name: name.into(), state, detail: detail.into() }
    }
}

// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SettingState {
    Enforced,
    Verified,
    Injected,
    Unsupported,
    Differs,
    Contested,
    Refused,
}
