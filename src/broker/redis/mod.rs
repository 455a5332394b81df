//! Redis: plain lists, and Celery's queues. Counts are exact, and a poll is one `LLEN` for each list.

mod assess;
mod celery;
mod connection;
mod dead_letters;
mod endpoint;
mod failover;
mod layout;
mod lengths;
mod link;
mod reply;
mod role;
mod scripts;
mod sentinel;
mod spelling;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::failover::Redis;
use self::{
    celery::{Celery, Store},
    dead_letters::DeadLetterList,
    endpoint::Endpoint,
    layout::Layout,
    lengths::{Keys, Lengths},
    link::Link,
    spelling::Spelling,
};
use super::{
    Broker, DeadLetterQueue, Error, Notice, Observation, Pacing, QueueId, Report, Result, readable,
    support::{Share, Shared},
    total,
};
use crate::{
    api::{Access, RedisSource, WorkerPoolSpec},
    scaling::{Reading, Seconds},
    settings::{DeadLettering, Settings},
};

const MOST_COMMANDS_A_SECOND: usize = 10_000;
/// How often to look at what scaling does not depend on.
const ASIDE_PERIOD: Duration = Duration::from_secs(5);

static SERVERS: Shared<Endpoint, Server> = Shared::new();

/// One database under one login.
struct Server {
    id: String,
    link: Arc<Link>,
    lengths: Lengths,
    stores: Shared<Layout, Store>,
    spellings: Shared<(Layout, bool), Spelling>,
}

/// One pool's lists in one database.
struct Database {
    server: Arc<Server>,
    share: Share,
    layout: Layout,
    queues: Vec<String>,
    /// The lists in which jobs wait, queue by queue; then any that hold running jobs.
    lists: Keys,
    waiting_lists: usize,
    dead_letter_lists: Keys,
    celery: Option<Celery>,
    spelling: Arc<Spelling>,
    aside: Mutex<Aside>,
}

#[derive(Default)]
struct Aside {
    read_at: Option<Instant>,
    dead_letters: Option<u64>,
    oldest_failed_at: Option<Seconds>,
    /// The queues of which there has been no sign.
    unseen: Vec<String>,
    doubt: Option<Notice>,
}

impl Database {
    fn open(endpoint: Endpoint, source: &RedisSource, spec: &WorkerPoolSpec) -> Result<Self> {
        let server = SERVERS.get_or_create(endpoint, |endpoint| {
            let link = Arc::new(Link::new(endpoint)?);
            Ok(Server {
                id: format!("{} database {}", link.name, endpoint.database),
                lengths: Lengths::start(link.clone()),
                link,
                stores: Shared::new(),
                spellings: Shared::new(),
            })
        })?;
        let (settings, is_celery) = (Settings::derive(spec), source.is_celery(&spec.worker));
        let (layout, queues, link) = (Layout::of(source, is_celery), &source.queues, &server.link);

        let celery = is_celery.then(|| {
            let store =
                server.stores.get_or_create(layout.clone(), |_| Ok(Store::new(link.clone(), layout.clone())))?;
            Ok(Celery::new(store, source.visibility_timeout(), settings.broker_timeout))
        });
        let celery = celery.transpose()?;
        let start_spelling = |_: &_| Ok(Spelling::start(link.clone(), layout.clone(), is_celery));
        let spelling = server.spellings.get_or_create((layout.clone(), is_celery), start_spelling)?;
        spelling.claim(queues);

        let mut lists: Vec<_> = queues.iter().flat_map(|queue| layout.lists(queue)).collect();
        let waiting_lists = lists.len();
        if let Some(suffix) = &source.processing_suffix {
            lists.extend(queues.iter().map(|queue| layout.key(queue) + suffix));
        }
        let dead_letter_queues = settings.dead_letter.iter().flat_map(|wish| by_dead_letter_queue(queues, wish));
        Ok(Self {
            dead_letter_lists: dead_letter_queues.flat_map(|(name, _)| layout.lists(&name)).collect(),
            aside: Mutex::new(Aside { unseen: queues.clone(), ..Aside::default() }),
            queues: queues.clone(),
            share: Share::of(&link.name, lists.len())?,
            lists: lists.into(),
            waiting_lists,
            server,
            layout,
            celery,
            spelling,
        })
    }

    /// The depth of the dead-letter lists, and when the oldest task in them failed.
    async fn read_dead_letters(&self) -> Option<(u64, Option<Seconds>)> {
        let lists = Some(&self.dead_letter_lists).filter(|lists| !lists.is_empty())?;
        let (lengths, _) = self.server.lengths.of(lists).await.ok()?;
        let depth = total(lengths.iter().map(|length| length.clone().ok()))?;
        let mut times = Vec::new();
        for list in filled(lists, &lengths).into_iter().filter(|_| self.celery.is_some()) {
            let oldest = scripts::oldest_headers(&self.server.link, list, 1, celery::message::FAILED_AT).await;
            times.extend(oldest.into_iter().flatten().flatten().filter_map(|time| celery::moment(&time)));
        }
        Some((depth, times.into_iter().min_by(f64::total_cmp)))
    }

