//! Dead-letter topics. A redrive removes nothing: it copies, and commits how far it got for a group of its own.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::{
    cluster::Cluster,
    endpoint::TRANSFER_TIMEOUT,
    reader::{Reader, partition_list},
    record::Record,
    republisher::Republisher,
    sample::length,
    survey::{Partition, Subscription},
};
use crate::{
    broker::{DeadLetter, DeadLetterQueue, Error, ErrorKind, Result},
    settings::DeadLettering,
};

/// A batch ends with the record that reaches this size.
const MAX_BATCH_BYTES: usize = 4 << 20;
/// Covers the move of a coordinator. A batch whose progress is not committed is copied again by the next run.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);
const COMMIT_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A dead-letter topic, and the pool's topics that use it.
#[derive(Clone)]
pub struct Route {
    pub target: String,
    pub sources: Vec<String>,
}

pub fn routes(topics: &[String], wish: &DeadLettering) -> Vec<Route> {
    let mut routes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for topic in topics {
        routes.entry(wish.queue_for(topic)).or_default().push(topic.clone());
    }
    routes.into_iter().map(|(target, sources)| Route { target, sources }).collect()
}

/// Named after the topic, not the pool: every group sees the copies, so pools share the progress too.
pub fn redrive_of(topic: &str) -> Subscription {
    Subscription { group: format!("{topic}-redrive"), topic: topic.into() }
}

fn redrive_standing(reader: &Reader, topic: &str) -> Result<Vec<Partition>> {
    let ids = reader.topic(topic)??.partitions;
    let places = ids.iter().map(|id| (topic, *id));
    let commits = reader.committed(&[(&redrive_of(topic).group, partition_list(places.clone()))]).remove(0)?;
    let partition = |(place, log): ((String, i32), _)| Partition {
        id: place.1,
        log,
        committed: commits.get(&place).copied(),
        ..Partition::default()
    };
    let ranges = reader.ranges(places)?;
    if ranges.len() < ids.len() {
        let message = format!("a partition of topic {topic} has no leader; check Kafka's brokers");
        return Err(ErrorKind::Unreachable.because(message));
    }
    Ok(ranges.into_iter().map(partition).collect())
}

fn commit(reader: &Reader, topic: &str, offsets: HashMap<i32, i64>) -> Result<()> {
    if offsets.is_empty() { Ok(()) } else { reader.commit(&redrive_of(topic).group, topic, offsets) }
}

/// Commits a redrive's progress again, because by default it expires sooner than the records behind it.
pub fn renew_progress(reader: &Reader, topic: &str) -> Result<()> {
    let needed =
        |partition: Partition| Some((partition.id, partition.committed.filter(|at| *at > partition.log.start)?));
    commit(reader, topic, redrive_standing(reader, topic)?.into_iter().filter_map(needed).collect())
}

pub struct DeadLetterTopic {
    cluster: Arc<Cluster>,
    /// Fetches on connections of its own, so that a large record cannot delay a commit.
    transfer_cluster: Arc<Cluster>,
    route: Route,
    /// What had not been redriven when this was opened, less what has been since.
    pending: BTreeMap<i32, Range<i64>>,
    republisher: Option<Republisher>,
    /// Why a dead letter was left. It is returned once all the others have been redriven.
    deferred_error: Option<Error>,
}

impl DeadLetterTopic {
    /// `None` if the topic does not exist.
    pub async fn open(cluster: Arc<Cluster>, transfer_cluster: Arc<Cluster>, route: Route) -> Result<Option<Self>> {
        let topic = route.target.clone();
        let partitions = match cluster.run(move |reader| redrive_standing(reader, &topic)).await {
            Err(error) if error.kind == ErrorKind::QueueNotFound => return Ok(None),
            partitions => partitions?,
        };
        let mut pending: BTreeMap<_, _> = partitions.iter().map(|one| (one.id, one.unread())).collect();
        pending.retain(|_, unread| !unread.is_empty());
        Ok(Some(Self { cluster, transfer_cluster, route, pending, republisher: None, deferred_error: None }))
    }

