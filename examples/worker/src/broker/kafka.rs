//! One consumer for each job that may run at once. A consumer is not polled while its job runs, so a
//! partition keeps its order, and a rebalance waits for the job instead of repeating it.

use std::collections::HashMap;
use std::env;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::select_all;
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::message::{Header, Message as _, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Message, Source};

pub struct Kafka {
    consumers: Vec<Arc<Mutex<Arc<StreamConsumer>>>>,
    dead_letters: Arc<DeadLetters>,
}

struct DeadLetters {
    producer: FutureProducer,
    /// By source topic.
    topics: HashMap<String, String>,
}

struct Received {
    /// Held until the record is settled.
    consumer: OwnedMutexGuard<Arc<StreamConsumer>>,
    record: OwnedMessage,
    dead_letters: Arc<DeadLetters>,
}

pub fn connect(topics: &[String], concurrency: u16) -> Result<Kafka> {
    let required = |name: &'static str| env::var(name).context(name);
    let optional = |name: &str, default: &str| env::var(name).unwrap_or_else(|_| default.into());
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", required("KAFKA_BOOTSTRAP_SERVERS")?).set("allow.auto.create.topics", "false");
    // A dead letter gains headers, and must still fit a topic that took the original, compressed or not.
    let producer = config.clone().set("compression.type", "lz4").set("message.max.bytes", "1000000000").create()?;
    let dead_letters =
        DeadLetters { producer, topics: serde_json::from_str(&optional("WORKERPOOL_DEAD_LETTER_QUEUES", "{}"))? };
    config
        .set("group.id", required("KAFKA_GROUP")?)
        .set("auto.offset.reset", optional("KAFKA_OFFSET_RESET", "earliest"))
        .set("max.poll.interval.ms", optional("WORKERPOOL_MAX_POLL_INTERVAL_MS", "300000"))
        .set("session.timeout.ms", optional("KAFKA_SESSION_TIMEOUT_MS", "45000"))
        .set("enable.auto.commit", "false")
        // A rebalance reaches a consumer with its next heartbeat.
        .set("heartbeat.interval.ms", "500");
    let subscribe = |_| {
        let consumer: StreamConsumer = config.create()?;
        consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(Arc::new(Mutex::new(Arc::new(consumer))))
    };
    Ok(Kafka {
        consumers: (0..concurrency).map(subscribe).collect::<Result<_>>()?,
        dead_letters: Arc::new(dead_letters),
    })
}

#[async_trait]
impl Source for Kafka {
    async fn receive(&mut self) -> Result<Option<Box<dyn Message>>> {
        let next = self.consumers.iter().map(|consumer| {
            Box::pin(async move {
                let consumer = consumer.clone().lock_owned().await;
                let record = consumer.recv().await.map(|record| record.detach());
                (consumer, record)
            })
        });
        let Ok(((consumer, record), ..)) = timeout(Duration::from_millis(200), select_all(next)).await else {
            return Ok(None);
        };
        match record {
            Ok(record) => Ok(Some(Box::new(Received { consumer, record, dead_letters: self.dead_letters.clone() }))),
            // The client recovers by itself.
            Err(error) => {
                eprintln!("{error}");
                Ok(None)
            }
        }
    }

    /// Leaves the group, so that its partitions move at once and not after the session's timeout.
    async fn close(&mut self) -> Result<()> {
        self.consumers.clear();
        Ok(())
    }
}

#[async_trait]
impl Message for Received {
    fn body(&self) -> &[u8] {
        self.record.payload().unwrap_or_default()
    }

    async fn acknowledge(&self) -> Result<()> {
        let (consumer, record, mut next) = (Arc::clone(&self.consumer), &self.record, TopicPartitionList::new());
        next.add_partition_offset(record.topic(), record.partition(), Offset::Offset(record.offset() + 1))?;
        if let Err(error) = spawn_blocking(move || consumer.commit(&next, CommitMode::Sync)).await? {
            eprintln!("the commit failed, so the job may run again: {error}");
        }
        Ok(())
    }

    /// It happens only as the worker stops, and the partition's next consumer starts from the last commit.
    async fn release(&self) -> Result<()> {
        Ok(())
    }

    async fn dead_letter(&self, reason: &str, attempts: u32) -> Result<()> {
        let record = &self.record;
        let topic =
            self.dead_letters.topics.get(record.topic()).context("WORKERPOOL_DEAD_LETTER_QUEUES lacks the topic")?;
        let mut headers = record.headers().cloned().unwrap_or_default();
        for (key, value) in [
            ("workerpool-topic", record.topic()),
            ("workerpool-partition", &record.partition().to_string()),
            ("workerpool-attempts", &attempts.to_string()),
            ("workerpool-reason", reason),
        ] {
            headers = headers.insert(Header { key, value: Some(value) });
        }
        let copy = FutureRecord { key: record.key(), payload: record.payload(), ..FutureRecord::to(topic) };
        let sent = self.dead_letters.producer.send(copy.headers(headers), Duration::from_secs(10)).await;
        sent.map_err(|(error, _)| error).context("writing a dead letter")?;
        self.acknowledge().await
    }
}
