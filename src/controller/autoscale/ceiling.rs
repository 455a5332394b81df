//! Cuts a decision down to what the breaker allows, and the pool's ceiling and budgets have room for.

use std::{fmt, sync::Arc};

use super::{Live, Obstacle};
use crate::{
    api::SettingState,
    capacity::{self, Request, Standing},
    controller::{Context, cache::View, pool::Pool, reconcile::Enforcement},
    scaling::Seconds,
};

/// Why the pool runs fewer pods than the policy asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Restraint {
    pub replicas: u32,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Breaker,
    Budget,
    Rollout,
    Terminating,
}

impl fmt::Display for Restraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.cause {
            Cause::Breaker => "while the circuit breaker is open",
            Cause::Budget => "by its share of scaling.budgets",
            Cause::Rollout => "while old and new pods share the ceiling in a rollout",
            Cause::Terminating => "while terminating pods take room under the ceiling",
        };
        write!(f, "held to {} {why}", self.replicas)
    }
}

/// The time from a write of the template until it shows in the cache.
const ROLLOUT_SHOWS_WITHIN: Seconds = 5.0;

#[derive(Default)]
pub struct Ceiling {
    standing: Standing,
    /// The most jobs that a pod may still be running, and when the template last did not match the spec.
    widest: (u32, Seconds),
    /// As of the last whole reading.
    needs_consumer: bool,
    /// The replicas that were given up only for a while: to make room, or for the breaker.
    lent: Option<u32>,
}

impl Ceiling {
    /// The size to return to. While the source cannot be read, what was only lent would otherwise be held for good.
    pub fn lent(&self) -> Option<u32> {
        self.lent
    }

    /// Sets the round's restraint and budget fault. Returns whether a rollout must be held.
    pub fn apply(&mut self, context: &Context, pool: &Pool, live: &mut Live, view: &View, now: Seconds) -> bool {
        let (policy, decision, census) = (&live.setup.settings.policy, live.decision, view.census);
        if let (Ok(seen), None) = (&live.observation, live.problem()) {
            self.needs_consumer = seen.needs_consumer;
        }
        // Neither the breaker nor a budget may cost a queue its last consumer, and so its messages.
        let floor = u32::from(self.needs_consumer).min(decision.replicas);
        let wanted = live.breaker.map_or(decision.replicas, |open| open.replicas().clamp(floor, decision.replicas));
        let weight = self.weight(pool, live, view, now);
        let ceiling = (policy.max_replicas / weight).max(policy.max_replicas.min(1));
        let in_control = live.obstacle.is_none();

        let grant = context.budgets.request(context, &pool.name, || {
            let waiting = live.observation.as_ref().is_ok_and(|seen| seen.reading.ready > 0);
            let oldest = waiting.then(|| decision.oldest.map_or(0.0, |age| age.seconds));
            let startup = live.learned.startup_time.unwrap_or(0.0);
            let room_for = |replicas| if in_control { census.room_for(replicas).min(ceiling) * weight } else { 0 };
            // Pods that another pool scales are counted there.
            let held = if matches!(live.obstacle, Some(Obstacle::OlderPool(_))) { 0 } else { census.held() };
            Request {
                held: held.saturating_mul(weight),
                needed: room_for(decision.demand.min(wanted)),
                wanted: room_for(wanted),
                fixed: !in_control || live.problem().is_some(),
                urgency: self.standing.update(now, oldest, census.staying > 0, policy.max_wait, startup),
                priority: 0,
            }
        });
        let own = capacity::room(ceiling, census);
        let granted =
            grant.as_ref().map(|grant| grant.pods / weight).filter(|pods| *pods < census.room_for(wanted).min(ceiling));
        let room = granted.map_or(own, |pods| capacity::room(pods, census));
        let cause = match census.rollout {
            _ if wanted <= room.replicas => Cause::Breaker,
            _ if room.replicas < own.replicas => Cause::Budget,
            None if weight == 1 => Cause::Terminating,
            _ => Cause::Rollout,
        };
        let replicas = wanted.min(room.replicas).max(floor.min(census.replicas));
        live.restraint = (in_control && replicas < decision.replicas).then_some(Restraint { replicas, cause });
        live.budget_fault = grant.and_then(|grant| grant.fault);

        let lending = live.restraint.is_some() && cause != Cause::Budget;
        let owed = self.lent.filter(|lent| live.problem().is_some() && in_control && *lent > census.replicas);
        self.lent = owed.max(lending.then_some(decision.replicas.min(census.replicas.max(self.lent.unwrap_or(0)))));
        if in_control && live.breaker.is_some() {
            // After a restart at zero replicas there is no size to return to, and none may be read.
            self.lent = self.lent.max(Some(1));
        }
        in_control && room.hold_rollout
    }

    /// How many of the spec's pods one real pod counts as: more than 1 after `worker.concurrency` was lowered,
    /// until the pods with the old value have gone.
    fn weight(&mut self, pool: &Pool, live: &Live, view: &View, now: Seconds) -> u32 {
        let concurrency = live.setup.settings.concurrency;
        if concurrency >= self.widest.0 {
            self.widest = (concurrency, now);
            return 1;
        }
        let is_applied = |enforcement: &Arc<Enforcement>| {
            enforcement.setup.generation == live.setup.generation
                && enforcement.workload.iter().all(|setting| setting.state < SettingState::Differs)
        };
        let is_at_rest =
            !view.is_ahead_of_its_controller && view.census.rollout.is_none() && view.census.terminating == 0;
        if !pool.enforcement.lock().as_ref().is_some_and(is_applied) {
            self.widest.1 = now;
        } else if now - self.widest.1 >= ROLLOUT_SHOWS_WITHIN && is_at_rest {
            self.widest.0 = concurrency;
        }
        self.widest.0.div_ceil(concurrency)
    }
}
