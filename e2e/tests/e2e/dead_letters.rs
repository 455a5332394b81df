//! A failing job ends in the dead-letter queue: never lost, never looping, never in the others' way.

use anyhow::{Result, ensure};
use aws_sdk_sqs::types::QueueAttributeName::{MessageRetentionPeriod, QueueArn, RedrivePolicy};
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Harm, Job, Step};
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::scenario::{EVENT, Operator, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq, Redis, Sqs};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    let on_other_brokers = vec![
        case!(poison_is_set_aside_and_completes_once_the_worker_is_fixed, Redis),
        case!(poison_is_set_aside_and_completes_once_the_worker_is_fixed, Sqs),
        case!(a_hopeless_job_is_not_tried_again, Redis),
        case!(a_hopeless_job_is_not_tried_again, Sqs),
        case!(an_existing_queue_is_adopted_and_outlasts_the_pool),
    ];
    [on_other_brokers, rabbitmq_cases()].concat()
}

pub fn rabbitmq_cases() -> Vec<Case> {
    vec![
        case!(poison_is_set_aside_and_completes_once_the_worker_is_fixed, RabbitMq),
        case!(on_a_classic_queue_the_worker_counts_the_attempts),
        case!(a_hopeless_job_is_not_tried_again, RabbitMq),
        case!(a_job_that_crashes_the_worker_is_the_only_dead_letter),
        case!(jobs_held_beside_a_crash_are_not_lost),
        case!(pools_with_different_wishes_do_not_fight),
        case!(a_queue_is_not_its_own_dead_letter_queue),
    ]
}

/// Pods that never stop, since one that does hands messages back, which is a delivery too.
async fn run_workers<B: Broker>(s: &Scenario, broker: &B, spec: Value) -> Result<Operator> {
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({
        "scaling": {"minReplicas": 1, "maxConcurrency": 4},
        "worker": {"concurrency": 4, "prefetch": 4},
        "deadLetter": {"maxAttempts": 3},
    }));
    let operator = s.run_pool(&s.workers(broker, &["jobs"]), &pool.with_spec(spec)).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect|UpToTheWorker", "").await?;
    s.reports("/observation/deadLetters", 0).await?;
    Ok(operator)
}

async fn poison_is_set_aside_and_completes_once_the_worker_is_fixed<B: Broker>(s: &Scenario) -> Result<()> {
    poison_goes_and_returns(s, &s.broker::<B>(&["jobs"]).await?).await
}

async fn on_a_classic_queue_the_worker_counts_the_attempts(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    broker.declare_with("jobs", json!({"x-queue-type": "classic"})).await?;
    poison_goes_and_returns(s, &broker).await?;
    s.wait_for_condition("DeadLetterReady", true, "UpToTheWorker", "the worker must").await
}

async fn poison_goes_and_returns<B: Broker>(s: &Scenario, broker: &B) -> Result<()> {
    let operator = run_workers(s, broker, json!({"deadLetter": {"backoff": {"initial": "2s"}}})).await?;
    let (poison, good) = ([Job::poison()], Job::burst(99, 0.01));
    broker.send("jobs", &poison).await?;
    broker.send("jobs", &good).await?;
    s.completes(&good).await?;
    s.reports("/observation/deadLetters", 1).await?;

    let ledger = s.ledger()?;
    assert_eq!((ledger.deliveries_of(&poison[0]), ledger.count(Step::Done)), (3, 99));
    let times = |step| ledger.with_step(step).filter(|entry| entry.job.poison).map(|entry| entry.at);
    let waits: Vec<f64> = times(Step::Failed).zip(times(Step::Started).skip(1)).map(|(end, next)| next - end).collect();
    assert!(
        waits[0] > 0.9 && waits[1] > 1.9,
        "jitter takes off half of 2 s and 4 s at most, but the waits were {waits:?}"
    );

    let seen = &s.status().await?["observation"];
    assert!(seen["oldestDeadLetterAt"].is_string() && seen["deadLetterRate"].as_f64() > Some(0.0), "{seen}");
    s.exports(&operator, "workerpool_new_dead_letters_total", 1.0).await?;
    let letter = &s.dlq(&["peek"]).await?["messages"][0];
    assert!(letter["body"].as_str().is_some_and(|body| body.contains(&poison[0].id)), "{letter}");

    s.fix_workers().await?;
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 1);
    assert_eq!(s.completes(&poison).await?.count(Step::Done), 100);
    s.reports("/observation/deadLetters", 0).await
}

async fn a_hopeless_job_is_not_tried_again<B: Broker>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    let _operator = run_workers(s, &broker, json!({"deadLetter": {"backoff": {"giveUpAfter": "1h"}}})).await?;
    let invalid = Job { harm: Harm::FailsForGood, ..Job::poison() };
    let stale = Job { enqueued_at: invalid.enqueued_at - 3601.0, ..Job::poison() };
    broker.send("jobs", &[invalid, stale]).await?;
    s.reports("/observation/deadLetters", 2).await?;
    assert_eq!(s.ledger()?.count(Step::Delivered), 2);

    s.fix_workers().await?;
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 2);
    Ok(())
}

/// As the application would, which knows nothing of dead letters.
async fn declare_as_the_application(broker: &RabbitMq) -> Result<()> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    let channel = broker.connection.create_channel().await?;
    channel.queue_declare("jobs".into(), QueueDeclareOptions::durable(), arguments).await?;
    Ok(())
}

