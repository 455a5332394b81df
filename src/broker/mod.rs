//! The brokers, behind one trait. Pools on the same server share connections and batched reads.

mod dead_letters;
mod error;
mod kafka;
mod mistakes;
pub mod prometheus;
mod rabbitmq;
mod redis;
mod signals;
mod sqs;
mod support;

use std::{collections::HashSet, net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
pub use dead_letters::{DeadLetter, DeadLetterQueue};
pub use error::{Error, ErrorKind, Result};
pub use mistakes::mistakes;
pub use signals::Signals;
pub use support::{Secrets, Share, Turn, address::split_urls, within};

use crate::{
    api::{Access, SettingState, SettingStatus, Source, Span, WorkerPoolSpec},
    scaling::{Reading, Seconds},
    settings::{DeadLettering, Settings},
};

/// One pool's queues on one broker.
#[async_trait]
pub trait Broker: Send + Sync {
    /// Reads the counts. It never receives a message.
    async fn observe(&self) -> Result<Observation>;

    /// Compares the broker's settings with the pool's and, under `Enforce`, writes what differs. It never
    /// deletes anything or shortens a timeout. A write that fails is a `Refused` setting, not an error.
    async fn configure(&self, settings: &Settings, access: Access) -> Result<Report>;

    /// The queues that this pool's dead letters are in.
    async fn dead_letter_queues(&self, _wish: &DeadLettering) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
        Err(ErrorKind::InvalidSource.because("this source gives no access to messages; use the broker's own tools"))
    }

    /// The addresses of the clients that hold a message. `None` if the broker cannot tell.
    async fn busy_addresses(&self) -> Result<Option<HashSet<IpAddr>>> {
        Ok(None)
    }

    /// `asleep` says that the pool has no pod, and wants none.
    fn pacing(&self, asleep: bool) -> Pacing;

    /// Given by a broker whose `configure` is costly. Its pools then take turns at that.
    fn share(&self) -> Option<&Share> {
        None
    }

    /// The same for every pool that names these queues, however it spells them.
    fn queues(&self) -> Vec<QueueId>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pacing {
    /// The poll interval that keeps all the pools on this server within its request budget.
    pub least_interval: Duration,
    /// Pools poll at the same instant, so that their calls travel together. Otherwise they spread out.
    pub together: bool,
    /// The same budget's interval for settings that were found in order.
    pub least_check_interval: Duration,
    /// By how much the budget makes counts older than is usual for the source.
    pub added_lag: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueId {
    pub server: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub reading: Reading,
    /// The parts of `reading.ready`, always in the same order, where the source has several queues.
    pub ready_by_queue: Vec<u64>,
    pub dead_letters: Option<u64>,
    /// Messages that consumers have taken out of the dead-letter queues, ever. It may restart from 0 at any time.
    pub removed_dead_letters: Option<u64>,
    pub dead_letter_age: Option<Seconds>,
    /// Deliveries after the first, ever. It may restart from 0 at any time.
    pub redelivered: Option<u64>,
    /// Deliveries of any kind, ever. It may restart from 0 at any time.
    pub delivered: Option<u64>,
    /// Without a consumer a queue would be deleted, with its messages.
    pub needs_consumer: bool,
    /// A part could not be read, so the counts are lower bounds: they may add pods but never remove one.
    pub incomplete: Option<Error>,
    pub notice: Option<Notice>,
}

/// Something that the user should hear of, although the reading is good.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// CamelCase, for the condition.
    pub reason: &'static str,
    /// It must stay the same while the situation does, because a change is a status write.
    pub message: String,
    /// Work is held up, and more pods will not help. It shows in `KeepingUp`, else in `SourceReachable`.
    pub stalls_work: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Timeouts and prefetch.
    pub settings: Vec<SettingStatus>,
    pub dead_letter: Vec<SettingStatus>,
    pub retention: Retention,
    pub attempts: Attempts,
    /// What was written, each as a sentence for an event.
    pub changes: Vec<String>,
    /// What was set up besides the pool's queues, and stays when the pool is deleted.
    pub lasting: Vec<String>,
}

impl Report {
    pub fn is_in_order(&self) -> bool {
        self.settings.iter().chain(&self.dead_letter).all(|setting| setting.state < SettingState::Differs)
    }
}

/// After how many deliveries a failing message is given up, as read back from the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attempts {
    /// The lowest limit at which the broker itself dead-letters or drops a message. `None` if no queue has one.
    pub broker: Option<u32>,
    /// The limit to tell workers. `None` if there is none, or if a message that they give up reaches no queue.
    pub worker: Option<u32>,
}

