//! What happens to a pool, and which alerts must then fire. No other may.
//!
//! Each starts from a busy, healthy pool with maxWait 5m, maxConcurrency 10 and jobs of a second.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use workerpool_e2e::scenario::manifests::With;

const DAY: f64 = 86_400.0;
/// The value of a label on the application's series, as PromQL and templates would trip over it.
const ODD: &str = "a\"} or {{ $b }}\\.*é\n";

pub fn all() -> Vec<Story> {
    [healthy(), backlog(), workers(), losses(), slos()].into_iter().flatten().collect()
}

fn healthy() -> Vec<Story> {
    let idle = [("messages_ready", 0.0), ("messages_in_flight", 0.0), ("replicas", 0.0), ("replicas_ready", 0.0)];
    vec![
        story("busy").with_slos(0.5, 0.5, 0.5),
        story("idle at zero").levels(&idle).set("completions_total", rate(0.0)).with_slos(0.0, 0.0, 0.0).unmeasured(),
        story("a burst that is met in time")
            .levels(&[("messages_ready", 2900.0), ("oldest_message_age_seconds", 290.0)]),
        story("paused")
            .spec(json!({"mode": "Paused"}))
            .levels(&[("active", 0.0), ("messages_ready", 9000.0), ("oldest_message_age_seconds", 4000.0)])
            .levels(&[("source_reachable", 0.0), ("cannot_drain", 1.0), ("settings_not_in_effect", 1.0)])
            .set("completions_total", rate(0.0))
            .with_slos(30.0, 30.0, 30.0),
        story("paused and unscraped").spec(json!({"mode": "Paused"})).without(""),
        story("two operator pods").level("messages_ready", 2900.0).served_twice(),
    ]
}

fn backlog() -> Vec<Story> {
    let late = |name| story(name).level("oldest_message_age_seconds", 390.0);
    vec![
        story("no operator").without("").fires("MetricsMissing", "shop/no-operator"),
        late("late").fires("MessageLate", "waited 6m 30s; maxWait is 5m"),
        late("late and served twice").served_twice().fires("MessageLate", ""),
        late("late with a higher threshold").tuned(json!({"alert": "MessageLate", "threshold": 400})),
        late("late and switched off").tuned(json!({"alert": "MessageLate", "enabled": false})),
        story("outage")
            .level("source_reachable", 0.0)
            .level("ready", 0.0)
            .without("messages_")
            .without("oldest_")
            .fires("SourceUnreadable", "stuck at 8 replicas"),
        late("one of two queues unreadable").level("source_reachable", 0.0).fires("SourceUnreadable", ""),
        story("deep").level("messages_ready", 3100.0).fires("BacklogHigh", "3100 messages"),
        story("deep with unmeasured jobs").level("messages_ready", 3100.0).without("job_seconds"),
        story("deep by the typical duration")
            .spec(json!({"worker": {"typicalDuration": "10s"}}))
            .level("messages_ready", 310.0)
            .without("job_seconds")
            .fires("BacklogHigh", "310 messages"),
        story("deep by a threshold")
            .tuned(json!({"alert": "BacklogHigh", "threshold": 10}))
            .fires("BacklogHigh", "20 messages wait, more than 10"),
        story("held").levels(&[("held_by_ceiling", 1.0), ("concurrency_needed", 14.0)]).fires("AtCeiling", "needs 14"),
        late("overwhelmed")
            .levels(&[("cannot_drain", 1.0), ("concurrency_needed", 25.0), ("messages_ready", 9000.0)])
            .fires("BacklogHigh", "")
            .fires("CannotDrain", "25 would do")
            .fires("MessageLate", ""),
    ]
}

