//! How each broker is broken.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::types::QueueAttributeName::{ApproximateNumberOfMessagesNotVisible, VisibilityTimeout};
use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header::AUTHORIZATION};
use axum::response::IntoResponse;
use nix::sys::signal::{Signal, killpg};
use serde_json::{Value, json};
use tokio::sync::watch;
use workerpool_e2e::bed::Process;
use workerpool_e2e::proxy::Proxy;
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{self, NAME, With, from_secret};
use workerpool_e2e::servers::{Broker, Kafka, RabbitMq, SECRET, Sqs, kafka, rabbitmq, sqs};
use workerpool_e2e::wait::{seconds, wait_until};
use workerpool_e2e::web::{self, Web};
use workerpool_e2e::{Bed, Scenario};

use super::rig::QUEUE;

const ROTATED: &str = "rotated";

pub trait Subject: Broker + 'static {
    /// Declares the queue so that two jobs in a row can go to two pods, and a lost one returns soon.
    async fn declare_for_two(&self) -> Result<()> {
        self.declare(QUEUE).await
    }

    /// The messages that wait, or that a worker has not acknowledged.
    async fn unsettled(&self) -> Result<u64>;

    /// Lets the operator create the dead-letter queue, but not route to it. `None` where that is no second step.
    async fn stall_dead_letter_routing(&mut self, s: &Scenario) -> Result<Option<Front>>;

    /// Pools and workers reach it through `proxy`.
    async fn on_own_server(s: &Scenario, proxy: &Proxy) -> Result<Self>;

    async fn stop_server(&self) -> Result<()>;

    async fn start_server(&mut self) -> Result<Process>;

    /// Makes the running pool depend on a login, if it does not already.
    async fn demand_login(&mut self, _: &Scenario) -> Result<Option<Front>> {
        Ok(None)
    }

    /// Ends the old login and its connections, and returns the Secret's keys for a new one.
    async fn rotate_login(&mut self, front: &Option<Front>, server: &mut Option<Process>) -> Result<Value>;
}

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Open,
    Stalls,
    HasStalled,
    Refuses,
}

/// An HTTP proxy with a gate for the requests that a rule picks.
pub struct Front {
    gate: watch::Sender<Gate>,
    web: Web,
}

impl Front {
    async fn start(bed: &'static Bed, server: SocketAddr, gate: Gate, picks: fn(&Parts, &str) -> bool) -> Result<Self> {
        let gate = watch::Sender::new(gate);
        let shared = gate.clone();
        let answer = move |request: Parts, body: Bytes| {
            let gate = shared.clone();
            let state = if picks(&request, &String::from_utf8_lossy(&body)) { *gate.borrow() } else { Gate::Open };
            async move {
                match state {
                    Gate::Open => web::forward(bed, server, request, body).await,
                    Gate::Refuses => (StatusCode::FORBIDDEN, r#"{"__type": "InvalidClientTokenId"}"#).into_response(),
                    Gate::Stalls | Gate::HasStalled => {
                        gate.send_replace(Gate::HasStalled);
                        std::future::pending().await
                    }
                }
            }
        };
        Ok(Self { gate, web: Web::serve(bed, answer).await? })
    }

    pub async fn has_stopped_a_request(&self) -> Result<()> {
        wait_until("a request to stall", async || {
            ensure!(*self.gate.borrow() == Gate::HasStalled);
            Ok(())
        })
        .await
    }

    pub fn open(&self) {
        self.gate.send_replace(Gate::Open);
    }
}

fn kill(server: &Process) -> Result<()> {
    Ok(killpg(server.id().context("the server has ended")?, Signal::SIGKILL)?)
}

fn own_name(s: &Scenario) -> String {
    format!("broker-{}", s.namespace)
}

impl Subject for RabbitMq {
    async fn unsettled(&self) -> Result<u64> {
        Ok(self.depth(QUEUE).await? + self.describe(QUEUE).await?["messages"].as_u64().context("no count yet")?)
    }

    async fn stall_dead_letter_routing(&mut self, s: &Scenario) -> Result<Option<Front>> {
        let writes_a_policy =
            |request: &Parts, _: &str| request.method == Method::PUT && request.uri.path().contains("/policies/");
        let front = Front::start(s.bed, self.management, Gate::Stalls, writes_a_policy).await?;
        self.management = front.web.address;
        Ok(Some(front))
    }

    async fn on_own_server(s: &Scenario, proxy: &Proxy) -> Result<Self> {
        let server = Box::leak(Box::new(rabbitmq::Server::start(s.bed, &own_name(s)).await?));
        Self::on(server, &s.namespace).await?.behind(s.bed, proxy).await
    }

    async fn stop_server(&self) -> Result<()> {
        kill(self.server.processes.last().context("no process")?)
    }

    async fn start_server(&mut self) -> Result<Process> {
        let mut process = self.server.launcher.spawn()?;
        let mut anew = process.until_ready("RabbitMQ", async || Self::on(self.server, &self.vhost).await).await?;
        (anew.amqp, anew.management) = (self.amqp, self.management);
        *self = anew;
        Ok(process)
    }

