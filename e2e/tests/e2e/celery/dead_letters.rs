//! The lines that the docs give a Celery app, and peek and redrive on what they write.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool::settings::DeadLettering;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::repository;
use workerpool_e2e::celery::{Celery, Transport, app};
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::With;
use workerpool_e2e::servers::{Broker, RabbitMq, Redis, Sqs};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_docs_show_the_lines_that_are_tested),
        case!(a_poison_task_on_redis_is_a_dead_letter_until_it_is_redriven),
        case!(a_task_that_overruns_is_a_dead_letter),
        case!(the_broker_dead_letters_a_task_after_its_last_retry, RabbitMq),
        case!(the_broker_dead_letters_a_task_after_its_last_retry, Sqs).slow(),
        case!(a_redrive_leaves_the_tasks_of_other_pools),
    ]
}

async fn the_docs_show_the_lines_that_are_tested(_: &Scenario) -> Result<()> {
    let docs = fs::read_to_string(repository().join("docs/sources/celery.md"))?;
    ensure!(docs.contains(&fs::read_to_string(app().join("dead_letters.py"))?), "they differ from dead_letters.py");
    Ok(())
}

async fn a_poison_task_on_redis_is_a_dead_letter_until_it_is_redriven(s: &Scenario) -> Result<()> {
    let celery = Celery::<Redis>::open(s, json!({})).await?;
    let pool = celery.pool().with_spec(json!({"scaling": {"maxConcurrency": 1}, "deadLetter": {"maxAttempts": 3}}));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "UpToTheWorker", "routing is the worker's part").await?;

    let (poison, good) = ([Job::poison()], Job::burst(99, 0.0));
    celery.send_careful(&poison, json!({"priority": 6, "task_id": "the-poison"})).await?;
    celery.send_careful(&good, json!({})).await?;
    s.reports("/observation/deadLetters", 1).await?;
    let ledger = s.completes(&good).await?;
    assert_eq!((ledger.deliveries_of(&poison[0]), ledger.count(Step::Done)), (3, 99));

    // A reader that never saw it arrive knows its age all the same.
    let source = celery.broker.celery_source().with(json!({"redis": {"layout": "Celery"}}));
    assert!(Reader::open(s, source).await?.read().await?.dead_letter_age > Some(0.0));
    let letter = s.dlq(&["peek"]).await?["messages"][0].take();
    assert_eq!((&letter["id"], &letter["attempts"]), (&json!("the-poison"), &json!(3)));
    assert_eq!(letter["reason"], "ValueError('it is poison')");
    assert!(
        letter["body"].as_str().is_some_and(|body| body.starts_with("careful") && body.contains("poison")),
        "{letter}"
    );

    // Too soon: it gets three more attempts in its own queue, and is a dead letter again.
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 1);
    wait_until("it to fail again", async || {
        ensure!(s.ledger()?.count(Step::Failed) == 6 && s.dead_letters().await? == 1);
        Ok(())
    })
    .await?;
    assert_eq!(celery.broker.depth("jobs-dlq\x06\x166").await?, 1, "it lost its priority");

    s.fix_workers().await?;
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 1);
    s.completes(&poison).await?;
    s.reports("/observation/deadLetters", 0).await
}

async fn a_task_that_overruns_is_a_dead_letter(s: &Scenario) -> Result<()> {
    let celery = Celery::<Redis>::open(s, json!({})).await?;
    let pool = celery.pool().with_spec(json!({"worker": {"timeout": "20s"}, "deadLetter": {"maxAttempts": 1}}));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;
    celery.send_careful(&Job::burst(1, 600.0), json!({})).await?;
    s.reports("/observation/deadLetters", 1).await?;
    assert!(celery.broker.call::<String>(&["LINDEX", "jobs-dlq", "0"]).await?.contains("SoftTimeLimitExceeded"));
    Ok(())
}

async fn the_broker_dead_letters_a_task_after_its_last_retry<B: Transport>(s: &Scenario) -> Result<()> {
    let settings = json!({"task_acks_late": true, "task_acks_on_failure_or_timeout": false});
    let celery = Celery::<B>::open(s, settings).await?;
    let pool = celery.pool().with_spec(json!({
        "scaling": {"maxConcurrency": 1},
        "worker": {"ackMode": "Late", "timeout": "5s"},
        "deadLetter": {"maxAttempts": 2},
    }));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "UpToTheWorker", "").await?;

    let (poison, good) = ([Job::poison()], Job::burst(3, 0.0));
    celery.send_careful(&[&poison[..], &good].concat(), json!({})).await?;
    s.reports("/observation/deadLetters", 1).await?;
    // SQS counts anew for the last retry, which is a new message.
    let attempts = if B::NAME == Sqs::NAME { 3 } else { 2 };
    assert_eq!(s.completes(&good).await?.deliveries_of(&poison[0]), attempts);
    Ok(())
}

async fn a_redrive_leaves_the_tasks_of_other_pools(s: &Scenario) -> Result<()> {
    let celery = Celery::<Redis>::open(s, json!({})).await?;
    for (origin, count) in [("theirs", 3), ("mail", 2), ("jobs", 1)] {
        let options = json!({"queue": "failed", "headers": {"workerpool-queue": origin}});
        celery.send(&Job::burst(count, 0.0), options).await?;
    }
    let redis = &celery.broker;
    let before: Value = serde_json::from_str(&redis.call::<String>(&["LINDEX", "failed", "0"]).await?)?;
    let source = redis.celery_source().with(json!({"redis": {"layout": "Celery", "queues": ["jobs", "mail"]}}));
    let wish = DeadLettering { name: Some("failed".into()), ..DeadLettering::default() };
    let lists = Reader::open(s, source).await?.broker.dead_letter_queues(&wish).await?;
    let mut list = lists.into_iter().next().context("no dead-letter queue")?;
    while list.redrive(2).await? > 0 {}

    assert_eq!((redis.depth("failed").await?, redis.depth("mail").await?, redis.depth("jobs").await?), (3, 2, 1));
    let after: Value = serde_json::from_str(&redis.call::<String>(&["LINDEX", "jobs", "0"]).await?)?;
    assert_eq!(after, before.with(json!({"properties": {"delivery_info": {"routing_key": "jobs"}}})));
    Ok(())
}
