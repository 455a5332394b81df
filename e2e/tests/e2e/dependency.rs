//! When more pods do not help: the dependency is saturated, or down.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::scenario::{POOL, condition};
use workerpool_e2e::servers::prometheus::Scripted;
use workerpool_e2e::servers::{Broker, Postgres, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until, within};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(saturation_is_named_with_its_level),
        case!(the_breaker_opens_and_closes_by_itself),
        case!(the_breaker_saves_nine_dead_letters_in_ten).slow(),
        case!(signals_spare_busy_pods_and_open_the_breaker),
        case!(the_breaker_leaves_an_expiring_queue_its_consumer),
        case!(pending_pods_are_named_and_change_no_count),
    ]
}

const WORKING: &str = "PERFORM pg_sleep(seconds)";
const DOWN: &str = "RAISE 'the database is down'";

async fn saturation_is_named_with_its_level(s: &Scenario) -> Result<()> {
    let (broker, database) = (s.broker::<RabbitMq>(&["jobs"]).await?, Postgres::open(s.bed, &s.namespace).await?);
    // Ten counters, and each job queues at the next one.
    database.client.batch_execute("CREATE SEQUENCE tickets").await?;
    database.define_work(&format!("PERFORM pg_advisory_xact_lock(nextval('tickets') % 10); {WORKING}")).await?;
    s.apply(&database.behind(s.workers(&broker, &["jobs"]))).await?;
    let scaling = json!({"maxWait": "30s", "maxConcurrency": 100, "messagesPerReplica": null});
    let worker = json!({"timeout": "2m", "typicalDuration": "2s", "concurrency": 20, "prefetch": 20});
    s.apply(&manifests::pool(broker.source(&["jobs"])).with_spec(json!({"scaling": scaling, "worker": worker})))
        .await?;
    broker.send("jobs", &Job::burst(1500, 2.0)).await?;
    let _operator = s.start_operator().await?;

    s.wait_for_condition("KeepingUp", false, "DependencySaturated", "stopped rising").await?;
    let pool = s.get(POOL, NAME).await?;
    let message = condition(&pool, "KeepingUp").and_then(|found| found["message"].as_str()).unwrap_or_default();
    let level: u32 = message.split(' ').find_map(|word| word.parse().ok()).context("no level")?;
    assert!((8..=15).contains(&level), "{message}");
    Ok(())
}

/// Ten jobs at once on the queue, pool and Deployment of this name.
async fn busy_pool(s: &Scenario, broker: &RabbitMq, database: &Postgres, name: &str, spec: Value) -> Result<()> {
    s.apply(&database.behind(s.workers(broker, &[name])).apart_as(name)).await?;
    let worker = json!({"concurrency": 2, "prefetch": 2});
    let sizes = json!({"scaleTargetRef": {"name": name}, "worker": worker, "deadLetter": {"maxAttempts": 5}});
    s.apply(&manifests::pool(broker.source(&[name])).named(name).with_spec(sizes).with_spec(spec)).await?;
    broker.send(name, &Job::burst(1500, 1.0)).await?;
    s.reaches_replicas_of(name, 5).await
}

async fn finishes_jobs(database: &Postgres) -> Result<()> {
    let before = database.finished().await?;
    wait_until("jobs to finish", async || {
        ensure!(database.finished().await? > before + 20);
        Ok(())
    })
    .await
}

async fn the_breaker_opens_and_closes_by_itself(s: &Scenario) -> Result<()> {
    let (broker, database) = (s.broker::<RabbitMq>(&[NAME]).await?, Postgres::open(s.bed, &s.namespace).await?);
    let operator = s.start_operator().await?;
    busy_pool(s, &broker, &database, NAME, json!({"scaling": {"maxWait": "40s"}})).await?;
    finishes_jobs(&database).await?;

    database.define_work(DOWN).await?;
    s.wait_for_condition("BreakerClosed", false, "JobsFailing", "nearly every job fails").await?;
    s.reaches_replicas(0).await?;
    assert_eq!(operator.metric("workerpool_breaker_open", NAME).await?, 1.0);
    s.wait_for_condition("Ready", true, "SetUp", "").await?;

    operator.stop().await?;
    let _operator = s.start_operator().await?;
    s.reaches_replicas(1).await?;
    database.define_work(WORKING).await?;
    s.wait_for_condition("BreakerClosed", true, "Closed", "").await?;
    s.reaches_replicas(5).await
}

