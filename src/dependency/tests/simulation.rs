//! A seeded model of one pool, message by message: its queue, its pods, and the counts that the operator reads.

use std::{collections::VecDeque, ops::Range};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::json;

use crate::{
    dependency::{Breaker, DeliveryLimits, Open, Outcomes, Prefetch},
    scaling::{Fleet, Policy, Reading, Seconds},
    settings::tests::settings,
};

/// The time step, which is also how long a failing attempt takes.
const TICK: Seconds = 0.125;
const POD_STARTUP: Seconds = 2.0;
/// RabbitMQ's `collect_statistics_interval`.
const STATISTICS_INTERVAL: Seconds = 5.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// Counters and the dead-letter count are 2 to 7 s old, and out of step.
    RabbitMq,
    /// No counters. The counts of the queue and of its dead-letter queue are this old.
    Sqs { queue_lag: Seconds, dead_letter_lag: Seconds },
}

/// What a worker does with a message whose job failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Immediate,
    /// It waits 1, 2, 4 and then 8 s, with jitter: in its slot on RabbitMQ, and at the broker on SQS.
    Backoff,
    /// Nothing, so SQS delivers the message again after the visibility timeout.
    VisibilityTimeout,
}

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub at: Seconds,
    pub count: usize,
    /// Messages a second.
    pub rate: f64,
    pub poison_share: f64,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub seed: u64,
    pub source: Source,
    pub is_breaker_enabled: bool,
    pub max_attempts: Option<u32>,
    pub max_wait: Seconds,
    pub pod_count: u32,
    pub concurrency: u32,
    /// The mean. `worker.timeout` is twice this, and 20 s at least.
    pub job_duration: Seconds,
    pub has_typical_duration: bool,
    pub retry: Retry,
    pub exits_on_sigterm: bool,
    /// The worker requeues every message this often by design.
    pub requeue_count: u32,
    pub batches: Vec<Batch>,
    pub outage: Range<Seconds>,
    /// When every pod loses its connection.
    pub disconnections: Vec<Seconds>,
    pub time_limit: Seconds,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub good_dead_letters: u64,
    pub was_open: bool,
    /// `None` if a good job was left at `time_limit`.
    pub finished_at: Option<Seconds>,
    /// When a job first succeeded after the outage.
    pub recovered_at: Option<Seconds>,
}

#[derive(Clone, Copy)]
struct Message {
    is_poison: bool,
    deliveries: u32,
}

struct Job {
    message: Message,
    ends_at: Seconds,
    succeeds: bool,
}

struct Pod {
    ready_at: Seconds,
    is_terminating: bool,
    jobs: Vec<Job>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    ready: u64,
    in_flight: u64,
    arrived: u64,
    completed: u64,
    delivered: u64,
    redelivered: u64,
    dead_letters: u64,
}

struct Simulation<'a> {
    config: &'a Config,
    policy: Policy,
    rng: Xoshiro256PlusPlus,
    now: Seconds,
    queue: VecDeque<Message>,
    /// With the time at which each becomes visible, earliest first.
    invisible: VecDeque<(Seconds, Message)>,
    pods: Vec<Pod>,
    counts: Counts,
    /// One entry for each tick.
    history: Vec<Counts>,
    unfinished_good_jobs: usize,
    summary: Summary,
}

impl Batch {
    pub fn new(at: Seconds, count: usize, poison_share: f64) -> Self {
        Self { at, count, rate: 1e9, poison_share }
    }
}

impl Config {
    pub fn get_timeout(&self) -> Seconds {
        (2.0 * self.job_duration).max(20.0)
    }

    pub fn build_policy(&self) -> Policy {
        Policy {
            max_wait: self.max_wait,
            concurrency: self.concurrency,
            max_replicas: self.pod_count,
            typical_duration: self.has_typical_duration.then_some(self.job_duration),
            poll_interval: 1.0,
            count_lag: if self.source == Source::RabbitMq { 12.0 } else { 65.0 },
            ..settings(json!({"timeout": self.get_timeout().ceil() as u64})).policy
        }
    }
}

