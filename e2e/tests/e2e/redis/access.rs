//! Finding Redis and logging in: TLS, ACL users, Sentinel and Service names.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool::broker::ErrorKind::{AccessDenied, InvalidSource, Unreachable};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::repository;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{self, With, from_secret, pool, sleepers};
use workerpool_e2e::servers::redis::{connect, push};
use workerpool_e2e::servers::{Broker, Redis, SECRET};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};
use crate::reader::Reader;

/// A mount namespace, which needs no root where user namespaces are allowed.
const OWN_MOUNTS: [&str; 2] = ["--map-root-user", "--mount"];

pub fn cases() -> Vec<Case> {
    vec![
        case!(tls_needs_the_right_ca_and_a_client_certificate),
        case!(the_documented_acl_is_enough_and_a_lesser_one_is_named),
        case!(a_rotated_password_is_picked_up),
        case!(a_sentinel_failover_is_followed),
        case!(a_master_that_the_sentinels_replaced_is_left_over_tls),
        case!(a_short_name_is_a_service_in_the_pools_namespace).unless(no_mount_namespace),
    ]
}

fn source(url: String, more: Value) -> Value {
    json!({"redis": json!({"url": url, "queues": ["jobs"]}).with(more)})
}

/// Creates the user `name` as a page of the docs says, and returns a URL for it.
pub async fn least_acl(redis: &Redis, page: &str, name: &str) -> Result<String> {
    let docs = fs::read_to_string(repository().join("docs/sources").join(page))?;
    let start = format!("ACL SETUSER {name} ");
    let line = docs.lines().find(|line| line.starts_with(&start)).context("the docs have no such ACL")?;
    redis.run_command(&line.split(' ').collect::<Vec<_>>()).await?;
    Ok(format!("redis://{name}:PASSWORD@{}", redis.address))
}

async fn tls_needs_the_right_ca_and_a_client_certificate(s: &Scenario) -> Result<()> {
    let secure = s.bed.free_address()?;
    let redis = Redis::start(s.bed, &Redis::tls_configuration(s.bed, secure.port())).await?;
    redis.send("jobs", &Job::burst(3, 0.0)).await?;
    let tls = s.store_certificates().await?;
    let url = format!("rediss://:{}@{secure}", redis.password);
    let open = async |change| Reader::open(s, source(url.clone(), json!({"tls": tls.clone().with(change)}))).await;

    open(json!({})).await?.counts(3, None).await?;
    let other_ca = json!({"caFrom": from_secret("certificates", "other-ca.crt")});
    open(other_ca).await?.fails(Unreachable, "UnknownIssuer").await?;
    open(json!({"certFrom": null, "keyFrom": null})).await?.fails(Unreachable, "TLS").await?;
    let not_a_ca = open(json!({"caFrom": from_secret("certificates", "tls.key")})).await;
    assert!(not_a_ca.is_err_and(|error| error.to_string().contains("must hold PEM")));
    let plain = Reader::open(s, source(url.replace("rediss", "redis"), json!({}))).await?;
    assert!(plain.read().await.is_err_and(|error| error.message.contains("TLS")));

    // The certificate does not name this address.
    let unnamed = SocketAddr::from(([127, 0, 0, 2], s.bed.free_address()?.port()));
    let _other = Redis::run(s.bed, "redis-server", unnamed, &Redis::tls_configuration(s.bed, secure.port())).await?;
    let url = format!("rediss://{}:{}", unnamed.ip(), secure.port());
    Reader::open(s, source(url, json!({"tls": tls}))).await?.fails(Unreachable, "not valid for").await.map(drop)
}

