//! One story played on the bed: a namespace, its share of a broker, its operator and its ledger.

mod expect;
mod history;
pub mod manifests;
mod objects;
mod operator;
mod plugin;
mod settings;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::Api;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use serde_json::{Value, json};

pub use expect::condition;
pub use history::{Change, History};
pub use objects::{CONFIG_MAP, DEPLOYMENT, EVENT, Kind, POD, POOL};
pub use operator::Operator;

use self::manifests::{NAME, With};
use crate::bed::{Bed, tail};
use crate::cluster::Cluster;
use crate::ledger::Ledger;
use crate::servers::{Broker, SECRET};
use crate::wait::wait_until;

pub struct Scenario {
    pub bed: &'static Bed,
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    /// Holds the ledger, and the logs of the operator and of pods on the stand-in node.
    pub dir: PathBuf,
    pub history: History,
}

impl Scenario {
    pub async fn create(cluster: Arc<Cluster>, namespace: &str) -> Result<Self> {
        let client = &cluster.client;
        let metadata = ObjectMeta { name: Some(namespace.to_owned()), ..Default::default() };
        let object = Namespace { metadata, ..Default::default() };
        Api::all(client.clone()).create(&PostParams::default(), &object).await?;
        // Pods are refused until it exists.
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
        wait_until("the default service account", async || Ok(accounts.get("default").await?)).await?;
        let scenario = Self {
            bed: cluster.bed,
            namespace: namespace.to_owned(),
            dir: cluster.bed.subdir(namespace)?,
            history: History::record(Api::namespaced(client.clone(), namespace)).await,
            cluster,
        };
        fs::write(scenario.ledger_path(), "")?;
        Ok(scenario)
    }

    /// This scenario's share of a broker, with `queues` declared and its credentials stored.
    pub async fn broker<B: Broker>(&self, queues: &[&str]) -> Result<B> {
        let broker = B::open(self.bed, &self.namespace).await?;
        for queue in queues {
            broker.declare(queue).await?;
        }
        self.store_credentials(&broker).await?;
        Ok(broker)
    }

    pub async fn store_credentials(&self, broker: &impl Broker) -> Result<()> {
        self.apply(&manifests::secret(SECRET, broker.credentials())).await.map(drop)
    }

    /// Stores the bed's CA and client certificate, and returns a `tls` field that names them. The
    /// Secret, `certificates`, also has an `other-ca.crt`, which signed nothing.
    pub async fn store_certificates(&self) -> Result<Value> {
        let pki = &self.bed.pki;
        let [ca, cert, key, other] = [&pki.ca, &pki.certificate, &pki.key, &pki.system_roots].map(fs::read_to_string);
        let keys = json!({"ca.crt": ca?, "tls.crt": cert?, "tls.key": key?, "other-ca.crt": other?});
        self.apply(&manifests::secret("certificates", keys)).await?;
        let from = |key| manifests::from_secret("certificates", key);
        Ok(json!({"caFrom": from("ca.crt"), "certFrom": from("tls.crt"), "keyFrom": from("tls.key")}))
    }

    /// A Deployment of reference workers, at zero, that serve `queues` and write to the ledger.
    pub fn workers<B: Broker>(&self, broker: &B, queues: &[&str]) -> Value {
        let queues: Vec<String> = queues.iter().map(|queue| broker.address_of(queue)).collect();
        let container = json!({
            "command": ["worker"],
            "env": [
                {"name": "BROKER", "value": B::NAME},
                {"name": "QUEUES", "value": queues.join(",")},
                {"name": "LEDGER", "value": self.ledger_path()},
            ],
            "volumeMounts": [{"name": "ledger", "mountPath": self.dir}],
        });
        let volumes = json!([{"name": "ledger", "hostPath": {"path": self.dir}}]);
        manifests::deployment(0, container).with_spec(json!({"template": {"spec": {"volumes": volumes}}}))
    }

    /// Rolls out reference workers that complete poison jobs, and waits until the old ones are gone.
    pub async fn fix_workers(&self) -> Result<()> {
        self.kubectl(&["set", "env", "deployment", NAME, "FIXED=true"]).await?;
        wait_until("the old workers to go", async || {
            // An old pod may be yet to come.
            for set in self.list(Kind("apps/v1", "ReplicaSet")).await? {
                let is_spent = set["spec"]["replicas"] == 0
                    && set["status"]["observedGeneration"] == set["metadata"]["generation"];
                anyhow::ensure!(is_spent || set["spec"].to_string().contains("FIXED"), "an old ReplicaSet is in use");
            }
            for pod in self.list(POD).await? {
                anyhow::ensure!(pod["spec"].to_string().contains("FIXED"), "{} is left", pod["metadata"]["name"]);
            }
            Ok(())
        })
        .await
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.dir.join("ledger.jsonl")
    }

    pub fn ledger(&self) -> Result<Ledger> {
        Ledger::read(&self.ledger_path())
    }

    pub fn operator_log(&self) -> PathBuf {
        self.dir.join("operator.log")
    }

    /// What someone would want to know about a failure.
    pub async fn diagnosis(&self) -> String {
        let mut report = format!("--- replicas of {NAME}\n{:?}\n", self.replica_history());
        for pool in self.list(POOL).await.unwrap_or_default() {
            let status = serde_saphyr::to_string(&pool["status"]).unwrap_or_default();
            report += &format!("--- status of the pool {}\n{status}", pool["metadata"]["name"]);
        }
        for pod in self.list(POD).await.unwrap_or_default().iter().take(3) {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            let (phase, container) = (&pod["status"]["phase"], &pod["status"]["containerStatuses"][0]);
            report += &format!("--- pod {name}\n{phase} {}\n", container["state"]);
            let log = self.dir.join(format!("{name}.log"));
            if log.exists() {
                report += &tail(&log, 5);
            } else {
                report += &self.kubectl(&["logs", "--tail=5", name]).await.unwrap_or_default();
            }
        }
        report + &tail(&self.operator_log(), 30)
    }

    /// Stops the pods. Deleting the namespace would cost the control plane far more.
    pub async fn finish(&self) -> Result<()> {
        for kind in [DEPLOYMENT, Kind("apps/v1", "StatefulSet")] {
            self.api(kind)?.delete_collection(&DeleteParams::background(), &ListParams::default()).await?;
        }
        Ok(())
    }
}
