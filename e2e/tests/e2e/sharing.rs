//! Sharing a workload with people and other tools: the operator does not fight, and leaves safely.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::scenario::{CONFIG_MAP, DEPLOYMENT, Kind, Operator, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};

const HPA: Kind = Kind("autoscaling/v2", "HorizontalPodAutoscaler");

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_missing_deployment_is_named_until_it_exists),
        case!(a_rival_autoscaler_is_named_and_not_fought),
        case!(the_newer_of_two_pools_stands_aside),
        case!(a_paused_pool_reports_but_does_not_scale),
        case!(an_observing_pool_writes_only_its_status),
        case!(deleting_a_pool_wakes_its_workload_and_leaves_its_queues),
        case!(a_pool_deleted_while_the_operator_was_down_still_wakes_its_workload),
    ]
}

/// A running pool with ten messages, and so two pods.
async fn pool_of_two(s: &Scenario) -> Result<(RabbitMq, Operator)> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(10, 0.1)).await?;
    let operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    s.reaches_replicas(2).await?;
    Ok((broker, operator))
}

async fn a_missing_deployment_is_named_until_it_exists(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(10, 0.1)).await?;
    s.apply(&pool(broker.source(&["jobs"])).with_spec(json!({"scaleTargetRef": {"name": "latecomer"}}))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("ScalingActive", false, "TargetNotFound", "latecomer").await?;
    s.wait_for_condition("Ready", false, "TargetNotFound", "latecomer").await?;

    s.apply(&sleepers(0).named("latecomer")).await?;
    s.reaches_replicas_of("latecomer", 2).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await
}

async fn a_rival_autoscaler_is_named_and_not_fought(s: &Scenario) -> Result<()> {
    let (broker, operator) = pool_of_two(s).await?;
    s.apply(&json!({
        "apiVersion": HPA.0,
        "kind": HPA.1,
        "metadata": {"name": "by-cpu"},
        "spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": NAME}, "maxReplicas": 3},
    }))
    .await?;
    s.wait_for_condition("ScalingActive", false, "RivalAutoscaler", "by-cpu").await?;
    s.wait_for_condition("Ready", false, "RivalAutoscaler", "by-cpu").await?;

    operator.unseen(broker.send("jobs", &Job::burst(20, 0.1))).await?;
    s.reports("/observation/ready", 30).await?;
    s.holds_replicas(2, seconds(5)).await?;

    s.delete(HPA, "by-cpu").await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    s.reaches_replicas(6).await?;
    assert_eq!(s.replica_history(), [0, 2, 6]);
    Ok(())
}

async fn the_newer_of_two_pools_stands_aside(s: &Scenario) -> Result<()> {
    let (broker, operator) = pool_of_two(s).await?;
    // Creation times count whole seconds. The name would win a tie, and the pool wants ten pods.
    s.holds_replicas(2, seconds(1)).await?;
    let newer = pool(broker.source(&["jobs"])).named("another");
    s.apply(&newer.with_spec(json!({"scaling": {"messagesPerReplica": 1}}))).await?;
    s.wait_for_pool_condition("another", "ScalingActive", false, "RivalPool", NAME).await?;
    s.wait_for_condition("ScalingActive", true, "NewerPoolStandsAside", "another").await?;

    operator.unseen(broker.send("jobs", &Job::burst(5, 0.1))).await?;
    s.reaches_replicas(3).await?;
    s.holds_replicas(3, seconds(5)).await?;
    assert_eq!(s.replica_history(), [0, 2, 3]);

    s.delete(POOL, "another").await?;
    wait_until("the rival to be forgotten", async || {
        ensure!(!s.status().await?["conditions"].to_string().contains("another"));
        Ok(())
    })
    .await
}

