//! Amazon SQS: approximate counts from each queue's attributes and, if asked, ages and counters from CloudWatch.

mod account;
mod bounded;
mod cloudwatch;
mod configure;
mod dead_letters;
mod queue;
mod subscribe;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_sdk_sqs::types::QueueAttributeName::{
    ApproximateNumberOfMessages, ApproximateNumberOfMessagesDelayed, ApproximateNumberOfMessagesNotVisible,
    RedrivePolicy,
};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::{
    account::Account,
    cloudwatch::{CloudWatch, Metric},
    queue::{Attributes, Queue},
};
use super::{
    Broker, ErrorKind, Notice, Observation, Pacing, QueueId, Report, Result, Tenant, readable,
    support::{Share, at_rate},
    total,
};
use crate::{
    api::{Access, NEAR_IN_FLIGHT_CAP, SqsSource, WorkerPoolSpec},
    scaling::{Lanes, MeasuredAge, Reading, Seconds},
    settings::{DeadLettering, Settings},
};

const REQUESTS_PER_SECOND: u32 = 200;
/// Requests are billed, so while the queues' depth does not change, dead letters are counted only this often.
const DEAD_LETTER_PERIOD: Duration = Duration::from_secs(20);
/// SQS allows about 120,000 messages in flight.
const MANY_IN_FLIGHT: u64 = 100_000;
/// CloudWatch's age may be that of a running job. At this many timeouts, that makes little difference.
const AGE_BEYOND_DOUBT: f64 = 4.0;

pub struct Sqs {
    account: Arc<Account>,
    share: Share,
    queues: Vec<Queue>,
    cloudwatch: Option<Arc<CloudWatch>>,
    reads_counters: bool,
    message_groups: Option<u32>,
    job_timeout: Seconds,
    /// By ARN, with the last count.
    dead_letter_queues: Mutex<HashMap<String, DeadLetterQueue>>,
    unconfirmed: configure::Unconfirmed,
}

#[derive(Clone)]
struct DeadLetterQueue {
    queue: Arc<Queue>,
    counted_at: Instant,
    /// The depth of the pool's queues at that time.
    source_depth: Option<u64>,
    count: Option<u64>,
}

pub fn queue_names(source: &SqsSource) -> Result<Vec<String>> {
    let queues = source.queues.iter().map(|text| Queue::parse(text)).collect::<Result<Vec<_>>>()?;
    if let Some(region) = source.region.as_ref().or_else(|| queues.iter().find_map(|queue| queue.region.as_ref())) {
        account::require_region(&queues, region)?;
    }
    Ok(queues.into_iter().map(|queue| queue.name).collect())
}

impl Sqs {
    pub async fn open(source: &SqsSource, spec: &WorkerPoolSpec, tenant: &Tenant<'_>) -> Result<Self> {
        let queues = source.queues.iter().map(|text| Queue::parse(text)).collect::<Result<Vec<_>>>()?;
        let account = Account::open(source, &queues, tenant).await?;
        Ok(Self {
            cloudwatch: source.cloud_watch.then(|| CloudWatch::open(&account)).transpose()?,
            reads_counters: source.reads_counters(spec.scaling.max_wait),
            message_groups: source.message_groups,
            job_timeout: spec.worker.timeout.seconds(),
            share: Share::of(&account.name, queues.len())?,
            account,
            queues,
            dead_letter_queues: Mutex::default(),
            unconfirmed: Mutex::default(),
        })
    }

    async fn counts(&self, queue: &Queue) -> Result<Attributes> {
        let names = [
            ApproximateNumberOfMessages,
            ApproximateNumberOfMessagesNotVisible,
            ApproximateNumberOfMessagesDelayed,
            RedrivePolicy,
        ];
        let attributes = queue.attributes(&self.account, &names).await?;
        match attributes
            .number(&ApproximateNumberOfMessages)
            .and(attributes.number(&ApproximateNumberOfMessagesNotVisible))
        {
            Some(_) => Ok(attributes),
            None => Err(ErrorKind::BadReply
                .because(format!("SQS gave no counts for queue {}; check source.sqs.endpoint", queue.name))),
        }
    }

    /// Each dead-letter queue's ARN and count.
    async fn dead_letters(&self, sources: &[(&Queue, Attributes)]) -> Vec<(String, Option<u64>)> {
        let mut arns: Vec<_> = sources.iter().filter_map(|(_, source)| Some(source.redrive()?.target)).collect();
        arns.sort();
        arns.dedup();
        let source_depth = total(sources.iter().map(|(_, counts)| compute_depth(counts)));
        let counts = join_all(arns.iter().map(|arn| self.count_dead_letters(arn, source_depth))).await;
        arns.into_iter().zip(counts).collect()
    }

    /// A message that leaves a queue may have become a dead letter, and the circuit breaker must know at once.
    async fn count_dead_letters(&self, arn: &str, source_depth: Option<u64>) -> Option<u64> {
        let known = self.dead_letter_queues.lock().get(arn).cloned();
        let queue = match known {
            Some(known) if known.source_depth == source_depth && known.counted_at.elapsed() < DEAD_LETTER_PERIOD => {
                return known.count;
            }
            Some(known) => known.queue,
            None => Arc::new(Queue::parse(arn).ok()?),
        };
        let count = self.counts(&queue).await.ok().and_then(|counts| compute_depth(&counts));
        self.dead_letter_queues
            .lock()
            .insert(arn.into(), DeadLetterQueue { queue, counted_at: Instant::now(), source_depth, count });
        count
    }

