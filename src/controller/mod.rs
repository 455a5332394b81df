//! The operator. Two loops serve each pool: `reconcile`, the slow one, makes settings match the spec;
//! `autoscale`, the fast one, observes, decides and scales. Both read `cache` and leave their findings
//! in a `Pool`, from which `report` writes status and serves metrics.

mod autoscale;
mod budgets;
mod cache;
mod client;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod heap;
mod kubernetes;
mod leader;
mod options;
mod pool;
mod reconcile;
mod release;
mod report;
mod reverts;
mod turns;

use std::{
    collections::HashMap,
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context as _;
use futures::{FutureExt, StreamExt, channel::mpsc, future::OptionFuture, stream};
use kube::{
    Api, Client, Config, Resource,
    api::{ApiResource, ListParams},
    core::{DeserializeGuard, DynamicResourceScope, NamespaceResourceScope},
};
use kube_runtime::{Controller, controller, reflector::ObjectRef};
pub use options::Options;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::Notify,
    task::JoinSet,
};
use tracing::{info, warn};

use self::{cache::Cache, kubernetes::Name, leader::Election, pool::Running};
use crate::api::{ConcurrencyBudget, WorkerPool};

/// One pool that cannot be read must not fail the list of all.
type StoredPool = DeserializeGuard<WorkerPool>;

const CONCURRENT_RECONCILES: u16 = 32;
/// For the reconciles under way. Each can safely be cut short, and a standby is waiting.
const SHUTDOWN_DEADLINE: Duration = Duration::from_millis(500);

struct Context {
    client: Client,
    options: Options,
    cache: Cache,
    budgets: budgets::Budgets,
    health: report::Health,
    pools: RwLock<HashMap<Name, Running>>,
    queue_claims: reconcile::QueueClaims,
    turns: turns::Turns,
    triggers: mpsc::UnboundedSender<ObjectRef<StoredPool>>,
    pool_deleted: Notify,
    /// A standby only fills its caches.
    leading: AtomicBool,
}

impl Context {
    fn is_leading(&self) -> bool {
        self.leading.load(Ordering::SeqCst)
    }

    fn reconcile_soon(&self, pool: &Name) {
        if self.is_leading() && self.cache.knows(&pool.namespace) {
            // It fails only while the operator stops.
            let _ = self.triggers.unbounded_send(ObjectRef::new(&pool.name).within(&pool.namespace));
        }
    }

    /// Has a pool's fast loop act again on its last decision, because its pods or its allowance have changed.
    fn nudge(&self, pool: &Name) {
        if let Some(running) = self.pools.read().get(pool) {
            running.pool.nudged.notify_one();
        }
    }

    /// Each watched namespace, or `None` for the whole cluster.
    fn scopes(&self) -> impl Iterator<Item = Option<&str>> {
        let names = &self.options.namespaces;
        names.iter().map(|name| Some(name.as_str())).chain(names.is_empty().then_some(None))
    }

    fn own_apis<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Vec<Api<K>> {
        let client = || self.client.clone();
        self.scopes()
            .map(|scope| scope.map_or_else(|| Api::all(client()), |name| Api::namespaced(client(), name)))
            .collect()
    }

    fn apis<K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>>(
        &self,
        kind: &ApiResource,
    ) -> Vec<Api<K>> {
        let client = || self.client.clone();
        let within = |name| Api::namespaced_with(client(), name, kind);
        self.scopes().map(|scope| scope.map_or_else(|| Api::all_with(client(), kind), within)).collect()
    }
}

/// Runs until SIGTERM or Ctrl-C.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        info!("stopping");
    }
    .shared();

    let listener = TcpListener::bind(options.listen)
        .await
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", options.listen))?;
    let config = Config::infer().await.context("found no cluster; set KUBECONFIG, or run the operator in a pod")?;
    let health = report::Health::default();
    let client = client::for_cluster(config, health.api_timeouts.clone())?;
    let (triggers, triggered) = mpsc::unbounded();
    let context = Arc::new(Context {
        client,
        options,
        cache: Cache::default(),
        budgets: Default::default(),
        health,
        pools: RwLock::default(),
        queue_claims: Default::default(),
        turns: Default::default(),
        triggers,
        pool_deleted: Notify::new(),
        leading: AtomicBool::new(false),
    });
    let mut tasks = JoinSet::new();
    tasks.spawn(report::serve(listener, context.clone()));
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    tasks.spawn(heap::keep_small());

    let mut election = context.options.leader_lease.as_ref().map(|lease| Election::new(context.client.clone(), lease));
    let start = async {
        require_crd::<WorkerPool>(&context).await?;
        require_crd::<ConcurrencyBudget>(&context).await?;
        let store = cache::start(&context, &mut tasks).await;
        OptionFuture::from(election.as_mut().map(Election::win)).await;
        anyhow::Ok(store)
    };
    let store = tokio::select! { store = start => store?, () = stop.clone() => return Ok(()) };
    context.leading.store(true, Ordering::SeqCst);
    store.state().iter().for_each(|pool| context.reconcile_soon(&Name::of(&**pool)));
    tasks.spawn(turns::watch_for_hangs(context.clone()));
    tasks.spawn(release::run(context.clone()));
    tasks.spawn(budgets::write_statuses(context.clone()));
    info!(version = env!("CARGO_PKG_VERSION"), listen = %context.options.listen, pools = store.len(), "started");

    let controller = Controller::for_stream(stream::pending(), store)
        .with_config(controller::Config::default().concurrency(CONCURRENT_RECONCILES))
        .reconcile_on(triggered)
        .graceful_shutdown_on(stop.clone())
        .run(reconcile::reconcile, |_, never, _| match *never {}, context.clone())
        // The only error left is a trigger for a pool that has gone.
        .for_each(|_| async {});
    tokio::select! {
        () = controller => {}
        () = stop.then(|()| tokio::time::sleep(SHUTDOWN_DEADLINE)) => {}
        // Leaving the process is the one sure way to stop every write.
        Some(why) = OptionFuture::from(election.as_mut().map(Election::keep)) => anyhow::bail!("no longer the leader: {why}"),
        ended = tasks.join_next() => anyhow::bail!("a background task ended: {ended:?}"),
    }
    context.pools.write().clear();
    tasks.shutdown().await;
    OptionFuture::from(election.as_ref().map(Election::resign)).await;
    Ok(())
}

async fn require_crd<K>(context: &Context) -> anyhow::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug,
{
    let kind = K::kind(&());
    for api in context.own_apis::<K>() {
        while let Err(error) = kubernetes::call(api.list_metadata(&ListParams::default().limit(1))).await {
            anyhow::ensure!(!error.is_not_found(), "the {kind} CRD is not installed; run `kubectl apply -f crds/`");
            // The watches keep trying that namespace, and say so.
            if error.is_forbidden() && !context.options.namespaces.is_empty() {
                break;
            }
            anyhow::ensure!(error.is_timeout(), "cannot list {kind}s: {error}");
            warn!(%error, "cannot list {kind}s yet");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(())
}
