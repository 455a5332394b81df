//! What the API server accepts and refuses, with no operator running, and that `lint` agrees.

use std::fs;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::repository;
use workerpool_e2e::scenario::manifests::{NAME, With, pool};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(nonsense_is_refused_with_the_field_named),
        case!(unusual_but_valid_pools_are_accepted),
        case!(the_target_cannot_be_changed),
        case!(the_samples_are_accepted),
        case!(the_manifests_in_the_docs_are_accepted),
        case!(kubectl_lists_and_explains_pools),
    ]
}

fn good_pool() -> Value {
    pool(json!({"rabbitmq": {"url": "amqp://rabbitmq", "queues": ["jobs"]}}))
}

/// The errors that `lint` finds in a manifest, as it prints them.
async fn lint_errors(s: &Scenario, manifest: &Value) -> Result<Vec<Value>> {
    let path = s.dir.join("manifest.yaml");
    fs::write(&path, serde_saphyr::to_string(manifest)?)?;
    let output = s.cluster.command("kubectl-workerpool").args(["lint", "-o", "json", "-f"]).arg(path).output().await?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let findings = report["findings"].as_array().context("no findings")?;
    assert!(!report.to_string().contains("cannot be checked offline"), "{report}");
    let errors: Vec<_> = findings.iter().filter(|finding| finding["severity"] == "error").cloned().collect();
    assert_eq!(output.status.success(), errors.is_empty(), "{report}");
    Ok(errors)
}

async fn assert_both_accept(s: &Scenario, manifest: &Value) -> Result<()> {
    s.dry_run(manifest).await.with_context(|| manifest.to_string())?;
    assert_eq!(json!(lint_errors(s, manifest).await?), json!([]), "{manifest}");
    Ok(())
}

async fn assert_refused(s: &Scenario, change: Value, field: &str) -> Result<()> {
    let Err(refusal) = s.dry_run(&good_pool().with_spec(change.clone())).await else {
        bail!("{change} was accepted");
    };
    assert!(refusal.to_string().contains(field), "the refusal of {change} does not name {field}: {refusal}");
    Ok(())
}