/// Gives a pool to a queue that holds a job that crashes the worker, and nine good ones behind it.
async fn crash_with_prefetch(s: &Scenario, prefetch: u32) -> Result<(RabbitMq, Vec<Job>, Operator)> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_as_the_application(&broker).await?;
    let jobs = [vec![Job { harm: Harm::Crashes, ..Job::poison() }], Job::burst(9, 0.01)].concat();
    broker.send("jobs", &jobs).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({
        "scaling": {"maxConcurrency": 0},
        "worker": {"prefetch": prefetch},
        "deadLetter": {"maxAttempts": 3},
    }));
    let operator = s.run_pool(&s.workers(&broker, &["jobs"]), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "3 deliveries").await?;
    declare_as_the_application(&broker).await?;
    assert_eq!(broker.depth("jobs").await?, 10);
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"maxConcurrency": 1}}})).await?;
    Ok((broker, jobs, operator))
}

async fn a_job_that_crashes_the_worker_is_the_only_dead_letter(s: &Scenario) -> Result<()> {
    let (_broker, jobs, _operator) = crash_with_prefetch(s, 1).await?;
    s.completes(&jobs[1..]).await?;
    s.reports("/observation/deadLetters", 1).await?;
    assert_eq!(s.ledger()?.deliveries_of(&jobs[0]), 3);
    let letter = &s.dlq(&["peek"]).await?["messages"][0];
    assert_eq!((&letter["attempts"], &letter["reason"]), (&json!(3), &json!("delivery_limit in jobs")));
    wait_until("the redeliveries to be reported", async || {
        ensure!(s.status().await?["observation"]["redeliveryRate"].is_number());
        Ok(())
    })
    .await
}

async fn jobs_held_beside_a_crash_are_not_lost(s: &Scenario) -> Result<()> {
    let (broker, jobs, _operator) = crash_with_prefetch(s, 5).await?;
    let mut unfinished = wait_until("each job to be done or dead", async || {
        let unfinished: Vec<_> = s.ledger()?.unfinished(&jobs).iter().map(|job| job.id.clone()).collect();
        ensure!(broker.depth("jobs-dlq").await? == unfinished.len() as u64, "{unfinished:?} are not done");
        Ok(unfinished)
    })
    .await?;
    let mut dead: Vec<_> = broker.take("jobs-dlq", unfinished.len()).await?.into_iter().map(|job| job.id).collect();
    dead.sort();
    unfinished.sort();
    assert!(dead == unfinished && dead.contains(&jobs[0].id), "{dead:?} are dead, and {unfinished:?} not done");
    Ok(())
}

async fn an_existing_queue_is_adopted_and_outlasts_the_pool(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&["jobs", "failed"]).await?;
    let days = |count: u32| (count * 86_400).to_string();
    let theirs = json!({"deadLetterTargetArn": broker.attribute("failed", QueueArn).await?, "maxReceiveCount": 7});
    broker.set_attribute("jobs", RedrivePolicy, &theirs.to_string()).await?;
    broker.set_attribute("jobs", MessageRetentionPeriod, &days(7)).await?;
    broker.set_attribute("failed", MessageRetentionPeriod, &days(4)).await?;
    broker.send("failed", &Job::burst(2, 1.0)).await?;

    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "failed after 7 deliveries").await?;
    assert_eq!(broker.attribute("failed", MessageRetentionPeriod).await?, Some(days(14)));
    assert!(broker.depth("jobs-dlq").await.is_err(), "a second dead-letter queue was made");

    s.patch(POOL, NAME, json!({"spec": {"deadLetter": {"retention": "8d"}}})).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "kept for 14d").await?;
    s.delete(POOL, NAME).await?;
    let note = wait_until("an event about what stays", async || {
        let event = s.list(EVENT).await?.into_iter().find(|event| event["reason"] == "LeftAtBroker");
        event.map(|event| event["message"].to_string()).ok_or(anyhow::anyhow!("there is none"))
    })
    .await?;
    assert!(note.contains(&format!("dead-letter queue {}", broker.name_of("failed"))), "{note}");
    assert_eq!(broker.attribute("failed", MessageRetentionPeriod).await?, Some(days(14)));
    assert_eq!(broker.depth("failed").await?, 2);
    Ok(())
}

async fn pools_with_different_wishes_do_not_fight(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let theirs = json!({"pattern": "^jobs$", "apply-to": "queues", "definition": {"delivery-limit": 10}});
    broker.server.put(&["policies", &broker.vhost, "theirs"], theirs).await?;
    let older = pool(broker.source(&["jobs"])).with_spec(json!({"deadLetter": {"maxAttempts": 3}}));
    let _operator = s.run_pool(&sleepers(0), &older).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "3 deliveries").await?;
    s.apply(&sleepers(0).named("second")).await?;

    for (wish, agrees, words) in [
        (json!({"deadLetter": {"maxAttempts": 8}}), false, "orders is older"),
        (json!({"admission": {"maxBacklog": 5}}), false, "orders is older"),
        (json!({"deadLetter": null}), true, "3 deliveries"),
    ] {
        let newer = older.clone().named("second").with_spec(json!({"scaleTargetRef": {"name": "second"}}));
        s.apply(&newer.with_spec(wish)).await?;
        s.wait_for_pool_condition(
            "second",
            "DeadLetterReady",
            agrees,
            if agrees { "InEffect" } else { "Contested" },
            words,
        )
        .await?;
        assert_holds_for(seconds(5), "the older pool's policy", async || {
            let policy = broker.server.get(&["policies", &broker.vhost, "workerpool-jobs"]).await?;
            ensure!(
                policy["definition"]["delivery-limit"] == 2 && policy["definition"]["max-length"].is_null(),
                "{policy}"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn a_queue_is_not_its_own_dead_letter_queue(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({"deadLetter": {"name": "jobs"}}));
    s.apply(&sleepers(0)).await?;
    s.apply(&pool).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "set deadLetter.name to another").await?;
    assert_eq!(broker.server.get(&["policies", &broker.vhost]).await?, json!([]));
    Ok(())
}
