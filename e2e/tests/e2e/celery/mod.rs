//! Real Celery workers: scaling, and the settings that the operator hands them.

mod dead_letters;
mod layout;

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::celery::{Celery, Transport};
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::ledger::Ledger;
use workerpool_e2e::scenario::manifests::{NAME, With};
use workerpool_e2e::scenario::{DEPLOYMENT, POOL};
use workerpool_e2e::servers::{RabbitMq, Redis, Sqs};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    let own = vec![
        case!(workers_go_from_zero_to_many_and_back, Redis),
        case!(workers_go_from_zero_to_many_and_back, RabbitMq),
        case!(workers_go_from_zero_to_many_and_back, Sqs).slow(),
        case!(a_task_that_was_acknowledged_early_keeps_its_pod),
        case!(a_worker_hoards_until_its_pool_limits_it),
        case!(the_task_of_a_killed_worker_wakes_another),
        case!(tasks_that_are_not_due_keep_exactly_one_pod),
        case!(the_variables_take_effect_unless_a_flag_overrides_them),
    ];
    [own, layout::cases(), dead_letters::cases()].into_iter().flatten().collect()
}

async fn ledger_shows(s: &Scenario, step: Step, count: usize) -> Result<Ledger> {
    wait_until(&format!("{count} times {step:?}"), async || {
        let ledger = s.ledger()?;
        ensure!(ledger.count(step) >= count, "there are {}", ledger.count(step));
        Ok(ledger)
    })
    .await
}

async fn workers_go_from_zero_to_many_and_back<B: Transport>(s: &Scenario) -> Result<()> {
    let celery = Celery::<B>::open(s, json!({})).await?;
    let pool = celery.pool().with_spec(json!({"scaling": {"maxConcurrency": 4}, "worker": {"concurrency": 2}}));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;

    let jobs = Job::burst(16, 4.0);
    celery.send(&jobs, json!({})).await?;
    s.completes(&jobs).await?;
    s.reaches_replicas(0).await?;
    s.runs_pods(0).await?;
    let ledger = s.ledger()?;
    assert_eq!(ledger.count(Step::Started), jobs.len(), "a task was killed, or ran twice");
    assert_eq!(s.replica_history().iter().max(), Some(&2));
    assert!(ledger.peak_concurrency() <= 4, "{} tasks ran at once", ledger.peak_concurrency());
    Ok(())
}

async fn a_task_that_was_acknowledged_early_keeps_its_pod(s: &Scenario) -> Result<()> {
    let celery = Celery::<Redis>::open(s, json!({})).await?;
    // The task outlasts idleAfter, and Kubernetes' default grace period too.
    let pool = celery.pool().with_spec(json!({"worker": {"timeout": "45s"}}));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;

    let jobs = Job::burst(1, 35.0);
    celery.send(&jobs, json!({})).await?;
    ledger_shows(s, Step::Started, 1).await?;
    s.reports("/observation/ready", 0).await?;
    s.reports("/observation/inFlight", 0).await?;
    assert_eq!(celery.broker.call::<u64>(&["EXISTS", "jobs", "unacked"]).await?, 0, "Redis can see the task");
    s.completes(&jobs).await?;
    assert_eq!(s.replica_history(), [0, 1]);
    s.reaches_replicas(0).await
}

/// The most tasks that workers held at once, waiting or running, of those in `jobs`.
fn most_held(ledger: &Ledger, jobs: &[Job]) -> i32 {
    let ours = ledger.entries.iter().filter(|entry| jobs.iter().any(|job| job.id == entry.job.id));
    let held = ours.scan(0, |held, entry| {
        *held += i32::from(entry.step == Step::Delivered) - i32::from(entry.step == Step::Done);
        Some(*held)
    });
    held.max().unwrap_or(0)
}

