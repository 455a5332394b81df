//! The order in which writes go to the API server when many pools have one: scale, then news, then moving figures.

use std::{pin::pin, sync::Arc, time::Duration};

use kube::api::ListParams;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep, timeout},
};

use super::{Context, kubernetes::call};
use crate::api::WorkerPool;

const WRITES_AT_ONCE: usize = 16;
/// Only this many status writes and events are in the line, so a scale write waits for no more of them.
const REPORTS_IN_LINE: usize = 8;
/// A write that hangs by itself, as on one namespace's webhook, then lets the line move on.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// A decision that has waited this long is made again, on a new reading.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Between two status writes of any pools that only bring figures up to date.
const FIGURES_APART: Duration = Duration::from_millis(100);

pub struct Turns {
    /// First come, first served.
    line: Semaphore,
    reports: Semaphore,
    hanging: Notify,
    server_answers: Notify,
    next_for_figures: Mutex<Instant>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            line: Semaphore::new(WRITES_AT_ONCE),
            reports: Semaphore::new(REPORTS_IN_LINE),
            hanging: Notify::new(),
            server_answers: Notify::new(),
            next_for_figures: Mutex::new(Instant::now()),
        }
    }
}

impl Turns {
    /// `None` if its turn did not come in time, and nothing was written.
    pub async fn scale<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let place = timeout(LONGEST_WAIT, self.line.acquire()).await.ok()?;
        Some(self.holding(place, write).await)
    }

    pub async fn report<T>(&self, write: impl Future<Output = T>) -> T {
        let place = self.reports.acquire().await;
        drop(self.line.acquire().await);
        self.holding(place, write).await
    }

    /// Books the time at which the caller may write its figures.
    pub fn for_figures(&self) -> Instant {
        let mut next = self.next_for_figures.lock();
        let turn = Instant::now().max(*next);
        *next = turn + FIGURES_APART;
        turn
    }

    async fn holding<T>(&self, place: impl Sized, write: impl Future<Output = T>) -> T {
        let hangs_by_itself = async {
            sleep(LONGEST_TURN).await;
            let answers = self.server_answers.notified();
            self.hanging.notify_one();
            answers.await;
        };
        let mut write = pin!(write);
        tokio::select! { biased; outcome = &mut write => return outcome, () = hangs_by_itself => drop(place) }
        write.await
    }
}

/// Writes that hang because the whole API server does keep their places, or each second would open more connections to it.
pub async fn watch_for_hangs(context: Arc<Context>) {
    let (pools, one) = (context.own_apis::<WorkerPool>().swap_remove(0), ListParams::default().limit(1));
    loop {
        context.turns.hanging.notified().await;
        while call(pools.list_metadata(&one)).await.is_err_and(|error| error.is_timeout()) {}
        context.turns.server_answers.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn scale_writes_pass_the_reports_that_were_waiting() {
        let (turns, order) = (Turns::default(), Mutex::new(Vec::new()));
        let write = async |kind| {
            order.lock().push(kind);
            yield_now().await;
        };
        let reports = join_all((0..200).map(|_| turns.report(write("report"))));
        let scales = join_all((0..200).map(|_| turns.scale(write("scale"))));
        tokio::join!(tokio::task::unconstrained(reports), tokio::task::unconstrained(scales));

        let order = order.into_inner();
        let last_scale = order.iter().rposition(|kind| *kind == "scale").unwrap();
        assert!(last_scale < 200 + 3 * REPORTS_IN_LINE, "the last scale write came {last_scale}th");
    }

    #[tokio::test]
    async fn a_scale_write_that_waited_too_long_is_not_made() {
        let turns = Turns::default();
        let hanging = join_all((0..WRITES_AT_ONCE).map(|_| turns.scale(std::future::pending::<()>())));
        let stale = turns.scale(async { "written" });
        tokio::select! { biased; _ = hanging => unreachable!(), outcome = stale => assert_eq!(outcome, None) }
    }

    #[tokio::test]
    async fn reports_that_hang_let_others_through_once_the_server_is_seen_to_answer() {
        let turns = Turns::default();
        let hanging = join_all((0..REPORTS_IN_LINE).map(|_| turns.report(std::future::pending::<()>())));
        let other = async {
            let mut other = pin!(turns.report(async {}));
            assert!(timeout(2 * LONGEST_TURN, &mut other).await.is_err());
            turns.hanging.notified().await;
            turns.server_answers.notify_waiters();
            timeout(60 * LONGEST_TURN, other).await
        };
        tokio::select! { biased; _ = hanging => unreachable!(), written = other => assert!(written.is_ok()) }
    }
}
