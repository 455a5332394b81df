//! What holds after any history of readings, however absurd.

use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
struct Step {
    elapsed: Seconds,
    reading: Option<Reading>,
    fleet: Fleet,
    pod_started: Option<Seconds>,
}

fn count() -> impl Strategy<Value = u64> {
    prop_oneof![2 => Just(0), 6 => 0..50_u64, 3 => 0..100_000_u64, 1 => any::<u64>(), 1 => Just(u64::MAX)]
}

fn pods() -> impl Strategy<Value = u32> {
    prop_oneof![10 => 0..30_u32, 1 => any::<u32>()]
}

fn time() -> impl Strategy<Value = Seconds> {
    prop_oneof![20 => 0.0..12.0, 2 => Just(0.0), 2 => -1e6..1e6, 1 => proptest::num::f64::ANY]
}

prop_compose! {
    fn policy()(
        (max_wait, timeout, typical_duration) in (0.001..4000.0, 0.001..4000.0, maybe(0.0..100.0)),
        (concurrency, min_replicas, max_replicas) in (1..5_u32, 0..3_u32, pods()),
        (messages_per_replica, fallback_replicas) in (maybe(1..50_u32), maybe(pods())),
        (scale_down_delay, idle_after) in (maybe(0.0..100.0), maybe(0.0..100.0)),
        (early_ack, poll_interval, count_lag) in (any::<bool>(), 0.05..10.0, 0.0..70.0),
    ) -> Policy {
        Policy {
            max_wait, timeout, typical_duration, concurrency, min_replicas, max_replicas, messages_per_replica,
            scale_down_delay, idle_after, fallback_replicas, early_ack, poll_interval, count_lag,
        }
    }
}

prop_compose! {
    fn reading()(
        (ready, in_flight, delayed) in (count(), maybe(count()), maybe(count())),
        (arrived, completed) in (maybe(count()), maybe(count())),
        oldest in proptest::option::weighted(0.2, (time(), time())),
        lanes in proptest::option::weighted(0.2, (pods(), maybe(pods()))),
    ) -> Reading {
        let oldest = oldest.map(|(age, staleness)| MeasuredAge { age, staleness });
        let lanes = lanes.map(|(usable, dealt)| Lanes { usable, dealt });
        Reading { ready, in_flight, delayed, oldest, arrived, completed, lanes, ..Reading::default() }
    }
}

prop_compose! {
    fn step()(
        elapsed in time(),
        reading in proptest::option::weighted(0.9, reading()),
        (replicas, ready, terminating) in (pods(), pods(), pods()),
        pod_started in proptest::option::weighted(0.1, time()),
    ) -> Step {
        Step { elapsed, reading, fleet: Fleet { replicas, ready, terminating }, pod_started }
    }
}

fn take(pool: &mut Pool, step: &Step) -> Decision {
    let now = pool.now + step.elapsed;
    pool.now = if now.abs() < 1e12 { now } else { pool.now };
    step.pod_started.into_iter().for_each(|took| pool.scaler.pod_started(took));
    pool.scaler.step(now, &pool.policy, step.reading.as_ref(), step.fleet)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_promises_hold_and_every_figure_is_a_number(policy in policy(), steps in prop::collection::vec(step(), 1..80)) {
        let mut pool = Pool::new(policy.clone(), 0);
        for step in &steps {
            let Decision { replicas, reason, oldest, outlook, .. } = take(&mut pool, step);
            prop_assert!(replicas <= policy.max_replicas);
            let room = policy.max_replicas.saturating_sub(step.fleet.terminating);
            prop_assert!(replicas <= step.fleet.replicas.max(room));
            match step.reading {
                None => prop_assert!(replicas >= step.fleet.replicas.min(policy.max_replicas)),
                Some(reading) => prop_assert!(reading.depth() == 0 || replicas >= room.min(1)),
            }

            let Learned { job_time, startup_time, arrival_rate } = pool.scaler.learned();
            let age = oldest.map(|age| age.seconds);
            let figures = [age, outlook.arrival_rate, outlook.throughput, outlook.drain_time];
            for figure in figures.into_iter().chain([job_time, startup_time, arrival_rate]).flatten() {
                prop_assert!(figure.is_finite() && figure >= 0.0, "{figure} in {outlook:?}");
            }
            let sentence = reason.to_string();
            prop_assert!(!sentence.contains("NaN") && !sentence.contains("inf"), "{sentence}");
        }
    }

    #[test]
    fn more_backlog_never_asks_for_fewer_pods(
        policy in policy(),
        history in prop::collection::vec(step(), 0..30),
        (last, reading) in (step(), reading()),
        (ready, more) in (0..2000_u64, 1..200_u64),
    ) {
        let mut pool = Pool::new(policy, 0);
        for step in &history {
            take(&mut pool, step);
        }
        // Counts that stand still are a case of their own, which chance alone would seldom hit.
        let standing = history.iter().rev().find_map(|step| step.reading).filter(|old| old.ready < 1 << 40 && more % 2 == 0);
        let (reading, ready) = standing.map_or((reading, ready), |old| (old, old.ready));
        let demand = |ready| take(&mut pool.clone(), &Step { reading: Some(Reading { ready, ..reading }), ..last }).demand;
        prop_assert!(demand(ready + more) >= demand(ready), "{} < {}", demand(ready + more), demand(ready));
    }
}
