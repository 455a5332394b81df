//! Which policy is in effect on a queue, from the list of policies and from what the server shows.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    counts,
    management::Management,
    policy::{self, Policy},
    queue::Queue,
};
use crate::{
    api::RabbitMqSource,
    broker::{ErrorKind, Result},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

// RabbitMQ skips a whole policy for a queue whose type lists one of its keys in `capabilities()`.
const NOT_FOR_EITHER: [&str; 5] =
    ["max-age", "stream-max-segment-size-bytes", "initial-cluster-size", "selector-fields", "selector-field-max-bytes"];
const NOT_FOR_CLASSIC: [&str; 5] =
    ["delivery-limit", "dead-letter-strategy", "max-in-memory-length", "max-in-memory-bytes", "target-group-size"];
const NOT_FOR_QUORUM: [&str; 3] = ["max-priority", "queue-mode", "queue-master-locator"];
/// The keys that an operator policy can hold, besides `ha-*`.
const OPERATOR_KEYS: [&str; 10] = [
    "delivery-limit",
    "expires",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
    "queue-version",
    "target-group-size",
];

pub struct PolicyMatcher<'a> {
    pub api: &'a Management,
    policies: Vec<Policy>,
    /// Until when it waits for statistics to show a policy.
    deadline: Instant,
}

impl<'a> PolicyMatcher<'a> {
    pub async fn read(api: &'a Management) -> Result<Self> {
        let deadline = Instant::now() + RabbitMqSource::TRAITS.count_lag.0;
        Ok(Self { api, policies: api.list("policies", &[]).await?, deadline })
    }

    pub fn record_write(&mut self, policy: Policy) {
        self.policies.retain(|other| other.name != policy.name);
        self.policies.push(policy);
    }

    /// Reads a queue until the server shows the policy that the list predicts, or the deadline passes.
    pub async fn read_confirmed_queue(&mut self, name: &str) -> Result<Option<Queue>> {
        let mut is_first_read = true;
        loop {
            let Some(queue) = self.read_queue(name).await? else { return Ok(None) };
            let can_change =
                if queue.version.shows_current_policy() { is_first_read } else { Instant::now() < self.deadline };
            if queue.is_policy_confirmed || !queue.is_work_queue() || !can_change {
                return Ok(Some(queue));
            }
            is_first_read = false;
            sleep(RETRY_INTERVAL).await;
            self.policies = self.api.list("policies", &[]).await?;
        }
    }

    /// Never waits. Where statistics are absent or late, the queue has the policy that the list predicts.
    pub async fn read_queue(&self, name: &str) -> Result<Option<Queue>> {
        let Some(mut queue) = self.api.queue(name).await? else { return Ok(None) };
        for policy in &self.policies {
            let is_for_other_queue = policy::get_target_queue(policy).is_some_and(|target| target != name);
            if !is_for_other_queue && suits_type(policy, &queue) && self.matches(&policy.pattern, name).await? {
                queue.policies.push(policy.clone());
            }
        }
        Ok(Some(resolve(queue)))
    }

    /// Patterns are PCRE. One that could mean something else to our engine is left to the server's.
    pub async fn matches(&self, pattern: &str, queue: &str) -> Result<bool> {
        if let Some(is_match) = match_locally(pattern, queue) {
            return Ok(is_match);
        }
        // The filter ignores case unless told otherwise. `\E` ends a `\Q` that the pattern leaves open.
        let filter = format!(r"(?-i)^(?={}$)[\s\S]*?(?:{pattern}\E)", fancy_regex::escape(queue));
        counts::has_matching_queue(self.api, &filter).await.map_err(|error| match error.kind {
            ErrorKind::BadReply => error.kind.because(format!(
                "cannot tell whether the policy pattern {pattern:?} matches queue {queue:?}, so nothing is written; shorten the pattern ({error})"
            )),
            _ => error,
        })
    }
}

fn match_locally(pattern: &str, text: &str) -> Option<bool> {
    let mut escapes = pattern.split('\\').skip(1);
    let is_portable = pattern.is_ascii()
        && text.is_ascii()
        && escapes.all(|rest| {
            rest.starts_with(|c: char| "dw".contains(c) || (c.is_ascii_punctuation() && !"<>".contains(c)))
        })
        && !["[[", "[]", "&&", "--", "~~", "{,"].iter().any(|syntax| pattern.contains(syntax));
    fancy_regex::Regex::new(is_portable.then_some(pattern)?).ok()?.is_match(text).ok()
}

