//! What differs between releases, and what a server's own settings change.

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::Process;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::rabbitmq::Server;
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};
use workerpool_e2e::web::{self, Web};

use super::{declare_queue, list_policy_names, reject_next, relay, run_pool, start_consumer, wait_for_depth};
use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(dead_letters_are_counted_and_survive_peeks).on_rabbitmq("3.13.7"),
        case!(dead_letters_are_counted_and_survive_peeks).on_rabbitmq("4.1.3").slow(),
        case!(a_negative_delivery_limit_is_a_limit_and_refuses_a_peek).on_rabbitmq("3.13.7"),
        case!(an_unsupported_server_gets_a_condition_and_no_write).on_rabbitmq("3.12.13").slow(),
        case!(dead_letters_arrive_on_a_server_that_records_no_reason).on_rabbitmq("3.13.7").slow(),
        case!(a_longer_server_timeout_is_never_lowered).slow(),
        case!(long_queue_names_are_read_within_the_filter_limit),
        case!(settings_and_delayed_messages_follow_version_4_3),
        case!(a_refused_passive_declare_falls_back_on_the_management_api),
        case!(a_refused_check_is_not_ready),
    ]
}

async fn open_own_server(
    s: &Scenario,
    settings: &str,
    feature_flags: Option<&'static str>,
) -> Result<(RabbitMq, ServerGuard)> {
    let mut server =
        Server::start_cluster(s.bed, &format!("rabbitmq-{}", s.namespace), 1, settings, feature_flags).await?.remove(0);
    let processes = std::mem::take(&mut server.processes);
    let broker = RabbitMq::on(Box::leak(Box::new(server)), &s.namespace).await?;
    broker.declare("jobs").await?;
    s.store_credentials(&broker).await?;
    Ok((broker, processes))
}

/// Dropping it stops the server.
type ServerGuard = Vec<Process>;

async fn dead_letters_are_counted_and_survive_peeks(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    broker.send("jobs-dlq", &Job::burst(10, 0.0)).await?;
    for arguments in [&["peek", "--from=jobs-dlq"][..], &["peek"]] {
        assert_eq!(s.dlq(arguments).await?["messages"].as_array().map(Vec::len), Some(10));
        wait_for_depth(&broker, "jobs-dlq", 10).await?;
    }
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.reports("/observation/deadLetters", 10).await
}

async fn a_negative_delivery_limit_is_a_limit_and_refuses_a_peek(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    declare_queue(&broker, "jobs-dlq", "quorum", json!({"x-delivery-limit": -1})).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    broker.send("jobs-dlq", &Job::burst(10, 0.0)).await?;
    let refusal = s.dlq(&["peek", "--from=jobs-dlq"]).await.err().context("it peeked")?.to_string();
    assert!(refusal.contains("before RabbitMQ 4.0 that includes -1"), "{refusal}");
    assert_eq!(broker.depth("jobs-dlq").await?, 10);
    Ok(())
}

async fn an_unsupported_server_gets_a_condition_and_no_write(s: &Scenario) -> Result<()> {
    let (broker, _server) = open_own_server(s, "", None).await?;
    broker.send("jobs", &Job::burst(10, 0.0)).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "RabbitMQ 3.12.13 is older than 3.13.0").await?;
    s.reaches_replicas(2).await?;
    assert_eq!(list_policy_names(&broker).await?, [""; 0]);
    assert!(broker.depth("jobs-dlq").await.is_err());
    Ok(())
}

/// As after an upgrade from 3.12, until someone enables the new feature flags.
async fn dead_letters_arrive_on_a_server_that_records_no_reason(s: &Scenario) -> Result<()> {
    let (broker, _server) = open_own_server(s, "", Some("quorum_queue")).await?;
    let flags = broker.server.get(&["feature-flags"]).await?;
    let flag = flags.as_array().into_iter().flatten().find(|flag| flag["name"] == "message_containers");
    assert_eq!(flag.context("no such flag")?["state"], "disabled");
    declare_queue(&broker, "classic", "classic", json!({})).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs", "classic"]))).await?;
    for queue in ["jobs", "classic"] {
        broker.send(queue, &[Job::poison()]).await?;
        reject_next(&broker, queue).await?;
        wait_for_depth(&broker, &format!("{queue}-dlq"), 1).await?;
    }
    Ok(())
}

async fn a_longer_server_timeout_is_never_lowered(s: &Scenario) -> Result<()> {
    let (broker, _server) = open_own_server(s, "consumer_timeout = 86400000", None).await?;
    let _operator = run_pool(s, &broker, json!({"worker": {"timeout": "30m"}})).await?;
    let _consumer = start_consumer(&broker, "jobs").await?;
    s.has_setting("consumer timeout of jobs", "Verified", "the server's own").await?;
    assert_eq!(broker.describe("jobs").await?["consumer_details"][0]["consumer_timeout"], 86_400_000);
    Ok(())
}

