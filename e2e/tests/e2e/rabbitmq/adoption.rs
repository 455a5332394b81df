//! A default pool leaves a healthy application as it is.

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use lapin::BasicProperties;
use lapin::options::BasicRejectOptions;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::rabbitmq::confirming_channel;
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};

use super::{declare_queue, list_policy_names, reject_next, run_pool, start_consumer, wait_for_depth};
use crate::harness::{Case, case};
use crate::policies::is_under;

const MAX_ATTEMPTS: &str = "WORKERPOOL_MAX_ATTEMPTS";

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_retry_loop_keeps_working_and_is_no_dead_letter_queue),
        case!(a_queue_that_expires_messages_is_no_dead_letter_queue),
        case!(the_servers_delivery_limit_is_adopted_and_told_to_workers),
        case!(intended_discards_are_no_dead_letters),
        case!(messages_with_their_own_expiration_are_no_dead_letters),
        case!(a_stored_route_is_migrated_with_its_limit_and_dead_letters),
        case!(a_stated_limit_does_not_depend_on_a_missing_queue),
        case!(a_catch_all_policy_does_not_reach_the_dead_letter_queue),
        case!(user_keys_stay_whatever_the_policys_keys_or_pattern),
        case!(a_consumer_timeout_is_written_only_once_the_servers_is_known),
        case!(a_queue_with_its_own_route_gets_no_policy),
        case!(workers_get_no_attempt_limit_before_the_route_exists),
        case!(a_single_active_consumer_queue_gets_one_pod),
        case!(dead_letters_that_are_consumed_at_once_are_counted),
    ]
}

fn route_to(queue: &str) -> Value {
    json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
}

async fn a_retry_loop_keeps_working_and_is_no_dead_letter_queue(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "quorum", route_to("retry")).await?;
    declare_queue(&broker, "retry", "classic", route_to("jobs").with(json!({"x-message-ttl": 200}))).await?;
    let spec = json!({"worker": {"framework": "Generic"}, "deadLetter": {"maxAttempts": 3}});
    let _operator = run_pool(s, &broker, spec).await?;
    s.wait_for_condition("DeadLetterReady", false, "NotInEffect", "retry loop").await?;
    assert_eq!(list_policy_names(&broker).await?, [""; 0]);
    assert_eq!(s.worker_env().await?[MAX_ATTEMPTS], Value::Null);

    broker.send("jobs", &[Job::poison()]).await?;
    for _ in 0..5 {
        reject_next(&broker, "jobs").await?;
    }
    wait_for_depth(&broker, "jobs", 1).await?;
    assert_eq!(s.status().await?["observation"]["deadLetters"], Value::Null);
    Ok(())
}

async fn a_queue_that_expires_messages_is_no_dead_letter_queue(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "quorum", route_to("failed")).await?;
    declare_queue(&broker, "failed", "classic", json!({"x-message-ttl": 60_000})).await?;
    let spec = json!({"worker": {"framework": "Generic"}, "deadLetter": {"maxAttempts": 3}});
    let _operator = run_pool(s, &broker, spec).await?;
    assert_eq!(s.worker_env().await?[MAX_ATTEMPTS], "3");
    s.wait_for_condition("DeadLetterReady", false, "NotInEffect", "discards them by its message-ttl").await
}

async fn the_servers_delivery_limit_is_adopted_and_told_to_workers(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let _operator = run_pool(s, &broker, json!({"worker": {"framework": "Generic"}})).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    let expected = if broker.server.version.starts_with('3') { Value::Null } else { json!("21") };
    assert_eq!(s.worker_env().await?[MAX_ATTEMPTS], expected);
    s.holds_revision(2).await?;

    broker.send("jobs", &Job::burst(1, 0.0)).await?;
    let (_channel, mut consumer) = start_consumer(&broker, "jobs").await?;
    for delivery_number in 1..=8 {
        let delivery = tokio::time::timeout(seconds(30), consumer.next()).await;
        let delivery = delivery.ok().flatten().with_context(|| format!("delivery {delivery_number} never came"))??;
        delivery.reject(BasicRejectOptions { requeue: true }).await?;
    }
    assert_eq!(broker.depth("jobs-dlq").await?, 0);
    Ok(())
}

