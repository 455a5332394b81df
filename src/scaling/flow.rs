//! From a broker's counts to the flow behind them: what waits, since when, what runs, and how fast.

use super::backlog::Backlog;
use super::job_time::{Interval, JobTime};
use super::lull::Lull;
use super::rate::Rate;
use super::{Age, Fleet, Learned, MeasuredAge, Policy, Reading, Seconds, rise};

/// The window of the rates that are reported.
const REPORT_WINDOW: Seconds = 60.0;
/// The window of the steady load, as a share of `maxWait`.
const LOAD_WINDOW: f64 = 1.5;
/// A backlog stands once its oldest message has been older than the first of these shares of `maxWait`
/// for as long as the second.
const STANDING_AGE: f64 = 0.4;
const STANDING_TIME: f64 = 3.0;

/// The work in a pool at one reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Messages that no slot has started, hoarded ones included.
    pub waiting: f64,
    /// Jobs running, where the broker shows them.
    pub running: Option<f64>,
    /// Jobs that are probably running, shown or not.
    pub likely_running: f64,
    /// How long a job takes.
    pub job_time: Seconds,
    /// The slots of ready pods.
    pub slots: f64,
    /// Messages wait for certain, so every ready pod is at work.
    pub saturated: bool,
    /// A counter moved since the last reading.
    pub traffic: bool,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    at: Seconds,
    reading: Reading,
    work: Work,
    /// The time that this reading's change in the counts accounts for; 0 if they stood still.
    covers: Seconds,
}

/// A number of slots, and when it was seen.
#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    slots: f64,
    at: Seconds,
}

#[derive(Clone, Debug, Default)]
pub struct Flow {
    pub backlog: Backlog,
    pub job_time: JobTime,
    pub arrivals: Rate,
    pub throughput: Rate,
    /// Arrivals over a window that suits the deadline.
    steady: Rate,
    remembered_rate: Option<f64>,
    last: Option<Sample>,
    lull: Lull,
    /// Messages taken off `backlog` beyond what the counter, or else the job time, accounts for.
    ahead: f64,
    /// The most slots that the broker's lagging counts may still describe.
    widest: Seen,
    /// The slots that were at work when the queue was last seen to give way.
    engaged: Seen,
    /// New slots that have not been seen to take their first message.
    fresh_slots: f64,
    last_moved: Seconds,
    last_grown: Seconds,
    last_taken: Option<Seconds>,
    last_empty: Option<Seconds>,
    /// When the oldest message was last younger than `STANDING_AGE`.
    last_fresh: Seconds,
    age_is_measured: bool,
}

impl Flow {
    pub fn new(learned: Learned) -> Self {
        Self { job_time: JobTime::new(learned.job_time), remembered_rate: learned.arrival_rate, ..Self::default() }
    }

    /// The arrival rate that has lasted long enough to plan on.
    pub fn steady_rate(&self) -> Option<f64> {
        self.steady.sustained().or(self.remembered_rate)
    }

    pub fn backlog_stands(&self, now: Seconds, policy: &Policy) -> bool {
        now - self.last_fresh > STANDING_TIME * policy.max_wait
    }

    pub fn oldest(&self, now: Seconds) -> Age {
        let latest = self.lull.began().filter(|_| !self.age_is_measured).unwrap_or(now);
        match self.backlog.oldest() {
            Some(at) => Age { seconds: (now - at.min(latest)).max(0.0), measured: self.age_is_measured },
            None => Age { seconds: 0.0, measured: true },
        }
    }