    async fn rotate_login(&mut self, _: &Option<Front>, _: &mut Option<Process>) -> Result<Value> {
        self.revoke_login().await?;
        self.user = ROTATED.into();
        self.grant_login().await?;
        Ok(self.credentials())
    }
}

impl Subject for Sqs {
    async fn declare_for_two(&self) -> Result<()> {
        self.declare(QUEUE).await?;
        // The operator raises it to what the pool needs.
        self.set_attribute(QUEUE, VisibilityTimeout, "1").await
    }

    async fn unsettled(&self) -> Result<u64> {
        let held = self.attribute(QUEUE, ApproximateNumberOfMessagesNotVisible).await?.context("no count")?;
        Ok(held.parse::<u64>()? + self.depth(QUEUE).await?)
    }

    async fn stall_dead_letter_routing(&mut self, s: &Scenario) -> Result<Option<Front>> {
        let sets_the_policy = |_: &Parts, body: &str| body.contains("deadLetterTargetArn");
        let front = Front::start(s.bed, self.address, Gate::Stalls, sets_the_policy).await?;
        self.address = front.web.address;
        Ok(Some(front))
    }

    async fn on_own_server(s: &Scenario, proxy: &Proxy) -> Result<Self> {
        let server = Box::leak(Box::new(sqs::Server::start(s.bed, &own_name(s)).await?));
        Self::on(server, &s.namespace).behind(s.bed, proxy).await
    }

    /// The emulator keeps its queues only through an orderly stop.
    async fn stop_server(&self) -> Result<()> {
        self.server.process.signal(Signal::SIGTERM)?;
        wait_until("the emulator to save its queues", async || Ok(self.server.saved.metadata()?)).await?;
        kill(&self.server.process)
    }

    async fn start_server(&mut self) -> Result<Process> {
        let mut process = self.server.launcher.spawn()?;
        process.until_ready("the SQS emulator", async || self.depth(QUEUE).await).await?;
        Ok(process)
    }

    /// The emulator takes any key, so a front refuses the old one. The workers that run now go round it.
    async fn demand_login(&mut self, s: &Scenario) -> Result<Option<Front>> {
        let has_the_old_key = |request: &Parts, _: &str| {
            !request.headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains(ROTATED))
        };
        let front = Front::start(s.bed, self.address, Gate::Open, has_the_old_key).await?;
        s.patch(POOL, NAME, json!({"spec": {"source": {"sqs": {"endpoint": front.web.url()}}}})).await?;
        Ok(Some(front))
    }

    async fn rotate_login(&mut self, front: &Option<Front>, _: &mut Option<Process>) -> Result<Value> {
        front.as_ref().context("no front")?.gate.send_replace(Gate::Refuses);
        Ok(self.credentials().with(json!({"AWS_ACCESS_KEY_ID": ROTATED})))
    }
}

impl Subject for Kafka {
    async fn declare_for_two(&self) -> Result<()> {
        self.declare_with(QUEUE, 2, &[]).await
    }

    async fn unsettled(&self) -> Result<u64> {
        self.depth(QUEUE).await
    }

    async fn stall_dead_letter_routing(&mut self, _: &Scenario) -> Result<Option<Front>> {
        Ok(None)
    }

    async fn on_own_server(s: &Scenario, proxy: &Proxy) -> Result<Self> {
        // A node that was killed cannot register again until its old session has run out.
        let server = kafka::Server::start(s.bed, &own_name(s), "broker.session.timeout.ms=9000").await?;
        let mut kafka = Self::on(Box::leak(Box::new(server)), &s.namespace)?;
        kafka.address = kafka.server.behind(proxy).await?;
        Ok(kafka)
    }

    async fn stop_server(&self) -> Result<()> {
        kill(&self.server.process)
    }

    async fn start_server(&mut self) -> Result<Process> {
        let mut process = self.server.launcher.spawn()?;
        process.until_ready("Kafka", async || self.depth(QUEUE).await).await?;
        Ok(process)
    }

    /// Only the operator logs in: the reference worker has no SASL.
    async fn demand_login(&mut self, s: &Scenario) -> Result<Option<Front>> {
        s.apply(&manifests::secret(SECRET, self.credentials().with(json!({"PASSWORD": kafka::PASSWORD})))).await?;
        let password = from_secret(SECRET, "PASSWORD");
        let sasl = json!({"mechanism": "SCRAM-SHA-256", "username": kafka::USER, "passwordFrom": password});
        let source = json!({"kafka": {"bootstrapServers": [self.server.sasl], "sasl": sasl}});
        s.patch(POOL, NAME, json!({"spec": {"source": source}})).await.map(|()| None)
    }

    /// Kafka checks a password only when a client connects, so the server restarts too.
    async fn rotate_login(&mut self, _: &Option<Front>, server: &mut Option<Process>) -> Result<Value> {
        self.server.change_password(ROTATED).await?;
        server.as_mut().context("no server")?.stop(seconds(30)).await?;
        *server = Some(self.start_server().await?);
        Ok(self.credentials().with(json!({"PASSWORD": ROTATED})))
    }
}
