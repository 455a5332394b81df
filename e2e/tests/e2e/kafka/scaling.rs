//! The operator on a consumer group.

use anyhow::{Result, ensure};
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{self, Job, Step};
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::scenario::{DEPLOYMENT, POOL};
use workerpool_e2e::servers::kafka::Server;
use workerpool_e2e::servers::{Broker, Kafka};
use workerpool_e2e::wait::{seconds, wait_until, within};

use super::source;
use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(real_workers_go_from_zero_to_many_and_back),
        case!(a_group_that_starts_from_latest_runs_one_pod_until_it_commits),
        case!(a_stuck_partition_is_named_and_gets_one_pod),
        case!(replicas_suit_the_partitions),
        case!(a_sleeping_group_outlives_its_offsets_retention).slow(),
    ]
}

async fn real_workers_go_from_zero_to_many_and_back(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    s.apply(&s.workers(&kafka, &["jobs"])).await?;
    let worker = json!({"timeout": "2m", "concurrency": 2, "framework": "Generic"});
    s.apply(&manifests::pool(kafka.source(&["jobs"])).with_spec(json!({"worker": worker}))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect|PartlyUnsupported", "").await?;
    // Five attempts of 2 minutes, 15 s of backoff between them, and a tenth.
    let deployment = s.get(DEPLOYMENT, NAME).await?;
    let env = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().cloned().unwrap_or_default();
    assert!(env.contains(&json!({"name": "WORKERPOOL_MAX_POLL_INTERVAL_MS", "value": "677000"})), "{env:?}");

    let jobs = Job::burst(60, 1.0);
    kafka.send("jobs", &jobs).await?;
    let ledger = s.completes(&jobs).await?;
    s.reaches_replicas(0).await?;
    assert_eq!(s.replica_history().iter().max(), Some(&3), "6 partitions, 2 consumers a pod");
    assert!(ledger.pods().len() > 1 && ledger.peak_concurrency() <= 6);
    assert_eq!(s.ledger()?.count(Step::Done), jobs.len(), "no rebalance repeats a job");
    assert_eq!(kafka.depth("jobs").await?, 0);
    Ok(())
}

async fn a_group_that_starts_from_latest_runs_one_pod_until_it_commits(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    kafka.send("jobs", &Job::burst(120, 0.0)).await?;
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&manifests::pool(source(&kafka, json!({"offsetReset": null})))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", true, "NoCommittedOffset", "has no offset").await?;
    s.reaches_replicas(1).await?;
    s.holds_replicas(1, seconds(10)).await?;

    kafka.commit("jobs", &[20; 6]).await?;
    s.reaches_replicas(0).await?;
    assert_eq!(s.replica_history(), [0, 1, 0]);
    Ok(())
}

async fn a_stuck_partition_is_named_and_gets_one_pod(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    let old = Job { enqueued_at: job::now() - 300.0, ..Job::new(0.0) };
    kafka.send_to("jobs", 3, &vec![old; 500]).await?;
    kafka.commit("jobs", &[0; 6]).await?;
    s.apply(&manifests::sleepers(0)).await?;
    let hurried = json!({"scaling": {"maxWait": "15s"}, "worker": {"timeout": "1s"}});
    s.apply(&manifests::pool(kafka.source(&["jobs"])).with_spec(hurried)).await?;
    let _operator = s.start_operator().await?;

    s.wait_for_condition(
        "KeepingUp",
        false,
        "PartitionStuck",
        &format!("partition {}-3 has not moved", kafka.address_of("jobs")),
    )
    .await?;
    assert_eq!(s.replica_history(), [0, 1]);
    // The age alert compares this with maxWait.
    s.reports("/observation/ageQuality", "Measured").await?;
    let arrived: k8s_openapi::jiff::Timestamp =
        serde_json::from_value(s.status().await?["observation"]["oldestArrivedAt"].take())?;
    assert!(job::now() - arrived.as_second() as f64 >= 300.0, "{arrived}");
    Ok(())
}

async fn replicas_suit_the_partitions(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    kafka.send("jobs", &Job::burst(18, 0.0)).await?;
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&manifests::pool(kafka.source(&["jobs"])).with_spec(json!({"scaling": {"maxConcurrency": 40}}))).await?;
    let _operator = s.start_operator().await?;
    // 18 records ask for 4 pods, and 102 for 21.
    s.reaches_replicas(6).await?;
    kafka.send("jobs", &Job::burst(84, 0.0)).await?;
    s.reports("/observation/ready", 102).await?;
    s.holds_replicas(6, seconds(2)).await?;

    s.patch(POOL, NAME, json!({"spec": {"worker": {"concurrency": 2}}})).await?;
    s.reaches_replicas(3).await?;
    s.holds_replicas(3, seconds(2)).await?;
    assert_eq!(s.replica_history(), [0, 6, 3]);
    Ok(())
}

async fn a_sleeping_group_outlives_its_offsets_retention(s: &Scenario) -> Result<()> {
    let forgetful = "offsets.retention.minutes=1\noffsets.retention.check.interval.ms=1000";
    let server = Box::leak(Box::new(Server::start(s.bed, "kafka-forgetful", forgetful).await?));
    let kafka = Kafka::on(server, &s.namespace)?;
    kafka.declare_with("jobs", 1, &[]).await?;
    s.apply(&manifests::secret("broker", kafka.credentials().with(json!({"KAFKA_OFFSET_RESET": "latest"})))).await?;
    s.apply(&s.workers(&kafka, &["jobs"])).await?;
    s.apply(&manifests::pool(source(&kafka, json!({"offsetReset": "Latest"})))).await?;
    let _operator = s.start_operator().await?;
    wait_until("a first commit", async || {
        kafka.send("jobs", &Job::burst(1, 0.0)).await?;
        ensure!(s.ledger()?.count(Step::Done) > 0);
        Ok(())
    })
    .await?;

    within(seconds(300), "the pool to sleep and wake for over twice the retention", async || {
        let changes = s.history.changes(NAME);
        let slept = changes.iter().skip(1).find(|change| change.replicas == 0);
        ensure!(slept.is_some_and(|slept| slept.at.elapsed() > seconds(150)));
        Ok(())
    })
    .await?;
    let jobs = Job::burst(3, 0.0);
    kafka.send("jobs", &jobs).await?;
    s.completes(&jobs).await?;

    // A pool that may run nothing cannot keep them, and says so before and after.
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"maxConcurrency": 0}}})).await?;
    s.wait_for_condition("SourceReachable", true, "OffsetsMayExpire", "may expire after 1m").await?;
    kafka.send("jobs", &Job::burst(3, 0.0)).await?;
    wait_until("the offset to expire", async || {
        ensure!(kafka.committed("jobs")? == [None]);
        Ok(())
    })
    .await?;
    s.wait_for_condition("SourceReachable", true, "OffsetsLost", "has expired").await?;
    s.reports("/observation/ready", 3).await
}
