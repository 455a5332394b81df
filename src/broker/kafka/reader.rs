//! Blocking reads of one cluster, each with a deadline. It never subscribes, so it joins no group.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    ops::Range,
    time::{Duration, Instant, SystemTime},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    client::NativeClient,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
    metadata::MetadataBroker,
};

use super::{
    endpoint::{Endpoint, Trouble, code_of, refusal},
    group::GroupDescription,
    native::{self, Commits},
};
use crate::broker::{Error, ErrorKind, Result, support::CALL_DEADLINE};

/// Long enough that an outage does not bring a new client with every round.
const CLOSE_AFTER_TIMEOUT: Duration = Duration::from_secs(10);
/// While a coordinator moves, every client gets the same error, so each lives at least this long.
const MIN_CLIENT_LIFETIME: Duration = Duration::from_secs(2);
/// librdkafka searches the whole list for each partition in it.
const PARTITIONS_A_CALL: usize = 200;

pub struct Reader {
    consumer: BaseConsumer<Trouble>,
    /// A record above the response limit closes its connection, which must not be the one for offsets.
    fetcher: BaseConsumer<Trouble>,
    servers: String,
    /// The addresses in the last metadata. The next client starts from them too, as `servers` may be down.
    known_brokers: RefCell<Vec<String>>,
    created_at: Instant,
    close_at: Cell<Option<Instant>>,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub partitions: Vec<i32>,
    /// Those that cannot be read now.
    pub leaderless: HashSet<i32>,
    pub replicas: usize,
    /// One of the cluster's brokers.
    pub broker: Option<i32>,
}

/// Offsets, by topic and partition.
pub type Ranges = HashMap<(String, i32), Range<i64>>;

