//! What the operator knows of the cluster, trimmed to the few fields that it reads.

mod mirror;
mod namespaces;
mod objects;
mod pod;
mod sinks;
mod surroundings;
mod watches;

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::{Mutex, RwLock};
pub use surroundings::{PodBrief, View};
pub use watches::{OWNED_LABEL, RuleKind, start};

use self::{objects::Workload, surroundings::Surroundings};
use super::kubernetes::{Name, Target};
use crate::{api::Mode, scaling::Seconds};

#[derive(Default)]
pub struct Cache {
    targets: Mutex<HashMap<Target, Box<Surroundings>>>,
    /// The resource version of each rule object that a pool owns.
    rule_objects: RwLock<HashMap<(RuleKind, Name), u64>>,
    has_rule_crd: AtomicBool,
    synced: AtomicBool,
    unread: namespaces::Unread,
}

/// A workload that a pool, which seems to be gone, has put at zero or paused.
pub struct Abandoned {
    pub target: Target,
    pub pool: String,
    pub asleep: bool,
    pub held: bool,
}

impl Cache {
    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Relaxed)
    }

    /// False for a watched namespace that could not be read yet. Nothing in it may be taken for absent.
    pub fn knows(&self, namespace: &str) -> bool {
        !self.unread.borrow().contains(namespace)
    }

    pub fn view(&self, target: &Target, pool: &str) -> View {
        self.targets.lock().get(target).map(|around| around.view(pool)).unwrap_or_default()
    }

    pub fn ready_pods(&self, target: &Target) -> Vec<PodBrief> {
        self.targets.lock().get(target).map(|around| around.ready_pods()).unwrap_or_default()
    }

    pub fn is_claimed_by(&self, target: &Target, pool: &str) -> bool {
        self.targets.lock().get(target).is_some_and(|around| around.pools.contains_key(pool))
    }

    /// How long each pod took to become ready, since the last call.
    pub fn take_startups(&self, target: &Target) -> Vec<Seconds> {
        self.targets.lock().get_mut(target).map(|around| std::mem::take(&mut around.startups)).unwrap_or_default()
    }

    /// Shows our own write at once; the watch brings it a moment later.
    pub fn note_scaled(&self, target: &Target, version: u64, replicas: u32) {
        self.note(target, version, |workload| workload.replicas = replicas);
    }

    pub fn note_marked(&self, target: &Target, version: u64, pool: Option<&str>) {
        self.note(target, version, |workload| workload.mark = pool.map(Into::into));
    }

    pub fn note_held(&self, target: &Target, version: u64, pool: Option<&str>) {
        self.note(target, version, |workload| {
            (workload.held_by, workload.paused) = (pool.map(Into::into), pool.is_some())
        });
    }

    pub fn note_new_replica_set(&self, target: &Target, revision: &str, name: String) {
        self.update(target, |around| around.new_replica_set = Some((revision.into(), name)));
    }

    fn note(&self, target: &Target, version: u64, change: impl FnOnce(&mut Workload)) {
        let mut targets = self.targets.lock();
        if let Some(workload) = targets
            .get_mut(target)
            .and_then(|around| around.workload.as_mut())
            .filter(|workload| workload.version < version)
        {
            workload.version = version;
            change(workload);
        }
    }

    pub fn abandoned(&self) -> Vec<Abandoned> {
        let abandoned = |target: &Target, around: &Surroundings| {
            let workload = around.workload.as_ref()?;
            let pool = workload.mark.as_ref().or(workload.held_by.as_ref())?;
            let looked_after = around.pools.iter().any(|(name, claim)| name == pool || claim.mode == Mode::Active);
            (!looked_after && self.knows(&target.name.namespace)).then(|| Abandoned {
                target: target.clone(),
                pool: pool.clone(),
                asleep: workload.replicas == 0 && workload.mark.is_some(),
                held: workload.held_by.is_some(),
            })
        };
        self.targets.lock().iter().filter_map(|(target, around)| abandoned(target, around)).collect()
    }

    /// Where rules go in this cluster.
    pub fn rule_kind(&self) -> RuleKind {
        if self.has_rule_crd.load(Ordering::Relaxed) { RuleKind::PrometheusRule } else { RuleKind::ConfigMap }
    }

    pub fn rule_object_version(&self, kind: RuleKind, name: &Name) -> Option<u64> {
        self.rule_objects.read().get(&(kind, name.clone())).copied()
    }

    fn update<T>(&self, target: &Target, change: impl FnOnce(&mut Surroundings) -> T) -> T {
        let mut targets = self.targets.lock();
        let around = targets.entry(target.clone()).or_default();
        let result = change(around);
        if around.workload.is_none()
            && around.pods.is_empty()
            && around.autoscalers.is_empty()
            && around.pools.is_empty()
        {
            targets.remove(target);
        }
        result
    }
}
