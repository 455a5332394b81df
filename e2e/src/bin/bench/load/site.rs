//! A cluster and a broker with many queues and Deployments. The even ones have work for two pods, and the odd ones sleep.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kube::api::PostParams;
use kube_runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use workerpool_e2e::bed::Process;
use workerpool_e2e::cluster::Variation;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::scenario::{Kind, Operator};
use workerpool_e2e::wait::{seconds, within};
use workerpool_e2e::{Bed, Cluster, Scenario};

use super::footprint::Totals;
use super::sources::Source;
use crate::keda;

pub const MESSAGES_PER_POD: usize = 5;
pub const CEILING: i32 = 20;
pub const AWAKE_PODS: i32 = 2;
/// For a step that takes longer the more pools there are.
pub const LONG_PATIENCE: Duration = seconds(1800);
const CALLS_AT_ONCE: usize = 8;

pub struct Site<S> {
    pub s: Scenario,
    pub source: S,
    pub pools: usize,
    /// It runs only for KEDA, and counts as control plane.
    pub hpa_controller: Option<Process>,
    /// What the servers use in a minute with no autoscaler.
    pub baseline: Totals,
}

impl<S: Source> Site<S> {
    pub async fn prepare(bed: &'static Bed, name: &str, pools: usize) -> Result<Self> {
        Self::prepare_on(bed, name, pools, keda::variation(bed)).await
    }

    pub async fn prepare_on(bed: &'static Bed, name: &str, pools: usize, variation: Variation) -> Result<Self> {
        let cluster = Cluster::start_with(bed, name, &Variation { runs_no_pods: true, ..variation }).await?;
        cluster.install_crds().await?;
        let s = Scenario::create(cluster, name).await?;
        let mut site =
            Self { source: S::open(&s, pools).await?, s, pools, hpa_controller: None, baseline: Totals::default() };
        site.create((0..pools).map(|index| manifests::sleepers(0).apart_as(&name_of(index)))).await?;
        let fill = (0..pools).step_by(2).map(|index| site.source.send(index, AWAKE_PODS as usize * MESSAGES_PER_POD));
        at_once(fill).await?;
        site.until_calm().await?;
        site.baseline = site.totals_over(&[], seconds(15)).await?;
        Ok(site)
    }

    /// With its defaults, as the chart runs it.
    pub async fn start_operator(&self) -> Result<Operator> {
        let mut command = self.s.cluster.command("workerpool-operator");
        command.env("KUBECONFIG", self.s.cluster.operator_kubeconfig()).arg("--leader-lease=workerpool-operator");
        let operator = self.s.start_operator_with(&mut command).await?;
        within(LONG_PATIENCE, "it to lead", async || {
            ensure!(operator.leads().await?);
            Ok(())
        })
        .await?;
        Ok(operator)
    }

    /// It wants a pod for five messages, as KEDA does. Its timers are the defaults.
    pub fn pool(&self, index: usize) -> Value {
        let mut pool = manifests::pool(json!({})).named(&name_of(index));
        pool["spec"] = json!({
            "scaleTargetRef": {"name": name_of(index)},
            "source": self.source.source(index),
            "scaling": {"maxWait": "2h", "maxConcurrency": CEILING, "messagesPerReplica": MESSAGES_PER_POD},
            "worker": {"timeout": "20s"},
        });
        pool
    }

    /// Up to `count` sleeping pools, evenly spread.
    pub fn sleepers(&self, count: usize) -> Vec<usize> {
        (1..self.pools).step_by(2 * (self.pools / 2 / count).max(1)).take(count).collect()
    }

    pub async fn create(&self, objects: impl Iterator<Item = Value>) -> Result<()> {
        let create = async |object: Value| {
            let api = self.s.api(kind_of(&object)?)?;
            api.create(&PostParams::default(), &serde_json::from_value(object)?).await?;
            Ok(())
        };
        at_once(objects.map(create)).await
    }

    /// Creates an object for each Deployment. Returns the time from the first call until all are Ready.
    pub async fn create_until_ready(&self, object: impl Fn(usize) -> Value) -> Result<Duration> {
        let mut changes = watcher(self.s.api(kind_of(&object(0))?)?, watcher::Config::default())
            .default_backoff()
            .applied_objects()
            .boxed();
        let all_ready = async {
            let mut ready = HashSet::new();
            while ready.len() < self.pools {
                let Ok(object) = changes.next().await.context("the watch ended")? else { continue };
                let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
                match conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True") {
                    true => ready.insert(object.name_any()),
                    false => ready.remove(&object.name_any()),
                };
            }
            Ok(())
        };
        let start = Instant::now();
        let both = async { tokio::try_join!(self.create((0..self.pools).map(&object)), all_ready) };
        tokio::time::timeout(LONG_PATIENCE, both).await.context("not all became Ready")??;
        Ok(start.elapsed())
    }

    /// Waits until each pool has had at least `pods`.
    pub async fn reach(&self, pools: impl Iterator<Item = usize> + Clone, pods: i32) -> Result<()> {
        within(LONG_PATIENCE, &format!("{pods} pods"), async || {
            let behind = pools.clone().find(|pool| self.replicas(*pool) < pods);
            behind.map_or(Ok(()), |index| anyhow::bail!("{} has fewer", name_of(index)))
        })
        .await
    }
}

pub fn name_of(index: usize) -> String {
    format!("pool-{index}")
}

pub async fn at_once(calls: impl Iterator<Item = impl Future<Output = Result<()>>>) -> Result<()> {
    stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_collect().await
}

fn kind_of(object: &Value) -> Result<Kind<'_>> {
    let (version, kind) = object["apiVersion"].as_str().zip(object["kind"].as_str()).context("it has no kind")?;
    Ok(Kind(version, kind))
}