async fn a_paused_pool_reports_but_does_not_scale(s: &Scenario) -> Result<()> {
    let (broker, operator) = pool_of_two(s).await?;
    s.patch(POOL, NAME, json!({"spec": {"mode": "Paused"}})).await?;
    s.wait_for_condition("ScalingActive", false, "Paused", "Paused").await?;

    broker.send("jobs", &Job::burst(50, 0.1)).await?;
    s.reports("/observation/ready", 60).await?;
    s.holds_replicas(2, seconds(3)).await?;
    s.kubectl(&["scale", "deployment", NAME, "--replicas=1"]).await?;
    s.reports("/replicas", 1).await?;

    operator.stop().await?;
    let operator = s.start_operator().await?;
    s.exports(&operator, "workerpool_messages_ready", 60.0).await?;
    s.holds_replicas(1, seconds(5)).await?;

    s.patch(POOL, NAME, json!({"spec": {"mode": "Active"}})).await?;
    s.reaches_replicas(10).await?;
    assert_eq!(s.replica_history(), [0, 2, 1, 10]);
    Ok(())
}

async fn an_observing_pool_writes_only_its_status(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(20, 0.1)).await?;
    // An active pool would write variables, a grace period and a consumer timeout for these.
    let pool = pool(broker.source(&["jobs"]))
        .with_spec(json!({"mode": "Observe", "worker": {"timeout": "1h", "prefetch": 2}}));
    let _operator = s.run_pool(&sleepers(1), &pool).await?;
    s.wait_for_condition("ScalingActive", false, "Observing", "Observe").await?;
    s.reports("/desiredReplicas", 4).await?;
    s.holds_replicas(1, seconds(6)).await?;

    let deployment = s.get(DEPLOYMENT, NAME).await?;
    let writers = deployment["metadata"]["managedFields"].as_array().into_iter().flatten();
    let mut writers: Vec<_> = writers.filter_map(|entry| entry["manager"].as_str()).collect();
    writers.sort_unstable();
    assert_eq!(writers, ["kube-controller-manager", "test"]);
    assert_eq!(broker.server.get(&["policies", &broker.vhost]).await?, json!([]));
    assert!(broker.depth("jobs-dlq").await.is_err(), "a dead-letter queue was created");
    let config_maps: Vec<Value> = s.list(CONFIG_MAP).await?;
    assert!(config_maps.iter().all(|map| map["metadata"]["name"] == "kube-root-ca.crt"), "alert rules were written");
    Ok(())
}

/// A pool that has taken its workload from two pods to none, and has one dead letter.
async fn sleeping_pool(s: &Scenario) -> Result<(RabbitMq, Operator)> {
    let (broker, operator) = pool_of_two(s).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    broker.send("jobs-dlq", &[Job::poison()]).await?;
    broker.take("jobs", 10).await?;
    s.reaches_replicas(0).await?;
    Ok((broker, operator))
}

async fn deleting_a_pool_wakes_its_workload_and_leaves_its_queues(s: &Scenario) -> Result<()> {
    let (broker, _operator) = sleeping_pool(s).await?;
    let policies = async || broker.server.get(&["policies", &broker.vhost]).await;
    let before = policies().await?;

    s.delete(POOL, NAME).await?;
    assert!(s.list(POOL).await?.is_empty(), "something holds up the deletion");
    s.reaches_replicas(1).await?;
    s.holds_replicas(1, seconds(5)).await?;
    assert_eq!((broker.depth("jobs").await?, broker.depth("jobs-dlq").await?), (0, 1));
    assert_eq!(policies().await?, before);

    // The workload is its owner's again, even at zero.
    s.patch(DEPLOYMENT, NAME, json!({"spec": {"replicas": 0}})).await?;
    s.reaches_replicas(0).await?;
    s.holds_replicas(0, seconds(5)).await
}

async fn a_pool_deleted_while_the_operator_was_down_still_wakes_its_workload(s: &Scenario) -> Result<()> {
    let (_broker, operator) = sleeping_pool(s).await?;
    drop(operator);
    s.delete(POOL, NAME).await?;
    let _operator = s.start_operator().await?;
    s.reaches_replicas(1).await
}