fn workers() -> Vec<Story> {
    let uncounted = |name| story(name).without("completions_total");
    let by_attempt = |name, retries| {
        let series = json!({"metric": "job_attempts_total", "labels": {"app": story(name).pool}});
        story(name)
            .spec(json!({"alerts": {"attempts": series}}))
            .without("redeliveries_total")
            .app("job_attempts_total", r#"attempt="1""#, rate(100.0))
            .app("job_attempts_total", r#"attempt="2""#, rate(retries))
    };
    vec![
        story("stuck").set("completions_total", rate(480.0).then(0.0, 20.0)).fires("NoProgress", "20 messages"),
        uncounted("stuck by its depth").fires("NoProgress", ""),
        uncounted("growing while pods work").set("messages_ready", rate(1.0)),
        uncounted("growing with no pod")
            .set("messages_ready", rate(1.0))
            .level("replicas_ready", 0.0)
            .fires("NoProgress", ""),
        story("breaker").level("breaker_open", 1.0).fires("BreakerOpen", "20 messages"),
        story("all slots busy").level("messages_in_flight", 10.0),
        story("too many in flight").level("messages_in_flight", 11.0).fires("InFlightHigh", "11 messages"),
        story("near the cap")
            .spec(json!({"scaling": {"maxConcurrency": 200_000}}))
            .levels(&[("in_flight_near_cap", 1.0), ("messages_in_flight", 110_000.0)])
            .fires("InFlightNearCap", "110000 messages"),
        story("hoarding").level("hoarding", 1.0).fires("Hoarding", "hold 8 messages"),
        story("some retries").set("redeliveries_total", rate(200.0)),
        story("one job retries").set("redeliveries_total", rate(1.0)).set("completions_total", rate(1.0)),
        story("storm").set("redeliveries_total", rate(960.0)).fires("RetryStorm", "2.0 retries"),
        by_attempt("some attempts", 10.0),
        by_attempt("storm of attempts", 300.0).fires("RetryStorm", "3.0 retries"),
        story("refused")
            .levels(&[("settings_not_in_effect", 2.0), ("ready", 0.0)])
            .fires("SettingsNotInEffect", "2 of"),
        story("a rival").level("ready", 0.0).fires("NotReady", "Ready condition"),
    ]
}

fn losses() -> Vec<Story> {
    let fifo_source = json!({"source": {"sqs": {"queues": ["orders.fifo"]}}});
    let dead =
        |name, days| story(name).levels(&[("dead_letters", 3.0), ("oldest_dead_letter_age_seconds", days * DAY)]);
    vec![
        story("new dead letters")
            .set("dead_letters", level(3.0).then(5.0, 20.0))
            .fires("DeadLetters", "2 dead letters"),
        story("consumed")
            .set("dead_letters", level(0.0))
            .set("consumed_dead_letters_total", level(0.0).then(2.0, 25.0))
            .fires("DeadLetters", "2 dead letters"),
        story("redriven").set("dead_letters", level(5.0).then(0.0, 20.0)),
        // A standard SQS message may have spent the source's 4 days of its 14 before the move.
        dead("old dead letters", 6.0),
        dead("expiring dead letters", 7.2).fires("DeadLettersExpiring", "may have used 80%"),
        dead("new under equal retentions", 3.0).level("retention_seconds", 14.0 * DAY),
        dead("old under equal retentions", 4.2)
            .level("retention_seconds", 14.0 * DAY)
            .fires("DeadLettersExpiring", "80%"),
        dead("old fifo dead letters", 10.0).spec(fifo_source.clone()),
        dead("expiring fifo dead letters", 11.2).spec(fifo_source).fires("DeadLettersExpiring", "has used 80%"),
        dead("dead letters that are kept", 100.0).without("dead_letter_retention_seconds"),
        story("expiring while paused")
            .levels(&[("active", 0.0), ("oldest_message_age_seconds", 3.6 * DAY)])
            .fires("MessagesExpiring", "90%"),
    ]
}

/// Each objective is 99%, of 100 events a minute.
fn slos() -> Vec<Story> {
    let since = |percent, minutes| rate(0.0).then(percent, minutes);
    let sudden = since(30.0, 50.0);
    vec![
        story("publishes fail").with_slos(sudden, 0.0, 0.0).fires("EnqueueFastBurn", "of publishes fail"),
        story("jobs are slow")
            .with_slos(0.0, 30.0, 0.0)
            .fires("LatencyFastBurn", "30% of jobs are not complete within 1m"),
        story("hours of duplicates")
            .with_slos(0.0, 0.0, since(8.0, 400.0))
            .fires("DuplicatesFastBurn", "8% of effects"),
        story("slow burns")
            .with_slos(4.0, 4.0, 4.0)
            .fires("DuplicatesSlowBurn", "4% of effects")
            .fires("EnqueueSlowBurn", "the objective is 99%")
            .fires("LatencySlowBurn", "4% of jobs"),
        story("a short spike").with_slos(since(30.0, 2.0), since(30.0, 2.0), since(30.0, 2.0)),
        story("recovered").with_slos(rate(50.0).then(0.0, 140.0), 0.0, 0.0),
        story("slow because late")
            .with_slos(0.0, sudden, 0.0)
            .level("oldest_message_age_seconds", 390.0)
            .fires("MessageLate", ""),
        story("paged by the slo alone")
            .with_slos(0.0, sudden, 0.0)
            .level("oldest_message_age_seconds", 390.0)
            .tuned(json!({"alert": "MessageLate", "severity": "info"}))
            .fires("LatencyFastBurn", "")
            .fires("MessageLate", ""),
        story("an outage fails publishes")
            .with_slos(sudden, sudden, 0.0)
            .level("source_reachable", 0.0)
            .fires("SourceUnreadable", ""),
        story("no such bucket")
            .with_slos(0.0, 30.0, 0.0)
            .spec(json!({"alerts": {"slos": {"latency": {"within": "45s"}}}}))
            .fires("SloUnmeasured", "alerts.slos.latency"),
    ]
}

/// A gauge's level, or a counter's rise each minute. It may change once.
#[derive(Clone, Copy)]
pub struct Curve {
    counts: bool,
    before: f64,
    after: f64,
    changed_at: f64,
}

fn level(value: f64) -> Curve {
    Curve { counts: false, before: value, after: value, changed_at: 0.0 }
}

fn rate(each_minute: f64) -> Curve {
    Curve { counts: true, ..level(each_minute) }
}

impl From<f64> for Curve {
    fn from(each_minute: f64) -> Self {
        rate(each_minute)
    }
}

impl Curve {
    fn then(self, after: f64, minutes_ago: f64) -> Self {
        Self { after, changed_at: -minutes_ago, ..self }
    }

    /// `minute` counts from now. Counters began 2,000 minutes ago.
    pub fn at(self, minute: f64) -> f64 {
        match self.counts {
            true => {
                self.before * (minute.min(self.changed_at) + 2000.0) + self.after * (minute - self.changed_at).max(0.0)
            }
            false if minute < self.changed_at => self.before,
            false => self.after,
        }
    }
}

pub struct Story {
    pub pool: String,
    pub spec: Value,
    /// Alerts in alphabetical order, each with words from its summary.
    pub fires: Vec<(&'static str, &'static str)>,
    metrics: BTreeMap<&'static str, Curve>,
    operator_pods: u32,
    application: Vec<(String, Curve)>,
}

fn story(name: &'static str) -> Story {
    let (pool, spec) = (name.replace(' ', "-"), json!({}));
    Story { pool, spec, fires: Vec::new(), metrics: BTreeMap::new(), operator_pods: 1, application: Vec::new() }
        .levels(&[("active", 1.0), ("ready", 1.0), ("source_reachable", 1.0), ("settings_not_in_effect", 0.0)])
        .levels(&[("messages_ready", 20.0), ("messages_in_flight", 8.0), ("oldest_message_age_seconds", 4.0)])
        .levels(&[("replicas", 8.0), ("replicas_ready", 8.0), ("concurrency_needed", 8.0), ("job_seconds", 1.0)])
        .levels(&[("cannot_drain", 0.0), ("held_by_ceiling", 0.0), ("breaker_open", 0.0), ("hoarding", 0.0)])
        .levels(&[("in_flight_near_cap", 0.0), ("dead_letters", 0.0)])
        .levels(&[("retention_seconds", 4.0 * DAY), ("dead_letter_retention_seconds", 14.0 * DAY)])
        .set("completions_total", rate(480.0))
        .set("redeliveries_total", rate(0.0))
}

impl Story {
    pub fn series(&self) -> Vec<(String, Curve)> {
        let of_pod = |pod| {
            let labels = format!(r#"pool_namespace="shop",pool="{}",pod="operator-{pod}""#, self.pool);
            self.metrics.iter().map(move |(metric, curve)| (format!("workerpool_{metric}{{{labels}}}"), *curve))
        };
        (0..self.operator_pods).flat_map(of_pod).chain(self.application.clone()).collect()
    }

    fn set(mut self, metric: &'static str, curve: Curve) -> Self {
        self.metrics.insert(metric, curve);
        self
    }

    fn level(self, metric: &'static str, value: f64) -> Self {
        self.set(metric, level(value))
    }

    fn levels(self, levels: &[(&'static str, f64)]) -> Self {
        levels.iter().fold(self, |story, (metric, value)| story.level(metric, *value))
    }

    fn without(mut self, prefix: &str) -> Self {
        self.metrics.retain(|metric, _| !metric.starts_with(prefix));
        self
    }

    fn served_twice(self) -> Self {
        Self { operator_pods: 2, ..self }
    }

    fn spec(self, patch: Value) -> Self {
        Self { spec: self.spec.with(patch), ..self }
    }

    fn tuned(self, change: Value) -> Self {
        self.spec(json!({"alerts": {"overrides": [change]}}))
    }

    fn fires(mut self, alert: &'static str, words: &'static str) -> Self {
        self.fires.push((alert, words));
        self
    }

    fn app(mut self, metric: &str, label: &str, curve: Curve) -> Self {
        self.application.push((format!("{metric}{{app={:?},odd={ODD:?},{label}}}", self.pool), curve));
        self
    }

    /// No pod runs, so the application serves nothing.
    fn unmeasured(self) -> Self {
        Self { application: Vec::new(), ..self }
    }

    /// Takes the bad events of each minute.
    fn with_slos(self, failed: impl Into<Curve>, slow: impl Into<Curve>, repeated: impl Into<Curve>) -> Self {
        let good = |bad: Curve| Curve { before: 100.0 - bad.before, after: 100.0 - bad.after, ..bad };
        let (failed, slow, repeated) = (failed.into(), slow.into(), repeated.into());
        let all = |metric| json!({"metric": metric, "labels": {"app": self.pool, "odd": ODD}});
        let counted = |metric| json!({"objective": 99, "total": all(metric), "bad": all(metric).with(json!({"labels": {"bad": "true"}}))});
        // `offset` is also a word of PromQL.
        let slos = json!({
            "enqueue": counted("offset"),
            "latency": {"objective": 99, "within": "1m", "histogram": all("latency_seconds")},
            "duplicates": counted("effects_total"),
        });
        self.spec(json!({"alerts": {"slos": slos}}))
            .app("offset", r#"bad="true""#, failed)
            .app("offset", r#"bad="false""#, good(failed))
            .app("latency_seconds_bucket", r#"le="60""#, good(slow))
            .app("latency_seconds_bucket", r#"le="600""#, rate(100.0))
            .app("latency_seconds_count", "", rate(100.0))
            .app("effects_total", r#"bad="true""#, repeated)
            .app("effects_total", r#"bad="false""#, good(repeated))
    }
}
