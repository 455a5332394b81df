//! Calls to the management API, within one virtual host.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use url::Url;

use super::{
    endpoint::{Endpoint, Node},
    version::Version,
};
use crate::broker::{
    Error, ErrorKind, Result,
    support::{address::Login, http},
};

/// For each policy that is written, RabbitMQ matches every queue of the virtual host against every policy.
const WRITE_DEADLINE: Duration = Duration::from_secs(20);

const VERSION_CACHE_TTL: Duration = Duration::from_secs(30);
/// The url crate leaves `[`, `]` and `|` in a path as they are, and RabbitMQ's HTTP server refuses them.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct Management {
    pub vhost: String,
    name: String,
    /// The API's root on each node.
    nodes: Arc<[(Url, Login)]>,
    /// The node that answered last.
    node_index: Arc<AtomicUsize>,
    version: Arc<Mutex<Option<(Version, Instant)>>>,
    client: Client,
}

pub fn missing_queue(queue: &str, vhost: &str) -> Error {
    ErrorKind::QueueNotFound.because(format!(
        "queue {queue:?} does not exist in virtual host {vhost:?}; declare it, or correct source.rabbitmq.queues"
    ))
}

impl Management {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let build_root = |Node { management, login, .. }: &Node| {
            let mut root = management.url.clone();
            let prefix = root.path().trim_end_matches('/').trim_end_matches("/api").to_owned();
            root.set_path(&format!("{prefix}/api"));
            (root, management.login.as_ref().unwrap_or(login).clone())
        };
        let mut nodes: Vec<_> = endpoint.nodes.iter().map(build_root).collect();
        nodes.dedup();
        let authorities: Vec<_> = nodes.iter().map(|(root, _)| root.authority()).collect();
        Ok(Self {
            vhost: endpoint.vhost.clone(),
            name: format!("RabbitMQ's management API at {}", authorities.join(", ")),
            nodes: nodes.into(),
            node_index: Arc::default(),
            version: Arc::default(),
            client: http::client(&endpoint.tls)?,
        })
    }

    pub async fn read_version(&self) -> Result<Version> {
        if let Some((version, _)) = self.version.lock().filter(|(_, read_at)| read_at.elapsed() < VERSION_CACHE_TTL) {
            return Ok(version);
        }
        let query = [("disable_stats", "true"), ("columns", "rabbitmq_version")];
        let response = self.send(Method::GET, &["overview"], |request| request.query(&query)).await?;
        let overview: Value =
            http::json(self.check(response, "read overview", "the monitoring tag")?, &self.name).await?;
        let version = overview["rabbitmq_version"].as_str().and_then(Version::parse).ok_or_else(|| {
            ErrorKind::BadReply.because(format!(
                "{} gives no rabbitmq_version, so nothing is written; check source.rabbitmq.managementURL",
                self.name
            ))
        })?;
        *self.version.lock() = Some((version, Instant::now()));
        Ok(version)
    }

    /// Gets `/api/{kind}/{vhost}/{path...}`. `None` if there is no such thing.
    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: &str,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Option<T>> {
        let response =
            self.send(Method::GET, &[&[kind, &self.vhost], path].concat(), |request| request.query(query)).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let response = self.check(response, &format!("read {kind}"), "the monitoring tag")?;
        http::json(response, &self.name).await.map(Some)
    }

    /// For what exists in every virtual host.
    pub async fn list<T: DeserializeOwned>(&self, kind: &str, query: &[(&str, &str)]) -> Result<T> {
        self.get(kind, &[], query).await?.ok_or_else(|| {
            ErrorKind::BadReply.because(format!(
                "{} knows no virtual host {:?}; check source.rabbitmq.managementURL",
                self.name, self.vhost
            ))
        })
    }

    /// `needs` is the right that it takes, for the error.
    pub async fn write(
        &self,
        method: Method,
        kind: &str,
        path: &[&str],
        body: &(impl Serialize + Sync),
        needs: &str,
    ) -> Result<()> {
        let fill = |request: RequestBuilder| request.json(body).timeout(WRITE_DEADLINE);
        let response = self.send(method, &[&[kind, &self.vhost], path].concat(), fill).await?;
        self.check(response, &format!("write {:?} to {kind}", path.join("/")), needs).map(drop)
    }

    pub async fn declare(&self, queue: &str, arguments: Value) -> Result<()> {
        let definition = json!({"durable": true, "arguments": arguments});
        self.write(Method::PUT, "queues", &[queue], &definition, "configure permission on it").await
    }

    /// Tries each node once. Every call is idempotent, so one that got no answer may be repeated.
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let path: String = path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).collect();
        let (first_index, mut failure_count) = (self.node_index.load(Relaxed), 0);
        loop {
            let index = (first_index + failure_count) % self.nodes.len();
            self.node_index.store(index, Relaxed);
            let (root, login) = &self.nodes[index];
            let mut url = root.clone();
            url.set_path(&format!("{}{path}", root.path()));
            let request = self.client.request(method.clone(), url).basic_auth(&login.user, Some(&login.password));
            failure_count += 1;
            match http::send(fill(request), &self.name).await {
                Err(_) if failure_count < self.nodes.len() => {}
                result => return result,
            }
        }
    }

    fn check(&self, response: Response, action: &str, needs: &str) -> Result<Response> {
        let name = &self.name;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(ErrorKind::AccessDenied
                .because(format!("{name} refused to {action}; check the password, and that the user has {needs}"))),
            status => Err(ErrorKind::BadReply
                .because(format!("{name} answered {status} when asked to {action}; see RabbitMQ's log"))),
        }
    }
}
