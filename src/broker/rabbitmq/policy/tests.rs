use serde_json::json;

use super::{
    super::{policy_match::resolve, queue::Consumer, version::Version},
    *,
};
use crate::settings::tests::settings;

fn policy(name: &str, pattern: &str, priority: i64, definition: Value) -> Policy {
    let definition = serde_json::from_value(definition).unwrap();
    Policy { name: name.into(), pattern: pattern.into(), apply_to: "queues".into(), priority, definition }
}

/// A queue with one consumer, on a server with the default timeout of 30 minutes.
fn build_activity() -> Activity {
    let consumer_details = vec![Consumer { consumer_timeout: 1_800_000.into(), ..Consumer::default() }];
    Activity { messages_ready: Some(50), messages_dlx: Some(0), consumer_details, ..Activity::default() }
}

fn build_queue(kind: &str, arguments: Value, policies: &[Policy]) -> Queue {
    Queue { name: "a.b".into(), kind: kind.into(), arguments, policies: policies.into(), ..Queue::default() }
}

fn planned(kind: &str, arguments: Value, policies: &[Policy], timeout: &str) -> Option<Policy> {
    let settings = settings(json!({"timeout": timeout}));
    plan(&build_queue(kind, arguments, policies), &build_activity(), &settings, Destination::Stored)
}

fn definition(kind: &str, arguments: Value, policies: &[Policy], timeout: &str) -> Value {
    planned(kind, arguments, policies, timeout).unwrap().definition.into()
}

#[test]
fn each_type_of_queue_gets_only_keys_that_it_knows() {
    assert_eq!(
        definition("classic", json!({}), &[], "45s"),
        json!({EXCHANGE: "unexpired.a.b-dlq", ROUTING_KEY: "a.b-dlq"})
    );
    assert_eq!(
        definition("quorum", json!({}), &[], "45s"),
        json!({EXCHANGE: "unexpired.a.b-dlq", ROUTING_KEY: "a.b-dlq", STRATEGY: "at-least-once", OVERFLOW: "reject-publish"})
    );
}

#[test]
fn the_users_winning_policy_is_carried_over_with_its_overflow_rule() {
    let theirs = [
        policy("all", r"^(?!amq\.)", 7, json!({"max-length": 100})),
        policy("weaker", ".*", 1, json!({"message-ttl": 5})),
    ];
    let ours = planned("quorum", json!({}), &theirs, "45s").unwrap();
    assert_eq!((ours.pattern.as_str(), ours.priority), (r"^a\.b$", 8));
    assert_eq!(
        Value::from(ours.definition),
        json!({"max-length": 100, EXCHANGE: "failures.a.b-dlq", ROUTING_KEY: "a.b-dlq"})
    );
}

#[test]
fn a_second_pass_changes_nothing() {
    let mut policies = vec![policy("theirs", ".*", 0, json!({CONSUMER_TIMEOUT: 60_000}))];
    let first = planned("quorum", json!({}), &policies, "10m").unwrap();
    policies.push(first.clone());
    assert_eq!(planned("quorum", json!({}), &policies, "10m"), Some(first));
}

#[test]
fn what_exists_is_adopted() {
    let arguments = json!({"x-dead-letter-exchange": "dlx"});
    for kind in ["classic", "quorum"] {
        assert_eq!(planned(kind, arguments.clone(), &[], "45s"), None, "{kind}");
    }
}

#[test]
fn a_tie_between_user_policies_keeps_the_one_that_was_copied() {
    let mut policies =
        vec![policy("one", ".*", 0, json!({"expires": 1})), policy("two", ".*", 0, json!({"expires": 2}))];
    policies.push(policy("workerpool-a.b", r"^a\.b$", 1, json!({"expires": 1})));
    assert_eq!(definition("classic", json!({}), &policies, "45s")["expires"], 1);
}

#[test]
fn no_timeout_is_written_where_it_is_unknown_or_does_not_exist() {
    let (settings, queue) = (settings(json!({"timeout": "1h"})), build_queue("classic", json!({}), &[]));
    assert_eq!(plan(&queue, &Activity::default(), &settings, Destination::Nowhere), None);
    let on_4_3 = Queue { version: Version(4, 3, 0), ..queue };
    assert_eq!(plan(&on_4_3, &build_activity(), &settings, Destination::Nowhere), None);
}

#[test]
fn a_stored_limit_stays_except_in_a_retry_loop() {
    let stored = policy("workerpool-a.b", r"^a\.b$", 1, json!({DELIVERY_LIMIT: 4}));
    let queue = build_queue("quorum", json!({"x-dead-letter-exchange": "dlx"}), &[stored]);
    for (destination, expected) in [(Destination::Stored, Some(&json!(4))), (Destination::RetryQueue, None)] {
        let policy = plan(&queue, &build_activity(), &settings(json!({"timeout": 1})), destination).unwrap();
        assert_eq!(policy.definition.get(DELIVERY_LIMIT), expected);
    }
}

#[test]
fn a_dead_letter_queue_loses_only_the_discarding_keys_of_a_catch_all_policy() {
    let queue =
        build_queue("classic", json!({}), &[policy("all", ".*", 3, json!({"message-ttl": 5, "ha-mode": "all"}))]);
    let protective = plan_for_dead_letter_queue(&queue, true).unwrap();
    assert_eq!((protective.priority, Value::from(protective.definition)), (4, json!({"ha-mode": "all"})));
    assert_eq!(plan_for_dead_letter_queue(&queue, false), None);
}