async fn the_documented_acl_is_enough_and_a_lesser_one_is_named(s: &Scenario) -> Result<()> {
    let redis = Redis::start(s.bed, "").await?;
    let url = least_acl(&redis, "redis.md", "workerpool").await?;
    for words in [&["SELECT", "2"][..], &["LPUSH", "jobs", "a", "b"], &["LPUSH", "jobs-dlq", "c"]] {
        redis.run_command(words).await?;
    }
    let open = async |url: String, more| Reader::open(s, source(url, more)).await;
    let reader = open(format!("{url}/2"), json!({})).await?;
    assert_eq!(reader.counts(2, None).await?.dead_letters, Some(1));
    assert!(redis.call::<Vec<redis::Value>>(&["ACL", "LOG"]).await?.is_empty(), "something was refused");

    open(url.clone(), json!({"queues": ["payroll"]})).await?.fails(AccessDenied, r#"LLEN on "payroll""#).await?;
    open(format!("{url}/99"), json!({})).await?.fails(AccessDenied, "database").await?;
    open(format!("redis://{}", redis.address), json!({})).await?.fails(AccessDenied, "demands a login").await?;
    let refusal = open(url.replace("PASSWORD", "hunter2"), json!({})).await?.fails(AccessDenied, "login").await?;
    assert!(!refusal.contains("hunter2"));
    Ok(())
}

async fn a_rotated_password_is_picked_up(s: &Scenario) -> Result<()> {
    let redis = Redis::start(s.bed, "").await?;
    let use_password = async |password: &str| {
        redis.run_command(&["ACL", "SETUSER", "app", "reset", "on", "~*", "+@read", &format!(">{password}")]).await?;
        redis.run_command(&["CLIENT", "KILL", "USER", "app"]).await?;
        let url = format!("redis://app:{password}@{}\n", redis.address);
        s.apply(&manifests::secret(SECRET, json!({"REDIS_URL": url}))).await
    };
    use_password(r"first@p#ss\word").await?;
    redis.send("jobs", &Job::burst(10, 0.0)).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(redis.source(&["jobs"]))).await?;
    s.reaches_replicas(2).await?;

    use_password("second/p?ss").await?;
    redis.send("jobs", &Job::burst(5, 0.0)).await?;
    s.reaches_replicas(3).await?;
    assert_eq!(s.replica_history(), [0, 2, 3]);
    let told = fs::read_to_string(s.operator_log())? + &s.kubectl(&["get", "events,workerpools", "-o", "yaml"]).await?;
    assert!(!told.contains("first@p") && !told.contains("second/p"), "a password leaked");
    Ok(())
}

async fn start_sentinel(s: &Scenario, master: SocketAddr, password: &str, more: &str) -> Result<Redis> {
    let (host, port) = (master.ip(), master.port());
    let configuration = format!(
        "sentinel monitor main {host} {port} 1\nsentinel auth-pass main {password}\nsentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 10000\n{more}"
    );
    let sentinel = Redis::run(s.bed, "redis-sentinel", s.bed.free_address()?, &configuration).await?;
    s.apply(&manifests::secret("sentinel", json!({"password": sentinel.password}))).await?;
    Ok(sentinel)
}

async fn a_sentinel_failover_is_followed(s: &Scenario) -> Result<()> {
    let master = Redis::start(s.bed, "repl-diskless-sync-delay 0").await?;
    let (host, port, password) = (master.address.ip(), master.address.port(), master.password.clone());
    let replica = Redis::start(s.bed, &format!("replicaof {host} {port}\nmasterauth {password}")).await?;
    replica.run_command(&["CONFIG", "SET", "requirepass", &password]).await?;
    master.send("jobs", &Job::burst(10, 0.0)).await?;
    wait_until("the replica to catch up", async || {
        ensure!(replica.depth("jobs").await? == 10);
        Ok(())
    })
    .await?;
    let sentinel = start_sentinel(s, master.address, &password, "").await?;

    // The first Sentinel is down.
    let url = format!("sentinel://:{password}@{};sentinel://:{password}@{}", s.bed.free_address()?, sentinel.address);
    let login = json!({"masterName": "main", "passwordFrom": from_secret("sentinel", "password")});
    let _operator = s.run_pool(&sleepers(0), &pool(source(url, json!({"sentinel": login})))).await?;
    s.reaches_replicas(2).await?;
    wait_until("Sentinel to know the replica", async || {
        let replicas: redis::Value = sentinel.call(&["SENTINEL", "REPLICAS", "main"]).await?;
        ensure!(format!("{replicas:?}").contains("\"ok\""), "it knows {replicas:?}");
        Ok(())
    })
    .await?;

    drop(master);
    // Sentinel closes the connections of a server that it promotes.
    wait_until("the replica to take writes", async || {
        let connection = connect(&format!("redis://:{password}@{}", replica.address)).await?;
        push(&connection, "jobs", &Job::burst(10, 0.0)).await
    })
    .await?;
    s.reaches_replicas(4).await?;
    assert_eq!(s.replica_history(), [0, 2, 4]);
    Ok(())
}

