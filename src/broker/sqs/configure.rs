//! Makes each queue's settings match the pool. A setting that fails does not keep the others from being written.

mod dead_letter;
mod subscription;

use std::{collections::HashMap, time::Duration};

use aws_sdk_sqs::types::QueueAttributeName::{self, *};
pub use dead_letter::dead_letter_name;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::dead_letter::build_attempts;
use super::{
    Sqs,
    queue::{Attributes, Queue},
};
use crate::{
    api::{Access, SettingState, SettingStatus, Span, Subscribe},
    broker::{Attempts, Error, ErrorKind, Report, Result, in_effect, status_of},
    settings::Settings,
};

pub type Unconfirmed = Mutex<RecentWrites>;

#[derive(Default)]
pub struct RecentWrites {
    /// Writes that SQS does not show yet, by queue, attribute and value. They are not drift.
    writes: HashMap<(String, QueueAttributeName, String), Instant>,
    /// By queue: the latest time at which its access policy may have changed.
    access_policies: HashMap<String, Instant>,
    /// Kept here until a report is returned, so that a pass that fails loses no event.
    unreported_changes: Vec<String>,
}

/// How long SQS may take to apply a changed attribute.
const SETTLING_TIME: Duration = Duration::from_secs(60);

pub async fn run(sqs: &Sqs, settings: &Settings, access: Access) -> Result<Report> {
    let mut pass = Pass { sqs, access, report: Report::default(), outage: None };
    let mut attempts = Vec::new();
    for (index, queue) in sqs.queues.iter().enumerate() {
        let subscribe = settings.intake.subscribe.as_ref().filter(|_| index == 0);
        attempts.extend(pass.configure_queue(queue, settings, subscribe).await);
    }
    // An outage says nothing about a setting.
    if let Some(outage) = pass.outage {
        return Err(outage);
    }
    let changes = std::mem::take(&mut sqs.unconfirmed.lock().unreported_changes);
    Ok(Report { attempts: Attempts::from_queues(&attempts), changes, ..pass.report })
}

struct Pass<'a> {
    sqs: &'a Sqs,
    access: Access,
    report: Report,
    /// The first timeout, server error or throttled call.
    outage: Option<Error>,
}

/// An attribute, and what to say of it.
struct Wanted {
    setting: &'static str,
    attribute: QueueAttributeName,
    /// What to write, and what is wrong until then. `None` if it is right.
    change: Option<(String, String)>,
    /// What holds once it is right.
    detail: String,
}

