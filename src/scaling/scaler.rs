//! One pool's autoscaler: demand, then floors, holds and limits.

use super::demand::{Demand, Situation};
use super::flow::Flow;
use super::hold::Hold;
use super::reason::{Cause, Limit};
use super::supply::Supply;
use super::{Decision, Fleet, Learned, Outlook, Pace, Policy, Reading, Reason, Seconds};

/// The default `idleAfter`, and the default `scaleDownDelay` under a depth target, in start-up times.
const PATIENCE: f64 = 3.0;
/// The least default `scaleDownDelay` where each step rebalances a consumer group.
const REBALANCE_DELAY: Seconds = 60.0;
/// A late reading counts as this much watching at most, or as two poll intervals.
const BRIEF_STALL: Seconds = 2.0;

#[derive(Clone, Debug)]
pub struct Scaler {
    /// The caller's time at the last step.
    last_step: Seconds,
    /// Time since the start. It never runs backwards, whatever the caller's clock does.
    now: Seconds,
    /// The part of `now` in which the source could be read. Pods go by this clock alone.
    watched: Seconds,
    was_readable: bool,
    /// When work was last seen, by the `watched` clock.
    last_active: Seconds,
    /// When the pool took the workload over, by the same clock.
    adopted: Seconds,
    /// The replicas to keep while a queue has shown no sign of existing.
    unseen_queue_replicas: u32,
    flow: Flow,
    supply: Supply,
    hold: Hold,
    /// The last decision, and when its kind of reason and its pace last held.
    told: Option<(Decision, Seconds, Seconds)>,
}

impl Scaler {
    pub fn new(now: Seconds, learned: Learned) -> Self {
        // What was learned comes back through the pool's status, which anyone may have edited.
        let learned = Learned {
            job_time: learned.job_time.filter(|&time| plausible(time) && time > 0.0),
            startup_time: learned.startup_time.filter(|&time| plausible(time)),
            arrival_rate: learned.arrival_rate.filter(|&rate| plausible(rate)),
        };
        Self {
            last_step: now,
            now: 0.0,
            watched: 0.0,
            was_readable: false,
            last_active: 0.0,
            adopted: 0.0,
            unseen_queue_replicas: 0,
            flow: Flow::new(learned),
            supply: Supply::new(learned.startup_time),
            hold: Hold::default(),
            told: None,
        }
    }

    /// Holds the present size for a while, as after a start.
    pub fn adopt(&mut self) {
        self.adopted = self.watched;
    }

    /// Sets the replicas to keep because a queue has shown no sign of existing. They are no demand on a budget.
    pub fn set_unseen_queue_replicas(&mut self, replicas: u32) {
        self.unseen_queue_replicas = replicas;
    }

    /// Reports that a pod went from created to ready.
    pub fn pod_started(&mut self, took: Seconds) {
        if plausible(took) {
            self.supply.pod_started(took);
        }
    }

    pub fn learned(&self) -> Learned {
        Learned {
            job_time: self.flow.job_time.measured(),
            startup_time: self.supply.measured_startup(),
            arrival_rate: self.flow.steady_rate(),
        }
    }

    /// Decides on a reading, or on the lack of one. Nothing assumes that the decision is applied.
    pub fn step(&mut self, now: Seconds, policy: &Policy, reading: Option<&Reading>, fleet: Fleet) -> Decision {
        let elapsed = Some(now - self.last_step).filter(|&time| plausible(time)).unwrap_or(0.0);
        self.last_step = now;
        self.supply.observe(fleet, self.now);
        self.now += elapsed;
        if self.was_readable && reading.is_some() {
            // After a stall, a source's lagging counts are as old as before it, so the stall must not use up their lag.
            self.watched += elapsed.min((2.0 * policy.poll_interval).max(BRIEF_STALL));
        }
        let source_changed = self.was_readable != reading.is_some();
        self.was_readable = reading.is_some();

        let decision = match reading {
            Some(reading) => self.decide(policy, reading, fleet),
            None => self.decide_blind(policy, fleet),
        };
        if source_changed {
            self.told = None;
        }
        self.steadied(decision, policy)
    }

    fn decide_blind(&mut self, policy: &Policy, fleet: Fleet) -> Decision {
        let mut demand = Demand { pods: fleet.replicas, cause: Cause::Unreadable };
        demand.raise(policy.fallback_replicas.unwrap_or(0), Cause::Fallback);
        demand.raise(policy.min_replicas, Cause::Minimum);
        if demand.pods > fleet.replicas {
            self.hold.highest(demand.pods, self.watched, f64::INFINITY);
        }
        Answer::from(demand).within_ceiling(policy, fleet).decision(policy)
    }

