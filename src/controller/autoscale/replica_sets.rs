//! A Deployment's ReplicaSets. They are not watched: a cluster has many, and rollouts are rare.

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::{
    Api, ResourceExt,
    api::{ListParams, PartialObjectMeta, Patch},
};
use serde_json::json;

use crate::controller::{
    Context,
    kubernetes::{CallError, call, patch_params},
    pool::Pool,
};

pub fn api(context: &Context, pool: &Pool) -> Api<ReplicaSet> {
    Api::namespaced(context.client.clone(), &pool.name.namespace)
}

pub async fn owned(context: &Context, pool: &Pool) -> Result<Vec<PartialObjectMeta<ReplicaSet>>, CallError> {
    let mut sets = call(api(context, pool).list_metadata(&ListParams::default())).await?.items;
    sets.retain(|set| {
        set.owner_references().iter().any(|owner| owner.kind == "Deployment" && owner.name == pool.target.name.name)
    });
    Ok(sets)
}

/// Those that should have pods.
pub async fn active(context: &Context, pool: &Pool) -> Result<Vec<ReplicaSet>, CallError> {
    let names: Vec<_> = owned(context, pool).await?.iter().map(ResourceExt::name_any).collect();
    let api = api(context, pool);
    // Kubernetes may be pruning old ones just now.
    let sets = try_join_all(names.iter().map(|name| call(api.get_opt(name)))).await?;
    Ok(sets.into_iter().flatten().filter(|set| size(set) > 0).collect())
}

pub fn size(set: &ReplicaSet) -> i32 {
    set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0)
}

pub async fn empty(context: &Context, pool: &Pool, set: &str) -> Result<(), CallError> {
    let none = Patch::Merge(json!({"spec": {"replicas": 0}}));
    call(api(context, pool).patch_scale(set, &patch_params(), &none)).await.map(drop)
}
