//! An empty list has no key, so a mistyped name looks like an idle queue.

use anyhow::Result;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::scenario::{DEPLOYMENT, POOL};
use workerpool_e2e::servers::{Broker, Redis};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_mistyped_list_keeps_the_running_pods),
        case!(a_seen_list_scales_to_zero_after_a_restart_and_an_edit),
        case!(an_edit_to_a_mistyped_list_keeps_the_running_pods),
        case!(a_pool_at_zero_stays_there_until_a_user_adds_pods),
        case!(a_declared_celery_queue_scales_to_zero),
    ]
}

async fn wait_for_retention(s: &Scenario, replicas: i32) -> Result<()> {
    let reason = format!("a queue in spec.source has never been seen, so its name may be wrong: keeping {replicas}");
    s.reports("/reason", reason).await?;
    s.wait_for_condition("SourceReachable", true, "QueueNotSeen", "replicas are kept").await?;
    s.holds_replicas(replicas, seconds(5)).await
}

async fn set_queues(s: &Scenario, queues: &[&str]) -> Result<()> {
    s.patch(POOL, NAME, json!({"spec": {"source": {"redis": {"queues": queues}}}})).await
}

async fn a_mistyped_list_keeps_the_running_pods(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.send("orders", &Job::burst(10, 0.0)).await?;
    let operator = s.run_pool(&sleepers(5), &pool(redis.source(&["odrers"]))).await?;
    wait_for_retention(s, 5).await?;
    operator.stop().await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", true, "QueueNotSeen", r#"did you mean "orders"?"#).await?;
    wait_for_retention(s, 5).await?;

    set_queues(s, &["orders", "mial"]).await?;
    s.reaches_replicas(2).await?;
    redis.run_command(&["DEL", "orders"]).await?;
    s.reaches_replicas(1).await?;
    wait_for_retention(s, 1).await?;

    set_queues(s, &["orders"]).await?;
    s.reaches_replicas(0).await?;
    assert_eq!(s.replica_history(), [5, 2, 1, 0]);
    Ok(())
}

async fn a_seen_list_scales_to_zero_after_a_restart_and_an_edit(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.send("jobs", &Job::burst(10, 0.0)).await?;
    let pool = pool(redis.source(&["jobs"])).with_spec(json!({"scaling": {"minReplicas": 1}}));
    let operator = s.run_pool(&sleepers(5), &pool).await?;
    s.reaches_replicas(2).await?;
    operator.stop().await?;
    redis.run_command(&["DEL", "jobs"]).await?;

    let _operator = s.start_operator().await?;
    s.reaches_replicas(1).await?;
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"minReplicas": 0}}})).await?;
    s.reaches_replicas(0).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await
}

async fn an_edit_to_a_mistyped_list_keeps_the_running_pods(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.send("jobs", &Job::burst(15, 0.0)).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(redis.source(&["jobs"]))).await?;
    s.reaches_replicas(3).await?;
    set_queues(s, &["jbos"]).await?;
    wait_for_retention(s, 3).await
}

async fn a_pool_at_zero_stays_there_until_a_user_adds_pods(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(redis.source(&["jobs"]))).await?;
    s.wait_for_condition("SourceReachable", true, "QueueNotSeen", "").await?;
    s.holds_replicas(0, seconds(4)).await?;

    s.patch(DEPLOYMENT, NAME, json!({"spec": {"replicas": 2}})).await?;
    wait_for_retention(s, 2).await?;
    assert_eq!(s.replica_history(), [0, 2]);
    Ok(())
}

async fn a_declared_celery_queue_scales_to_zero(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.run_command(&["SADD", "_kombu.binding.jobs", "jobs\x06\x16\x06\x16jobs"]).await?;
    let source = redis.source(&["jobs"]).with(json!({"redis": {"layout": "Celery", "processingSuffix": null}}));
    let _operator = s.run_pool(&sleepers(3), &pool(source).with_spec(json!({"worker": {"timeout": "2s"}}))).await?;
    s.reaches_replicas(0).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await
}