pub fn run_simulation(config: &Config) -> Summary {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(config.seed);
    let statistics_phases = [(); 2].map(|()| rng.random_range(0.0..STATISTICS_INTERVAL));
    let mut arrivals: Vec<_> = (config.batches.iter())
        .flat_map(|batch| (0..batch.count).map(move |index| (batch.at + index as f64 / batch.rate, batch.poison_share)))
        .map(|(at, poison_share)| (at, Message { is_poison: rng.random_bool(poison_share), deliveries: 0 }))
        .collect();
    arrivals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut simulation = Simulation {
        config,
        policy: config.build_policy(),
        rng,
        now: 0.0,
        queue: VecDeque::new(),
        invisible: VecDeque::new(),
        pods: Vec::new(),
        counts: Counts::default(),
        history: Vec::new(),
        unfinished_good_jobs: arrivals.iter().filter(|(_, message)| !message.is_poison).count(),
        summary: Summary::default(),
    };
    let prefetch =
        if config.retry == Retry::Backoff { Prefetch::Limited(config.concurrency) } else { Prefetch::Unknown };
    let limits = DeliveryLimits { max_attempts: config.max_attempts, prefetch };
    let mut breaker = Breaker::default();
    let mut arrivals = arrivals.into_iter().peekable();
    while simulation.now < config.time_limit {
        let now = simulation.now;
        while let Some((_, message)) = arrivals.next_if(|(at, _)| *at <= now) {
            simulation.queue.push_back(message);
            simulation.counts.arrived += 1;
        }
        simulation.run_workers();
        if simulation.unfinished_good_jobs == 0 {
            return Summary { finished_at: Some(now), ..simulation.summary };
        }
        if now % simulation.policy.poll_interval == 0.0 {
            let mut state = None;
            if config.is_breaker_enabled {
                state = breaker.update(now, &simulation.policy, limits, simulation.read_outcomes(statistics_phases));
            }
            simulation.summary.was_open |= state.is_some();
            simulation.scale_pods(state.map_or(config.pod_count, Open::replicas) as usize);
        }
        simulation.now += TICK;
    }
    simulation.summary
}

