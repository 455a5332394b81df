//! Metrics are read from the pools at each scrape, so an unknown value is absent and a deleted pool's are gone.

use std::{borrow::Borrow, fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType::{self, Counter, Gauge},
};

use super::{Reads, conditions::KEEPING_UP, status};
use crate::{
    api::{
        CANNOT_DRAIN, ConcurrencyBudgetStatus, HELD_BY_BUDGET, HELD_BY_CEILING, Mode, NEAR_IN_FLIGHT_CAP, SettingState,
        WorkerPoolStatus,
    },
    broker::{Observation, Retention},
    controller::{Context, autoscale::Live, kubernetes::Name, pool::Pool},
    scaling::Pace,
};

/// A name, a type, the help text, and how to read the value.
type Table<T> = &'static [(&'static str, MetricType, &'static str, fn(&T) -> Option<f64>)];

/// What the fast loop saw and decided.
const METRICS: Table<Live> = &[
    ("active", Gauge, "1 in mode Active, 0 when paused or observing", |live| flag(live.setup.mode == Mode::Active)),
    ("source_reachable", Gauge, "1 if the whole source was read in the last poll", |live| {
        flag(live.problem().is_none())
    }),
    ("messages_ready", Gauge, "Messages that wait for a worker", |live| count(live, |seen| Some(seen.reading.ready))),
    ("messages_in_flight", Gauge, "Messages that workers hold unacknowledged", |live| {
        count(live, |seen| seen.reading.in_flight)
    }),
    ("messages_delayed", Gauge, "Messages that are not due yet", |live| count(live, |seen| seen.reading.delayed)),
    ("oldest_message_age_seconds", Gauge, "How long the oldest waiting message has waited; 0 if none waits", |live| {
        let seen = live.observation.as_ref().ok()?;
        live.decision.oldest.map(|age| age.seconds).or((seen.reading.ready == 0).then_some(0.0))
    }),
    ("oldest_message_age_measured", Gauge, "1 if the broker gave that age, 0 if it is estimated", |live| {
        flag(live.decision.oldest?.measured)
    }),
    ("dead_letters", Gauge, "Messages in the dead-letter queues", |live| count(live, |seen| seen.dead_letters)),
    ("oldest_dead_letter_age_seconds", Gauge, "The age of the oldest dead letter", |live| {
        Some(live.at.duration_since(live.failures.oldest_dead_letter_at?).as_secs_f64())
    }),
    ("new_dead_letters", Counter, "Messages that have arrived in the dead-letter queues", |live| {
        live.failures.new_dead_letters.map(|count| count as f64)
    }),
    ("consumed_dead_letters", Counter, "Those that a consumer took before a reading saw them", |live| {
        live.failures.consumed_dead_letters.map(|count| count as f64)
    }),
    ("overloaded", Gauge, "1 if work accepted now could not start within maxWait", |live| {
        flag(super::is_overloaded(live)?)
    }),
    ("arrivals", Counter, "Messages published, by the broker's count", |live| count(live, |seen| seen.reading.arrived)),
    ("completions", Counter, "Messages finished, by the broker's count", |live| {
        count(live, |seen| seen.reading.completed)
    }),
    ("redeliveries", Counter, "Deliveries after a message's first, by the broker's count", |live| {
        count(live, |seen| seen.redelivered)
    }),
    ("job_seconds", Gauge, "The measured mean time of a job", |live| live.learned.job_time),
    ("arrivals_per_second", Gauge, "The recent rate of arrivals, counted or estimated", |live| {
        live.decision.outlook.arrival_rate
    }),
    ("completions_per_second", Gauge, "The recent rate of finished jobs, counted or estimated", |live| {
        live.decision.outlook.throughput
    }),
    ("in_flight_near_cap", Gauge, "1 if a queue nears the broker's limit on messages in flight", |live| {
        let seen = live.observation.as_ref().ok().filter(|seen| seen.reading.in_flight.is_some())?;
        flag(seen.notice.as_ref().is_some_and(|notice| notice.reason == NEAR_IN_FLIGHT_CAP))
    }),
    ("max_wait_seconds", Gauge, "The pool's maxWait", |live| Some(live.setup.settings.policy.max_wait)),
    ("concurrency_needed", Gauge, "The jobs at once that the work asks for, whatever the ceiling", concurrency_needed),
    ("drain_seconds", Gauge, "The time until the backlog is gone; absent if it does not drain", |live| {
        live.decision.outlook.drain_time
    }),
    ("replicas", Gauge, "The replicas that the workload is set to", |live| Some(live.fleet?.replicas.into())),
    ("replicas_ready", Gauge, "Pods that are ready", |live| Some(live.fleet?.ready.into())),
    ("replicas_desired", Gauge, "The replicas that the operator wants", |live| Some(live.desired_replicas().into())),
    ("replicas_max", Gauge, "The ceiling, in pods", |live| Some(live.setup.settings.policy.max_replicas.into())),
    ("breaker_open", Gauge, "1 while the circuit breaker is open", |live| flag(live.breaker.is_some())),
    ("hoarding", Gauge, "1 if workers hold far more than their prefetch", |live| {
        count(live, |seen| seen.reading.in_flight).and(flag(live.hoarding))
    }),
];

