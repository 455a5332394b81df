//! One round of reads for every pool on a cluster: commits by group, then offsets by leader, then samples.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    dead_letters::redrive_of,
    group::GroupState,
    native::Commits,
    reader::{Ranges, Reader, Topic, partition_list},
    sample::{Backlog, Samples},
};
use crate::broker::{Result, support::CALL_DEADLINE};

const TOPIC_PERIOD: Duration = Duration::from_secs(10);
const MISSING_TOPIC_PERIOD: Duration = Duration::from_secs(2);
const GROUPS_PERIOD: Duration = Duration::from_secs(10);
/// Topics that a round has no time to sample go first in the next.
const SAMPLING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subscription {
    pub group: String,
    pub topic: String,
}

/// Where a group stands in a topic.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub topic: String,
    pub partitions: Vec<Partition>,
    /// The partitions that are missing from `partitions`, for want of a leader.
    pub unreadable: Vec<i32>,
    pub group: GroupState,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub id: i32,
    pub log: Range<i64>,
    pub committed: Option<i64>,
    /// What lies in `unread`.
    pub backlog: Backlog,
}

impl Partition {
    /// From the commit, or from the log's start if that is later or there is none.
    pub fn unread(&self) -> Range<i64> {
        self.committed.unwrap_or(0).clamp(self.log.start, self.log.end)..self.log.end
    }
}

pub type Standings = HashMap<Subscription, Result<Arc<Standing>>>;

/// What is kept from round to round.
#[derive(Default)]
pub struct Survey {
    /// Each with the time at which it is read again.
    topics: HashMap<String, (Result<Topic>, Instant)>,
    groups: HashMap<String, CachedGroup>,
    samples: HashMap<Subscription, Samples>,
}

struct CachedGroup {
    state: GroupState,
    described_at: Instant,
    had_offsets: bool,
}

impl Survey {
    pub fn run(&mut self, reader: &Reader, subscriptions: Vec<Subscription>) -> Result<Standings> {
        reader.serve_events();
        let started_at = Instant::now();
        let (commits, ranges) = self.offsets(reader, &subscriptions).or_else(|error| {
            // One topic that has gone, or moved, fails the call for all of them.
            self.topics.clear();
            let has_timed_out = started_at.elapsed() >= CALL_DEADLINE;
            if has_timed_out { Err(error) } else { self.offsets(reader, &subscriptions) }
        })?;
        self.refresh_groups(reader, &subscriptions, &commits);

        let mut kept = std::mem::take(&mut self.samples);
        let mut queue: Vec<_> =
            subscriptions.into_iter().map(|key| (kept.remove(&key).unwrap_or_default(), key)).collect();
        queue.sort_by_key(|(samples, _)| samples.due_at);
        let (mut standings, deadline) = (Standings::new(), Instant::now() + SAMPLING_TIME);
        for (mut samples, key) in queue {
            let standing = self.standing(&key, &commits, &ranges).map(|mut standing| {
                let unread = standing.partitions.iter().map(|partition| (partition.id, partition.unread())).collect();
                // A sample that has begun gets its full time, or the last in line would never finish.
                let time = if Instant::now() < deadline { SAMPLING_TIME } else { Duration::ZERO };
                samples.refresh(reader, &key.topic, unread, time);
                for partition in &mut standing.partitions {
                    partition.backlog = samples.backlog(partition.id, &partition.unread());
                }
                Arc::new(standing)
            });
            self.samples.insert(key.clone(), samples);
            standings.insert(key, standing);
        }
        Ok(standings)
    }

