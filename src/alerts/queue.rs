//! The alerts that every pool gets, over the metrics that the operator serves.

use super::{
    Draft, FIVE_MINUTES, Pool, QUARTER_HOUR,
    promql::{increase, selector},
};
use crate::api::{Alert, Alert::*, Mode, Source, Span};

const MINUTE: Span = Span::from_secs(60);
const COUNT: &str = r#"{{ $value | printf "%.0f" }}"#;
/// Retries for each job, and the fewest in five minutes that are worth the name of a storm.
const STORM_RATIO: f64 = 0.5;
const STORM_RETRIES: u32 = 20;
const EXPIRING_PERCENT: f64 = 75.0;

/// An alert comes after those that it yields to, since Prometheus evaluates a group in order.
pub fn drafts(pool: &Pool) -> Vec<Draft> {
    let at_work = [backlog(pool), workers(pool), setup(pool)].into_iter().flatten();
    let at_work = at_work.map(|draft| Draft { expr: pool.unless_paused(draft.expr), ..draft });
    metrics_missing(pool).into_iter().chain(at_work).chain(losses(pool)).collect()
}

fn draft(alert: Alert, lasting: Span, expr: String, summary: String) -> Draft {
    Draft { alert, expr, lasting, summary }
}

/// `figure`, for as long as the metric `flag` is 1.
fn flagged(pool: &Pool, flag: &str, figure: &str) -> String {
    format!("{} and {} == 1", pool.value(figure), pool.value(flag))
}

/// For an alert that must fire even when its figure is unknown.
fn figure_or_zero_while(pool: &Pool, figure: &str, flag: &str, state: u8) -> String {
    format!("({} or vector(0)) and {} == {state}", pool.value(figure), pool.value(flag))
}

fn metrics_missing(pool: &Pool) -> Option<Draft> {
    let summary = "its metrics are missing, so no other alert can fire; the operator is down, or is not scraped";
    let expr = format!("absent({})", pool.series("active"));
    (pool.spec.mode == Mode::Active).then(|| draft(MetricsMissing, FIVE_MINUTES, expr, summary.into()))
}

fn backlog(pool: &Pool) -> Vec<Draft> {
    let (max_wait, ceiling) = (pool.spec.scaling.max_wait, pool.spec.scaling.max_concurrency);
    let late = pool.threshold(MessageLate).unwrap_or(max_wait.seconds());
    let is_late = format!("{} > {late}", pool.value("oldest_message_age_seconds"));
    // A job time that is guessed from the timeout would raise false alarms, so without another there is no limit.
    let typical = pool.settings.policy.typical_duration.map(|seconds| format!(" or vector({seconds})"));
    let job_time = pool.value("job_seconds") + &typical.unwrap_or_default();
    let (max_depth, too_many) = match pool.threshold(BacklogHigh) {
        Some(depth) => (depth.to_string(), depth.to_string()),
        None => (
            format!("{ceiling} * {} / ({job_time})", max_wait.seconds()),
            format!("maxConcurrency {ceiling} can start within maxWait {max_wait}"),
        ),
    };
    vec![
        draft(
            SourceUnreadable,
            Span::from_secs(120),
            figure_or_zero_while(pool, "replicas", "source_reachable", 0),
            format!(
                "the source cannot be read, so it may be stuck at {COUNT} replicas; see its SourceReachable condition"
            ),
        ),
        draft(
            MessageLate,
            Span::from_secs(max_wait.whole_seconds() / 4).min(MINUTE),
            pool.yielding(MessageLate, &[SourceUnreadable], None, is_late),
            format!("the oldest message has waited {{{{ $value | humanizeDuration }}}}; maxWait is {max_wait}"),
        ),
        draft(
            BacklogHigh,
            FIVE_MINUTES,
            format!("{} > {max_depth}", pool.value("messages_ready")),
            format!("{COUNT} messages wait, more than {too_many}"),
        ),
        draft(
            CannotDrain,
            FIVE_MINUTES,
            flagged(pool, "cannot_drain", "concurrency_needed"),
            format!("messages arrive faster than maxConcurrency {ceiling} can finish them; {COUNT} would do"),
        ),
        draft(
            AtCeiling,
            FIVE_MINUTES,
            flagged(pool, "held_by_ceiling", "concurrency_needed"),
            format!("it needs {COUNT} jobs at once to be on time; maxConcurrency {ceiling} or a budget holds it back"),
        ),
    ]
}

fn workers(pool: &Pool) -> Vec<Draft> {
    let settings = pool.settings;
    let may_hold = f64::from(settings.policy.max_replicas) * f64::from(settings.unacked_per_pod);
    let max_in_flight = pool.threshold(InFlightHigh).unwrap_or(may_hold);
    let longest_silence = Span::from_secs(settings.broker_timeout.whole_seconds() + settings.policy.count_lag as u64);
    vec![
        draft(
            NoProgress,
            longest_silence.max(FIVE_MINUTES),
            no_progress(pool),
            format!("{COUNT} messages wait and none is finished, although worker.timeout is {}", settings.timeout),
        ),
        draft(
            BreakerOpen,
            MINUTE,
            figure_or_zero_while(pool, "messages_ready", "breaker_open", 1),
            format!("its breaker is open while {COUNT} messages wait; see its BreakerClosed condition"),
        ),
        draft(
            InFlightHigh,
            FIVE_MINUTES,
            format!("{} > {max_in_flight}", pool.value("messages_in_flight")),
            format!("{COUNT} messages are in flight, more than {max_in_flight}"),
        ),
        draft(
            InFlightNearCap,
            MINUTE,
            flagged(pool, "in_flight_near_cap", "messages_in_flight"),
            format!("{COUNT} messages are in flight, near the number at which the broker stops delivering"),
        ),
        draft(
            Hoarding,
            FIVE_MINUTES,
            flagged(pool, "hoarding", "messages_in_flight"),
            format!("workers hold {COUNT} messages, far more than worker.prefetch {} a pod", settings.prefetch),
        ),
        draft(
            RetryStorm,
            FIVE_MINUTES,
            retry_storm(pool),
            r#"there are {{ $value | printf "%.1f" }} retries for each job"#.into(),
        ),
    ]
}

