//! Gets a rollout going again that a change of replicas has stopped.
//!
//! Scale a Deployment in mid-rollout to just the size of its only ReplicaSet with pods, and Kubernetes leaves
//! that set's annotation at the old size. It then takes the scaling for unfinished, and never goes on.

use std::{sync::Arc, time::Duration};

use kube::{ResourceExt, api::Patch};
use serde_json::json;
use tokio::time::Instant;

use super::replica_sets;
use crate::controller::{
    Context,
    cache::View,
    kubernetes::{CallError, call, patch_params},
    pool::Pool,
    report::{self, Event},
};

const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
/// It is as stale. Without it, Kubernetes goes by the Deployment's status.
const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
const PATIENCE: Duration = Duration::from_secs(3);
/// A rollout can stand still for other reasons, such as a quota.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Standstill {
    next_look: Option<Instant>,
}

impl Standstill {
    pub fn is_due_for_a_look(&mut self, view: &View) -> bool {
        let now = Instant::now();
        let next_look = view.is_at_a_standstill.then(|| self.next_look.unwrap_or(now + PATIENCE));
        let is_due = next_look.is_some_and(|at| at <= now);
        self.next_look = if is_due { Some(now + LOOK_AGAIN) } else { next_look };
        is_due
    }
}

pub async fn end(context: &Arc<Context>, pool: &Pool, replicas: u32) -> Result<(), CallError> {
    let (active, size) = (replica_sets::active(context, pool).await?, replicas.to_string());
    if let [set] = active.as_slice()
        && u32::try_from(replica_sets::size(set)) == Ok(replicas)
        && set.annotations().get(DESIRED_REPLICAS).is_some_and(|noted| *noted != size)
    {
        let (name, patch) = (
            set.name_any(),
            Patch::Merge(json!({"metadata": {"annotations": {DESIRED_REPLICAS: size, MAX_REPLICAS: null}}})),
        );
        call(replica_sets::api(context, pool).patch_metadata(&name, &patch_params(), &patch)).await?;
        let note = format!("Corrected {DESIRED_REPLICAS} on ReplicaSet {name}, which had stopped the rollout");
        report::event(context, pool, Event::change("RolloutUnblocked", note));
    }
    Ok(())
}
