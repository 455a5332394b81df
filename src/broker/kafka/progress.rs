//! Turns where a group stands, and where it stood before, into a reading. Pure.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::{
    expiry::{Expiry, Risk},
    sample::length,
    survey::{Partition, Standing},
};
use crate::{
    api::{OffsetReset, Span},
    broker::{Notice, total},
    scaling::{Lanes, MeasuredAge, Reading},
};

/// Under steady traffic a partition is often empty for a moment, and still needs its consumer.
const IN_USE_FOR: Duration = Duration::from_secs(30);
/// Beside a hot or stuck partition, another keeps its claim to a consumer this long after it fell behind.
const BEHIND_FOR: Duration = Duration::from_secs(300);
/// Two of the default commit intervals.
const COMMIT_DELAY: Duration = Duration::from_secs(10);
const AGE_GOOD_FOR: Duration = Duration::from_secs(10);
const LEAST_HOT_LAG: u64 = 10;
const MOST_NAMES: usize = 5;

pub struct Progress {
    reset: OffsetReset,
    max_wait: Duration,
    stuck_after: Duration,
    partitions: HashMap<String, HashMap<i32, History>>,
    expiry: Expiry,
    oldest: Option<(Duration, Instant)>,
}

#[derive(Clone, Copy)]
struct History {
    /// The last commit that was seen, even if Kafka has forgotten it since.
    committed: Option<i64>,
    /// The earliest time at which that commit can have been made. `None` if it predates the first reading.
    committed_after: Option<Instant>,
    read_at: Instant,
    end: i64,
    /// When it last committed, or had nothing to do.
    moved_at: Instant,
    empty_at: Option<Instant>,
    written_at: Option<Instant>,
    behind_at: Option<Instant>,
}

/// Whether a worker that joined now would start where the group left off.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Good,
    NeverCommitted,
    Expired,
    /// Retention has deleted the records at the commit.
    BeforeStart,
    PastEnd,
}

struct Lane<'a> {
    topic: &'a str,
    partition: &'a Partition,
    position: Position,
    lag: u64,
    age: Option<Duration>,
    /// A worker would skip this lag, not work on it.
    skipped: bool,
    history: History,
}

impl Progress {
    /// `longest_hold` is how long a worker may keep a record without committing.
    pub fn new(now: Instant, reset: OffsetReset, max_wait: Duration, longest_hold: Duration) -> Self {
        // A client that commits after a whole batch may rightly take up to its 5 minute poll interval.
        let stuck_after = longest_hold.saturating_add(COMMIT_DELAY).max(max_wait.min(Duration::from_secs(300)));
        Self { reset, max_wait, stuck_after, partitions: HashMap::new(), expiry: Expiry::new(now), oldest: None }
    }