#[test]
fn pools_that_share_a_dead_letter_queue_or_consume_it_agree_on_its_policies() {
    let mut queue = build_queue("classic", json!({}), &[policy("all", ".*", 0, json!({"message-ttl": 5}))]);
    let protective = plan_for_dead_letter_queue(&queue, true).unwrap();
    queue.policies.push(protective.clone());
    assert_eq!(plan_for_dead_letter_queue(&queue, false), None, "a source that the user's policy does not match");

    let consumers = plan(&queue, &build_activity(), &settings(json!({"timeout": 1})), Destination::Stored).unwrap();
    assert!(consumers.priority > protective.priority && !consumers.definition.contains_key("message-ttl"));
    queue.policies.push(consumers);
    assert_eq!(plan_for_dead_letter_queue(&queue, true), Some(protective));

    queue.policies.drain(..2);
    assert_eq!(plan_for_dead_letter_queue(&queue, false), None, "only the consumer's policy is there");
}

#[test]
fn a_timeout_is_raised_and_never_lowered() {
    let timeout = |policies: &[Policy], job| definition("classic", json!({}), policies, job)[CONSUMER_TIMEOUT].as_i64();
    let with = |name, millis| [policy(name, r"^a\.b$", 1, json!({CONSUMER_TIMEOUT: millis}))];
    assert_eq!(timeout(&[], "45s"), None, "the default is longer");
    assert_eq!(timeout(&[], "1h"), Some(3_960_000));
    assert_eq!(timeout(&with("theirs", 60_000), "100s"), Some(110_000));
    assert_eq!(timeout(&with("theirs", 9_000_000), "1h"), Some(9_000_000));
    assert_eq!(timeout(&with("workerpool-a.b", 9_000_000), "45s"), Some(9_000_000));
}

#[test]
fn a_timeout_that_we_raised_outlasts_the_users_shorter_one() {
    let policies = [
        policy("theirs", ".*", 0, json!({CONSUMER_TIMEOUT: 60_000})),
        policy("workerpool-a.b", r"^a\.b$", 1, json!({CONSUMER_TIMEOUT: 200_000})),
    ];
    assert_eq!(definition("classic", json!({}), &policies, "45s")[CONSUMER_TIMEOUT], 200_000);
}

#[test]
fn an_operator_policys_length_limit_keeps_its_overflow_rule() {
    let queue = json!({"name": "a.b", "type": "quorum", "operator_policy": "caps", "effective_policy_definition": {MAX_LENGTH: 9}});
    let queue = resolve(serde_json::from_value(queue).unwrap());
    let ours = plan(&queue, &Activity::default(), &settings(json!({"timeout": 1})), Destination::Stored).unwrap();
    assert_eq!(ours.definition.get(OVERFLOW), None);
}

#[test]
fn a_backlog_limit_is_set_only_where_it_cannot_evict() {
    let mut settings = settings(json!({"timeout": 1}));
    settings.intake.max_backlog = Some(10);
    let (none, refusing) = (json!({}), json!({OVERFLOW: "reject-publish"}));
    let limited = |limit| json!({OVERFLOW: "reject-publish", MAX_LENGTH: limit});
    for (case, kind, held, owner, before, expected) in [
        ("a quorum queue takes it at any depth", "quorum", 50, "workerpool-a.b", &none, Some(10)),
        ("a classic one gets the overflow rule first", "classic", 0, "workerpool-a.b", &none, None),
        ("and then the limit", "classic", 10, "workerpool-a.b", &refusing, Some(10)),
        ("unless it holds more", "classic", 11, "workerpool-a.b", &refusing, None),
        ("when the old limit stays", "classic", 11, "workerpool-a.b", &limited(20), Some(20)),
        ("a limit in force stays when it is passed", "classic", 12, "workerpool-a.b", &limited(10), Some(10)),
        ("the user's lower limit stays", "quorum", 0, "theirs", &limited(5), Some(5)),
        ("and so does one that drops", "quorum", 0, "theirs", &json!({MAX_LENGTH: 99}), Some(99)),
    ] {
        let before = policy(owner, r"^a\.b$", 1, before.clone());
        let queue = build_queue(kind, json!({}), std::slice::from_ref(&before));
        let activity = Activity { held: Some(held), ..Activity::default() };
        let ours = plan(&queue.under(before.definition.clone()), &activity, &settings, Destination::Stored);
        assert_eq!(ours.unwrap().definition.get(MAX_LENGTH).and_then(Value::as_i64), expected, "{case}");
    }
}

#[test]
fn drop_head_does_not_come_back_while_it_would_evict() {
    let ours = planned("quorum", json!({}), &[], "45s").unwrap();
    let overflow = |limit| {
        let policies = [ours.clone(), policy("theirs", ".*", 0, json!({"max-length": limit}))];
        definition("quorum", json!({}), &policies, "45s")[OVERFLOW].clone()
    };
    assert_eq!(overflow(10), "reject-publish");
    assert_eq!(overflow(100), Value::Null);
}
