//! Unknown is never empty: a source that cannot be read lowers nothing.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::DEPLOYMENT;
use workerpool_e2e::scenario::manifests::{self, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq, Redis, Sqs};
use workerpool_e2e::wait::{assert_holds_for, seconds};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_broken_rabbitmq_holds_the_pool),
        case!(a_broken_sqs_holds_the_pool),
        case!(a_rejected_login_holds_the_pool),
        case!(an_outage_at_start_up_holds_the_pool),
        case!(pods_added_during_an_outage_stay),
        case!(the_fallback_wakes_a_sleeping_pool),
        case!(a_missing_queue_is_named_until_it_exists, RabbitMq),
        case!(a_missing_queue_is_named_until_it_exists, Sqs),
        case!(polling_a_missing_queue_leaks_no_connections),
        case!(a_missing_secret_is_named_until_it_exists),
    ]
}

/// RabbitMQ with the queue `jobs`, behind a proxy of its own.
async fn proxied_rabbitmq(s: &Scenario) -> Result<(RabbitMq, Proxy)> {
    let proxy = Proxy::default();
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?.behind(s.bed, &proxy).await?;
    s.store_credentials(&broker).await?;
    Ok((broker, proxy))
}

fn pool_with_fallback_of_two(broker: &impl Broker) -> Value {
    pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"fallbackReplicas": 2}}))
}

/// The outage is reported, and the pool stays as it is for twice its `scaleDownDelay`.
async fn sits_out_the_outage(s: &Scenario, replicas: i32, reason: &str) -> Result<()> {
    s.wait_for_condition("SourceReachable", false, reason, "").await?;
    s.wait_for_condition("Ready", false, reason, "").await?;
    s.reports("/observation", Value::Null).await?;
    s.holds_replicas(replicas, seconds(6)).await
}

async fn recovers(s: &Scenario) -> Result<()> {
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await
}

async fn a_broken_rabbitmq_holds_the_pool(s: &Scenario) -> Result<()> {
    let (broker, proxy) = proxied_rabbitmq(s).await?;
    a_broken_broker_holds_the_pool(s, &broker, &proxy).await
}

async fn a_broken_sqs_holds_the_pool(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let broker = s.broker::<Sqs>(&["jobs"]).await?.behind(s.bed, &proxy).await?;
    a_broken_broker_holds_the_pool(s, &broker, &proxy).await
}

async fn a_broken_broker_holds_the_pool(s: &Scenario, broker: &impl Broker, proxy: &Proxy) -> Result<()> {
    broker.send("jobs", &Job::burst(20, 0.1)).await?;
    let _operator = s.run_pool(&sleepers(0), &pool_with_fallback_of_two(broker)).await?;
    s.reaches_replicas(4).await?;

    for fault in [Behaviour::Refuse, Behaviour::Hang, Behaviour::Garbage] {
        proxy.set(fault);
        sits_out_the_outage(s, 4, "Unreachable").await.with_context(|| format!("under {fault:?}"))?;
        proxy.set(Behaviour::Forward);
        recovers(s).await.with_context(|| format!("after {fault:?}"))?;
    }

    broker.send("jobs", &Job::burst(5, 0.1)).await?;
    s.reaches_replicas(5).await?;
    assert!(s.replica_history().is_sorted(), "the pool shrank");
    Ok(())
}

async fn a_rejected_login_holds_the_pool(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(20, 0.1)).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    s.reaches_replicas(4).await?;

    broker.revoke_login().await?;
    s.wait_for_condition("SourceReachable", false, "AccessDenied", "").await?;
    broker.take("jobs", 10).await?;
    sits_out_the_outage(s, 4, "AccessDenied").await?;
    let said = s.status().await?.to_string() + &std::fs::read_to_string(s.operator_log())?;
    assert!(!said.contains(&broker.server.password), "the password got out");

    broker.grant_login().await?;
    recovers(s).await?;
    s.reaches_replicas(2).await
}

async fn an_outage_at_start_up_holds_the_pool(s: &Scenario) -> Result<()> {
    let (broker, proxy) = proxied_rabbitmq(s).await?;
    proxy.set(Behaviour::Refuse);
    s.apply(&sleepers(4)).await?;
    s.apply(&pool(broker.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    sits_out_the_outage(s, 4, "Unreachable").await?;
    assert_eq!(s.replica_history(), [4]);

    proxy.set(Behaviour::Forward);
    recovers(s).await?;
    s.reaches_replicas(0).await
}

async fn pods_added_during_an_outage_stay(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let broker = Redis::open(s.bed, &s.namespace).await?.behind(s.bed, &proxy).await?;
    s.store_credentials(&broker).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    proxy.set(Behaviour::Refuse);
    s.wait_for_condition("SourceReachable", false, "Unreachable", "").await?;

    s.patch(DEPLOYMENT, manifests::NAME, json!({"spec": {"replicas": 3}})).await?;
    s.reaches_replicas(3).await?;
    sits_out_the_outage(s, 3, "Unreachable").await?;
    assert_eq!(s.replica_history(), [0, 3]);
    Ok(())
}

async fn the_fallback_wakes_a_sleeping_pool(s: &Scenario) -> Result<()> {
    let (broker, proxy) = proxied_rabbitmq(s).await?;
    let _operator = s.run_pool(&sleepers(0), &pool_with_fallback_of_two(&broker)).await?;
    s.holds_replicas(0, seconds(2)).await?;

    proxy.set(Behaviour::Refuse);
    s.reaches_replicas(2).await?;
    sits_out_the_outage(s, 2, "Unreachable").await?;

    proxy.set(Behaviour::Forward);
    recovers(s).await?;
    s.reaches_replicas(0).await
}

async fn a_missing_queue_is_named_until_it_exists<B: Broker>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&[]).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["latecomer"]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", false, "QueueNotFound", "latecomer").await?;
    s.wait_for_condition("Ready", false, "QueueNotFound", "latecomer").await?;
    assert!(broker.depth("latecomer").await.is_err(), "the operator created the application's queue");

    broker.declare("latecomer").await?;
    broker.send("latecomer", &Job::burst(5, 0.1)).await?;
    recovers(s).await?;
    s.reaches_replicas(1).await
}

async fn polling_a_missing_queue_leaks_no_connections(s: &Scenario) -> Result<()> {
    let (broker, proxy) = proxied_rabbitmq(s).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["latecomer"])).with_spec(json!({"scaling": {"pollInterval": "100ms"}}))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", false, "QueueNotFound", "latecomer").await?;

    // One for AMQP, and one each for the fast and the slow loop's calls to the management API.
    assert_holds_for(seconds(15), "no more than three connections", async || {
        ensure!(proxy.open_connections() <= 3, "{} are open", proxy.open_connections());
        Ok(())
    })
    .await?;

    broker.declare("latecomer").await?;
    broker.send("latecomer", &Job::burst(5, 0.1)).await?;
    s.reaches_replicas(1).await
}

async fn a_missing_secret_is_named_until_it_exists(s: &Scenario) -> Result<()> {
    let broker = RabbitMq::open(s.bed, &s.namespace).await?;
    broker.declare("jobs").await?;
    broker.send("jobs", &Job::burst(5, 0.1)).await?;
    let secret = json!({"rabbitmq": {"urlFrom": {"secretKeyRef": {"name": "latecomer"}}}});
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"]).with(secret))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", false, "SecretNotFound", "latecomer").await?;
    s.wait_for_condition("Ready", false, "SecretNotFound", "latecomer").await?;

    s.apply(&manifests::secret("latecomer", broker.credentials())).await?;
    recovers(s).await?;
    s.reaches_replicas(1).await
}