async fn nonsense_is_refused_with_the_field_named(s: &Scenario) -> Result<()> {
    s.dry_run(&good_pool()).await?;
    let rabbitmq = |fields: Value| json!({"source": {"rabbitmq": fields}});
    let sqs = |fields: Value| json!({"source": {"rabbitmq": null, "sqs": fields}});
    let from_secret = json!({"secretKeyRef": {"name": "broker", "key": "url"}});
    for (change, field) in [
        (json!({"scaleTargetRef": {"name": null}}), "scaleTargetRef.name"),
        (json!({"scaleTargetRef": {"name": "Not A Name"}}), "scaleTargetRef.name"),
        (json!({"scaleTargetRef": {"kind": "DaemonSet"}}), "scaleTargetRef.kind"),
        (json!({"source": {"rabbitmq": null}}), "spec.source"),
        (json!({"source": {"sqs": {"queues": ["jobs"]}}}), "spec.source"),
        (rabbitmq(json!({"queues": []})), "rabbitmq.queues"),
        (rabbitmq(json!({"queues": ["jobs", "jobs"]})), "rabbitmq.queues"),
        (rabbitmq(json!({"url": "http://rabbitmq"})), "rabbitmq.url"),
        (rabbitmq(json!({"url": null})), "urlFrom"),
        (rabbitmq(json!({"urlFrom": from_secret})), "urlFrom"),
        (rabbitmq(json!({"tls": {"certFrom": from_secret}})), "keyFrom"),
        (sqs(json!({"queues": ["jobs"], "endpoint": "http://emulator"})), "credentialsSecretRef"),
        (sqs(json!({"queues": ["jobs"], "roleARN": "admin"})), "sqs.roleARN"),
        (json!({"scaling": {"maxWait": null}}), "scaling.maxWait"),
        (json!({"scaling": {"maxWait": "5 minutes"}}), "scaling.maxWait"),
        (json!({"scaling": {"maxWait": "0s"}}), "scaling.maxWait"),
        (json!({"scaling": {"maxWait": -5}}), "scaling.maxWait"),
        (json!({"scaling": {"maxWiat": "5m"}}), "maxWiat"),
        (json!({"scaling": {"maxConcurrency": null}}), "scaling.maxConcurrency"),
        (json!({"scaling": {"maxConcurrency": -1}}), "scaling.maxConcurrency"),
        (json!({"scaling": {"maxConcurrency": 5_000_000_000_u64}}), "scaling.maxConcurrency"),
        (json!({"scaling": {"maxConcurrency": 3}, "worker": {"concurrency": 4}}), "scaling.maxConcurrency"),
        (json!({"scaling": {"messagesPerReplica": 0}}), "scaling.messagesPerReplica"),
        (json!({"worker": {"timeout": null}}), "worker.timeout"),
        (json!({"worker": {"timeout": "1M"}}), "worker.timeout"),
        (json!({"worker": {"concurrency": 0}}), "worker.concurrency"),
        (json!({"worker": {"prefetch": 0}}), "prefetch"),
        (json!({"worker": {"prefetch": 1, "concurrency": 2}}), "prefetch"),
        (json!({"worker": {"framework": "Celery"}}), "concurrency"),
        (json!({"worker": {"envNames": {"prefetch": "NOT A NAME"}}}), "envNames.prefetch"),
        (json!({"deadLetter": {"maxAttempts": 0}}), "deadLetter.maxAttempts"),
        (json!({"mode": "Off"}), "spec.mode"),
        (json!({"mode": "paused"}), "spec.mode"),
        (json!({"worker": null}), "spec.worker"),
        (json!({"worker": {"timeout": 0}}), "worker.timeout"),
        (json!({"worker": {"timeout": 1.5}}), "worker.timeout"),
        (json!({"worker": {"timeout": "1.5s"}}), "worker.timeout"),
        (json!({"worker": {"timeout": "100000000000000s"}}), "worker.timeout"),
        (json!({"worker": {"concurrency": "4"}}), "worker.concurrency"),
        (json!({"deadLetter": {"enabled": "yes"}}), "deadLetter.enabled"),
        (json!({"alerts": {"labels": {"team": "two words"}}}), "alerts.labels"),
        (rabbitmq(json!({"queues": "jobs"})), "rabbitmq.queues"),
        (rabbitmq(json!({"queues": [""]})), "rabbitmq.queues"),
        (json!({"scaling": {"budgets": [{"name": "db", "unitsPerJob": 0}]}}), "unitsPerJob"),
    ] {
        assert_refused(s, change.clone(), field).await?;
        let errors = json!(lint_errors(s, &good_pool().with_spec(change.clone())).await?);
        assert!(errors.to_string().contains(field), "lint does not name {field} for {change}: {errors}");
    }
    for metadata in [json!({"name": "Orders"}), json!({"labels": {"version": 2}}), json!({"lables": {}})] {
        let manifest = good_pool().with(json!({"metadata": metadata}));
        assert!(s.dry_run(&manifest).await.is_err() && lint_errors(s, &manifest).await?.len() == 1, "{metadata}");
    }
    Ok(())
}

