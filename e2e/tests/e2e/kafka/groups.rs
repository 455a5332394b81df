//! The group's assignor and protocol, on real consumers. The pods consume nothing, so the lag stays.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use serde_json::json;
use tokio::task::JoinSet;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::kafka::{self, Server};
use workerpool_e2e::servers::{Broker, Kafka};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_range_assignor_limits_pods_to_the_widest_topic),
        case!(the_sticky_assignor_allows_a_pod_for_each_partition),
        case!(the_kip_848_uniform_assignor_allows_a_pod_for_each_partition),
        case!(the_kip_848_range_assignor_limits_pods_to_the_widest_topic),
        case!(a_kip_848_group_keeps_a_pod_until_its_commits_are_recent),
        case!(a_kip_848_group_outlives_its_offsets_retention).slow(),
    ]
}

const TOPICS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const KIP_848: (&str, &str) = ("group.protocol", "consumer");

/// A consumer that stays in the group until it is dropped, and commits only on request.
pub struct Member {
    consumer: Arc<StreamConsumer>,
    poll_task: JoinSet<()>,
}

impl Member {
    pub fn join_group(kafka: &Kafka, queues: &[&str], settings: &[(&str, &str)]) -> Result<Self> {
        let mut config = kafka::config(kafka.server.plaintext);
        config.set("group.id", &kafka.group).set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        config.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let consumer: Arc<StreamConsumer> = Arc::new(config.create()?);
        let topics: Vec<_> = queues.iter().map(|queue| kafka.address_of(queue)).collect();
        consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        let (polled, mut poll_task) = (consumer.clone(), JoinSet::new());
        poll_task.spawn(async move {
            loop {
                drop(polled.recv().await);
            }
        });
        Ok(Self { consumer, poll_task })
    }

    async fn commit_offset(&self, kafka: &Kafka, offset: i64) -> Result<()> {
        wait_until("a member's commit", async || {
            ensure!(self.consumer.assignment()?.count() > 0, "it has no partition yet");
            Ok(self.consumer.commit(&kafka.offsets("jobs", &[offset])?, CommitMode::Sync)?)
        })
        .await
    }

    async fn leave_group(mut self) {
        self.poll_task.shutdown().await;
    }
}

/// Six topics of one partition, and six consumers: the pool must run as many pods as the assignor keeps busy.
async fn assert_pod_limit(s: &Scenario, settings: &[(&str, &str)], expected_count: usize) -> Result<()> {
    let kafka = s.broker::<Kafka>(&[]).await?;
    for topic in TOPICS {
        kafka.declare_with(topic, 1, &[]).await?;
        kafka.send(topic, &Job::burst(20, 0.0)).await?;
    }
    let members: Vec<_> =
        TOPICS.iter().map(|_| Member::join_group(&kafka, &TOPICS, settings)).collect::<Result<_>>()?;
    wait_until(&format!("{expected_count} consumers to share every partition"), async || {
        let assignments = members.iter().map(|member| Ok(member.consumer.assignment()?.count()));
        let counts: Vec<_> = assignments.collect::<Result<_>>()?;
        let busy_count = counts.iter().filter(|count| **count > 0).count();
        ensure!((counts.iter().sum(), busy_count) == (TOPICS.len(), expected_count), "they have {counts:?}");
        Ok(())
    })
    .await?;

    let _operator = s.run_pool(&sleepers(0), &pool(kafka.source(&TOPICS))).await?;
    s.reports("/observation/ready", 120).await?;
    s.reaches_replicas(expected_count.try_into()?).await?;
    s.holds_replicas(expected_count.try_into()?, seconds(5)).await
}

async fn the_range_assignor_limits_pods_to_the_widest_topic(s: &Scenario) -> Result<()> {
    assert_pod_limit(s, &[("partition.assignment.strategy", "range")], 1).await
}

async fn the_sticky_assignor_allows_a_pod_for_each_partition(s: &Scenario) -> Result<()> {
    assert_pod_limit(s, &[("partition.assignment.strategy", "cooperative-sticky")], 6).await
}

async fn the_kip_848_uniform_assignor_allows_a_pod_for_each_partition(s: &Scenario) -> Result<()> {
    assert_pod_limit(s, &[KIP_848], 6).await
}

async fn the_kip_848_range_assignor_limits_pods_to_the_widest_topic(s: &Scenario) -> Result<()> {
    assert_pod_limit(s, &[KIP_848, ("group.remote.assignor", "range")], 1).await
}

/// A topic with one record, and a KIP-848 member that has committed it.
async fn start_kip_848_group(kafka: &Kafka) -> Result<Member> {
    kafka.declare_with("jobs", 1, &[]).await?;
    kafka.send("jobs", &Job::burst(1, 0.0)).await?;
    let member = Member::join_group(kafka, &["jobs"], &[KIP_848])?;
    member.commit_offset(kafka, 1).await?;
    Ok(member)
}

async fn consume_second_record(s: &Scenario, kafka: &Kafka, member: &Member) -> Result<()> {
    kafka.send("jobs", &Job::burst(1, 0.0)).await?;
    s.reports("/observation/ready", 1).await?;
    member.commit_offset(kafka, 2).await
}

async fn a_kip_848_group_keeps_a_pod_until_its_commits_are_recent(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&[]).await?;
    let member = start_kip_848_group(&kafka).await?;
    let _operator = s.run_pool(&sleepers(1), &pool(kafka.source(&["jobs"]))).await?;
    s.reports("/observation/ready", 0).await?;
    s.holds_replicas(1, seconds(20)).await?;

    consume_second_record(s, &kafka, &member).await?;
    s.reaches_replicas(0).await
}

async fn a_kip_848_group_outlives_its_offsets_retention(s: &Scenario) -> Result<()> {
    let settings = "offsets.retention.minutes=1\noffsets.retention.check.interval.ms=1000";
    let server = Box::leak(Box::new(Server::start(s.bed, "kafka-kip-848-expiry", settings).await?));
    let kafka = Kafka::on(server, &s.namespace)?;
    let mut member = Some(start_kip_848_group(&kafka).await?);
    let pool = pool(kafka.source(&["jobs"])).with_spec(json!({"deadLetter": {"enabled": false}}));
    let _operator = s.run_pool(&sleepers(1), &pool).await?;
    consume_second_record(s, &kafka, member.as_ref().context("no member")?).await?;

    assert_holds_for(seconds(90), "the offset to stay", async || {
        // The member stands in for the pod.
        match (s.replica_history().last(), member.take()) {
            (Some(0), Some(stopped)) => stopped.leave_group().await,
            (Some(0), None) => {}
            (_, Some(running)) => member = Some(running),
            (_, None) => member = Some(Member::join_group(&kafka, &["jobs"], &[KIP_848])?),
        }
        ensure!(kafka.committed("jobs")? == [Some(2)], "it has expired");
        Ok(())
    })
    .await
}
