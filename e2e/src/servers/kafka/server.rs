//! One Apache Kafka node in KRaft mode, with a listener for each way of logging in.

use std::fs;
use std::net::SocketAddr;
use std::sync::Mutex;

use anyhow::{Context, Result};
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::FutureProducer;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::bed::{Bed, Process, output};
use crate::proxy::Proxy;
use crate::servers::Launcher;
use crate::wait::seconds;

/// May do anything, over PLAIN or SCRAM.
pub const USER: &str = "app";
/// Logs in over PLAIN, and may do nothing until a test allows it.
pub const LIMITED_USER: &str = "limited";
pub const PASSWORD: &str = "p@ss#word";
/// Clients go where a listener advertises, so each proxy needs a listener of its own.
const PROXIED_LISTENERS: usize = 12;

pub(super) const CLUSTER_ID_FLAG: &str = "--cluster-id=dGVzdGJlZC1jbHVzdGVyIQ";

pub struct Server {
    pub(super) controller: SocketAddr,
    pub plaintext: SocketAddr,
    pub tls: SocketAddr,
    pub mutual_tls: SocketAddr,
    /// SCRAM and PLAIN, without TLS.
    pub sasl: SocketAddr,
    pub sasl_tls: SocketAddr,
    pub admin: AdminClient<DefaultClientContext>,
    pub producer: FutureProducer,
    /// Where each spare listener listens, and what it advertises.
    spare: Mutex<Vec<(SocketAddr, SocketAddr)>>,
    bed: &'static Bed,
    pub process: Process,
    pub launcher: Launcher,
}

impl Server {
    pub async fn shared(bed: &'static Bed) -> Result<&'static Self> {
        static SERVER: OnceCell<Server> = OnceCell::const_new();
        SERVER.get_or_try_init(|| Self::start(bed, "kafka", "")).await
    }

    /// `settings` are lines to add to `server.properties`.
    pub async fn start(bed: &'static Bed, name: &str, settings: &str) -> Result<Self> {
        let dir = bed.subdir(name)?;
        let (mut listeners, mut advertised, mut protocols) = (Vec::new(), Vec::new(), Vec::new());
        let mut listen = |name: &str, protocol: &str, front: Option<SocketAddr>| -> Result<SocketAddr> {
            let address = bed.free_address()?;
            listeners.push(format!("{name}://{address}"));
            advertised.push(format!("{name}://{}", front.unwrap_or(address)));
            protocols.push(format!("{name}:{protocol}"));
            Ok(address)
        };
        let controller = listen("CONTROLLER", "PLAINTEXT", None)?;
        let plaintext = listen("OPEN", "PLAINTEXT", None)?;
        let (tls, mutual_tls) = (listen("TLS", "SSL", None)?, listen("MUTUAL", "SSL", None)?);
        let (sasl, sasl_tls) = (listen("SASL", "SASL_PLAINTEXT", None)?, listen("SASLTLS", "SASL_SSL", None)?);
        let mut spare = Vec::new();
        for number in 0..PROXIED_LISTENERS {
            let front = bed.free_address()?;
            spare.push((listen(&format!("PROXIED{number}"), "PLAINTEXT", Some(front))?, front));
        }

        let keystore = dir.join("keystore.pem");
        fs::write(&keystore, [fs::read(&bed.pki.key)?, fs::read(&bed.pki.certificate)?].concat())?;
        let mut properties = format!(
            "{}
listeners={}
advertised.listeners={}
listener.security.protocol.map={}
controller.quorum.voters=1@{controller}
log.dirs={}
ssl.keystore.location={}
ssl.truststore.location={}
super.users=User:ANONYMOUS;User:CN=testbed;User:{USER}
{settings}
",
            include_str!("server.properties"),
            listeners.join(","),
            advertised.join(","),
            protocols.join(","),
            dir.join("data").display(),
            keystore.display(),
            bed.pki.ca.display(),
        );
        let plain =
            format!(r#"plain.PlainLoginModule required user_{USER}="{PASSWORD}" user_{LIMITED_USER}="{PASSWORD}""#);
        let scram = "scram.ScramLoginModule required";
        for listener in ["sasl", "sasltls"] {
            for (mechanism, module) in [("plain", &*plain), ("scram-sha-256", scram), ("scram-sha-512", scram)] {
                properties += &format!(
                    "listener.name.{listener}.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{module};\n"
                );
            }
        }
        let file = dir.join("server.properties");
        fs::write(&file, properties)?;

        let mut format = java(bed, "kafka.tools.StorageTool");
        format.args(["format", CLUSTER_ID_FLAG, "--config"]).arg(&file);
        for bits in [256, 512] {
            format.args(["--add-scram", &format!("SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]")]);
        }
        output(&mut format).await?;
        let mut command = java(bed, "kafka.Kafka");
        command.arg(&file);
        let launcher = Launcher::new(command, dir.join("kafka.log"));
        let mut process = launcher.spawn()?;

        let admin: AdminClient<_> = config(plaintext).create()?;
        let ready = async || {
            let metadata = admin.inner().fetch_metadata(None, seconds(1))?;
            metadata.brokers().first().map(drop).context("it lists no broker yet")
        };
        process.until_ready("Kafka", ready).await?;
        let (producer, spare) = (config(plaintext).create()?, Mutex::new(spare));
        Ok(Self {
            controller,
            plaintext,
            tls,
            mutual_tls,
            sasl,
            sasl_tls,
            admin,
            producer,
            spare,
            bed,
            process,
            launcher,
        })
    }

    /// An address from which every connection leads through `proxy`.
    pub async fn behind(&self, proxy: &Proxy) -> Result<SocketAddr> {
        let (listener, front) = self.take_spare_listener()?;
        proxy.front_at(front, listener).await
    }

    /// The address that it listens on, and the one that it advertises.
    pub(super) fn take_spare_listener(&self) -> Result<(SocketAddr, SocketAddr)> {
        let spare = self.spare.lock().ok().and_then(|mut spare| spare.pop());
        spare.context("no spare listener is left; raise PROXIED_LISTENERS")
    }

    /// Changes the password of [`USER`] for SCRAM-SHA-256. Open connections stay.
    pub async fn change_password(&self, password: &str) -> Result<()> {
        let mut command = java(self.bed, "org.apache.kafka.tools.ConfigCommand");
        command.args(["--bootstrap-server", &self.plaintext.to_string(), "--alter", "--user", USER]);
        output(command.args(["--add-config", &format!("SCRAM-SHA-256=[password={password}]")])).await.map(drop)
    }

    /// Runs `kafka-acls --add` for [`LIMITED_USER`].
    pub async fn allow(&self, operations: &[&str], resources: &[&str]) -> Result<()> {
        let mut command = java(self.bed, "org.apache.kafka.tools.AclCommand");
        command.args(["--bootstrap-server", &self.plaintext.to_string(), "--add"]);
        command.args(["--allow-principal", &format!("User:{LIMITED_USER}")]).args(resources);
        output(command.args(operations.iter().flat_map(|operation| ["--operation", operation]))).await.map(drop)
    }
}

/// For a client of the plaintext listener.
pub fn config(address: impl ToString) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address.to_string()).set("allow.auto.create.topics", "false");
    config.set("reconnect.backoff.max.ms", "500");
    config
}

pub(super) fn java(bed: &Bed, class: &str) -> Command {
    let mut command = bed.command("java");
    // Tuned to start quickly and idle cheaply.
    command.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    command.arg(format!("-Djava.io.tmpdir={}", bed.dir.display()));
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.arg("-cp").arg(bed.tools.join("share/kafka/*")).arg(class);
    command
}
