//! Apache Kafka. A share is a prefix of topic names, and a consumer group.

pub mod cluster;
pub mod relay;
mod server;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;
use rdkafka::admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};
pub use server::{LIMITED_USER, PASSWORD, Server, USER, config};

use super::Broker;
use crate::Bed;
use crate::job::Job;
use crate::wait::{DEFAULT_TIMEOUT, wait_until};

/// Of a topic made by [`Broker::declare`].
pub const PARTITIONS: i32 = 6;

pub struct Kafka {
    pub server: &'static Server,
    pub group: String,
    /// Where pools and workers are sent: the server, or a proxy in front of it.
    pub address: SocketAddr,
    /// Reads and commits for the group, without joining it.
    consumer: BaseConsumer,
    sent: AtomicI32,
}

impl Broker for Kafka {
    const NAME: &str = "kafka";

    async fn open(bed: &'static Bed, share: &str) -> Result<Self> {
        Self::on(Server::shared(bed).await?, share)
    }

    async fn declare(&self, queue: &str) -> Result<()> {
        self.declare_with(queue, PARTITIONS, &[]).await
    }

    /// The partitions take turns.
    async fn send(&self, queue: &str, jobs: &[Job]) -> Result<()> {
        let count = self.partitions(queue)?;
        let next = || Some(self.sent.fetch_add(1, Relaxed) % count);
        send(&self.server.producer, &self.address_of(queue), jobs, next).await
    }

    async fn depth(&self, queue: &str) -> Result<u64> {
        Ok(self.unread(queue)?.iter().map(|(from, end)| end.abs_diff(*from)).sum())
    }

    fn credentials(&self) -> Value {
        json!({"KAFKA_BOOTSTRAP_SERVERS": self.address.to_string(), "KAFKA_GROUP": self.group})
    }

    fn source(&self, queues: &[&str]) -> Value {
        json!({"kafka": {
            "bootstrapServers": [self.address.to_string()],
            "group": self.group,
            "topics": queues.iter().map(|queue| self.address_of(queue)).collect::<Vec<_>>(),
            "offsetReset": "Earliest",
        }})
    }

    /// `<queue>-dlq` stands for the default dead-letter topic, as it does on the other brokers.
    fn address_of(&self, queue: &str) -> String {
        let group = &self.group;
        match queue.strip_suffix("-dlq") {
            Some(source_queue) => format!("{group}.{source_queue}-{group}-dlq"),
            None => format!("{group}.{queue}"),
        }
    }
}

impl Kafka {
    pub fn on(server: &'static Server, share: &str) -> Result<Self> {
        let mut config = config(server.plaintext);
        config.set("group.id", share).set("enable.auto.commit", "false").set("fetch.wait.max.ms", "20");
        let consumer = config.create()?;
        Ok(Self { server, group: share.into(), address: server.plaintext, consumer, sent: AtomicI32::new(0) })
    }

    pub async fn declare_with(&self, queue: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        self.create_topic(&self.address_of(queue), partitions, 1, settings).await?;
        wait_until("the topic's leaders", async || self.unread(queue).map(drop)).await
    }

    pub async fn create_topic(
        &self,
        name: &str,
        partitions: i32,
        replicas: i32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let topic =
            NewTopic { config: settings.into(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(replicas)) };
        let options = AdminOptions::new().operation_timeout(Some(DEFAULT_TIMEOUT / 4));
        let created = self.server.admin.create_topics([&topic], &options).await?.remove(0);
        created.map(drop).map_err(|(name, code)| anyhow!("creating {name}: {code}"))
    }

    /// It fails if the topic does not exist.
    pub fn partitions(&self, queue: &str) -> Result<i32> {
        let metadata = self.consumer.fetch_metadata(Some(&self.address_of(queue)), DEFAULT_TIMEOUT)?;
        let count = metadata.topics().first().map_or(0, |topic| topic.partitions().len());
        ensure!(count > 0, "there is no topic {queue}");
        Ok(count.try_into()?)
    }

    pub async fn setting(&self, queue: &str, name: &str) -> Result<String> {
        let topic = self.address_of(queue);
        let described =
            self.server.admin.describe_configs([&ResourceSpecifier::Topic(&topic)], &AdminOptions::new()).await;
        described?.remove(0)?.get(name).and_then(|entry| entry.value.clone()).context("no such setting")
    }

    pub async fn send_to(&self, queue: &str, partition: i32, jobs: &[Job]) -> Result<()> {
        send(&self.server.producer, &self.address_of(queue), jobs, || Some(partition)).await
    }

    /// The offsets of partitions 0, 1 and so on.
    pub fn offsets(&self, queue: &str, offsets: &[i64]) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            list.add_partition_offset(&self.address_of(queue), partition, Offset::Offset(*offset))?;
        }
        Ok(list)
    }

    /// Sets the group's offsets, which works only while it has no members.
    pub async fn commit(&self, queue: &str, offsets: &[i64]) -> Result<()> {
        let offsets = self.offsets(queue, offsets)?;
        wait_until("a commit", async || Ok(self.consumer.commit(&offsets, CommitMode::Sync)?)).await
    }

    /// The group's offset in each partition.
    pub fn committed(&self, queue: &str) -> Result<Vec<Option<i64>>> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.address_of(queue), 0, self.partitions(queue)? - 1);
        let found = self.consumer.committed_offsets(list, DEFAULT_TIMEOUT)?;
        Ok(found.elements().iter().map(|one| one.offset().to_raw().filter(|offset| *offset >= 0)).collect())
    }

    /// For each partition, where the group would go on and where the log ends.
    pub fn unread(&self, queue: &str) -> Result<Vec<(i64, i64)>> {
        let unread = |(partition, committed): (i32, Option<i64>)| {
            let (start, end) = self.consumer.fetch_watermarks(&self.address_of(queue), partition, DEFAULT_TIMEOUT)?;
            Ok((committed.unwrap_or(0).max(start), end))
        };
        (0..).zip(self.committed(queue)?).map(unread).collect()
    }

    /// The next `count` records for the group. Nothing is committed.
    pub fn read(&self, queue: &str, count: usize) -> Result<Vec<OwnedMessage>> {
        let positions: Vec<_> = self.unread(queue)?.iter().map(|(from, _)| *from).collect();
        self.consumer.assign(&self.offsets(queue, &positions)?)?;
        let next = |_| Ok(self.consumer.poll(DEFAULT_TIMEOUT).context("no record came")??.detach());
        let records = (0..count).map(next).collect();
        self.consumer.unassign()?;
        records
    }
}

/// Each record has its job's id as its key, and its job's time as its timestamp.
pub async fn send(
    producer: &FutureProducer,
    topic: &str,
    jobs: &[Job],
    partition: impl Fn() -> Option<i32>,
) -> Result<()> {
    let send = async |job: &Job| {
        let body = serde_json::to_string(job)?;
        let record = FutureRecord::to(topic).key(&job.id).payload(&body).timestamp((job.enqueued_at * 1000.0) as i64);
        let sent = producer.send(FutureRecord { partition: partition(), ..record }, DEFAULT_TIMEOUT).await;
        sent.map_err(|(error, _)| anyhow!("{topic} refused a job: {error}"))
    };
    try_join_all(jobs.iter().map(send)).await.map(drop)
}
