//! The circuit breaker against a simulated pool, compared with the same pool without it.

mod simulation;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use self::simulation::{Batch, Config, Retry, Source, Summary, run_simulation};
use super::{Breaker, DeliveryLimits, Open, Outcomes, Prefetch};
use crate::scaling::{Fleet, Reading};

const SEED_COUNT: u64 = 120;
const EXACT_SQS: Source = Source::Sqs { queue_lag: 0.0, dead_letter_lag: 0.0 };

/// Ten slots on RabbitMQ, and a worker that exits on SIGTERM.
fn create_config(seed: u64) -> Config {
    Config {
        seed,
        source: Source::RabbitMq,
        is_breaker_enabled: true,
        max_attempts: Some(5),
        max_wait: 3600.0,
        pod_count: 5,
        concurrency: 2,
        job_duration: 1.0,
        has_typical_duration: false,
        retry: Retry::Backoff,
        exits_on_sigterm: true,
        requeue_count: 0,
        batches: Vec::new(),
        outage: 0.0..0.0,
        disconnections: Vec::new(),
        time_limit: 7200.0,
    }
}

fn choose_value<T: Copy>(rng: &mut Xoshiro256PlusPlus, values: &[T]) -> T {
    *values.choose(rng).unwrap()
}

fn create_random_config(seed: u64) -> (Config, Xoshiro256PlusPlus) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let queue_lag = choose_value(&mut rng, &[0.0, 3.0, 15.0]);
    let sqs = Source::Sqs { queue_lag, dead_letter_lag: queue_lag * rng.random_range(0.7..1.3) };
    let source = choose_value(&mut rng, &[Source::RabbitMq, sqs]);
    let retries = [Retry::Immediate, Retry::Backoff, Retry::VisibilityTimeout];
    let config = Config {
        source,
        retry: choose_value(&mut rng, &retries[..if source == Source::RabbitMq { 2 } else { 3 }]),
        max_attempts: Some(choose_value(&mut rng, &[1, 2, 3, 5, 5, 21])),
        max_wait: choose_value(&mut rng, &[30.0, 300.0, 3600.0]),
        pod_count: choose_value(&mut rng, &[1, 2, 5]),
        concurrency: choose_value(&mut rng, &[1, 2, 4]),
        job_duration: choose_value(&mut rng, &[1.0, 15.0, 60.0]),
        exits_on_sigterm: rng.random_bool(0.75),
        has_typical_duration: rng.random_bool(0.5),
        ..create_config(seed)
    };
    (config, rng)
}

fn run_without_breaker(config: &Config) -> Summary {
    run_simulation(&Config { is_breaker_enabled: false, ..config.clone() })
}

#[test]
fn poison_never_costs_a_good_job_or_stops_the_pool_for_good() {
    let mut opened_count = 0;
    for seed in 0..SEED_COUNT {
        let (mut config, mut rng) = create_random_config(seed);
        let poison_count = choose_value(&mut rng, &[3, 10, 30, 60, 100]);
        config.batches = vec![
            Batch::new(0.0, choose_value(&mut rng, &[0, 3, 30]), 0.0),
            Batch::new(1.0, poison_count, 1.0),
            Batch::new(choose_value(&mut rng, &[2.0, 60.0]), 30, 0.0),
        ];
        config.time_limit = 30_000.0;
        let (actual, baseline) = (run_simulation(&config), run_without_breaker(&config));
        assert_eq!(actual.good_dead_letters, 0, "{config:?}");
        // One pod may have to work through all of the poison.
        let finish_limit = baseline.finished_at.unwrap() * f64::from(config.pod_count) + 1200.0;
        assert!(actual.finished_at.is_some_and(|at| at <= finish_limit), "{actual:?} {baseline:?} {config:?}");
        assert!(poison_count > 3 || !actual.was_open, "{config:?}");
        opened_count += u64::from(actual.was_open);
    }
    assert!(opened_count > SEED_COUNT / 5, "the breaker opened for only {opened_count} seeds");
}

#[test]
fn dropped_connections_and_scattered_poison_do_not_open_the_breaker() {
    for seed in 0..SEED_COUNT {
        let (mut config, mut rng) = create_random_config(seed);
        let capacity = f64::from(config.pod_count * config.concurrency) / config.job_duration;
        let rate = capacity * choose_value(&mut rng, &[0.7, 1.5, 1e9]);
        let poison_share = choose_value(&mut rng, &[0.0, 0.02, 0.2]);
        config.batches = vec![Batch { at: 0.0, count: (300.0 * capacity) as usize + 30, rate, poison_share }];
        config.disconnections = vec![rng.random_range(5.0..100.0), rng.random_range(100.0..250.0)];
        assert!(!run_simulation(&config).was_open, "{config:?}");
    }
}

