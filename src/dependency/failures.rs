//! Turns a broker's counts into jobs that succeeded, were redelivered or were dead-lettered.

use crate::scaling::{Fleet, Policy, Reading, Seconds, rise};

/// The most by which the counts of a queue and of its dead-letter queue are assumed to be out of step.
const MAX_COUNT_SKEW: Seconds = 10.0;
/// A completion counter that lags by more than this (CloudWatch) cannot be compared with a dead-letter count.
const MAX_COUNTER_LAG: Seconds = 60.0;
/// For this long after the depth rose, messages are assumed to be arriving.
const ARRIVAL_MEMORY: Seconds = 20.0;
const MIN_JOB_DURATION: Seconds = 1e-6;
/// The relative error allowed where departures are compared with failures.
pub const COUNT_TOLERANCE: f64 = 0.25;
/// That comparison covers about this many dead letters.
const BALANCE_DEAD_LETTERS: f64 = 20.0;

/// One complete reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcomes {
    pub reading: Reading,
    pub fleet: Fleet,
    /// Deliveries after the first, ever. A broker that counts them leaves dead letters out of `completed`.
    pub redelivered: Option<u64>,
    pub delivered: Option<u64>,
    pub dead_letters: Option<u64>,
}

/// What happened between two readings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub elapsed: Seconds,
    /// Jobs that certainly succeeded.
    pub succeeded: u64,
    /// More messages left the queue than were dead-lettered, by the counts or by `estimate_successes`.
    pub is_success_likely: bool,
    /// Messages left the queue in this interval, and the dead-letter count has not accounted for them yet.
    pub has_progress: bool,
    pub redelivered: u64,
    /// Messages that this pool's workers gave up on.
    pub dead_letters: u64,
    pub new_work: bool,
    /// The growth of the depth. Each arrival that it leaves out hides a departure.
    pub net_arrivals: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    last: Option<(Seconds, Outcomes)>,
    /// Deliveries that have been neither acknowledged nor made again: in flight, requeued or given up on.
    unsettled: u64,
    /// Dead letters that no delivery accounts for yet, and when the last of them was counted.
    unmatched_dead_letters: (f64, Seconds),
    departures: Departures,
    balance: Balance,
    /// Dead letters that were counted before their departure from the queue.
    early_dead_letters: f64,
    last_arrival_at: Option<Seconds>,
}

/// Departures and dead letters since the last success. Over several readings, the skew of the counts averages out.
#[derive(Clone, Copy, Debug, Default)]
struct Balance {
    counted: f64,
    estimated: f64,
    dead_letters: f64,
}

/// Messages that left the queue, and have not been classified as successes or dead letters yet.
#[derive(Clone, Copy, Debug, Default)]
struct Departures {
    /// Negative if more messages arrived than left.
    counted: f64,
    estimated: f64,
    /// Since when `counted` has been positive.
    pending_since: Option<Seconds>,
    duration: Seconds,
}

impl Outcomes {
    /// Whether successes are counted, and not just inferred.
    pub fn are_exact(&self) -> bool {
        self.redelivered.is_some() && self.reading.completed.is_some()
    }

    pub fn count_messages(&self) -> u64 {
        self.reading.depth().saturating_add(self.reading.delayed.unwrap_or(0))
    }

    /// What a healthy pool with `in_flight` messages finishes in `duration`. Without `worker.typicalDuration` there
    /// is no bound: the autoscaler's own estimate is only a guess while arrivals hide departures.
    pub fn estimate_successes(&self, policy: &Policy, in_flight: Option<u64>, duration: Seconds) -> f64 {
        let running = self.count_slots(policy).min(in_flight.unwrap_or(u64::MAX)).max(1);
        running as f64 * duration / policy.typical_duration.unwrap_or(0.0).max(MIN_JOB_DURATION)
    }

    pub fn count_slots(&self, policy: &Policy) -> u64 {
        u64::from(self.fleet.ready) * u64::from(policy.concurrency)
    }
}

/// A counter that falls has been reset, and a dead-letter queue that shrinks has been redriven.
fn growth(before: Option<u64>, now: Option<u64>) -> u64 {
    rise(before, now).unwrap_or(0)
}

impl Tally {
    /// Messages also reach a dead-letter queue by overflow, by expiry and from other queues, so no more of them
    /// are reported than this pool's workers can have given up on.
    pub fn update(&mut self, now: Seconds, policy: &Policy, max_attempts: Option<u32>, seen: Outcomes) -> Change {
        let Some((then, before)) = self.last.replace((now, seen)) else {
            self.unsettled = seen.reading.in_flight.unwrap_or(0);
            return Change::default();
        };
        let change = Change {
            elapsed: (now - then).max(0.0),
            dead_letters: growth(before.dead_letters, seen.dead_letters),
            new_work: match seen.reading.arrived {
                Some(_) => growth(before.reading.arrived, seen.reading.arrived) > 0,
                None => seen.count_messages() > before.count_messages(),
            },
            ..Change::default()
        };
        if seen.are_exact() {
            self.count_outcomes(now, policy, max_attempts, [before, seen], change)
        } else {
            self.infer_outcomes(now, policy, [before, seen], change)
        }
    }

