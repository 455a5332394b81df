//! Prometheus scrapes the real operator, and loads the rules that it wrote.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::{Process, repository};
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{self, NAME, With, pool, sleepers};
use workerpool_e2e::scenario::{CONFIG_MAP, Kind, Operator, POOL};
use workerpool_e2e::servers::prometheus::Server;
use workerpool_e2e::servers::{Broker, Kafka, RabbitMq, SECRET, Sqs};
use workerpool_e2e::wait::wait_until;

use super::{listed, prometheus, short_name, text};

const OTHER: &str = "invoices";

/// As a ServiceMonitor labels an operator that runs in another namespace.
fn scraped(operator: &Operator) -> Value {
    json!({"targets": [operator.address], "labels": {"namespace": "operators", "pod": "operator-0"}})
}

async fn add_other_pool(s: &Scenario, source: Value, spec: Value) -> Result<()> {
    s.apply(&sleepers(0).apart_as(OTHER)).await?;
    s.apply(&pool(source).named(OTHER).with_spec(json!({"scaleTargetRef": {"name": OTHER}})).with_spec(spec)).await?;
    Ok(())
}

fn soon(alerts: &[&str]) -> Value {
    json!({"alerts": {"overrides": alerts.iter().map(|alert| json!({"alert": alert, "for": "2s"})).collect::<Vec<_>>()}})
}

/// Waits until just these alerts fire for the scenario's pool, and the other pool has none, even pending.
async fn fires(s: &Scenario, prometheus: &Server, expected: &[&str]) -> Result<()> {
    wait_until(&format!("the alerts {expected:?}"), async || {
        let alerts = listed(s, prometheus, "alerts", "alerts").await?;
        let ours = |alert: &Value| alert["labels"]["pool"] == NAME && alert["labels"]["namespace"] == s.namespace;
        let firing: BTreeSet<_> = alerts.iter().filter(|alert| alert["state"] == "firing").map(short_name).collect();
        ensure!(alerts.iter().all(ours) && firing.iter().eq(expected), "they are {}", json!(alerts));
        Ok(())
    })
    .await
}

async fn has_data(prometheus: &Server, query: &str) -> Result<()> {
    wait_until(query, async || prometheus.query(query).await?.first().map(drop).context("it gives no data")).await
}

pub async fn trouble_alerts_for_its_own_pool_and_then_clears(s: &Scenario) -> Result<()> {
    let (proxy, broker) = (Proxy::default(), s.broker::<RabbitMq>(&["jobs", OTHER]).await?);
    let direct =
        json!({"rabbitmq": {"url": broker.url(), "managementURL": broker.management_url(), "queues": [OTHER]}});
    let broker = broker.behind(s.bed, &proxy).await?;
    s.store_credentials(&broker).await?;
    let timers = soon(&["SourceUnreadable", "MetricsMissing"]).with(json!({"scaling": {"maxWait": "4s"}}));
    add_other_pool(s, direct, timers.clone()).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"])).with_spec(timers)).await?;
    let mut command = s.operator_command();
    let operator =
        s.start_operator_with(command.args(["--resync-interval=2s", "--alert-labels=release=monitoring"])).await?;

    s.wait_for_condition("AlertsReady", true, "ConfigMap", "ConfigMap").await?;
    broker.send("jobs", &Job::burst(1, 0.1)).await?;
    s.reaches_replicas(1).await?;
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"maxConcurrency": 0}}})).await?;
    broker.take("jobs", 1).await?;
    s.reaches_replicas(0).await?;

    s.cluster.install_open_crd(Kind("monitoring.coreos.com/v1", "PrometheusRule"), "Namespaced").await?;
    for name in [NAME, OTHER] {
        s.wait_for_pool_condition(name, "AlertsReady", true, "PrometheusRule", "ruleSelector").await?;
    }
    assert!(s.get(CONFIG_MAP, "workerpool-orders").await.is_err(), "the rules would be loaded twice");
    // What Prometheus Operator does with a ruleSelector.
    let selected = s.kubectl(&["get", "prometheusrules", "--selector=release=monitoring", "--output=json"]).await?;
    let selected: Vec<Value> = serde_json::from_value(serde_json::from_str::<Value>(&selected)?["items"].take())?;
    let files: Vec<_> = selected.iter().map(|rule| rule["spec"].to_string()).collect();
    assert_eq!(files.len(), 2);
    crate::alerts::assert_owned_by_the_pool(s, &selected[1]).await?;
    let prometheus = prometheus(s, &files, json!([scraped(&operator)]), "2s").await?;
    has_data(&prometheus, r#"count(workerpool_dead_letters{namespace="operators"}) == 2"#).await?;
    fires(s, &prometheus, &[]).await?;

    for (queue, alert) in [("jobs", "MessageLate"), ("jobs-dlq", "DeadLetters")] {
        broker.send(queue, &Job::burst(1, 0.1)).await?;
        fires(s, &prometheus, &[alert]).await?;
        broker.take(queue, 1).await?;
        fires(s, &prometheus, &[]).await?;
    }
    proxy.set(Behaviour::Refuse);
    fires(s, &prometheus, &["SourceUnreadable"]).await?;
    assert!(operator.metric("workerpool_messages_ready", NAME).await.is_err(), "unknown is not 0");
    assert!(operator.metric("workerpool_source_errors_total", NAME).await? > 0.0);
    proxy.set(Behaviour::Forward);
    fires(s, &prometheus, &[]).await?;
    assert_eq!(s.replica_history(), [0, 1, 0]);

    operator.stop().await?;
    has_data(&prometheus, r#"count(ALERTS{alertname="WorkerPoolMetricsMissing",alertstate="firing"}) == 2"#).await
}

/// The words that begin with the operator's prefix.
fn metrics_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("workerpool_")).map(Into::into).collect()
}

