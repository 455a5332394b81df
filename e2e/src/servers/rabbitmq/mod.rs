//! RabbitMQ. A share is a virtual host and a user.

mod server;

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use lapin::options::{BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
pub use server::{DEFAULT_VERSION, OLDER_VERSIONS, Server, VERSION};

use super::{Broker, SECRET};
use crate::bed::Bed;
use crate::job::Job;
use crate::proxy::Proxy;
use crate::wait::wait_until;

pub struct RabbitMq {
    pub server: &'static Server,
    pub vhost: String,
    pub user: String,
    /// Where pools and workers are sent: the server, or a proxy in front of it.
    pub amqp: SocketAddr,
    pub management: SocketAddr,
    /// The administrator's, straight to the server.
    pub connection: Connection,
    publisher: Channel,
}

impl Broker for RabbitMq {
    const NAME: &str = "rabbitmq";

    async fn open(bed: &'static Bed, share: &str) -> Result<Self> {
        Self::on(Server::shared(bed).await?, share).await
    }

    /// Declares a quorum queue, the only kind that counts deliveries.
    async fn declare(&self, queue: &str) -> Result<()> {
        self.declare_with(queue, json!({"x-queue-type": "quorum"})).await
    }

    async fn send(&self, queue: &str, jobs: &[Job]) -> Result<()> {
        publish(&self.publisher, queue, jobs).await
    }

    async fn depth(&self, queue: &str) -> Result<u64> {
        // A missing queue closes the channel that asks.
        let channel = self.connection.create_channel().await?;
        let passive = QueueDeclareOptions::default().passive();
        let queue = channel.queue_declare(queue.into(), passive, FieldTable::default()).await?;
        channel.close(200, "".into()).await?;
        Ok(queue.message_count().into())
    }

    fn credentials(&self) -> Value {
        json!({"AMQP_URL": self.url()})
    }

    fn source(&self, queues: &[&str]) -> Value {
        json!({"rabbitmq": {
            "urlFrom": {"secretKeyRef": {"name": SECRET, "key": "AMQP_URL"}},
            "managementURL": self.management_url(),
            "queues": queues,
        }})
    }
}

impl RabbitMq {
    pub async fn on(server: &'static Server, share: &str) -> Result<Self> {
        server.put(&["vhosts", share], json!({})).await?;
        // In a cluster, the other nodes start it a moment later.
        let connection = wait_until("the virtual host to start", async || server.connect(share).await).await?;
        let broker = Self {
            server,
            vhost: share.to_owned(),
            user: format!("user-{}", share.replace('/', "-")),
            amqp: server.amqp,
            management: server.management,
            publisher: confirming_channel(&connection).await?,
            connection,
        };
        broker.grant_login().await?;
        Ok(broker)
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.url_without_vhost(), encode(&self.vhost))
    }

    pub fn url_without_vhost(&self) -> String {
        format!("amqp://{}:{}@{}", self.user, self.server.password, self.amqp)
    }

    pub fn management_url(&self) -> String {
        format!("http://{}", self.management)
    }

    /// Sends pools and workers through `proxy`. The test's own calls still go straight there.
    pub async fn behind(mut self, bed: &Bed, proxy: &Proxy) -> Result<Self> {
        self.amqp = proxy.front(bed, self.server.amqp).await?;
        self.management = proxy.front(bed, self.server.management).await?;
        Ok(self)
    }

    pub async fn declare_with(&self, queue: &str, arguments: Value) -> Result<()> {
        let definition = json!({"durable": true, "arguments": arguments});
        self.server.put(&["queues", &self.vhost, queue], definition).await
    }

    pub async fn set_policy(&self, name: &str, pattern: &str, priority: i32, definition: Value) -> Result<()> {
        let policy = json!({"pattern": pattern, "apply-to": "queues", "priority": priority, "definition": definition});
        self.server.put(&["policies", &self.vhost, name], policy).await
    }

    /// The queue as the management API shows it, some seconds late.
    pub async fn describe(&self, queue: &str) -> Result<Value> {
        self.server.get(&["queues", &self.vhost, queue]).await
    }

    /// Removes `count` messages from the head of the queue, as a worker would.
    pub async fn take(&self, queue: &str, count: usize) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for _ in 0..count {
            let message = self.publisher.basic_get(queue.into(), BasicGetOptions::default()).await?;
            let message = message.with_context(|| format!("{queue} is empty"))?;
            message.ack(Default::default()).await?;
            jobs.push(serde_json::from_slice(&message.data)?);
        }
        Ok(jobs)
    }

    /// Creates the user, with the least tags that the operator asks for.
    pub async fn grant_login(&self) -> Result<()> {
        let user = json!({"password": self.server.password, "tags": "monitoring,policymaker"});
        self.server.put(&["users", &self.user], user).await?;
        let rights = json!({"configure": ".*", "write": ".*", "read": ".*"});
        self.server.put(&["permissions", &self.vhost, &self.user], rights).await
    }

    /// Deletes the user, which also closes its connections.
    pub async fn revoke_login(&self) -> Result<()> {
        self.server.delete(&["users", &self.user]).await
    }
}

pub async fn confirming_channel(connection: &Connection) -> Result<Channel> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(ConfirmSelectOptions::default()).await?;
    Ok(channel)
}

/// Publishes on a [`confirming_channel`], and fails unless the queue took every job.
pub async fn publish(channel: &Channel, queue: &str, jobs: &[Job]) -> Result<()> {
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    let mut confirmations = Vec::new();
    for job in jobs {
        let body = serde_json::to_vec(job)?;
        let persistent = BasicProperties::default().with_delivery_mode(2);
        confirmations.push(channel.basic_publish("".into(), queue.into(), options, &body, persistent).await?);
    }
    for confirmation in confirmations {
        let confirmation = confirmation.await?;
        ensure!(confirmation.is_ack(), "{queue} refused a message");
        ensure!(confirmation.take_message().is_none(), "there is no queue {queue}");
    }
    Ok(())
}

fn encode(segment: &str) -> String {
    utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string()
}