async fn unusual_but_valid_pools_are_accepted(s: &Scenario) -> Result<()> {
    let source = |kind: &str, fields: Value| json!({"source": {"rabbitmq": null, kind: fields}});
    for change in [
        json!({}),
        json!({"scaling": {"maxWait": 90, "idleAfter": 0, "scaleDownDelay": "0s"}}),
        json!({"scaling": {"maxWait": "90", "idleAfter": "1h30m", "scaleDownDelay": "14d"}}),
        json!({"scaling": {"maxConcurrency": 0}, "worker": {"concurrency": 4}}),
        json!({"scaling": {"maxConcurrency": 4, "budgets": [{"name": "db"}]}, "worker": {"concurrency": 4}}),
        json!({"worker": {"framework": "Celery", "concurrency": 2, "prefetch": 2, "ackMode": "Late"}}),
        json!({"scaleTargetRef": {"kind": "StatefulSet", "container": "app"}, "mode": "Observe"}),
        json!({"deadLetter": {"enabled": false}, "manage": {"broker": "Verify"}, "alerts": {"labels": {"team": ""}}}),
        source("kafka", json!({"bootstrapServers": ["kafka:9092"], "group": "orders", "topics": ["jobs"]})),
        source("prometheus", json!({"url": "http://prometheus:9090", "depth": "sum(jobs_waiting)"})),
        source("sqs", json!({"queues": ["arn:aws:sqs:eu-west-1:123456789012:jobs.fifo"]})),
        source(
            "redis",
            json!({"url": "redis://redis", "queues": ["jobs"], "layout": "Celery", "prioritySteps": [0, 5]}),
        ),
    ] {
        assert_both_accept(s, &good_pool().with_spec(change)).await?;
    }
    let mut with_null = good_pool();
    with_null["spec"]["worker"]["prefetch"] = Value::Null;
    assert_both_accept(s, &with_null).await
}

async fn the_target_cannot_be_changed(s: &Scenario) -> Result<()> {
    s.apply(&good_pool()).await?;
    assert_refused(s, json!({"scaleTargetRef": {"name": "other"}}), "scaleTargetRef.name").await?;
    assert_refused(s, json!({"scaleTargetRef": {"kind": "StatefulSet"}}), "scaleTargetRef.kind").await
}

async fn the_samples_are_accepted(s: &Scenario) -> Result<()> {
    s.cluster.install_crds().await?;
    let samples = repository().join("config/samples");
    let report = s.kubectl(&["apply", "--dry-run=server", "--filename", &samples.to_string_lossy()]).await?;
    assert!(report.contains("workerpool.workerpool.dev/"), "no pool among the samples: {report}");
    for sample in fs::read_dir(samples)?.flatten().filter(|sample| sample.file_name() != "kustomization.yaml") {
        let lint = s.cluster.command("kubectl-workerpool").args(["lint", "-f"]).arg(sample.path()).output().await?;
        assert!(lint.status.success(), "{}", String::from_utf8_lossy(&lint.stdout));
    }
    Ok(())
}

async fn the_manifests_in_the_docs_are_accepted(s: &Scenario) -> Result<()> {
    let mut paths = vec![repository().join("README.md"), repository().join("docs")];
    let mut checked = 0;
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(&path)?.flatten().map(|entry| entry.path()));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            for manifest in our_manifests(&fs::read_to_string(&path)?).with_context(|| path.display().to_string())? {
                let manifest = manifest.with(json!({"metadata": {"namespace": null}}));
                assert_both_accept(s, &manifest).await.with_context(|| path.display().to_string())?;
                checked += 1;
            }
        }
    }
    assert!(checked > 0, "the docs hold no manifest");
    Ok(())
}

/// The objects of our API group in a page's YAML blocks.
fn our_manifests(page: &str) -> Result<Vec<Value>> {
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut manifests: Vec<Value> = Vec::new();
    for block in blocks.filter(|block| block.contains("apiVersion: workerpool.dev/")) {
        manifests.extend(serde_saphyr::from_multiple::<Value>(block)?);
    }
    manifests.retain(|object| object["apiVersion"].as_str().is_some_and(|name| name.starts_with("workerpool.dev/")));
    Ok(manifests)
}

async fn kubectl_lists_and_explains_pools(s: &Scenario) -> Result<()> {
    s.apply(&good_pool()).await?;
    let table = s.kubectl(&["get", "wp"]).await?;
    for word in ["READY", "REPLICAS", "BACKLOG", "OLDEST", "DEAD-LETTERS", NAME] {
        assert!(table.contains(word), "no {word} in\n{table}");
    }
    let explain = async || s.kubectl(&["explain", "wp.spec.scaling.maxWait"]).await;
    assert!(wait_until("the schema to be published", explain).await?.contains("oldest message"));
    Ok(())
}
