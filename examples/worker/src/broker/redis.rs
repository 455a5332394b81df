use std::collections::{HashMap, VecDeque};
use std::env;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Script};
use tokio::time::sleep;

use super::{Message, Source};
use crate::settings::Settings;

/// After a queue's name, it names the list of jobs in progress: the pool's `processingSuffix`.
pub const PROCESSING_SUFFIX: &str = ":processing";

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis.lua")));
const POLL: Duration = Duration::from_millis(100);
/// A command that times out ends the process, so this outlasts a stalled server.
const COMMAND_TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));
const DEFAULT_JOB_TIMEOUT: Duration = Duration::from_secs(3600);
const LEASE_MARGIN: Duration = Duration::from_secs(5);

pub struct Redis {
    /// They take turns; the next is in front.
    queues: VecDeque<Arc<Queue>>,
    lease: Duration,
}

struct Queue {
    connection: MultiplexedConnection,
    keys: [String; 5],
    max_attempts: Option<u32>,
}

struct Taken {
    queue: Arc<Queue>,
    job: Vec<u8>,
    delivery: u32,
}

pub async fn connect(settings: &Settings) -> Result<Redis> {
    let client = Client::open(env::var("REDIS_URL").context("REDIS_URL")?)?;
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(COMMAND_TIMEOUT).set_response_timeout(COMMAND_TIMEOUT);
    let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    let targets = env::var("WORKERPOOL_DEAD_LETTER_QUEUES").unwrap_or_else(|_| "{}".into());
    let targets: HashMap<String, String> = serde_json::from_str(&targets)?;
    let open = |name: &String| {
        let [processing, leases, deliveries, usual] =
            [PROCESSING_SUFFIX, ":leases", ":deliveries", "-dlq"].map(|suffix| format!("{name}{suffix}"));
        let keys = [name.clone(), processing, leases, deliveries, targets.get(name).cloned().unwrap_or(usual)];
        Arc::new(Queue { connection: connection.clone(), keys, max_attempts: settings.retries.max_attempts })
    };
    // The last job that was prefetched waits for all before it.
    let timeout = settings.job_timeout().unwrap_or(DEFAULT_JOB_TIMEOUT);
    let lease = timeout * settings.prefetch().div_ceil(settings.concurrency).into() + LEASE_MARGIN;
    Ok(Redis { queues: settings.queues.iter().map(open).collect(), lease })
}

impl Queue {
    async fn act<T: FromRedisValue>(&self, action: &str, job: &[u8], time: Duration) -> Result<T> {
        let mut call = SCRIPT.key(&self.keys[..]);
        call.arg(action).arg(job).arg(time.as_secs_f64()).arg(self.max_attempts);
        Ok(call.invoke_async(&mut self.connection.clone()).await?)
    }
}

#[async_trait]
impl Source for Redis {
    async fn receive(&mut self) -> Result<Option<Box<dyn Message>>> {
        for _ in 0..self.queues.len() {
            let queue = self.queues[0].clone();
            self.queues.rotate_left(1);
            if let Some((job, delivery)) = queue.act("take", b"", self.lease).await? {
                return Ok(Some(Box::new(Taken { queue, job, delivery })));
            }
        }
        sleep(POLL).await;
        Ok(None)
    }
}

#[async_trait]
impl Message for Taken {
    fn body(&self) -> &[u8] {
        &self.job
    }

    fn delivery(&self) -> Option<u32> {
        Some(self.delivery)
    }

    async fn acknowledge(&self) -> Result<()> {
        self.queue.act("acknowledge", &self.job, Duration::ZERO).await
    }

    async fn release(&self) -> Result<()> {
        self.queue.act("release", &self.job, Duration::ZERO).await
    }

    async fn defer(&self, wait: Duration) -> Result<bool> {
        self.queue.act("defer", &self.job, wait).await.map(|()| true)
    }

    /// A list has no place for a note, so the job arrives as it was sent.
    async fn dead_letter(&self, _reason: &str, _attempts: u32) -> Result<()> {
        self.queue.act("dead-letter", &self.job, Duration::ZERO).await
    }
}
