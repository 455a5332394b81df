//! Runs a job in one transaction. However often its message is delivered, it takes effect once.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use reqwest::StatusCode;
use tokio::sync::Mutex;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, NoTls, Transaction};

use crate::job::Job;
use crate::retry::Failure;

/// It waits while another transaction holds the same id, and inserts nothing if that one commits.
const CLAIM: &str = "INSERT INTO inbox (id) VALUES ($1) ON CONFLICT DO NOTHING";
/// It locks the entity, and returns nothing for a stale version. Several messages may share a version.
const ADVANCE: &str = "INSERT INTO entities (id, version) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE
    SET version = $2, previous = entities.version WHERE entities.version <= $2 RETURNING previous";

#[async_trait]
pub trait Handler: Send + Sync {
    /// After a success the effect is committed, and the message may be acknowledged. A timeout cancels it.
    async fn handle_job(&self, job: &Job) -> Result<Outcome, Failure>;
}

/// The application's writes. They are committed together with the inbox row, or not at all.
#[async_trait]
pub trait Change: Send + Sync {
    async fn apply_change(&self, transaction: &Transaction<'_>, job: &Job) -> Result<(), Failure>;
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Applied,
    /// Versions were missing. A message holds its entity's whole state, so it does not wait for them, and they
    /// are stale when they come. If yours hold differences, make a gap a transient failure.
    AppliedOverGap,
    Duplicate,
    Stale,
}

impl Outcome {
    pub fn is_applied(self) -> bool {
        matches!(self, Self::Applied | Self::AppliedOverGap)
    }
}

pub struct TransactionalHandler<C> {
    change: C,
    database: Config,
    /// There are never more connections than jobs have run at once.
    idle_connections: Mutex<Vec<Client>>,
    payments: Option<(reqwest::Client, String)>,
    job_timeout: Option<Duration>,
}

#[async_trait]
impl<C: Change> Handler for TransactionalHandler<C> {
    async fn handle_job(&self, job: &Job) -> Result<Outcome, Failure> {
        // A failure or the timeout drops the connection, which rolls everything back.
        let mut client = self.acquire_connection().await.map_err(|error| Failure::Transient(format!("{error:#}")))?;
        let transaction = client.transaction().await?;
        let outcome = claim_job(&transaction, job).await?;
        if outcome.is_applied() {
            self.change.apply_change(&transaction, job).await?;
            self.post_charge(job).await?;
        }
        transaction.commit().await?;
        self.idle_connections.lock().await.push(client);
        Ok(outcome)
    }
}

async fn claim_job(transaction: &Transaction<'_>, job: &Job) -> Result<Outcome, Failure> {
    if transaction.execute_typed(CLAIM, &[(&job.id, Type::TEXT)]).await? == 0 {
        return Ok(Outcome::Duplicate);
    }
    let advanced =
        transaction.query_typed_opt(ADVANCE, &[(&job.entity, Type::TEXT), (&job.entity_version, Type::INT8)]).await?;
    Ok(match advanced.map(|row| row.get::<_, i64>(0)) {
        None => Outcome::Stale,
        Some(previous) if job.entity_version > previous.saturating_add(1) => Outcome::AppliedOverGap,
        Some(_) => Outcome::Applied,
    })
}

impl<C> TransactionalHandler<C> {
    pub fn new(
        change: C,
        database_url: &str,
        payments_url: Option<String>,
        job_timeout: Option<Duration>,
    ) -> Result<Self> {
        // A redirect would turn the POST into a GET, whose 200 says nothing of the charge.
        let build_client = || reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build();
        Ok(Self {
            change,
            database: database_url.parse().context("DATABASE_URL is not a Postgres connection string")?,
            idle_connections: Mutex::default(),
            payments: payments_url.map(|url| build_client().map(|http| (http, url))).transpose()?,
            job_timeout,
        })
    }

    /// A rollback cannot undo this, so it comes last, and its key makes the service ignore a repeat.
    async fn post_charge(&self, job: &Job) -> Result<(), Failure> {
        let Some((http, url)) = &self.payments else { return Ok(()) };
        let parent = format!("00-{}-{:016x}-00", job.trace_id, rand::random::<u64>());
        let request = http.post(url).header("idempotency-key", &job.id).header("traceparent", parent);
        let status = request.json(job).send().await?.error_for_status()?.status();
        status.is_success().then_some(()).ok_or_else(|| Failure::Transient(format!("the service answered {status}")))
    }

    async fn acquire_connection(&self) -> Result<Client> {
        let mut idle_connections = self.idle_connections.lock().await;
        idle_connections.retain(|client| !client.is_closed());
        if let Some(client) = idle_connections.pop() {
            return Ok(client);
        }
        drop(idle_connections);
        let (client, connection) = self.database.connect(NoTls).await?;
        tokio::spawn(connection);
        // Postgres would otherwise go on with a statement that the worker has given up, or keep a dead node's locks.
        let millis = self.job_timeout.unwrap_or_default().as_millis();
        let timeouts = format!("SET statement_timeout = {millis}; SET idle_in_transaction_session_timeout = {millis}");
        client.batch_execute(&timeouts).await?;
        Ok(client)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        // These classes are bad data and broken constraints.
        let is_permanent = error.code().is_some_and(|state| matches!(state.code().get(..2), Some("22" | "23")));
        Self::of(error.into(), is_permanent)
    }
}

impl From<reqwest::Error> for Failure {
    /// Only a refusal of this very request is permanent. An expired login or a wrong URL fails every job.
    fn from(error: reqwest::Error) -> Self {
        let refusals = [StatusCode::BAD_REQUEST, StatusCode::PAYMENT_REQUIRED, StatusCode::UNPROCESSABLE_ENTITY];
        let is_permanent = error.status().is_some_and(|status| refusals.contains(&status));
        Self::of(error.without_url().into(), is_permanent)
    }
}
