//! Timeouts, prefetch and dead-lettering: stated once in the pool, and in effect everywhere.

use anyhow::{Result, ensure};
use aws_sdk_sqs::types::QueueAttributeName::VisibilityTimeout;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::DEPLOYMENT;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq, Sqs};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(poison_is_dead_lettered_after_exactly_max_attempts, RabbitMq),
        case!(poison_is_dead_lettered_after_exactly_max_attempts, Sqs),
        case!(the_visibility_timeout_covers_prefetched_jobs),
        case!(the_consumer_timeout_covers_prefetched_jobs),
        case!(the_worker_gets_its_settings_and_time_to_finish),
    ]
}

async fn poison_is_dead_lettered_after_exactly_max_attempts<B: Broker>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    // A pod that stops hands messages back, which is a delivery too. So none stops.
    let pool = pool(broker.source(&["jobs"]))
        .with_spec(json!({"scaling": {"minReplicas": 2, "maxConcurrency": 2}, "deadLetter": {"maxAttempts": 3}}));
    let operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;

    let (poison, good) = (Job::poison(), Job::burst(9, 0.2));
    broker.send("jobs", std::slice::from_ref(&poison)).await?;
    broker.send("jobs", &good).await?;
    s.completes(&good).await?;
    s.reports("/observation/deadLetters", 1).await?;
    s.exports(&operator, "workerpool_dead_letters", 1.0).await?;

    let ledger = s.ledger()?;
    assert_eq!(ledger.deliveries_of(&poison), 3);
    assert_eq!(ledger.count(Step::Delivered), 3 + 9);
    assert_eq!((broker.depth("jobs").await?, broker.depth("jobs-dlq").await?), (0, 1));
    Ok(())
}

async fn the_visibility_timeout_covers_prefetched_jobs(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["short", "long"]).await?;
    broker.set_attribute("long", VisibilityTimeout, "3600").await?;
    let pool = pool(broker.source(&["short", "long"])).with_spec(json!({"worker": {"timeout": "45s", "prefetch": 2}}));
    let _operator = s.run_pool(&sleepers(0), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect|PartlyUnsupported", "").await?;

    // Two jobs in a row, and a tenth.
    assert_eq!(broker.attribute("short", VisibilityTimeout).await?.as_deref(), Some("99"));
    assert_eq!(broker.attribute("long", VisibilityTimeout).await?.as_deref(), Some("3600"));
    Ok(())
}

async fn the_consumer_timeout_covers_prefetched_jobs(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({
        "scaling": {"minReplicas": 1},
        "worker": {"timeout": "25m", "prefetch": 2},
        "deadLetter": {"maxAttempts": 5},
    }));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect|PartlyUnsupported", "").await?;
    wait_until("RabbitMQ to apply 55 minutes", async || {
        let policy = broker.describe("jobs").await?["effective_policy_definition"].take();
        // Two jobs in a row, the pauses before their retries, and a tenth.
        let minutes = policy["consumer-timeout"].as_u64().map(|millis| millis / 60_000);
        ensure!(minutes == Some(55), "its policy is {policy}");
        Ok(())
    })
    .await
}

async fn the_worker_gets_its_settings_and_time_to_finish(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({
        "scaling": {"maxConcurrency": 3},
        "worker": {"timeout": "2m", "concurrency": 3, "prefetch": 4},
    }));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect|PartlyUnsupported", "").await?;

    let pod = s.get(DEPLOYMENT, NAME).await?["spec"]["template"]["spec"].take();
    assert_eq!(pod["terminationGracePeriodSeconds"], 132);
    let env = pod["containers"][0]["env"].as_array().cloned().unwrap_or_default();
    for (name, value) in [
        ("WORKERPOOL_CONCURRENCY", "3"),
        ("WORKERPOOL_PREFETCH", "4"),
        ("WORKERPOOL_TIMEOUT_SECONDS", "120"),
        ("BROKER", "rabbitmq"),
    ] {
        assert!(env.contains(&json!({"name": name, "value": value})), "{name} is not {value} in {env:?}");
    }

    let jobs = Job::burst(9, 3.0);
    broker.send("jobs", &jobs).await?;
    let ledger = s.completes(&jobs).await?;
    assert_eq!(ledger.peak_concurrency(), 3);
    let before_the_first_ends = ledger.entries.iter().take_while(|entry| entry.step != Step::Done);
    assert_eq!(before_the_first_ends.filter(|entry| entry.step == Step::Delivered).count(), 4);
    Ok(())
}
