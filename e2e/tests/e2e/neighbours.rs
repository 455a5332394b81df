//! One operator with many pools, some of whose brokers misbehave.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use kube_runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::time::sleep;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::scenario::{POOL, condition};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until, within};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(steady_pools_are_quiet_and_a_bad_broker_delays_no_other).slow()]
}

async fn steady_pools_are_quiet_and_a_bad_broker_delays_no_other(s: &Scenario) -> Result<()> {
    let names: Vec<_> = (0..50).map(|number| format!("pool-{number}")).collect();
    let (troubled, healthy) = names.split_at(2);
    let (broker, proxies) = (s.broker::<RabbitMq>(&[]).await?, [Proxy::default(), Proxy::default()]);
    for (index, name) in names.iter().enumerate() {
        broker.declare_with(name, json!({})).await?;
        broker.send(name, &Job::burst(5, 0.0)).await?;
        let mut source = broker.source(&[name]);
        if let Some(proxy) = proxies.get(index) {
            let behind = RabbitMq::open(s.bed, &s.namespace).await?.behind(s.bed, proxy).await?;
            let url = json!({"rabbitmq": {"url": behind.url(), "urlFrom": null}});
            source = behind.source(&[name]).with(url);
        }
        s.apply(&manifests::sleepers(0).apart_as(name)).await?;
        s.apply(&manifests::pool(source).named(name).with_spec(json!({"scaleTargetRef": {"name": name}}))).await?;
    }
    let operator = s.start_operator_with(&mut s.operator_command()).await?;
    s.runs_pods(names.len()).await?;
    wait_until("every pool to be ready", async || {
        let is_ready = |pool: &Value| condition(pool, "Ready").is_some_and(|ready| ready["status"] == "True");
        ensure!(s.list(POOL).await?.iter().all(is_ready));
        Ok(())
    })
    .await?;

    // Rates and job times take a moment to settle after the start.
    status_writes(s, 45).await?;
    let writes = status_writes(s, 120).await?;
    assert!(writes.values().all(|count| *count <= 2), "more than one write a minute: {writes:?}");

    proxies[0].set(Behaviour::Hang);
    proxies[1].set(Behaviour::Garbage);
    for name in troubled {
        s.wait_for_pool_condition(name, "SourceReachable", false, "Unreachable", "RabbitMQ").await?;
    }
    for name in &names {
        broker.send(name, &Job::burst(5, 0.0)).await?;
    }
    // Were each held up by the 4 s deadline of the hanging one, this would take minutes.
    within(seconds(30), "the others to scale", async || {
        let behind = healthy.iter().filter(|name| s.history.counts(name) != [0, 1, 2]).count();
        ensure!(behind == 0, "{behind} have not");
        Ok(())
    })
    .await?;
    assert!(troubled.iter().all(|name| s.history.counts(name) == [0, 1]));
    operator.get("/healthz").await.map(drop)
}

/// How often each pool changes in the coming seconds.
async fn status_writes(s: &Scenario, span: u64) -> Result<HashMap<String, u32>> {
    let events = watcher::watcher(s.api(POOL)?, watcher::Config::default()).take_until(sleep(seconds(span)));
    let mut writes = HashMap::new();
    for event in events.try_collect::<Vec<_>>().await? {
        if let Event::Apply(pool) = event {
            *writes.entry(pool.name_any()).or_default() += 1;
        }
    }
    Ok(writes)
}
