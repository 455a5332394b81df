//! The chart, the kustomize base and the image.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::{output, repository};
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until, within};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_namespaced_release_can_read_nothing_elsewhere),
        case!(a_namespace_goes_with_its_pools_while_the_broker_and_operator_are_away),
        case!(the_chart_creates_upgrades_and_keeps_its_crds).own_cluster(),
        case!(the_image_is_installed_upgraded_and_removed).real_node().slow(),
    ]
}

async fn a_namespaced_release_can_read_nothing_elsewhere(s: &Scenario) -> Result<()> {
    let watch = format!("--set=watchNamespaces={{{}}}", s.namespace);
    let rendered =
        s.cluster.helm("template", "tenant", &[&watch, "--kube-version=1.34.0", "--set=installCRDs=false"]).await?;
    assert!(!rendered.contains("ClusterRole") && !rendered.contains('*'), "{rendered}");

    s.cluster.apply_roles("tenant", &[&watch, "--namespace", &s.namespace]).await?;
    let user = format!("--as=system:serviceaccount:{}:tenant-workerpool-operator", s.namespace);
    let can = async |verb, namespace| {
        s.cluster.kubectl(&["auth", "can-i", verb, "secrets", "--namespace", namespace, &user]).await.is_ok()
    };
    wait_until("the Role to apply", async || {
        ensure!(can("get", &s.namespace).await);
        Ok(())
    })
    .await?;
    assert!(!can("get", "default").await && !can("list", &s.namespace).await && !can("watch", &s.namespace).await);
    Ok(())
}

async fn a_namespace_goes_with_its_pools_while_the_broker_and_operator_are_away(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?.behind(s.bed, &proxy).await?;
    broker.send("jobs", &Job::burst(3, 0.1)).await?;
    for stop_operator in [false, true] {
        let doomed = Scenario::create(s.cluster.clone(), &format!("{}-{stop_operator}", s.namespace)).await?;
        proxy.set(Behaviour::Forward);
        doomed.store_credentials(&broker).await?;
        for name in (0..20).map(|index| format!("pool-{index}")) {
            let spec =
                json!({"scaleTargetRef": {"name": name}, "scaling": {"pollInterval": "5s", "maxConcurrency": 0}});
            doomed.apply(&sleepers(0).apart_as(&name)).await?;
            doomed.apply(&pool(broker.source(&["jobs"])).named(&name).with_spec(spec)).await?;
        }
        let operator = doomed.start_operator_with(doomed.operator_command().arg("--outage-grace=1s")).await?;
        doomed.wait_for_pool_condition("pool-19", "DeadLetterReady", true, "InEffect|UpToTheWorker", "").await?;
        proxy.set(Behaviour::Refuse);
        doomed.wait_for_pool_condition("pool-19", "SourceReachable", false, "Unreachable", "").await?;
        let _running = (!stop_operator).then_some(operator);
        doomed.kubectl(&["delete", "secrets,deployments", "--all", "--wait=false"]).await?;
        s.cluster.kubectl(&["delete", "namespace", &doomed.namespace, "--wait=false"]).await?;
        within(seconds(180), "the namespace to go", async || {
            tokio::time::sleep(seconds(1)).await;
            ensure!(
                s.cluster.kubectl(&["get", "namespace", &doomed.namespace, "--ignore-not-found"]).await?.is_empty()
            );
            Ok(())
        })
        .await?;
    }
    assert_eq!((broker.depth("jobs").await?, broker.depth("jobs-dlq").await?), (3, 0));
    Ok(())
}

/// Nothing schedules the operator's pods here.
async fn the_chart_creates_upgrades_and_keeps_its_crds(s: &Scenario) -> Result<()> {
    let older = s.dir.join("older");
    output(s.bed.command("cp").arg("-r").arg(repository().join("charts/workerpool-operator")).arg(&older)).await?;
    let definition = older.join("definitions/workerpools.workerpool.dev.yaml");
    fs::write(&definition, fs::read_to_string(&definition)?.replace("fallbackReplicas", "formerName"))?;
    // `Scenario::apply` would install the CRDs itself.
    let apply = async |scaling| {
        let source = json!({"redis": {"url": "redis://localhost", "queues": ["jobs"]}});
        let file = s.dir.join("pool.json");
        fs::write(&file, pool(source).with_spec(json!({"scaling": scaling})).to_string())?;
        s.kubectl(&["apply", "--filename", &file.to_string_lossy()]).await
    };
    let newer_field = json!({"fallbackReplicas": 2});

    output(s.cluster.command("helm").args(["install", "operator"]).arg(&older)).await?;
    wait_until("the older CRD to be served", async || apply(json!({})).await).await?;
    let refusal = apply(newer_field.clone()).await.unwrap_err().to_string();
    assert!(refusal.contains("unknown field"), "{refusal}");
    s.cluster.helm("upgrade", "operator", &[]).await?;
    wait_until("the newer CRD to be served", async || apply(newer_field.clone()).await).await?;

    let before = s.get(POOL, NAME).await?;
    output(s.cluster.command("helm").args(["uninstall", "operator", "--wait"])).await?;
    s.cluster.helm("install", "operator", &[]).await?;
    assert_eq!(s.get(POOL, NAME).await?, before);
    Ok(())
}

