//! Scaling to `maxWait`, and what the policy learns and reports.

use super::*;

/// Feeds a pool of `workers` busy pods, which finish jobs of `job_time` while messages arrive at `rate`.
fn flow(pool: &mut Pool, mut reading: Reading, rate: u64, job_time: Seconds, time: u32) -> (Reading, Decision) {
    let finished = (f64::from(pool.fleet.ready) / job_time) as u64;
    let mut decision = pool.observe(reading);
    for _ in 0..time {
        reading.ready = reading.ready + rate - finished;
        reading.arrived = Some(reading.arrived.unwrap_or(0) + rate);
        reading.completed = Some(reading.completed.unwrap_or(0) + finished);
        decision = pool.observe(reading);
    }
    (reading, decision)
}

#[test]
fn the_reason_can_be_redone_by_hand() {
    let mut pool = Pool::new(Policy { max_replicas: 40, ..by_deadline() }, 0).with_startup(10.0);
    let decision = pool.poll(Reading { completed: Some(0), ..counts(1200, 0) });
    // 1,200 × 2 s of work in the 28 s that new pods have.
    assert_eq!((decision.demand, decision.replicas), (86, 40));
    assert_eq!(
        decision.reason.to_string(),
        "1,200 waiting at 2.0 s each, due to start within 38 s, pods take 10 s to start: 86 needed, capped at 40"
    );
}

#[test]
fn pending_pods_neither_cap_nor_inflate_the_demand() {
    let mut pool = Pool::new(by_deadline(), 0).with_startup(10.0).with_pending_pods();
    assert_eq!(pool.watch(55.0, counts(100, 0)), [9]);
    assert!(pool.poll(counts(1000, 0)).replicas > 60);
}

#[test]
fn a_missed_deadline_gives_each_job_a_pod_and_no_more() {
    for (case, reading) in [("measured", aged(counts(3, 1), 90.0)), ("estimated", counts(3, 1))] {
        for pods_start in [true, false] {
            let policy = Policy { max_wait: 30.0, ..by_depth() };
            let mut pool = Pool { pods_start, ..Pool::new(policy, 1).with_startup(60.0) };
            let counts = pool.watch(600.0, reading);
            assert_eq!((counts.iter().max(), counts.last()), (Some(&4), Some(&4)), "{case}");
            assert!(reading.oldest.is_none() || counts == [4], "{counts:?}");
            assert_eq!(pool.poll(reading).outlook.pace, Pace::Late, "{case}");
        }
    }
}

#[test]
fn pods_that_are_ready_before_they_consume_do_not_pass_for_jobs() {
    let mut pool = Pool::new(Policy { max_wait: 30.0, ..by_deadline() }, 1);
    pool.watch(3.0, aged(counts(3, 1), 90.0));
    // The count of running jobs lags behind.
    for waiting in [3, 2, 1] {
        assert_eq!(pool.poll(aged(counts(waiting, 1), 90.0)).replicas, 4, "{waiting} waiting");
    }
}

#[test]
fn a_depth_target_is_not_outbid_by_a_guess() {
    let decision = Pool::new(Policy { max_wait: 30.0, ..by_depth() }, 0).poll(counts(20, 0));
    assert_eq!((decision.replicas, decision.oldest.map(|age| age.measured)), (4, Some(false)));
}

#[test]
fn an_age_with_nothing_waiting_asks_for_nothing() {
    let mut pool = Pool::new(Policy { max_wait: 30.0, ..by_depth() }, 1);
    assert_eq!(pool.watch(120.0, aged(counts(0, 1), 600.0)), [1]);
    assert_eq!(pool.poll(aged(counts(0, 1), 600.0)).outlook.pace, Pace::OnTime);
}

#[test]
fn an_age_from_before_the_queue_was_last_empty_is_ignored() {
    let mut pool = Pool::new(by_deadline(), 0);
    pool.poll(counts(0, 0));
    let stale = Reading { oldest: Some(MeasuredAge { age: 600.0, staleness: 180.0 }), ..counts(5, 0) };
    assert!(pool.poll(stale).oldest.is_some_and(|age| age.seconds <= 1.0 && !age.measured));
}

