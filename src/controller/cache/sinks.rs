//! Where each kind of watched object goes in the cache, and which of its changes call for a reconcile.

use std::sync::Arc;

use kube::{Resource, ResourceExt, core::DeserializeGuard};
use kube_runtime::{
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;

use super::{
    RuleKind,
    mirror::Sink,
    objects::{AutoscalerObject, Trimmed, WorkloadObject},
    pod::PodObject,
    surroundings::{Claim, Surroundings},
};
use crate::{
    api::{ConcurrencyBudget, WorkloadKind},
    controller::{
        Context, StoredPool,
        kubernetes::{Name, Target, version},
        report,
    },
};

const KEPT_STARTUPS: usize = 32;

fn reconcile_its_pools(context: &Context, target: &Target, around: &Surroundings) {
    around.pools.keys().for_each(|pool| context.reconcile_soon(&target.name.sibling(pool)));
}

/// Kubernetes moves first in a rollout or an eviction, so the fast loop must not wait for its next poll.
fn update_and_nudge(context: &Context, target: &Target, change: impl FnOnce(&mut Surroundings)) {
    let pools: Vec<_> = context.cache.update(target, |around| {
        change(around);
        around.pools.keys().map(|pool| target.name.sibling(pool)).collect()
    });
    pools.iter().for_each(|pool| context.nudge(pool));
}

#[derive(Clone)]
pub struct Budgets(pub Arc<Context>);

impl Sink<DeserializeGuard<ConcurrencyBudget>> for Budgets {
    type Place = ();

    fn place(&self, budget: &DeserializeGuard<ConcurrencyBudget>) -> Option<()> {
        budget.0.is_ok().then_some(())
    }

    fn put(&self, (): &(), budget: DeserializeGuard<ConcurrencyBudget>) {
        budget.0.into_iter().for_each(|budget| self.0.budgets.put_budget(&self.0, budget));
    }

    fn remove(&self, (): &(), name: &Name) {
        self.0.budgets.remove_budget(&self.0, name);
    }
}

#[derive(Clone)]
pub struct Pools {
    context: Arc<Context>,
    pub store: Store<StoredPool>,
    writer: Arc<Mutex<Writer<StoredPool>>>,
}

impl Pools {
    pub fn new(context: Arc<Context>) -> Self {
        let mut writer = Writer::default();
        // Several watches may feed the store, so it is marked ready here and sees only puts and removals.
        writer.apply_watcher_event(&Event::InitDone);
        Self { context, store: writer.as_reader(), writer: Arc::new(Mutex::new(writer)) }
    }

    fn stored(&self, name: &Name) -> Option<Arc<StoredPool>> {
        self.store.get(&ObjectRef::new(&name.name).within(&name.namespace))
    }
}

impl Sink<StoredPool> for Pools {
    /// The uid, and the target if the pool can be read.
    type Place = (Option<String>, Option<Target>);

    fn place(&self, pool: &StoredPool) -> Option<Self::Place> {
        // A pool that waits for a foreground deletion must not make its rules again.
        pool.meta().deletion_timestamp.is_none().then(|| (pool.uid(), pool.0.as_ref().ok().map(Target::of)))
    }

    fn put(&self, (_, target): &Self::Place, mut pool: StoredPool) {
        let name = Name::of(&pool);
        // Our own status writes leave the generation as it is. A standby keeps them, to take over from there.
        if self.context.is_leading()
            && self.stored(&name).is_some_and(|stored| stored.meta().generation == pool.meta().generation)
        {
            return;
        }
        let claim = pool.0.as_ref().ok().map(|pool| Claim {
            created: pool.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            mode: pool.spec.mode,
        });
        if let Ok(pool) = &pool.0 {
            self.context.budgets.put_pool(&self.context, pool);
        }
        (pool.meta_mut().managed_fields, pool.meta_mut().annotations) = (None, None);
        self.writer.lock().apply_watcher_event(&Event::Apply(pool));
        match target.as_ref().zip(claim) {
            Some((target, claim)) => self.context.cache.update(target, |around| {
                around.pools.insert(name.name, claim);
                reconcile_its_pools(&self.context, target, around);
            }),
            None => self.context.reconcile_soon(&name),
        }
    }

    fn remove(&self, (_, target): &Self::Place, name: &Name) {
        if let Some(stored) = self.stored(name) {
            self.writer.lock().apply_watcher_event(&Event::Delete(StoredPool::clone(&stored)));
        }
        if let Some(target) = target {
            self.context.cache.update(target, |around| {
                around.pools.remove(&name.name);
                reconcile_its_pools(&self.context, target, around);
            });
        }
        let stopped = self.context.pools.write().remove(name);
        stopped.inspect(|stopped| report::farewell(&self.context, &stopped.pool));
        self.context.budgets.remove_pool(&self.context, name);
        self.context.pool_deleted.notify_one();
    }
}

#[derive(Clone)]
pub struct Workloads(pub Arc<Context>, pub WorkloadKind);

impl Sink<WorkloadObject> for Workloads {
    type Place = ();

    fn place(&self, workload: &WorkloadObject) -> Option<()> {
        workload.metadata.deletion_timestamp.is_none().then_some(())
    }

    fn put(&self, (): &(), object: WorkloadObject) {
        let (target, workload) = (Target { kind: self.1, name: Name::of(&object) }, object.summary());
        update_and_nudge(&self.0, &target, |around| match &around.workload {
            // The cache is ahead of this event, with a write of our own.
            Some(known) if known.template == workload.template && known.version > workload.version => {}
            Some(known) if known.template == workload.template => around.workload = Some(workload),
            _ => {
                around.workload = Some(workload);
                reconcile_its_pools(&self.0, &target, around);
            }
        });
    }

    fn remove(&self, (): &(), name: &Name) {
        let target = Target { kind: self.1, name: name.clone() };
        self.0.cache.update(&target, |around| {
            (around.workload, around.new_replica_set) = (None, None);
            reconcile_its_pools(&self.0, &target, around);
        });
    }
}

#[derive(Clone)]
pub struct Pods(pub Arc<Context>);

impl Sink<PodObject> for Pods {
    type Place = Target;

    fn place(&self, pod: &PodObject) -> Option<Target> {
        pod.workload()
    }

    fn put(&self, target: &Target, pod: PodObject) {
        update_and_nudge(&self.0, target, |around| {
            let name = pod.name_any().into_boxed_str();
            let (state, startup) = pod.summary(around.pods.get(&name).map(|before| **before));
            around.pods.insert(name, state.into());
            if !around.pools.is_empty() && around.startups.len() < KEPT_STARTUPS {
                around.startups.extend(startup);
            }
        });
    }

    fn remove(&self, target: &Target, name: &Name) {
        update_and_nudge(&self.0, target, |around| _ = around.pods.remove(name.name.as_str()));
    }
}

#[derive(Clone)]
pub struct Autoscalers(pub Arc<Context>);

impl Sink<AutoscalerObject> for Autoscalers {
    type Place = Target;

    fn place(&self, autoscaler: &AutoscalerObject) -> Option<Target> {
        autoscaler.workload()
    }

    fn put(&self, target: &Target, autoscaler: AutoscalerObject) {
        self.0
            .cache
            .update(target, |around| around.autoscalers.insert(autoscaler.name_any(), autoscaler.description()));
    }

    fn remove(&self, target: &Target, name: &Name) {
        self.0.cache.update(target, |around| around.autoscalers.remove(&name.name));
    }
}

#[derive(Clone)]
pub struct Rules(pub Arc<Context>, pub RuleKind);

impl Sink<Trimmed> for Rules {
    /// The pool that owns it.
    type Place = String;

    fn place(&self, object: &Trimmed) -> Option<String> {
        Some(object.controller()?.name.clone())
    }

    fn put(&self, _: &String, object: Trimmed) {
        self.0.cache.rule_objects.write().insert((self.1, Name::of(&object)), version(&object.metadata));
    }

    fn remove(&self, pool: &String, name: &Name) {
        self.0.cache.rule_objects.write().remove(&(self.1, name.clone()));
        self.0.reconcile_soon(&name.sibling(pool));
    }
}
