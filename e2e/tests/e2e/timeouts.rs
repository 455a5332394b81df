//! What the broker does to a job that outlasts its timeout, without a pool and with one.

use anyhow::{Result, ensure};
use aws_sdk_sqs::types::QueueAttributeName::VisibilityTimeout;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq, Sqs};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_job_longer_than_the_visibility_timeout_runs_twice_until_there_is_a_pool),
        case!(prefetched_jobs_on_sqs_run_once),
        case!(a_hold_past_the_limit_of_sqs_is_refused_with_both_numbers),
        case!(prefetched_jobs_pass_the_consumer_timeout_until_there_is_a_pool),
        case!(drift_on_sqs_is_corrected_with_an_event),
        case!(jobs_near_the_timeout_are_pointed_out),
    ]
}

/// No pod stops, which would hand its messages back.
fn fixed_pool(broker: &impl Broker, queue: &str, pods: u32, worker: Value) -> Value {
    let scaling = json!({"minReplicas": pods, "maxConcurrency": pods});
    pool(broker.source(&[queue]))
        .with_spec(json!({"scaling": scaling, "worker": worker, "deadLetter": {"maxAttempts": 2}}))
}

async fn a_job_longer_than_the_visibility_timeout_runs_twice_until_there_is_a_pool(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["before", "after"]).await?;
    for queue in ["before", "after"] {
        broker.set_attribute(queue, VisibilityTimeout, "3").await?;
    }
    let two_workers = |queue| s.workers(&broker, &[queue]).with_spec(json!({"replicas": 2}));
    let runs = |job: &Job| anyhow::Ok(s.ledger()?.with_step(Step::Done).filter(|run| run.job.id == job.id).count());

    s.apply(&two_workers("before")).await?;
    s.runs_pods(2).await?;
    let unguarded = [Job::new(8.0)];
    broker.send("before", &unguarded).await?;
    wait_until("the job to run twice", async || {
        ensure!(runs(&unguarded[0])? >= 2);
        Ok(())
    })
    .await?;

    let _operator = s.run_pool(&two_workers("after"), &fixed_pool(&broker, "after", 2, json!({}))).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
    s.rolled_out(2).await?;
    let guarded = [Job::new(8.0)];
    broker.send("after", &guarded).await?;
    s.completes(&guarded).await?;
    s.reports("/observation/inFlight", 0).await?;
    assert_eq!((runs(&guarded[0])?, s.ledger()?.deliveries_of(&guarded[0])), (1, 1));
    assert_eq!((broker.depth("after").await?, broker.depth("after-dlq").await?), (0, 0));
    Ok(())
}

async fn prefetched_jobs_on_sqs_run_once(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["jobs"]).await?;
    broker.set_attribute("jobs", VisibilityTimeout, "3").await?;
    let pool = fixed_pool(&broker, "jobs", 1, json!({"timeout": "3s", "prefetch": 10}));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;

    // The last waits 12 s or so, longer than one job's timeout and its margin.
    let jobs = Job::burst(10, 1.5);
    broker.send("jobs", &jobs).await?;
    assert_eq!(s.completes(&jobs).await?.count(Step::Delivered), 10);
    assert_eq!(broker.depth("jobs-dlq").await?, 0);
    Ok(())
}

async fn a_hold_past_the_limit_of_sqs_is_refused_with_both_numbers(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["jobs"]).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&fixed_pool(&broker, "jobs", 1, json!({"timeout": "2h", "prefetch": 10}))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Stalled", true, "InvalidSpec", "held for 22h").await?;
    s.wait_for_condition("Ready", false, "InvalidSpec", "12h at most").await?;
    s.holds_replicas(0, seconds(4)).await?;
    assert_eq!(broker.attribute("jobs", VisibilityTimeout).await?.as_deref(), Some("30"));
    Ok(())
}

async fn prefetched_jobs_pass_the_consumer_timeout_until_there_is_a_pool(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["before", "after"]).await?;
    broker.set_policy("impatient", "^(before|after)$", 0, json!({"consumer-timeout": 4000})).await?;
    let one_worker =
        |queue| s.workers(&broker, &[queue]).with_spec(json!({"replicas": 1})).with_env("WORKERPOOL_PREFETCH", "5");
    let deliveries = |jobs: &[Job]| {
        let ledger = s.ledger()?;
        anyhow::Ok(jobs.iter().map(|job| ledger.deliveries_of(job)).sum::<usize>())
    };

    // Each job is shorter than the timeout, but the five together are not.
    s.apply(&one_worker("before")).await?;
    let unguarded = Job::burst(5, 2.5);
    broker.send("before", &unguarded).await?;
    wait_until("RabbitMQ to take messages back", async || {
        ensure!(deliveries(&unguarded)? > 5);
        Ok(())
    })
    .await?;

    let pool = fixed_pool(&broker, "after", 1, json!({"timeout": "10s", "prefetch": 5}));
    let _operator = s.run_pool(&one_worker("after"), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
    s.rolled_out(1).await?;
    let guarded = Job::burst(5, 2.5);
    broker.send("after", &guarded).await?;
    s.completes(&guarded).await?;
    assert_eq!(deliveries(&guarded)?, 5);
    assert_eq!(s.runs_pods(1).await?[0]["status"]["containerStatuses"][0]["restartCount"], 0);
    Ok(())
}

async fn drift_on_sqs_is_corrected_with_an_event(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({"worker": {"timeout": "45s"}}));
    let _operator = s.run_pool(&sleepers(0), &pool).await?;
    s.has_setting("visibility timeout", "Enforced", "50s").await?;

    broker.set_attribute("jobs", VisibilityTimeout, "7").await?;
    s.has_event("BrokerConfigured", "it is 7s").await?;
    assert_eq!(broker.attribute("jobs", VisibilityTimeout).await?.as_deref(), Some("50"));

    broker.set_attribute("jobs", VisibilityTimeout, "600").await?;
    s.has_setting("visibility timeout", "Enforced", "10m").await?;
    assert_holds_for(seconds(5), "a longer timeout to be left alone", async || {
        ensure!(broker.attribute("jobs", VisibilityTimeout).await?.as_deref() == Some("600"));
        Ok(())
    })
    .await
}

async fn jobs_near_the_timeout_are_pointed_out(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let worker = json!({"timeout": "3s", "typicalDuration": null, "concurrency": 4, "prefetch": 4});
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"maxConcurrency": 4}, "worker": worker}));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "status.settings").await?;
    broker.send("jobs", &Job::burst(200, 2.7)).await?;
    s.wait_for_condition("SettingsEnforced", true, "JobsNearTimeout", "raise worker.timeout").await?;
    s.has_event("JobsNearTimeout", "worker.timeout 3s").await
}
