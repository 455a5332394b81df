//! The time since messages were last seen to arrive, which no waiting message can be younger than.
//!
//! Arrivals are inferred from the depth and the job time, so each slow job books a false one. Without this
//! bound, the last messages of a burst would pass for those, and seem new.

use super::{Policy, Seconds};

/// Inferred arrivals up to this share of the departures may be no more than an error in the job time.
const DOUBT: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lull {
    began: Seconds,
    /// What has been inferred since, with no counter to check it.
    joined: f64,
    taken: f64,
}

impl Lull {
    pub fn beginning(now: Seconds) -> Self {
        Self { began: now, ..Self::default() }
    }

    /// Takes one interval: the messages that are thought to have come and gone, and the rise of the broker's counter.
    pub fn observe(&mut self, now: Seconds, policy: &Policy, joined: f64, taken: f64, counted: Option<f64>) {
        match counted {
            _ if joined > taken => *self = Self::beginning(now),
            Some(0.0) => {}
            Some(_) => *self = Self::beginning(self.began.max(now - policy.count_lag / 2.0)),
            None => (self.joined, self.taken) = (self.joined + joined, self.taken + taken),
        }
    }

    /// `None` if departures have probably been hiding arrivals.
    pub fn began(&self) -> Option<Seconds> {
        (self.joined <= DOUBT * self.taken).then_some(self.began)
    }
}
