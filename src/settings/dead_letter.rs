//! Dead-lettering and retries, as a pool asks for them.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{DeadLetter, Retry, Span};

pub const DEFAULT_MAX_ATTEMPTS: u32 = 5;
pub const DEFAULT_RETENTION: Span = Span::from_secs(14 * 86_400);
const DEFAULT_INITIAL_BACKOFF: Span = Span::from_secs(1);
const DEFAULT_MAX_BACKOFF: Span = Span::from_secs(60);

/// An unset name, limit or retention adopts what the broker has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeadLettering {
    pub name: Option<String>,
    /// By queue, for a source whose default is not `<queue>-dlq`.
    pub default_names: BTreeMap<String, String>,
    pub max_attempts: Option<u32>,
    pub retention: Option<Span>,
    pub initial_backoff: Span,
    pub max_backoff: Span,
    pub give_up_after: Option<Span>,
}

impl DeadLettering {
    /// `None` when it is switched off.
    pub fn of(spec: &DeadLetter) -> Option<Self> {
        let backoff = spec.backoff.unwrap_or_default();
        let initial =
            backoff.initial.unwrap_or(DEFAULT_INITIAL_BACKOFF.min(backoff.max.unwrap_or(DEFAULT_MAX_BACKOFF)));
        spec.enabled.unwrap_or(true).then(|| Self {
            name: spec.name.clone(),
            default_names: BTreeMap::new(),
            max_attempts: spec.max_attempts,
            retention: spec.retention,
            initial_backoff: initial,
            max_backoff: backoff.max.unwrap_or(DEFAULT_MAX_BACKOFF.max(initial)),
            give_up_after: backoff.give_up_after,
        })
    }

    /// The dead-letter queue for a queue that has none yet.
    pub fn queue_for(&self, queue: &str) -> String {
        self.name.as_ref().or(self.default_names.get(queue)).cloned().unwrap_or_else(|| format!("{queue}-dlq"))
    }

    /// One of `queues` that would also be a dead-letter queue.
    pub fn own_target(&self, queues: &[String]) -> Option<String> {
        queues.iter().map(|queue| self.queue_for(queue)).find(|target| queues.contains(target))
    }

    pub fn refusal_of_own(queue: &str) -> String {
        format!("{queue} is one of the pool's own queues; set deadLetter.name to another")
    }

    /// The dead-letter queues of a broker that leaves the routing to workers, for `Report::lasting`.
    pub fn lasting(&self, queues: &[String]) -> BTreeSet<String> {
        queues.iter().map(|queue| format!("dead-letter queue {}", self.queue_for(queue))).collect()
    }

    /// The deliveries to allow where the broker has no limit to adopt.
    pub fn attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS)
    }

    /// How long one delivery can keep a slot: its job, and the waits and attempts that the worker sits out.
    pub fn longest_hold(&self, job: Span, retry: Retry) -> Span {
        let wait_after = |attempt: u32| {
            self.initial_backoff.0.saturating_mul(2u32.saturating_pow(attempt - 1)).min(self.max_backoff.0)
        };
        let waits = (1..self.attempts()).map(wait_after);
        Span(match retry {
            Retry::Deferred => job.0,
            // An adopted limit may allow any number of attempts, and so the longest wait.
            Retry::Held if self.max_attempts.is_none() => job.0.saturating_add(self.max_backoff.0),
            Retry::Held => job.0.saturating_add(waits.max().unwrap_or_default()),
            Retry::InPlace => waits.fold(job.0, |total, wait| total.saturating_add(wait).saturating_add(job.0)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_includes_the_retries_that_the_worker_sits_out() {
        // Five attempts of 10 s, with waits of 1, 2, 4 and 8 s between them.
        let retries = DeadLettering::of(&DeadLetter { max_attempts: Some(5), ..DeadLetter::default() }).unwrap();
        let adopting = DeadLettering { max_attempts: None, ..retries.clone() };
        assert_eq!(adopting.longest_hold(Span::from_secs(10), Retry::Held), Span::from_secs(70));
        for (retry, seconds) in [(Retry::Deferred, 10), (Retry::Held, 18), (Retry::InPlace, 65)] {
            assert_eq!(retries.longest_hold(Span::from_secs(10), retry), Span::from_secs(seconds), "{retry:?}");
        }
    }
}
