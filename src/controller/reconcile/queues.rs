//! Keeps the broker's settings for a pool's queues: when they are due for a check, and in whose turn.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use tokio::{sync::oneshot, time::Instant};

use super::claims::Claim;
use crate::{
    api::{Access, Framework, SettingState, SettingStatus, Source, WorkerPool},
    broker::{self, ErrorKind, Report, Share, Turn},
    controller::{
        Context,
        autoscale::Live,
        pool::{Pool, Setup},
        report,
    },
    settings::Settings,
};

const CONFIGURE_DEADLINE: Duration = Duration::from_secs(30);

/// The pool is in line at its broker, behind others.
#[derive(Clone, Copy)]
pub struct InLine {
    /// A short wait is not worth a status of its own.
    pub for_long: bool,
}

#[derive(Default)]
pub struct Keeper {
    claim: Option<Arc<Claim>>,
    /// When the settings were last found in order under the current setup.
    checked: Option<(Instant, Access)>,
    tried_under: Weak<Setup>,
    waiting: Option<Waiting>,
}

/// Since when, and where the turn will arrive.
type Waiting = (Instant, oneshot::Receiver<Turn>);

impl Keeper {
    /// `None` if the broker was not asked.
    pub async fn keep(
        &mut self,
        context: &Arc<Context>,
        pool: &Pool,
        resource: &WorkerPool,
        setup: &Arc<Setup>,
        access: Access,
    ) -> Option<broker::Result<Report>> {
        let (started, waiting) = (Instant::now(), self.waiting.take());
        let live = pool.live.lock().clone().filter(|live| Arc::ptr_eq(&live.setup, setup));
        self.checked = self.checked.filter(|(at, with)| {
            let is_recent =
                |live: &Arc<Live>| live.problem().is_none() && at.elapsed() < live.pacing.least_check_interval;
            *with == access && self.tried_under.as_ptr() == Arc::as_ptr(setup) && live.as_ref().is_some_and(is_recent)
        });
        // A broker that does not answer the fast loop must not hold up the pools in line here.
        let answers =
            |error: &broker::Error| error.kind == ErrorKind::QueueNotFound && setup.settings.intake.subscribe.is_some();
        let live = live.filter(|live| self.checked.is_none() && live.observation.as_ref().err().is_none_or(answers))?;
        let broker = setup.broker.as_ref().ok()?;

        let wish = (access == Access::Enforce).then_some(&setup.settings);
        let conflict = context.queue_claims.claim(&mut self.claim, resource, wish, broker.queues());
        let _turn = match broker.share() {
            Some(share) => Some(self.turn(context, pool, setup, share, waiting)?),
            None => None,
        };
        self.tried_under = Arc::downgrade(setup);
        let settings = context.queue_claims.agreed(self.claim.as_deref(), &setup.settings);
        let configure = broker.configure(&settings, if conflict.is_some() { Access::Verify } else { access });
        let found = broker::within(CONFIGURE_DEADLINE, "the broker", configure).await.map(|mut found| {
            for change in found.changes.drain(..) {
                report::event(context, pool, report::Event::change("BrokerConfigured", change));
            }
            found.dead_letter.extend(celery_caveat(&resource.spec.source, &settings));
            if settings.dead_letter.is_some() { &mut found.dead_letter } else { &mut found.settings }.extend(conflict);
            found
        });
        let in_order = live.problem().is_none() && found.as_ref().is_ok_and(Report::is_in_order);
        self.checked = in_order.then_some((started, access));
        Some(found)
    }

    pub fn in_line(&self, context: &Context) -> Option<InLine> {
        let long = context.options.resync_interval.0 / 2;
        self.waiting.as_ref().map(|(since, _)| InLine { for_long: since.elapsed() >= long })
    }

    /// `None` until it has come. The waiting is left to a task, so that it takes none of the slow loop's places.
    fn turn(
        &mut self,
        context: &Arc<Context>,
        pool: &Pool,
        setup: &Arc<Setup>,
        share: &Share,
        waiting: Option<Waiting>,
    ) -> Option<Turn> {
        if let Some((since, mut call)) = waiting {
            let turn = call.try_recv().ok();
            self.waiting = turn.is_none().then_some((since, call));
            return turn;
        }
        let mut turn = Box::pin(share.turn(self.tried_under.as_ptr() != Arc::as_ptr(setup)));
        if let Some(turn) = (&mut turn).now_or_never() {
            return Some(turn);
        }
        let (context, name, (mut sender, call)) = (context.clone(), pool.name.clone(), oneshot::channel());
        self.waiting = Some((Instant::now(), call));
        tokio::spawn(async move {
            let turn = tokio::select! { turn = turn => turn, () = sender.closed() => return };
            // It fails only if the pool has just stopped waiting.
            let _ = sender.send(turn);
            context.reconcile_soon(&name);
        });
        None
    }
}

fn celery_caveat(source: &Source, settings: &Settings) -> Option<SettingStatus> {
    let broker_routes = matches!(source, Source::RabbitMq(_) | Source::Sqs(_));
    let detail = "Celery acknowledges a task that fails, so it reaches the dead-letter queue only with task_acks_late=True and task_acks_on_failure_or_timeout=False";
    (broker_routes && settings.framework == Some(Framework::Celery) && settings.dead_letter.is_some())
        .then(|| SettingStatus::new("failed tasks", SettingState::Unsupported, detail))
}
