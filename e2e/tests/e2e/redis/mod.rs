//! Plain lists in Redis.

mod access;
mod cost;
mod dead_letters;
mod replication;
mod unseen_queues;
mod urls;

use anyhow::{Result, ensure};
use serde_json::json;
use workerpool::broker::ErrorKind;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::{With, pool};
use workerpool_e2e::servers::{Broker, Redis};

pub use self::access::least_acl;
use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    let own = vec![
        case!(workers_go_from_zero_to_many_and_back),
        case!(a_job_that_redis_cannot_see_still_finishes),
        case!(a_mistyped_list_is_pointed_out),
        case!(a_key_of_another_type_harms_only_its_own_pool),
        case!(fields_of_the_other_layout_are_refused),
    ];
    [
        own,
        access::cases(),
        cost::cases(),
        dead_letters::cases(),
        replication::cases(),
        unseen_queues::cases(),
        urls::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

async fn workers_go_from_zero_to_many_and_back(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    let pool = pool(redis.source(&["jobs"])).with_spec(json!({
        "scaling": {"maxConcurrency": 6, "pollInterval": null},
        "worker": {"concurrency": 2, "framework": "Generic"},
    }));
    let _operator = s.run_pool(&s.workers(&redis, &["jobs"]), &pool).await?;

    let jobs = Job::burst(40, 2.0);
    redis.send("jobs", &jobs).await?;
    let ledger = s.completes(&jobs).await?;
    assert!(ledger.pods().len() > 1 && ledger.peak_concurrency() <= 6);
    s.reaches_replicas(0).await?;
    s.runs_pods(0).await?;
    assert_eq!(s.replica_history()[..2], [0, 3]);
    assert_eq!(s.ledger()?.count(Step::Started), jobs.len(), "a job ran twice");
    assert_eq!(redis.call::<u64>(&["DBSIZE"]).await?, 0, "the workers left keys behind");
    Ok(())
}

async fn a_job_that_redis_cannot_see_still_finishes(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    let source = redis.source(&["jobs"]).with(json!({"redis": {"processingSuffix": null}}));
    let _operator = s.run_pool(&s.workers(&redis, &["jobs"]), &pool(source)).await?;

    let jobs = Job::burst(1, 12.0);
    redis.send("jobs", &jobs).await?;
    s.completes(&jobs).await?;
    assert_eq!(s.replica_history(), [0, 1]);
    assert!(s.status().await?["observation"]["inFlight"].is_null(), "what cannot be seen is not 0");
    s.reaches_replicas(0).await
}

async fn a_mistyped_list_is_pointed_out(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.send("[a]orders", &Job::burst(2, 0.0)).await?;
    let source = redis.source(&["odrers"]).with(json!({"redis": {"keyPrefix": "[a]"}}));
    let reader = Reader::open(s, source).await?;
    let suggests = |seen: &workerpool::broker::Observation| {
        seen.notice.as_ref().is_some_and(|notice| notice.message.contains(r#"did you mean "orders"?"#))
    };
    assert_eq!(reader.sees("a suggestion", suggests).await?.reading.ready, 0);

    redis.send("[a]odrers", &Job::burst(1, 0.0)).await?;
    assert_eq!(reader.counts(1, 0).await?.notice, None);
    redis.run_command(&["DEL", "[a]odrers"]).await?;
    assert_eq!(reader.counts(0, 0).await?.notice, None);
    Ok(())
}

async fn a_key_of_another_type_harms_only_its_own_pool(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.run_command(&["SET", "text", "x"]).await?;
    redis.send("jobs", &Job::burst(3, 0.0)).await?;
    let bad = Reader::open(s, redis.source(&["text", "jobs"])).await?;
    let good = Reader::open(s, redis.source(&["jobs"])).await?;

    let (partial, whole) = tokio::try_join!(bad.broker.observe(), good.read())?;
    assert_eq!((partial.reading.ready, whole.reading.ready), (3, 3));
    bad.fails(ErrorKind::InvalidSource, r#""text": the key holds another type"#).await.map(drop)
}

async fn fields_of_the_other_layout_are_refused(s: &Scenario) -> Result<()> {
    let celery = json!({"framework": "Celery", "concurrency": 1});
    for (fields, worker, accepted) in [
        (json!({"separator": ":"}), json!({}), false),
        (json!({"separator": ":"}), celery.clone(), true),
        (json!({"visibilityTimeout": "2h", "layout": "Celery"}), json!({}), true),
        (json!({"prioritySteps": [0], "layout": "List"}), celery.clone(), false),
        (json!({"processingSuffix": ":busy"}), celery, false),
    ] {
        let source = json!({"redis": json!({"url": "redis://redis", "queues": ["jobs"]}).with(fields.clone())});
        match s.dry_run(&pool(source).with_spec(json!({"worker": worker}))).await {
            Ok(_) => ensure!(accepted, "{fields} was accepted"),
            Err(error) => ensure!(!accepted && error.to_string().contains("need layout Celery"), "{fields}: {error}"),
        }
    }
    Ok(())
}
