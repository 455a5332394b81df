//! Decides whether the failures since the last success indicate an outage.

use super::failures::{COUNT_TOLERANCE, Change, Outcomes};
use crate::scaling::{Policy, Seconds};

/// So few messages may all be poison.
pub const FEW_MESSAGES: u64 = 25;
/// A run of failing messages up to this length may be a batch of poison. A longer one is an outage.
pub const POISON_BATCH: u64 = 100;
/// Redeliveries are compared with the attempts of at least this many messages.
pub const MIN_FAILING_JOBS: u64 = 10;
/// Failures further apart than this do not add up.
const MAX_FAILURE_GAP: Seconds = 120.0;
/// Failures within a shorter time than this may be one burst, such as that of a dropped connection.
const MIN_FAILURE_SPAN: Seconds = 3.0;
/// A success is overdue after this multiple of the mean job duration.
const JOB_DURATION_MARGIN: f64 = 1.5;
/// The mean job duration covers about this many jobs.
const JOB_DURATION_SAMPLES: f64 = 200.0;
/// The largest batch of an SQS `ReceiveMessage` call.
const MAX_RECEIVE_BATCH: u64 = 10;

/// What is known of how the broker and the workers treat a delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeliveryLimits {
    /// The deliveries after which a message is given up. `None` if there is no limit.
    pub max_attempts: Option<u32>,
    pub prefetch: Prefetch,
}

/// How many unacknowledged messages a healthy pod holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prefetch {
    Limited(u32),
    Unknown,
    /// Celery takes every task that is not due yet, whatever its prefetch.
    Unlimited,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    /// The running jobs are about to use up their attempts.
    Redeliveries,
    /// Workers receive messages and delete none, which is how failures show on SQS.
    AbandonedMessages,
    DeadLetters,
}

/// The failures since the last success.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailureWindow {
    pub dead_letters: u64,
    redelivered: u64,
    /// The part of `redelivered` that was counted together with the last success.
    initial_redelivered: u64,
    /// The first and the last failure.
    span: Option<(Seconds, Seconds)>,
    /// The time in which pods had work.
    busy_time: Seconds,
}

/// The growth of the in-flight count since a message last left the queue.
#[derive(Clone, Copy, Debug, Default)]
struct InFlightWindow {
    baseline: Option<u64>,
    growth: u64,
    /// What a healthy pool would have finished meanwhile.
    expected_successes: f64,
    net_arrivals: u64,
    /// For how long the depth has not risen.
    time_without_arrivals: Seconds,
    /// For how long the growth has been more than the pods hold.
    excess_time: Seconds,
}

/// The slot time that a success takes, retries included, and the redeliveries that are usual in that time.
#[derive(Clone, Copy, Debug, Default)]
struct JobDuration {
    pending_slot_time: Seconds,
    pending_redelivered: f64,
    slot_time: Seconds,
    redelivered: f64,
    successes: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Detector {
    pub failures: FailureWindow,
    in_flight: InFlightWindow,
    job_duration: JobDuration,
}

impl JobDuration {
    fn update(&mut self, busy_slots: u64, change: Change) {
        self.pending_slot_time += busy_slots as f64 * change.elapsed;
        if change.succeeded > 0 {
            let weight = (JOB_DURATION_SAMPLES / self.successes).min(1.0);
            self.slot_time = self.slot_time * weight + std::mem::take(&mut self.pending_slot_time);
            self.successes = self.successes * weight + change.succeeded as f64;
            self.redelivered = self.redelivered * weight + std::mem::take(&mut self.pending_redelivered);
        }
        // These may be the first of an outage, so they are usual only if another success follows.
        self.pending_redelivered += change.redelivered as f64;
    }
}

impl Detector {
    /// Forgets the failures, and keeps the job duration.
    pub fn reset_windows(&mut self) {
        (self.failures, self.in_flight) = Default::default();
        (self.job_duration.pending_slot_time, self.job_duration.pending_redelivered) = (0.0, 0.0);
    }

    /// The time within which a good job is expected to succeed. `None` until one has.
    pub fn get_success_timeout(&self, policy: &Policy) -> Option<Seconds> {
        let JobDuration { slot_time, successes, .. } = self.job_duration;
        (successes > 0.0).then(|| (JOB_DURATION_MARGIN * slot_time / successes).min(policy.timeout))
    }

    pub fn get_in_flight_growth(&self) -> u64 {
        self.in_flight.growth
    }

    pub fn update(&mut self, now: Seconds, policy: &Policy, limits: DeliveryLimits, seen: Outcomes, change: Change) {
        let busy_slots = seen.count_slots(policy).min(seen.reading.depth());
        self.job_duration.update(busy_slots, change);

        let failures = &mut self.failures;
        if change.is_success_likely
            || failures.span.is_some_and(|(_, last)| now - last > MAX_FAILURE_GAP + policy.timeout)
        {
            *failures = FailureWindow { initial_redelivered: change.redelivered, ..FailureWindow::default() };
        } else if busy_slots > 0 {
            failures.busy_time += change.elapsed;
        }
        // Counts come in steps, and the step in which an outage begins has its first redeliveries too.
        let redelivered = if limits.max_attempts.is_some() { change.redelivered } else { 0 };
        let dead_letters = if change.is_success_likely { 0 } else { change.dead_letters };
        if redelivered > 0 || dead_letters > 0 {
            failures.redelivered = failures.redelivered.saturating_add(redelivered);
            failures.dead_letters = failures.dead_letters.saturating_add(dead_letters);
            failures.span = Some((failures.span.map_or(now, |(first, _)| first), now));
        }
        self.update_in_flight(policy, limits, seen, change);
    }

