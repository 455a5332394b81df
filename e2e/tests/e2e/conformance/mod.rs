//! What every source must do, on its real server. The broker code is called directly, with no operator.
//!
//! To add a source, implement [`Subject`] in a file beside this one and name it in [`cases`].

mod kafka;
mod prometheus;
mod rabbitmq;
mod redis;
mod sqs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool::api::{Access, SettingState};
use workerpool::broker::Report;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::servers::redis::Valkey;
use workerpool_e2e::servers::{Broker, Kafka, Prometheus, RabbitMq, Redis, Sqs};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};
use workerpool_e2e::{Bed, Scenario};

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    let mut cases = suite::<Prometheus>();
    cases.extend(suite::<Kafka>());
    cases.extend(suite::<RabbitMq>());
    cases.extend(suite::<Redis>());
    cases.extend(suite::<Valkey>());
    cases.extend(suite::<Sqs>());
    cases
}

pub fn rabbitmq_cases() -> Vec<Case> {
    suite::<RabbitMq>()
}

/// What the suite needs of a broker, beyond what every scenario does.
trait Subject: Broker + 'static {
    /// Messages that were received and not yet acknowledged.
    type Held;
    /// What the source shows as ready and in flight, while 4 messages wait and a worker holds 3.
    const WITH_THREE_HELD: (u64, Option<u64>) = (4, Some(3));
    /// What it shows as in flight while no worker holds a message: `None` if it cannot tell.
    const NONE_IN_FLIGHT: Option<u64> = Some(0);
    /// Whether a queue that does not exist can be told from an empty one.
    const KNOWS_ITS_QUEUES: bool = true;

    /// Sends pools through `proxy`. The test's own calls still go straight to the server.
    async fn through(self, bed: &Bed, proxy: &Proxy) -> Result<Self>;

    /// Takes `count` messages as a worker would. It fails if one has been delivered before.
    async fn receive(&self, queue: &str, count: usize) -> Result<Self::Held>;

    async fn acknowledge(&self, held: Self::Held) -> Result<()>;

    /// Everything at the broker that `configure` might write for this queue.
    async fn configuration(&self, queue: &str) -> Result<Value>;
}

fn suite<B: Subject>() -> Vec<Case> {
    let mut cases = vec![
        case!(counts_follow_publishes_and_acknowledgements, B),
        case!(several_queues_are_summed, B),
        case!(observing_consumes_nothing, B),
        case!(an_outage_is_unknown_and_passes, B),
        case!(pools_share_their_connections, B),
        case!(configuring_writes_once_and_verifying_never, B),
    ];
    if B::KNOWS_ITS_QUEUES {
        cases.push(case!(a_missing_queue_is_unknown_until_it_exists, B));
    }
    cases
}

async fn counts_follow_publishes_and_acknowledgements<B: Subject>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    let reader = Reader::open(s, broker.source(&["jobs"])).await?;
    reader.counts(0, B::NONE_IN_FLIGHT).await?;
    broker.send("jobs", &Job::burst(7, 0.0)).await?;
    reader.counts(7, B::NONE_IN_FLIGHT).await?;

    let held = broker.receive("jobs", 3).await?;
    reader.counts(B::WITH_THREE_HELD.0, B::WITH_THREE_HELD.1).await?;
    broker.acknowledge(held).await?;
    reader.counts(4, B::NONE_IN_FLIGHT).await?;
    broker.acknowledge(broker.receive("jobs", 4).await?).await?;
    assert_eq!(reader.counts(0, B::NONE_IN_FLIGHT).await?.reading.oldest, None);
    Ok(())
}

async fn several_queues_are_summed<B: Subject>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["a", "b", "c", "other"]).await?;
    for (queue, count) in [("a", 1), ("b", 2), ("c", 4), ("other", 8)] {
        broker.send(queue, &Job::burst(count, 0.0)).await?;
    }
    Reader::open(s, broker.source(&["a", "b", "c"])).await?.counts(7, B::NONE_IN_FLIGHT).await.map(drop)
}

async fn observing_consumes_nothing<B: Subject>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(3, 0.0)).await?;
    let reader = Reader::open(s, broker.source(&["jobs"])).await?;
    reader.counts(3, B::NONE_IN_FLIGHT).await?;
    reader.configure(Access::Enforce).await?;
    for _ in 0..20 {
        reader.counts(3, B::NONE_IN_FLIGHT).await?;
    }
    assert_eq!(broker.depth("jobs").await?, 3);
    broker.acknowledge(broker.receive("jobs", 3).await?).await
}

