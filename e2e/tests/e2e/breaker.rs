//! The circuit breaker with plain consumers: it leaves a healthy pool alone, and limits what an outage costs.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::servers::{Broker, Postgres, RabbitMq, Sqs};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};
use workerpool_e2e::{Scenario, celery};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(requeuing_without_a_delivery_limit_stops_no_pod),
        case!(poison_ahead_of_long_jobs_stops_no_pod),
        case!(a_dropped_connection_stops_no_pod),
        case!(a_partial_reading_does_not_keep_the_pool_stopped).slow(),
        case!(an_sqs_outage_with_backoff_costs_few_messages).slow(),
        case!(an_sqs_outage_without_backoff_costs_few_messages).slow(),
    ]
}

const PIKA_CONSUMER: &str = "requeuing_pika_consumer.py";
const BOTO3_CONSUMER: &str = "requeuing_boto3_consumer.py";
const SQS_BACKLOG: usize = 1000;
const QUEUE: &str = "jobs";
const DEAD_LETTER_QUEUE: &str = "jobs-dlq";

fn get_outage_file(s: &Scenario) -> PathBuf {
    s.dir.join("outage")
}

fn build_consumers(s: &Scenario, broker: &impl Broker, script: &str) -> Value {
    manifests::deployment(0, json!({"command": ["python", "-B", celery::app().join(script)]}))
        .with_env("QUEUE", &broker.address_of(QUEUE))
        .with_env("LEDGER", &s.ledger_path().to_string_lossy())
        .with_env("OUTAGE_FILE", &get_outage_file(s).to_string_lossy())
}

/// Only the breaker takes this pool below `pod_count`.
fn build_pool(source: Value, pod_count: u32) -> Value {
    manifests::pool(source).with_spec(json!({"scaling": {"minReplicas": pod_count, "maxConcurrency": pod_count}}))
}

/// Fails as soon as the pool loses a replica.
async fn complete_without_scale_in(s: &Scenario, jobs: &[Job]) -> Result<()> {
    wait_until("every job to be done", async || {
        let unfinished_count = s.ledger()?.unfinished(jobs).len();
        ensure!(unfinished_count == 0 || !s.replica_history().is_sorted(), "{unfinished_count} are not");
        Ok(())
    })
    .await?;
    assert!(s.replica_history().is_sorted(), "{:?}", s.replica_history());
    Ok(())
}

async fn wait_for_step_count(s: &Scenario, step: Step, expected_count: usize) -> Result<()> {
    wait_until(&format!("{expected_count} jobs to be {step:?}"), async || {
        let count = s.ledger()?.count(step);
        ensure!(count >= expected_count, "{count} are");
        Ok(())
    })
    .await
}

async fn wait_for_open_breaker(s: &Scenario) -> Result<()> {
    s.wait_for_condition("BreakerClosed", false, "JobsFailing", "").await?;
    s.reaches_replicas(0).await
}

async fn requeuing_without_a_delivery_limit_stops_no_pod(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    broker.declare_with(QUEUE, json!({"x-queue-type": "quorum", "x-delivery-limit": -1})).await?;
    let consumers = build_consumers(s, &broker, PIKA_CONSUMER).with_env("REQUEUE_COUNT", "25");
    // Under Verify no limit is written.
    let pool = build_pool(broker.source(&[QUEUE]), 2).with_spec(json!({"manage": {"broker": "Verify"}}));
    let _operator = s.run_pool(&consumers, &pool).await?;
    s.runs_pods(2).await?;

    let jobs = Job::burst(40, 0.0);
    broker.send(QUEUE, &jobs).await?;
    complete_without_scale_in(s, &jobs).await
}

async fn poison_ahead_of_long_jobs_stops_no_pod(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[QUEUE]).await?;
    let pool = build_pool(broker.source(&[QUEUE]), 2).with_spec(json!({"deadLetter": {"maxAttempts": 5}}));
    let _operator = s.run_pool(&build_consumers(s, &broker, PIKA_CONSUMER), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.runs_pods(2).await?;

    // The first two outlast the lag of RabbitMQ's counters.
    let jobs = [Job::burst(2, 15.0), Job::burst(28, 0.1)].concat();
    broker.send(QUEUE, &[&[Job::poison(), Job::poison(), Job::poison()], &jobs[..]].concat()).await?;
    complete_without_scale_in(s, &jobs).await?;
    assert_eq!((broker.depth(DEAD_LETTER_QUEUE).await?, s.ledger()?.count(Step::Started)), (3, 3 * 5 + 30));
    Ok(())
}