    fn update_in_flight(&mut self, policy: &Policy, limits: DeliveryLimits, seen: Outcomes, change: Change) {
        let window = &mut self.in_flight;
        let is_informative =
            !seen.are_exact() && limits.max_attempts.is_some() && limits.prefetch != Prefetch::Unlimited;
        let Some(in_flight) = seen.reading.in_flight.filter(|_| is_informative) else {
            return *window = InFlightWindow::default();
        };
        let growth = window.baseline.map_or(0, |baseline| in_flight.saturating_sub(baseline));
        if growth == 0 || change.has_progress {
            *window = InFlightWindow { baseline: Some(in_flight), ..Default::default() };
            return;
        }
        let running = window.baseline.filter(|_| seen.reading.ready == 0);
        window.expected_successes += seen.estimate_successes(policy, running, change.elapsed);
        window.net_arrivals = window.net_arrivals.saturating_add(change.net_arrivals);
        window.time_without_arrivals =
            if change.new_work { 0.0 } else { window.time_without_arrivals + change.elapsed };
        let per_pod = if let Prefetch::Limited(count) = limits.prefetch { count } else { policy.concurrency };
        let was_excessive = is_excessive(std::mem::replace(&mut window.growth, growth), per_pod.into(), seen);
        window.excess_time = if was_excessive { window.excess_time + change.elapsed } else { 0.0 };
    }

    /// When a job last failed, as far as the counts show.
    pub fn get_last_failure(&self) -> Option<Seconds> {
        self.failures.span.map(|(_, last)| last)
    }

    pub fn find_symptom(
        &self,
        now: Seconds,
        policy: &Policy,
        limits: DeliveryLimits,
        seen: Outcomes,
    ) -> Option<Symptom> {
        let FailureWindow { dead_letters, span, .. } = self.failures;
        // Lagging counters can show a burst of poison after the workers have moved on to good jobs.
        let is_failing = span.is_some_and(|(first, last)| {
            last == now && (last - first >= MIN_FAILURE_SPAN || !seen.are_exact() || dead_letters > POISON_BATCH)
        });
        if is_failing && dead_letters > FEW_MESSAGES.max(seen.count_slots(policy)) {
            Some(Symptom::DeadLetters)
        } else if self.are_messages_abandoned(policy, limits, seen) {
            Some(Symptom::AbandonedMessages)
        } else {
            (is_failing && self.are_attempts_running_out(policy, limits, seen)).then_some(Symptom::Redeliveries)
        }
    }

    /// A worker whose prefetch is not known may just hold more messages than it runs, so it gets time to finish one.
    pub fn are_messages_abandoned(&self, policy: &Policy, limits: DeliveryLimits, seen: Outcomes) -> bool {
        let InFlightWindow { growth, excess_time, expected_successes, net_arrivals, time_without_arrivals, .. } =
            self.in_flight;
        // Under steady traffic, a small share of failures also makes the in-flight count grow.
        let may_hide_successes = net_arrivals as f64 > COUNT_TOLERANCE * growth as f64
            && time_without_arrivals < MIN_FAILURE_SPAN.max(1.5 * policy.poll_interval)
            && expected_successes > 2.0 * growth as f64;
        if may_hide_successes {
            return false;
        }
        match limits.prefetch {
            Prefetch::Limited(count) => is_excessive(growth, count.into(), seen),
            Prefetch::Unknown => {
                let exceeds_batches = is_excessive(growth, MAX_RECEIVE_BATCH * u64::from(policy.concurrency), seen);
                excess_time > self.get_success_timeout(policy).filter(|_| exceeds_batches).unwrap_or(policy.timeout)
            }
            Prefetch::Unlimited => false,
        }
    }

    /// Redeliveries alone may be by design, so they count only in a pool whose jobs are known to succeed sooner.
    fn are_attempts_running_out(&self, policy: &Policy, limits: DeliveryLimits, seen: Outcomes) -> bool {
        let FailureWindow { redelivered, initial_redelivered, dead_letters, busy_time, .. } = self.failures;
        let (Some(max_attempts @ 3..), Some(success_timeout)) = (limits.max_attempts, self.get_success_timeout(policy))
        else {
            return false;
        };
        let held = seen.count_slots(policy).max(seen.reading.in_flight.unwrap_or(0)).max(MIN_FAILING_JOBS);
        let retries = held as f64 * f64::from(max_attempts - 1);
        let with_lag = redelivered as f64 * (1.0 + policy.count_lag / busy_time);
        let slot_time = seen.count_slots(policy) as f64 * busy_time;
        let usual = self.job_duration.redelivered * slot_time / self.job_duration.slot_time.max(1.0);
        let since_success = redelivered.saturating_sub(initial_redelivered) as f64;
        // A dropped connection, a rollout or a scale-in redelivers each held message once.
        redelivered > held
            && since_success >= (held as f64 / 2.0).max(2.0 * usual)
            && busy_time >= success_timeout
            && redelivered as f64 >= retries / 2.0
            && with_lag >= retries
            && seen.reading.ready.saturating_add(dead_letters) > FEW_MESSAGES
    }
}

fn is_excessive(message_count: u64, per_pod: u64, seen: Outcomes) -> bool {
    let pods = seen.fleet.replicas.max(seen.fleet.ready).saturating_add(seen.fleet.terminating);
    message_count > u64::from(pods).saturating_mul(per_pod).saturating_add(FEW_MESSAGES)
}