    /// The first records in `unread`, `limit` at most, and the offset that follows them.
    async fn read_batch(
        &self,
        partition: i32,
        unread: Range<i64>,
        limit: usize,
        max_body_bytes: usize,
    ) -> Result<(Vec<Record>, i64)> {
        let topic = self.route.target.clone();
        let read = move |reader: &Reader| {
            let (mut records, mut byte_count) = (Vec::new(), 0);
            let ranges = HashMap::from([(partition, unread.clone())]);
            let reached = reader.read(&topic, &ranges, TRANSFER_TIMEOUT, |message| {
                let record = Record::from_message(message, max_body_bytes);
                byte_count += record.byte_count;
                records.push(record);
                records.len() < limit && byte_count < MAX_BATCH_BYTES
            })?;
            let next_offset = reached.get(&partition).copied().filter(|offset| *offset > unread.start);
            let message = || format!("Kafka sent no records of partition {topic}-{partition}; try again");
            Ok((records, next_offset.ok_or_else(|| ErrorKind::Unreachable.because(message()))?))
        };
        self.transfer_cluster.run(read).await
    }

    /// Returns the number of records that were redriven, and the error that ended the work on `partition`.
    async fn redrive_batch(
        &mut self,
        partition: i32,
        unread: Range<i64>,
        limit: usize,
    ) -> Result<(usize, Option<Error>)> {
        let (records, batch_end) = match self.read_batch(partition, unread.clone(), limit, usize::MAX).await {
            Ok(batch) => batch,
            Err(error) => return Ok((0, Some(error))),
        };
        let republisher = match self.republisher.take() {
            Some(republisher) => republisher,
            None => Republisher::new(&self.transfer_cluster.endpoint, self.route.clone())?,
        };
        let result = self.republisher.insert(republisher).republish_batch(&records, batch_end == unread.end).await;
        self.deferred_error = self.deferred_error.take().or(result.skip_reason);
        let (next_offset, error) = result.stopped_at.map_or((batch_end, None), |(offset, error)| (offset, Some(error)));
        if next_offset > unread.start {
            self.commit_progress(partition, next_offset).await?;
            self.pending.insert(partition, next_offset..unread.end);
            self.pending.retain(|_, unread| !unread.is_empty());
        }
        Ok((result.redriven_count, error))
    }

    async fn commit_progress(&self, partition: i32, offset: i64) -> Result<()> {
        let deadline = Instant::now() + COMMIT_TIMEOUT;
        loop {
            let topic = self.route.target.clone();
            match self.cluster.run(move |reader| commit(reader, &topic, HashMap::from([(partition, offset)]))).await {
                Err(error) if error.kind == ErrorKind::Unreachable && Instant::now() < deadline => {
                    sleep(COMMIT_RETRY_INTERVAL).await;
                }
                result => return result,
            }
        }
    }
}

#[async_trait]
impl DeadLetterQueue for DeadLetterTopic {
    fn name(&self) -> &str {
        &self.route.target
    }

    async fn depth(&self) -> Result<u64> {
        Ok(self.pending.values().map(length).fold(0, u64::saturating_add))
    }

    async fn peek(&mut self, limit: usize, max_body_bytes: usize) -> Result<Vec<DeadLetter>> {
        let (mut letters, mut decode_error) = (Vec::new(), None);
        for (partition, mut unread) in self.pending.clone() {
            while letters.len() < limit && !unread.is_empty() {
                match self.read_batch(partition, unread.clone(), limit - letters.len(), max_body_bytes).await {
                    Ok((records, next_offset)) => {
                        letters.extend(records.into_iter().map(Record::into_dead_letter));
                        unread.start = next_offset;
                    }
                    Err(error) if error.kind == ErrorKind::BadReply => {
                        decode_error = Some(error);
                        break;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        letters.sort_by_key(|letter| letter.sent_at);
        decode_error.filter(|_| letters.is_empty()).map_or(Ok(letters), Err)
    }

    async fn redrive(&mut self, limit: usize) -> Result<usize> {
        while limit > 0
            && let Some((&partition, unread)) = self.pending.first_key_value()
        {
            let (redriven_count, error) = self.redrive_batch(partition, unread.clone(), limit).await?;
            if let Some(error) = error {
                if error.kind == ErrorKind::Unreachable {
                    return Err(error);
                }
                self.pending.remove(&partition);
                self.deferred_error = Some(error);
            }
            if redriven_count > 0 {
                return Ok(redriven_count);
            }
        }
        self.deferred_error.take().map_or(Ok(0), Err)
    }

    fn redrive_warning(&self) -> Option<&'static str> {
        Some("Kafka cannot move a record, so each is copied, and every consumer group on the topic sees the copies")
    }
}
