//! Writes to RabbitMQ that are slow, or whose outcome is unknown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Result, ensure};
use axum::http::Method;
use serde_json::json;
use tokio::sync::Semaphore;
use workerpool::api::Access;
use workerpool_e2e::Scenario;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::scenario::{POOL, condition};
use workerpool_e2e::servers::{Broker, RabbitMq, Redis};
use workerpool_e2e::wait::wait_until;
use workerpool_e2e::web::{self, Web};

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_policy_whose_write_got_no_answer_is_written_again),
        case!(pools_take_turns_at_a_slow_server_and_hold_up_no_other),
    ]
}

async fn a_policy_whose_write_got_no_answer_is_written_again(s: &Scenario) -> Result<()> {
    let mut broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let (bed, management, withheld) = (s.bed, broker.management, Arc::new(AtomicBool::new(false)));
    let gateway = Web::serve(bed, move |request, body| {
        let writes_policy = request.method == Method::PUT && request.uri.path().starts_with("/api/policies/");
        let withhold = writes_policy && !withheld.swap(true, Relaxed);
        async move {
            let reply = web::forward(bed, management, request, body).await;
            if withhold { std::future::pending().await } else { reply }
        }
    })
    .await?;
    broker.management = gateway.address;
    let reader = Reader::open(s, broker.source(&["jobs"])).await?;

    let retried = reader.configure(Access::Enforce).await?;
    assert!(retried.changes.iter().any(|change| change.starts_with("Set policy")), "{retried:?}");
    assert_eq!(reader.configure(Access::Enforce).await?.changes, [""; 0]);
    Ok(())
}

/// There are more of them than the operator reconciles at once.
async fn pools_take_turns_at_a_slow_server_and_hold_up_no_other(s: &Scenario) -> Result<()> {
    let redis = <Redis as Broker>::open(s.bed, &s.namespace).await?;
    let elsewhere =
        pool(redis.source(&["jobs"])).with_spec(json!({"source": {"redis": {"url": redis.url(), "urlFrom": null}}}));
    let mut broker = s.broker::<RabbitMq>(&[]).await?;
    let (bed, management, gate) = (s.bed, broker.management, Arc::new(Semaphore::new(0)));
    let writes = Arc::new(AtomicUsize::new(0));
    let (counted, closed) = (writes.clone(), gate.clone());
    let gateway = Web::serve(bed, move |request, body| {
        let (is_write, gate) = (request.method == Method::PUT, closed.clone());
        counted.fetch_add(is_write.into(), Relaxed);
        async move {
            let _open = if is_write { Some(gate.acquire().await) } else { None };
            web::forward(bed, management, request, body).await
        }
    })
    .await?;
    broker.management = gateway.address;
    let names: Vec<_> = (0..34).map(|number| format!("slow-{number}")).collect();
    for name in &names {
        broker.declare_with(name, json!({})).await?;
        s.apply(&sleepers(0).apart_as(name)).await?;
        s.apply(&pool(broker.source(&[name])).named(name).with_spec(json!({"scaleTargetRef": {"name": name}}))).await?;
    }
    let start = Instant::now();
    let _operator = s.start_operator().await?;
    wait_until("the first writes", async || {
        ensure!(writes.load(Relaxed) >= 4);
        Ok(())
    })
    .await?;

    s.apply(&sleepers(0)).await?;
    s.apply(&elsewhere).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    wait_until("pools to say that they wait for their turn, or for an answer", async || {
        let pools = s.list(POOL).await?;
        let unready: Vec<_> =
            pools.iter().filter_map(|pool| condition(pool, "Ready")).filter(|it| it["status"] == "False").collect();
        for reason in ["WaitingForTurn", "NotChecked"] {
            ensure!(unready.iter().any(|ready| ready["reason"] == reason), "none says {reason}");
        }
        Ok(())
    })
    .await?;
    // Four at once, and four more each time that those pass their deadline of 20 s.
    assert!(writes.load(Relaxed) <= 4 * (2 + start.elapsed().as_secs() as usize / 20), "{writes:?} writes have begun");

    gate.add_permits(names.len());
    for name in &names {
        s.wait_for_pool_condition(name, "DeadLetterReady", true, "UpToTheWorker", "").await?;
    }
    Ok(())
}
