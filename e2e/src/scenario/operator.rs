//! The operator, as a local process that watches one namespace.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Scenario;
use crate::bed::Process;
use crate::proxy::Proxy;
use crate::wait::seconds;

/// Dropping it kills the operator.
#[must_use]
pub struct Operator {
    pub process: Process,
    /// Where it serves probes and metrics.
    pub address: SocketAddr,
    http: reqwest::Client,
}

impl Scenario {
    /// Applies a workload and its pool, starts an operator, and waits until the pool is Ready.
    pub async fn run_pool(&self, workload: &Value, pool: &Value) -> Result<Operator> {
        self.apply(workload).await?;
        self.apply(pool).await?;
        let operator = self.start_operator().await?;
        self.wait_for_condition("Ready", true, "SetUp", "").await?;
        Ok(operator)
    }

    /// Starts an operator with short timers, and waits until it is ready.
    pub async fn start_operator(&self) -> Result<Operator> {
        let mut command = self.operator_command();
        self.start_operator_with(command.args(["--resync-interval=2s", "--outage-grace=3s"])).await
    }

    /// The operator with its default settings and the chart's roles, for this namespace only.
    pub fn operator_command(&self) -> Command {
        let mut command = self.cluster.command("workerpool-operator");
        command.env("KUBECONFIG", self.cluster.operator_kubeconfig()).args(["--namespaces", &self.namespace]);
        command
    }

    /// A kubeconfig with which an operator reaches the API server through `proxy`.
    pub async fn kubeconfig_behind(&self, proxy: &Proxy) -> Result<PathBuf> {
        let mut config: Value = serde_json::from_str(&fs::read_to_string(self.cluster.operator_kubeconfig())?)?;
        let server = &mut config["clusters"][0]["cluster"]["server"];
        let address = server.as_str().and_then(|url| url.strip_prefix("https://")).context("no server")?.parse()?;
        *server = json!(format!("https://{}", proxy.front(self.bed, address).await?));
        let path = self.dir.join("kubeconfig");
        fs::write(&path, config.to_string())?;
        Ok(path)
    }

    pub async fn start_operator_with(&self, command: &mut Command) -> Result<Operator> {
        self.cluster.install_crds().await?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, self.bed.free_address()?.port()));
        command.arg(format!("--listen={address}"));
        let mut process = Process::spawn(command, self.operator_log())?;
        let http = self.bed.http.clone();
        let ready = async || fetch(&http, address, "/readyz").await;
        process.until_ready("the operator", ready).await?;
        Ok(Operator { process, address, http })
    }
}

impl Operator {
    /// The body of a successful reply.
    pub async fn get(&self, path: &str) -> Result<String> {
        fetch(&self.http, self.address, path).await
    }

    pub async fn leads(&self) -> Result<bool> {
        Ok(self.get("/metrics").await?.contains("\nworkerpool_leader 1"))
    }

    /// The value of the first series of this name that belongs to `pool`.
    pub async fn metric(&self, name: &str, pool: &str) -> Result<f64> {
        let (prefix, label) = (format!("{name}{{"), format!("pool=\"{pool}\""));
        let metrics = self.get("/metrics").await?;
        let series = metrics.lines().find(|line| line.starts_with(&prefix) && line.contains(&label));
        let value = series.and_then(|line| line.rsplit(' ').next());
        Ok(value.with_context(|| format!("no series {name} for {pool}"))?.parse()?)
    }

    /// Suspends the operator during `change`, so that it cannot see the change half made.
    pub async fn unseen<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        self.process.signal(Signal::SIGSTOP)?;
        // For the broker to answer a poll that is on its way.
        tokio::time::sleep(seconds(1)).await;
        let outcome = change.await;
        self.process.signal(Signal::SIGCONT)?;
        outcome
    }

    /// Stops it as Kubernetes would: SIGTERM, and SIGKILL after the default grace period.
    pub async fn stop(mut self) -> Result<ExitStatus> {
        self.process.stop(seconds(30)).await
    }
}

async fn fetch(http: &reqwest::Client, address: SocketAddr, path: &str) -> Result<String> {
    let response = http.get(format!("http://{address}{path}")).send().await?;
    Ok(response.error_for_status()?.text().await?)
}