fn suits_type(policy: &Policy, queue: &Queue) -> bool {
    let is_unsupported = |key: &str| match queue.is_quorum() {
        _ if NOT_FOR_EITHER.contains(&key) => true,
        true => NOT_FOR_QUORUM.contains(&key) || key.starts_with("ha-"),
        false => NOT_FOR_CLASSIC.contains(&key) || (key == "queue-leader-locator" && queue.version.0 < 4),
    };
    ["all", "queues", &format!("{}_queues", queue.kind)].contains(&policy.apply_to.as_str())
        && !policy.definition.keys().any(|key| is_unsupported(key))
}

/// Compares what the server shows with `queue.policies`.
pub fn resolve(mut queue: Queue) -> Queue {
    queue.policy.take_if(|name| name.is_empty());
    queue.operator_policy.take_if(|name| name.is_empty());
    let is_shown = |policy: &Policy| queue.policy.as_ref() == Some(&policy.name);
    let expected = queue.policies.iter().max_by_key(|policy| (policy.priority, is_shown(policy)));
    let (name, definition) =
        expected.map(|policy| (Some(policy.name.clone()), policy.definition.clone())).unwrap_or_default();

    // Only an administrator may read an operator policy, so its keys are told from what they change.
    let shown = queue.effective_policy_definition.as_object().cloned().unwrap_or_default();
    let can_be_imposed =
        |key: &str| queue.operator_policy.is_some() && (OPERATOR_KEYS.contains(&key) || key.starts_with("ha-"));
    let mut imposed = shown.clone();
    imposed.retain(|key, value| can_be_imposed(key) && definition.get(key) != Some(value));
    queue.imposed = imposed;

    let predicted = queue.under(definition);
    queue.is_policy_confirmed = !queue.effective_policy_definition.is_null()
        && queue.policy == name
        && predicted.effective_policy_definition == Value::Object(shown);
    if queue.is_policy_confirmed || queue.version.shows_current_policy() {
        queue
    } else {
        Queue { policy: name, ..predicted }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::version::Version, *};

    fn build_policy(definition: Value) -> Policy {
        let definition = serde_json::from_value(definition).unwrap();
        Policy { name: "user".into(), pattern: ".*".into(), apply_to: "queues".into(), priority: 0, definition }
    }

    #[test]
    fn a_policy_is_skipped_only_for_keys_that_the_type_refuses() {
        for (kind, version, key, expected) in [
            ("quorum", Version(4, 2, 5), "queue-version", true),
            ("quorum", Version(4, 2, 5), "stream-filter-size-bytes", true),
            ("quorum", Version(3, 13, 7), "ha-mode", false),
            ("quorum", Version(4, 2, 5), "queue-master-locator", false),
            ("classic", Version(4, 2, 5), "initial-cluster-size", false),
            ("classic", Version(3, 13, 7), "queue-leader-locator", false),
            ("classic", Version(4, 1, 3), "queue-leader-locator", true),
        ] {
            let queue = Queue { kind: kind.into(), version, ..Queue::default() };
            assert_eq!(suits_type(&build_policy(json!({key: 1})), &queue), expected, "{key} on {kind} {version}");
        }
    }

    #[test]
    fn only_portable_patterns_are_matched_locally() {
        for (pattern, expected) in
            [(r"^(?!amq\.)", Some(true)), ("^b", Some(false)), (r"^\Qa.b\E$", None), (r"\<a", None), ("[a&&b]", None)]
        {
            assert_eq!(match_locally(pattern, "a.b"), expected, "{pattern}");
        }
    }

    #[test]
    fn an_absent_or_late_policy_is_not_taken_for_none() {
        let resolve_reply = |reply: Value| {
            let (version, policies) = (Version(4, 1, 3), vec![build_policy(json!({"max-length": 5}))]);
            let queue = resolve(Queue { version, policies, ..serde_json::from_value(reply).unwrap() });
            (queue.is_policy_confirmed, queue.limit("max-length"))
        };
        assert_eq!(resolve_reply(json!({})), (false, Some(5)));
        assert_eq!(resolve_reply(json!({"effective_policy_definition": []})), (false, Some(5)));
        let shown = |limit| json!({"policy": "user", "effective_policy_definition": {"max-length": limit}});
        assert_eq!(resolve_reply(shown(9)), (false, Some(5)));
        assert_eq!(resolve_reply(shown(5)), (true, Some(5)));
        let mut capped = shown(2);
        capped["operator_policy"] = "caps".into();
        assert_eq!(resolve_reply(capped), (true, Some(2)));
    }
}
