//! The test bed's worker: the example worker's consumer, with jobs that fail on demand and a ledger of their steps.

mod handler;
mod observer;

use anyhow::Result;
use clap::Parser;
use example_worker::consumer::run_consumer;
use example_worker::metrics::serve_metrics;
use example_worker::settings::Settings;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use workerpool_e2e::job::Job;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    handler: handler::HandlerOptions,
    #[command(flatten)]
    observer: observer::ObserverOptions,
    #[arg(long, env = "HOSTNAME", default_value = "worker")]
    pod: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let terminate = signal(SignalKind::terminate())?;
    let Options { settings, handler, observer, pod } = Options::parse();
    let handler = handler::build_handler(handler, &pod, settings.job_timeout())?;
    let mut registry = Registry::default();
    let observer = observer::LedgerObserver::new(observer, pod, &mut registry)?;
    serve_metrics(settings.metrics_address, registry).await?;
    run_consumer(settings, handler, Box::new(observer), terminate).await
}

/// `None` if the payload lacks the test bed's fields.
fn parse_test_job(job: &example_worker::job::Job) -> Option<Job> {
    serde_json::to_value(job).and_then(serde_json::from_value).ok()
}
