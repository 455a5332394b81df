//! One ceiling that several pools share.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::scenario::{DEPLOYMENT, Kind, POOL};
use workerpool_e2e::servers::{Broker, Postgres, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::ceiling::{real_workers, runs_jobs};
use crate::harness::{Case, case};

const BUDGET: Kind = Kind("workerpool.dev/v1alpha1", "ConcurrencyBudget");
const OTHER: &str = "invoices";

pub fn cases() -> Vec<Case> {
    vec![
        case!(two_pools_share_one_database_across_a_restart).real_node(),
        case!(priority_decides_and_a_paused_pool_still_counts),
        case!(a_missing_or_foreign_budget_stops_growth),
    ]
}

fn budget(units: u32) -> Value {
    json!({"apiVersion": BUDGET.0, "kind": BUDGET.1, "metadata": {"name": "database"}, "spec": {"maxConcurrency": units}})
}

/// A pool, a Deployment and a queue that all have this name.
fn pool(broker: &RabbitMq, name: &str) -> Value {
    let spec = json!({"scaleTargetRef": {"name": name}, "scaling": {"budgets": [{"name": "database"}]}});
    manifests::pool(broker.source(&[name])).named(name).with_spec(spec)
}

async fn two_pools_share_one_database_across_a_restart(s: &Scenario) -> Result<()> {
    let (broker, database) = (s.broker::<RabbitMq>(&[NAME, OTHER]).await?, Postgres::open(s.bed, &s.namespace).await?);
    let operator = s.start_operator().await?;
    s.apply(&budget(12)).await?;
    for name in [NAME, OTHER] {
        s.apply(&real_workers(s, &broker, name, &database, 0).apart_as(name)).await?;
        let two_a_pod = json!({"scaling": {"maxConcurrency": 20}, "worker": {"concurrency": 2, "prefetch": 2}});
        s.apply(&pool(&broker, name).with_spec(two_a_pod)).await?;
    }
    broker.send(NAME, &Job::burst(1000, 4.0)).await?;
    runs_jobs(&database, 12).await?;

    operator.stop().await?;
    let few = Job::burst(10, 1.0);
    broker.send(OTHER, &few).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_pool_condition(NAME, "KeepingUp", false, "HeldByBudget", "scaling.budgets").await?;
    let ledger = s.completes(&few).await?;
    assert!(broker.depth(NAME).await? > 0, "the second pool had to wait for the first one's backlog");
    assert_eq!(ledger.count(Step::Failed), 0);

    s.reaches_replicas_of(OTHER, 0).await?;
    runs_jobs(&database, 12).await?;
    assert_eq!(database.peak_concurrency().await?, 12);
    Ok(())
}

async fn priority_decides_and_a_paused_pool_still_counts(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[NAME, OTHER]).await?;
    let _operator = s.start_operator().await?;
    s.apply(&budget(12)).await?;
    for name in [NAME, OTHER] {
        s.apply(&manifests::sleepers(0).apart_as(name)).await?;
        broker.send(name, &Job::burst(50, 1.0)).await?;
    }
    s.apply(&pool(&broker, NAME)).await?;
    s.reaches_replicas(10).await?;
    let urgent = json!({"scaling": {"priority": 1, "budgets": [{"name": "database", "unitsPerJob": 2}]}});
    s.apply(&pool(&broker, OTHER).with_spec(urgent)).await?;
    s.reaches_replicas_of(OTHER, 5).await?;
    s.reaches_replicas(2).await?;
    wait_until("the budget to say who holds what", async || {
        let status = &s.get(BUDGET, "database").await?["status"];
        let holder =
            |name, used, waiting| json!({"namespace": s.namespace, "name": name, "used": used, "waiting": waiting});
        ensure!(
            status["used"] == 12 && status["pools"] == json!([holder(OTHER, 10, 10), holder(NAME, 2, 8)]),
            "{status}"
        );
        Ok(())
    })
    .await?;

    s.patch(POOL, NAME, json!({"spec": {"mode": "Paused"}})).await?;
    s.wait_for_condition("ScalingActive", false, "Paused", "Paused").await?;
    s.patch(DEPLOYMENT, NAME, json!({"spec": {"replicas": 8}})).await?;
    s.reaches_replicas_of(OTHER, 2).await
}

async fn a_missing_or_foreign_budget_stops_growth(s: &Scenario) -> Result<()> {
    let owner = Scenario::create(s.cluster.clone(), &format!("{}-owner", s.namespace)).await?;
    let broker = s.broker::<RabbitMq>(&[NAME]).await?;
    broker.send(NAME, &Job::burst(50, 1.0)).await?;
    s.apply(&manifests::sleepers(2)).await?;
    s.apply(
        &pool(&broker, NAME)
            .with_spec(json!({"scaling": {"budgets": [{"name": "database", "namespace": owner.namespace}]}})),
    )
    .await?;
    let _operator = s.start_operator_with(s.operator_command().args(["--namespaces", &owner.namespace])).await?;
    s.wait_for_condition("Ready", false, "BudgetUnavailable", "database does not exist").await?;

    owner.apply(&budget(7)).await?;
    s.wait_for_condition("Ready", false, "BudgetUnavailable", "allowedNamespaces").await?;
    s.holds_replicas(2, seconds(2)).await?;

    owner.apply(&budget(7).with_spec(json!({"allowedNamespaces": [s.namespace]}))).await?;
    s.reaches_replicas(7).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    assert_eq!(s.replica_history(), [2, 7]);
    Ok(())
}
