//! When every job fails, the delivery limit would move the whole backlog to the dead-letter queue. The breaker
//! stops the pool instead, and runs one pod now and then until a job succeeds.
//!
//! Stopping a pod costs each of its messages a delivery if the worker exits on SIGTERM. So the breaker stops a
//! probe only for messages that it loses, and never so often that a good job could run out of attempts.

use super::{
    detector::{DeliveryLimits, Detector, FEW_MESSAGES, MIN_FAILING_JOBS, POISON_BATCH, Symptom},
    failures::{Change, Outcomes, Tally},
};
use crate::scaling::{Policy, Seconds};

/// The time between probes. It doubles each time.
const INITIAL_BACKOFF: Seconds = 30.0;
const MAX_BACKOFF: Seconds = 120.0;
/// Each probe costs dead letters, so after a failed one the backoff is at least this share of `max_wait`.
const MIN_BACKOFF_SHARE: f64 = 0.05;
/// The longest backoff after a probe that failed more than `FEW_MESSAGES`.
const MAX_COSTLY_BACKOFF: Seconds = 300.0;
/// By this time the probes have been allowed `POISON_BATCH` dead letters, to reach any good work behind them.
const POISON_DRAIN_TIME: Seconds = 900.0;
/// The longest that new work waits behind a backlog of up to `POISON_BATCH`.
const MAX_NEW_WORK_DELAY: Seconds = 60.0;
/// The shortest time without a failure after which a probe passes, besides the lag of the counts.
const MIN_PROBE_DURATION: Seconds = 30.0;
/// Without a complete reading for this long, nothing shows that jobs still fail, and the breaker closes.
const READING_TIMEOUT: Seconds = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Probing,
    Resting,
    /// The pool's health query says that the dependency is down.
    DependencyDown,
}

