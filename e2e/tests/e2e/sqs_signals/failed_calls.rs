//! Calls that AWS throttles, denies or answers late, through a relay in front of the emulator.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use aws_sdk_sqs::types::QueueAttributeName::{QueueArn, RedrivePolicy, VisibilityTimeout};
use serde_json::json;
use tokio::sync::watch;
use workerpool::api::Access;
use workerpool::broker::Attempts;
use workerpool_e2e::Scenario;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::sqs::RelayAction::{Fail, Forward, Reply};
use workerpool_e2e::servers::{Broker, Sqs};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(throttling_and_server_errors_are_outages),
        case!(a_new_queue_is_not_read_for_one_second),
        case!(a_denied_queue_does_not_block_the_next),
        case!(an_unknown_visibility_timeout_is_not_lowered),
        case!(attempts_follow_the_redrive_policy_in_effect),
    ]
}

async fn throttling_and_server_errors_are_outages(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&["jobs"]).await?;
    let (injected, receiver) = watch::channel(("SetQueueAttributes", 403, "RequestThrottled"));
    let _relay = sqs
        .start_relay(s.bed, move |action, _| match *receiver.borrow() {
            (failing, status, code) if failing == action => Fail(status, code),
            _ => Forward,
        })
        .await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(sqs.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "NotChecked", "HTTP 403 (RequestThrottled)").await?;

    injected.send_replace(("none", 0, ""));
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.has_event("BrokerConfigured", "Created dead-letter queue").await?;

    injected.send_replace(("GetQueueAttributes", 503, "ServiceUnavailable"));
    s.wait_for_condition("SourceReachable", false, "Unreachable", "HTTP 503").await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await
}

async fn a_new_queue_is_not_read_for_one_second(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&["jobs"]).await?;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let recorded = calls.clone();
    let _relay = sqs
        .start_relay(s.bed, move |action, body| {
            if body.contains("jobs-dlq") {
                recorded.lock().unwrap().push((action.to_owned(), Instant::now()));
            }
            Forward
        })
        .await?;
    let _operator = s.run_pool(&sleepers(0), &pool(sqs.source(&["jobs"]))).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    let calls = calls.lock().unwrap();
    let index = calls.iter().position(|(action, _)| action == "CreateQueue").context("no CreateQueue")?;
    let delay = calls[index + 1].1 - calls[index].1;
    assert!(delay >= seconds(1), "{} came {delay:?} after CreateQueue", calls[index + 1].0);
    Ok(())
}

async fn a_denied_queue_does_not_block_the_next(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&["denied", "allowed"]).await?;
    let is_denied = |body: &str| body.contains("-denied\"") && body.contains("\"All\"");
    let _relay = sqs
        .start_relay(s.bed, move |_, body| if is_denied(body) { Fail(403, "AccessDenied") } else { Forward })
        .await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(sqs.source(&["denied", "allowed"])).with_spec(json!({"worker": {"timeout": "45s"}}))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "refused sqs:GetQueueAttributes").await?;
    s.has_setting(&format!("redrive policy of {}", sqs.name_of("allowed")), "Enforced", "").await?;
    assert_eq!(sqs.attribute("allowed", VisibilityTimeout).await?.as_deref(), Some("50"));
    assert!(sqs.attribute("allowed", RedrivePolicy).await?.is_some());
    Ok(())
}

async fn an_unknown_visibility_timeout_is_not_lowered(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&["jobs"]).await?;
    sqs.set_attribute("jobs", VisibilityTimeout, "3600").await?;
    let choose_action = |_: &str, body: &str| match body.contains("\"All\"") {
        true => Reply(json!({"Attributes": {"DelaySeconds": "0"}})),
        false => Forward,
    };
    let _relay = sqs.start_relay(s.bed, choose_action).await?;
    let pool = pool(sqs.source(&["jobs"])).with_spec(json!({"deadLetter": {"enabled": false}}));
    let _operator = s.run_pool(&sleepers(0), &pool).await?;
    s.wait_for_condition("SettingsEnforced", true, "PartlyUnsupported", "gives no VisibilityTimeout").await?;
    assert_eq!(sqs.attribute("jobs", VisibilityTimeout).await?.as_deref(), Some("3600"));
    Ok(())
}

async fn attempts_follow_the_redrive_policy_in_effect(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&["jobs", "failed"]).await?;
    let policy = json!({"deadLetterTargetArn": sqs.attribute("failed", QueueArn).await?, "maxReceiveCount": 7});
    sqs.set_attribute("jobs", RedrivePolicy, &policy.to_string()).await?;
    let (stage, receiver) = watch::channel("denied");
    let _relay = sqs
        .start_relay(s.bed, move |_, body| match *receiver.borrow() {
            "denied" if body.contains("maxReceiveCount") => Fail(403, "AccessDenied"),
            "not visible yet" if body.contains("maxReceiveCount") => Reply(json!({})),
            _ => Forward,
        })
        .await?;
    for (name, limit) in [("denied", 7), ("not visible yet", 7), ("applied", 3)] {
        stage.send_replace(name);
        let reader = Reader::open_with(s, sqs.source(&["jobs"]), json!({"deadLetter": {"maxAttempts": 3}})).await?;
        let expected = Attempts { broker: Some(limit), worker: Some(limit) };
        assert_eq!(reader.configure(Access::Enforce).await?.attempts, expected, "{name}");
    }
    Ok(())
}
