//! A release that watches a list of namespaces, of which one cannot be read.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::scenario::{Kind, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};

const BUDGET: Kind = Kind(POOL.0, "ConcurrencyBudget");

pub fn cases() -> Vec<Case> {
    vec![case!(a_namespace_that_cannot_be_read_holds_up_no_other)]
}

async fn a_namespace_that_cannot_be_read_holds_up_no_other(s: &Scenario) -> Result<()> {
    let late = Scenario::create(s.cluster.clone(), &format!("{}-late", s.namespace)).await?;
    s.cluster.install_crds().await?;
    let spec = json!({"maxConcurrency": 5, "allowedNamespaces": ["*"]});
    s.apply(&json!({"apiVersion": BUDGET.0, "kind": BUDGET.1, "metadata": {"name": "database"}, "spec": spec})).await?;
    let draws = json!({"scaling": {"budgets": [{"name": "database", "namespace": s.namespace}]}});
    let (broker, late_broker) = (s.broker::<RabbitMq>(&["jobs"]).await?, late.broker::<RabbitMq>(&["jobs"]).await?);
    for (scenario, broker) in [(s, &broker), (&late, &late_broker)] {
        scenario.apply(&sleepers(0)).await?;
        scenario.apply(&pool(broker.source(&["jobs"])).with_spec(draws.clone())).await?;
    }
    let budget_has_given_out = async |units: u32| {
        wait_until("the budget's status", async || {
            let status = s.get(BUDGET, "database").await?["status"].take();
            ensure!(status["used"] == units, "it is {status}");
            Ok(())
        })
        .await
    };

    let (release, namespaces) = ("listed-workerpool-operator", format!("{},{}", s.namespace, late.namespace));
    let values = [&format!("--set=watchNamespaces={{{namespaces}}}"), "--namespace", &s.namespace];
    s.cluster.apply_roles(release, &values).await?;
    let kubeconfig = s.dir.join("kubeconfig");
    let mut config: Value = serde_json::from_str(&fs::read_to_string(s.cluster.operator_kubeconfig())?)?;
    config["users"][0]["user"]["token"] = json!(s.kubectl(&["create", "token", release]).await?.trim());
    fs::write(&kubeconfig, config.to_string())?;
    let start = async || {
        let mut command = s.operator_command();
        command.env("KUBECONFIG", &kubeconfig).arg(format!("--namespaces={},deleted", late.namespace));
        s.start_operator_with(&mut command).await
    };
    late_broker.send("jobs", &Job::burst(10, 0.1)).await?;
    let operator = start().await?;
    late.reaches_replicas(2).await?;
    budget_has_given_out(2).await?;
    operator.stop().await?;

    // Its pools can still be listed, but not their workloads or pods.
    let role = format!("{release}.{}", s.namespace);
    let rules = json!([{"apiGroups": ["workerpool.dev"], "resources": ["*"], "verbs": ["*"]}]);
    late.patch(Kind("rbac.authorization.k8s.io/v1", "Role"), &role, json!({"rules": rules})).await?;
    let before = late.status().await?;
    let _operator = start().await?;
    broker.send("jobs", &Job::burst(50, 0.1)).await?;
    s.reaches_replicas(3).await?;
    budget_has_given_out(5).await?;
    s.holds_replicas(3, seconds(3)).await?;
    assert_eq!(late.status().await?, before);
    let log = fs::read_to_string(s.operator_log())?;
    assert!(log.lines().any(|line| line.contains("cannot read a watched") && line.contains(&late.namespace)), "{log}");

    s.patch(BUDGET, "database", json!({"spec": {"maxConcurrency": 20}})).await?;
    late_broker.send("jobs", &Job::burst(5, 0.1)).await?;
    s.cluster.apply_roles(release, &values).await?;
    late.reaches_replicas(3).await?;
    assert_eq!(late.replica_history(), [0, 2, 3]);
    late.finish().await
}
