//! The worker's environment variables. The operator injects those named `WORKERPOOL_*`.

use std::net::SocketAddr;
use std::time::Duration;

use clap::{Args, value_parser};

use crate::broker::BrokerKind;
use crate::retry::Retries;

#[derive(Args)]
pub struct Settings {
    /// RabbitMQ is found through AMQP_URL, Redis through REDIS_URL, and SQS through the usual AWS_* variables.
    /// Kafka is found through KAFKA_BOOTSTRAP_SERVERS and KAFKA_GROUP.
    #[arg(long, env = "BROKER")]
    pub broker: BrokerKind,
    /// Queue names; for SQS, queue URLs.
    #[arg(long, env = "QUEUES", value_delimiter = ',', required = true)]
    pub queues: Vec<String>,
    /// Jobs to run at once.
    #[arg(long, env = "WORKERPOOL_CONCURRENCY", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub concurrency: u16,
    /// Messages to hold, running ones included. Defaults to the concurrency.
    #[arg(long, env = "WORKERPOOL_PREFETCH", value_parser = value_parser!(u16).range(1..))]
    prefetch: Option<u16>,
    /// A job that runs longer fails.
    #[arg(long, env = "WORKERPOOL_TIMEOUT_SECONDS")]
    timeout_seconds: Option<u64>,
    #[command(flatten)]
    pub retries: Retries,
    /// Where to serve /metrics.
    #[arg(long, env = "METRICS_ADDRESS")]
    pub metrics_address: Option<SocketAddr>,
}

impl Settings {
    pub fn prefetch(&self) -> u16 {
        self.prefetch.unwrap_or(self.concurrency)
    }

    pub fn job_timeout(&self) -> Option<Duration> {
        self.timeout_seconds.map(Duration::from_secs)
    }
}
