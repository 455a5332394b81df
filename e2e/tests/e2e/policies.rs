//! RabbitMQ: living with the user's policies and queues, and seeing what workers really ask for.

use anyhow::{Result, ensure};
use lapin::options::{BasicConsumeOptions, BasicQosOptions};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_users_policy_stays_in_effect_through_later_edits),
        case!(a_deleted_policy_comes_back),
        case!(an_expiring_queue_keeps_one_replica),
        case!(an_auto_delete_queue_keeps_one_replica),
        case!(the_prefetch_that_rabbitmq_sees_is_compared_with_the_pools),
        case!(a_hoard_counts_as_backlog_and_gives_a_condition_and_a_metric),
    ]
}

/// Waits until each of these keys is in effect on the queue, or absent if it is null.
pub async fn is_under(broker: &RabbitMq, queue: &str, expected: Value) -> Result<()> {
    wait_until(&format!("{queue} to be under {expected}"), async || {
        let found = broker.describe(queue).await?["effective_policy_definition"].take();
        ensure!(expected.as_object().into_iter().flatten().all(|(key, value)| found[key] == *value), "it has {found}");
        Ok(())
    })
    .await
}

async fn the_users_policy_stays_in_effect_through_later_edits(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["a.b", "aXb"]).await?;
    broker.set_policy("limits", r"^a\.b$", 0, json!({"max-length": 100})).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["a.b"]))).await?;
    let dead_letters = json!({"dead-letter-routing-key": "a.b-dlq"});
    is_under(&broker, "a.b", dead_letters.clone().with(json!({"max-length": 100}))).await?;
    is_under(&broker, "a.b", json!({"overflow": null})).await?;

    // At this priority theirs displaces ours, until ours has followed.
    let edited = json!({"max-length": 200, "message-ttl": 60_000});
    broker.set_policy("limits", r"^a\.b$", 50, edited.clone()).await?;
    is_under(&broker, "a.b", dead_letters.with(edited.clone())).await?;
    assert_eq!(broker.server.get(&["policies", &broker.vhost, "limits"]).await?["definition"], edited);

    broker.server.delete(&["policies", &broker.vhost, "limits"]).await?;
    is_under(&broker, "a.b", json!({"dead-letter-routing-key": "a.b-dlq", "max-length": null})).await?;
    assert_eq!(broker.describe("aXb").await?["policy"], Value::Null);
    Ok(())
}

async fn a_deleted_policy_comes_back(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    s.has_event("BrokerConfigured", "Set policy workerpool-jobs").await?;
    let path = ["policies", &broker.vhost, "workerpool-jobs"];
    let before = broker.server.get(&path).await?;
    broker.server.delete(&path).await?;
    assert_eq!(wait_until("the policy", async || broker.server.get(&path).await).await?, before);
    Ok(())
}

async fn an_expiring_queue_keeps_one_replica(s: &Scenario) -> Result<()> {
    keeps_one_replica(s, json!({"durable": true, "arguments": {"x-expires": 3_600_000}}), "expires").await
}

async fn an_auto_delete_queue_keeps_one_replica(s: &Scenario) -> Result<()> {
    keeps_one_replica(s, json!({"durable": true, "auto_delete": true}), "auto-delete").await
}

async fn keeps_one_replica(s: &Scenario, queue: Value, why: &str) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    broker.server.put(&["queues", &broker.vhost, "jobs"], queue).await?;
    let _operator = s.run_pool(&sleepers(2), &pool(broker.source(&["jobs"]))).await?;
    s.reaches_replicas(1).await?;
    // Longer than an idle pool on RabbitMQ takes to reach zero.
    s.holds_replicas(1, seconds(20)).await?;
    let status = s.status().await?;
    assert!(status["reason"].to_string().contains(why), "{status}");
    Ok(())
}

async fn the_prefetch_that_rabbitmq_sees_is_compared_with_the_pools(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let pool =
        pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"minReplicas": 1}, "worker": {"prefetch": 3}}));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.has_setting("WORKERPOOL_PREFETCH", "Injected", "3").await?;
    s.has_setting("prefetch of jobs", "Verified", "no more than 3").await?;

    for (prefetch, words) in [(50, "asks for 50"), (0, "sets no limit")] {
        let channel = broker.connection.create_channel().await?;
        channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
        let _consumer = channel
            .basic_consume("jobs".into(), "greedy".into(), BasicConsumeOptions::default(), Default::default())
            .await?;
        s.wait_for_condition("SettingsEnforced", false, "NotInEffect", words).await?;
        channel.close(200, "".into()).await?;
    }
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await
}

async fn a_hoard_counts_as_backlog_and_gives_a_condition_and_a_metric(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    s.exports(&operator, "workerpool_hoarding", 0.0).await?;

    let hoarder = broker.connection.create_channel().await?;
    let _consumer = hoarder
        .basic_consume("jobs".into(), "greedy".into(), BasicConsumeOptions::default(), Default::default())
        .await?;
    broker.send("jobs", &Job::burst(20, 0.1)).await?;
    s.wait_for_condition("SettingsEnforced", false, "NotInEffect", "workers hoard").await?;
    s.exports(&operator, "workerpool_hoarding", 1.0).await?;
    s.reports("/observation/ready", 0).await?;
    s.reaches_replicas(4).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;

    hoarder.close(200, "".into()).await?;
    s.exports(&operator, "workerpool_hoarding", 0.0).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await
}
