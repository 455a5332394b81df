//! Copies dead letters to their source topics. Redrive progress is one offset for each partition, so a record that
//! cannot be redriven is appended to the dead-letter topic again: it stays a dead letter and blocks no other.

use std::time::SystemTime;

use futures::future::join_all;
use rdkafka::{
    error::RDKafkaErrorCode as Code,
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};

use super::{
    dead_letters::Route,
    endpoint::{Endpoint, MAX_TRANSFER_BYTES, TRANSFER_TIMEOUT, Trouble, code_of, refusal},
    record::{HEADER_PREFIX, Record, TOPIC_HEADERS},
};
use crate::broker::{Error, ErrorKind, Result};

pub struct Republisher {
    producer: FutureProducer<Trouble>,
    route: Route,
}

#[derive(Default)]
pub struct BatchResult {
    pub redriven_count: usize,
    /// Why the first record that stays a dead letter was not redriven.
    pub skip_reason: Option<Error>,
    /// The first offset that the progress must not pass, and why.
    pub stopped_at: Option<(i64, Error)>,
}

impl Republisher {
    pub fn new(endpoint: &Endpoint, route: Route) -> Result<Self> {
        let producer = endpoint.client(&[
            ("enable.idempotence", "true"),
            ("message.timeout.ms", &TRANSFER_TIMEOUT.as_millis().to_string()),
            ("message.max.bytes", &MAX_TRANSFER_BYTES.to_string()),
            // Batches stay well below any topic's limit, and compress, as the originals may have.
            ("batch.size", "65536"),
            ("compression.type", "lz4"),
            // The Java client's, for a keyed record whose partition is not known.
            ("partitioner", "murmur2_random"),
        ])?;
        Ok(Self { producer, route })
    }

    /// `records` are consecutive in one partition. `is_last_batch` says that no dead letter follows them.
    pub async fn republish_batch(&self, records: &[Record], is_last_batch: bool) -> BatchResult {
        let mut result = BatchResult::default();
        let mut records: Vec<_> = records.iter().map(|record| (record, self.find_source_topic(record))).collect();
        // These block nothing, so they stay where they are.
        while is_last_batch && let Some((record, Err(error))) = records.pop_if(|(_, topic)| topic.is_err()) {
            result.stopped_at = Some((record.offset, error));
        }

        // These go first: if one cannot be appended, copies of the records behind it would repeat on every run.
        let unroutable = records.iter().filter_map(|(record, topic)| Some((*record, topic.as_ref().err()?)));
        let append = async |(record, reason): (&Record, &Error)| {
            self.append_dead_letter(record, reason).await.err().map(|error| (record.offset, error))
        };
        if let Some((offset, error)) = join_all(unroutable.map(append)).await.into_iter().flatten().next() {
            records.retain(|(record, _)| record.offset < offset);
            result.stopped_at = Some((offset, error));
        }
        result.skip_reason = records.iter().find_map(|(_, topic)| topic.clone().err());

        let routable: Vec<_> = records.into_iter().filter_map(|(record, topic)| Some((record, topic.ok()?))).collect();
        // After a run that stopped at a rejected record, that one is first, and the rest must not be sent again.
        let (first, rest) = routable.split_at(routable.len().min(1));
        for records in [first, rest] {
            if let Err(stopped_at) = self.send_copies(records, &mut result).await {
                return BatchResult { stopped_at: Some(stopped_at), ..result };
            }
        }
        result
    }

    /// The error holds the offset of the first record that is neither copied nor appended.
    async fn send_copies(&self, records: &[(&Record, &str)], result: &mut BatchResult) -> Result<(), (i64, Error)> {
        let copies = records.iter().map(|(record, topic)| self.send_copy(record, topic, get_source_partition(record)));
        for ((record, topic), sent) in records.iter().zip(join_all(copies).await) {
            let sent = match sent {
                Err(Code::UnknownPartition) => self.send_copy(record, topic, None).await,
                // The broker rejects a whole produce batch for one record, so each is tried alone.
                Err(code) if is_record_rejection(code) => {
                    self.send_copy(record, topic, get_source_partition(record)).await
                }
                sent => sent,
            };
            let Err(code) = sent else {
                result.redriven_count += 1;
                continue;
            };
            let skip_reason = if is_record_rejection(code) {
                let reason = ErrorKind::BadReply.because(format!(
                    "topic {topic} rejects dead letter {} of {}: {code}; check its max.message.bytes and cleanup.policy",
                    record.format_id(),
                    self.route.target
                ));
                self.append_dead_letter(record, &reason).await.map(|()| reason)
            } else {
                Err(refusal(code, &format!("Write topic {topic}")))
            };
            result.skip_reason.get_or_insert(skip_reason.map_err(|error| (record.offset, error))?);
        }
        Ok(())
    }

    fn find_source_topic(&self, record: &Record) -> Result<&str> {
        let Route { target, sources } = &self.route;
        let found = match (record.find_header(&TOPIC_HEADERS), sources.as_slice()) {
            (Some(named), _) => sources.iter().find(|source| **source == named),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        found.map(String::as_str).ok_or_else(|| {
            ErrorKind::InvalidSource.because(format!(
                "dead letter {} of {target} has no {} header that names one of this pool's topics ({}); give each topic \
                 a dead-letter topic of its own",
                record.format_id(),
                TOPIC_HEADERS[0],
                sources.join(", "),
            ))
        })
    }

    /// The copy gets a new timestamp: with its old one it would be late, or past retention, on arrival.
    async fn send_copy(&self, record: &Record, topic: &str, partition: Option<i32>) -> Result<(), Code> {
        let copy = build_record(record, topic, |name| !name.starts_with(HEADER_PREFIX));
        self.send_record(FutureRecord { partition, ..copy }).await
    }

    async fn append_dead_letter(&self, record: &Record, reason: &Error) -> Result<()> {
        let topic = &self.route.target;
        let age_since_epoch = record.sent_at.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        let timestamp = age_since_epoch.and_then(|age| age.as_millis().try_into().ok());
        let copy =
            FutureRecord { partition: Some(record.partition), timestamp, ..build_record(record, topic, |_| true) };
        self.send_record(copy).await.map_err(|code| {
            let error = refusal(code, &format!("Write topic {topic}"));
            error.kind.because(format!("{reason}. It blocks the rest of its partition, because {error}"))
        })
    }

    async fn send_record(&self, record: FutureRecord<'_, [u8], [u8]>) -> Result<(), Code> {
        self.producer.send(record, TRANSFER_TIMEOUT).await.map(drop).map_err(|(error, _)| code_of(error))
    }
}

fn build_record<'a>(
    record: &'a Record,
    topic: &'a str,
    keeps_header: impl Fn(&str) -> bool,
) -> FutureRecord<'a, [u8], [u8]> {
    let kept_headers = record.headers.iter().filter(|(name, _)| keeps_header(name));
    let headers = kept_headers
        .fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: value.as_deref() }));
    FutureRecord { key: record.key.as_deref(), payload: record.body.as_deref(), ..FutureRecord::to(topic) }
        .headers(headers)
}

fn get_source_partition(record: &Record) -> Option<i32> {
    record.find_header(&["workerpool-partition"])?.parse().ok().filter(|partition| *partition >= 0)
}

/// The topic accepts writes, but not this record.
fn is_record_rejection(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord | Code::InvalidMessage)
}
