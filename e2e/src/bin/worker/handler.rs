//! A job takes the time that its message says, and a poison one fails.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use clap::Args;
use example_worker::handler::{Change, Handler, Outcome, TransactionalHandler};
use example_worker::job::Job;
use example_worker::retry::Failure;
use tokio::time::sleep;
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;
use workerpool_e2e::job::{Harm, Job as TestJob};

use crate::parse_test_job;

#[derive(Args)]
pub struct HandlerOptions {
    /// A Postgres database with the tables of schema.sql and the function `run_job`. Without it, a job is a wait.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// The external service to which each job is posted.
    #[arg(long, env = "PAYMENTS_URL", requires = "database_url")]
    payments_url: Option<String>,
    /// Without a database, jobs wait for this share of the time that their messages say.
    #[arg(long, env = "TIME_SHARE", default_value_t = 1.0)]
    time_share: f64,
    /// Stands for the release that fixes the bug: poison jobs succeed.
    #[arg(long, env = "FIXED")]
    fixed: bool,
}

/// As a `Handler` it sleeps in the worker, and as a `Change` in Postgres.
struct SimulatedWork {
    pod: String,
    time_share: f64,
    is_fixed: bool,
}

pub fn build_handler(options: HandlerOptions, pod: &str, job_timeout: Option<Duration>) -> Result<Box<dyn Handler>> {
    let work = SimulatedWork { pod: pod.into(), time_share: options.time_share, is_fixed: options.fixed };
    Ok(match &options.database_url {
        Some(url) => Box::new(TransactionalHandler::new(work, url, options.payments_url, job_timeout)?),
        None => Box::new(work),
    })
}

impl SimulatedWork {
    fn validate_job(&self, job: &Job) -> Result<(TestJob, Duration), Failure> {
        let job = parse_test_job(job).ok_or_else(|| Failure::Permanent("the message is not a job".into()))?;
        let duration = Duration::try_from_secs_f64(job.seconds * self.time_share);
        Ok((job, duration.map_err(|error| Failure::Permanent(error.to_string()))?))
    }

    fn inject_failure(&self, job: &TestJob) -> Result<(), Failure> {
        match job.harm {
            _ if !job.poison || self.is_fixed => Ok(()),
            Harm::Fails => Err(Failure::Transient("it is poison".into())),
            Harm::FailsForGood => Err(Failure::Permanent("it is invalid".into())),
            Harm::Crashes => std::process::exit(1),
        }
    }
}

#[async_trait]
impl Handler for SimulatedWork {
    async fn handle_job(&self, job: &Job) -> Result<Outcome, Failure> {
        let (job, duration) = self.validate_job(job)?;
        sleep(duration).await;
        self.inject_failure(&job).map(|()| Outcome::Applied)
    }
}

#[async_trait]
impl Change for SimulatedWork {
    async fn apply_change(&self, transaction: &Transaction<'_>, job: &Job) -> Result<(), Failure> {
        let (job, _) = self.validate_job(job)?;
        let statement = "SELECT run_job($1, $2, $3)";
        transaction
            .execute_typed(statement, &[(&job.id, Type::TEXT), (&self.pod, Type::TEXT), (&job.seconds, Type::FLOAT8)])
            .await?;
        self.inject_failure(&job)
    }
}
