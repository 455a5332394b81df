//! How many pods the work asks for, before floors, holds and limits.

use super::flow::{Flow, Work};
use super::reason::Cause;
use super::supply::Supply;
use super::{Fleet, Policy, Reading, Seconds, queueing};

/// The share of a message's slack (its time left, less the start-up time) that a plan may use.
/// The rest is the margin for chance and for wrong estimates.
const AIM: f64 = 0.56;
/// The same, where no counter shows how fast jobs finish.
const BLIND_AIM: f64 = 0.45;
/// Pods beyond the steady load, as a share of it, which work off a standing backlog.
const CATCH_UP: f64 = 0.05;
/// The share of the steady load that is held where running and finished jobs show. The rate trails a load
/// that falls, and the pods that are really busy stay anyway.
const HELD_LOAD: f64 = 0.8;

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub pods: u32,
    pub cause: Cause,
}

impl Demand {
    pub const NONE: Self = Self { pods: 0, cause: Cause::Idle };

    /// Takes the other demand if it is larger.
    pub fn raise(&mut self, pods: u32, cause: Cause) {
        if pods > self.pods {
            *self = Self { pods, cause };
        }
    }
}

/// All that is known about a pool at one reading.
pub struct Situation<'a> {
    pub now: Seconds,
    pub policy: &'a Policy,
    pub reading: &'a Reading,
    pub fleet: Fleet,
    pub work: Work,
    pub flow: &'a Flow,
    pub supply: &'a Supply,
}

impl Situation<'_> {
    /// The largest of the demands that the depth target, the deadline, the load and running jobs make.
    pub fn demand(&self) -> Demand {
        let mut demand = Demand::NONE;
        let all = [self.depth_target(), self.deadline(), self.steady_load(), self.busy_pods()];
        for Demand { pods, cause } in all.into_iter().flatten() {
            demand.raise(pods, cause);
        }
        demand
    }

    /// The pods that `jobs` occupy, leaving out those that terminating pods may be running.
    pub fn occupied(&self, jobs: f64) -> u32 {
        let pods = self.policy.pods_for(jobs).saturating_sub(self.fleet.terminating);
        pods.min(self.fleet.ready).min(self.fleet.replicas)
    }

    /// More pods than this would find no message to run.
    fn one_slot_each(&self) -> u32 {
        self.policy.pods_for(self.work.waiting + self.work.likely_running)
    }

    fn depth_target(&self) -> Option<Demand> {
        let per_pod = self.policy.messages_per_replica?.max(1);
        let messages = self.reading.depth();
        Some(Demand {
            pods: u32::try_from(messages.div_ceil(u64::from(per_pod))).unwrap_or(u32::MAX),
            cause: Cause::Depth { messages, per_pod },
        })
    }

    /// The fewest pods that start every waiting message in time: the most that any cohort needs.
    pub fn deadline(&self) -> Option<Demand> {
        let Self { now, policy, .. } = *self;
        self.flow.backlog.oldest()?;
        let waited = self.flow.oldest(now).seconds;
        if waited > policy.max_wait {
            return Some(Demand {
                pods: self.one_slot_each(),
                cause: Cause::Late { waiting: self.work.waiting as u64, waited },
            });
        }

        let (job_time, startup) = (self.work.job_time, self.supply.startup(policy));
        let starting = f64::from(self.supply.starting()) * f64::from(policy.concurrency);
        let head_start = self.supply.head_start(now);
        let aim = if self.reading.completed.is_some() { AIM } else { BLIND_AIM };
        let slack = policy.max_wait - startup;
        // A new slot starts one job at once, however long jobs take.
        let jobs_in = |time: Seconds| (time / job_time).max(1.0);

        let (mut ahead, mut most) = (0.0, (0.0, 0.0, 0.0));
        for cohort in self.flow.backlog.cohorts() {
            ahead += cohort.count;
            let age = now - cohort.arrived_at;
            let working_time = aim * (slack - age).max(0.0);
            let within = startup + working_time;
            let supplies = [
                (self.work.slots, within / job_time),
                (starting, jobs_in(working_time + head_start)),
                (f64::INFINITY, jobs_in(working_time)),
            ];
            let slots = slots_to_start(ahead, supplies);
            if slots > most.0 {
                most = (slots, ahead, within);
            }
        }
        let (slots, messages, within) = most;
        Some(Demand {
            pods: policy.pods_for(slots).min(self.one_slot_each()),
            cause: Cause::Deadline {
                messages: messages.round().max(1.0) as u64,
                job_time,
                within,
                startup,
                ready: self.fleet.ready,
                starting: self.supply.starting(),
            },
        })
    }

    /// Holds the pods that lasting traffic keeps busy. It adds pods only to a backlog that has stood for long:
    /// rates are noisy, and the queue absorbs more cheaply than a start-up what the deadline can bear.
    fn steady_load(&self) -> Option<Demand> {
        let (rate, job_time) = (self.flow.steady_rate()?, self.work.job_time);
        let load = queueing::load(rate, job_time);
        if self.flow.backlog_stands(self.now, self.policy) {
            let pods = self.policy.pods_for(load * (1.0 + CATCH_UP)).min(self.one_slot_each());
            return Some(Demand { pods, cause: Cause::CatchUp { rate, job_time, spare: CATCH_UP } });
        }
        // Where running jobs are invisible, an empty queue does not show that traffic has stopped.
        let unseen = self.work.running.is_none() && self.policy.messages_per_replica.is_none();
        let most = if unseen { f64::INFINITY } else { self.work.waiting + self.work.running.unwrap_or(0.0) };
        let share = if self.work.running.is_some() && self.reading.completed.is_some() { HELD_LOAD } else { 1.0 };
        let pods = self.policy.pods_for((share * load).min(most).round()).min(self.fleet.replicas);
        Some(Demand { pods, cause: Cause::Load { rate, job_time, share } })
    }

    /// While messages wait, no pod is idle and no start is wasted, so giving one up would save nothing.
    fn busy_pods(&self) -> Option<Demand> {
        let Work { waiting, running, saturated, .. } = self.work;
        if saturated && self.policy.messages_per_replica.is_none() {
            let pods = self.one_slot_each().max(self.fleet.ready).min(self.fleet.replicas);
            return Some(Demand { pods, cause: Cause::Draining { waiting: waiting as u64 } });
        }
        running.map(|jobs| Demand { pods: self.occupied(jobs), cause: Cause::Running { jobs: jobs as u64 } })
    }
}

/// The slots that start `messages`, drawn in order from supplies of (slots, messages that each starts).
fn slots_to_start(mut messages: f64, supplies: [(f64, f64); 3]) -> f64 {
    let mut slots = 0.0;
    for (available, each) in supplies {
        if messages <= available * each {
            return slots + messages / each;
        }
        slots += available;
        messages -= available * each;
    }
    slots
}
