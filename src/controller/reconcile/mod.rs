//! The slow loop: on a change, and every resync interval, make the workload, the broker and the alert
//! rules match the spec. A steady pool costs the API server only the reading of its Secrets.

mod claims;
mod queues;
mod rules;
mod workload;

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

pub use claims::QueueClaims;
use futures::future::OptionFuture;
use kube_runtime::controller::Action;
pub use queues::InLine;
pub use rules::RulesOutcome;
use tokio::time::Instant;

use self::workload::AttemptLimit;
use super::{
    Context, StoredPool,
    kubernetes::call,
    pool::{Pool, Setup},
    report,
};
use crate::{
    api::{Access, Mode, SettingState, SettingStatus, WorkerPool},
    broker::{self, ErrorKind, Report, Secrets, Signals, Tenant},
    settings::{DeadLetterTopics, Settings},
};

const RETRY: Duration = Duration::from_secs(3);

/// What one pass found.
#[derive(Clone)]
pub struct Enforcement {
    pub setup: Arc<Setup>,
    pub workload: Vec<SettingStatus>,
    /// `None` until the source has been read, and the pool has had its turn.
    pub broker: Option<broker::Result<Report>>,
    pub in_line: Option<InLine>,
    /// Before the operator started, and under this spec.
    pub was_ready: bool,
    pub rules: RulesOutcome,
}

/// What a pass needs to remember of the last one.
#[derive(Default)]
pub struct Memory {
    secrets: Option<Secrets>,
    template: workload::Keeper,
    rules: rules::Keeper,
    queues: queues::Keeper,
    dead_letter_topics: DeadLetterTopics,
    /// The generation under which the pool was Ready before the operator started.
    ready_under: Option<i64>,
    /// Passes in a row that left something to try again.
    failures: u32,
}

impl Memory {
    pub fn resume(resource: &WorkerPool) -> Self {
        Self {
            template: workload::Keeper::resume(resource),
            dead_letter_topics: DeadLetterTopics::from_status(&resource.spec, resource.status.as_ref()),
            ready_under: resource.status.as_ref().and_then(|status| status.ready_under()),
            ..Self::default()
        }
    }
}

pub async fn reconcile(stored: Arc<StoredPool>, context: Arc<Context>) -> Result<Action, Infallible> {
    let resync = context.options.resync_interval.0;
    let resource = match &stored.0 {
        Ok(resource) => resource,
        Err(invalid) if report::write_invalid(&context, invalid).await => return Ok(Action::await_change()),
        Err(_) => return Ok(Action::requeue(resync)),
    };
    let started = Instant::now();
    let pool = context.running_pool(resource);
    let memory = &mut *pool.memory.lock().await;
    let topics_assigned = assign_dead_letter_topics(&context, &pool, resource, &mut memory.dead_letter_topics).await;
    let setup = set_up(&context, &pool, resource, memory).await;
    let view = context.cache.view(&pool.target, &pool.name.name);
    let may_write = setup.mode == Mode::Active && setup.settings.refusals.is_empty() && view.older_pool.is_none();
    let access = |wished| if may_write && topics_assigned { wished } else { Access::Verify };

    let workload_access = access(resource.spec.manage.workload);
    let earlier = pool.enforcement.lock().clone().filter(|earlier| earlier.setup.generation == setup.generation);
    let earlier = earlier.and_then(|earlier| earlier.broker.clone());
    let attempts = get_attempt_limit(&pool, &setup, earlier.as_ref());
    let mut workload =
        memory.template.keep(&context, &pool, resource, &setup, &view, (workload_access, attempts)).await;
    // Only now may the fast loop start pods, or they would be replaced at once.
    if memory.queues.in_line(&context).is_none() {
        pool.is_template_pending.store(memory.template.is_write_pending, Relaxed);
    }
    pool.setup.send_if_modified(|sent| !sent.replace(setup.clone()).is_some_and(|sent| Arc::ptr_eq(&sent, &setup)));

    let rules = memory.rules.keep(&context, &pool, resource, &setup).await;

    let found = memory.queues.keep(&context, &pool, resource, &setup, access(resource.spec.manage.broker)).await;
    let in_line = memory.queues.in_line(&context);
    let broker_failed = matches!(found, Some(Err(_)));
    let broker = match found {
        // An outage does not undo what was enforced.
        Some(Err(error)) if error.kind == ErrorKind::Unreachable => earlier.or(Some(Err(error))),
        found => found.or(earlier),
    };
    let new_attempts = get_attempt_limit(&pool, &setup, broker.as_ref());
    if new_attempts != attempts {
        workload =
            memory.template.keep(&context, &pool, resource, &setup, &view, (workload_access, new_attempts)).await;
    }
    // A pool scales while it is in line.
    pool.is_template_pending.store(memory.template.is_write_pending && in_line.is_none(), Relaxed);

    let refused = |settings: &[SettingStatus]| settings.iter().any(|setting| setting.state == SettingState::Refused);
    let failed = !setup.is_whole()
        || (!topics_assigned && view.fleet.is_some())
        || refused(&workload)
        || matches!(rules, RulesOutcome::Failed(_))
        || broker_failed;
    context.health.reconciled(started, failed);
    if failed {
        memory.failures = memory.failures.saturating_add(1);
    } else if in_line.is_none() {
        memory.failures = 0;
    }

    let was_ready = memory.ready_under == Some(setup.generation);
    *pool.enforcement.lock() = Some(Arc::new(Enforcement { setup, workload, broker, in_line, was_ready, rules }));
    pool.changed.notify_one();

    // A missing Secret is not watched, so it is looked for often at first, and then less and less.
    let retry = failed.then(|| RETRY.saturating_mul(1 + memory.failures / 10));
    Ok(Action::requeue(retry.unwrap_or(resync).min(resync)))
}