    fn count_outcomes(
        &mut self,
        now: Seconds,
        policy: &Policy,
        max_attempts: Option<u32>,
        [before, seen]: [Outcomes; 2],
        change: Change,
    ) -> Change {
        let succeeded = growth(before.reading.completed, seen.reading.completed);
        let redelivered = growth(before.redelivered, seen.redelivered);
        self.unsettled = (self.unsettled.saturating_add(growth(before.delivered, seen.delivered)))
            .saturating_sub(succeeded.saturating_add(redelivered));
        let reported = match (seen.dead_letters, max_attempts) {
            // Without a dead-letter queue to count, the broker still drops a message at its limit.
            (None, Some(limit @ 2..)) => redelivered as f64 / f64::from(limit - 1),
            _ => change.dead_letters as f64,
        };
        // The dead-letter queue's statistics may be newer than the work queue's.
        let (unmatched, counted_at) = &mut self.unmatched_dead_letters;
        if now - *counted_at > policy.count_lag {
            *unmatched = 0.0;
        }
        if reported > 0.0 {
            (*unmatched, *counted_at) = (*unmatched + reported, now);
        }
        let dead_letters = self.unsettled.saturating_sub(seen.reading.in_flight.unwrap_or(0)).min(*unmatched as u64);
        self.unsettled -= dead_letters;
        *unmatched -= dead_letters as f64;
        Change { succeeded, is_success_likely: succeeded > 0, redelivered, dead_letters, ..change }
    }

    fn infer_outcomes(
        &mut self,
        now: Seconds,
        policy: &Policy,
        [before, seen]: [Outcomes; 2],
        change: Change,
    ) -> Change {
        let completed =
            rise(before.reading.completed, seen.reading.completed).filter(|_| policy.count_lag <= MAX_COUNTER_LAG);
        let departed = match completed {
            Some(completed) => completed as f64,
            None => before.count_messages() as f64 - seen.count_messages() as f64,
        };
        let dead_letters = change.dead_letters as f64;
        if change.new_work {
            self.last_arrival_at = Some(now);
        }
        let are_departures_hidden =
            completed.is_none() && self.last_arrival_at.is_some_and(|at| now - at < ARRIVAL_MEMORY);
        let change = Change {
            has_progress: departed > dead_letters,
            net_arrivals: (-departed) as u64,
            dead_letters: 0,
            ..change
        };

        let departures = &mut self.departures;
        departures.counted += departed;
        departures.estimated += seen.estimate_successes(policy, seen.reading.in_flight, change.elapsed);
        departures.duration += change.elapsed;
        departures.pending_since = departures.pending_since.or(Some(now)).filter(|_| departures.counted > 0.0);
        let waited = departures.pending_since.map_or(departures.duration, |since| now - since);
        if dead_letters == 0.0 && waited < MAX_COUNT_SKEW {
            return change;
        }

        let Departures { counted, estimated, .. } = std::mem::take(departures);
        if dead_letters == 0.0 {
            let succeeded = (counted - std::mem::take(&mut self.early_dead_letters)) as u64;
            let is_success_likely = succeeded > 0 || (are_departures_hidden && estimated >= 1.0);
            if is_success_likely {
                self.balance = Balance::default();
            }
            return Change { succeeded, is_success_likely, ..change };
        }
        self.early_dead_letters = (self.early_dead_letters + dead_letters - counted.max(0.0)).max(0.0);
        self.balance.add_interval(counted, estimated, dead_letters);
        let departed_ratio = self.balance.compute_departed_ratio(are_departures_hidden);
        let surplus = (departed_ratio - 1.0) * self.balance.dead_letters;
        if departed_ratio >= 1.0 + COUNT_TOLERANCE && surplus >= 1.0 {
            self.balance = Balance::default();
            return Change { is_success_likely: true, ..change };
        }
        // Most of these dead letters come from elsewhere, so the messages that left may well have succeeded.
        let is_foreign = !are_departures_hidden && departed_ratio < 1.0 - 2.0 * COUNT_TOLERANCE;
        Change {
            dead_letters: if is_foreign { 0 } else { (dead_letters * departed_ratio.min(1.0)).ceil() as u64 },
            ..change
        }
    }
}

impl Balance {
    fn add_interval(&mut self, counted: f64, estimated: f64, dead_letters: f64) {
        let weight = (BALANCE_DEAD_LETTERS / self.dead_letters).min(1.0);
        self.counted = self.counted * weight + counted;
        self.estimated = self.estimated * weight + estimated;
        self.dead_letters = self.dead_letters * weight + dead_letters;
    }

    /// The departures for each dead letter. Where arrivals hide them, only the estimate is left.
    fn compute_departed_ratio(&self, are_departures_hidden: bool) -> f64 {
        let is_hidden = are_departures_hidden && self.counted < (1.0 - COUNT_TOLERANCE) * self.dead_letters;
        (if is_hidden { self.counted.max(self.estimated) } else { self.counted }) / self.dead_letters
    }
}
