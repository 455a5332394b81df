//! The URLs that the workers' own clients accept, and the server versions behind them.

use anyhow::{Context, Result};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{pool, secret, sleepers};
use workerpool_e2e::servers::{Broker, Redis, SECRET};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_failover_list_is_read_on_every_server),
        case!(the_login_forms_of_other_clients_work),
        case!(an_old_server_is_reported_and_never_written_to),
    ]
}

async fn a_failover_list_is_read_on_every_server(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let first = Redis::start(s.bed, "").await?.behind(s.bed, &proxy).await?;
    let second = Redis::start(s.bed, "").await?;
    s.apply(&secret(SECRET, json!({"REDIS_URL": format!("{};{}", first.url(), second.url())}))).await?;
    first.send("jobs", &Job::burst(5, 0.0)).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(first.source(&["jobs"]))).await?;
    s.reaches_replicas(1).await?;

    // The empty second server says nothing about the backlog on the first.
    proxy.set(Behaviour::Refuse);
    s.wait_for_condition("SourceReachable", false, "Unreachable", &first.address.to_string()).await?;
    s.holds_replicas(1, seconds(5)).await?;

    second.send("jobs", &Job::burst(10, 0.0)).await?;
    s.wait_for_condition("SourceReachable", true, "FailoverServerUnreadable", &first.address.to_string()).await?;
    s.reaches_replicas(2).await?;
    second.send("jobs-dlq", &Job::burst(5, 0.0)).await?;
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 5);
    s.reaches_replicas(3).await?;

    // The clients stay on the second server after the first has returned empty.
    first.run_command(&["FLUSHALL"]).await?;
    proxy.set(Behaviour::Forward);
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    s.holds_replicas(3, seconds(5)).await?;
    assert_eq!(s.replica_history(), [0, 1, 2, 3]);
    Ok(())
}

async fn the_login_forms_of_other_clients_work(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.send("jobs", &Job::burst(3, 0.0)).await?;
    let Redis { address, password, .. } = &redis;
    for url in [
        format!("valkey://:{password}@{address}/0"),
        format!("redis://{password}@{address}"),
        format!("redis://{address}?password={password}"),
        format!("redis://{address}/?db=0&username=default&password={password}"),
    ] {
        s.apply(&secret(SECRET, json!({"REDIS_URL": url}))).await?;
        assert_eq!(Reader::open(s, redis.source(&["jobs"])).await?.read().await?.reading.ready, 3, "{url}");
    }
    Ok(())
}

/// Forwards one connection, and lowers the major version in the reply to `INFO` to 5.
async fn relay_as_version_5(client: TcpStream, server: TcpStream) -> Result<()> {
    const FIELD: &[u8] = b"redis_version:";
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = from_server.read(&mut buffer).await? {
        if let Some(index) = buffer[..length].windows(FIELD.len()).position(|window| window == FIELD) {
            buffer[index + FIELD.len()] = b'5';
        }
        to_client.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

async fn an_old_server_is_reported_and_never_written_to(s: &Scenario) -> Result<()> {
    // HELLO was added in 6.0.
    let mut redis = Redis::start(s.bed, "rename-command HELLO \"\"").await?;
    redis.address = s.bed.free_address()?;
    let (listener, server) = (TcpListener::bind(redis.address).await?, redis.server);
    let relay = async {
        loop {
            let (client, _) = listener.accept().await?;
            tokio::spawn(relay_as_version_5(client, TcpStream::connect(server).await?));
        }
    };
    let test = async {
        s.store_credentials(&redis).await?;
        redis.send("jobs", &Job::burst(5, 0.0)).await?;
        redis.send("jobs-dlq", &Job::burst(3, 0.0)).await?;
        let _operator = s.run_pool(&sleepers(0), &pool(redis.source(&["jobs"]))).await?;
        s.wait_for_condition("SourceReachable", true, "UnsupportedVersion", "runs version 5.").await?;
        let error = s.dlq(&["redrive"]).await.err().context("it wrote to the server")?.to_string();
        assert!(error.contains("upgrade it to Redis 6.0"), "{error}");
        assert_eq!(redis.depth("jobs-dlq").await?, 3);
        s.reaches_replicas(1).await
    };
    tokio::select! { result = test => result, result = relay => result }
}
