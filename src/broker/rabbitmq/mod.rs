//! RabbitMQ. AMQP gives the exact depth at once; the management API adds the rest, a few seconds late.

mod amqp;
mod assess;
mod capacity;
mod configure;
mod connector;
mod counts;
mod dead_letter_setup;
mod dead_letters;
mod depth;
mod endpoint;
mod management;
mod message;
mod policy;
mod policy_match;
mod queue;
mod receiver;
mod routes;
mod subscribe;
mod version;

use std::{
    collections::HashSet,
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;

use self::{amqp::Amqp, counts::Counts, depth::DepthReader, endpoint::Endpoint, management::Management};
use super::{
    Broker, DeadLetterQueue, Observation, Pacing, QueueId, Report, Result, Secrets, readable,
    support::{Batched, Share, Shared, at_rate},
    total,
};
use crate::{
    api::{Access, RabbitMqSource},
    scaling::{Lanes, MeasuredAge, Reading},
    settings::{DeadLettering, Settings},
};

const DECLARES_PER_SECOND: u32 = 1000;
const COUNTS_PERIOD: Duration = Duration::from_secs(2);
/// For each pool on the server the period is this much longer, until it has doubled.
const STRETCH_PER_POOL: Duration = Duration::from_millis(2);
/// RabbitMQ's own statistics interval.
const USUAL_STALENESS: f64 = 5.0;

static SERVERS: Shared<Endpoint, Server> = Shared::new();

/// One virtual host under one login.
struct Server {
    id: String,
    amqp: Amqp,
    management: Management,
    counts: Batched<String, Counts>,
}

pub struct RabbitMq {
    server: Arc<Server>,
    share: Share,
    queues: Vec<String>,
    readers: Vec<DepthReader>,
    topology: Mutex<configure::Topology>,
    unanswered: configure::Unanswered,
}

impl RabbitMq {
    pub async fn open(source: &RabbitMqSource, secrets: &Secrets) -> Result<Self> {
        let endpoint = Endpoint::read(source, secrets).await?;
        let amqp = Amqp::new(&endpoint);
        let share = Share::of(&amqp.connector.name, source.queues.len())?;
        let server = SERVERS.get_or_create(endpoint, |endpoint| {
            let management = Management::new(endpoint)?;
            let (api, pools) = (management.clone(), share.pool_counter());
            Ok(Server {
                id: format!("{} {}", amqp.connector.name, endpoint.vhost),
                counts: Batched::stretching(
                    COUNTS_PERIOD,
                    move |_| stretch(pools()),
                    move |names| counts::fetch(api.clone(), names),
                ),
                amqp,
                management,
            })
        })?;
        Ok(Self {
            share,
            server,
            queues: source.queues.clone(),
            readers: source.queues.iter().map(|queue| DepthReader::new(queue)).collect(),
            topology: Mutex::default(),
            unanswered: Mutex::default(),
        })
    }

    fn added_lag(&self) -> Duration {
        stretch(self.share.pools())
    }

    /// The depth and the counts of each dead-letter queue.
    fn dead_letters(&self) -> Option<Vec<(u64, Result<Counts>)>> {
        let queues = &self.topology.lock().dead_letter_queues;
        // The breaker of a pool with workers must not wait for their turn.
        let latest = |queue| self.server.counts.latest_with(queue, self.share.is_asleep())?.ok()?;
        let counts: Vec<_> = queues.iter().map(latest).collect();
        let depths = counts.into_iter().map(|counts| {
            let counts = counts.filter(|counts| !counts.is_unavailable)?;
            Some((counts.held()?, Ok(counts)))
        });
        depths.collect::<Option<_>>().filter(|_| !queues.is_empty())
    }
}

#[async_trait]
impl Broker for RabbitMq {
    async fn observe(&self) -> Result<Observation> {
        let reads =
            self.readers.iter().map(|reader| reader.read(&self.server, self.share.is_asleep(), self.added_lag()));
        let (queues, missing) = readable(join_all(reads).await)?;
        let ready = queues.iter().fold(0, |sum: u64, (ready, _)| sum.saturating_add(*ready));
        let incomplete = missing.or_else(|| queues.iter().find_map(|(_, counts)| counts.as_ref().err().cloned()));
        let counts = || queues.iter().map(|(_, counts)| counts.as_ref().ok());
        let sum = |figure: fn(&Counts) -> Option<u64>| total(counts().map(|counts| figure(counts?)));
        let counter = |figure| sum(figure).filter(|_| incomplete.is_none());
        let needs_consumer = counts().find_map(|counts| counts?.needs_consumer);
        let needs_consumer = needs_consumer.or(self.topology.lock().has_expiring_queue.then_some(counts::EXPIRES));
        // The first pod to connect becomes the active consumer of every such queue.
        let has_single_consumer = counts().all(|counts| counts.is_some_and(|counts| counts.has_single_consumer));
        let in_flight = sum(|counts| counts.in_flight);
        let unreported =
            (in_flight.is_none() && incomplete.is_none()).then_some("RabbitMQ has not said yet what is in flight");
        let dead_letters = self.dead_letters();
        Ok(Observation {
            reading: Reading {
                ready,
                in_flight,
                delayed: counts().filter_map(|counts| counts?.delayed).reduce(u64::saturating_add),
                lanes: (has_single_consumer && incomplete.is_none()).then_some(Lanes { usable: 1, dealt: None }),
                oldest: oldest(&queues),
                arrived: counter(|counts| counts.published),
                completed: counter(|counts| counts.finished),
                keep_one: needs_consumer.or(unreported),
                ..Reading::default()
            },
            dead_letters: dead_letters.as_ref().and_then(|queues| total(queues.iter().map(|(depth, _)| Some(*depth)))),
            removed_dead_letters: dead_letters
                .as_ref()
                .and_then(|queues| total(queues.iter().map(|(_, counts)| counts.as_ref().ok()?.finished))),
            dead_letter_age: dead_letters
                .and_then(|queues| oldest(&queues))
                .map(|oldest| oldest.age + oldest.staleness),
            ready_by_queue: queues.iter().map(|(ready, _)| *ready).collect(),
            redelivered: counter(|counts| counts.redelivered),
            delivered: counter(|counts| counts.delivered),
            needs_consumer: needs_consumer.is_some(),
            incomplete,
            ..Observation::default()
        })
    }

    async fn configure(&self, settings: &Settings, access: Access) -> Result<Report> {
        let (report, topology) =
            configure::run(&self.server.management, &self.queues, settings, access, &self.unanswered).await?;
        *self.topology.lock() = topology;
        Ok(report)
    }

    async fn dead_letter_queues(&self, wish: &DeadLettering) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
        dead_letters::open(&self.server, &self.queues, wish).await
    }

    async fn busy_addresses(&self) -> Result<Option<HashSet<IpAddr>>> {
        counts::busy_addresses(&self.server.management).await
    }

    fn pacing(&self, asleep: bool) -> Pacing {
        Pacing { added_lag: self.added_lag(), ..self.share.pacing(asleep, at_rate(DECLARES_PER_SECOND)) }
    }

    fn share(&self) -> Option<&Share> {
        Some(&self.share)
    }

    fn queues(&self) -> Vec<QueueId> {
        self.queues.iter().map(|name| QueueId { server: self.server.id.clone(), name: name.clone() }).collect()
    }
}

fn stretch(pools: usize) -> Duration {
    COUNTS_PERIOD.min(STRETCH_PER_POOL * pools as u32)
}

/// Known only if every queue with a backlog has a usable head timestamp.
fn oldest(queues: &[(u64, Result<Counts>)]) -> Option<MeasuredAge> {
    let backlogged = queues.iter().filter(|(ready, _)| *ready > 0);
    let sent = backlogged.map(|(_, counts)| counts.as_ref().ok()?.head_sent_at).min()??;
    // A timestamp in milliseconds lies in the far future, and is ignored.
    let age = SystemTime::UNIX_EPOCH.elapsed().ok()?.checked_sub(Duration::from_secs(sent))?;
    Some(MeasuredAge {
        age: (age.as_secs_f64() - USUAL_STALENESS).max(0.0),
        staleness: age.as_secs_f64().min(USUAL_STALENESS),
    })
}
