//! Receives dead letters without acknowledging them, in batches that are bounded in bytes.
//!
//! AMQP allows any bytes in a property such as `correlation_id`, but the client takes only UTF-8, and drops the
//! connection on anything else. Such a message is skipped by keeping that connection's socket open: to RabbitMQ
//! it is then unacknowledged, until this program ends.

use std::{net::TcpStream, sync::Arc, time::Duration};

use futures::StreamExt;
use lapin::{
    Channel,
    message::Delivery,
    types::{FieldTable, ShortString},
};
use tokio::time::{sleep, timeout};

use super::{Server, amqp, connector::Connection};
use crate::broker::{Error, ErrorKind, Result, error::root_cause, within};

const MAX_BATCH_MESSAGES: usize = 500;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// RabbitMQ's default for the largest message.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// How long to wait for a message that was counted, and that another reader may have taken since.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// RabbitMQ blocks publishers, without a word, while it is short of memory or disk.
const BASE_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_BYTES_PER_SECOND: usize = 100_000;
/// Each takes a connection.
const MAX_SKIPPED_MESSAGES: usize = 100;
/// For RabbitMQ to take back the messages of a connection that has ended.
const REQUEUE_DELAY: Duration = Duration::from_secs(1);

pub struct Receiver {
    pub queue: String,
    server: Arc<Server>,
    connection: Connection,
    channel: Channel,
    /// The mean size by RabbitMQ's statistics, which foretells large messages behind small ones.
    mean_bytes: usize,
    batch_size: usize,
    /// How many more to receive one at a time, so that a connection that fails holds no readable message.
    single_count: usize,
    skipping_sockets: Vec<Option<TcpStream>>,
}

pub fn explain(error: lapin::Error) -> Error {
    ErrorKind::BadReply.because(format!("RabbitMQ answered: {}", root_cause(&error)))
}

pub fn compute_timeout(transferred_bytes: usize) -> Duration {
    BASE_TIMEOUT + Duration::from_secs((transferred_bytes / MIN_BYTES_PER_SECOND) as u64)
}

async fn connect(server: &Server) -> Result<(Connection, Channel)> {
    let connection = server.amqp.connector.connect().await?;
    let channel = connection.client.create_channel().await.map_err(explain)?;
    channel.confirm_select(Default::default()).await.map_err(explain)?;
    Ok((connection, channel))
}

fn is_unreadable_message(error: &lapin::Error) -> bool {
    matches!(error.kind(), lapin::ErrorKind::ParsingError(_))
}

impl Receiver {
    pub async fn open(server: Arc<Server>, queue: String) -> Result<Self> {
        let activity = server.management.read_activity(&queue).await?;
        let mean_bytes = activity
            .message_bytes_ready
            .zip(activity.messages_ready)
            .and_then(|(bytes, count)| bytes.checked_div(count));
        let (connection, channel) = connect(&server).await?;
        let (mean_bytes, skipping_sockets) = (mean_bytes.unwrap_or(0) as usize, Vec::new());
        Ok(Self { queue, server, connection, channel, mean_bytes, batch_size: 1, single_count: 0, skipping_sockets })
    }

    /// Publishes on it are confirmed.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub async fn read_depth(&self) -> Result<u64> {
        let declare = amqp::declare_passively(self.channel.clone(), self.queue.as_str().into());
        within(BASE_TIMEOUT, &self.server.amqp.connector.name, async { Ok(declare.await.map_err(explain)?.1.ready) })
            .await
    }

    /// `None` once the queue is empty.
    pub async fn receive_one(&mut self) -> Result<Option<Delivery>> {
        loop {
            let get = async { Ok(self.channel.basic_get(self.queue.as_str().into(), Default::default()).await) };
            match within(compute_timeout(MAX_MESSAGE_BYTES), &self.server.amqp.connector.name, get).await? {
                Err(error) if is_unreadable_message(&error) => {
                    let failed = self.reconnect().await?;
                    self.skipping_sockets.push(failed.socket);
                    if self.skipping_sockets.len() >= MAX_SKIPPED_MESSAGES {
                        return self.explain_skipped().map_or(Ok(None), Err);
                    }
                }
                result => return Ok(result.map_err(explain)?.map(|message| message.delivery)),
            }
        }
    }

    /// Up to `limit` messages, and none only once the queue is empty.
    pub async fn receive_batch(&mut self, limit: usize) -> Result<Vec<Delivery>> {
        let mut batch = Vec::new();
        let count = self.read_depth().await?.min(limit.min(self.batch_size) as u64) as u16;
        if count > 1 && self.single_count == 0 {
            let consume = async { Ok(self.consume(count).await) };
            match within(compute_timeout(MAX_MESSAGE_BYTES), &self.server.amqp.connector.name, consume).await? {
                Err(error) if is_unreadable_message(&error) => {
                    self.reconnect().await?.abort();
                    self.single_count = count.into();
                    sleep(REQUEUE_DELAY).await;
                }
                result => batch = result.map_err(explain)?,
            }
        }
        if batch.is_empty() {
            self.single_count = self.single_count.saturating_sub(1);
            batch.extend(self.receive_one().await?);
        }
        // Sizes are known only on arrival, so the batch starts at one message and grows.
        let largest_bytes = batch.iter().map(|delivery| delivery.data.len()).fold(self.mean_bytes.max(1), usize::max);
        self.batch_size = (MAX_BATCH_BYTES / largest_bytes).clamp(1, MAX_BATCH_MESSAGES).min(4 * batch.len().max(1));
        Ok(batch)
    }

    /// A consumer takes them in one go. Each `basic.get` would wait for a quorum queue's disk.
    async fn consume(&self, count: u16) -> lapin::Result<Vec<Delivery>> {
        self.channel.basic_qos(count, Default::default()).await?;
        let (name, tag) = (self.queue.as_str().into(), ShortString::default());
        let mut consumer = self.channel.basic_consume(name, tag, Default::default(), FieldTable::default()).await?;
        let mut batch = Vec::new();
        while batch.len() < count.into()
            && let Ok(Some(delivery)) = timeout(IDLE_TIMEOUT, consumer.next()).await
        {
            batch.push(delivery?);
        }
        self.channel.basic_cancel(consumer.tag(), Default::default()).await?;
        // On a slow link, some were still on their way. The stream ends after them.
        while let Some(delivery) = consumer.next().await {
            batch.push(delivery?);
        }
        Ok(batch)
    }

    pub async fn requeue_all(&mut self) -> Result<()> {
        self.skipping_sockets.clear();
        self.channel.close(200, "peeked".into()).await.map_err(explain)?;
        self.reconnect().await.map(drop)
    }

    /// Returns the old connection.
    async fn reconnect(&mut self) -> Result<Connection> {
        let (connection, channel) = connect(&self.server).await?;
        self.channel = channel;
        Ok(std::mem::replace(&mut self.connection, connection))
    }

    pub fn explain_skipped(&self) -> Option<Error> {
        let count = Some(self.skipping_sockets.len()).filter(|count| *count > 0)?;
        Some(ErrorKind::BadReply.because(format!(
            "{count} of the dead letters in {} stay there, because a property such as correlation_id is not UTF-8; move them with a RabbitMQ shovel",
            self.queue
        )))
    }
}