/// What takes both loops to know.
const STANDING: Table<Standing> = &[
    ("ready", Gauge, "1 if the Ready condition is true", |pool| pool.condition("Ready", |holds, _| holds)),
    ("cannot_drain", Gauge, "1 if messages arrive faster than the ceiling lets them finish", |pool| {
        pool.condition(KEEPING_UP, |_, reason| reason == CANNOT_DRAIN)
    }),
    ("held_by_ceiling", Gauge, "1 if the ceiling or a budget keeps the pool from being on time", |pool| {
        pool.condition(KEEPING_UP, |_, reason| [HELD_BY_CEILING, HELD_BY_BUDGET].contains(&reason))
    }),
    ("settings_not_in_effect", Gauge, "Settings that differ, are contested or were refused", |pool| {
        let failing = pool.status.as_ref()?.settings.iter().filter(|setting| setting.state >= SettingState::Differs);
        // Hoarding is listed among them, and has a metric of its own.
        Some(failing.count().saturating_sub(pool.hoarding.into()) as f64)
    }),
    ("retention_seconds", Gauge, "How long the broker keeps a waiting message", |pool| {
        Some(pool.retention.messages?.seconds())
    }),
    ("dead_letter_retention_seconds", Gauge, "How long the broker keeps a dead letter", |pool| {
        Some(pool.retention.dead_letters?.seconds())
    }),
    ("source_errors", Counter, "Reads of the source that failed, in whole or in part", |pool| {
        Some(pool.reads.errors as f64)
    }),
    ("source_last_read_seconds", Gauge, "How long the last read of the source took", |pool| pool.reads.last_seconds),
    ("source_last_success_timestamp_seconds", Gauge, "When the whole source was last read", |pool| {
        Some(pool.reads.last_good?.as_duration().as_secs_f64())
    }),
];

const BUDGETS: Table<(u32, ConcurrencyBudgetStatus)> = &[
    ("budget_units_max", Gauge, "A budget's maxConcurrency", |(units, _)| Some((*units).into())),
    ("budget_units_used", Gauge, "The units that pods hold", |(_, status)| Some(status.used? as f64)),
    ("budget_units_waiting", Gauge, "The further units that pools need", |(_, status)| Some(status.waiting? as f64)),
];

struct Standing {
    status: Option<WorkerPoolStatus>,
    hoarding: bool,
    retention: Retention,
    reads: Reads,
}

