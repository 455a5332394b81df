//! Redis and Valkey. Each starts in an instant, so a share is a server of its own.

use std::borrow::Borrow;
use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue};
use serde_json::{Value, json};

use super::{Broker, SECRET};
use crate::bed::{Bed, Process};
use crate::job::Job;
use crate::proxy::Proxy;
use crate::wait::{DEFAULT_TIMEOUT, wait_until};

pub use example_worker::broker::redis::PROCESSING_SUFFIX as PROCESSING;

const VALKEY_PREFIX: &str = "valkey-9.1.0";

/// It stops when dropped.
pub struct Redis {
    /// Where it listens.
    pub server: SocketAddr,
    /// Where pools and workers are sent: the server, or a proxy in front of it.
    pub address: SocketAddr,
    /// The default user's.
    pub password: String,
    /// Goes straight to the server.
    pub connection: MultiplexedConnection,
    pub process: Process,
}

impl Broker for Redis {
    const NAME: &str = "redis";

    async fn open(bed: &'static Bed, _share: &str) -> Result<Self> {
        Self::start(bed, "").await
    }

    /// A list exists only while it holds something.
    async fn declare(&self, _queue: &str) -> Result<()> {
        Ok(())
    }

    async fn send(&self, queue: &str, jobs: &[Job]) -> Result<()> {
        push(&self.connection, queue, jobs).await
    }

    async fn depth(&self, queue: &str) -> Result<u64> {
        self.call(&["LLEN", queue]).await
    }

    fn credentials(&self) -> Value {
        json!({"REDIS_URL": self.url()})
    }

    fn source(&self, queues: &[&str]) -> Value {
        json!({"redis": {
            "urlFrom": {"secretKeyRef": {"name": SECRET, "key": "REDIS_URL"}},
            "queues": queues,
            "processingSuffix": PROCESSING,
        }})
    }
}

/// Valkey, which pools and workers address as Redis.
pub struct Valkey(pub Redis);

impl Borrow<Redis> for Valkey {
    fn borrow(&self) -> &Redis {
        &self.0
    }
}

impl Broker for Valkey {
    const NAME: &str = "valkey";

    async fn open(bed: &'static Bed, _share: &str) -> Result<Self> {
        let program = bed.tools.with_file_name(VALKEY_PREFIX).join("bin/valkey-server");
        Redis::run(bed, program.to_str().context("the path is not UTF-8")?, bed.free_address()?, "").await.map(Self)
    }

    async fn declare(&self, queue: &str) -> Result<()> {
        self.0.declare(queue).await
    }

    async fn send(&self, queue: &str, jobs: &[Job]) -> Result<()> {
        self.0.send(queue, jobs).await
    }

    async fn depth(&self, queue: &str) -> Result<u64> {
        self.0.depth(queue).await
    }

    fn credentials(&self) -> Value {
        self.0.credentials()
    }

    fn source(&self, queues: &[&str]) -> Value {
        self.0.source(queues)
    }
}

impl Redis {
    /// `configuration` is more lines of redis.conf.
    pub async fn start(bed: &Bed, configuration: &str) -> Result<Self> {
        Self::run(bed, "redis-server", bed.free_address()?, configuration).await
    }

    /// `program` is redis-server, redis-sentinel or the path of valkey-server.
    pub async fn run(bed: &Bed, program: &str, address: SocketAddr, configuration: &str) -> Result<Self> {
        let (host, port) = (address.ip(), address.port());
        let dir = bed.subdir(&format!("redis-{host}-{port}"))?;
        let password = format!("{:032x}", rand::random::<u128>());
        let configuration = format!("bind {host}\nport {port}\nrequirepass {password}\n{configuration}\n");
        fs::write(dir.join("redis.conf"), configuration)?;
        let mut process =
            Process::spawn(bed.command(program).current_dir(&dir).arg("./redis.conf"), dir.join("redis.log"))?;
        let url = format!("redis://:{password}@{address}");
        let connection = process.until_ready("Redis", async || connect(&url).await).await?;
        Ok(Self { server: address, address, password, connection, process })
    }

    /// Makes this server a replica of the one at `master.address`, with or without a link to it.
    pub async fn replicate_from(&self, master: &Self) -> Result<()> {
        let (host, port) = (master.address.ip().to_string(), master.address.port().to_string());
        master
            .run_command(&["CONFIG", "SET", "repl-diskless-sync-delay", "0", "repl-ping-replica-period", "1"])
            .await?;
        self.run_command(&["CONFIG", "SET", "masterauth", &master.password]).await?;
        self.run_command(&["REPLICAOF", &host, &port]).await
    }

    pub async fn wait_for_master_link(&self) -> Result<()> {
        wait_until("the replica's link to be up", async || {
            let info: String = self.call(&["INFO", "replication"]).await?;
            ensure!(info.contains("master_link_status:up"), "{info}");
            Ok(())
        })
        .await
    }

    /// Lines of redis.conf for a second port, which demands TLS and a client certificate.
    pub fn tls_configuration(bed: &Bed, port: u16) -> String {
        let [certificate, key, ca] = [&bed.pki.certificate, &bed.pki.key, &bed.pki.ca].map(|path| path.display());
        format!("tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {ca}\n")
    }

    pub fn url(&self) -> String {
        format!("redis://:{}@{}/0", self.password, self.address)
    }

    /// Sends pools and workers through `proxy`. The test's own calls still go straight there.
    pub async fn behind(mut self, bed: &Bed, proxy: &Proxy) -> Result<Self> {
        self.address = proxy.front(bed, self.server).await?;
        Ok(self)
    }

    pub async fn call<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new().arg(words).query_async(&mut self.connection.clone()).await?)
    }

    /// Like [`Redis::call`], for a reply that does not matter.
    pub async fn run_command(&self, words: &[&str]) -> Result<()> {
        self.call(words).await
    }

    /// A figure of `INFO`, such as `total_net_output_bytes`.
    pub async fn statistic(&self, name: &str) -> Result<u64> {
        let info: redis::InfoDict = self.call(&["INFO"]).await?;
        info.get(name).ok_or_else(|| anyhow::anyhow!("INFO has no {name}"))
    }
}

pub async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(DEFAULT_TIMEOUT))
        .set_response_timeout(Some(DEFAULT_TIMEOUT));
    Ok(Client::open(url)?.get_multiplexed_async_connection_with_config(&patient).await?)
}

pub async fn push(connection: &MultiplexedConnection, queue: &str, jobs: &[Job]) -> Result<()> {
    for batch in jobs.chunks(1000) {
        let bodies = batch.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        redis::Cmd::lpush(queue, bodies).exec_async(&mut connection.clone()).await?;
    }
    Ok(())
}