async fn intended_discards_are_no_dead_letters(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    let queues = [
        ("short-classic", "classic", json!({"x-max-length": 10})),
        ("short-quorum", "quorum", json!({"x-max-length": 10})),
        ("brief-classic", "classic", json!({"x-message-ttl": 4000})),
        ("brief-quorum", "quorum", json!({"x-message-ttl": 4000})),
    ];
    for (queue, queue_type, arguments) in &queues {
        declare_queue(&broker, queue, queue_type, arguments.clone()).await?;
    }
    let names = queues.map(|(queue, ..)| queue);
    let pool = pool(broker.source(&names)).with_spec(json!({"scaling": {"maxConcurrency": 0}}));
    let _operator = s.run_pool(&sleepers(0), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "UpToTheWorker", "").await?;
    for queue in names {
        broker.send(queue, &Job::burst(50, 0.0)).await?;
        reject_next(&broker, queue).await?;
    }
    for queue in names {
        wait_for_depth(&broker, queue, if queue.starts_with("short") { 9 } else { 0 }).await?;
    }
    s.reports("/observation/deadLetters", 4).await?;
    for queue in names {
        assert_eq!(broker.depth(&format!("{queue}-dlq")).await?, 1, "{queue}");
    }

    // A dead letter that is sent back, and then expires, is not lost.
    s.dlq(&["redrive", "--from=brief-classic-dlq"]).await?;
    wait_for_depth(&broker, "brief-classic", 0).await?;
    wait_for_depth(&broker, "brief-classic-dlq", 1).await
}

async fn messages_with_their_own_expiration_are_no_dead_letters(s: &Scenario) -> Result<()> {
    let (broker, queues) = (s.broker::<RabbitMq>(&[]).await?, ["classic", "quorum"]);
    for queue in queues {
        declare_queue(&broker, queue, queue, json!({})).await?;
    }
    let pool = pool(broker.source(&queues)).with_spec(json!({"scaling": {"maxConcurrency": 0}}));
    let _operator = s.run_pool(&sleepers(0), &pool).await?;
    let channel = confirming_channel(&broker.connection).await?;
    for queue in queues {
        // More than at-least-once dead-lettering has on their way at a time.
        for _ in 0..100 {
            let properties = BasicProperties::default().with_expiration("500".into());
            channel.basic_publish("".into(), queue.into(), Default::default(), b"", properties).await?.await?;
        }
        wait_for_depth(&broker, queue, 0).await?;
        broker.send(queue, &[Job::poison()]).await?;
        reject_next(&broker, queue).await?;
        wait_for_depth(&broker, &format!("{queue}-dlq"), 1).await?;
    }
    is_under(&broker, "quorum", json!({"dead-letter-strategy": "at-least-once"})).await?;
    wait_for_depth(&broker, "workerpool-discarded", 0).await?;
    s.reports("/observation/deadLetters", 2).await
}

async fn a_stored_route_is_migrated_with_its_limit_and_dead_letters(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs", "jobs-dlq"]).await?;
    let stored = json!({
        "dead-letter-exchange": "", "dead-letter-routing-key": "jobs-dlq", "delivery-limit": 4,
        "dead-letter-strategy": "at-least-once", "overflow": "reject-publish",
    });
    broker.set_policy("workerpool-jobs", "^jobs$", 1, stored.clone()).await?;
    broker.send("jobs-dlq", &Job::burst(2, 0.0)).await?;
    let _operator = run_pool(s, &broker, json!({"worker": {"framework": "Generic"}})).await?;
    is_under(&broker, "jobs", stored.with(json!({"dead-letter-exchange": "unexpired.jobs-dlq"}))).await?;
    assert_eq!(s.worker_env().await?[MAX_ATTEMPTS], "5");
    broker.send("jobs", &[Job::poison()]).await?;
    reject_next(&broker, "jobs").await?;
    s.reports("/observation/deadLetters", 3).await
}

async fn a_stated_limit_does_not_depend_on_a_missing_queue(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    let spec = json!({"worker": {"framework": "Generic"}, "deadLetter": {"maxAttempts": 3}});
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs", "later"])).with_spec(spec)).await?;
    let _operator = s.start_operator().await?;
    s.has_setting(MAX_ATTEMPTS, "Injected", "3").await?;
    broker.declare("jobs").await?;
    s.has_setting("delivery limit of jobs", "Enforced", "3 deliveries").await?;
    s.holds_revision(2).await
}

async fn a_catch_all_policy_does_not_reach_the_dead_letter_queue(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let discarding = json!({"message-ttl": 3000, "max-length": 2, "delivery-limit": 5});
    broker.set_policy("all", ".*", 0, discarding.clone()).await?;
    let _operator = run_pool(s, &broker, json!({"scaling": {"maxConcurrency": 0}})).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    is_under(&broker, "jobs", discarding).await?;

    broker.send("jobs-dlq", &Job::burst(4, 0.0)).await?;
    assert_holds_for(seconds(8), "the dead letters to stay", async || {
        ensure!(broker.depth("jobs-dlq").await? == 4);
        Ok(())
    })
    .await?;
    assert_eq!(s.dlq(&["redrive", "--limit=1"]).await?["redriven"], 1);
    Ok(())
}