    /// Describes the workers' groups that are due and whose coordinators have just answered.
    fn refresh_groups(
        &mut self,
        reader: &Reader,
        subscriptions: &[Subscription],
        commits: &HashMap<String, Result<Commits>>,
    ) {
        let worker_subscriptions = subscriptions.iter().filter(|key| **key != redrive_of(&key.topic));
        let names: BTreeSet<&str> = worker_subscriptions.map(|key| key.group.as_str()).collect();
        self.groups.retain(|name, _| names.contains(name.as_str()));
        let select_if_due = |name: &&str| {
            let has_offsets = !commits.get(*name)?.as_ref().ok()?.is_empty();
            // The first commit can create the group, which outdates its description.
            let is_current = |cached: &CachedGroup| {
                cached.described_at.elapsed() < GROUPS_PERIOD && cached.had_offsets == has_offsets
            };
            (!self.groups.get(*name).is_some_and(is_current)).then_some(has_offsets)
        };
        let (due, has_offsets): (Vec<&str>, Vec<bool>) =
            names.iter().filter_map(|name| Some((*name, select_if_due(name)?))).unzip();
        for ((name, had_offsets), description) in due.iter().zip(has_offsets).zip(reader.describe_groups(&due)) {
            let state = self.get_group_state(name).apply_description(description.ok());
            self.groups.insert(name.to_string(), CachedGroup { state, described_at: Instant::now(), had_offsets });
        }
    }

    fn get_group_state(&self, name: &str) -> GroupState {
        self.groups.get(name).map_or(GroupState::UNKNOWN, |cached| cached.state)
    }

    /// Commits come first, so that none is ahead of the end that it is compared with.
    fn offsets(
        &mut self,
        reader: &Reader,
        subscriptions: &[Subscription],
    ) -> Result<(HashMap<String, Result<Commits>>, Ranges)> {
        let names: BTreeSet<&str> = subscriptions.iter().map(|key| key.topic.as_str()).collect();
        let now = Instant::now();
        self.topics.retain(|name, (_, due_at)| names.contains(name.as_str()) && *due_at > now);
        for name in &names {
            if !self.topics.contains_key(*name) {
                let topic = reader.topic(name)?;
                let whole = topic.as_ref().is_ok_and(|topic| topic.leaderless.is_empty());
                let period = if whole { TOPIC_PERIOD } else { MISSING_TOPIC_PERIOD };
                self.topics.insert(name.to_string(), (topic, Instant::now() + period));
            }
        }

        let mut groups: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for key in subscriptions {
            groups.entry(&key.group).or_default().extend(self.readable(&key.topic));
        }
        groups.retain(|_, partitions| !partitions.is_empty());
        let groups: Vec<_> =
            groups.into_iter().map(|(group, partitions)| (group, partition_list(partitions))).collect();
        let commits = groups.iter().map(|(group, _)| group.to_string()).zip(reader.committed(&groups)).collect();
        Ok((commits, reader.ranges(names.iter().flat_map(|name| self.readable(name)))?))
    }

    fn readable<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, i32)> {
        let led = |topic: &'a Topic| topic.partitions.iter().filter(|id| !topic.leaderless.contains(id));
        self.topics[name].0.iter().flat_map(led).map(move |id| (name, *id))
    }

    fn standing(
        &self,
        key: &Subscription,
        commits: &HashMap<String, Result<Commits>>,
        ranges: &Ranges,
    ) -> Result<Standing> {
        let topic = self.topics[&key.topic].0.as_ref().map_err(Clone::clone)?;
        let commits = commits.get(&key.group).map(|commits| commits.as_ref().map_err(Clone::clone)).transpose()?;
        let group = self.get_group_state(&key.group);
        let mut standing = Standing { topic: key.topic.clone(), group, ..Standing::default() };
        for &id in &topic.partitions {
            let place = (key.topic.clone(), id);
            match ranges.get(&place).zip(commits) {
                Some((log, commits)) => standing.partitions.push(Partition {
                    id,
                    log: log.clone(),
                    committed: commits.get(&place).copied(),
                    backlog: Backlog::default(),
                }),
                None => standing.unreadable.push(id),
            }
        }
        standing.partitions.sort_by_key(|partition| partition.id);
        standing.unreadable.sort_unstable();
        Ok(standing)
    }
}
