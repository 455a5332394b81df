//! The ceiling as the database sees it, while pods start, drain and roll out.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::scenario::{DEPLOYMENT, Kind, Operator, POD, POOL};
use workerpool_e2e::servers::{Broker, Postgres, RabbitMq, SECRET};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until, within};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_rollout_of_busy_pods_stays_within_the_ceiling).real_node(),
        case!(draining_and_evicted_pods_take_room).real_node(),
        case!(age_adds_pods_but_never_more_than_jobs).real_node(),
        case!(a_broken_image_leaves_working_pods_and_is_named),
        case!(a_rollout_on_top_of_an_unfinished_one_ends),
        case!(lowering_concurrency_stays_within_the_ceiling).slow(),
        case!(pods_evicted_during_an_outage_are_replaced),
        case!(a_ceiling_of_zero_drains_with_nothing_lost),
        case!(a_held_rollout_is_resumed_when_the_pool_is_deleted),
    ]
}

/// Reference workers on the real node that take `startup` seconds to start, and work in `database`.
pub fn real_workers(s: &Scenario, broker: &RabbitMq, queue: &str, database: &Postgres, startup: u32) -> Value {
    let workers = database.behind(s.workers(broker, &[queue])).on_real_node();
    let image = &workers["spec"]["template"]["spec"]["containers"][0]["image"];
    let delay = json!([{"name": "start", "image": image, "imagePullPolicy": "Never", "command": ["sleep", startup.to_string()]}]);
    workers.with_spec(json!({"template": {"spec": {"initContainers": delay}}}))
}

pub async fn runs_jobs(database: &Postgres, count: i64) -> Result<()> {
    wait_until(&format!("{count} jobs in the database"), async || {
        let running = database.running().await?;
        ensure!(running == count, "there are {running}");
        Ok(())
    })
    .await
}

fn pool_of_six(broker: &RabbitMq) -> Value {
    let scaling = json!({"maxConcurrency": 6, "messagesPerReplica": 1});
    manifests::pool(broker.source(&["jobs"])).with_spec(json!({"scaling": scaling, "worker": {"timeout": "25s"}}))
}

async fn real_pool_of_six(s: &Scenario) -> Result<(RabbitMq, Postgres, Operator)> {
    let (broker, database) = (s.broker::<RabbitMq>(&["jobs"]).await?, Postgres::open(s.bed, &s.namespace).await?);
    let operator = s.run_pool(&real_workers(s, &broker, "jobs", &database, 2), &pool_of_six(&broker)).await?;
    Ok((broker, database, operator))
}

/// Waits until a backlog has put `workload` at its ceiling.
async fn six_pods_of(s: &Scenario, workload: &Value) -> Result<Operator> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(50, 1.0)).await?;
    let operator = s.run_pool(workload, &pool_of_six(&broker)).await?;
    s.runs_pods(6).await.map(|_| operator)
}

/// Pods that take no messages, and ignore SIGTERM for a long grace period.
fn slow_to_stop() -> Value {
    let container = json!({"command": ["sh", "-c", "trap '' TERM; sleep 86400"], "envFrom": null});
    manifests::deployment(0, container).with_spec(json!({"template": {"spec": {"terminationGracePeriodSeconds": 200}}}))
}

async fn roll_out(s: &Scenario) -> Result<()> {
    s.patch(DEPLOYMENT, NAME, json!({"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}})).await
}

async fn runs_six_pods_of(s: &Scenario, release: &str) -> Result<()> {
    within(seconds(300), "six pods of the new release", async || {
        let pods = s.runs_pods(6).await?;
        ensure!(pods.iter().all(|pod| pod["metadata"]["annotations"]["release"] == release));
        Ok(())
    })
    .await
}

async fn is_paused(s: &Scenario, paused: bool) -> Result<()> {
    wait_until(&format!("paused to be {paused}"), async || {
        ensure!(s.get(DEPLOYMENT, NAME).await?["spec"]["paused"].as_bool().unwrap_or(false) == paused);
        Ok(())
    })
    .await
}

async fn set_ceiling(s: &Scenario, jobs: u32) -> Result<()> {
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"maxConcurrency": jobs}}})).await
}

