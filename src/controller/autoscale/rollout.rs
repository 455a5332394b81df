//! Holds a Deployment's rollout while its old pods fill the ceiling: pauses it, and withdraws the new
//! pods before they start. A paused Deployment still scales, and still replaces a pod that dies.

use std::sync::Arc;

use kube::ResourceExt;

use super::replica_sets;
use crate::controller::{
    Context,
    cache::View,
    kubernetes::{CallError, REVISION},
    pool::Pool,
    report::{self, Event},
};

/// Tells the cache which pods are the new ones.
pub async fn identify(context: &Context, pool: &Pool, revision: &str) -> Result<(), CallError> {
    if let Some(set) = replica_sets::owned(context, pool)
        .await?
        .iter()
        .filter(|set| set.annotations().get(REVISION).is_some_and(|found| found == revision))
        .max_by_key(|set| set.creation_timestamp())
    {
        context.cache.note_new_replica_set(&pool.target, revision, set.name_any());
    }
    Ok(())
}

pub async fn hold(context: &Arc<Context>, pool: &Pool, view: &View) -> Result<(), CallError> {
    let (Some(rollout), Some(new_set)) = (view.census.rollout, &view.new_replica_set) else { return Ok(()) };
    if !rollout.held {
        let holder = Some(pool.name.name.as_str());
        context.cache.note_held(&pool.target, pool.target.hold(&context.client, holder).await?, holder);
        let note = format!(
            "Paused the rollout of {} until enough old pods have finished for new ones to fit under the ceiling",
            pool.target
        );
        report::event(context, pool, Event::change("RolloutHeld", note));
    }
    if !rollout.held || view.census.staying > rollout.old {
        replica_sets::empty(context, pool, new_set).await?;
    }
    Ok(())
}

/// While two ReplicaSets have pods, a paused Deployment keeps its surge too, and would never drain far enough.
/// The one with the most working pods stays.
pub async fn keep_one_old_set(context: &Context, pool: &Pool, view: &View) -> Result<(), CallError> {
    let Some(new_set) = view.new_replica_set.as_ref().filter(|_| view.has_several_old_sets) else { return Ok(()) };
    let mut old = replica_sets::active(context, pool).await?;
    old.retain(|set| set.name_any() != *new_set);
    old.sort_by_key(|set| set.status.as_ref().and_then(|status| status.ready_replicas));
    for set in old.iter().rev().skip(1) {
        replica_sets::empty(context, pool, &set.name_any()).await?;
    }
    Ok(())
}

pub async fn resume(context: &Arc<Context>, pool: &Pool) -> Result<(), CallError> {
    context.cache.note_held(&pool.target, pool.target.hold(&context.client, None).await?, None);
    report::event(context, pool, Event::change("RolloutResumed", format!("Resumed the rollout of {}", pool.target)));
    Ok(())
}
