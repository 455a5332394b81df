//! The life of a sound pool: it is created, serves a few bursts, and makes way for one with a new name.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::api::DeleteParams;
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::scenario::{DEPLOYMENT, Kind, POD, POOL, condition};
use workerpool_e2e::wait::{seconds, wait_until};

use super::Soak;
use super::promises::Promise;
use super::tenant::{BUDGET, Taken, Tenant};

/// In seconds. It is longer than the default grace period, so the operator must write the template.
pub const JOB_TIMEOUT: i64 = 60;
const MESSAGES_PER_REPLICA: usize = 5;
/// How often to look at what the watches have seen, and at what must be asked of the API server.
const GLANCE: Duration = Duration::from_millis(200);
pub const INQUIRY: Duration = seconds(3);

pub async fn keep(soak: &Soak, count: usize) -> Result<()> {
    let slots = (0..count).map(async |slot| {
        let (mut dice, tenant) = (soak.dice("pool", slot), slot % soak.tenants.len());
        soak.rest((soak.length / 30).mul_f64(dice.random())).await;
        let mut departed = None;
        for generation in (0..).take_while(|_| !soak.is_over()) {
            let (name, ceiling) = (format!("pool-{slot}-{generation}"), dice.random_range(1..=3));
            soak.workloads.add(&name, tenant, ceiling);
            let pool = Pool { soak, tenant: &soak.tenants[tenant], name, ceiling };
            // The next pool does not wait for the last to be cleared away, so that their number is steady.
            let (left, ()) = tokio::try_join!(pool.live(&mut dice), clear_away(departed))?;
            departed = left.map(|jobs| (pool, jobs));
        }
        clear_away(departed).await
    });
    try_join_all(slots).await.map(drop)
}

