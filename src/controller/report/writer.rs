//! One task a pool writes its status, when there is something new to say.

use std::{sync::Arc, time::Duration};

use kube::{Api, api::Patch, core::error_boundary::InvalidObject};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{
    conditions::{self, Finding, Severity},
    events::{Event, event},
    gist::{COUNTS, Conditions, Gist, RATES},
    status,
};
use crate::{
    api::WorkerPoolStatus,
    controller::{
        Context, StoredPool,
        kubernetes::{CallError, Name, call, patch_params},
        pool::Pool,
    },
};

const RETRY: Duration = Duration::from_secs(2);

pub fn write_status(
    context: Arc<Context>,
    pool: Arc<Pool>,
    stored: &WorkerPoolStatus,
) -> impl Future<Output = ()> + use<> {
    let written = Gist::of(stored);
    let mut writer = Writer { context, pool, written, written_at: None, written_reason: None, turn: None };
    let mut wait = RATES;
    async move {
        loop {
            let _ = timeout(wait, writer.pool.changed.notified()).await;
            wait = match writer.time_until_due() {
                Some(Duration::ZERO) => Box::pin(writer.write()).await,
                wait => wait.unwrap_or(RATES),
            };
        }
    }
}

struct Writer {
    context: Arc<Context>,
    pool: Arc<Pool>,
    written: Gist,
    written_at: Option<Instant>,
    written_reason: Option<&'static str>,
    /// When it may write figures.
    turn: Option<Instant>,
}

impl Writer {
    fn draft(&self) -> Option<(WorkerPoolStatus, Vec<Finding>, &'static str)> {
        let (live, enforcement) = self.pool.live.lock().clone().zip(self.pool.enforcement.lock().clone())?;
        // Half a pass would make Ready flicker at each start and edit.
        let unsettled = enforcement.broker.is_none()
            && live.observation.is_ok()
            && !enforcement.in_line.is_some_and(|line| line.for_long);
        if unsettled || live.setup.generation != enforcement.setup.generation {
            return None;
        }
        let (status, findings) = status::build(&self.pool.target, &live, &enforcement, &self.written.conditions);
        Some((status, findings, live.decision.reason.kind()))
    }

    /// `None` if there is nothing new to say.
    fn time_until_due(&mut self) -> Option<Duration> {
        // A turn is kept until it has come. Booking anew at each change would push everyone's back without end.
        let booked = self.turn;
        self.turn.take_if(|turn| *turn <= Instant::now());
        let (new, _, reason) = self.draft()?;
        let new_reason = (*self.written_reason.get_or_insert(reason) != reason).then_some(COUNTS);
        let patience = self.written.patience(&Gist::of(&new)).into_iter().chain(new_reason).min()?;
        let left = self.written_at.map_or(Duration::ZERO, |at| patience.saturating_sub(at.elapsed()));
        if patience < COUNTS || !left.is_zero() {
            return Some(left);
        }
        let turn = booked.unwrap_or_else(|| *self.turn.insert(self.context.turns.for_figures()));
        Some(turn.saturating_duration_since(Instant::now()))
    }

    /// Returns how long to wait for the next change.
    async fn write(&mut self) -> Duration {
        let (context, pool) = (self.context.clone(), self.pool.clone());
        // Drafted when its turn has come, a status is fresh, and takes no memory while it waits.
        let write = async {
            let Some((new, findings, reason)) = self.draft() else { return Ok(()) };
            patch(&context, &pool.name, pool.reference.uid.as_deref(), &new).await?;
            announce(&context, &pool, &self.written.conditions, findings);
            (self.written, self.written_at, self.written_reason) = (Gist::of(&new), Some(Instant::now()), Some(reason));
            Ok::<_, CallError>(())
        };
        let Err(error) = context.turns.report(write).await else { return RATES };
        if !error.is_not_found() {
            warn!(pool = %pool.name, %error, "cannot write status");
        }
        sleep(RETRY).await;
        Duration::ZERO
    }
}

/// For a pool that cannot be read at all. Returns whether it was written.
pub async fn write_invalid(context: &Context, pool: &InvalidObject) -> bool {
    let (metadata, generation) = (&pool.metadata, pool.metadata.generation.unwrap_or_default());
    let name = Name {
        namespace: metadata.namespace.clone().unwrap_or_default(),
        name: metadata.name.clone().unwrap_or_default(),
    };
    warn!(pool = %name, error = pool.error, "cannot read the pool");
    let conditions = conditions::unreadable_spec(&pool.error)
        .iter()
        .map(|finding| status::condition(finding, generation, &Conditions::default()))
        .collect();
    let status = WorkerPoolStatus { observed_generation: Some(generation), conditions, ..WorkerPoolStatus::default() };
    patch(context, &name, metadata.uid.as_deref(), &status).await.is_ok()
}

async fn patch(context: &Context, name: &Name, uid: Option<&str>, status: &WorkerPoolStatus) -> Result<(), CallError> {
    let api = Api::<StoredPool>::namespaced(context.client.clone(), &name.namespace);
    // The uid keeps this status off a new pool of the same name.
    let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "status": status}));
    call(api.patch_status(&name.name, &patch_params(), &patch)).await.map(drop)
}

/// An event for each trouble that begins, and for each that ends.
fn announce(context: &Arc<Context>, pool: &Pool, before: &Conditions, findings: Vec<Finding>) {
    for Finding { kind, holds, reason, message, severity } in findings {
        let before = before.get(kind);
        if before.is_some_and(|before| before.has_reason(&reason)) {
            continue;
        }
        if severity > Severity::Fine {
            event(context, pool, Event::warning(&reason, message));
        } else if holds == Some(true)
            && !["Reconciling", "Stalled"].contains(&kind)
            && before.is_some_and(|before| before.is("False"))
        {
            event(context, pool, Event::change(kind, message));
        }
    }
}