#[test]
fn an_outage_costs_less_with_the_breaker_and_the_pool_recovers() {
    let (mut total_with, mut total_without) = (0, 0);
    for seed in 0..SEED_COUNT {
        let (mut config, mut rng) = create_random_config(seed);
        let start = choose_value(&mut rng, &[0.0, 100.0]);
        config.outage = start..start + choose_value(&mut rng, &[60.0, 300.0]);
        config.batches = vec![Batch::new(0.0, 5000, 0.0)];
        config.time_limit = config.outage.end + 600.0;
        let (actual, baseline) = (run_simulation(&config), run_without_breaker(&config));
        // With lagging counts, the trip and one probe may each take the last attempt of the jobs that are running.
        let margin = 2 * u64::from(config.pod_count * config.concurrency);
        assert!(actual.good_dead_letters <= baseline.good_dead_letters + margin, "{actual:?} {baseline:?} {config:?}");
        assert!(actual.recovered_at.or(actual.finished_at).is_some(), "{actual:?} {config:?}");
        total_with += actual.good_dead_letters;
        total_without += baseline.good_dead_letters;
    }
    assert!(total_with * 3 <= total_without, "{total_with} dead letters with the breaker, {total_without} without");
}

#[test]
fn the_breaker_saves_nine_dead_letters_in_ten() {
    for (source, retry) in [
        (Source::RabbitMq, Retry::Backoff),
        (EXACT_SQS, Retry::Immediate),
        (EXACT_SQS, Retry::Backoff),
        (EXACT_SQS, Retry::VisibilityTimeout),
    ] {
        for (seed, start) in (0..12).zip([12.0, 30.0, 60.0].into_iter().cycle()) {
            let config = Config {
                source,
                retry,
                exits_on_sigterm: false,
                batches: vec![Batch::new(0.0, 1500, 0.0)],
                outage: start..start + 240.0,
                ..create_config(seed)
            };
            let (actual, baseline) = (run_simulation(&config), run_without_breaker(&config));
            assert!(actual.finished_at.is_some(), "{config:?}");
            assert!(actual.good_dead_letters * 10 <= baseline.good_dead_letters, "{actual:?} {baseline:?} {config:?}");
        }
    }
}

#[test]
fn requeuing_by_design_does_not_open_the_breaker() {
    for max_attempts in [None, Some(26), Some(100)] {
        for retry in [Retry::Immediate, Retry::Backoff] {
            let batches = vec![Batch::new(0.0, 100, 0.0)];
            let actual =
                run_simulation(&Config { max_attempts, retry, requeue_count: 25, batches, ..create_config(0) });
            assert!(!actual.was_open && actual.finished_at.is_some(), "{max_attempts:?} {retry:?}: {actual:?}");
        }
    }
}

#[test]
fn new_work_behind_a_batch_of_poison_starts_within_max_wait() {
    for source in [Source::RabbitMq, EXACT_SQS] {
        let batches = vec![Batch::new(0.0, 90, 1.0), Batch::new(20.0, 10, 0.0)];
        let config =
            Config { source, retry: Retry::Immediate, max_wait: 60.0, pod_count: 2, batches, ..create_config(0) };
        let actual = run_simulation(&config);
        assert!(actual.was_open && actual.finished_at.is_some_and(|at| at < 80.0), "{source:?}: {actual:?}");
    }
}

#[test]
fn an_outage_under_steady_traffic_is_mistaken_for_poison_only_once() {
    for (source, retry) in [(Source::RabbitMq, Retry::Backoff), (EXACT_SQS, Retry::Backoff)] {
        let batches = vec![Batch { at: 0.0, count: 3500, rate: 5.0, poison_share: 0.0 }];
        let config =
            Config { source, retry, batches, has_typical_duration: true, outage: 100.0..700.0, ..create_config(0) };
        let (actual, baseline) = (run_simulation(&config), run_without_breaker(&config));
        assert!(actual.finished_at.is_some(), "{source:?}: {actual:?}");
        assert!(actual.good_dead_letters * 4 <= baseline.good_dead_letters, "{source:?}: {actual:?} {baseline:?}");
    }
}

#[test]
fn dead_letters_that_no_worker_gave_up_on_do_not_open_the_breaker() {
    let policy = create_config(0).build_policy();
    let limits = DeliveryLimits { max_attempts: Some(5), prefetch: Prefetch::Unknown };
    for counter in [Some(0), None] {
        let mut breaker = Breaker::default();
        for second in 0..100 {
            let seen = Outcomes {
                reading: Reading { ready: 500, in_flight: Some(4), completed: counter, ..Reading::default() },
                fleet: Fleet { replicas: 4, ready: 4, terminating: 0 },
                dead_letters: Some(10 * second),
                redelivered: counter,
                delivered: counter,
            };
            assert_eq!(breaker.update(second as f64, &policy, limits, seen), None, "{counter:?} at {second} s");
        }
    }
}

#[test]
fn the_breaker_closes_without_a_complete_reading() {
    let mut breaker = Breaker::tripped(0.0);
    let states = [0.0, 29.0, 30.0].map(|now| breaker.update_without_reading(now));
    assert_eq!(states, [Some(Open::Probing), Some(Open::Probing), None]);
}
