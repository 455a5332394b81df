//! The broker is cut off, restarts, and stops taking the login. Each time two jobs are running and others wait.

use anyhow::Result;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::Operator;
use workerpool_e2e::scenario::manifests;
use workerpool_e2e::servers::SECRET;

use super::brokers::Subject;
use super::rig::{Rig, SHORT_TIMEOUT, row};

pub async fn a_broker_outage_loses_and_repeats_nothing<B: Subject>(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let spec = json!({"scaling": {"maxConcurrency": 2}, "worker": {"timeout": SHORT_TIMEOUT}});
    let mut rig = Rig::new(s, B::on_own_server(s, &proxy).await?, spec).await?;
    let operator = &rig.start_operator().await?;

    row("the broker disconnected", async {
        let jobs = busy(&rig).await?;
        proxy.set(Behaviour::Refuse);
        is_unreachable(&rig, operator).await?;
        proxy.set(Behaviour::Forward);
        recovers(&rig, operator, &jobs).await
    })
    .await?;

    let mut server = None;
    row("the broker restarted", async {
        let jobs = busy(&rig).await?;
        rig.broker.stop_server().await?;
        is_unreachable(&rig, operator).await?;
        server = Some(rig.broker.start_server().await?);
        recovers(&rig, operator, &jobs).await
    })
    .await?;

    row("the Secret rotated", async {
        let front = rig.broker.demand_login(s).await?;
        rig.is_set_up().await?;
        let jobs = busy(&rig).await?;
        let keys = rig.broker.rotate_login(&front, &mut server).await?;
        is_unreachable(&rig, operator).await?;
        s.apply(&manifests::secret(SECRET, keys)).await?;
        recovers(&rig, operator, &jobs).await?;
        rig.ends_with(operator, 0).await
    })
    .await
}

async fn busy(rig: &Rig<'_, impl Subject>) -> Result<Vec<Job>> {
    rig.both_pods_work().await?;
    Ok([rig.hold(2).await?, rig.send(Job::burst(6, 0.0)).await?].concat())
}

/// The running jobs end now, so they commit what they cannot acknowledge.
async fn is_unreachable(rig: &Rig<'_, impl Subject>, operator: &Operator) -> Result<()> {
    rig.database.end_long_jobs().await?;
    rig.s.wait_for_condition("SourceReachable", false, "Unreachable|AccessDenied|BadReply", "").await?;
    rig.s.exports(operator, "workerpool_source_reachable", 0.0).await
}

async fn recovers(rig: &Rig<'_, impl Subject>, operator: &Operator, jobs: &[Job]) -> Result<()> {
    rig.s.exports(operator, "workerpool_source_reachable", 1.0).await?;
    rig.is_set_up().await?;
    rig.applies_once(jobs).await
}
