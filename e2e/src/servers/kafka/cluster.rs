//! Two Kafka brokers. Node 1 is also the controller and stays up; a test restarts or replaces node 2.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use super::server::{CLUSTER_ID_FLAG, Server, java};
use crate::bed::{Bed, Process, output};
use crate::servers::Launcher;
use crate::wait::{seconds, wait_until};

/// Consecutive group names hash to different partitions, so this many groups cover both coordinators.
pub const OFFSETS_PARTITION_COUNT: usize = 4;
const SECOND_NODE_ID: i32 = 2;

pub struct TwoBrokerCluster {
    pub first: &'static Server,
    second: SecondBroker,
    bed: &'static Bed,
    name: String,
}

struct SecondBroker {
    address: SocketAddr,
    launcher: Launcher,
    process: Process,
}

impl TwoBrokerCluster {
    pub async fn start(bed: &'static Bed, name: &str) -> Result<Self> {
        let first = Box::leak(Box::new(Server::start(bed, name, &format_shared_settings()).await?));
        let second = SecondBroker::start(bed, name, first).await?;
        let cluster = Self { first, second, bed, name: name.into() };
        wait_until("both brokers to register", async || {
            ensure!(cluster.first.admin.inner().fetch_metadata(None, seconds(5))?.brokers().len() == 2);
            Ok(())
        })
        .await?;
        Ok(cluster)
    }

    pub fn second_address(&self) -> SocketAddr {
        self.second.address
    }

    /// A controlled shutdown, which moves node 2's partitions and groups to node 1.
    pub async fn stop_second(&mut self) -> Result<()> {
        self.second.process.stop(seconds(60)).await.map(drop)
    }

    /// Starts node 2 again, with its address and data.
    pub async fn restart_second(&mut self) -> Result<()> {
        self.second.process = self.second.launcher.spawn()?;
        self.wait_for_preferred_leaders().await
    }

    /// Starts a new node 2, with another address and an empty disk.
    pub async fn replace_second(&mut self) -> Result<()> {
        self.second = SecondBroker::start(self.bed, &self.name, self.first).await?;
        self.wait_for_preferred_leaders().await
    }

    /// Waits until both brokers lead their share of the partitions, and so coordinate their share of the groups.
    pub async fn wait_for_preferred_leaders(&self) -> Result<()> {
        wait_until("every partition to have its preferred leader", async || {
            let metadata = self.first.admin.inner().fetch_metadata(None, seconds(5))?;
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            ensure!(partitions.all(|partition| partition.replicas().first() == Some(&partition.leader())));
            let offsets_topic = metadata.topics().iter().find(|topic| topic.name() == "__consumer_offsets");
            let offsets_partitions = offsets_topic.context("there is no offsets topic yet")?.partitions();
            ensure!(offsets_partitions.iter().any(|partition| partition.leader() == SECOND_NODE_ID));
            Ok(())
        })
        .await
    }
}

impl SecondBroker {
    async fn start(bed: &'static Bed, cluster_name: &str, first: &Server) -> Result<Self> {
        let address = bed.free_address()?;
        let directory = bed.subdir(&format!("{cluster_name}-{}", address.port()))?;
        let properties = format!(
            "{}
process.roles=broker
node.id={SECOND_NODE_ID}
listeners=OPEN://{address}
listener.security.protocol.map=OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT
controller.quorum.voters=1@{}
log.dirs={}
super.users=User:ANONYMOUS
{}
",
            include_str!("server.properties"),
            first.controller,
            directory.join("data").display(),
            format_shared_settings(),
        );
        let file = directory.join("server.properties");
        fs::write(&file, properties)?;
        output(java(bed, "kafka.tools.StorageTool").args(["format", CLUSTER_ID_FLAG, "--config"]).arg(&file)).await?;
        let mut command = java(bed, "kafka.Kafka");
        command.arg(&file);
        let launcher = Launcher::new(command, directory.join("kafka.log"));
        Ok(Self { address, process: launcher.spawn()?, launcher })
    }
}

fn format_shared_settings() -> String {
    format!(
        "offsets.topic.replication.factor=2
offsets.topic.num.partitions={OFFSETS_PARTITION_COUNT}
leader.imbalance.check.interval.seconds=2
broker.session.timeout.ms=18000"
    )
}
