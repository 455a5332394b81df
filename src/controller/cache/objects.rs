//! The parts of other people's objects that are worth parsing, and the still smaller parts that are kept.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use crate::{
    api::WorkloadKind,
    controller::kubernetes::{HOLD_MARK, Name, REVISION, SLEEP_MARK, Target, hash, version},
};

/// Any namespaced object, with only the fields that `Spec` and `Status` name.
#[derive(Clone, Debug, Deserialize)]
pub struct Trimmed<Spec = IgnoredAny, Status = IgnoredAny> {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    spec: Option<Spec>,
    pub status: Option<Status>,
}

fn without_managed_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Kept {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        owner_references: Option<Vec<OwnerReference>>,
    }
    let kept = Kept::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: kept.name,
        namespace: kept.namespace,
        uid: kept.uid,
        resource_version: kept.resource_version,
        generation: kept.generation,
        creation_timestamp: kept.creation_timestamp,
        deletion_timestamp: kept.deletion_timestamp,
        labels: kept.labels,
        annotations: kept.annotations,
        owner_references: kept.owner_references,
        ..ObjectMeta::default()
    })
}

impl<Spec, Status> Resource for Trimmed<Spec, Status> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl<Spec, Status> Trimmed<Spec, Status> {
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| owner.controller == Some(true))
    }

    pub fn target(&self, kind: &str, name: &str) -> Option<Target> {
        let kind = [WorkloadKind::Deployment, WorkloadKind::StatefulSet]
            .into_iter()
            .find(|known| known.to_string() == kind)?;
        Some(Target { kind, name: Name { namespace: self.namespace()?, name: name.into() } })
    }
}

pub type WorkloadObject = Trimmed<WorkloadSpec, WorkloadStatus>;

#[derive(Clone, Debug, Deserialize)]
pub struct WorkloadSpec {
    replicas: Option<u32>,
    #[serde(rename = "template", deserialize_with = "hashed")]
    template_hash: u64,
    #[serde(default)]
    paused: bool,
    strategy: Option<Strategy>,
}

#[derive(Clone, Debug, Deserialize)]
struct Strategy {
    r#type: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    replicas: u32,
    updated_replicas: u32,
    observed_generation: Option<i64>,
}

fn hashed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Value::deserialize(deserializer).map(hash)
}

pub struct Workload {
    pub version: u64,
    pub replicas: u32,
    pub template: u64,
    pub mark: Option<String>,
    pub held_by: Option<String>,
    pub paused: bool,
    /// Its controller has not yet acted on its spec, so a rollout may be about to show.
    pub is_ahead: bool,
    /// The revision that is being rolled out beside older pods. Recreate and StatefulSets never overlap them.
    pub rolling_to: Option<String>,
    pub has_new_pods: bool,
}

impl WorkloadObject {
    pub fn summary(&self) -> Workload {
        let strategy = self.spec.as_ref().and_then(|spec| spec.strategy.as_ref()?.r#type.as_deref());
        let has_old_pods = self.status.as_ref().is_some_and(|status| status.updated_replicas < status.replicas);
        Workload {
            held_by: self.annotations().get(HOLD_MARK).cloned(),
            paused: self.spec.as_ref().is_some_and(|spec| spec.paused),
            is_ahead: self.status.as_ref().and_then(|status| status.observed_generation) < self.metadata.generation,
            rolling_to: self
                .annotations()
                .get(REVISION)
                .filter(|_| has_old_pods && strategy == Some("RollingUpdate"))
                .cloned(),
            has_new_pods: self.status.as_ref().is_some_and(|status| status.updated_replicas > 0),
            version: version(&self.metadata),
            replicas: self.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1),
            template: hash((&self.metadata.uid, self.spec.as_ref().map(|spec| spec.template_hash))),
            mark: self.annotations().get(SLEEP_MARK).cloned(),
        }
    }
}

pub type AutoscalerObject = Trimmed<AutoscalerSpec>;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AutoscalerSpec {
    scale_target_ref: Reference,
}

#[derive(Clone, Debug, Deserialize)]
struct Reference {
    kind: String,
    name: String,
}

impl AutoscalerObject {
    pub fn workload(&self) -> Option<Target> {
        let reference = &self.spec.as_ref()?.scale_target_ref;
        self.target(&reference.kind, &reference.name)
    }

    /// KEDA's ScaledObject shows as the owner of its HPA.
    pub fn description(&self) -> String {
        let owner = self.controller().map(|owner| format!(" (of {} {})", owner.kind, owner.name));
        format!("HorizontalPodAutoscaler {}{}", self.name_any(), owner.unwrap_or_default())
    }
}
