//! Kafka: a consumer group's lag, read without joining the group or committing for it.

mod cluster;
mod configure;
mod dead_letters;
mod endpoint;
mod expiry;
mod group;
mod native;
mod progress;
mod reader;
mod record;
mod republisher;
mod sample;
mod survey;
mod version;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;

use self::{
    cluster::Cluster,
    dead_letters::DeadLetterTopic,
    endpoint::Endpoint,
    progress::Progress,
    survey::{Standing, Subscription},
};
use super::{
    Broker, DeadLetterQueue, Error, ErrorKind, Observation, Pacing, QueueId, Report, Result, Secrets, readable,
    support::{Share, Shared},
    total,
};
use crate::{
    api::{Access, EnvNames, KafkaSource, WorkerPoolSpec, is_topic_name},
    scaling::Seconds,
    settings::{DeadLettering, Settings},
};

static CLUSTERS: Shared<Endpoint, Cluster> = Shared::new();

pub struct Kafka {
    cluster: Arc<Cluster>,
    share: Share,
    group: String,
    topics: Vec<String>,
    default_dead_letter_topics: BTreeMap<String, String>,
    env_names: EnvNames,
    progress: Mutex<Progress>,
    /// One for each dead-letter topic.
    redrives: Vec<Subscription>,
    /// When each dead-letter topic's redrive progress was last committed again.
    renewed_at: Mutex<HashMap<String, Instant>>,
}

impl Kafka {
    pub async fn open(source: &KafkaSource, spec: &WorkerPoolSpec, secrets: &Secrets) -> Result<Self> {
        let settings = Settings::derive(spec);
        let routes = settings.dead_letter.iter().flat_map(|wish| dead_letters::routes(&source.topics, wish));
        let redrives: Vec<_> = routes.map(|route| dead_letters::redrive_of(&route.target)).collect();
        // The rdkafka crate panics on such a name.
        if source.group.contains('\0') || redrives.iter().any(|redrive| !is_topic_name(&redrive.topic)) {
            return Err(ErrorKind::InvalidSource.because(
                "source.kafka.group or the dead-letter topic has a name that Kafka does not allow; set deadLetter.name \
                 to at most 249 letters, digits, dots, hyphens and underscores",
            ));
        }
        let endpoint = Endpoint::read(source, secrets).await?;
        let reset = source.offset_reset.unwrap_or_default();
        Ok(Self {
            share: Share::of(&endpoint.servers, 0)?,
            cluster: CLUSTERS.get_or_create(endpoint, |endpoint| Cluster::start(endpoint, &source.group))?,
            group: source.group.clone(),
            topics: source.topics.clone(),
            default_dead_letter_topics: source.get_default_dead_letter_topics(),
            env_names: spec.worker.env_names.clone().unwrap_or_default(),
            progress: Mutex::new(Progress::new(
                Instant::now(),
                reset,
                spec.scaling.max_wait.0,
                settings.broker_timeout.0,
            )),
            redrives,
            renewed_at: Mutex::default(),
        })
    }

    async fn standing(&self, topic: &str) -> Result<Arc<Standing>> {
        let subscription = Subscription { group: self.group.clone(), topic: topic.into() };
        let standing = self.cluster.standings.get(&subscription, false).await?;
        standing.ok_or_else(|| ErrorKind::BadReply.because(format!("Kafka said nothing of topic {topic}")))?
    }

