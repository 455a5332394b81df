//! A pool of reference workers with a database and an outside service, and the checks that the rows share.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::scenario::{Operator, POD, POOL};
use workerpool_e2e::servers::{Payments, Postgres};
use workerpool_e2e::wait::wait_until;

use super::brokers::Subject;
use crate::ceiling::runs_jobs;

pub const QUEUE: &str = "jobs";
pub const ATTEMPTS: usize = 10;
/// For rows that wait for a timeout, or for SQS to deliver again. The others hold a job as long as they need.
pub const SHORT_TIMEOUT: &str = "15s";

pub struct Rig<'a, B> {
    pub s: &'a Scenario,
    pub broker: B,
    pub database: Postgres,
    pub payments: Payments,
    /// Every job that has had its one effect.
    applied: RefCell<Vec<Job>>,
    /// The last metrics of each worker process that there has been.
    scraped: RefCell<HashMap<Pid, String>>,
}

/// Names the row in a failure. The harness must still find the cause at the start.
pub async fn row(name: &str, story: impl Future<Output = Result<()>>) -> Result<()> {
    story.await.map_err(|error| anyhow!("{error:#}\n(in the row {name:?})"))
}

impl<'a, B: Subject> Rig<'a, B> {
    /// Applies a pool of two pods, each of which holds one job. `changes` are made to its spec.
    pub async fn new(s: &'a Scenario, broker: B, changes: Value) -> Result<Self> {
        broker.declare_for_two().await?;
        s.store_credentials(&broker).await?;
        let (database, payments) = (Postgres::open(s.bed, &s.namespace).await?, Payments::start(s.bed).await?);
        let rig = Self { s, broker, database, payments, applied: RefCell::default(), scraped: RefCell::default() };
        s.apply(&rig.workers()).await?;
        let pool = manifests::pool(rig.broker.source(&[QUEUE])).with_spec(json!({
            "scaling": {"minReplicas": 2, "maxConcurrency": 3},
            "worker": {"timeout": "5m", "prefetch": 1},
            "deadLetter": {"maxAttempts": ATTEMPTS, "backoff": {"initial": "100ms", "max": "200ms"}},
        }));
        s.apply(&pool.with_spec(changes)).await?;
        Ok(rig)
    }

    pub fn workers(&self) -> Value {
        self.payments
            .behind(self.database.behind(self.s.workers(&self.broker, &[QUEUE])))
            .with_env("METRICS_ADDRESS", &SocketAddr::new(self.s.bed.host, 0).to_string())
            .with_env("KAFKA_SESSION_TIMEOUT_MS", "10000")
    }

    pub async fn start_operator(&self) -> Result<Operator> {
        let operator = self.s.start_operator().await?;
        self.is_set_up().await?;
        Ok(operator)
    }

    pub async fn is_set_up(&self) -> Result<()> {
        for (condition, reasons) in [
            ("SourceReachable", "Read|QueueNotSeen"),
            ("SettingsEnforced", "InEffect|PartlyUnsupported"),
            ("DeadLetterReady", "InEffect|UpToTheWorker"),
            ("Ready", "SetUp"),
        ] {
            self.s.wait_for_condition(condition, true, reasons, "").await?;
        }
        Ok(())
    }

    pub async fn set_ceiling(&self, jobs: u32) -> Result<()> {
        self.s.patch(POOL, NAME, json!({"spec": {"scaling": {"maxConcurrency": jobs}}})).await
    }

    pub async fn send(&self, jobs: impl Into<Vec<Job>>) -> Result<Vec<Job>> {
        let jobs = jobs.into();
        self.broker.send(QUEUE, &jobs).await?;
        Ok(jobs)
    }

    /// Waits until two jobs go to two pods. On Kafka that is some time after the second pod is ready.
    pub async fn both_pods_work(&self) -> Result<()> {
        self.s.runs_pods(2).await?;
        wait_until("two pods to share the work", async || {
            let pair = self.send(Job::burst(2, 0.5)).await?;
            let ledger = self.s.completes(&pair).await?;
            let done = ledger.with_step(Step::Done).filter(|entry| pair.iter().any(|job| job.id == entry.job.id));
            ensure!(done.map(|entry| &entry.pod).collect::<HashSet<_>>().len() == 2, "one pod does it all");
            Ok(())
        })
        .await
    }

