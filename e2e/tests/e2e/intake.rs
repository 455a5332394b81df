//! How work gets in: bounded admission, the signal for producers, and fan-out.

mod example_worker;
mod sns;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::types::QueueAttributeName::Policy;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::rabbitmq::confirming_channel;
use workerpool_e2e::servers::{Broker, RabbitMq, Sqs, sqs};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(two_pools_on_one_exchange_each_get_every_event),
        case!(two_pools_on_one_sns_topic_each_get_every_event).slow(),
        case!(a_quorum_queue_refuses_work_and_evicts_none),
        case!(a_classic_queue_refuses_work_and_evicts_none),
        case!(producers_are_told_when_new_work_would_be_late),
        case!(a_subscription_that_cannot_work_says_why),
    ];
    cases.extend(example_worker::cases());
    cases.extend(sns::cases());
    cases
}

/// Both pools' queues are missing at first. The second pool's workers fail every event.
async fn each_gets_every_event<B: Broker>(
    s: &Scenario,
    broker: &B,
    subscribe: Value,
    publish: impl AsyncFn(String) -> Result<()>,
) -> Result<()> {
    let healthy = pool(broker.source(&["jobs"])).with_spec(json!({
        "subscribe": subscribe,
        "scaling": {"minReplicas": 1, "maxConcurrency": 1},
        "deadLetter": {"maxAttempts": 1},
    }));
    let _operator = s.run_pool(&s.workers(broker, &["jobs"]), &healthy).await?;
    s.fix_workers().await?;
    s.apply(&s.workers(broker, &["copies"]).apart_as("failing")).await?;
    let failing = json!({"scaleTargetRef": {"name": "failing"}, "source": broker.source(&["copies"])});
    s.apply(&healthy.named("failing").with_spec(failing)).await?;
    for pool in [NAME, "failing"] {
        s.wait_for_pool_condition(pool, "SettingsEnforced", true, "InEffect", "").await?;
        s.wait_for_pool_condition(pool, "Ready", true, "SetUp", "").await?;
    }

    let events: Vec<_> = (0..20).map(|_| Job::poison()).collect();
    for event in &events {
        publish(serde_json::to_string(event)?).await?;
    }
    s.completes(&events).await?;
    wait_until("the failing pool to have set each aside", async || {
        ensure!(broker.depth("copies-dlq").await? == 20);
        Ok(())
    })
    .await?;
    let ledger = s.ledger()?;
    assert_eq!((ledger.count(Step::Done), ledger.count(Step::Failed)), (20, 20));
    assert!(events.iter().all(|event| ledger.deliveries_of(event) == 2));
    assert_eq!(broker.depth("jobs-dlq").await?, 0);
    Ok(())
}

async fn two_pools_on_one_exchange_each_get_every_event(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    let channel = confirming_channel(&broker.connection).await?;
    each_gets_every_event(s, &broker, json!({"exchange": "amq.topic"}), async |event| {
        let (options, properties) = Default::default();
        channel
            .basic_publish("amq.topic".into(), "order.created".into(), options, event.as_bytes(), properties)
            .await?
            .await?;
        Ok(())
    })
    .await
}

async fn two_pools_on_one_sns_topic_each_get_every_event(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&[]).await?;
    let sns = broker.create_sns_client(sqs::REGION);
    let topic = sns.create_topic().name(broker.name_of("events")).send().await?.topic_arn.context("no ARN")?;
    each_gets_every_event(s, &broker, json!({"topic": topic}), async |event| {
        sns.publish().topic_arn(&topic).message(event).send().await?;
        Ok(())
    })
    .await?;

    // The emulator delivers whatever the policy says, so it is checked here.
    let policy: Value = serde_json::from_str(&broker.attribute("jobs", Policy).await?.context("no policy")?)?;
    assert_eq!(policy["Statement"].as_array().map(Vec::len), Some(1));
    assert_eq!(policy["Statement"][0]["Condition"], json!({"ArnEquals": {"aws:SourceArn": topic}}));
    Ok(())
}

async fn a_quorum_queue_refuses_work_and_evicts_none(s: &Scenario) -> Result<()> {
    refuses_work_and_evicts_none(s, "quorum").await
}