    pub fn observe(&mut self, now: Seconds, policy: &Policy, reading: &Reading, fleet: Fleet) -> Work {
        let mut work = self.split(now, policy, reading, fleet);
        // What this reading teaches counts from the next, so that more backlog never asks for fewer pods.
        work.job_time = self.job_time.seconds(policy);
        work.likely_running = self.likely_running(work);
        let mut covers = 0.0;
        match self.last {
            Some(last) => {
                let arrived = rise(last.reading.arrived, reading.arrived).map(|count| count as f64);
                let completed = rise(last.reading.completed, reading.completed).map(|count| count as f64);
                work.traffic = arrived > Some(0.0) || completed > Some(0.0);
                if work.waiting != last.work.waiting || work.waiting == 0.0 {
                    covers = (now - self.last_moved).min(policy.count_lag / 2.0).max(now - last.at);
                    self.last_moved = now;
                }
                self.advance(now, policy, &last, work, arrived, completed);
            }
            None => {
                self.backlog.push(work.waiting, now);
                self.lull = Lull::beginning(now);
            }
        }
        if work.waiting == 0.0 {
            self.backlog.clear();
            self.ahead = 0.0;
            self.last_empty = Some(now);
        }
        self.age_is_measured = reading.oldest.is_some_and(|age| self.correct(now, policy, age));
        if self.oldest(now).seconds <= STANDING_AGE * policy.max_wait {
            self.last_fresh = now;
        }
        self.note_engaged(now, policy, work);
        self.last = Some(Sample { at: now, reading: *reading, work, covers });
        work
    }

    /// Tells running jobs from waiting ones: a worker may hold more messages than it can run.
    fn split(&mut self, now: Seconds, policy: &Policy, reading: &Reading, fleet: Fleet) -> Work {
        let lanes = reading.lanes.map_or(f64::INFINITY, |lanes| f64::from(lanes.usable.max(1)));
        let slots_of = |pods: u32| f64::from(pods) * f64::from(policy.concurrency);
        let holding = slots_of(fleet.ready.saturating_add(fleet.terminating));
        if holding >= self.widest.slots || now - self.widest.at > policy.count_lag {
            self.widest = Seen { slots: holding, at: now };
        }
        let held = reading.in_flight.map(|held| held as f64);
        let running = held.filter(|_| !policy.early_ack).map(|held| held.min(self.widest.slots));
        let waiting = reading.ready as f64 + (held.unwrap_or(0.0) - running.unwrap_or(0.0));
        let slots = slots_of(fleet.ready).min(lanes);
        // A consumer group's lag includes running jobs, and finished ones that await a commit.
        let is_lag = held.is_none() && reading.completed.is_some() && !policy.early_ack;
        let doubtful = if is_lag { slots + self.throughput.mean().unwrap_or(0.0) * policy.count_lag } else { 0.0 };
        Work { waiting, running, slots, saturated: waiting > doubtful, ..Work::default() }
    }

    /// Moves the backlog and the estimates on from the last reading to this one.
    fn advance(
        &mut self,
        now: Seconds,
        policy: &Policy,
        last: &Sample,
        work: Work,
        arrived: Option<f64>,
        completed: Option<f64>,
    ) {
        let elapsed = now - last.at;
        let began = match work.running.zip(last.work.running) {
            Some((running, before)) => running - before,
            None if completed.is_none() => self.first_jobs(last.work, work),
            None => 0.0,
        };
        let growth = work.waiting - last.work.waiting;
        let taken = self.taken(elapsed, policy, last, work, began, completed);
        let joined = growth + taken;
        let unobserved = elapsed > policy.longest_interval();
        if unobserved {
            self.backlog.spread(joined, last.at, now);
            self.lull = Lull::beginning(now);
        } else {
            self.backlog.push(joined, now - elapsed / 2.0);
            self.lull.observe(now, policy, joined, taken, arrived);
        }
        self.backlog.take(taken);
        if taken > 0.0 {
            self.last_taken = Some(now);
        }
        if unobserved {
            return;
        }

        let arrivals = arrived.or(completed.map(|done| done + began + growth)).unwrap_or(joined);
        self.arrivals.add(arrivals, elapsed, REPORT_WINDOW.max(2.0 * policy.count_lag));
        self.steady.add(arrivals, elapsed, LOAD_WINDOW * policy.max_wait);
        let finished = completed.unwrap_or(taken - began);
        self.throughput.add(finished, elapsed, REPORT_WINDOW.max(2.0 * policy.count_lag));

        let interval = Interval {
            elapsed,
            busy: (last.work.running.unwrap_or(last.work.slots), work.running.unwrap_or(work.slots)),
            busy_is_bound: work.running.is_none() && !(work.saturated && last.work.saturated),
            completed,
            depth: work.waiting,
            growth: growth + began,
            saturated: last.work.saturated,
        };
        self.job_time.observe(interval, policy);
    }

