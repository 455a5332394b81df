//! An emulator of SQS (ministack). A share is a prefix of queue names.
//!
//! Its counts are exact and instant, unlike those of SQS itself.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_sqs::types::{QueueAttributeName, SendMessageBatchRequestEntry};
use axum::body::Bytes;
use axum::http::{StatusCode, request::Parts};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Broker, Launcher, SECRET};
use crate::bed::{Bed, Process};
use crate::job::Job;
use crate::proxy::Proxy;
use crate::web::{self, Web};

pub const REGION: &str = "us-east-1";
const ACCOUNT: &str = "000000000000";
/// The emulator takes any key.
const KEY: &str = "test";

pub struct Server {
    pub address: SocketAddr,
    pub client: Client,
    pub process: Process,
    pub launcher: Launcher,
    /// Where it saves its queues on SIGTERM, and finds them at its next start.
    pub saved: PathBuf,
}

impl Server {
    pub async fn shared(bed: &Bed) -> Result<&'static Self> {
        static SERVER: OnceCell<Server> = OnceCell::const_new();
        SERVER.get_or_try_init(|| Self::start(bed, "sqs")).await
    }

    pub async fn start(bed: &Bed, name: &str) -> Result<Self> {
        let dir = bed.subdir(name)?;
        let address = bed.free_address()?;
        let mut command = bed.command("ministack");
        command
            .env("BIND_HOST", address.ip().to_string())
            .env("MINISTACK_HOST", address.ip().to_string())
            .env("GATEWAY_PORT", address.port().to_string())
            .env("PERSIST_STATE", "1")
            .env("STATE_DIR", &dir)
            // Otherwise it opens more ports, and removes Docker containers that it takes for its own.
            .envs([("IOT_MTLS_ENABLED", "0"), ("SFTP_ENABLED", "0")])
            .env("DOCKER_HOST", format!("unix://{}/no-docker", dir.display()));
        let launcher = Launcher::new(command, dir.join("ministack.log"));
        let mut process = launcher.spawn()?;
        let config = aws_sdk_sqs::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(REGION))
            .credentials_provider(Credentials::new(KEY, KEY, None, None, "testbed"))
            .endpoint_url(format!("http://{address}"));
        let client = Client::from_conf(config.build());
        let ready = async || Ok(client.list_queues().send().await?);
        process.until_ready("the SQS emulator", ready).await?;
        Ok(Self { address, client, process, launcher, saved: dir.join("sqs.json") })
    }
}

/// What a relay does with one request.
pub enum RelayAction {
    Forward,
    /// The emulator gets the request at once, and the client its reply after this delay.
    DelayReply(Duration),
    Reply(Value),
    /// An HTTP status and an AWS error code.
    Fail(u16, &'static str),
}

pub struct Sqs {
    /// Goes straight to the emulator.
    pub client: &'static Client,
    /// Where pools and workers are sent: the emulator, or a proxy in front of it.
    pub address: SocketAddr,
    pub server: &'static Server,
    prefix: String,
}

impl Broker for Sqs {
    const NAME: &str = "sqs";

    async fn open(bed: &'static Bed, share: &str) -> Result<Self> {
        Ok(Self::on(Server::shared(bed).await?, share))
    }

    async fn declare(&self, queue: &str) -> Result<()> {
        self.client.create_queue().queue_name(self.name_of(queue)).send().await?;
        Ok(())
    }

    async fn send(&self, queue: &str, jobs: &[Job]) -> Result<()> {
        self.send_delayed(queue, jobs, 0).await
    }

    async fn depth(&self, queue: &str) -> Result<u64> {
        let count = self.attribute(queue, QueueAttributeName::ApproximateNumberOfMessages).await?;
        Ok(count.context("no count")?.parse()?)
    }

    fn credentials(&self) -> Value {
        json!({
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint(),
            "AWS_EC2_METADATA_DISABLED": "true",
        })
    }

    fn source(&self, queues: &[&str]) -> Value {
        json!({"sqs": {
            "queues": queues.iter().map(|queue| self.address_of(queue)).collect::<Vec<_>>(),
            "region": REGION,
            "endpoint": self.endpoint(),
            "credentialsSecretRef": {"name": SECRET},
        }})
    }

