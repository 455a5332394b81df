use std::ops::Range;

use super::*;
use crate::broker::kafka::{group::GroupState, sample::Backlog};

/// A pool with a `maxWait` of 60 s, whose workers may hold a record for 25 s.
struct Pool {
    progress: Progress,
    start: Instant,
    group: GroupState,
}

/// A partition's log, its commit, and the age in seconds of its next record.
type State = (Range<i64>, Option<i64>, u64);

impl Pool {
    fn new(reset: OffsetReset) -> Self {
        let start = Instant::now();
        let progress = Progress::new(start, reset, Duration::from_secs(60), Duration::from_secs(25));
        Self { progress, start, group: GroupState::default() }
    }

    fn at(&mut self, second: u64, states: &[State]) -> (Reading, Option<Notice>) {
        let wall = SystemTime::now();
        let partition = |(id, (log, committed, age)): (i32, &State)| {
            let partition = Partition { id, log: log.clone(), committed: *committed, ..Partition::default() };
            let records = length(&partition.unread());
            let first_sent_at = (records > 0).then(|| wall - Duration::from_secs(*age));
            Partition { backlog: Backlog { records, first_sent_at }, ..partition }
        };
        let partitions = (0..).zip(states).map(partition).collect();
        let topic = Arc::new(Standing { topic: "jobs".into(), partitions, group: self.group, ..Standing::default() });
        self.progress.update((self.start + Duration::from_secs(second), wall), &[topic], Duration::from_secs(86_400))
    }
}

#[test]
fn lag_follows_where_a_worker_would_start() {
    use OffsetReset::*;
    for (case, reset, log, committed, ready, held, reason) in [
        ("an ordinary commit", Latest, 100..103, Some(101), 2, false, None),
        ("no commit, from the start", Earliest, 100..103, None, 3, false, None),
        ("no commit and an empty log", Earliest, 100..100, None, 0, false, None),
        ("no commit, from the end", Latest, 100..103, None, 0, true, Some("NoCommittedOffset")),
        ("retention overtook the group", Earliest, 100..103, Some(40), 3, false, Some("RecordsDeleted")),
        ("it took only a marker, but a worker would jump to the end", Latest, 100..100, Some(99), 0, true, None),
        ("a commit past the end", Earliest, 100..103, Some(200), 0, true, None),
    ] {
        let (reading, notice) = Pool::new(reset).at(0, &[(log, committed, 1)]);
        let found = (reading.ready, reading.keep_one.is_some(), notice.map(|notice| notice.reason));
        assert_eq!(found, (ready, held, reason), "{case}");
    }
}

#[test]
fn vanished_offsets_are_not_an_empty_queue() {
    let mut pool = Pool::new(OffsetReset::Latest);
    pool.at(0, &[(0..10, Some(10), 0)]);
    let (reading, notice) = pool.at(1, &[(0..13, None, 0)]);
    assert_eq!((reading.ready, reading.keep_one.is_some(), notice.unwrap().reason), (3, true, "OffsetsLost"));
}

#[test]
fn a_kip_848_group_scales_to_zero_only_while_every_commit_is_recent() {
    let mut pool = Pool { group: GroupState::UNKNOWN, ..Pool::new(OffsetReset::Earliest) };
    let mut keeps_pod =
        |second, ends: [i64; 2]| pool.at(second, &ends.map(|end| (0..end, Some(end), 0))).0.keep_one.is_some();
    assert!(keeps_pod(0, [1, 1]), "the age of both commits is unknown");
    assert!(keeps_pod(1, [2, 1]), "the age of one commit is unknown");
    assert!(!keeps_pod(2, [2, 2]));
    assert!(keeps_pod(21_600, [2, 2]), "a quarter of the retention has elapsed");
    assert!(keeps_pod(50_000, [3, 3]), "the commits may date from the start of the gap between two readings");
}

#[test]
fn a_timestamp_cannot_predate_an_empty_partition() {
    let mut pool = Pool::new(OffsetReset::Earliest);
    assert_eq!(pool.at(0, &[(0..1, None, 9000)]).0.oldest.unwrap().age, 9000.0);
    assert_eq!(pool.at(1, &[(0..1, Some(1), 0)]).0.oldest, None);
    assert_eq!(pool.at(3, &[(0..2, Some(1), 9000)]).0.oldest.unwrap().age, 2.0);
}

#[test]
fn a_held_up_partition_is_named_and_lends_its_lag_to_no_other() {
    for (commits_per_second, reason) in [(0, "PartitionStuck"), (1, "PartitionHot")] {
        let mut pool = Pool::new(OffsetReset::Earliest);
        let mut at = |second: i64, age_of_last| {
            let trickle = |age| (0..second + 1, Some(second), age);
            let first = (0..500, Some(second * commits_per_second), second as u64);
            let (reading, notice) = pool.at(second as u64, &[first, trickle(1), trickle(age_of_last)]);
            (reading.lanes.unwrap().usable, notice)
        };
        assert_eq!(at(0, 1), (3, None));
        let (usable, notice) = at(61, 1);
        let notice = notice.unwrap();
        assert_eq!((usable, notice.reason), (1, reason));
        assert!(notice.message.contains("partition jobs-0 "), "{}", notice.message);
        assert_eq!(at(62, 20), (2, Some(notice.clone())), "another partition falls behind");
        assert_eq!(at(63, 1), (2, Some(notice)), "and keeps its consumer once it has caught up");
    }
}

#[test]
fn a_partition_with_steady_traffic_stays_usable_while_it_is_empty() {
    let mut pool = Pool::new(OffsetReset::Earliest);
    let mut usable =
        |second, end| pool.at(second, &[(0..end, Some(end), 0), (0..end, Some(end), 0)]).0.lanes.unwrap().usable;
    assert_eq!([usable(0, 5), usable(1, 9), usable(20, 9), usable(40, 9)], [1, 2, 2, 1]);
}
