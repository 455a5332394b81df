//! Stores each order in Postgres, once. Replace `StoreOrder` with your own change.

use anyhow::Result;
use async_trait::async_trait;
use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use example_worker::consumer::run_consumer;
use example_worker::handler::{Change, TransactionalHandler};
use example_worker::job::Job;
use example_worker::metrics::{Metrics, serve_metrics};
use example_worker::retry::Failure;
use example_worker::settings::Settings;
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    settings: Settings,
    /// A Postgres database with the tables of schema.sql.
    #[arg(long, env = "DATABASE_URL", value_name = "DATABASE_URL", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    database_url: String,
    /// The external service to which each job is posted.
    #[arg(long, env = "PAYMENTS_URL")]
    payments_url: Option<String>,
}

struct StoreOrder;

#[async_trait]
impl Change for StoreOrder {
    async fn apply_change(&self, transaction: &Transaction<'_>, job: &Job) -> Result<(), Failure> {
        let upsert = "INSERT INTO orders VALUES ($1, $2::jsonb) ON CONFLICT (id) DO UPDATE SET state = excluded.state";
        let state = Value::from(job.payload.clone()).to_string();
        transaction.execute_typed(upsert, &[(&job.entity, Type::TEXT), (&state, Type::TEXT)]).await?;
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let terminate = signal(SignalKind::terminate())?;
    let Options { settings, database_url, payments_url } = Options::parse();
    let handler = TransactionalHandler::new(StoreOrder, &database_url, payments_url, settings.job_timeout())?;
    let mut registry = Registry::default();
    let metrics = Metrics::register(&mut registry);
    serve_metrics(settings.metrics_address, registry).await?;
    run_consumer(settings, Box::new(handler), Box::new(metrics), terminate).await
}
