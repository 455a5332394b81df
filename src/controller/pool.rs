//! What the two loops know of one pool, and hand to each other.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use super::{
    Context,
    autoscale::{self, Live},
    kubernetes::{Name, Target},
    reconcile::{Enforcement, Memory},
    report,
};
use crate::{
    api::{Access, Mode, WorkerPool},
    broker::{self, Broker},
    settings::Settings,
};

pub struct Pool {
    pub name: Name,
    pub reference: ObjectReference,
    pub target: Target,
    /// From the slow loop to the fast one. `None` until the pod template has been seen to.
    pub setup: watch::Sender<Option<Arc<Setup>>>,
    /// The template is about to be written, so a pod that started now would be replaced at once.
    pub is_template_pending: AtomicBool,
    /// The fast loop's last round.
    pub live: Mutex<Option<Arc<Live>>>,
    pub reads: Mutex<report::Reads>,
    /// The slow loop's last pass.
    pub enforcement: Mutex<Option<Arc<Enforcement>>>,
    /// Tells the status writer that one of those two has changed.
    pub changed: Notify,
    pub nudged: Notify,
    pub memory: tokio::sync::Mutex<Memory>,
}

/// One generation of the spec, with its Secrets read.
pub struct Setup {
    pub generation: i64,
    pub mode: Mode,
    pub workload_access: Access,
    pub settings: Settings,
    /// For `status.defaultDeadLetterTopics`.
    pub dead_letter_topics: Option<BTreeMap<String, String>>,
    pub broker: broker::Result<Arc<dyn Broker>>,
    pub signals: Option<broker::Result<broker::Signals>>,
}

impl Setup {
    /// What could not be opened: the source, and the signals.
    pub fn faults(&self) -> [Option<&broker::Error>; 2] {
        [self.broker.as_ref().err(), self.signals.as_ref().and_then(|signals| signals.as_ref().err())]
    }

    pub fn is_whole(&self) -> bool {
        self.faults() == [None, None]
    }
}

/// A pool and its tasks. Dropping it stops them.
pub struct Running {
    pub pool: Arc<Pool>,
    tasks: JoinSet<()>,
}

impl Context {
    /// Starts the pool's tasks if they are not running, also after one of them has failed.
    pub fn running_pool(self: &Arc<Self>, resource: &WorkerPool) -> Arc<Pool> {
        let (name, mut pools) = (Name::of(resource), self.pools.write());
        if let Some(running) = pools.get_mut(&name)
            && running.pool.reference.uid == resource.metadata.uid
            && running.tasks.try_join_next().is_none()
        {
            return running.pool.clone();
        }
        let blank = Default::default();
        let stored = resource.status.as_ref().unwrap_or(&blank);
        let pool = Arc::new(Pool {
            name: name.clone(),
            reference: ObjectReference { resource_version: None, ..resource.object_ref(&()) },
            target: Target::of(resource),
            setup: watch::Sender::new(None),
            is_template_pending: AtomicBool::new(false),
            live: Mutex::default(),
            reads: Mutex::default(),
            enforcement: Mutex::default(),
            changed: Notify::new(),
            nudged: Notify::new(),
            memory: Memory::resume(resource).into(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(Box::new(autoscale::Autoscaler::new(self.clone(), pool.clone(), stored)).run());
        tasks.spawn(report::write_status(self.clone(), pool.clone(), stored));
        // A pool that was deleted while its reconcile waited gets no tasks.
        if self.cache.is_claimed_by(&pool.target, &name.name) {
            pools.insert(name, Running { pool: pool.clone(), tasks });
        }
        pool
    }
}
