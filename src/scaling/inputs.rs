//! What the policy is told: the pool's wishes, the broker's figures and the pods.

/// A length of time, or a moment on a clock whose origin the caller chooses.
pub type Seconds = f64;

/// What a pool asks of the autoscaler.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub max_wait: Seconds,
    pub timeout: Seconds,
    pub typical_duration: Option<Seconds>,
    /// Jobs that one pod runs at once; at least 1.
    pub concurrency: u32,
    pub min_replicas: u32,
    /// The ceiling, in pods. It beats every floor.
    pub max_replicas: u32,
    pub messages_per_replica: Option<u32>,
    pub scale_down_delay: Option<Seconds>,
    pub idle_after: Option<Seconds>,
    pub fallback_replicas: Option<u32>,
    /// Workers acknowledge before the job, so running jobs are invisible to the broker.
    pub early_ack: bool,
    /// The time between readings.
    pub poll_interval: Seconds,
    /// How long the broker's counts may trail the truth.
    pub count_lag: Seconds,
}

/// One look at a pool's queues, summed. What the broker cannot tell is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// Messages that wait for a worker. Where `in_flight` is unknown, this may include running jobs.
    pub ready: u64,
    /// Messages that workers hold unacknowledged: running, or prefetched and waiting.
    pub in_flight: Option<u64>,
    /// Messages that are not due yet.
    pub delayed: Option<u64>,
    pub oldest: Option<MeasuredAge>,
    /// Messages ever published. It may restart from 0 at any time.
    pub arrived: Option<u64>,
    /// Messages ever finished. It may restart from 0 at any time.
    pub completed: Option<u64>,
    pub lanes: Option<Lanes>,
    /// Why one pod must run although the counts may show no work.
    pub keep_one: Option<&'static str>,
    /// Bit `n` is set if the pool's queue `n` has shown no sign of existing, so that its count of 0 may mean a wrong name.
    pub unseen_queues: u64,
}

/// How far a counter rose. A fall is a restart, across which the rise is unknown.
pub fn rise(before: Option<u64>, now: Option<u64>) -> Option<u64> {
    now?.checked_sub(before?)
}

/// The age of the oldest waiting message, as the broker reports it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MeasuredAge {
    pub age: Seconds,
    /// How long ago the broker measured it.
    pub staleness: Seconds,
}

/// Partitions or message groups: each is served by one consumer at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lanes {
    /// The most consumers that can have work now.
    pub usable: u32,
    /// Set where lanes are dealt out to consumers in fixed shares: how many there are to deal.
    pub dealt: Option<u32>,
}

/// The workload's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fleet {
    /// The workload's `spec.replicas`.
    pub replicas: u32,
    /// Pods that are ready and not terminating.
    pub ready: u32,
    /// Pods that were told to stop and may still be running jobs.
    pub terminating: u32,
}

impl Policy {
    /// Readings further apart than this have a gap between them, in which the pool went unobserved.
    pub(super) fn longest_interval(&self) -> Seconds {
        (3.0 * self.poll_interval).max(15.0)
    }

    /// The pods that give this many slots.
    pub(super) fn pods_for(&self, slots: f64) -> u32 {
        let pods = super::queueing::whole(slots / f64::from(self.concurrency.max(1)));
        u32::try_from(pods).unwrap_or(u32::MAX)
    }
}

impl Reading {
    /// Messages that are due and not finished.
    pub fn depth(&self) -> u64 {
        self.ready.saturating_add(self.in_flight.unwrap_or(0))
    }
}
