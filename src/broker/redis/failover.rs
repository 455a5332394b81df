//! A pool's source: one database, or each one in a failover list such as kombu's `redis://a;redis://b`.
//!
//! Each client stays on the server that it last reached, so any server in the list may hold the backlog.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::{Database, endpoint::Endpoint};
use crate::{
    api::{Access, RedisSource, WorkerPoolSpec},
    broker::{Broker, DeadLetterQueue, Error, Notice, Observation, Pacing, QueueId, Report, Result, Secrets, readable},
    settings::{DeadLettering, Settings},
};

/// How long a poll waits for a server that failed the previous poll, once another has answered.
const FAILED_SERVER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Redis {
    /// At least one.
    members: Vec<Member>,
}

struct Member {
    database: Database,
    last_error: Mutex<Option<Error>>,
    /// Its last reading had messages, and no other server has shown any since.
    has_backlog: AtomicBool,
}

impl Redis {
    pub async fn open(source: &RedisSource, spec: &WorkerPoolSpec, secrets: &Secrets) -> Result<Self> {
        let open_member = |endpoint| {
            Ok(Member {
                database: Database::open(endpoint, source, spec)?,
                last_error: Mutex::default(),
                has_backlog: false.into(),
            })
        };
        Ok(Self {
            members: Endpoint::read(source, secrets).await?.into_iter().map(open_member).collect::<Result<_>>()?,
        })
    }

    async fn observe_members(&self) -> Result<Observation> {
        let has_answer = watch::Sender::new(false);
        let results = join_all(self.members.iter().map(|member| member.observe(&has_answer))).await;
        let has_messages =
            |observation: &Observation| observation.reading.depth() > 0 || observation.reading.delayed > Some(0);
        let is_any_in_use = results.iter().flatten().any(has_messages);
        let mut backlog_error = None;
        for (member, result) in self.members.iter().zip(&results) {
            match result {
                Ok(observation) => member.has_backlog.store(has_messages(observation), Relaxed),
                // The clients have failed over.
                Err(_) if is_any_in_use => member.has_backlog.store(false, Relaxed),
                Err(error) if member.has_backlog.load(Relaxed) => backlog_error = Some(error.clone()),
                Err(_) => {}
            }
        }
        let (observations, error) = readable(results)?;
        let mut merged = merge_observations(observations);
        merged.incomplete = merged.incomplete.or(backlog_error);
        merged.notice = merged.notice.or(error.map(|error| Notice {
            reason: "FailoverServerUnreadable",
            message: format!("the other servers of the failover list are read, but {error}"),
            stalls_work: false,
        }));
        Ok(merged)
    }
}

impl Member {
    async fn observe(&self, has_answer: &watch::Sender<bool>) -> Result<Observation> {
        let last_error = self.last_error.lock().clone();
        let timeout = async {
            let error = last_error?;
            has_answer.subscribe().wait_for(|has_answer| *has_answer).await.map(drop).ok()?;
            sleep(FAILED_SERVER_TIMEOUT).await;
            Some(error)
        };
        let result = tokio::select! { result = self.database.observe() => result, Some(error) = timeout => Err(error) };
        *self.last_error.lock() = result.as_ref().err().cloned();
        has_answer.send_modify(|has_answer| *has_answer |= result.is_ok());
        result
    }
}

/// Takes the largest backlog, not the sum: the servers may be replicas of one another, or proxies for one master.
fn merge_observations(observations: Vec<Observation>) -> Observation {
    let unseen_queues = observations.iter().fold(u64::MAX, |mask, other| mask & other.reading.unseen_queues);
    let dead_letters = observations.iter().map(|other| (other.dead_letters, other.dead_letter_age));
    let (dead_letters, dead_letter_age) = dead_letters.max_by_key(|(depth, _)| *depth).unwrap_or_default();
    // Reversed, so that the first server wins a tie.
    let largest = observations.into_iter().rev().max_by_key(|Observation { reading, incomplete, .. }| {
        (reading.depth(), reading.delayed, incomplete.is_none(), reading.unseen_queues.count_zeros())
    });
    let mut merged = Observation { dead_letters, dead_letter_age, ..largest.unwrap_or_default() };
    merged.reading.unseen_queues = unseen_queues;
    merged
}

#[async_trait]
impl Broker for Redis {
    async fn observe(&self) -> Result<Observation> {
        match &self.members[..] {
            [only] => only.database.observe().await,
            _ => Box::pin(self.observe_members()).await,
        }
    }

    async fn configure(&self, settings: &Settings, access: Access) -> Result<Report> {
        self.members[0].database.configure(settings, access).await
    }

    /// In a failover list, those of each master that can be reached.
    async fn dead_letter_queues(&self, desired: &DeadLettering) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
        let get_queues = async |Member { database, .. }: &Member| {
            if self.members.len() > 1 {
                database.server.link.require_writable().await?;
            }
            database.dead_letter_queues(desired).await
        };
        let mut results = Vec::new();
        for member in &self.members {
            results.push(get_queues(member).await);
        }
        Ok(readable(results)?.0.into_iter().flatten().collect())
    }

    fn pacing(&self, is_scaled_to_zero: bool) -> Pacing {
        let pacings = self.members.iter().map(|member| member.database.pacing(is_scaled_to_zero));
        pacings.max_by_key(|pacing| pacing.least_interval).unwrap_or_default()
    }

    fn queues(&self) -> Vec<QueueId> {
        self.members[0].database.queues()
    }
}
