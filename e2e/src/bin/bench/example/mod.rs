//! The worked example of docs/tutorial.md, on the real node, with time compressed.

mod orders;
mod setup;
mod timeline;

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use workerpool_e2e::bed::output;
use workerpool_e2e::job::{self, Job, Step};
use workerpool_e2e::scenario::manifests::NAME;
use workerpool_e2e::servers::Broker;
use workerpool_e2e::wait::{wait_until, within};
use workerpool_e2e::{Bed, Scenario};

use self::orders::{COUNT, MEAN_SECONDS};
use self::setup::{CEILING, SUBSCRIBER, Shop};
use self::timeline::Timeline;
use crate::comparison::header;

const TOLERANCE: f64 = 0.05;
const EXPECTED_ALERTS: [&str; 5] = ["AtCeiling", "BacklogHigh", "CannotDrain", "DeadLetters", "MessageLate"];

/// Times are real seconds from the first order.
struct Run {
    accepted: f64,
    first_job: f64,
    drained: f64,
    dead_letters: BTreeSet<String>,
}

/// Everything goes `factor` times as fast as the tutorial says.
pub async fn measure(bed: &'static Bed, factor: f64) -> Result<()> {
    let cluster = bed.cluster().await?;
    cluster.real_node().await?;
    let s = Scenario::create(cluster, "shop").await?;
    let outcome = Box::pin(play(&s, factor)).await;
    if outcome.is_err() {
        eprintln!("\n{}", s.diagnosis().await);
    }
    outcome
}

async fn play(s: &Scenario, factor: f64) -> Result<()> {
    let shop = Box::pin(Shop::open(s, factor)).await?;
    let (orders, predicted) = (orders::make(factor), predict(s, factor).await?);
    let mut timeline = Timeline::default();
    let run = tokio::select! {
        run = run(s, &shop, &orders, factor, predicted) => run,
        failed = timeline.record(&shop) => failed.map(|never| match never {}),
    };
    let plot = s.bed.binaries.join("example.svg");
    fs::write(&plot, timeline.svg(factor)?)?;
    let run = run?;

    let (poison, good): (Vec<_>, Vec<_>) = orders.iter().partition(|order| order.poison);
    let changes = shop.database.changes().await?;
    let effects = |order: &Job| (changes.get(&order.id).copied().unwrap_or(0), shop.payments.account(order).charges);
    let once = good.iter().filter(|order| effects(order) == (1, 1)).count();
    let set_aside = poison.iter().filter(|order| run.dead_letters.contains(&order.id) && effects(order) == (0, 0));
    let set_aside = set_aside.count();
    let ledger = s.ledger()?;
    let copies = COUNT - ledger.unfinished(&orders).len();
    let slowest_copy = ledger.with_step(Step::Done).map(|entry| entry.at - entry.job.enqueued_at).fold(0.0, f64::max);
    let peak = shop.database.peak_concurrency().await?.max(timeline.most_transactions());
    let excess = (run.drained - run.first_job) / predicted - 1.0;
    let alerts = timeline.alerts();

    println!("## The worked example\n\nTime runs {factor} times as fast. The plot is in {}.\n", plot.display());
    header(&["Figure", "In the run", "Uncompressed"]);
    for (name, time) in [
        ("All orders accepted after", run.accepted),
        ("First job started after", run.first_job),
        ("Drained after", run.drained),
        ("`plan` predicts", predicted),
        ("Slowest copy of the second subscriber", slowest_copy),
    ] {
        println!("| {name} | {time:.1} s | {:.0} s |", time * factor);
    }
    println!("| Drain, less start-up, against `plan` | {:+.1}% | |", 100.0 * excess);
    println!("| Most transactions at once | {peak} | |");
    println!("| Good orders with one change and one charge | {once} of {} | |", good.len());
    println!("| Poison in the dead-letter queue, with no effect | {set_aside} of {} | |", poison.len());
    println!("| Copies that the second subscriber handled | {copies} of {COUNT} | |\n");
    header(&["Pool", "Alert", "Fired at, uncompressed", "Cleared at"]);
    for ((pool, alert), (from, to)) in &alerts {
        println!("| {pool} | `{alert}` | {:.0} s | {:.0} s |", from * factor, to * factor);
    }
    println!("\nBoth pools are back at zero, and no alert fires.\n");

    ensure!(once == good.len() && changes.len() == once, "not every good order was applied exactly once");
    ensure!(set_aside == poison.len() && set_aside == run.dead_letters.len(), "the dead letters are not the poison");
    ensure!(copies == COUNT, "the second subscriber missed orders");
    ensure!(peak <= CEILING, "the ceiling of {CEILING} was broken");
    let fired = alerts.keys().map(|(pool, alert)| (pool.as_str(), alert.as_str()));
    ensure!(fired.eq(EXPECTED_ALERTS.map(|alert| (NAME, alert))), "{NAME} alone should raise {EXPECTED_ALERTS:?}");
    ensure!(excess.abs() <= TOLERANCE, "the drain is more than {}% off the plan", 100.0 * TOLERANCE);
    Ok(())
}

async fn predict(s: &Scenario, factor: f64) -> Result<f64> {
    let mut plan = s.cluster.command("kubectl-workerpool");
    plan.args(["plan", "-o=json", &format!("--backlog={COUNT}"), &format!("--workers={CEILING}")]);
    let plan: Value = serde_json::from_str(&output(plan.arg(format!("--job-time={MEAN_SECONDS}s"))).await?)?;
    Ok(plan["drainSeconds"].as_f64().context("it never drains")? / factor)
}

async fn run(s: &Scenario, shop: &Shop, orders: &[Job], factor: f64, predicted: f64) -> Result<Run> {
    let start = job::now();
    orders::post(&shop.webhook, orders, factor).await?;
    let accepted = job::now() - start;

    let dead = format!("{NAME}-dlq");
    within(Duration::from_secs_f64(3.0 * predicted), "every order to be done or dead", async || {
        // Counting the rows is too dear to do all the time.
        ensure!(shop.broker.depth(NAME).await? == 0, "orders wait");
        let settled = u64::try_from(shop.database.finished().await?)? + shop.broker.depth(&dead).await?;
        ensure!(settled >= COUNT as u64, "{settled} are");
        Ok(())
    })
    .await?;
    let span = "SELECT extract(epoch FROM min(started))::float8, extract(epoch FROM max(finished))::float8 FROM runs";
    let span = shop.database.client.query_one(span, &[]).await?;
    for pool in [NAME, SUBSCRIBER] {
        s.reaches_replicas_of(pool, 0).await?;
    }
    s.runs_pods(0).await?;

    // As the person on call would, which clears the last alert.
    let dead = shop.broker.take(&dead, shop.broker.depth(&dead).await?.try_into()?).await?;
    wait_until("the alerts to clear", async || {
        let firing = shop.firing().await?;
        ensure!(firing.is_empty(), "{firing:?} fire");
        Ok(())
    })
    .await?;
    Ok(Run {
        accepted,
        first_job: span.get::<_, f64>(0) - start,
        drained: span.get::<_, f64>(1) - start,
        dead_letters: dead.into_iter().map(|order| order.id).collect(),
    })
}
