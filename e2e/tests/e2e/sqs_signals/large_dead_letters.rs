//! Peek and redrive with dead letters that are large, or that their queue refuses.

use anyhow::{Context, Result};
use aws_sdk_sqs::types::QueueAttributeName::{ApproximateNumberOfMessagesNotVisible, MaximumMessageSize};
use serde_json::json;
use workerpool::settings::DeadLettering;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::output;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool};
use workerpool_e2e::servers::sqs::RelayAction::{DelayReply, Fail, Forward};
use workerpool_e2e::servers::{Broker, Sqs};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_refused_message_does_not_block_the_others),
        case!(a_redrive_over_a_slow_link_repeats_nothing),
        case!(peek_keeps_only_max_body_bytes),
        case!(a_kms_error_names_the_missing_actions),
    ]
}

async fn create_queues(s: &Scenario, large_count: usize) -> Result<Sqs> {
    let sqs = s.broker::<Sqs>(&["jobs", "jobs-dlq"]).await?;
    for _ in 0..large_count {
        sqs.client
            .send_message()
            .queue_url(sqs.address_of("jobs-dlq"))
            .message_body("x".repeat(250_000))
            .send()
            .await?;
    }
    Ok(sqs)
}

async fn apply_pool(s: &Scenario, sqs: &Sqs) -> Result<()> {
    s.cluster.install_crds().await?;
    let dead_letter = json!({"deadLetter": {"name": sqs.name_of("jobs-dlq")}});
    s.apply(&pool(sqs.source(&["jobs"])).with_spec(dead_letter)).await.map(drop)
}

async fn a_refused_message_does_not_block_the_others(s: &Scenario) -> Result<()> {
    let sqs = create_queues(s, 1).await?;
    sqs.set_attribute("jobs", MaximumMessageSize, "1024").await?;
    sqs.send("jobs-dlq", &Job::burst(100, 0.0)).await?;
    apply_pool(s, &sqs).await?;
    let error = output(&mut s.dlq_command(&["redrive"])).await.err().context("the redrive succeeded")?;
    assert_eq!(sqs.depth("jobs").await?, 100, "{error}");
    assert!(error.to_string().contains("what it refused stays in"), "{error}");
    assert_eq!(s.dead_letters().await?, 1);
    Ok(())
}

async fn a_redrive_over_a_slow_link_repeats_nothing(s: &Scenario) -> Result<()> {
    let mut sqs = create_queues(s, 2).await?;
    // Longer than the timeout of a call without a body.
    let choose_action =
        |action: &str, _: &str| if action == "SendMessageBatch" { DelayReply(seconds(5)) } else { Forward };
    let _relay = sqs.start_relay(s.bed, choose_action).await?;
    apply_pool(s, &sqs).await?;
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 2);
    assert_eq!((sqs.depth("jobs").await?, s.dead_letters().await?), (2, 0));
    Ok(())
}

async fn peek_keeps_only_max_body_bytes(s: &Scenario) -> Result<()> {
    let sqs = create_queues(s, 12).await?;
    let reader = Reader::open(s, sqs.source(&["jobs"])).await?;
    let dead_lettering = DeadLettering { name: Some(sqs.name_of("jobs-dlq")), ..DeadLettering::default() };
    let letters = reader.broker.dead_letter_queues(&dead_lettering).await?[0].peek(20, 100).await?;
    assert_eq!(letters.iter().map(|letter| letter.body.capacity()).collect::<Vec<_>>(), [100; 12]);
    assert_eq!(sqs.attribute("jobs-dlq", ApproximateNumberOfMessagesNotVisible).await?.as_deref(), Some("0"));
    Ok(())
}

async fn a_kms_error_names_the_missing_actions(s: &Scenario) -> Result<()> {
    let mut sqs = create_queues(s, 1).await?;
    let choose_action = |action: &str, _: &str| match action {
        "SendMessageBatch" => Fail(400, "KmsAccessDenied"),
        _ => Forward,
    };
    let _relay = sqs.start_relay(s.bed, choose_action).await?;
    apply_pool(s, &sqs).await?;
    let error = output(&mut s.dlq_command(&["redrive"])).await.err().context("the redrive succeeded")?;
    assert!(error.to_string().contains("allow kms:Decrypt and kms:GenerateDataKey"), "{error}");
    assert_eq!(s.dead_letters().await?, 1);
    Ok(())
}
