//! Several operators at once: replicas that take turns, and shards that divide the pools.

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::scenario::{Operator, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(the_lead_passes_on_after_a_stop_a_kill_and_a_cut), case!(a_shard_serves_only_its_own_pools_and_budgets)]
}

async fn takes_the_lead(operator: &Operator) -> Result<()> {
    wait_until("a replica to lead", async || {
        ensure!(operator.leads().await?);
        Ok(())
    })
    .await
}

/// The chart's roles allow one Lease, so all of this is one story.
async fn the_lead_passes_on_after_a_stop_a_kill_and_a_cut(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let replica = || {
        let mut command = s.operator_command();
        command.arg("--leader-lease=workerpool-operator");
        command
    };
    let scales_to = async |replicas| {
        broker.send("jobs", &Job::burst(5, 0.1)).await?;
        s.reaches_replicas(replicas).await
    };
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"]))).await?;
    let first = s.start_operator_with(&mut replica()).await?;
    scales_to(1).await?;
    let second = s.start_operator_with(&mut replica()).await?;
    s.holds_replicas(1, seconds(3)).await?;
    assert!(!second.leads().await? && second.metric("workerpool_replicas", NAME).await.is_err());

    // A leader that stops gives the Lease up, so that nobody waits for it to run out.
    let holder = async || {
        s.cluster.kubectl(&["get", "lease", "workerpool-operator", "--output=jsonpath={.spec.holderIdentity}"]).await
    };
    let former = holder().await?;
    assert!(first.stop().await?.success());
    assert_ne!(holder().await?, former);
    scales_to(2).await?;

    let proxy = Proxy::default();
    let kubeconfig = s.kubeconfig_behind(&proxy).await?;
    let mut third = s.start_operator_with(replica().env("KUBECONFIG", &kubeconfig)).await?;
    second.process.signal(Signal::SIGKILL)?;
    scales_to(3).await?;
    assert!(third.leads().await?);

    let fourth = s.start_operator_with(&mut replica()).await?;
    proxy.set(Behaviour::Hang);
    tokio::select! {
        biased;
        status = third.process.wait() => assert!(!status?.success()),
        led = takes_the_lead(&fourth) => panic!("the cut-off leader outlived its Lease: {led:?}"),
    }
    scales_to(4).await?;
    assert_eq!(s.replica_history(), [0, 1, 2, 3, 4]);
    Ok(())
}

async fn a_shard_serves_only_its_own_pools_and_budgets(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let in_shard = json!({"metadata": {"labels": {"workerpool.dev/shard": "blue"}}});
    let budget = json!({"apiVersion": POOL.0, "kind": "ConcurrencyBudget", "metadata": {"name": "database"}, "spec": {"maxConcurrency": 3}});
    broker.send("jobs", &Job::burst(50, 0.1)).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&budget).await?;
    s.apply(
        &pool(broker.source(&["jobs"]))
            .with(in_shard.clone())
            .with_spec(json!({"scaling": {"budgets": [{"name": "database"}]}})),
    )
    .await?;
    let unsharded = s.start_operator().await?;
    s.holds_replicas(0, seconds(3)).await?;
    assert_eq!(s.status().await?["observedGeneration"], -1);

    let blue = s.start_operator_with(s.operator_command().arg("--shard=blue")).await?;
    s.wait_for_condition("Ready", false, "BudgetUnavailable", "shard").await?;
    s.apply(&budget.with(in_shard)).await?;
    s.reaches_replicas(3).await?;
    s.exports(&blue, "workerpool_replicas", 3.0).await?;
    assert!(unsharded.metric("workerpool_replicas", NAME).await.is_err());
    Ok(())
}
