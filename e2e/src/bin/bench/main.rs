//! Measures the figures in docs/performance.md. Run it with `make bench`.

// The AWS client's futures nest deeply.
#![recursion_limit = "256"]

mod agreement;
mod comparison;
mod example;
mod failover;
mod keda;
mod load;
mod redrive;
mod shapes;
mod soak;
mod speed;
mod traces;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use workerpool_e2e::bed::{Bed, Nodes};

#[derive(Parser)]
struct Args {
    /// The directory of the recorded traces. Without it, the parts that need them are left out.
    #[arg(long, value_name = "DIR")]
    traces: Option<PathBuf>,
    /// A directory with KEDA's programs `keda` and `keda-adapter`, and its CRDs in `crds/`. Without it, KEDA is left out.
    #[arg(long, value_name = "DIR")]
    keda: Option<PathBuf>,
    /// How many times as fast as in the tutorial the example runs.
    #[arg(long, value_name = "FACTOR", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    speed_up: u8,
    #[command(flatten)]
    soak: soak::Options,
    /// The part that this process was started for.
    #[arg(long, hide = true)]
    only: Option<Part>,
    /// Defaults to all.
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// The policy against KEDA on the recorded traces, simulated.
    Traces,
    /// The same on made-up traffic.
    Shapes,
    /// How fast the simulator and the policy run.
    Speed,
    /// The simulator against real runs on RabbitMQ.
    Agreement,
    /// How fast dead letters are sent back, on each broker.
    Redrive,
    /// How long a standby takes to act, once the leader is stopped or killed. Takes four minutes.
    Failover,
    /// Reaction and footprint beside KEDA's, on Redis.
    SideBySide,
    /// Reaction and footprint with 10,000 pools.
    TenThousand,
    /// The plugin and monitoring with 1,000 pools, and a burst on them all.
    Crowd,
    /// The footprint among 10,000 pods and Deployments of others.
    Neighbours,
    /// Reaction and footprint with 1,000 series in Prometheus.
    Prometheus,
    /// The same with 1,000 queues in the SQS emulator.
    Sqs,
    /// The same with 1,000 partitions.
    Kafka,
    /// The same with 1,000 queues in RabbitMQ.
    Rabbitmq,
    /// The same with 300 queues in a single virtual host.
    OneVhost,
    /// The 50,000 orders of the tutorial, on the real node.
    Example,
    /// Leaks and broken promises under random faults. Takes half an hour.
    Soak,
}

fn main() -> Result<()> {
    let args = Args::parse();
    args.keda.as_deref().map(keda::check).transpose()?;
    match args.only {
        Some(part) => measure(part, &args),
        None => measure_each(&args),
    }
}

/// Each part gets a process of its own, so that it finds no server or queue that another has left.
fn measure_each(args: &Args) -> Result<()> {
    let mut parts = args.parts.clone();
    if parts.is_empty() {
        parts.extend(Part::value_variants());
        if args.traces.is_none() {
            println!("Leaving out the parts that need the recorded traces; give TRACES=DIR to run them.\n");
            parts.retain(|part| !matches!(part, Part::Traces | Part::Agreement));
        }
    }
    for part in parts.iter().filter_map(Part::to_possible_value) {
        let name = part.get_name();
        let status = Command::new(env::current_exe()?).args(["--only", name]).args(env::args_os().skip(1)).status()?;
        ensure!(status.success(), "the part {name} ended with {status}");
        println!();
    }
    Ok(())
}

fn measure(part: Part, args: &Args) -> Result<()> {
    let traces = || args.traces.as_deref().context("this part needs the recorded traces; give TRACES=DIR");
    let keda = args.keda.as_deref();
    // Entering the bed runs this program again, so it comes before any output.
    let needs_bed = !matches!(part, Part::Traces | Part::Shapes | Part::Speed);
    let bed = needs_bed.then(|| Bed::enter(Nodes::Both)).transpose()?;
    let bed = || bed.context("no bed");
    tokio::runtime::Runtime::new()?.block_on(async {
        match part {
            Part::Traces => traces::measure(traces()?),
            Part::Shapes => shapes::measure(),
            Part::Speed => speed::measure(),
            Part::Agreement => agreement::measure(bed()?, traces()?, keda).await,
            Part::Redrive => redrive::measure(bed()?).await,
            Part::Failover => failover::measure(bed()?).await,
            Part::SideBySide => load::side_by_side::measure(bed()?, keda).await,
            Part::TenThousand => load::side_by_side::ten_thousand(bed()?).await,
            Part::Crowd => load::crowd::measure(bed()?).await,
            Part::Neighbours => load::neighbours::measure(bed()?).await,
            Part::Prometheus => load::sources::prometheus(bed()?).await,
            Part::Sqs => load::sources::sqs(bed()?).await,
            Part::Kafka => load::sources::kafka(bed()?).await,
            Part::Rabbitmq => load::sources::rabbitmq(bed()?).await,
            Part::OneVhost => load::sources::one_vhost(bed()?).await,
            Part::Example => example::measure(bed()?, args.speed_up.into()).await,
            Part::Soak => soak::measure(bed()?, &args.soak).await,
        }
    })
}