    /// Adds what CloudWatch knows. An age is asked for only while a queue has messages, since each is billed.
    fn add_metrics(
        &self,
        seen: &mut Observation,
        queues: &[(&Queue, Attributes)],
        dead_letters: &[(String, Option<u64>)],
    ) -> Result<()> {
        let Some(cloudwatch) = &self.cloudwatch else { return Ok(()) };
        let backlogged = queues.iter().filter(|(_, counts)| counts.number(&ApproximateNumberOfMessages) > Some(0));
        seen.reading.oldest = oldest(backlogged.map(|(queue, counts)| {
            let idle = counts.number(&ApproximateNumberOfMessagesNotVisible) == Some(0);
            Ok(cloudwatch.age(&queue.name)?.filter(|oldest| idle || oldest.age >= AGE_BEYOND_DOUBT * self.job_timeout))
        }))?;
        let holding = dead_letters.iter().filter(|(_, count)| *count > Some(0));
        let dead_letter = oldest(holding.map(|(arn, _)| cloudwatch.age(&Queue::parse(arn)?.name)))?;
        seen.dead_letter_age = dead_letter.map(|oldest| oldest.age + oldest.staleness);
        if self.reads_counters {
            let counter = |metric| {
                let parts = self.queues.iter().map(|queue| cloudwatch.counter(&queue.name, metric));
                parts.collect::<Result<Vec<_>>>().map(total)
            };
            (seen.reading.arrived, seen.reading.completed) = (counter(Metric::Sent)?, counter(Metric::Deleted)?);
        }
        Ok(())
    }

    fn uncounted_groups(&self) -> Option<Notice> {
        (self.message_groups.is_none() && self.queues.iter().any(|queue| queue.name.ends_with(".fifo"))).then(|| Notice {
            reason: "GroupCountUnknown",
            message: "a FIFO queue runs one job for each message group, so pods beyond the number of groups are idle; set source.sqs.messageGroups".into(),
            stalls_work: false,
        })
    }
}

fn compute_depth(counts: &Attributes) -> Option<u64> {
    total([ApproximateNumberOfMessages, ApproximateNumberOfMessagesNotVisible].map(|name| counts.number(&name)))
}

/// Known only if every queue's is.
fn oldest(ages: impl Iterator<Item = Result<Option<MeasuredAge>>>) -> Result<Option<MeasuredAge>> {
    let ages: Option<Vec<_>> = ages.collect::<Result<Vec<_>>>()?.into_iter().collect();
    Ok(ages.into_iter().flatten().max_by(|a, b| (a.age + a.staleness).total_cmp(&(b.age + b.staleness))))
}

#[async_trait]
impl Broker for Sqs {
    async fn observe(&self) -> Result<Observation> {
        let counts = join_all(self.queues.iter().map(|queue| self.counts(queue))).await;
        let (queues, incomplete) =
            readable(self.queues.iter().zip(counts).map(|(queue, counts)| Ok((queue, counts?))).collect())?;
        let dead_letters = self.dead_letters(&queues).await;
        let sum = |name| total(queues.iter().map(|(_, counts)| counts.number(&name)));
        let mut seen = Observation {
            reading: Reading {
                ready: sum(ApproximateNumberOfMessages).unwrap_or_default(),
                in_flight: sum(ApproximateNumberOfMessagesNotVisible),
                delayed: sum(ApproximateNumberOfMessagesDelayed),
                lanes: self.message_groups.map(|usable| Lanes { usable, dealt: None }),
                ..Reading::default()
            },
            ready_by_queue: queues
                .iter()
                .filter_map(|(_, counts)| counts.number(&ApproximateNumberOfMessages))
                .collect(),
            dead_letters: total(dead_letters.iter().map(|(_, count)| *count)).filter(|_| !dead_letters.is_empty()),
            incomplete,
            ..Observation::default()
        };
        let no_metrics = self.add_metrics(&mut seen, &queues, &dead_letters).err().map(|error| Notice {
            reason: "CloudWatchUnreadable",
            message: format!("ages are estimated, because CloudWatch cannot be read: {error}"),
            stalls_work: false,
        });
        let most_in_flight =
            queues.iter().filter_map(|(_, counts)| counts.number(&ApproximateNumberOfMessagesNotVisible)).max();
        let near_cap = (most_in_flight > Some(MANY_IN_FLIGHT)).then(|| Notice {
            reason: NEAR_IN_FLIGHT_CAP,
            message: "a queue has over 100,000 messages in flight, and SQS stops delivering at about 120,000; lower worker.prefetch, or split the queue".into(),
            stalls_work: true,
        });
        Ok(Observation { notice: near_cap.or(no_metrics).or_else(|| self.uncounted_groups()), ..seen })
    }

    async fn configure(&self, settings: &Settings, access: Access) -> Result<Report> {
        configure::run(self, settings, access).await
    }

    async fn dead_letter_queues(&self, wish: &DeadLettering) -> Result<Vec<Box<dyn super::DeadLetterQueue>>> {
        dead_letters::open(self, wish).await
    }

    fn pacing(&self, asleep: bool) -> Pacing {
        self.share.pacing(asleep, at_rate(REQUESTS_PER_SECOND))
    }

    fn share(&self) -> Option<&Share> {
        Some(&self.share)
    }

    fn queues(&self) -> Vec<QueueId> {
        // The URL that SQS gives holds the account, however the pool spelt the queue.
        let id = |queue: &Queue| {
            Some(QueueId { server: format!("{} {}", self.account.name, queue.owner()?), name: queue.name.clone() })
        };
        self.queues.iter().filter_map(id).collect()
    }
}
