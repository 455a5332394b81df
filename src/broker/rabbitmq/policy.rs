//! The policy that a queue should have. RabbitMQ applies only one, so ours is a copy of the user's with
//! our keys added, at a higher priority. Pure.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    dead_letter_setup::ReasonFilter,
    queue::{Activity, Queue},
    routes::Destination,
};
use crate::settings::{DeadLettering, Settings};

pub type Definition = Map<String, Value>;

const EXCHANGE: &str = "dead-letter-exchange";
const ROUTING_KEY: &str = "dead-letter-routing-key";
const STRATEGY: &str = "dead-letter-strategy";
const DELIVERY_LIMIT: &str = "delivery-limit";
const CONSUMER_TIMEOUT: &str = "consumer-timeout";
const MAX_LENGTH: &str = "max-length";
const OVERFLOW: &str = "overflow";
/// The keys by which a queue loses messages.
const DISCARDING_KEYS: [&str; 5] = ["message-ttl", "expires", MAX_LENGTH, "max-length-bytes", DELIVERY_LIMIT];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: String,
    pub priority: i64,
    pub definition: Definition,
}

const PREFIX: &str = "workerpool-";
/// A dead-letter queue may be another pool's work queue. That pool then copies this policy, as it would a user's.
const DEAD_LETTER_PREFIX: &str = "workerpool.dlq-";

/// Where dead letters would go under the planned policy.
#[derive(Clone, Copy)]
pub struct Route {
    pub destination: Destination,
    /// False if the login may not create the exchange that filters out intended discards.
    pub has_filter: bool,
}

impl From<Destination> for Route {
    fn from(destination: Destination) -> Self {
        Self { destination, has_filter: true }
    }
}

pub fn is_for_dead_letter_queue(name: &str) -> bool {
    name.starts_with(DEAD_LETTER_PREFIX)
}

pub fn name_for(queue: &str) -> String {
    format!("{PREFIX}{queue}")
}

/// The queue that one of our policies is for. `None` for any other policy.
pub fn get_target_queue(policy: &Policy) -> Option<&str> {
    policy
        .name
        .strip_prefix(PREFIX)
        .or(policy.name.strip_prefix(DEAD_LETTER_PREFIX))
        .filter(|queue| policy.pattern == pattern_for(queue))
}

pub fn find_own(queue: &Queue) -> Option<&Policy> {
    queue.policies.iter().find(|policy| policy.name == name_for(&queue.name))
}

/// The user's policy that would apply without ours. Among equal priorities RabbitMQ picks any, so the one that it
/// shows is taken, and after that the one that was copied.
pub fn find_user_policy(queue: &Queue) -> Option<&Policy> {
    let copy = find_own(queue).map(|policy| &policy.definition);
    let is_copied = |(key, value): &(&String, &Value)| copy.is_some_and(|copy| copy.get(*key) == Some(*value));
    queue.policies.iter().filter(|policy| policy.name != name_for(&queue.name)).max_by_key(|policy| {
        (
            policy.priority,
            queue.policy.as_ref() == Some(&policy.name),
            policy.definition.iter().filter(is_copied).count(),
        )
    })
}

fn get_definition(policy: Option<&Policy>) -> Definition {
    policy.map(|policy| policy.definition.clone()).unwrap_or_default()
}

/// The queue as it would be without our policy.
pub fn get_user_view(queue: &Queue) -> Queue {
    queue.under(get_definition(find_user_policy(queue)))
}

/// Our policy for a work queue as it should be. `None` while the user's own does all that is needed.
pub fn plan(queue: &Queue, activity: &Activity, settings: &Settings, route: impl Into<Route>) -> Option<Policy> {
    let Route { destination, has_filter } = route.into();
    let (before, definition) = (get_definition(find_own(queue)), get_definition(find_user_policy(queue)));
    let mut draft = Draft { queue, activity, before, definition };
    let wish = settings.dead_letter.as_ref().filter(|_| destination.takes_failures());
    draft.cover_timeout(i64::try_from(settings.broker_timeout.0.as_millis()).unwrap_or(i64::MAX));
    let has_new_route = draft.route_dead_letters(wish, has_filter);
    if let Some(limit) = settings.intake.max_backlog {
        draft.limit_backlog(limit.into());
    }
    if queue.is_quorum() {
        if destination != Destination::RetryQueue {
            draft.limit_deliveries(wish);
        }
        draft.hand_over_safely(has_new_route);
    }
    build_policy(queue, name_for(&queue.name), find_user_policy(queue), draft.definition)
}

