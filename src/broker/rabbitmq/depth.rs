//! One queue's depth. A quorum queue whose leader is silent declares as 0 messages and 0 consumers, with no
//! error, so a fall to zero counts only once it is confirmed.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{
    Server,
    amqp::{Declared, explain_unavailable},
    counts::{self, Counts},
    management::missing_queue,
};
use crate::broker::{Error, ErrorKind, Result};

/// How long RabbitMQ waits for a leader before it answers 0.
const LEADER_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_CONFIRMATION_ATTEMPTS: usize = 3;
const RECOVERY_TIME: Duration = Duration::from_secs(12);

pub struct DepthReader {
    pub queue: String,
    history: Mutex<History>,
}

#[derive(Clone, Copy, Default)]
enum History {
    #[default]
    Unread,
    Zero,
    /// It had a message or a consumer.
    Active,
    /// When it was last without a leader. While its nodes restart, a zero can come at once and still be false.
    Unavailable(Instant),
}

impl DepthReader {
    pub fn new(queue: &str) -> Self {
        Self { queue: queue.into(), history: Mutex::default() }
    }

    /// The exact depth where AMQP gives it, and the counts unless the management API is away.
    pub async fn read(
        &self,
        server: &Server,
        is_scaled_to_zero: bool,
        added_lag: Duration,
    ) -> Result<(u64, Result<Counts>)> {
        let queue = &self.queue;
        let declared = server.amqp.declare_passively(queue).await?;
        let counts = server.counts.get(queue, is_scaled_to_zero && declared.is_some_and(Declared::is_zero)).await;
        let known_counts = counts.as_ref().ok().copied().flatten();
        if known_counts.is_some_and(|counts| counts.is_unavailable) {
            return Err(self.record_unavailable());
        }
        let Some(mut declared) = declared else {
            let counts = counts?.ok_or_else(|| missing_queue(queue, &server.management.vhost))?;
            let ready = counts.ready.ok_or_else(|| {
                ErrorKind::BadReply.because(format!(
                    "RabbitMQ gives no depth for queue {queue:?}; give its user read and configure permission on it"
                ))
            })?;
            return Ok((ready, Ok(counts)));
        };
        if declared.is_zero() && !known_counts.is_some_and(|counts| counts.is_classic) {
            declared = self.confirm_zero(server, declared, known_counts.unwrap_or_default()).await?;
        }
        *self.history.lock() = if declared.is_zero() { History::Zero } else { History::Active };
        Ok((declared.ready, counts.map(|counts| counts.unwrap_or_default().beside(declared.consumers > 0, added_lag))))
    }

    async fn confirm_zero(&self, server: &Server, zero: Declared, counts: Counts) -> Result<Declared> {
        let history = *self.history.lock();
        match history {
            History::Zero => return Ok(zero),
            History::Unread if counts.held().unwrap_or(0) == 0 && zero.latency < LEADER_TIMEOUT => return Ok(zero),
            History::Unavailable(since) if since.elapsed() < RECOVERY_TIME => return Err(self.explain_silent_leader()),
            _ => {}
        }
        if counts::is_unavailable(&server.management, &self.queue).await? {
            return Err(self.record_unavailable());
        }
        // The statistics cannot settle it: those of a silent leader stay as they last were.
        let (mut fastest, mut round_trip) = (Declared { latency: Duration::MAX, ..zero }, Duration::MAX);
        for _ in 0..MAX_CONFIRMATION_ATTEMPTS {
            let Some(declared) = server.amqp.declare_passively(&self.queue).await? else { break };
            if !declared.is_zero() || declared.latency < LEADER_TIMEOUT {
                return Ok(declared);
            }
            fastest.latency = fastest.latency.min(declared.latency);
            round_trip = round_trip.min(server.amqp.measure_round_trip().await?);
        }
        // On a slow network, every answer takes that long.
        if fastest.latency < round_trip.saturating_add(LEADER_TIMEOUT / 4) {
            return Ok(fastest);
        }
        Err(self.explain_silent_leader())
    }

    fn record_unavailable(&self) -> Error {
        *self.history.lock() = History::Unavailable(Instant::now());
        self.explain_silent_leader()
    }

    fn explain_silent_leader(&self) -> Error {
        explain_unavailable(&self.queue, "it has no leader that answers, or no majority of its nodes")
    }
}
