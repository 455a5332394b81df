//! Everything that follows from a pool's spec: timeouts, prefetch, variables, dead-lettering. Pure.

mod dead_letter;
mod dead_letter_topics;
mod env;
mod intake;
mod overrides;
pub mod template;

use std::time::Duration;

pub use dead_letter::{DEFAULT_MAX_ATTEMPTS, DEFAULT_RETENTION, DeadLettering};
pub use dead_letter_topics::DeadLetterTopics;
pub use env::{DEFAULT_POLL_INTERVAL, Variable};
pub use intake::Intake;

use crate::{
    api::{AckMode, Framework, Source, Span, WorkerPoolSpec},
    scaling::Policy,
};

const LEAST_MARGIN: Duration = Duration::from_secs(5);
const SHORTEST_POLL: Span = Span(Duration::from_millis(50));

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    pub framework: Option<Framework>,
    pub timeout: Span,
    pub concurrency: u32,
    /// Messages that one pod may hold, running ones included.
    pub prefetch: u32,
    /// How many of those the broker sees as unacknowledged.
    pub unacked_per_pod: u32,
    /// The least time that the broker must leave a delivered message with its worker.
    pub broker_timeout: Span,
    pub grace_period: Span,
    /// What follows from the spec alone.
    pub env: Vec<Variable>,
    /// The variables that carry the limit on attempts, where that waits for the broker: see `with_worker_attempts`.
    pub attempt_variables: Vec<String>,
    /// `None` when dead-lettering is switched off.
    pub dead_letter: Option<DeadLettering>,
    pub intake: Intake,
    pub circuit_breaker: bool,
    /// Why the spec cannot be carried out. Each names the fields and the cure.
    pub refusals: Vec<String>,
}

impl Settings {
    pub fn derive(spec: &WorkerPoolSpec) -> Self {
        let (worker, traits) = (&spec.worker, spec.source_traits());
        let generic_by_default = worker.prefetch.is_some() && worker.env_names.is_none();
        let framework = worker.framework.or(generic_by_default.then_some(Framework::Generic));
        let celery = framework == Some(Framework::Celery);
        let early_ack = worker.ack_mode.map_or(celery, |mode| mode == AckMode::Early);
        let concurrency = worker.concurrency.unwrap_or(1).max(1);

        // Celery always reserves a task for each slot; with early acks the running ones come on top.
        let least_prefetch = concurrency.saturating_mul(if celery && early_ack { 2 } else { 1 });
        let prefetch = worker.prefetch.unwrap_or(least_prefetch);
        let unacked_per_pod = if early_ack { prefetch.saturating_sub(concurrency) } else { prefetch };

        // A message's clock starts at delivery: the last one prefetched waits for all before it.
        let rounds = unacked_per_pod.div_ceil(concurrency).max(1);
        let mut dead_letter = DeadLettering::of(&spec.dead_letter);
        if let (Some(dead_letter), Source::Kafka(source)) = (&mut dead_letter, &spec.source) {
            dead_letter.default_names = source.get_default_dead_letter_topics();
        }
        // A Celery retry is a new message, and a worker that is told no backoff is not known to hold one.
        let backs_off = !celery && (framework.is_some() || spec.dead_letter.backoff.is_some());
        let retries = dead_letter.as_ref().filter(|_| backs_off);
        let round = retries.map_or(worker.timeout, |retries| retries.longest_hold(worker.timeout, traits.retry));
        let broker_timeout = with_margin(round.0.saturating_mul(rounds));

        let mut refusals = Vec::new();
        let per_consumer =
            celery || worker.env_names.as_ref().is_some_and(|names| names.prefetch_per_consumer.is_some());
        if prefetch < least_prefetch || (per_consumer && prefetch % concurrency != 0) {
            let nearest = prefetch.next_multiple_of(concurrency).max(least_prefetch);
            refusals.push(format!(
                "worker.prefetch is {prefetch}, which the framework cannot express with worker.concurrency \
                 {concurrency}: it takes a multiple of {concurrency}, {least_prefetch} at least; use {nearest}"
            ));
        }
        if let Some((name, limit)) = traits.timeout_limit.filter(|(_, limit)| broker_timeout > *limit) {
            refusals.push(format!(
                "a message may be held for {broker_timeout} ({rounds} x {round}, and a margin), but {name} is {limit} \
                 at most; lower worker.timeout or worker.prefetch"
            ));
        }
        if let Some((initial, max)) = dead_letter.as_ref().map(|wish| (wish.initial_backoff, wish.max_backoff))
            && max < initial
        {
            refusals.push(format!("deadLetter.backoff.max is {max}, shorter than its initial {initial}; raise it"));
        }

        let own = dead_letter.as_ref().and_then(|wish| wish.own_target(spec.source.worker_routed_queues()));
        refusals.extend(own.as_deref().map(DeadLettering::refusal_of_own));

        let scaling = &spec.scaling;
        let mut settings = Self {
            policy: Policy {
                max_wait: scaling.max_wait.seconds(),
                timeout: worker.timeout.seconds(),
                typical_duration: worker.typical_duration.map(Span::seconds),
                concurrency,
                min_replicas: scaling.min_replicas,
                max_replicas: scaling.max_concurrency / concurrency,
                messages_per_replica: scaling.messages_per_replica,
                scale_down_delay: scaling.scale_down_delay.map(Span::seconds),
                idle_after: scaling.idle_after.map(Span::seconds),
                fallback_replicas: scaling.fallback_replicas,
                early_ack: early_ack || traits.forgets_on_delivery,
                poll_interval: scaling
                    .poll_interval
                    .unwrap_or(traits.default_poll_interval)
                    .max(SHORTEST_POLL)
                    .seconds(),
                count_lag: traits.count_lag.seconds(),
            },
            framework,
            timeout: worker.timeout,
            concurrency,
            prefetch,
            unacked_per_pod,
            broker_timeout,
            grace_period: with_margin(worker.timeout.0),
            env: Vec::new(),
            attempt_variables: Vec::new(),
            dead_letter,
            intake: Intake::of(spec),
            circuit_breaker: spec.circuit_breaker.enabled.unwrap_or(true),
            refusals,
        };
        settings.env = env::variables(spec, &settings);
        settings.refusals.extend(env::clash(&settings.env));
        if spec.source.has_managed_dead_letter_queue() {
            settings.attempt_variables = env::list_attempt_variables(spec, &settings);
        }
        if spec.source.has_delivery_limit() && spec.dead_letter.max_attempts.is_none() {
            settings = settings.with_worker_attempts(None);
        }
        settings
    }

