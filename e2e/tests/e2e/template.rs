//! The pod template: what the operator writes to it, and how seldom.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{NAME, With, deployment, pool, sleepers};
use workerpool_e2e::scenario::{DEPLOYMENT, EVENT, POD, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, stays, wait_until};

use crate::harness::{Case, case};

const PREFETCH: &str = "WORKERPOOL_PREFETCH";

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_job_outlives_the_scale_in_of_its_pod),
        case!(each_real_change_is_one_rollout_and_a_restart_is_none),
        case!(a_rollout_waits_for_the_end_of_an_outage),
        case!(drift_in_the_template_is_corrected_with_an_event),
        case!(variables_go_when_the_pool_no_longer_asks_for_them),
        case!(a_flag_and_a_value_from_are_reported_and_left),
        case!(a_steady_pool_writes_nothing),
        case!(under_verify_differences_are_reported_and_nothing_is_written),
    ]
}

fn prefetching_pool(broker: &RabbitMq) -> Value {
    pool(broker.source(&["jobs"])).with_spec(json!({"worker": {"timeout": "1m", "prefetch": 2}}))
}

async fn a_job_outlives_the_scale_in_of_its_pod(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let hasty = json!({"template": {"spec": {"terminationGracePeriodSeconds": 2}}});
    let pool =
        pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"minReplicas": 4}, "worker": {"timeout": "1m"}}));
    let _operator = s.run_pool(&s.workers(&broker, &["jobs"]).with_spec(hasty), &pool).await?;
    s.rolled_out(4).await?;
    let jobs = [Job::new(40.0)];
    broker.send("jobs", &jobs).await?;
    let started = async || Ok(s.ledger()?.with_step(Step::Started).next().context("not yet")?.pod.clone());
    let busy = wait_until("the job to start", started).await?;

    // As if it were the newest, which Kubernetes stops first.
    let first_to_go = json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-100"}}});
    s.patch(POD, &busy, first_to_go).await?;
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"minReplicas": 0}}})).await?;
    wait_until("the busy pod to be told to stop", async || {
        ensure!(!s.get(POD, &busy).await?["metadata"]["deletionTimestamp"].is_null());
        Ok(())
    })
    .await?;
    assert_eq!(s.ledger()?.count(Step::Done), 0);

    assert_eq!(s.completes(&jobs).await?.deliveries_of(&jobs[0]), 1);
    s.reaches_replicas(0).await
}

async fn each_real_change_is_one_rollout_and_a_restart_is_none(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let operator = s.run_pool(&sleepers(0), &prefetching_pool(&broker)).await?;
    s.holds_revision(2).await?;

    s.patch(POOL, NAME, json!({"spec": {"worker": {"timeout": "2m", "prefetch": 3}}})).await?;
    s.has_setting(PREFETCH, "Injected", "3").await?;
    s.has_setting("terminationGracePeriodSeconds", "Enforced", "132").await?;
    s.holds_revision(3).await?;

    s.patch(POOL, NAME, json!({"spec": {"scaling": {"maxWait": "2h", "minReplicas": 1}}})).await?;
    s.reaches_replicas(1).await?;
    operator.stop().await?;
    let operator = s.start_operator().await?;
    s.exports(&operator, "workerpool_source_reachable", 1.0).await?;
    s.holds_revision(3).await
}

async fn a_rollout_waits_for_the_end_of_an_outage(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?.behind(s.bed, &proxy).await?;
    s.store_credentials(&broker).await?;
    let operator = s.run_pool(&sleepers(0), &prefetching_pool(&broker)).await?;

    proxy.set(Behaviour::Refuse);
    s.wait_for_condition("SourceReachable", false, "Unreachable", "").await?;
    s.patch(POOL, NAME, json!({"spec": {"worker": {"prefetch": 3}}})).await?;
    s.has_setting(PREFETCH, "Differs", "once the source can be read").await?;
    s.holds_revision(2).await?;
    operator.stop().await?;
    let operator = s.start_operator().await?;
    s.exports(&operator, "workerpool_source_reachable", 0.0).await?;
    s.holds_revision(2).await?;

    proxy.set(Behaviour::Forward);
    s.has_setting(PREFETCH, "Injected", "3").await?;
    s.holds_revision(3).await
}

