//! One adapter for each broker, behind two traits.

mod kafka;
mod rabbitmq;
pub mod redis;
mod sqs;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use crate::settings::Settings;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum BrokerKind {
    Kafka,
    Rabbitmq,
    Redis,
    Sqs,
}

#[async_trait]
pub trait Source: Send {
    /// Waits up to a second for a message. It is never cancelled, which could strand one.
    async fn receive(&mut self) -> Result<Option<Box<dyn Message>>>;
    /// Asks for no more messages. Those already received can still be settled.
    async fn stop(&mut self) -> Result<()> {
        Ok(())
    }
    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
pub trait Message: Send + Sync {
    fn body(&self) -> &[u8];
    /// Which delivery this is, from 1, if the broker counts them and dead-letters after the last.
    /// Otherwise the worker makes all the attempts in a row, and then calls `dead_letter`.
    fn delivery(&self) -> Option<u32> {
        None
    }
    async fn acknowledge(&self) -> Result<()>;
    /// Hands the message back, to be delivered again.
    async fn release(&self) -> Result<()>;
    /// Hands it back for after `wait`, and says whether the broker can do that.
    async fn defer(&self, _wait: Duration) -> Result<bool> {
        Ok(false)
    }
    /// Moves it to the dead-letter queue. The original goes only once the copy is safe.
    async fn dead_letter(&self, reason: &str, attempts: u32) -> Result<()>;
}

pub async fn connect_source(settings: &Settings) -> Result<Box<dyn Source>> {
    let queues = &settings.queues;
    Ok(match settings.broker {
        BrokerKind::Kafka => Box::new(kafka::connect(queues, settings.concurrency)?),
        BrokerKind::Rabbitmq => {
            Box::new(rabbitmq::connect(queues, settings.prefetch(), settings.retries.max_attempts).await?)
        }
        BrokerKind::Redis => Box::new(redis::connect(settings).await?),
        BrokerKind::Sqs => Box::new(sqs::connect(queues).await),
    })
}
