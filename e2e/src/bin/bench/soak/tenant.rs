//! A namespace with a broker of its own. The operator reaches it through a proxy; the soak goes straight there.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::Result;
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicGetOptions};
use serde_json::{Value, json};
use tokio::time::Instant;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::Proxy;
use workerpool_e2e::scenario::manifests::secret;
use workerpool_e2e::servers::redis::PROCESSING;
use workerpool_e2e::servers::{Broker, RabbitMq, Redis, SECRET};
use workerpool_e2e::wait::wait_until;
use workerpool_e2e::{Cluster, Scenario};

/// Every password that the operator is given starts with this.
pub const PASSWORD_MARK: &str = "hush7f3a";
/// It is too large to hold a pool back, but the operator must keep account of who draws on it.
pub const BUDGET: &str = "database";

pub struct Tenant {
    pub scenario: Scenario,
    pub proxy: Proxy,
    /// Since when the proxy has kept the operator from the broker.
    pub broken_since: Cell<Option<Instant>>,
    server: Server,
    logins: Cell<u32>,
}

enum Server {
    /// With the channel that holds jobs in flight.
    RabbitMq(Box<RabbitMq>, Channel),
    Redis(Box<Redis>),
}

/// A job in flight.
pub struct Taken {
    pub job: Job,
    pub redelivered: bool,
    delivery_tag: u64,
}

impl Tenant {
    pub async fn create(cluster: Arc<Cluster>, number: usize) -> Result<Self> {
        let (bed, proxy, is_redis) = (cluster.bed, Proxy::default(), number.is_multiple_of(2));
        let name = format!("{}-{number}", if is_redis { Redis::NAME } else { RabbitMq::NAME });
        let server = if is_redis {
            Server::Redis(Box::new(Redis::open(bed, &name).await?.behind(bed, &proxy).await?))
        } else {
            let rabbit = RabbitMq::open(bed, &name).await?.behind(bed, &proxy).await?;
            let channel = rabbit.connection.create_channel().await?;
            Server::RabbitMq(Box::new(rabbit), channel)
        };
        let scenario = Scenario::create(cluster, &name).await?;
        let tenant = Self { scenario, proxy, broken_since: Cell::default(), server, logins: Cell::default() };
        tenant.grant_login(0).await?;
        let budget = json!({
            "apiVersion": "workerpool.dev/v1alpha1",
            "kind": "ConcurrencyBudget",
            "metadata": {"name": BUDGET},
            "spec": {"maxConcurrency": 10_000},
        });
        tenant.apply(&budget).await?;
        Ok(tenant)
    }

    pub fn name(&self) -> &str {
        &self.scenario.namespace
    }

    pub fn is_broken(&self) -> bool {
        self.broken_since.get().is_some()
    }

    /// Outlasts an API server that is away.
    pub async fn apply(&self, object: &Value) -> Result<()> {
        wait_until("an object to be applied", async || self.scenario.apply(object).await).await.map(drop)
    }

    /// Puts a new login in the Secret, and revokes the old one, which cuts its connections.
    pub async fn rotate_login(&self) -> Result<()> {
        let old = self.logins.replace(self.logins.get() + 1);
        self.grant_login(old + 1).await?;
        match &self.server {
            Server::RabbitMq(rabbit, _) => rabbit.server.delete(&["users", &self.user(old)]).await,
            Server::Redis(redis) => redis.run_command(&["ACL", "DELUSER", &self.user(old)]).await,
        }
    }

    fn user(&self, login: u32) -> String {
        format!("{}-{login}", self.name())
    }

    async fn grant_login(&self, login: u32) -> Result<()> {
        let (user, password) = (self.user(login), format!("{PASSWORD_MARK}{:016x}", rand::random::<u64>()));
        let keys = match &self.server {
            Server::RabbitMq(rabbit, _) => {
                let (server, vhost) = (rabbit.server, &rabbit.vhost);
                server.put(&["users", &user], json!({"password": password, "tags": "monitoring,policymaker"})).await?;
                let rights = json!({"configure": ".*", "write": ".*", "read": ".*"});
                server.put(&["permissions", vhost, &user], rights).await?;
                json!({"AMQP_URL": format!("amqp://{user}:{password}@{}/{vhost}", rabbit.amqp)})
            }
            Server::Redis(redis) => {
                // It may do anything, so that it is not the server that keeps the messages safe.
                redis.run_command(&["ACL", "SETUSER", &user, "on", &format!(">{password}"), "~*", "+@all"]).await?;
                json!({"REDIS_URL": format!("redis://{user}:{password}@{}/0", redis.address)})
            }
        };
        self.apply(&secret(SECRET, keys)).await
    }

    pub fn source(&self, queue: &str) -> Value {
        match &self.server {
            Server::RabbitMq(rabbit, _) => rabbit.source(&[queue]),
            Server::Redis(redis) => redis.source(&[queue]),
        }
    }

    pub async fn declare(&self, queue: &str, quorum: bool) -> Result<()> {
        let Server::RabbitMq(rabbit, _) = &self.server else { return Ok(()) };
        rabbit.declare_with(queue, json!({"x-queue-type": if quorum { "quorum" } else { "classic" }})).await
    }

    /// Removes an empty queue, and what the operator made for it.
    pub async fn remove(&self, queue: &str) -> Result<()> {
        let Server::RabbitMq(rabbit, _) = &self.server else { return Ok(()) };
        let (server, vhost, dead_letters) = (rabbit.server, &rabbit.vhost, format!("{queue}-dlq"));
        server.delete(&["queues", vhost, queue]).await?;
        // A pool that lived through nothing but an outage has made none of these.
        let _ = server.delete(&["queues", vhost, &dead_letters]).await;
        for queue in [queue, &dead_letters] {
            let _ = server.delete(&["policies", vhost, &format!("workerpool-{queue}")]).await;
        }
        Ok(())
    }

    pub async fn send(&self, queue: &str, jobs: &[Job]) -> Result<()> {
        match &self.server {
            Server::RabbitMq(rabbit, _) => rabbit.send(queue, jobs).await,
            Server::Redis(redis) => redis.send(queue, jobs).await,
        }
    }

    /// Puts every waiting job in flight, oldest first.
    pub async fn take_all(&self, queue: &str) -> Result<Vec<Taken>> {
        let mut taken = Vec::new();
        loop {
            let next = match &self.server {
                Server::RabbitMq(_, channel) => {
                    let message = channel.basic_get(queue.into(), BasicGetOptions::default()).await?;
                    message.map(|message| (message.data.clone(), message.redelivered, message.delivery_tag))
                }
                Server::Redis(redis) => {
                    let words = ["LMOVE", queue, &format!("{queue}{PROCESSING}"), "RIGHT", "LEFT"];
                    redis.call::<Option<Vec<u8>>>(&words).await?.map(|body| (body, false, 0))
                }
            };
            let Some((body, redelivered, delivery_tag)) = next else { return Ok(taken) };
            taken.push(Taken { job: serde_json::from_slice(&body)?, redelivered, delivery_tag });
        }
    }

    pub async fn acknowledge(&self, queue: &str, jobs: &[Taken]) -> Result<()> {
        match &self.server {
            Server::RabbitMq(_, channel) => {
                for job in jobs {
                    channel.basic_ack(job.delivery_tag, BasicAckOptions::default()).await?;
                }
                Ok(())
            }
            Server::Redis(redis) => redis.run_command(&["DEL", &format!("{queue}{PROCESSING}")]).await,
        }
    }
}
