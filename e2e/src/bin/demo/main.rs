//! One pool on RabbitMQ, from zero through a burst or a trace and back to zero.

mod live;
mod summary;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::json;
use workerpool::api::{Span, WorkerPool, WorkerPoolSpec};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::{Bed, Nodes, repository};
use workerpool_e2e::job::Job;
use workerpool_e2e::producer::Plan;
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::servers::{Broker, RabbitMq, SECRET};

const SAMPLE: &str = "config/samples/rabbitmq.yaml";
const QUEUE: &str = "orders";
const DEAD_LETTER_QUEUE: &str = "orders-dlq";
const BURST: usize = 300;
const JOB_SECONDS: f64 = 1.0;

#[derive(Parser)]
struct Args {
    /// Replay this CSV file in real time: `second,arrivals`, `minute,arrivals` or `at,duration`.
    #[arg(long)]
    trace: Option<PathBuf>,
}

fn main() -> Result<()> {
    let plan = match Args::parse().trace {
        Some(path) => Plan::trace(&path, JOB_SECONDS)?,
        None => Plan::burst(Job::burst(BURST, JOB_SECONDS)),
    };
    let bed = Bed::enter(Nodes::StandIn)?;
    tokio::runtime::Runtime::new()?.block_on(async {
        println!("Starting Kubernetes and RabbitMQ on this machine...");
        let (cluster, broker) = tokio::try_join!(bed.cluster(), RabbitMq::open(bed, "demo"))?;
        let scenario = Scenario::create(cluster, "demo").await?;
        let outcome = play(&scenario, &broker, &plan.poisoned(1)).await;
        if outcome.is_err() {
            eprintln!("\n{}", scenario.diagnosis().await);
        }
        outcome
    })
}

async fn play(s: &Scenario, broker: &RabbitMq, plan: &Plan) -> Result<()> {
    let operator = s.start_operator_with(&mut s.operator_command()).await?;
    let jobs = plan.jobs();
    let spec = apply_sample(s, broker, &jobs).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    s.reaches_replicas(0).await?;
    s.runs_pods(0).await?;
    show(s, &["get", "workerpools"]).await?;

    println!("\nSending {} jobs, one of them poison. Watch from another terminal with:", jobs.len());
    println!("  kubectl --kubeconfig {} -n {} get wp,pods\n", s.cluster.kubeconfig.display(), s.namespace);
    let changes_before = s.history.changes(NAME).len();
    let sending = plan.replay(async |due| broker.send(QUEUE, due).await);
    live::follow(s, &operator, &spec, sending).await?;
    show(s, &["get", "workerpools"]).await?;

    let dead = broker.take(DEAD_LETTER_QUEUE, broker.depth(DEAD_LETTER_QUEUE).await?.try_into()?).await?;
    summary::report(&spec, &jobs, &s.ledger()?, &dead, &s.replica_history()[changes_before..])
}

/// Gives the sample what it asks for, and applies it.
async fn apply_sample(s: &Scenario, broker: &RabbitMq, jobs: &[Job]) -> Result<WorkerPoolSpec> {
    broker.declare(QUEUE).await?;
    s.apply(&manifests::secret(SECRET, broker.credentials().with(json!({"LEDGER": s.ledger_path()})))).await?;
    let sample = fs::read_to_string(repository().join(SAMPLE)).context(SAMPLE)?;
    let local = s.dir.join("sample.yaml");
    fs::write(&local, sample.replace("http://rabbitmq:15672", &broker.management_url()))?;
    println!("\n$ kubectl apply -f {SAMPLE}");
    print!("{}", s.kubectl(&["apply", "-f", &local.to_string_lossy()]).await?);
    println!("\nA new Deployment has one pod. Waiting for the idle pool to put it to sleep...");

    let mut spec = serde_json::from_value::<WorkerPool>(s.get(POOL, NAME).await?)?.spec;
    let needed = jobs.iter().map(|job| job.seconds).fold(0.0, f64::max).ceil() as u64 + 5;
    if needed > spec.worker.timeout.whole_seconds() {
        spec.worker.timeout = Span::from_secs(needed);
        println!("Raising worker.timeout to {} for the longest job of the trace.", spec.worker.timeout);
        s.patch(POOL, NAME, json!({"spec": {"worker": {"timeout": spec.worker.timeout}}})).await?;
    }
    Ok(spec)
}

async fn show(s: &Scenario, args: &[&str]) -> Result<()> {
    println!("\n$ kubectl {}", args.join(" "));
    print!("{}", s.kubectl(args).await?);
    Ok(())
}
