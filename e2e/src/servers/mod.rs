//! Brokers and other servers, one file each. Each starts on first use and is then shared.

pub mod aws_gate;
pub mod kafka;
pub mod payments;
pub mod postgres;
pub mod prometheus;
pub mod rabbitmq;
pub mod redis;
pub mod sqs;
pub mod webhook;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde_json::Value;
use tokio::process::Command;

pub use kafka::Kafka;
pub use payments::Payments;
pub use postgres::Postgres;
pub use prometheus::Prometheus;
pub use rabbitmq::RabbitMq;
pub use redis::Redis;
pub use sqs::Sqs;
pub use webhook::Webhook;

use crate::bed::{Bed, Process};
use crate::job::Job;

/// The Secret in which a scenario keeps [`Broker::credentials`].
pub const SECRET: &str = "broker";

/// Starts a server's process, and after its end another with the same ports and data.
pub struct Launcher {
    command: Mutex<Command>,
    log: PathBuf,
}

impl Launcher {
    fn new(command: Command, log: PathBuf) -> Self {
        Self { command: Mutex::new(command), log }
    }

    pub fn spawn(&self) -> Result<Process> {
        Process::spawn(&mut self.command.lock().unwrap_or_else(PoisonError::into_inner), &self.log)
    }
}

/// One scenario's private share of a broker. Its queues' names clash with no one else's.
pub trait Broker: Sized {
    /// What the reference worker calls this broker.
    const NAME: &str;

    fn open(bed: &'static Bed, share: &str) -> impl Future<Output = Result<Self>>;

    fn declare(&self, queue: &str) -> impl Future<Output = Result<()>>;

    /// Returns once the broker has the jobs.
    fn send(&self, queue: &str, jobs: &[Job]) -> impl Future<Output = Result<()>>;

    /// How many messages wait. It fails if the queue does not exist.
    fn depth(&self, queue: &str) -> impl Future<Output = Result<u64>>;

    /// The keys of [`SECRET`]. The reference worker gets them as environment variables.
    fn credentials(&self) -> Value;

    /// A pool's `spec.source`.
    fn source(&self, queues: &[&str]) -> Value;

    /// What the reference worker must be told in order to find `queue`.
    fn address_of(&self, queue: &str) -> String {
        queue.to_owned()
    }
}
