//! The watches that fill the cache.

use std::{
    fmt::Debug,
    sync::{Arc, atomic::Ordering},
};

use k8s_openapi::api::{
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, Resource,
    api::{ApiResource, GroupVersionKind},
};
use kube_runtime::{reflector::Store, watcher::Config};
use serde::de::DeserializeOwned;
use tokio::{sync::oneshot, task::JoinSet};
use tracing::warn;

use super::{
    mirror::{Sink, mirror},
    namespaces::{self, FirstLists},
    sinks::{Autoscalers, Budgets, Pods, Pools, Rules, Workloads},
};
use crate::{
    api::WorkloadKind,
    controller::{
        Context, StoredPool,
        client::WATCH_TIMEOUT_SECONDS,
        kubernetes::{MANAGER, SHARD_LABEL, call, resource_of},
    },
};

pub const OWNED_LABEL: &str = "app.kubernetes.io/managed-by";
/// A page of a list is in memory whole, before it is trimmed.
const PAGE: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RuleKind {
    PrometheusRule,
    ConfigMap,
}

impl RuleKind {
    pub fn resource(self) -> ApiResource {
        match self {
            Self::PrometheusRule => {
                ApiResource::from_gvk(&GroupVersionKind::gvk("monitoring.coreos.com", "v1", "PrometheusRule"))
            }
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
        }
    }
}

/// Returns the pools once the watches have their first lists, in the whole cluster or in a watched namespace.
pub async fn start(context: &Arc<Context>, tasks: &mut JoinSet<()>) -> Store<StoredPool> {
    let pools = Pools::new(context.clone());
    let store = pools.store.clone();

    let shard =
        context.options.shard.as_ref().map_or(format!("!{SHARD_LABEL}"), |shard| format!("{SHARD_LABEL}={shard}"));
    let in_shard = Config::default().labels(&shard);
    let mut lists = vec![watch(tasks, context.own_apis(), in_shard.clone(), pools)];
    lists.push(watch(tasks, context.own_apis(), in_shard, Budgets(context.clone())));
    for kind in [WorkloadKind::Deployment, WorkloadKind::StatefulSet] {
        lists.push(watch(tasks, context.apis(&resource_of(kind)), Config::default(), Workloads(context.clone(), kind)));
    }
    let running = Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    lists.push(watch(tasks, context.apis(&ApiResource::erase::<Pod>(&())), running, Pods(context.clone())));
    let autoscalers = ApiResource::erase::<HorizontalPodAutoscaler>(&());
    lists.push(watch(tasks, context.apis(&autoscalers), Config::default(), Autoscalers(context.clone())));
    lists.push(watch_rules(context, tasks, RuleKind::ConfigMap));
    let (probed, probe) = oneshot::channel();
    tasks.spawn(follow_rule_crd(context.clone(), probed));

    let _ = probe.await;
    namespaces::await_first(context, tasks, &store, lists).await;
    context.cache.synced.store(true, Ordering::Relaxed);
    store
}

fn watch<K>(tasks: &mut JoinSet<()>, apis: Vec<Api<K>>, config: Config, sink: impl Sink<K>) -> FirstLists
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let spawn = |api| {
        let (synced, wait) = oneshot::channel();
        tasks.spawn(mirror(api, config.clone().page_size(PAGE).timeout(WATCH_TIMEOUT_SECONDS), sink.clone(), synced));
        wait
    };
    apis.into_iter().map(spawn).collect()
}

fn watch_rules(context: &Arc<Context>, tasks: &mut JoinSet<()>, kind: RuleKind) -> FirstLists {
    let ours = Config::default().labels(&format!("{OWNED_LABEL}={MANAGER}"));
    watch(tasks, context.apis(&kind.resource()), ours, Rules(context.clone(), kind))
}

/// The PrometheusRule CRD may come and go while the operator runs.
async fn follow_rule_crd(context: Arc<Context>, probed: oneshot::Sender<()>) {
    let (resource, mut watches, mut probed) = (RuleKind::PrometheusRule.resource(), JoinSet::new(), Some(probed));
    loop {
        let found = match call(context.client.list_api_group_resources(&resource.api_version)).await {
            Ok(group) => group.resources.iter().any(|served| served.kind == resource.kind),
            Err(error) if error.is_not_found() => false,
            Err(error) => {
                warn!(%error, "cannot tell whether the PrometheusRule CRD is installed");
                !watches.is_empty()
            }
        };
        if found && watches.is_empty() {
            watch_rules(&context, &mut watches, RuleKind::PrometheusRule);
        } else if !found {
            watches.shutdown().await;
            context.cache.rule_objects.write().retain(|(kind, _), _| *kind != RuleKind::PrometheusRule);
        }
        context.cache.has_rule_crd.store(found, Ordering::Relaxed);
        drop(probed.take());
        tokio::time::sleep(context.options.resync_interval.0).await;
    }
}
