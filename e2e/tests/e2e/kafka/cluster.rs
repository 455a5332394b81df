//! Two brokers, through a graceful restart and a replacement.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::servers::kafka::cluster::{OFFSETS_PARTITION_COUNT, TwoBrokerCluster};
use workerpool_e2e::servers::{Broker, Kafka};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(pools_follow_their_coordinators_through_restart_and_replacement).slow()]
}

async fn pools_follow_their_coordinators_through_restart_and_replacement(s: &Scenario) -> Result<()> {
    let mut cluster = TwoBrokerCluster::start(s.bed, "kafka-two-brokers").await?;
    let kafka = Kafka::on(cluster.first, &s.namespace)?;
    kafka.create_topic(&kafka.address_of("jobs"), 2, 2, &[]).await?;
    cluster.wait_for_preferred_leaders().await?;
    // The only bootstrap server is the broker that goes away.
    let source = super::source(&kafka, json!({"bootstrapServers": [cluster.second_address()]}));
    let names: Vec<_> = (0..OFFSETS_PARTITION_COUNT).map(|index| format!("group-{index}")).collect();
    for name in &names {
        apply_pool(s, name, &source).await?;
    }
    let _operator = s.start_operator().await?;
    let mut expected_lag = 0;
    let mut publish_and_wait_for_lag = async |stage: &str| {
        kafka.send_to("jobs", expected_lag % 2, &[Job::new(0.0)]).await?;
        expected_lag += 1;
        wait_until(&format!("every pool to read a lag of {expected_lag} {stage}"), async || {
            for name in &names {
                let status = s.get(POOL, name).await?["status"].take();
                ensure!(status["observation"]["ready"] == expected_lag, "{name} has {}", status["reason"]);
            }
            Ok(())
        })
        .await
    };
    publish_and_wait_for_lag("at the start").await?;

    cluster.stop_second().await?;
    publish_and_wait_for_lag("on one broker").await?;
    cluster.restart_second().await?;
    publish_and_wait_for_lag("after the restart").await?;

    cluster.stop_second().await?;
    publish_and_wait_for_lag("on one broker again").await?;
    cluster.replace_second().await?;
    publish_and_wait_for_lag("after the replacement").await?;
    for name in &names {
        assert_eq!(s.history.counts(name), [0, 1], "{name} was scaled while its lag was unknown");
    }

    apply_pool(s, "late", &source).await?;
    s.wait_for_pool_condition("late", "DeadLetterReady", true, "UpToTheWorker", "kept for 14d").await
}

async fn apply_pool(s: &Scenario, name: &str, source: &Value) -> Result<()> {
    super::apply_group_pool(
        s,
        name,
        manifests::pool(source.clone()).with_spec(json!({"source": {"kafka": {"group": name}}})),
    )
    .await
}