    /// A new pod takes messages at once. Where running jobs are invisible, that must not pass for speed.
    fn first_jobs(&mut self, before: Work, work: Work) -> f64 {
        self.fresh_slots = (self.fresh_slots + work.slots - before.slots).max(0.0);
        let began = (before.waiting - work.waiting).clamp(0.0, self.fresh_slots);
        self.fresh_slots = if work.waiting > 0.0 { self.fresh_slots - began } else { 0.0 };
        began
    }

    /// Estimates how many messages left the front of the queue. The depth shows only arrivals less that.
    fn taken(
        &mut self,
        elapsed: Seconds,
        policy: &Policy,
        last: &Sample,
        work: Work,
        began: f64,
        completed: Option<f64>,
    ) -> f64 {
        let busy = if last.work.waiting > 0.0 { last.work.slots } else { last.work.running.unwrap_or(0.0) };
        let pace = busy / work.job_time;
        let expected = pace * elapsed;
        let estimate = match completed {
            // The job time fills in for the seconds that the counter has not reached yet.
            Some(completed) => {
                self.ahead -= completed + began;
                let lead = pace * policy.count_lag / 2.0;
                expected.min(lead - self.ahead).max(-self.ahead)
            }
            // Counts that stand still mean that nothing happens, not that arrivals match the work exactly.
            None => {
                let chance = 3.0 * expected.sqrt() + work.slots;
                self.ahead = self.ahead.min(chance) - began - pace * last.covers;
                -self.ahead
            }
        };
        let taken = estimate.max(last.work.waiting - work.waiting).max(0.0);
        self.ahead += taken;
        taken
    }

    /// Applies the broker's age if it still describes the queue, and says whether it did.
    fn correct(&mut self, now: Seconds, policy: &Policy, measured: MeasuredAge) -> bool {
        let MeasuredAge { age, staleness } = measured;
        let sane = |seconds: Seconds| (0.0..1e10).contains(&seconds);
        let then = Some(now - staleness);
        if !sane(age) || !sane(staleness) || self.last_empty >= then {
            return false;
        }
        let age_now = if self.last_taken <= then {
            age + staleness
        } else if staleness <= policy.max_wait / 4.0 {
            age
        } else {
            return false;
        };
        self.backlog.correct(now - age_now, now);
        true
    }

    /// The jobs that are probably running, by all that has been observed.
    pub fn likely_running(&self, work: Work) -> f64 {
        let engaged = self.engaged.slots.min(work.slots);
        work.running.map_or(if work.saturated { engaged } else { 0.0 }, |running| running.max(engaged))
    }

    /// A queue that gives way proves that new pods are at work, before lagging counts show it.
    fn note_engaged(&mut self, now: Seconds, policy: &Policy, work: Work) {
        let before = self.last.map_or(work, |last| last.work);
        if work.slots > before.slots {
            self.last_grown = now;
        }
        let fall = before.waiting - work.waiting;
        if work.running.is_none() && (work.waiting == 0.0 || self.last.is_none()) {
            self.engaged = Seen { slots: work.slots, at: now };
        } else if fall > 0.0 && (work.running.is_none() || now - self.last_grown <= policy.count_lag) {
            // Each message proves one slot: a pod can be ready before it consumes.
            let slots = self.engaged.slots.max(before.running.unwrap_or(0.0)) + fall;
            self.engaged = Seen { slots: slots.min(work.slots), at: now };
        }
        let outdated = now - self.engaged.at > policy.count_lag.min(work.job_time);
        if work.running.is_some_and(|running| running >= self.engaged.slots || outdated) {
            self.engaged.slots = 0.0;
        }
    }
}
