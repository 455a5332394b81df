//! Kafka forgets the offsets of a group that stays without members. A worker would then skip records or
//! repeat the whole log, so a sleeping pool is woken well before that. Pure.

use std::time::{Duration, Instant};

use super::group::GroupState;
use crate::{
    api::{OffsetReset, Span},
    broker::Notice,
};

/// How long the group had been empty before the operator started is unknown, so the first wake is early.
const FIRST_WAKE: Duration = Duration::from_secs(3600);

pub struct Expiry {
    active_at: Instant,
    was_seen_active: bool,
}

#[derive(Debug, Default)]
pub struct Risk {
    pub keep_one: Option<&'static str>,
    pub notice: Option<Notice>,
}

impl Expiry {
    pub fn new(now: Instant) -> Self {
        Self { active_at: now, was_seen_active: false }
    }

    /// The group has members, or has just committed.
    pub fn renew(&mut self, now: Instant) {
        *self = Self { active_at: now, was_seen_active: true };
    }

    /// For a group that has offsets to lose. `oldest_commit_age` is `None` unless every commit was observed.
    pub fn risk(
        &self,
        now: Instant,
        group: GroupState,
        oldest_commit_age: Option<Duration>,
        reset: OffsetReset,
        retention: Duration,
    ) -> Risk {
        let empty_for = now.duration_since(self.active_at);
        let wake_after = if self.was_seen_active { retention / 4 } else { FIRST_WAKE.min(retention / 4) };
        let keep_one = if group.expires_by_commit_age {
            // Joining renews nothing, so the member stays until every partition has a recent commit.
            oldest_commit_age.is_none_or(|age| age >= retention / 4).then_some(
                "a partition has no recent commit, and under group.protocol=consumer its offset expires once the \
                 group is empty",
            )
        } else {
            (empty_for >= wake_after).then_some("a worker must join the group, or its offsets expire")
        };
        let harm = match reset {
            OffsetReset::Latest => "skip the records that wait for them",
            OffsetReset::Earliest => "repeat every record that the topics still hold",
        };
        let notice = (empty_for >= retention / 2).then(|| Notice {
            reason: "OffsetsMayExpire",
            message: format!(
                "the group has no members, and its offsets may expire after {} of that; workers would then {harm}. \
                 Run a worker, or raise offsets.retention.minutes",
                Span(retention)
            ),
            stalls_work: false,
        });
        Risk { keep_one, notice }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_sleeping_group_is_woken_and_then_warned_of() {
        let start = Instant::now();
        let (classic, kip_848) = (GroupState::default(), GroupState::UNKNOWN);
        for (case, seen_active, hours, group, commit_hours, woken, warned) in [
            ("soon after a start", false, 0, classic, None, false, false),
            ("its past is unknown", false, 1, classic, None, true, false),
            ("a member left lately", true, 24, classic, Some(90), false, false),
            ("a quarter of the time", true, 25, classic, None, true, false),
            ("no worker came", true, 50, classic, None, true, true),
            ("a commit of unknown age", true, 0, kip_848, None, true, false),
            ("every commit is recent", true, 24, kip_848, Some(24), false, false),
            ("a member does not renew an old commit", true, 0, kip_848, Some(25), true, false),
        ] {
            let mut expiry = Expiry::new(start);
            if seen_active {
                expiry.renew(start);
            }
            for reset in [OffsetReset::Earliest, OffsetReset::Latest] {
                let commit_age = commit_hours.map(|hours| HOUR * hours);
                let risk = expiry.risk(start + HOUR * hours, group, commit_age, reset, HOUR * 100);
                assert_eq!((risk.keep_one.is_some(), risk.notice.is_some()), (woken, warned), "{case}");
            }
        }
    }
}
