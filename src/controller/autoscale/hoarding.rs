use std::time::Duration;

use tokio::time::Instant;

use crate::scaling::{Fleet, Policy, Reading};

const LEAST_PATIENCE: f64 = 5.0;

/// Notices workers that hold far more messages than their prefetch allows.
#[derive(Default)]
pub struct Hoarding {
    since: Option<Instant>,
}

impl Hoarding {
    pub fn update(
        &mut self,
        now: Instant,
        policy: &Policy,
        per_pod: u32,
        reading: Option<&Reading>,
        fleet: Fleet,
    ) -> bool {
        let pods = u64::from(fleet.replicas) + u64::from(fleet.terminating);
        let allowed = pods.saturating_mul(per_pod.into());
        // Retries that back off, and the messages of pods that died, are in flight too.
        let tolerated = allowed.saturating_add((allowed / 2).max(2));
        let over = pods > 0 && reading.and_then(|reading| reading.in_flight).is_some_and(|held| held > tolerated);
        self.since = over.then(|| self.since.unwrap_or(now));
        let patience = Duration::from_secs_f64(policy.count_lag.max(LEAST_PATIENCE));
        self.since.is_some_and(|since| now - since >= patience)
    }
}
