//! Each kind of source, with a queue for each of many pools.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use workerpool_e2e::bed::Process;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::servers::prometheus::Scripted;
use workerpool_e2e::servers::{Broker, Kafka, RabbitMq, Redis, Sqs, kafka, sqs};
use workerpool_e2e::{Bed, Scenario};

use super::site::{CEILING, Site, at_once, name_of};
use super::{MANY, ours, run_header};

/// With 1,000 pools on a server, each has its settings checked once in this time.
const WINDOW: Duration = Duration::from_secs(230);

pub trait Source: Sized {
    async fn open(s: &Scenario, pools: usize) -> Result<Self>;

    /// A pool's `spec.source`.
    fn source(&self, pool: usize) -> Value;

    async fn send(&self, pool: usize, messages: usize) -> Result<()>;

    fn processes(&self) -> Vec<&Process>;
}

pub async fn rabbitmq(bed: &'static Bed) -> Result<()> {
    measure::<Vhosts<100>>(bed, "rabbitmq", MANY).await
}

/// RabbitMQ matches every queue of a virtual host against every policy whenever a policy is written.
pub async fn one_vhost(bed: &'static Bed) -> Result<()> {
    measure::<Vhosts<300>>(bed, "one-vhost", 300).await
}

pub async fn kafka(bed: &'static Bed) -> Result<()> {
    measure::<Kafka>(bed, "kafka", MANY / CEILING as usize).await
}

pub async fn sqs(bed: &'static Bed) -> Result<()> {
    measure::<Emulator>(bed, "sqs", MANY).await
}

pub async fn prometheus(bed: &'static Bed) -> Result<()> {
    measure::<Gauges>(bed, "prometheus", MANY).await
}

async fn measure<S: Source>(bed: &'static Bed, name: &str, pools: usize) -> Result<()> {
    let site = Site::<S>::prepare(bed, &format!("many-{name}"), pools).await?;
    run_header("Source and pools");
    ours(&site, WINDOW).await?.0.print(&format!("{name}, {pools}"));
    Ok(())
}

async fn send(broker: &impl Broker, pool: usize, messages: usize) -> Result<()> {
    broker.send(&name_of(pool), &Job::burst(messages, 1.0)).await
}

impl Source for Redis {
    async fn open(s: &Scenario, _pools: usize) -> Result<Self> {
        s.broker(&[]).await
    }

    fn source(&self, pool: usize) -> Value {
        Broker::source(self, &[&name_of(pool)]).with(json!({"redis": {"processingSuffix": null}}))
    }

    async fn send(&self, pool: usize, messages: usize) -> Result<()> {
        send(self, pool, messages).await
    }

    fn processes(&self) -> Vec<&Process> {
        vec![&self.process]
    }
}

/// Classic queues, in virtual hosts of one server.
struct Vhosts<const QUEUES_A_VHOST: usize>(Vec<RabbitMq>);

impl<const QUEUES_A_VHOST: usize> Vhosts<QUEUES_A_VHOST> {
    fn of(&self, pool: usize) -> &RabbitMq {
        &self.0[pool / QUEUES_A_VHOST]
    }
}

impl<const QUEUES_A_VHOST: usize> Source for Vhosts<QUEUES_A_VHOST> {
    async fn open(s: &Scenario, pools: usize) -> Result<Self> {
        let mut vhosts = Self(Vec::new());
        for number in 0..pools.div_ceil(QUEUES_A_VHOST) {
            let vhost = <RabbitMq as Broker>::open(s.bed, &format!("{}-{number}", s.namespace)).await?;
            s.apply(&manifests::secret(&vhost.vhost, vhost.credentials())).await?;
            vhosts.0.push(vhost);
        }
        at_once((0..pools).map(async |pool| vhosts.of(pool).declare_with(&name_of(pool), json!({})).await)).await?;
        Ok(vhosts)
    }

    fn source(&self, pool: usize) -> Value {
        let login = json!({"rabbitmq": {"urlFrom": {"secretKeyRef": {"name": self.of(pool).vhost}}}});
        self.of(pool).source(&[&name_of(pool)]).with(login)
    }

    async fn send(&self, pool: usize, messages: usize) -> Result<()> {
        send(self.of(pool), pool, messages).await
    }

    fn processes(&self) -> Vec<&Process> {
        self.of(0).server.processes.iter().collect()
    }
}

/// Each pool has its own group, and a topic with a partition for each pod.
impl Source for Kafka {
    async fn open(s: &Scenario, pools: usize) -> Result<Self> {
        let kafka: Self = s.broker(&[]).await?;
        for pool in 0..pools {
            kafka.declare_with(&name_of(pool), CEILING, &[]).await?;
        }
        Ok(kafka)
    }

    fn source(&self, pool: usize) -> Value {
        Broker::source(self, &[&name_of(pool)]).with(json!({"kafka": {"group": name_of(pool)}}))
    }

    /// `Broker::send` would block on a request for metadata.
    async fn send(&self, pool: usize, messages: usize) -> Result<()> {
        let (sent, topic) = (std::cell::Cell::new(0), self.address_of(&name_of(pool)));
        let partition = || Some(sent.replace(sent.get() + 1) % CEILING);
        kafka::send(&self.server.producer, &topic, &Job::burst(messages, 1.0), partition).await
    }

    fn processes(&self) -> Vec<&Process> {
        vec![&self.server.process]
    }
}

struct Emulator(Sqs, &'static sqs::Server);

impl Source for Emulator {
    async fn open(s: &Scenario, pools: usize) -> Result<Self> {
        let sqs: Sqs = s.broker(&[]).await?;
        at_once((0..pools).map(async |pool| sqs.declare(&name_of(pool)).await)).await?;
        Ok(Self(sqs, sqs::Server::shared(s.bed).await?))
    }

    fn source(&self, pool: usize) -> Value {
        self.0.source(&[&name_of(pool)])
    }

    async fn send(&self, pool: usize, messages: usize) -> Result<()> {
        send(&self.0, pool, messages).await
    }

    fn processes(&self) -> Vec<&Process> {
        vec![&self.1.process]
    }
}

/// A Prometheus that scrapes a depth for each pool every second.
struct Gauges {
    prometheus: Scripted,
    depths: Mutex<BTreeMap<usize, usize>>,
}

impl Source for Gauges {
    async fn open(s: &Scenario, pools: usize) -> Result<Self> {
        let depths = Mutex::new((0..pools).map(|pool| (pool, 0)).collect());
        Ok(Self { prometheus: Scripted::start(s.bed, &s.dir).await?, depths })
    }

    fn source(&self, pool: usize) -> Value {
        let depth = format!("jobs_waiting{{queue=\"{pool}\"}}");
        json!({"prometheus": {"url": self.prometheus.server.url(), "scrapeInterval": "1s", "depth": depth}})
    }

    async fn send(&self, pool: usize, messages: usize) -> Result<()> {
        let mut depths = self.depths.lock().map_err(|_| anyhow!("a sender panicked"))?;
        *depths.entry(pool).or_default() += messages;
        let lines: Vec<_> =
            depths.iter().map(|(pool, depth)| format!("jobs_waiting{{queue=\"{pool}\"}} {depth}")).collect();
        self.prometheus.export(&lines.join("\n"));
        Ok(())
    }

    fn processes(&self) -> Vec<&Process> {
        vec![&self.prometheus.server.process]
    }
}
