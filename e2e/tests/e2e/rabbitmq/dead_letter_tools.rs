//! `dlq peek` and `dlq redrive` with length limits, odd messages and large ones.

use anyhow::{Context, Result};
use lapin::BasicProperties;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::{Process, output};
use workerpool_e2e::job::Job;
use workerpool_e2e::servers::rabbitmq::confirming_channel;
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::usage::Usage;

use super::{declare_queue, relay, run_pool, wait_for_depth};
use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_redrive_stops_at_the_free_capacity_in_messages),
        case!(a_redrive_stops_at_the_free_capacity_in_bytes),
        case!(an_unreadable_message_blocks_no_other_in_a_classic_queue),
        case!(an_unreadable_message_blocks_no_other_in_a_quorum_queue),
    ]
}

pub fn size_cases() -> Vec<Case> {
    vec![case!(a_peek_keeps_no_large_bodies), case!(a_redrive_over_a_slow_link_repeats_nothing).slow()]
}

/// Has the operator create the dead-letter queue, and stops it.
async fn set_up_pool(s: &Scenario, broker: &RabbitMq) -> Result<()> {
    let _operator = run_pool(s, broker, json!({"scaling": {"maxConcurrency": 0}})).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect|UpToTheWorker", "").await
}

async fn publish_bodies(broker: &RabbitMq, queue: &str, count: usize, body_bytes: usize) -> Result<()> {
    let (channel, body) = (confirming_channel(&broker.connection).await?, vec![b'x'; body_bytes]);
    for _ in 0..count {
        channel
            .basic_publish("".into(), queue.into(), Default::default(), &body, BasicProperties::default())
            .await?
            .await?;
    }
    Ok(())
}

async fn a_redrive_stops_at_the_free_capacity_in_messages(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "quorum", json!({"x-max-length": 100})).await?;
    set_up_pool(s, &broker).await?;
    let live_jobs = Job::burst(40, 0.0);
    broker.send("jobs", &live_jobs).await?;
    broker.send("jobs-dlq", &Job::burst(1000, 0.0)).await?;

    let refusal = s.dlq(&["redrive"]).await.err().context("all of them went back")?.to_string();
    assert!(refusal.contains("queue jobs is full"), "{refusal}");
    wait_for_depth(&broker, "jobs-dlq", 940).await?;
    assert_eq!(broker.depth("jobs").await?, 100);
    assert_eq!(broker.take("jobs", 1).await?[0].id, live_jobs[0].id);
    Ok(())
}

async fn a_redrive_stops_at_the_free_capacity_in_bytes(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "classic", json!({"x-max-length-bytes": 10_000})).await?;
    set_up_pool(s, &broker).await?;
    publish_bodies(&broker, "jobs-dlq", 30, 1000).await?;

    let refusal = s.dlq(&["redrive"]).await.err().context("all of them went back")?.to_string();
    assert!(refusal.contains("queue jobs is full"), "{refusal}");
    wait_for_depth(&broker, "jobs-dlq", 20).await?;
    wait_for_depth(&broker, "jobs", 10).await
}

async fn an_unreadable_message_blocks_no_other_in_a_classic_queue(s: &Scenario) -> Result<()> {
    skip_unreadable_messages(s, "classic").await
}

async fn an_unreadable_message_blocks_no_other_in_a_quorum_queue(s: &Scenario) -> Result<()> {
    skip_unreadable_messages(s, "quorum").await
}

async fn skip_unreadable_messages(s: &Scenario, queue_type: &str) -> Result<()> {
    const PUBLISH: &str = r#"
import pika, sys
channel = pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel()
channel.confirm_delivery()
for index in range(22):
    correlation_id = b"\xff\xfe" if index in (0, 8) else str(index)
    channel.basic_publish("", "jobs-dlq", b"body", pika.BasicProperties(correlation_id=correlation_id))
"#;
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", queue_type, json!({})).await?;
    set_up_pool(s, &broker).await?;
    output(s.bed.command("python").args(["-c", PUBLISH, &broker.url()])).await?;

    assert_eq!(s.dlq(&["peek", "--limit=30"]).await?["messages"].as_array().map(Vec::len), Some(20));
    wait_for_depth(&broker, "jobs-dlq", 22).await?;
    let refusal = s.dlq(&["redrive"]).await.err().context("it said nothing of the two")?.to_string();
    assert!(refusal.contains("2 of the dead letters in jobs-dlq stay there"), "{refusal}");
    wait_for_depth(&broker, "jobs-dlq", 2).await?;
    wait_for_depth(&broker, "jobs", 20).await
}

async fn a_peek_keeps_no_large_bodies(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&[]).await?;
    declare_queue(&broker, "jobs", "classic", json!({})).await?;
    set_up_pool(s, &broker).await?;
    publish_bodies(&broker, "jobs-dlq", 40, 4 << 20).await?;

    let log = s.dir.join("peek.log");
    let mut peek = Process::spawn(&mut s.dlq_command(&["peek", "--limit=40"]), &log)?;
    let mut peak_bytes = 0;
    let exit_status = loop {
        peak_bytes = peak_bytes.max(Usage::of_all([&peek]).map_or(0, |usage| usage.anonymous_bytes));
        if let Ok(status) = tokio::time::timeout(std::time::Duration::from_millis(100), peek.wait()).await {
            break status?;
        }
    };
    let printed = std::fs::read_to_string(log)?;
    assert!(exit_status.success() && printed.contains("40 of 40"), "{printed}");
    assert!((1..80 << 20).contains(&peak_bytes), "it took {peak_bytes} bytes for bodies of 160 MiB");
    Ok(())
}

async fn a_redrive_over_a_slow_link_repeats_nothing(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    set_up_pool(s, &broker).await?;
    publish_bodies(&broker, "jobs-dlq", 300, 250_000).await?;

    let relay = relay::start_amqp(s.bed, broker.amqp, 1_000_000, |_| {}).await?;
    assert_eq!(s.dlq(&["redrive", &format!("--address={}", relay.address)]).await?["redriven"], 300);
    assert_eq!((broker.depth("jobs").await?, broker.depth("jobs-dlq").await?), (300, 0));
    Ok(())
}