#[test]
fn a_hoard_is_backlog() {
    let hoarded = Pool::new(by_deadline(), 1).poll(counts(0, 500));
    assert_eq!(hoarded.replicas, Pool::new(by_deadline(), 1).poll(counts(499, 1)).replicas);
    assert!(hoarded.replicas > 20);
}

#[test]
fn the_oldest_message_keeps_its_arrival_time_however_many_follow() {
    let mut pool = Pool::new(by_deadline(), 0).with_pending_pods();
    pool.poll(counts(0, 0));
    for waiting in 1..1000 {
        let age = pool.poll(counts(waiting, 0)).oldest.unwrap();
        assert_eq!(pool.now - age.seconds, 1.5);
    }
}

#[test]
fn the_age_of_a_moving_queue_follows_from_its_counters() {
    let mut pool = Pool::new(Policy { count_lag: 0.0, ..by_deadline() }, 20);
    let (_, decision) = flow(&mut pool, counts(200, 20), 10, 2.0, 120);
    assert!((decision.oldest.unwrap().seconds - 20.0).abs() <= 1.0, "{decision:?}");
}

#[test]
fn pods_that_just_took_the_queue_stay_although_the_counts_lag() {
    let mut pool = Pool::new(Policy { typical_duration: Some(100.0), ..by_deadline() }, 0).with_pending_pods();
    assert_eq!(pool.watch(20.0, counts(30, 0)), [30]);
    pool.fleet.ready = 30;
    assert_eq!(pool.watch(9.0, counts(0, 0)), [30]);
    assert_eq!(pool.watch(90.0, counts(0, 30)), [30]);
}

#[test]
fn the_job_time_is_followed_when_it_changes_and_survives_a_restart() {
    let mut pool = Pool::new(Policy { typical_duration: Some(20.0), ..by_deadline() }, 60).with_startup(7.0);
    let learned = |pool: &Pool| pool.scaler.learned().job_time.unwrap();
    let (reading, _) = flow(&mut pool, counts(5000, 60), 30, 2.0, 100);
    assert!((learned(&pool) - 2.0).abs() < 0.1);
    flow(&mut pool, reading, 30, 6.0, 120);
    assert!((learned(&pool) - 6.0).abs() < 0.3, "{}", learned(&pool));

    let before = pool.scaler.learned();
    assert_eq!((before.startup_time, before.arrival_rate.map(f64::round)), (Some(7.0), Some(30.0)));
    let mut restarted = Pool { scaler: Scaler::new(0.0, before), ..Pool::new(pool.policy, 0) };
    assert_eq!(restarted.scaler.learned(), before);
    assert!(restarted.poll(counts(10, 0)).reason.to_string().contains("pods take 7.0 s"));
}

#[test]
fn a_counter_that_restarts_teaches_nothing() {
    let mut pool = Pool::new(by_deadline(), 20);
    flow(&mut pool, counts(100, 20), 10, 2.0, 100);
    let (_, decision) =
        flow(&mut pool, Reading { arrived: Some(0), completed: Some(0), ..counts(100, 20) }, 10, 2.0, 5);
    assert!((pool.scaler.learned().job_time.unwrap() - 2.0).abs() < 0.1);
    assert_eq!(decision.outlook.arrival_rate.map(f64::round), Some(10.0));
}

#[test]
fn the_outlook_says_when_the_backlog_drains_or_what_would_drain_it() {
    let outlook = |backlog, rate| {
        let mut pool = Pool::new(Policy { max_replicas: 20, ..by_deadline() }, 20);
        flow(&mut pool, counts(backlog, 20), rate, 0.2, 100).1.outlook
    };
    let draining = outlook(14_000, 80);
    let figures = [draining.arrival_rate, draining.throughput, draining.backlog_growth, draining.drain_time];
    assert_eq!(figures.map(|figure| figure.map(f64::round)), [80.0, 100.0, -20.0, 600.0].map(Some));
    assert_eq!(draining.pace, Pace::HeldByCeiling { concurrency_needed: 40 });

    let growing = outlook(0, 150);
    assert_eq!((growing.drain_time, growing.pace), (None, Pace::CannotDrain { concurrency_needed: 30 }));
    assert_eq!(outlook(100, 100).pace, Pace::OnTime);
}