/// Sends jobs for as long as `story` lasts, so that every pod stays busy. Then waits for all of them.
async fn with_a_backlog(s: &Scenario, broker: &RabbitMq, story: impl Future<Output = Result<()>>) -> Result<()> {
    let mut jobs = Vec::new();
    let top_up = async {
        loop {
            if broker.depth("jobs").await? < 6 {
                let more = Job::burst(6, 10.0);
                jobs.extend(more.clone());
                broker.send("jobs", &more).await?;
            }
            tokio::time::sleep(seconds(1)).await;
        }
    };
    let failed: Result<()> = tokio::select! { failed = top_up => failed, told = story => told };
    failed?;
    assert_eq!(s.completes(&jobs).await?.count(Step::Started), jobs.len(), "a job was cut short and run again");
    Ok(())
}

async fn a_rollout_of_busy_pods_stays_within_the_ceiling(s: &Scenario) -> Result<()> {
    let (broker, database, _operator) = real_pool_of_six(s).await?;
    with_a_backlog(s, &broker, async {
        runs_jobs(&database, 6).await?;
        roll_out(s).await?;
        runs_six_pods_of(s, "2").await?;
        runs_jobs(&database, 6).await
    })
    .await?;
    assert_eq!(database.peak_concurrency().await?, 6);
    assert_eq!(s.get(DEPLOYMENT, NAME).await?["spec"]["paused"], Value::Null);
    Ok(())
}

async fn draining_and_evicted_pods_take_room(s: &Scenario) -> Result<()> {
    let (broker, database, _operator) = real_pool_of_six(s).await?;
    with_a_backlog(s, &broker, async {
        runs_jobs(&database, 6).await?;
        set_ceiling(s, 2).await?;
        s.reaches_replicas(2).await?;
        set_ceiling(s, 6).await?;
        s.reaches_replicas(6).await?;
        let pods = s.runs_pods(6).await?;
        s.delete(POD, pods[0]["metadata"]["name"].as_str().unwrap_or_default()).await?;
        s.runs_pods(6).await?;
        runs_jobs(&database, 6).await
    })
    .await?;
    assert_eq!(database.peak_concurrency().await?, 6);
    Ok(())
}

async fn age_adds_pods_but_never_more_than_jobs(s: &Scenario) -> Result<()> {
    let (broker, database) = (s.broker::<RabbitMq>(&["jobs"]).await?, Postgres::open(s.bed, &s.namespace).await?);
    s.apply(&real_workers(s, &broker, "jobs", &database, 12).with_spec(json!({"replicas": 1}))).await?;
    s.runs_pods(1).await?;
    let (long, short) = (database.long_jobs(1).await?, Job::burst(3, 1.0));
    broker.send("jobs", &long).await?;
    runs_jobs(&database, 1).await?;
    broker.send("jobs", &short).await?;
    let grace = json!({"manage": {"workload": "Verify"}, "worker": {"timeout": "90s"}});
    s.apply(
        &manifests::pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"maxWait": "4s"}})).with_spec(grace),
    )
    .await?;
    let _operator = s.start_operator().await?;

    s.completes(&short).await?;
    database.end_long_jobs().await?;
    s.completes(&long).await?;
    let most = s.replica_history().into_iter().max().unwrap_or_default();
    assert!((2..=4).contains(&most), "depth asks for 1 pod and there are 4 jobs, but it ran {most}");
    assert!((2..=4).contains(&database.peak_concurrency().await?));
    Ok(())
}

async fn a_broken_image_leaves_working_pods_and_is_named(s: &Scenario) -> Result<()> {
    let operator = six_pods_of(s, &manifests::sleepers(0)).await?;

    let broken =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "worker", "command": ["no-such-program"]}]}}}});
    s.kubectl(&["patch", "deployment", NAME, "--patch", &broken.to_string()]).await?;
    s.reaches_replicas(3).await?;
    is_paused(s, false).await?;
    s.wait_for_condition("KeepingUp", false, "PodsNotStarting", "do not start").await?;
    let working = async || {
        Ok::<_, anyhow::Error>(s.get(DEPLOYMENT, NAME).await?["status"]["readyReplicas"].as_i64().unwrap_or(0))
    };
    assert_holds_for(seconds(5), "half of the old pods to work on", async || {
        let working = working().await?;
        ensure!(working >= 3, "{working} do");
        Ok(())
    })
    .await?;
    assert!(s.replica_history().iter().skip(1).all(|replicas| *replicas >= 3), "{:?}", s.replica_history());

    // Nothing that the operator leaves behind keeps a pod from starting.
    operator.stop().await?;
    s.kubectl(&["rollout", "undo", "deployment", NAME]).await?;
    s.kubectl(&["scale", "deployment", NAME, "--replicas=5"]).await?;
    s.runs_pods(5).await.map(drop)
}