    pub fn update(
        &mut self,
        (now, wall): (Instant, SystemTime),
        topics: &[Arc<Standing>],
        offset_retention: Duration,
    ) -> (Reading, Option<Notice>) {
        let partitions = topics.iter().flat_map(|topic| topic.partitions.iter().map(|one| (topic.topic.as_str(), one)));
        let lanes: Vec<_> = partitions.map(|(topic, partition)| self.lane(now, wall, topic, partition)).collect();
        let ready = lanes.iter().fold(0, |sum: u64, lane| sum.saturating_add(lane.lag));

        let group = topics.first().map(|topic| topic.group).unwrap_or_default();
        let commits = lanes.iter().filter(|lane| lane.partition.committed.is_some());
        // `None` sorts first, so one commit of unknown age makes the oldest unknown.
        let oldest_commit = commits.map(|lane| lane.history.committed_after).min();
        if group.has_members {
            self.expiry.renew(now);
        }
        let risk = oldest_commit.map_or_else(Risk::default, |committed_after| {
            let commit_age = committed_after.map(|at| now.duration_since(at));
            self.expiry.risk(now, group, commit_age, self.reset, offset_retention)
        });

        let is_stuck = |lane: &Lane| !lane.skipped && now.duration_since(lane.history.moved_at) > self.stuck_after;
        let is_hot = |lane: &Lane| {
            let dwarfs_the_rest = lanes.len() > 1 && lane.lag >= LEAST_HOT_LAG && lane.lag / 2 > ready - lane.lag;
            !lane.skipped && dwarfs_the_rest && lane.waited(now) > (self.max_wait / 2).max(COMMIT_DELAY)
        };
        let held_up = self.stuck_notice(names(&lanes, is_stuck)).or_else(|| hot_notice(names(&lanes, is_hot)));
        let lately = |at: Option<Instant>, span| at.is_some_and(|at| now.duration_since(at) < span);
        let is_usable = |lane: &&Lane| match held_up {
            _ if lane.skipped => false,
            // The held-up lag asks for pods that cannot touch it, so the others must show that they need one.
            Some(_) => is_stuck(lane) || is_hot(lane) || lately(lane.history.behind_at, BEHIND_FOR),
            None => lane.lag > 0 || lately(lane.history.written_at, IN_USE_FOR),
        };
        let partition_counts = topics.iter().map(|topic| topic.partitions.len() + topic.unreadable.len());
        let dealt =
            if group.balances_across_topics { partition_counts.sum() } else { partition_counts.max().unwrap_or(0) };
        let usable = lanes.iter().filter(is_usable).count().min(dealt).max(1);

        let arrived = total(lanes.iter().map(|lane| lane.partition.log.end.try_into().ok()));
        let past_end = lanes.iter().any(|lane| lane.position == Position::PastEnd);
        let keep_one = (lanes.iter().any(|lane| lane.skipped))
            .then_some("a partition has no usable offset, so a worker that starts later would skip records")
            .or(past_end.then_some("the group has committed past the records that can be read"))
            .or(risk.keep_one);
        let reading = Reading {
            ready,
            oldest: self.oldest(now, &lanes),
            arrived,
            completed: arrived.map(|arrived| arrived.saturating_sub(ready)),
            lanes: Some(Lanes { usable: usable as u32, dealt: Some(dealt as u32) }),
            keep_one,
            ..Reading::default()
        };
        (reading, held_up.or_else(|| self.position_notice(&lanes)).or(risk.notice))
    }

    fn lane<'a>(&mut self, now: Instant, wall: SystemTime, topic: &'a str, partition: &'a Partition) -> Lane<'a> {
        let Partition { id, log, committed, backlog } = partition;
        let new = History {
            committed: *committed,
            committed_after: None,
            read_at: now,
            end: log.end,
            moved_at: now,
            empty_at: None,
            written_at: None,
            behind_at: None,
        };
        let history = self.partitions.entry(topic.into()).or_default().entry(*id).or_insert(new);
        if log.end < history.end {
            // The topic was made anew.
            *history = new;
        }
        let position = match *committed {
            None if history.committed.is_some() => Position::Expired,
            None => Position::NeverCommitted,
            Some(offset) if offset < log.start => Position::BeforeStart,
            Some(offset) if offset > log.end => Position::PastEnd,
            Some(_) => Position::Good,
        };
        let skipped = self.reset == OffsetReset::Latest && !matches!(position, Position::Good | Position::PastEnd);
        let (lag, sent_at) = match position {
            Position::NeverCommitted if skipped => (0, None),
            Position::Expired if skipped => (length(&(history.committed.unwrap_or(0).max(log.start)..log.end)), None),
            _ => (backlog.records, backlog.first_sent_at),
        };

        if committed.is_some() && *committed != history.committed {
            (history.committed, history.moved_at) = (*committed, now);
            history.committed_after = Some(history.read_at);
            self.expiry.renew(now);
        }
        history.read_at = now;
        if log.end > history.end {
            (history.end, history.written_at) = (log.end, Some(now));
        }
        if lag == 0 {
            (history.moved_at, history.empty_at) = (now, Some(now));
        }
        // A producer may set any timestamp, but nothing has waited since before the partition was empty.
        let longest = history.empty_at.map_or(Duration::MAX, |at| now.duration_since(at));
        let age = sent_at.map(|sent_at| wall.duration_since(sent_at).unwrap_or_default().min(longest));
        let mut lane = Lane { topic, partition, position, lag, age, skipped, history: *history };
        if lane.waited(now) > (self.max_wait / 4).max(COMMIT_DELAY) {
            history.behind_at = Some(now);
            lane.history = *history;
        }
        lane
    }

