//! Kafka, on a real broker.

mod access;
mod cluster;
mod dead_letters;
mod default_topics;
mod groups;
mod lag;
mod partial_servers;
mod redrive;
mod scaling;

use anyhow::Result;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::scenario::manifests::{With, sleepers};
use workerpool_e2e::servers::{Broker, Kafka};

use crate::harness::Case;

pub fn cases() -> Vec<Case> {
    [
        access::cases(),
        cluster::cases(),
        dead_letters::cases(),
        default_topics::cases(),
        groups::cases(),
        lag::cases(),
        partial_servers::cases(),
        redrive::cases(),
        scaling::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Applies `pool` under `name`, with a Deployment of that name at zero replicas.
async fn apply_group_pool(s: &Scenario, name: &str, pool: Value) -> Result<()> {
    let (metadata, labels) = (json!({"metadata": {"name": name}}), json!({"app": name}));
    let selector = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    s.apply(&sleepers(0).with(metadata.clone()).with_spec(selector)).await?;
    s.apply(&pool.with(metadata).with_spec(json!({"scaleTargetRef": {"name": name}}))).await.map(drop)
}

/// The source for the topic "jobs", with `changes` to its fields.
fn source(kafka: &Kafka, changes: Value) -> Value {
    kafka.source(&["jobs"]).with(json!({"kafka": changes}))
}
