//! How often each pool may ask a server that many pools share. Sleeping pools come first: a burst finds them with no pod.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Shared;
use crate::broker::{Pacing, Result};

/// A sleeping pool is polled this many times for each poll of a pool that has pods.
const SLEEPERS_TURNS: usize = 2;
const CHECKS_PER_SECOND: u32 = 5;
/// Settings are costly to write, and too many at once starve the polls.
const CHECKS_AT_ONCE: usize = 4;
/// The other places are kept for new and edited pools.
const REPEAT_CHECKS_AT_ONCE: usize = 2;

static SERVERS: Shared<String, Server> = Shared::new();

struct Server {
    /// The requests in one round, in which every pool has had its turns.
    round: AtomicUsize,
    checks: Arc<Semaphore>,
    repeat_checks: Arc<Semaphore>,
}

/// Leave to check a pool's settings, until it is dropped.
pub struct Turn {
    _places: [Option<OwnedSemaphorePermit>; 2],
}

/// One pool's part of a server's request budget.
pub struct Share {
    server: Arc<Server>,
    requests: usize,
    asleep: AtomicBool,
}

impl Share {
    /// `requests` is what one poll takes.
    pub fn of(server: &str, requests: usize) -> Result<Self> {
        let server = SERVERS.get_or_create(server.into(), |_| {
            let [checks, repeat_checks] =
                [CHECKS_AT_ONCE, REPEAT_CHECKS_AT_ONCE].map(|places| Semaphore::new(places).into());
            Ok(Server { round: AtomicUsize::new(0), checks, repeat_checks })
        })?;
        server.round.fetch_add(requests, Relaxed);
        Ok(Self { server, requests, asleep: AtomicBool::new(false) })
    }

    /// How many pools share the server.
    pub fn pools(&self) -> usize {
        Arc::strong_count(&self.server)
    }

    /// Tells the same, even once this pool has gone.
    pub fn pool_counter(&self) -> impl Fn() -> usize + use<> {
        let server = Arc::downgrade(&self.server);
        move || server.strong_count()
    }

    /// First come, first served, but a first check passes the repeats that wait.
    pub fn turn(&self, is_first: bool) -> impl Future<Output = Turn> + use<> {
        let (checks, repeat_checks) = (self.server.checks.clone(), self.server.repeat_checks.clone());
        async move {
            let repeat = if is_first { None } else { repeat_checks.acquire_owned().await.ok() };
            Turn { _places: [repeat, checks.acquire_owned().await.ok()] }
        }
    }

    pub fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed)
    }

    /// `time_for` gives the least time over which the server should get that many requests.
    pub fn pacing(&self, asleep: bool, time_for: impl Fn(usize) -> Duration) -> Pacing {
        let was_asleep = self.asleep.swap(asleep, Relaxed);
        if asleep != was_asleep {
            self.server.round.fetch_add(self.in_a_round(asleep), Relaxed);
            self.server.round.fetch_sub(self.in_a_round(was_asleep), Relaxed);
        }
        let turn = time_for(self.server.round.load(Relaxed).div_ceil(SLEEPERS_TURNS));
        Pacing {
            least_interval: if asleep { turn } else { turn * SLEEPERS_TURNS as u32 },
            least_check_interval: at_rate(CHECKS_PER_SECOND)(self.pools()),
            ..Pacing::default()
        }
    }

    fn in_a_round(&self, asleep: bool) -> usize {
        self.requests * if asleep { SLEEPERS_TURNS } else { 1 }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.server.round.fetch_sub(self.in_a_round(self.is_asleep()), Relaxed);
    }
}

pub fn at_rate(per_second: u32) -> impl Fn(usize) -> Duration {
    move |requests| Duration::from_secs(requests as u64) / per_second
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn pools_fill_the_budget_and_sleepers_get_twice_the_turns() {
        let mut shares: Vec<_> = (0..100).map(|_| Share::of("a busy server", 3).unwrap()).collect();
        let intervals = |shares: &[Share]| -> Vec<f64> {
            let interval = |(index, share): (usize, &Share)| share.pacing(index < 20, at_rate(60)).least_interval;
            shares.iter().enumerate().map(interval).map(|interval| interval.as_secs_f64()).collect()
        };
        intervals(&shares);
        let settled = intervals(&shares);
        assert_eq!((settled[0], settled[99]), (3.0, 6.0));
        assert!((settled.iter().map(|interval| 3.0 / interval).sum::<f64>() - 60.0).abs() < 1e-6);

        shares.truncate(10);
        assert_eq!(intervals(&shares), [0.5; 10]);
    }

    #[test]
    fn repeat_checks_leave_places_for_first_ones() {
        let share = Share::of("a slow server", 1).unwrap();
        let take_all = |is_first| -> Vec<_> { std::iter::from_fn(|| share.turn(is_first).now_or_never()).collect() };
        let repeats = take_all(false);
        assert_eq!((repeats.len(), take_all(true).len()), (2, 2));
        drop(repeats);
        assert_eq!(take_all(true).len(), 4);
    }
}
