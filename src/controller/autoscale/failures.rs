//! How fast jobs fail, from one reading to the next.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::{api::WorkerPoolStatus, broker::Observation, scaling::Rate};

const WINDOW_SECONDS: f64 = 300.0;
/// The depth and the counter of removals are sampled separately, so either may show a removal first.
const MAX_COUNTER_LAG: SignedDuration = SignedDuration::from_secs(30);

/// Rates are in messages a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failures {
    /// Every rise in the dead-letter queues' depth, and those that were consumed between two readings.
    pub new_dead_letters: Option<u64>,
    /// The latter alone. `None` if the broker does not count removals.
    pub consumed_dead_letters: Option<u64>,
    pub dead_letter_rate: Option<f64>,
    pub redelivery_rate: Option<f64>,
    pub oldest_dead_letter_at: Option<Timestamp>,
}

#[derive(Default)]
pub struct FailureMeter {
    dead_letters: Rises,
    removals: Removals,
    redeliveries: Rises,
    /// The last depth, and when the queues stopped being empty if none has left them since.
    filling: Option<(u64, Option<Timestamp>)>,
}

#[derive(Default)]
struct Rises {
    last: Option<(u64, Timestamp)>,
    total: u64,
    rate: Rate,
}

/// Finds the dead letters that came and went between two readings: more were removed than had been seen.
#[derive(Default)]
struct Removals {
    /// The depth, and the counter of removals.
    last: Option<(u64, u64)>,
    /// Dead letters that were seen, and whose removal has not been counted.
    seen_count: u64,
    last_fall_at: Timestamp,
    unseen_total: u64,
}

impl Removals {
    fn count_unseen(&mut self, now: Timestamp, depth: u64, removed: u64) -> u64 {
        let (last_depth, last_removed) = self.last.replace((depth, removed)).unwrap_or((0, removed));
        if depth < last_depth {
            self.last_fall_at = now;
        } else if now.duration_since(self.last_fall_at) > MAX_COUNTER_LAG {
            // What has gone and is still not counted was purged.
            self.seen_count = self.seen_count.min(last_depth);
        }
        let seen_count = self.seen_count.saturating_add(depth.saturating_sub(last_depth));
        let removed_count = removed.saturating_sub(last_removed);
        self.seen_count = seen_count.saturating_sub(removed_count);
        removed_count.saturating_sub(seen_count)
    }
}

impl Rises {
    fn add(&mut self, now: Timestamp, count: Option<u64>, unseen_count: u64) -> Option<f64> {
        let (before, then) = self.last.replace((count?, now))?;
        let rise = count?.saturating_sub(before).saturating_add(unseen_count);
        self.total = self.total.saturating_add(rise);
        self.rate.add(rise as f64, now.duration_since(then).as_secs_f64().max(0.0), WINDOW_SECONDS);
        self.rate.mean()
    }
}

impl FailureMeter {
    pub fn resume(stored: &WorkerPoolStatus) -> Self {
        let seen = stored.observation.clone().unwrap_or_default();
        Self {
            filling: seen.dead_letters.map(|depth| (depth, seen.oldest_dead_letter_at.map(|at| at.0))),
            ..Self::default()
        }
    }

    pub fn update(&mut self, now: Timestamp, seen: Option<&Observation>) -> Failures {
        let Some(seen) = seen else { return Failures::default() };
        let counts = seen.dead_letters.zip(seen.removed_dead_letters);
        let unseen_count = counts.map_or(0, |(depth, removed)| self.removals.count_unseen(now, depth, removed));
        self.removals.unseen_total = self.removals.unseen_total.saturating_add(unseen_count);
        let dead_letter_rate = self.dead_letters.add(now, seen.dead_letters, unseen_count);
        let watched = seen.dead_letters.and_then(|depth| {
            let since = match self.filling {
                Some((0, _)) if depth > 0 => Some(now),
                Some((before, since)) if depth >= before.max(1) => since,
                _ => None,
            };
            self.filling.insert((depth, since)).1
        });
        let measured =
            seen.dead_letter_age.and_then(|age| now.checked_sub(SignedDuration::try_from_secs_f64(age).ok()?).ok());
        Failures {
            new_dead_letters: seen.dead_letters.map(|_| self.dead_letters.total),
            consumed_dead_letters: counts.map(|_| self.removals.unseen_total),
            dead_letter_rate,
            redelivery_rate: self.redeliveries.add(now, seen.redelivered, 0),
            oldest_dead_letter_at: measured
                .or(watched)
                .filter(|_| seen.dead_letters != Some(0))
                .map(|at| at.max(Timestamp::UNIX_EPOCH)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures after each depth, read ten seconds apart.
    fn after(depths: &[u64]) -> (Option<u64>, Option<f64>, Option<i64>) {
        let (mut meter, mut last) = (FailureMeter::default(), Failures::default());
        for (second, depth) in (0..).step_by(10).zip(depths) {
            let seen = Observation { dead_letters: Some(*depth), ..Observation::default() };
            last = meter.update(Timestamp::from_second(second).unwrap(), Some(&seen));
        }
        (last.new_dead_letters, last.dead_letter_rate, last.oldest_dead_letter_at.map(|at| at.as_second()))
    }

    #[test]
    fn dead_letters_that_a_consumer_takes_at_once_are_counted_once() {
        for (case, readings, expected) in [
            ("never seen", &[(0, 0), (0, 3), (0, 5)][..], 5),
            ("seen, and then removed", &[(0, 0), (3, 0), (0, 3)], 3),
            ("a redrive whose counter comes first", &[(9, 0), (9, 9), (0, 9)], 0),
            ("a redrive whose depth comes first", &[(9, 0), (0, 0), (0, 9)], 0),
            ("after a purge", &[(9, 0), (0, 0), (0, 0), (0, 0), (0, 0), (0, 0), (0, 2)], 2),
        ] {
            let (mut meter, mut actual) = (FailureMeter::default(), None);
            for (second, (depth, removed)) in (0..).step_by(10).zip(readings) {
                let seen = Observation {
                    dead_letters: Some(*depth),
                    removed_dead_letters: Some(*removed),
                    ..Observation::default()
                };
                actual = meter.update(Timestamp::from_second(second).unwrap(), Some(&seen)).new_dead_letters;
            }
            assert_eq!(actual, Some(expected), "{case}");
        }
    }

    #[test]
    fn only_what_was_seen_to_happen_is_reported() {
        assert_eq!(
            after(&[7]),
            (Some(0), None, None),
            "those found at the start are not new, and their age is unknown"
        );
        assert_eq!(after(&[0, 1, 4]), (Some(4), Some(0.2), Some(10)));
        assert_eq!(after(&[0, 4, 3]), (Some(4), Some(0.2), None), "the oldest may be the one that left");
        assert_eq!(after(&[0, 4, 0, 0, 4]), (Some(8), Some(0.2), Some(40)));
    }
}