impl Open {
    pub fn replicas(self) -> u32 {
        u32::from(self == Self::Probing)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Breaker {
    tally: Tally,
    detector: Detector,
    trip: Option<Trip>,
    /// Dead letters to let pass, for the sake of newer work. Set once in an outage.
    sacrifice: Option<u64>,
    /// How often the breaker may have interrupted one and the same job.
    interruption_count: u32,
    /// The time for which pods have run since the last interruption.
    uninterrupted_time: Seconds,
    unreadable_since: Option<Seconds>,
}

#[derive(Clone, Copy, Debug)]
struct Trip {
    opened_at: Seconds,
    symptom: Symptom,
    /// The jobs that were running. Their dead letters are not held against a probe.
    running_jobs: u64,
    /// Those since the last success, before the current probe.
    dead_letters: u64,
    /// The messages in flight at the last stop. SQS dead-letters a message only when it is next received.
    interrupted: u64,
    /// The messages that were there before any new work came.
    suspects: u64,
    new_work_at: Option<Seconds>,
    phase: Phase,
    backoff: Seconds,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Probing { ready_since: Option<Seconds> },
    Resting { until: Seconds },
}

impl Trip {
    fn new(now: Seconds, symptom: Symptom) -> Self {
        Self {
            opened_at: now,
            symptom,
            running_jobs: 0,
            dead_letters: 0,
            interrupted: 0,
            suspects: u64::MAX,
            new_work_at: None,
            phase: Phase::Probing { ready_since: None },
            backoff: INITIAL_BACKOFF,
        }
    }

    /// The messages that may fail before a probe is stopped.
    fn compute_allowance(&self, now: Seconds) -> u64 {
        let progress = ((now - self.opened_at) / POISON_DRAIN_TIME).min(1.0);
        self.running_jobs.saturating_add((POISON_BATCH as f64 * progress.powi(3)) as u64)
    }

    /// Whether new work has waited too long behind what may be a batch of poison.
    fn has_work_behind_poison(&self, now: Seconds, policy: &Policy) -> bool {
        let max_delay = (policy.max_wait / 4.0).min(MAX_NEW_WORK_DELAY);
        self.suspects <= POISON_BATCH && self.new_work_at.is_some_and(|at| now - at >= max_delay)
    }

    fn start_backoff(&mut self, now: Seconds, policy: &Policy, is_costly: bool) {
        let limit = if is_costly { MAX_COSTLY_BACKOFF } else { MAX_BACKOFF.min(policy.max_wait / 2.0) };
        // What this stop causes must have been counted before the next probe begins.
        let duration = self.backoff.min(limit).max(policy.count_lag.min(INITIAL_BACKOFF));
        self.backoff = (2.0 * self.backoff).min(MAX_COSTLY_BACKOFF);
        (self.phase, self.interrupted) = (Phase::Resting { until: now + duration }, 0);
    }
}

impl Breaker {
    /// For a pool whose breaker was open before a restart.
    pub fn tripped(now: Seconds) -> Self {
        Self { trip: Some(Trip::new(now, Symptom::DeadLetters)), interruption_count: 1, ..Self::default() }
    }

    /// `None` is closed.
    pub fn update(&mut self, now: Seconds, policy: &Policy, limits: DeliveryLimits, seen: Outcomes) -> Option<Open> {
        self.unreadable_since = None;
        let change = self.tally.update(now, policy, limits.max_attempts, seen);
        self.detector.update(now, policy, limits, seen, change);
        if seen.fleet.ready > 0 {
            self.uninterrupted_time += change.elapsed;
        }
        // An interrupted job takes up to `timeout` to be delivered again, and as long again to run.
        if self.uninterrupted_time > 2.0 * policy.timeout + policy.count_lag {
            self.interruption_count = 0;
        }
        match self.trip {
            None => self.update_closed(now, policy, limits, seen, change),
            Some(trip) => self.update_open(trip, now, policy, limits, seen, change),
        }
        self.get_state()
    }

    /// For a reading that failed or is partial. The workers have their own connections, and may be healthy.
    pub fn update_without_reading(&mut self, now: Seconds) -> Option<Open> {
        let unreadable_since = *self.unreadable_since.get_or_insert(now);
        if now - unreadable_since >= READING_TIMEOUT {
            self.close_circuit();
            self.tally = Tally::default();
        }
        self.get_state()
    }

    fn get_state(&self) -> Option<Open> {
        self.trip.map(|trip| match trip.phase {
            Phase::Probing { .. } => Open::Probing,
            Phase::Resting { .. } => Open::Resting,
        })
    }

    fn close_circuit(&mut self) {
        self.trip = None;
        self.detector.reset_windows();
    }

    /// Records an interruption, unless it could take the last attempt of a good job that runs among poison.
    fn try_interrupt(&mut self, limits: DeliveryLimits, dead_letters: u64) -> bool {
        let count = self.interruption_count.saturating_add(1);
        let is_allowed = limits.max_attempts.is_none_or(|limit| count < limit) || dead_letters > POISON_BATCH;
        if is_allowed {
            (self.interruption_count, self.uninterrupted_time) = (count, 0.0);
        }
        is_allowed
    }

    fn update_closed(&mut self, now: Seconds, policy: &Policy, limits: DeliveryLimits, seen: Outcomes, change: Change) {
        if change.succeeded > 0 || seen.count_messages() == 0 {
            self.sacrifice = None;
        }
        let dead_letters = self.detector.failures.dead_letters;
        if self.sacrifice.is_none_or(|allowed| dead_letters > allowed)
            && let Some(symptom) = self.detector.find_symptom(now, policy, limits, seen)
            && self.try_interrupt(limits, dead_letters)
        {
            let running_jobs = seen.count_slots(policy).max(MIN_FAILING_JOBS);
            let mut trip =
                Trip { running_jobs, dead_letters, suspects: seen.reading.depth(), ..Trip::new(now, symptom) };
            // Redeliveries have cost nothing yet, so one pod keeps running.
            if symptom != Symptom::Redeliveries {
                trip.start_backoff(now, policy, false);
            }
            self.trip = Some(trip);
            self.detector.reset_windows();
        }
    }

    fn update_open(
        &mut self,
        mut trip: Trip,
        now: Seconds,
        policy: &Policy,
        limits: DeliveryLimits,
        seen: Outcomes,
        change: Change,
    ) {
        if change.new_work {
            trip.new_work_at.get_or_insert(now);
        } else if trip.new_work_at.is_none() {
            trip.suspects = seen.reading.depth();
        }
        let mut has_passed = change.succeeded > 0 || seen.count_messages() == 0;
        let probe_dead_letters = self.detector.failures.dead_letters;
        let dead_letters = trip.dead_letters.saturating_add(probe_dead_letters);
        match trip.phase {
            Phase::Resting { until } => {
                // What shows while no pod runs is the lag of the counts, or a result of the stop itself.
                trip.dead_letters = dead_letters;
                self.detector.reset_windows();
                if !seen.are_exact() {
                    trip.interrupted = trip.interrupted.max(seen.reading.in_flight.unwrap_or(0));
                }
                if now >= until && seen.reading.ready > 0 {
                    trip.phase = Phase::Probing { ready_since: None };
                }
            }
            Phase::Probing { ready_since } => {
                let ready_since = ready_since.or((seen.fleet.ready > 0).then_some(now));
                trip.phase = Phase::Probing { ready_since };
                let last_failure = self.detector.get_last_failure();
                let (allowance, in_flight_growth) = (trip.compute_allowance(now), self.detector.get_in_flight_growth());
                let loses_messages =
                    change.dead_letters > 0 && probe_dead_letters > trip.interrupted && dead_letters >= allowance;
                // It costs each of the suspects only one attempt to reach the new work behind them.
                let suspects = if trip.has_work_behind_poison(now, policy) { trip.suspects } else { 0 };
                let abandons_messages = self.detector.are_messages_abandoned(policy, limits, seen)
                    && in_flight_growth > allowance.saturating_add(suspects);
                if !has_passed && (loses_messages || abandons_messages) && self.try_interrupt(limits, dead_letters) {
                    trip.backoff = trip.backoff.max(MIN_BACKOFF_SHARE * policy.max_wait);
                    trip.start_backoff(now, policy, probe_dead_letters.saturating_add(in_flight_growth) > FEW_MESSAGES);
                } else if let Some(ready_since) = ready_since {
                    let last_event = last_failure.map_or(ready_since, |at| at.max(ready_since));
                    has_passed |= now - last_event > self.get_probe_duration(policy, seen);
                }
            }
        }
        let is_new_work_blocked =
            trip.symptom != Symptom::AbandonedMessages && trip.has_work_behind_poison(now, policy);
        if has_passed {
            self.sacrifice = None;
        } else if is_new_work_blocked && self.sacrifice.is_none() {
            self.sacrifice = Some(trip.suspects);
        } else {
            return self.trip = Some(trip);
        }
        self.close_circuit();
    }

    /// The time without a failure after which a probe passes, although no success has been seen.
    fn get_probe_duration(&self, policy: &Policy, seen: Outcomes) -> Seconds {
        // Where successes are not counted, arrivals can hide them for any length of time.
        let success_timeout = self.detector.get_success_timeout(policy).filter(|_| !seen.are_exact());
        success_timeout.unwrap_or(policy.timeout).max(MIN_PROBE_DURATION) + policy.count_lag
    }
}
