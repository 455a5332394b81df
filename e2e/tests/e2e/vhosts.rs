//! The ways in which people spell the address of RabbitMQ.

use std::net::SocketAddr;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::json;
use tokio::net::TcpListener;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::{Bed, Scenario};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(every_spelling_of_a_virtual_host_finds_its_own_queue)]
}

async fn every_spelling_of_a_virtual_host_finds_its_own_queue(s: &Scenario) -> Result<()> {
    let with_backlog = async |vhost: &str, count: usize| {
        let broker = RabbitMq::open(s.bed, vhost).await?;
        broker.declare("jobs").await?;
        broker.send("jobs", &Job::burst(count, 0.1)).await?;
        anyhow::Ok(broker)
    };
    let default = with_backlog("/", 5).await?;
    let plain = with_backlog("prod", 10).await?;
    let slashed = with_backlog("/prod", 15).await?;
    let direct = default.management_url();
    let prefixed = serve_under_prefix(s.bed, default.management).await?;

    let pools = [
        ("no-path", &default, "", &direct, 1),
        ("bare-slash", &default, "/", &direct, 1),
        ("encoded-slash", &default, "/%2F", &direct, 1),
        ("plain-name", &plain, "/prod", &direct, 2),
        ("slashed-name", &slashed, "/%2Fprod", &direct, 3),
        ("path-prefix", &plain, "/prod", &prefixed, 2),
    ];
    for (name, broker, path, management, _) in pools {
        let url = broker.url_without_vhost() + path;
        let source = json!({"rabbitmq": {"url": url, "managementURL": management, "queues": ["jobs"]}});
        s.apply(&sleepers(0).named(name)).await?;
        s.apply(&pool(source).named(name).with_spec(json!({"scaleTargetRef": {"name": name}}))).await?;
    }
    let _operator = s.start_operator().await?;
    for (name, .., replicas) in pools {
        s.reaches_replicas_of(name, replicas).await?;
        // Depth comes over AMQP; this one shows that the management API was found too.
        s.wait_for_pool_condition(name, "DeadLetterReady", true, "InEffect|UpToTheWorker", "").await?;
        assert_eq!(s.history.counts(name), [0, replicas], "{name}");
    }
    Ok(())
}

/// Serves `server` under `/rabbit` and nowhere else, as an ingress would. Returns the URL.
async fn serve_under_prefix(bed: &'static Bed, server: SocketAddr) -> Result<String> {
    let forward = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let target = uri.to_string();
        let rest = target.strip_prefix("/rabbit/").ok_or(StatusCode::NOT_FOUND)?;
        let request = bed.http.request(method, format!("http://{server}/{rest}")).headers(headers).body(body);
        let reply = request.send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
        let status = reply.status();
        reply.bytes().await.map(|body| (status, body)).map_err(|_| StatusCode::BAD_GATEWAY)
    };
    let address = bed.free_address()?;
    let listener = TcpListener::bind(address).await?;
    tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
    Ok(format!("http://{address}/rabbit"))
}