/// Checks what a deleted pool has left, and removes it.
async fn clear_away(departed: Option<(Pool<'_>, Vec<Job>)>) -> Result<()> {
    let Some((pool, jobs)) = departed else { return Ok(()) };
    let Pool { soak, tenant, ref name, .. } = pool;
    pool.reaches(Promise::LeavingWakesTheWorkload, |replicas| replicas > 0).await;
    tenant.acknowledge(name, &pool.take(&jobs).await?).await?;
    delete(tenant, DEPLOYMENT, name).await?;
    soak.workloads.remove(name);
    tenant.remove(name).await
}

pub fn manifest(name: &str, source: Value) -> Value {
    manifests::pool(source).named(name).with_spec(json!({
        "scaleTargetRef": {"name": name},
        "scaling": {
            "maxWait": "5m",
            "messagesPerReplica": MESSAGES_PER_REPLICA,
            "pollInterval": "2s",
            "scaleDownDelay": "15s",
            "idleAfter": "15s",
        },
        "worker": {"timeout": format!("{JOB_TIMEOUT}s")},
    }))
}

/// Outlasts an API server that is away, and does not mind if the object has gone.
pub async fn delete(tenant: &Tenant, kind: Kind<'_>, name: &str) -> Result<()> {
    wait_until("an object to be deleted", async || {
        match tenant.scenario.api(kind)?.delete(name, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    })
    .await
}

/// Its queue and its Deployment have the same name.
struct Pool<'a> {
    soak: &'a Soak,
    tenant: &'a Tenant,
    name: String,
    ceiling: i32,
}

impl Pool<'_> {
    /// Returns the jobs that wait when the pool is deleted, or `None` if the run ends first.
    async fn live(&self, dice: &mut StdRng) -> Result<Option<Vec<Job>>> {
        let Self { soak, tenant, ref name, ceiling } = *self;
        tenant.declare(name, dice.random_bool(0.1)).await?;
        tenant.apply(&manifests::sleepers(0).apart_as(name)).await?;
        let budgets = dice.random_bool(0.2).then(|| json!([{"name": BUDGET}]));
        let limits = json!({"scaling": {"maxConcurrency": ceiling, "budgets": budgets}});
        tenant.apply(&manifest(name, tenant.source(name)).with_spec(limits)).await?;
        soak.tally.count("Pools created", 1);

        for _ in 0..dice.random_range(1..=2) {
            soak.rest(seconds(dice.random_range(0..480)).min(soak.length.mul_f64(dice.random()))).await;
            if soak.is_over() {
                return Ok(None);
            }
            self.serve_burst(dice).await?;
        }
        if soak.is_over() { Ok(None) } else { self.leave(dice).await.map(Some) }
    }

    async fn serve_burst(&self, dice: &mut StdRng) -> Result<()> {
        let Self { soak, tenant, ref name, ceiling } = *self;
        let jobs = Job::burst(dice.random_range(1..=20), 0.0);
        let needed = ceiling.min(jobs.len().div_ceil(MESSAGES_PER_REPLICA) as i32);
        self.needs(needed);
        tenant.send(name, &jobs).await?;
        soak.tally.scaled_up_in(self.reaches(Promise::ScalesUp, |replicas| replicas >= needed).await);
        soak.rest(seconds(dice.random_range(2..20))).await;
        match dice.random_range(0..10) {
            _ if soak.is_over() => {}
            0 => self.lose_a_pod().await?,
            1 => self.lose_the_deployment(seconds(dice.random_range(0..10)), needed).await?,
            _ => {}
        }

        // RabbitMQ's count of jobs in flight lags, so only the last pod is owed.
        self.needs(1);
        let taken = self.take(&jobs).await?;
        soak.rest(seconds(dice.random_range(5..45))).await;
        self.needs(0);
        tenant.acknowledge(name, &taken).await?;
        self.reaches(Promise::ReturnsToZero, |replicas| replicas == 0).await;
        Ok(())
    }

    async fn lose_a_pod(&self) -> Result<()> {
        let pod = self.soak.workloads.with(&self.name, |workload| workload.pods.iter().next().cloned());
        let Some(pod) = pod else { return Ok(()) };
        self.soak.tally.count("Fault: pod deleted", 1);
        delete(self.tenant, POD, &pod).await
    }

    /// It comes back at zero with the template that it had: pods that never start cannot finish a rollout.
    async fn lose_the_deployment(&self, absence: Duration, needed: i32) -> Result<()> {
        let Self { soak, tenant, ref name, .. } = *self;
        let template = soak.workloads.with(name, |workload| workload.templates.last().cloned());
        soak.tally.count("Fault: Deployment deleted and recreated", 1);
        delete(tenant, DEPLOYMENT, name).await?;
        wait_until("the Deployment and its pods to go", async || {
            ensure!(soak.workloads.with(name, |workload| workload.replicas.is_none() && workload.pods.is_empty()));
            Ok(())
        })
        .await?;
        soak.rest(absence).await;
        tenant.apply(&manifests::sleepers(0).apart_as(name).with_spec(json!({"template": template}))).await?;
        self.reaches(Promise::ScalesUp, |replicas| replicas >= needed).await;
        Ok(())
    }

    /// The pool is deleted at zero, at times just as messages arrive.
    async fn leave(&self, dice: &mut StdRng) -> Result<Vec<Job>> {
        let Self { soak, tenant, ref name, .. } = *self;
        let is_ready = async || {
            let pool = tenant.scenario.get(POOL, name).await?;
            let ready = condition(&pool, "Ready");
            ensure!(ready.is_some_and(|ready| ready["status"] == "True"), "{name} has {ready:?}");
            let metadata = &pool["metadata"];
            let is_untouched = metadata["generation"] == 1 && metadata["finalizers"].is_null();
            soak.tally
                .check(Promise::SpecIsLeftAlone, is_untouched.then_some(()).with_context(|| metadata.to_string()));
            Ok(())
        };
        soak.expect(Promise::SoundPoolIsReady, || tenant.is_broken(), INQUIRY, is_ready).await;

        let jobs = Job::burst(dice.random_range(0..3), 0.0);
        tenant.send(name, &jobs).await?;
        delete(tenant, POOL, name).await?;
        soak.tally.count("Pools deleted", 1);
        Ok(jobs)
    }

    /// Takes what the queue holds, which must be `sent`: in order, and never delivered before.
    async fn take(&self, sent: &[Job]) -> Result<Vec<Taken>> {
        let taken = self.tenant.take_all(&self.name).await?;
        let fresh = taken.iter().filter(|taken| !taken.redelivered).map(|taken| &taken.job.id);
        let is_intact = taken.len() == sent.len() && fresh.eq(sent.iter().map(|job| &job.id));
        let complaint = || format!("the {} in {} are not the {} sent", taken.len(), self.name, sent.len());
        self.soak.tally.check(Promise::NoMessageIsLost, is_intact.then_some(()).with_context(complaint));
        self.soak.tally.count("Messages sent", sent.len());
        Ok(taken)
    }

    fn needs(&self, replicas: i32) {
        self.soak.workloads.with(&self.name, |workload| workload.floor = replicas);
    }

    async fn reaches(&self, promise: Promise, is_right: impl Fn(i32) -> bool) -> Option<Duration> {
        let Self { soak, tenant, ref name, .. } = *self;
        let state = async || {
            let replicas = soak.workloads.with(name, |workload| workload.replicas);
            ensure!(replicas.is_some_and(&is_right), "{}/{name} has {replicas:?} replicas", tenant.name());
            Ok(())
        };
        // Waking a workload takes no broker.
        soak.expect(promise, || tenant.is_broken() && promise != Promise::LeavingWakesTheWorkload, GLANCE, state).await
    }
}