impl Simulation<'_> {
    fn run_workers(&mut self) {
        let now = self.now;
        while let Some((_, message)) = self.invisible.pop_front_if(|(visible_at, _)| *visible_at <= now) {
            self.queue.push_front(message);
        }
        let is_disconnected = self.config.disconnections.iter().any(|at| (now..now + TICK).contains(at));
        let mut pods = std::mem::take(&mut self.pods);
        for pod in &mut pods {
            for job in pod.jobs.extract_if(.., |job| job.ends_at <= now) {
                self.finish_job(job);
            }
            let (is_terminating, exits) = (pod.is_terminating, self.config.exits_on_sigterm);
            for job in pod.jobs.extract_if(.., |job| is_disconnected || (is_terminating && (exits || !job.succeeds))) {
                self.requeue_message(job.message, self.policy.timeout);
            }
            if is_disconnected {
                pod.ready_at = now + POD_STARTUP;
            }
            while !pod.is_terminating && pod.ready_at <= now && pod.jobs.len() < self.config.concurrency as usize {
                let Some(job) = self.start_job() else { break };
                pod.jobs.push(job);
            }
        }
        pods.retain(|pod| !pod.is_terminating || !pod.jobs.is_empty());
        self.counts.ready = self.queue.len() as u64;
        self.counts.in_flight = (self.invisible.len() + pods.iter().map(|pod| pod.jobs.len()).sum::<usize>()) as u64;
        self.history.push(self.counts);
        self.pods = pods;
    }

    fn is_exhausted(&self, message: Message) -> bool {
        self.config.max_attempts.is_some_and(|limit| message.deliveries >= limit)
    }

    fn sample_backoff(&mut self, message: Message) -> Seconds {
        let full_wait = f64::from(1 << (message.deliveries - 1).min(3));
        if self.is_exhausted(message) { 0.0 } else { full_wait * self.rng.random_range(0.5..=1.0) }
    }

    fn start_job(&mut self) -> Option<Job> {
        let mut message = self.queue.pop_front()?;
        // SQS moves a message when it would next be delivered.
        while self.is_exhausted(message) {
            self.record_dead_letter(message);
            message = self.queue.pop_front()?;
        }
        self.counts.delivered += 1;
        self.counts.redelivered += u64::from(message.deliveries > 0);
        message.deliveries += 1;
        let succeeds = !message.is_poison
            && !self.config.outage.contains(&self.now)
            && message.deliveries > self.config.requeue_count;
        let duration = match (succeeds, self.config.retry, self.config.source) {
            (true, ..) => self.config.job_duration * self.rng.random_range(0.5..1.5),
            (false, Retry::Backoff, Source::RabbitMq) => self.sample_backoff(message),
            _ => 0.0,
        };
        Some(Job { message, ends_at: self.now + duration, succeeds })
    }

    fn finish_job(&mut self, Job { message, succeeds, .. }: Job) {
        if succeeds {
            self.counts.completed += 1;
            self.unfinished_good_jobs -= 1;
            if self.now >= self.config.outage.end {
                self.summary.recovered_at.get_or_insert(self.now);
            }
            return;
        }
        let delay = match self.config.retry {
            Retry::Immediate => 0.0,
            Retry::Backoff => self.sample_backoff(message),
            Retry::VisibilityTimeout => self.policy.timeout,
        };
        self.requeue_message(message, delay);
    }

    /// `visibility_delay` applies on SQS only.
    fn requeue_message(&mut self, message: Message, visibility_delay: Seconds) {
        match self.config.source {
            Source::Sqs { .. } => {
                let visible_at = self.now + visibility_delay;
                let index = self.invisible.partition_point(|(at, _)| *at <= visible_at);
                self.invisible.insert(index, (visible_at, message));
            }
            Source::RabbitMq if self.is_exhausted(message) => self.record_dead_letter(message),
            // A quorum queue requeues at the head only if it has a delivery limit.
            Source::RabbitMq if self.config.max_attempts.is_some() => self.queue.push_front(message),
            Source::RabbitMq => self.queue.push_back(message),
        }
    }

    fn record_dead_letter(&mut self, message: Message) {
        self.counts.dead_letters += 1;
        self.summary.good_dead_letters += u64::from(!message.is_poison);
        self.unfinished_good_jobs -= usize::from(!message.is_poison);
    }

    fn scale_pods(&mut self, replicas: usize) {
        self.pods.iter_mut().filter(|pod| !pod.is_terminating).skip(replicas).for_each(|pod| pod.is_terminating = true);
        let missing_count = replicas - self.pods.iter().filter(|pod| !pod.is_terminating).count();
        // Terminating pods count towards the concurrency limit.
        for _ in 0..missing_count.min(self.config.pod_count as usize - self.pods.len()) {
            self.pods.push(Pod { ready_at: self.now + POD_STARTUP, is_terminating: false, jobs: Vec::new() });
        }
    }

    fn read_outcomes(&self, statistics_phases: [Seconds; 2]) -> Outcomes {
        let lags = match self.config.source {
            Source::RabbitMq => statistics_phases.map(|phase| 2.0 + (self.now + phase) % STATISTICS_INTERVAL),
            Source::Sqs { queue_lag, dead_letter_lag } => [queue_lag, dead_letter_lag],
        };
        let [queue, dead_letter_queue] = lags.map(|lag| self.history[((self.now - lag) / TICK) as usize]);
        let is_rabbitmq = self.config.source == Source::RabbitMq;
        let read_counter = |count| is_rabbitmq.then_some(count);
        let count_pods = |filter: &dyn Fn(&Pod) -> bool| self.pods.iter().filter(|pod| filter(pod)).count() as u32;
        Outcomes {
            reading: Reading {
                ready: if is_rabbitmq { self.counts.ready } else { queue.ready },
                in_flight: Some(queue.in_flight),
                arrived: read_counter(queue.arrived),
                completed: read_counter(queue.completed),
                ..Reading::default()
            },
            fleet: Fleet {
                replicas: count_pods(&|pod| !pod.is_terminating),
                ready: count_pods(&|pod| !pod.is_terminating && pod.ready_at <= self.now),
                terminating: count_pods(&|pod| pod.is_terminating),
            },
            redelivered: read_counter(queue.redelivered),
            delivered: read_counter(queue.delivered),
            dead_letters: Some(dead_letter_queue.dead_letters),
        }
    }
}
