//! Adds the ledger and a count of duplicate effects to the example worker's metrics.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use example_worker::consumer::Observer;
use example_worker::handler::Outcome;
use example_worker::job::Job;
use example_worker::metrics::{Counters, Metrics, increment_counter};
use example_worker::retry::Failure;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prometheus_client::registry::Registry;
use workerpool_e2e::job::{self, Entry, Step};

use crate::parse_test_job;

#[derive(Args)]
pub struct ObserverOptions {
    /// The file to which each step of each job is appended.
    #[arg(long, env = "LEDGER", default_value = "/dev/stdout")]
    ledger: PathBuf,
    /// A directory that all workers share, in which each finished job leaves a file. It stands for the
    /// table that a real job writes to. Without it, duplicate effects are not measured.
    #[arg(long, env = "EFFECTS_DIR")]
    effects_dir: Option<PathBuf>,
}

pub struct LedgerObserver {
    metrics: Metrics,
    ledger: File,
    pod: String,
    effects: Counters,
    effects_directory: Option<PathBuf>,
}

impl LedgerObserver {
    pub fn new(options: ObserverOptions, pod: String, registry: &mut Registry) -> Result<Self> {
        let (metrics, effects) = (Metrics::register(registry), Counters::default());
        if options.effects_dir.is_some() {
            [false, true].into_iter().for_each(|duplicate| increment_counter(&effects, "duplicate", duplicate, 0));
        }
        registry.register("job_effects", "Effects that were applied", effects.clone());
        let ledger = File::options().create(true).append(true).open(&options.ledger)?;
        Ok(Self { metrics, ledger, pod, effects, effects_directory: options.effects_dir })
    }

    fn append_entry(&self, step: Step, job: Option<&Job>) -> Result<()> {
        let Some(job) = job.and_then(parse_test_job) else { return Ok(()) };
        // One write a line, so that the lines of different pods do not mix.
        let line = serde_json::to_string(&Entry { step, at: job::now(), pod: self.pod.clone(), job })? + "\n";
        Ok((&self.ledger).write_all(line.as_bytes())?)
    }

    fn count_effect(&self, job: &Job) -> Result<()> {
        let Some(directory) = &self.effects_directory else { return Ok(()) };
        let path = directory.join(format!("job-{}", utf8_percent_encode(&job.id, NON_ALPHANUMERIC)));
        let is_duplicate = match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => true,
            created => created.map(|_| false)?,
        };
        increment_counter(&self.effects, "duplicate", is_duplicate, 1);
        Ok(())
    }
}

impl Observer for LedgerObserver {
    fn record_delivery(&self, job: Option<&Job>) -> Result<()> {
        self.append_entry(Step::Delivered, job)
    }

    fn record_start(&self, job: Option<&Job>, attempt: u32) -> Result<()> {
        self.append_entry(Step::Started, job)?;
        self.metrics.record_start(job, attempt)
    }

    fn record_result(&self, job: Option<&Job>, result: &Result<Outcome, Failure>) -> Result<()> {
        self.metrics.record_result(job, result)?;
        if let (Some(job), Ok(outcome)) = (job, result)
            && outcome.is_applied()
        {
            self.count_effect(job)?;
        }
        self.append_entry(if result.is_ok() { Step::Done } else { Step::Failed }, job)
    }
}