async fn a_classic_queue_refuses_work_and_evicts_none(s: &Scenario) -> Result<()> {
    refuses_work_and_evicts_none(s, "classic").await
}

async fn refuses_work_and_evicts_none(s: &Scenario, kind: &str) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    broker.declare_with("jobs", json!({"x-queue-type": kind})).await?;
    let jobs = Job::burst(20, 1.0);
    broker.send("jobs", &jobs).await?;
    let limited = json!({"admission": {"maxBacklog": 5}, "scaling": {"maxConcurrency": 0}});
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"])).with_spec(limited)).await?;
    match kind {
        "quorum" => s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?,
        _ => s.wait_for_condition("SettingsEnforced", false, "NotInEffect", "once the queue holds 5 or fewer").await?,
    }
    assert_eq!(broker.depth("jobs").await?, 20);
    assert_eq!(broker.take("jobs", 17).await?[0].id, jobs[0].id);
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;

    let mut accepted = 0;
    for job in Job::burst(20, 1.0) {
        accepted += u64::from(broker.send("jobs", &[job]).await.is_ok());
    }
    assert!(accepted < 10, "a quorum queue overshoots a little, but it took {accepted}");
    assert_eq!(broker.depth("jobs").await?, 3 + accepted);

    s.patch(POOL, NAME, json!({"spec": {"admission": null}})).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
    wait_until("the limit to be lifted", async || broker.send("jobs", &Job::burst(1, 1.0)).await).await?;
    broker.send("jobs", &Job::burst(20, 1.0)).await?;
    assert_eq!(broker.take("jobs", 1).await?[0].id, jobs[17].id);
    assert_eq!(broker.depth("jobs-dlq").await?, 0);
    Ok(())
}

async fn producers_are_told_when_new_work_would_be_late(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({
        "admission": {"maxBacklog": 10},
        "scaling": {"maxWait": "10m", "maxConcurrency": 1},
        "worker": {"typicalDuration": "20s"},
    }));
    let operator = s.run_pool(&sleepers(0), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "PartlyUnsupported", "cannot refuse work").await?;
    // One pod starts 30 jobs in ten minutes.
    broker.send("jobs", &Job::burst(10, 20.0)).await?;
    s.reports("/observation/ready", 10).await?;
    s.wait_for_condition("Overloaded", false, "HasRoom", "").await?;

    broker.send("jobs", &Job::burst(90, 20.0)).await?;
    s.wait_for_condition("Overloaded", true, "NewWorkWouldBeLate", "").await?;
    s.exports(&operator, "workerpool_overloaded", 1.0).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;

    broker.client.purge_queue().queue_url(broker.address_of("jobs")).send().await?;
    s.wait_for_condition("Overloaded", false, "HasRoom", "").await?;
    s.exports(&operator, "workerpool_overloaded", 0.0).await
}

async fn a_subscription_that_cannot_work_says_why(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let with = |spec| pool(broker.source(&["jobs"])).with_spec(spec);
    let refusal = s.dry_run(&with(json!({"subscribe": {"topic": "events"}}))).await.err().context("it was accepted")?;
    assert!(refusal.to_string().contains("an exchange on RabbitMQ"), "{refusal}");

    let _operator = s.run_pool(&sleepers(0), &with(json!({}))).await?;
    s.apply(&with(json!({"subscribe": {"exchange": "nowhere"}}))).await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "\"nowhere\" does not exist").await?;
    s.apply(&with(json!({"subscribe": {"exchange": "amq.direct"}}))).await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "set subscribe.routingKeys").await?;
    let keyed = with(json!({"subscribe": {"exchange": "amq.direct", "routingKeys": ["a", "b"]}}));
    s.apply(&keyed.clone().with_spec(json!({"manage": {"broker": "Verify"}}))).await?;
    s.wait_for_condition("SettingsEnforced", false, "NotInEffect", "is not bound").await?;
    let bindings = async || broker.server.get(&["bindings", &broker.vhost, "e", "amq.direct", "q", "jobs"]).await;
    assert_eq!(bindings().await?, json!([]));
    s.apply(&keyed).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
    assert_eq!(bindings().await?.as_array().map(Vec::len), Some(2));
    Ok(())
}
