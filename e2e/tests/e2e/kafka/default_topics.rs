//! A new pool's default dead-letter topic belongs to its group, and a pool that has one keeps it.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::output;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, Kafka, kafka};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(two_groups_on_one_topic_get_separate_dead_letter_topics),
        case!(a_pool_keeps_its_topic_through_an_upgrade_during_an_outage),
        case!(a_new_pool_adopts_the_topic_that_its_workload_names),
    ]
}

const VARIABLE: &str = "WORKERPOOL_DEAD_LETTER_QUEUES";

fn build_generic_pool(kafka: &Kafka) -> Value {
    pool(kafka.source(&["jobs"])).with_spec(json!({"worker": {"framework": "Generic"}}))
}

fn format_variable(kafka: &Kafka, dead_letter_topic: &str) -> String {
    json!({kafka.address_of("jobs"): dead_letter_topic}).to_string()
}

/// Creates `<topic>-dlq` with two dead letters.
async fn create_shared_topic(kafka: &Kafka) -> Result<String> {
    let name = format!("{}-dlq", kafka.address_of("jobs"));
    kafka.create_topic(&name, kafka::PARTITIONS, 1, &[]).await?;
    kafka::send(&kafka.server.producer, &name, &Job::burst(2, 0.0), || Some(0)).await?;
    Ok(name)
}

/// The operator, the worker's variable, the plugin and `lint` must all use `name`, which holds two dead letters.
async fn assert_topic_in_use(s: &Scenario, kafka: &Kafka, name: &str) -> Result<()> {
    s.wait_for_condition("DeadLetterReady", true, "InEffect", &format!("dead-letter topic {name}:")).await?;
    s.reports("/observation/deadLetters", 2).await?;
    let expected_value = format_variable(kafka, name);
    wait_until("the worker's variable", async || {
        let env = s.worker_env().await?;
        ensure!(env[VARIABLE] == expected_value, "the variables are {env}");
        Ok(())
    })
    .await?;
    let sample = s.dlq(&["peek"]).await?;
    assert_eq!((&sample["name"], &sample["depth"]), (&json!(name), &json!(2)));

    let manifests = [s.get(POOL, NAME).await?.to_string(), sleepers(0).to_string()].join("\n---\n");
    assert_eq!(get_linted_variable(s, &manifests).await?, expected_value);
    Ok(())
}

async fn get_linted_variable(s: &Scenario, manifests: &str) -> Result<Value> {
    let path = s.dir.join("manifests.yaml");
    fs::write(&path, manifests)?;
    let printed = output(s.cluster.command("kubectl-workerpool").args(["lint", "-o", "json", "-f"]).arg(&path)).await?;
    Ok(serde_json::from_str::<Value>(&printed)?["pools"][0]["env"][VARIABLE].take())
}

async fn two_groups_on_one_topic_get_separate_dead_letter_topics(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    let other_pool = build_generic_pool(&kafka).with_spec(json!({"source": {"kafka": {"group": "audit"}}}));
    super::apply_group_pool(s, "audit", other_pool).await?;
    let _operator = s.run_pool(&sleepers(0), &build_generic_pool(&kafka)).await?;
    let other_topic = format!("{}-audit-dlq", kafka.address_of("jobs"));
    s.wait_for_pool_condition("audit", "DeadLetterReady", true, "InEffect", &other_topic).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;

    kafka::send(&kafka.server.producer, &other_topic, &Job::burst(3, 0.0), || Some(0)).await?;
    kafka.send("jobs-dlq", &Job::burst(2, 0.0)).await?;
    assert_topic_in_use(s, &kafka, &kafka.address_of("jobs-dlq")).await?;
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 2);
    assert_eq!(kafka.depth("jobs").await?, 2);
    Ok(())
}

async fn a_pool_keeps_its_topic_through_an_upgrade_during_an_outage(s: &Scenario) -> Result<()> {
    let (mut kafka, proxy) = (s.broker::<Kafka>(&["jobs"]).await?, Proxy::default());
    let shared_topic = create_shared_topic(&kafka).await?;
    kafka.address = kafka.server.behind(&proxy).await?;
    proxy.set(Behaviour::Refuse);
    s.apply(&sleepers(0)).await?;
    s.apply(&build_generic_pool(&kafka)).await?;
    let setting = json!({"name": format!("dead-letter topic {shared_topic}"), "state": "Enforced", "detail": ""});
    let stored_status = json!({"status": {"observedGeneration": 1, "settings": [setting]}}).to_string();
    s.kubectl(&["patch", "workerpool", NAME, "--subresource=status", "--type=merge", "-p", &stored_status]).await?;

    // The first operator's status lists no broker settings, and the second starts from that status.
    let operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", false, "Unreachable", "").await?;
    operator.stop().await?;
    proxy.set(Behaviour::Forward);
    let _operator = s.start_operator().await?;
    assert_topic_in_use(s, &kafka, &shared_topic).await?;
    assert!(kafka.partitions("jobs-dlq").is_err(), "a second dead-letter topic was created");
    Ok(())
}

async fn a_new_pool_adopts_the_topic_that_its_workload_names(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    let shared_topic = create_shared_topic(&kafka).await?;
    let (pool, variable) = (build_generic_pool(&kafka), format_variable(&kafka, &shared_topic));
    let workload = sleepers(0).with_env(VARIABLE, &variable);
    assert_eq!(get_linted_variable(s, &format!("{pool}\n---\n{workload}")).await?, variable);

    // The pool comes first, as it may in a GitOps sync.
    s.apply(&pool).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("ScalingActive", false, "TargetNotFound", "").await?;
    s.apply(&workload).await?;
    assert_topic_in_use(s, &kafka, &shared_topic).await?;
    assert!(kafka.partitions("jobs-dlq").is_err(), "a second dead-letter topic was created");
    Ok(())
}
