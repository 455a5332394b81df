//! The operator's own health: how its two loops fare.

use k8s_openapi::jiff::Timestamp;
use prometheus_client::{
    metrics::{
        counter::Counter,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use tokio::time::Instant;

use crate::{
    broker::{self, Observation},
    controller::pool::Pool,
};

pub struct Health {
    reconciles: Histogram,
    failed_reconciles: Counter,
    reads: Histogram,
    pub api_timeouts: Counter,
}

/// How the reads of one pool's source have gone.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    pub errors: u64,
    pub last_seconds: Option<f64>,
    pub last_good: Option<Timestamp>,
}

impl Default for Health {
    fn default() -> Self {
        let from_2_ms_to_33_s = || Histogram::new(exponential_buckets(0.002, 2.0, 15));
        Self {
            reconciles: from_2_ms_to_33_s(),
            failed_reconciles: Counter::default(),
            reads: from_2_ms_to_33_s(),
            api_timeouts: Counter::default(),
        }
    }
}

impl Health {
    pub fn register(&self, registry: &mut Registry) {
        let (reconciles, reads) = (self.reconciles.clone(), self.reads.clone());
        registry.register_with_unit("reconcile_duration", "The passes of the slow loop", Unit::Seconds, reconciles);
        registry.register("reconcile_failures", "Passes that left something to retry", self.failed_reconciles.clone());
        registry.register_with_unit("source_read_duration", "The reads of all sources", Unit::Seconds, reads);
        registry.register(
            "api_timeouts",
            "Requests and watches to the API server that timed out",
            self.api_timeouts.clone(),
        );
    }

    pub fn reconciled(&self, started: Instant, failed: bool) {
        self.reconciles.observe(started.elapsed().as_secs_f64());
        self.failed_reconciles.inc_by(failed.into());
    }

    /// Runs `read`, and notes how it went.
    pub async fn timing(
        &self,
        pool: &Pool,
        read: impl Future<Output = broker::Result<Observation>>,
    ) -> broker::Result<Observation> {
        let started = Instant::now();
        let observation = read.await;
        let seconds = started.elapsed().as_secs_f64();
        self.reads.observe(seconds);
        let mut reads = pool.reads.lock();
        reads.last_seconds = Some(seconds);
        match &observation {
            Ok(seen) if seen.incomplete.is_none() => reads.last_good = Some(Timestamp::now()),
            _ => reads.errors += 1,
        }
        observation
    }
}
