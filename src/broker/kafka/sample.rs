//! The first records after a group's position. Offsets alone overstate lag: transaction markers, aborted
//! records and compacted ones all take an offset. The records also give the age.

use std::{
    collections::HashMap,
    ops::Range,
    time::{Duration, Instant, SystemTime},
};

use rdkafka::Message;

use super::reader::{Reader, timestamp};

const MOST_RECORDS: usize = 100;
const MOST_BYTES: usize = 64 << 10;
/// A busy topic outruns every sample, so it is not sampled more often than this.
const REST: Duration = Duration::from_secs(3);
/// Usually the login may not Read, which is allowed, and the broker logs each refusal.
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// Every record that exists in a stretch of one partition.
#[derive(Debug, Default)]
struct Sample {
    covers: Range<i64>,
    records: Vec<(i64, Option<SystemTime>)>,
    bytes: usize,
}

/// What a group has left to do in one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    /// Exact as far as the sample reaches; beyond that, each offset counts as a record.
    pub records: u64,
    pub first_sent_at: Option<SystemTime>,
}

impl Sample {
    /// `None` if it shows neither the next record, nor that there is none.
    fn backlog(&self, unread: &Range<i64>) -> Option<Backlog> {
        let mut records = self.records.iter().filter(|(offset, _)| unread.contains(offset)).peekable();
        let first = records.peek().copied();
        let beyond = length(&(self.covers.end..unread.end));
        (self.covers.contains(&unread.start) && (first.is_some() || beyond == 0)).then(|| Backlog {
            records: records.count() as u64 + beyond,
            first_sent_at: first.and_then(|first| first.1),
        })
    }
}

pub fn length(offsets: &Range<i64>) -> u64 {
    offsets.end.saturating_sub(offsets.start).try_into().unwrap_or(0)
}

/// The samples of one topic, for one group.
#[derive(Default)]
pub struct Samples {
    partitions: HashMap<i32, Sample>,
    /// The longest overdue goes first.
    pub due_at: Option<Instant>,
    /// Consecutive samples that read nothing before their timeout.
    timeout_count: u32,
}

impl Samples {
    pub fn backlog(&self, partition: i32, unread: &Range<i64>) -> Backlog {
        self.sampled(partition, unread).unwrap_or(Backlog { records: length(unread), first_sent_at: None })
    }

    fn sampled(&self, partition: i32, unread: &Range<i64>) -> Option<Backlog> {
        self.partitions.get(&partition)?.backlog(unread)
    }

    /// Samples the partitions whose next record is not known, for `time` at most.
    pub fn refresh(&mut self, reader: &Reader, topic: &str, mut unread: HashMap<i32, Range<i64>>, time: Duration) {
        // An empty backlog needs no sample, and a topic that was made anew must not meet the old one.
        self.partitions.retain(|partition, _| unread.get(partition).is_some_and(|unread| !unread.is_empty()));
        unread.retain(|partition, unread| !unread.is_empty() && self.sampled(*partition, unread).is_none());
        if unread.is_empty() || time.is_zero() || self.due_at > Some(Instant::now()) {
            return;
        }
        let mut found: HashMap<i32, Sample> = HashMap::new();
        let reached = reader.read(topic, &unread, time, |record| {
            let sample = found.entry(record.partition()).or_default();
            sample.records.push((record.offset(), timestamp(record)));
            sample.bytes += record.payload_len();
            sample.records.len() < MOST_RECORDS && sample.bytes < MOST_BYTES
        });
        let Ok(reached) = reached else {
            self.due_at = Some(Instant::now() + REST_AFTER_REFUSAL);
            return;
        };
        let idle = found.is_empty() && reached.iter().all(|(partition, end)| *end == unread[partition].end);
        // A record above the response limit closes the connection each time that it is fetched.
        let has_timed_out = reached.iter().all(|(partition, end)| *end == unread[partition].start);
        let backoff = REST.saturating_mul(2_u32.saturating_pow(self.timeout_count)).min(REST_AFTER_REFUSAL);
        self.timeout_count = if has_timed_out { self.timeout_count.saturating_add(1) } else { 0 };
        let interval = if has_timed_out { backoff } else { REST };
        self.due_at = Some(Instant::now() + if idle { Duration::ZERO } else { interval });
        for (partition, end) in reached {
            let sample = found.remove(&partition).unwrap_or_default();
            self.partitions.insert(partition, Sample { covers: unread[&partition].start..end, ..sample });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_records_that_exist_are_counted() {
        let sample = Sample { covers: 10..20, records: vec![(12, None), (15, None)], bytes: 0 };
        for (case, unread, records) in [
            ("gaps are skipped", 10..20, Some(2)),
            ("the position has moved on", 13..20, Some(1)),
            ("only markers are left", 16..20, Some(0)),
            ("offsets past the sample count in full", 13..25, Some(6)),
            ("something new came after the markers", 16..21, None),
            ("the group was rewound", 9..20, None),
            ("the group has left the sample behind", 20..25, None),
        ] {
            assert_eq!(sample.backlog(&unread).map(|backlog| backlog.records), records, "{case}");
        }
    }
}
