use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use lapin::message::Delivery;
use lapin::options::{BasicPublishOptions, BasicRejectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, ShortString};
use lapin::{Channel, Confirmation, Connection};
use tokio::time::timeout;

use super::{Message, Source};

/// Both hold the deliveries before this one. A quorum queue sets the first, and this worker the second.
const BROKERS_COUNT: &str = "x-delivery-count";
const OWN_COUNT: &str = "workerpool-attempts";

pub struct RabbitMq {
    connection: Connection,
    channel: Channel,
    /// Each consumer's tag is its queue's name.
    queues: Vec<ShortString>,
    deliveries: SelectAll<BoxStream<'static, (ShortString, lapin::Result<Delivery>)>>,
    max_attempts: Option<u32>,
}

pub async fn connect(queues: &[String], prefetch: u16, max_attempts: Option<u32>) -> Result<RabbitMq> {
    let url = env::var("AMQP_URL").context("AMQP_URL")?;
    let connection = Connection::connect(&url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    // RabbitMQ applies this to each queue: quorum queues have no limit for a whole channel.
    channel.basic_qos(prefetch, Default::default()).await?;
    let queues: Vec<ShortString> = queues.iter().map(|queue| queue.as_str().into()).collect();
    let mut deliveries = SelectAll::new();
    for queue in queues.clone() {
        let consume = channel.basic_consume(queue.clone(), queue.clone(), Default::default(), Default::default());
        deliveries.push(consume.await?.map(move |delivery| (queue.clone(), delivery)).boxed());
    }
    Ok(RabbitMq { connection, channel, queues, deliveries, max_attempts })
}

impl RabbitMq {
    /// A classic queue says only that a message came back, from a failure or a crash. So it is swapped
    /// for a copy that carries the count. If the queue is too full for the copy, it becomes a dead letter early.
    async fn count_return(&mut self, queue: ShortString, delivery: &Delivery, max_attempts: u32) -> Result<()> {
        let attempts = count(delivery, OWN_COUNT).unwrap_or(0).saturating_add(1);
        if attempts >= max_attempts {
            return delivery.dead_letter("", attempts).await;
        }
        let mut headers = delivery.properties.headers().clone().unwrap_or_default();
        headers.insert(OWN_COUNT.into(), AMQPValue::LongLongInt(attempts.into()));
        // A dead-letter exchange may route by the message's own key, so the copy keeps it and goes by BCC.
        let key =
            if names_a_queue(&self.connection, &delivery.routing_key).await? { &queue } else { &delivery.routing_key };
        headers.insert("BCC".into(), AMQPValue::FieldArray(vec![AMQPValue::LongString(queue.as_str().into())].into()));
        let properties = delivery.properties.clone().with_headers(headers);
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let copy = self.channel.basic_publish("".into(), key.clone(), options, &delivery.data, properties).await?;
        match copy.await? {
            Confirmation::Ack(None) => delivery.acknowledge().await,
            _ => delivery.dead_letter("", attempts).await,
        }
    }
}

async fn names_a_queue(connection: &Connection, key: &ShortString) -> Result<bool> {
    // A missing queue closes the channel that asked for it.
    let (spare, passive) =
        (connection.create_channel().await?, QueueDeclareOptions { passive: true, ..Default::default() });
    let answer = spare.queue_declare(key.clone(), passive, Default::default()).await;
    let is_missing =
        |error: &lapin::Error| matches!(error.kind(), lapin::ErrorKind::ProtocolError(error) if error.get_id() == 404);
    Ok(!answer.is_err_and(|error| is_missing(&error)))
}

fn count(delivery: &Delivery, header: &str) -> Option<u32> {
    delivery.properties.headers().as_ref()?.inner().get(header)?.as_long_long_int()?.try_into().ok()
}

#[async_trait]
impl Source for RabbitMq {
    async fn receive(&mut self) -> Result<Option<Box<dyn Message>>> {
        let Ok(next) = timeout(Duration::from_millis(200), self.deliveries.next()).await else { return Ok(None) };
        let (queue, delivery) = next.context("the queue is gone")?;
        let delivery = delivery?;
        if let Some(max_attempts) = self.max_attempts
            && delivery.redelivered
            && count(&delivery, BROKERS_COUNT).is_none()
        {
            self.count_return(queue, &delivery, max_attempts).await?;
            return Ok(None);
        }
        Ok(Some(Box::new(delivery)))
    }

    async fn stop(&mut self) -> Result<()> {
        for queue in &self.queues {
            self.channel.basic_cancel(queue.clone(), Default::default()).await?;
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        // Closing the channel first makes sure that the last acknowledgement has arrived.
        self.channel.close(200, "stopping".into()).await?;
        Ok(self.connection.close(200, "stopping".into()).await?)
    }
}

#[async_trait]
impl Message for Delivery {
    fn body(&self) -> &[u8] {
        &self.data
    }

    fn delivery(&self) -> Option<u32> {
        Some(count(self, BROKERS_COUNT).or(count(self, OWN_COUNT)).unwrap_or(0).saturating_add(1))
    }

    async fn acknowledge(&self) -> Result<()> {
        self.ack(Default::default()).await?;
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        // Not a nack: from RabbitMQ 4.3 on, only a reject counts towards the delivery limit.
        self.reject(BasicRejectOptions { requeue: true }).await?;
        Ok(())
    }

    async fn dead_letter(&self, _reason: &str, _attempts: u32) -> Result<()> {
        self.reject(BasicRejectOptions { requeue: false }).await?;
        Ok(())
    }
}