/// The user's policy that would apply to a dead-letter queue without any of ours.
pub fn find_policy_of_dead_letters(queue: &Queue) -> Option<&Policy> {
    queue.policies.iter().filter(|policy| get_target_queue(policy).is_none()).max_by_key(|policy| policy.priority)
}

/// A copy of the user's policy under which our dead-letter queue keeps its messages. `None` while none is needed.
pub fn plan_for_dead_letter_queue(queue: &Queue, is_catch_all: bool) -> Option<Policy> {
    let user_policy = find_policy_of_dead_letters(queue);
    let mut definition = get_definition(user_policy);
    definition.retain(|key, value| {
        let disables_limit = value.as_i64() == Some(-1) && queue.version.has_default_delivery_limit();
        !DISCARDING_KEYS.contains(&key.as_str()) || disables_limit
    });
    // The user's policy may be meant for this queue. An earlier copy stays, since another source may need it.
    if !is_catch_all && definition != get_definition(user_policy) {
        return None;
    }
    build_policy(queue, format!("{DEAD_LETTER_PREFIX}{}", queue.name), user_policy, definition)
}

fn build_policy(queue: &Queue, name: String, copied: Option<&Policy>, mut definition: Definition) -> Option<Policy> {
    if queue.policies.iter().all(|policy| policy.name != name) && definition == get_definition(copied) {
        return None;
    }
    // A policy needs one key at least, and ours is never deleted, since that can discard messages.
    if definition.is_empty() {
        // This rule does nothing without a length limit, and is the queue's own with one.
        let bare = queue.under(Definition::new());
        let unstated = if bare.has_length_limit() { "drop-head" } else { "reject-publish" };
        definition.insert(OVERFLOW.into(), bare.overflow().unwrap_or(unstated).into());
    }
    Some(Policy {
        name,
        pattern: pattern_for(&queue.name),
        apply_to: format!("{}_queues", queue.kind),
        priority: copied.map_or(0, |policy| policy.priority).saturating_add(1),
        definition,
    })
}

/// A key of the user's policy that our copy of it does not have yet.
pub fn hidden_edits(queue: &Queue) -> Option<String> {
    let ours = find_own(queue)?;
    // A pool may have set these otherwise on purpose, and each is judged by itself.
    let judged_elsewhere = |key: &str| [DELIVERY_LIMIT, CONSUMER_TIMEOUT].contains(&key);
    let mut keys = find_user_policy(queue)?.definition.iter();
    keys.find(|(key, value)| !judged_elsewhere(key) && ours.definition.get(*key) != Some(value))
        .map(|(key, _)| key.clone())
}

fn pattern_for(queue: &str) -> String {
    format!("^{}$", fancy_regex::escape(queue))
}

struct Draft<'a> {
    queue: &'a Queue,
    activity: &'a Activity,
    /// Our policy as it is now.
    before: Definition,
    definition: Definition,
}