async fn a_worker_hoards_until_its_pool_limits_it(s: &Scenario) -> Result<()> {
    // Celery would take the machine's count of CPUs. This is a machine with four.
    let celery = Celery::<Redis>::open(s, json!({"worker_concurrency": 4})).await?;
    let first = Job::burst(20, 25.0);
    celery.send(&first, json!({})).await?;
    s.apply(&celery.workers(1)).await?;
    assert_eq!(most_held(&ledger_shows(s, Step::Delivered, 20).await?, &first), 20);

    // A pool that may not change the workers counts the hoard, and says so.
    let pool = celery.pool().with_spec(json!({
        "scaling": {"maxConcurrency": 2, "minReplicas": 1},
        "worker": {"concurrency": 2, "prefetch": 4, "timeout": "40s"},
        "manage": {"workload": "Verify"},
    }));
    s.apply(&pool).await?;
    let _operator = s.start_operator().await?;
    s.reports("/observation/inFlight", 16).await?;
    s.reports("/observation/ready", 0).await?;
    s.wait_for_condition("SettingsEnforced", false, "NotInEffect", "hoard").await?;

    // The hoard has made its point, and would take minutes.
    s.patch(POOL, NAME, json!({"spec": {"mode": "Paused"}})).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    s.patch(DEPLOYMENT, NAME, json!({"spec": {"replicas": 0}})).await?;
    s.runs_pods(0).await?;
    celery.broker.run_command(&["DEL", "jobs"]).await?;
    s.patch(POOL, NAME, json!({"spec": {"mode": "Active", "manage": null}})).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
    wait_until("only workers with the pool's settings", async || {
        ensure!(s.runs_pods(1).await?[0]["spec"].to_string().contains("CELERY_WORKER_PREFETCH_MULTIPLIER"));
        Ok(())
    })
    .await?;

    let second = Job::burst(20, 1.0);
    celery.send(&second, json!({})).await?;
    assert_eq!(most_held(&s.completes(&second).await?, &second), 4);
    Ok(())
}

async fn the_task_of_a_killed_worker_wakes_another(s: &Scenario) -> Result<()> {
    let options = json!({"visibility_timeout": 30, "unacked_restore_interval": 2, "unacked_restore_throttle": 1});
    let celery = Celery::<Redis>::open(s, json!({"task_acks_late": true, "broker_transport_options": options})).await?;
    let jobs = Job::burst(1, 4.0);
    celery.send(&jobs, json!({})).await?;
    let doomed = celery.start_worker()?;
    ledger_shows(s, Step::Started, 1).await?;
    drop(doomed);

    let pool = celery.pool().with_spec(json!({
        "source": {"redis": {"visibilityTimeout": "30s"}},
        "worker": {"ackMode": "Late", "timeout": "8s"},
    }));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;
    s.wait_for_condition("KeepingUp", false, "StrandedTasks", "until Celery restores them").await?;
    assert_eq!(s.completes(&jobs).await?.deliveries_of(&jobs[0]), 2);
    s.reaches_replicas(0).await?;
    assert_eq!(s.replica_history(), [0, 1, 0]);
    Ok(())
}

async fn tasks_that_are_not_due_keep_exactly_one_pod(s: &Scenario) -> Result<()> {
    let celery = Celery::<Redis>::open(s, json!({"task_acks_late": true})).await?;
    let pool = celery.pool().with_spec(json!({"worker": {"ackMode": "Late"}}));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;

    // They wait in the list at first, and then with the worker, whatever its prefetch.
    celery.send(&Job::burst(30, 0.0), json!({"countdown": 1800})).await?;
    ledger_shows(s, Step::Delivered, 30).await?;
    s.reports("/observation/delayed", 30).await?;
    s.holds_replicas(1, seconds(10)).await?;

    let soon = Job::burst(3, 0.0);
    celery.send(&soon, json!({"countdown": 10})).await?;
    let ledger = s.completes(&soon).await?;
    assert_eq!((ledger.count(Step::Delivered), ledger.count(Step::Started)), (33, 3));
    assert!(ledger.waits()[0] >= 10.0, "a task started early");
    assert_eq!(s.replica_history(), [0, 1]);
    Ok(())
}

async fn the_variables_take_effect_unless_a_flag_overrides_them(s: &Scenario) -> Result<()> {
    let settings = json!({"worker_concurrency": 7, "worker_prefetch_multiplier": 7, "task_time_limit": 7});
    let celery = Celery::<Redis>::open(s, settings).await?;
    let a_worker_says = async |limits: &str| {
        wait_until(limits, async || {
            let mut logs = fs::read_dir(&s.dir)?.flatten().flat_map(|log| fs::read_to_string(log.path()));
            ensure!(logs.any(|log| log.contains(&format!("in effect: {limits}"))));
            Ok(())
        })
        .await
    };
    let pool = celery.pool().with_spec(json!({
        "scaling": {"minReplicas": 1},
        "worker": {"concurrency": 2, "prefetch": 8, "timeout": "45s"},
    }));
    let _operator = s.run_pool(&celery.workers(0), &pool).await?;
    a_worker_says("concurrency=2 multiplier=3 limit=45").await?;

    let flags = ["-c1", "--prefetch-multiplier", "9", "--time-limit=60"];
    let patch = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": flags}]);
    s.kubectl(&["patch", "deployment", NAME, "--type=json", "--patch", &patch.to_string()]).await?;
    a_worker_says("concurrency=1 multiplier=9 limit=60").await?;
    for flag in ["-c 1", "--prefetch-multiplier 9", "--time-limit 60"] {
        s.wait_for_condition("SettingsEnforced", false, "NotInEffect", flag).await?;
    }
    Ok(())
}
