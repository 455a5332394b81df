//! A StatefulSet as the pool's target.

use anyhow::Result;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::Kind;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::servers::{Broker, RabbitMq};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(workers_go_from_zero_to_many_to_zero)]
}

async fn workers_go_from_zero_to_many_to_zero(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let kind = json!({"kind": "StatefulSet"});
    s.apply(&s.workers(&broker, &["jobs"]).with(kind.clone())).await?;
    // A Deployment of the same name is someone else's.
    s.apply(&manifests::sleepers(0).selecting("other")).await?;
    let spec = json!({"scaleTargetRef": kind, "worker": {"timeout": "40s", "prefetch": 1}});
    s.apply(&manifests::pool(broker.source(&["jobs"])).with_spec(spec)).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;

    let pod = &s.get(Kind("apps/v1", "StatefulSet"), NAME).await?["spec"]["template"]["spec"];
    assert_eq!(pod["terminationGracePeriodSeconds"], 45);
    assert!(pod["containers"][0]["env"].to_string().contains("WORKERPOOL_PREFETCH"), "{pod}");

    let jobs = Job::burst(15, 3.0);
    broker.send("jobs", &jobs).await?;
    s.completes(&jobs).await?;
    s.runs_pods(0).await?;
    s.reports("/replicas", 0).await?;
    let ledger = s.ledger()?;
    assert_eq!(ledger.count(Step::Started), jobs.len());
    assert!(ledger.pods().is_superset(&["orders-0", "orders-1"].into()), "{:?}", ledger.pods());
    assert_eq!(s.replica_history(), [0]);
    Ok(())
}
