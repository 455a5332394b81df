//! The operator as a process: starting, stopping, and starting again.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::DEPLOYMENT;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};

const DELAY: u64 = 20;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_restart_touches_no_worker_and_starts_the_delay_again),
        case!(an_adopted_workload_keeps_its_pods_for_the_delay),
        case!(it_serves_probes_logs_json_and_stops_cleanly),
    ]
}

fn patient_pool(broker: &RabbitMq) -> Value {
    pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"scaleDownDelay": DELAY}}))
}

/// Waits for zero, and checks that five pods stayed for the whole delay after `start`.
async fn shrinks_only_after_the_delay(s: &Scenario, start: Instant) -> Result<()> {
    s.reaches_replicas(0).await?;
    let changes = s.history.changes(NAME);
    let first_drop = changes.iter().skip_while(|change| change.replicas != 5).nth(1);
    let held = first_drop.map(|change| change.at.saturating_duration_since(start));
    assert!(held >= Some(seconds(DELAY)), "five pods were held for only {held:?}");
    Ok(())
}

async fn a_restart_touches_no_worker_and_starts_the_delay_again(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let pool = patient_pool(&broker).with_spec(json!({"worker": {"timeout": "1m", "prefetch": 2}}));
    let operator = s.run_pool(&sleepers(0), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect|PartlyUnsupported", "").await?;
    broker.send("jobs", &Job::burst(25, 0.1)).await?;
    s.reaches_replicas(5).await?;
    let pods =
        async || anyhow::Ok(s.runs_pods(5).await?.iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>());
    let template = async || anyhow::Ok(s.get(DEPLOYMENT, NAME).await?["spec"]["template"].take());
    let (pods_before, template_before) = (pods().await?, template().await?);

    broker.take("jobs", 25).await?;
    s.holds_replicas(5, seconds(5)).await?;
    operator.stop().await?;
    let restart = Instant::now();
    let operator = s.start_operator().await?;
    s.exports(&operator, "workerpool_messages_ready", 0.0).await?;
    s.holds_replicas(5, seconds(4)).await?;
    assert_eq!(pods().await?, pods_before);

    shrinks_only_after_the_delay(s, restart).await?;
    assert_eq!(template().await?, template_before);
    Ok(())
}

async fn an_adopted_workload_keeps_its_pods_for_the_delay(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    s.apply(&sleepers(5)).await?;
    let _operator = s.start_operator().await?;
    s.runs_pods(5).await?;
    s.holds_replicas(5, seconds(5)).await?;

    let adoption = Instant::now();
    s.apply(&patient_pool(&broker)).await?;
    shrinks_only_after_the_delay(s, adoption).await
}

async fn it_serves_probes_logs_json_and_stops_cleanly(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(5, 0.1)).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"]))).await?;
    let operator = s.start_operator_with(s.operator_command().arg("--log-format=json")).await?;
    s.reaches_replicas(1).await?;
    operator.get("/healthz").await?;
    operator.get("/readyz").await?;

    let status = operator.stop().await?;
    assert!(status.success(), "it ended with {status}");
    assert_eq!(s.replica_history(), [0, 1]);
    let log = fs::read_to_string(s.operator_log())?;
    let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert!(lines.iter().any(|line| line.to_string().contains(NAME)), "no line names the pool that was scaled");
    Ok(())
}
