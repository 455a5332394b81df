//! What is kept of the status that a pool last wrote: enough to tell how soon a new one is worth a write. Pure.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};

use super::conditions::{KEEPING_UP, PODS_NOT_STARTING};
use crate::{api::WorkerPoolStatus, controller::kubernetes::hash};

/// The least time since the last write, for a decision or a condition; for counts; for rates.
const AT_ONCE: Duration = Duration::from_millis(200);
pub const COUNTS: Duration = Duration::from_secs(5);
pub const RATES: Duration = Duration::from_secs(60);

/// Texts are kept as hashes, since they would be a sixth of a pool's memory.
pub struct Gist {
    headline: u64,
    detail: u64,
    oldest_arrived_at: Option<i64>,
    rates: [Option<f64>; 7],
    pub conditions: Conditions,
}

#[derive(Default)]
pub struct Conditions(Box<[Stated]>);

pub struct Stated {
    kind: u64,
    status: u64,
    reason: u64,
    pub since: Timestamp,
}

impl Gist {
    pub fn of(status: &WorkerPoolStatus) -> Self {
        let (conditions, learned) = (&status.conditions, status.learned.unwrap_or_default());
        let verdicts: Vec<_> = conditions.iter().map(|condition| (&condition.status, &condition.reason)).collect();
        // Most of KeepingUp's messages hold a figure that moves all the time.
        let messages: Vec<_> = conditions
            .iter()
            .filter(|condition| condition.type_ != KEEPING_UP || condition.reason == PODS_NOT_STARTING)
            .map(|condition| &condition.message)
            .collect();
        let counts = status.observation.as_ref().map(|seen| {
            // Its value changes only with the count.
            let dated = seen.oldest_dead_letter_at.is_some();
            (seen.ready, seen.in_flight, seen.delayed, seen.dead_letters, seen.age_quality, dated)
        });
        let seen = status.observation.clone().unwrap_or_default();
        // A single failure is news, and finding that there are none is not.
        let [dead, redelivered] =
            [seen.dead_letter_rate, seen.redelivery_rate].map(|rate| Some(rate.unwrap_or(0.0) * 60.0));
        Self {
            headline: hash((status.observed_generation, status.replicas, status.desired_replicas, verdicts)),
            detail: hash((messages, counts, &status.settings)),
            oldest_arrived_at: seen.oldest_arrived_at.map(|at| at.0.as_second()),
            rates: [
                seen.arrival_rate,
                seen.throughput,
                seen.drain_seconds,
                learned.job_seconds,
                learned.startup_seconds,
                dead,
                redelivered,
            ],
            conditions: Conditions::of(conditions),
        }
    }

    /// How long after the last write `new` should replace this. `None` if it says nothing new.
    pub fn patience(&self, new: &Self) -> Option<Duration> {
        let moved = |(old, new): (Option<f64>, Option<f64>)| match old.zip(new) {
            Some((old, new)) => (old - new).abs() > (0.2 * old.abs()).max(0.01),
            None => old != new,
        };
        if self.headline != new.headline {
            Some(AT_ONCE)
        } else if self.detail != new.detail {
            Some(COUNTS)
        } else {
            let arrivals = self.oldest_arrived_at.zip(new.oldest_arrived_at);
            let oldest_moved = arrivals.is_some_and(|(old, new)| old.abs_diff(new) > COUNTS.as_secs());
            (oldest_moved || self.rates.into_iter().zip(new.rates).any(moved)).then_some(RATES)
        }
    }
}

impl Conditions {
    pub fn of(conditions: &[Condition]) -> Self {
        let stated = |condition: &Condition| Stated {
            kind: hash(&condition.type_),
            status: hash(&condition.status),
            reason: hash(&condition.reason),
            since: condition.last_transition_time.0,
        };
        Self(conditions.iter().map(stated).collect())
    }

    pub fn get(&self, kind: &str) -> Option<&Stated> {
        let kind = hash(kind);
        self.0.iter().find(|stated| stated.kind == kind)
    }
}

impl Stated {
    pub fn is(&self, status: &str) -> bool {
        self.status == hash(status)
    }

    pub fn has_reason(&self, reason: &str) -> bool {
        self.reason == hash(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ObservationStatus;

    #[test]
    fn a_write_waits_longer_the_less_it_says() {
        let status = |replicas, ready, rate, reason: &str| WorkerPoolStatus {
            replicas: Some(replicas),
            reason: Some(reason.into()),
            observation: Some(ObservationStatus { ready, arrival_rate: Some(rate), ..ObservationStatus::default() }),
            ..WorkerPoolStatus::default()
        };
        let old = status(2, 10, 5.0, "due in 41 s");
        for (case, new, expected) in [
            ("a decision", status(3, 10, 5.0, ""), Some(AT_ONCE)),
            ("a count", status(2, 11, 5.0, ""), Some(COUNTS)),
            ("a rate", status(2, 10, 9.0, ""), Some(RATES)),
            ("noise and the passing of time", status(2, 10, 5.3, "due in 40 s"), None),
        ] {
            assert_eq!(Gist::of(&old).patience(&Gist::of(&new)), expected, "{case}");
        }
    }
}
