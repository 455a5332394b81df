//! Where a pool's alert rules go, and the series that they read.

use anyhow::Result;
use serde_json::Value;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{NAME, pool, sleepers};
use workerpool_e2e::scenario::{CONFIG_MAP, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

const RULES_NAME: &str = "workerpool-orders";
const SERIES: [&str; 4] = [
    "workerpool_messages_ready",
    "workerpool_messages_in_flight",
    "workerpool_oldest_message_age_seconds",
    "workerpool_dead_letters",
];

pub fn cases() -> Vec<Case> {
    vec![case!(without_the_rule_crd_rules_go_to_a_config_map)]
}

pub async fn assert_owned_by_the_pool(s: &Scenario, object: &Value) -> Result<()> {
    assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], s.get(POOL, NAME).await?["metadata"]["uid"]);
    Ok(())
}

fn assert_an_alert_reads_each_series(file: &Value) {
    let groups = file["groups"].as_array().into_iter().flatten();
    let alerts = groups.flat_map(|group| group["rules"].as_array()).flatten().filter(|rule| rule["alert"].is_string());
    let queries: String = alerts.filter_map(|rule| rule["expr"].as_str()).collect();
    for series in SERIES {
        assert!(queries.contains(series), "no alert reads {series}");
    }
}

async fn without_the_rule_crd_rules_go_to_a_config_map(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(5, 0.1)).await?;
    let operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    s.wait_for_condition("AlertsReady", true, "ConfigMap", RULES_NAME).await?;

    let config_map = s.get(CONFIG_MAP, RULES_NAME).await?;
    assert_owned_by_the_pool(s, &config_map).await?;
    let file = config_map["data"].as_object().and_then(|files| files.values().next()?.as_str());
    assert_an_alert_reads_each_series(&serde_saphyr::from_str(file.unwrap_or_default())?);
    for series in SERIES {
        wait_until(series, async || operator.metric(series, NAME).await).await?;
    }
    s.reaches_replicas(1).await
}
