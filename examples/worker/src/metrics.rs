//! What only the worker can measure: attempts by number and outcome, and the time to completion.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::routing::get;
use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

use crate::consumer::Observer;
use crate::handler::Outcome;
use crate::job::Job;
use crate::retry::Failure;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Round numbers, because an SLO's time must be one of them.
const BOUNDS: [f64; 12] = [0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];
/// Later attempts count as this one, which bounds the number of series.
const LAST_COUNTED_ATTEMPT: u32 = 10;
const OUTCOMES: [&str; 6] = ["applied", "gap", "duplicate", "stale", "transient", "permanent"];

pub type Counters = Family<[(&'static str, String); 1], Counter>;

pub struct Metrics {
    attempts: Counters,
    outcomes: Counters,
    completion: Histogram,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics =
            Self { attempts: Counters::default(), outcomes: Counters::default(), completion: Histogram::new(BOUNDS) };
        // Prometheus misses the first event of a counter that it has not seen at 0.
        (1..=LAST_COUNTED_ATTEMPT).for_each(|attempt| increment_counter(&metrics.attempts, "attempt", attempt, 0));
        OUTCOMES.into_iter().for_each(|outcome| increment_counter(&metrics.outcomes, "outcome", outcome, 0));
        registry.register("job_attempts", "Attempts that were started, by number", metrics.attempts.clone());
        registry.register("job_outcomes", "Attempts that ended, by outcome", metrics.outcomes.clone());
        registry.register("job_completion_seconds", "From sending a job to its completion", metrics.completion.clone());
        metrics
    }
}

impl Observer for Metrics {
    fn record_start(&self, _job: Option<&Job>, attempt: u32) -> Result<()> {
        increment_counter(&self.attempts, "attempt", attempt.min(LAST_COUNTED_ATTEMPT), 1);
        Ok(())
    }

    fn record_result(&self, job: Option<&Job>, result: &Result<Outcome, Failure>) -> Result<()> {
        let outcome = match result {
            Ok(Outcome::Applied) => "applied",
            Ok(Outcome::AppliedOverGap) => "gap",
            Ok(Outcome::Duplicate) => "duplicate",
            Ok(Outcome::Stale) => "stale",
            Err(Failure::Transient(_)) => "transient",
            Err(Failure::Permanent(_)) => "permanent",
        };
        increment_counter(&self.outcomes, "outcome", outcome, 1);
        if let (Some(job), Ok(outcome)) = (job, result)
            && outcome.is_applied()
        {
            self.completion.observe(job.age_seconds());
        }
        Ok(())
    }
}

pub fn increment_counter(counters: &Counters, label: &'static str, value: impl ToString, count: u64) {
    counters.get_or_create(&[(label, value.to_string())]).inc_by(count);
}

/// Serves `/metrics` in the background, if there is an address.
pub async fn serve_metrics(address: Option<SocketAddr>, registry: Registry) -> Result<()> {
    let Some(address) = address else { return Ok(()) };
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    eprintln!("process {} serves metrics on {}", std::process::id(), listener.local_addr()?);
    let registry = Arc::new(registry);
    let metrics = async move || {
        let mut text = String::new();
        let encoded = encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        encoded.map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/metrics", get(metrics))).into_future());
    Ok(())
}
