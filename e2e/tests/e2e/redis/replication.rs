//! A replica's counts may be stale, and a stale count never removes a pod.

use anyhow::{Context, Result};
use serde_json::json;
use workerpool::broker::ErrorKind;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{pool, sleepers};
use workerpool_e2e::servers::{Broker, Redis};
use workerpool_e2e::wait::seconds;

use super::least_acl;
use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_replica_without_a_link_keeps_the_pods),
        case!(a_demoted_master_keeps_the_pods),
        case!(a_replica_is_detected_without_the_role_command),
        case!(a_replica_of_a_silent_master_is_stale),
        case!(a_redrive_never_writes_to_a_replica),
    ]
}

/// A master with `job_count` jobs, and a server that will reach it through the proxy.
async fn start_servers(s: &Scenario, job_count: usize) -> Result<(Redis, Proxy, Redis)> {
    let proxy = Proxy::default();
    let master = Redis::start(s.bed, "").await?.behind(s.bed, &proxy).await?;
    master.send("jobs", &Job::burst(job_count, 0.0)).await?;
    Ok((master, proxy, s.broker::<Redis>(&[]).await?))
}

async fn a_replica_without_a_link_keeps_the_pods(s: &Scenario) -> Result<()> {
    let (master, proxy, replica) = start_servers(s, 500).await?;
    proxy.set(Behaviour::Refuse);
    replica.replicate_from(&master).await?;
    let url = least_acl(&replica, "redis.md", "workerpool").await?;
    s.apply(&sleepers(4)).await?;
    s.apply(&pool(json!({"redis": {"url": url, "queues": ["jobs"]}}))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", false, "Unreachable", "link to its master is down").await?;
    s.holds_replicas(4, seconds(5)).await?;

    proxy.set(Behaviour::Forward);
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    s.reaches_replicas(10).await?;
    assert_eq!(s.replica_history(), [4, 10]);
    assert!(replica.call::<Vec<redis::Value>>(&["ACL", "LOG"]).await?.is_empty(), "a command was denied");
    Ok(())
}

async fn a_demoted_master_keeps_the_pods(s: &Scenario) -> Result<()> {
    let (new_master, proxy, old_master) = start_servers(s, 500).await?;
    old_master.send("jobs", &Job::burst(20, 0.0)).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(old_master.source(&["jobs"]))).await?;
    s.reaches_replicas(4).await?;

    proxy.set(Behaviour::Refuse);
    old_master.replicate_from(&new_master).await?;
    // A full synchronization starts by emptying the replica.
    old_master.run_command(&["CONFIG", "SET", "replica-read-only", "no"]).await?;
    old_master.run_command(&["FLUSHALL"]).await?;
    s.wait_for_condition("SourceReachable", false, "Unreachable", "link to its master is down").await?;
    s.holds_replicas(4, seconds(5)).await?;
    assert_eq!(s.replica_history(), [0, 4]);
    Ok(())
}

async fn a_replica_is_detected_without_the_role_command(s: &Scenario) -> Result<()> {
    let (master, _proxy, server) = start_servers(s, 500).await?;
    server.run_command(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "+llen"]).await?;
    let url = format!("redis://app:secret@{}", server.address);
    let reader = Reader::open(s, json!({"redis": {"url": url, "queues": ["jobs"]}})).await?;
    reader.counts(0, None).await?;

    server.replicate_from(&master).await?;
    let error = reader.broker.observe().await.err().context("the replica was read")?;
    assert!(error.kind == ErrorKind::AccessDenied && error.message.contains("+role"), "{error}");
    Ok(())
}

async fn a_replica_of_a_silent_master_is_stale(s: &Scenario) -> Result<()> {
    let (master, proxy, replica) = start_servers(s, 3).await?;
    replica.replicate_from(&master).await?;
    let reader = Reader::open(s, replica.source(&["jobs"])).await?;
    reader.counts(3, 0).await?;

    proxy.silence_open_connections();
    reader.fails(ErrorKind::Unreachable, "offset was not seen to advance").await.map(drop)
}

async fn a_redrive_never_writes_to_a_replica(s: &Scenario) -> Result<()> {
    let (master, _proxy, replica) = start_servers(s, 0).await?;
    master.send("jobs-dlq", &Job::burst(3, 0.0)).await?;
    replica.run_command(&["CONFIG", "SET", "replica-read-only", "no"]).await?;
    replica.replicate_from(&master).await?;
    replica.wait_for_master_link().await?;
    s.cluster.install_crds().await?;
    s.apply(&pool(replica.source(&["jobs"]))).await?;

    assert_eq!(s.dlq(&["peek"]).await?["depth"], 3);
    let error = s.dlq(&["redrive"]).await.err().context("it wrote to the replica")?.to_string();
    assert!(error.contains("is a replica"), "{error}");
    assert_eq!(replica.depth("jobs-dlq").await?, 3);
    Ok(())
}