fn get_attempt_limit(pool: &Pool, setup: &Arc<Setup>, report: Option<&broker::Result<Report>>) -> AttemptLimit {
    let live = pool.live.lock();
    let live = live.as_ref().filter(|live| Arc::ptr_eq(&live.setup, setup));
    let error_kind = live.and_then(|live| Some(live.observation.as_ref().err()?.kind));
    let stated_limit = setup.settings.dead_letter.as_ref().and_then(|wish| wish.max_attempts);
    match (report, error_kind) {
        _ if setup.settings.attempt_variables.is_empty() => AttemptLimit::Known(None),
        (Some(Ok(report)), _) => AttemptLimit::Known(report.attempts.worker),
        (None, None) => AttemptLimit::Pending,
        // The worker may need the variable to start and declare its queue. A pass follows as soon as it has.
        (None, Some(ErrorKind::QueueNotFound)) if stated_limit.is_some() => AttemptLimit::Known(stated_limit),
        _ => AttemptLimit::Unknown,
    }
}

/// Returns false while the workload cannot be read, since it may name the topics that its workers write to.
async fn assign_dead_letter_topics(
    context: &Context,
    pool: &Pool,
    resource: &WorkerPool,
    topics: &mut DeadLetterTopics,
) -> bool {
    if !topics.is_complete(&resource.spec)
        && let Ok(workload) = call(pool.target.api(&context.client).get(&pool.target.name.name)).await
    {
        let template = serde_json::from_value(workload.data["spec"]["template"].clone()).unwrap_or_default();
        topics.assign_remaining(&resource.spec, &template);
    }
    topics.is_complete(&resource.spec)
}

/// Keeps the current setup unless the spec or a Secret has changed.
async fn set_up(context: &Context, pool: &Pool, resource: &WorkerPool, memory: &mut Memory) -> Arc<Setup> {
    let generation = resource.metadata.generation.unwrap_or_default();
    let dead_letter_topics = memory.dead_letter_topics.to_status(&resource.spec);
    let current = pool.setup.borrow().clone().filter(|setup| setup.generation == generation);
    let current = current.filter(|setup| setup.dead_letter_topics == dead_letter_topics);
    let is_well = pool.live.lock().as_ref().is_some_and(|live| live.problem().is_none());
    let age = if is_well { context.options.resync_interval.0 / 4 } else { Duration::ZERO };
    let rotated = OptionFuture::from(memory.secrets.as_ref().map(|read| read.have_changed(age))).await == Some(true);
    if let Some(current) = current.as_ref().filter(|current| current.is_whole() && !rotated) {
        return current.clone();
    }
    let namespace = &pool.name.namespace;
    let secrets = memory.secrets.insert(Secrets::new(context.client.clone(), namespace));
    let may_use_identity =
        context.options.identity_namespaces.iter().any(|allowed| allowed == "*" || allowed == namespace);
    let spec = memory.dead_letter_topics.apply_to(&resource.spec);
    let broker = broker::open(&spec, Tenant { secrets, may_use_identity }).await;
    let signals = OptionFuture::from(resource.spec.signals.as_ref().map(|spec| Signals::open(spec, secrets))).await;
    let (mode, workload_access) = (resource.spec.mode, resource.spec.manage.workload);
    let setup = Setup {
        generation,
        mode,
        workload_access,
        settings: Settings::derive(&spec),
        dead_letter_topics,
        broker,
        signals,
    };
    current.filter(|current| !rotated && current.faults() == setup.faults()).unwrap_or_else(|| Arc::new(setup))
}
