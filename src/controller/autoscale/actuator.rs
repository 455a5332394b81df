//! Carries out a decision, unless something stands in the way.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Live, rollout, spare,
    standstill::{self, Standstill},
};
use crate::{
    api::{Access, Mode, WorkloadKind},
    controller::{
        Context,
        cache::View,
        kubernetes::{CallError, call, other_manager},
        pool::{Pool, Setup},
        report::{self, Event},
        reverts::Reverts,
    },
    scaling::Fleet,
};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A tool that resets replicas less often than this does less harm than a stop to scaling would.
const REVERT_WINDOW: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    InvalidSpec,
    MissingTarget,
    Paused,
    Observing,
    Autoscaler(String),
    OlderPool(String),
    /// This field manager keeps setting replicas to that number.
    Reverted(String, u32),
    ScaleRefused(CallError),
}

#[derive(Default)]
pub struct Actuator {
    generation: i64,
    /// What we set, until someone changes it.
    written: Option<u32>,
    reverts: Reverts<u32>,
    standoff: Option<Standoff>,
    standstill: Standstill,
    failed: Option<(CallError, Instant)>,
}

struct Standoff {
    manager: String,
    replicas: u32,
    since: Instant,
    checked: Instant,
}

impl Actuator {
    /// Looks at the workload, and sets what stands in the way of this round.
    pub async fn survey(&mut self, context: &Arc<Context>, pool: &Pool, live: &mut Live) -> View {
        let look = || context.cache.view(&pool.target, &pool.name.name);
        let mut view = look();
        live.obstacle = standing_obstacle(&live.setup, &view);
        if self.generation != live.setup.generation || live.obstacle.is_some() {
            *self = Self { generation: live.setup.generation, ..Self::default() };
        }
        if live.obstacle.is_none() {
            let standoff = self.standoff(context, pool, view.census.replicas).await;
            live.obstacle = standoff.map(|standoff| Obstacle::Reverted(standoff.manager.clone(), standoff.replicas));
        }
        if let Some(revision) =
            view.unidentified_revision.as_ref().filter(|_| live.obstacle.is_none() && self.may_try())
        {
            if let Err(error) = Box::pin(rollout::identify(context, pool, revision)).await {
                self.failed = Some((error, Instant::now()));
            }
            view = look();
        }
        if live.obstacle.is_none()
            && self.standstill.is_due_for_a_look(&view)
            && let Err(error) = Box::pin(standstill::end(context, pool, view.census.replicas)).await
        {
            self.failed = Some((error, Instant::now()));
        }
        if let Some(rollout) = &mut view.census.rollout {
            rollout.may_hold = live.setup.workload_access == Access::Enforce;
        }
        live.fleet = view.fleet;
        view
    }

    pub async fn act(&mut self, context: &Arc<Context>, pool: &Pool, live: &mut Live, view: &View, hold_rollout: bool) {
        let (in_control, to) = (live.obstacle.is_none(), live.desired_replicas());
        // Even a pool that has been paused ends its own hold.
        let resume =
            !hold_rollout && view.held_by.as_ref().is_some_and(|holder| in_control || *holder == pool.name.name);
        let scale = in_control && (to != view.census.replicas || (to > 0 && view.marked));
        if !(hold_rollout || resume || scale) {
            self.failed.take_if(|(_, at)| at.elapsed() >= RETRY_AFTER);
        } else if self.may_try() {
            let write = async {
                let held = if hold_rollout { rollout::hold(context, pool, view).await } else { Ok(()) };
                if scale {
                    // A StatefulSet removes its highest ordinals, whatever they cost; and a rollout cannot wait.
                    if (1..view.census.ready.min(view.census.replicas)).contains(&to)
                        && pool.target.kind == WorkloadKind::Deployment
                        && view.census.rollout.is_none()
                    {
                        spare::mark_busy_pods(context, pool, &live.setup).await;
                    }
                    // Giving up replicas to keep the ceiling cannot wait in line.
                    let makes_room = live.restraint.is_some() && to < view.census.replicas;
                    let write = self.scale(context, pool, view, live);
                    let written = if makes_room { Some(write.await) } else { context.turns.scale(write).await };
                    let Some(written) = written else { return held };
                    written?;
                }
                held?;
                if hold_rollout {
                    // After the scale write, or the set that stays would grow to the old size.
                    rollout::keep_one_old_set(context, pool, view).await?;
                }
                if resume { rollout::resume(context, pool).await } else { Ok(()) }
            };
            self.failed = Box::pin(write).await.err().map(|error| (error, Instant::now()));
        }
        live.fleet = view.fleet.map(|fleet| Fleet { replicas: self.written.unwrap_or(fleet.replicas), ..fleet });
        if in_control {
            live.obstacle = self.failed.as_ref().map(|(error, _)| Obstacle::ScaleRefused(error.clone()));
        }
    }

    fn may_try(&self) -> bool {
        self.failed.as_ref().is_none_or(|(_, at)| at.elapsed() >= RETRY_AFTER)
    }

    async fn scale(&mut self, context: &Arc<Context>, pool: &Pool, view: &View, live: &Live) -> Result<(), CallError> {
        let (target, from, to) = (&pool.target, view.census.replicas, live.desired_replicas());
        let mark = async |owner| {
            context.cache.note_marked(target, target.mark(&context.client, owner).await?, owner);
            Ok::<_, CallError>(())
        };
        if to != from {
            // The mark comes first, so that no crash leaves a workload at zero without it.
            if to == 0 {
                mark(Some(&pool.name.name)).await?;
            }
            context.cache.note_scaled(target, target.scale(&context.client, to).await?, to);
            self.written = Some(to);
            report::event(
                context,
                pool,
                Event::scaled(format!("Scaled {target} from {from} to {to}: {}", live.reason())),
            );
        }
        if to > 0 && view.marked {
            mark(None).await?;
        }
        Ok(())
    }

    /// While another tool keeps putting replicas back, writing them would only start and stop pods.
    async fn standoff(&mut self, context: &Context, pool: &Pool, found: u32) -> Option<&Standoff> {
        let other_owner = async || {
            let workload = call(pool.target.api(&context.client).get_metadata(&pool.target.name.name)).await;
            workload.map(|workload| other_manager(&workload.metadata, &["f:spec", "f:replicas"]))
        };
        if self.written.take_if(|written| *written != found).is_some() && self.reverts.strike(found, REVERT_WINDOW) {
            let manager = other_owner().await.ok().flatten().unwrap_or_else(|| "another tool".into());
            self.standoff = Some(Standoff { manager, replicas: found, since: Instant::now(), checked: Instant::now() });
        }
        let standoff = self.standoff.as_mut()?;
        if standoff.checked.elapsed() >= context.options.resync_interval.0 {
            standoff.checked = Instant::now();
            // A tool that has been removed still owns the field, so in the end we just try again.
            if standoff.since.elapsed() >= REVERT_WINDOW / 2 || other_owner().await == Ok(None) {
                self.standoff = None;
            }
        }
        self.standoff.as_ref()
    }
}

fn standing_obstacle(setup: &Setup, view: &View) -> Option<Obstacle> {
    match setup.mode {
        _ if !setup.settings.refusals.is_empty() => Some(Obstacle::InvalidSpec),
        _ if view.fleet.is_none() => Some(Obstacle::MissingTarget),
        Mode::Paused => Some(Obstacle::Paused),
        Mode::Observe => Some(Obstacle::Observing),
        Mode::Active => view
            .older_pool
            .clone()
            .map(Obstacle::OlderPool)
            .or_else(|| view.autoscaler.clone().map(Obstacle::Autoscaler)),
    }
}
