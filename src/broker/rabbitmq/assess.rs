//! Says how far each setting is in effect on a queue, from what was read back. Pure.

use std::{collections::HashMap, time::Duration};

use super::{
    queue::{Activity, DEFAULT_CONSUMER_TIMEOUT_MS, Queue},
    routes::Destination,
};
use crate::{
    api::{Access, SettingState, SettingState::*, SettingStatus, Span},
    settings::{DeadLettering, Intake, Settings},
};

pub struct Findings<'a> {
    pub queue: &'a Queue,
    pub activity: &'a Activity,
    /// The state of a setting that is right.
    pub in_effect: SettingState,
}

impl Findings<'_> {
    fn status(&self, setting: &str, (state, detail): (SettingState, String)) -> SettingStatus {
        SettingStatus::new(format!("{setting} of {}", self.queue.name), state, detail)
    }

    /// Where a value that is wrong comes from.
    fn cure(&self, key: &str) -> String {
        match &self.queue.policy {
            _ if !self.queue.argument(key).is_null() => {
                format!("the application declares the queue with x-{key}, which wins; change it there")
            }
            Some(policy) => format!("set {key} in policy {policy:?}, and check that no operator policy overrides it"),
            None => format!("set {key} in a policy"),
        }
    }

    pub fn consumer_timeout(&self, settings: &Settings) -> SettingStatus {
        let found = self.queue.consumer_timeout_ms(self.activity);
        let time = Span(Duration::from_millis(found.unwrap_or(DEFAULT_CONSUMER_TIMEOUT_MS).unsigned_abs()));
        let needed = settings.broker_timeout;
        let by_policy = self.queue.limit("consumer-timeout").is_some();
        let verdict = if !self.queue.has_consumer_timeout() {
            (Verified, "from RabbitMQ 4.3, a classic queue leaves a message with its worker for any time".into())
        } else if time < needed && found.is_none() {
            (
                Unsupported,
                format!(
                    "RabbitMQ shows its consumer_timeout only while the queue has a consumer; it is compared with the {needed} that a message may be held once a worker connects"
                ),
            )
        } else if time < needed {
            (Differs, format!("is {time}, but a message may be held for {needed}; {}", self.cure("consumer-timeout")))
        } else if by_policy {
            let scope = if self.queue.version.has_timeouts_in_queues() {
                ", for consumers that started after it was set"
            } else {
                ""
            };
            (self.in_effect, format!("{time} covers the {needed} that a message may be held{scope}"))
        } else {
            // The same words with and without consumers, or each wake would be a status write.
            (
                Verified,
                format!(
                    "the server's own (30m unless a consumer shows another) covers the {needed} that a message may be held"
                ),
            )
        };
        self.status("consumer timeout", verdict)
    }

    /// `None` while no consumer shows its prefetch.
    pub fn prefetch(&self, settings: &Settings) -> Option<SettingStatus> {
        // A quorum queue has no limit for a whole channel, so there 0 can only mean none.
        if self.queue.is_quorum() && self.activity.consumer_details.iter().any(|consumer| consumer.prefetch_count == 0)
        {
            let detail =
                format!("a worker sets no limit, so it can take the whole queue; {}", settings.prefetch_cure());
            return Some(self.status("prefetch", (Differs, detail)));
        }
        let mut by_connection: HashMap<_, u64> = HashMap::new();
        // 0 is no limit, or a limit on the whole channel, which cannot be seen here.
        for consumer in self.activity.consumer_details.iter().filter(|consumer| consumer.prefetch_count > 0) {
            let held = by_connection.entry(consumer.channel_details["connection_name"].as_str()).or_default();
            *held = held.saturating_add(consumer.prefetch_count);
        }
        // AMQP has no limit of 0, which a worker that acknowledges early may come to.
        let (seen, allowed) = (by_connection.into_values().max()?, settings.unacked_per_pod.max(settings.concurrency));
        let verdict = if seen > allowed.into() {
            (
                Differs,
                format!(
                    "a worker asks for {seen} unacknowledged messages, and the pool allows {allowed}; {}",
                    settings.prefetch_cure()
                ),
            )
        } else {
            (Verified, format!("workers ask for no more than {allowed} unacknowledged"))
        };
        Some(self.status("prefetch", verdict))
    }

    /// `None` if no limit is asked for.
    pub fn admission(&self, intake: &Intake, access: Access) -> Option<SettingStatus> {
        let wanted = i64::from(intake.max_backlog?);
        let verdict = match self.queue.limit("max-length") {
            _ if self.queue.drops_when_full() => (
                Differs,
                "the queue is set to drop its oldest messages when full, which is left alone; give it overflow reject-publish where that was set".into(),
            ),
            Some(limit) if limit <= wanted => {
                let mut detail = format!("new messages are refused while about {limit} wait; a publisher that does not wait for confirms loses them");
                if !self.queue.is_quorum() {
                    detail += "; if RabbitMQ restarts while it is full, as many as were in flight become dead letters";
                }
                if intake.subscribe.is_some() {
                    detail += "; other subscribers still get a refused event, so a retry gives it to them twice";
                }
                (self.in_effect, detail)
            }
            _ if self.queue.would_lose_overflow() => (
                Differs,
                "a full classic queue evicts messages when RabbitMQ restarts, so it gets no limit without a dead-letter queue; enable deadLetter".into(),
            ),
            _ if access == Access::Enforce && !self.queue.is_quorum() && self.queue.refuses_when_full() => (
                Differs,
                format!("the limit is set once the queue holds {wanted} or fewer, because a classic queue would evict the rest"),
            ),
            _ => (Differs, format!("more than {wanted} messages are accepted; set max-length, with overflow reject-publish, in a policy")),
        };
        Some(self.status("admission", verdict))
    }

    /// `targets` are the queues that dead letters reach.
    pub fn dead_letter_queue(&self, wish: &DeadLettering, targets: &[Queue]) -> SettingStatus {
        let names = targets.iter().map(|target| target.name.as_str()).collect::<Vec<_>>().join(", ");
        let destination = Destination::from_targets(targets);
        let verdict = match (self.queue.dead_letter_target(), &wish.name) {
            (None, _) => {
                (Differs, format!("there is none, so dead letters are dropped; {}", self.cure("dead-letter-exchange")))
            }
            (Some(target), _) if targets.is_empty() => (
                Differs,
                format!(
                    "dead letters go to exchange {:?} with routing key {:?}, where no other queue receives them; bind one",
                    target.exchange,
                    target.routing_key.unwrap_or_default()
                ),
            ),
            _ if destination == Destination::RetryQueue => (
                Differs,
                format!(
                    "there is none: failed messages go to {names}, which passes them on after its message-ttl; that retry loop is left alone, so the application must end it; set deadLetter.enabled to false if it does"
                ),
            ),
            _ if destination == Destination::ExpiringQueue => (
                Differs,
                format!(
                    "there is none: failed messages go to {names}, which discards them by its message-ttl or expires; remove that setting from it"
                ),
            ),
            (_, Some(name)) if !targets.iter().any(|target| target.name == *name) => (
                Differs,
                format!(
                    "dead letters go to {names} already, which is left alone; unset deadLetter.name, or route them to {name}"
                ),
            ),
            (Some(route), _) => {
                let mut detail = format!("dead letters go to {names}");
                if route.has_reason_filter() && self.queue.discards() {
                    detail += ", without the messages that the queue discards by its TTL or length limit";
                }
                if !self.queue.dead_letters_safely() {
                    detail += "; one can be lost if a node fails as it moves, which only a quorum queue with overflow reject-publish prevents";
                }
                let drops = |target: &&Queue| {
                    target.has_length_limit() || target.limit("message-ttl").or(target.limit("expires")).is_some()
                };
                if let Some(target) = targets.iter().find(drops) {
                    detail +=
                        &format!("; {} has a length limit or an expiry, which discards dead letters", target.name);
                }
                (self.in_effect, detail)
            }
        };
        self.status("dead-letter queue", verdict)
    }

    pub fn delivery_limit(&self, wish: &DeadLettering, destination: Destination) -> SettingStatus {
        let wanted = i64::from(wish.attempts());
        let verdict = match self.queue.delivery_limit().map(|returns| returns.saturating_add(1)) {
            _ if !self.queue.is_quorum() => (
                Unsupported,
                format!(
                    "a classic queue counts no deliveries, so the worker must reject a message without requeue after {wanted} attempts; a quorum queue would count them"
                ),
            ),
            None if wish.max_attempts.is_none() => {
                (Verified, "deliveries are unlimited; set deadLetter.maxAttempts to bound them".into())
            }
            Some(attempts) if attempts == wanted || wish.max_attempts.is_none() => {
                let scope = if self.queue.version.has_timeouts_in_queues() {
                    "; basic.reject counts, and basic.nack does not"
                } else {
                    ""
                };
                (self.in_effect, format!("a message gets {attempts} deliveries{scope}"))
            }
            _ if !destination.takes_failures() => (
                Differs,
                format!(
                    "deadLetter.maxAttempts ({wanted}) is not applied, because without a dead-letter queue it would drop messages"
                ),
            ),
            found => {
                let found = found.map_or("unlimited".into(), |attempts| attempts.to_string());
                (Differs, format!("a message gets {found} deliveries, not {wanted}; {}", self.cure("delivery-limit")))
            }
        };
        self.status("delivery limit", verdict)
    }
}