/// The operators that this installs serve a shard of their own, and so leave the other tests' pools alone.
async fn the_image_is_installed_upgraded_and_removed(s: &Scenario) -> Result<()> {
    const IMAGE: &str = "localhost/workerpool-operator:0.1.0";
    let (build, archive) = (repository().join("config/image/build.sh"), s.dir.join("image.tar"));
    let command = |program: &std::ffi::OsStr| {
        let mut command = s.bed.command(program);
        command.env("STORAGE_DRIVER", "vfs");
        command
    };
    output(command(build.as_ref()).arg(s.bed.binaries.join("workerpool-operator")).arg(IMAGE)).await?;
    output(command("buildah".as_ref()).args(["push", IMAGE, &format!("docker-archive:{}:{IMAGE}", archive.display())]))
        .await?;
    s.cluster.real_node().await?.ctr(&["images", "import", &archive.to_string_lossy()]).await?;

    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    s.apply(&sleepers(0)).await?;
    let sharded = json!({"metadata": {"labels": {"workerpool.dev/shard": "installed"}}});
    s.apply(&pool(broker.source(&["jobs"])).with(sharded).with_spec(json!({"worker": {"prefetch": 2}}))).await?;
    let mut workers: Vec<Value> = Vec::new();
    let mut adds_one_worker_and_restarts_none = async || {
        broker.send("jobs", &Job::burst(5, 0.1)).await?;
        let now: Vec<_> =
            s.runs_pods(workers.len() + 1).await?.iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
        ensure!(workers.iter().all(|worker| now.contains(worker)), "a worker was restarted");
        workers = now;
        Ok(())
    };

    // The packaged chart, in a namespace that enforces the restricted profile.
    let namespace = repository().join("config/default/namespace.yaml");
    s.cluster.kubectl(&["apply", "--filename", &namespace.to_string_lossy()]).await?;
    let helm = async |args: &[&str]| {
        output(s.cluster.command("helm").current_dir(&s.dir).args(args).arg("--namespace=workerpool-system")).await
    };
    helm(&["package", &repository().join("charts/workerpool-operator").to_string_lossy()]).await?;
    let release =
        ["workerpool-operator", "./workerpool-operator-0.1.0.tgz", "--set=shard=installed", "--wait", "--timeout=5m"];
    helm(&[&["install", "--take-ownership", "--force-conflicts"], &release[..]].concat()).await?;
    adds_one_worker_and_restarts_none().await?;
    helm(&[&["upgrade", "--set=podAnnotations.release=next"], &release[..]].concat()).await?;
    adds_one_worker_and_restarts_none().await?;
    helm(&["uninstall", "workerpool-operator", "--wait"]).await?;
    s.get(POOL, NAME).await?;

    std::os::unix::fs::symlink(repository().join("config/default"), s.dir.join("base"))?;
    let overlay = json!({
        "resources": ["base"],
        "patches": [{
            "target": {"kind": "Deployment"},
            "patch": r#"[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--shard=installed"}]"#,
        }],
    });
    fs::write(s.dir.join("kustomization.yaml"), overlay.to_string())?;
    s.cluster.kubectl(&["apply", "--kustomize", &s.dir.to_string_lossy()]).await?;
    adds_one_worker_and_restarts_none().await?;
    let upgraded = overlay.with(json!({"commonAnnotations": {"release": "next"}}));
    fs::write(s.dir.join("kustomization.yaml"), upgraded.to_string())?;
    s.cluster.kubectl(&["apply", "--kustomize", &s.dir.to_string_lossy()]).await?;
    s.cluster.kubectl(&["rollout", "status", "deployment", "--namespace=workerpool-system", "--timeout=5m"]).await?;
    adds_one_worker_and_restarts_none().await?;
    s.cluster.kubectl(&["delete", "namespace", "workerpool-system", "--timeout=3m"]).await?;
    s.get(POOL, NAME).await?;
    assert_eq!(broker.depth("jobs").await?, 20);
    Ok(())
}
