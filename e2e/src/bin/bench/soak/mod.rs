//! One operator process serves pools that come and go, under random faults. It must keep its promises, and not grow.

mod faults;
mod levels;
mod misfits;
mod pools;
mod promises;
mod tenant;
mod workloads;

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{Instant, sleep, sleep_until};
use workerpool_e2e::cluster::Variation;
use workerpool_e2e::scenario::{EVENT, Operator};
use workerpool_e2e::wait::DEFAULT_TIMEOUT;
use workerpool_e2e::{Bed, Cluster};

use self::promises::{Promise, Tally};
use self::tenant::Tenant;
use self::workloads::Workloads;

const TENANTS: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// How long the soak lasts. Its end is compared with the end of its first third.
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(2..=100_000))]
    soak_minutes: u64,
    /// Chooses the soak's faults, pools and traffic.
    #[arg(long, default_value_t = 1)]
    soak_seed: u64,
    /// How many sound pools the soak keeps.
    #[arg(long, default_value_t = 200)]
    soak_pools: usize,
}

struct Soak {
    seed: u64,
    start: Instant,
    length: Duration,
    operator: Operator,
    tenants: Vec<Tenant>,
    workloads: Workloads,
    tally: Tally,
    /// Since when both the API server and the operator have run. `None` while one is suspended.
    running_since: Cell<Option<Instant>>,
}

pub async fn measure(bed: &'static Bed, options: &Options) -> Result<()> {
    let cluster = Cluster::start_with(bed, "soak", &Variation { runs_no_pods: true, ..Variation::default() }).await?;
    cluster.install_crds().await?;
    let tenants = try_join_all((0..TENANTS).map(|number| Tenant::create(cluster.clone(), number))).await?;
    let mut command = cluster.command("workerpool-operator");
    command.env("KUBECONFIG", cluster.operator_kubeconfig());
    let operator = tenants[0].scenario.start_operator_with(&mut command).await?;
    let start = Instant::now();
    let soak = &Soak {
        seed: options.soak_seed,
        start,
        length: Duration::from_mins(options.soak_minutes),
        operator,
        tenants,
        workloads: Workloads::default(),
        tally: Tally::new(start),
        running_since: Cell::new(Some(start)),
    };

    let run = async {
        let pools = pools::keep(soak, options.soak_pools);
        tokio::try_join!(levels::record(soak), faults::inflict(soak, &cluster), pools, misfits::keep(soak))
    };
    let (levels, ..) = tokio::select! {
        outcome = run => outcome?,
        () = workloads::watch(soak, &cluster.client) => anyhow::bail!("the watches ended"),
    };
    for tenant in &soak.tenants {
        soak.check_for_passwords("events", &serde_json::to_string(&tenant.scenario.list(EVENT).await?)?);
    }
    let log = fs::read_to_string(soak.tenants[0].scenario.operator_log())?;
    soak.check_for_passwords("the log", &log);

    let is_level = levels.report(soak)?;
    let breaches = soak.tally.report();
    ensure!(!log.contains("panicked"), "a task of the operator panicked");
    ensure!(breaches == 0, "{breaches} checks failed");
    ensure!(is_level, "the operator did not end within 10% of its earlier level");
    Ok(())
}

impl Soak {
    /// Each actor has dice of its own, so that its choices do not depend on the others' timing.
    fn dice(&self, actor: &str, number: usize) -> StdRng {
        let mut seed = [0; 32];
        let parts = self.seed.to_le_bytes().into_iter().chain(number.to_le_bytes()).chain(actor.bytes());
        seed.iter_mut().zip(parts).for_each(|(byte, part)| *byte = part);
        StdRng::from_seed(seed)
    }

    fn is_over(&self) -> bool {
        self.start.elapsed() >= self.length
    }

    /// Sleeps, but not past the end.
    async fn rest(&self, span: Duration) {
        sleep_until((Instant::now() + span).min(self.start + self.length)).await;
    }

    /// Checks that `state` comes about, and returns how long that took. Time in which a fault excuses the operator
    /// does not count; other tenants' faults are no excuse.
    async fn expect(
        &self,
        promise: Promise,
        is_excused: impl Fn() -> bool,
        every: Duration,
        mut state: impl AsyncFnMut() -> Result<()>,
    ) -> Option<Duration> {
        let mut waited = Duration::ZERO;
        while !self.is_over() {
            let (asked, was_running) = (Instant::now(), self.running_since.get());
            let outcome = state().await;
            if outcome.is_ok() || waited > DEFAULT_TIMEOUT {
                return self.tally.check(promise, outcome).then_some(waited);
            }
            sleep(every).await;
            if was_running.is_some() && was_running == self.running_since.get() && !is_excused() {
                waited += asked.elapsed();
            }
        }
        None
    }

    fn check_for_passwords(&self, place: &str, text: &str) {
        let outcome = if text.contains(tenant::PASSWORD_MARK) { Err(anyhow::anyhow!("in {place}")) } else { Ok(()) };
        self.tally.check(Promise::NoPasswordShows, outcome);
    }
}
