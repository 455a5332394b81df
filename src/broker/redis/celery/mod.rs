//! What Celery keeps in Redis beside its lists: the tasks that workers hold, and their ETAs.

pub mod bindings;
pub mod message;
mod unacked;

use std::{sync::Arc, time::SystemTime};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

pub use self::unacked::Store;
use super::{link::Link, scripts};
use crate::{
    api::Span,
    broker::{Notice, Observation},
    scaling::Seconds,
};

/// How many waiting tasks are checked for an ETA.
const ETA_SAMPLE: usize = 200;

/// One pool's view of it.
pub struct Celery {
    store: Arc<Store>,
    pub visibility_timeout: Span,
    /// The longest that a live worker holds a task which is due.
    longest_hold: Span,
    oldest_held: Mutex<Option<Oldest>>,
    waiting: Mutex<Waiting>,
}

/// When the oldest held task fell due, and since when it has been the oldest.
#[derive(Clone, Copy)]
struct Oldest {
    due: Seconds,
    since: Seconds,
}

/// The depth at the last poll, and the ETAs that were found among those tasks.
#[derive(Default)]
struct Waiting {
    depth: u64,
    etas: Vec<Seconds>,
}

#[derive(Debug, Default, PartialEq)]
struct Holdings {
    in_flight: u64,
    not_due: u64,
    stranded: u64,
}

impl Celery {
    pub fn new(store: Arc<Store>, visibility_timeout: Span, longest_hold: Span) -> Self {
        Self { store, visibility_timeout, longest_hold, oldest_held: Mutex::default(), waiting: Mutex::default() }
    }

    /// Completes an observation whose `ready` is the sum of the `filled` lists.
    pub async fn add_to(&self, seen: &mut Observation, link: &Link, queues: &[String], filled: &[&str]) {
        let (due, not_due) = self.split_waiting(link, filled, seen.reading.ready).await;
        seen.reading.ready = due;
        seen.reading.delayed = Some(not_due);
        match self.store.snapshot().await {
            Ok(snapshot) => {
                let held: Vec<_> = queues.iter().filter_map(|queue| snapshot.queues.get(queue)).collect();
                let due: Vec<_> = held.iter().map(|held| held.due.as_slice()).collect();
                let holdings = classify(&due, now(), self.longest_hold.seconds(), &mut self.oldest_held.lock());
                seen.reading.in_flight = Some(holdings.in_flight);
                seen.reading.delayed = Some(not_due + holdings.not_due + holdings.stranded);
                seen.incomplete = seen.incomplete.take().or_else(|| snapshot.incomplete.clone());
                if held.iter().any(|held| held.longest_delay > self.visibility_timeout.seconds()) {
                    seen.notice = Some(self.distant_eta());
                }
                if holdings.stranded > 0 {
                    seen.reading.keep_one = Some("only a running Celery worker restores a stranded task");
                    seen.notice = Some(self.stranded());
                }
            }
            Err(error) => seen.incomplete = Some(error),
        }
        // Without a worker they would go back to the list, and nothing would start them on time.
        if seen.reading.delayed > Some(0) {
            seen.reading.keep_one.get_or_insert("a Celery worker must hold the tasks that are not due yet");
        }
    }

    /// How many of the waiting tasks are due, and how many are not.
    ///
    /// A worker takes tasks with an ETA at once, so they lie in a list only while none runs. To spare Redis,
    /// lists are therefore looked into only as they fill from empty, and for as long as that finds any.
    async fn split_waiting(&self, link: &Link, filled: &[&str], mut depth: u64) -> (u64, u64) {
        let now = now();
        let look = {
            let mut waiting = self.waiting.lock();
            waiting.etas.retain(|eta| *eta > now);
            let before = std::mem::replace(&mut waiting.depth, depth);
            before != depth && (before == 0 || !waiting.etas.is_empty())
        };
        if look {
            let (mut etas, mut left) = (Vec::new(), 0_u64);
            for list in filled {
                let sample = scripts::oldest_headers(link, list, ETA_SAMPLE.div_ceil(filled.len()), "eta");
                // What cannot be read counts as due.
                let headers = Box::pin(sample).await.unwrap_or_default();
                etas.extend(headers.iter().flatten().filter_map(|eta| moment(eta)).filter(|eta| *eta > now));
                // Tasks that a worker took before the sample saw them must not pass for due ones.
                let length = Box::pin(link.query("LLEN", list, |command| _ = command.arg(list))).await;
                left = left.saturating_add(length.unwrap_or(depth));
            }
            // Nor does the sample describe what is left, so the next poll looks again, as at an empty list.
            *self.waiting.lock() = Waiting { depth: if left < depth { 0 } else { depth }, etas };
            depth = depth.min(left);
        }
        let not_due = depth.min(self.waiting.lock().etas.len() as u64);
        (depth - not_due, not_due)
    }

