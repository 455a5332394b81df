//! A queue's dead-letter queue, its retention, and the redrive policy that names it.

use std::collections::HashMap;

use aws_sdk_sqs::types::QueueAttributeName::*;
use serde_json::json;

use super::{Pass, Wanted, is_fifo};
use crate::{
    api::{Access, SettingState, SettingStatus, Span},
    broker::{
        Attempts, ErrorKind, Result,
        sqs::queue::{Attributes, Queue},
    },
    settings::{DEFAULT_RETENTION, DeadLettering},
};

const LONGEST_RETENTION: Span = DEFAULT_RETENTION;

pub fn build_attempts(max_receive_count: Option<u64>) -> Attempts {
    let limit = max_receive_count.and_then(|count| count.try_into().ok());
    Attempts { broker: limit, worker: limit }
}

impl Pass<'_> {
    /// Returns the dead-letter queue. `in_effect` follows the redrive policy as SQS shows it.
    pub(super) async fn ensure_dead_lettering(
        &mut self,
        (queue, attributes): (&Queue, &Attributes),
        wish: &DeadLettering,
        in_effect: &mut Attempts,
    ) -> Result<(Queue, Attributes)> {
        let redrive = attributes.redrive();
        if redrive.is_none() && attributes.text(&RedrivePolicy).is_some_and(|policy| policy.trim() != "{}") {
            return Err(ErrorKind::BadReply.because(format!(
                "the RedrivePolicy of {} does not parse, so it is not overwritten; correct or remove it",
                queue.name
            )));
        }
        let target = match (&wish.name, &redrive) {
            (None, Some(redrive)) => Queue::parse(&redrive.target)?,
            _ => queue.sibling(&dead_letter_name(&queue.name, wish)).map_err(|error| {
                ErrorKind::InvalidSource.because(format!("{error}; set deadLetter.name to such a name"))
            })?,
        };
        if self.sqs.queues.iter().any(|source| source.name == target.name) {
            return Err(crate::broker::mistakes::own_queue_as_dead_letter_queue(&target.name));
        }
        let is_routed = redrive.as_ref().is_some_and(|redrive| redrive.target.rsplit(':').next() == Some(&target.name));
        let target_attributes = match self.read(&target).await? {
            Some(found) => found,
            None => self.create(&target, attributes, wish).await.inspect_err(|_| {
                if is_routed {
                    in_effect.worker = None;
                }
            })?,
        };
        let kept = target_attributes.number(&MessageRetentionPeriod).map(Span::from_secs);
        self.report.retention.note_dead_letter_queue(kept);
        let arn = target_attributes.require_arn(&target)?;

        let attempts = wish
            .max_attempts
            .map(u64::from)
            .or(redrive.as_ref().map(|redrive| redrive.attempts))
            .unwrap_or(wish.attempts().into());
        let fault = match &redrive {
            Some(redrive) if redrive.target == arn && redrive.attempts == attempts => None,
            Some(redrive) => {
                Some(format!("moves a message to {} after {} deliveries", redrive.target, redrive.attempts))
            }
            None => Some("is missing, so a failing message returns until it expires".into()),
        };
        let order =
            if is_fifo(&queue.name) { "; the later messages of its group then go ahead without it" } else { "" };
        let policy = Wanted {
            setting: "redrive policy",
            attribute: RedrivePolicy,
            change: fault
                .map(|fault| (json!({"deadLetterTargetArn": arn, "maxReceiveCount": attempts}).to_string(), fault)),
            detail: format!("a message goes to {} after {attempts} deliveries{order}", target.name),
        };
        let retention = match kept {
            Some(kept) => self.ensure(&target, diff_retention(attributes, kept, wish)).await,
            None => SettingStatus::new(
                format!("retention of {}", target.name),
                SettingState::Unsupported,
                "the server gives no MessageRetentionPeriod, so it is not written",
            ),
        };
        // Messages are not sent to where they could expire on arrival, unless they go there already.
        if retention.state != SettingState::Refused || is_routed {
            let policy = self.ensure(queue, policy).await;
            if policy.state < SettingState::Differs && !self.is_unconfirmed(queue, &RedrivePolicy) {
                *in_effect = build_attempts(Some(attempts));
            }
            self.report.lasting.push(format!("the redrive policy of {}", queue.name));
            self.report.dead_letter.push(policy);
        }
        if !self.report.dead_letter.contains(&retention) {
            self.report.lasting.push(format!("dead-letter queue {}", target.name));
            self.report.dead_letter.push(retention);
        }
        Ok((target, target_attributes))
    }

    async fn create(&mut self, target: &Queue, source: &Attributes, wish: &DeadLettering) -> Result<Attributes> {
        if self.access == Access::Verify {
            return Err(ErrorKind::QueueNotFound
                .because(format!("{} does not exist; create it, and a redrive policy that names it", target.name)));
        }
        let mut copied = vec![FifoQueue];
        // SQS takes one kind of encryption or the other.
        copied.extend(if source.text(&KmsMasterKeyId).is_some() {
            vec![KmsMasterKeyId, KmsDataKeyReusePeriodSeconds]
        } else {
            vec![SqsManagedSseEnabled]
        });
        let mut attributes: HashMap<_, _> = copied
            .into_iter()
            .filter_map(|name| Some((name.clone(), source.text(&name).filter(|value| *value != "false")?.to_owned())))
            .collect();
        attributes.insert(MessageRetentionPeriod, wanted_retention(source, wish).whole_seconds().to_string());
        let created = target.create(&self.sqs.account, Attributes(attributes)).await?;
        self.record_change(format!("Created dead-letter queue {}", target.name));
        Ok(created)
    }
}

/// A FIFO queue needs a FIFO dead-letter queue.
pub fn dead_letter_name(queue: &str, wish: &DeadLettering) -> String {
    let name = wish.queue_for(queue.trim_end_matches(".fifo"));
    if is_fifo(queue) && !is_fifo(&name) { format!("{name}.fifo") } else { name }
}

/// A dead letter keeps its first enqueue time, so it would expire on arrival under the source's retention.
fn least_retention(source: &Attributes, wish: &DeadLettering) -> Span {
    let source_seconds = source.number(&MessageRetentionPeriod);
    let above_source = source_seconds.map_or(LONGEST_RETENTION, |seconds| Span::from_secs(seconds.saturating_add(1)));
    wish.retention.filter(|wished| *wished >= above_source).unwrap_or(above_source).min(LONGEST_RETENTION)
}

fn wanted_retention(source: &Attributes, wish: &DeadLettering) -> Span {
    wish.retention.filter(|wished| *wished == least_retention(source, wish)).unwrap_or(DEFAULT_RETENTION)
}

fn diff_retention(source: &Attributes, found: Span, wish: &DeadLettering) -> Wanted {
    let least = least_retention(source, wish);
    let raised = wanted_retention(source, wish);
    let kept = if found < least { raised } else { found };
    let capped = if wish.retention > Some(LONGEST_RETENTION) { ", the most that SQS allows" } else { "" };
    Wanted {
        setting: "retention",
        attribute: MessageRetentionPeriod,
        change: (found < least).then(|| {
            (
                raised.whole_seconds().to_string(),
                format!("is {found}, which must pass the source's and meet deadLetter.retention"),
            )
        }),
        detail: format!("dead letters are kept for {kept}{capped}"),
    }
}
