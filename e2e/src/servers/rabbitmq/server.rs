//! A RabbitMQ node with its management plugin, alone or in a cluster.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use lapin::{Connection, ConnectionProperties};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::encode;
use crate::bed::{Bed, Process, output};
use crate::servers::Launcher;

const ADMIN: &str = "admin";
/// The one in the main tools directory. Each other version has a directory beside that.
pub const DEFAULT_VERSION: &str = "4.2.5";
pub const OLDER_VERSIONS: [&str; 2] = ["3.13.7", "4.1.3"];

tokio::task_local! {
    /// The version that servers started by this task have, if not the default one.
    pub static VERSION: &'static str;
}

/// What the nodes of one cluster share.
struct Cluster {
    /// Left to Erlang, the port mapper would be shared with every other bed.
    mapper_port: u16,
    /// Also the Erlang cookie.
    password: String,
    settings: String,
    feature_flags: Option<&'static str>,
}

pub struct Server {
    pub amqp: SocketAddr,
    pub management: SocketAddr,
    /// The same two over TLS. They demand a client certificate from the bed's CA.
    pub amqps: SocketAddr,
    pub management_tls: SocketAddr,
    /// Where Prometheus can scrape it.
    pub exporter: SocketAddr,
    /// Every user's.
    pub password: String,
    pub version: &'static str,
    pub node_name: String,
    /// How `rabbitmqctl` finds it.
    environment: Vec<(&'static str, String)>,
    scripts: PathBuf,
    http: reqwest::Client,
    /// The node is the last.
    pub processes: Vec<Process>,
    pub launcher: Launcher,
}

impl Server {
    pub async fn shared(bed: &Bed) -> Result<&'static Self> {
        static SERVERS: [OnceCell<Server>; OLDER_VERSIONS.len() + 1] = [const { OnceCell::const_new() }; _];
        let version = VERSION.try_get().unwrap_or(DEFAULT_VERSION);
        let index = [DEFAULT_VERSION].iter().chain(&OLDER_VERSIONS).position(|shared| *shared == version);
        let start = async || Self::start(bed, &format!("rabbitmq-{version}")).await;
        SERVERS[index.context("no server of this version is shared")?].get_or_try_init(start).await
    }

    pub async fn start(bed: &Bed, name: &str) -> Result<Self> {
        Ok(Self::start_cluster(bed, name, 1, "", None).await?.remove(0))
    }