impl Standing {
    fn of(pool: &Pool, live: &Live) -> Self {
        let enforcement = pool.enforcement.lock().clone();
        let report = enforcement.as_ref().and_then(|found| found.broker.as_ref()?.as_ref().ok());
        Self {
            retention: report.map(|report| report.retention).unwrap_or_default(),
            status: enforcement.map(|found| status::build(&pool.target, live, &found, &Default::default()).0),
            hoarding: live.hoarding,
            reads: *pool.reads.lock(),
        }
    }

    /// `test` is told whether the condition holds, and its reason.
    fn condition(&self, kind: &str, test: fn(bool, &str) -> bool) -> Option<f64> {
        let conditions = &self.status.as_ref()?.conditions;
        let found = conditions.iter().find(|found| found.type_ == kind && found.status != "Unknown")?;
        flag(test(found.status == "True", &found.reason))
    }
}

fn concurrency_needed(live: &Live) -> Option<f64> {
    live.observation.is_ok().then(|| match live.decision.outlook.pace {
        Pace::HeldByCeiling { concurrency_needed } | Pace::CannotDrain { concurrency_needed } => {
            concurrency_needed as f64
        }
        _ => f64::from(live.decision.demand) * f64::from(live.setup.settings.concurrency),
    })
}

fn flag(set: bool) -> Option<f64> {
    Some(set.into())
}

fn count(live: &Live, figure: fn(&Observation) -> Option<u64>) -> Option<f64> {
    figure(live.observation.as_ref().ok()?).map(|count| count as f64)
}

pub struct PoolMetrics(pub Arc<Context>);

impl fmt::Debug for PoolMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PoolMetrics")
    }
}

impl Collector for PoolMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let context = &self.0;
        let help = "1 on the replica that acts, 0 on a standby";
        encoder.encode_descriptor("leader", help, None, Gauge)?.encode_gauge(&i64::from(context.is_leading()))?;
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks() as f64;
        encoder.encode_descriptor("tasks", "The operator's asynchronous tasks", None, Gauge)?.encode_gauge(&tasks)?;
        if !context.is_leading() {
            return Ok(());
        }
        let pools: Vec<_> = context.pools.read().values().map(|running| running.pool.clone()).collect();
        let rounds: Vec<_> = pools.iter().filter_map(|pool| Some((pool, pool.live.lock().clone()?))).collect();
        let budgets = context.budgets.in_use(context);

        // Scraping rewrites `namespace` to the operator's own.
        let of_pool = ["pool_namespace", "pool"];
        let standings = rounds.iter().map(|(pool, live)| (&pool.name, Standing::of(pool, live)));
        write(&mut encoder, METRICS, of_pool, rounds.iter().map(|(pool, live)| (&pool.name, &**live)))?;
        write(&mut encoder, STANDING, of_pool, standings)?;
        write(&mut encoder, BUDGETS, ["budget_namespace", "budget"], budgets.iter().map(|(name, units)| (name, units)))
    }
}

fn write<'a, T: 'static>(
    encoder: &mut DescriptorEncoder,
    table: Table<T>,
    [namespace_label, name_label]: [&str; 2],
    objects: impl Iterator<Item = (&'a Name, impl Borrow<T>)>,
) -> fmt::Result {
    // Only the figures are kept, since a pool's whole status is many times their size.
    let figures = |object: &T| table.iter().map(|(.., read)| read(object)).collect::<Vec<_>>();
    let rows: Vec<_> = objects.map(|(name, object)| (name, figures(object.borrow()))).collect();
    for (column, (metric, kind, help, _)) in table.iter().enumerate() {
        let mut family = encoder.encode_descriptor(metric, help, None, *kind)?;
        for (name, figures) in &rows {
            let Some(value) = figures[column] else { continue };
            let labels = [(namespace_label, name.namespace.as_str()), (name_label, name.name.as_str())];
            let mut series = family.encode_family(&labels)?;
            match kind {
                Counter => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                _ => series.encode_gauge(&value)?,
            }
        }
    }
    Ok(())
}