#[test]
fn an_idle_pool_comes_to_rest() {
    let mut pool = Pool::new(by_deadline(), 20);
    let (reading, _) = flow(&mut pool, counts(100, 20), 10, 2.0, 100);
    let empty = Reading { ready: 0, in_flight: Some(0), ..reading };
    pool.watch(300.0, empty);
    let (decision, learned) = (pool.poll(empty), pool.scaler.learned());
    assert_eq!((decision.replicas, decision.reason.kind(), decision.outlook.arrival_rate), (0, "Idle", Some(0.0)));
    pool.watch(300.0, empty);
    assert_eq!((pool.poll(empty), pool.scaler.learned()), (decision, learned));
}

#[test]
fn the_concurrency_that_would_do_allows_for_start_up_and_age() {
    let pool = || Pool::new(Policy { max_replicas: 5, ..by_deadline() }, 5).with_startup(20.0);
    let due = pool().poll(aged(counts(300, 5), 20.0));
    assert!(due.demand > 20, "{due:?}");
    assert_eq!(due.outlook.pace, Pace::HeldByCeiling { concurrency_needed: due.demand.into() });
    // 300 × 2 s of work in the 40 s that a start-up leaves.
    let missed = pool().poll(aged(counts(300, 5), 90.0));
    assert_eq!(missed.outlook.pace, Pace::HeldByCeiling { concurrency_needed: 15 });
}

#[test]
fn workers_that_finish_nothing_are_late_and_teach_no_job_time() {
    for (completed, typical_duration) in [(None, None), (None, Some(2.0)), (Some(0), None), (Some(0), Some(2.0))] {
        let mut pool = Pool::new(Policy { max_replicas: 5, timeout: 60.0, typical_duration, ..by_deadline() }, 5);
        let stuck = Reading { completed, ..counts(100, 5) };
        pool.watch(120.0, stuck);
        let found = (pool.poll(stuck).outlook.pace, pool.scaler.learned().job_time);
        assert_eq!(found, (Pace::Late, None), "{completed:?} {typical_duration:?}");
    }
}

#[test]
fn most_of_the_steady_load_is_held() {
    let learned = Learned { job_time: Some(2.0), startup_time: Some(10.0), arrival_rate: Some(10.0) };
    let mut pool = Pool { scaler: Scaler::new(0.0, learned), ..Pool::new(by_depth(), 20) };
    pool.policy = Policy { messages_per_replica: Some(100), max_replicas: 200, ..pool.policy };
    let decision = pool.poll(Reading { completed: Some(0), ..counts(30, 5) });
    assert_eq!(decision.demand, 16);
    assert!(decision.reason.to_string().starts_with("10.0 arriving a second at 2.0 s each, holding 80% of that"));
}

/// The age at the end of a backlog of `depth`, which ten pods work off at about five messages a second.
fn last_age(mut depth: u64, falls: [u64; 2], arrived: impl Fn(u64) -> Option<u64>) -> (Seconds, Seconds) {
    let (mut pool, mut age) = (Pool::new(Policy { max_replicas: 10, ..by_deadline() }, 10), 0.0);
    for (second, fall) in (0..).zip(falls.into_iter().cycle()) {
        let completed = arrived(second).map(|_| 5 * second);
        let reading = Reading { arrived: arrived(second), completed, ..counts(depth, 10) };
        age = pool.poll(reading).oldest.unwrap().seconds;
        depth = depth.saturating_sub(fall);
        if depth == 0 {
            break;
        }
    }
    (age, pool.now - 1.0)
}

#[test]
fn the_last_message_of_a_burst_is_as_old_as_the_burst() {
    for arrived in [None, Some(101)] {
        let (age, since_the_burst) = last_age(101, [2, 7], |_| arrived);
        assert_eq!(age, since_the_burst, "{arrived:?}");
    }
}

#[test]
fn a_backlog_that_only_falls_can_still_be_fed() {
    for has_counters in [false, true] {
        let (age, since_the_start) = last_age(100, [1, 1], |second| has_counters.then_some(100 + 4 * second));
        assert!(age < since_the_start / 10.0, "{age} s, with counters: {has_counters}");
    }
}