/// The name and type of each metric, whether or not it has a series now.
fn families(page: &str) -> BTreeSet<(String, &str)> {
    let declared = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    declared.map(|(name, kind)| (format!("{name}{}", if kind == "counter" { "_total" } else { "" }), kind)).collect()
}

fn queries_in(dashboard: &Value) -> Vec<&str> {
    let panels = dashboard["panels"].as_array().into_iter().flatten();
    panels.flat_map(|panel| panel["targets"].as_array()).flatten().map(|target| text(&target["expr"])).collect()
}

pub async fn the_dashboard_the_slos_and_the_docs_match_what_is_served(s: &Scenario) -> Result<()> {
    let docs = fs::read_to_string(repository().join("docs/monitoring.md"))?;
    let mut documented = json!({});
    for block in docs.split("```yaml\n").skip(1).filter(|block| block.starts_with("spec:")) {
        documented = documented.with(serde_saphyr::from_str(block.split("```").next().unwrap_or_default())?);
    }

    // Between them, RabbitMQ and SQS give every figure.
    let (broker, sqs) = (s.broker::<RabbitMq>(&[]).await?, s.broker::<Sqs>(&[OTHER]).await?);
    s.apply(&manifests::secret(SECRET, broker.credentials().with(sqs.credentials()))).await?;
    broker.declare_with("jobs", json!({"x-queue-type": "quorum", "x-message-ttl": 3_600_000})).await?;
    add_other_pool(s, sqs.source(&[OTHER]), json!({})).await?;
    let (worker, producer) = (s.bed.free_address()?, s.bed.free_address()?);
    let mut workers = s.workers(&broker, &["jobs"]);
    workers["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().context("no env")?.extend([
        json!({"name": "METRICS_ADDRESS", "value": worker}),
        json!({"name": "EFFECTS_DIR", "value": s.bed.subdir(&format!("{}-effects", s.namespace))?}),
    ]);
    s.apply(&workers).await?;
    let one_pod = json!({
        "scaling": {"minReplicas": 1, "maxConcurrency": 4, "budgets": [{"name": "database"}]},
        "worker": {"concurrency": 4, "prefetch": 4},
        "deadLetter": {"maxAttempts": 2},
    });
    let burns = ["DuplicatesFastBurn", "EnqueueFastBurn", "LatencyFastBurn"];
    let orders = pool(broker.source(&["jobs"])).with(documented).with_spec(one_pod);
    s.dry_run(&orders).await?;
    s.apply(&orders.with_spec(soon(&burns))).await?;
    let budget = json!({"apiVersion": POOL.0, "kind": "ConcurrencyBudget", "spec": {"maxConcurrency": 8}});
    s.apply(&budget.named("database")).await?;
    let operator = s.start_operator().await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect|UpToTheWorker", "").await?;

    let mut refused = s.bed.command("producer");
    refused.args(["rabbitmq", "nowhere", "--every=2s", &format!("--metrics-address={producer}")]);
    let _producer = Process::spawn(refused.env("AMQP_URL", broker.url()), s.dir.join("producer.log"))?;
    let rules = s.get(CONFIG_MAP, "workerpool-orders").await?;
    let rules = text(&rules["data"][format!("{}.workerpool-orders.yaml", s.namespace)]).to_owned();
    let app = |address, name| json!({"targets": [address], "labels": {"app": name}});
    let targets = json!([scraped(&operator), app(worker, "orders-worker"), app(producer, "checkout")]);
    let prometheus = prometheus(s, std::slice::from_ref(&rules), targets, "2s").await?;
    has_data(&prometheus, "job_effects_total").await?;

    let stale: Vec<_> =
        Job::burst(30, 1.0).into_iter().map(|job| Job { enqueued_at: job.enqueued_at - 3000.0, ..job }).collect();
    broker.send("jobs", &[&stale[..], &stale[..], &[Job::poison()]].concat()).await?;
    fires(s, &prometheus, &[&["DeadLetters"], &burns[..]].concat()).await?;
    has_data(&prometheus, r#"job_effects_total{duplicate="true"} == 30"#).await?;
    has_data(&prometheus, r#"job_attempts_total{attempt="2"} == 1"#).await?;
    for retention in [
        r#"workerpool_retention_seconds{pool="orders"} == 3600"#,
        r#"workerpool_retention_seconds{pool="invoices"} == 4 * 86400"#,
        r#"workerpool_dead_letter_retention_seconds{pool="invoices"} == 14 * 86400"#,
    ] {
        has_data(&prometheus, retention).await?;
    }

    let dashboard = fs::read_to_string(repository().join("charts/workerpool-operator/dashboards/workerpool.json"))?;
    let dashboard = dashboard.replace("$namespace", &s.namespace).replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let queries = queries_in(&dashboard);
    assert!(queries.len() > 20, "{queries:?}");
    for query in queries {
        has_data(&prometheus, &[NAME, OTHER].map(|pool| format!("({})", query.replace("$pool", pool))).join(" or "))
            .await?;
    }
    for variable in dashboard["templating"]["list"].as_array().into_iter().flatten().filter(|it| it["type"] == "query")
    {
        let arguments = text(&variable["query"]).trim_start_matches("label_values(").trim_end_matches(')');
        let (series, label) = arguments.rsplit_once(", ").context("a variable has an unknown form")?;
        ensure!(prometheus.query(series).await?.iter().any(|found| found["metric"][label].is_string()), "{variable}");
    }

    let page = operator.get("/metrics").await?;
    let rows = docs.lines().filter_map(|line| line.strip_prefix("| `workerpool_")?.split_once("` | "));
    let listed = rows.map(|(name, rest)| (format!("workerpool_{name}"), rest.split(' ').next().unwrap_or_default()));
    let (listed, served): (BTreeSet<_>, _) = (listed.collect(), families(&page));
    let differences: Vec<_> = listed.symmetric_difference(&served).collect();
    assert!(differences.is_empty(), "docs/monitoring.md and /metrics differ on {differences:?}");
    let mut unserved = metrics_in(&rules);
    unserved.retain(|used| !served.iter().any(|(name, _)| name == used));
    assert!(unserved.is_empty(), "the rules use {unserved:?}, which /metrics lacks");

    s.delete(POOL, OTHER).await?;
    wait_until("the deleted pool's series to go", async || {
        ensure!(!operator.get("/metrics").await?.contains(OTHER));
        Ok(())
    })
    .await
}

pub async fn kafka_tells_how_long_it_keeps_records(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Kafka>(&["jobs"]).await?;
    let operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]))).await?;
    s.exports(&operator, "workerpool_retention_seconds", 7.0 * 86_400.0).await?;
    s.exports(&operator, "workerpool_dead_letter_retention_seconds", 14.0 * 86_400.0).await
}
