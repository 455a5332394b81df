//! Any queue that has an exporter, read through PromQL. It can be observed, but not configured.

mod client;
mod freshness;
mod recording_rules;
mod selectors;

use async_trait::async_trait;
pub use client::{Client, Number, Series};

use super::{
    Broker, Notice, Observation, Pacing, QueueId, Report, Result, Secrets,
    support::{Share, at_rate},
};
use crate::{
    api::{Access, PrometheusSource, SettingState, SettingStatus},
    scaling::{MeasuredAge, Reading},
    settings::Settings,
};

const FIELD: &str = "source.prometheus";
/// Each takes two requests: one for its value, and one for the age of its samples.
const QUERIES_PER_SECOND: u32 = 100;

pub(super) struct Prometheus {
    client: Client,
    share: Share,
    source: PrometheusSource,
}

impl Prometheus {
    pub async fn open(source: &PrometheusSource, secrets: &Secrets) -> Result<Self> {
        let client = Client::open(&source.server, FIELD, secrets).await?;
        let PrometheusSource { age, in_flight, completed, dead_letters, .. } = source;
        let queries = 1 + [age, in_flight, completed, dead_letters].into_iter().flatten().count();
        Ok(Self { share: Share::of(&client.name, queries)?, client, source: source.clone() })
    }

    async fn number(&self, name: &str, query: &str) -> Result<Number> {
        self.client.number(query, &format!("{FIELD}.{name}")).await
    }

    async fn optional(&self, name: &str, query: &Option<String>) -> Result<Option<Number>> {
        let Some(query) = query else { return Ok(None) };
        self.number(name, query).await.map(Some)
    }

    fn measured(&self, Number { value, staleness }: Number) -> MeasuredAge {
        // An age that is worked out from the clock has gone on growing since the scrape.
        let is_current = self.source.age.as_ref().is_some_and(|query| query.contains("time()"));
        let staleness = if is_current { staleness.min(value) } else { staleness };
        MeasuredAge { age: if is_current { value - staleness } else { value }, staleness }
    }
}

#[async_trait]
impl Broker for Prometheus {
    async fn observe(&self) -> Result<Observation> {
        let source = &self.source;
        let (depth, in_flight, age, completed, dead_letters) = futures::join!(
            self.number("depth", &source.depth),
            self.optional("inFlight", &source.in_flight),
            self.optional("age", &source.age),
            self.optional("completed", &source.completed),
            self.optional("deadLetters", &source.dead_letters),
        );
        let ready = count(depth?);
        // An empty queue has no oldest message, so its exporter may well give no age.
        let age = if ready > 0 { age } else { Ok(None) };
        let known = |answer: &Result<Option<Number>>| *answer.as_ref().ok()?;
        let unknown = [&age, &completed, &dead_letters].into_iter().find_map(|answer| answer.as_ref().err());
        Ok(Observation {
            reading: Reading {
                ready,
                in_flight: known(&in_flight).map(count),
                oldest: known(&age).map(|age| self.measured(age)),
                completed: known(&completed).map(count),
                ..Reading::default()
            },
            dead_letters: known(&dead_letters).map(count),
            notice: unknown.map(|error| Notice {
                reason: "QueryUnusable",
                message: error.message.clone(),
                stalls_work: false,
            }),
            incomplete: in_flight.err(),
            ..Observation::default()
        })
    }

    async fn configure(&self, settings: &Settings, _: Access) -> Result<Report> {
        let unsupported = |name, cure: String| {
            SettingStatus::new(name, SettingState::Unsupported, format!("Prometheus only shows the queue; {cure}"))
        };
        let timeout = format!("have it leave a message with its worker for {} at least", settings.broker_timeout);
        let dead_letter = settings.dead_letter.iter().map(|wish| {
            let watch = match self.source.dead_letters {
                Some(_) => String::new(),
                None => format!(", and set {FIELD}.deadLetters to count them"),
            };
            let cure = format!("have it or the worker set jobs aside after {} attempts{watch}", wish.attempts());
            unsupported("dead-letter queue", cure)
        });
        Ok(Report {
            settings: vec![unsupported("broker timeout", timeout)],
            dead_letter: dead_letter.collect(),
            ..Report::default()
        })
    }

    fn pacing(&self, asleep: bool) -> Pacing {
        self.share.pacing(asleep, at_rate(QUERIES_PER_SECOND))
    }

    /// Nothing is written, so no two pools can disagree about a queue.
    fn queues(&self) -> Vec<QueueId> {
        Vec::new()
    }
}

/// An average of half a message is still work.
fn count(number: Number) -> u64 {
    number.value.ceil() as u64
}
