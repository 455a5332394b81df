//! On a scale-in, idle pods go first.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::servers::{Broker, Postgres, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(busy_pods_outlast_a_scale_in).real_node(), case!(busy_pods_outlast_twenty_scale_ins).real_node().slow()]
}

async fn busy_pods_outlast_a_scale_in(s: &Scenario) -> Result<()> {
    scale_ins(s, 1).await
}

async fn busy_pods_outlast_twenty_scale_ins(s: &Scenario) -> Result<()> {
    scale_ins(s, 20).await
}

fn names(pods: &[Value]) -> HashSet<String> {
    pods.iter().filter_map(|pod| Some(pod["metadata"]["name"].as_str()?.to_owned())).collect()
}

async fn resize(s: &Scenario, replicas: usize) -> Result<HashSet<String>> {
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"minReplicas": replicas}}})).await?;
    Ok(names(&s.runs_pods(replicas).await?))
}

/// The newest pods are the ones that Kubernetes would remove, so each round gives the long jobs to those.
async fn scale_ins(s: &Scenario, count: usize) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let database = Postgres::open(s.bed, &s.namespace).await?;
    s.apply(&database.behind(s.workers(&broker, &["jobs"])).on_real_node()).await?;
    let spec = json!({"scaling": {"messagesPerReplica": null, "scaleDownDelay": "1s"}, "worker": {"timeout": "1h"}});
    s.apply(&manifests::pool(broker.source(&["jobs"])).with_spec(spec)).await?;
    let _operator = s.start_operator().await?;

    let mut done = 0;
    while done < count {
        // One pod to start with, then four newer ones. Two of the five get a job that outlasts the round.
        resize(s, 1).await?;
        resize(s, 5).await?;
        wait_until("five consumers", async || {
            ensure!(broker.describe("jobs").await?["consumers"] == 5);
            Ok(())
        })
        .await?;
        let long = database.long_jobs(2).await?;
        broker.send("jobs", &[Job::burst(3, 3.0), long.clone()].concat()).await?;
        let busy = wait_until("the long jobs to start", async || {
            let ledger = s.ledger()?;
            let started = ledger.with_step(Step::Started).filter(|entry| long.iter().any(|job| job.id == entry.job.id));
            let pods: HashSet<_> = started.map(|entry| entry.pod.clone()).collect();
            ensure!(pods.len() == 2);
            Ok(pods)
        })
        .await?;
        tokio::time::sleep(seconds(15)).await;

        for replicas in [4, 3, 2].into_iter().take(count - done) {
            let left = resize(s, replicas).await?;
            assert!(left.is_superset(&busy), "{busy:?} were busy, but {left:?} are left");
            done += 1;
        }
        database.end_long_jobs().await?;
        s.completes(&long).await?;
    }
    Ok(())
}