async fn user_keys_stay_whatever_the_policys_keys_or_pattern(s: &Scenario) -> Result<()> {
    let queues = ["versioned", "a.b", "located"];
    let broker = s.broker::<RabbitMq>(&queues).await?;
    let user_keys = json!({"max-length": 1000, "message-ttl": 60_000});
    broker.set_policy("versioned", "^versioned$", 0, user_keys.clone().with(json!({"queue-version": 2}))).await?;
    broker.set_policy("quoted", r"^\Qa.b\E$", 0, user_keys.clone()).await?;
    broker.set_policy("quoted-upper-case", r"^\QA.B\E$", 5, json!({"max-length": 1})).await?;
    // RabbitMQ skips this one for a quorum queue, so its limit must not come into effect through a copy.
    broker
        .set_policy("located", "^located$", 0, json!({"queue-master-locator": "client-local", "max-length": 1}))
        .await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&queues))).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;

    for _ in 0..2 {
        for queue in queues {
            let mut expected = if queue == "located" { json!({"max-length": null}) } else { user_keys.clone() };
            expected["dead-letter-routing-key"] = json!(format!("{queue}-dlq"));
            is_under(&broker, queue, expected).await?;
        }
        // Several passes, and one interval of the statistics.
        tokio::time::sleep(seconds(8)).await;
    }
    Ok(())
}

async fn a_consumer_timeout_is_written_only_once_the_servers_is_known(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let _operator = run_pool(s, &broker, json!({"worker": {"timeout": "30m"}})).await?;
    let policy = broker.server.get(&["policies", &broker.vhost, "workerpool-jobs"]).await?;
    assert_eq!(policy["definition"]["consumer-timeout"], Value::Null);
    s.wait_for_condition("SettingsEnforced", true, "PartlyUnsupported", "once a worker connects").await?;

    let _consumer = start_consumer(&broker, "jobs").await?;
    is_under(&broker, "jobs", json!({"consumer-timeout": 33 * 60_000})).await
}

async fn a_queue_with_its_own_route_gets_no_policy(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs", "failed"]).await?;
    let route = json!({"dead-letter-exchange": "", "dead-letter-routing-key": "failed"});
    broker.set_policy("user", "^jobs$", 0, route).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "dead letters go to failed").await?;
    assert_eq!(list_policy_names(&broker).await?, ["user"]);
    Ok(())
}

async fn workers_get_no_attempt_limit_before_the_route_exists(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "classic", json!({})).await?;
    broker.set_policy("user", "^jobs$", 0, json!({"consumer-timeout": 1000})).await?;
    let only_jobs = json!({"configure": "^jobs$", "write": ".*", "read": ".*"});
    broker.server.put(&["permissions", &broker.vhost, &broker.user], only_jobs).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"])).with_spec(json!({"worker": {"framework": "Generic"}}))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "jobs-dlq").await?;
    s.has_setting("WORKERPOOL_PREFETCH", "Injected", "1").await?;
    assert_eq!(s.worker_env().await?[MAX_ATTEMPTS], Value::Null);
    // The refusal keeps no other setting from being written.
    is_under(&broker, "jobs", json!({"consumer-timeout": 88_000, "dead-letter-exchange": null})).await?;

    broker.grant_login().await?;
    s.has_setting(MAX_ATTEMPTS, "Injected", "5").await
}

async fn a_single_active_consumer_queue_gets_one_pod(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "quorum", json!({"x-single-active-consumer": true})).await?;
    broker.send("jobs", &Job::burst(40, 0.0)).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    s.reports("/observation/ready", 40).await?;
    s.reaches_replicas(1).await?;
    s.holds_replicas(1, seconds(3)).await?;
    assert_eq!(s.replica_history(), [0, 1]);
    Ok(())
}

async fn dead_letters_that_are_consumed_at_once_are_counted(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "classic", json!({})).await?;
    let operator = run_pool(s, &broker, json!({})).await?;
    let (_channel, mut consumer) = start_consumer(&broker, "jobs-dlq").await?;
    wait_until("the statistics of the dead-letter queue", async || {
        broker.describe("jobs-dlq").await?["messages"].as_u64().context("there are none")
    })
    .await?;
    s.holds_replicas(0, seconds(5)).await?;

    broker.send("jobs", &Job::burst(3, 0.0)).await?;
    for _ in 0..3 {
        reject_next(&broker, "jobs").await?;
        consumer.next().await.context("the consumer has ended")??.ack(Default::default()).await?;
    }
    s.exports(&operator, "workerpool_new_dead_letters_total", 3.0).await
}