async fn long_queue_names_are_read_within_the_filter_limit(s: &Scenario) -> Result<()> {
    let mut broker = s.broker::<RabbitMq>(&[]).await?;
    let relay = relay::start_management(s.bed, broker.management, "4.2.6", |_| {}).await?;
    broker.management = relay.address;
    let names: Vec<_> = (0..20).map(|index| format!("{}{index}", "orders.eu-west.".repeat(4))).collect();
    for name in &names {
        declare_queue(&broker, name, "classic", json!({})).await?;
    }
    let source = broker.source(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let _operator = s.run_pool(&sleepers(2), &pool(source).with_spec(json!({"manage": {"broker": "Verify"}}))).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    s.reaches_replicas(0).await
}

async fn settings_and_delayed_messages_follow_version_4_3(s: &Scenario) -> Result<()> {
    let mut broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    declare_queue(&broker, "classic", "classic", json!({})).await?;
    broker.set_policy("user", "^(jobs|classic)$", 0, json!({"consumer-timeout": 1000})).await?;
    let add_delayed = |queue: &mut Value| queue["messages_delayed"] = json!((queue["name"] == "jobs").then_some(3));
    let relay = relay::start_management(s.bed, broker.management, "4.3.5", add_delayed).await?;
    broker.management = relay.address;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs", "classic"]))).await?;

    s.reports("/observation/delayed", 3).await?;
    s.reaches_replicas(1).await?;
    s.has_setting("consumer timeout of jobs", "Enforced", "consumers that started after").await?;
    s.has_setting("consumer timeout of classic", "Verified", "for any time").await?;
    s.has_setting("delivery limit of jobs", "Enforced", "basic.nack does not").await?;
    let policy = broker.server.get(&["policies", &broker.vhost, "workerpool-classic"]).await?;
    assert_eq!(policy["definition"]["consumer-timeout"], 1000);
    Ok(())
}

/// 4.2.6 and 4.3.0 demand the configure permission for a passive declare, as all versions do for an active one.
fn clear_passive_flag(bytes: &mut [u8]) {
    const DECLARE_JOBS: &[u8] = b"\x00\x32\x00\x0a\x00\x00\x04jobs";
    if let Some(index) = bytes.windows(DECLARE_JOBS.len() + 1).position(|window| window.starts_with(DECLARE_JOBS)) {
        bytes[index + DECLARE_JOBS.len()] &= !1;
    }
}

async fn a_refused_passive_declare_falls_back_on_the_management_api(s: &Scenario) -> Result<()> {
    let mut broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let rights = json!({"configure": "-dlq$", "write": ".*", "read": ".*"});
    broker.server.put(&["permissions", &broker.vhost, &broker.user], rights).await?;
    let relay = relay::start_amqp(s.bed, broker.amqp, u32::MAX, clear_passive_flag).await?;
    broker.amqp = relay.address;
    s.store_credentials(&broker).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    broker.send("jobs", &Job::burst(10, 0.0)).await?;
    s.reaches_replicas(2).await?;
    // These rights cover the dead-letter queue, and not the queue that drops expired messages.
    s.has_setting("expired messages of jobs", "Unsupported", "workerpool-discarded").await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "dead letters go to jobs-dlq").await?;

    let count_refusals = || {
        let log =
            std::fs::read_to_string(s.bed.dir.join(format!("rabbitmq-{}/0/rabbitmq.log", broker.server.version)))?;
        anyhow::Ok(log.matches(&format!("queue 'jobs' in vhost '{}' refused", broker.vhost)).count())
    };
    let initial_count =
        wait_until("a refusal in the log", async || Some(count_refusals()?).filter(|count| *count > 0).context("none"))
            .await?;
    assert_holds_for(seconds(5), "no refusal for each poll", async || {
        ensure!(count_refusals()? <= initial_count + 1);
        Ok(())
    })
    .await
}

async fn a_refused_check_is_not_ready(s: &Scenario) -> Result<()> {
    let mut broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let (bed, management) = (s.bed, broker.management);
    let gateway = Web::serve(bed, move |request, body| async move {
        match request.uri.path().starts_with("/api/policies") {
            true => Err(StatusCode::UNAUTHORIZED),
            false => Ok(web::forward(bed, management, request, body).await),
        }
    })
    .await?;
    broker.management = gateway.address;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "CheckFailed", "refused to read policies").await
}