    fn address_of(&self, queue: &str) -> String {
        format!("http://{}/{ACCOUNT}/{}", self.server.address, self.name_of(queue))
    }
}

impl Sqs {
    pub fn on(server: &'static Server, share: &str) -> Self {
        Self { client: &server.client, address: server.address, server, prefix: format!("{share}-") }
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Sends pools and workers through `proxy`. The test's own calls still go straight there.
    pub async fn behind(mut self, bed: &Bed, proxy: &Proxy) -> Result<Self> {
        self.address = proxy.front(bed, self.server.address).await?;
        Ok(self)
    }

    /// Sends pools and workers through a relay. `choose_action` gets each request's action, such as `CreateQueue`,
    /// and its body.
    pub async fn start_relay(
        &mut self,
        bed: &'static Bed,
        choose_action: impl Fn(&str, &str) -> RelayAction + Clone + Send + Sync + 'static,
    ) -> Result<Web> {
        let emulator = self.server.address;
        let relay = Web::serve(bed, move |request: Parts, body: Bytes| {
            let text = String::from_utf8_lossy(&body);
            // SQS speaks JSON, and SNS the query protocol.
            let json_action = request.headers.get("x-amz-target").and_then(|target| target.to_str().ok());
            let query_action = || text.split('&').find_map(|pair| pair.strip_prefix("Action="));
            let name = json_action.or_else(query_action).unwrap_or_default().trim_start_matches("AmazonSQS.");
            let (action, is_json) = (choose_action(name, &text), json_action.is_some());
            async move {
                let delay = match action {
                    RelayAction::Forward => Duration::ZERO,
                    RelayAction::DelayReply(delay) => delay,
                    RelayAction::Reply(reply) => return reply.to_string().into_response(),
                    RelayAction::Fail(status, code) => {
                        let body = match is_json {
                            true => json!({"__type": code}).to_string(),
                            false => format!("<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"),
                        };
                        return (StatusCode::from_u16(status).unwrap_or_default(), body).into_response();
                    }
                };
                let reply = web::forward(bed, emulator, request, body).await;
                tokio::time::sleep(delay).await;
                reply
            }
        })
        .await?;
        self.address = relay.address;
        Ok(relay)
    }

    /// It goes straight to the emulator.
    pub fn create_sns_client(&self, region: &'static str) -> aws_sdk_sns::Client {
        let config = aws_sdk_sns::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(region))
            .credentials_provider(Credentials::new(KEY, KEY, None, None, "testbed"))
            .endpoint_url(format!("http://{}", self.server.address));
        aws_sdk_sns::Client::from_conf(config.build())
    }

    /// The queue's name as SQS knows it.
    pub fn name_of(&self, queue: &str) -> String {
        format!("{}{queue}", self.prefix)
    }

    pub async fn send_delayed(&self, queue: &str, jobs: &[Job], seconds: i32) -> Result<()> {
        send(self.client, &self.address_of(queue), jobs, seconds).await
    }

    pub async fn attribute(&self, queue: &str, name: QueueAttributeName) -> Result<Option<String>> {
        let request = self.client.get_queue_attributes().queue_url(self.address_of(queue));
        let reply = request.attribute_names(name.clone()).send().await?;
        Ok(reply.attributes.and_then(|mut attributes| attributes.remove(&name)))
    }

    pub async fn set_attribute(&self, queue: &str, name: QueueAttributeName, value: &str) -> Result<()> {
        let request = self.client.set_queue_attributes().queue_url(self.address_of(queue));
        request.attributes(name, value).send().await?;
        Ok(())
    }
}

pub async fn send(client: &Client, url: &str, jobs: &[Job], delay_seconds: i32) -> Result<()> {
    for batch in jobs.chunks(10) {
        let mut request = client.send_message_batch().queue_url(url);
        for (index, job) in batch.iter().enumerate() {
            let entry = SendMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .message_body(serde_json::to_string(job)?)
                .delay_seconds(delay_seconds);
            request = request.entries(entry.build()?);
        }
        let failed = request.send().await?.failed;
        ensure!(failed.is_empty(), "{url} refused messages: {failed:?}");
    }
    Ok(())
}