    /// A worker rejects a message at its limit, so it gets one only once the broker has somewhere to put that.
    pub fn with_worker_attempts(&self, attempts: Option<u32>) -> Self {
        let mut env = self.env.clone();
        env.retain(|variable| !self.attempt_variables.contains(&variable.name));
        env.extend(self.attempt_variables.iter().filter_map(|name| Some(Variable::new(name, attempts?))));
        Self { env, ..self.clone() }
    }

    /// What to do about a worker that holds more than it may.
    pub fn prefetch_cure(&self) -> &'static str {
        if self.env.is_empty() {
            "set worker.prefetch to what the worker uses, and worker.framework or worker.envNames to change that"
        } else {
            "make the worker read the injected variables, or raise worker.prefetch"
        }
    }
}

/// Adds a tenth, 5 s at least, for the acknowledgement and for clocks; rounds up to whole seconds.
fn with_margin(time: Duration) -> Span {
    Span::from_secs(Span(time.saturating_add((time / 10).max(LEAST_MARGIN))).whole_seconds())
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub fn settings(worker: Value) -> Settings {
        let spec = json!({
            "scaleTargetRef": {"name": "orders"},
            "source": {"sqs": {"queues": ["orders"]}},
            "scaling": {"maxWait": "5m", "maxConcurrency": 10},
            "worker": worker,
        });
        Settings::derive(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn the_broker_timeout_covers_the_wait_behind_prefetched_messages() {
        for (case, worker, seconds) in [
            ("one job and the least margin", json!({"timeout": 45}), 50),
            ("a long job gets a tenth", json!({"timeout": 600}), 660),
            ("ten in a row", json!({"timeout": 10, "prefetch": 10}), 110),
            ("five on four slots is two rounds", json!({"timeout": 10, "concurrency": 4, "prefetch": 5}), 25),
            ("an early ack ends the clock at the start", json!({"timeout": 10, "prefetch": 3, "ackMode": "Early"}), 25),
        ] {
            assert_eq!(settings(worker).broker_timeout, Span::from_secs(seconds), "{case}");
        }
    }

    #[test]
    fn the_ceiling_is_counted_in_whole_pods() {
        assert_eq!(settings(json!({"timeout": 1, "concurrency": 4})).policy.max_replicas, 2);
    }

    #[test]
    fn what_cannot_be_done_is_refused_with_the_numbers() {
        for (worker, words) in [
            (json!({"timeout": "2h", "prefetch": 10}), ["22h", "12h"]),
            (json!({"timeout": 1, "framework": "Celery", "concurrency": 4, "prefetch": 9}), ["is 9", "use 12"]),
            (json!({"timeout": 1, "framework": "Celery", "concurrency": 4, "prefetch": 4}), ["is 4", "use 8"]),
            (json!({"timeout": 1, "envNames": {"prefetch": "N", "concurrency": "N"}}), ["N", "twice"]),
        ] {
            let refusals = settings(worker).refusals.join("; ");
            assert!(words.iter().all(|word| refusals.contains(word)), "{refusals}");
        }
    }
}