    /// The dead letters that have not been redriven, and the age of the oldest.
    fn dead_letters(&self) -> Option<(u64, Option<Seconds>)> {
        let latest =
            |redrive| self.cluster.standings.latest(redrive)?.ok()??.ok().filter(|one| one.unreadable.is_empty());
        // Collected first, so that every topic is asked for even while one is unknown.
        let topics: Vec<_> = self.redrives.iter().map(latest).collect();
        let topics: Vec<_> = topics.into_iter().collect::<Option<_>>().filter(|_| !self.redrives.is_empty())?;
        let backlogs = || topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.backlog);
        let oldest =
            backlogs().filter(|backlog| backlog.records > 0).map(|backlog| backlog.first_sent_at).min().flatten();
        let age = oldest.map(|sent_at| sent_at.elapsed().unwrap_or_default().as_secs_f64());
        Some((total(backlogs().map(|backlog| Some(backlog.records)))?, age))
    }

    async fn keep_redrive_offsets(&self, topic: &str) -> Result<()> {
        let period = self.cluster.offset_retention() / 4;
        let is_fresh = self.renewed_at.lock().get(topic).is_some_and(|at| at.elapsed() < period);
        let standing = self.cluster.standings.latest(&dead_letters::redrive_of(topic));
        let standing = standing.and_then(|standing| standing.ok()??.ok());
        let was_redriven =
            standing.is_some_and(|standing| standing.partitions.iter().any(|one| one.committed.is_some()));
        if was_redriven && !is_fresh {
            let name = topic.to_owned();
            self.cluster.run(move |reader| dead_letters::renew_progress(reader, &name)).await?;
            self.renewed_at.lock().insert(topic.into(), Instant::now());
        }
        Ok(())
    }
}

#[async_trait]
impl Broker for Kafka {
    async fn observe(&self) -> Result<Observation> {
        let dead_letters = self.dead_letters();
        let (topics, missing) = readable(join_all(self.topics.iter().map(|topic| self.standing(topic))).await)?;
        let incomplete = missing.or_else(|| topics.iter().find_map(|topic| leaderless(topic)));
        let now = (Instant::now(), SystemTime::now());
        let (mut reading, notice) = self.progress.lock().update(now, &topics, self.cluster.offset_retention());
        if incomplete.is_some() {
            // A part that is missing would look like a restart of the counters.
            (reading.arrived, reading.completed) = (None, None);
        }
        Ok(Observation {
            reading,
            dead_letters: dead_letters.map(|(count, _)| count),
            dead_letter_age: dead_letters.and_then(|(_, age)| age),
            incomplete,
            notice,
            ..Observation::default()
        })
    }

    async fn configure(&self, settings: &Settings, access: Access) -> Result<Report> {
        configure::run(self, settings, access).await
    }

    async fn dead_letter_queues(&self, wish: &DeadLettering) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
        let mut queues: Vec<Box<dyn DeadLetterQueue>> = Vec::new();
        let wish = DeadLettering { default_names: self.default_dead_letter_topics.clone(), ..wish.clone() };
        let transfer_endpoint = self.cluster.endpoint.with_transfer_limits();
        let transfer_cluster =
            CLUSTERS.get_or_create(transfer_endpoint, |endpoint| Cluster::start(endpoint, &self.group))?;
        for route in
            dead_letters::routes(&self.topics, &wish).into_iter().filter(|route| !self.topics.contains(&route.target))
        {
            if let Some(topic) = DeadLetterTopic::open(self.cluster.clone(), transfer_cluster.clone(), route).await? {
                queues.push(Box::new(topic));
            }
        }
        Ok(queues)
    }

    /// A poll only picks up the cluster's last round, which paces itself.
    fn pacing(&self, asleep: bool) -> Pacing {
        self.share.pacing(asleep, |_| Duration::ZERO)
    }

    /// Each group has its own copy of a topic.
    fn queues(&self) -> Vec<QueueId> {
        let server = format!("{} {}", self.cluster.endpoint.servers, self.group);
        self.topics.iter().map(|name| QueueId { server: server.clone(), name: name.clone() }).collect()
    }
}

fn leaderless(topic: &Standing) -> Option<Error> {
    let (name, id) = (&topic.topic, topic.unreadable.first()?);
    Some(ErrorKind::Unreachable.because(format!("partition {name}-{id} has no leader; check Kafka's brokers")))
}