    fn decide(&mut self, policy: &Policy, reading: &Reading, fleet: Fleet) -> Decision {
        let work = self.flow.observe(self.now, policy, reading, fleet);
        let (flow, supply) = (&self.flow, &self.supply);
        let situation = Situation { now: self.now, policy, reading, fleet, work, flow, supply };
        let delays = Delays::of(policy, reading, supply.startup(policy));

        let mut demand = situation.demand();
        let keep_one = reason_to_keep_one(reading);
        if keep_one.is_some() || work.traffic {
            self.last_active = self.watched;
        }
        if let Some(why) = keep_one {
            demand.raise(1, Cause::KeepOne(why));
        }
        demand.raise(policy.min_replicas, Cause::Minimum);

        let mut answer = Answer::from(demand);
        if let Some(lanes) = reading.lanes {
            let fitted = lanes.fit(demand.pods, fleet.replicas, policy).max(policy.min_replicas);
            let capped = fitted == policy.max_replicas && fitted < demand.pods;
            answer.change(fitted, if capped { Limit::Ceiling } else { Limit::Lanes });
        }
        answer.raise(self.unseen_queue_replicas, Cause::QueueNotSeen);
        let peak = self.hold.highest(answer.pods, self.watched, delays.scale_down);
        if self.watched - self.adopted < delays.restart {
            answer.keep(fleet.replicas, Limit::Restart(delays.restart));
        }
        answer.keep(peak.pods.min(fleet.replicas), Limit::Delay(delays.scale_down));
        if work.running.is_some() {
            let jobs = flow.likely_running(work);
            answer.raise(situation.occupied(jobs), Cause::Running { jobs: jobs as u64 });
        }
        if self.watched - self.last_active < delays.idle {
            answer.raise(fleet.replicas.min(1), Cause::Lingering { idle_after: delays.idle });
        }

        Decision {
            demand: demand.pods,
            oldest: Some(flow.oldest(self.now)),
            outlook: situation.outlook(),
            ..answer.within_ceiling(policy, fleet).decision(policy)
        }
    }

    /// Keeps the last reason, and the last bad pace, through a short lapse, so that neither flickers.
    fn steadied(&mut self, mut decision: Decision, policy: &Policy) -> Decision {
        let (mut reason_at, mut pace_at) = (self.now, self.now);
        if let Some((told, told_reason_at, told_pace_at)) = self.told {
            let recent = |at: Seconds| self.now - at < policy.longest_interval();
            let same_count = told.replicas == decision.replicas;
            if same_count && told.reason.kind() != decision.reason.kind() && recent(told_reason_at) {
                (decision.reason, reason_at) = (told.reason, told_reason_at);
            }
            if severity(decision.outlook.pace) < severity(told.outlook.pace) && recent(told_pace_at) {
                (decision.outlook.pace, pace_at) = (told.outlook.pace, told_pace_at);
            }
        }
        self.told = Some((decision, reason_at, pace_at));
        decision
    }
}

fn plausible(figure: f64) -> bool {
    (0.0..1e9).contains(&figure)
}

fn severity(pace: Pace) -> u8 {
    match pace {
        Pace::Unknown | Pace::OnTime => 0,
        Pace::Late => 1,
        Pace::HeldByCeiling { .. } => 2,
        Pace::CannotDrain { .. } => 3,
    }
}

fn reason_to_keep_one(reading: &Reading) -> Option<&'static str> {
    let delayed = reading.delayed.is_some_and(|delayed| delayed > 0);
    (reading.keep_one)
        .or((reading.depth() > 0).then_some("messages are waiting or in flight"))
        .or(delayed.then_some("delayed messages will fall due"))
}

/// How long pods outstay the demand for them.
struct Delays {
    scale_down: Seconds,
    restart: Seconds,
    idle: Seconds,
}

impl Delays {
    fn of(policy: &Policy, reading: &Reading, startup: Seconds) -> Self {
        // The more of `maxWait` a start-up takes, the less a pod that has gone can be replaced in time.
        let caution = (2.0 * (startup / policy.max_wait).powi(2)).min(PATIENCE);
        let mut scale_down = startup * if policy.messages_per_replica.is_some() { PATIENCE } else { caution };
        if reading.lanes.is_some_and(|lanes| lanes.dealt.is_some()) {
            scale_down = scale_down.max(REBALANCE_DELAY);
        }
        let unseen_job = if policy.early_ack { policy.timeout } else { 0.0 };
        let idle = policy.idle_after.unwrap_or(PATIENCE * startup * caution.max(1.0));
        Self {
            scale_down: policy.scale_down_delay.unwrap_or(scale_down),
            restart: policy.scale_down_delay.unwrap_or(scale_down.max(startup).max(policy.count_lag)),
            idle: idle.max(policy.count_lag).max(unseen_job),
        }
    }
}

/// A demand on its way to becoming a decision.
struct Answer {
    demand: Demand,
    pods: u32,
    limit: Option<Limit>,
}

impl From<Demand> for Answer {
    fn from(demand: Demand) -> Self {
        Self { demand, pods: demand.pods, limit: None }
    }
}

impl Answer {
    fn change(&mut self, pods: u32, limit: Limit) {
        if pods != self.pods {
            self.pods = pods;
            self.limit = (pods != self.demand.pods).then_some(limit);
        }
    }

    fn keep(&mut self, pods: u32, limit: Limit) {
        self.change(self.pods.max(pods), limit);
    }

    fn raise(&mut self, pods: u32, cause: Cause) {
        if pods > self.pods {
            *self = Demand { pods, cause }.into();
        }
    }

    fn within_ceiling(mut self, policy: &Policy, fleet: Fleet) -> Self {
        self.change(self.pods.min(policy.max_replicas), Limit::Ceiling);
        let room = policy.max_replicas.saturating_sub(fleet.terminating).max(fleet.replicas);
        self.change(self.pods.min(room), Limit::Terminating(fleet.terminating));
        self
    }

    fn decision(self, policy: &Policy) -> Decision {
        Decision {
            replicas: self.pods,
            demand: self.demand.pods,
            reason: Reason {
                cause: self.demand.cause,
                needed: self.demand.pods,
                concurrency: policy.concurrency,
                limit: self.limit.map(|limit| (limit, self.pods)),
            },
            oldest: None,
            outlook: Outlook::default(),
        }
    }
}
