//! `kubectl workerpool import`, reading a cluster. KEDA's kinds are there, but KEDA does not run.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::output;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{NAME, sleepers};
use workerpool_e2e::scenario::{Kind, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq, SECRET};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

const KEDA: &str = "keda.sh/v1alpha1";

pub fn cases() -> Vec<Case> {
    vec![case!(a_scaled_object_in_the_cluster_becomes_a_pool_that_observes)]
}

async fn a_scaled_object_in_the_cluster_becomes_a_pool_that_observes(s: &Scenario) -> Result<()> {
    for kind in ["ScaledObject", "ScaledJob", "TriggerAuthentication"] {
        s.cluster.install_open_crd(Kind(KEDA, kind), "Namespaced").await?;
    }
    s.cluster.install_open_crd(Kind(KEDA, "ClusterTriggerAuthentication"), "Cluster").await?;
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(12, 0.1)).await?;
    let reference = broker.source(&["jobs"])["rabbitmq"].take();
    let mut workload = sleepers(1);
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    let object = |kind, spec| json!({"apiVersion": KEDA, "kind": kind, "metadata": {"name": NAME}, "spec": spec});
    let host = json!({"parameter": "host", "name": SECRET, "key": reference["urlFrom"]["secretKeyRef"]["key"]});
    let metadata = json!({"queueNameFromEnv": "QUEUE", "mode": "QueueLength", "value": "4"});
    let trigger = json!({"type": "rabbitmq", "metadata": metadata, "authenticationRef": {"name": NAME}});
    for object in [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"QUEUE": "jobs"}}),
        workload,
        object("TriggerAuthentication", json!({"secretTargetRef": [host]})),
        object("ScaledObject", json!({"scaleTargetRef": {"name": NAME}, "maxReplicaCount": 3, "triggers": [trigger]})),
    ] {
        s.apply(&object).await?;
    }
    let import = async |flags: &[&str]| {
        output(s.cluster.command("kubectl").args(["workerpool", "-n", &s.namespace, "import"]).args(flags)).await
    };
    let report = async |flag| anyhow::Ok(serde_json::from_str::<Value>(&import(&["-o", "json", flag]).await?)?);

    let everywhere = report("-A").await?;
    assert_eq!(everywhere["findings"], json!([]));
    let mut pools = everywhere["imports"].as_array().into_iter().flatten().map(|import| &import["pool"]);
    let pool = pools.find(|pool| pool["metadata"]["namespace"] == s.namespace).cloned().unwrap_or_default();
    assert_eq!(pool["spec"]["source"], json!({"rabbitmq": {"urlFrom": reference["urlFrom"], "queues": ["jobs"]}}));

    // A tenant, who may read no Secret and nothing cluster-wide, gets the same pool and a warning.
    let refusal = import(&["--as=tenant"]).await.unwrap_err().to_string();
    assert!(refusal.contains("cannot list scaledobjects") && refusal.contains("forbidden"), "{refusal}");
    let kinds = "--resource=scaledobjects,scaledjobs,triggerauthentications,deployments,statefulsets,configmaps";
    wait_until("kubectl to know the kinds", async || {
        s.kubectl(&["create", "role", "tenant", "--verb=list", kinds]).await
    })
    .await?;
    s.kubectl(&["create", "rolebinding", "tenant", "--role=tenant", "--user=tenant"]).await?;
    let tenants = wait_until("the Role to apply", async || report("--as=tenant").await).await?;
    assert_eq!(tenants["imports"][0]["pool"], pool);
    assert!(tenants["findings"].to_string().contains("cannot list clustertriggerauthentications"), "{tenants}");

    let file = s.dir.join("pools.yaml");
    fs::write(&file, import(&[]).await?)?;
    s.cluster.install_crds().await?;
    s.kubectl(&["apply", "--filename", &file.to_string_lossy()]).await?;
    // The bed's management API is not on the usual port.
    let port = json!({"spec": {"source": {"rabbitmq": {"managementURL": broker.management_url()}}}});
    s.patch(POOL, NAME, port).await?;
    let _operator = s.start_operator().await?;
    s.reports("/desiredReplicas", 3).await?;
    assert_eq!(s.replica_history(), [1]);
    Ok(())
}
