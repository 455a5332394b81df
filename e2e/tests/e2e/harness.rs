//! Runs every test at once on one bed, each in a namespace of its own.

use std::env;
use std::panic::AssertUnwindSafe;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use workerpool_e2e::bed::{Bed, Nodes, repository};
use workerpool_e2e::servers::rabbitmq;
use workerpool_e2e::wait::seconds;
use workerpool_e2e::{Cluster, Scenario};

/// The tests mostly wait, so far more of them run than there are cores.
const THREADS: usize = 12;
/// Containers start slowly beside that many, so a test on the real node counts as several.
const REAL_NODE_WEIGHT: u32 = 3;
static LOAD: Semaphore = Semaphore::const_new(THREADS);
/// When set, a test that cannot have the real node fails instead of being skipped.
const REQUIRE_REAL_NODE: &str = "TESTBED_REQUIRE_REAL_NODE";

/// Makes a [`Case`] of `async fn(&Scenario) -> Result<()>`, or of one that is generic over a broker.
macro_rules! case {
    ($test:ident) => {
        $crate::harness::Case::new(module_path!(), stringify!($test), |s| Box::pin($test(s)))
    };
    ($test:ident, $broker:ty) => {{
        let broker = <$broker as workerpool_e2e::servers::Broker>::NAME;
        let name = format!("{}::{broker}", stringify!($test));
        $crate::harness::Case::new(module_path!(), &name, |s| Box::pin($test::<$broker>(s)))
    }};
}
pub(crate) use case;

type Body = fn(&Scenario) -> LocalBoxFuture<'_, Result<()>>;

#[derive(Clone)]
pub struct Case {
    name: String,
    body: Body,
    /// Only `make e2e` runs a slow test.
    pub slow: bool,
    real_node: bool,
    own_cluster: bool,
    rabbitmq_version: &'static str,
    obstacle: fn() -> Option<String>,
}

impl Case {
    pub fn new(module: &str, name: &str, body: Body) -> Self {
        let topic = module.split_once("::").map_or(module, |(_, topic)| topic);
        Self {
            name: format!("{topic}::{name}"),
            body,
            slow: false,
            real_node: false,
            own_cluster: false,
            rabbitmq_version: rabbitmq::DEFAULT_VERSION,
            obstacle: || None,
        }
    }

    /// Starts the real node first. Where that cannot run, the test is reported as skipped.
    pub fn real_node(self) -> Self {
        Self { real_node: true, ..self }
    }

    /// For a test that changes something cluster-wide.
    pub fn own_cluster(self) -> Self {
        Self { own_cluster: true, ..self }
    }

    pub fn on_rabbitmq(self, version: &'static str) -> Self {
        Self { name: format!("{}::{version}", self.name), rabbitmq_version: version, ..self }
    }

    /// Where `obstacle` gives a reason, the test is reported as skipped.
    pub fn unless(self, obstacle: fn() -> Option<String>) -> Self {
        Self { obstacle, ..self }
    }

    /// Leaves the test to `make e2e`.
    pub fn slow(self) -> Self {
        Self { slow: true, ..self }
    }

    fn into_trial(self, bed: &'static Bed, runtime: Handle, namespace: String) -> Trial {
        let slow = self.slow;
        let trial = Trial::ignorable_test(self.name.clone(), move || {
            if let Some(reason) = &bed.no_real_node
                && self.real_node
                && env::var_os(REQUIRE_REAL_NODE).is_none()
            {
                return Ok(Completion::ignored_with(format!("no real node: {reason}")));
            }
            if let Some(reason) = (self.obstacle)() {
                return Ok(Completion::ignored_with(reason));
            }
            let outcome = runtime.block_on(self.run(bed, &namespace));
            outcome.map(|()| Completion::Completed).map_err(|error| format!("{error:#}").into())
        });
        trial.with_ignored_flag(slow)
    }

    async fn run(&self, bed: &'static Bed, namespace: &str) -> Result<()> {
        let _share = LOAD.acquire_many(if self.real_node { REAL_NODE_WEIGHT } else { 1 }).await?;
        let cluster = match self.own_cluster {
            true => Cluster::start(bed, &format!("cluster-{namespace}")).await?,
            false => bed.cluster().await?,
        };
        if self.real_node {
            cluster.real_node().await?;
        }
        let scenario = Scenario::create(cluster, namespace).await?;
        let start = Instant::now();
        let limit = seconds(if self.slow { 3600 } else { 600 });
        let body =
            AssertUnwindSafe(rabbitmq::VERSION.scope(self.rabbitmq_version, (self.body)(&scenario))).catch_unwind();
        let problem = match timeout(limit, body).await {
            Ok(Ok(Ok(()))) => return scenario.finish().await,
            Ok(Ok(Err(error))) => format!("{error:#}"),
            Ok(Err(panic)) => panic.downcast::<String>().map_or("it panicked".into(), |text| *text),
            Err(_) => "it never ended".into(),
        };
        let diagnosis = scenario.diagnosis().await;
        // The failure matters more than any trouble in tidying up after it.
        let _ = scenario.finish().await;
        // The rest is printed when all tests have ended.
        eprintln!("{}: {problem}", self.name);
        Err(anyhow!("{problem}\n(after {:.0?}, in {namespace})\n{diagnosis}", start.elapsed()))
    }
}

pub fn run(mut cases: Vec<Case>) -> Result<ExitCode> {
    cases.sort_by_key(|case| !case.real_node);
    let mut args = Arguments::from_args();
    args.test_threads.get_or_insert(THREADS);
    let listed = |case: &Case| Trial::test(&case.name, || Ok(())).with_ignored_flag(case.slow);
    if args.list || cases.iter().all(|case| args.is_filtered_out(&listed(case))) {
        return Ok(libtest_mimic::run(&args, cases.iter().map(listed).collect()).exit_code());
    }
    if Bed::is_first_run() {
        build_binaries()?;
    }
    let bed = Bed::enter(Nodes::Both)?;
    let runtime = Runtime::new()?;
    let trials = cases
        .into_iter()
        .enumerate()
        .map(|(index, case)| case.into_trial(bed, runtime.handle().clone(), format!("test-{index}")));
    Ok(libtest_mimic::run(&args, trials.collect()).exit_code())
}

/// `cargo test --test e2e` builds only this package's programs, and would test a stale operator.
fn build_binaries() -> Result<()> {
    let Some(cargo) = env::var_os("CARGO") else {
        return Ok(());
    };
    let mut command = Command::new(cargo);
    // Naming a test brings in the dev-dependencies' features, without which Cargo would build dependencies twice.
    command.current_dir(repository()).args(["build", "--quiet", "--bins", "--test=e2e"]);
    if !cfg!(debug_assertions) {
        command.arg("--release");
    }
    // Build scripts watch some of what Cargo sets for a test, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|set| name.to_string_lossy().starts_with(set)) {
            command.env_remove(name);
        }
    }
    ensure!(command.status()?.success(), "the operator did not build");
    Ok(())
}