async fn a_master_that_the_sentinels_replaced_is_left_over_tls(s: &Scenario) -> Result<()> {
    let [old_at, new_at, sentinel_at] = [s.bed.free_address()?, s.bed.free_address()?, s.bed.free_address()?];
    let secure = |at: SocketAddr| Redis::tls_configuration(s.bed, at.port());
    let (old, new) = (Redis::start(s.bed, &secure(old_at)).await?, Redis::start(s.bed, &secure(new_at)).await?);
    let mut login = String::new();
    for (server, depth) in [(&old, 1), (&new, 2)] {
        server.send("jobs", &Job::burst(depth, 0.0)).await?;
        login = least_acl(server, "redis.md", "workerpool").await?.replace(&server.address.to_string(), "");
    }
    let sentinel = start_sentinel(s, old_at, &old.password, &(secure(sentinel_at) + "tls-replication yes")).await?;
    least_acl(&sentinel, "redis.md", "workerpool-sentinel").await?;
    s.apply(&manifests::secret("sentinel", json!({"password": "PASSWORD"}))).await?;

    let url = format!("{}{sentinel_at}", login.replace("redis:", "rediss:"));
    let tls = s.store_certificates().await?;
    let open = async |change| {
        let password = from_secret("sentinel", "password");
        let sentinel = json!({"masterName": "main", "username": "workerpool-sentinel", "passwordFrom": password});
        Reader::open(s, source(url.clone(), json!({"tls": tls, "sentinel": sentinel.with(change)}))).await
    };
    open(json!({"masterName": "mian"})).await?.fails(InvalidSource, "masterName").await?;
    open(json!({"username": null, "passwordFrom": null})).await?.fails(AccessDenied, "passwordFrom").await?;
    let reader = open(json!({})).await?;
    reader.counts(1, None).await?;

    // As in a partition, the old master stays up, and is never told.
    let (host, port) = (new_at.ip().to_string(), new_at.port().to_string());
    sentinel.run_command(&["SENTINEL", "REMOVE", "main"]).await?;
    sentinel.run_command(&["SENTINEL", "MONITOR", "main", &host, &port, "1"]).await?;
    reader.counts(2, None).await.map(drop)
}

fn no_mount_namespace() -> Option<String> {
    let mount = Command::new("unshare").args(OWN_MOUNTS).args(["mount", "--bind", "/dev/null", "/etc/hosts"]).output();
    let works = mount.is_ok_and(|mount| mount.status.success());
    (!works).then(|| "it needs the right to create a mount namespace, for a hosts file of its own".into())
}

async fn a_short_name_is_a_service_in_the_pools_namespace(a: &Scenario) -> Result<()> {
    let b = Scenario::create(a.cluster.clone(), &format!("{}-b", a.namespace)).await?;
    let port = a.bed.free_address()?.port();
    // The bed has no DNS. The bare name stands for the Service in the operator's own namespace.
    let (mut hosts, mut servers) = ("127.0.0.1 localhost\n".to_owned(), Vec::new());
    let service = |s: &Scenario| format!("redis.{}.svc", s.namespace);
    for (name, last, depth) in [(service(a), 11, 5), (service(&b), 12, 15), ("redis".into(), 13, 50)] {
        let address = Ipv4Addr::new(127, 0, 0, last);
        let redis = Redis::run(a.bed, "redis-server", (address, port).into(), "").await?;
        redis.run_command(&["CONFIG", "SET", "requirepass", "shared"]).await?;
        redis.send("jobs", &Job::burst(depth, 0.0)).await?;
        hosts += &format!("{address} {name}\n");
        servers.push(redis);
    }
    fs::write(a.dir.join("hosts"), hosts)?;
    let connections = servers[2].statistic("total_connections_received").await?;
    for s in [a, &b] {
        s.apply(&sleepers(0)).await?;
        s.apply(&pool(source(format!("redis://:shared@redis:{port}"), json!({})))).await?;
    }

    let mut command = a.cluster.command("unshare");
    command
        .args(OWN_MOUNTS)
        .args(["sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#])
        .arg(a.dir.join("hosts"));
    command.args(["workerpool-operator", "--namespaces", &format!("{},{}", a.namespace, b.namespace)]);
    let _operator = a.start_operator_with(&mut command).await?;
    a.reaches_replicas(1).await?;
    b.reaches_replicas(3).await?;
    assert_eq!(servers[2].statistic("total_connections_received").await?, connections);
    b.finish().await
}