    /// Known only if it is for every partition with lag. Between samples, the last one stands.
    fn oldest(&mut self, now: Instant, lanes: &[Lane]) -> Option<MeasuredAge> {
        let ages: Option<Vec<_>> = lanes.iter().filter(|lane| lane.lag > 0).map(|lane| lane.age).collect();
        if let Some(ages) = ages {
            self.oldest = ages.into_iter().max().map(|age| (age, now));
        }
        let (age, staleness) = self.oldest.map(|(age, at)| (age, now.duration_since(at)))?;
        (staleness < AGE_GOOD_FOR).then_some(MeasuredAge { age: age.as_secs_f64(), staleness: staleness.as_secs_f64() })
    }

    fn stuck_notice(&self, names: Option<String>) -> Option<Notice> {
        let message = format!(
            "the offset of {} has not moved for over {} although records wait, and a partition takes only one \
             consumer; look for a record that keeps failing, or a worker that hangs or does not commit",
            names?,
            Span::from_secs(self.stuck_after.as_secs())
        );
        Some(Notice { reason: "PartitionStuck", message, stalls_work: true })
    }

    fn position_notice(&self, lanes: &[Lane]) -> Option<Notice> {
        let at = |position| names(lanes, |lane| lane.position == position);
        // A single offset is most likely a transaction's marker.
        let lost = names(lanes, |lane| {
            lane.partition.committed.is_some_and(|offset| length(&(offset..lane.partition.log.start)) > 1)
        });
        let (reason, message) = if let Some(names) = lost {
            (
                "RecordsDeleted",
                format!("records in {names} were deleted before the group read them; raise the topic's retention"),
            )
        } else if let Some(names) = at(Position::Expired) {
            let harm = if self.reset == OffsetReset::Latest { "skip the records that wait" } else { "start over" };
            (
                "OffsetsLost",
                format!(
                    "the group's offset for {names} has expired or was deleted, so a worker will {harm}; restore it with kafka-consumer-groups"
                ),
            )
        } else {
            let names = at(Position::NeverCommitted).filter(|_| self.reset == OffsetReset::Latest)?;
            (
                "NoCommittedOffset",
                format!(
                    "the group has no offset for {names}, so that lag is unknown and one pod stays; if the workers start from earliest, set source.kafka.offsetReset to Earliest"
                ),
            )
        };
        Some(Notice { reason, message, stalls_work: false })
    }
}

impl Lane<'_> {
    /// The age of its next record or, failing that, a lower bound.
    fn waited(&self, now: Instant) -> Duration {
        self.age.unwrap_or_else(|| now.duration_since(self.history.moved_at))
    }
}

fn hot_notice(names: Option<String>) -> Option<Notice> {
    let message = format!(
        "{} holds most of the lag, and a partition takes only one consumer; spread the records' keys more evenly",
        names?
    );
    Some(Notice { reason: "PartitionHot", message, stalls_work: true })
}

/// Such as "partition orders-3".
fn names(lanes: &[Lane], chosen: impl Fn(&Lane) -> bool) -> Option<String> {
    let chosen = lanes.iter().filter(|lane| chosen(lane)).take(MOST_NAMES + 1);
    let names: Vec<_> = chosen.map(|lane| format!("{}-{}", lane.topic, lane.partition.id)).collect();
    match names.len() {
        0 => None,
        1 => Some(format!("partition {}", names[0])),
        2..=MOST_NAMES => Some(format!("partitions {}", names.join(", "))),
        _ => Some(format!("partitions {} and more", names[..MOST_NAMES].join(", "))),
    }
}

#[cfg(test)]
mod tests;