async fn a_dropped_connection_stops_no_pod(s: &Scenario) -> Result<()> {
    let (broker, proxy) = (s.broker::<RabbitMq>(&[QUEUE]).await?, Proxy::default());
    // Only the workers connect through the proxy.
    let proxy_address = proxy.front(s.bed, broker.amqp).await?;
    let worker_url = broker.url().replace(&broker.amqp.to_string(), &proxy_address.to_string());
    let worker = json!({"concurrency": 10, "prefetch": 10});
    let pool = build_pool(broker.source(&[QUEUE]), 2)
        .with_spec(json!({"scaling": {"maxConcurrency": 20}, "worker": worker, "deadLetter": {"maxAttempts": 5}}));
    let _operator = s.run_pool(&s.workers(&broker, &[QUEUE]).with_env("AMQP_URL", &worker_url), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.runs_pods(2).await?;

    let jobs = [Job::burst(20, 15.0), Job::burst(40, 0.1)].concat();
    broker.send(QUEUE, &jobs).await?;
    wait_for_step_count(s, Step::Started, 20).await?;
    proxy.set(Behaviour::Forward);
    complete_without_scale_in(s, &jobs).await?;
    assert_eq!(s.ledger()?.count(Step::Started), 20 + jobs.len());
    Ok(())
}

async fn a_partial_reading_does_not_keep_the_pool_stopped(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[QUEUE, "other"]).await?;
    let pool = build_pool(broker.source(&[QUEUE, "other"]), 2)
        .with_spec(json!({"scaling": {"minReplicas": 0}, "deadLetter": {"maxAttempts": 2}}));
    let _operator = s.run_pool(&build_consumers(s, &broker, PIKA_CONSUMER), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;

    // The first time the breaker is disabled, and the second time it closes by itself.
    for (is_enabled, expected_reason) in [(false, "Disabled"), (true, "Closed")] {
        broker.declare("other").await?;
        s.patch(POOL, NAME, json!({"spec": {"circuitBreaker": {"enabled": true}}})).await?;
        s.wait_for_condition("SourceReachable", true, "Read", "").await?;
        fs::write(get_outage_file(s), "")?;
        // Long enough to keep both pods busy once they succeed. Until then, the queue is kept from running empty.
        wait_until("the breaker to open", async || {
            if broker.depth(QUEUE).await? < 500 {
                broker.send(QUEUE, &Job::burst(1000, 10.0)).await?;
            }
            ensure!(s.replica_history().ends_with(&[2, 0]) || s.replica_history().ends_with(&[2, 1, 0]));
            Ok(())
        })
        .await?;
        wait_for_open_breaker(s).await?;

        broker.server.delete(&["queues", &broker.vhost, "other"]).await?;
        s.wait_for_condition("SourceReachable", false, "QueueNotFound", "other").await?;
        fs::remove_file(get_outage_file(s))?;
        s.patch(POOL, NAME, json!({"spec": {"circuitBreaker": {"enabled": is_enabled}}})).await?;
        s.wait_for_condition("BreakerClosed", true, expected_reason, "").await?;
        s.reaches_replicas(2).await?;
    }
    Ok(())
}

/// Checks the dead letters up to the end of the first probe.
async fn assert_outage_cost(s: &Scenario, broker: &Sqs) -> Result<()> {
    let max_dead_letters = SQS_BACKLOG as u64 / 10;
    let count_dead_letters = async || {
        let count = broker.depth(DEAD_LETTER_QUEUE).await?;
        assert!(count <= max_dead_letters, "{count} dead letters, expected {max_dead_letters} at most");
        Ok(())
    };
    for replicas in [0, 1, 0] {
        wait_until(&format!("{replicas} replicas"), async || {
            count_dead_letters().await?;
            ensure!(s.replica_history().last() == Some(&replicas), "the history is {:?}", s.replica_history());
            Ok(())
        })
        .await?;
    }
    wait_for_open_breaker(s).await?;
    assert_holds_for(seconds(2), "few dead letters", count_dead_letters).await?;
    println!("dead letters after one probe: {}", broker.depth(DEAD_LETTER_QUEUE).await?);
    Ok(())
}

async fn an_sqs_outage_with_backoff_costs_few_messages(s: &Scenario) -> Result<()> {
    let (broker, database) = (s.broker::<Sqs>(&[QUEUE]).await?, Postgres::open(s.bed, &s.namespace).await?);
    database.define_work("RAISE 'the database is down'").await?;
    let pool = build_pool(broker.source(&[QUEUE]), 2).with_spec(json!({"worker": {"framework": "Generic"}}));
    let _operator = s.run_pool(&database.behind(s.workers(&broker, &[QUEUE])), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.runs_pods(2).await?;

    broker.send(QUEUE, &Job::burst(SQS_BACKLOG, 0.0)).await?;
    assert_outage_cost(s, &broker).await
}

async fn an_sqs_outage_without_backoff_costs_few_messages(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&[QUEUE]).await?;
    let pool = build_pool(broker.source(&[QUEUE]), 2);
    let _operator = s.run_pool(&build_consumers(s, &broker, BOTO3_CONSUMER), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    broker.send(QUEUE, &Job::burst(SQS_BACKLOG, 1.0)).await?;
    s.reports("/observation/deadLetters", 0).await?;
    wait_for_step_count(s, Step::Done, 4).await?;

    fs::write(get_outage_file(s), "")?;
    assert_outage_cost(s, &broker).await
}
