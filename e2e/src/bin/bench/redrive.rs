//! How fast `kubectl workerpool dlq redrive` sends dead letters back, on each broker.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::{Broker, Kafka, RabbitMq, Redis, Sqs};
use workerpool_e2e::{Bed, Scenario};

use crate::comparison::header;

const MESSAGES: usize = 10_000;

pub async fn measure(bed: &'static Bed) -> Result<()> {
    header(&["Broker", "Seconds", "Messages a second"]);
    time::<Redis>(bed).await?;
    time::<Sqs>(bed).await?;
    time::<RabbitMq>(bed).await?;
    time::<Kafka>(bed).await
}

async fn time<B: Broker>(bed: &'static Bed) -> Result<()> {
    let s = Scenario::create(bed.cluster().await?, &format!("redrive-{}", B::NAME)).await?;
    let broker = s.broker::<B>(&["jobs"]).await?;
    let pool = pool(broker.source(&["jobs"])).with_spec(json!({"scaling": {"maxConcurrency": 0}}));
    let operator = s.run_pool(&sleepers(0), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect|UpToTheWorker", "").await?;
    drop(operator);
    broker.send("jobs-dlq", &Job::burst(MESSAGES, 1.0)).await?;

    let start = Instant::now();
    let outcome = s.dlq(&["redrive"]).await?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(outcome["redriven"] == MESSAGES && broker.depth("jobs").await? == MESSAGES as u64, "{outcome}");
    println!("| {} | {seconds:.1} | {:.0} |", B::NAME, MESSAGES as f64 / seconds);
    Ok(())
}