    /// Puts `count` jobs in the middle of their transactions, until `Postgres::end_long_jobs`.
    pub async fn hold(&self, count: usize) -> Result<Vec<Job>> {
        let jobs = self.send(self.database.long_jobs(count).await?).await?;
        runs_jobs(&self.database, count.try_into()?).await?;
        Ok(jobs)
    }

    pub fn count(&self, step: Step, job: &Job) -> Result<usize> {
        Ok(self.s.ledger()?.with_step(step).filter(|entry| entry.job.id == job.id).count())
    }

    pub async fn has_effects(&self, jobs: &[Job], expected: usize) -> Result<()> {
        let changes = self.database.changes().await?;
        for job in jobs {
            let (changes, charges) = (changes.get(&job.id).copied().unwrap_or(0), self.payments.account(job).charges);
            ensure!(
                (changes.try_into()?, charges) == (expected, expected),
                "{changes} changes and {charges} charges, not {expected} of each, for job {}",
                job.id
            );
        }
        Ok(())
    }

    pub async fn applies_once(&self, jobs: &[Job]) -> Result<()> {
        self.s.completes(jobs).await?;
        self.applied.borrow_mut().extend_from_slice(jobs);
        self.has_effects(jobs, 1).await
    }

    /// Waits until the broker has nothing more to deliver, and counts the effects of all rows again.
    pub async fn ends_with(&self, operator: &Operator, dead_letters: u32) -> Result<()> {
        wait_until("every message to be settled", async || {
            let left = self.broker.unsettled().await?;
            ensure!(left == 0, "{left} are not");
            Ok(())
        })
        .await?;
        self.s.exports(operator, "workerpool_dead_letters", dead_letters.into()).await?;
        self.has_effects(&self.applied.take(), 1).await
    }

    /// Kills the process that last started `job`, and waits until its pod shows the restart.
    pub async fn crash_worker_of(&self, job: &Job) -> Result<()> {
        let ledger = self.s.ledger()?;
        let started = ledger.with_step(Step::Started).filter(|entry| entry.job.id == job.id).last();
        let pod = &started.context("the job has not started")?.pod;
        let restarts =
            async || anyhow::Ok(self.s.get(POD, pod).await?["status"]["containerStatuses"][0]["restartCount"].as_u64());
        let before = restarts().await?;
        kill(self.process_of(pod)?.0, Signal::SIGKILL)?;
        wait_until("the pod to count a restart", async || {
            ensure!(restarts().await? > before);
            Ok(())
        })
        .await
    }

    /// Plays `story`, and waits until `job_outcomes_total` has risen by at least these counts.
    pub async fn counting(&self, rises: &[(&str, usize)], story: impl Future<Output = Result<()>>) -> Result<()> {
        self.scrape().await?;
        let targets: Vec<_> = rises.iter().map(|(outcome, rise)| (outcome, self.total(outcome) + rise)).collect();
        story.await?;
        wait_until(&format!("the workers to count {rises:?}"), async || {
            self.scrape().await?;
            for (outcome, target) in &targets {
                ensure!(self.total(outcome) >= *target, "{outcome} is {}, not {target}", self.total(outcome));
            }
            Ok(())
        })
        .await
    }

    fn total(&self, outcome: &str) -> usize {
        let series = format!("job_outcomes_total{{outcome=\"{outcome}\"}} ");
        let pages = self.scraped.borrow();
        let lines = pages.values().flat_map(|page| page.lines());
        lines.filter_map(|line| line.strip_prefix(&series)?.parse::<usize>().ok()).sum()
    }

    async fn scrape(&self) -> Result<()> {
        for pod in self.s.list(POD).await? {
            let fetch = async {
                let (process, address) = self.process_of(pod["metadata"]["name"].as_str().unwrap_or_default())?;
                let page = self.s.bed.http.get(format!("http://{address}/metrics")).send().await?.text().await?;
                anyhow::Ok((process, page))
            };
            // A pod may be between two processes.
            let fetched = fetch.await;
            self.scraped.borrow_mut().extend(fetched);
        }
        Ok(())
    }

    /// The pod's latest process and the address of its metrics, from its log.
    fn process_of(&self, pod: &str) -> Result<(Pid, SocketAddr)> {
        let log = fs::read_to_string(self.s.dir.join(format!("{pod}.log")))?;
        let mut lines = log.lines().rev();
        let found = lines.find_map(|line| line.strip_prefix("process ")?.split_once(" serves metrics on "));
        let (process, address) = found.context("the worker has not started")?;
        Ok((Pid::from_raw(process.parse()?), address.parse()?))
    }
}
