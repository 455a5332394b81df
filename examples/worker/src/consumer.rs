//! The consume loop: prefetch, concurrency, the job timeout, retries and graceful shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::Signal;
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::broker::{Message, connect_source};
use crate::handler::{Handler, Outcome};
use crate::job::{Job, SCHEMA_VERSION};
use crate::retry::Failure;
use crate::settings::Settings;

/// Receives the steps of each message, for metrics or tracing. `job` is `None` if the body does not parse.
pub trait Observer: Send + Sync {
    fn record_delivery(&self, _job: Option<&Job>) -> Result<()> {
        Ok(())
    }
    fn record_start(&self, job: Option<&Job>, attempt: u32) -> Result<()>;
    fn record_result(&self, job: Option<&Job>, result: &Result<Outcome, Failure>) -> Result<()>;
}

struct Consumer {
    settings: Settings,
    handler: Box<dyn Handler>,
    observer: Box<dyn Observer>,
    slots: Semaphore,
    stopping: SetOnce<()>,
}

/// Runs until `terminate` fires and the running jobs have finished, or until the broker fails.
pub async fn run_consumer(
    settings: Settings,
    handler: Box<dyn Handler>,
    observer: Box<dyn Observer>,
    mut terminate: Signal,
) -> Result<()> {
    let mut source = connect_source(&settings).await?;
    let (prefetch, slots) = (usize::from(settings.prefetch()), Semaphore::new(settings.concurrency.into()));
    let consumer = Arc::new(Consumer { settings, handler, observer, slots, stopping: SetOnce::new() });

    let mut unacked = JoinSet::new();
    loop {
        let has_capacity = unacked.len() < prefetch;
        tokio::select! {
            biased;
            _ = terminate.recv() => break,
            Some(settled) = unacked.join_next() => settled??,
            () = async {}, if has_capacity => {
                if let Some(message) = source.receive().await? {
                    unacked.spawn(consumer.clone().process_message(message));
                }
            }
        }
    }

    source.stop().await?;
    // Messages that wait for a slot or a retry go back, so that the grace period need cover only one job.
    consumer.slots.close();
    consumer.stopping.set(())?;
    unacked.join_all().await.into_iter().collect::<Result<()>>()?;
    source.close().await
}

impl Consumer {
    async fn process_message(self: Arc<Self>, message: Box<dyn Message>) -> Result<()> {
        let job = serde_json::from_slice::<Job>(message.body()).ok();
        let job = job.as_ref();
        self.observer.record_delivery(job)?;
        let Ok(_slot) = self.slots.acquire().await else {
            return message.release().await;
        };
        let retries = &self.settings.retries;
        let mut attempt = message.delivery().unwrap_or(1);
        loop {
            self.observer.record_start(job, attempt)?;
            let result = self.attempt_job(job).await;
            self.observer.record_result(job, &result)?;
            let Err(failure) = result else {
                return message.acknowledge().await;
            };
            eprintln!("attempt {attempt} failed: {failure} (trace {})", job.map_or("none", |job| &job.trace_id));

            let is_last = retries.max_attempts == Some(attempt);
            let is_counted = message.delivery().is_some();
            if retries.is_hopeless(&failure, job.map_or(0.0, Job::age_seconds)) || (is_last && !is_counted) {
                return message.dead_letter(&failure.to_string(), attempt).await;
            }
            let backoff = if is_last { Duration::ZERO } else { retries.wait_after(attempt) };
            if message.defer(backoff).await? {
                return Ok(());
            }
            let is_stopping = timeout(backoff, self.stopping.wait()).await.is_ok();
            if is_counted || is_stopping {
                return message.release().await;
            }
            attempt += 1;
            self.observer.record_delivery(job)?;
        }
    }

    async fn attempt_job(&self, job: Option<&Job>) -> Result<Outcome, Failure> {
        let job = job.ok_or_else(|| Failure::Permanent("the message is not a job".into()))?;
        if job.schema_version != SCHEMA_VERSION {
            return Err(Failure::Permanent(format!("schema version {} is not known", job.schema_version)));
        }
        let job_timeout = self.settings.job_timeout().unwrap_or(Duration::MAX);
        let result = timeout(job_timeout, self.handler.handle_job(job)).await;
        result.unwrap_or_else(|_| Err(Failure::Transient(format!("the job ran for over {job_timeout:?}"))))
    }
}
