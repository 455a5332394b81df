//! The default dead-letter topics of a Kafka pool, as the operator assigns them.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::PodTemplateSpec,
};
use kube::{Api, Client};

use crate::{
    api::{WorkerPool, WorkerPoolSpec, WorkloadKind},
    settings::DeadLetterTopics,
};

/// The workload is read only for a topic that the status does not name yet.
pub async fn resolve_spec(client: &Client, pool: &WorkerPool) -> WorkerPoolSpec {
    let mut topics = DeadLetterTopics::from_status(&pool.spec, pool.status.as_ref());
    if !topics.is_complete(&pool.spec)
        && let Some(template) = get_pod_template(client.clone(), &pool.spec).await
    {
        topics.assign_remaining(&pool.spec, &template);
    }
    topics.apply_to(&pool.spec)
}

async fn get_pod_template(client: Client, spec: &WorkerPoolSpec) -> Option<PodTemplateSpec> {
    let name = &spec.scale_target_ref.name;
    Some(match spec.scale_target_ref.kind {
        WorkloadKind::Deployment => Api::<Deployment>::default_namespaced(client).get(name).await.ok()?.spec?.template,
        WorkloadKind::StatefulSet => {
            Api::<StatefulSet>::default_namespaced(client).get(name).await.ok()?.spec?.template
        }
    })
}
