//! Keeps a running workload's replicas until its queues have shown a sign of existing. Where an empty queue has
//! no key, as on Redis, a mistyped name cannot be told from an idle queue.

use std::collections::HashSet;

use crate::{
    api::{SOURCE_REACHABLE, WorkerPoolStatus},
    broker::{Notice, Observation, QueueId},
};

const REASON: &str = "QueueNotSeen";
// The `SourceReachable` message is also the state that survives a restart: `parse_condition` reads these parts back.
const MESSAGE_PREFIX: &str = "no sign of existence yet from the queues ";
const RETENTION_TEXT: &str = ", so replicas are kept until there is one";

#[derive(Default)]
pub struct UnseenQueues {
    /// `None` until the first reading.
    unseen: Option<HashSet<QueueId>>,
    /// Seen under an earlier spec or Secret too, whose source has since been reopened.
    seen: HashSet<QueueId>,
    /// The generation of the spec under which the source last reported no unseen queue.
    all_seen_generation: Option<i64>,
    stored: Option<StoredState>,
    /// The replicas that the operator found, or that another writer set, as opposed to those that it added.
    external_replicas: u32,
    last_replicas: Option<u32>,
}

struct StoredState {
    generation: i64,
    unseen_names: Vec<String>,
    was_retaining: bool,
}

impl UnseenQueues {
    pub fn from_status(status: &WorkerPoolStatus) -> Self {
        Self { stored: parse_condition(status), ..Self::default() }
    }

    /// A count that the operator did not write comes from another writer.
    pub fn record_replicas(&mut self, replicas: u32) {
        if self.last_replicas.replace(replicas) != Some(replicas) {
            self.external_replicas = replicas;
        }
    }

    pub fn record_own_write(&mut self, replicas: u32) {
        self.last_replicas = Some(replicas);
    }

    /// All the external replicas while no queue has been seen, and one while only some have.
    pub fn get_min_replicas(&self) -> u32 {
        match (self.unseen.as_ref().is_none_or(HashSet::is_empty), self.seen.is_empty()) {
            (true, _) => 0,
            (false, true) => self.external_replicas,
            (false, false) => self.external_replicas.min(1),
        }
    }

    /// Takes a reading, sets its notice, and returns the replicas to keep.
    pub fn compute_min_replicas(
        &mut self,
        observation: &mut Observation,
        get_queues: impl FnOnce() -> Vec<QueueId>,
        generation: i64,
        replicas: u32,
    ) -> u32 {
        self.record_replicas(replicas);
        let mask = observation.reading.unseen_queues;
        let previous_generation = std::mem::replace(&mut self.all_seen_generation, (mask == 0).then_some(generation));
        if mask == 0 && previous_generation == Some(generation) {
            return 0;
        }
        let queues = get_queues();
        let stored = self.stored.take().filter(|stored| stored.generation == generation);
        let is_seen = |index: usize, queue: &QueueId| {
            mask.unbounded_shr(index as u32) & 1 == 0
                || self.seen.contains(queue)
                || stored.as_ref().is_some_and(|stored| !stored.unseen_names.contains(&queue.name))
        };
        let (seen, unseen): (Vec<_>, Vec<_>) =
            queues.into_iter().enumerate().partition(|(index, queue)| is_seen(*index, queue));
        let names: Vec<_> = unseen.iter().map(|(_, queue)| queue.name.clone()).collect();
        self.seen = seen.into_iter().map(|(_, queue)| queue).collect();
        let unseen: HashSet<_> = unseen.into_iter().map(|(_, queue)| queue).collect();

        if self.unseen.as_ref().is_some_and(|previous| !unseen.is_subset(previous)) {
            // The spec names a new queue.
            self.external_replicas = replicas;
        }
        if stored.is_some_and(|stored| !stored.was_retaining) && !self.seen.is_empty() {
            self.external_replicas = 0;
        }
        self.unseen = Some(unseen);
        let min_replicas = self.get_min_replicas();
        observation.notice = build_notice(observation.notice.take(), &names, min_replicas > 0);
        min_replicas
    }
}

