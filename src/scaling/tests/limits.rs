//! The ceiling, lanes, and a source that cannot be read.

use super::*;

fn in_lanes(lag: u64, usable: u32, dealt: Option<u32>) -> Reading {
    Reading { ready: lag, lanes: Some(Lanes { usable, dealt }), ..Reading::default() }
}

#[test]
fn replicas_kept_for_an_unseen_queue_stay_within_the_limit_and_leave_after_the_delay() {
    let mut pool = Pool::new(by_depth(), 12);
    pool.scaler.set_unseen_queue_replicas(12);
    assert_eq!(pool.watch(600.0, counts(0, 0)), [10]);

    pool.scaler.set_unseen_queue_replicas(5);
    assert_eq!(pool.watch(600.0, counts(0, 0)), [10, 5]);
    assert_eq!(pool.poll(counts(0, 0)).reason.kind(), "QueueNotSeen");

    pool.scaler.set_unseen_queue_replicas(0);
    assert_eq!(pool.watch(600.0, counts(0, 0)), [5, 0]);
}

#[test]
fn an_unreadable_source_holds_the_pods_or_raises_them_to_the_fallback() {
    for (case, replicas, fallback_replicas, expected) in [
        ("holds", 4, None, 4),
        ("stays at zero", 0, None, 0),
        ("falls back from zero", 0, Some(2), 2),
        ("never falls back downwards", 4, Some(2), 4),
        ("the ceiling beats the fallback", 4, Some(20), 10),
        ("a lowered ceiling applies at once", 14, None, 10),
    ] {
        let mut pool = Pool::new(Policy { fallback_replicas, ..by_depth() }, replicas);
        assert_eq!(pool.watch(180.0, None), [expected], "{case}");
        assert_eq!(pool.poll(None).oldest, None, "{case}");
    }
}

#[test]
fn an_outage_does_not_count_towards_the_delay() {
    let mut pool = Pool::new(by_depth(), 0);
    pool.watch(120.0, counts(20, 0));
    assert_eq!(pool.watch(30.0, counts(0, 0)), [4]);
    assert_eq!(pool.watch(600.0, None), [4]);
    assert_eq!(pool.watch(30.0, counts(0, 0)), [4]);
    assert_eq!(pool.poll(counts(0, 0)).replicas, 0);
}

#[test]
fn a_clock_that_leaps_ahead_does_not_end_the_delay() {
    let mut pool = Pool::new(by_depth(), 0);
    pool.watch(120.0, counts(20, 0));
    pool.now += 86_400.0;
    assert_eq!(pool.poll(counts(0, 0)).replicas, 4);
}

#[test]
fn a_stall_does_not_use_up_the_lag_of_the_counts() {
    let mut pool = Pool::new(Policy { scale_down_delay: Some(0.0), idle_after: Some(0.0), ..by_deadline() }, 0);
    pool.watch(30.0, counts(1, 0));
    // The job has been taken, and the count of those in flight does not show it yet.
    assert_eq!(pool.watch(5.0, counts(0, 0)), [1]);
    pool.now += 20.0;
    assert_eq!(pool.watch(3.0, counts(0, 0)), [1]);
    assert_eq!(pool.watch(10.0, counts(0, 0)), [1, 0]);
}

#[test]
fn the_ceiling_beats_every_floor() {
    let mut pool = Pool::new(Policy { min_replicas: 3, ..by_depth() }, 0);
    assert_eq!(pool.watch(120.0, counts(0, 0)), [3]);
    pool.policy.max_replicas = 0;
    assert_eq!(pool.poll(counts(100, 3)).replicas, 0);
}

#[test]
fn terminating_pods_take_room_from_growth_only() {
    for (replicas, terminating, expected) in [(2, 4, 6), (8, 4, 8), (2, 0, 10)] {
        let mut pool = Pool::new(by_depth(), replicas);
        pool.fleet.terminating = terminating;
        let decision = pool.poll(counts(500, 0));
        assert_eq!((decision.replicas, decision.demand), (expected, 100));
    }
}

#[test]
fn every_pod_gets_a_lane_and_lowers_the_largest_share() {
    for (case, concurrency, reading, expected) in [
        ("one stuck partition", 1, aged(in_lanes(500, 1, Some(6)), 7200.0), 1),
        ("two message groups", 1, in_lanes(100, 2, None), 2),
        ("3 share 6 evenly", 1, in_lanes(15, 6, Some(6)), 3),
        ("4 are no better than 3", 1, in_lanes(20, 6, Some(6)), 6),
        ("no more pods than partitions", 1, in_lanes(100, 6, Some(6)), 6),
        ("two consumers a pod", 2, in_lanes(100, 6, Some(6)), 3),
        ("10 are no better than 8", 1, in_lanes(500, 16, Some(16)), 8),
        ("no lag", 1, in_lanes(0, 0, Some(6)), 0),
    ] {
        assert_eq!(Pool::new(Policy { concurrency, ..by_depth() }, 0).watch(300.0, reading), [expected], "{case}");
    }
}

#[test]
fn a_group_that_rebalances_grows_in_few_steps() {
    let mut pool = Pool::new(Policy { max_replicas: 1000, ..by_depth() }, 0);
    let mut counts: Vec<u32> = (1..=500).map(|lag| pool.poll(in_lanes(lag, 1000, Some(1000))).replicas).collect();
    counts.dedup();
    assert!(counts.is_sorted() && counts.len() <= 20 && counts.last() >= Some(&100), "{counts:?}");
}