async fn drift_in_the_template_is_corrected_with_an_event(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let _operator = s.run_pool(&sleepers(0), &prefetching_pool(&broker)).await?;
    s.kubectl(&["set", "env", "deployment", NAME, "WORKERPOOL_PREFETCH=50", "THEIRS=kept"]).await?;
    s.has_event("WorkloadConfigured", "WORKERPOOL_PREFETCH is 50, and should be 2").await?;
    let env = s.worker_env().await?;
    assert_eq!((&env[PREFETCH], &env["THEIRS"]), (&json!("2"), &json!("kept")));
    Ok(())
}

async fn variables_go_when_the_pool_no_longer_asks_for_them(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let workload = sleepers(0).with_env(PREFETCH, "50").with_env("WORKERPOOL_CONCURRENCY", "1");
    let _operator = s.run_pool(&workload, &prefetching_pool(&broker)).await?;
    assert_eq!(s.worker_env().await?["WORKERPOOL_TIMEOUT_SECONDS"], "60");

    s.patch(POOL, NAME, json!({"spec": {"worker": {"envNames": {"prefetch": "APP_PREFETCH"}}}})).await?;
    s.has_event("WorkloadConfigured", "WORKERPOOL_PREFETCH is no longer needed").await?;
    // The one that was right from the start has always been the user's.
    assert_eq!(s.worker_env().await?, json!({"APP_PREFETCH": "2", "WORKERPOOL_CONCURRENCY": "1"}));
    s.holds_revision(3).await
}

async fn a_flag_and_a_value_from_are_reported_and_left(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let indirect = json!({"name": PREFETCH, "valueFrom": {"configMapKeyRef": {"name": "tuning", "key": "prefetch"}}});
    let workload = deployment(0, json!({"command": ["worker", "--concurrency=8"], "env": [indirect]}));
    let _operator = s.run_pool(&workload, &prefetching_pool(&broker)).await?;
    s.wait_for_condition("SettingsEnforced", false, "NotInEffect", "valueFrom").await?;
    s.wait_for_condition("SettingsEnforced", false, "NotInEffect", "--concurrency 8").await?;
    s.has_setting("WORKERPOOL_TIMEOUT_SECONDS", "Injected", "60").await?;
    let env = s.get(DEPLOYMENT, NAME).await?["spec"]["template"]["spec"]["containers"][0]["env"].take();
    assert!(env.as_array().is_some_and(|env| env.contains(&indirect)), "{env}");
    s.holds_revision(2).await
}

async fn a_steady_pool_writes_nothing(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let _operator = s.run_pool(&sleepers(0), &prefetching_pool(&broker)).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.reports("/observation/deadLetters", 0).await?;

    // From here on, a write to RabbitMQ would be refused, and that would show in the status.
    let user = json!({"password": broker.server.password, "tags": "monitoring"});
    broker.server.put(&["users", &broker.user], user).await?;
    let versions = async || {
        let mut objects = vec![s.get(DEPLOYMENT, NAME).await?, s.get(POOL, NAME).await?];
        objects.extend(s.list(EVENT).await?);
        Ok(objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>())
    };
    wait_until("five passes without a write", async || stays(seconds(10), "the objects", versions).await).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await
}

async fn under_verify_differences_are_reported_and_nothing_is_written(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let verify = json!({"manage": {"broker": "Verify", "workload": "Verify"}, "worker": {"timeout": "1h"}});
    let _operator = s.run_pool(&sleepers(0), &prefetching_pool(&broker).with_spec(verify)).await?;
    s.has_setting("consumer timeout of jobs", "Unsupported", "once a worker connects").await?;
    s.has_setting(PREFETCH, "Differs", "is not set, and should be 2").await?;
    s.wait_for_condition("SettingsEnforced", false, "NotInEffect", "is 30, and should be 3960").await?;
    s.wait_for_condition("DeadLetterReady", false, "NotInEffect", "").await?;
    broker.send("jobs", &Job::burst(10, 0.1)).await?;
    s.reaches_replicas(2).await?;
    s.holds_revision(1).await?;
    assert_eq!(broker.server.get(&["policies", &broker.vhost]).await?, json!([]));
    assert!(broker.depth("jobs-dlq").await.is_err());

    broker.set_policy("terraform", "^jobs$", 0, json!({"consumer-timeout": 3 * 3_600_000})).await?;
    s.has_setting("consumer timeout of jobs", "Verified", "3h").await
}
