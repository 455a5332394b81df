//! The environment variables that carry the settings to a worker.

use std::collections::BTreeMap;

use serde_json::json;

use super::{DeadLettering, Settings};
use crate::api::{EnvName, Framework, Source, Span, WorkerPoolSpec};

/// Kafka's default for `max.poll.interval.ms`, which must not be shortened.
pub const DEFAULT_POLL_INTERVAL: Span = Span::from_secs(300);
const MAX_ATTEMPTS: &str = "WORKERPOOL_MAX_ATTEMPTS";

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub value: String,
    /// A larger number that is there already will do as well.
    pub is_minimum: bool,
}

impl Variable {
    pub(super) fn new(name: &str, value: impl ToString) -> Self {
        Self { name: name.into(), value: value.to_string(), is_minimum: false }
    }

    pub fn is_met_by(&self, found: &str) -> bool {
        match (found.parse::<u64>(), self.value.parse::<u64>()) {
            (Ok(found), Ok(wanted)) if self.is_minimum => found >= wanted,
            _ => found == self.value,
        }
    }
}

pub fn variables(spec: &WorkerPoolSpec, settings: &Settings) -> Vec<Variable> {
    let timeout = settings.timeout.whole_seconds();
    let poll_interval = |name: &str| Variable {
        is_minimum: true,
        ..Variable::new(name, settings.broker_timeout.max(DEFAULT_POLL_INTERVAL).0.as_millis())
    };
    let mut env = match settings.framework {
        None => Vec::new(),
        Some(Framework::Generic) => vec![
            Variable::new("WORKERPOOL_CONCURRENCY", settings.concurrency),
            Variable::new("WORKERPOOL_PREFETCH", settings.prefetch),
            Variable::new("WORKERPOOL_TIMEOUT_SECONDS", timeout),
        ],
        Some(Framework::Celery) => vec![
            Variable::new("CELERY_WORKER_CONCURRENCY", settings.concurrency),
            Variable::new("CELERY_WORKER_PREFETCH_MULTIPLIER", settings.unacked_per_pod / settings.concurrency),
            Variable::new("CELERY_WORKER_TIME_LIMIT", settings.timeout.seconds()),
        ],
    };
    if settings.framework == Some(Framework::Generic) && matches!(spec.source, Source::Kafka(_)) {
        env.push(poll_interval("WORKERPOOL_MAX_POLL_INTERVAL_MS"));
    }
    let dead_letter = settings.dead_letter.as_ref();
    if let Some(wish) = dead_letter.filter(|_| settings.framework.is_some()) {
        env.extend(retry_variables(spec, wish));
    }
    if let Some(names) = &spec.worker.env_names {
        let numbers = [
            (&names.concurrency, Some(settings.concurrency.into())),
            (&names.prefetch, Some(settings.prefetch.into())),
            (&names.prefetch_per_consumer, Some((settings.prefetch / settings.concurrency).into())),
            (&names.timeout_seconds, Some(timeout)),
            (&names.max_attempts, dead_letter.map(|wish| wish.attempts().into())),
        ];
        env.extend(numbers.into_iter().filter_map(|(name, value)| Some(Variable::new(&name.as_ref()?.0, value?))));
        env.extend(names.poll_interval_millis.iter().map(|EnvName(name)| poll_interval(name)));
    }
    env
}

fn retry_variables(spec: &WorkerPoolSpec, wish: &DeadLettering) -> impl Iterator<Item = Variable> {
    let routed = spec.source.worker_routed_queues();
    let targets: BTreeMap<_, _> = routed.iter().map(|queue| (queue, wish.queue_for(queue))).collect();
    // The kubelet would expand $(NAME) in a queue's name.
    let targets = json!(targets).to_string().replace('$', "\\u0024");
    [
        Some(Variable::new(MAX_ATTEMPTS, wish.attempts())),
        (!routed.is_empty()).then(|| Variable::new("WORKERPOOL_DEAD_LETTER_QUEUES", targets)),
        Some(Variable::new("WORKERPOOL_BACKOFF_INITIAL_SECONDS", wish.initial_backoff.seconds())),
        Some(Variable::new("WORKERPOOL_BACKOFF_MAX_SECONDS", wish.max_backoff.seconds())),
        wish.give_up_after.map(|age| Variable::new("WORKERPOOL_GIVE_UP_AFTER_SECONDS", age.seconds())),
    ]
    .into_iter()
    .flatten()
}

pub fn list_attempt_variables(spec: &WorkerPoolSpec, settings: &Settings) -> Vec<String> {
    let custom_name = spec.worker.env_names.as_ref().and_then(|names| Some(&names.max_attempts.as_ref()?.0));
    let names = settings.env.iter().map(|variable| &variable.name);
    names.filter(|name| *name == MAX_ATTEMPTS || Some(*name) == custom_name).cloned().collect()
}

pub fn clash(env: &[Variable]) -> Option<String> {
    let (_, twice) = env.iter().enumerate().find(|(at, one)| env[..*at].iter().any(|other| other.name == one.name))?;
    Some(format!(
        "the variable {} would be set twice; give each setting in worker.envNames a name of its own",
        twice.name
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::settings::tests::settings;

    #[test]
    fn each_framework_gets_the_names_that_it_reads() {
        for (worker, expected) in [
            (json!({"timeout": 45, "concurrency": 4}), ""),
            (
                json!({"timeout": 45, "prefetch": 3}),
                "WORKERPOOL_CONCURRENCY=1 WORKERPOOL_PREFETCH=3 WORKERPOOL_TIMEOUT_SECONDS=45",
            ),
            (
                json!({"timeout": 45, "framework": "Celery", "concurrency": 4}),
                "CELERY_WORKER_CONCURRENCY=4 CELERY_WORKER_PREFETCH_MULTIPLIER=1 CELERY_WORKER_TIME_LIMIT=45",
            ),
            (
                json!({"timeout": 45, "framework": "Celery", "concurrency": 4, "prefetch": 8, "ackMode": "Late"}),
                "CELERY_WORKER_CONCURRENCY=4 CELERY_WORKER_PREFETCH_MULTIPLIER=2 CELERY_WORKER_TIME_LIMIT=45",
            ),
            (
                json!({"timeout": 45, "concurrency": 2, "prefetch": 6, "envNames": {"prefetchPerConsumer": "P", "pollIntervalMillis": "I"}}),
                "P=3 I=300000",
            ),
        ] {
            let env: Vec<_> = settings(worker)
                .with_worker_attempts(Some(21))
                .env
                .iter()
                .map(|var| format!("{}={}", var.name, var.value))
                .collect();
            let env = env.join(" ");
            let retries =
                " WORKERPOOL_BACKOFF_INITIAL_SECONDS=1 WORKERPOOL_BACKOFF_MAX_SECONDS=60 WORKERPOOL_MAX_ATTEMPTS=21";
            assert_eq!(
                env,
                if expected.contains("CONCURRENCY") { format!("{expected}{retries}") } else { expected.into() }
            );
        }
    }
}
