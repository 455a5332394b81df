//! The operator's connections to the API server go silent, as behind a failed load balancer, while new ones work.

use std::fs;

use anyhow::{Context, Result};
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::Proxy;
use workerpool_e2e::scenario::manifests::{NAME, pool, sleepers};
use workerpool_e2e::scenario::{Operator, POOL};
use workerpool_e2e::servers::{Broker, Redis};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(silent_connections_are_reported_and_replaced), case!(an_idle_watch_is_no_timeout)]
}

async fn start_pool(s: &Scenario, proxy: &Proxy) -> Result<(Redis, Operator)> {
    let redis = s.broker::<Redis>(&[]).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(redis.source(&["jobs"]))).await?;
    let mut command = s.operator_command();
    let operator = s.start_operator_with(command.env("KUBECONFIG", s.kubeconfig_behind(proxy).await?)).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    Ok((redis, operator))
}

async fn get_timeout_count(operator: &Operator) -> Result<u64> {
    let metrics = operator.get("/metrics").await?;
    let count = metrics.lines().find_map(|line| line.strip_prefix("workerpool_api_timeouts_total "));
    Ok(count.context("the metric is missing")?.parse()?)
}

async fn silent_connections_are_reported_and_replaced(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let (redis, operator) = start_pool(s, &proxy).await?;
    proxy.silence_open_connections();

    // The scale write takes an idle connection, and the edit arrives only through a watch.
    redis.send("jobs", &Job::burst(10, 0.0)).await?;
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"minReplicas": 3}}})).await?;
    s.reaches_replicas(3).await?;
    s.exports(&operator, "workerpool_replicas_ready", 3.0).await?;

    assert!(get_timeout_count(&operator).await? > 0);
    let log = fs::read_to_string(s.operator_log())?;
    assert!(log.contains("a connection to the API server timed out"), "{log}");
    Ok(())
}

async fn an_idle_watch_is_no_timeout(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let (_redis, operator) = start_pool(s, &proxy).await?;
    // Longer than a watch may be silent.
    s.holds_replicas(0, seconds(40)).await?;
    assert_eq!(get_timeout_count(&operator).await?, 0);
    Ok(())
}
