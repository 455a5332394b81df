//! How the number of pods follows the work.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq, Sqs};
use workerpool_e2e::wait::{seconds, wait_until, within};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_job_in_flight_on_sqs_keeps_its_pod),
        case!(real_pods_go_from_zero_to_many_and_back, Sqs).real_node(),
        case!(real_pods_go_from_zero_to_many_and_back, RabbitMq).real_node(),
        case!(an_unacknowledged_job_on_rabbitmq_keeps_its_pod),
        case!(default_timers_bring_a_pool_back_to_zero).slow(),
        case!(a_wavering_depth_does_not_move_the_pool),
        case!(a_burst_is_met_in_one_step),
        case!(queues_are_summed_and_the_oldest_message_sets_the_age),
        case!(delayed_messages_count_once_they_are_due),
    ]
}

async fn real_pods_go_from_zero_to_many_and_back<B: Broker>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({
        "scaling": {"maxWait": "20s", "maxConcurrency": 6, "messagesPerReplica": null},
        "worker": {"typicalDuration": "3s", "concurrency": 2, "framework": "Generic"},
    }));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]).on_real_node(), &pool).await?;

    // 180 s of work in 20 s would take nine slots, and the ceiling allows three pods of two.
    let jobs = Job::burst(60, 3.0);
    broker.send("jobs", &jobs).await?;
    let ledger = s.completes(&jobs).await?;
    assert!(ledger.pods().len() > 1, "one pod did everything");
    assert!(ledger.peak_concurrency() <= 6, "{} jobs ran at once", ledger.peak_concurrency());

    s.reaches_replicas(0).await?;
    s.runs_pods(0).await?;
    assert_eq!(s.replica_history().iter().max(), Some(&3));
    assert_eq!(s.ledger()?.count(Step::Done), jobs.len(), "a job ran twice");
    Ok(())
}

// Each job outlasts the time for which the operator distrusts that broker's zero.
async fn a_job_in_flight_on_sqs_keeps_its_pod(s: &Scenario) -> Result<()> {
    a_running_job_keeps_its_pod::<Sqs>(s, 75.0).await
}

async fn an_unacknowledged_job_on_rabbitmq_keeps_its_pod(s: &Scenario) -> Result<()> {
    a_running_job_keeps_its_pod::<RabbitMq>(s, 30.0).await
}

async fn a_running_job_keeps_its_pod<B: Broker>(s: &Scenario, job_seconds: f64) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({"worker": {"timeout": "2m"}}));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect|PartlyUnsupported", "").await?;

    let jobs = Job::burst(1, job_seconds);
    broker.send("jobs", &jobs).await?;
    s.reports("/observation/inFlight", 1).await?;
    s.completes(&jobs).await?;
    assert_eq!(s.replica_history(), [0, 1]);

    s.reaches_replicas(0).await?;
    assert_eq!(s.ledger()?.deliveries_of(&jobs[0]), 1);
    Ok(())
}

async fn default_timers_bring_a_pool_back_to_zero(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let mut pool = pool(broker.source(&["jobs"]));
    pool["spec"]["scaling"] = json!({"maxWait": "1m", "maxConcurrency": 20});
    pool["spec"]["worker"] = json!({"timeout": "20s"});
    s.apply(&s.workers(&broker, &["jobs"]).starting_in(10)).await?;
    s.apply(&pool).await?;
    let _operator = s.start_operator_with(&mut s.operator_command()).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;

    let jobs = Job::burst(200, 2.0);
    broker.send("jobs", &jobs).await?;
    let waits = s.completes(&jobs).await?.waits();
    assert!(waits.iter().all(|wait| *wait <= 60.0), "a job waited {:?} s", waits.last());
    within(seconds(900), "the pool to sleep", async || {
        ensure!(s.replica_history().last() == Some(&0));
        Ok(())
    })
    .await
}

async fn a_burst_is_met_in_one_step(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;

    broker.send("jobs", &Job::burst(1, 0.1)).await?;
    s.reaches_replicas(1).await?;
    broker.take("jobs", 1).await?;
    s.reaches_replicas(0).await?;

    operator.unseen(broker.send("jobs", &Job::burst(40, 0.1))).await?;
    s.reaches_replicas(8).await?;
    s.holds_replicas(8, seconds(5)).await?;
    assert_eq!(s.replica_history(), [0, 1, 0, 8]);
    Ok(())
}

async fn a_wavering_depth_does_not_move_the_pool(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(11, 0.1)).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"scaleDownDelay": "8s"}}));
    let _operator = s.run_pool(&sleepers(0), &pool).await?;
    let waver = async |by: usize| {
        for _ in 0..12 {
            broker.take("jobs", by).await?;
            sleep(seconds(1)).await;
            broker.send("jobs", &Job::burst(by, 0.1)).await?;
            sleep(seconds(1)).await;
        }
        anyhow::Ok(())
    };

    s.reaches_replicas(3).await?;
    waver(2).await?;
    assert_eq!(s.replica_history(), [0, 3], "between 9 and 11 messages");

    broker.take("jobs", 10).await?;
    waver(1).await?;
    s.reaches_replicas(1).await?;
    let history = s.replica_history();
    assert!(history[1..].is_sorted_by(|earlier, later| earlier > later), "between 0 and 1: {history:?}");
    Ok(())
}

async fn queues_are_summed_and_the_oldest_message_sets_the_age(s: &Scenario) -> Result<()> {
    let queues = ["first", "second", "third"];
    let broker = s.broker::<RabbitMq>(&queues).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&queues))).await?;

    broker.send("third", &Job::burst(4, 0.1)).await?;
    s.reaches_replicas(1).await?;
    s.holds_replicas(1, seconds(5)).await?;
    let between = Timestamp::now();
    s.holds_replicas(1, seconds(5)).await?;
    broker.send("first", &Job::burst(4, 0.1)).await?;
    broker.send("second", &Job::burst(4, 0.1)).await?;
    s.reaches_replicas(3).await?;

    // The message that stays is older than the eight that go.
    for (queue, count) in [("first", 4), ("second", 4), ("third", 3)] {
        broker.take(queue, count).await?;
    }
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"maxWait": "5s"}}})).await?;
    s.reports("/observation/ready", 1).await?;
    s.reports("/observation/ageQuality", "Estimated").await?;
    wait_until("the age of the message that stayed", async || {
        let status = s.status().await?;
        let oldest: Timestamp = status["observation"]["oldestArrivedAt"].as_str().context("no age")?.parse()?;
        ensure!(oldest < between, "it is said to have come at {oldest}, after {between}");
        Ok(())
    })
    .await?;
    s.reaches_replicas(1).await?;
    s.holds_replicas(1, seconds(15)).await
}

async fn delayed_messages_count_once_they_are_due(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["jobs"]).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;

    let due = Instant::now() + seconds(40);
    broker.send_delayed("jobs", &Job::burst(50, 0.1), 40).await?;
    s.reports("/observation/delayed", 50).await?;
    assert_eq!(s.status().await?["observation"]["oldestArrivedAt"], Value::Null, "a delayed message has no age");

    s.reaches_replicas(10).await?;
    let early = s.history.changes(NAME).into_iter().filter(|change| change.at < due);
    assert!(early.map(|change| change.replicas).max() <= Some(1), "pods came before the messages were due");
    Ok(())
}
