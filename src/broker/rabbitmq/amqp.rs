//! Passive declares, on the one connection that all pools with the same server and login share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use lapin::{
    Channel,
    options::QueueDeclareOptions,
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{FieldTable, ShortString},
};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{
    connector::{Connection, Connector},
    endpoint::Endpoint,
    management::missing_queue,
};
use crate::broker::{
    Error, ErrorKind, Result,
    support::{CALL_DEADLINE, Reconnecting, within},
};

/// A channel takes one call at a time, and a missing queue closes it, so each call borrows its own.
const CHANNELS: usize = 16;
/// Each refusal costs a channel and a line in RabbitMQ's log.
const REFUSAL_RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Amqp {
    pub connector: Connector,
    vhost: String,
    link: Reconnecting<Link>,
}

type PendingDeclare = BoxFuture<'static, lapin::Result<(Channel, Declared)>>;

struct Link {
    connection: Connection,
    idle: Mutex<Vec<Channel>>,
    permits: Semaphore,
    /// Declares that timed out, by queue. Each blocks a channel, so the queue gets no other until it answers.
    blocked: Mutex<HashMap<String, PendingDeclare>>,
    refused_at: Mutex<HashMap<String, Instant>>,
}

#[derive(Clone, Copy)]
pub struct Declared {
    pub ready: u64,
    pub consumers: u32,
    pub latency: Duration,
}

impl Declared {
    pub fn is_zero(self) -> bool {
        self.ready == 0 && self.consumers == 0
    }
}

impl Amqp {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { connector: Connector::new(endpoint), vhost: endpoint.vhost.clone(), link: Reconnecting::default() }
    }

    /// `None` if this user may not declare the queue, even passively.
    pub async fn declare_passively(&self, queue: &str) -> Result<Option<Declared>> {
        let name = ShortString::try_new(queue)
            .map_err(|_| ErrorKind::InvalidSource.because(format!("queue name {queue:?} is longer than 255 bytes")))?;
        let link = self.get_link().await?;
        if link.refused_at.lock().get(queue).is_some_and(|at| at.elapsed() < REFUSAL_RETRY_INTERVAL) {
            return Ok(None);
        }
        if link.is_blocked(queue) {
            return Err(explain_unavailable(queue, "its process does not answer"));
        }
        match self.declare_on(&link, name).await {
            Ok(result) => result,
            Err(connection_error) => {
                link.connection.abort();
                self.link.discard(&link).await;
                Err(connection_error)
            }
        }
    }

    /// The latency of a call that involves no queue.
    pub async fn measure_round_trip(&self) -> Result<Duration> {
        let (link, started_at) = (self.get_link().await?, Instant::now());
        self.open_channel(&link, CALL_DEADLINE).await.map(|_| started_at.elapsed())
    }

    async fn get_link(&self) -> Result<Arc<Link>> {
        self.link.get(&self.connector.name, || async { self.connector.connect().await.map(Link::new) }).await
    }

    async fn open_channel(&self, link: &Link, timeout: Duration) -> Result<Channel> {
        let open = link.connection.client.create_channel();
        within(timeout, &self.connector.name, async { open.await.map_err(|error| self.connector.explain(&error)) })
            .await
    }

    /// The outer error is the connection's, and the inner one the queue's.
    async fn declare_on(&self, link: &Link, name: ShortString) -> Result<Result<Option<Declared>>> {
        let (_permit, queue) = (link.permits.acquire().await, name.to_string());
        let idle = link.idle.lock().pop();
        let channel = match idle {
            Some(channel) => channel,
            None => self.open_channel(link, CALL_DEADLINE).await?,
        };
        let mut declare = declare_passively(channel, name).boxed();
        let Ok(answer) = timeout(CALL_DEADLINE, &mut declare).await else {
            // If the connection still opens a channel, only this queue is silent.
            let spare = self.open_channel(link, CALL_DEADLINE / 2).await?;
            link.idle.lock().push(spare);
            link.blocked.lock().insert(queue.clone(), declare);
            return Ok(Err(explain_unavailable(&queue, "its process does not answer")));
        };
        let error = match answer {
            Ok((channel, declared)) => {
                link.idle.lock().push(channel);
                return Ok(Ok(Some(declared)));
            }
            Err(error) => error,
        };
        let lapin::ErrorKind::ProtocolError(refusal) = error.kind() else { return Err(self.connector.explain(&error)) };
        Ok(match refusal.kind() {
            AMQPErrorKind::Hard(_) => return Err(self.connector.explain(&error)),
            // RabbitMQ uses the same code for a queue that exists, and whose node or process is down.
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) if !refusal.get_message().as_str().contains("no queue '") => {
                Err(explain_unavailable(&queue, "its node or its process is down"))
            }
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) => Err(missing_queue(&queue, &self.vhost)),
            AMQPErrorKind::Soft(_) => {
                link.refused_at.lock().insert(queue, Instant::now());
                Ok(None)
            }
        })
    }
}

impl Link {
    fn new(connection: Connection) -> Self {
        let (idle, blocked, refused_at) = Default::default();
        Self { connection, idle, permits: Semaphore::new(CHANNELS), blocked, refused_at }
    }

    fn is_blocked(&self, queue: &str) -> bool {
        let mut blocked = self.blocked.lock();
        blocked.retain(|_, declare| declare.now_or_never().is_none());
        blocked.contains_key(queue)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if !self.blocked.get_mut().is_empty() {
            self.connection.abort();
        }
    }
}

pub async fn declare_passively(channel: Channel, queue: ShortString) -> lapin::Result<(Channel, Declared)> {
    let (started_at, options) = (Instant::now(), QueueDeclareOptions::default().passive());
    let reply = channel.queue_declare(queue, options, FieldTable::default()).await?;
    let (ready, consumers) = (reply.message_count().into(), reply.consumer_count());
    Ok((channel, Declared { ready, consumers, latency: started_at.elapsed() }))
}

pub fn explain_unavailable(queue: &str, cause: &str) -> Error {
    ErrorKind::Unreachable
        .because(format!("queue {queue:?} is unavailable: {cause}; check RabbitMQ's nodes and its log"))
}
