//! What SNS needs in order to drop no event. The emulator delivers regardless, so the tests check the set-up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use aws_sdk_sqs::types::QueueAttributeName::{Policy, QueueArn};
use serde_json::{Value, json};
use tokio::sync::watch;
use workerpool_e2e::Scenario;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::sqs::REGION;
use workerpool_e2e::servers::sqs::RelayAction::{Fail, Forward};
use workerpool_e2e::servers::{Broker, Sqs};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_new_subscription_waits_for_the_access_policy),
        case!(a_topic_in_an_opt_in_region_gets_its_principal),
        case!(an_existing_raw_subscription_gets_a_dead_letter_queue),
    ]
}

struct Topic {
    client: aws_sdk_sns::Client,
    arn: String,
}

impl Topic {
    async fn create(sqs: &Sqs, region: &'static str) -> Result<Self> {
        let client = sqs.create_sns_client(region);
        let arn = client.create_topic().name(sqs.name_of("events")).send().await?.topic_arn.context("no ARN")?;
        Ok(Self { client, arn })
    }

    /// Subscribes `jobs` with raw delivery and no dead-letter queue.
    async fn subscribe_queue(&self, sqs: &Sqs) -> Result<()> {
        let request = self.client.subscribe().topic_arn(&self.arn).protocol("sqs");
        let request = request.set_endpoint(sqs.attribute("jobs", QueueArn).await?);
        request.attributes("RawMessageDelivery", "true").send().await?;
        Ok(())
    }

    async fn read_subscription(&self) -> Result<HashMap<String, String>> {
        let reply = self.client.list_subscriptions_by_topic().topic_arn(&self.arn).send().await?;
        let arn = reply.subscriptions().first().context("no subscription")?.subscription_arn.clone();
        let reply = self.client.get_subscription_attributes().set_subscription_arn(arn).send().await?;
        reply.attributes.context("no attributes")
    }

    fn build_pool(&self, sqs: &Sqs, raw_message_delivery: Option<bool>) -> Value {
        let subscribe = json!({"topic": self.arn, "rawMessageDelivery": raw_message_delivery});
        pool(sqs.source(&["jobs"])).with_spec(json!({"subscribe": subscribe}))
    }

    async fn check_dead_letter_queue(&self, sqs: &Sqs) -> Result<()> {
        let subscription = self.read_subscription().await?;
        let redrive: Value = serde_json::from_str(subscription.get("RedrivePolicy").context("no RedrivePolicy")?)?;
        assert_eq!(redrive, json!({"deadLetterTargetArn": sqs.attribute("jobs-dlq", QueueArn).await?}));
        assert_eq!(subscription["RawMessageDelivery"], "true");
        let condition = read_statement(sqs, "jobs-dlq").await?["Condition"].take();
        assert_eq!(condition, json!({"ArnEquals": {"aws:SourceArn": self.arn}}));
        Ok(())
    }
}

async fn read_statement(sqs: &Sqs, queue: &str) -> Result<Value> {
    let mut policy: Value = serde_json::from_str(&sqs.attribute(queue, Policy).await?.context("no policy")?)?;
    Ok(policy["Statement"][0].take())
}

async fn a_new_subscription_waits_for_the_access_policy(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&[]).await?;
    let topic = Topic::create(&sqs, REGION).await?;
    let first_calls = Arc::new(Mutex::new(HashMap::new()));
    let recorded = first_calls.clone();
    let _relay = sqs
        .start_relay(s.bed, move |action, body| {
            if action == "Subscribe" || body.contains("WorkerPoolSubscription") {
                recorded.lock().unwrap().entry(action.to_owned()).or_insert_with(Instant::now);
            }
            Forward
        })
        .await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&topic.build_pool(&sqs, None)).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "waiting 60s for the access policy").await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
    let first_calls = first_calls.lock().unwrap().clone();
    assert!(first_calls["Subscribe"] - first_calls["SetQueueAttributes"] >= seconds(60), "{first_calls:?}");
    topic.check_dead_letter_queue(&sqs).await
}

async fn a_topic_in_an_opt_in_region_gets_its_principal(s: &Scenario) -> Result<()> {
    let sqs = s.broker::<Sqs>(&["jobs"]).await?;
    let topic = Topic::create(&sqs, "af-south-1").await?;
    topic.subscribe_queue(&sqs).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&topic.build_pool(&sqs, None)).await?;
    let operator = s.start_operator().await?;
    let statement = wait_until("the access policy", async || read_statement(&sqs, "jobs").await).await?;
    assert_eq!(statement["Principal"]["Service"], json!(["sns.amazonaws.com", "sns.af-south-1.amazonaws.com"]));

    // The next operator finds the policy and the subscription in place, so it does not wait.
    operator.stop().await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "another region; set subscribe.rawMessageDelivery").await?;
    for is_raw in [true, false] {
        s.apply(&topic.build_pool(&sqs, Some(is_raw))).await?;
        s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
        assert_eq!(topic.read_subscription().await?["RawMessageDelivery"], is_raw.to_string());
    }
    Ok(())
}

async fn an_existing_raw_subscription_gets_a_dead_letter_queue(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&["jobs"]).await?;
    let topic = Topic::create(&sqs, REGION).await?;
    topic.subscribe_queue(&sqs).await?;
    let statement =
        json!({"Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"}, "Action": "sqs:SendMessage"});
    sqs.set_attribute("jobs", Policy, &json!({"Statement": [statement]}).to_string()).await?;
    let (is_denied, receiver) = watch::channel(true);
    let choose_action = move |action: &str, _: &str| match action {
        "GetSubscriptionAttributes" if *receiver.borrow() => Fail(403, "AuthorizationError"),
        _ => Forward,
    };
    let _relay = sqs.start_relay(s.bed, choose_action).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&topic.build_pool(&sqs, None)).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", false, "WriteRefused", "sns:GetSubscriptionAttributes").await?;

    is_denied.send_replace(false);
    s.has_event("BrokerConfigured", "Set RedrivePolicy of subscription").await?;
    topic.check_dead_letter_queue(&sqs).await
}
