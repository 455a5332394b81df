//! The binary of `examples/worker`, which users copy, on real Postgres and brokers.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::output;
use workerpool_e2e::job::{Harm, Job, SCHEMA_VERSION};
use workerpool_e2e::scenario::manifests::{With, pool};
use workerpool_e2e::servers::{Broker, Payments, Postgres, RabbitMq, Redis, Sqs};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

const PROGRAM: &str = "example-worker";

pub fn cases() -> Vec<Case> {
    vec![
        case!(it_refuses_to_start_without_a_database),
        case!(it_applies_each_job_once_and_has_no_test_hooks, RabbitMq),
        case!(it_applies_each_job_once_and_has_no_test_hooks, Sqs),
    ]
}

async fn it_refuses_to_start_without_a_database(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&["jobs"]).await?;
    redis.send("jobs", &Job::burst(1, 0.0)).await?;
    for database_url in [None, Some(""), Some("not a URL")] {
        let mut command = s.bed.command(PROGRAM);
        command.envs([("BROKER", "redis"), ("QUEUES", "jobs"), ("REDIS_URL", &redis.url())]);
        command.envs(database_url.map(|url| ("DATABASE_URL", url)));
        let error = output(&mut command).await.err().context("it exited with success")?;
        assert!(error.to_string().contains("DATABASE_URL"), "{database_url:?}: {error}");
    }
    assert_eq!(redis.depth("jobs").await?, 1);
    Ok(())
}

async fn it_applies_each_job_once_and_has_no_test_hooks<B: Broker>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    let (database, payments) = (Postgres::open(s.bed, &s.namespace).await?, Payments::start(s.bed).await?);
    let mut workers = payments.behind(database.behind(s.workers(&broker, &["jobs"])));
    workers["spec"]["template"]["spec"]["containers"][0]["command"] = json!([PROGRAM]);
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({
        "scaling": {"minReplicas": 1, "maxConcurrency": 1},
        "worker": {"prefetch": 1},
        "deadLetter": {"maxAttempts": 3},
    }));
    let _operator = s.run_pool(&workers, &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.rolled_out(1).await?;

    // The test bed's worker would exit, fail and sleep on these.
    let jobs = [Job { harm: Harm::Crashes, ..Job::poison() }, Job::poison(), Job::new(86_400.0)];
    let invalid =
        [Job { schema_version: SCHEMA_VERSION + 1, ..Job::new(0.0) }, Job { entity: "\0".into(), ..Job::new(0.0) }];
    broker.send("jobs", &[&jobs[..], &jobs, &invalid].concat()).await?;
    wait_until("two dead letters and an empty queue", async || {
        ensure!((broker.depth("jobs-dlq").await?, broker.depth("jobs").await?) == (2, 0));
        Ok(())
    })
    .await?;
    for job in &jobs {
        let row = database.client.query_one("SELECT state::text FROM orders WHERE id = $1", &[&job.entity]).await?;
        assert_eq!(serde_json::from_str::<Value>(row.get(0))?["poison"], job.poison);
        assert_eq!(payments.account(job).calls, 1);
    }
    assert_eq!(database.client.query("SELECT FROM inbox", &[]).await?.len(), jobs.len());
    assert_eq!(s.runs_pods(1).await?[0]["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(s.ledger()?.entries.is_empty(), "it wrote to LEDGER");
    Ok(())
}