impl Reader {
    /// librdkafka fetches only with a `group`, whose coordinator it looks up and never uses.
    pub fn new(endpoint: &Endpoint, group: &str, predecessor: Option<&Self>) -> Result<Self> {
        let known_brokers = predecessor.map(|reader| reader.known_brokers.borrow().clone()).unwrap_or_default();
        let bootstrap_servers = [std::slice::from_ref(&endpoint.servers), &known_brokers].concat().join(",");
        let settings = [
            ("bootstrap.servers", bootstrap_servers.as_str()),
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            // An aborted record is no work, and one in an open transaction is none yet.
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            // Fetch little beyond what is asked for.
            ("max.partition.fetch.bytes", "65536"),
            ("fetch.max.bytes", "4194304"),
            ("queued.max.messages.kbytes", "4096"),
            ("queued.min.messages", "1"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.wait.max.ms", "10"),
        ];
        Ok(Self {
            consumer: endpoint.client(&settings)?,
            fetcher: endpoint.client(&settings)?,
            servers: endpoint.servers.clone(),
            known_brokers: known_brokers.into(),
            created_at: Instant::now(),
            close_at: Cell::new(None),
        })
    }

    /// Whether a call to a coordinator has left the client unusable: see `coordinator_failure`.
    pub fn must_be_closed(&self) -> bool {
        self.close_at.get().is_some_and(|at| at <= Instant::now())
    }

    pub fn native(&self) -> &NativeClient {
        self.consumer.client().native_client()
    }

    /// Hands the connection errors that have piled up to `Trouble`.
    pub fn serve_events(&self) {
        while self.consumer.poll(Duration::from_millis(1)).is_some() {}
        while self.fetcher.poll(Duration::ZERO).is_some() {}
    }

    fn failure(&self, code: Code, action: &str) -> Error {
        self.serve_events();
        self.consumer.context().explain(&self.servers, code, action)
    }

    /// The outer error is the cluster's, and the inner one the topic's.
    pub fn topic(&self, name: &str) -> Result<Result<Topic>> {
        let action = format!("Describe topic {name}");
        let metadata = self.consumer.fetch_metadata(Some(name), CALL_DEADLINE);
        let metadata = metadata.map_err(|error| self.failure(code_of(error), &action))?;
        self.serve_events();
        self.consumer.context().clear();
        self.known_brokers.replace(metadata.brokers().iter().map(format_broker_address).collect());
        let topic = metadata.topics().first();
        let partitions = topic.map_or(&[][..], |topic| topic.partitions());
        Ok(match topic.and_then(|topic| topic.error()).map(Code::from) {
            None if !partitions.is_empty() => Ok(Topic {
                partitions: partitions.iter().map(|partition| partition.id()).collect(),
                leaderless: partitions.iter().filter(|one| one.leader() < 0).map(|one| one.id()).collect(),
                replicas: partitions[0].replicas().len(),
                broker: metadata.brokers().first().map(|broker| broker.id()),
            }),
            None | Some(Code::UnknownTopicOrPartition) => Err(ErrorKind::QueueNotFound
                .because(format!("topic {name} does not exist; create it, or correct source.kafka.topics"))),
            Some(code) => Err(refusal(code, &action)),
        })
    }

    /// The offsets that each partition holds.
    pub fn ranges<'a>(&self, partitions: impl IntoIterator<Item = (&'a str, i32)>) -> Result<Ranges> {
        let (mut ranges, deadline) = (Ranges::new(), Instant::now() + 2 * CALL_DEADLINE);
        for part in Vec::from_iter(partitions).chunks(PARTITIONS_A_CALL) {
            ranges.extend(self.ranges_at_once(&partition_list(part.iter().copied()), deadline)?);
        }
        Ok(ranges)
    }

    /// In two requests to each leader.
    fn ranges_at_once(&self, partitions: &TopicPartitionList, deadline: Instant) -> Result<Ranges> {
        let at = |edge| {
            let (mut asked, left) = (partitions.clone(), deadline.saturating_duration_since(Instant::now()));
            let found = asked
                .set_all_offsets(edge)
                .and_then(|()| self.consumer.offsets_for_times(asked, left.min(CALL_DEADLINE)));
            found.map(|found| found.to_topic_map()).map_err(|error| self.failure(code_of(error), "list offsets"))
        };
        let (starts, ends) = (at(Offset::Beginning)?, at(Offset::End)?);
        let range = |(key, end)| match (starts.get(&key)?, end) {
            // An open transaction can hold the end below a start that has moved on.
            (&Offset::Offset(start), Offset::Offset(end)) => Some((key, start..end.max(start))),
            _ => None,
        };
        Ok(ends.into_iter().filter_map(range).collect())
    }

    pub fn committed(&self, groups: &[(&str, TopicPartitionList)]) -> Vec<Result<Commits>> {
        let explain = |group, code| self.coordinator_failure(code, &format!("Describe group {group}"));
        let answers = native::committed(self.native(), groups).into_iter().zip(groups);
        answers.map(|(answer, (group, _))| answer.map_err(|code| explain(group, code))).collect()
    }

    pub fn describe_groups(&self, groups: &[&str]) -> Vec<Result<GroupDescription>> {
        let explain = |group, code| self.coordinator_failure(code, &format!("Describe group {group}"));
        let replies = native::describe_groups(self.native(), groups).into_iter().zip(groups);
        replies.map(|(reply, group)| reply.map_err(|code| explain(group, code))).collect()
    }

    pub fn commit(&self, group: &str, topic: &str, offsets: HashMap<i32, i64>) -> Result<()> {
        native::commit(self.native(), group, &offset_list(topic, offsets))
            .map_err(|code| self.coordinator_failure(code, &format!("Read group {group} and topic {topic}")))
    }

    fn coordinator_failure(&self, code: Code, action: &str) -> Error {
        let close_at = match code {
            // See `native::COORDINATOR_TIMEOUT`.
            Code::OperationTimedOut => Some(Instant::now() + CLOSE_AFTER_TIMEOUT),
            // librdkafka's admin calls never evict a cached coordinator whose broker is up.
            Code::NotCoordinator | Code::CoordinatorNotAvailable => Some(self.created_at + MIN_CLIENT_LIFETIME),
            _ => None,
        };
        self.close_at.set(self.close_at.get().into_iter().chain(close_at).min());
        self.failure(code, action)
    }

    /// Shows `visit` the records in each partition's range, until it answers false for that partition or
    /// `time` is up. Returns the offset up to which each partition has been seen.
    pub fn read(
        &self,
        topic: &str,
        ranges: &HashMap<i32, Range<i64>>,
        time: Duration,
        mut visit: impl FnMut(&BorrowedMessage) -> bool,
    ) -> Result<HashMap<i32, i64>> {
        let deadline = Instant::now() + time;
        let mut reached: HashMap<_, _> = ranges.iter().map(|(partition, range)| (*partition, range.start)).collect();
        let mut open: HashSet<_> = ranges.keys().copied().collect();
        let mut fetch = || {
            self.fetcher.incremental_assign(&offset_list(topic, reached.clone()))?;
            while let Some(left) = deadline.checked_duration_since(Instant::now()).filter(|_| !open.is_empty()) {
                let (partition, record) = match self.fetcher.poll(left) {
                    Some(Ok(record)) if record.topic() == topic => (record.partition(), Some(record)),
                    Some(Err(KafkaError::PartitionEOF(partition))) => (partition, None),
                    // librdkafka may skip a batch that it cannot decode, which would look like a gap in the log.
                    Some(Err(
                        error @ KafkaError::MessageConsumption(
                            Code::TopicAuthorizationFailed
                            | Code::BadCompression
                            | Code::BadMessage
                            | Code::NotImplemented,
                        ),
                    )) => return Err(error),
                    _ => continue,
                };
                let Some(range) = ranges.get(&partition).filter(|_| open.contains(&partition)) else { continue };
                let (next, more) = match record.filter(|record| record.offset() < range.end) {
                    Some(record) => (record.offset() + 1, visit(&record)),
                    None => (range.end, false),
                };
                reached.insert(partition, next);
                if !more || next == range.end {
                    open.remove(&partition);
                    self.fetcher.incremental_unassign(&partition_list([(topic, partition)]))?;
                }
            }
            Ok(())
        };
        let fetched = fetch();
        let released = self.fetcher.unassign();
        fetched.and(released).map_err(|error| self.failure(code_of(error), &format!("Read topic {topic}")))?;
        Ok(reached)
    }
}

fn format_broker_address(broker: &MetadataBroker) -> String {
    let (host, port) = (broker.host(), broker.port());
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub fn partition_list<'a>(partitions: impl IntoIterator<Item = (&'a str, i32)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, partition);
    }
    list
}

fn offset_list(topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        // It refuses only a negative offset, which no range holds.
        let _ = list.add_partition(topic, partition).set_offset(Offset::Offset(offset));
    }
    list
}

pub fn timestamp(record: &impl Message) -> Option<SystemTime> {
    let millis = u64::try_from(record.timestamp().to_millis()?).ok().filter(|millis| *millis > 0)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}
