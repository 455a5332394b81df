//! Assigns each topic of a Kafka pool its default dead-letter topic, once. A pool keeps the one that it has, and
//! otherwise gets one for its group. The broker is never asked, so an outage cannot change the result.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;

use super::template::worker_container;
use crate::api::{DEAD_LETTER_TOPIC_SETTING, Source, WorkerPoolSpec, WorkerPoolStatus, is_topic_name};

/// By source topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeadLetterTopics(BTreeMap<String, String>);

impl DeadLetterTopics {
    pub fn from_status(spec: &WorkerPoolSpec, status: Option<&WorkerPoolStatus>) -> Self {
        let Some(status) = status else { return Self::default() };
        if let Some(names) = &status.default_dead_letter_topics {
            return Self(names.clone());
        }
        // A status without the field comes from a version whose default is `<topic>-dlq`, or passed through that
        // version's CRD. It lists no dead-letter topic while the broker is down, but it has the condition.
        let Source::Kafka(source) = &spec.source else { return Self::default() };
        let is_listed = |name: &String| {
            status.settings.iter().any(|setting| setting.name.strip_prefix(DEAD_LETTER_TOPIC_SETTING) == Some(name))
        };
        let was_reconciled = status.conditions.iter().any(|condition| condition.type_ == "DeadLetterReady");
        let find_name = |topic: &String| {
            let (group_name, shared_name) = (source.format_dead_letter_topic(topic), format!("{topic}-dlq"));
            let uses_shared_name = spec.dead_letter.name.is_none() && (was_reconciled || is_listed(&shared_name));
            let name = Some(group_name).filter(is_listed).or(uses_shared_name.then_some(shared_name))?;
            Some((topic.clone(), name))
        };
        Self(source.topics.iter().filter_map(find_name).collect())
    }

    /// Whether every topic has its name.
    pub fn is_complete(&self, spec: &WorkerPoolSpec) -> bool {
        let Source::Kafka(source) = &spec.source else { return true };
        source.topics.iter().all(|topic| self.0.contains_key(topic))
    }

    /// Gives each remaining topic the name in the workload's variable, or else one for the group.
    pub fn assign_remaining(&mut self, spec: &WorkerPoolSpec, template: &PodTemplateSpec) {
        let Source::Kafka(source) = &spec.source else { return };
        // Under deadLetter.name, the variable holds that name and says nothing about the default.
        let mut worker_names = read_worker_names(spec, template).filter(|_| spec.dead_letter.name.is_none());
        for topic in &source.topics {
            let worker_name = worker_names.as_mut().and_then(|names| names.remove(topic));
            let usable_name = worker_name.filter(|name| is_topic_name(name) && !source.topics.contains(name));
            self.0
                .entry(topic.clone())
                .or_insert(usable_name.unwrap_or_else(|| source.format_dead_letter_topic(topic)));
        }
    }

    /// The spec to derive settings from and to open the broker with.
    pub fn apply_to(&self, spec: &WorkerPoolSpec) -> WorkerPoolSpec {
        let mut spec = spec.clone();
        if let Source::Kafka(source) = &mut spec.source {
            source.assigned_dead_letter_topics = self.0.clone();
        }
        spec
    }

    /// For `status.defaultDeadLetterTopics`. A Kafka pool has the field even while it is empty: see `from_status`.
    pub fn to_status(&self, spec: &WorkerPoolSpec) -> Option<BTreeMap<String, String>> {
        matches!(spec.source, Source::Kafka(_)).then(|| self.0.clone())
    }
}

fn read_worker_names(spec: &WorkerPoolSpec, template: &PodTemplateSpec) -> Option<BTreeMap<String, String>> {
    let container = worker_container(template, spec.scale_target_ref.container.as_deref()).ok()?;
    let variable = container.env.iter().flatten().rfind(|variable| variable.name == "WORKERPOOL_DEAD_LETTER_QUEUES")?;
    serde_json::from_str(variable.value.as_ref()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::settings::Settings;

    fn resolve_name(group: &str, status: &Value, variable: &str) -> String {
        let spec: WorkerPoolSpec = serde_json::from_value(json!({
            "scaleTargetRef": {"name": "orders"},
            "source": {"kafka": {"bootstrapServers": ["kafka"], "group": group, "topics": ["orders"]}},
            "scaling": {"maxWait": "5m", "maxConcurrency": 10},
            "worker": {"timeout": 1},
        }))
        .unwrap();
        let env = json!([{"name": "WORKERPOOL_DEAD_LETTER_QUEUES", "value": variable}]);
        let template = serde_json::from_value(json!({"spec": {"containers": [{"name": "w", "env": env}]}})).unwrap();
        let mut topics = DeadLetterTopics::from_status(&spec, Some(&serde_json::from_value(status.clone()).unwrap()));
        topics.assign_remaining(&spec, &template);
        Settings::derive(&topics.apply_to(&spec)).dead_letter.unwrap().queue_for("orders")
    }

    #[test]
    fn a_pool_keeps_its_topic_and_a_new_pool_gets_one_for_its_group() {
        let conditions = json!([{
            "type": "DeadLetterReady", "status": "Unknown", "reason": "NotChecked", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        let list_topic =
            |name| json!([{"name": format!("dead-letter topic {name}"), "state": "Enforced", "detail": ""}]);
        let (new, shared, own) = (json!({"observedGeneration": -1}), "orders-dlq", "orders-billing-dlq");
        for (case, status, variable, expected) in [
            ("a new pool", new.clone(), "", own),
            ("the workload names a topic", new.clone(), r#"{"orders":"orders-dlq"}"#, shared),
            ("it names the source topic", new.clone(), r#"{"orders":"orders"}"#, own),
            ("it names an invalid topic", new, r#"{"orders":"$(NAME)"}"#, own),
            ("a setting names the topic", json!({"settings": list_topic(shared)}), "", shared),
            ("an outage has removed that setting", json!({"conditions": conditions}), "", shared),
            ("an old CRD prunes the field", json!({"conditions": conditions, "settings": list_topic(own)}), "", own),
            ("nothing is assigned yet", json!({"conditions": conditions, "defaultDeadLetterTopics": {}}), "", own),
            ("the field comes first", json!({"defaultDeadLetterTopics": {"orders": "a"}}), r#"{"orders":"b"}"#, "a"),
        ] {
            assert_eq!(resolve_name("billing", &status, variable), expected, "{case}");
        }
    }

    #[test]
    fn every_group_gets_a_distinct_valid_topic_name() {
        let groups = ["a-b".into(), "a b".into(), "a/b".into(), "é".repeat(255), "x".repeat(254), "x".repeat(255)];
        let names: std::collections::BTreeSet<_> =
            groups.iter().map(|group: &String| resolve_name(group, &json!({}), "")).collect();
        assert!(names.len() == groups.len() && names.iter().all(|name| is_topic_name(name)), "{names:?}");
    }
}
