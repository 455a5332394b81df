//! A queue that is silent is not empty, and harms no other.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::scenario::{POOL, condition};
use workerpool_e2e::servers::rabbitmq::{OLDER_VERSIONS, Server};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};

use super::{declare_queue, run_pool, wait_for_depth};
use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_hung_classic_queue_affects_only_its_pool),
        case!(a_silent_quorum_leader_is_not_an_empty_queue),
        case!(a_cluster_that_loses_its_leader_and_its_majority_keeps_its_pods).slow(),
        case!(a_cluster_that_loses_its_leader_and_its_majority_keeps_its_pods).on_rabbitmq(OLDER_VERSIONS[0]).slow(),
    ]
}

/// `action` is `suspend` or `resume`.
async fn control_queue_process(s: &Scenario, broker: &RabbitMq, action: &str) -> Result<()> {
    let lookup = format!(r#"rabbit_amqqueue:lookup(rabbit_misc:r(<<"{}">>, queue, <<"jobs">>))"#, broker.vhost);
    let expression = format!("{{ok, Queue}} = {lookup}, sys:{action}(amqqueue:get_pid(Queue)).");
    broker.server.evaluate(s.bed, &expression).await.map(drop)
}

async fn a_hung_classic_queue_affects_only_its_pool(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["other"]).await?;
    declare_queue(&broker, "jobs", "classic", json!({})).await?;
    broker.send("jobs", &Job::burst(10, 0.0)).await?;
    s.apply(&sleepers(0).apart_as("other")).await?;
    s.apply(&pool(broker.source(&["other"])).named("other").with_spec(json!({"scaleTargetRef": {"name": "other"}})))
        .await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    s.reaches_replicas(2).await?;
    let list_connections = async || {
        let connections = broker.server.get(&["connections", "username", &broker.user]).await?;
        anyhow::Ok(connections.as_array().into_iter().flatten().map(|one| one["name"].clone()).collect::<Vec<_>>())
    };
    let initial_connections = list_connections().await?;
    assert_eq!(initial_connections.len(), 1);

    control_queue_process(s, &broker, "suspend").await?;
    s.wait_for_condition("SourceReachable", false, "Unreachable", r#"queue "jobs" is unavailable"#).await?;
    broker.send("other", &Job::burst(15, 0.0)).await?;
    s.reaches_replicas_of("other", 3).await?;
    s.holds_replicas(2, seconds(12)).await?;
    s.wait_for_pool_condition("other", "SourceReachable", true, "Read", "").await?;
    assert_eq!(list_connections().await?, initial_connections);

    control_queue_process(s, &broker, "resume").await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await
}

async fn a_silent_quorum_leader_is_not_an_empty_queue(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(30, 0.0)).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    s.reaches_replicas(6).await?;

    control_queue_process(s, &broker, "suspend").await?;
    s.wait_for_condition("SourceReachable", false, "Unreachable", "no leader that answers").await?;
    s.holds_replicas(6, seconds(25)).await?;
    control_queue_process(s, &broker, "resume").await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    assert_eq!(s.replica_history(), [0, 6]);
    Ok(())
}

async fn a_cluster_that_loses_its_leader_and_its_majority_keeps_its_pods(s: &Scenario) -> Result<()> {
    let mut nodes = Server::start_cluster(s.bed, &format!("rabbitmq-{}", s.namespace), 3, "", None).await?;
    let mut processes: Vec<_> = nodes.iter_mut().map(|node| std::mem::take(&mut node.processes)).collect();
    let nodes = &*nodes.leak();
    wait_until("three nodes in one cluster", async || {
        ensure!(nodes[0].get(&["nodes"]).await?.as_array().map(Vec::len) == Some(3));
        Ok(())
    })
    .await?;
    // A queue's first leader is the node that declares it. The operator talks to another.
    let broker = RabbitMq::on(&nodes[0], &s.namespace).await?;
    RabbitMq::on(&nodes[1], &s.namespace).await?.declare("jobs").await?;
    s.store_credentials(&broker).await?;
    broker.send("jobs", &Job::burst(30, 0.0)).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    s.reaches_replicas(6).await?;
    assert_eq!(broker.describe("jobs").await?["leader"], nodes[1].node_name);

    processes[1].clear();
    wait_for_depth(&broker, "jobs", 30).await?;
    s.holds_replicas(6, seconds(20)).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;

    processes[2].clear();
    s.wait_for_condition("SourceReachable", false, "Unreachable", r#"queue "jobs" is unavailable"#).await?;
    assert_holds_for(seconds(40), "the pool to know that it cannot read", async || {
        let pool = s.get(POOL, NAME).await?;
        ensure!(condition(&pool, "KeepingUp").context("no KeepingUp")?["reason"] == "NoReading");
        Ok(())
    })
    .await?;

    let restart = async |node: &Server| {
        let mut process = node.launcher.spawn()?;
        process.until_ready("a restarted node", async || node.get(&["overview"]).await).await.map(|_| process)
    };
    let _restarted = try_join_all(nodes[1..].iter().map(restart)).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    assert_eq!(s.replica_history(), [0, 6]);
    broker.take("jobs", 30).await?;
    s.reaches_replicas(0).await
}