async fn the_breaker_saves_nine_dead_letters_in_ten(s: &Scenario) -> Result<()> {
    const UNGUARDED: &str = "unguarded";
    let (broker, database) =
        (s.broker::<RabbitMq>(&[NAME, UNGUARDED]).await?, Postgres::open(s.bed, &s.namespace).await?);
    let _operator = s.start_operator().await?;
    busy_pool(s, &broker, &database, NAME, json!({})).await?;
    busy_pool(s, &broker, &database, UNGUARDED, json!({"circuitBreaker": {"enabled": false}})).await?;
    finishes_jobs(&database).await?;

    database.define_work(DOWN).await?;
    tokio::time::sleep(seconds(240)).await;
    database.define_work(WORKING).await?;
    within(seconds(300), "the pool to recover", async || s.reaches_replicas(5).await).await?;
    let with = broker.depth(&format!("{NAME}-dlq")).await?;
    let without = broker.depth(&format!("{UNGUARDED}-dlq")).await?;
    println!("dead letters after four minutes: {with} with the breaker, {without} without");
    assert!(without >= 100 && with * 10 <= without, "{with} with the breaker, {without} without");
    Ok(())
}

async fn the_breaker_leaves_an_expiring_queue_its_consumer(s: &Scenario) -> Result<()> {
    let (broker, prometheus) = (s.broker::<RabbitMq>(&[]).await?, Scripted::start(s.bed, &s.dir).await?);
    broker.declare_with("jobs", json!({"x-expires": 3_600_000})).await?;
    broker.send("jobs", &Job::burst(20, 1.0)).await?;
    let _operator = s.run_pool(&manifests::sleepers(0), &manifests::pool(broker.source(&["jobs"]))).await?;
    s.reaches_replicas(4).await?;
    let down = json!({"url": prometheus.server.url(), "dependencyUp": "vector(0)"});
    s.patch(POOL, NAME, json!({"spec": {"signals": down}})).await?;
    s.reaches_replicas(1).await?;
    s.holds_replicas(1, seconds(3)).await
}

async fn pending_pods_are_named_and_change_no_count(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(20, 1.0)).await?;
    s.apply(&manifests::sleepers(0).with_spec(json!({"template": {"spec": {"schedulerName": "nobody"}}}))).await?;
    s.apply(&manifests::pool(broker.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("KeepingUp", false, "PodsNotStarting", "4 of the pods do not start (Pending)").await?;
    broker.send("jobs", &Job::burst(10, 1.0)).await?;
    s.reaches_replicas(6).await?;
    assert!(s.replica_history().is_sorted(), "{:?}", s.replica_history());
    Ok(())
}

async fn signals_spare_busy_pods_and_open_the_breaker(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&manifests::pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"minReplicas": 5}}))).await?;
    let _operator = s.start_operator().await?;
    let mut names: Vec<_> = s.runs_pods(5).await?.iter().map(|pod| pod["metadata"]["name"].clone()).collect();

    let series = |pod: &Value, busy: u8| format!(r#"label_replace(vector({busy}), "pod", {pod}, "", "")"#);
    for (replicas, busy) in [(3, 3), (1, 1)] {
        let query: Vec<_> = names.iter().enumerate().map(|(index, pod)| series(pod, (index < busy).into())).collect();
        let signals =
            json!({"url": prometheus.server.url(), "busyPods": query.join(" or "), "dependencyUp": "vector(1)"});
        s.patch(POOL, NAME, json!({"spec": {"signals": signals, "scaling": {"minReplicas": replicas}}})).await?;
        names.truncate(busy);
        assert_eq!(
            s.runs_pods(replicas).await?.iter().map(|pod| &pod["metadata"]["name"]).collect::<Vec<_>>(),
            Vec::from_iter(&names)
        );
    }

    s.patch(POOL, NAME, json!({"spec": {"signals": {"dependencyUp": "vector(0)"}}})).await?;
    s.wait_for_condition("BreakerClosed", false, "DependencyDown", "signals.dependencyUp").await?;
    s.reaches_replicas(0).await?;
    s.patch(POOL, NAME, json!({"spec": {"signals": {"dependencyUp": "no_such_metric"}}})).await?;
    s.wait_for_condition("BreakerClosed", true, "SignalsUnreadable", "no series").await?;
    s.reaches_replicas(1).await
}
