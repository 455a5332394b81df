//! Servers that lack an API or are too old: a real broker behind a relay.

use anyhow::Result;
use serde_json::{Value, json};
use workerpool::api::Access;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::kafka::PARTITIONS;
use workerpool_e2e::servers::kafka::relay::{
    CONSUMER_GROUP_DESCRIBE, CREATE_PARTITIONS, DESCRIBE_CONFIGS, DESCRIBE_GROUPS, Edits, Relay,
};
use workerpool_e2e::servers::{Broker, Kafka};
use workerpool_e2e::wait::{seconds, wait_until};

use super::groups::Member;
use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_server_without_describe_configs_gets_its_dead_letter_topic),
        case!(a_refused_setting_does_not_stop_the_next),
        case!(an_old_server_gets_a_condition_and_no_write),
        case!(the_assignor_is_read_from_a_server_without_kip_848),
        case!(a_group_that_cannot_be_described_keeps_a_pod),
    ]
}

async fn start_relay(s: &Scenario, edits: Edits) -> Result<(Kafka, Relay)> {
    let mut kafka = s.broker::<Kafka>(&["jobs"]).await?;
    let relay = Relay::start(kafka.server, edits).await?;
    kafka.address = relay.address;
    Ok((kafka, relay))
}

async fn start_relay_without(s: &Scenario, hidden_apis: &'static [i16]) -> Result<(Kafka, Relay)> {
    start_relay(s, Edits { hidden_apis, ..Edits::default() }).await
}

fn build_pool(kafka: &Kafka, retention: Option<&str>) -> Value {
    let dead_letter = json!({"name": kafka.address_of("dead"), "retention": retention});
    pool(kafka.source(&["jobs"])).with_spec(json!({"deadLetter": dead_letter}))
}

async fn a_server_without_describe_configs_gets_its_dead_letter_topic(s: &Scenario) -> Result<()> {
    let (kafka, _relay) = start_relay_without(s, &[DESCRIBE_CONFIGS]).await?;
    let _operator = s.run_pool(&sleepers(0), &build_pool(&kafka, None)).await?;
    s.wait_for_condition("DeadLetterReady", true, "UpToTheWorker", "").await?;
    assert_eq!(kafka.partitions("dead")?, PARTITIONS);
    let retention = kafka.setting("dead", "retention.ms").await?;

    s.apply(&build_pool(&kafka, Some("30d"))).await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "DescribeConfigs").await?;
    assert_eq!(kafka.setting("dead", "retention.ms").await?, retention, "an unknown retention was overwritten");
    Ok(())
}

async fn a_refused_setting_does_not_stop_the_next(s: &Scenario) -> Result<()> {
    let (kafka, _relay) = start_relay_without(s, &[CREATE_PARTITIONS]).await?;
    kafka.declare_with("dead", 1, &[]).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&build_pool(&kafka, Some("30d"))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "Alter topic").await?;
    wait_until("the retention to be raised", async || {
        anyhow::ensure!(kafka.setting("dead", "retention.ms").await? == (30 * 86_400_000_u64).to_string());
        Ok(())
    })
    .await
}

async fn an_old_server_gets_a_condition_and_no_write(s: &Scenario) -> Result<()> {
    let (kafka, _relay) = start_relay(s, Edits { protocol_version: Some("2.0-IV1"), ..Edits::default() }).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&build_pool(&kafka, None)).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "upgrade Kafka to 2.1").await?;
    let report = Reader::open(s, kafka.source(&["jobs"])).await?.configure(Access::Enforce).await?;
    assert_eq!((report.attempts.worker, report.changes.len()), (None, 0));
    assert!(kafka.partitions("dead").is_err(), "the dead-letter topic was created");
    Ok(())
}

async fn the_assignor_is_read_from_a_server_without_kip_848(s: &Scenario) -> Result<()> {
    let (kafka, _relay) = start_relay_without(s, &[CONSUMER_GROUP_DESCRIBE]).await?;
    kafka.declare("more").await?;
    let reader = Reader::open(s, kafka.source(&["jobs", "more"])).await?;
    let wait_for_partition_count = async |count| {
        let description = format!("{count} partitions to assign");
        reader.sees(&description, |seen| seen.reading.lanes.is_some_and(|lanes| lanes.dealt == Some(count))).await
    };
    wait_for_partition_count(6).await?;
    let _member = Member::join_group(&kafka, &["jobs", "more"], &[("partition.assignment.strategy", "roundrobin")])?;
    wait_for_partition_count(12).await.map(drop)
}

/// Its offsets might expire as soon as it is empty.
async fn a_group_that_cannot_be_described_keeps_a_pod(s: &Scenario) -> Result<()> {
    let (kafka, _relay) = start_relay_without(s, &[CONSUMER_GROUP_DESCRIBE, DESCRIBE_GROUPS]).await?;
    kafka.send_to("jobs", 0, &[Job::new(0.0)]).await?;
    kafka.commit("jobs", &[1]).await?;
    let _operator = s.run_pool(&sleepers(1), &build_pool(&kafka, None)).await?;
    s.reports("/observation/ready", 0).await?;
    s.holds_replicas(1, seconds(20)).await
}