    fn stranded(&self) -> Notice {
        Notice {
            reason: "StrandedTasks",
            message: format!(
                "tasks have been held for over {} with no progress, so their worker was probably killed; one pod runs until Celery restores them, which it does {} after their delivery; lower the app's visibility_timeout to get them back sooner",
                self.longest_hold, self.visibility_timeout
            ),
            stalls_work: true,
        }
    }

    fn distant_eta(&self) -> Notice {
        Notice {
            reason: "EtaPastVisibilityTimeout",
            message: format!(
                "a task's ETA lies beyond Celery's visibility timeout of {}, so it will be delivered again and run more than once; raise visibility_timeout in the app, and state it in source.redis.visibilityTimeout",
                self.visibility_timeout
            ),
            stalls_work: false,
        }
    }
}

/// `due` holds, for each queue and in order, when its held tasks could first have started.
///
/// Age alone does not tell a dead worker from one that hoards. But a live one works from its oldest task on,
/// so old tasks are stranded only once the oldest has stayed the same for longer than any is held.
fn classify(due: &[&[Seconds]], now: Seconds, longest_hold: Seconds, oldest: &mut Option<Oldest>) -> Holdings {
    let due_by = |moment: Seconds| due.iter().map(|due| due.partition_point(|at| *at <= moment) as u64).sum::<u64>();
    let first = due.iter().filter_map(|due| due.first().copied()).min_by(f64::total_cmp).filter(|first| *first <= now);
    *oldest = first.map(|due| oldest.filter(|oldest| oldest.due == due).unwrap_or(Oldest { due, since: now }));
    let stuck = oldest.is_some_and(|oldest| now - oldest.since > longest_hold);
    let stranded = if stuck { due_by(now - longest_hold) } else { 0 };
    Holdings { in_flight: due_by(now) - stranded, not_due: due_by(f64::INFINITY) - due_by(now), stranded }
}

/// In Unix seconds, as Celery counts.
pub fn now() -> Seconds {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// Reads a time as Python's `isoformat` writes it.
pub fn moment(text: &str) -> Option<Seconds> {
    Some(text.parse::<Timestamp>().ok()?.as_duration().as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holdings(in_flight: u64, not_due: u64, stranded: u64) -> Holdings {
        Holdings { in_flight, not_due, stranded }
    }

    #[test]
    fn tasks_are_stranded_only_once_the_oldest_stops_moving() {
        // A task is held for 20 s at most. Four were delivered at about 0, and one is due at 500.
        let (due, mut oldest) = ([0.0, 0.1, 0.2, 0.3, 500.0], None);
        for (case, now, done, expected) in [
            ("just delivered", 1.0, 0, holdings(4, 1, 0)),
            ("a hoarder finishes one", 15.0, 1, holdings(3, 1, 0)),
            ("and another, long after their delivery", 30.0, 2, holdings(2, 1, 0)),
            ("then it is killed", 51.0, 2, holdings(0, 1, 2)),
            ("they were restored", 60.0, 4, holdings(0, 1, 0)),
            ("the last falls due", 501.0, 4, holdings(1, 0, 0)),
        ] {
            assert_eq!(classify(&[&due[done..]], now, 20.0, &mut oldest), expected, "{case}");
        }
    }

    #[test]
    fn an_eta_is_read_in_any_time_zone() {
        for text in ["1970-01-01T00:01:00.500000+00:00", "1970-01-01T02:01:00.5+02:00"] {
            assert_eq!(moment(text), Some(60.5));
        }
        assert_eq!(moment(""), None);
    }
}