async fn a_rollout_on_top_of_an_unfinished_one_ends(s: &Scenario) -> Result<()> {
    let surge = json!({"strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}});
    s.apply(&manifests::sleepers(4).with_spec(surge)).await?;
    s.rolled_out(4).await?;
    // Each rollout is stopped with two new pods, which leaves three releases at work.
    let stall = async |release: &str| {
        let template = json!({"metadata": {"annotations": {"release": release}}});
        s.patch(DEPLOYMENT, NAME, json!({"spec": {"minReadySeconds": 500, "template": template, "paused": null}}))
            .await?;
        wait_until("two new pods among six", async || {
            let pods = s.runs_pods(6).await?;
            ensure!(pods.iter().filter(|pod| pod["metadata"]["annotations"]["release"] == release).count() == 2);
            Ok(())
        })
        .await
    };
    stall("2").await?;
    s.patch(DEPLOYMENT, NAME, json!({"spec": {"paused": true, "minReadySeconds": 0}})).await?;
    wait_until("those to count as available", async || {
        ensure!(s.get(DEPLOYMENT, NAME).await?["status"]["availableReplicas"] == 6);
        Ok(())
    })
    .await?;
    stall("3").await?;

    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(50, 1.0)).await?;
    s.apply(&pool_of_six(&broker)).await?;
    let _operator = s.start_operator().await?;
    s.has_event("RolloutHeld", "").await?;
    s.patch(DEPLOYMENT, NAME, json!({"spec": {"minReadySeconds": 0}})).await?;
    runs_six_pods_of(s, "3").await?;
    is_paused(s, false).await
}

async fn lowering_concurrency_stays_within_the_ceiling(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(500, 4.0)).await?;
    let pool = pool_of_six(&broker).with_spec(json!({"worker": {"concurrency": 3, "prefetch": 3}}));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]).starting_in(3), &pool).await?;
    s.runs_pods(2).await?;
    s.patch(POOL, NAME, json!({"spec": {"worker": {"concurrency": 1, "prefetch": 1}}})).await?;
    s.runs_pods(6).await?;
    assert_eq!(s.ledger()?.peak_concurrency(), 6);
    Ok(())
}

async fn pods_evicted_during_an_outage_are_replaced(s: &Scenario) -> Result<()> {
    let grace = json!({"template": {"spec": {"terminationGracePeriodSeconds": 30}}});
    let _operator = six_pods_of(s, &slow_to_stop().with_spec(grace).starting_in(3)).await?;
    s.delete(Kind("v1", "Secret"), SECRET).await?;
    s.wait_for_condition("SourceReachable", false, "SecretNotFound", SECRET).await?;
    s.kubectl(&["delete", "pods", "--all", "--grace-period=8"]).await?;
    s.runs_pods(6).await.map(drop)
}

async fn a_ceiling_of_zero_drains_with_nothing_lost(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let jobs = Job::burst(30, 5.0);
    broker.send("jobs", &jobs).await?;
    s.apply(&s.workers(&broker, &["jobs"])).await?;
    s.apply(&pool_of_six(&broker).with_spec(json!({"scaling": {"minReplicas": 2}, "worker": {"prefetch": 2}}))).await?;
    let _operator = s.start_operator().await?;
    wait_until("a job to start", async || {
        ensure!(s.ledger()?.count(Step::Started) > 0);
        Ok(())
    })
    .await?;

    set_ceiling(s, 0).await?;
    s.reaches_replicas(0).await?;
    s.runs_pods(0).await?;
    let ledger = s.ledger()?;
    assert_eq!(ledger.count(Step::Started), ledger.count(Step::Done));
    s.reports("/observation/ready", ledger.unfinished(&jobs).len()).await
}

async fn a_held_rollout_is_resumed_when_the_pool_is_deleted(s: &Scenario) -> Result<()> {
    let _operator = six_pods_of(s, &slow_to_stop()).await?;

    roll_out(s).await?;
    is_paused(s, true).await?;
    s.delete(POOL, NAME).await?;
    is_paused(s, false).await
}
