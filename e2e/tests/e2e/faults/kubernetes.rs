//! Kubernetes takes pods away in the middle of their jobs, or is away itself.

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use kube::api::{ListParams, VersionMatch};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use workerpool_e2e::cluster::Variation;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::NAME;
use workerpool_e2e::scenario::{DEPLOYMENT, Operator, POD, POOL};
use workerpool_e2e::wait::{seconds, wait_until};
use workerpool_e2e::{Cluster, Scenario};

use super::brokers::Subject;
use super::rig::{Rig, row};

pub async fn pods_that_are_taken_away_finish_their_jobs<B: Subject>(s: &Scenario) -> Result<()> {
    let rig = &Rig::new(s, B::open(s.bed, &s.namespace).await?, json!({})).await?;
    let operator = &rig.start_operator().await?;
    row("a scale-in", async {
        in_mid_job(rig, async {
            rig.set_ceiling(1).await?;
            s.exports(operator, "workerpool_replicas", 1.0).await
        })
        .await?;
        s.runs_pods(1).await?;
        rig.set_ceiling(3).await
    })
    .await?;
    row("a rollout", async {
        in_mid_job(rig, async { s.kubectl(&["rollout", "restart", "deployment", NAME]).await.map(drop) }).await?;
        s.rolled_out(2).await?;
        s.exports(operator, "workerpool_replicas_ready", 2.0).await
    })
    .await?;
    row("the Deployment deleted", the_deployment_is_deleted_and_recreated(rig, operator)).await?;
    rig.ends_with(operator, 0).await
}

/// Both pods are busy until `fault` has told one of them to stop. Neither job may start a second time.
async fn in_mid_job(rig: &Rig<'_, impl Subject>, fault: impl Future<Output = Result<()>>) -> Result<()> {
    rig.both_pods_work().await?;
    let jobs = rig.hold(2).await?;
    let ledger = rig.s.ledger()?;
    let running = ledger.with_step(Step::Started).filter(|entry| jobs.iter().any(|job| job.id == entry.job.id));
    let busy: Vec<_> = running.map(|entry| json!(entry.pod)).collect();
    fault.await?;
    wait_until("a busy pod to be told to stop", async || {
        let mut pods = rig.s.list(POD).await?.into_iter().map(|mut pod| pod["metadata"].take());
        ensure!(pods.any(|pod| busy.contains(&pod["name"]) && pod["deletionTimestamp"].is_string()));
        Ok(())
    })
    .await?;
    // Time for a worker that does not drain to show it.
    tokio::time::sleep(seconds(1)).await;
    rig.database.end_long_jobs().await?;
    rig.applies_once(&jobs).await?;
    jobs.iter().try_for_each(|job| {
        ensure!(rig.count(Step::Started, job)? == 1, "a job was cut short and run again");
        Ok(())
    })
}

async fn the_deployment_is_deleted_and_recreated(rig: &Rig<'_, impl Subject>, operator: &Operator) -> Result<()> {
    let (s, variables) = (rig.s, rig.s.worker_env().await?);
    in_mid_job(rig, async {
        s.delete(DEPLOYMENT, NAME).await?;
        s.wait_for_condition("ScalingActive", false, "TargetNotFound", NAME).await?;
        s.exports(operator, "workerpool_ready", 0.0).await
    })
    .await?;
    s.runs_pods(0).await?;
    let waiting = rig.send(Job::burst(4, 0.0)).await?;
    s.apply(&rig.workers()).await?;
    rig.applies_once(&waiting).await?;
    s.exports(operator, "workerpool_ready", 1.0).await?;
    assert_eq!(s.worker_env().await?, variables);
    Ok(())
}

/// On a cluster of its own, which forgets its history within seconds.
pub async fn work_goes_on_without_the_api_server<B: Subject>(shared: &Scenario) -> Result<()> {
    let api_server_flags = vec!["--watch-cache=false".into(), "--etcd-compaction-interval=3s".into()];
    let (name, variation) =
        (format!("cluster-{}", shared.namespace), Variation { api_server_flags, ..Default::default() });
    let s = &Scenario::create(Cluster::start_with(shared.bed, &name, &variation).await?, &shared.namespace).await?;
    let sizes = json!({"scaling": {"minReplicas": 1, "maxConcurrency": 2}});
    let rig = &Rig::new(s, B::open(s.bed, &s.namespace).await?, sizes).await?;
    let proxy = Proxy::default();
    let mut command = s.operator_command();
    let operator = &s.start_operator_with(command.env("KUBECONFIG", s.kubeconfig_behind(&proxy).await?)).await?;
    rig.is_set_up().await?;
    s.runs_pods(1).await?;

    let away = row("the API server away", the_api_server_is_away_for_a_minute(rig, operator)).await;
    s.cluster.api_server.signal(Signal::SIGCONT)?;
    away?;
    row("watches that expire", watches_expire(rig, operator, &proxy)).await?;
    rig.ends_with(operator, 0).await
}

async fn the_api_server_is_away_for_a_minute(rig: &Rig<'_, impl Subject>, operator: &Operator) -> Result<()> {
    let (s, back) = (rig.s, Instant::now() + seconds(60));
    s.cluster.api_server.signal(Signal::SIGSTOP)?;
    rig.applies_once(&rig.send(Job::burst(4, 0.0)).await?).await?;
    let jobs = [rig.hold(1).await?, rig.send(Job::burst(10, 0.0)).await?].concat();
    s.exports(operator, "workerpool_replicas_desired", 2.0).await?;
    sleep_until(back).await;
    assert_eq!(operator.metric("workerpool_replicas_ready", NAME).await?, 1.0);
    operator.get("/healthz").await?;

    s.cluster.api_server.signal(Signal::SIGCONT)?;
    s.reaches_replicas(2).await?;
    // The floor keeps the second pod for the next row.
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"minReplicas": 2}}})).await?;
    s.exports(operator, "workerpool_replicas_ready", 2.0).await?;
    assert_eq!(s.replica_history(), [0, 1, 2]);
    rig.database.end_long_jobs().await?;
    rig.applies_once(&jobs).await
}

/// What changes while the operator is cut off is in no event that it can still get.
async fn watches_expire(rig: &Rig<'_, impl Subject>, operator: &Operator, proxy: &Proxy) -> Result<()> {
    let s = rig.s;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    let pods = s.runs_pods(2).await?;
    let logged = fs::read_to_string(s.operator_log())?.len();
    proxy.set(Behaviour::Refuse);
    let jobs = rig.send(Job::burst(4, 0.2)).await?;
    rig.set_ceiling(1).await?;
    s.delete(POD, pods[0]["metadata"]["name"].as_str().unwrap_or_default()).await?;
    s.runs_pods(2).await?;
    let api = s.api(POD)?;
    let version = api.list(&ListParams::default()).await?.metadata.resource_version.context("no version")?;
    wait_until("the history to be compacted", async || {
        match api.list(&ListParams::default().at(&version).matching(VersionMatch::Exact)).await {
            Err(kube::Error::Api(status)) if status.code == 410 => Ok(()),
            other => Err(anyhow!("a list gives {:?}", other.map(drop))),
        }
    })
    .await?;

    proxy.set(Behaviour::Forward);
    s.reaches_replicas(1).await?;
    // It would be 2 if the cache had kept the deleted pod.
    s.exports(operator, "workerpool_replicas_ready", 1.0).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    ensure!(fs::read_to_string(s.operator_log())?[logged..].contains("too old"), "the log names no expired watch");
    rig.applies_once(&jobs).await
}
