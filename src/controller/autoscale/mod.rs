//! The fast loop, one task a pool: observe, decide, scale. It reads only the cache and its own broker.

mod actuator;
mod ceiling;
mod dependency;
mod failures;
mod hoarding;
mod replica_sets;
mod rollout;
mod spare;
mod standstill;
mod unseen_queues;

use std::{
    pin::pin,
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

pub use actuator::Obstacle;
pub use ceiling::{Cause, Restraint};
pub use dependency::BREAKER_CLOSED;
use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use self::{actuator::Actuator, ceiling::Ceiling, dependency::Dependency, hoarding::Hoarding};
use super::{
    Context,
    kubernetes::hash,
    pool::{Pool, Setup},
};
use crate::{
    api::{Mode, WorkerPoolStatus},
    broker::{self, Observation, Pacing},
    dependency::{Open, Saturated},
    scaling::{Decision, Fleet, Learned, Policy, QuietQueues, Scaler},
};

const OBSERVE_DEADLINE: Duration = Duration::from_secs(10);
/// A source that fails is not asked more often than this.
const FAILING_INTERVAL: Duration = Duration::from_secs(1);

/// The origin of the policy's clock, which all pools share so that their polls can line up.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// One round of the loop.
#[derive(Clone)]
pub struct Live {
    pub setup: Arc<Setup>,
    pub at: Timestamp,
    pub pacing: Pacing,
    pub observation: broker::Result<Observation>,
    /// The source has been read under this generation of the spec.
    pub was_read: bool,
    /// The source has been unreadable for longer than `--outage-grace`.
    pub long_outage: bool,
    /// `None` if the workload does not exist.
    pub fleet: Option<Fleet>,
    pub decision: Decision,
    pub failures: failures::Failures,
    pub learned: Learned,
    /// Why the decision is not carried out.
    pub obstacle: Option<Obstacle>,
    pub restraint: Option<Restraint>,
    pub budget_fault: Option<String>,
    pub breaker: Option<Open>,
    pub saturated: Option<Saturated>,
    pub signals_fault: Option<broker::Error>,
    pub stuck_pods: Option<(u32, &'static str)>,
    pub newer_pool: Option<String>,
    pub hoarding: bool,
}

impl Live {
    pub fn desired_replicas(&self) -> u32 {
        self.restraint.map_or(self.decision.replicas, |restraint| restraint.replicas)
    }

    fn is_asleep(&self) -> bool {
        self.desired_replicas() == 0 && self.fleet.is_none_or(|fleet| fleet.replicas == 0)
    }

    pub fn reason(&self) -> String {
        let reason = self.decision.reason;
        self.restraint.map_or_else(|| reason.to_string(), |restraint| format!("{reason}; {restraint}"))
    }

    /// Why the source cannot be read, in whole or in part.
    pub fn problem(&self) -> Option<&broker::Error> {
        problem(&self.observation)
    }

    /// What is worth waking the status writer for. Ages and rates drift all the time, so it looks at those by itself.
    fn essence(&self) -> impl PartialEq {
        let seen = self.observation.as_ref().ok().map(|seen| {
            let counts = (seen.reading.ready, seen.reading.in_flight, seen.reading.delayed, seen.dead_letters);
            (counts, &seen.notice, super::report::is_overloaded(self))
        });
        let decision =
            (self.decision.replicas, self.decision.reason.kind(), std::mem::discriminant(&self.decision.outlook.pace));
        let surroundings = (self.fleet.map(|fleet| fleet.replicas), &self.obstacle, &self.newer_pool, self.hoarding);
        let limits = (
            self.restraint,
            &self.budget_fault,
            self.stuck_pods,
            self.breaker,
            self.saturated.is_some(),
            &self.signals_fault,
        );
        (Arc::as_ptr(&self.setup), limits, seen, self.problem(), self.long_outage, decision, surroundings)
    }
}

fn problem(observation: &broker::Result<Observation>) -> Option<&broker::Error> {
    observation.as_ref().map_or_else(Some, |seen| seen.incomplete.as_ref())
}

pub struct Autoscaler {
    context: Arc<Context>,
    pool: Arc<Pool>,
    scaler: Scaler,
    dependency: Dependency,
    quiet_queues: QuietQueues,
    ceiling: Ceiling,
    actuator: Actuator,
    hoarding: Hoarding,
    unseen_queues: unseen_queues::UnseenQueues,
    /// The last generation under which the source was read.
    read_under: Option<i64>,
    failing_since: Option<Instant>,
    /// In the last round, something else was scaling the workload.
    stood_by: bool,
    failures: failures::FailureMeter,
    /// Where in the poll interval this pool's turn comes.
    phase: u64,
}

impl Autoscaler {
    pub fn new(context: Arc<Context>, pool: Arc<Pool>, stored: &WorkerPoolStatus) -> Self {
        let learned = stored.learned.unwrap_or_default();
        let learned = Learned {
            job_time: learned.job_seconds,
            startup_time: learned.startup_seconds,
            arrival_rate: learned.arrival_rate,
        };
        Self {
            scaler: Scaler::new(EPOCH.elapsed().as_secs_f64(), learned),
            dependency: Dependency::resume(stored),
            quiet_queues: QuietQueues::default(),
            ceiling: Ceiling::default(),
            actuator: Actuator::default(),
            hoarding: Hoarding::default(),
            unseen_queues: unseen_queues::UnseenQueues::from_status(stored),
            read_under: stored.ready_under(),
            failing_since: None,
            stood_by: false,
            failures: failures::FailureMeter::resume(stored),
            phase: hash(&pool.name),
            context,
            pool,
        }
    }

    pub async fn run(mut self: Box<Self>) {
        let mut setups = self.pool.setup.subscribe();
        loop {
            let setup = setups.borrow_and_update().clone();
            match setup {
                Some(setup) => self.serve(setup, &mut setups).await,
                None => _ = setups.changed().await,
            }
        }
    }

    /// Polls until there is a new setup. The steps that act are boxed, so that a pool that waits is small.
    async fn serve(&mut self, setup: Arc<Setup>, setups: &mut watch::Receiver<Option<Arc<Setup>>>) {
        let (mut turn, mut last) = (Instant::now(), None::<Arc<Live>>);
        let (context, pool) = (self.context.clone(), self.pool.clone());
        loop {
            let mut reading = pin!(sleep_until(turn).then(|()| context.health.timing(&pool, observe(&setup))));
            let observation = loop {
                tokio::select! {
                    biased;
                    _ = setups.changed() => return,
                    observation = &mut reading => break observation,
                    () = self.pool.nudged.notified() => {}
                }
                if let Some(last) = &last {
                    Box::pin(self.act(Live::clone(last))).await;
                }
            };
            let asleep = last.as_ref().is_some_and(|last| last.is_asleep());
            let live = Box::pin(self.act_on(&setup, observation, asleep)).await;
            turn = self.next_turn(last.insert(live));
        }
    }

    fn act_on(
        &mut self,
        setup: &Arc<Setup>,
        observation: broker::Result<Observation>,
        asleep: bool,
    ) -> impl Future<Output = Arc<Live>> {
        let pacing = setup.broker.as_ref().map(|broker| broker.pacing(asleep)).unwrap_or_default();
        let mut live = self.decide(setup.clone(), observation, pacing);
        self.dependency.assess(&self.pool, &mut live, &paced_policy(setup, pacing), EPOCH.elapsed().as_secs_f64());
        self.act(live)
    }

    fn decide(&mut self, setup: Arc<Setup>, mut observation: broker::Result<Observation>, pacing: Pacing) -> Live {
        let Self { context, pool, scaler, .. } = self;
        let (now, view) = (Instant::now(), context.cache.view(&pool.target, &pool.name.name));
        context.cache.take_startups(&pool.target).into_iter().for_each(|took| scaler.pod_started(took));

        let stands_by = setup.mode == Mode::Observe || view.autoscaler.is_some() || view.older_pool.is_some();
        if std::mem::replace(&mut self.stood_by, stands_by) && !stands_by {
            scaler.adopt();
        }

        let failing = problem(&observation).is_some();
        self.failing_since = failing.then(|| self.failing_since.unwrap_or(now));
        self.read_under = if failing { self.read_under } else { Some(setup.generation) };

        let (mut policy, fleet) = (paced_policy(&setup, pacing), view.fleet.unwrap_or_default());
        if let (Ok(seen), Ok(broker)) = (&mut observation, &setup.broker) {
            let replicas =
                self.unseen_queues.compute_min_replicas(seen, || broker.queues(), setup.generation, fleet.replicas);
            scaler.set_unseen_queue_replicas(replicas);
        }
        let reading = observation.as_ref().ok().map(|seen| &seen.reading);
        if failing && reading.is_some() {
            // A partial reading may add pods, but what runs is held, as if there were no reading.
            policy.min_replicas = policy.min_replicas.max(fleet.replicas).max(policy.fallback_replicas.unwrap_or(0));
        }
        if failing {
            policy.min_replicas = policy.min_replicas.max(self.ceiling.lent().unwrap_or(0));
        }
        let clock = now.duration_since(*EPOCH).as_secs_f64();
        let mut decision = scaler.step(clock, &policy, reading, fleet);
        let depths = observation.as_ref().map_or(&[][..], |seen| &seen.ready_by_queue);
        decision.oldest = self.quiet_queues.oldest(clock, depths, decision.oldest);
        let hoarding = self.hoarding.update(now, &policy, setup.settings.unacked_per_pod, reading, fleet);
        Live {
            at: Timestamp::now(),
            pacing,
            failures: self.failures.update(Timestamp::now(), observation.as_ref().ok()),
            was_read: self.read_under == Some(setup.generation),
            long_outage: self.failing_since.is_some_and(|since| now - since >= context.options.outage_grace.0),
            learned: scaler.learned(),
            newer_pool: view.newer_pool,
            stuck_pods: view.stuck_pods,
            setup,
            observation,
            fleet: view.fleet,
            decision,
            obstacle: None,
            restraint: None,
            budget_fault: None,
            breaker: None,
            saturated: None,
            signals_fault: None,
            hoarding,
        }
    }

    async fn act(&mut self, mut live: Live) -> Arc<Live> {
        let Self { context, pool, actuator, .. } = self;
        let view = actuator.survey(context, pool, &mut live).await;
        if live.problem().is_some() {
            // The decision was to hold what ran then. A late write of our own, or a user's, may have added pods since.
            let running = view.census.replicas.min(live.setup.settings.policy.max_replicas);
            live.decision.replicas = live.decision.replicas.max(running);
        }
        // The workload may have been created or scaled since the decision.
        self.unseen_queues.record_replicas(view.census.replicas);
        let retained = self.unseen_queues.get_min_replicas().min(view.census.replicas);
        live.decision.replicas = live.decision.replicas.max(retained.min(live.setup.settings.policy.max_replicas));
        if pool.is_template_pending.load(Relaxed) {
            live.decision.replicas = live.decision.replicas.min(view.census.replicas);
        }
        let hold_rollout = self.ceiling.apply(context, pool, &mut live, &view, EPOCH.elapsed().as_secs_f64());
        actuator.act(context, pool, &mut live, &view, hold_rollout).await;
        self.unseen_queues.record_own_write(live.fleet.map_or(0, |fleet| fleet.replicas));
        let live = Arc::new(live);
        self.publish(live.clone());
        live
    }

    fn publish(&self, live: Arc<Live>) {
        let before = self.pool.live.lock().replace(live.clone());
        if before.as_ref().is_none_or(|before| before.essence() != live.essence()) {
            self.pool.changed.notify_one();
        }
        // The slow loop waits for a first reading, a queue that appears, or a login that stops working.
        let state = |live: &Live| (Arc::as_ptr(&live.setup), live.problem().map(|error| error.kind));
        if before.is_none_or(|before| state(&before) != state(&live)) {
            self.context.reconcile_soon(&self.pool.name);
        }
    }

    fn next_turn(&self, live: &Live) -> Instant {
        let interval = poll_interval(&live.setup, live.pacing);
        let interval = if live.problem().is_some() { interval.max(FAILING_INTERVAL) } else { interval };
        let (now, period) = (Instant::now(), interval.as_nanos().max(1));
        let phase = if live.pacing.together { 0 } else { u128::from(self.phase) };
        let wait = period - (now.duration_since(*EPOCH).as_nanos() + phase) % period;
        now + Duration::from_nanos(wait.try_into().unwrap_or(u64::MAX))
    }
}

/// The pool's policy, with the delays that come of sharing its broker.
fn paced_policy(setup: &Setup, pacing: Pacing) -> Policy {
    Policy {
        poll_interval: poll_interval(setup, pacing).as_secs_f64(),
        count_lag: setup.settings.policy.count_lag + pacing.added_lag.as_secs_f64(),
        ..setup.settings.policy.clone()
    }
}

fn poll_interval(setup: &Setup, pacing: Pacing) -> Duration {
    Duration::from_secs_f64(setup.settings.policy.poll_interval).max(pacing.least_interval)
}

async fn observe(setup: &Setup) -> broker::Result<Observation> {
    let broker = setup.broker.as_ref().map_err(Clone::clone)?;
    broker::within(OBSERVE_DEADLINE, "the source", broker.observe()).await
}
