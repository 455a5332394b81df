//! Two pools on one queue with different wishes: the older one writes, and the newer one says so.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{
    api::{SettingState, SettingStatus, WorkerPool},
    broker::QueueId,
    controller::kubernetes::Name,
    settings::{DeadLettering, Settings},
};

#[derive(Default)]
pub struct QueueClaims(Mutex<HashMap<QueueId, Vec<Weak<Claim>>>>);

/// It lapses when its pool drops it.
#[derive(PartialEq)]
pub struct Claim {
    rank: (Option<Time>, Name),
    wish: DeadLettering,
    max_backlog: Option<u32>,
    queues: Vec<QueueId>,
}

impl QueueClaims {
    /// Renews the claim in `held`, and returns the conflict with an older pool if there is one.
    pub fn claim(
        &self,
        held: &mut Option<Arc<Claim>>,
        pool: &WorkerPool,
        settings: Option<&Settings>,
        queues: Vec<QueueId>,
    ) -> Option<SettingStatus> {
        let claim = settings.map(|settings| Claim {
            rank: (pool.creation_timestamp(), Name::of(pool)),
            wish: settings.dead_letter.clone().unwrap_or_default(),
            max_backlog: settings.intake.max_backlog,
            queues,
        });
        let mut claims = self.0.lock();
        if held.as_deref() != claim.as_ref() {
            *held = claim.map(Arc::new);
            let (ours, is_held) = (held.as_ref()?, |holder: &Weak<Claim>| holder.strong_count() > 0);
            // Only before the table would grow, or each new pool would look at all the others.
            if claims.len() + ours.queues.len() > claims.capacity() {
                claims.retain(|_, holders| holders.iter().any(is_held));
            }
            for queue in &ours.queues {
                let holders = claims.entry(queue.clone()).or_default();
                holders.retain(is_held);
                holders.push(Arc::downgrade(ours));
            }
        }
        let ours = held.as_ref()?;
        ours.queues.iter().find_map(|queue| {
            let mut others = claims.get(queue)?.iter().filter_map(Weak::upgrade);
            let older = others.find(|other| other.rank < ours.rank && other.disagrees_with(ours))?;
            let detail = format!(
                "WorkerPool {} is older and asks for another deadLetter.name, deadLetter.maxAttempts or admission.maxBacklog, so this pool writes nothing to the broker; make them agree",
                older.rank.1
            );
            Some(SettingStatus::new(format!("settings of {}", queue.name), SettingState::Contested, detail))
        })
    }

    /// Takes unset attempts from a pool on the same queues, or this one would go back to the user's policy.
    pub fn agreed(&self, ours: Option<&Claim>, settings: &Settings) -> Settings {
        let shared = ours.and_then(|ours| {
            let holders = self.0.lock().get(ours.queues.first()?)?.clone();
            let others = holders.iter().filter_map(Weak::upgrade);
            let covering = others.filter(|other| ours.queues.iter().all(|queue| other.queues.contains(queue)));
            covering.filter(|other| other.wish.max_attempts.is_some()).min_by_key(|other| other.rank.clone())
        });
        let mut settings = settings.clone();
        if let Some((wish, shared)) = settings.dead_letter.as_mut().zip(shared) {
            wish.max_attempts = wish.max_attempts.or(shared.wish.max_attempts);
        }
        settings
    }
}

impl Claim {
    /// An unset name or number of attempts adopts what is there, but an unset backlog limit lifts it.
    fn disagrees_with(&self, other: &Self) -> bool {
        self.wish.name.as_ref().zip(other.wish.name.as_ref()).is_some_and(|(one, other)| one != other)
            || self.wish.max_attempts.zip(other.wish.max_attempts).is_some_and(|(one, other)| one != other)
            || self.max_backlog != other.max_backlog
    }
}