/// Where the broker counts no completions, the sign is a depth that stands still, or no pod to do the work.
fn no_progress(pool: &Pool) -> String {
    format!(
        "{} > 0 and ({} == 0 or (({} == 0 or {} == 0) unless {}))",
        pool.value("messages_ready"),
        pool.over("increase", "completions_total", "5m"),
        pool.over("changes", "messages_ready", "5m"),
        pool.over("max_over_time", "replicas_ready", "5m"),
        pool.value("completions_total"),
    )
}

fn retry_storm(pool: &Pool) -> String {
    let (retries, jobs) = match &pool.spec.alerts.attempts {
        Some(series) => {
            let attempts = |matcher: &str| increase(&selector(series, "", Some(matcher.into())), "5m");
            (attempts(r#"attempt!~"1|""#), attempts(r#"attempt="1""#))
        }
        None => (pool.over("increase", "redeliveries_total", "5m"), pool.over("increase", "completions_total", "5m")),
    };
    let ratio = pool.threshold(RetryStorm).unwrap_or(STORM_RATIO);
    format!("({retries} >= {STORM_RETRIES}) / clamp_min({jobs} or vector(0), 1) > {ratio}")
}

fn setup(pool: &Pool) -> Vec<Draft> {
    let not_in_effect = format!("{} > 0", pool.value("settings_not_in_effect"));
    let unreadable = format!("{} == 0", pool.value("source_reachable"));
    vec![
        draft(
            SettingsNotInEffect,
            QUARTER_HOUR,
            not_in_effect.clone(),
            format!("{COUNT} of its settings are not in effect; status.settings names each, and the cure"),
        ),
        draft(
            NotReady,
            QUARTER_HOUR,
            format!("{} == 0 unless {not_in_effect} unless {unreadable}", pool.value("ready")),
            "it is not correctly set up, and may not be scaling; see its Ready condition".into(),
        ),
    ]
}

/// These also fire for a paused pool, whose messages expire all the same.
fn losses(pool: &Pool) -> Vec<Draft> {
    let expiring = |alert, subject: &str, age: String, retention: &str| {
        let percent = pool.threshold(alert).unwrap_or(EXPIRING_PERCENT);
        let expr = format!("100 * {age} / ({} > 0) > {percent}", pool.value(retention));
        draft(alert, MINUTE, expr, format!("the oldest {subject} used {COUNT}% of the time that the broker keeps it"))
    };
    let dead_letter_age = pool.value("oldest_dead_letter_age_seconds");
    let (dead_letter, dead_letter_age) = match estimate_time_in_source(pool) {
        Some(time_in_source) => ("dead letter may have", format!("({dead_letter_age} + {time_in_source})")),
        None => ("dead letter has", dead_letter_age),
    };
    // The depth outlasts a restart of the operator, which a counter would not. In a pool's first hour, all are new.
    let dead = pool.series("dead_letters");
    let before =
        format!("(min(min_over_time({dead}[1h])) and max(count_over_time({dead}[1d] offset 1h))) or vector(0)");
    // Only the counter shows those that a consumer takes at once.
    let (counter, threshold) = (pool.series("consumed_dead_letters_total"), pool.threshold(DeadLetters).unwrap_or(0.0));
    let consumed = format!("round(max(increase({counter}[1h]))) > {threshold}");
    vec![
        draft(
            DeadLetters,
            Span::default(),
            format!("max({dead}) - ({before}) > {threshold} or ({consumed})"),
            format!("{COUNT} dead letters are new in the last hour"),
        ),
        expiring(DeadLettersExpiring, dead_letter, dead_letter_age, "dead_letter_retention_seconds"),
        expiring(
            MessagesExpiring,
            "waiting message has",
            pool.value("oldest_message_age_seconds"),
            "retention_seconds",
        ),
    ]
}

/// PromQL for how long a dead letter may have been in its source queue, where that counts towards its retention.
///
/// A standard SQS message expires from its first send, but its age is known only from its move. The source's retention
/// bounds the difference. The cap keeps a new dead letter from firing the alert; one that waited long enough to expire
/// unannounced has fired `MessagesExpiring`.
fn estimate_time_in_source(pool: &Pool) -> Option<String> {
    let Source::Sqs(source) = &pool.spec.source else { return None };
    let share = pool.threshold(DeadLettersExpiring).unwrap_or(EXPIRING_PERCENT) / 100.0 * 2.0 / 3.0;
    let cap = format!("{share} * {}", pool.value("dead_letter_retention_seconds"));
    match &source.queues[..] {
        queues if queues.iter().all(|queue| queue.trim_end_matches('/').ends_with(".fifo")) => None,
        [_] => Some(format!("({} < {cap} or {cap})", pool.value("retention_seconds"))),
        // The metric is the shortest retention of several queues, which bounds nothing.
        _ => Some(cap),
    }
}
