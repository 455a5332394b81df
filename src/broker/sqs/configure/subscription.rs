//! Subscribes a queue to an SNS topic. SNS discards an event that a queue refuses, and does not retry it, so the
//! access policy must be in effect first, and the subscription gets a dead-letter queue.

use std::collections::HashMap;

use aws_sdk_sqs::types::QueueAttributeName::{FifoQueue, KmsMasterKeyId, Policy};
use serde_json::json;
use tokio::time::Instant;

use super::{Pass, SETTLING_TIME, Wanted, is_fifo};
use crate::{
    api::{Access, SettingState, Subscribe},
    broker::{
        ErrorKind, Result, in_effect,
        sqs::{
            queue::{Attributes, Queue},
            subscribe::{RAW_DELIVERY, REDRIVE_POLICY, Topic, access_policy::Delivery, get_region},
        },
    },
};

impl Pass<'_> {
    pub(super) async fn create_subscriber(&mut self, queue: &Queue) -> Result<Attributes> {
        let fifo = is_fifo(&queue.name).then(|| (FifoQueue, "true".to_owned()));
        let created = queue.create(&self.sqs.account, Attributes(fifo.into_iter().collect())).await?;
        self.record_change(format!("Created queue {}", queue.name));
        Ok(created)
    }

    /// Returns the state and the detail of the setting.
    pub(super) async fn ensure_subscription(
        &mut self,
        (queue, attributes): (&Queue, &Attributes),
        dead_letter_queue: Option<(Queue, Attributes)>,
        desired: &Subscribe,
    ) -> Result<(SettingState, String)> {
        let topic = Topic::new(&self.sqs.account, desired.topic.as_deref().unwrap_or_default()).await;
        let queue_arn = attributes.require_arn(queue)?;
        let subscription_arn = topic.find_subscription(queue_arn).await?;
        let lasting = format!("the subscription of {} to {}, which goes on filling it", queue.name, topic.arn);
        self.report.lasting.extend(subscription_arn.as_ref().map(|_| lasting.clone()));
        self.ensure_topic_is_allowed(queue, attributes, topic.arn).await?;

        let actual = match &subscription_arn {
            None if self.access == Access::Verify => {
                return Ok((SettingState::Differs, format!("it is not subscribed to {}; subscribe it", topic.arn)));
            }
            None => {
                // The policy may be the last write of an operator that has just stopped.
                self.sqs.unconfirmed.lock().access_policies.entry(queue.name.clone()).or_insert_with(Instant::now);
                HashMap::new()
            }
            Some(arn) => match topic.read_attributes(arn).await {
                Err(error) if error.kind == ErrorKind::AccessDenied => {
                    self.require_policy_in_effect(queue)?;
                    let detail = format!("it is subscribed, but whether SNS discards events is unknown: {error}");
                    let is_enforced = self.access == Access::Enforce;
                    return Ok((if is_enforced { SettingState::Refused } else { SettingState::Differs }, detail));
                }
                actual => actual?,
            },
        };
        let was_raw = actual.get(RAW_DELIVERY).is_some_and(|value| value == "true");
        let is_raw = desired.raw_message_delivery.unwrap_or(was_raw || subscription_arn.is_none());
        let mut writes = HashMap::new();
        if is_raw != was_raw {
            writes.insert(RAW_DELIVERY.to_owned(), is_raw.to_string());
        }

        let redrive_policy = actual.get(REDRIVE_POLICY).filter(|policy| policy.contains("deadLetterTargetArn"));
        let needs_dead_letter_queue = match (redrive_policy, &dead_letter_queue) {
            (Some(policy), Some((target, _))) => policy.contains(&format!(":{}\"", target.name)),
            (Some(_), None) => false,
            (None, _) => is_raw || subscription_arn.is_none(),
        };
        let mut discard_cause = None;
        if needs_dead_letter_queue {
            match self.prepare_dead_letter_queue(dead_letter_queue.as_ref(), topic.arn).await {
                Ok(arn) if redrive_policy.is_none() => {
                    writes.insert(REDRIVE_POLICY.into(), json!({"deadLetterTargetArn": arn}).to_string());
                }
                Ok(_) => {}
                Err(error) => discard_cause = Some(error),
            }
        }

        self.require_policy_in_effect(queue)?;
        match &subscription_arn {
            Some(arn) => self.update_subscription(&topic, arn, writes).await?,
            None => {
                topic.create_subscription(queue_arn, writes).await?;
                self.record_change(format!("Subscribed queue {} to {}", queue.name, topic.arn));
                self.report.lasting.push(lasting);
            }
        }
        if let Some((target, _)) = &dead_letter_queue {
            self.require_policy_in_effect(target)?;
        }
        match discard_cause.filter(|_| is_raw && desired.raw_message_delivery.is_none()) {
            Some(cause) => Err(cause.kind.because(format!(
                "raw delivery discards an event with over 10 attributes, and {cause}; set subscribe.rawMessageDelivery to true if no event has that many, or to false for SNS envelopes"
            ))),
            None => Ok((in_effect(self.access), format!("it gets its own copy of what is published to {}", topic.arn))),
        }
    }

    async fn update_subscription(&self, topic: &Topic<'_>, arn: &str, writes: HashMap<String, String>) -> Result<()> {
        // In a fixed order, since the first difference becomes the status.
        for name in [REDRIVE_POLICY, RAW_DELIVERY] {
            let Some(value) = writes.get(name) else { continue };
            if self.access == Access::Verify {
                return Err(ErrorKind::InvalidSource.because(format!("set {name} of subscription {arn} to {value}")));
            }
            topic.set_attribute(arn, name, value).await?;
            self.record_change(format!("Set {name} of subscription {arn} to {value}"));
        }
        Ok(())
    }

    /// Returns its ARN, once the topic may send to it.
    async fn prepare_dead_letter_queue(
        &mut self,
        target: Option<&(Queue, Attributes)>,
        topic_arn: &str,
    ) -> Result<String> {
        let Some((target, attributes)) = target else {
            return Err(ErrorKind::InvalidSource.because("the pool has no dead-letter queue"));
        };
        let arn = attributes.require_arn(target)?;
        if get_region(arn) != get_region(topic_arn) {
            return Err(ErrorKind::InvalidSource.because("SNS cannot use a dead-letter queue in another region"));
        }
        self.ensure_topic_is_allowed(target, attributes, topic_arn).await?;
        Ok(arn.into())
    }

    async fn ensure_topic_is_allowed(&mut self, queue: &Queue, attributes: &Attributes, topic_arn: &str) -> Result<()> {
        if attributes.text(&KmsMasterKeyId).is_some_and(|key| key.ends_with("alias/aws/sqs")) {
            return Err(ErrorKind::InvalidSource.because(format!(
                "SNS may not use the key alias/aws/sqs; encrypt {} with a key of your own, or SSE-SQS",
                queue.name
            )));
        }
        let delivery = Delivery { topic_arn, queue_arn: attributes.require_arn(queue)? };
        let change = delivery.merge_statement(attributes.text(&Policy))?;
        let change = change.map(|policy| (policy, format!("does not let {topic_arn} send to it")));
        let policy = self
            .ensure(queue, Wanted { setting: "access policy", attribute: Policy, change, detail: String::new() })
            .await;
        if policy.state >= SettingState::Differs {
            return Err(ErrorKind::AccessDenied.because(format!("the {} {}", policy.name, policy.detail)));
        }
        Ok(())
    }

    /// Reading a policy back does not show that all of SQS's servers have it.
    fn require_policy_in_effect(&self, queue: &Queue) -> Result<()> {
        match self.sqs.unconfirmed.lock().access_policies.get(&queue.name) {
            Some(changed_at) if changed_at.elapsed() < SETTLING_TIME => Err(ErrorKind::AccessDenied.because(format!(
                "waiting {}s for the access policy of {} to take effect; no action is needed",
                SETTLING_TIME.as_secs(),
                queue.name
            ))),
            _ => Ok(()),
        }
    }
}