impl Draft<'_> {
    fn outcome(&self) -> Queue {
        self.queue.under(self.definition.clone())
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.definition.insert(key.into(), value.into());
    }

    fn keep(&mut self, key: &str) {
        if let Some(value) = self.before.get(key) {
            self.definition.entry(key).or_insert(value.clone());
        }
    }

    fn cover_timeout(&mut self, needed_ms: i64) {
        // What we once raised stays so: another pool on this queue may need it.
        let timeout = |definition: &Definition| definition.get(CONSUMER_TIMEOUT).and_then(Value::as_i64);
        if let Some(longest) = timeout(&self.before).max(timeout(&self.definition)) {
            self.set(CONSUMER_TIMEOUT, longest);
        }
        // An unknown timeout may be the server's, and longer than ours.
        let is_short = self.outcome().consumer_timeout_ms(self.activity).is_some_and(|actual| actual < needed_ms);
        let blocked = self.queue.argument(CONSUMER_TIMEOUT).as_i64().is_some_and(|argument| argument < needed_ms);
        if is_short && !blocked && self.queue.has_consumer_timeout() {
            // RabbitMQ supports nothing under a minute.
            self.set(CONSUMER_TIMEOUT, needed_ms.max(60_000).max(timeout(&self.definition).unwrap_or(0)));
        }
    }

    /// Returns whether it set a route for `wish`. Without one, an earlier route stays as it is.
    fn route_dead_letters(&mut self, wish: Option<&DeadLettering>, has_filter: bool) -> bool {
        let outcome = self.outcome();
        if outcome.dead_letter_target().is_some() {
            return false;
        }
        let earlier = self.queue.under(self.before.clone()).dead_letter_target();
        let earlier = earlier.filter(|route| route.exchange.is_empty() || route.has_reason_filter());
        let Some(wish) = wish else {
            if earlier.is_some() {
                self.keep(EXCHANGE);
                self.keep(ROUTING_KEY);
            }
            return false;
        };
        let earlier_queue = earlier.and_then(|route| route.routing_key);
        let target = wish.name.clone().or(earlier_queue).unwrap_or_else(|| wish.queue_for(&self.queue.name));
        let evicts = outcome.evicts() && !self.must_stay_at_least_once();
        let filter = if evicts { ReasonFilter::FAILURES } else { ReasonFilter::UNEXPIRED };
        self.set(EXCHANGE, if has_filter { filter.get_exchange_name(&target) } else { String::new() });
        self.set(ROUTING_KEY, target);
        true
    }

    fn limit_backlog(&mut self, limit: i64) {
        let outcome = self.outcome();
        if outcome.drops_when_full() || outcome.would_lose_overflow() {
            return;
        }
        if !outcome.refuses_when_full() {
            self.set(OVERFLOW, "reject-publish");
        }
        // A classic queue applies a new limit under its old overflow rule, so that goes first. It starts out
        // with drop-head, so it is not left over its limit for a restart to find either.
        let has_room =
            self.queue.refuses_when_full() && self.activity.held.is_some_and(|held| held <= limit.unsigned_abs());
        let before = self.before.get(MAX_LENGTH).and_then(Value::as_i64);
        let is_safe = self.queue.is_quorum() || has_room || before.is_some_and(|before| before <= limit);
        if let Some(limit) = if is_safe { Some(limit) } else { before }
            && outcome.limit(MAX_LENGTH).is_none_or(|theirs| theirs > limit)
        {
            self.set(MAX_LENGTH, limit);
        }
    }

    /// Without `maxAttempts`, the limit in effect stays, be it the server's default or none.
    fn limit_deliveries(&mut self, wish: Option<&DeadLettering>) {
        self.keep(DELIVERY_LIMIT);
        // The limit counts returns, so N allows N + 1 deliveries.
        if let Some(limit) = wish.and_then(|wish| wish.max_attempts).map(|attempts| i64::from(attempts) - 1)
            && self.outcome().delivery_limit() != Some(limit)
        {
            self.set(DELIVERY_LIMIT, limit);
        }
    }

    fn was_at_least_once(&self) -> bool {
        !self.before.is_empty() && self.queue.under(self.before.clone()).dead_letters_safely()
    }

    /// Leaving that mode discards dead letters on their way, and whatever is over a length limit.
    fn must_stay_at_least_once(&self) -> bool {
        let limit_and_depth = self.outcome().limit(MAX_LENGTH).zip(self.activity.messages_ready);
        let is_over_limit = limit_and_depth.is_some_and(|(limit, ready)| ready >= limit.unsigned_abs());
        self.was_at_least_once() && (self.activity.messages_dlx != Some(0) || is_over_limit)
    }

    /// At-least-once dead-lettering needs `reject-publish`, which we add only where it changes nothing.
    fn hand_over_safely(&mut self, has_new_route: bool) {
        let outcome = self.outcome();
        if outcome.dead_letters_safely() || !(has_new_route || self.was_at_least_once()) {
            return;
        }
        let harmless = outcome.overflow().map_or(!outcome.has_length_limit(), |rule| rule == "reject-publish");
        if harmless || self.must_stay_at_least_once() {
            self.set(STRATEGY, "at-least-once");
            self.set(OVERFLOW, "reject-publish");
        }
    }
}

#[cfg(test)]
mod tests;
