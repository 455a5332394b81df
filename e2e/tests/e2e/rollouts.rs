//! Whatever is done to a Deployment at its ceiling, the operator never leaves its rollout stuck.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::time::sleep;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::scenario::{DEPLOYMENT, POOL};
use workerpool_e2e::servers::{Broker, Redis};
use workerpool_e2e::wait::{seconds, within};

use crate::harness::{Case, case};

const POOLS: u64 = 12;
const CHANGES: u32 = 6;
const CEILINGS: [u32; 5] = [1, 2, 3, 4, 6];
const QUICK_TO_STOP: &[&str] = &["sleep", "86400"];
const SLOW_TO_STOP: &[&str] = &["sh", "-c", "trap '' TERM; sleep 86400"];
const BROKEN: &[&str] = &["no-such-program"];

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_rollout_that_a_stale_annotation_stops_goes_on),
        case!(a_good_release_ends_any_series_of_changes).own_cluster().slow(),
    ]
}

async fn a_rollout_that_a_stale_annotation_stops_goes_on(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    s.apply(&manifests::sleepers(2)).await?;
    settles(s, NAME, 2).await?;
    // As a scale-in from three leaves it, if it comes at the wrong moment.
    s.kubectl(&["annotate", "replicasets", "--all", "--overwrite", "deployment.kubernetes.io/desired-replicas=3"])
        .await?;
    // The controller may not have seen that yet, and would then roll out as usual.
    sleep(seconds(3)).await;
    s.patch(DEPLOYMENT, NAME, json!({"spec": release(1, QUICK_TO_STOP, 0)})).await?;
    let pool = manifests::pool(redis.source(&["jobs"]));
    s.apply(&pool.with_spec(json!({"scaling": {"minReplicas": 2}, "worker": {"timeout": "2s"}}))).await?;
    let _operator = s.start_operator().await?;
    s.has_event("RolloutUnblocked", "desired-replicas").await?;
    settles(s, NAME, 2).await
}

async fn a_good_release_ends_any_series_of_changes(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    let _operator = s.start_operator().await?;
    try_join_all((0..POOLS).map(|seed| play(s, &redis, seed))).await.map(drop)
}

fn release(number: u32, command: &[&str], startup: u32) -> Value {
    let workload = manifests::deployment(0, json!({"command": command, "envFrom": null})).starting_in(startup);
    let mut template = workload.with_env("RELEASE", &number.to_string())["spec"]["template"].take();
    template["spec"]["terminationGracePeriodSeconds"] = json!(7);
    json!({"template": template.with(json!({"metadata": {"labels": null}}))})
}

async fn play(s: &Scenario, redis: &Redis, seed: u64) -> Result<()> {
    let (name, mut random) = (&format!("pool-{seed}"), Xoshiro256PlusPlus::seed_from_u64(seed));
    let mut below = |count: usize| random.random_range(0..count);
    let (surge, unavailable) = [("25%", "25%"), ("100%", "0%"), ("0%", "100%"), ("50%", "0%")][below(4)];
    let strategy = json!({"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}});
    let mut ceiling = CEILINGS[below(CEILINGS.len())];
    redis.send(name, &Job::burst(50, 1.0)).await?;
    s.apply(&manifests::sleepers(0).with_spec(release(0, SLOW_TO_STOP, 0)).with_spec(strategy).apart_as(name)).await?;
    s.apply(&manifests::pool(redis.source(&[name])).named(name).with_spec(json!({
        "scaleTargetRef": {"name": name},
        "scaling": {"maxConcurrency": ceiling, "messagesPerReplica": 1},
        "worker": {"timeout": "2s"},
    })))
    .await?;
    settles(s, name, ceiling).await?;

    for number in 1..CHANGES {
        if below(4) == 0 {
            ceiling = CEILINGS[below(CEILINGS.len())];
            s.patch(POOL, name, json!({"spec": {"scaling": {"maxConcurrency": ceiling}}})).await?;
        } else {
            let next = release(number, [QUICK_TO_STOP, SLOW_TO_STOP, BROKEN][below(3)], below(3) as u32);
            s.patch(DEPLOYMENT, name, json!({"spec": next})).await?;
        }
        sleep(seconds(below(12) as u64)).await;
    }
    s.patch(DEPLOYMENT, name, json!({"spec": release(CHANGES, QUICK_TO_STOP, 1)})).await?;
    settles(s, name, ceiling).await
}

async fn settles(s: &Scenario, name: &str, pods: u32) -> Result<()> {
    within(seconds(180), &format!("{name} to run {pods} pods of its last release"), async || {
        let found = s.get(DEPLOYMENT, name).await?;
        let (spec, status) = (&found["spec"], &found["status"]);
        let is_current = spec["paused"].is_null() && status["observedGeneration"] == found["metadata"]["generation"];
        let counts = ["replicas", "updatedReplicas", "readyReplicas"];
        ensure!(is_current && counts.iter().all(|count| status[count] == pods), "it is {spec} {status}");
        Ok(())
    })
    .await
}
