//! Sends jobs for the reference worker.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use aws_config::BehaviorVersion;
use clap::Parser;
use example_worker::broker::BrokerKind;
use lapin::Connection;
use workerpool::api::Span;
use workerpool_e2e::job::Job;
use workerpool_e2e::producer::Plan;
use workerpool_e2e::servers::{kafka, rabbitmq, redis, sqs};

#[derive(Parser)]
struct Args {
    /// RabbitMQ is found through AMQP_URL, Redis through REDIS_URL, and SQS through the usual AWS_* variables.
    /// Kafka is found through KAFKA_BOOTSTRAP_SERVERS.
    broker: BrokerKind,
    /// A queue name; for SQS, a queue URL.
    queue: String,
    /// Send this many jobs at once.
    #[arg(long, default_value_t = 1)]
    burst: usize,
    /// Replay this CSV file instead: `second,arrivals`, `minute,arrivals` or `at,duration`.
    #[arg(long, conflicts_with = "burst")]
    trace: Option<PathBuf>,
    /// Send this many poison jobs first.
    #[arg(long, default_value_t = 0)]
    poison: usize,
    /// How long a job takes, unless the trace says.
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// Send the burst again this often, whether or not it fails.
    #[arg(long, conflicts_with = "trace")]
    every: Option<Span>,
    /// Where to serve /metrics.
    #[arg(long, requires = "every")]
    metrics_address: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let plan = || {
        let plan = match &args.trace {
            Some(path) => Plan::trace(path, args.seconds)?,
            None => Plan::burst(Job::burst(args.burst, args.seconds)),
        };
        anyhow::Ok(plan.poisoned(args.poison))
    };
    match args.every {
        Some(pause) => {
            workerpool_e2e::steady::run(pause.0, args.metrics_address, plan, async |plan| send(&args, plan).await).await
        }
        None => send(&args, &plan()?).await,
    }
}

async fn send(args: &Args, plan: &Plan) -> Result<()> {
    match args.broker {
        BrokerKind::Kafka => {
            let servers = env::var("KAFKA_BOOTSTRAP_SERVERS").context("KAFKA_BOOTSTRAP_SERVERS")?;
            let producer = kafka::config(servers).create()?;
            plan.replay(async |jobs| kafka::send(&producer, &args.queue, jobs, || None).await).await?;
        }
        BrokerKind::Rabbitmq => {
            let url = env::var("AMQP_URL").context("AMQP_URL")?;
            let connection = Connection::connect(&url, Default::default()).await?;
            let channel = rabbitmq::confirming_channel(&connection).await?;
            plan.replay(async |jobs| rabbitmq::publish(&channel, &args.queue, jobs).await).await?;
        }
        BrokerKind::Redis => {
            let connection = redis::connect(&env::var("REDIS_URL").context("REDIS_URL")?).await?;
            plan.replay(async |jobs| redis::push(&connection, &args.queue, jobs).await).await?;
        }
        BrokerKind::Sqs => {
            let config = aws_config::load_defaults(BehaviorVersion::latest()).await;
            let client = aws_sdk_sqs::Client::new(&config);
            plan.replay(async |jobs| sqs::send(&client, &args.queue, jobs, 0).await).await?;
        }
    }
    println!("Sent {} jobs to {}", plan.jobs().len(), args.queue);
    Ok(())
}
