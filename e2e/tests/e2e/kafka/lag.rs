//! Offsets are not records: what the lag is when the two differ.

use anyhow::{Result, anyhow, ensure};
use rdkafka::admin::AdminOptions;
use rdkafka::producer::{FutureProducer, Producer};
use serde_json::json;
use workerpool::scaling::Lanes;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{self, Job};
use workerpool_e2e::scenario::manifests;
use workerpool_e2e::servers::{Broker, Kafka, kafka};
use workerpool_e2e::wait::{DEFAULT_TIMEOUT, seconds, wait_until};

use super::source;
use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(rates_and_age_span_topics_and_leave_no_trace),
        case!(lag_starts_where_the_log_does),
        case!(transaction_markers_are_not_work),
        case!(compacted_records_are_not_work),
        case!(a_deleted_topic_harms_no_other_pool),
        case!(a_thousand_partitions_are_read_exactly).slow(),
    ]
}

async fn rates_and_age_span_topics_and_leave_no_trace(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    kafka.declare_with("more", 2, &[]).await?;
    let aged = |seconds: f64| Job { enqueued_at: job::now() - seconds, ..Job::new(0.0) };
    kafka.send_to("jobs", 4, &[aged(2000.0), aged(0.0)]).await?;
    kafka.send_to("more", 0, &[aged(9000.0), aged(5000.0), aged(0.0)]).await?;
    kafka.commit("more", &[1]).await?;

    let reader = Reader::open(s, kafka.source(&["jobs", "more"])).await?;
    let reading = reader.sees("an age", |seen| seen.reading.oldest.is_some()).await?.reading;
    assert_eq!((reading.ready, reading.arrived, reading.completed), (4, Some(5), Some(1)));
    assert_eq!(reading.lanes, Some(Lanes { usable: 2, dealt: Some(6) }));
    assert!(reading.oldest.is_some_and(|oldest| (5000.0..6000.0).contains(&oldest.age)), "{reading:?}");

    assert_eq!((kafka.committed("jobs")?, kafka.committed("more")?), (vec![None; 6], vec![Some(1), None]));
    let groups = kafka.server.admin.inner().fetch_group_list(Some(&kafka.group), DEFAULT_TIMEOUT)?;
    assert_eq!(groups.groups().iter().map(|group| group.members().len()).collect::<Vec<_>>(), [0]);
    Ok(())
}

async fn lag_starts_where_the_log_does(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&[]).await?;
    kafka.declare_with("jobs", 1, &[]).await?;
    kafka.send("jobs", &Job::burst(100, 0.0)).await?;
    kafka.server.admin.delete_records(&kafka.offsets("jobs", &[100])?, &AdminOptions::new()).await?;
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&manifests::pool(source(&kafka, json!({"offsetReset": "earliest"})))).await?;
    let _operator = s.start_operator().await?;
    s.reports("/observation/ready", 0).await?;
    s.holds_replicas(0, seconds(2)).await?;

    kafka.send("jobs", &Job::burst(3, 0.0)).await?;
    s.reports("/observation/ready", 3).await?;
    s.reaches_replicas(1).await?;
    kafka.commit("jobs", &[40]).await?;
    s.wait_for_condition("SourceReachable", true, "RecordsDeleted", "deleted before the group read them").await?;
    s.reports("/observation/ready", 3).await?;
    assert_eq!(s.replica_history(), [0, 1]);
    Ok(())
}

async fn transaction_markers_are_not_work(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&[]).await?;
    kafka.declare_with("jobs", 3, &[]).await?;
    let producer: FutureProducer = kafka::config(kafka.address).set("transactional.id", &kafka.group).create()?;
    producer.init_transactions(DEFAULT_TIMEOUT)?;
    let write = async |partitions: &[i32], commit: bool| {
        producer.begin_transaction()?;
        for partition in partitions {
            kafka::send(&producer, &kafka.address_of("jobs"), &Job::burst(1, 0.0), || Some(*partition)).await?;
        }
        anyhow::Ok(if commit {
            producer.commit_transaction(DEFAULT_TIMEOUT)
        } else {
            producer.abort_transaction(DEFAULT_TIMEOUT)
        }?)
    };
    write(&[0, 1, 2], true).await?;
    kafka.commit("jobs", &[1, 1, 1]).await?;
    write(&[0], false).await?;
    wait_until("the markers", async || {
        ensure!(kafka.unread("jobs")? == [(1, 4), (1, 2), (1, 2)]);
        Ok(())
    })
    .await?;

    s.apply(&manifests::sleepers(1)).await?;
    s.apply(&manifests::pool(kafka.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.reaches_replicas(0).await?;
    s.reports("/observation/ready", 0).await?;
    s.reports("/observation/oldestArrivedAt", ()).await?;
    s.holds_replicas(0, seconds(3)).await?;

    write(&[1], true).await?;
    s.reaches_replicas(1).await?;
    s.reports("/observation/ready", 1).await
}

async fn compacted_records_are_not_work(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&[]).await?;
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "1000"), ("min.cleanable.dirty.ratio", "0")];
    kafka.declare_with("jobs", 1, &eager).await?;
    let old = Job { enqueued_at: job::now() - 60.0, ..Job::new(0.0) };
    kafka.send("jobs", &vec![old; 50]).await?;
    // Its later timestamp closes the segment, which can then be compacted.
    kafka.send("jobs", &Job::burst(1, 0.0)).await?;
    wait_until("compaction", async || {
        ensure!(rdkafka::Message::offset(&kafka.read("jobs", 1)?[0]) == 49);
        Ok(())
    })
    .await?;
    assert_eq!(kafka.depth("jobs").await?, 51);
    Reader::open(s, kafka.source(&["jobs"])).await?.counts(2, None).await.map(drop)
}

async fn a_deleted_topic_harms_no_other_pool(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs", "doomed"]).await?;
    // The login keeps these two pools off the clients that most tests share.
    s.apply(&manifests::secret("login", json!({"password": kafka::PASSWORD}))).await?;
    let password = json!({"secretKeyRef": {"name": "login", "key": "password"}});
    let open = async |topic| {
        let changes = json!({
            "topics": [kafka.address_of(topic)],
            "bootstrapServers": [kafka.server.sasl.to_string()],
            "sasl": {"mechanism": "PLAIN", "username": kafka::USER, "passwordFrom": password},
        });
        let reader = Reader::open(s, source(&kafka, changes)).await?;
        reader.counts(0, None).await?;
        anyhow::Ok(reader)
    };
    let (kept, doomed) = (open("jobs").await?, open("doomed").await?);
    let deleted = kafka.server.admin.delete_topics(&[&kafka.address_of("doomed")], &AdminOptions::new()).await?;
    deleted[0].as_ref().map_err(|error| anyhow!("{error:?}"))?;
    wait_until("the topic to be missed", async || {
        let seen = kept.read().await;
        assert!(seen.is_ok(), "{seen:?}");
        ensure!(doomed.read().await.is_err_and(|error| error.message.contains("does not exist")));
        Ok(())
    })
    .await
}

async fn a_thousand_partitions_are_read_exactly(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&[]).await?;
    kafka.declare_with("jobs", 1000, &[]).await?;
    kafka.send("jobs", &Job::burst(3000, 0.0)).await?;
    let reader = Reader::open(s, kafka.source(&["jobs"])).await?;
    let reading = reader.sees("an age", |seen| seen.reading.oldest.is_some()).await?.reading;
    assert_eq!((reading.ready, reading.lanes), (3000, Some(Lanes { usable: 1000, dealt: Some(1000) })));
    Ok(())
}
