//! Prometheus. As a broker, it shows RabbitMQ's queues through RabbitMQ's own exporter.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, watch};

use super::{Broker, RabbitMq};
use crate::bed::{Bed, Process};
use crate::job::Job;
use crate::web::Web;

pub struct Server {
    pub address: SocketAddr,
    http: reqwest::Client,
    pub process: Process,
}

impl Server {
    /// Starts a Prometheus of the caller's own, in `dir`. `config` is its prometheus.yml, and `web`
    /// its web configuration, which can make it demand TLS and a password.
    pub async fn start(bed: &Bed, dir: &Path, config: Value, web: Value) -> Result<Self> {
        let address = bed.free_address()?;
        let dir = dir.join(format!("prometheus-{}", address.port()));
        fs::create_dir_all(&dir)?;
        fs::write(dir.join("prometheus.yml"), config.to_string())?;
        fs::write(dir.join("web.yml"), web.to_string())?;
        let mut command = bed.command("prometheus");
        command.current_dir(&dir).arg("--web.config.file=web.yml").arg(format!("--web.listen-address={address}"));
        // Samples may be up to half of this old, so a test can hand over a history.
        command.arg("--storage.tsdb.min-block-duration=7d");
        let log = dir.join("prometheus.log");
        let mut process = Process::spawn(&mut command, &log)?;
        // Its readiness endpoint is behind whatever `web` demands.
        let ready = async || {
            ensure!(fs::read_to_string(&log)?.contains("Server is ready"));
            Ok(TcpStream::connect(address).await?)
        };
        process.until_ready("Prometheus", ready).await?;
        Ok(Self { address, http: bed.http.clone(), process })
    }

    /// Has it read its configuration and rule files again.
    pub fn reload(&self) -> Result<()> {
        self.process.signal(nix::sys::signal::Signal::SIGHUP)
    }

    /// Starts one that scrapes `target`, and evaluates the `*.rules` of `dir`, every second. `job` is added to the
    /// scrape's configuration.
    pub async fn scraping(bed: &Bed, dir: &Path, target: SocketAddr, mut job: Value) -> Result<Self> {
        job["job_name"] = "target".into();
        job["static_configs"] = json!([{"targets": [target]}]);
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [dir.join("*.rules")],
            "scrape_configs": [job],
        });
        Self::start(bed, dir, config, json!({})).await
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The series that an instant query gives, as the API writes them.
    pub async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let request = self.http.get(format!("{}/api/v1/query", self.url())).query(&[("query", query)]);
        let mut reply: Value = request.send().await?.json().await?;
        ensure!(reply["status"] == "success", "{query}: {}", reply["error"]);
        Ok(serde_json::from_value(reply["data"]["result"].take())?)
    }
}

/// A Prometheus that scrapes whatever a test writes.
pub struct Scripted {
    pub server: Server,
    page: Arc<watch::Sender<String>>,
    _exporter: Web,
}

impl Scripted {
    pub async fn start(bed: &Bed, dir: &Path) -> Result<Self> {
        let page = Arc::new(watch::Sender::new(String::new()));
        let served = page.clone();
        let exporter = Web::serve(bed, move |_, _| std::future::ready(served.borrow().clone())).await?;
        Ok(Self { server: Server::scraping(bed, dir, exporter.address, json!({})).await?, page, _exporter: exporter })
    }

    /// Replaces what is exported, in Prometheus's text format.
    pub fn export(&self, metrics: &str) {
        self.page.send_replace(format!("{metrics}\n"));
    }
}

pub struct Prometheus {
    /// Where the messages are, and what workers are given.
    pub rabbitmq: RabbitMq,
    /// Where pools are sent: the server, or a proxy in front of it.
    pub address: SocketAddr,
}

impl Broker for Prometheus {
    const NAME: &str = "prometheus";

    async fn open(bed: &'static Bed, share: &str) -> Result<Self> {
        static SERVER: OnceCell<Server> = OnceCell::const_new();
        let rabbitmq = RabbitMq::open(bed, share).await?;
        let job = json!({"metrics_path": "/metrics/detailed", "params": {"family": ["queue_coarse_metrics"]}});
        let server = SERVER.get_or_try_init(|| Server::scraping(bed, &bed.dir, rabbitmq.server.exporter, job)).await?;
        Ok(Self { rabbitmq, address: server.address })
    }

    async fn declare(&self, queue: &str) -> Result<()> {
        self.rabbitmq.declare(queue).await
    }

    async fn send(&self, queue: &str, jobs: &[Job]) -> Result<()> {
        self.rabbitmq.send(queue, jobs).await
    }

    async fn depth(&self, queue: &str) -> Result<u64> {
        self.rabbitmq.depth(queue).await
    }

    fn credentials(&self) -> Value {
        self.rabbitmq.credentials()
    }

    fn source(&self, queues: &[&str]) -> Value {
        let vhost = &self.rabbitmq.vhost;
        // With `+`, one missing queue leaves no series; a single `sum` would pass over it.
        let total = |state: &str| {
            let count =
                |queue| format!("sum(rabbitmq_detailed_queue_messages_{state}{{vhost={vhost:?},queue={queue:?}}})");
            queues.iter().map(count).collect::<Vec<_>>().join(" + ")
        };
        json!({"prometheus": {
            "url": format!("http://{}", self.address),
            // RabbitMQ refreshes its metrics only this often.
            "scrapeInterval": "5s",
            "depth": total("ready"),
            "inFlight": total("unacked"),
        }})
    }
}