fn build_notice(source_notice: Option<Notice>, unseen_names: &[String], is_retaining: bool) -> Option<Notice> {
    if unseen_names.is_empty() || source_notice.as_ref().is_some_and(|notice| notice.stalls_work) {
        return source_notice.filter(|notice| notice.reason != REASON);
    }
    if source_notice.is_none() && !is_retaining {
        // The source is still searching.
        return None;
    }
    let names = serde_json::Value::from(unseen_names);
    let retention = if is_retaining { RETENTION_TEXT } else { "" };
    let detail = source_notice.map(|notice| format!("; {}", notice.message)).unwrap_or_default();
    Some(Notice { reason: REASON, message: format!("{MESSAGE_PREFIX}{names}{retention}{detail}"), stalls_work: false })
}

/// `None` if the status does not show that any queue was seen.
fn parse_condition(status: &WorkerPoolStatus) -> Option<StoredState> {
    let condition = status.conditions.iter().find(|condition| condition.type_ == SOURCE_REACHABLE)?;
    let generation = status.observed_generation?;
    let has_run_jobs = status.learned.is_some_and(|learned| learned.job_seconds.is_some());
    if let Some(list) = condition.message.strip_prefix(MESSAGE_PREFIX) {
        let unseen_names = serde_json::Deserializer::from_str(list).into_iter().next()?.ok()?;
        return Some(StoredState { generation, unseen_names, was_retaining: list.contains(RETENTION_TEXT) });
    }
    // During an outage, and in the status of release 0.1.0, the message lists no queues.
    let were_all_seen = (condition.status == "True" && condition.reason != REASON) || has_run_jobs;
    were_all_seen.then_some(StoredState { generation, unseen_names: Vec::new(), was_retaining: false })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scaling::Reading;

    /// One iteration on the queues `names`, of which the source has not seen those in `mask`.
    fn poll_source(state: &mut UnseenQueues, names: &[&str], mask: u64, replicas: u32) -> (u32, Option<Notice>) {
        let mut observation = Observation {
            reading: Reading { unseen_queues: mask, ..Reading::default() },
            notice: (mask != 0).then(|| Notice { reason: REASON, message: "hint".into(), stalls_work: false }),
            ..Observation::default()
        };
        let queues = names.iter().map(|name| QueueId { server: "redis".into(), name: (*name).into() }).collect();
        (state.compute_min_replicas(&mut observation, || queues, 1, replicas), observation.notice)
    }

    fn restart_with(status: &str, reason: &str, message: &str) -> UnseenQueues {
        let condition = json!({
            "type": SOURCE_REACHABLE, "status": status, "reason": reason, "message": message,
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        });
        let status = json!({"observedGeneration": 1, "conditions": [condition]});
        UnseenQueues::from_status(&serde_json::from_value(status).unwrap())
    }

    #[test]
    fn replicas_are_kept_until_every_queue_has_been_seen() {
        let state = &mut UnseenQueues::default();
        for (mask, expected) in [(0b11, 5), (0b10, 1), (0b00, 0), (0b11, 0)] {
            assert_eq!(poll_source(state, &["a", "b"], mask, 5).0, expected, "mask {mask:b}");
        }
        assert_eq!(poll_source(state, &["typo"], 1, 5).0, 5);
    }

    #[test]
    fn only_replicas_that_the_operator_did_not_add_are_kept() {
        let state = &mut UnseenQueues::default();
        assert_eq!(poll_source(state, &["a"], 1, 0).0, 0);
        state.record_own_write(3);
        assert_eq!(poll_source(state, &["a"], 1, 3).0, 0);
        assert_eq!(poll_source(state, &["a"], 1, 4).0, 4);
    }

    #[test]
    fn the_state_survives_a_restart() {
        let names = ["a", r#"b"]; c"#];
        for (initial_replicas, mask, expected) in [(5, 0b11, 5), (5, 0b10, 1), (0, 0b10, 0)] {
            let notice = poll_source(&mut UnseenQueues::default(), &names, mask, initial_replicas).1.unwrap();
            let restarted = &mut restart_with("True", notice.reason, &notice.message);
            assert_eq!(poll_source(restarted, &names, 0b11, 5), (expected, Some(notice)));
        }
        assert_eq!(poll_source(&mut restart_with("True", "Read", ""), &names, 0b11, 5), (0, None));
    }

    #[test]
    fn a_status_without_a_list_of_queues_keeps_the_current_replicas() {
        for (status, reason) in [("True", REASON), ("False", "Unreachable")] {
            for replicas in [0, 5] {
                assert_eq!(poll_source(&mut restart_with(status, reason, "text"), &["a"], 1, replicas).0, replicas);
            }
        }
    }
}