    /// Adds the dead letters, and any doubt about a queue's name.
    async fn add_aside(&self, seen: &mut Observation, waiting: &[Result<u64>], running: &[Result<u64>]) {
        let now = Instant::now();
        let read_at = self.aside.lock().read_at;
        let due = read_at.is_none_or(|at| now - at >= ASIDE_PERIOD);
        if read_at.is_none() && self.celery.is_some() && seen.reading.depth() == 0 {
            Box::pin(self.spelling.wait_for_findings(&self.queues)).await;
        }
        let dead_letters = if due { Some(Box::pin(self.read_dead_letters()).await) } else { None };

        let aside = &mut *self.aside.lock();
        let unseen = aside.unseen.len();
        let Reading { ready, in_flight, delayed, .. } = seen.reading;
        if unseen > 0 && ready.max(in_flight.max(delayed).unwrap_or(0)) > 0 {
            let by_queue = waiting.chunks((self.waiting_lists / self.queues.len()).max(1));
            for (index, (queue, lengths)) in self.queues.iter().zip(by_queue).enumerate() {
                let mut lengths = lengths.iter().chain(running.get(index)).flatten();
                if self.queues.len() == 1 || lengths.any(|length| *length > 0) {
                    aside.unseen.retain(|other| other != queue);
                }
            }
        }
        if let Some(read) = dead_letters {
            aside.read_at = Some(now);
            (aside.dead_letters, aside.oldest_failed_at) = read.map_or((None, None), |(depth, at)| (Some(depth), at));
        }
        if due || aside.unseen.len() < unseen {
            aside.doubt = self.spelling.check(&mut aside.unseen);
        }
        let set_bit = |mask: u64, queue| mask << 1 | u64::from(aside.unseen.contains(queue));
        seen.reading.unseen_queues = self.queues.iter().rev().fold(0, set_bit);
        seen.dead_letters = aside.dead_letters;
        seen.dead_letter_age = aside.oldest_failed_at.map(|at| (celery::now() - at).max(0.0));
        seen.notice = seen.notice.take().or_else(|| aside.doubt.clone());
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.spelling.release(&self.queues);
    }
}

#[async_trait]
impl Broker for Database {
    async fn observe(&self) -> Result<Observation> {
        let (lengths, state) = self.server.lengths.of(&self.lists).await?;
        let (waiting, running) = lengths.split_at(self.waiting_lists);
        let (_, incomplete) = readable(lengths.clone())?;
        let sum = |lengths: &[Result<u64>]| total(lengths.iter().flatten().copied().map(Some));
        let mut seen = Observation {
            reading: Reading {
                ready: sum(waiting).unwrap_or_default(),
                in_flight: sum(running).filter(|_| !running.is_empty()),
                ..Reading::default()
            },
            ready_by_queue: waiting.iter().flatten().copied().collect(),
            incomplete: incomplete.or(state.staleness_error),
            ..Observation::default()
        };
        if let Some(celery) = &self.celery {
            celery.add_to(&mut seen, &self.server.link, &self.queues, &filled(&self.lists, waiting)).await;
        }
        let version_notice =
            |error: Error| Notice { reason: "UnsupportedVersion", message: error.message, stalls_work: false };
        seen.notice = seen.notice.take().or(state.version_error.map(version_notice));
        self.add_aside(&mut seen, waiting, running).await;
        Ok(seen)
    }

    async fn configure(&self, settings: &Settings, _: Access) -> Result<Report> {
        Ok(assess::report(settings, &self.queues, self.celery.as_ref().map(|celery| celery.visibility_timeout)))
    }

    async fn dead_letter_queues(&self, wish: &DeadLettering) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
        let open = |(name, queues)| -> Box<dyn DeadLetterQueue> {
            Box::new(DeadLetterList::new(self.server.clone(), self.layout.clone(), self.celery.is_some(), name, queues))
        };
        Ok(by_dead_letter_queue(&self.queues, wish)
            .into_iter()
            .filter(|(name, _)| !self.queues.contains(name))
            .map(open)
            .collect())
    }

    fn pacing(&self, asleep: bool) -> Pacing {
        Pacing { together: true, ..self.share.pacing(asleep, least_interval) }
    }

    fn queues(&self) -> Vec<QueueId> {
        self.queues.iter().map(|name| QueueId { server: self.server.id.clone(), name: self.layout.key(name) }).collect()
    }
}

/// The lists that hold something.
fn filled<'a>(lists: &'a [String], lengths: &[Result<u64>]) -> Vec<&'a str> {
    lists.iter().zip(lengths).filter(|(_, length)| matches!(length, Ok(1..))).map(|(list, _)| list.as_str()).collect()
}

fn by_dead_letter_queue(queues: &[String], wish: &DeadLettering) -> BTreeMap<String, Vec<String>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for queue in queues {
        groups.entry(wish.queue_for(queue)).or_default().push(queue.clone());
    }
    groups
}

/// As lists are added, the wait grows with the cube root, until the budget is used up.
/// It moves in steps of 100 ms, so that pools stay together while others come and go.
fn least_interval(lists: usize) -> Duration {
    let millis = (((lists as f64).cbrt() * 60.0) as usize).max(lists * 1000 / MOST_COMMANDS_A_SECOND);
    Duration::from_millis(if millis < 100 { 0 } else { millis.next_multiple_of(100) as u64 })
}

#[cfg(test)]
mod tests {
    #[test]
    fn polls_are_stretched_as_more_lists_share_a_server() {
        for (lists, millis) in [(1, 0), (30, 200), (750, 600), (7_500, 1_200), (100_000, 10_000)] {
            assert_eq!(super::least_interval(lists).as_millis(), millis, "{lists} lists");
        }
    }
}