    /// `settings` are more lines of rabbitmq.conf, and `feature_flags` the only ones to enable.
    /// The first node's processes include the port mapper.
    pub async fn start_cluster(
        bed: &Bed,
        name: &str,
        node_count: usize,
        settings: &str,
        feature_flags: Option<&'static str>,
    ) -> Result<Vec<Self>> {
        let mut settings = format!("{settings}\ncluster_formation.peer_discovery_backend = classic_config\n");
        for index in (0..node_count).filter(|_| node_count > 1) {
            settings += &format!("cluster_formation.classic_config.nodes.{index} = node{index}@localhost\n");
        }
        let (mapper_port, password) = (bed.free_address()?.port(), format!("{:032x}", rand::random::<u128>()));
        let mut epmd = bed.command("epmd");
        epmd.args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()]);
        let epmd = Process::spawn(&mut epmd, bed.subdir(name)?.join("epmd.log"))?;
        let cluster = Cluster { mapper_port, password, settings, feature_flags };
        let mut nodes = try_join_all((0..node_count).map(|index| Self::start_node(bed, name, index, &cluster))).await?;
        nodes[0].processes.insert(0, epmd);
        Ok(nodes)
    }

    async fn start_node(bed: &Bed, name: &str, index: usize, cluster: &Cluster) -> Result<Self> {
        let dir = bed.subdir(&format!("{name}/{index}"))?;
        let (amqp, management) = (bed.free_address()?, bed.free_address()?);
        let (password, settings) = (cluster.password.clone(), &cluster.settings);
        let (host, management_port) = (bed.host, management.port());
        let (amqps, management_tls, exporter) = (bed.free_address()?, bed.free_address()?, bed.free_address()?);
        let (management_tls_port, exporter_port) = (management_tls.port(), exporter.port());
        let tls = ["ssl_options", "management.ssl"].map(|listener| mutual_tls(bed, listener)).concat();
        // Statistics keep their default interval: the operator has to live with their lag.
        let configuration = format!(
            "listeners.tcp.1 = {amqp}
management.tcp.ip = {host}
management.tcp.port = {management_port}
distribution.listener.interface = 127.0.0.1
default_user = {ADMIN}
default_pass = {password}
prometheus.tcp.ip = {host}
prometheus.tcp.port = {exporter_port}
listeners.ssl.1 = {amqps}
management.ssl.ip = {host}
management.ssl.port = {management_tls_port}
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = AMQPLAIN
auth_mechanisms.3 = EXTERNAL
ssl_cert_login_from = common_name
{tls}{settings}"
        );
        fs::write(dir.join("rabbitmq.conf"), configuration)?;
        fs::write(dir.join("plugins"), "[rabbitmq_management,rabbitmq_prometheus,rabbitmq_auth_mechanism_ssl].")?;

        let cookie = dir.join(".erlang.cookie");
        fs::write(&cookie, &password)?;
        fs::set_permissions(cookie, fs::Permissions::from_mode(0o400))?;

        let (version, node_name) = (VERSION.try_get().unwrap_or(DEFAULT_VERSION), format!("node{index}@localhost"));
        let prefix = match version {
            DEFAULT_VERSION => bed.tools.clone(),
            _ => bed.tools.with_file_name(format!("rabbitmq-{version}")),
        };
        let environment = vec![
            ("PATH", format!("{}/bin:{}", prefix.display(), bed.path())),
            ("HOME", dir.display().to_string()),
            ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
            ("ERL_EPMD_PORT", cluster.mapper_port.to_string()),
            ("RABBITMQ_NODENAME", node_name.clone()),
        ];
        let scripts = prefix.join("lib/rabbitmq/sbin");
        let mut command = bed.command(scripts.join("rabbitmq-server"));
        command
            .envs(environment.clone())
            .envs(cluster.feature_flags.map(|flags| ("RABBITMQ_FEATURE_FLAGS", flags)))
            .env("RABBITMQ_DIST_PORT", bed.free_address()?.port().to_string())
            .env("RABBITMQ_CONFIG_FILE", dir.join("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", dir.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", dir.join("data"))
            .env("RABBITMQ_LOG_BASE", &dir)
            .env("RABBITMQ_LOGS", "-")
            // Idle schedulers would otherwise spin, and starve the tests on a small machine. Consumer
            // timeouts are checked at each tick, by default only once a minute.
            .env(
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
                "+sbwt none +sbwtdcpu none +sbwtdio none -rabbit channel_tick_interval 2000",
            );
        let launcher = Launcher::new(command, dir.join("rabbitmq.log"));
        let mut process = launcher.spawn()?;

        let http = bed.http.clone();
        let processes = Vec::new();
        let server = Self {
            amqp,
            management,
            amqps,
            management_tls,
            exporter,
            password,
            version,
            node_name,
            environment,
            scripts,
            http,
            processes,
            launcher,
        };
        let ready = async || {
            let actual = server.get(&["overview"]).await?["rabbitmq_version"].take();
            ensure!(actual == version, "its version is {actual}, not {version}");
            Ok(server.connect("/").await?.close(200, "".into()).await?)
        };
        process.until_ready("RabbitMQ", ready).await?;
        Ok(Self { processes: vec![process], ..server })
    }

    /// Evaluates an Erlang expression inside the node.
    pub async fn evaluate(&self, bed: &Bed, expression: &str) -> Result<String> {
        let mut command = bed.command(self.scripts.join("rabbitmqctl"));
        output(command.envs(self.environment.clone()).args(["eval", expression])).await
    }

    /// Reads from the management API, as the administrator. `path` is what follows `/api`.
    pub async fn get(&self, path: &[&str]) -> Result<Value> {
        Ok(self.call(Method::GET, path, json!({})).await?.json().await?)
    }

    pub async fn put(&self, path: &[&str], body: Value) -> Result<()> {
        self.call(Method::PUT, path, body).await.map(drop)
    }

    pub async fn delete(&self, path: &[&str]) -> Result<()> {
        self.call(Method::DELETE, path, json!({})).await.map(drop)
    }

    async fn call(&self, method: Method, path: &[&str], body: Value) -> Result<reqwest::Response> {
        let path: Vec<String> = path.iter().copied().map(encode).collect();
        let url = format!("http://{}/api/{}", self.management, path.join("/"));
        let mut request = self.http.request(method.clone(), &url).basic_auth(ADMIN, Some(&self.password));
        if method == Method::PUT {
            request = request.json(&body);
        }
        let response = request.send().await?;
        let status = response.status();
        ensure!(status.is_success(), "{method} {url}: {status} {}", response.text().await?);
        Ok(response)
    }

    pub(super) async fn connect(&self, vhost: &str) -> Result<Connection> {
        let url = format!("amqp://{ADMIN}:{}@{}/{}", self.password, self.amqp, encode(vhost));
        Ok(Connection::connect(&url, ConnectionProperties::default()).await?)
    }
}

fn mutual_tls(bed: &Bed, listener: &str) -> String {
    let [ca, certificate, key] = [&bed.pki.ca, &bed.pki.certificate, &bed.pki.key].map(|path| path.display());
    format!(
        "{listener}.cacertfile = {ca}
{listener}.certfile = {certificate}
{listener}.keyfile = {key}
{listener}.verify = verify_peer
{listener}.fail_if_no_peer_cert = true
"
    )
}