async fn a_missing_queue_is_unknown_until_it_exists<B: Subject>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(2, 0.0)).await?;
    Reader::open(s, broker.source(&["jobs"])).await?.counts(2, B::NONE_IN_FLIGHT).await?;
    let alone = Reader::open(s, broker.source(&["late"])).await?;
    let among_others = Reader::open(s, broker.source(&["jobs", "late"])).await?;
    assert_holds_for(seconds(3), "no reading of a missing queue", async || {
        ensure!(alone.broker.observe().await.is_err() && among_others.read().await.is_err());
        Ok(())
    })
    .await?;
    // Whatever it reports, it must not create the queue.
    let _ = alone.configure_once(Access::Enforce).await;
    assert!(broker.depth("late").await.is_err());

    broker.declare("late").await?;
    broker.send("late", &Job::burst(1, 0.0)).await?;
    alone.counts(1, B::NONE_IN_FLIGHT).await?;
    among_others.counts(3, B::NONE_IN_FLIGHT).await.map(drop)
}

async fn an_outage_is_unknown_and_passes<B: Subject>(s: &Scenario) -> Result<()> {
    let (broker, proxy) = behind_proxy::<B>(s).await?;
    broker.send("jobs", &Job::burst(5, 0.0)).await?;
    // Opening must work while the broker is down.
    proxy.set(Behaviour::Refuse);
    let reader = Reader::open(s, broker.source(&["jobs"])).await?;
    for fault in [Behaviour::Refuse, Behaviour::Hang, Behaviour::Garbage] {
        proxy.set(fault);
        let error = wait_until(&format!("{fault:?} to be an error"), async || match reader.broker.observe().await {
            // A reading from before the fault may still be on its way.
            Ok(seen) => {
                assert_eq!(seen.reading.ready, 5, "under {fault:?}");
                anyhow::bail!("it reads {seen:?}")
            }
            Err(error) => Ok(error),
        })
        .await?;
        assert!(!error.message.contains("garbage"), "the reply is quoted: {error}");
        assert!(reader.broker.observe().await.is_err(), "{fault:?} was an error only once");

        proxy.set(Behaviour::Forward);
        reader.counts(5, B::NONE_IN_FLIGHT).await?;
    }
    Ok(())
}

async fn pools_share_their_connections<B: Subject>(s: &Scenario) -> Result<()> {
    const POOLS: usize = 20;
    let (broker, proxy) = behind_proxy::<B>(s).await?;
    let mut readers = Vec::new();
    for _ in 0..POOLS {
        let reader = Reader::open(s, broker.source(&["jobs"])).await?;
        reader.counts(0, B::NONE_IN_FLIGHT).await?;
        readers.push(reader);
    }
    wait_until("few connections", async || {
        ensure!(proxy.open_connections() <= POOLS / 2, "{} are open", proxy.open_connections());
        Ok(())
    })
    .await?;
    drop(readers);
    wait_until("the last pool to close the connections", async || {
        ensure!(proxy.open_connections() == 0, "{} are open", proxy.open_connections());
        Ok(())
    })
    .await
}

async fn configuring_writes_once_and_verifying_never<B: Subject>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    // Longer than any broker's default timeout.
    let long_jobs = json!({"worker": {"timeout": "1h"}});
    let reader = Reader::open_with(s, broker.source(&["jobs"]), long_jobs).await?;
    reader.counts(0, B::NONE_IN_FLIGHT).await?;
    let states = |report: &Report| -> Vec<_> {
        report.settings.iter().chain(&report.dead_letter).map(|setting| setting.state).collect()
    };

    let untouched = broker.configuration("jobs").await?;
    let verified = reader.configure(Access::Verify).await?;
    assert!(verified.changes.is_empty() && !states(&verified).contains(&SettingState::Enforced), "{verified:?}");
    assert_eq!(broker.configuration("jobs").await?, untouched);

    let at_once = reader.configure_once(Access::Enforce).await.ok();
    let first = match &at_once {
        Some(report) => report.clone(),
        None => reader.configure(Access::Enforce).await?,
    };
    let enforced = wait_until("the reported writes to show", async || {
        let now = broker.configuration("jobs").await?;
        ensure!(first.changes.is_empty() || now != untouched, "{first:?}");
        Ok(now)
    })
    .await?;
    // A write that missed its deadline may still have been made.
    assert!(at_once.is_none() || first.changes.is_empty() == (enforced == untouched), "writes are reported: {first:?}");
    assert!(!first.settings.is_empty() && !first.dead_letter.is_empty(), "it says what it cannot do: {first:?}");
    assert!(states(&first).iter().all(|state| *state <= SettingState::Unsupported), "{first:?}");

    let second = reader.configure(Access::Enforce).await?;
    assert_eq!(second, Report { changes: Vec::new(), ..first });
    assert_eq!(broker.configuration("jobs").await?, enforced);
    Ok(())
}

async fn behind_proxy<B: Subject>(s: &Scenario) -> Result<(B, Proxy)> {
    let proxy = Proxy::default();
    let broker = s.broker::<B>(&["jobs"]).await?.through(s.bed, &proxy).await?;
    s.store_credentials(&broker).await?;
    Ok((broker, proxy))
}