impl Attempts {
    /// Workers get one limit for all queues. It is the highest, since the broker enforces any lower one itself.
    fn from_queues(queues: &[Self]) -> Self {
        let worker_limits: Option<Vec<_>> = queues.iter().map(|queue| queue.worker).collect();
        Self {
            broker: queues.iter().filter_map(|queue| queue.broker).min(),
            worker: worker_limits.into_iter().flatten().max(),
        }
    }
}

/// The shortest time that any of a pool's queues keeps a message. `None` if it is unknown, or has no end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    pub messages: Option<Span>,
    pub dead_letters: Option<Span>,
}

impl Retention {
    fn note_queue(&mut self, kept: Option<Span>) {
        self.messages = self.messages.into_iter().chain(kept).min();
    }

    fn note_dead_letter_queue(&mut self, kept: Option<Span>) {
        self.dead_letters = self.dead_letters.into_iter().chain(kept).min();
    }
}

/// Whose rights a pool uses.
pub struct Tenant<'a> {
    pub secrets: &'a Secrets,
    /// The admin lets this namespace use the operator's own cloud identity.
    pub may_use_identity: bool,
}

/// Reads the pool's Secrets. It makes no call to the broker, so it works while that is down.
pub async fn open(spec: &WorkerPoolSpec, tenant: Tenant<'_>) -> Result<Arc<dyn Broker>> {
    Ok(match &spec.source {
        Source::Kafka(source) => Arc::new(kafka::Kafka::open(source, spec, tenant.secrets).await?),
        Source::Prometheus(source) => Arc::new(prometheus::Prometheus::open(source, tenant.secrets).await?),
        Source::RabbitMq(source) => Arc::new(rabbitmq::RabbitMq::open(source, tenant.secrets).await?),
        Source::Redis(source) => Arc::new(redis::Redis::open(source, spec, tenant.secrets).await?),
        Source::Sqs(source) => Arc::new(sqs::Sqs::open(source, spec, &tenant).await?),
    })
}

/// The state of a setting that was read back and found right.
fn in_effect(access: Access) -> SettingState {
    match access {
        Access::Enforce => SettingState::Enforced,
        Access::Verify => SettingState::Verified,
    }
}

/// The status of a setting, from what holds or why it does not. An outage says nothing about it.
fn status_of(name: String, outcome: Result<String>, access: Access) -> Result<SettingStatus> {
    match (outcome, access) {
        (Ok(detail), _) => Ok(SettingStatus::new(name, in_effect(access), detail)),
        (Err(error), _) if error.kind == ErrorKind::Unreachable => Err(error),
        (Err(error), Access::Enforce) => Ok(SettingStatus::new(name, SettingState::Refused, error.message)),
        (Err(error), Access::Verify) => Ok(SettingStatus::new(name, SettingState::Differs, error.message)),
    }
}

/// A total is known only if all of its parts are.
fn total(parts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    parts.into_iter().try_fold(0, |sum: u64, part| Some(sum.saturating_add(part?)))
}

/// Keeps what could be read of several queues, with the first error. It fails only if none could be.
fn readable<T>(results: Vec<Result<T>>) -> Result<(Vec<T>, Option<Error>)> {
    let error = results.iter().find_map(|result| result.as_ref().err().cloned());
    let read: Vec<_> = results.into_iter().flatten().collect();
    match error {
        Some(error) if read.is_empty() => Err(error),
        error => Ok((read, error)),
    }
}