impl Pass<'_> {
    /// `None` if the queue does not exist, which the reading reports.
    async fn configure_queue(
        &mut self,
        queue: &Queue,
        settings: &Settings,
        subscribe: Option<&Subscribe>,
    ) -> Option<Attempts> {
        let subscription_name = format!("subscription of {}", queue.name);
        let dead_letter_name = format!("dead-letter queue of {}", queue.name);
        let attributes = match self.read(queue).await {
            Ok(Some(attributes)) => attributes,
            Ok(None) if subscribe.is_some() && self.access == Access::Enforce => {
                match self.create_subscriber(queue).await {
                    Ok(attributes) => attributes,
                    Err(error) => {
                        let status = self.describe_error(subscription_name, error);
                        self.report.settings.push(status);
                        return None;
                    }
                }
            }
            Ok(None) => return None,
            Err(error) => {
                self.record_outage(&error);
                let refuse = |name| SettingStatus::new(name, SettingState::Refused, &error.message);
                self.report.settings.push(refuse(format!("visibility timeout of {}", queue.name)));
                self.report.dead_letter.extend(settings.dead_letter.as_ref().map(|_| refuse(dead_letter_name)));
                return Some(Attempts::default());
            }
        };
        self.report.retention.note_queue(attributes.number(&MessageRetentionPeriod).map(Span::from_secs));
        let timeout = self.visibility_timeout(queue, &attributes, settings.broker_timeout).await;
        self.report.settings.push(timeout);

        let mut attempts = build_attempts(attributes.redrive().map(|redrive| redrive.attempts));
        let mut dead_letter_queue = None;
        if let Some(desired) = &settings.dead_letter {
            match self.ensure_dead_lettering((queue, &attributes), desired, &mut attempts).await {
                Ok(target) => dead_letter_queue = Some(target),
                Err(error) => {
                    let status = self.describe_error(dead_letter_name, error);
                    self.report.dead_letter.push(status);
                }
            }
        }
        if let Some(desired) = subscribe {
            let status = match self.ensure_subscription((queue, &attributes), dead_letter_queue, desired).await {
                Ok((state, detail)) => SettingStatus::new(subscription_name, state, detail),
                Err(error) => self.describe_error(subscription_name, error),
            };
            self.report.settings.push(status);
        }
        Some(attempts)
    }

    fn describe_error(&mut self, name: String, error: Error) -> SettingStatus {
        self.record_outage(&error);
        status_of(name.clone(), Err(error), self.access)
            .unwrap_or_else(|outage| SettingStatus::new(name, SettingState::Refused, outage.message))
    }

    fn record_outage(&mut self, error: &Error) {
        if error.kind == ErrorKind::Unreachable {
            self.outage.get_or_insert_with(|| error.clone());
        }
    }

    fn record_change(&self, change: String) {
        let changes = &mut self.sqs.unconfirmed.lock().unreported_changes;
        if !changes.contains(&change) {
            changes.push(change);
        }
    }

    fn is_unconfirmed(&self, queue: &Queue, attribute: &QueueAttributeName) -> bool {
        self.sqs.unconfirmed.lock().writes.keys().any(|(name, other, _)| *name == queue.name && other == attribute)
    }

    async fn read(&self, queue: &Queue) -> Result<Option<Attributes>> {
        match queue.attributes(&self.sqs.account, &[All]).await {
            Err(error) if error.kind == ErrorKind::QueueNotFound => Ok(None),
            result => result.map(Some),
        }
    }

    async fn ensure(&mut self, queue: &Queue, wanted: Wanted) -> SettingStatus {
        let Wanted { setting, attribute, change, detail } = wanted;
        let status = |state, detail| SettingStatus::new(format!("{setting} of {}", queue.name), state, detail);
        let settled = |(name, other, _): &(String, QueueAttributeName, String)| {
            *name == queue.name && *other == attribute && change.is_none()
        };
        self.sqs.unconfirmed.lock().writes.retain(|write, at| at.elapsed() < SETTLING_TIME && !settled(write));
        let Some((value, fault)) = change else { return status(in_effect(self.access), detail) };
        if self.access == Access::Verify {
            return status(SettingState::Differs, format!("{fault}; set {attribute} to {value}"));
        }
        let write = (queue.name.clone(), attribute.clone(), value.clone());
        if !self.sqs.unconfirmed.lock().writes.contains_key(&write) {
            if let Err(error) = queue.set(&self.sqs.account, attribute.clone(), &value).await {
                self.record_outage(&error);
                return status(SettingState::Refused, format!("{fault}: {error}; or set manage.broker to Verify"));
            }
            self.record_change(format!("Set {attribute} of queue {} to {value}: it {fault}", queue.name));
            if attribute == Policy {
                self.sqs.unconfirmed.lock().access_policies.insert(queue.name.clone(), Instant::now());
            }
            let shown = queue.attributes(&self.sqs.account, std::slice::from_ref(&attribute)).await;
            if !shown.is_ok_and(|shown| shown.text(&attribute) == Some(&value)) {
                self.sqs.unconfirmed.lock().writes.insert(write, Instant::now());
            }
        }
        status(SettingState::Enforced, detail)
    }

    async fn visibility_timeout(&mut self, queue: &Queue, attributes: &Attributes, needed: Span) -> SettingStatus {
        let Some(found) = attributes.number(&VisibilityTimeout).map(Span::from_secs) else {
            let detail = format!(
                "the server gives no VisibilityTimeout, and a write could lower it; set it to {needed} at least"
            );
            return SettingStatus::new(
                format!("visibility timeout of {}", queue.name),
                SettingState::Unsupported,
                detail,
            );
        };
        let wanted = Wanted {
            setting: "visibility timeout",
            attribute: VisibilityTimeout,
            change: (found < needed).then(|| {
                (needed.whole_seconds().to_string(), format!("is {found}, but a message may be held for {needed}"))
            }),
            detail: format!(
                "{} covers the {needed} that a message may be held, unless a worker sets its own as it receives",
                found.max(needed)
            ),
        };
        self.ensure(queue, wanted).await
    }
}

fn is_fifo(queue: &str) -> bool {
    queue.ends_with(".fifo")
}
