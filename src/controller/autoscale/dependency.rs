//! Feeds each round to the circuit breaker and the detection of saturation.

use super::{EPOCH, Live};
use crate::{
    api::{Framework, JOBS_FAILING, WorkerPoolStatus},
    broker::Attempts,
    controller::pool::Pool,
    dependency::{Breaker, DeliveryLimits, Load, Open, Outcomes, Prefetch, Saturation},
    scaling::Policy,
    settings::Settings,
};

pub const BREAKER_CLOSED: &str = "BreakerClosed";

pub struct Dependency {
    breaker: Breaker,
    saturation: Saturation,
    /// As last read back from the broker.
    attempts: Option<Attempts>,
}

impl Dependency {
    /// A restart in the middle of an outage must not cost another wave of dead letters.
    pub fn resume(stored: &WorkerPoolStatus) -> Self {
        let was_open = stored
            .conditions
            .iter()
            .any(|condition| condition.type_ == BREAKER_CLOSED && condition.reason == JOBS_FAILING);
        Self {
            breaker: if was_open { Breaker::tripped(EPOCH.elapsed().as_secs_f64()) } else { Breaker::default() },
            saturation: Saturation::default(),
            attempts: None,
        }
    }

    pub fn assess(&mut self, pool: &Pool, live: &mut Live, policy: &Policy, now: f64) {
        let (settings, outlook) = (&live.setup.settings, live.decision.outlook);
        let health = match &live.setup.signals {
            Some(signals) => signals.as_ref().map_err(Clone::clone).and_then(|signals| signals.dependency_up()),
            None => Ok(None),
        };
        let outcomes = match (&live.observation, live.fleet, live.problem()) {
            (Ok(seen), Some(fleet), None) => Some(Outcomes {
                reading: seen.reading,
                fleet,
                redelivered: seen.redelivered,
                delivered: seen.delivered,
                dead_letters: seen.dead_letters,
            }),
            _ => None,
        };
        if let Some(Outcomes { reading, fleet, .. }) = outcomes {
            live.saturated =
                self.saturation.update(now, policy, Load { reading, fleet, outlook, job_time: live.learned.job_time });
        }
        if settings.circuit_breaker {
            let limits = self.read_delivery_limits(pool, settings);
            let state = match outcomes {
                Some(outcomes) => self.breaker.update(now, policy, limits, outcomes),
                None => self.breaker.update_without_reading(now),
            };
            live.breaker = if health == Ok(Some(false)) { Some(Open::DependencyDown) } else { state };
        } else {
            self.breaker = Breaker::default();
        }
        live.signals_fault = health.err();
    }

    fn read_delivery_limits(&mut self, pool: &Pool, settings: &Settings) -> DeliveryLimits {
        let enforcement = pool.enforcement.lock().clone();
        let report = enforcement.as_ref().and_then(|enforcement| enforcement.broker.as_ref()?.as_ref().ok());
        self.attempts = report.map(|report| report.attempts).or(self.attempts);
        let max_attempts = match self.attempts {
            // A worker that is given no variables does not know its limit.
            Some(Attempts { broker, worker }) => {
                broker.into_iter().chain(worker.filter(|_| !settings.env.is_empty())).min()
            }
            None => settings.dead_letter.as_ref().and_then(|dead_letter| dead_letter.max_attempts),
        };
        let prefetch = match settings.framework {
            Some(Framework::Generic) => Prefetch::Limited(settings.unacked_per_pod),
            Some(Framework::Celery) => Prefetch::Unlimited,
            None => Prefetch::Unknown,
        };
        DeliveryLimits { max_attempts, prefetch }
    }
}
